"""Exports for Qualcomm's chips, through the real compiler and its simulator."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import meteor2
from meteor2.export.pipeline import write_bundle
from meteor2.export.quantize import quantize
from meteor2.export.request import Request
from meteor2.runtime.backends.qnn import Qnn
from meteor2.spec.errors import CheckFailed, InputError, ToolchainError
from meteor2.spec.manifest import Manifest
from meteor2.targets.profile import load_profile
from meteor2.targets.qnn.binary import Chip, chip_of
from meteor2.targets.qnn.spot_check import spot_check
from meteor2.targets.toolchains import Job, toolchain_named

pytest.importorskip("onnxruntime_qnn")

CHIPS = {"sa8650": Chip(52, 73), "qcs6490": Chip(93, 68)}


def profile_with(folder, options):
    path = folder / "own.toml"
    path.write_text(f'extends = "sa8650"\n[options]\n{options}\n')
    return path


@pytest.fixture
def bundle(exported):
    """Each chip takes another lift, which keeps the tests short."""
    return lambda target: exported(target, lift={"sa8650": "polar", "qcs6490": "ipm"}[target])


@pytest.mark.parametrize("target", CHIPS)
def test_the_binary_is_for_the_chip_whole_and_matches_pytorch_on_the_simulator(bundle, target):
    folder, report = bundle(target)
    manifest = Manifest.read(folder)
    assert chip_of(folder / "model.context_qnn.bin") == CHIPS[target]
    assert [n.op_type for n in onnx.load(folder / "model.context.onnx").graph.node] == ["EPContext"]
    verified = manifest.verified
    assert (verified["evidence"], verified["backend"], verified["partitions"]) == ("ran", "qnn", 1)
    assert verified["simulated"] and not verified["on_target"] and report["host_latency"] is None
    assert {each["precision"] for each in report["verification"]["kernels"]} == {"int8"}
    image = manifest.artifacts["model"].inputs[0]
    assert (image.dtype, image.layout, image.scale, image.zero_point) == ("uint8", "NHWC", 1, 0)
    # The compiler costs only the automotive chip.
    assert verified["latency"]["evidence"] == {"sa8650": "estimate", "qcs6490": "bound"}[target]


def test_the_runner_verifies_and_prints_only_json(bundle):
    command = [sys.executable, "-I", bundle("sa8650")[0] / "run.py", "verify", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["passed"]


def test_binaries_for_two_chips_run_in_turn_in_one_process(bundle, prepared):
    models = [meteor2.load_bundle(bundle(target)[0], 1) for target in CHIPS]
    for model, lift in zip(models, ("polar", "ipm"), strict=True):
        source = prepared(lift, "front")
        actual, wanted = model.infer(source.samples.held_out[0]), source.expected[0]
        depth = actual["depth.front"].real(), wanted["depth.front"]
        assert np.corrcoef(*(each.ravel() for each in depth))[0, 1] > 0.99


def test_a_binary_that_does_not_load_names_the_chip_and_version_it_needs(bundle, tmp_path):
    folder = shutil.copytree(bundle("sa8650")[0], tmp_path / "bundle")
    (folder / "model.context_qnn.bin").write_bytes(bytes(4096))
    with pytest.raises(ToolchainError, match=r"needs SoC model 52 \(Hexagon v73\) and QAIRT"):
        Qnn(folder, Manifest.read(folder).artifacts["model"], "int8", 1)
    with pytest.raises(ToolchainError, match="does not say which chip"):
        chip_of(folder / "model.context_qnn.bin")


def test_a_large_split_export_says_that_the_simulator_ran_only_one_frame(prepared, tmp_path):
    target = profile_with(tmp_path, "simulate_megapixels = 0")
    request = Request.checked(target, tmp_path / "out", split=True)
    report = write_bundle(prepared("ipm", "front"), request)
    manifest = Manifest.read(request.out)
    assert (manifest.backend, manifest.verified["backend"]) == ("qnn", "onnxruntime")
    assert manifest.verified["evidence"] == "compiled" and not manifest.verified["simulated"]
    assert manifest.verified["latency"]["evidence"] == "bound"
    assert sum("binary" in note and " once" in note for note in report["notes"]) == 2
    assert not any("stand-in" in name for name in manifest.files)


def test_the_single_frame_catches_a_binary_that_computes_something_else(prepared, tmp_path):
    source, toolchain = prepared("polar", "front"), toolchain_named("qnn")
    options = load_profile("sa8650").options | {"simulate_megapixels": 0}
    frame, layout = source.samples.held_out[0], source.network.layout.to_dict()
    job = replace(Job("model", tmp_path, "int8", options, "polar", layout), frame=frame)
    compiled = toolchain.compile(
        quantize(source.graph, source.calibration, toolchain.spelling), job
    )
    stand_in = compiled.stand_in[1]
    model = onnx.load(tmp_path / stand_in.file)
    (scale,) = (t for t in model.graph.initializer if t.name == "lanes.front:scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * 2, scale.name))
    onnx.save(model, tmp_path / stand_in.file)
    with pytest.raises(CheckFailed, match=r"simulator lanes\.front is off by"):
        spot_check(tmp_path, compiled.artifact, stand_in, "int8", frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('soc_model = "SA8650"', "soc_model: Input should be a valid integer"),
        ("soc_modl = 52", "Did you mean 'soc_model'"),
        ("soc_model = 999", "cannot start for soc_model 999"),
        ("soc_model = 93", r"compiled for SoC model 93 \(Hexagon v68\), and .* v73"),
    ],
)
def test_a_profile_for_no_chip_or_another_writes_no_bundle(prepared, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        request = Request.checked(profile_with(tmp_path, options), tmp_path / "out")
        write_bundle(prepared("polar", "front"), request)
    assert not (tmp_path / "out").exists()


def test_a_simulator_is_never_timed(bundle):
    with pytest.raises(InputError, match="runs on a stand-in here"):
        meteor2.bench_bundle(bundle("sa8650")[0])

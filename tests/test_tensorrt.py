"""Exports for the TensorRT targets, and their bundles on the fake TensorRT."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorrt_fake
from tensorrt_host import literal_session

from meteor2.export.board_results import import_board_results
from meteor2.export.pipeline import write_bundle
from meteor2.export.quantize import quantize
from meteor2.export.request import Request
from meteor2.runtime.backends.onnxruntime import open_session
from meteor2.runtime.jobs import verify_bundle
from meteor2.runtime.model import load_bundle
from meteor2.runtime.reference import Reference
from meteor2.spec.errors import InputError
from meteor2.spec.manifest import Manifest
from meteor2.targets.check import check_model
from meteor2.targets.ends import describe
from meteor2.targets.graph import QDQ, Editor, Graph, stage_of, value_info
from meteor2.targets.tensorrt import dla
from meteor2.targets.tensorrt.proxy import is_installed, proxy_placement
from meteor2.targets.tensorrt.stand_in import in_unsigned_integers
from meteor2.targets.toolchains.tensorrt import TOOLCHAIN

needs_proxy = pytest.mark.skipif(
    importlib.util.find_spec("tensorrt_rtx") is None, reason="TensorRT-RTX is not installed"
)
EXPORTS = [
    ("orin-agx", "int8", "polar", "front"),
    ("orin-agx", "int8", "lowrank", "front"),
    ("orin-agx", "int8", "ipm", "nuscenes"),
    ("orin-nano", "fp16", "ipm", "front"),
    ("orin-nano", "fp32", "ipm", "front"),
    ("orin-dla", "int8", "polar", "front"),
    ("orin-dla", "int8", "ipm", "front"),
    ("orin-dla", "fp16", "lowrank", "front"),
]
every_export = pytest.mark.parametrize("export", EXPORTS, ids="-".join)


@pytest.fixture
def device(monkeypatch, tmp_path):
    """`device(version)` makes this machine look like an Orin."""
    if not shutil.which("g++"):
        pytest.skip("g++ is not on the PATH")
    tensorrt_fake.fake_cmake(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda version: tensorrt_fake.install(version, monkeypatch.setattr, monkeypatch.setitem)


def copy_of(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "bundle", copy_function=os.link)


def shipped_graph(folder):
    return Graph(onnx.load(folder / "model.tensorrt.onnx"))


@every_export
def test_nothing_reads_as_if_tensorrt_had_run(exported, export):
    folder, report = exported(*export)
    verified = report["verified"]
    by_proxy = is_installed() and export[0] != "orin-dla"
    assert verified["evidence"] == ("compiled" if by_proxy else "rules")
    assert str(verified["compiler"]).endswith("a proxy") == by_proxy and not verified["on_target"]
    assert report["target_latency"]["evidence"] == "bound"
    assert verified["backend"] == report["host_latency"]["backend"] == "onnxruntime"
    assert "tensorrt" not in report["versions"]
    assert report["notes"][0].startswith("TensorRT did not run.")
    assert Manifest.read(folder).backend == "tensorrt" and not (folder / "cache").exists()
    assert report["split"] == (export[0] == "orin-dla" and export[2] != "polar")


@pytest.mark.parametrize(
    ("export", "version"),
    [*((each, "10.3.0") for each in EXPORTS), *((each, "11.4.1.7") for each in EXPORTS[3::2])],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_the_shipped_files_verify_on_the_fake(exported, device, tmp_path, export, version):
    trt = device(version)
    result = verify_bundle(copy_of(exported(*export)[0], tmp_path))
    assert (result["problems"], trt.cuda.faults) == ([], [])
    on_dla = export[0] == "orin-dla"
    assert (trt.cuda.launches == 0) == on_dla
    assert (trt.plugin is not None) == (export[2] == "ipm" and not on_dla)
    flags = {"DIRECT_IO", *[export[1].upper()] * trt.is_10} if on_dla else set()
    assert trt.builds and all(build.config.flags == flags for build in trt.builds)


def test_the_calibration_cache_gives_what_the_qdq_graph_does(exported, device, tmp_path):
    folder, results = copy_of(exported("orin-dla", "int8", "polar", "front")[0], tmp_path), []
    for version in ("10.7.0", "11.4.1.7"):
        device(version)
        model = load_bundle(folder)
        results.append(model.infer(next(Reference.read(folder).inputs(model.layout))))
    for name, tensor in results[0].items():
        np.testing.assert_array_equal(tensor.stored, results[1][name].stored)


def test_one_command_builds_verifies_and_times(exported, device, tmp_path):
    folder = copy_of(exported("orin-nano", "fp16", "ipm", "front")[0], tmp_path)
    start = (
        "import runpy, sys, tensorrt_fake; tensorrt_fake.install('10.3.0'); del sys.argv[0]; "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    command = [sys.executable, "-c", start, folder / "run.py", "report", "--runs", "1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("building the engine") == done.stderr.count("building the lift") == 1
    assert "-DCMAKE_CUDA_ARCHITECTURES=87" in (tmp_path / "calls").read_text()
    assert sorted(path.suffix for path in (folder / "cache").iterdir()) == [".engine", ".so"]
    assert json.loads(done.stdout)["latency"]["versions"]["launch"] == "CUDA graph"
    (tmp_path / "board.json").write_text(done.stdout)
    assert import_board_results(folder, tmp_path / "board.json")["verification"]["passed"]


def test_tensorrt_runs_here_only_if_there_is_a_gpu(prepared, device, tmp_path, monkeypatch):
    monkeypatch.setattr(type(TOOLCHAIN), "isolated", False)
    trt = device("11.4.1.7")
    for present, backend in ((True, "tensorrt"), (False, "onnxruntime")):
        trt.cuda.present = present
        request = Request.checked("tensorrt", tmp_path / "out", "fp32")
        verified = write_bundle(prepared("polar", "front"), request)["verified"]
        assert (verified["evidence"] == "ran", verified["backend"]) == (present, backend)
        assert not (tmp_path / "out" / "cache").exists()


def test_qdq_is_in_tensorrts_spelling(exported):
    folder, _ = exported("orin-agx", "int8", "ipm", "nuscenes")
    graph = shipped_graph(folder)
    for node in graph.nodes:
        if node.op_type in QDQ:
            zero_point = graph.array(node.input[2])
            assert zero_point.dtype == np.int8 and not zero_point.any()
        elif node.op_type.startswith("Conv"):
            assert [graph.producer[x].op_type for x in node.input[:2]] == ["DequantizeLinear"] * 2
            assert graph.consumers[node.input[1]] == [node]
            assert graph.array(node.input[2]).dtype == np.float32
    for name in (name for name in graph.inputs if name != "speed"):
        assert graph.dtype(name) == "uint8" and graph.consumers[name][0].op_type == "Cast"
    (lift,) = (n for n in graph.nodes if stage_of(n) == "lift" and n.op_type not in QDQ)
    assert (lift.op_type, len(lift.input), len(lift.output)) == ("Meteor2IpmLift", 6 + 6 + 2, 2)
    assert "ipm_plugin/CMakeLists.txt" in Manifest.read(folder).files
    assert check_model(folder / "model.tensorrt.onnx", "orin-agx")[0].passed


def test_the_stand_in_computes_tensorrts_integers(prepared):
    """Each layer on its own, since one rounding that falls the other way spreads with depth."""
    network = prepared("polar", "front")
    graph = Graph(quantize(network.graph, network.calibration, TOOLCHAIN.spelling))
    random = np.random.default_rng(0)
    sums = [node for node in graph.nodes if node.op_type == "Add"]
    for add in (sums[0], sums[-1]):
        last = graph.consumers[graph.consumers[add.output[0]][0].output[0]][0]
        sources, inputs = [last], {}
        while sources:
            node = sources.pop()
            if node.op_type == "DequantizeLinear" and node.input[0] not in graph.constants:
                name = node.input[0]
                inputs[name] = random.integers(-128, 128, graph.static_shape(name), np.int8)
            else:
                sources += [graph.producer[x] for x in node.input if x in graph.producer]
        editor, result = Editor(graph), last.output[0]
        editor.nodes = [node for node in graph.nodes if node.output[0] not in inputs]
        editor.inputs = {name: value_info(name, "int8", x.shape) for name, x in inputs.items()}
        editor.outputs = {result: value_info(result, "int8", graph.static_shape(result))}
        layer = editor.finish()
        (wanted,) = literal_session(layer).run(None, inputs)
        unsigned, _ = in_unsigned_integers(layer, describe(layer, ""))
        feeds = {name: (x.astype(int) + 128).astype(np.uint8) for name, x in inputs.items()}
        (actual,) = open_session(unsigned.SerializeToString(), 1).run(None, feeds)
        difference = np.abs(actual.astype(int) - 128 - wanted)
        assert wanted.std() > 5 and difference.max() <= 1 and difference.mean() < 0.005


def test_the_dlas_graph_meets_its_int8_and_padding_limits(exported):
    folder, _ = exported("orin-dla", "int8", "polar", "front")
    graph = Graph(onnx.load(folder / "model.plain.onnx"))
    lines = (folder / "model.calibration.cache").read_text().splitlines()[1:]
    scales = dict(line.rsplit(": ", 1) for line in lines)
    assert scales.keys() == {*graph.inputs, *graph.producer}
    for node in graph.nodes:
        assert node.op_type not in QDQ
        if node.op_type in ("Add", "MaxPool"):
            tied = [*node.input, *node.output] if node.op_type == "MaxPool" else node.input
            assert len({scales[name] for name in tied} - {"3f800000"}) == 1
        elif node.op_type == "Conv":
            pads = next((a.ints for a in node.attribute if a.name == "pads"), [0] * 4)
            kernel = graph.static_shape(node.input[1])[2:]
            assert all(pad < size for pad, size in zip(pads, kernel * 2, strict=True))


def test_spacing_a_kernel_changes_nothing(prepared):
    model = prepared("polar", "front").graph
    spaced, graph = dla.with_pads_below_kernels(model), Graph(model)
    random = np.random.default_rng(0)
    feeds = {
        name: random.random(graph.static_shape(name), np.float32) * 255 for name in graph.inputs
    }
    results = (literal_session(each).run(None, feeds) for each in (spaced, model))
    for actual, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())


def test_a_profile_can_do_without_the_plugin(prepared, tmp_path):
    profile = tmp_path / "plain.toml"
    profile.write_text('extends = "orin-nano"\n[options]\nplugin = false\nproxy = false\n')
    report = write_bundle(prepared("ipm", "front"), Request.checked(profile, tmp_path / "out"))
    assert not any(node.domain for node in shipped_graph(tmp_path / "out").nodes)
    assert not (tmp_path / "out" / "ipm_plugin").exists() and len(report["notes"]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[options]\nplugins = false", "Did you mean 'plugin'"),
        ("[options]\ndla_core = -1", "dla_core"),
        ("[options]\narchitecture = '8.7'", "architecture"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(f'extends = "orin-dla"\n{text}\n')
    with pytest.raises(InputError, match=message):
        Request.checked(tmp_path / "mine.toml", tmp_path / "out")


def test_the_dla_has_no_fp32(tmp_path):
    with pytest.raises(InputError, match="orin-dla has no fp32; use fp16 or int8"):
        Request.checked("orin-dla", tmp_path / "out", "fp32")


@needs_proxy
@every_export
def test_the_proxy_builds_every_lift(exported, export):
    verdicts = [note for note in exported(*export)[1]["notes"] if note.startswith("As a proxy")]
    assert verdicts and all("parsed and built" in note for note in verdicts)


@needs_proxy
def test_the_proxy_refuses_another_toolchains_spelling(prepared):
    network, spelling = prepared("polar", "front"), replace(TOOLCHAIN.spelling, symmetric=False)
    assert proxy_placement(quantize(network.graph, network.calibration, spelling)).refusal

"""TFLite bundles: what is in the file, what the interpreter does with it, and the boards."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import meteor2
from meteor2 import CheckFailed, InputError, ToolchainError
from meteor2.export.quantize import quantize
from meteor2.lifts import lift_names
from meteor2.runtime.backends.tflite import DELEGATE_VARIABLE, Tflite
from meteor2.spec.manifest import Manifest
from meteor2.targets.ends import describe
from meteor2.targets.graph import QDQ, Graph
from meteor2.targets.toolchains import Spelling
from tests.conftest import SMALL
from tests.tflite_files import board_python, operators, read, schema, written


def opened(folder, graph="model"):
    manifest = Manifest.read(folder)
    return Tflite(folder, manifest.artifacts[graph], manifest.precision, threads=1)


def worst(verification, measure):
    return min(output[measure] for output in verification["outputs"])


def edited(folder, copy, edit):
    """The bundle's back end, on a file that `edit` has changed."""
    shutil.copyfile(folder / "manifest.json", copy / "manifest.json")
    model = read((folder / "model.tflite").read_bytes())
    edit(model)
    (copy / "model.tflite").write_bytes(written(model))
    return opened(copy)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("rig", ["front", "nuscenes"])
@pytest.mark.parametrize("lift", lift_names())
def test_every_lift_exports_and_verifies(exported, lift, rig, precision):
    folder, report = exported("tflite", precision, lift, rig)
    verification = report["verification"]
    measure, least_db = ("snr_db", 80) if precision == "fp32" else ("variation_db", 5)
    assert worst(verification, measure) >= least_db and report["verified"]["evidence"] == "ran"
    counts = operators((folder / "model.tflite").read_bytes())
    assert {(k["operator"], k["precision"], k["count"]) for k in verification["kernels"]} == {
        ("Conv", precision, counts["CONV_2D"]),
        ("ConvTranspose", precision, counts["TRANSPOSE_CONV"]),
    }
    for end in opened(folder).artifact.inputs:
        if end.name.startswith("image."):
            assert (end.dtype, end.shape[3], end.scale, end.zero_point) == ("uint8", 3, 1, 0)


@pytest.mark.parametrize("lift", lift_names())
def test_every_lift_runs_on_the_real_scene(exported, shared_data, lift):
    folder, _ = exported("tflite", "int8", lift, "nuscenes")
    result = meteor2.run_bundle(folder, shared_data / "nuscenes")
    assert result["planned"] == result["frames"] == 40
    assert len({json.dumps(frame["plan"]) for frame in result["results"]}) == 40


@pytest.mark.parametrize(("rig", "cameras"), [("front", 1), ("nuscenes", 6)])
def test_the_polar_file_is_all_integer_with_no_transpose(exported, rig, cameras):
    folder, report = exported("tflite", "int8", "polar", rig)
    file = (folder / "model.tflite").read_bytes()
    types, counts = schema.TensorType, operators(file)
    assert {t.type for t in read(file).subgraphs[0].tensors} == {
        types.UINT8,
        types.INT8,
        types.INT32,
    }
    assert "TRANSPOSE" not in counts and counts["QUANTIZE"] == cameras
    # XNNPACK cannot turn uint8 into int8, so each image's shift by 128 stays outside it.
    placement = opened(folder).placement
    assert placement.partitions == 1 and placement.left == {"QUANTIZE": cameras}
    assert placement.delegated + placement.left == counts
    assert any(f"takes {counts.total() - cameras} of " in note for note in report["notes"])


def test_xnnpack_takes_all_of_the_float_polar_file(exported):
    folder, _ = exported("tflite", "fp32")
    placement, counts = (
        opened(folder).placement,
        operators((folder / "model.tflite").read_bytes()),
    )
    assert (placement.partitions, placement.delegated, placement.left) == (1, counts, {})
    assert "TRANSPOSE" not in counts


def test_a_lifts_fallbacks_and_floats_are_counted_and_reported(exported):
    folder, report = exported("tflite", "int8", "ipm")
    placement = opened(folder).placement
    assert placement.partitions > 1 and placement.left["GATHER"] == 2
    assert "TRANSPOSE" not in placement.delegated + placement.left
    notes = " ".join(report["notes"])
    assert "2 GATHER" in notes and "is not all integer" in notes
    assert "is not all integer" not in " ".join(exported("tflite", "int8", "lowrank")[1]["notes"])


def test_the_file_keeps_every_scale_of_the_calibration(exported, prepared):
    source = prepared("polar", "front")
    qdq = quantize(source.graph, source.calibration, Spelling())
    graph = Graph(qdq)
    wanted = {
        (graph.array(node.input[1]).item(), graph.array(node.input[2]).item() - 128)
        for node in graph.nodes
        if node.op_type in QDQ and node.input[0] not in graph.constants
    }
    folder, _ = exported("tflite")
    tensors = read((folder / "model.tflite").read_bytes()).subgraphs[0].tensors
    found = [t.quantization for t in tensors if t.type == schema.TensorType.INT8 and not t.buffer]
    assert {(q.scale.item(), q.zeroPoint.item()) for q in found} == wanted
    assert [(o.name, o.scale, o.zero_point + 128) for o in opened(folder).artifact.outputs] == [
        (o.name, o.scale, o.zero_point) for o in describe(qdq, "").outputs
    ]


def test_outputs_of_one_shape_go_by_name_however_the_file_orders_them(exported, tmp_path):
    def reorder(model):
        (graph,), (signature,) = model.subgraphs, model.signatureDefs
        graph.inputs, graph.outputs = graph.inputs[::-1].copy(), graph.outputs[::-1].copy()
        signature.inputs.reverse()
        signature.outputs.reverse()
        for number, tensor in enumerate(graph.tensors):
            tensor.name = f"StatefulPartitionedCall:{number}"

    folder, _ = exported("tflite", "fp32")
    backend, rng = opened(folder), np.random.default_rng(0)
    feeds = {
        i.name: rng.integers(30, size=i.shape).astype(i.dtype) for i in backend.artifact.inputs
    }
    first, second = backend.run(feeds), edited(folder, tmp_path, reorder).run(feeds)
    assert len({a.shape for a in first.values()}) < len({a.tobytes() for a in first.values()})
    kept = {name: values.copy() for name, values in first.items()}
    backend.run({name: values * 0 for name, values in feeds.items()})
    for name, values in kept.items():
        assert np.array_equal(second[name], values) and np.array_equal(first[name], values)


@pytest.mark.parametrize(
    "bundle",
    [
        ("tflite", "fp32", "ipm", "nuscenes"),
        *(("tflite", "int8", lift, "nuscenes") for lift in lift_names()),
        ("rpi5", "int8", "polar", "front"),
    ],
    ids=lambda bundle: "-".join(bundle[:4]),
)
def test_a_bundle_verifies_on_tflite_runtime(exported, bundle, tmp_path):
    python = board_python()
    folder = shutil.copytree(exported(*bundle)[0], tmp_path / "bundle")
    command = [python, "-I", folder / "run.py", "report", "--runs", "1", "--threads", "1"]
    (tmp_path / "board.json").write_bytes(subprocess.check_output(command))
    board = meteor2.import_board_results(folder, tmp_path / "board.json")
    assert board["verification"]["passed"]
    assert {kernel["precision"] for kernel in board["verification"]["kernels"]} == {bundle[1]}
    assert board["latency"]["versions"]["tflite-runtime"].startswith("2.14")
    assert board["latency"]["versions"]["delegate"].startswith("XNNPACK takes")


@pytest.mark.parametrize("target", ["rpi5", "imx8mp"])
def test_a_run_on_this_machine_is_no_evidence_for_a_board(exported, target):
    _, report = exported(target)
    assert (report["verified"]["evidence"], report["verified"]["on_target"]) == ("rules", False)


def test_the_npu_refuses_the_surround_gate_and_takes_it_split(exported):
    with pytest.raises(CheckFailed, match=r"65535.*Use --split"):
        exported("imx8mp", "int8", "ipm", "nuscenes")
    folder, _ = exported("imx8mp", "int8", "ipm", "nuscenes", True)
    on_npu = {"QUANTIZE", "PAD", "CONV_2D", "TRANSPOSE_CONV", "MAX_POOL_2D", "ADD"}
    for name in ("image", "ground"):
        file = (folder / f"{name}.tflite").read_bytes()
        assert operators(file).keys() <= on_npu
        options = [each.builtinOptions for each in read(file).subgraphs[0].operators]
        transposed = [each for each in options if isinstance(each, schema.TransposeConvOptionsT)]
        assert {each.fusedActivationFunction for each in transposed} == {0}


def test_a_bundle_for_the_npu_never_falls_back_to_the_cpu_unasked(exported, monkeypatch):
    folder, _ = exported("imx8mp")
    with pytest.raises(ToolchainError, match=rf"libvx_delegate\.so.*{DELEGATE_VARIABLE}"):
        meteor2.verify_bundle(folder)
    monkeypatch.setenv(DELEGATE_VARIABLE, "xnnpack")
    assert meteor2.verify_bundle(folder)["passed"]
    with pytest.raises(InputError, match="says nothing of the chip"):
        meteor2.bench_bundle(folder)


def test_a_delegate_that_takes_nothing_is_refused(exported, monkeypatch, tmp_path, capfd):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler to build a delegate with")
    (tmp_path / "idle.c").write_text("""
        int puts(const char*);
        static int take_nothing(void* context, void* delegate) { return 0; }
        static void* delegate[16] = {0, take_nothing};
        void* tflite_plugin_create_delegate() { puts("Vx delegate: hello"); return delegate; }
        void tflite_plugin_destroy_delegate() {}
    """)
    subprocess.run(["cc", "-shared", "-fPIC", "idle.c", "-o", "idle.so"], cwd=tmp_path, check=True)
    folder, report = exported("imx8mp")
    monkeypatch.setenv(DELEGATE_VARIABLE, str(tmp_path / "idle.so"))
    count = sum(kernel["count"] for kernel in report["verification"]["kernels"])
    with pytest.raises(ToolchainError, match=f"left {count} convolutions to the CPU"):
        meteor2.verify_bundle(folder)
    # NXP's delegate prints its options as it loads, and `run.py report` is piped to a file.
    printed = capfd.readouterr()
    assert "hello" in printed.err and "hello" not in printed.out


def test_a_runtime_that_is_too_old_or_absent_is_told_on_one_line(exported, monkeypatch, tmp_path):
    def from_the_future(model):
        model.operatorCodes[0].version = 99

    folder, _ = exported("tflite")
    with pytest.raises(ToolchainError, match=r"^ai-edge-litert \S+ cannot load .*'99'.*2\.14$"):
        edited(folder, tmp_path, from_the_future)
    for package in ("ai_edge_litert", "tflite_runtime"):
        monkeypatch.setitem(sys.modules, f"{package}.interpreter", None)
    with pytest.raises(ToolchainError, match="pip install ai-edge-litert"):
        opened(folder)


@pytest.mark.parametrize(
    ("target", "option", "precision", "message"),
    [
        ("tflite", "", "fp16", "has no fp16; use fp32 or int8"),
        ("imx8mp", "", "fp32", "has no fp32; use int8"),
        ("rpi5", "delegat = 'x.so'", "int8", "Did you mean 'delegate'"),
        ("rpi5", "pixel_pairs = 'no'", "int8", "pixel_pairs: .*boolean"),
    ],
)
def test_bad_input_leaves_no_bundle(tmp_path, target, option, precision, message):
    profile = tmp_path / "board.toml"
    profile.write_text(f"extends = '{target}'\n[options]\n{option}\n")
    with pytest.raises(InputError, match=message):
        meteor2.export_bundle(profile, tmp_path / "out", precision=precision, input_size=SMALL)
    assert list(tmp_path.iterdir()) == [profile]

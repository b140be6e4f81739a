"""The RKNN toolchain, its environment, and the board's back end on a stand-in for its runtime."""

import json
import os
import platform
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from typer.testing import CliRunner

import meteor2
from meteor2.cli import app
from meteor2.export.placement import as_compiled, place_graph
from meteor2.runtime.rknn_layers import kernels_in, layers_in
from meteor2.runtime.rknn_toolkit import Answer, Toolkit
from meteor2.spec.errors import CheckFailed, InputError, ToolchainError
from meteor2.spec.manifest import Manifest
from meteor2.targets.graph import Graph
from meteor2.targets.profile import load_profile
from meteor2.targets.rknn import environment
from meteor2.targets.rknn.log import placement_of
from meteor2.targets.rules import findings
from meteor2.targets.toolchains import Job, toolchain_named
from tests.onnx_graphs import model_of, node, quantized
from tests.tflite_graphs import Sketch

PROFILE = load_profile("rk3588")


@pytest.fixture(scope="module")
def toolkit():
    try:
        return environment.python()
    except ToolchainError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def bundle(toolkit, exported):
    return exported("rk3588")


@pytest.fixture
def place(toolkit, tmp_path):
    def ask(model, precision="int8"):
        toolchain = toolchain_named("rknn")
        job = Job("model", tmp_path, precision, PROFILE.options)
        return toolchain.place(as_compiled(model, precision, toolchain.spelling), job)

    return ask


def test_the_polar_nano_is_one_partition_and_matches_pytorch_on_the_simulator(bundle):
    folder, report = bundle
    verified = Manifest.read(folder).verified
    assert (verified["evidence"], verified["simulated"], verified["partitions"]) == ("ran", True, 1)
    assert not verified["on_target"] and report["host_latency"] is None
    assert {each["precision"] for each in report["verification"]["kernels"]} == {"int8"}
    layers = layers_in((folder / "model.layers").read_text())
    assert {layer.processor for layer in layers if not layer.is_end} == {"NPU"}
    assert "Conv:trunk/stem.conv/Conv" in {layer.name for layer in layers}


def test_the_bundle_holds_no_path_of_this_machine(bundle):
    folder, _ = bundle
    assert not (folder / "cache").exists()
    for name in ("manifest.json", "report.json", "model.rknn", "model.layers"):
        for path in (environment.folder(), folder.parent):
            assert os.fsencode(path) not in (folder / name).read_bytes(), name


def test_off_the_board_a_bundle_says_where_it_runs(bundle, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with pytest.raises(ToolchainError, match="runs only on an rk3588 board"):
        meteor2.load_bundle(bundle[0])


class Lite:
    """RKNNLite as its source and examples show it, with ONNX Runtime for the NPU."""

    failing = None

    def load_rknn(self, path):
        self.session = ort.InferenceSession(path.replace(".rknn", ".onnx"))
        return 0

    def init_runtime(self, core_mask):
        assert core_mask == 7
        os.write(1, b"I RKNN: RKNN Runtime Information\n")
        return -1 if self.failing == "init_runtime" else 0

    def inference(self, inputs, data_format):
        assert data_format == ["nhwc"] * len(inputs) and inputs[0].dtype == np.uint8
        names = [each.name for each in self.session.get_inputs()]
        planes = [each.transpose(0, 3, 1, 2).astype(np.float32) for each in inputs]
        feeds = dict(zip(names, planes, strict=True))
        return None if self.failing == "inference" else self.session.run(None, feeds)

    def get_sdk_version(self):
        return "====\nRKNN VERSION:\n  API: 2.5.0\n  DRV: 0.9.8\n===="

    def release(self):
        self.session = None


@pytest.fixture
def board(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setitem(sys.modules, "rknnlite.api", SimpleNamespace(RKNNLite=Lite))


def test_on_a_board_each_end_is_bound_to_its_name(bundle, board, capfd):
    assert meteor2.verify_bundle(bundle[0])["passed"]
    assert "RKNN" not in capfd.readouterr().out
    assert "DRV: 0.9.8" in meteor2.load_bundle(bundle[0]).versions["rknn"]


@pytest.mark.parametrize(("call", "words"), [("init_runtime", "librknnrt"), ("inference", "dmesg")])
def test_a_failure_that_the_runtime_only_returns_is_raised(bundle, board, monkeypatch, call, words):
    monkeypatch.setattr(Lite, "failing", call)
    with pytest.raises(ToolchainError, match=words):
        meteor2.verify_bundle(bundle[0])


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_fallback_is_reported_at_its_node_whatever_that_is_called(place, precision):
    s, name = Sketch(x=[1, 8, 6, 10]), "my <grid> @3@\n7 Conv INT8 NPU é"
    y = s.add("GridSample", s.conv("x", 8), s.normal(1, 4, 4, 2), name=name)
    placement = place(s.model(s.conv(y, 4)), precision)
    assert placement.partitions == 2 and placement.estimate_ms is None
    assert (
        list(placement.fallbacks) == [name] and "GridSample on the CPU" in placement.fallbacks[name]
    )


def test_the_rules_and_rknn_agree_on_an_output_that_is_also_read(place):
    head = [*quantized("x", "a"), node("Sigmoid", "a", "b"), *quantized("b", "o")]
    for read, is_refused in (("o", True), ("own", False)):
        own = [node("DequantizeLinear", "oq s z", "own")] * (not is_refused)
        nodes = [*head, *own, node("Tanh", read, "t"), *quantized("t", "y")]
        model = model_of(nodes, (1, 16, 16, 16), outputs="y o", s=np.float32(0.01), z=np.int8(0))
        del model.opset_import[1:]
        model = onnx.shape_inference.infer_shapes(model)
        assert bool(findings(Graph(model), PROFILE.rules, "int8")) == is_refused
        assert bool(place(model).refusal) == is_refused


def test_a_file_that_is_written_despite_an_overflow_is_a_refusal(place):
    s = Sketch(x=[2, 4, 4097, 4])
    assert "bit width" in place(s.model(s.conv("x", 4))).refusal


def test_after_a_crash_the_next_graph_gets_a_new_compiler(place):
    s = Sketch(x=[1, 4, 8, 8])
    cubic = s.add("Resize", "x", "", np.float32([1, 1, 2, 2]), mode="cubic")
    assert "crashed with SIG" in place(s.model(cubic)).refusal
    s = Sketch(x=[1, 4, 8, 8])
    assert place_graph(s.model(s.conv("x", 4)), PROFILE).partitions == 1
    assert place(s.model(s.conv("x", 4))).partitions == 1


def test_ipm_is_refused_whole_and_runs_split(toolkit, exported):
    with pytest.raises(CheckFailed, match="--split"):
        exported("rk3588", lift="ipm")
    verified = Manifest.read(exported("rk3588", lift="ipm", split=True)[0]).verified
    assert (verified["evidence"], verified["partitions"]) == ("ran", 2)


def test_a_table_with_a_row_missing_is_never_taken_for_whole():
    rows = [f"D RKNN: [0] {n} Relu INT8 NPU (1,1) (1,1) 0/0/0 0 Relu:a@0@" for n in (0, 2)]
    s = Sketch(x=[1, 1])
    graph = Graph(s.model(s.add("Relu", "x")))
    with pytest.raises(ToolchainError, match="gaps"):
        placement_of(Answer("\n".join(rows), None), graph, "RKNN")
    assert placement_of(Answer("", None), graph, "RKNN").refusal == "it listed no layers"


def test_without_its_environment_export_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv(environment.VARIABLE, str(tmp_path / "absent"))
    with pytest.raises(ToolchainError, match="meteor2 setup rk3588"):
        meteor2.export_bundle("rk3588", tmp_path / "out")


def test_an_environment_that_lost_its_toolkit_says_how_to_mend_it():
    with pytest.raises(ToolchainError, match=r"No module named 'rknn'.*--again"):
        Toolkit(sys.executable)


def test_setup_replaces_no_folder_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv(environment.VARIABLE, str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        environment.set_up()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_setup_that_cannot_download_leaves_the_old_environment(toolkit, tmp_path, monkeypatch):
    home = tmp_path / "rknn"
    home.mkdir()
    shutil.copy(environment.folder() / "meteor2-packages.txt", home)
    for name, value in {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv(environment.VARIABLE, str(home))
    with pytest.raises(ToolchainError, match="pip failed"):
        environment.set_up()
    assert [path.name for path in tmp_path.rglob("*")] == ["rknn", "meteor2-packages.txt"]


def test_setup_is_quick_to_repeat_and_knows_targets_that_need_none(toolkit):
    def setup(target):
        result = CliRunner().invoke(app, ["setup", target, "--format", "json"])
        return result.exit_code, json.loads(result.stdout).get("environment")

    made = (environment.folder() / "pyvenv.cfg").stat().st_mtime_ns
    assert setup("RK3588") == (0, str(environment.folder()))
    assert (environment.folder() / "pyvenv.cfg").stat().st_mtime_ns == made
    assert setup("onnxruntime") == (0, None) and setup("rk358") == (2, None)


def test_a_conversion_of_data_type_is_no_convolution():
    layers = (
        "ConvAddRelu INT8",
        "exDataConvert FLOAT16",
        "ConvTransposeRelu FLOAT16",
        "exMatMul INT8",
    )
    rows = "\n".join(f"{n} {each} NPU (1) (1) 0/0/0 0 name" for n, each in enumerate(layers))
    assert [(each.operator, each.precision) for each in kernels_in(rows)] == [
        ("Conv", "int8"), ("ConvTranspose", "fp16"), ("MatMul", "int8"),
    ]  # fmt: skip

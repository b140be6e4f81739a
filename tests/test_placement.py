"""Anyone's graph in int8, and what a compiler's word does to a check and to an export."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from meteor2 import CheckFailed, InputError, check_model
from meteor2.export.calibrate import calibrate
from meteor2.export.pipeline import write_bundle
from meteor2.export.placement import as_compiled, place_graph
from meteor2.export.quantize import quantize
from meteor2.export.request import Request
from meteor2.runtime.tensors import Tensor
from meteor2.targets.graph import Graph, is_operator
from meteor2.targets.profile import load_profile
from meteor2.targets.soundness import validate
from meteor2.targets.toolchains import Placement, Spelling
from meteor2.targets.toolchains.onnx import Onnx
from tests.onnx_graphs import model_of, node, normal, profile_file, run
from tests.test_cli import cli

X, W = (1, 4, 6, 10), normal(4, 4, 1, 1)
CONV = node("Conv", "x w", "c")
GRAPHS = {
    "two ReLUs": [CONV, node("Relu", "c", "r"), node("Relu", "r", name="again")],
    "a ReLU on the input": [node("Relu")],
    "a ReLU beside signed values": [CONV, node("Relu", "c", "r"), node("Concat", "r x", axis=1)],
    "constant operands": [
        node("Mul", "x bias", "m"),
        node("Sub", "bias m", "s"),
        node("Tanh", "s"),
    ],
    "a gate": [CONV, node("Sigmoid", "c", "g"), node("Mul", "g x")],
    "two results": [node("Split", "x", "a b", axis=1, num_outputs=2), node("Add", "a b")],
    "a dense layer": [node("Flatten", "x", "f"), node("Gemm", "f dense three", transB=1)],
    "attention": [node("Transpose", "x", "t", perm=[0, 1, 3, 2]), node("MatMul", "x t")],
    "a clip": [CONV, node("Clip", "c low high")],
    "settings": [node("Resize", "x - scales", "r"), node("GridSample", "r grid")],
    "groups": [node("ConvTranspose", "x w", group=2)],
    "a softmax": [node("Softmax", axis=1)],
}
CONSTANTS = {
    "w": W,
    "bias": normal(4, 1, 1),
    "dense": normal(3, 240),
    "three": normal(1, 3),
    "low": np.float32(0),
    "high": np.float32(2),
    "scales": np.float32([1, 1, 2, 2]),
    "grid": normal(1, 3, 3, 2) / 2,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_with_every_operator_in_int8_none_reads_a_float_and_the_result_holds(name):
    model, x = model_of(GRAPHS[name], **CONSTANTS), normal(*X)
    calibration = calibrate(model, [{"x": Tensor(x[0].transpose(1, 2, 0))}])
    wanted = run(model, x=x)["y"]
    for every_operator in (False, True):
        spelling = Spelling(integer_ends=False, every_operator=every_operator)
        graph = Graph(quantize(model, calibration, spelling))
        validate(graph)
        assert np.abs(run(graph.model, x=x)["y"] - wanted).max() < 0.04 * np.ptp(wanted)
    for each in (each for each in graph.nodes if is_operator(each) and each.op_type != "Relu"):
        for tensor in set(each.input) - {"", "low", "high", "scales", "grid"}:
            assert graph.producer[tensor].op_type == "DequantizeLinear"


def test_other_peoples_graphs_are_quantized_with_no_run_and_load(shared_data):
    for name in ("light_squeezenet", "centerpoint_pfe", "twinlitenet_best"):
        model = onnx.load(shared_data / "onnx" / f"{name}.onnx")
        graph = Graph(as_compiled(model, "int8", Spelling(every_operator=True)))
        validate(graph)
        assert "ConstantOfShape" not in {each.op_type for each in graph.nodes}
        assert graph.opset == 13 and graph.dtype(graph.inputs[0]) == "uint8"
    assert place_graph(model, load_profile("onnxruntime")).partitions == 1


@pytest.mark.parametrize("target", ["onnxruntime", "openvino", "tflite", "tvm", "orin-agx"])
def test_each_toolchain_builds_what_it_has_and_refuses_what_it_lacks(target):
    if target == "orin-agx":
        pytest.importorskip("tensorrt_rtx")
    profile = load_profile(target)
    built = place_graph(model_of([CONV, node("Relu", "c")], w=W), profile)
    assert (built.refusal, built.partitions, built.proxy) == (None, 1, target == "orin-agx")
    unknown = model_of([node("Warp", domain="acme")])
    unknown.graph.output[0].type.CopyFrom(unknown.graph.input[0].type)
    assert place_graph(unknown, profile, "fp32").refusal


@pytest.mark.parametrize("target", ["conv-only", "orin-dla", "intel-npu", "tda4vm", "imx8mp"])
def test_a_run_on_this_machine_is_no_placement_on_a_chip(target):
    assert place_graph(model_of([node("Conv", "x w")], w=W), load_profile(target)) is None


def test_a_compiler_needs_fixed_shapes_and_a_precision_that_the_graph_can_take():
    profile, model = load_profile("onnxruntime"), model_of([node("Conv", "x w")], w=W)
    with pytest.raises(InputError, match="--input-shape x="):
        place_graph(model_of([node("Relu")], ("n", 4)), profile)
    with pytest.raises(InputError, match="in int8 already"):
        place_graph(as_compiled(model, "int8", Spelling()), profile, "fp32")


def test_the_runtime_overrules_rules_that_are_too_strict(tmp_path):
    onnx.save(model_of([node("Acosh")]), tmp_path / "m.onnx")
    command = "check", tmp_path / "m.onnx", "--target", "onnxruntime"
    assert cli(*command).exit_code == 1
    result = cli(*command, "--compile", "--require", "compiled")
    assert result.exit_code == 0 and "by ONNX Runtime" in result.stdout and "Acosh" in result.stdout


WHOLE = Placement("Acme 2", 1, estimate_ms=4.0)
FALLBACK = replace(WHOLE, partitions=2, fallbacks={"myRelu/QuantizeLinear:y": "too wide"})
REFUSAL = Placement("Acme 2", 0, refusal="out of memory")


@pytest.mark.parametrize(
    ("placement", "evidence", "latency", "findings"),
    [
        (WHOLE, "compiled", "estimate", []),
        (replace(WHOLE, uncosted=1), "compiled", "bound", []),
        (replace(WHOLE, proxy=True), "compiled", None, []),
        (FALLBACK, "compiled", "bound", [("myRelu", "placement", "Acme 2 says: too wide")]),
        (REFUSAL, "compiled", None, [("the graph", "compilation", "Acme 2 says: out of memory")]),
        (Placement("Acme 2", 0, unasked="no writer"), "rules", None, []),
        (None, "rules", None, []),
    ],
)
def test_only_a_whole_estimate_of_a_whole_graph_passes_a_budget(
    tmp_path, placement, evidence, latency, findings
):
    onnx.save(model_of([CONV, node("Relu", "c")], w=W), path := tmp_path / "m.onnx")
    (result,) = check_model(path, "conv-only", compiler=lambda *_: placement, max_latency_ms=4)
    assert (result.evidence, result.latency and result.latency.evidence) == (evidence, latency)
    assert [(each.node, each.rule, each.wanted) for each in result.findings] == findings
    assert result.passed == (placement == WHOLE)
    assert result.node_share == (0.5 if placement == FALLBACK else 0 if findings else 1)


def test_a_proxy_that_builds_a_graph_excuses_nothing_that_the_rules_find(tmp_path):
    onnx.save(model_of([node("Erf")]), path := tmp_path / "m.onnx")
    (result,) = check_model(path, "conv-only", compiler=lambda *_: replace(WHOLE, proxy=True))
    assert not result.passed and result.compiler == "Acme 2, a proxy"


def export_with(prepared, folder, placement, simulated=False, **options):
    class Acme(Onnx):
        def compile(self, model, job):
            return replace(super().compile(model, job), placement=placement, simulated=simulated)

    request = Request.checked("conv-only", folder / "b", "fp32", **options)
    return write_bundle(prepared, replace(request, toolchain=Acme()))


@pytest.mark.parametrize("simulated", [False, True])
def test_an_export_records_the_compilers_word_and_never_times_a_simulator(
    prepared, tmp_path, simulated
):
    report = export_with(prepared("polar", "front"), tmp_path, WHOLE, simulated)
    verified = json.loads((tmp_path / "b" / "manifest.json").read_text())["verified"]
    assert verified["evidence"] == ("ran" if simulated else "compiled")
    estimate = {"evidence": "estimate", "ms": 4.0, "source": "Acme 2"}
    assert verified["latency"] == report["target_latency"] == estimate
    assert (report["host_latency"] is None) == simulated and not verified["on_target"]
    page = (tmp_path / "b" / "report.html").read_text()
    assert "Estimate: Acme 2" in page and ("simulator" in page) == simulated
    assert check_model(tmp_path / "b", "conv-only", require="compiled", max_latency_ms=4)[0].passed


def test_an_estimate_that_leaves_out_a_split_lift_is_a_bound(prepared, tmp_path):
    latency = export_with(prepared("ipm", "front"), tmp_path, WHOLE, split=True)["target_latency"]
    assert (latency["evidence"], latency["ms"]) == ("bound", 8) and "lift" in latency["source"]


@pytest.mark.parametrize(("placement", "reason"), [(FALLBACK, "too wide"), (REFUSAL, "memory")])
def test_a_refusal_or_a_fallback_fails_the_export(prepared, tmp_path, placement, reason):
    with pytest.raises(CheckFailed, match=f"Acme 2, for conv-only, .*{reason}"):
        export_with(prepared("polar", "front"), tmp_path, placement)
    assert list(tmp_path.iterdir()) == []


def test_the_rules_judge_an_export_again_once_it_is_quantized(prepared, tmp_path):
    chip = profile_file(tmp_path, "[rules.operators.QuantizeLinear]\ninputs.2.max = 0")
    with pytest.raises(CheckFailed, match=r"\(QuantizeLinear\): input 2"):
        write_bundle(prepared("polar", "front"), Request.checked(chip, tmp_path / "b"))

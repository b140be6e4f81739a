"""What the TFLite writer makes for an NPU's compiler, run by LiteRT against ONNX Runtime."""

import numpy as np
import onnxruntime as ort
import pytest

from benchmarks.generated.cases import generate
from meteor2.export.placement import as_compiled
from meteor2.spec.errors import InputError
from meteor2.targets.graph import QDQ, Graph
from meteor2.targets.profile import load_profile
from meteor2.targets.rules import findings
from meteor2.targets.tflite.convert import NPU_LOWERINGS, convert
from meteor2.targets.toolchains import Spelling
from tests.onnx_graphs import model_of, node, quantized
from tests.tflite_graphs import Sketch

litert = pytest.importorskip("ai_edge_litert.interpreter")
serialize = pytest.importorskip("meteor2.targets.tflite.flatbuffer").serialize

RULES = load_profile("ethos-u85").rules
SPELLING = Spelling(every_operator=True, integer_ends=False)
MOST_VALUES = 4000


def nhwc(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)) if array.ndim == 4 else array


def steps_apart(model):
    """The largest difference between the two runtimes, in steps of the output's scale."""
    graph, rng = Graph(model), np.random.default_rng(0)
    low = 0.3 if any(each.op_type in ("Log", "Div") for each in graph.nodes) else -1
    feeds = {n: rng.uniform(low, 1, graph.static_shape(n)).astype("f4") for n in graph.inputs}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    expected = ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    program = convert(model, for_npu=True)
    assert all(each.output.dtype == "int8" for each in program.operators)
    for name, end in program.inputs.items():
        steps = np.rint(feeds[name] / np.float32(end.quantization.scales[0]))
        feeds[name] = (steps + end.quantization.zero_point).clip(-128, 127).astype(np.int8)
    kernels = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(
        model_content=serialize(program), experimental_op_resolver_type=kernels
    )
    actual = interpreter.get_signature_runner()(**{n: nhwc(v) for n, v in feeds.items()})
    for name, wanted in zip(graph.outputs, map(nhwc, expected), strict=True):
        assert actual[name].shape == wanted.shape
        scale = program.outputs[name].quantization
        yield np.abs(actual[name] - (wanted / scale.scales[0] + scale.zero_point)).max()


@pytest.mark.parametrize("operator", sorted(RULES.operators))
def test_every_small_form_that_the_rules_pass_computes_what_onnx_runtime_does(operator):
    tried = 0
    for case in generate(RULES, None, only=[operator]):
        graph = case.build()
        if findings(graph, RULES) or "after a Conv" in case.name:
            continue
        if (
            max(np.prod(graph.static_shape(n)) for n in (*graph.inputs, *graph.outputs))
            > MOST_VALUES
        ):
            continue
        assert max(steps_apart(as_compiled(graph.model, "int8", SPELLING))) < 2.5, case.name
        tried += 1
    assert tried


def test_the_profile_lists_only_what_the_writer_converts():
    assert RULES.operators.keys() < NPU_LOWERINGS.keys() - set(QDQ)


def test_an_operator_that_its_graph_leaves_in_float_stays_so():
    s = Sketch(x=[1, 3, 5, 7])
    gate = s.add("Sigmoid", s.conv("x", 4))
    program = convert(as_compiled(s.model(gate), "int8", Spelling()), for_npu=True)
    assert (program.operators[-1].code, program.operators[-1].output.dtype) == (
        "LOGISTIC",
        "float32",
    )
    with pytest.raises(InputError, match=r"culprit \(Abs\) .* quantize its inputs"):
        convert(s.model(s.add("Abs", "x", name="culprit")), for_npu=True)


@pytest.mark.parametrize("op", ["Clip", "Pad"])
def test_a_quantized_setting_counts_by_what_it_stands_for(op):
    setting = node("DequantizeLinear", "half s z", "setting")
    operator = node(op, "a setting" if op == "Clip" else "a pads setting", "b")
    constants = {"s": np.float32(0.01), "z": np.int8(0), "half": np.int8(50), "pads": [1] * 8}
    nodes = [*quantized("x", "a"), setting, operator, *quantized("b", "y")]
    assert max(steps_apart(model_of(nodes, **constants))) < 1

"""Formulas, and the profiles that no compiler can check, on either side of each limit."""

import numpy as np
import pytest

from meteor2 import InputError
from meteor2.export.placement import as_compiled
from meteor2.targets.graph import Graph
from meteor2.targets.profile import load_profile
from meteor2.targets.rules import findings
from meteor2.targets.toolchains import Spelling, toolchain_named
from tests.onnx_graphs import model_of, node, normal, profile_file, quantized

X = (1, 4, 32, 32)
NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def broken(model, target):
    return [each.rule for each in findings(Graph(model), load_profile(target).rules)]


def conv(kernel=3, shape=X, op="Conv", **options):
    weight = normal(4, 4 // options.get("group", 1), kernel, kernel)
    return model_of([node(op, "x w", **options)], shape, w=weight)


def one(op, inputs="x", shape=X, constant=0, **options):
    return model_of([node(op, inputs, **options)], shape, c=constant)


def resize(*scales, mode="asymmetric", rounding="floor"):
    options = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
    return one("Resize", "x - c", constant=np.float32([1, 1, *scales]), **options)


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("of = 'prod(spans)', max = 14", 15),
        ("of = 'prod(spans)', max = 15", None),
        ("when = '2 in dilations', of = 'kernel_shape', max = 2", [3, 3]),
        ("when = '3 in dilations', of = 'kernel_shape', max = 2", None),
        ("of = '[s[0] for s in shapes]', all_equal = true", [1, 4]),
        ("of = 'y[2:]', multiple_of = 4", [28, 30]),
        ("of = 'y[2:]', multiple_of = 2", None),
        ("of = 'w', power_of_two = true", [4, 4, 3, 3]),
        ("of = 'x', power_of_two = true", None),
        ("of = 'group', holds = 'group > inputs'", 1),
        ("of = 'before + readers', none_of = ['an output']", ["an input", "an input", "an output"]),
        ("of = 'len(values[1])', max = 143", 144),
        ("of = 'len(values[0])', max = 0", None),
        ("when = 'quantized', of = 'x', max = 0", None),
        ("of = 'x[4]', max = 0", None),
    ],
)
def test_a_formula_limits_what_it_computes(tmp_path, limit, value):
    chip = profile_file(tmp_path, f"[rules.operators.Conv.limits]\nmine = {{ {limit} }}")
    found = findings(Graph(conv(dilations=[2, 1])), load_profile(chip).rules)
    assert [(each.rule, each.value) for each in found] == [("mine", value)] * (value is not None)


def test_a_formula_that_cannot_be_computed_is_no_pass(tmp_path):
    chip = profile_file(tmp_path, "[rules.limits]\nmine = { of = 'x', holds = 'x > 2' }")
    with pytest.raises(InputError, match="limit 'mine' cannot be computed"):
        broken(conv(), chip)


def test_a_profile_words_its_own_findings(tmp_path):
    text = """[rules.mends]\nErf = "use Tanh"
    [rules.limits]\nbatch = { of = "x[0]", max = 0, wanted = "no batch", mend = "drop it" }"""
    model = model_of([node("Conv", "x w", "c"), node("Erf", "c")], w=normal(4, 4, 1, 1))
    first, second = findings(Graph(model), load_profile(profile_file(tmp_path, text)).rules)
    assert (first.wanted, first.mend, second.mend) == ("no batch", "drop it", "use Tanh")


def test_what_a_compiler_folds_is_not_judged():
    nodes = [node("Shape", "x", "s"), node("Reshape", "x s")]
    assert broken(model_of(nodes), "intel-npu") == []
    assert "input 1" in broken(model_of(nodes, ("n", 4)), "intel-npu")
    assert "operator" in broken(model_of(nodes), "orin-dla")


def test_a_result_that_nothing_reads_needs_no_shape():
    assert broken(model_of([node("Dropout", "x", "y mask")], opset=9), "intel-npu") == []


TDA4VM = {
    "strides": (conv(strides=[2, 2]), conv(strides=[2, 1])),
    "kernel at stride 2": (conv(7, strides=[2, 2]), conv(8, strides=[2, 2])),
    "kernel at stride 4": (conv(11, strides=[4, 4]), conv(3, strides=[4, 4])),
    "depthwise kernel": (conv(7, group=4), conv(9, group=4)),
    "padding": tuple(conv(shape=(1, 4, 9, width), pads=[3] * 4) for width in (3, 2)),
    "kernel_shape": tuple(conv(k, op="ConvTranspose", strides=[2, 2]) for k in (4, 3)),
    "group": tuple(conv(2, op="ConvTranspose", strides=[2, 2], group=g) for g in (1, 2)),
    "kernel_shape, pool": tuple(one("MaxPool", kernel_shape=[k, k]) for k in (3, 4)),
    "cells of the plane": tuple(one("GlobalAveragePool", shape=(1, 1, 32, w)) for w in (32, 33)),
    "axis": tuple(one("Softmax", axis=axis) for axis in (2, 1)),
    "axis, Concat": tuple(one("Concat", "x x", axis=axis) for axis in (-3, 0)),
    "scales": (resize(4, 4), resize(3, 3)),
    "scales, unequal": (resize(2, 2), resize(2, 4)),
    "scales, down": (resize(1, 1), resize(0.5, 0.5)),
    "mode with asymmetric coordinates": (resize(2, 2), resize(2, 2, rounding="ceil")),
    "rounding with half-pixel coordinates": tuple(
        resize(2, 2, mode="half_pixel", rounding=each) for each in ("round_prefer_ceil", "floor")
    ),
    "computed inputs": (one("Sub", "x c", constant=normal(4, 1, 1)), one("Sub", "x x")),
    "axis of the constant": tuple(one("Sub", "x c", constant=normal(*s)) for s in ([32], [32, 1])),
    "storage_order": tuple(one("MaxPool", kernel_shape=[2, 2], storage_order=n) for n in (0, 1)),
    "bias": tuple(
        model_of([node("Gemm", "x w b")], (2, 4), w=normal(4, 3), b=normal(rows, 3))
        for rows in (1, 2)
    ),
    "the number of inputs": (one("Sum", "x x"), one("Sum", "x x x")),
    "sizes before the axis": tuple(one("Gather", "x c", constant=[0], axis=a) for a in (1, 2)),
    "the number of axes longer than 1": tuple(one("Relu", shape=(n, *[2] * 6)) for n in (1, 2)),
}
OTHERS = {
    ("imx8mp", "batch of a grouped Conv"): [conv(shape=(n, 4, 8, 8), group=2) for n in (1, 2)],
    ("imx8mp", "padding of signed values"): [
        one("MaxPool", kernel_shape=[3, 3], pads=[1] * 4, strides=[n, n]) for n in (1, 2)
    ],
    ("qcs6490", "axis of five"): [
        one("GatherElements", "x c", (1, 2, 3, 4, 5), np.zeros((1,) * 5, np.int64), axis=axis)
        for axis in (1, 0)
    ],
    ("tvm", "rank of an output"): [one("Reshape", "x c", constant=s) for s in (X, [4, -1])],
    ("rk3588", "dilated kernel"): [conv(k, (1, 4, 99, 99), dilations=[2, 2]) for k in (17, 40)],
    ("rk3588", "the operator after"): [
        model_of([node("Pad", "x c", "p"), after], X, c=[0, 1, 0, 0] * 2, w=normal(4, 6, 1, 1))
        for after in (node("Relu", "p"), node("Conv", "p w"))
    ],
    ("openvino", "rank"): [
        one("MaxPool", shape=[2] * n, kernel_shape=[1] * (n - 2)) for n in (5, 6)
    ],
    ("tflite", "input 1"): [one("Pad", "x c", constant=[0] * 7 + [n]) for n in (1, -1)],
    ("tflite", "output axis 1"): [
        resize(2, 2),
        one("Resize", "x - c", constant=np.float32([1, 2, 1, 1]), **NEAREST),
    ],
    ("intel-npu", "shape"): [one("Relu", shape=(n, 4)) for n in (1, "n")],
    ("intel-npu", "dilations"): [
        one("MaxPool", kernel_shape=[2, 2], dilations=[d, 1]) for d in (1, 2)
    ],
}
LIMITS = {("tda4vm", rule): pair for rule, pair in TDA4VM.items()} | OTHERS


@pytest.mark.parametrize(("target", "rule"), LIMITS)
def test_a_target_takes_up_to_each_documented_limit(target, rule):
    within, beyond = LIMITS[target, rule]
    assert broken(within, target) == []
    assert broken(beyond, target) == [rule.partition(",")[0]]


def test_the_tda4vm_takes_only_its_own_spelling_of_int8():
    def rules_broken(model, spelling):
        return set(broken(as_compiled(model, "int8", spelling), "tda4vm"))

    own = toolchain_named("tidl").spelling
    assert rules_broken(conv(), own) == set()
    assert rules_broken(conv(), Spelling()) == {"axis", "input 2", "the number of scales"}


def test_a_float_island_is_a_finding_on_a_chip_with_only_integers():
    nodes = [node("Conv", "x w", "c"), node("Tanh", "c", "t"), node("Sigmoid", "t")]
    model, plain = model_of(nodes, w=normal(4, 4, 1, 1)), {"symmetric": True, "per_channel": False}
    for every_operator, wanted in ((False, ["precision"]), (True, [])):
        spelling = Spelling(every_operator=every_operator, **plain)
        assert broken(as_compiled(model, "int8", spelling), "tda4vm") == wanted


@pytest.mark.parametrize("maker", [{"op": "Quant", "domain": "acme"}, {"op": "Bernoulli"}])
def test_what_no_compiler_can_fold_is_judged_even_on_constants(maker):
    nodes = [node(**maker, inputs="c", output="k"), node("Add", "x k")]
    assert "operator" in broken(model_of(nodes, X, c=normal(*X)), "rk3588")


@pytest.mark.parametrize("target", ["tflite", "ethos-u85", "tvm", "imx8mp"])
def test_only_the_quantization_that_a_target_has_passes(target):
    def stored_as(dtype):
        return model_of(quantized("x", "y"), X, 21, s=np.float32(0.1), z=dtype(0))

    scales = np.ones((1, 2, 32, 32), np.float32)
    in_blocks = node("DequantizeLinear", "w s", axis=1, block_size=2)
    blocked = model_of([in_blocks], X, 21, s=scales, w=np.ones(X, np.int8))
    assert broken(stored_as(np.int8), target) == []
    assert broken(stored_as(np.int16), target) == ["quantized type"] * 2
    assert broken(blocked, target) == ["block_size"]
    assert not any(broken(each, "onnxruntime") for each in (stored_as(np.int16), blocked))


def test_a_formula_that_reads_a_loops_variable_outside_it_is_bad_input(tmp_path):
    text = '[rules.limits]\nodd = { of = "[a for a in x] + [a]", max = 1 }'
    with pytest.raises(InputError, match="'odd' of rules reads a,"):
        broken(conv(), profile_file(tmp_path, text))


def test_tflite_takes_no_backward_slice():
    def sliced(start, end, step):
        numbers = {"a": [start], "b": [end], "c": [3], "d": [step]}
        return model_of([node("Slice", "x a b c d")], X, **numbers)

    assert broken(sliced(0, 9, 2), "tflite") == []
    assert broken(sliced(9, 0, -1), "tflite") == ["input 4"]


@pytest.mark.parametrize(("first", "rules"), [("Relu", []), ("Tanh", ["padding of signed values"])])
def test_the_imx8mp_pads_a_pool_that_other_pools_part_from_a_relu(first, rules):
    padded = node("MaxPool", "b", kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    nodes = [node(first, "x", "a"), node("MaxPool", "a", "b", kernel_shape=[1, 1]), padded]
    assert broken(model_of(nodes, X), "imx8mp") == rules

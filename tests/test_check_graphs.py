"""The checker on graphs that hide what they do, on unsound ones and on vast ones."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from meteor2 import InputError, check_model
from meteor2.targets.formats import as_json
from tests import mutations
from tests.onnx_graphs import model_of, node, normal, profile_file, quantized, run

W = normal(4, 4, 1, 1)


@pytest.fixture
def broken(tmp_path):
    def rules(model, target="onnxruntime"):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        (result,) = check_model(tmp_path / "m.onnx", target)
        assert as_json([result])
        return [each.rule for each in result.findings]

    return rules


def body(*nodes):
    return helper.make_graph(nodes, "b", [], [onnx.ValueInfoProto(name=nodes[-1].output[0])])


def calling(depth, last="Relu"):
    """Each function calls the next twice."""
    model = model_of([node("F0", domain="acme")])
    for n in range(depth):
        call = {"op": f"F{n + 1}" if n < depth - 1 else last}
        call["domain"] = "acme" * call["op"].startswith("F")
        nodes = [node(**call, inputs="a", output="t"), node(**call, inputs="t", output="b")]
        function = helper.make_function("acme", f"F{n}", "a", "b", nodes, model.opset_import)
        model.functions.append(function)
    return model


@pytest.mark.parametrize(("step", "rules"), [(2, []), (-2, ["steps"])])
def test_a_limit_reads_a_constant_that_nodes_compute(broken, step, rules):
    nodes = [node("Unsqueeze", "s zero", "steps"), node("Slice", "x one one_past axis steps")]
    numbers = {"s": step, "zero": [0], "one": [5], "one_past": [5 + 2 * step], "axis": [3]}
    assert broken(model_of(nodes, **numbers), "ethos-u85") == rules


def test_a_limit_reads_a_quantized_constant(broken, tmp_path):
    chip = profile_file(tmp_path, "[rules.operators.Pow.limits]\na = { of = 'values[1]', max = 3 }")
    nodes = [node("DequantizeLinear", "q s z", "e"), node("Pow", "x e")]
    for stored, rules in ((16, []), (17, ["a"])):
        model = model_of(nodes, q=np.int8(stored), s=np.float32(0.5), z=np.int8(10))
        assert broken(model, chip) == rules
    hidden = model_of([*quantized("f", "e"), nodes[1]], f=W[0, 0], s=np.float32(1), z=np.int8(0))
    assert broken(hidden, chip) == ["a"]


def test_a_limit_on_an_input_holds_where_an_old_opset_has_an_attribute(broken):
    def clip(**bounds):
        return broken(model_of([node("Clip", **bounds)], opset=9), "orin-dla")

    assert clip(min=0.0, max=6.0) == [] and "input 1" in clip(min=1.0, max=6.0) and clip(min=0.0)
    assert broken(model_of([node("ReduceSum", axes=[0])], opset=11), "rk3588") == ["input 1"]
    for scale, rules in ((2, []), (1.5, ["input 2"])):
        resize = model_of([node("Resize", "x s")], opset=10, s=np.float32([1, 1, scale, 2]))
        assert broken(resize, "orin-dla") == rules


@pytest.mark.parametrize(
    "limit",
    [
        "max_dimension = 99",
        "limits.size = { of = 'x[2]', max = 99 }",
        "limits.size = { of = 'x[0]', holds = 'x[2] * x[3] < 999' }",
    ],
)
def test_a_size_that_is_limited_and_not_fixed_is_no_pass(broken, tmp_path, limit):
    chip = profile_file(tmp_path, f"[rules]\n{limit}", "onnxruntime")
    assert broken(model_of([node("Relu")], (1, 4, 6, 10)), chip) == []
    assert broken(model_of([node("Relu")], (1, 4, "rows", 10)), chip) == ["size"]


def test_an_empty_tensor_is_a_finding(broken):
    assert broken(model_of([node("Relu")], (1, 0, 4, 4)), "tflite") == ["shape"]


@pytest.mark.parametrize(
    ("mode", "rules"), [("nearest", []), ("cubic", ["in a branch, Resize's mode"])]
)
def test_every_rule_holds_inside_a_branch(broken, mode, rules):
    inner = body(node("Resize", "x - s", "r", mode=mode))
    outer = body(node("If", "c", "z", then_branch=inner, else_branch=inner))
    nodes = [node("If", "c", then_branch=outer, else_branch=outer)]
    assert broken(model_of(nodes, c=True, s=np.float32([1, 1, 2, 2])), "tensorrt") == rules


def cut_short():
    model = model_of([node("Conv", "x w")], w=W)
    model.graph.initializer[0].raw_data = b"1234"
    return model


UNSOUND = {
    "cyclic": model_of([node("Add", "x b", "a"), node("Relu", "a", "b"), node("Relu", "b")]),
    "inconsistent type": model_of([node("Add", "x i")], i=[1]),
    "do not fit its 16 values": cut_short(),
    "window does not fit": model_of([node("Conv", "x w")], w=normal(4, 4, 9, 9)),
    "kernel_shape": model_of([node("Conv", "x w", kernel_shape=[1, 1])], w=normal(4, 4, 3, 3)),
    "bias": model_of([node("Conv", "x w b")], w=W, b=normal(7)),
    "its 4 channels": model_of([node("ConvTranspose", "x w")], w=normal(5, 4, 1, 1)),
    "cannot become": model_of([node("Reshape", "x s")], s=[7, 7]),
    "division by zero": model_of([node("Div", "a b", "s"), node("Reshape", "x s")], a=[9], b=[0]),
    "call themselves": calling(3, "F0"),
    "more values than": model_of([node("MatMul", "x x")], (2**62,) * 30),
}


@pytest.mark.parametrize("message", UNSOUND)
def test_a_graph_that_no_runtime_could_run_is_bad_input(broken, message):
    with pytest.raises(InputError, match=message):
        broken(UNSOUND[message])


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from meteor2 import InputError, check_model
for path in sys.argv[1:]:
    try:
        print(check_model(path, "onnxruntime")[0].passed)
    except InputError as error:
        print(error)
"""


def test_a_small_file_of_a_vast_graph_needs_little_memory(tmp_path):
    vast = [node("ConstantOfShape", "k", "big"), node("ReduceSum", "big", "m"), node("Add", "x m")]
    same = [node("Shape", "x", "s"), node("Expand", "x s")]
    kills = [node("Div", "a b", "s"), node("Reshape", "x s")]
    cases = [
        (calling(40), "at most 250,000 nodes"),
        (model_of(vast, k=[10**6, 10**6]), "True"),
        (model_of(same, (1, 3, 10**6, 10**6), opset=12), "True"),
        (model_of(kills, a=[-(2**63)], b=[-1]), "True"),
    ]
    paths = [tmp_path / f"{number}.onnx" for number in range(len(cases) + 1)]
    for path, (model, _) in zip(paths, cases, strict=False):
        path.write_bytes(model.SerializeToString())
    with paths[-1].open("wb") as sparse:
        sparse.truncate(3 << 30)
    command = [sys.executable, "-c", CAPPED, *map(str, paths), "/dev/zero"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    wanted = [*(words for _, words in cases), "at most 2048 MiB", "not a plain file"]
    assert all(words in line for words, line in zip(wanted, lines, strict=True)), lines


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "loop"}, "missing"),
        ({"location": "a\0b"}, "missing"),
        ({"location": "."}, "missing"),
        ({"location": "w", "offset": "9" * 5000}, "damaged offset"),
        ({"location": "w", "length": "8"}, "do not fit its 16 values"),
    ],
)
def test_damaged_external_weights_are_bad_input(broken, tmp_path, entries, message):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "w").write_bytes(W.tobytes())
    model = model_of([node("Conv", "x w")], w=W)
    (weights,) = model.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = weights.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=value)
    with pytest.raises(InputError, match=message):
        broken(model)


def network():
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4, strides=[1, 1], group=1, kernel_shape=[3, 3]),
        node("MaxPool", "c", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "p v", "u", strides=[2, 2]),
        node("Concat", "u x", "j", axis=1),
        node("Shape", "x", "s"),
        node("Mul", "s twice", "t"),
        node("Reshape", "j t", "r"),
        node("Pad", "r pads", "d", mode="constant"),
        node("Resize", "d - scales", "e", mode="nearest"),
        node("Softmax", "e", axis=1),
    ]
    weights = {"w": normal(4, 4, 3, 3), "b": normal(4), "v": normal(4, 4, 2, 2)}
    settings = {"twice": [1, 2, 1, 1], "pads": [0, 0, 1, 1] * 2, "scales": np.float32([1, 1, 2, 2])}
    return model_of(nodes, **weights, **settings)


def damage(model, rng):
    """One change that leaves the file a protobuf."""
    graph = model.graph
    each, tensor = rng.choice(graph.node), rng.choice(graph.initializer)
    number, roll = rng.choice([-9, -1, 0, 1, 2, 3, 5, 40]), rng.randrange(8)
    if roll == 0:
        names = ["", "x", *(t.name for t in graph.initializer), *(n.output[0] for n in graph.node)]
        each.input[rng.randrange(len(each.input))] = rng.choice(names)
    elif roll == 1:
        each.op_type = rng.choice(graph.node).op_type
    elif roll in (2, 3) and each.attribute:
        attribute = rng.choice(each.attribute)
        values = [number, [number] * rng.randint(1, 4), "text"]
        attribute.CopyFrom(helper.make_attribute(attribute.name, rng.choice(values)))
    elif roll == 4:
        values = numpy_helper.to_array(tensor).copy()
        values.flat[rng.randrange(values.size)] = number
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    elif roll == 5:
        values = numpy_helper.to_array(tensor)
        values = rng.choice([values[1:], values[None], values[..., :1], values.astype(np.int32)])
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    elif roll == 6:
        model.opset_import[0].version = rng.randint(1, 22)
    else:
        rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = max(number, 1)


def test_a_damaged_graph_passes_onnxruntime_only_if_it_runs_there(broken):
    passed, count = 0, 500
    for seed in range(count):
        damage(model := network(), random.Random(seed))
        if mutations.outcome(f"seed {seed}", lambda model=model: broken(model)) == []:
            shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
            mutations.outcome(f"seed {seed}", lambda m=model, s=shape: run(m, x=normal(*s)))
            passed += 1
    assert count / 10 < passed < count / 2

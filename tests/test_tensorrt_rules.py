"""The Orin profiles' rules, on either side of each documented limit."""

import numpy as np
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

from meteor2.targets.graph import Graph, value_info
from meteor2.targets.profile import load_profile
from meteor2.targets.rules import findings

X = (1, 8, 64, 64)


def one_node(op, shape, constants=(), dtype="float32", then_relu=False, **attributes):
    """A constant is an array, None for an absent input, or "x" for the input again."""
    names = [
        "" if c is None else c if isinstance(c, str) else f"c{n}" for n, c in enumerate(constants)
    ]
    stored = [
        numpy_helper.from_array(c, n) for c, n in zip(constants, names, strict=True) if "c" in n
    ]
    nodes = [helper.make_node(op, ["x", *names], ["y"], "node", **attributes)]
    nodes += [helper.make_node("Relu", ["y"], ["z"])] * then_relu
    inputs, outputs = [value_info("x", dtype, shape)], [ValueInfoProto(name=nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "one", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def conv(kernel=3, shape=X, dtype="float32", op="Conv", **attributes):
    weight = np.zeros((8, shape[1] // attributes.get("group", 1), kernel, kernel), dtype)
    return one_node(op, shape, [weight], dtype, **attributes)


def sliced(axis, step=1):
    return one_node("Slice", (2, 8, 9, 9), [np.array([value]) for value in (1, 9, axis, step)])


def resized(*scales, **attributes):
    return one_node("Resize", X, [None, np.float32(scales)], **attributes)


def scaled(*shape):
    return one_node("Mul", X, [np.ones(shape, "float32")])


def deconv(kernel=2, **attributes):
    return conv(kernel, op="ConvTranspose", strides=[kernel] * 2, **attributes)


def broken(model, target, precision=None):
    return [each.rule for each in findings(Graph(model), load_profile(target).rules, precision)]


DLA = {
    "kernel_shape": (conv(32), conv(33)),
    "strides": (conv(strides=[8, 8]), conv(strides=[9, 1])),
    "pads": (conv(pads=[2] * 4), conv(pads=[0, 0, 0, 3])),
    "pads, dilated": (conv(pads=[4] * 4, dilations=[2, 2]), conv(pads=[5] * 4, dilations=[2, 2])),
    "pads, transposed": (conv(op="ConvTranspose"), conv(op="ConvTranspose", pads=[1] * 4)),
    "group": (conv(group=2), conv(op="ConvTranspose", group=2)),
    "size": (conv(1, (1, 1, 1, 8192)), conv(1, (1, 1, 1, 8193))),
    # 512 channels are 16 atoms, so 3 rows of 320 fill 15 banks, and the kernel takes one more.
    "convolution buffer use": (conv(3, (1, 512, 9, 320)), conv(3, (1, 512, 9, 321))),
    "convolution buffer use, fp16": tuple(conv(3, (1, 512, 9, w), "float16") for w in (160, 161)),
    "activation memory": tuple(
        one_node("Relu", (1, c, 1000, 1000), then_relu=True) for c in (999, 1001)
    ),
    "kernel_shape, pool": tuple(one_node("MaxPool", X, kernel_shape=[k, 1]) for k in (8, 9)),
    "axis": tuple(one_node("Concat", X, ["x"], axis=axis) for axis in (-3, 3)),
    "axis length": tuple(one_node("Softmax", (1, 2000, h, 1), axis=1) for h in (1, 2)),
    "input 4": (sliced(2), sliced(2, step=2)),
    "output axis 0": (sliced(1), sliced(0)),
    "output axis 1": (resized(1, 1, 2, 2), resized(1, 2, 2, 2)),
    "input 2": (resized(1, 1, 32, 1), resized(1, 1, 1.5, 1.5)),
    "input 3": (
        resized(1, 1, 2, 2),
        one_node("Resize", X, [None, None, np.array([1, 8, 128, 128])]),
    ),
    "input 1": (
        one_node("MatMul", X, [np.zeros((64, 4), "float32")]),
        one_node("MatMul", X, ["x"]),
    ),
    "linear scale": tuple(resized(1, 1, n, 1, mode="linear") for n in (4, 5)),
    "sampling": tuple(
        resized(1, 1, 2, 2, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
        for rounding in ("floor", "round_prefer_floor")
    ),
    "sampling, linear": tuple(
        resized(1, 1, 2, 2, mode="linear", coordinate_transformation_mode=coordinates)
        for coordinates in ("half_pixel", "asymmetric")
    ),
    "batch": tuple(one_node("Relu", (n, 1, 1, 1)) for n in (4096, 4097)),
    "broadcasting": (scaled(8, 1, 1), scaled(64, 1)),
    "bounds": tuple(one_node("Clip", X, list(np.float32(each))) for each in ([0, 6], [0])),
    "output_padding": (deconv(), deconv(output_padding=[1, 1])),
    "output_shape": tuple(deconv(output_shape=[n, n]) for n in (128, 127)),
    "square kernel and stride": (deconv(22), deconv(23)),
    "the batch axis": tuple(
        one_node("Transpose", (8, 8, 9, 9), perm=perm) for perm in ([0, 2, 1, 3], [1, 0, 2, 3])
    ),
    "rank of the result": tuple(
        one_node("Reshape", X, [np.array(shape)]) for shape in ([1, 8, 1, -1], [1, 8, -1])
    ),
    "operator": (one_node("GlobalMaxPool", X), one_node("GlobalAveragePool", X)),
}


@pytest.mark.parametrize("rule", DLA)
def test_the_dla_takes_up_to_each_limit(rule):
    within, beyond = DLA[rule]
    assert broken(within, "orin-dla") == []
    assert broken(beyond, "orin-dla") == [rule.partition(",")[0]]


def test_a_constant_node_counts_as_a_stored_value():
    for step, wanted in ((1, []), (2, ["input 4"])):
        model = sliced(2, step)
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["c3"], value=model.graph.initializer.pop())
        )
        assert broken(model, "orin-dla") == wanted


def test_what_fits_the_dla_only_in_int8_is_refused_in_fp16():
    model = conv(3, (1, 512, 9, 200))
    assert broken(model, "orin-dla", "int8") == []
    assert broken(model, "orin-dla", "fp16") == ["convolution buffer use"]


@pytest.mark.parametrize("target", ["tensorrt", "orin-agx", "orin-nano"])
def test_the_gpu_refuses_what_its_parser_does(target):
    def scatter(reduction):
        constants = [np.zeros((1, 1), np.int64), np.zeros(X, "float32")]
        return one_node("ScatterND", X, constants, reduction=reduction)

    volume = one_node("GridSample", (1, 2, 3, 4, 5), [np.zeros((1, 2, 2, 2, 3), "float32")])
    volume.opset_import[0].version = 20
    assert broken(volume, target) == ["rank"]
    assert (broken(scatter("none"), target), broken(scatter("add"), target)) == ([], ["reduction"])
    assert broken(one_node("Transpose", X, dtype="uint8"), target) == ["data type"]
    assert broken(one_node("Squeeze", X, dtype="int8"), target) == ["data type"]
    doubled = one_node("Resize", X, [None, np.float32([1, 1, 2, 2])], "int32")
    assert broken(doubled, target) == ["data type"]
    pool = one_node("MaxPool", X, kernel_shape=[2, 2])
    pool.graph.node[0].output.append("indices")
    assert broken(pool, target) == ["the number of outputs"]


@pytest.mark.parametrize("target", ["tensorrt", "orin-dla"])
def test_only_symmetric_int8_passes(target):
    def dequantized(zero_point):
        return one_node("DequantizeLinear", X, [np.float32(1), zero_point], zero_point.dtype.name)

    assert broken(dequantized(np.int8(0)), target) == []
    assert broken(dequantized(np.int8(-128)), target) == ["input 2"]
    assert "data type" in broken(dequantized(np.int32(0)), target)
    assert broken(dequantized(np.int8(-128)), "onnxruntime") == []


def test_what_only_the_documents_promise_is_no_pass_and_says_so():
    assert broken(conv(op="ConvTranspose"), "orin-agx") == []
    for model in (one_node("NonZero", X), conv(op="ConvTranspose", dilations=[2, 2])):
        (found,) = findings(Graph(model), load_profile("orin-agx").rules)
        assert "TensorRT-RTX" in found.mend

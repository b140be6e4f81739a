"""Arithmetic for a graph that has a scale on every tensor. None of it leaves the integers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto

from meteor2.targets.graph import attributes
from meteor2.targets.tflite import arithmetic
from meteor2.targets.tflite.builder import Builder, Ending, refusal
from meteor2.targets.tflite.layout import NHWC, Value, ordered, plain
from meteor2.targets.tflite.program import Quantization, Tensor

ACTIVATIONS = {
    "Abs": "ABS", "Elu": "ELU", "Exp": "EXP", "Gelu": "GELU", "HardSwish": "HARD_SWISH",
    "LeakyRelu": "LEAKY_RELU", "Log": "LOG", "Sigmoid": "LOGISTIC", "Tanh": "TANH",
    # No Ethos-U has these. They are written so that its compiler can say so.
    **{name: name.upper() for name in ("Ceil", "Cos", "Floor", "Round", "Sign", "Sin", "Sqrt")},
}  # fmt: skip
_EXTREMES = {"Max": "MAXIMUM", "Min": "MINIMUM"}


def activation(builder: Builder, node: NodeProto) -> Value:
    value, given = builder.value(node.input[0]), attributes(node)
    if node.op_type == "Elu" and given.get("alpha", 1) != 1:
        raise refusal(node, "TFLite's ELU has alpha 1")
    options: dict[str, Any] = {
        "LeakyRelu": {"alpha": given.get("alpha", 0.01)},
        "Gelu": {"approximate": given.get("approximate") == "tanh"},
    }.get(node.op_type, {})
    x, scale = value.tensor, builder.ending(node, [value]).quantization
    return Value(
        builder.emit(ACTIVATIONS[node.op_type], [x], x.shape, scale, **options), value.order
    )


def clip(builder: Builder, node: NodeProto) -> Value:
    low, high = (real(builder, node, n) if any(node.input[n : n + 1]) else None for n in (1, 2))
    value = builder.value(node.input[0])
    return _clipped(builder, value, builder.ending(node, [value]).quantization, low, high)


def hard_sigmoid(builder: Builder, node: NodeProto) -> Value:
    given, value = {"alpha": 0.2, "beta": 0.5} | attributes(node), builder.value(node.input[0])
    ending = builder.ending(node, [value])
    line = _scaled(builder, node, value, ending, [given["alpha"]], [given["beta"]])
    return _clipped(builder, line, ending.quantization, 0.0, 1.0)


def negate(builder: Builder, node: NodeProto) -> Value:
    value = builder.value(node.input[0])
    return _scaled(builder, node, value, builder.ending(node, [value]), [-1], [0])


def batch_norm(builder: Builder, node: NodeProto) -> Value:
    value = builder.value(node.input[0])
    gain, shift, mean, variance = (real(builder, node, number) for number in range(1, 5))
    gain = gain / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
    return _scaled(builder, node, value, builder.ending(node, [value]), gain, shift - mean * gain)


def binary(builder: Builder, node: NodeProto) -> Value:
    """Add, Sub, Mul, Div and PRelu, and Sum, Max and Min of any number of inputs."""
    shape = builder.graph.static_shape(node.output[0])
    inputs = arithmetic.broadcast(builder, node, len(shape))
    ending, options = builder.ending(node, inputs), {}
    code = ({"Sum": "ADD"} | _EXTREMES).get(node.op_type, node.op_type.upper())
    if node.op_type in _EXTREMES:
        inputs = [builder.converted(value, ending.quantization) for value in inputs]
    elif node.op_type != "PRelu":
        options = {"fusedActivationFunction": ending.activation if len(inputs) == 2 else "NONE"}
    if node.op_type == "Div" and inputs[1].tensor.data is not None:
        code, inputs[1] = "MUL", replace(inputs[1], tensor=_holding(1 / _values(inputs[1].tensor)))
    order = arithmetic.working_order(inputs)
    y, *others = (builder.stored(value, order) for value in inputs)
    for other in others:
        both = np.broadcast_shapes(y.shape, other.shape)
        y = builder.emit(code, [y, other], both, ending.quantization, **options)
    return Value(y, order)


def gemm(builder: Builder, node: NodeProto) -> Value:
    """`alpha` and `beta` go into the weights and the bias."""
    given, x = attributes(node), builder.value(node.input[0])
    x = replace(x, order=x.order[::-1]) if given.get("transA") else x
    weights = real(builder, node, 1) * given.get("alpha", 1)
    weights = weights if given.get("transB") else weights.T
    bias = real(builder, node, 2) * given.get("beta", 1) if any(node.input[2:]) else np.zeros(1)
    if bias.size not in (1, len(weights)) or bias.shape[-1:] not in ((), (bias.size,)):
        raise refusal(node, "give it one bias for each column")
    source, ending = builder.stored(x, plain(2)), builder.ending(node, [x])
    y = builder.emit(
        "FULLY_CONNECTED", [source, *_weighted(node, source, weights, bias.ravel(), 0)],
        builder.graph.static_shape(node.output[0]), ending.quantization,
        fusedActivationFunction=ending.activation,
    )  # fmt: skip
    return Value(y, plain(2))


def softmax(builder: Builder, node: NodeProto) -> Value:
    value = builder.value(node.input[0])
    x, order = arithmetic.with_axis_last(builder, node)
    scale = builder.ending(node, [value]).quantization
    return Value(builder.emit("SOFTMAX", [x], x.shape, scale, beta=1.0), order)


def _clipped(
    builder: Builder, value: Value, scale: Quantization | None, low: Any, high: Any
) -> Value:
    """Where the result's range ends at a bound, rescaling has clipped to it already."""
    assert scale is not None
    y = builder.converted(value, scale).tensor
    for code, bound, end in (("MAXIMUM", low, -128), ("MINIMUM", high, 127)):
        if bound is None:
            continue
        stored = np.clip(np.rint(np.ravel(bound) / scale.scales[0]) + scale.zero_point, -128, 127)
        if stored != end:
            limit = Tensor.holding(builder.label, stored.astype(np.int8), scale)
            y = builder.emit(code, [y, limit], y.shape, scale)
    return Value(y, value.order)


def _scaled(
    builder: Builder, node: NodeProto, value: Value, ending: Ending, gain: Any, shift: Any
) -> Value:
    """gain * x + shift by channel, in one rounding: a depthwise convolution of one tap."""
    shape = value.shape
    if len(shape) != 4:
        channels = shape[1] if len(shape) > 1 else 1
        value = builder.reshaped(value, (shape[0], channels, 1, int(np.prod(shape[2:]))))
    x = builder.stored(value, NHWC)
    taps = np.broadcast_to(gain, (1, 1, 1, x.shape[3]))
    y = builder.emit(
        "DEPTHWISE_CONV_2D", [x, *_weighted(node, x, taps, shift, 3)], ordered(value.shape, NHWC),
        ending.quantization, padding="VALID", strideH=1, strideW=1, depthMultiplier=1,
        fusedActivationFunction=ending.activation,
    )  # fmt: skip
    return builder.reshaped(Value(y, NHWC), shape)


def _weighted(
    node: NodeProto, x: Tensor, weights: np.ndarray, bias: Sequence[float] | np.ndarray, axis: int
) -> tuple[Tensor, Tensor]:
    """int8 weights with a scale along `axis`, and their int32 bias."""
    assert x.quantization is not None
    others = tuple(each for each in range(weights.ndim) if each != axis)
    least = np.maximum(np.abs(bias) / (x.quantization.scales[0] * 2.0**29), 1e-12)
    steps = np.maximum(np.abs(weights).max(axis=others) / 127, least).astype(np.float32)
    stored = np.rint(weights / np.expand_dims(steps, others)).astype(np.int8)
    sums = steps * np.float32(x.quantization.scales[0])
    return (
        Tensor.holding(node.name, stored, Quantization(tuple(steps.tolist()), axis=axis)),
        Tensor.holding(
            node.name, np.rint(bias / sums).astype(np.int32), Quantization(tuple(sums.tolist()))
        ),
    )


def real(builder: Builder, node: NodeProto, number: int) -> np.ndarray:
    """A constant input's real values, with its axes as in ONNX."""
    builder.parameter(node, number)
    value = builder.value(node.input[number])
    return _values(value.tensor).transpose(np.argsort(value.order))


def _values(tensor: Tensor) -> np.ndarray:
    assert tensor.data is not None
    if (scale := tensor.quantization) is None:
        return tensor.data
    along = [-1 if axis == scale.axis else 1 for axis in range(tensor.data.ndim)]
    return (tensor.data.astype(float) - scale.zero_point) * np.reshape(scale.scales, along)


def _holding(values: np.ndarray) -> Tensor:
    values = np.nan_to_num(values, posinf=0, neginf=0)
    step = float(np.abs(values).max()) / 127 or 1.0
    return Tensor.holding("constant", np.rint(values / step).astype(np.int8), Quantization((step,)))

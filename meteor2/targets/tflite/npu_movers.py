"""Further operators that only move values, for an NPU's compiler."""

import numpy as np
from onnx import NodeProto

from meteor2.targets.graph import attributes
from meteor2.targets.tflite import movers
from meteor2.targets.tflite.builder import Builder, refusal
from meteor2.targets.tflite.layout import NHWC, Value, ordered
from meteor2.targets.tflite.npu_arithmetic import real
from meteor2.targets.tflite.program import Tensor

# By mode, coordinates and rounding: TFLite's `align_corners` and `half_pixel_centers`.
_SAMPLINGS = {
    ("linear", "asymmetric", ""): (False, False),
    ("linear", "align_corners", ""): (True, False),
    ("linear", "half_pixel", ""): (False, True),
    ("nearest", "asymmetric", "floor"): (False, False),
    ("nearest", "align_corners", "round_prefer_ceil"): (True, False),
    ("nearest", "half_pixel", "round_prefer_ceil"): (False, True),
}


def split(builder: Builder, node: NodeProto) -> Value:
    value = builder.value(node.input[0])
    x, place = value.tensor, value.place(attributes(node).get("axis", 0))
    begin = np.zeros(len(x.shape), int)
    for name in node.output:
        shape = ordered(builder.graph.static_shape(name), value.order)
        part = builder.emit("SLICE", [x, begin, shape], shape, x.quantization)
        builder.values[name] = Value(part, value.order)
        begin[place] += shape[place]
    return builder.values[node.output[0]]


def repeat(builder: Builder, node: NodeProto) -> Value:
    """Tile, and Expand."""
    value, shape = builder.value(node.input[0]), builder.graph.static_shape(node.output[0])
    value = builder.reshaped(value, (1,) * (len(shape) - len(value.shape)) + value.shape)
    x, shape = value.tensor, ordered(shape, value.order)
    times = np.floor_divide(shape, x.shape)
    return Value(builder.emit("TILE", [x, times], shape, x.quantization), value.order)


def blocks(builder: Builder, node: NodeProto) -> Value:
    """DepthToSpace and SpaceToDepth, as ONNX defines them: a reshape, a transpose and a reshape."""
    value, options = builder.value(node.input[0]), attributes(node)
    (n, c, h, w), b = value.shape, options["blocksize"]
    if node.op_type == "SpaceToDepth":
        parts, permutation = (n, c, h // b, b, w // b, b), (0, 3, 5, 1, 2, 4)
    elif options.get("mode") == "CRD":
        parts, permutation = (n, c // b**2, b, b, h, w), (0, 1, 4, 2, 5, 3)
    else:
        parts, permutation = (n, b, b, c // b**2, h, w), (0, 3, 4, 1, 5, 2)
    value = builder.reshaped(value, parts)
    value = Value(value.tensor, tuple(permutation.index(axis) for axis in value.order))
    return builder.reshaped(value, builder.graph.static_shape(node.output[0]))


def pad(builder: Builder, node: NodeProto) -> Value:
    value, pads = builder.value(node.input[0]), movers.pad_amounts(builder, node)
    x, mode = value.tensor, attributes(node).get("mode", "constant")
    if pads.min() < 0:
        crop, pads = np.maximum(-pads, 0), np.maximum(pads, 0)
        left = np.subtract(x.shape, crop.sum(axis=1))
        x = builder.emit("SLICE", [x, crop[:, 0], left], left, x.quantization)
    shape, scale = np.add(x.shape, pads.sum(axis=1)), x.quantization
    if not pads.any():
        y = x
    elif mode == "reflect" or (mode == "edge" and pads.max() == 1):
        mirror = {"reflect": "REFLECT", "edge": "SYMMETRIC"}[mode]
        y = builder.emit("MIRROR_PAD", [x, pads], shape, scale, mode=mirror)
    elif mode != "constant":
        raise refusal(node, "TFLite pads with a constant or a mirror image")
    elif scale and any(node.input[2:3]) and (filler := real(builder, node, 2)).any():
        stored = np.clip(np.rint(np.ravel(filler) / scale.scales) + scale.zero_point, -128, 127)
        constant = Tensor.holding(node.name, stored.astype(np.int8), scale)
        y = builder.emit("PADV2", [x, pads, constant], shape, scale)
    else:
        y = builder.emit("PAD", [x, pads], shape, scale)
    return Value(y, value.order)


def resize(builder: Builder, node: NodeProto) -> Value:
    options, value = attributes(node), builder.value(node.input[0])
    before, after = value.shape, builder.graph.static_shape(node.output[0])
    if len(before) != 4 or before[:2] != after[:2] or options.get("antialias") or "axes" in options:
        raise refusal(node, "TFLite resizes only the rows and columns of a picture")
    scales, ratios = builder.parameter(node, 2), np.divide(after, before)
    if scales is not None and scales.size and not np.allclose(scales, ratios):
        raise refusal(node, "TFLite takes the scale from the sizes; give it one that fits them")
    mode = options.get("mode", "nearest")
    coordinates = options.get("coordinate_transformation_mode", "half_pixel")
    rounding = options.get("nearest_mode", "round_prefer_floor") if mode == "nearest" else ""
    if coordinates == "pytorch_half_pixel" and min(after[2:]) > 1:
        coordinates = "half_pixel"
    # At a whole scale, no pixel's centre lies midway between two others.
    if (coordinates, rounding) == ("half_pixel", "round_prefer_floor") and not np.any(ratios % 1):
        rounding = "round_prefer_ceil"
    if (sampling := _SAMPLINGS.get((mode, coordinates, rounding))) is None:
        raise refusal(node, f"TFLite has no {mode} resize with {coordinates} {rounding}".strip())
    x, shape = builder.stored(value, NHWC), ordered(after, NHWC)
    y = builder.emit(
        "RESIZE_BILINEAR" if mode == "linear" else "RESIZE_NEAREST_NEIGHBOR", [x, after[2:]], shape,
        x.quantization, alignCorners=sampling[0], halfPixelCenters=sampling[1],
    )  # fmt: skip
    return Value(y, NHWC)

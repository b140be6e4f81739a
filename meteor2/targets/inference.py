"""The type and the shape of each tensor, by ONNX's own inference."""

import math
from typing import NamedTuple

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from meteor2.spec.errors import InputError

Shape = tuple[int | None, ...]

# Larger constants are weights, on whose values no shape depends.
MOST_SHAPE_VALUES = 1024


class Inferred(NamedTuple):
    types: dict[str, tuple[str | None, Shape | None]]
    branches: dict[int, list[GraphProto]]
    """By a node's position, its subgraphs, with the types of their own inputs filled in."""


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def infer(model: ModelProto, check_types: bool) -> Inferred:
    try:
        inferred = onnx.shape_inference.infer_shapes(
            _without_weights(model), check_type=check_types, strict_mode=True, data_prop=True
        ).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        words = " ".join(str(error).split())[:600]
        raise InputError(f"the graph's shapes or types do not add up: {words}") from error
    types = {v.name: _type(v) for v in (*inferred.value_info, *inferred.input, *inferred.output)}
    is_loose = any(None in (shape or ()) for _, shape in types.values())
    # A file may write -1 for a size that is not fixed. Else only a node that takes too much can.
    if is_loose and (less := _below_zero(inferred)) and not _below_zero(model.graph):
        raise InputError(f"{less!r} has a size below 0: a window does not fit, or a Pad crops all")
    types |= {t.name: (_dtype(t.data_type), tuple(t.dims)) for t in model.graph.initializer}
    branches = {n: found for n, node in enumerate(inferred.node) if (found := subgraphs(node))}
    return Inferred(types, branches)


def _without_weights(model: ModelProto) -> ModelProto:
    """Inference copies the model twice, so here the weights are inputs."""
    source = model.graph
    small = [
        t
        for t in source.initializer
        if math.prod(t.dims) <= MOST_SHAPE_VALUES and t.data_location != t.EXTERNAL
    ]
    declared = {value.name for value in (*source.input, *small)}
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in source.initializer
        if tensor.name not in declared
    ]
    light = helper.make_graph(
        source.node, "shapes", [*source.input, *weights], source.output, small,
        value_info=source.value_info,
    )  # fmt: skip
    return helper.make_model(light, opset_imports=model.opset_import, functions=model.functions)


def _below_zero(graph: GraphProto) -> str | None:
    for value in (*graph.input, *graph.value_info, *graph.output):
        if any(each.dim_value < 0 for each in value.type.tensor_type.shape.dim):
            return value.name
    return None


def _type(value: ValueInfoProto) -> tuple[str | None, Shape | None]:
    if (kind := value.type.WhichOneof("value")) not in (None, "tensor_type"):
        return kind.removesuffix("_type"), None
    tensor = value.type.tensor_type
    dims = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None
        for d in tensor.shape.dim
    )
    return _dtype(tensor.elem_type), dims if tensor.HasField("shape") else None


def _dtype(code: int) -> str | None:
    is_known = code in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(code).name if is_known else None

"""Refuse a graph that no runtime could run. ONNX's own checks miss many such."""

import math
from collections.abc import Iterator

import onnx
from onnx import NodeProto, TensorProto, helper

from meteor2.spec.errors import InputError
from meteor2.targets.graph import Graph, attributes, operator_of
from meteor2.targets.inference import subgraphs
from meteor2.targets.node_facts import stored_values

MOST_VALUES = 2**63
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
_VARIADIC = ("Concat", "Max", "Mean", "Min", "Sum")
# ONNX gives these words only in the prose of its schemas.
_WORDS = {
    **{(op, "auto_pad"): ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") for op in _WINDOWS},
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("GridSample", "mode"): ("nearest", "linear", "cubic", "bilinear", "bicubic"),
    ("GridSample", "padding_mode"): ("zeros", "border", "reflection"),
    ("Pad", "mode"): ("constant", "edge", "reflect", "wrap"),
    ("Resize", "mode"): ("nearest", "linear", "cubic"),
    ("Resize", "nearest_mode"): ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    ("Resize", "coordinate_transformation_mode"): (
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
        "tf_half_pixel_for_nn", "tf_crop_and_resize",
    ),
}  # fmt: skip


def validate(graph: Graph) -> None:
    """This infers its shapes."""
    _check_wiring(graph)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    if any(not 0 < each.version < 2**31 for each in graph.model.opset_import):
        raise InputError("an opset's version is damaged")
    context.opset_imports = {each.domain: each.version for each in graph.model.opset_import}
    for node in graph.nodes:
        try:
            # The checker would look for a Constant's external file, and for a branch's scope.
            if node.op_type != "Constant" and not subgraphs(node):
                onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            raise InputError(str(error)) from error
    for name, (_, shape) in graph.inferred.types.items():
        if math.prod(filter(None, shape or ())) >= MOST_VALUES:
            raise InputError(f"the tensor {name!r} has more values than 64 bits can count")
    for node in graph.nodes:
        if problem := next(_misfits(graph, node), None):
            raise InputError(f"{node.op_type} {node.name!r}: {problem}")


def check_length(tensor: TensorProto, length: int | None = None) -> None:
    """`length` is the bytes of a tensor that is stored in another file."""
    if tensor.data_type not in helper.get_all_tensor_dtypes() or min(tensor.dims, default=0) < 0:
        raise InputError(f"the type or the shape of {tensor.name!r} is damaged")
    dtype, count = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
    # numpy's own types. The others are packed, each in its own way.
    if dtype.isbuiltin != 1 or dtype.kind not in "biuf":
        return
    if length is None and tensor.HasField("raw_data"):
        length = len(tensor.raw_data)
    elif length is None:
        field = helper.tensor_dtype_to_field(tensor.data_type)
        length = len(getattr(tensor, field)) * dtype.itemsize
    if length != count * dtype.itemsize:
        raise InputError(f"the {length} bytes of {tensor.name!r} do not fit its {count} values")


def _check_wiring(graph: Graph) -> None:
    defined = {"", *graph.inputs, *graph.initializers}
    defined.update(each.values.name for each in graph.model.graph.sparse_initializer)
    for node in graph.nodes:
        if missing := [name for name in node.input if name not in defined]:
            raise InputError(
                f"{node.op_type} {node.name!r} reads {missing[0]!r}, which nothing before it "
                "makes: the graph is unsorted, cyclic or damaged"
            )
        if not node.output or not defined.isdisjoint(filter(None, node.output)):
            raise InputError(f"{node.op_type} {node.name!r} makes no tensor, or one that exists")
        defined.update(node.output)
    for name in graph.outputs:
        if not name or name not in defined:
            raise InputError(f"nothing makes the output {name!r}")


def _misfits(graph: Graph, node: NodeProto) -> Iterator[str]:
    operator = operator_of(node)
    for each in node.attribute:
        words = _WORDS.get((operator, each.name))
        if words and (word := each.s.decode(errors="replace")) not in words:
            yield f"its {each.name} {word!r:.40} is unknown"
    if operator in _VARIADIC and not all(node.input):
        yield "one of its inputs is left out"
    if operator == "Resize" and len(node.input) > 2 and not any(node.input[3:]):
        axes = len(attributes(node).get("axes") or graph.shape(node.input[0]) or ())
        is_each = not axes or graph.fixed_shape(node.input[2]) in (None, (axes,))
        if not is_each or min(stored_values(graph, node.input[2]) or [1]) <= 0:
            yield f"it needs a scale above 0 for each of {axes} axes"
    if operator == "Reshape":
        before, after = graph.fixed_shape(node.input[0]), graph.fixed_shape(node.output[0])
        if before is not None and after is not None and math.prod(before) != math.prod(after):
            yield f"{list(before)} cannot become {list(after)}"
    if operator not in _WINDOWS:
        return
    given, x, y = attributes(node), graph.shape(node.input[0]), graph.shape(node.output[0])
    if x and y and any(a and not b for a, b in zip(x[2:], y[2:], strict=False)):
        yield f"its window does not fit its input of {list(x)}"
    if not operator.startswith("Conv") or not (weight := graph.fixed_shape(node.input[1])):
        return
    if (groups := given.get("group", 1)) < 1 or len(weight) < 3 or weight[0] % groups:
        yield f"weights of {list(weight)} do not make {groups} groups"
    sides = weight[1] * groups, weight[0]
    reads, makes = sides if operator == "Conv" else sides[::-1]
    if x and x[1] not in (None, reads):
        yield f"its weights do not fit its {x[1]} channels"
    if tuple(given.get("kernel_shape", weight[2:])) != weight[2:]:
        yield f"its weights do not fit its kernel_shape of {given['kernel_shape']}"
    if len(node.input) > 2 and graph.fixed_shape(node.input[2]) not in (None, (makes,)):
        yield f"its bias does not fit its {makes} results"

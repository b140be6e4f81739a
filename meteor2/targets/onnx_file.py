"""Read anyone's ONNX file, and refuse one that no runtime could load."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, inliner, numpy_helper

from meteor2.data.files import read_bytes
from meteor2.spec.errors import InputError, unknown
from meteor2.targets.folding import MOST_BYTES, folded, folded_settings, with_unique_names
from meteor2.targets.graph import Graph, is_operator, nested_nodes, value_info
from meteor2.targets.inference import MOST_SHAPE_VALUES, subgraphs
from meteor2.targets.soundness import check_length, validate

Shapes = Mapping[str, Sequence[int]]
"""By input name. The empty name stands for the one input whose shape is not fixed."""

MOST_NODES = 250_000
_MOST_CALL_DEPTH = 100
# Rules read the values of scales and zero points too, of which there is one a channel.
_MOST_READ_VALUES = 16 * MOST_SHAPE_VALUES


def read_graph(path: Path, shapes: Shapes | None = None, weights: bool = False) -> Graph:
    """External weights must be there, but are read only if asked for: rules need their shapes."""
    data = read_bytes(path, MOST_BYTES)
    try:
        model = _parsed(data)
        del data
        _read_tensors(model, path.parent, weights or bool(shapes))
        graph = _sound(model)
        if shapes:
            graph = _sound(folded(_with_shapes(graph, shapes)))
        return _with_folded_settings(graph)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error
    except (InputError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None


def parse_shapes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """From `NAME=1x3x720x1280`, or the bare sizes."""
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"[1-9]\d{0,8}([xX,\u00d7][1-9]\d{0,8})*", sizes := sizes.strip()):
            raise InputError(f"'{text}' is no input shape; write it as NAME=1x3x720x1280")
        shapes[name] = tuple(map(int, re.findall(r"\d+", sizes)))
    return shapes


def _parsed(data: bytes) -> ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise InputError("only a Git LFS pointer; run git lfs pull")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = ModelProto()
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise InputError("not an ONNX file, or cut short, or nested over 30 deep")
    if _nodes_when_inlined(model) > MOST_NODES:
        raise InputError(f"a graph may have at most {MOST_NODES:,} nodes; check it in parts")
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, ValueError, DecodeError) as error:
        raise InputError(f"its local functions are damaged: {error}") from error
    if untyped := [each.name for each in model.graph.input if not _has_type(each)]:
        raise InputError(f"the input {untyped[0]!r} has no type")
    for graph in _graphs(model.graph):
        names = [each.name for each in (*graph.input, *graph.output, *graph.initializer)]
        names += [each.domain for each in model.opset_import]
        for node in graph.node:
            names += [node.name, node.op_type, node.domain, *node.input, *node.output]
            names += [each.name for each in node.attribute]
        # Protobuf hands over as bytes what it cannot decode.
        if any(isinstance(name, bytes) for name in names):
            raise InputError("a name in it is not UTF-8, so it is damaged")
    return model


def _has_type(value: onnx.ValueInfoProto) -> bool:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        return kind is not None
    return value.type.tensor_type.elem_type in onnx.helper.get_all_tensor_dtypes()


def _nodes_when_inlined(model: ModelProto) -> int:
    """Forty functions that each call the next twice are a small file, and a vast graph."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > _MOST_CALL_DEPTH:
            raise InputError(
                f"its local functions call themselves, or go over {_MOST_CALL_DEPTH} deep"
            )
        total = 0
        for node in (each for outer in nodes for each in (outer, *nested_nodes(outer))):
            if (key := (node.domain, node.op_type, node.overload)) in bodies and key not in sizes:
                sizes[key] = count(bodies[key], depth + 1) + 1
            total += sizes.get(key, 1)
        return total

    flat = len(model.graph.node)
    return flat if flat > MOST_NODES else count(model.graph.node, 0)


def _sound(model: ModelProto) -> Graph:
    validate(graph := Graph(model, check_types=True))
    return graph


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def _read_tensors(model: ModelProto, folder: Path, weights: bool) -> None:
    total = 0
    for graph in _graphs(model.graph):
        held = [each.t for node in graph.node for each in node.attribute if each.HasField("t")]
        for tensor in (*graph.initializer, *held):
            if tensor.data_location != TensorProto.EXTERNAL:
                check_length(tensor)
                continue
            file, offset, length = _place_of(tensor, folder)
            check_length(tensor, length)
            if weights or math.prod(tensor.dims) <= _MOST_READ_VALUES:
                if (total := total + length) >= MOST_BYTES:
                    raise InputError("its weights pass 2 GiB, so only rules can judge it")
                with file.open("rb") as stream:
                    stream.seek(offset)
                    tensor.raw_data = stream.read(length)
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")


def _place_of(tensor: TensorProto, folder: Path) -> tuple[Path, int, int]:
    """The file that holds a tensor, and its offset and length there."""
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location, what = entries.get("location", ""), f"the weights of {tensor.name!r}"
    # Unlike `Path.resolve`, this raises nothing on a loop of links.
    file = Path(os.path.realpath(folder / location.replace("\0", "?")))
    if not file.is_relative_to(folder.resolve()):
        raise InputError(f"{what} are at {location!r}, outside its folder; save them beside it")
    if not file.is_file():
        raise InputError(f"{what} are in {location!r}, which is missing; copy it beside the model")
    if not all(re.fullmatch(r"[0-9]{1,19}", entries.get(key, "0")) for key in ("offset", "length")):
        raise InputError(f"{what} have a damaged offset or length")
    offset, size = int(entries.get("offset", 0)), file.stat().st_size
    length = int(entries.get("length", max(size - offset, 0)))
    if offset + length > size:
        raise InputError(f"{what} lie past the end of {location!r}, which is cut short")
    return file, offset, length


def _with_folded_settings(graph: Graph) -> Graph:
    """Exporters compute shapes, pads and scales from other constants. ONNX's inference loses track
    of many, and rules read them. Folding finds them, and the graph's nodes stay as they are."""
    if not any(is_operator(n) and graph.foldable.issuperset(n.output) for n in graph.nodes):
        return graph
    loose = [name for name in graph.producer if name and graph.fixed_shape(name) is None]
    simple, values = folded_settings(graph)
    validate(simple)
    found = {
        name: value_info(name, dtype, shape)
        for name in loose
        if (shape := simple.fixed_shape(name)) is not None and (dtype := simple.dtype(name))
    }
    found |= {n: value_info(n, values[n].dtype.name, values[n].shape) for n in loose if n in values}
    proto = graph.model.graph
    for value in (*proto.value_info, *proto.output):
        value.CopyFrom(found.get(value.name, value))
    declared = {value.name for value in (*proto.value_info, *proto.output)}
    proto.value_info.extend(value for name, value in found.items() if name not in declared)
    graph = Graph(graph.model) if found else graph
    graph.computed = {name: numpy_helper.from_array(array) for name, array in values.items()}
    return graph


def _with_shapes(graph: Graph, shapes: Shapes) -> ModelProto:
    model = with_unique_names(graph.model)
    inputs = {each.name: each for each in model.graph.input if each.name in graph.inputs}
    loose = [name for name in inputs if graph.fixed_shape(name) is None]
    for name, sizes in shapes.items():
        if not name and len(loose or inputs) != 1:
            raise InputError(
                f"name the input, as in --input-shape {(loose or [*inputs, 'x'])[0]}=..."
            )
        if (name := name or (loose or list(inputs))[0]) not in inputs:
            raise unknown("input", name, inputs)
        own = graph.shape(name)
        if own is not None and (
            len(own) != len(sizes)
            or any(a not in (None, b) for a, b in zip(own, sizes, strict=True))
        ):
            shown = "x".join(str(size or "?") for size in own)
            raise InputError(f"the input {name!r} is {shown}, which {list(sizes)} does not fit")
        dims = inputs[name].type.tensor_type.shape.dim
        del dims[:]
        for size in sizes:
            dims.add(dim_value=size)
    return model

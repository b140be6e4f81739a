"""Where RKNN's compiler put each node, read from its log."""

import re
from itertools import groupby

from onnx import ModelProto

from meteor2.runtime.rknn_layers import Layer, layers_in
from meteor2.runtime.rknn_toolkit import Answer
from meteor2.targets.graph import Graph
from meteor2.targets.inference import subgraphs
from meteor2.targets.quantizers import operator_beside
from meteor2.targets.toolchains import Placement

_TAG = re.compile(r"@(\d+)@")
_ODD = re.compile(r"[^\w./-]", re.ASCII)
_COMPLAINT = re.compile(r"^([EW]) RKNN: (?:\[\S+\] )?(.*)$", re.MULTILINE)
# It says this, in this spelling, of every input that goes straight to the CPU.
_HARMLESS = "Unkown op target"
_MOST_CHARACTERS = 300


def tagged(model: ModelProto) -> ModelProto:
    """The compiler names a layer after one of its nodes or tensors, with more words around it.
    So each of those gets its node's number, and loses whatever could break a line of the log."""
    copy = ModelProto()
    copy.CopyFrom(model)
    graph, names = Graph(copy), dict[str, str]()
    kept = {name for name in (*graph.inputs, *graph.outputs) if not _ODD.search(name)}
    # A branch reads tensors by their names.
    has_branches = any(map(subgraphs, graph.nodes))
    for number, node in enumerate(copy.graph.node):
        node.name = f"{_ODD.sub('_', node.name)[-80:]}@{number}@"
        read = [name for name in node.input if name in graph.inputs]
        for name in (*node.output, *read):
            if name and name not in kept and not has_branches:
                names.setdefault(name, f"t{len(names)}@{number}@")
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    for value in (*copy.graph.input, *copy.graph.output, *copy.graph.value_info):
        value.name = names.get(value.name, value.name)
    return copy


def placement_of(answer: Answer, graph: Graph, compiler: str) -> Placement:
    """`graph` is the model before it was `tagged`."""
    complaints = [each for each in _COMPLAINT.findall(answer.log) if _HARMLESS not in each[1]]
    errors = [text for level, text in complaints if level == "E"]
    layers = [layer for layer in layers_in(answer.log) if not layer.is_end]
    if answer.error or not layers_in(answer.log):
        words = errors[0] if errors else answer.error or "it listed no layers"
        return Placement(compiler, 0, refusal=_plain(words))
    fallbacks = {}
    for layer in (layer for layer in layers if layer.processor != "NPU"):
        about = (text for _, text in complaints if layer.operator.lower() in text.lower())
        reason = f"RKNN runs {layer.operator} on the {layer.processor}"
        words = next(about, None)
        fallbacks[_node_of(layer, graph)] = _plain(f"{reason}: {words}" if words else reason)
    runs = groupby(layer.processor for layer in layers)
    partitions = sum(processor == "NPU" for processor, _ in runs)
    # It writes a file even after an error such as a register's overflow, which no board can run.
    refusal = _plain(errors[0]) if errors and not fallbacks else None
    return Placement(compiler, partitions, fallbacks, refusal)


def without_tags(text: str) -> str:
    return _TAG.sub("", text)


def _node_of(layer: Layer, graph: Graph) -> str:
    if tag := _TAG.search(layer.name):
        node = graph.nodes[int(tag[1])]
    else:
        name = layer.name.partition(":")[2]
        ends = [end for end in (*graph.inputs, *graph.outputs) if name.startswith(end)]
        if not ends:
            return layer.name
        end = max(ends, key=len)
        node = graph.producer.get(end) or graph.consumers[end][0]
    return operator_beside(graph, node).name


def _plain(text: str) -> str:
    return " ".join(without_tags(text).split())[:_MOST_CHARACTERS]

"""Tidy anyone's graph as a compiler's front end would, and change nothing that it computes."""

import math
import re
from collections import Counter

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto

from meteor2.runtime.backends.onnxruntime import open_session
from meteor2.spec.errors import InputError
from meteor2.targets.graph import QDQ, Editor, Graph, attributes, operator_of

MOST_BYTES = 2**31
"""What protobuf can hold."""
# From this version on, an initializer need not be listed among the inputs.
_LEAST_IR_VERSION = 4
# Their inputs' values decide their size, which is at most a few times their inputs'.
_SELECTIONS = ("NonZero", "Compress", "Unique")
_MOST_NODE_ROUNDS = 200_000
_MOST_SETTINGS = 2**16
_NUMPY_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}
_LEAST_INTEGERS = {"int32": -(2**31), "int64": -(2**63)}


def with_unique_names(model: ModelProto) -> ModelProto:
    """Compilers report by name. A node with none gets the one that the rules call it by."""
    named, uses = ModelProto(), Counter[str]()
    named.CopyFrom(model)
    for position, node in enumerate(named.graph.node):
        uses[node.name] += 1
        if not node.name or uses[node.name] > 1:
            node.name = f"node {position}"
    return named


def folded(model: ModelProto) -> ModelProto:
    """Compute what depends only on constants and fixed shapes. Quantized weights stay so."""
    return _Folder(math.inf).fold(Graph(model)).model


def folded_settings(graph: Graph) -> tuple[Graph, dict[str, np.ndarray]]:
    """The graph with only its small constants folded, such as shapes and pads, and those."""
    folder = _Folder(_MOST_SETTINGS)
    return folder.fold(graph), folder.values


def finished(editor: Editor) -> ModelProto:
    """With no initializer among its inputs, where a runtime would not take it for a constant."""
    editor.inputs = {n: v for n, v in editor.inputs.items() if n not in editor.initializers}
    model = editor.finish()
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    return model


class _Folder:
    """It computes nothing before it knows the size, which a few bytes of a file can make vast."""

    def __init__(self, most_values: float) -> None:
        self._most_values, self._bytes = most_values, 0
        self.values: dict[str, np.ndarray] = {}

    def fold(self, graph: Graph) -> Graph:
        # Each round can fix shapes on which further constants depend.
        for _ in range(max(_MOST_NODE_ROUNDS // max(len(graph.nodes), 1), 20)):
            if (simpler := self._round(graph)) is None:
                break
            graph = Graph(simpler)
        return graph

    def _round(self, graph: Graph) -> ModelProto | None:
        editor, constant = Editor(graph), Editor(graph)
        known = {""} | {
            name
            for name, tensor in graph.initializers.items()
            if tensor.data_location != tensor.EXTERNAL and self._is_small(graph, name)
        }
        results: dict[str, np.ndarray] = {}
        for node in graph.nodes:
            operator = operator_of(node)
            if not graph.foldable.issuperset(node.output) or operator in QDQ or "." in operator:
                editor.nodes.append(node)
            elif operator in ("Shape", "Size") and graph.fixed_shape(node.input[0]) is not None:
                results[node.output[0]] = _measured(graph, node)
                known.add(constant.constant(node.output[0], results[node.output[0]]))
            elif known.issuperset(node.input) and self._takes(graph, node):
                constant.keep(node)
                known.update(node.output)
            else:
                editor.nodes.append(node)
        if not (results or constant.nodes) or not editor.nodes:
            return None
        if (computed := _computed(constant) if constant.nodes else {}) is None:
            return None
        results |= computed
        for name, values in results.items():
            editor.constant(name, values)
        self.values |= {n: v for n, v in results.items() if v.size <= _MOST_SETTINGS}
        return finished(editor)

    def _is_small(self, graph: Graph, name: str) -> bool:
        shape = graph.fixed_shape(name)
        return shape is not None and math.prod(shape) <= self._most_values

    def _takes(self, graph: Graph, node: NodeProto) -> bool:
        stored = [graph.stored(name) for name in (*node.input, node.output[0])]
        if any(each is not None and each.data_location == each.EXTERNAL for each in stored):
            return False
        if node.op_type in _SELECTIONS:
            return True
        if node.op_type in ("Div", "Mod") and _overflows(graph, node):
            return False
        made = [name for name in node.output if name]
        if not all(self._is_small(graph, n) and graph.dtype(n) in _NUMPY_TYPES for n in made):
            return False
        for name in made:
            size = np.dtype(str(graph.dtype(name))).itemsize
            self._bytes += math.prod(graph.static_shape(name)) * size
        if self._bytes >= MOST_BYTES:
            raise InputError("its constants would pass 2 GiB once they are computed")
        return True


def _measured(graph: Graph, node: NodeProto) -> np.ndarray:
    shape, given = graph.static_shape(node.input[0]), attributes(node)
    part = shape[given.get("start", 0) : given.get("end")]
    return np.array(math.prod(shape) if node.op_type == "Size" else part, np.int64)


def _overflows(graph: Graph, node: NodeProto) -> bool:
    """The least integer over -1 kills the process that divides them."""
    if (least := _LEAST_INTEGERS.get(str(graph.dtype(node.input[0])))) is None:
        return False
    divisor = node.input[1]
    if divisor in graph.initializers and not (graph.array(divisor) == -1).any():
        return False
    # What this round computes is not known yet, so it waits for the next.
    return node.input[0] not in graph.initializers or (graph.array(node.input[0]) == least).any()


def _computed(constant: Editor) -> dict[str, np.ndarray] | None:
    """None where the fault is not the graph's: ONNX Runtime lacks a kernel, or is too old."""
    made = [name for node in constant.nodes for name in node.output if name]
    constant.inputs, constant.outputs = {}, {name: ValueInfoProto(name=name) for name in made}
    try:
        session = open_session(finished(constant).SerializeToString(), 1)
        return dict(zip(made, session.run(made, {}), strict=True))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        words = " ".join(str(error.__cause__ or error).split())
        if re.search("NOT_IMPLEMENTED|[Oo]pset|IR version", words):
            return None
        raise InputError(f"its constants cannot be computed: {words[-200:]}") from error

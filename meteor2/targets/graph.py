"""Reading and editing ONNX graphs: what the checker, the rewrites and the compilers share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from meteor2.targets.inference import Inferred, Shape, infer, subgraphs

QDQ = ("QuantizeLinear", "DequantizeLinear")
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
QDQ_OPSET = 13
"""The first with a scale for each channel."""
_STANDARD = ("", "ai.onnx")
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class Graph:
    """An index of a model's main graph, with inferred shapes. It does not follow later edits."""

    def __init__(self, model: ModelProto, check_types: bool = False) -> None:
        self.model, self.nodes, self._check_types = model, list(model.graph.node), check_types
        self.computed: dict[str, onnx.TensorProto] = {}
        """The values of constants that nodes compute, where a reader has folded them."""
        self.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = [v.name for v in model.graph.input if v.name not in self.initializers]
        self.outputs = [value.name for value in model.graph.output]
        self.is_output = frozenset(self.outputs).__contains__
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                self.consumers[name].append(node)

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.initializers[name])

    def stored(self, name: str) -> onnx.TensorProto | None:
        """An initializer, a Constant's value, or one of `computed`."""
        node = self.producer.get(name)
        if node is None or operator_of(node) != "Constant" or not node.attribute:
            return self.initializers.get(name) or self.computed.get(name)
        value = helper.get_attribute_value(node.attribute[0])
        if isinstance(value, onnx.TensorProto):
            return value
        dtype = self.dtype(name)
        is_plain = isinstance(value, int | float | list) and dtype in ("int64", "float32")
        return numpy_helper.from_array(np.array(value, dtype)) if is_plain else None

    def shape(self, name: str) -> Shape | None:
        """None where even the rank is unknown; a dimension that is not fixed is None too."""
        return self.inferred.types.get(name, (None, None))[1]

    def fixed_shape(self, name: str) -> tuple[int, ...] | None:
        """None unless every dimension is known."""
        shape = self.shape(name)
        return None if shape is None or None in shape else shape  # type: ignore[return-value]

    def static_shape(self, name: str) -> tuple[int, ...]:
        """For our own graphs, in which every shape is fixed."""
        shape = self.fixed_shape(name)
        assert shape is not None, name
        return shape

    def dtype(self, name: str) -> str | None:
        return self.inferred.types.get(name, (None, None))[0]

    @cached_property
    def opset(self) -> int:
        versions = (each.version for each in self.model.opset_import if each.domain in _STANDARD)
        return max(versions, default=0)

    @cached_property
    def is_quantized(self) -> bool:
        return any(node.op_type in QDQ for node in self.nodes)

    @cached_property
    def has_fixed_inputs(self) -> bool:
        return all(self.fixed_shape(name) is not None for name in self.inputs)

    @property
    def precision(self) -> str | None:
        """None for a float32 graph, which can be built in any."""
        if self.is_quantized:
            return "int8"
        return "fp16" if "float16" in map(self.dtype, self.inputs) else None

    @cached_property
    def constants(self) -> set[str]:
        """Initializers, and what is computed from them alone."""
        return self._known(with_shapes=False)

    @cached_property
    def foldable(self) -> set[str]:
        """The constants, and what is computed from them and from fixed shapes."""
        return self._known(with_shapes=True)

    def _known(self, with_shapes: bool) -> set[str]:
        known = {"", *self.initializers}
        for node in self.nodes:
            if known.issuperset(node.input):
                is_known = not node.op_type.startswith(_RANDOM) and not subgraphs(node)
            else:
                is_known = with_shapes and node.op_type in ("Shape", "Size")
                is_known = is_known and self.fixed_shape(node.input[0]) is not None
            if is_known:
                known.update(node.output)
        return known

    def macs(self, node: NodeProto) -> int:
        """Multiply-accumulates; 0 where shapes do not tell."""
        if operator_of(node) not in PRODUCTS:
            return 0
        shapes = [self.shape(name) for name in (*node.input[:2], node.output[0])]
        if any(not shape or None in shape for shape in shapes):
            return 0
        x, weight, y = (self.static_shape(name) for name in (*node.input[:2], node.output[0]))
        if node.op_type.startswith("Conv"):
            return math.prod(y if node.op_type == "Conv" else x) * math.prod(weight[1:])
        return math.prod(y) * (x[0] if attributes(node).get("transA") else x[-1])

    @cached_property
    def inferred(self) -> Inferred:
        return infer(self.model, self._check_types)


class Editor:
    """Builds a new node list for a graph; `finish` makes the model and drops what is unused."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.initializers = dict(graph.initializers)
        self.inputs = {v.name: v for v in graph.model.graph.input}
        self.outputs = {v.name: v for v in graph.model.graph.output}

    def constant(self, name: str, values: Any) -> str:
        self.initializers[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def add(
        self,
        op: str,
        inputs: Sequence[str | np.ndarray],
        name: str,
        output: str | None = None,
        **attrs: Any,
    ) -> str:
        """Append a node; arrays among its inputs become constants. Returns its output's name."""
        names = [
            x if isinstance(x, str) else self.constant(f"{name}:{n}", x)
            for n, x in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(op, names, [output or name], name, **attrs))
        return output or name

    def steps_for(self, node: NodeProto) -> Callable[..., str]:
        """`step(op, *inputs, **attributes)`, which adds a node named after the one it replaces."""

        def step(op: str, *inputs: str | np.ndarray, **attrs: Any) -> str:
            return self.add(op, inputs, f"{node.name}/{op}_{len(self.nodes)}", None, **attrs)

        return step

    def keep(
        self, node: NodeProto, inputs: Iterable[str] | None = None, output: str | None = None
    ) -> None:
        copy = NodeProto()
        copy.CopyFrom(node)
        if inputs is not None:
            copy.input[:] = inputs
        if output:
            copy.output[0] = output
        self.nodes.append(copy)

    def finish(self) -> ModelProto:
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                needed.update(name for inner in nested_nodes(node) for name in inner.input)
                nodes.append(node)
        source = self.graph.model
        model = ModelProto(ir_version=source.ir_version, producer_name=source.producer_name)
        model.opset_import.extend(source.opset_import)
        model.functions.extend(source.functions)
        model.graph.name = source.graph.name
        model.graph.node.extend(reversed(nodes))
        model.graph.input.extend(value for name, value in self.inputs.items() if name in needed)
        model.graph.output.extend(self.outputs.values())
        model.graph.initializer.extend(t for name, t in self.initializers.items() if name in needed)
        return model


def with_chains_replaced(
    graph: Graph,
    chains: Iterable[list[NodeProto] | None],
    replace: Callable[[Editor, list[NodeProto]], None],
) -> ModelProto:
    """`replace` adds nodes that compute a chain's last output. What is then unread is dropped."""
    editor, by_last = Editor(graph), {chain[-1].name: chain for chain in chains if chain}
    for node in graph.nodes:
        if node.name in by_last:
            replace(editor, by_last[node.name])
        else:
            editor.nodes.append(node)
    return editor.finish()


def value_info(name: str, dtype: str, shape: Sequence[int | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def operator_of(node: NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def is_operator(node: NodeProto) -> bool:
    """QuantizeLinear and DequantizeLinear are precision, and a Constant is data."""
    return operator_of(node) not in (*QDQ, "Constant")


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}


def nested_nodes(node: NodeProto) -> Iterator[NodeProto]:
    for graph in subgraphs(node):
        for inner in graph.node:
            yield inner
            yield from nested_nodes(inner)


def stage_of(node: NodeProto) -> str:
    """The part of our network that a node belongs to: its name begins with it."""
    return node.name.partition("/")[0]

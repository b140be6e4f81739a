"""What rules ask about one node: its shapes, its attributes and its neighbours."""

import math
import operator
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from meteor2.targets.expressions import FACTS
from meteor2.targets.graph import QDQ, Graph, attributes, operator_of

# What older opsets give as attributes, by the input that it has since become.
_ONCE_ATTRIBUTES = {
    "Clip": {1: "min", 2: "max"},
    "Dropout": {1: "ratio"},
    "Pad": {1: "pads", 2: "value"},
    "Slice": {1: "starts", 2: "ends", 3: "axes"},
    "Split": {1: "split"},
    "Squeeze": {1: "axes"},
    "TopK": {1: "k"},
    "Unsqueeze": {1: "axes"},
    "Upsample": {1: "scales"},
}
# What a Resize of opset 10 does, in the words of later ones.
_FIRST_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
_MOST_VALUES = 2**20
_MOST_HOPS = 64


class Unknown(Exception):
    """The node has what a rule asks about, and the graph does not tell it."""


class NodeFacts:
    """The properties named in `FACTS` are what a formula reads. One that this node does not have
    raises `LookupError`. Inputs are numbered as in the newest opset."""

    def __init__(
        self, graph: Graph, node: NodeProto, constants: set[str], precision: str | None
    ) -> None:
        self.graph, self.node, self.constants = graph, node, constants
        self.operator, self.names = operator_of(node), list(node.input)
        if self.operator == "Resize" and graph.opset == 10:
            self.names.insert(1, "")
        self.first = self.names[0] if self.names else ""
        self.precision, self.opset, self.quantized = precision, graph.opset, graph.is_quantized

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name) if name in FACTS else self.attributes[name]

    @property
    def x(self) -> list[int | None]:
        return self._shape(self.first)

    @property
    def w(self) -> list[int | None]:
        return self._shape(self.names[1])

    @property
    def y(self) -> list[int | None]:
        return self._shape(self.node.output[0])

    @property
    def shapes(self) -> list[list[int | None]]:
        return [self._shape(name) if name else [] for name in self.names]

    @property
    def spans(self) -> list[int]:
        kernel, dilations = self.attributes["kernel_shape"], self.attributes["dilations"]
        if None in kernel:
            raise Unknown
        return [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=False)]

    @property
    def constant(self) -> list[bool]:
        return [name in self.constants for name in self.names]

    @property
    def values(self) -> "_Values":
        return _Values(self)

    @property
    def inputs(self) -> int:
        return len([name for name in self.node.input if name])

    @property
    def outputs(self) -> int:
        return len([name for name in self.node.output if name])

    @property
    def before(self) -> list[str]:
        return [self._source(name) for name in self.names]

    @property
    def readers(self) -> list[str]:
        found, names = [], list(filter(None, self.node.output))
        while names:
            name = names.pop()
            found += ["an output"] * self.graph.is_output(name)
            for reader in self.graph.consumers[name]:
                if reader.op_type in QDQ:
                    names.append(reader.output[0])
                else:
                    found.append(operator_of(reader))
        return found

    @property
    def rectified(self) -> bool:
        node = self.node
        for _ in range(_MOST_HOPS):
            source = self.graph.producer.get(node.input[0]) if node.input else None
            if source is None or source.op_type not in ("MaxPool", *QDQ):
                return source is not None and source.op_type == "Relu"
            node = source
        return False

    @property
    def dtype(self) -> str | None:
        return self.graph.dtype(self.first)

    @property
    def value_bytes(self) -> int:
        return value_bytes(self.dtype, self.precision)

    @property
    def is_fixed(self) -> bool:
        """Whether every size of its inputs and outputs is known."""
        names = filter(None, (*self.node.input, *self.node.output))
        return all(self.graph.fixed_shape(name) is not None for name in names)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """With ONNX's defaults filled in, and `axis` counted from the front."""
        node, shape = self.node, self.graph.shape(self.first)
        values = _schema_defaults(self.operator, self.opset) | attributes(node)
        if self.operator in ("Conv", "ConvTranspose") and "kernel_shape" not in values:
            values["kernel_shape"] = list((self.graph.shape(node.input[1]) or (None,) * 3)[2:])
        if "kernel_shape" in values:
            axes = len(values["kernel_shape"])
            usual = {"strides": [1] * axes, "dilations": [1] * axes, "pads": [0] * 2 * axes}
            usual |= {"output_padding": [0] * axes} if node.op_type == "ConvTranspose" else {}
            values = usual | values
            if str(values.get("auto_pad")).startswith("SAME"):
                spans = zip(values["kernel_shape"], values["dilations"], strict=False)
                values["pads"] = [k and -(-(k - 1) * d // 2) for k, d in spans] * 2
        if self.operator == "Resize" and self.opset == 10:
            values |= _FIRST_RESIZE
        if self.operator == "Transpose" and shape is not None:
            values.setdefault("perm", list(range(len(shape)))[::-1])
        if isinstance(values.get("axis"), int) and values["axis"] < 0 and shape:
            values["axis"] += len(shape)
        return values

    def numbers(self, number: int) -> list[Any]:
        """Those of a constant input, or of the attribute that an older opset has in its place."""
        is_reduction = self.operator.startswith("Reduce")
        older = {1: "axes"} if is_reduction else _ONCE_ATTRIBUTES.get(self.operator, {})
        if (value := attributes(self.node).get(older.get(number, ""))) is not None:
            return value if isinstance(value, list) else [value]
        if not (name := self.names[number]) or name not in self.constants:
            raise LookupError(number)
        if (values := stored_values(self.graph, name)) is None:
            raise Unknown
        return values

    def _shape(self, name: str) -> list[int | None]:
        if (shape := self.graph.shape(name)) is None:
            raise Unknown if name else LookupError(name)
        return list(shape)

    def _source(self, name: str) -> str:
        """The operator that makes a tensor. One whose result has other uses can fuse with none."""
        shared = False
        while (node := self.graph.producer.get(name)) is not None:
            shared |= len(self.graph.consumers[name]) > 1 or self.graph.is_output(name)
            if node.op_type not in QDQ:
                return f"a shared {node.op_type}" if shared else node.op_type
            name = node.input[0]
        return "an input"


class _Values:
    """`values[n]`: the numbers in constant input `n`, read only if asked for."""

    __iter__ = None

    def __init__(self, facts: NodeFacts) -> None:
        self._facts = facts

    def __getitem__(self, number: int) -> list[Any]:
        return self._facts.numbers(operator.index(number))


def value_bytes(dtype: str | None, precision: str | None) -> int:
    """A float32 graph with no precision named is taken as it will be after quantization."""
    return {"fp32": 4, "fp16": 2}.get(precision or "", 2 if dtype == "float16" else 1)


def stored_values(graph: Graph, name: str) -> list[Any] | None:
    """None unless it is a constant, of a size that a setting can have. A quantized one gives what
    its integers stand for."""
    node = graph.producer.get(name)
    if node is not None and operator_of(node) == "DequantizeLinear":
        stored, *rest = (_array(graph, each) for each in node.input if each)
        if stored is None or any(each is None or each.size > 1 for each in rest):
            return None
        scale, zero = (*(each.item() for each in rest if each is not None), 0)[:2]
        return [(each - zero) * scale for each in stored.tolist()]
    values = _array(graph, name)
    return None if values is None else values.tolist()


def _array(graph: Graph, name: str) -> np.ndarray | None:
    value = graph.stored(name)
    if value is None or value.data_location == value.EXTERNAL:
        return None
    try:
        is_small = math.prod(value.dims) <= _MOST_VALUES
        return numpy_helper.to_array(value).ravel() if is_small else None
    except (ValueError, TypeError, KeyError):
        return None


@cache
def _schema_defaults(name: str, opset: int) -> dict[str, Any]:
    if not onnx.defs.has(name, opset):
        return {}
    declared = onnx.defs.get_schema(name, opset).attributes.values()
    return attributes(
        NodeProto(attribute=[a.default_value for a in declared if a.default_value.name])
    )

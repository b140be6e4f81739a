"""A small graph under construction, whose every free choice is a named knob."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.shape_inference import InferenceError, infer_shapes

from meteor2.spec.errors import InputError
from meteor2.targets.graph import Graph, value_info
from meteor2.targets.soundness import validate

OPSET = 18
CUSTOM_DOMAIN = "org.example"
# Larger tensors cost a compiler seconds, and meet no other kind of limit.
_MOST_VALUES = 2**22


class Unfit(Exception):
    """These choices make no valid, small graph."""


@dataclass(frozen=True)
class Knob:
    name: str
    values: tuple[Any, ...]
    """The usual one first."""
    is_number: bool
    """Whether the whole numbers between its values are choices too."""


class Sketch:
    def __init__(self, choose: Callable[[Knob], Any]) -> None:
        self.choose, self.opset = choose, OPSET
        self.knobs: dict[str, Knob] = {}
        self.nodes: list[NodeProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.dtype = "float32"

    def choice(self, name: str, *values: Any) -> Any:
        self.knobs[name] = Knob(name, values, is_number=False)
        return self.choose(self.knobs[name])

    def number(self, name: str, *values: int) -> int:
        self.knobs[name] = Knob(name, values, is_number=True)
        return self.choose(self.knobs[name])

    def input(self, shape: Sequence[int], dtype: str | None = None) -> str:
        self.inputs.append(value_info(f"x{len(self.inputs)}", dtype or self.dtype, _small(shape)))
        return self.inputs[-1].name

    def weights(self, *shape: int) -> np.ndarray:
        """Positive and unequal, so that no compiler can simplify them away."""
        cycle = np.linspace(0.25, 1.0, 251, dtype=np.float32)[np.arange(251) * 97 % 251]
        values = np.resize(cycle, _small(shape))
        return values if self.dtype == "float32" else (values * 8).astype(self.dtype)

    def operand(self, name: str, *shape: int) -> str | np.ndarray:
        """A constant, or by its knob another input of the graph."""
        is_constant = self.choice(name, "constant", "computed") == "constant"
        return self.weights(*shape) if is_constant else self.input(shape)

    def add(self, op: str, *inputs: str | np.ndarray, outputs: int = 1, **attributes: Any) -> str:
        """Arrays become constants. Returns the first output's name."""
        name, names = f"{op}_{len(self.nodes)}", []
        for number, each in enumerate(inputs):
            if not isinstance(each, str):
                self.constants.append(numpy_helper.from_array(each, f"{name}_in{number}"))
            names.append(each if isinstance(each, str) else self.constants[-1].name)
        made = [f"{name}_out{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(op, names, made, name, **attributes))
        return made[0]

    def copy(self) -> "Sketch":
        other = Sketch(self.choose)
        other.opset, other.nodes = self.opset, [*self.nodes]
        other.inputs, other.constants = [*self.inputs], [*self.constants]
        return other

    def graph(self) -> Graph:
        """What no node reads is an output."""
        read = {name for node in self.nodes for name in node.input}
        ends = [name for node in self.nodes for name in node.output if name not in read]
        try:
            untyped = Graph(self._model([ValueInfoProto(name=name) for name in ends]))
            validate(untyped)
            if self.dtype != "float32":
                infer_shapes(untyped.model, check_type=True, strict_mode=True)
        except (InputError, InferenceError) as error:
            raise Unfit from error
        outputs = []
        for name in ends:
            # Only a custom operator's is unknown, and that keeps its input's shape.
            source = name if untyped.dtype(name) else untyped.producer[name].input[0]
            if (shape := untyped.shape(source)) is None:
                raise Unfit
            _small([size for size in shape if size is not None])
            outputs.append(value_info(name, str(untyped.dtype(source)), shape))
        return Graph(self._model(outputs))

    def _model(self, outputs: list[ValueInfoProto]) -> ModelProto:
        graph = helper.make_graph(self.nodes, "generated", self.inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        ir_version = max(helper.find_min_ir_version_for(opsets), 4)
        if any(node.domain for node in self.nodes):
            opsets.append(helper.make_opsetid(CUSTOM_DOMAIN, 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def need(condition: object) -> None:
    if not condition:
        raise Unfit


def _small(shape: Sequence[int]) -> Sequence[int]:
    need(min(shape, default=1) > 0 and math.prod(shape) <= _MOST_VALUES)
    return shape

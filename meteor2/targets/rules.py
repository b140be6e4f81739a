"""Hold a graph to a profile's rules. An operator that the profile does not know is no pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnx import NodeProto

from meteor2.spec.errors import InputError
from meteor2.targets.branches import branches_of
from meteor2.targets.expressions import Budget
from meteor2.targets.graph import QDQ, Graph, attributes, is_operator, nested_nodes, operator_of
from meteor2.targets.limits import Breach, formula_breaches, takes, unknown, unmet
from meteor2.targets.mends import SHAPE_FROM_DATA, mend_for
from meteor2.targets.node_facts import NodeFacts, Unknown, value_bytes
from meteor2.targets.profile import OperatorRule, Rules
from meteor2.targets.soundness import validate

WHOLE_GRAPH = "the graph"
_UNLISTED = "the profile does not list it"
_CONSTANT = "the target needs a constant there"
_REQUANTIZE = "quantize to 8-bit integers, with one scale for each tensor or channel"
_EMPTY = "remove the nodes that make it and read it"
_IN_A_BRANCH = "in a branch, "
_MOST_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    node: str
    operator: str
    rule: str
    value: Any
    wanted: str
    mend: str = ""
    position: int | None = None
    """The node's place in its graph, since names may be missing or repeat."""
    graph: str = ""
    """Which graph of a split export."""

    def __str__(self) -> str:
        where = f"{self.node} ({self.operator})" if self.operator else self.node
        return f"{where}: {self.rule} is {self.value}; {self.wanted}"


def findings(graph: Graph, rules: Rules, precision: str | None = None) -> list[Finding]:
    """`precision` is what a float graph will be built in, which decides the room it needs."""
    budget = Budget(sum(1 for node in graph.nodes for _ in (node, *nested_nodes(node))))
    found = [_finding(WHOLE_GRAPH, "", each) for each in _graph_breaches(graph, rules, precision)]
    for position, breach in _node_breaches(graph, rules, precision, budget):
        node = graph.nodes[position]
        found.append(_finding(node.name or f"node {position}", operator_of(node), breach, position))
    return found


def _node_breaches(
    graph: Graph, rules: Rules, precision: str | None, budget: Budget
) -> Iterator[tuple[int, Breach]]:
    constants = graph.foldable if rules.folds_constants else graph.constants
    for position, node in enumerate(graph.nodes):
        operator = operator_of(node)
        # No compiler can fold an operator of a domain that it does not know.
        is_folded = rules.folds_constants and is_operator(node) and operator == node.op_type
        if is_folded and constants.issuperset(node.output):
            continue
        if not is_operator(node) and operator not in rules.operators:
            breaches = list(_quantizer_breaches(graph, node, rules)) if operator in QDQ else []
        elif rule := rules.operators.get(operator):
            facts = NodeFacts(graph, node, constants, precision)
            breaches = [
                *_tensor_breaches(facts, rules),
                *_operator_breaches(facts, rule, rules.static_shapes),
                *_input_breaches(facts, rule),
                *formula_breaches(facts, rules.limits | rule.limits, budget, rules.static_shapes),
            ]
        else:
            breaches = [Breach("operator", operator, _UNLISTED, rules.mends.get(operator, ""))]
        inner = (
            _branch_breaches(b, rules, precision, budget) for b in branches_of(graph, position)
        )
        breaches += {repr(each): each for body in inner for each in body}.values()
        for breach in breaches:
            yield position, breach


def _branch_breaches(
    body: Graph, rules: Rules, precision: str | None, budget: Budget
) -> Iterator[Breach]:
    """They count against the If, Loop or Scan that holds the body."""
    try:
        validate(body)
    except InputError as error:
        mend = "fold the constants, which removes a branch that is never taken"
        yield Breach("a branch", "unsound", " ".join(str(error).split()), mend)
        return
    for position, (rule, value, wanted, mend) in _node_breaches(body, rules, precision, budget):
        operator = operator_of(body.nodes[position])
        if not rule.startswith(_IN_A_BRANCH):
            mend = mend or mend_for(operator, rule, value)
            rule = _IN_A_BRANCH + (rule if rule == "operator" else f"{operator}'s {rule}")
        yield Breach(rule, value, wanted, mend)


def _finding(node: str, operator: str, breach: Breach, position: int | None = None) -> Finding:
    mend = breach.mend or mend_for(operator, breach.rule, breach.value)
    return Finding(node, operator, breach.rule, _shown(breach.value), breach.wanted, mend, position)


def _shown(value: Any) -> Any:
    """Short, and fit for JSON."""
    if isinstance(value, list):
        distinct = value if len(value) <= _MOST_SHOWN else [*{repr(v): v for v in value}.values()]
        if distinct is not value and all(isinstance(each, int | float) for each in distinct):
            distinct = sorted(distinct)
            # Both ends, since either may be what breaks the limit.
            del distinct[_MOST_SHOWN // 2 : -_MOST_SHOWN // 2]
        return [_shown(each) for each in distinct[:_MOST_SHOWN]]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str | tuple) else str(value)


def _graph_breaches(graph: Graph, rules: Rules, precision: str | None) -> Iterator[Breach]:
    if rules.opsets and not rules.opsets[0] <= graph.opset <= rules.opsets[1]:
        yield Breach("opset", graph.opset, "the target takes {} to {}".format(*rules.opsets))
    if rules.max_ir_version and graph.model.ir_version > rules.max_ir_version:
        wanted = f"the target takes at most {rules.max_ir_version}"
        yield Breach("IR version", graph.model.ir_version, wanted)
    if most := rules.max_activation_bytes:
        made = {name for node in graph.nodes if is_operator(node) for name in node.output}
        used = sum(
            math.prod(graph.fixed_shape(name) or ()) * value_bytes(graph.dtype(name), precision)
            for name in made - graph.constants - set(graph.outputs)
        )
        if used > most:
            wanted = f"the target has {most / 1e6:.0f} MB"
            yield Breach("activation memory", f"{used / 1e6:.0f} MB", wanted)


def _quantizer_breaches(graph: Graph, node: NodeProto, rules: Rules) -> Iterator[Breach]:
    """Where the profile has no rule of its own for QuantizeLinear or DequantizeLinear."""
    result, is_reader = node.output[0], node.op_type == "DequantizeLinear"
    dtype = graph.dtype(node.input[0] if is_reader else result)
    if dtype and dtype not in rules.quantized_dtypes:
        yield Breach("quantized type", dtype, takes(rules.quantized_dtypes), _REQUANTIZE)
    if (size := attributes(node).get("block_size")) and not rules.quantized_blocks:
        yield Breach("block_size", size, "the target has no scales by block", _REQUANTIZE)
    if rules.unread_outputs and is_reader and graph.is_output(result) and graph.consumers[result]:
        mend = "give the output a DequantizeLinear of its own"
        yield Breach("an output", "also read inside", "the compiler fails on that in QDQ", mend)


def _tensor_breaches(facts: NodeFacts, rules: Rules) -> Iterator[Breach]:
    """The first breach of each rule among the node's activations."""
    graph, node, breaches = facts.graph, facts.node, []
    for name in (n for n in (*node.input, *node.output) if n not in facts.constants):
        shape, dtype = graph.shape(name), graph.dtype(name)
        shown = "unknown" if shape is None else ["?" if size is None else size for size in shape]
        # Old opsets give no shape to a result that is seldom read, such as a Dropout's mask.
        is_read = graph.consumers[name] or graph.is_output(name)
        if rules.static_shapes and is_read and (shape is None or None in shape):
            mend = SHAPE_FROM_DATA if graph.has_fixed_inputs else ""
            breaches.append(Breach("shape", shown, "the target needs every dimension fixed", mend))
        elif rules.static_shapes and is_read and 0 in (shape or ()):
            breaches.append(Breach("shape", shown, "the target takes no empty tensor", _EMPTY))
        elif is_read and shape is None and rules.ranks:
            breaches.append(unknown("rank"))
        elif is_read and (shape is None or None in shape) and rules.max_dimension:
            breaches.append(unknown("size"))
        if rules.ranks and shape is not None and len(shape) not in rules.ranks:
            breaches.append(Breach("rank", len(shape), takes(rules.ranks)))
        if rules.max_dimension and any((size or 0) > rules.max_dimension for size in shape or ()):
            breaches.append(Breach("size", shown, f"no dimension may pass {rules.max_dimension}"))
        if rules.dtypes and dtype and dtype not in rules.dtypes:
            breaches.append(Breach("data type", dtype, takes(rules.dtypes)))
    if rules.integer_only and graph.is_quantized and _runs_in_float(facts):
        breaches.append(Breach("precision", "float", "the target computes only in integers"))
    return iter({breach.rule: breach for breach in reversed(breaches)}.values())


def _runs_in_float(facts: NodeFacts) -> bool:
    """An activation function is fused into the operator before it, and is judged there."""
    graph, node = facts.graph, facts.node
    if not is_operator(node):
        return False
    for name in (name for name in node.input if name not in facts.constants):
        source = graph.producer.get(name)
        if source and (source.op_type == "DequantizeLinear" or node.op_type in ("Relu", "Clip")):
            continue
        if "float" in str(graph.dtype(name)):
            return True
    return False


def _operator_breaches(facts: NodeFacts, rule: OperatorRule, is_static: bool) -> Iterator[Breach]:
    graph, node, shape = facts.graph, facts.node, facts.graph.shape(facts.first)
    if rule.dtypes and facts.dtype and facts.dtype not in rule.dtypes:
        yield Breach("data type", facts.dtype, takes(rule.dtypes))
    if rule.ranks and shape is not None and len(shape) not in rule.ranks:
        yield Breach("rank", len(shape), takes(rule.ranks))
    elif rule.ranks and shape is None and not is_static:
        yield unknown("rank")
    for result in (graph.shape(name) or () for name in node.output if rule.keeps_axes):
        for axis, (before, after) in enumerate(zip(shape or (), result, strict=False)):
            if axis in rule.keeps_axes and None not in (before, after) and before != after:
                yield Breach(f"output axis {axis}", after, f"the target keeps it at {before}")
    if rule.residual:
        shapes = [graph.shape(name) for name in node.input]
        if any(facts.constant):
            yield Breach("an input", "a constant", "the target takes only a sum of two activations")
        elif len(set(shapes)) > 1:
            yield Breach("broadcasting", shapes, "the target takes only equal shapes")
    if rule.after and not set(facts.before) & set(rule.after):
        yield Breach("the operator before", " and ".join(facts.before), takes(rule.after))
    for name, limit in rule.attributes.items():
        if name in facts.attributes and (wanted := unmet(limit, facts.attributes[name])):
            yield Breach(name, facts.attributes[name], wanted, limit.mend)


def _input_breaches(facts: NodeFacts, rule: OperatorRule) -> Iterator[Breach]:
    given = {number: name for number, name in enumerate(facts.names) if name}
    for number, name in given.items():
        if number in rule.absent_inputs:
            yield Breach(f"input {number}", "given", "the target does not take it")
        if name not in facts.constants and (
            number in rule.constant_inputs or number in rule.inputs
        ):
            yield Breach(f"input {number}", "computed", _CONSTANT)
    for number, limit in rule.inputs.items():
        try:
            values = facts.numbers(number)
        except LookupError:
            continue
        except Unknown:
            yield unknown(f"input {number}")
            continue
        if wanted := unmet(limit, values):
            yield Breach(f"input {number}", values, wanted, limit.mend)
    if rule.max_outputs and facts.outputs > rule.max_outputs:
        wanted = f"the target makes only {rule.max_outputs}"
        yield Breach("the number of outputs", facts.outputs, wanted)

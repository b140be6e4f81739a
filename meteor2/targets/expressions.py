"""The formulas in a profile's limits: a part of Python's syntax that can only compute, and ends."""

import ast
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, reduce
from types import CodeType
from typing import Any

FACTS = (
    "x", "w", "y", "shapes", "spans", "constant", "values", "inputs", "outputs", "before",
    "readers", "rectified", "dtype", "value_bytes", "precision", "opset", "quantized",
)  # fmt: skip
"""What a formula may name beside the node's attributes. `NodeFacts` computes them."""

# With no attribute access, a formula reaches nothing but the values and functions it is given.
_SYNTAX = (
    ast.Expression, ast.Constant, ast.Name, ast.List, ast.Subscript, ast.Slice, ast.Call, ast.IfExp,
    ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.UnaryOp, ast.USub,
    ast.Not, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt,
    ast.GtE, ast.In, ast.NotIn, ast.ListComp, ast.GeneratorExp, ast.comprehension, ast.expr_context,
)  # fmt: skip
_MOST_CHARACTERS = 400
_MOST_DEPTH = 50
_MOST_BITS = 1024
STEPS_A_GRAPH, STEPS_A_NODE = 2_000_000, 2_000


class Budget:
    """What all formulas together may read of one graph. A step is one value, so no list that a
    formula makes, and no loop that it runs, is longer than this."""

    def __init__(self, nodes: int) -> None:
        self._left = STEPS_A_GRAPH + STEPS_A_NODE * nodes

    def spend(self, value: Any) -> Any:
        self._left -= 1 + (len(value) if isinstance(value, list | str) else 0)
        if self._left < 0:
            raise OverflowError("the formulas take too many steps")
        if isinstance(value, list):
            for each in value:
                if isinstance(each, list):
                    self.spend(each)
        return value


def _on_numbers(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Python's own `*` and `%` would also make lists and texts, of any length."""

    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise TypeError("*, % and prod take only numbers")
        if isinstance(result := function(left, right), int) and result.bit_length() > _MOST_BITS:
            raise OverflowError("a product is too large")
        return result

    return apply


def _prod(numbers: Iterable[Any]) -> Any:
    return reduce(_OPERATORS["Mult"], numbers, 1)


def _sum(numbers: Iterable[Any]) -> Any:
    """With no start, from which it could join lists."""
    return sum(numbers)


_OPERATORS = {"Mult": _on_numbers(operator.mul), "Mod": _on_numbers(operator.mod)}
FUNCTIONS: dict[str, Any] = {
    each.__name__.lstrip("_"): each
    for each in (abs, all, any, len, max, min, math.ceil, _sum, _prod)
}
# A formula can spell none of these names.
_BUILTINS = FUNCTIONS | {f"<{name}>": function for name, function in _OPERATORS.items()}
_SPEND = "<spend>"


@dataclass(frozen=True)
class Formula:
    code: CodeType
    names: frozenset[str]
    """The facts and attributes that it reads."""

    def __call__(self, look_up: Callable[[str], Any], budget: Budget) -> Any:
        scope = {name: look_up(name) for name in self.names}
        scope[_SPEND], scope["__builtins__"] = budget.spend, _BUILTINS
        return budget.spend(eval(self.code, scope))


@cache
def formula(text: str) -> Formula:
    """Raises `ValueError`, which pydantic reports with the key."""
    if len(text := " ".join(text.split())) > _MOST_CHARACTERS:
        raise ValueError(f"a formula has at most {_MOST_CHARACTERS} characters")
    try:
        tree = ast.parse(text, mode="eval")
        names = _names_read(tree, frozenset(), 0)
        metered = ast.fix_missing_locations(_Metered().visit(tree))
        return Formula(compile(metered, "<profile>", "eval"), frozenset(names - FUNCTIONS.keys()))
    except SyntaxError as error:
        raise ValueError(f"{text!r} is no formula: {error.msg}") from None
    except MemoryError:  # The parser's word for a full stack.
        raise ValueError(f"{text!r} is no formula: it is nested too deeply") from None


def _names_read(part: ast.AST, bound: frozenset[str], depth: int) -> set[str]:
    """Those that no loop around them binds. It refuses what a formula may not hold."""
    if depth > _MOST_DEPTH:
        raise SyntaxError("it is nested too deeply")
    if not isinstance(part, _SYNTAX):
        hint = "; write a list, as [1, 2]" * isinstance(part, ast.Tuple)
        raise SyntaxError(f"it uses {type(part).__name__}, which a formula may not{hint}")
    if isinstance(part, ast.Constant) and not isinstance(part.value, int | float | str):
        raise SyntaxError(f"{part.value!r} is neither a number nor a text")
    if isinstance(part, ast.Call) and getattr(part.func, "id", None) not in FUNCTIONS:
        raise SyntaxError(f"it calls {ast.unparse(part.func)}, and not {', '.join(FUNCTIONS)}")
    if isinstance(part, ast.Name):
        return {part.id} - bound
    names: set[str] = set()
    children = list(ast.iter_child_nodes(part))
    if isinstance(part, ast.ListComp | ast.GeneratorExp):
        children = [part.elt]
        for loop in part.generators:
            if loop.is_async or not isinstance(loop.target, ast.Name):
                raise SyntaxError("a loop's variable is one plain name")
            if loop.target.id in FUNCTIONS:
                raise SyntaxError(f"{loop.target.id} is a function, and no loop's variable")
            names |= _names_read(loop.iter, bound, depth + 1)
            bound |= {loop.target.id}
            names = names.union(*(_names_read(each, bound, depth + 1) for each in loop.ifs))
    return names.union(*(_names_read(child, bound, depth + 1) for child in children))


class _Metered(ast.NodeTransformer):
    """Whatever can give a list or a text is paid for, each time that it is read."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and (node.id in FUNCTIONS or isinstance(node.ctx, ast.Store)):
            return node
        node = self.generic_visit(node)
        if isinstance(node, ast.BinOp) and (name := type(node.op).__name__) in _OPERATORS:
            return _call(f"<{name}>", node.left, node.right)
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text or isinstance(node, ast.Name | ast.List | ast.Subscript):
            return _call(_SPEND, node)
        return node


def _call(name: str, *arguments: Any) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])

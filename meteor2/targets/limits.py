"""Hold one value, or a formula's, to a limit."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from meteor2.spec.errors import InputError
from meteor2.targets.expressions import Budget, formula
from meteor2.targets.node_facts import NodeFacts, Unknown
from meteor2.targets.profile import FormulaLimit, Limit

_FLOAT32_STEP = 2**-23


class Breach(NamedTuple):
    rule: str
    value: Any
    wanted: str
    mend: str = ""


def unknown(rule: str) -> Breach:
    """What cannot be held to its limit is no pass."""
    mend = "fix the inputs and fold the constants, with --input-shape NAME=1x3xHxW"
    return Breach(rule, "unknown", "the target limits it, and the graph does not tell it", mend)


def formula_breaches(
    facts: NodeFacts, limits: dict[str, FormulaLimit], budget: Budget, is_static: bool
) -> Iterator[Breach]:
    """Where shapes must be static, one that is not fixed is a finding already."""
    for name, limit in limits.items():
        try:
            breach = _breach(name, limit, facts, budget)
        except LookupError:
            continue
        except (Unknown, TypeError, ValueError, ArithmeticError) as error:
            is_loose = not facts.is_fixed and not isinstance(error, OverflowError)
            if not (is_loose or isinstance(error, Unknown | ZeroDivisionError)):
                raise InputError(
                    f"the profile's limit {name!r} cannot be computed: {error}"
                ) from None
            breach = None if is_loose and is_static else unknown(name)
        if breach:
            yield breach


def _breach(name: str, limit: FormulaLimit, facts: NodeFacts, budget: Budget) -> Breach | None:
    def is_true(text: str) -> bool:
        if text == "True":
            return budget.spend(True)
        # Python would take [False] for true.
        if not isinstance(result := formula(text)(facts.__getitem__, budget), int | float):
            raise TypeError("`when` and `holds` give true or false; put a list in all() or any()")
        return bool(result)

    if not is_true(limit.when):
        return None
    value = formula(limit.of)(facts.__getitem__, budget)
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, int | float | str | list | None) for each in values):
        raise TypeError("`of` gives a number, a text or a list; write a loop in [ ]")
    wanted = unmet(limit, value)
    if not wanted and not is_true(limit.holds):
        wanted = f"the target needs {' '.join(limit.holds.split())}"
    if not wanted and None in values and not facts.is_fixed and limit.holds == "True":
        raise Unknown
    return Breach(name, value, limit.wanted or wanted, limit.mend) if wanted else None


def unmet(limit: Limit, value: Any) -> str | None:
    values = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
    if limit.one_of is not None and not all(_among(each, limit.one_of) for each in values):
        return takes(limit.one_of)
    if any(_among(each, limit.none_of) for each in values):
        return f"the target does not take {', '.join(map(str, limit.none_of))}"
    if limit.all_equal and any(each != values[0] for each in values):
        return "the target needs them equal"
    numbers = all(isinstance(each, int | float) for each in values)
    if limit.whole and not (numbers and all(each % 1 == 0 for each in values)):
        return "the target takes whole numbers"
    if limit.multiple_of and not (numbers and all(v % limit.multiple_of == 0 for v in values)):
        return f"the target takes multiples of {limit.multiple_of}"
    if limit.power_of_two and not (numbers and all(math.frexp(v)[0] == 0.5 for v in values)):
        return "the target takes powers of two"
    if limit.min is not None and not (numbers and all(v >= _like(v, limit.min) for v in values)):
        return f"the target takes at least {limit.min:.12g}"
    if limit.max is not None and not (numbers and all(v <= _like(v, limit.max) for v in values)):
        return f"the target takes at most {limit.max:.12g}"
    return None


def takes(choices: tuple[object, ...]) -> str:
    return f"the target takes {', '.join(map(str, choices))}"


def _among(value: Any, choices: tuple[Any, ...]) -> bool:
    return any(value == _like(value, each) for each in choices)


def _like(value: Any, bound: Any) -> Any:
    """A graph's 0.1 is a float32 and a profile's is not, and they mean the same."""
    is_real = isinstance(value, float) and isinstance(bound, float)
    return value if is_real and math.isclose(value, bound, rel_tol=_FLOAT32_STEP) else bound

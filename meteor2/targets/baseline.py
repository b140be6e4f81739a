"""An earlier check's JSON, so that only what is new since then fails."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from meteor2.data.files import MIB, is_too_deep, read_bytes
from meteor2.data.toml_file import validate
from meteor2.spec.errors import InputError
from meteor2.targets.coverage import COMPILATION, Coverage
from meteor2.targets.formats import FORMAT
from meteor2.targets.rules import Finding

_MOST_BYTES = 64 * MIB
_MEND = "`meteor2 check --save baseline.json` writes one"


class _Seen(BaseModel):
    node: str
    operator: str
    rule: str
    value: Any
    graph: str = ""


class Earlier(BaseModel):
    target: str
    partitions: int = Field(strict=True, ge=0)
    findings: list[_Seen]
    known: list[_Seen] = []


class _Document(BaseModel):
    targets: list[Earlier]


def read_baseline(path: Path) -> dict[str, Earlier]:
    """By the target's name, in lower case."""
    data = read_bytes(path, _MOST_BYTES)
    try:
        # From bytes it finds the encoding, such as the UTF-16 that PowerShell's `>` writes.
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: no baseline, since it is not JSON ({error}); {_MEND}") from error
    number = document.get("format") if isinstance(document, dict) else None
    if type(number) is int and number > FORMAT:
        raise InputError(f"{path}: format {number} needs a newer meteor2; this one reads {FORMAT}")
    if isinstance(document, dict) and "error" in document:
        raise InputError(f"{path}: no baseline, since that check ended in an error; run it again")
    if type(number) is not int or number != FORMAT or is_too_deep(document):
        raise InputError(f"{path}: no baseline; {_MEND}")
    targets = validate(_Document, document, f"{path}: no baseline").targets
    by_name = {each.target.lower(): each for each in targets}
    if len(by_name) < len(targets):
        raise InputError(f"{path}: has one target twice; keep one of them")
    return by_name


def against_baseline(result: Coverage, earlier: Earlier | None) -> Coverage:
    """Each earlier finding excuses one of now with the same rule and value: at the same node, or
    else at one whose name differs only in numbers, since exporters renumber their nodes."""
    if earlier is None:
        note = "The baseline does not have this target, so every finding is new."
        return replace(result, notes=[*result.notes, note])
    # A compiler that builds nothing has not said what else it would refuse.
    unused: list[_Seen | Finding] = [
        each for each in (*earlier.findings, *earlier.known) if each.rule != COMPILATION
    ]
    new, known = result.findings, []
    for spell in (str, lambda name: re.sub(r"_?\d+", "", name)):
        new, excused = _without(new, unused, spell)
        unused = _without(unused, excused, spell)[0]
        known += excused
    notes = [f"{len(unused)} of the baseline's findings are gone."] * bool(unused)
    return replace(result, findings=new, known=known, notes=[*result.notes, *notes])


def _without(items: list[Any], others: list[Any], spell: Callable[[str], str]) -> tuple[Any, Any]:
    """Those of `items` that are left, and those that one of `others` matched."""

    def key(each: _Seen | Finding) -> tuple[str, ...]:
        return each.graph, spell(each.node), each.operator, each.rule, json.dumps(each.value)

    spare = Counter(map(key, others))
    left: list[Any] = []
    matched: list[Any] = []
    for each in items:
        spare[own := key(each)] -= 1
        (matched if spare[own] >= 0 else left).append(each)
    return left, matched

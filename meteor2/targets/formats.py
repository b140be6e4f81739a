"""A check's results as text, JSON, JUnit and Markdown. Names from a graph stay text in each."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from meteor2.data.junit import Case, junit_xml
from meteor2.targets.coverage import Coverage
from meteor2.targets.rules import Finding

SUITE = "meteor2 check"
FORMAT = 1
"""Of the JSON, which a later check reads as its baseline. Keys may be added under one number."""
_MOST_KINDS = 20
_MOST_CASES = 1000
_MOST_CHARACTERS = 1000


def as_json(results: Sequence[Coverage]) -> str:
    passed = all(result.passed for result in results)
    document = {"format": FORMAT, "passed": passed, "targets": [r.to_dict() for r in results]}
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def as_text(results: Sequence[Coverage]) -> str:
    lines = []
    for result in results:
        lines.append(f"{result.target}: {_verdict(result)} (evidence: {_evidence(result)})")
        lines.append(f"  {_summary(result)}")
        lines += [f"  latency: {result.latency}"] * bool(result.latency)
        lines += [f"  FAIL {name}: {why}" for name, why in result.gates.items() if why]
        for what, mend in _kinds(result.findings):
            lines += [f"  {what}", *[f"    mend: {mend}"] * bool(mend)]
        lines += [f"  note: {note}" for note in result.notes]
    return "".join(f"{printable(line)}\n" for line in lines)


def as_markdown(results: Sequence[Coverage]) -> str:
    header = "Target", "Verdict", "Evidence", "Nodes", "Work", "Partitions", "Latency"
    lines = [_row(header), "|---" * len(header) + "|"]
    for each in results:
        shares = percent(each.node_share), percent(each.work_share)
        cells = each.target, _verdict(each), _evidence(each), *shares, each.partitions
        lines.append(_row([*cells, each.latency or "unknown"]))
    for each in results:
        items = [f"- {_escaped(name)}: {_code(why)}" for name, why in each.gates.items() if why]
        items += [
            f"- {_code(what)} {_escaped(mend)}".strip() for what, mend in _kinds(each.findings)
        ]
        items += [f"- {_code(note)}" for note in each.notes]
        lines += ["", f"### {_escaped(each.target)}", "", *items] * bool(items)
    return "\n".join(lines) + "\n"


def as_junit(results: Sequence[Coverage]) -> str:
    """A case for each finding and each budget, and one for the graph as a whole."""
    suites: dict[str, list[Case]] = defaultdict(list)
    for result in results:
        cases, count = suites[result.target], len(result.findings)
        details = f"Evidence: {_evidence(result)}.", f"{_summary(result)}.", *result.notes
        cases.append(Case("operators", f"{count} findings" if count else None, "\n".join(details)))
        cases += [Case(name, why) for name, why in result.gates.items()]
        cases += [Case(_case(f), str(f), f.mend) for f in result.findings[:_MOST_CASES]]
        cases += [
            Case(_case(f), skipped=f"in the baseline: {f}") for f in result.known[:_MOST_CASES]
        ]
    return junit_xml(SUITE, suites)


FORMATS: dict[str, Callable[[Sequence[Coverage]], str]] = {
    "text": as_text,
    "json": as_json,
    "junit": as_junit,
    "markdown": as_markdown,
}
SUFFIXES = {".txt": "text", ".json": "json", ".xml": "junit", ".md": "markdown"}


def percent(share: float | None) -> str:
    """Nearly all is never shown as all."""
    if share is None:
        return "n/a"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def printable(text: object) -> str:
    """One line, of bounded length, with nothing that a terminal would act on."""
    line = "".join(c if c.isprintable() else "?" for c in str(text)[: _MOST_CHARACTERS + 1])
    return line if len(line) <= _MOST_CHARACTERS else f"{line}..."


def _verdict(result: Coverage) -> str:
    counts = [(len(result.findings), "new " * bool(result.known) + "finding")]
    counts += [(len(result.known), "known finding")]
    parts = [f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts if count]
    return ", ".join(["pass" if result.passed else "FAIL", *parts])


def _evidence(result: Coverage) -> str:
    by = ", by " if result.evidence == "compiled" else "; placed by "
    return result.evidence + (by + result.compiler if result.compiler else "")


def _summary(result: Coverage) -> str:
    work = "" if result.work_share is None else f" and {percent(result.work_share)} of the work"
    return (
        f"{percent(result.node_share)} of {result.nodes} nodes{work} on the target, in "
        f"{result.partitions} partition{'s' * (result.partitions != 1)}, in {result.precision}"
    )


def _kinds(found: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    """The first finding of each kind, with a count of the others, and its mend."""
    kinds = defaultdict(list)
    for each in found:
        kinds[each.operator * (each.rule != "shape"), each.rule, each.wanted].append(each)
    for first, *others in list(kinds.values())[:_MOST_KINDS]:
        yield f"{first}" + f" (and {len(others)} more like it)" * bool(others), first.mend
    if len(kinds) > _MOST_KINDS:
        yield f"and {len(kinds) - _MOST_KINDS} more kinds; --format json has every finding", ""


def _case(finding: Finding) -> str:
    return f"{finding.graph} {finding.node}: {finding.rule}".strip()


def _row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|#~&!$]", r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    """In a code span nothing is markup, and nothing becomes a link or a mention."""
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"

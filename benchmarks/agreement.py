"""Hold a profile's rules to its real compiler, on generated graphs and on ONNX files.

    python -m benchmarks.agreement --target ethos-u85 [--count 300] [--onnx FOLDER]

A false pass is a graph that the rules pass and the compiler does not put whole on the accelerator.
A false alarm is one that they fail and it does. This exits 1 on any false pass, or if 5% of the
graphs that the compiler takes are false alarms.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.generated.cases import Case, generate
from benchmarks.generated.compiler import LIMIT_S, Compiler
from benchmarks.generated.operators import TEMPLATES
from meteor2.spec.errors import Meteor2Error
from meteor2.targets.evidence import objection
from meteor2.targets.onnx_file import read_graph
from meteor2.targets.profile import Profile, load_profile
from meteor2.targets.rules import findings

MOST_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Outcome:
    name: str
    kind: str
    finding: str | None
    """The rules' first. None is a pass."""
    objection: str | None
    """The compiler's. None is the whole graph on the accelerator."""
    unasked: str | None


def outcomes(
    profile: Profile,
    cases: Iterable[Case],
    precision: str | None = None,
    cache: Path | None = None,
    limit_s: float = LIMIT_S,
) -> Iterator[Outcome]:
    precision = profile.precision_for(precision)
    with Compiler(profile, precision, cache, limit_s) as compiler:
        for case in cases:
            graph = case.build()
            found, placement = (
                findings(graph, profile.rules, precision),
                compiler.place(graph.model),
            )
            problem = None if placement.unasked else objection(placement)
            first = str(found[0]) if found else None
            yield Outcome(case.name, case.kind, first, problem, placement.unasked)


def summary(results: list[Outcome]) -> dict[str, Any]:
    """A graph that never reached the compiler counts for neither side."""
    asked = [each for each in results if not each.unasked]
    taken = [each for each in asked if not each.objection]
    lists = {
        "false_passes": [each for each in asked if each.objection and not each.finding],
        "false_alarms": [each for each in taken if each.finding],
        "unconfirmed_passes": [each for each in results if each.unasked and not each.finding],
    }
    rate = len(lists["false_alarms"]) / max(len(taken), 1)
    return {
        "passed": bool(asked) and not lists["false_passes"] and rate < MOST_FALSE_ALARMS,
        "graphs": len(results),
        "asked": len(asked),
        "taken_whole": len(taken),
        "false_alarm_rate": round(rate, 4),
    } | {name: [asdict(each) for each in found] for name, found in lists.items()}


def _files(folder: Path) -> list[Case]:
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".onnx")
    return [Case(path.name, "file", partial(read_graph, path)) for path in paths]


def _run(options: argparse.Namespace) -> dict[str, Any]:
    profile = load_profile(options.target)
    count = None if options.sweep else options.count
    precision = profile.precision_for(options.precision)
    cases = (
        [] if count == 0 else generate(profile.rules, count, options.seed, options.only, precision)
    )
    cases += _files(options.onnx) if options.onnx else []
    results = []
    for outcome in outcomes(profile, cases, precision, options.cache, options.limit_s):
        results.append(outcome)
        if len(results) % 25 == 0:
            print(f"... {len(results)} of {len(cases)}", file=sys.stderr)
    return summary(results) | {
        "target": profile.name,
        "files": [asdict(each) for each in results if each.kind == "file"],
        "no_template": sorted(profile.rules.operators.keys() - TEMPLATES.keys()),
    }


def _print(report: dict[str, Any]) -> None:
    for key in ("false_passes", "false_alarms", "unconfirmed_passes"):
        for each in report[key]:
            why = each["finding"] or each["objection"] or each["unasked"]
            print(f"{key.replace('_', ' ')}: {each['name']}: {why}")
    for each in report["files"]:
        verdict = each["unasked"] or each["objection"] or "whole"
        print(f"{each['name']}: rules: {each['finding'] or 'pass'}; compiler: {verdict}")
    if report["no_template"]:
        print(f"No generated graph has {', '.join(report['no_template'])}.")
    print(
        f"{report['target']}: {report['graphs']} graphs, {report['asked']} reached the compiler, "
        f"{report['taken_whole']} taken whole; {len(report['false_passes'])} false passes, "
        f"{len(report['false_alarms'])} false alarms, {report['false_alarm_rate']:.1%} of the taken"
    )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--target", required=True, help="a target's name, or a .toml profile")
    parser.add_argument("--precision")
    parser.add_argument("--count", type=int, default=300, help="generated graphs (default: 300)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sweep", action="store_true", help="every value of every single knob")
    parser.add_argument("--only", nargs="+", default=(), choices=TEMPLATES, metavar="OPERATOR")
    parser.add_argument("--onnx", type=Path, help="a folder of ONNX files to add")
    parser.add_argument(
        "--cache", type=Path, help="a file of verdicts, for while only rules change"
    )
    parser.add_argument("--limit-s", type=float, default=LIMIT_S, help="for one graph")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    options = parser.parse_args(arguments)
    try:
        report = _run(options)
    except (Meteor2Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    if options.format == "json":
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())

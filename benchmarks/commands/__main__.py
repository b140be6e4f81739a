"""Wall time, CPU time and peak memory of every command and function, as Markdown.

    python -m benchmarks.commands                       everything
    python -m benchmarks.commands check run_bundle      the rows with one of these in their name

It leaves your caches alone, but for the hub's, where `demo` finds the ImageNet trunk.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.commands.rows import Case, Row, read_rows
from benchmarks.commands.runner import Cost, Failed, Runner
from meteor2.runtime.host import machine

_COST = "Wall, s", "CPU, s", "Call, s", "Peak, MB"
_STEPS = "preprocess", "inference", "decode", "on_demand"


def cost_table(results: Sequence[tuple[Row, list[Cost]]]) -> str:
    """`Call` is the CPU time inside the function. `Growth` is the large call over the small."""
    lines = []
    for row, costs in results:
        cells = [row.title]
        for case, cost in zip(row.cases, costs, strict=True):
            call = "" if cost.call_s is None else _seconds(cost.call_s)
            cells += [case.input, _seconds(cost.wall_s), _seconds(cost.cpu_s), call]
            cells.append(f"{cost.peak_mb:.0f}")
        if row.grows:
            small, large = (cost.call_s or cost.cpu_s for cost in costs)
            cells.append(f"{large / small:.1f} for {row.grows:g}")
        lines.append(cells)
    return _markdown(["What", "Small", *_COST, "Large", *_COST, "Growth"], lines)


def frame_table(timings: Iterable[tuple[Case, Cost]]) -> str:
    lines = []
    for case, cost in timings:
        steps = json.loads(cost.output)
        before, inference, after, unread = (steps[f"{step}_ms"]["median"] for step in _STEPS)
        shares = (f"{(before + after + more) / inference:.1%}" for more in (0, unread))
        times = (f"{each:.1f}" for each in (before, inference, after, unread))
        lines.append([case.input, str(steps["threads"]), *times, *shares])
    steps = "Preprocess, ms", "Inference", "Decode and guardrail", "On demand"
    return _markdown(["A frame of", "Threads", *steps, "The ends add", "With all read"], lines)


def _seconds(value: float) -> str:
    return f"{value:.{1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def _markdown(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    padded = ([*cells, *[""] * (len(header) - len(cells))] for cells in lines)
    return "".join(f"| {' | '.join(each)} |\n" for each in (header, ["---"] * len(header), *padded))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="parts of rows' names; by default, every row")
    parser.add_argument("--small", action="store_true", help="leave out the large inputs")
    parser.add_argument("--work", type=Path, help="keep inputs in this folder, for the next time")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write each call's cProfile")
    options = parser.parse_args(arguments)
    rows, makers = read_rows()
    if unknown := [name for name in options.names if not any(name in row.title for row in rows)]:
        parser.error(f"no row's name has {unknown[0]}")
    rows = [row for row in rows if any(name in row.title for name in options.names or [""])]
    results, failed = [], False
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(options.work or Path(scratch), makers, options.profile)
        for row in (row.only_small() if options.small else row for row in rows):
            try:
                results.append((row, [runner.cost(case) for case in row.cases]))
            except Failed as error:
                print(f"failed: {row.title}: {error}", file=sys.stderr)
                failed = True
    print(cost_table(results))
    timed = (zip(row.cases, costs, strict=True) for row, costs in results if row.frames)
    if timings := [pair for pairs in timed for pair in pairs]:
        print(frame_table(timings))
    print(f"Measured on {machine()}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

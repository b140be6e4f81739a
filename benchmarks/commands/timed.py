"""The child process: a command or a call, with a clock around the public function behind it."""

import cProfile
import importlib
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import meteor2


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def clocked(function: Callable[..., Any], report: Path, profile: str) -> Callable[..., Any]:
    """Each call that returns adds its CPU time to `report`."""
    profiler = cProfile.Profile()

    def call(*arguments: Any, **options: Any) -> Any:
        start = cpu_seconds()
        if profile:
            result = profiler.runcall(function, *arguments, **options)
        else:
            result = function(*arguments, **options)
        spent_s = cpu_seconds() - start
        report.write_text(str(spent_s + (float(report.read_text()) if report.exists() else 0)))
        if profile:
            profiler.dump_stats(profile)
        return result

    return call


def main(report: str, name: str, profile: str, program: str, *arguments: str) -> None:
    if program == "make":
        getattr(importlib.import_module("benchmarks.commands.inputs"), arguments[0])(*arguments[1:])
    elif program == "call":
        ready = getattr(importlib.import_module("benchmarks.commands.calls"), arguments[0])
        clocked(ready(*arguments[1:]), Path(report), profile)()
    else:
        if name:
            # A command imports its function only when it runs, and so finds this one.
            function = getattr(meteor2, name)
            home = sys.modules[function.__module__]
            setattr(home, name, clocked(function, Path(report), profile))
        importlib.import_module("meteor2.cli").app(arguments, prog_name="meteor2")


if __name__ == "__main__":
    main(*sys.argv[1:])

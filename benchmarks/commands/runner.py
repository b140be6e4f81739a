"""Each case in a process of its own, after the cases that make its inputs.

A child's peak memory starts at its parent's, so nothing large is imported here.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.commands.rows import FILE_NAME, Case

_ROOT = Path(__file__).resolve().parents[2]
_MARK = ".meteor2-benchmark"


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    """With that of its workers."""
    call_s: float | None
    """CPU time inside the row's function, which leaves out starting Python and importing it."""
    peak_mb: float
    """Of the largest process."""
    output: str


class Runner:
    def __init__(self, work: Path, makers: Mapping[str, Case], profiles: Path | None) -> None:
        self._work, self._makers, self._profiles = work.resolve(), makers, profiles
        self._costs: dict[Case, Cost] = {}
        work.mkdir(parents=True, exist_ok=True)
        if any(work.iterdir()) and not (work / _MARK).exists():
            sys.exit(f"{work}: holds other files; give --work a new folder")
        (work / _MARK).touch()

    def cost(self, case: Case) -> Cost:
        if case not in self._costs:
            for name in case.files("@"):
                if not (self._work / name / "done").exists():
                    self.cost(self._makers[name])
            folders = [self._work / name for name in case.files("+")]
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            print(f"... {case.line}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=self._work) as scratch:
                self._costs[case] = self._run(case, Path(scratch))
            for folder in folders:
                (folder / "done").touch()
        return self._costs[case]

    def _run(self, case: Case, scratch: Path) -> Cost:
        report, output, errors = (scratch / name for name in (".call", ".output", ".errors"))
        timed = [sys.executable, "-m", "benchmarks.commands.timed", str(report), case.function]
        timed.append(str(self._profile(case) or ""))
        programs = {"meteor2": [*timed, "meteor2"], "call": [*timed, "call"]}
        programs |= {"make": [*timed, "make"], "python": [sys.executable]}
        line = re.sub(
            rf"{FILE_NAME.pattern}|(?<!\S)({'|'.join(programs)})(?= )",
            lambda m: shlex.join(programs[m[3]] if m[3] else [str(self._work / m[2] / m[2])]),
            case.line,
        )
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        environment = {"HF_HOME": str(cache / "huggingface"), **os.environ}
        environment |= {"XDG_CACHE_HOME": str(scratch / "cache"), "PYTHONPATH": str(_ROOT)}
        with output.open("wb") as out, errors.open("wb") as err:
            start = time.perf_counter()
            with subprocess.Popen(
                line, shell=True, stdout=out, stderr=err, cwd=scratch, env=environment
            ) as process:
                _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - start
        said, ran = errors.read_text(), report.exists() or not case.function
        if os.waitstatus_to_exitcode(status) != case.status or not ran:
            raise Failed(f"{case.line}\n{output.read_text()[-500:]}{said[-2000:]}")
        if case.says not in said:
            raise Failed(f"{case.line}\nnever said '{case.says}'")
        call_s = float(report.read_text()) if case.function else None
        cpu_s = usage.ru_utime + usage.ru_stime
        return Cost(wall_s, cpu_s, call_s, usage.ru_maxrss * 1024 / 1e6, output.read_text())

    def _profile(self, case: Case) -> Path | None:
        if not self._profiles:
            return None
        self._profiles.mkdir(parents=True, exist_ok=True)
        name = re.sub(r"\W+", "-", case.line)[-200:]
        return self._profiles.resolve() / f"{name}.prof"

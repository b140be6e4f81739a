"""The machine at hand."""

import os
import platform
import re
from functools import cache
from pathlib import Path


def default_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def cpu_info() -> str:
    return _text(Path("/proc/cpuinfo"))


def machine() -> str:
    """The board or processor, and nothing that names its owner."""
    board = _text(Path("/proc/device-tree/model")).strip("\0")
    match = re.search(r"model name\s*: (.+)", cpu_info())
    name = board or (match[1] if match else platform.processor() or "CPU")
    cores = default_threads()
    return f"{name}, {platform.machine()}, {cores} core{'s' * (cores > 1)}"


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""

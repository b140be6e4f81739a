"""Latency, measured where it runs."""

import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import cv2
import numpy as np

import meteor2
from meteor2.runtime.frames import Frame
from meteor2.runtime.host import machine
from meteor2.runtime.model import Model
from meteor2.spec.errors import InputError

MAX_RUNS = 1_000_000
_WARM_UP_RUNS = 2


def versions(model: Model) -> dict[str, str]:
    return {
        "meteor2": meteor2.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "opencv": cv2.__version__,
    } | model.versions


def statistics(times_ms: Sequence[float] | np.ndarray) -> dict[str, float]:
    """Percentiles are times that were seen: in a short run, p99 is the slowest."""
    p95, p99 = np.percentile(times_ms, [95, 99], method="higher")
    values = {"median": np.median(times_ms), "p95": p95, "p99": p99, "min": np.min(times_ms)}
    return {name: round(float(value), 3) for name, value in values.items()}


def race(contenders: Mapping[str, Callable[[], object]], runs: int) -> dict[str, dict[str, float]]:
    """Time the calls in turn, round after round, so that a busy machine slows them alike."""
    return {name: statistics(each) for name, each in _rounds_ms(contenders, runs).items()}


def _rounds_ms(calls: Mapping[str, Callable[[], object]], runs: int) -> dict[str, np.ndarray]:
    if not 1 <= runs <= MAX_RUNS:
        raise InputError(f"runs must be 1 to {MAX_RUNS}, not {runs}")
    times_ms = np.empty((_WARM_UP_RUNS + runs, len(calls)))
    for row in times_ms:
        for column, call in enumerate(calls.values()):
            start = time.perf_counter()
            call()
            row[column] = (time.perf_counter() - start) * 1000
    return dict(zip(calls, times_ms[_WARM_UP_RUNS:].T, strict=True))


def _steps(model: Model, frames: Sequence[Frame]) -> dict[str, Callable[[], object]]:
    """To be called in order. Each round takes the next frame."""
    state: dict[str, Any] = {}
    decode, turns = model.decode, cycle(frames)

    def preprocess() -> None:
        state["frame"] = next(turns)
        state["inputs"] = model.preprocess(state["frame"])

    def decode_and_guard() -> None:
        state["perception"] = decode(state["outputs"], state["frame"].speed_mps)
        model.judge(state["frame"], state["perception"])

    return {
        "preprocess_ms": preprocess,
        "inference_ms": lambda: state.update(outputs=model.infer(state["inputs"])),
        "decode_ms": decode_and_guard,
        "on_demand_ms": lambda: state["perception"].maps(),
    }


@contextmanager
def opencv_threads(threads: int) -> Iterator[None]:
    before = cv2.getNumThreads()
    cv2.setNumThreads(threads)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def measure(model: Model, frames: Sequence[Frame], runs: int) -> dict[str, Any]:
    """`total_ms` is `model(frame)`. `on_demand_ms` is what reading all of its result adds."""
    with opencv_threads(model.threads):
        times = _rounds_ms(_steps(model, frames), runs)
    times["total_ms"] = times["preprocess_ms"] + times["inference_ms"] + times["decode_ms"]
    manifest = model.manifest
    return {name: statistics(each) for name, each in times.items()} | {
        "evidence": "measured",
        "machine": machine(),
        "backend": manifest.backend,
        "precision": manifest.precision,
        "threads": model.threads,
        "runs": runs,
        "versions": versions(model),
    }

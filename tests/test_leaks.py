"""Frames leave no memory behind. `python -m benchmarks.leaks` runs 10,000 through every host."""

import numpy as np

from benchmarks import leaks

FRAMES = 300


def test_a_leak_of_one_small_array_a_frame_would_show():
    kept = []
    grown_bytes, objects = leaks.growth(lambda _: kept.append(np.ones(64)), FRAMES)
    assert grown_bytes > 256 * FRAMES and objects > FRAMES / 2


def test_frames_leave_nothing_behind():
    prepared = leaks.tiny("ipm")
    for target in ("onnxruntime", "tflite"):
        step = leaks.frames_through(prepared, target, split=True)
        grown_bytes, objects = leaks.growth(step, FRAMES)
        assert grown_bytes < 256 * FRAMES and objects < FRAMES / 2, target

"""What no command stands for. Each takes a `call` line's words, and returns the part to time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import meteor2
from meteor2.runtime.guardrail import Guardrail
from meteor2.runtime.perception import Box, Perception, Plan, Raster
from meteor2.spec.classes import LANES
from meteor2.spec.grid import Grid
from meteor2.spec.heads import TIMES_S

Timed = Callable[[], object]
_SPEED_MPS, _INPUT_SIZE = 12.0, "107x187"


def function(name: str, *arguments: str) -> Timed:
    return partial(getattr(meteor2, name), *arguments)


def build_network(rig: str, lift: str) -> Timed:
    return partial(meteor2.build_network, rig, lift=lift, input_size=_INPUT_SIZE)


def save_checkpoint(rig: str, out: str) -> Timed:
    network = meteor2.build_network(rig, lift="ipm", input_size=_INPUT_SIZE)
    return partial(meteor2.save_checkpoint, network, out)


def read_recording(path: str) -> Timed:
    open_recording = meteor2.open_recording
    return lambda: sum(1 for _ in open_recording(path, ["cam0"]))


def read_labels(path: str) -> Timed:
    """From the cache, in the order that training would."""
    label_recordings = meteor2.label_recordings

    def read() -> None:
        frames = label_recordings(path)
        for index in np.random.default_rng(0).permutation(len(frames)).tolist():
            frames.labels(index), frames.frame(index)

    return read


def guardrail(agents: str, status: str) -> Timed:
    """A thousand frames of dense traffic to either side, and a red light beyond the plan's end."""
    random, grid = np.random.default_rng(0), Grid(0.2, 80.0, 0.0, 25.6)
    x, y = np.moveaxis(grid.centres(), -1, 0)
    lanes = (np.abs(y) < 9).astype(np.uint8)
    lanes[np.abs(x - 45) < 0.2] = LANES.index("stop_line")
    sides = random.choice([-7.0, -3.5, 3.5, 7.0], int(agents))
    boxes = [_car(random.uniform(-20, 80), side, -4.0 * np.clip(side, -3, 3)) for side in sides]
    path_m = np.outer(TIMES_S, [_SPEED_MPS, 0])
    plan = Plan(np.stack([path_m] * 3), np.ones(3) / 3, 0, 0.0, 0.0, 0.0)
    risk = Raster(grid, np.zeros(grid.shape, np.float32))
    scene = Perception(boxes, Raster(grid, lanes), risk, "red", 1.0, plan, {})
    if status == "veto":
        scene = replace(scene, boxes=[_car(30.0, 0.0, 0.0), *boxes[1:]])
    judge = Guardrail()
    assert judge(scene, _SPEED_MPS).status == status
    return lambda: [judge(scene, _SPEED_MPS) for _ in range(1000)]


def _car(x: float, y: float, speed_mps: float) -> Box:
    """With three forecasts that are all likely enough to count."""
    speeds = speed_mps * np.array([1.0, 0.9, 1.1])
    forecasts_m = np.stack([x + np.outer(speeds, TIMES_S), np.full((3, 6), y)], axis=-1)
    size_m = np.array([4.5, 1.8, 1.5])
    return Box("vehicle", 1.0, np.array([x, y]), size_m, 0.0, 0.0, forecasts_m, np.ones(3) / 3)

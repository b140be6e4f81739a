"""Every tensor that enters or leaves the network, described once.

A tensor is named `head.place`, where the place is a camera or a ground sheet, or just `head` where
there is one for the whole vehicle. Unlike units never share a tensor: they would share an int8
scale.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from meteor2.spec import classes
from meteor2.spec.inputs import INPUTS

STRIDE = 8
"""Input pixels per image feature. Feature j is centred on input pixel `STRIDE * j`."""
LANE_SUBDIVISION = 2
"""Lane cells per side of a sheet's cell."""
MODES = 3
TIMES_S = np.arange(1, 7) * 0.5
DEPTH_BINS_M = np.geomspace(1.5, 90.0, 48)
MAX_SPEED_MPS = 51.0
"""The speed input's whole range, whatever calibration saw: 0.2 m/s a step in int8."""
FORECAST_UNIT_MPS = 10.0
STEERING_UNIT_RAD = 0.1
VOXEL_M, VOXEL_FLOOR_M, VOXEL_LEVELS = 0.4, -1.0, 16
"""Level k of the occupancy spans heights from `VOXEL_FLOOR_M + k * VOXEL_M` to one voxel more."""
OCCUPANCY_REACH_M = 40.0

IMAGE, SPEED = "image", "speed"
CONTEXT, BEV, SCENE = "context", "bev", "scene"
"""What crosses between the graphs of a split export."""

Domain = Literal["image", "ground", "lanes", "plan", "light"]


@dataclass(frozen=True)
class Head:
    name: str
    domain: Domain
    channels: int
    meaning: str
    bias: float = 0.0
    """Where training starts. Heatmaps start at a 1% prior."""
    part_of: str = ""
    extra: bool = False
    """Built only where a preset's `extra_heads` names its task."""

    @property
    def task(self) -> str:
        """The heads of a task share their labels, and are kept or left out together."""
        return self.part_of or self.name


_POINTS = MODES * len(TIMES_S) * 2
HEADS = (
    Head(
        "depth",
        "image",
        len(DEPTH_BINS_M),
        "logits over ranges along the ray, 1.5 to 90 m, log-spaced",
    ),
    Head("segmentation", "image", len(classes.SEGMENTATION), "class logits"),
    Head(
        "image_heat", "image", len(classes.IMAGE_BOXES), "2D box centre logits by class", -4.6,
        part_of="image_boxes",
    ),
    Head(
        "image_box", "image", 4, "centre offset u, v and log width, height, all in feature cells",
        part_of="image_boxes",
    ),
    Head("lanes", "lanes", len(classes.LANES), "class logits"),
    Head(
        "heat", "ground", len(classes.BOXES), "3D box centre logits by class", -4.6,
        part_of="boxes",
    ),
    Head(
        "box", "ground", 7,
        "offset ahead, left in cells; log length, width, height in m; sine, cosine of yaw",
        part_of="boxes",
    ),
    Head("stationary", "ground", 1, "logit that the box is parked or stopped"),
    Head("risk", "ground", 1, "risk logit"),
    Head(
        "forecast", "ground", _POINTS,
        "[mode, time, ahead/left] mean velocity up to that time, in 10 m/s",
    ),
    Head("forecast_logits", "ground", MODES, "mode logits", part_of="forecast"),
    Head(
        "plan", "plan", _POINTS,
        "[mode, time, x/y] a, in m/s^2, of the point (speed * t, 0) + a * t^2 / 2",
    ),
    Head("plan_logits", "plan", MODES + 1, "mode logits, then the brake logit", part_of="plan"),
    Head("controls", "plan", 2, "steering in 0.1 rad, acceleration in m/s^2", part_of="plan"),
    Head("light", "light", len(classes.LIGHTS), "logits of the ego lane's traffic light"),
    Head(
        "occupancy", "ground", VOXEL_LEVELS * len(classes.OCCUPANCY),
        "[level, class] logits, for 0.4 m levels from -1 m up", extra=True,
    ),
    Head("flow", "ground", 2, "velocity ahead, left of what is in the cell, in 10 m/s", extra=True),
    Head(
        "obstacle_heat", "ground", 1, "logit of a cone, a post or debris", -4.6,
        part_of="obstacles", extra=True,
    ),
    Head(
        "obstacle_offset", "ground", 2, "its offset ahead, left in cells",
        part_of="obstacles", extra=True,
    ),
)  # fmt: skip
TASKS = tuple(dict.fromkeys(head.task for head in HEADS if not head.extra))
EXTRA_TASKS = tuple(dict.fromkeys(head.task for head in HEADS if head.extra))
ALL_TASKS = TASKS + EXTRA_TASKS
BOX_TASKS = "boxes", "stationary", "forecast"

_TASK_OF = {head.name: head.task for head in HEADS}
_MEANINGS = (
    {each.name: each.meaning for each in HEADS}
    | {n: each.meaning for n, each in INPUTS.items()}
    | {
        IMAGE: "RGB pixels, 0 to 255",
        SPEED: "ego speed in m/s",
        CONTEXT: "image features, for the lift",
        BEV: "ground features, from the lift",
        SCENE: "the front camera's summary, for the planner",
    }
)


def heads_in(domain: Domain, extras: Collection[str] = ()) -> tuple[Head, ...]:
    return tuple(h for h in HEADS if h.domain == domain and (not h.extra or h.task in extras))


def tensor_name(kind: str, place: str) -> str:
    return f"{kind}.{place}"


def kind_of(tensor: str) -> str:
    return tensor.partition(".")[0]


def meaning_of(tensor: str) -> str:
    return _MEANINGS[kind_of(tensor)]


def is_output(tensor: str, tasks: Collection[str] = ALL_TASKS) -> bool:
    return _TASK_OF.get(kind_of(tensor)) in tasks

"""What one frame decodes to. Positions are in the ego frame: x forward, y left, in metres.

A task that had no labels in training is left out of the network, and its fields are None.
The lane map and each camera's outputs are decoded when they are first read.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from meteor2.runtime.verdict import Verdict
from meteor2.spec.grid import Grid


@dataclass(frozen=True)
class Box:
    label: str
    score: float
    xy_m: np.ndarray
    size_m: np.ndarray
    """Length, width, height."""
    yaw_rad: float
    stationary: float | None
    """The probability that it is parked or stopped."""
    forecasts_m: np.ndarray | None
    """[3 modes, 6 times, 2] positions, 0.5 to 3 s ahead."""
    forecast_scores: np.ndarray | None


@dataclass(frozen=True)
class Obstacle:
    """Something small that is no road user: a cone, a post, debris."""

    score: float
    xy_m: np.ndarray


@dataclass(frozen=True)
class ImageBox:
    label: str
    score: float
    corners_px: np.ndarray
    """Left, top, right, bottom, in the camera's own image."""


@dataclass(frozen=True)
class CameraOutputs:
    """Maps have one value per 8 x 8 input pixels; `View.to_camera` leads back to the image."""

    range_m: np.ndarray | None
    classes: np.ndarray | None
    boxes: list[ImageBox] | None


@dataclass(frozen=True)
class Raster:
    grid: Grid
    values: np.ndarray

    def take(self, cells: np.ndarray) -> np.ndarray:
        """The values of a [rows, columns] map at these cells, which are counted row by row."""
        return self.values.take(cells)


@dataclass(frozen=True)
class Plan:
    paths_m: np.ndarray
    """[3 modes, 6 times, 2] positions, 0.5 to 3 s ahead."""
    scores: np.ndarray
    mode: int
    """The command's mode, or with no command the likeliest."""
    steering_rad: float
    acceleration_mps2: float
    brake: float

    @property
    def path_m(self) -> np.ndarray:
        return self.paths_m[self.mode]


@dataclass(frozen=True)
class Perception:
    boxes: list[Box] | None
    lanes: Raster | None
    """Class ids; 0 where no camera sees."""
    risk: Raster | None
    """0 to 1; NaN where no camera sees."""
    light: str | None
    """None, like the plan, where no camera looks forward."""
    light_score: float
    plan: Plan | None
    """None without a speed, or with one that the network does not take."""
    cameras: Mapping[str, CameraOutputs]
    verdict: Verdict | None = None
    """The guardrail's, with the path to follow. None only where it was turned off."""
    occupancy: Raster | None = None
    """[rows, columns, 16 levels] indices into `classes.OCCUPANCY`; 255 where no camera sees."""
    flow: Raster | None = None
    """[rows, columns, 2] m/s over the ground; NaN where no camera sees."""
    obstacles: list[Obstacle] | None = None

    def to_dict(self) -> dict[str, Any]:
        """All but the maps, ready for JSON."""
        return {
            "boxes": self.boxes and [_plain(box) for box in self.boxes],
            "obstacles": self.obstacles and [_plain(each) for each in self.obstacles],
            "light": self.light,
            "light_score": round(self.light_score, 4),
            "plan": _plain(self.plan) if self.plan else None,
            "verdict": self.verdict.to_dict() if self.verdict else None,
            "image_boxes": {
                n: c.boxes and [_plain(box) for box in c.boxes] for n, c in self.cameras.items()
            },
        }

    def maps(self) -> dict[str, np.ndarray]:
        maps = {name: raster.values for name, raster in self.rasters().items()}
        for name, camera in self.cameras.items():
            own = {"range_m": camera.range_m, "classes": camera.classes}
            maps |= {f"{kind}.{name}": each for kind, each in own.items() if each is not None}
        return maps

    def rasters(self) -> dict[str, Raster]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Raster)}


def _plain(record: object) -> dict[str, Any]:
    return {
        key: value
        if value is None or isinstance(value, str | int)
        else np.asarray(value, float).round(4).tolist()
        for key, value in vars(record).items()
    }

"""The rules that read the lane map: the drivable area, and stop lines at a light."""

import cv2
import numpy as np

from meteor2.geometry.layout import Layout
from meteor2.runtime.guardrail.course import Course
from meteor2.runtime.guardrail.vehicle import Vehicle
from meteor2.runtime.perception import Raster
from meteor2.runtime.verdict import Outcome
from meteor2.spec.classes import LANES
from meteor2.spec.grid import Grid

UNSEEN = 255
OFF_ROAD = np.isin(
    np.arange(256), [LANES.index(n) for n in ("unlabelled", "sidewalk", "road_edge")]
)
"""By class id. Paint of every kind is road."""
_STOP_LINE, _LANE_LINE = LANES.index("stop_line"), LANES.index("lane_line")

_SIGHT_CELLS = 2
_ROAD_STEP_M = 0.25
_LINE_PROBES = np.linspace(-0.8, 0.8, 5)[:, None]
_LINE_SKEW_M = 1.0
_LINE_SEARCH_M = 30.0
_SURE_LIGHT = 0.5
_EASY_BRAKING_MPS2 = 2.0
_CREEP_MPS, _CREEP_M = 2.0, 1.0
_JUST_AHEAD = np.arange(1.0, 12.0, 0.5)[:, None] + 1j * np.arange(-6.0, 6.0, 0.15)


def seen_ground(layout: Layout) -> Raster:
    """Which cells of the lane map a camera sees, less a rim where they are half seen."""
    centres = layout.area.centres()
    coarse = layout.place(centres[::_SIGHT_CELLS, ::_SIGHT_CELLS])[0] >= 0
    seen = cv2.erode(coarse.view(np.uint8), np.ones((3, 3), np.uint8))
    seen = seen.repeat(_SIGHT_CELLS, 0).repeat(_SIGHT_CELLS, 1)
    return Raster(layout.area, seen[: centres.shape[0], : centres.shape[1]].astype(bool))


def cells_at(grid: Grid, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat index of the cell under each point, and whether there is one."""
    rows, columns = grid.shape
    index = (complex(grid.ahead_m, grid.side_m) - points) * (1 / grid.cell_m)
    row, column = np.floor(index.real), np.floor(index.imag)
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    return ((row * columns + column) * inside).astype(np.intp), inside


class Ground:
    """Class 0 is ground that is no road where a camera sees it, and unknown elsewhere."""

    def __init__(self, lanes: Raster, seen: Raster | None, vehicle: Vehicle) -> None:
        self._lanes, self._seen, self._vehicle = lanes, seen, vehicle

    def classes_at(self, points: np.ndarray) -> np.ndarray:
        index, known = cells_at(self._lanes.grid, points)
        classes = self._lanes.take(index)
        if self._seen is not None:
            same = self._seen.grid == self._lanes.grid
            index, covered = (index, known) if same else cells_at(self._seen.grid, points)
            known = known & ((classes > 0) | (covered & self._seen.take(index)))
        return np.where(known, classes, UNSEEN)

    def drivable(self, course: Course) -> Outcome:
        """Both axles must stay on the road, with a tolerance that grows as the map coarsens."""
        car = self._vehicle
        distance_m = np.arange(0.0, course.length_m, _ROAD_STEP_M)
        if len(distance_m) < 2:
            return Outcome("pass")
        points, heading = course.at(distance_m)
        # A pixel's footprint on the ground grows with the square of its range. Where the tolerance
        # passes half the car's width, the road may lie to either side of the path.
        wheel_m = np.maximum(car.width_m / 2 - 0.25 - 0.0015 * distance_m**2, -1.5)
        probes = np.array([[[0.0]], [[car.wheelbase_m]]]) + np.array([[1j], [0], [-1j]]) * wheel_m
        classes = self.classes_at(points + probes * heading)
        off, seen = OFF_ROAD.take(classes), np.flatnonzero((classes != UNSEEN).any(axis=(0, 1)))
        if not len(seen):
            if course.length_m > car.length_m:
                return Outcome("unchecked", "no camera sees the ground under the path")
            return Outcome("pass")
        if not off.any():
            return Outcome("pass")
        leaves = np.where(wheel_m > 0, off.any(axis=1), off.all(axis=1)).any(axis=0)
        edges = np.flatnonzero(np.r_[leaves, False] != np.r_[False, leaves]).tolist()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            from_m = start * _ROAD_STEP_M
            # A car that has a wheel on the kerb already may drive off it.
            returns = start <= seen[0] and end <= seen[-1] and not off[:, 1, start:end].any()
            if (end - start) * _ROAD_STEP_M >= 0.75 + 0.08 * from_m and not returns:
                return Outcome("veto", f"the path leaves the road after {from_m:.0f} m", from_m)
        return Outcome("pass")

    def light(self, course: Course, speed_mps: float, colour: str, score: float) -> Outcome:
        """The front bumper must not reach the first stop line along the path."""
        if colour not in ("red", "yellow"):
            return Outcome("pass")
        car, step_m = self._vehicle, self._lanes.grid.cell_m * 0.7
        distance_m = np.arange(0.0, max(course.length_m, _LINE_SEARCH_M), step_m)
        points, heading = course.at(distance_m)
        classes = self.classes_at(
            points + (car.front_m + 0.5j * car.width_m * _LINE_PROBES) * heading
        )
        line_m = _first_line_m(classes == _STOP_LINE, step_m)
        if line_m is not None:
            can_stop = speed_mps**2 <= 2 * _EASY_BRAKING_MPS2 * line_m
            if line_m >= course.length_m or (colour == "yellow" and not can_stop):
                return Outcome("pass")
            reason = f"{colour} light, and the path crosses the stop line {line_m:.0f} m ahead"
            return Outcome("veto", reason, round(line_m, 2))
        if colour == "yellow" or course.length_m <= _CREEP_M:
            return Outcome("pass")
        unseen = classes[len(_LINE_PROBES) // 2] == UNSEEN
        hidden = unseen[0] and not self._between_junctions()
        if hidden and speed_mps <= _CREEP_MPS and score >= _SURE_LIGHT:
            return Outcome("veto", "red light, and the stop line may be under the bonnet", 0.0)
        if hidden or unseen[unseen.argmin() : round(course.length_m / step_m)].any():
            return Outcome("unchecked", "red light, and no stop line in sight")
        return Outcome("pass")

    def _between_junctions(self) -> bool:
        """Lane lines end at a stop line, so where they run on just ahead, it is still to come."""
        painted = self.classes_at(_JUST_AHEAD + self._vehicle.front_m) == _LANE_LINE
        return bool(painted.any(axis=1).mean() >= 0.15)


def _first_line_m(painted: np.ndarray, step_m: float) -> float | None:
    """From [probes, steps]: where most probes first meet paint together. A speck is no line."""
    if not painted.any():
        return None
    window = np.ones((1, int(_LINE_SKEW_M / step_m) + 1), np.uint8)
    soon = cv2.dilate(painted.view(np.uint8), window, anchor=(0, 0))
    across = (soon.sum(axis=0) > len(painted) // 2) & painted.any(axis=0)
    return float(across.argmax() * step_m) if across.any() else None

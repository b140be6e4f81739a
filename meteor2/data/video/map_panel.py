"""The ground from above: lanes, risk, boxes with their forecasts, and the paths."""

import cv2
import numpy as np

from meteor2.data.rig_canvas import FAINT, INK, Colour
from meteor2.data.video import paint
from meteor2.geometry.layout import Layout
from meteor2.runtime.guardrail import Vehicle
from meteor2.runtime.guardrail.collision import POSSIBLE_MODE, SURE_BOX
from meteor2.runtime.guardrail.course import Course, as_complex, as_xy
from meteor2.runtime.guardrail.ground import cells_at
from meteor2.runtime.guardrail.statics import solid_voxels
from meteor2.runtime.perception import Box, Perception, Raster
from meteor2.spec.classes import COMMANDS, LANES

_LANES: dict[str, Colour] = {
    "road": (54, 62, 78), "sidewalk": (38, 47, 58), "crosswalk": (96, 106, 128),
    "lane_line": (196, 204, 218), "stop_line": INK, "road_edge": (104, 116, 138),
    "marking": (140, 150, 170), "parking": (46, 58, 80),
}  # fmt: skip
_LANE_COLOURS = paint.palette(LANES, _LANES, paint.CARD)
_STOP_LINE = LANES.index("stop_line")
_SOLID: Colour = (170, 160, 130)
_KEY_PX, _RING_M = 30, 10


class MapPanel:
    def __init__(self, layout: Layout, shape: tuple[int, int]) -> None:
        ahead_m, behind_m = (38.0, 22.0) if layout.area.behind_m else (48.0, 3.0)
        self._size = shape[1], shape[0] - _KEY_PX
        self._per_m = self._size[1] / (ahead_m + behind_m)
        self._origin = np.array([self._size[0] / 2, ahead_m * self._per_m])
        self._rings = np.zeros(self._size[::-1], np.uint8)
        self._ranges_m = np.arange(_RING_M, ahead_m, _RING_M)
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, 181))
        paint.trace(self._rings, self._pixels(np.outer(self._ranges_m, circle)), (22,) * 3)
        self._rings = cv2.merge([self._rings] * 3)

    def draw(self, panel: np.ndarray, perception: Perception, vehicle: Vehicle) -> None:
        picture = cv2.add(self._ground(perception, vehicle), self._rings)
        for range_m in self._ranges_m:
            at = self._size[0] - 8, self._origin[1] - range_m * self._per_m
            paint.text(picture, f"{range_m:g} m", at, FAINT, 0.38, align=1)
        path_m, colour = paint.followed(perception)
        if path_m is not None:
            left, right = self._pixels(paint.ribbon(path_m, vehicle))
            outline, opacity = np.r_[left, right[::-1]], np.zeros(picture.shape[:2], np.uint8)
            paint.fill(opacity, outline, 95)
            paint.trace(opacity, [outline], (230,) * 3)
            paint.tint(picture, opacity, colour)
        self._draw_boxes(picture, perception)
        self._draw_modes(picture, perception)
        middle_m = vehicle.length_m / 2 - vehicle.rear_m
        size_m = np.array([vehicle.length_m, vehicle.width_m])
        ego = Box("ego", 1.0, np.array([middle_m, 0.0]), size_m, 0.0, None, None, None)
        self._draw_body(picture, paint.footprints([ego])[0], INK, INK)
        panel[: self._size[1]] = picture
        self._draw_key(panel, perception)

    def _ground(self, perception: Perception, vehicle: Vehicle) -> np.ndarray:
        picture = np.full((*self._size[::-1], 3), paint.CARD, np.uint8)
        if lanes := perception.lanes:
            coloured = cv2.LUT(cv2.merge([lanes.values] * 3), _LANE_COLOURS[None])
            if perception.light in paint.LAMPS and (plan := perception.plan):
                _light_stop_line(coloured, lanes, Course(plan.path_m, vehicle), perception.light)
            picture = self._placed(lanes, cv2.GaussianBlur(coloured, (3, 3), 0.6), paint.CARD)
        if occupancy := perception.occupancy:
            opacity = (solid_voxels(occupancy.values) > 0) * np.uint8(150)
            paint.tint(picture, self._placed(occupancy, opacity, (0, 0, 0)), _SOLID)
        if risk := perception.risk:
            opacity = (np.nan_to_num(risk.values).clip(0, 1) * 60).astype(np.uint8)
            paint.tint(picture, self._placed(risk, opacity, (0, 0, 0)), paint.RED)
        return picture

    def _placed(self, raster: Raster, values: np.ndarray, outside: Colour) -> np.ndarray:
        grid = raster.grid
        first = self._pixels(
            np.array(complex(grid.ahead_m, grid.side_m) - grid.cell_m * (0.5 + 0.5j))
        )
        matrix = np.column_stack([np.eye(2) * grid.cell_m * self._per_m, first])
        return cv2.warpAffine(values, matrix, self._size, borderValue=outside)

    def _draw_boxes(self, picture: np.ndarray, perception: Perception) -> None:
        boxes = paint.coloured_boxes(perception)
        for box, own in boxes:
            if box.forecasts_m is None or box.forecast_scores is None:
                continue
            start = complex(*box.xy_m)
            for path_m, chance in zip(box.forecasts_m, box.forecast_scores.tolist(), strict=True):
                if chance >= POSSIBLE_MODE and abs(complex(*path_m[-1]) - start) > 1:
                    colour = paint.mixed(own, 0.35 + 0.55 * chance)
                    curve = self._pixels(paint.smooth(path_m, start))
                    paint.trace(picture, [curve], colour)
                    for at in curve[12::12] if chance == box.forecast_scores.max() else ():
                        paint.dot(picture, at, 2, colour)
        outlines = paint.footprints([box for box, _ in boxes])
        for (box, own), corners in zip(boxes, outlines, strict=True):
            colour = paint.mixed(own, 1 if box.score >= SURE_BOX else 0.55)
            if box.size_m[0] * self._per_m < 9:
                paint.dot(picture, self._pixels(corners.mean()), 4.5, colour)
            else:
                parked = (box.stationary or 0) >= 0.5
                self._draw_body(
                    picture, corners, paint.mixed(colour, 0.3 if parked else 0.75), colour
                )

    def _draw_body(
        self, picture: np.ndarray, corners: np.ndarray, body: Colour, rim: Colour
    ) -> None:
        """With a windscreen, which shows the way that it faces."""
        outline = self._pixels(corners)
        paint.fill(picture, outline, body)
        paint.trace(picture, [outline[[0, 1, 2, 3, 0]]], rim)
        screen = (
            np.array([[62, 13, 4, 21], [13, 62, 21, 4], [12, 46, 34, 8], [46, 12, 8, 34]]) / 100
        )
        paint.fill(picture, screen @ outline, paint.mixed(body, 0.3))

    def _draw_modes(self, picture: np.ndarray, perception: Perception) -> None:
        if plan := perception.plan:
            chosen = _chosen(perception)
            for mode in sorted(range(len(COMMANDS)), key=lambda mode: mode == chosen):
                colour = paint.mixed(paint.MODE_COLOURS[mode], 1.0 if mode == chosen else 0.75)
                paint.trace(picture, [self._pixels(paint.smooth(plan.paths_m[mode]))], colour)
                for at in self._pixels(as_complex(plan.paths_m[mode])):
                    paint.dot(picture, at, 2.6 if mode == chosen else 1.6, colour)

    def _draw_key(self, panel: np.ndarray, perception: Perception) -> None:
        y, plan = self._size[1] + _KEY_PX // 2, perception.plan
        if plan is None:
            paint.text(panel, "no plan", (14, y), FAINT, 0.44)
            return
        for mode, name in enumerate(COMMANDS):
            x, chosen = 18 + (0, 130, 238)[mode], mode == _chosen(perception)
            paint.dot(panel, (x, y), 4, paint.MODE_COLOURS[mode])
            words = f"{name} {plan.scores[mode]:.0%}"
            paint.text(panel, words, (x + 11, y), INK if chosen else FAINT, 0.44)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return self._origin - as_xy(points)[..., ::-1] * self._per_m


def _light_stop_line(coloured: np.ndarray, lanes: Raster, course: Course, light: str) -> None:
    """Give the first stop line on the course its light's colour."""
    index, inside = cells_at(lanes.grid, course.at(np.arange(0, 50, lanes.grid.cell_m / 2))[0])
    if len(crossed := index[inside & (lanes.take(index) == _STOP_LINE)]):
        row, column = divmod(int(crossed[0]), lanes.values.shape[1])
        cv2.floodFill(coloured, None, (column, row), paint.LAMPS[light], flags=8)


def _chosen(perception: Perception) -> int | None:
    if perception.verdict:
        return perception.verdict.mode
    return perception.plan.mode if perception.plan else None

"""What lies flat on the ground. The pictures and the map are both made from it."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from meteor2.simulator.line import Line
from meteor2.simulator.route import (
    BAY_M,
    CORNER_RADIUS_M,
    CROSSWALK_M,
    SIDEWALK_M,
    STOP_LINE_M,
    Junction,
    Route,
)

PAINT_M, CURB_M, STOP_PAINT_M = 0.25, 0.3, 0.6
ARROW_M = ((14, 9.3), (0, 0)), ((10.8, 9), (-0.6, 0)), ((10.8, 9), (0.6, 0))
"""The ends of an arrow's strokes: how far before the stop line, and right of the lane's middle."""


@dataclass(frozen=True)
class Stroke:
    """A Lanelet2 linestring. Those with a width are painted."""

    xy_m: np.ndarray
    type: str = "virtual"
    subtype: str = ""
    width_m: float = 0.0


@dataclass(frozen=True)
class Area:
    """A Lanelet2 lanelet, or a parking area. Both bounds have the same number of points."""

    subtype: str
    left: Stroke
    right: Stroke
    turn: str = ""
    junction: int | None = None
    """The junction whose lights rule this lane."""

    @property
    def outline_m(self) -> np.ndarray:
        return np.concatenate([self.left.xy_m, self.right.xy_m[::-1]])


@dataclass
class Streets:
    areas: list[Area] = field(default_factory=list)
    strokes: list[Stroke] = field(default_factory=list)
    """Those that bound no area."""
    stop_lines: dict[int, Stroke] = field(default_factory=dict)
    """The route's own, by junction."""


@dataclass(frozen=True)
class _Side:
    """The half of a street on which traffic runs with (1) or against (-1) its line."""

    line: Line
    way: int

    def points(self, s: np.ndarray, right_m: np.ndarray | float) -> np.ndarray:
        return self.line.poses(s, -self.way * np.asarray(right_m))[..., :2]

    def along(self, start: float, end: float, *right_m: float) -> np.ndarray:
        """[offsets, points, 2], in the direction of travel."""
        return self.points(self.line.knots(start, end)[:: self.way], np.array(right_m)[:, None])


def lay_streets(route: Route) -> Streets:
    streets = Streets()
    stretches = route.stretches()
    for number, (start, end) in enumerate(stretches):
        for way in (1, -1):
            side = _Side(route.line, way)
            bays = sorted((a, b) for a, b, at in route.bays if at == -way and start < a < end)
            meets = (number > 0, number < len(stretches) - 1)
            ruled_by = number if way > 0 and meets[1] else None
            _lanes(streets, route, side, (start, end), meets, ruled_by)
            _sidewalk(streets, route, side, start, end, bays)
    for s in route.crosswalks:
        _crosswalk(streets, route, route.line, s)
    for junction in route.junctions:
        _junction(streets, route, junction)
        for line in route.side_streets(junction):
            for side in (_Side(line, 1), _Side(line, -1)):
                _lanes(streets, route, side, (0.0, line.length_m), (True, False), None)
                _sidewalk(streets, route, side, 0.0, line.length_m, [])
    return streets


def _bounds(route: Route) -> list[float]:
    return [*(lane * route.lane_m for lane in range(route.lanes)), route.half_width_m]


def _lanes(
    streets: Streets,
    route: Route,
    side: _Side,
    span: tuple[float, float],
    meets: tuple[bool, bool],
    junction: int | None,
) -> None:
    """Lines are painted up to the stop line at each end that `meets` a junction."""
    start, end = span[0] + STOP_LINE_M * meets[0], span[1] - STOP_LINE_M * meets[1]
    centre, *dividers, edge = side.along(start, end, *_bounds(route))
    strokes = [
        Stroke(centre, "line_thin", "solid", PAINT_M),
        *(Stroke(each, "line_thin", "dashed", PAINT_M) for each in dividers),
        Stroke(edge),
    ]
    streets.areas += [
        Area("road", strokes[n], strokes[n + 1], junction=junction) for n in range(route.lanes)
    ]
    for low, high in ((span[0], start), (end, span[1])):
        if high > low:
            _unpainted(streets, side.along(low, high, *_bounds(route)))
    if not meets[side.way > 0]:
        return
    stop = end if side.way > 0 else start
    across = side.points(np.array([stop, stop]), np.array([0.0, route.half_width_m]))
    streets.strokes.append(Stroke(across, "stop_line", "solid", STOP_PAINT_M))
    if junction is not None:
        streets.stop_lines[junction] = streets.strokes[-1]
    for lane in range(route.lanes):
        for back_m, right_m in ARROW_M:
            s = stop - side.way * np.array(back_m)
            xy_m = side.points(s, np.array(right_m) - route.lane_d(lane))
            streets.strokes.append(Stroke(xy_m, "arrow", "straight", 0.3))


def _unpainted(streets: Streets, bounds: np.ndarray, turn: str = "") -> None:
    strokes = [Stroke(each) for each in bounds]
    streets.areas += [Area("road", left, right, turn) for left, right in pairwise(strokes)]


def _sidewalk(
    streets: Streets,
    route: Route,
    side: _Side,
    start: float,
    end: float,
    bays: list[tuple[float, float]],
) -> None:
    edge_m = route.half_width_m
    cuts = [start, *(s for bay in bays for s in bay), end]
    curbs = []
    for number in range(len(cuts) - 1):
        offsets_m = edge_m, edge_m + BAY_M * (number % 2), edge_m + SIDEWALK_M
        edge, curb, back = side.along(cuts[number], cuts[number + 1], *offsets_m)
        streets.areas.append(Area("walkway", Stroke(curb), Stroke(back)))
        if number % 2:
            streets.areas.append(Area("parking", Stroke(edge), Stroke(curb)))
        curbs.append(curb)
    streets.strokes.append(Stroke(np.concatenate(curbs[:: side.way]), "road_border", "", CURB_M))


def _crosswalk(streets: Streets, route: Route, line: Line, s: float) -> None:
    ends = np.array([[-0.5], [0.5]]) * CROSSWALK_M + s
    left, right = line.poses(ends, np.array([-1, 1]) * route.half_width_m)[..., :2]
    streets.areas.append(Area("crosswalk", Stroke(left), Stroke(right)))


def _junction(streets: Streets, route: Route, junction: Junction) -> None:
    mouth_m, bounds = route.mouth_m, _bounds(route)
    for quarter in range(4):
        arm = route.arm(junction, quarter)
        _crosswalk(streets, route, arm, CROSSWALK_M / 2 + 0.2)
        x, y, outwards = arm.poses(0.0)
        for turn, name in ((0, "straight"), (1, "left"), (-1, "right")):
            if turn > 0 and (quarter, junction.turn) not in ((2, 1), (3, -1)):
                continue  # Nobody drives the other left turns, and they pave nothing more.
            length_m = mouth_m * (math.pi / 2 if turn else 2)
            side = _Side(Line((x, y), outwards + math.pi).extend(length_m, turn / mouth_m), 1)
            _unpainted(streets, side.along(0.0, length_m, *bounds), name)
            if turn < 0:
                curb_m = mouth_m - CORNER_RADIUS_M
                curb, back = side.along(0.0, length_m, curb_m, curb_m + SIDEWALK_M)
                border = Stroke(curb, "road_border", "", CURB_M)
                streets.areas.append(Area("walkway", border, Stroke(back)))

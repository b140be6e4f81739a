"""What a driver did wrong, judged from the world itself."""

import math
from dataclasses import dataclass

import numpy as np
import shapely

from meteor2.simulator.ego import CAR, FRONT_M, REAR_M, Ego
from meteor2.simulator.route import START_M, STOP_LINE_M
from meteor2.simulator.shapes import CATEGORIES
from meteor2.simulator.streets import Streets
from meteor2.simulator.world import World

INFRACTIONS = ("pedestrian", "vehicle", "static", "red_light", "off_road", "wrong_side")
"""The first three are collisions."""

_VEHICLES = ("car", "truck", "bus", "bicycle", "motorcycle")
_HEADROOM_M, _TRUNK_M = 1.6, 0.4
_OFF_ROUTE_M = 6.0
_BLOCKED_S, _BLOCKED_M = 20.0, 2.0
_SLOWEST_MPS, _WAITING_S = 2.0, 30.0
_CORNERS = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) / 2
_BODY_M = _CORNERS * (CAR.length_m, CAR.width_m) + ((FRONT_M - REAR_M) / 2, 0)
_WHEELS_M = _CORNERS * (CAR.wheelbase_m, CAR.width_m - 0.2) + (CAR.wheelbase_m / 2, 0)


@dataclass(frozen=True)
class Infraction:
    kind: str
    time_s: float


def footprints(things: np.ndarray) -> np.ndarray:
    """[n, 4, 2] corners on the ground. A tree's is its trunk's."""
    is_tree = np.array(CATEGORIES)[things["shape"]] == "vegetation"
    local = _CORNERS * np.where(is_tree[:, None], _TRUNK_M, things["size_m"][:, :2])[:, None]
    turned = (local[..., 0] + 1j * local[..., 1]) * np.exp(1j * things["yaw_rad"])[:, None]
    return things["xyz_m"][:, None, :2] + np.stack([turned.real, turned.imag], axis=-1)


def contacts(poses: np.ndarray, things: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each overlap of the car, at [k, 3] poses, with the [k, n] things of then."""
    at, facing = poses[:, :1] + 1j * poses[:, 1:2], np.exp(1j * poses[:, 2:])
    xyz_m, size_m = things["xyz_m"], things["size_m"]
    offset = (xyz_m[..., 0] + 1j * xyz_m[..., 1] - at) / facing - _BODY_M[:, 0].mean()
    reach_m = np.hypot(size_m[..., 0], size_m[..., 1]) / 2
    close = np.abs(offset.real) < reach_m + CAR.length_m / 2
    close &= np.abs(offset.imag) < reach_m + CAR.width_m / 2
    moment, thing = np.nonzero(close & (xyz_m[..., 2] < _HEADROOM_M))
    if not len(moment):
        return moment, thing
    body = at[moment] + facing[moment] * (_BODY_M[:, 0] + 1j * _BODY_M[:, 1])
    bodies = shapely.polygons(np.stack([body.real, body.imag], axis=-1))
    touching = shapely.intersects(bodies, shapely.polygons(footprints(things[moment, thing])))
    return moment[touching], thing[touching]


def touched(ego: Ego, things: np.ndarray) -> list[int]:
    return contacts(ego.pose[None], things[None])[1].tolist()


def kind_of(thing: np.void) -> str:
    category = CATEGORIES[thing["shape"]]
    return (
        "vehicle" if category in _VEHICLES else category if category == "pedestrian" else "static"
    )


class Roadway:
    """Where wheels may be: lanes, junctions and parking bays."""

    def __init__(self, streets: Streets) -> None:
        paved = (area for area in streets.areas if area.subtype in ("road", "parking"))
        polygons = [shapely.Polygon(area.outline_m) for area in paved]
        # The buffer closes the hairline cracks between lanelets.
        grown = shapely.buffer(polygons, 0.02, join_style="mitre")
        self.outline = shapely.union_all(grown)
        shapely.prepare(self.outline)

    def holds(self, ego: Ego) -> bool:
        return bool(shapely.contains_xy(self.outline, *ego.to_world(_WHEELS_M).T).all())


def in_junction(world: World, s: float) -> bool:
    return any(j.stop_line < s < j.exit + STOP_LINE_M for j in world.route.junctions)


def on_wrong_side(world: World) -> bool:
    """The middle of the car is over the centre line."""
    s, d = world.route.line.locate(world.ego.to_world(_BODY_M.mean(axis=0)), world.s)
    return d > 0 and not in_junction(world, s)


def red_lines_ahead(world: World) -> set[int]:
    """The signals that are red, and whose stop lines the front bumper has not reached."""
    ahead = ((n, signal) for n, signal in enumerate(world.signals) if signal.colour == "red")
    return {n for n, signal in ahead if world.gap_to(signal.junction.stop_line) > 0}


def ran_red(before: set[int], world: World) -> bool:
    return any(world.signals[n].colour == "red" for n in before - red_lines_ahead(world))


class Referee:
    """Call `watch` after each step. A car drives on through what it hits, which counts once."""

    def __init__(self, world: World, roadway: Roadway) -> None:
        self.infractions: list[Infraction] = []
        self.ending: str | None = None
        """`finished`, `off_route`, `blocked` or `timed_out`."""
        self.completion = 0.0
        self.astray = 0.0
        """The share of the route that was driven off the road or on its wrong side."""
        self.scene = world.ego, world.things()
        self._roadway, self._red = roadway, red_lines_ahead(world)
        self._hit: set[int] = set()
        self._ongoing: set[str] = set()
        self._moved_at = world.time_s, world.s

    def watch(self, world: World) -> None:
        ego, route, things = world.ego, world.route, world.things()
        hits = set(touched(ego, things)) - self._hit
        states = {"off_road": not self._roadway.holds(ego), "wrong_side": on_wrong_side(world)}
        ongoing = {kind for kind, holds in states.items() if holds}
        kinds = [kind_of(things[n]) for n in sorted(hits)] + sorted(ongoing - self._ongoing)
        kinds += ["red_light"] * ran_red(self._red, world)
        if not self.infractions:
            self.scene = ego, things
        self.infractions += [Infraction(kind, world.time_s) for kind in kinds]
        self._hit, self._ongoing, self._red = self._hit | hits, ongoing, red_lines_ahead(world)

        length_m = route.goal - START_M
        completion = max(self.completion, min((world.s - START_M) / length_m, 1.0))
        self.astray += (completion - self.completion) * bool(ongoing)
        self.completion = completion
        if world.s > self._moved_at[1] + _BLOCKED_M:
            self._moved_at = world.time_s, world.s
        turned_round = math.cos(ego.yaw_rad - route.line.heading(world.s)) < 0
        if abs(world.d - route.ego_d) > _OFF_ROUTE_M or turned_round:
            self.ending = "off_route"
        elif world.s >= route.goal:
            self.ending = "finished"
        elif world.time_s > self._moved_at[0] + _BLOCKED_S:
            self.ending = "blocked"
        elif world.time_s > length_m / _SLOWEST_MPS + _WAITING_S:
            self.ending = "timed_out"

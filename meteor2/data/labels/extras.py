"""A scene's optional labels and inputs. Each frame's are a second record in the cache."""

from collections.abc import Collection, Iterable
from dataclasses import astuple, replace
from functools import lru_cache

import numpy as np

from meteor2.data.ego_track import EgoTrack
from meteor2.data.labels import store
from meteor2.data.labels.agents import Tracks
from meteor2.data.labels.categories import Category
from meteor2.data.labels.hits import Solids, classify
from meteor2.data.labels.inputs import FrameInputs, SceneInputs
from meteor2.data.labels.lidar import seen_points
from meteor2.data.labels.occupancy import OccupancySurvey
from meteor2.data.labels.raster import lane_grid
from meteor2.data.labels.record import IGNORED, Labels, Obstacles
from meteor2.data.labels.route import ROAD_GRID
from meteor2.data.labels.scans import Scan
from meteor2.data.tables import Tables
from meteor2.geometry.rig import Rig
from meteor2.runtime.occupancy import occupancy_grid
from meteor2.runtime.perception import Raster
from meteor2.spec import classes
from meteor2.spec.errors import choose
from meteor2.spec.grid import Grid
from meteor2.spec.heads import EXTRA_TASKS, VOXEL_LEVELS
from meteor2.spec.inputs import INPUTS

VERSION = 4
"""As `store.VERSION`, for these records alone."""
EXTRAS = (*EXTRA_TASKS, *INPUTS)
STORED = frozenset(EXTRAS) - {"flow"}
"""The flow follows from the agents."""
_OBSTACLE = classes.OCCUPANCY.index("obstacle")


def checked_extras(names: str | Iterable[str]) -> frozenset[str]:
    """Text is a list with commas. `all` stands for every one."""
    listed = names.split(",") if isinstance(names, str) else names
    chosen = frozenset(choose("extra", name, (*EXTRAS, "all")) for name in listed if name.strip())
    return frozenset(EXTRAS) if "all" in chosen else chosen


class SceneExtras:
    """`observe` every frame, and then take each one's `record`."""

    def __init__(
        self,
        wanted: Collection[str],
        tables: Tables,
        ego: EgoTrack,
        rig: Rig,
        categories: dict[str, Category] | None,
        inputs: SceneInputs,
    ) -> None:
        """`categories` is None where the scene has no tracks."""
        self._ego, self._rig, self._inputs = ego, rig, inputs
        self.found: set[str] = set()
        """The tasks and inputs that some record has."""
        self._survey, self._tracks, self._has_obstacles = None, None, False
        if "occupancy" in wanted:
            self._survey = OccupancySurvey(ego, occupancy_grid(lane_grid(rig)))
        if categories is not None and ("occupancy" in wanted or "obstacles" in wanted):
            kinds = list(categories.values())
            self._tracks = Tracks(tables, categories, ego.start_us, kinds.index)
            self._is_obstacle = np.array([kind.is_obstacle for kind in kinds], bool)
            self._classes = np.array([kind.occupancy or _OBSTACLE for kind in kinds], np.uint8)
            annotated = any(kind.is_obstacle for kind in self._tracks.categories)
            self._has_obstacles = "obstacles" in wanted and (annotated or tables.simulated)
        self._obstacles: dict[str, Obstacles] = {}

    def observe(
        self,
        sample: str,
        pose: int,
        labels: Labels,
        clouds: list[tuple[Scan, np.ndarray]],
        poses: dict[str, int],
    ) -> None:
        """`clouds` are in the world, and `poses` are the cameras' own."""
        ego, solids = self._ego, None
        if self._tracks:
            boxes = self._tracks.agents(sample, ego, pose, self._rig)
            small = self._is_obstacle[boxes.label]
            if self._has_obstacles:
                self._obstacles[sample] = Obstacles(boxes.xy_m[small], boxes.visible[small])
            settled = self._tracks.settled(sample, ego, pose)
            solids = Solids(replace(boxes, label=self._classes[boxes.label]), settled)
        if not (self._survey and clouds):
            return
        world_m, counts = np.concatenate([c for _, c in clouds]), [len(c) for _, c in clouds]
        scans = [scan for scan, _ in clouds]
        origins_m = np.repeat([ego.to_world(s.pose, s.origin_m) for s in scans], counts, axis=0)
        unknown = np.isnan(origins_m[:, 0])
        masked = np.full(len(world_m), IGNORED, np.uint8)
        for camera in self._rig.cameras:
            mask, own = labels.cameras[camera.name].segmentation, poses[camera.name]
            if mask is None and not unknown.any():
                continue
            index, cell, _ = seen_points(camera, ego.to_ego(own, world_m))
            # Space is as free between a point and a camera that sees it.
            origins_m[index[unknown[index]]] = ego.to_world(own, np.array(camera.position_m))
            if mask is not None:
                seen = mask.ravel()[cell]
                masked[index] = np.where(seen == IGNORED, masked[index], seen)
        early_s = np.repeat([ego.times_s[pose] - ego.times_s[s.pose] for s in scans], counts)
        hits = classify(ego.to_ego(pose, world_m), masked, solids, labels.lanes, early_s)
        self._survey.add(pose, hits, ego.to_ego(pose, origins_m), solids)

    def record(self, sample: str, pose: int) -> bytes:
        inputs, obstacles = self._inputs.at(sample, pose), self._obstacles.get(sample)
        occupancy = self._survey.draw(pose) if self._survey else None
        self.found |= inputs.present | ({"obstacles"} if obstacles else set())
        arrays = {"route_m": inputs.route_m, "history_m": inputs.history_m}
        arrays |= vars(obstacles) if obstacles else {}
        if occupancy:
            self.found.add("occupancy")
            values = occupancy.values.ravel()
            hit = np.flatnonzero((values != 0) & (values != IGNORED)).astype(np.uint32)
            arrays |= {"free": np.packbits(values == 0), "hit": hit, "classes": values[hit]}
        header = {"scans": inputs.scans, "grid": occupancy and astuple(occupancy.grid)}
        return store.pack(header, arrays, {"road": inputs.road.values if inputs.road else None})


def with_extras(labels: Labels, record: bytearray, wanted: Collection[str]) -> Labels:
    header, arrays = store.unpack(record, maps=False)
    occupancy = obstacles = None
    if header["grid"] and "occupancy" in wanted:
        grid, values = _grid(*header["grid"]), np.unpackbits(arrays["free"]) - np.uint8(1)
        values[arrays["hit"]] = arrays["classes"]
        occupancy = Raster(grid, values.reshape(*grid.shape, VOXEL_LEVELS))
    if "xy_m" in arrays and "obstacles" in wanted:
        obstacles = Obstacles(arrays["xy_m"], arrays["visible"])
    return replace(labels, occupancy=occupancy, obstacles=obstacles)


def stored_inputs(record: bytearray) -> FrameInputs:
    header, arrays = store.unpack(record)
    road = Raster(ROAD_GRID, arrays["road"]) if "road" in arrays else None
    return FrameInputs(header["scans"], road, arrays.get("route_m"), arrays.get("history_m"))


_grid = lru_cache(maxsize=8)(Grid)

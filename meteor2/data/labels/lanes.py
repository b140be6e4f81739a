"""Lane classes on the ground, from a Lanelet2 map or a nuScenes mask."""

import io
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from meteor2.data.labels import pruning, store
from meteor2.data.labels.lanelet_map import LaneletMap
from meteor2.data.labels.raster import Drawing, may_be, world_from_cells
from meteor2.data.labels.record import IGNORED
from meteor2.runtime.atomic import locked
from meteor2.spec import classes
from meteor2.spec.errors import InputError
from meteor2.spec.grid import Grid

REACH_M = 100.0
"""Past the furthest corner of any lane grid."""
_ROAD = classes.LANES.index("road")
_AT_THE_CAR = Grid(1.0, 1.0, 1.0, 1.0)
# A real map covers its own route. Further from it than this, there may be roads that it lacks.
_SURVEYED_M = 6.0
# What lies this far above or below the car's own road, beyond any slope, is on another level.
_LEVEL_M, _MAX_SLOPE = 3.5, 0.1
_MASK_PIXEL_M = 0.1


class Lanes(ABC):
    may_be: np.ndarray | None = None
    """See `Labels.lanes_may_be`."""
    _share_on_road = 0.5

    @abstractmethod
    def draw(self, pose: np.ndarray, height_m: float, grid: Grid) -> np.ndarray:
        """Class ids around a world x, y and yaw."""

    def holds(self, poses: np.ndarray, heights_m: np.ndarray) -> bool:
        """Whether the car is mostly on this map's roads, as it is not on another frame's map."""
        some = slice(None, None, max(1, len(poses) // 10))
        under = map(self.draw, poses[some], heights_m[some], [_AT_THE_CAR] * len(poses))
        on_road = [((cells != 0) & (cells != IGNORED)).any() for cells in under]
        return bool(np.mean(on_road) >= self._share_on_road)


class MappedLanes(Lanes):
    """`whole` says that the map leaves nothing out, as only a simulator's does."""

    def __init__(self, lanelets: LaneletMap, route_m: np.ndarray, whole: bool) -> None:
        low, high = route_m[:, :2].min(axis=0) - REACH_M, route_m[:, :2].max(axis=0) + REACH_M
        self._whole, self._shapes = whole, []
        if lanelets.shapes:
            points = np.concatenate([corners for _, corners in lanelets.shapes])[:, :2]
            starts = np.cumsum([0, *(len(corners) for _, corners in lanelets.shapes[:-1])])
            near = (np.maximum.reduceat(points, starts) > low).all(axis=1)
            near &= (np.minimum.reduceat(points, starts) < high).all(axis=1)
            self._shapes = [lanelets.shapes[number] for number in np.flatnonzero(near)]
        if not self._shapes:
            return
        self._drawing = Drawing.of([(name, corners[:, :2]) for name, corners in self._shapes])
        self._heights_m = np.concatenate([corners[:, 2] for _, corners in self._shapes])
        self._counts = np.array([len(corners) for _, corners in self._shapes])
        self._layered = np.ptp(self._heights_m) > _LEVEL_M
        drawn = {name for name, _ in lanelets.shapes}
        if not whole and (lacking := [name for name in classes.LANES[2:] if name not in drawn]):
            self.may_be = may_be(
                unlabelled=" ".join({"sidewalk", "parking", "road_edge"}.intersection(lacking)),
                road=" ".join(set(lacking) - {"sidewalk", "parking"}),
            )

    def draw(self, pose: np.ndarray, height_m: float, grid: Grid) -> np.ndarray:
        if not self._shapes:
            return np.full(grid.shape, IGNORED, np.uint8)
        drawing = self._level_with(pose, height_m) if self._layered else self._drawing
        values = drawing.draw(pose, grid)
        if not self._whole:
            cells = cv2.distanceTransform((values == 0).view(np.uint8), cv2.DIST_L2, 3)
            values[cells * grid.cell_m > _SURVEYED_M] = IGNORED
        return values

    def _level_with(self, pose: np.ndarray, height_m: float) -> Drawing:
        """Without the bridges above the car and the roads below it."""
        whole = self._drawing
        range_m = np.hypot(*(whole.points_m - pose[:2]).T)
        above_m = self._heights_m - height_m
        # Maps and poses may differ in their zero of height.
        close = above_m[range_m < range_m.min() + 30]
        above_m -= close[np.abs(close).argmin()]
        level = np.abs(above_m) < _LEVEL_M + _MAX_SLOPE * np.maximum(range_m - 20, 0)
        # A shape is judged by its nearest corner: its far end has the slope's allowance.
        starts = np.cumsum(self._counts) - self._counts
        nearest = range_m == np.repeat(np.minimum.reduceat(range_m, starts), self._counts)
        kept = np.repeat(np.logical_or.reduceat(level & nearest, starts), self._counts)
        return Drawing(whole.points_m, whole.following, whole.weight * kept)


class MaskedLanes(Lanes):
    """nuScenes' picture of roads and sidewalks alike, with the world's origin at bottom left."""

    may_be = may_be(
        unlabelled="road_edge",
        road="sidewalk crosswalk lane_line stop_line road_edge marking parking",
    )
    # A mask covers its whole town, and another town's may lie under part of a route by chance.
    _share_on_road = 0.9

    def __init__(self, path: Path, cache: Path) -> None:
        """A mask takes 0.6 GB as a picture, so one process packs it to bits that all then share."""
        entry = cache / f"mask-{store.digest((path.resolve(), store.fingerprint(path)))}"
        packed = entry / "mask.npy"
        with locked(entry):
            try:
                self._bits = np.load(packed, mmap_mode="r")
            except (FileNotFoundError, ValueError, EOFError):
                pruning.clear(entry)
                store.write(packed, _packed_mask(path))
                self._bits = np.load(packed, mmap_mode="r")
            pruning.mark_used(entry)

    def draw(self, pose: np.ndarray, height_m: float, grid: Grid) -> np.ndarray:
        to_pixels = np.diag([1, -1]) @ world_from_cells(pose, grid) / _MASK_PIXEL_M
        to_pixels[1, 2] += len(self._bits)
        rows, columns = grid.shape
        corners = to_pixels @ [[0, columns, 0, columns], [0, 0, rows, rows], [1, 1, 1, 1]]
        left, top = np.maximum(corners.min(axis=1) - 1, 0).astype(int)
        right, bottom = np.maximum(corners.max(axis=1) + 9, 0).astype(int)
        crop = np.unpackbits(self._bits[top:bottom, left // 8 : right // 8], axis=1) * _ROAD
        if not crop.size:
            return np.full(grid.shape, IGNORED, np.uint8)
        to_pixels[:, 2] -= (left // 8 * 8, top)
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(crop, to_pixels, (columns, rows), flags=flags, borderValue=IGNORED)


def _packed_mask(path: Path) -> bytes:
    mask = None
    with suppress(cv2.error):
        mask = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if mask is None:
        raise InputError(f"{path}: the map's mask is corrupt, cut short or too large")
    file = io.BytesIO()
    np.save(file, np.packbits(mask.view(np.uint8), axis=1))
    return file.getvalue()

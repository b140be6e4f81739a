"""From each sheet's lane logits to one map of classes on a Cartesian grid.

The logits are interpolated before the best is taken. A far cell is metres deep, and this puts a
border where the network means it, between two cells.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from meteor2.geometry.layout import Layout
from meteor2.runtime.logits import best_plane, planes_of
from meteor2.runtime.perception import Raster
from meteor2.spec.heads import LANE_SUBDIVISION

# OpenCV remaps pictures, so a list of points is folded into rows. They are a whole number of SIMD
# vectors long, so that a point rounds the same wherever it stands in the list.
_FOLD = 256
# So many points' logits stay in the cache.
_AT_ONCE = 64 * _FOLD
# OpenCV interpolates this many channels in the time of one.
_CHANNELS = 4


class LaneMap:
    """For each cell of the grid, row by row: the sheet that speaks for it, and where on that."""

    def __init__(self, layout: Layout) -> None:
        owner, index = layout.place(layout.area.centres().reshape(-1, 2), LANE_SUBDIVISION)
        self.grid, self.owner = layout.area, owner.astype(np.int8)
        self.uv = np.ascontiguousarray(index.T[::-1], np.float32)
        self.sheets = range(len(layout.sheets))

    def by_sheet(self, cells: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """A sheet, which of these cells are its own, and their folded [2, rows, columns] u, v."""
        owner, parts = self.owner.take(cells), []
        for sheet in self.sheets:
            owned = np.flatnonzero(owner == sheet)
            for start in range(0, len(owned), _AT_ONCE):
                which = owned[start : start + _AT_ONCE]
                padded = np.zeros(-(-len(which) // _FOLD) * _FOLD, np.intp)
                padded[: len(which)] = cells[which]
                parts.append((sheet, which, self.uv.take(padded.reshape(-1, _FOLD), axis=1)))
        return parts

    @cached_property
    def whole(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        return self.by_sheet(np.arange(len(self.owner)))


class Lanes(Raster):
    """Class ids, worked out only where they are read. Unseen ground is 0.

    `logits` are each sheet's [rows, columns, classes], on any scale.
    """

    _map: LaneMap
    _logits: Sequence[np.ndarray]
    _pictures: dict[int, dict[int, np.ndarray]]

    def __init__(self, lane_map: LaneMap, logits: Sequence[np.ndarray]) -> None:
        vars(self).update(grid=lane_map.grid, _map=lane_map, _logits=logits, _pictures={})

    @cached_property
    def values(self) -> np.ndarray:
        return self._classes(self._map.whole, len(self._map.owner)).reshape(self.grid.shape)

    def take(self, cells: np.ndarray) -> np.ndarray:
        if "values" in vars(self):
            return super().take(cells)
        return self._classes(self._map.by_sheet(cells.ravel()), cells.size).reshape(cells.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Raster, (self.grid, self.values)

    def _classes(self, parts: list[tuple[int, np.ndarray, np.ndarray]], count: int) -> np.ndarray:
        ids = np.zeros(count, np.uint8)
        for sheet, which, (u, v) in parts:
            found = np.empty((self._logits[sheet].shape[2], u.size), np.float32)
            for first, picture in self._pictures_of(sheet).items():
                values = cv2.remap(picture, u, v, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
                cv2.transpose(values.reshape(u.size, -1), found[first : first + _CHANNELS])
            ids[which] = best_plane(found)[: len(which)]
        return ids

    def _pictures_of(self, sheet: int) -> dict[int, np.ndarray]:
        """The logits a few classes at a time, by the first of them."""
        if sheet not in self._pictures:
            planes = list(planes_of(self._logits[sheet]))
            # In whole int8 steps a thin class would often tie with the road, and lose.
            self._pictures[sheet] = {
                first: cv2.merge(planes[first : first + _CHANNELS]).astype(np.float32, copy=False)
                for first in range(0, len(planes), _CHANNELS)
            }
        return self._pictures[sheet]

"""The optional ground heads, decoded: occupancy, its flow, and unknown obstacles."""

from functools import cached_property

import numpy as np

from meteor2.geometry.layout import Layout
from meteor2.runtime.box_decode import MAX_BOXES, MAX_PEAKS, Tensors, turned
from meteor2.runtime.logits import best_plane, planes_of
from meteor2.runtime.peaks import GroundCells, first_of_each, peaks
from meteor2.runtime.perception import Obstacle, Raster
from meteor2.spec import classes, heads
from meteor2.spec.grid import Grid
from meteor2.spec.heads import tensor_name

UNSEEN = 255
_SAME_OBSTACLE_M = 0.6


def occupancy_grid(area: Grid) -> Grid:
    cell_m = heads.VOXEL_M
    reach = (
        min(each, heads.OCCUPANCY_REACH_M) for each in (area.ahead_m, area.behind_m, area.side_m)
    )
    return Grid(cell_m, *(round(int(each / cell_m + 1e-6) * cell_m, 6) for each in reach))


class Surroundings:
    """Its tables are made on first use, so a network without these heads pays nothing."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @cached_property
    def grid(self) -> Grid:
        return occupancy_grid(self._layout.area)

    def occupancy(self, tensors: Tensors) -> Raster:
        shape = -1, heads.VOXEL_LEVELS, len(classes.OCCUPANCY)
        logits = (
            tensors[tensor_name("occupancy", sheet.name)].stored[used].reshape(shape)
            for sheet, used in zip(self._layout.sheets, self._cells[0], strict=True)
        )
        return self._raster([best_plane(planes_of(each)) for each in logits], UNSEEN, np.uint8)

    def flow(self, tensors: Tensors) -> Raster:
        cells = [
            turned(
                tensors[tensor_name("flow", sheet.name)].real(used), sheet.cells.heading_rad[used]
            )
            * heads.FORECAST_UNIT_MPS
            for sheet, used in zip(self._layout.sheets, self._cells[0], strict=True)
        ]
        return self._raster(cells, np.nan, np.float32)

    def obstacles(self, tensors: Tensors, min_score: float) -> list[Obstacle]:
        scores, places = [], []
        for sheet, shown in zip(self._layout.sheets, self._shown, strict=True):
            heat = tensors[tensor_name("obstacle_heat", sheet.name)]
            row, column, _, score = peaks(heat, min_score, MAX_PEAKS, shown)
            offset = tensors[tensor_name("obstacle_offset", sheet.name)].real((row, column))
            cells, at = sheet.cells, (row, column)
            places.append(cells.xy_m[at] + turned(offset * cells.size_m[at], cells.heading_rad[at]))
            scores.append(score)
        score = np.concatenate(scores)
        order = np.argsort(-score, kind="stable")[:MAX_PEAKS]
        score, xy_m = score[order], np.concatenate(places)[order]
        # The further one is, the less sure its place.
        reach_m = _SAME_OBSTACLE_M + 0.03 * np.linalg.norm(xy_m, axis=-1)
        kept = first_of_each(np.linalg.norm(xy_m - xy_m[:, None], axis=-1) < reach_m)
        return [Obstacle(float(score[n]), xy_m[n]) for n in np.flatnonzero(kept)[:MAX_BOXES]]

    @cached_property
    def _shown(self) -> list[GroundCells]:
        cells = (sheet.cells for sheet in self._layout.sheets)
        return [GroundCells(self._layout.sees(each.xy_m), each.size_m, 1) for each in cells]

    @cached_property
    def _cells(self) -> tuple[list[tuple[np.ndarray, ...]], np.ndarray]:
        """Each sheet's cells that the grid reads, and which of all those each of its own is."""
        flat, order = np.unique(
            np.append(self._layout.cell_map(self.grid), -1), return_inverse=True
        )
        used, start = [], 0
        for sheet in self._layout.sheets:
            end = start + sheet.shape[0] * sheet.shape[1]
            used.append(np.unravel_index(flat[(flat >= start) & (flat < end)] - start, sheet.shape))
            start = end
        return used, order[:-1].reshape(self.grid.shape)

    def _raster(self, cells: list[np.ndarray], unseen: float, dtype: type) -> Raster:
        values = np.concatenate([np.full((1, cells[0].shape[1]), unseen, dtype), *cells])
        return Raster(self.grid, values.astype(dtype, copy=False).take(self._cells[1], axis=0))

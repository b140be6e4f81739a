"""Sheets: the grids of cells that the ground heads run on.

A Cartesian lift fills one sheet per ring, and the polar lift one per camera. Each cell has a
position, and a frame of its own in which boxes and forecasts are predicted.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from meteor2.geometry.camera import on_ground
from meteor2.geometry.view import View
from meteor2.spec.grid import Grid, cell_indices
from meteor2.spec.heads import STRIDE

# A ray that meets the ground further out, or never, has no cell.
_MAX_RANGE_M = 150.0


@dataclass(frozen=True)
class Cells:
    xy_m: np.ndarray
    """[rows, columns, 2] ego position. NaN for a cell that stands for no ground."""
    heading_rad: np.ndarray
    """[rows, columns] direction of the cell's own "ahead"."""
    size_m: np.ndarray
    """[rows, columns, 2] extent along its own ahead and left."""


class Sheet(ABC):
    name: str

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def centres(self, parts: int = 1) -> np.ndarray:
        """[rows, columns, 2] ego x, y, with each cell cut into `parts` x `parts`."""

    @abstractmethod
    def locate(self, xy_m: np.ndarray) -> np.ndarray:
        """[..., 2] ego x, y to fractional (row, column); NaN off the sheet."""

    @abstractmethod
    def coarseness(self, xy_m: np.ndarray) -> np.ndarray:
        """Where sheets overlap, the one with the lowest value speaks for the point."""

    @cached_property
    @abstractmethod
    def cells(self) -> Cells: ...

    @abstractmethod
    def subdivided(self, parts: int) -> "Sheet":
        """The same ground, with each cell cut into `parts` x `parts`."""


@dataclass(frozen=True)
class RingSheet(Sheet):
    """A Cartesian grid. Its middle is left blank where a finer ring covers it."""

    name: str
    grid: Grid
    inner: Grid | None = None

    OVERLAP_CELLS = 4

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.shape

    @cached_property
    def blank(self) -> np.ndarray:
        """[rows, columns] the inner ring less an overlap, which gives the border some context."""
        if self.inner is None:
            return np.zeros(self.shape, bool)
        return self.inner.contains(self.grid.centres(), self.OVERLAP_CELLS * self.grid.cell_m)

    def centres(self, parts: int = 1) -> np.ndarray:
        blank = self.blank.repeat(parts, 0).repeat(parts, 1)
        return np.where(blank[..., None], np.nan, self.grid.subdivided(parts).centres())

    def locate(self, xy_m: np.ndarray) -> np.ndarray:
        return np.where(self.grid.contains(xy_m)[..., None], self.grid.locate(xy_m), np.nan)

    def coarseness(self, xy_m: np.ndarray) -> np.ndarray:
        return np.full(xy_m.shape[:-1], self.grid.cell_m)

    @cached_property
    def cells(self) -> Cells:
        size_m = np.full((*self.shape, 2), self.grid.cell_m)
        return Cells(self.centres(), np.zeros(self.shape), size_m)

    def subdivided(self, parts: int) -> "RingSheet":
        return replace(self, grid=self.grid.subdivided(parts))


@dataclass(frozen=True)
class PolarSheet(Sheet):
    """One camera's sector. Columns are azimuths and rows are range bins, the furthest first.

    A cell lies where the ray of image feature (`first_row` + row, column) meets the ground, so
    pitch, roll and distortion are absorbed and nothing is resampled.
    """

    name: str
    view: View
    first_row: int

    strides: tuple[int, int] = (STRIDE, STRIDE)
    """Input pixels from feature to feature, down and across."""
    parts: int = 1
    """Cells along each side of a feature."""

    @classmethod
    def below_horizon(cls, view: View, min_rows: int) -> "PolarSheet":
        """From the first row that meets the ground; an even number of rows, where there are."""
        rows = view.feature_shape[0]
        grounded = np.isfinite(cls(view.name, view, 0).centres()).any(axis=(1, 2))
        count = max(rows - int(grounded.argmax()), min_rows)
        return cls(view.name, view, max(rows - count - count % 2, 0))

    @property
    def shape(self) -> tuple[int, int]:
        down, across = self.strides
        rows, columns = -(-self.view.rows // down) - self.first_row, -(-self.view.columns // across)
        return rows * self.parts, columns * self.parts

    def subdivided(self, parts: int) -> "PolarSheet":
        return replace(self, parts=self.parts * parts)

    def centres(self, parts: int = 1) -> np.ndarray:
        index = cell_indices((self.shape[0] * parts, self.shape[1] * parts))
        xy_m = self._ground((index + 0.5) / parts - 0.5)
        return np.where(self._range_m(xy_m)[..., None] <= _MAX_RANGE_M, xy_m, np.nan)

    def locate(self, xy_m: np.ndarray) -> np.ndarray:
        index = self.view.project(on_ground(xy_m))[..., ::-1] / self.strides - (self.first_row, 0)
        return np.clip((index + 0.5) * self.parts - 0.5, -0.499, np.subtract(self.shape, 0.501))

    def coarseness(self, xy_m: np.ndarray) -> np.ndarray:
        # Metres per pixel, with a penalty towards the image's edge that splits overlaps evenly.
        camera = self.view.camera
        offset = xy_m - camera.position_m[:2]
        off_axis = np.arctan2(offset[..., 1], offset[..., 0]) - np.radians(camera.heading_deg)
        return self._range_m(xy_m) / (camera.fx * self.view.scale[0]) * (2 - np.cos(off_axis))

    @cached_property
    def cells(self) -> Cells:
        xy_m = self.centres()
        offset = xy_m - self.view.camera.position_m[:2]
        index = cell_indices(self.shape)
        # The nearer half of a cell always meets the ground, where its far edge may not.
        depth_m = 2 * np.linalg.norm(xy_m - self._ground(index + np.array([0.5, 0])), axis=-1)
        width_rad = self.strides[1] / self.parts / (self.view.camera.fx * self.view.scale[0])
        width_m = self._range_m(xy_m) * width_rad
        size_m = np.stack([np.fmax(depth_m, width_m), width_m], axis=-1)
        return Cells(xy_m, np.arctan2(offset[..., 1], offset[..., 0]), size_m)

    def _ground(self, index: np.ndarray) -> np.ndarray:
        features = (index + 0.5) / self.parts - 0.5 + np.array([self.first_row, 0])
        pixels = (features * self.strides)[..., ::-1]
        return self.view.camera.ground(self.view.to_camera(pixels))

    def _range_m(self, xy_m: np.ndarray) -> np.ndarray:
        return np.linalg.norm(xy_m - self.view.camera.position_m[:2], axis=-1)


def ring_sheets(rings: dict[str, Grid]) -> tuple[RingSheet, ...]:
    """One sheet a ring, finest first."""
    grids = list(rings.values())
    return tuple(map(RingSheet, rings, grids, [None, *grids]))

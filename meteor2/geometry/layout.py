"""Everything that ties a network's tensors to the world: views, sheets and the reported area."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from meteor2.geometry.camera import on_ground
from meteor2.geometry.rig import Rig
from meteor2.geometry.sheets import PolarSheet, RingSheet, Sheet, ring_sheets
from meteor2.geometry.view import View, share_lost
from meteor2.spec.grid import Grid

OBJECT_HEIGHTS_M = (0.0, 1.0, 2.0)
"""Close to the car a camera sees a pedestrian, though not the ground under them."""


@dataclass(frozen=True)
class Layout:
    views: tuple[View, ...]
    sheets: tuple[Sheet, ...]
    area: Grid
    """The grid on which lanes are reported."""
    inputs: tuple[str, ...] = ()
    """The optional inputs that the network takes."""
    box_parts: int = 1
    """Box cells along each side of a sheet's cell."""

    @cached_property
    def for_boxes(self) -> "Layout":
        """With the sheets on which boxes, their flags and their forecasts are predicted."""
        sheets = tuple(sheet.subdivided(self.box_parts) for sheet in self.sheets)
        return self if self.box_parts == 1 else replace(self, sheets=sheets, box_parts=1)

    @cached_property
    def rig(self) -> Rig:
        return Rig(tuple(view.camera for view in self.views))

    @property
    def rings(self) -> tuple[RingSheet, ...]:
        return tuple(sheet for sheet in self.sheets if isinstance(sheet, RingSheet))

    @cached_property
    def front(self) -> int:
        """The number of the view that reads traffic lights."""
        return self.rig.cameras.index(self.rig.front)

    def seen_by(self, xy_m: np.ndarray, heights_m: tuple[float, ...] = (0.0,)) -> np.ndarray:
        """[views, ...] which ground positions each camera sees, at any of these heights."""
        points_m = np.stack([on_ground(xy_m) + np.array([0, 0, z]) for z in heights_m])
        return np.any([np.isfinite(view.project(points_m)[..., 0]) for view in self.views], axis=1)

    def sees(self, xy_m: np.ndarray, heights_m: tuple[float, ...] = (0.0,)) -> np.ndarray:
        return np.asarray(self.seen_by(xy_m, heights_m).any(axis=0))

    def shows_objects(self, xy_m: np.ndarray) -> np.ndarray:
        return self.sees(xy_m, OBJECT_HEIGHTS_M)

    def shares_lost(self) -> dict[str, float]:
        """For each camera, the share of its useful rows that the input size has no room for."""
        return {v.name: share_lost(v, v.camera == self.rig.front) for v in self.views}

    def owners(self, xy_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For [..., 2] points: the sheet that speaks for each (-1 for none), and where on it."""
        owner = np.full(xy_m.shape[:-1], -1)
        best, index = np.full(owner.shape, np.inf), np.zeros(xy_m.shape)
        for number, sheet in enumerate(self.sheets):
            found, coarseness = sheet.locate(xy_m), sheet.coarseness(xy_m)
            wins = np.isfinite(found[..., 0]) & (coarseness < best)
            owner[wins], best[wins], index[wins] = number, coarseness[wins], found[wins]
        return owner, index

    def place(self, xy_m: np.ndarray, parts: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """`owners`, for ground that a camera sees, with each cell cut into `parts` x `parts`."""
        owner, index = self.owners(xy_m)
        if self.rings:
            owner[~self.sees(xy_m)] = -1
        last = np.array([sheet.shape for sheet in self.sheets])[owner] * parts - 1
        return owner, ((index + 0.5) * parts - 0.5).clip(0, last)

    def cell_map(self, grid: Grid, parts: int = 1) -> np.ndarray:
        return self.flat_cells(grid.centres(), parts)

    def flat_cells(self, xy_m: np.ndarray, parts: int = 1) -> np.ndarray:
        """For each point, its index among all sheets' cells laid end to end.

        Sheets' cells are cut into `parts` x `parts`. -1 marks ground that no camera sees.
        """
        owner, index = self.place(xy_m, parts)
        shapes = np.array([sheet.shape for sheet in self.sheets]) * parts
        starts = np.r_[0, shapes.prod(axis=1).cumsum()]
        cell = (index + 0.5).astype(int)
        flat = starts[owner] + cell[..., 0] * shapes[owner, 1] + cell[..., 1]
        return np.where(owner >= 0, flat, -1).astype(np.int32)

    def on_rig(self, rig: Rig) -> "Layout":
        """The same crops and rings under another calibration of the same cameras."""
        cameras = (replace(rig[view.name], name=view.name) for view in self.views)
        views = tuple(replace(v, camera=c) for v, c in zip(self.views, cameras, strict=True))
        return replace(self, views=views)

    def to_dict(self) -> dict[str, Any]:
        keys = ("columns", "scaled_rows", "top", "rows")
        return {
            "rig": self.rig.to_list(),
            "views": {view.name: {key: getattr(view, key) for key in keys} for view in self.views},
            "rings": [{"name": ring.name} | asdict(ring.grid) for ring in self.rings],
            "sectors": {s.name: s.first_row for s in self.sheets if isinstance(s, PolarSheet)},
            "area": asdict(self.area),
            "inputs": list(self.inputs),
            "box_parts": self.box_parts,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Layout":
        cameras = Rig.from_list(data["rig"]).cameras
        views = tuple(View(camera, **data["views"][camera.name]) for camera in cameras)
        rings = {
            ring["name"]: Grid(**{key: value for key, value in ring.items() if key != "name"})
            for ring in data["rings"]
        }
        sectors = [PolarSheet(v.name, v, data["sectors"][v.name]) for v in views if not rings]
        return cls(
            views,
            (*ring_sheets(rings), *sectors),
            Grid(**data["area"]),
            tuple(data["inputs"]),
            data["box_parts"],
        )

"""The lift of a split export, run on the host from the bundle's table."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Protocol

import numpy as np

from meteor2.geometry import two_pass
from meteor2.geometry.layout import Layout
from meteor2.geometry.taps import GATE_FLOOR, TapTable, atlas_shape
from meteor2.runtime.logits import softmax
from meteor2.runtime.tensors import Tensor
from meteor2.spec.heads import BEV, CONTEXT, DEPTH_BINS_M, tensor_name

Table = dict[str, np.ndarray]


class Stage(Protocol):
    def __init__(self, layout: Layout, table: Table) -> None: ...

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From the image graph's outputs to the ground graph's inputs."""

    @staticmethod
    def table_for(layout: Layout) -> Table:
        """The table that follows from geometry alone."""


class IpmStage:
    def __init__(self, layout: Layout, table: Table) -> None:
        self._layout = layout
        self._rings = {
            sheet.name: _IpmRing(
                TapTable(*(table[f"{sheet.name}_{field.name}"] for field in fields(TapTable))),
                atlas_shape(layout.views),
            )
            for sheet in layout.sheets
        }

    @staticmethod
    def table_for(layout: Layout) -> Table:
        return {
            f"{sheet.name}_{name}": values
            for sheet in layout.sheets
            for name, values in vars(TapTable.build(layout.views, sheet.centres())).items()
        }

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        def atlas(kind: str) -> np.ndarray:
            maps = [tensors[tensor_name(kind, view.name)].real() for view in self._layout.views]
            return np.concatenate([each.reshape(-1, each.shape[2]) for each in maps])

        context = atlas(CONTEXT)
        depth = atlas("depth") if any(ring.gated for ring in self._rings.values()) else None
        return {
            tensor_name(BEV, n): Tensor(ring(context, depth)) for n, ring in self._rings.items()
        }


class _IpmRing:
    """Works on the filled slots alone, and on the gate only where cameras overlap."""

    def __init__(self, table: TapTable, atlas: tuple[int, int]) -> None:
        self._shape = table.camera.shape[1:]
        seen = table.seen.reshape(len(table.camera), -1)
        slot, self._cell = np.nonzero(seen)
        self._slot_ends = np.cumsum(seen.sum(axis=1))[:-1]
        self._pixel, self._weight, bins, bin_weight = (
            each.reshape(len(each), *seen.shape)[:, slot, self._cell].T.copy()
            for each in (*table.pixel_taps(atlas), *table.depth_taps())
        )
        self._shared = np.flatnonzero(seen.sum(axis=0)[self._cell] > 1)
        self.gated = len(self._shared) > 0
        self._gate_pixels, row = np.unique(self._pixel[self._shared].ravel(), return_inverse=True)
        self._gate_index = row.reshape(-1, 4, 1) * len(DEPTH_BINS_M) + bins[self._shared, None]
        self._gate_weight = self._weight[self._shared, :, None] * bin_weight[self._shared, None]

    def __call__(self, context: np.ndarray, depth: np.ndarray | None) -> np.ndarray:
        weight = self._weight
        if depth is not None and self.gated:
            belief = softmax(depth.take(self._gate_pixels, axis=0))
            gate = np.ones(len(weight), np.float32)
            taps = belief.take(self._gate_index) * self._gate_weight
            gate[self._shared] = taps.sum(axis=(1, 2)) + GATE_FLOOR
            share = gate / np.bincount(self._cell, gate)[self._cell]
            weight = weight * share[:, None].astype(np.float32)
        samples = (weight[:, None] @ context.take(self._pixel, axis=0))[:, 0]
        cells = np.zeros((self._shape[0] * self._shape[1], context.shape[1]), np.float32)
        slots = zip(
            np.split(self._cell, self._slot_ends), np.split(samples, self._slot_ends), strict=True
        )
        for cell, values in slots:
            cells[cell] += values
        return cells.reshape(*self._shape, -1)


class LowRankStage:
    def __init__(self, layout: Layout, table: Table) -> None:
        self._layout, self._matrices = layout, table
        self._plans = json.loads(table["plans"].item())

    @staticmethod
    def table_for(layout: Layout) -> Table:
        return LowRankStage.pack(*two_pass.factor_all(layout))

    @staticmethod
    def pack(plans: list[two_pass.Plan], matrices: Table) -> Table:
        return matrices | {"plans": np.array(json.dumps(plans))}

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        maps = (tensors[tensor_name(CONTEXT, view.name)] for view in self._layout.views)
        rays = [np.ascontiguousarray(each.real().transpose(1, 2, 0))[None] for each in maps]
        lifted = {}
        for sheet, plan in zip(self._layout.sheets, self._plans, strict=True):
            cells = two_pass.apply(plan, rays, self._matrices, np.transpose, np.concatenate)
            lifted[tensor_name(BEV, sheet.name)] = Tensor(cells[0].transpose(1, 2, 0))
        return lifted


STAGES: dict[str, type[Stage]] = {"ipm": IpmStage, "lowrank": LowRankStage}

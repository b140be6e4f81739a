"""Depth-gated inverse perspective mapping.

Each cell takes the features of every camera that sees it, weighted by that camera's belief that
the surface there is at the cell's range:

    w_c = P_c(depth = r_c | u_c) + 0.05        BEV(x) = sum_c w_c f_c(u_c) / sum_c w_c
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from meteor2.geometry.layout import Layout
from meteor2.geometry.taps import GATE_FLOOR, TapTable, atlas_shape
from meteor2.lifts.contract import Lift
from meteor2.runtime.host_lift import IpmStage
from meteor2.spec.heads import DEPTH_BINS_M


class IpmLift(Lift):
    operators = frozenset(
        {"GridSample", "Gather", "Softmax", "Mul", "Div", "ReduceSum", "Reshape", "Transpose"}
    )
    splits = True

    def __init__(self, layout: Layout, channels: int, structure: None = None) -> None:
        super().__init__(layout, channels)
        self._layout = layout
        tables = [TapTable.build(layout.views, sheet.centres()) for sheet in layout.sheets]
        self.rings = nn.ModuleList(_Ring(table, atlas_shape(layout.views)) for table in tables)
        # Where one camera sees a cell the gate cancels, so with no overlap there is none.
        self.gated = any(len(table.camera) > 1 for table in tables)

    def forward(self, context: Sequence[Tensor], depth: Sequence[Tensor]) -> list[Tensor]:
        atlas = _stacked(context)
        belief = None
        if self.gated:
            # Along the last axis, a softmax is several times faster on CPU runtimes.
            belief = _stacked(depth).permute(0, 2, 3, 1).softmax(dim=3).flatten(1)
        return [ring(atlas, belief) for ring in self.rings]

    def tied_to_rig(self) -> bool:
        return False

    def table(self) -> dict[str, np.ndarray]:
        return IpmStage.table_for(self._layout)


class _Ring(nn.Module):
    grid: Tensor
    belief_index: Tensor
    belief_weight: Tensor
    floor: Tensor

    def __init__(self, table: TapTable, atlas: tuple[int, int]) -> None:
        super().__init__()
        self.slots, self.rows, self.columns = table.camera.shape
        uv = np.stack([table.u, table.v], axis=-1).astype(np.float64)
        # An empty slot points off the atlas, where samples are zero.
        grid = np.where(table.seen[..., None], (2 * uv + 1) / atlas[::-1] - 1, -3.0)
        # The gate reads single values by index: as a picture, the bins of all cameras would be
        # too tall for float32 coordinates.
        pixel, pixel_weight = table.pixel_taps(atlas)
        bins, bin_weight = table.depth_taps()
        index = pixel.astype(np.int64) * len(DEPTH_BINS_M) + bins[:, None]
        # The first slot keeps its floor even when empty, so that no cell divides by zero.
        floored = table.seen | (np.arange(self.slots) == 0)[:, None, None]
        buffers = {
            "grid": grid.reshape(1, self.slots, -1, 2).astype(np.float32),
            "belief_index": index.ravel(),
            "belief_weight": (bin_weight[:, None] * pixel_weight).reshape(1, 8, self.slots, -1),
            "floor": (GATE_FLOOR * floored).reshape(1, 1, self.slots, -1).astype(np.float32),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(self, atlas: Tensor, belief: Tensor | None) -> Tensor:
        batch, channels = atlas.shape[:2]
        samples = F.grid_sample(atlas, self.grid.expand(batch, -1, -1, -1), align_corners=False)
        if belief is not None and self.slots > 1:
            taps = belief.index_select(1, self.belief_index).reshape(batch, 8, self.slots, -1)
            gate = (taps * self.belief_weight).sum(dim=1, keepdim=True) + self.floor
            samples = (samples * (gate / gate.sum(dim=2, keepdim=True))).sum(dim=2, keepdim=True)
        return samples.reshape(batch, channels, self.rows, self.columns)


def _stacked(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(maps), dim=2) if len(maps) > 1 else maps[0]


LIFT = IpmLift

"""The learned low-rank map: the ungated geometric lift in two passes, as ordinary weights."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from meteor2.geometry import two_pass
from meteor2.geometry.layout import Layout
from meteor2.lifts.contract import Lift
from meteor2.runtime.host_lift import LowRankStage


class LowRankLift(Lift):
    operators = frozenset({"MatMul", "Reshape", "Transpose", "Slice", "Pad"})
    splits = True
    takes_weights_of = frozenset({"ipm"})

    def __init__(self, layout: Layout, channels: int, structure: Any = None) -> None:
        # A checkpoint keeps the cuts, so that it outlives a change in how they are chosen.
        if structure is None:
            plans, matrices = two_pass.factor_all(layout)
            shapes = {name: matrix.shape for name, matrix in matrices.items()}
            structure = {"plans": plans, "shapes": shapes, "closed_form": _digest(matrices)}
        else:
            matrices = {n: np.zeros(shape, np.float32) for n, shape in structure["shapes"].items()}
        super().__init__(layout, channels, structure)
        self.plans = structure["plans"]
        self.matrices = nn.ParameterDict({n: torch.from_numpy(m) for n, m in matrices.items()})

    def forward(self, context: Sequence[Tensor], depth: Sequence[Tensor]) -> list[Tensor]:
        rays = [features.permute(0, 3, 1, 2) for features in context]
        matrices = dict(self.matrices)
        return [two_pass.apply(p, rays, matrices, torch.permute, torch.cat) for p in self.plans]

    def tied_to_rig(self) -> bool:
        """True once training has moved the map from its closed form."""
        return _digest(self._arrays()) != self.structure["closed_form"]

    def table(self) -> dict[str, np.ndarray]:
        return LowRankStage.pack(self.plans, self._arrays())

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: matrix.detach().cpu().numpy() for name, matrix in self.matrices.items()}


def _digest(matrices: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(
        b"".join(matrices[name].tobytes() for name in sorted(matrices))
    ).hexdigest()


LIFT = LowRankLift

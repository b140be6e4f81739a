"""What a lift must do to stand between the trunk and the heads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from meteor2.geometry.layout import Layout
from meteor2.geometry.sheets import Sheet, ring_sheets
from meteor2.geometry.view import View
from meteor2.spec.errors import InputError
from meteor2.spec.grid import Grid


class Lift(nn.Module, ABC):
    """Per-camera image features in, per-sheet ground features out, both `channels` wide."""

    operators: ClassVar[frozenset[str]] = frozenset()
    """The ONNX operators that it may use beyond `conv-only`."""
    splits: ClassVar[bool] = False
    """Whether `--split` can leave it to the host: it has a `table`, and a stage that reads it in
    `meteor2.runtime.host_lift`."""
    takes_weights_of: ClassVar[frozenset[str]] = frozenset()
    """Other lifts whose checkpoints it can stand in for, with no training."""

    def __init__(self, layout: Layout, channels: int, structure: Any = None) -> None:
        """`structure` is JSON data that a checkpoint keeps for it, and gives back on loading."""
        super().__init__()
        self.structure = structure

    @classmethod
    def sheets(
        cls, views: Sequence[View], rings: dict[str, Grid], input_rows: int
    ) -> tuple[Sheet, ...]:
        """The grids that it fills: by default, the config's Cartesian rings."""
        if not rings:
            raise InputError("this lift fills Cartesian rings, and the preset has none")
        return ring_sheets(rings)

    @abstractmethod
    def forward(self, context: Sequence[Tensor], depth: Sequence[Tensor]) -> list[Tensor]:
        """Each view's features and depth logits, in order, to each sheet's features."""

    @abstractmethod
    def tied_to_rig(self) -> bool:
        """Whether it has learnt weights that hold for this camera geometry alone."""

    def table(self) -> dict[str, np.ndarray] | None:
        """What the host needs to run it in a split export. None unless it `splits`."""
        return None

"""The tasks about other road users: 3D boxes with their flags and forecasts, and risk."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from meteor2.data.labels.record import Labels
from meteor2.data.labels.risk import risk_at
from meteor2.geometry.layout import Layout
from meteor2.runtime.box_decode import turned
from meteor2.runtime.decode import RISK_REACH_M
from meteor2.spec import classes
from meteor2.spec.heads import FORECAST_UNIT_MPS, MODES, TIMES_S
from meteor2.train.lessons.contract import (
    Flat,
    Losses,
    Marks,
    Targets,
    distance,
    mean,
)
from meteor2.train.lessons.ground import GroundLesson, at_rest
from meteor2.train.lessons.heat import UNKNOWN, focal_loss, heat_loss

_SIGMA_OF_WIDTH = 0.35
_RISK_CELLS = 512
# A mode that lost still learns a little, so that it stays plausible.
_LOSERS_SHARE = 0.03


class BoxLesson(GroundLesson):
    task = "boxes"

    def __init__(self, layout: Layout, tasks: tuple[str, ...]) -> None:
        super().__init__(layout.for_boxes, tasks)

    def targets(self, labels: Labels, live: np.ndarray, rng: np.random.Generator) -> Targets:
        heat = np.full((len(self.xy_m), len(classes.BOXES)), UNKNOWN, np.uint8)
        agents = labels.agents
        if agents is None:
            nothing = np.zeros((0, 11 + 2 * len(TIMES_S)), np.float32)
            return {"heat": heat, "box": Marks(np.zeros(0, np.int64), nothing)}
        sigma_m = _SIGMA_OF_WIDTH * agents.size_m[:, 1:2]
        item, cell, place = self.drawn_into(
            heat, agents.xy_m, sigma_m, agents.label, agents.visible, live
        )
        back_rad = -self.heading_rad[cell]
        yaw_rad = agents.yaw_rad[item] + back_rad
        travel_m = turned(agents.future_m[item] - agents.xy_m[item, None], back_rad[:, None])
        values = [
            place,
            np.log(agents.size_m[item].clip(0.05)),
            np.sin(yaw_rad),
            np.cos(yaw_rad),
            agents.stationary[item],
            (travel_m / TIMES_S[:, None] / FORECAST_UNIT_MPS).reshape(-1, 2 * len(TIMES_S)),
        ]
        return {"heat": heat, "box": Marks(cell, np.column_stack(values).astype(np.float32))}

    def losses(self, outputs: Flat, targets: Targets) -> Losses:
        marks = targets["box"]
        weight, worth, box, stationary, travel = marks.value.split([1, 2, 7, 1, 12], dim=1)
        error = distance(marks.of(outputs["box"]), box, 0.03)
        losses = {
            "heat": 2.0 * heat_loss(outputs["heat"], targets["heat"]),
            "box_place": 1.5 * mean(error[:, :2] * worth, weight),
            "box_shape": 1.5 * mean(error[:, 2:], weight) + at_rest(outputs["box"], weight),
        }
        if "stationary" in self.tasks:
            logits, wanted = marks.of(outputs["stationary"]), stationary.nan_to_num()
            entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
            losses["stationary"] = 0.2 * mean(entropy, weight * stationary.isfinite())
        if "forecast" in self.tasks:
            losses |= _forecast_losses(outputs, marks, travel, weight[:, 0])
        return losses

    def imitation(
        self, outputs: Flat, targets: Targets, teacher: "BoxLesson", taught: Flat
    ) -> Losses:
        # A cell takes the highest of the teacher's cell under it and of the teacher's cells in it,
        # whichever of the two grids is finer there.
        theirs, wanted = taught["heat"].sigmoid(), torch.zeros_like(outputs["heat"])
        ours, under = self.cells_in(teacher, theirs.device)
        wanted[:, ours] = theirs[:, under]
        if self.layout.sheets != teacher.layout.sheets:
            inside, over = teacher.cells_in(self, theirs.device)
            peaks = theirs[:, inside]
            wanted.scatter_reduce_(1, over[None, :, None].expand_as(peaks), peaks, "amax")
        known = targets["heat"] != UNKNOWN
        return {"heat": focal_loss(outputs["heat"], wanted, known)}


class RiskLesson(GroundLesson):
    task = "risk"

    def __init__(self, layout: Layout, tasks: tuple[str, ...]) -> None:
        super().__init__(layout, tasks)
        self._near = (np.abs(self.xy_m) < RISK_REACH_M + self.cell_m).all(axis=1)

    def targets(self, labels: Labels, live: np.ndarray, rng: np.random.Generator) -> Targets:
        cell = np.flatnonzero(self._near & self.shown(live))
        if labels.agents is None or not len(cell):
            return {"risk": Marks(cell[:0], np.zeros(0, np.float32))}
        cell = cell[rng.integers(len(cell), size=_RISK_CELLS)]
        risk = risk_at(labels.agents, self.xy_m[cell], mark_hidden=True).astype(np.float32)
        return {"risk": Marks(cell[np.isfinite(risk)], risk[np.isfinite(risk)])}

    def losses(self, outputs: Flat, targets: Targets) -> Losses:
        marks = targets["risk"]
        return {"risk": _entropy(marks.of(outputs["risk"])[:, 0], marks.value)}

    def imitation(
        self, outputs: Flat, targets: Targets, teacher: "RiskLesson", taught: Flat
    ) -> Losses:
        ours, under = self.cells_in(teacher, taught["risk"].device)
        return {
            "risk": 0.5 * _entropy(outputs["risk"][:, ours], taught["risk"][:, under].sigmoid())
        }


def _entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    return mean(F.binary_cross_entropy_with_logits(logits, wanted, reduction="none"))


def _forecast_losses(outputs: Flat, marks: Marks, travel: Tensor, weight: Tensor) -> Losses:
    """The mode that comes nearest learns the track, and the logits learn which one that was."""
    modes = marks.of(outputs["forecast"]).unflatten(1, (MODES, -1))
    error = distance(modes, travel[:, None].expand_as(modes), 0.02).mean(-1)
    best = error.argmin(1)
    weight = weight * travel.isfinite().any(1)
    share = (best[:, None] == torch.arange(MODES, device=best.device)) + _LOSERS_SHARE
    entropy = F.cross_entropy(marks.of(outputs["forecast_logits"]), best, reduction="none")
    return {
        "forecast": 2.0 * mean((error * share).sum(1), weight)
        + at_rest(outputs["forecast"], weight),
        "forecast_mode": 0.1 * mean(entropy, weight),
    }

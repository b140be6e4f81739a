"""The plan against the log, beside the baselines that say whether it looked at the road."""

from collections import deque
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from meteor2.data.labels.record import Labels
from meteor2.metrics.tally import Means
from meteor2.runtime.perception import Plan
from meteor2.spec.heads import TIMES_S

_HORIZONS_S = (1, 2, 3)
CHAIN_STEPS = 8
_CHAIN_STEP_S = (0.39, 1.0)
# Below this, the direction of travel is noise.
_STEERS_FROM_MPS = 0.5
# What each point of a path weighs at a given time, along the spline through them.
_CURVE = CubicSpline(np.r_[0, TIMES_S], np.eye(len(TIMES_S) + 1))


class PlanScores:
    """Frames come in order of time, with `new_scene` between scenes."""

    def __init__(self) -> None:
        self._means = Means()
        self._chain: deque[tuple[Labels, dict[str, np.ndarray]]] = deque(maxlen=CHAIN_STEPS + 1)

    def new_scene(self) -> None:
        self._chain.clear()

    def add(self, plan: Plan, shuffled: Plan | None, labels: Labels) -> None:
        """`shuffled` is the plan from this frame's speed and command, and another's images."""
        straight_on = TIMES_S[:, None] * (labels.speed_mps, 0.0)
        paths = {"": plan.path_m, "constant_velocity_": straight_on}
        self._add_link(labels, paths)
        self._means.add(
            steering_error_rad=abs(plan.steering_rad - labels.steering_rad),
            acceleration_error_mps2=abs(plan.acceleration_mps2 - labels.acceleration_mps2),
            brake_accuracy=1 - abs(round(plan.brake) - labels.brake),
        )
        if np.isnan(labels.path_m).any():
            return
        for name, path_m in (paths | ({"shuffled_": shuffled.path_m} if shuffled else {})).items():
            error_m = np.linalg.norm(path_m - labels.path_m, axis=-1)
            self._means.add(**{f"{name}ade_m": error_m.mean(), f"{name}fde_m": error_m[-1]})
            for time_s in _HORIZONS_S[:-1]:
                so_far = error_m[time_s >= TIMES_S]
                at = {f"{name}ade_{time_s}s_m": so_far.mean(), f"{name}fde_{time_s}s_m": so_far[-1]}
                self._means.add(**at)
        error_m = np.linalg.norm(plan.paths_m - labels.path_m, axis=-1)
        ade_m = error_m.mean(axis=1)
        unasked_m = ade_m[plan.scores.argmax()]
        self._means.add(best_of_three_ade_m=ade_m.min(), uncommanded_ade_m=unasked_m)
        if labels.command:
            self._means.add(turns_ade_m=ade_m[plan.mode], turns_uncommanded_ade_m=unasked_m)

    def result(self) -> dict[str, Any]:
        return {"plan": means} if (means := self._means.result()) else {}

    def _add_link(self, labels: Labels, paths: dict[str, np.ndarray]) -> None:
        gap_s = labels.time_s - self._chain[-1][0].time_s if self._chain else _CHAIN_STEP_S[0]
        if gap_s < _CHAIN_STEP_S[0]:
            return
        if gap_s > _CHAIN_STEP_S[1]:
            self._chain.clear()
        self._chain.append((labels, paths))
        if len(self._chain) <= CHAIN_STEPS:
            return
        logged = [each for each, _ in self._chain]
        gaps_s = np.diff([each.time_s for each in logged])
        for name in paths:
            planned = [each[name] for _, each in self._chain][:-1]
            end = chained(logged[0].pose, planned, gaps_s)
            self._means.add(**{f"{name}chained_m": np.linalg.norm(end[:2] - labels.pose[:2])})


def chained(pose: np.ndarray, paths_m: list[np.ndarray], gaps_s: np.ndarray) -> np.ndarray:
    """The x, y and yaw reached by following each path, from the last one's end, for its gap."""
    place, yaw_rad = complex(*pose[:2]), float(pose[2])
    for path_m, gap_s in zip(paths_m, gaps_s, strict=True):
        travel, velocity = (complex(_CURVE(gap_s, n)[1:] @ path_m @ (1, 1j)) for n in (0, 1))
        place += travel * np.exp(1j * yaw_rad)
        yaw_rad += np.angle(velocity) if velocity.real > _STEERS_FROM_MPS else 0.0
    return np.array([place.real, place.imag, yaw_rad])

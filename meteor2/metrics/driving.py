"""The public driving scores, as pure functions. On our own scenes they match no leaderboard.

Weights and limits are those of the CARLA Leaderboard 2.0, and of autonomousvision/navsim's
`docs/metrics.md` and scorer at 0a380a9.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal, stats

PENALTIES = {
    "pedestrian": 0.50,
    "vehicle": 0.60,
    "static": 0.65,
    "red_light": 0.70,
    "stop_sign": 0.80,
}
"""What each collision, or each light or sign that was run, leaves of the driving score."""

COMFORT_LIMITS = {
    "forward_mps2": (-4.05, 2.40),
    "lateral_mps2": (-4.89, 4.89),
    "forward_jerk_mps3": (-4.13, 4.13),
    "jerk_mps3": (-8.37, 8.37),
    "yaw_rate_radps": (-0.95, 0.95),
    "yaw_acceleration_radps2": (-1.93, 1.93),
}
_ACCELERATION_WINDOW_S, _JERK_WINDOW_S, _YAW_WINDOW_S = 0.8, 1.4, 0.4
_LEAST_PROGRESS_M = 5.0
_LANE_OFFSET_M, _LANE_WINDOW_S = 0.5, 2.0
_ONCOMING_WINDOW_S, _ONCOMING_M, _WRONG_WAY_M = 1.0, 2.0, 6.0
_CLOSENESS_M2 = 0.1


def driving_score(completion: float, infractions: Mapping[str, int]) -> float:
    """0 to 100, from the share of the route that was driven and a count for each of `PENALTIES`."""
    if not 0 <= completion <= 1 or min(infractions.values(), default=0) < 0:
        raise ValueError(f"no route has completion {completion} and infractions {infractions}")
    left = math.prod(PENALTIES[kind] ** count for kind, count in infractions.items())
    return round(100 * completion * left, 10)


@dataclass(frozen=True)
class SubScores:
    """One plan's marks, each from 0 to 1. PDMS reads the first five."""

    no_collision: float = 1.0
    """0 for a collision at fault, and 0.5 if it was with a static object."""
    drivable_area: float = 1.0
    progress: float = 1.0
    time_to_collision: float = 1.0
    comfort: float = 1.0
    driving_direction: float = 1.0
    traffic_lights: float = 1.0
    lane_keeping: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value <= 1:
                raise ValueError(f"the sub-score {name} is {value}, not 0 to 1")


def pdms(marks: SubScores) -> float:
    """NAVSIM v1's score of one plan, 0 to 1."""
    weighted = (5 * marks.progress + 5 * marks.time_to_collision + 2 * marks.comfort) / 12
    return marks.no_collision * marks.drivable_area * weighted


def epdms(marks: SubScores, expert: SubScores | None = None) -> float:
    """NAVSIM v2's score of one plan, 0 to 1. Whatever the expert fails too is forgiven.

    Extended comfort compares a plan with the one before, and one plan has none: it is left out.
    """
    if expert:
        failed = [name for name, value in vars(expert).items() if value == 0]
        marks = replace(marks, **dict.fromkeys(failed, 1.0))
    total = 5 * (marks.progress + marks.time_to_collision) + 2 * (
        marks.lane_keeping + marks.comfort
    )
    lawful = marks.drivable_area * marks.driving_direction * marks.traffic_lights
    return marks.no_collision * lawful * total / 14


def two_stage_score(
    first: float, end_m: ArrayLike, starts_m: ArrayLike, seconds: ArrayLike
) -> float:
    """The first stage's EPDMS, times the second stage's from each of [n, 2] `starts_m`.

    A start weighs by a Gaussian of its distance from `end_m`, where the first stage ended. As in
    NAVSIM, all weigh alike when none is within about 2 m.
    """
    weights = np.exp(-(np.subtract(starts_m, end_m) ** 2).sum(axis=-1) / (2 * _CLOSENESS_M2))
    near = not np.isclose(weights.sum(), 0)
    return first * float(np.average(np.asarray(seconds), weights=weights if near else None))


def progress_score(progress_m: float, expert_m: float) -> float:
    """Distance along the route, as a share of the expert's. Where neither gets 5 m, it is 1."""
    best_m = max(progress_m, expert_m)
    return max(progress_m / best_m, 0.0) if best_m > _LEAST_PROGRESS_M else 1.0


def lane_keeping_score(offsets_m: ArrayLike, step_s: float) -> float:
    """0 after 2 s on end more than 0.5 m from the lane's middle. NaN, in a junction, is skipped."""
    offsets_m = np.asarray(offsets_m, float)
    astray = np.abs(offsets_m[~np.isnan(offsets_m)]) > _LANE_OFFSET_M
    steps = math.ceil(_LANE_WINDOW_S / step_s - 1e-9)
    return float(_most_in_a_row(astray, steps) < steps)


def driving_direction_score(oncoming_m: ArrayLike, step_s: float) -> float:
    """From each step's distance against the traffic: 0.5 for 2 m within a second, 0 for 6 m."""
    most_m = _most_in_a_row(np.asarray(oncoming_m, float), round(_ONCOMING_WINDOW_S / step_s))
    return 1.0 if most_m < _ONCOMING_M else 0.5 if most_m < _WRONG_WAY_M else 0.0


def dynamics(poses: ArrayLike, step_s: float) -> dict[str, np.ndarray]:
    """Smoothed accelerations, jerks and yaw rates of three or more evenly timed (x, y, yaw)."""
    x_m, y_m, yaw_rad = np.asarray(poses, float).T

    def derivative(values: np.ndarray, order: int, window_s: float) -> np.ndarray:
        window = min(2 * max(round(window_s / step_s / 2), 1) + 1, len(values))
        return signal.savgol_filter(values, window, 2, order, step_s)

    ax, ay = (derivative(each, 2, _ACCELERATION_WINDOW_S) for each in (x_m, y_m))
    own = (ax + 1j * ay) * np.exp(-1j * yaw_rad)
    return {
        "forward_mps2": own.real,
        "lateral_mps2": own.imag,
        "forward_jerk_mps3": derivative(own.real, 1, _JERK_WINDOW_S),
        "jerk_mps3": derivative(np.abs(own), 1, _JERK_WINDOW_S),
        "yaw_rate_radps": derivative(np.unwrap(yaw_rad), 1, _YAW_WINDOW_S),
        "yaw_acceleration_radps2": derivative(np.unwrap(yaw_rad), 2, _YAW_WINDOW_S),
    }


def discomforts(poses: ArrayLike, step_s: float) -> list[str]:
    """Which of `COMFORT_LIMITS` a trajectory breaks."""
    found = dynamics(poses, step_s)
    return [
        name
        for name, (low, high) in COMFORT_LIMITS.items()
        if not ((found[name] > low) & (found[name] < high)).all()
    ]


def comfort_score(poses: ArrayLike, step_s: float) -> float:
    """With the car's recent past put before the poses, this is NAVSIM v2's history comfort."""
    return float(not discomforts(poses, step_s))


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """A seeded 95% bootstrap interval of the mean over routes. One route gives none.

    To compare two drivers on the same routes, give it their differences.
    """
    if len(values) < 2:
        return None
    drawn = np.random.default_rng(0).choice(np.sort(values), (5000, len(values)))
    low, high = np.percentile(drawn.mean(axis=1), [2.5, 97.5])
    return float(low), float(high)


def rate_interval(successes: int, routes: int) -> tuple[float, float]:
    """Wilson's 95% interval, which still has a width when every route succeeds."""
    low, high = stats.binomtest(successes, routes).proportion_ci(method="wilson")
    return float(low), float(high)


def _most_in_a_row(values: np.ndarray, steps: int) -> float:
    """The largest sum of `steps` neighbours."""
    return float(np.convolve(values, np.ones(max(steps, 1))).max()) if len(values) else 0.0

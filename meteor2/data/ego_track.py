"""Where the car was, from every pose that a scene holds."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from meteor2.data.tables import Row, Tables
from meteor2.spec.inputs import HISTORY_TIMES_S

MAX_GAP_S = 1.5
"""Positions further apart in time than this say nothing about the motion between them."""
_SPEED_WINDOW_S = 0.1
_SAME_TIME_S = 1e-3
# No car does these, so a clock or a localiser has jumped.
MAX_SPEED_MPS, _MAX_ACCELERATION_MPS2, _POSE_NOISE_M = 100.0, 25.0, 1.0
SMOOTHING_S = 0.25
# Poses that no sample owns count for a scene this long before and after its samples.
_MARGIN_US = 10_000_000


def interpolate(times_s: np.ndarray, values: np.ndarray, at_s: np.ndarray) -> np.ndarray:
    """[n, k] values at rising times, to [..., k]. NaN outside them and in gaps."""
    last = len(times_s) - 1
    before = np.clip(np.searchsorted(times_s, at_s + _SAME_TIME_S) - 1, 0, last)
    after = np.minimum(before + 1, last)
    since_s, span_s = at_s - times_s[before], times_s[after] - times_s[before]
    joined = (span_s > 0) & (span_s <= MAX_GAP_S) & (since_s >= -_SAME_TIME_S)
    share = np.where(np.abs(since_s) <= _SAME_TIME_S, 0.0, np.nan)
    np.divide(since_s, span_s, out=share, where=joined)
    return values[before] + share[..., None] * (values[after] - values[before])


def rates(times_s: np.ndarray, values: np.ndarray, at_s: np.ndarray, half_s: float) -> np.ndarray:
    """The change a second, from `half_s` before to `half_s` after, or from the side that exists."""
    steps = np.array([-half_s, 0.0, half_s])[:, None]
    early, now, late = interpolate(times_s, values, at_s + steps)
    behind, ahead = (now - early) / half_s, (late - now) / half_s
    either = np.where(np.isnan(behind), ahead, behind)
    return np.where(np.isnan(behind + ahead), either, (behind + ahead) / 2)


def rotations_of(rows: list[Row]) -> np.ndarray:
    """[n, 3, 3] from records with a w, x, y, z quaternion."""
    quaternions = np.array([row["rotation"] for row in rows], float).reshape(len(rows), 4)
    if (odd := ~is_unit(quaternions)).any():
        raise ValueError(f"the rotation of {rows[odd.argmax()]['token']!r} is no unit quaternion")
    if not rows:
        return np.empty((0, 3, 3))
    return Rotation.from_quat(quaternions, scalar_first=True).as_matrix()


def is_unit(quaternions: ArrayLike) -> np.ndarray:
    """SciPy would scale any four numbers to a rotation."""
    return np.abs(np.hypot.reduce(quaternions, axis=-1) - 1) < 1e-2


def yaw_of(rotation: np.ndarray) -> np.ndarray:
    return np.arctan2(rotation[..., 1, 0], rotation[..., 0, 0])


@dataclass(frozen=True)
class EgoTrack:
    start_us: int
    times_s: np.ndarray
    """Since `start_us`, rising."""
    position_m: np.ndarray
    rotation: np.ndarray
    """[n, 3, 3] world from ego."""
    index: dict[str, int]
    """By the pose's token."""

    @classmethod
    def of(cls, poses: list[Row]) -> "EgoTrack":
        poses = sorted(poses, key=lambda pose: pose["timestamp"])
        start_us = poses[0]["timestamp"]
        return cls(
            start_us,
            np.array([pose["timestamp"] - start_us for pose in poses]) / 1e6,
            np.array([pose["translation"] for pose in poses], float),
            rotations_of(poses),
            {pose["token"]: number for number, pose in enumerate(poses)},
        )

    @cached_property
    def speeds_mps(self) -> np.ndarray:
        """Forward speed at each pose; NaN for one with no neighbour in time."""
        velocity = rates(self.times_s, self.position_m, self.times_s, _SPEED_WINDOW_S)
        return (velocity * self.rotation[:, :, 0]).sum(axis=1)

    @cached_property
    def jumps(self) -> dict[int, str]:
        """What the car does that no car can, by the pose at which it starts."""
        moved_m = np.linalg.norm(np.diff(self.position_m, axis=0), axis=1)
        steps_s = np.diff(self.times_s)
        leaps = np.flatnonzero(moved_m > _POSE_NOISE_M + MAX_SPEED_MPS * steps_s).tolist()
        found = {n: f"moves {moved_m[n]:.1f} m in {steps_s[n]:.3f} s" for n in leaps}
        change = rates(self.times_s, self.speeds_mps[:, None], self.times_s, SMOOTHING_S)[:, 0]
        for n in np.flatnonzero(np.abs(change) > _MAX_ACCELERATION_MPS2).tolist():
            found.setdefault(n, f"accelerates at {change[n]:.0f} m/s^2")
        return found

    def is_steady(self, pose: int, before_s: float = 0.0) -> bool:
        """Whether no jump spoils what the poses say of this moment, and of so long before it."""
        if not self.jumps:
            return True
        first = np.array(list(self.jumps))
        last = np.minimum(first + 1, len(self.times_s) - 1)
        late = self.times_s[last] >= self.times_s[pose] - before_s - SMOOTHING_S
        return not (late & (self.times_s[first] <= self.times_s[pose] + SMOOTHING_S)).any()

    @cached_property
    def ground_poses(self) -> np.ndarray:
        """[n, 3] world x, y and yaw."""
        return np.column_stack([self.position_m[:, :2], yaw_of(self.rotation)])

    def history_m(self, pose: int) -> np.ndarray | None:
        """`Frame.history_m`, or None where the track does not go back that far unbroken."""
        past_m = interpolate(self.times_s, self.position_m, self.times_s[pose] + HISTORY_TIMES_S)
        known = np.isfinite(past_m).all() and self.is_steady(pose, -HISTORY_TIMES_S[-1])
        return self.to_ego(pose, past_m)[:, :2] if known else None

    def to_world(self, pose: int, points_m: np.ndarray) -> np.ndarray:
        return points_m @ self.rotation[pose].T + self.position_m[pose]

    def to_ego(self, pose: int, points_m: np.ndarray) -> np.ndarray:
        return (points_m - self.position_m[pose]) @ self.rotation[pose]


def ego_tracks(tables: Tables) -> dict[str, EgoTrack]:
    """By scene token. A lone scene also gets the poses that belong to no sample."""
    scene_of = {row["token"]: row["scene_token"] for row in tables["sample"]}
    sample_of = {row["ego_pose_token"]: row["sample_token"] for row in tables["sample_data"]}
    scenes = set(scene_of.values())
    stamps = [row["timestamp"] for row in tables["sample"]]
    first_us, last_us = min(stamps, default=0) - _MARGIN_US, max(stamps, default=0) + _MARGIN_US
    poses = defaultdict(list)
    for pose in tables.optional("ego_pose"):
        sample = sample_of.get(pose["token"])
        if sample in scene_of:
            poses[scene_of[sample]].append(pose)
        elif not sample and len(scenes) == 1 and first_us <= pose["timestamp"] <= last_us:
            poses[next(iter(scenes))].append(pose)
    return {scene: EgoTrack.of(rows) for scene, rows in poses.items()}

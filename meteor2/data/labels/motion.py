"""What the driver did: the path, the controls and the command, from poses."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from meteor2.data.ego_track import MAX_GAP_S, SMOOTHING_S, EgoTrack, interpolate, rates, yaw_of
from meteor2.data.tables import Row, by_token
from meteor2.runtime.guardrail.vehicle import Vehicle
from meteor2.spec import classes
from meteor2.spec.errors import InputError
from meteor2.spec.heads import TIMES_S

WHEELBASE_M = Vehicle().wheelbase_m
"""The guardrail's own, since recordings do not state theirs."""
STANDING_MPS = 0.5
_BRAKING_MPS2 = -0.5
_TURNING_M = 2.0
_INDICATOR_AGE_S = _MAX_SKEW_S = 0.5
_STRAIGHT, _LEFT, _RIGHT = map(classes.COMMANDS.index, ("straight", "left", "right"))


@dataclass(frozen=True)
class Motion:
    """One row a frame."""

    pose: np.ndarray
    path_m: np.ndarray
    command: np.ndarray
    steering_rad: np.ndarray
    acceleration_mps2: np.ndarray
    brake: np.ndarray


def motion_at(track: EgoTrack, poses: list[int], vehicle_states: list[Row]) -> Motion:
    """At these of the track's poses."""
    times_s, at_s = track.times_s, track.times_s[poses]
    ahead_m = interpolate(times_s, track.position_m, at_s[:, None] + TIMES_S)
    path_m = ((ahead_m - track.position_m[poses, None]) @ track.rotation[poses])[..., :2]
    yaw_rad = yaw_of(track.rotation)
    turning = np.column_stack([track.speeds_mps, np.unwrap(yaw_rad)])
    acceleration_mps2, yaw_rate = rates(times_s, turning, at_s, SMOOTHING_S).T
    speed_mps = track.speeds_mps[poses]
    moving_mps = np.where(np.abs(speed_mps) >= STANDING_MPS, speed_mps, np.nan)
    command = indicated(vehicle_states, track.start_us, at_s)
    return Motion(
        track.ground_poses[poses],
        path_m,
        np.where(command >= 0, command, [_followed(path) for path in path_m]),
        np.arctan(WHEELBASE_M * yaw_rate / moving_mps),
        acceleration_mps2,
        np.where(np.isnan(acceleration_mps2), np.nan, acceleration_mps2 < _BRAKING_MPS2),
    )


def _followed(path_m: np.ndarray) -> int:
    known_m = path_m[np.isfinite(path_m[:, 1]), 1]
    left_m = known_m[-1] if len(known_m) else 0.0
    return _LEFT if left_m > _TURNING_M else _RIGHT if left_m < -_TURNING_M else _STRAIGHT


def indicated(states: list[Row], start_us: int, at_s: np.ndarray) -> np.ndarray:
    """The indicators' latest command, or -1 where there is no recent record of them."""
    states = sorted((s for s in states if s.get("indicators")), key=lambda s: s["timestamp"])
    if not states:
        return np.full(len(at_s), -1)
    times_s = np.array([state["timestamp"] - start_us for state in states]) / 1e6
    nearest = np.searchsorted((times_s[1:] + times_s[:-1]) / 2, at_s)
    commands = []
    for lamps in (states[number]["indicators"] for number in nearest):
        left, right = (str(lamps.get(side)).lower() == "on" for side in ("left", "right"))
        commands.append(_STRAIGHT if left == right else _LEFT if left else _RIGHT)
    return np.where(np.abs(times_s[nearest] - at_s) <= _INDICATOR_AGE_S, commands, -1)


def pose_of(ego: EgoTrack, shot: Row, sample_s: float) -> int:
    """That of a `sample_data` record, given the time of its sample."""
    pose = ego.index[shot["ego_pose_token"]]
    skew_s = ego.start_us / 1e6 + ego.times_s[pose] - sample_s
    if abs(skew_s) > _MAX_SKEW_S:
        raise InputError(
            f"the pose of {shot['filename']} is {skew_s:+.2f} s from its sample; put the "
            "sensors on one clock"
        )
    return pose


def check_samples(samples: list[Row]) -> None:
    """Refuse a clock that stands, runs backwards or leaps between one sample and the next."""
    known = by_token(samples)
    pairs = [(row, known[row["next"]]) for row in samples if row.get("next") in known]
    steps_s = [(after["timestamp"] - before["timestamp"]) / 1e6 for before, after in pairs]
    longest_s = max(MAX_GAP_S, 5 * float(np.median(steps_s))) if pairs else 0.0
    for (before, _), step_s in zip(pairs, steps_s, strict=True):
        if not 0 < step_s <= longest_s:
            raise InputError(
                f"the clock jumps by {step_s:+.3f} s after sample {before['token']}; correct the "
                "timestamps, or cut the scene there"
            )
    for before, after in pairwise(sorted(samples, key=lambda row: row["timestamp"])):
        if before["timestamp"] == after["timestamp"]:
            raise InputError(f"samples {before['token']} and {after['token']} have one timestamp")


def check_track(track: EgoTrack) -> None:
    """Refuse poses that no car could have driven."""
    for first, what in track.jumps.items():
        stamp = track.start_us + round(track.times_s[first] * 1e6)
        raise InputError(
            f"the clock or the pose jumps: at timestamp {stamp} the car {what}; correct "
            "ego_pose.json (microseconds and metres), or cut the scene there"
        )

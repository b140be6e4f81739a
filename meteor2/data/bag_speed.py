"""The vehicle's speed and past path, from whichever of the usual messages a bag holds."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from meteor2.data.bag_file import VELOCITY_REPORTS, BagFile, Message
from meteor2.data.bag_rig import BagCalibration
from meteor2.data.ego_track import MAX_SPEED_MPS, interpolate
from meteor2.spec.errors import InputError
from meteor2.spec.inputs import HISTORY_TIMES_S

# The best first.
_TYPES = (
    *VELOCITY_REPORTS,
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/TwistWithCovarianceStamped",
    "geometry_msgs/msg/TwistStamped",
)
# What the car was asked to do is not what it did.
_WISHES = re.compile(r"cmd|command|target|desired|setpoint|planning", re.IGNORECASE)
_FRESH_S = 0.1
_STEP_S = 0.05


class BagSpeed:
    """`topic` is None where no message tells the speed along the vehicle."""

    def __init__(self, bag: BagFile, calibration: BagCalibration) -> None:
        self._bag, self._calibration = bag, calibration
        ranked = sorted(
            (_TYPES.index(kind), topic)
            for topic, kind in bag.types.items()
            if kind in _TYPES and not _WISHES.search(topic)
        )
        firsts = (bag.first(topic) for _, topic in ranked)
        usable = [first[0] for first in firsts if first and self._motion(first) is not None]
        self.topic, self.others = next(iter(usable), None), usable[1:]
        self._readings: dict[int, tuple[float, float]] = {}

    def add(self, message: Message, stamp_ns: int) -> None:
        if (motion := self._motion(message)) is not None and abs(motion[0]) <= MAX_SPEED_MPS:
            self._readings[stamp_ns] = motion

    def at(self, stamps_ns: np.ndarray) -> np.ndarray:
        """NaN where there is no recent reading."""
        return self._sampled(stamps_ns)[..., 0]

    def histories_m(self, stamps_ns: np.ndarray) -> np.ndarray:
        """[n, 3, 2] `Frame.history_m`, reckoned back from the speed and the yaw rate. NaN where the
        readings do not reach, and where the yaw rate is always zero, as an unfilled one is."""
        steps = np.round(-HISTORY_TIMES_S / _STEP_S).astype(int)
        before_ns = np.round((np.arange(steps.max()) + 0.5) * _STEP_S * 1e9).astype(np.int64)
        moved = self._sampled(stamps_ns[:, None] - before_ns) * -_STEP_S
        if not any(yaw_rate for _, yaw_rate in self._readings.values()):
            moved[:] = np.nan
        yaw_rad = np.cumsum(moved[..., 1], axis=1) - moved[..., 1] / 2
        past = np.cumsum(moved[..., 0] * np.exp(1j * yaw_rad), axis=1)[:, steps - 1]
        return np.stack([past.real, past.imag], axis=-1)

    def _sampled(self, stamps_ns: np.ndarray) -> np.ndarray:
        """[..., 2] speeds and yaw rates."""
        if not self._readings:
            return np.full((*stamps_ns.shape, 2), np.nan)
        known_ns, motions = map(np.array, zip(*sorted(self._readings.items()), strict=True))
        times_s, at_s = (known_ns - known_ns[0]) / 1e9, (stamps_ns - known_ns[0]) / 1e9
        inside_s = np.clip(at_s, 0, times_s[-1])
        at_s = np.where(np.abs(inside_s - at_s) <= _FRESH_S, inside_s, at_s)
        return interpolate(times_s, motions, at_s)

    def _motion(self, message: Message) -> tuple[float, float] | None:
        """The speed and the yaw rate. None in a frame that does not turn with the car, such as a
        GNSS's."""
        parsed: Any = self._bag.parsed(message)
        if self._bag.types[message[0]] in VELOCITY_REPORTS:
            return float(parsed.longitudinal_velocity), float(parsed.heading_rate)
        frame = getattr(parsed, "child_frame_id", parsed.header.frame_id).lstrip("/")
        twist = getattr(parsed.twist, "twist", parsed.twist)
        linear, angular = ((each.x, each.y, each.z) for each in (twist.linear, twist.angular))
        if not frame or frame.rpartition("/")[2] in ("base_link", "base_footprint"):
            return float(linear[0]), float(angular[2])
        if re.search(r"gps|gnss|navsat|map|odom|world|earth|enu|ned\b", frame, re.IGNORECASE):
            return None
        with suppress(InputError):
            if placement := self._calibration.frames.placement(frame):
                rotation = placement.pose()[:3, :3]
                return float(rotation[0] @ linear), float(rotation[2] @ angular)
        return None

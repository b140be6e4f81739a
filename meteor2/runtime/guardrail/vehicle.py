"""The ego vehicle's size and limits."""

import math
from dataclasses import dataclass

from meteor2.spec.errors import InputError

_REACTION_S = 0.5
# How far a mirror or a bracket holds a camera from the body.
_BRACKET_M = 0.35
FIRM_BRAKING_MPS2 = 4.0
"""The hardest braking that NAVSIM still calls comfortable is 4.05."""


@dataclass(frozen=True)
class Vehicle:
    """A mid-size car on a dry road. The ego frame's origin is under its rear axle."""

    length_m: float = 4.6
    width_m: float = 1.9
    rear_m: float = 1.0
    """From the rear axle back to the bumper."""
    wheelbase_m: float = 2.8
    steering_rad: float = 0.6
    acceleration_mps2: float = 4.0
    braking_mps2: float = 8.0
    lateral_mps2: float = 6.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value <= 30:
                raise InputError(f"the vehicle's {name} is {value:g}; give above 0 and up to 30")
        if self.steering_rad >= math.pi / 2:
            raise InputError(f"the vehicle's steering_rad is {self.steering_rad:g}; give radians")
        if self.wheelbase_m > self.front_m:
            raise InputError(
                f"a vehicle {self.length_m:g} m long has no room for a rear overhang of "
                f"{self.rear_m:g} m and a wheelbase of {self.wheelbase_m:g} m"
            )

    @classmethod
    def parse(cls, text: str) -> "Vehicle":
        """From `LENGTH,WIDTH,REAR,WHEELBASE` in metres."""
        try:
            length_m, width_m, rear_m, wheelbase_m = map(float, text.split(","))
        except ValueError:
            raise InputError(
                f"--vehicle takes length, width, rear overhang and wheelbase in metres, such as "
                f"4.6,1.9,1.0,2.8, not '{text}'"
            ) from None
        return cls(length_m, width_m, rear_m, wheelbase_m)

    @property
    def front_m(self) -> float:
        """From the rear axle to the front bumper."""
        return self.length_m - self.rear_m

    def carries(self, x_m: float, y_m: float) -> bool:
        """Whether a camera there could be mounted on a vehicle of this size."""
        along = -self.rear_m - _BRACKET_M <= x_m <= self.front_m + _BRACKET_M
        return along and abs(y_m) <= self.width_m / 2 + _BRACKET_M

    def curvature(self, speed_mps: float = 0.0) -> float:
        """The tightest turn, in 1/m, that the steering and the tyres allow at this speed."""
        lock = math.tan(self.steering_rad) / self.wheelbase_m
        return min(lock, self.lateral_mps2 / max(speed_mps**2, 1e-9))

    def stopping_m(self, speed_mps: float) -> float:
        """The room for a firm stop that begins only after the next few frames."""
        return speed_mps * _REACTION_S + speed_mps**2 / (
            2 * min(FIRM_BRAKING_MPS2, self.braking_mps2)
        )

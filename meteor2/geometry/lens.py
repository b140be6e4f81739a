"""Lens models: rays in the camera frame to the normalised image plane, and back.

Names and coefficient order are ROS's and OpenCV's. The camera frame is x right, y down, z forward.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyval

from meteor2.spec.errors import InputError

COEFFICIENT_COUNTS = {
    "pinhole": (0,),
    "plumb_bob": (4, 5),  # k1 k2 p1 p2 [k3]
    "rational_polynomial": (8, 12, 14),  # k1 k2 p1 p2 k3 k4 k5 k6 [s1 s2 s3 s4 [tx ty]]
    "equidistant": (4,),  # k1 k2 k3 k4
}
_SKEW_TERMS = [2, 3, 8, 9, 10, 11]  # p1 p2 s1 s2 s3 s4


@dataclass(frozen=True)
class Lens:
    model: str = "pinhole"
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        counts = COEFFICIENT_COUNTS.get(self.model)
        if counts is None:
            known = ", ".join(COEFFICIENT_COUNTS)
            raise InputError(f"lens model {self.model!r} is not supported (supported: {known})")
        if len(self.distortion) not in counts:
            raise InputError(
                f"lens model '{self.model}' takes {' or '.join(map(str, counts))} distortion "
                f"coefficients, not {len(self.distortion)}"
            )
        if not np.isfinite(self.distortion).all():
            raise InputError("a distortion coefficient is not a finite number")
        # A rational lens's coefficients reach the thousands.
        if np.abs(self._padded).max() > 1e6:
            raise InputError("a distortion coefficient is above a million")
        if any(self.distortion[12:]):
            raise InputError("the tilted-sensor lens model (tau_x, tau_y) is not supported")
        # Real lenses have a few hundredths at most.
        if self._skewed and np.abs(self._padded[_SKEW_TERMS]).max() > 0.25:
            raise InputError(
                "a tangential or thin-prism coefficient is above 0.25; the order is k1 k2 p1 p2 k3"
            )

    def project(self, rays: np.ndarray) -> np.ndarray:
        """[..., 3] rays to [..., 2] points; NaN where the lens does not see the ray."""
        off_axis = np.hypot(rays[..., 0], rays[..., 1])
        angle_rad = np.arctan2(off_axis, rays[..., 2])
        angle_rad = np.where(angle_rad <= self.max_angle_rad, angle_rad, np.nan)
        direction = rays[..., :2] / np.maximum(off_axis, 1e-12)[..., None]
        return direction * self._radius(angle_rad)[..., None] + self._skew(direction, angle_rad)

    def unproject(self, points: np.ndarray) -> np.ndarray:
        """[..., 2] points to [..., 3] unit rays; NaN where no ray lands on the point."""
        angles_rad, radii = self._rising
        radial = points
        for _ in range(8 if self._skewed else 1):
            radius = np.hypot(radial[..., 0], radial[..., 1])
            angle_rad = np.interp(radius, radii, angles_rad)
            direction = radial / np.maximum(radius, 1e-12)[..., None]
            radial = points - self._skew(direction, angle_rad)
        angle_rad = np.where(radius <= radii[-1], angle_rad, np.nan)[..., None]
        return np.concatenate([direction * np.sin(angle_rad), np.cos(angle_rad)], axis=-1)

    @property
    def max_angle_rad(self) -> float:
        """Past this angle from the axis the polynomial folds back into the image."""
        return float(self._rising[0][-1])

    @cached_property
    def _rising(self) -> tuple[np.ndarray, np.ndarray]:
        """Angles and image radii, for as long as the radius grows."""
        widest_deg = 135.0 if self.model == "equidistant" else 85.0
        angles_rad = np.linspace(0.0, np.radians(widest_deg), 16384)
        with np.errstate(all="ignore"):
            radii = self._radius(angles_rad)
            falling = np.flatnonzero(~(np.diff(radii) > 0))
        end = falling[0] + 1 if len(falling) else len(radii)
        return angles_rad[:end], radii[:end]

    @cached_property
    def _padded(self) -> np.ndarray:
        return np.pad(np.array(self.distortion, float), (0, 14 - len(self.distortion)))

    @property
    def _skewed(self) -> bool:
        return self.model != "equidistant" and bool(self._padded[_SKEW_TERMS].any())

    def _radius(self, angle_rad: np.ndarray) -> np.ndarray:
        if self.model == "equidistant":
            return angle_rad * polyval(angle_rad**2, [1.0, *self.distortion])
        k1, k2, _, _, k3, k4, k5, k6 = self._padded[:8]
        r = np.tan(angle_rad)
        return r * polyval(r * r, [1.0, k1, k2, k3]) / polyval(r * r, [1.0, k4, k5, k6])

    def _skew(self, direction: np.ndarray, angle_rad: np.ndarray) -> np.ndarray:
        """The tangential and thin-prism terms."""
        if not self._skewed:
            return np.zeros_like(direction)
        p1, p2, s1, s2, s3, s4 = self._padded[_SKEW_TERMS]
        r = np.tan(angle_rad)
        x, y, r2 = direction[..., 0] * r, direction[..., 1] * r, r * r
        dx = 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + s1 * r2 + s2 * r2 * r2
        dy = 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + s3 * r2 + s4 * r2 * r2
        return np.stack([dx, dy], axis=-1)

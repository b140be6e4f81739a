"""One calibrated camera on a vehicle.

The ego frame is x forward, y left, z up, with its origin on the ground. The camera frame is x
right, y down, z forward. Pixel (0, 0) is the centre of the top left pixel.
"""

import re
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from meteor2.geometry.lens import Lens
from meteor2.spec.errors import InputError

MAX_IMAGE_SIDE = 16384
BODY_FROM_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


@dataclass(frozen=True)
class Camera:
    """The fields are those of a rig file. A camera that cannot be right is refused."""

    name: str
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    position_m: tuple[float, float, float]
    heading_deg: float = 0.0
    pitch_down_deg: float = 0.0
    roll_deg: float = 0.0
    lens: str = "pinhole"
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "position_m", tuple(map(float, self.position_m)))
        object.__setattr__(self, "distortion", tuple(map(float, self.distortion)))
        try:
            self._check_fields()
            self._check_intrinsics()
            self._check_pose()
        except InputError as error:
            raise InputError(f"camera {self.name!r:.70}: {error}") from None

    @classmethod
    def from_pose(cls, name: str, ego_from_camera: np.ndarray, **intrinsics: Any) -> "Camera":
        """A camera from the 4 x 4 pose of its optical frame."""
        check_rigid(ego_from_camera, f"camera '{name}'")
        body = ego_from_camera[:3, :3] @ BODY_FROM_OPTICAL.T
        heading = np.arctan2(body[1, 0], body[0, 0])
        pitch = np.arctan2(-body[2, 0], np.hypot(body[0, 0], body[1, 0]))
        # Roll is what remains, which also holds for a camera that looks straight down.
        rolled = turned(heading, pitch, 0.0).T @ body
        return cls(
            name,
            position_m=tuple(ego_from_camera[:3, 3]),
            heading_deg=float(np.degrees(heading)),
            pitch_down_deg=float(np.degrees(pitch)),
            roll_deg=float(np.degrees(np.arctan2(rolled[2, 1], rolled[1, 1]))),
            **intrinsics,
        )

    def resized(self, width: int, height: int | None = None) -> "Camera":
        """The same camera with its images scaled; by default, in proportion."""
        height = height or round(self.height * width / self.width)
        if (width, height) == (self.width, self.height):
            return self
        across, down = width / self.width, height / self.height
        return replace(
            self, width=width, height=height, fx=self.fx * across, fy=self.fy * down,
            cx=(self.cx + 0.5) * across - 0.5, cy=(self.cy + 0.5) * down - 0.5,
        )  # fmt: skip

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def lens_model(self) -> Lens:
        return Lens(self.lens, self.distortion)

    @cached_property
    def ego_from_camera(self) -> np.ndarray:
        """The 4 x 4 pose of the optical frame."""
        angles_rad = np.radians([self.heading_deg, self.pitch_down_deg, self.roll_deg])
        return rigid(turned(*angles_rad) @ BODY_FROM_OPTICAL, self.position_m)

    @property
    def looks_forward(self) -> bool:
        return bool(np.cos(np.radians(self.heading_deg)) > np.cos(np.radians(45.0)))

    def project(self, points_m: np.ndarray) -> np.ndarray:
        """[..., 3] ego points to [..., 2] pixels (u, v); NaN where the lens does not see them."""
        rays = (points_m - self.position_m) @ self.ego_from_camera[:3, :3]
        return self.lens_model.project(rays) * (self.fx, self.fy) + (self.cx, self.cy)

    def in_image(self, pixels: np.ndarray) -> np.ndarray:
        return inside(pixels, self.height, self.width)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """[..., 2] pixels to [..., 3] unit directions in the ego frame."""
        points = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        return self.lens_model.unproject(points) @ self.ego_from_camera[:3, :3].T

    def ground(self, pixels: np.ndarray) -> np.ndarray:
        """[..., 2] pixels to [..., 2] ego x, y on the ground; NaN at and above the horizon."""
        rays = self.rays(pixels)
        drop = np.where(rays[..., 2:] < -1e-9, -rays[..., 2:], np.nan)
        return self.position_m[:2] + rays[..., :2] * self.position_m[2] / drop

    def _check_fields(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", self.name):
            raise InputError("a name is 1 to 64 letters, digits, '_' and '-'")
        if len(self.position_m) != 3:
            raise InputError("position_m takes three numbers: x, y, z")
        numbers = ("fx", "fy", "cx", "cy", "position_m", "heading_deg", "pitch_down_deg")
        for field in (*numbers, "roll_deg"):
            if not np.isfinite(getattr(self, field)).all():
                raise InputError(f"{field} is {getattr(self, field)}, not a finite number")

    def _check_intrinsics(self) -> None:
        size = f"{self.width} x {self.height}"
        if not (
            min(self.width, self.height) >= 16 and max(self.width, self.height) <= MAX_IMAGE_SIDE
        ):
            raise InputError(f"the image is {size}; each side must be 16 to {MAX_IMAGE_SIDE}")
        if not (0.1 * self.width <= self.fx <= 20 * self.width and 0.5 <= self.fy / self.fx <= 2):
            raise InputError(
                f"fx = {self.fx:g} and fy = {self.fy:g} are no focal lengths for a {size} image; "
                "give them in pixels"
            )
        # Sensors are often read out with sky rows left off, so cy gets more room than cx.
        if abs(self.cx / self.width - 0.5) > 0.15 or abs(self.cy / self.height - 0.5) > 0.3:
            raise InputError(
                f"the principal point ({self.cx:g}, {self.cy:g}) is far from the middle of a "
                f"{size} image; are the intrinsics for another image size?"
            )
        if self.lens_model.max_angle_rad < min(np.radians(10.0), 0.2 * self.width / self.fx):
            raise InputError("the distortion folds back near the image centre; check its order")

    def _check_pose(self) -> None:
        x, y, z = self.position_m
        where = f"position ({x:g}, {y:g}, {z:g}) m"
        if abs(x) > 25 or abs(y) > 5 or abs(z) > 8:
            raise InputError(f"{where} is off the vehicle; millimetres or centimetres for metres?")
        if z < 0.1:
            raise InputError(
                f"{where} is not above the ground; is the extrinsic inverted, or the origin not "
                "on the ground?"
            )
        # Pitched past 90 degrees, it would look the other way than its heading says.
        if abs(self.pitch_down_deg) > 90 or max(abs(self.heading_deg), abs(self.roll_deg)) > 360:
            raise InputError(
                "the pitch must be within 90 degrees each way, and the heading and roll within 360"
            )
        u, v = np.meshgrid(np.linspace(0, self.width - 1, 17), np.linspace(0, self.height - 1, 17))
        range_m = np.linalg.norm(self.ground(np.stack([u, v], axis=-1)) - (x, y), axis=-1)
        if not (range_m < 80).any():
            raise InputError(
                f"it sees no ground within 80 m (pitch down {self.pitch_down_deg:.1f} degrees); "
                "check the rotation's units, direction and axes"
            )


def inside(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Which of [..., 2] pixels (u, v) lie on an image of this size. NaN does not."""
    u, v = pixels[..., 0], pixels[..., 1]
    return (u >= -0.5) & (u < columns - 0.5) & (v >= -0.5) & (v < rows - 0.5)


def on_ground(xy_m: np.ndarray) -> np.ndarray:
    """[..., 2] ground positions as [..., 3] ego points."""
    return np.concatenate([xy_m, np.zeros_like(xy_m[..., :1])], axis=-1)


def turned(heading_rad: float, pitch_down_rad: float, roll_rad: float) -> np.ndarray:
    """Rz Ry Rx: the axes of a frame with x forward and z up, in its parent."""
    return _turn(2, heading_rad) @ _turn(1, pitch_down_rad) @ _turn(0, roll_rad)


def rigid(rotation: ArrayLike, translation_m: ArrayLike = (0.0, 0.0, 0.0)) -> np.ndarray:
    """The 4 x 4 transform that rotates, then translates."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation_m
    return pose


def check_rigid(pose: np.ndarray, owner: str) -> None:
    """Refuse a 4 x 4 matrix that is no pose. The slack is for numbers kept to three decimals."""
    rotation = pose[:3, :3]
    if not np.isfinite(pose).all():
        raise InputError(f"{owner}: its pose holds a number that is not finite")
    if not np.allclose(pose[3], (0, 0, 0, 1)):
        raise InputError(f"{owner}: its matrix does not end in the row 0 0 0 1; is it transposed?")
    if (
        np.abs(rotation).max() > 2
        or np.abs(rotation @ rotation.T - np.eye(3)).max() > 5e-3
        or np.linalg.det(rotation) < 0
    ):
        raise InputError(f"{owner}: its rotation scales, shears or mirrors")


def _turn(axis: int, angle_rad: float) -> np.ndarray:
    return cv2.Rodrigues(np.eye(3)[axis] * angle_rad)[0]

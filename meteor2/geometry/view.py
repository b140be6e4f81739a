"""What the network sees of a camera: its image scaled to the input width, and a band of rows."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from meteor2.geometry.camera import Camera, inside
from meteor2.geometry.rig import Rig
from meteor2.spec.errors import InputError
from meteor2.spec.heads import STRIDE

MAX_VIEWS = 12
MIN_ROWS = 32

# What a crop must keep, as (distance, height) in metres.
_ALL_AROUND = (
    (3.0, 0.0),  # the ground, from here outwards
    (3.0, 2.0),  # a whole pedestrian beside the car
    (25.0, 3.0),  # a van
)
_FAR_LIGHT, _NEAR_LIGHT = (45.0, 6.0), (15.0, 6.0)


@dataclass(frozen=True)
class View:
    camera: Camera
    columns: int
    scaled_rows: int
    top: int
    rows: int

    @property
    def name(self) -> str:
        return self.camera.name

    @property
    def feature_shape(self) -> tuple[int, int]:
        return -(-self.rows // STRIDE), -(-self.columns // STRIDE)

    @property
    def scale(self) -> np.ndarray:
        return np.array([self.columns / self.camera.width, self.scaled_rows / self.camera.height])

    def from_camera(self, pixels: np.ndarray) -> np.ndarray:
        """[..., 2] pixels (u, v) of the camera's image, as pixels of the network's input."""
        return (pixels + 0.5) * self.scale - 0.5 - (0, self.top)

    def to_camera(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels + (0, self.top) + 0.5) / self.scale - 0.5

    def project(self, points_m: np.ndarray) -> np.ndarray:
        """[..., 3] ego points to input pixels; NaN where this view does not see them."""
        pixels = self.from_camera(self.camera.project(points_m))
        return np.where(inside(pixels, self.rows, self.columns)[..., None], pixels, np.nan)

    def sized_like(self, other: Camera) -> "View":
        """This view of its own camera, whose images now come at `other`'s size."""
        if other.width < min(self.columns, self.camera.width):
            raise InputError(
                f"the images of camera '{self.name}' are {other.width} wide, and the network "
                f"looks at {self.columns} columns; use larger images or a smaller input size"
            )
        return replace(self, camera=self.camera.resized(other.width, other.height))

    def fit(self, image: np.ndarray) -> np.ndarray:
        """The camera's uint8 image, scaled and cropped to [rows, columns, 3]."""
        camera = self.camera
        if image.shape[2:] != (3,) or image.dtype != np.uint8:
            raise InputError(
                f"camera '{self.name}' takes RGB uint8 [rows, columns, 3] images, not "
                f"{image.dtype} {list(image.shape)}"
            )
        if image.shape[:2] != (camera.height, camera.width):
            raise InputError(
                f"camera '{self.name}' takes {camera.width} x {camera.height} images, and this "
                f"one is {image.shape[1]} x {image.shape[0]}; export with the rig that made it"
            )
        # Bilinear scaling aliases below a half. Halving by area does not, and is ten times as fast
        # as area scaling by any other factor, so an odd last row or column is left off.
        factor = 1
        while image.shape[1] >= 2 * self.columns:
            rows, columns, factor = image.shape[0] // 2, image.shape[1] // 2, 2 * factor
            even = image[: 2 * rows, : 2 * columns]
            image = cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA)
        if camera.width % factor or camera.height % factor:
            origin, diagonal = (self.to_camera(np.array([[0, 0], [1, 1]])) + 0.5) / factor - 0.5
            return cv2.warpAffine(
                image, np.column_stack([np.diag(diagonal - origin), origin]),
                (self.columns, self.rows), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )  # fmt: skip
        if image.shape[:2] != (self.scaled_rows, self.columns):
            image = cv2.resize(image, (self.columns, self.scaled_rows))
        return image[self.top : self.top + self.rows]


def views_of(rig: Rig, input_size: tuple[int, int], crop: bool) -> tuple[View, ...]:
    """Each image scaled to the input's width, with at most `input_size[0]` of its rows."""
    if len(rig.cameras) > MAX_VIEWS:
        raise InputError(
            f"the network takes at most {MAX_VIEWS} cameras and the rig has "
            f"{len(rig.cameras)}; pick some with RIG:CAMERA,..."
        )
    views = []
    for camera in rig.cameras:
        scaled_rows = round(camera.height * input_size[1] / camera.width)
        if scaled_rows < MIN_ROWS:
            raise InputError(f"camera '{camera.name}' has only {scaled_rows} rows at this width")
        whole = View(camera, input_size[1], scaled_rows, 0, scaled_rows)
        first, end = useful_rows(whole, camera == rig.front)
        rows = min(input_size[0], scaled_rows)
        if crop:
            # A multiple of 16 leaves the finest upsampling nothing to trim.
            rows = min(max(-(-(end - first) // 16) * 16, MIN_ROWS), rows)
        top = (first + end - rows) // 2
        if end - first > rows:
            # Not all of it fits. Near ground and high lights go before the horizon does.
            top = min(top, useful_rows(whole, reads_lights=False)[0])
        views.append(replace(whole, top=min(max(top, 0), scaled_rows - rows), rows=rows))
    return tuple(views)


def useful_rows(view: View, reads_lights: bool) -> tuple[int, int]:
    """The first and the end row of the scaled image that show anything a crop must keep."""
    whole, camera = replace(view, top=0, rows=view.scaled_rows), view.camera
    # Every pixel of a coarse lattice that looks between the floor and the ceiling is useful.
    u, v = np.meshgrid(np.linspace(0, whole.columns - 1, 33), np.arange(whole.rows))
    rays = camera.rays(whole.to_camera(np.stack([u, v], axis=-1)))
    slope = rays[..., 2] / np.maximum(np.hypot(rays[..., 0], rays[..., 1]), 1e-9)
    marks = (*_ALL_AROUND, _FAR_LIGHT) if camera.looks_forward else _ALL_AROUND
    slopes = [(height - camera.position_m[2]) / distance for distance, height in marks]
    kept = [v[(slope >= min(slopes)) & (slope <= max(slopes))]]
    if reads_lights and camera.looks_forward:
        # Lights hang over the ego lane or the lane beside it.
        lights = np.array([(_NEAR_LIGHT[0], y, _NEAR_LIGHT[1]) for y in (-3.5, 0.0, 3.5)])
        kept.append(np.nan_to_num(whole.from_camera(camera.project(lights))[:, 1]))
    every = np.concatenate(kept).clip(0, whole.rows - 1)
    if not len(every):
        return 0, whole.rows
    return max(int(every.min()) - 1, 0), min(int(every.max()) + 2, whole.rows)


def share_lost(view: View, reads_lights: bool) -> float:
    """The share of the useful rows that lie outside the view."""
    first, end = useful_rows(view, reads_lights)
    return (max(view.top - first, 0) + max(end - view.top - view.rows, 0)) / (end - first)

"""What the cameras can see past the boxes of road users."""

import numpy as np

from meteor2.geometry.camera import Camera
from meteor2.geometry.rig import Rig

# Where a box is looked at, as shares of its length, width and height from its middle.
_SPOTS = np.stack(np.meshgrid([-0.4, 0, 0.4], [-0.35, 0.35], [-0.2, 0.3]), -1).reshape(-1, 3)
_MIN_SPOTS = 3


def visible(rig: Rig, centre_m: np.ndarray, size_m: np.ndarray, yaw_rad: np.ndarray) -> np.ndarray:
    """Which of [n] boxes show a quarter of themselves to the cameras, past the others."""
    local = _SPOTS * size_m[:, None]
    turned = (local[..., 0] + 1j * local[..., 1]) * np.exp(1j * yaw_rad)[:, None]
    spots = (np.stack([turned.real, turned.imag, local[..., 2]], -1) + centre_m[:, None]).reshape(
        -1, 3
    )
    owner = np.repeat(np.arange(len(centre_m)), len(_SPOTS))
    seen = np.zeros(len(spots), bool)
    for camera in rig.cameras:
        shown = np.flatnonzero(camera.in_image(camera.project(spots)) & ~seen)
        blocked = _blocked(camera, spots[shown], centre_m, size_m, yaw_rad)
        blocked[owner[shown], np.arange(len(shown))] = False
        seen[shown] = ~blocked.any(axis=0)
    return seen.reshape(-1, len(_SPOTS)).sum(axis=1) >= _MIN_SPOTS


def _blocked(
    camera: Camera,
    points_m: np.ndarray,
    centre_m: np.ndarray,
    size_m: np.ndarray,
    yaw_rad: np.ndarray,
) -> np.ndarray:
    """[boxes, points] whether the box is in the way.

    A rider's box overlaps the bicycle's, and neither hides the other.
    """
    cos, sin, zero = np.cos(yaw_rad), np.sin(yaw_rad), np.zeros(len(yaw_rad))
    axes = np.array([[cos, sin, zero], [-sin, cos, zero], [zero, zero, zero + 1]]).swapaxes(1, 2)
    middle = (axes * (centre_m - camera.position_m)).sum(axis=-1, keepdims=True).astype(np.float32)
    half = (size_m.T[..., None] / 2).astype(np.float32)
    along = axes.astype(np.float32) @ (points_m - camera.position_m).T.astype(np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        one, other = (middle - half) / along, (middle + half) / along
    enters, leaves = np.minimum(one, other).max(axis=0), np.maximum(one, other).min(axis=0)
    return (enters > 0) & (enters < leaves) & (leaves < 1)

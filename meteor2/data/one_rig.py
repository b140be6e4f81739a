"""Labelled frames from a fleet, as one rig would have taken them.

Two vehicles' cameras differ mostly in where they point and in their lenses, which a warp undoes
exactly. What a few centimetres between their mounts do, no warp can undo.
"""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from meteor2.data.labels.dataset import LabelledFrames, Scene
from meteor2.data.labels.record import IGNORED, CameraLabels, Labels
from meteor2.geometry.camera import Camera
from meteor2.geometry.rig import Rig
from meteor2.runtime.frames import Frame
from meteor2.spec.errors import InputError
from meteor2.spec.grid import cell_indices

MOST_MOVED_M, MOST_TURNED_DEG, MOST_ZOOM = 0.1, 3.0, 0.05
_SHIFT_CELLS = 96


def check_rig(rig: Rig, scenes: Iterable[Scene], warp: bool) -> int:
    """Refuse scenes that are not this rig's, or with `warp` those that a warp cannot make so.

    Returns how many other calibrations there are.
    """
    rigs = {scene.rig: scene for scene in scenes}
    others = {other: scene for other, scene in rigs.items() if rig.differences(other)}
    for other, scene in others.items():
        start = f"the scene {scene.name} is from another rig than the network's"
        if far := rig.differences(other, MOST_MOVED_M, MOST_TURNED_DEG, MOST_ZOOM):
            end = "Train on each rig apart" if warp else "Its scores would mean nothing"
            raise InputError(f"{start}: {far[0]}. {end}")
        if not warp:
            raise InputError(
                f"{start}: {rig.differences(other)[0]}. Training warps such images, but a vehicle "
                "does not, so their scores would mean nothing; score a network that was trained "
                f"or exported with --rig {shlex.quote(scene.root)}"
            )
    return len(others)


def labelled_frame(rig: Rig, frames: LabelledFrames, index: int) -> tuple[Frame, Labels]:
    """The images keep their size. The 2D boxes come in `rig`'s own pixels."""
    frame, labels = frames.frame(index), frames.labels(index)
    images, cameras = dict(frame.images), dict(labels.cameras)
    pairs, taken_by = _pairs(rig, frames.scene_of(index).rig)
    for ours, theirs, warp in pairs:
        name, own = ours.name, cameras[ours.name]
        if warp:
            images[name] = _warped(images[name], ours, theirs, cv2.INTER_LINEAR, 0)
            own = _with_maps_warped(own, ours, theirs)
        if own.boxes is not None and ours != theirs:
            corners = own.boxes[:, 1:].reshape(-1, 2, 2)
            scale = ours.width / theirs.width, ours.height / theirs.height
            corners = _seen_by(ours, theirs, corners) if warp else (corners + 0.5) * scale - 0.5
            boxes = np.column_stack([own.boxes[:, 0], corners.reshape(-1, 4)])
            own = replace(own, boxes=boxes[np.isfinite(boxes).all(axis=1)])
        cameras[name] = own
    return replace(frame, images=images, rig=taken_by), replace(labels, cameras=cameras)


@lru_cache(maxsize=256)
def _pairs(rig: Rig, other: Rig) -> tuple[list[tuple[Camera, Camera, bool]], Rig]:
    """Each camera, its counterpart and whether that needs a warp; and `rig` at the other's size."""
    pairs = [(c, other[c.name], bool(Rig((c,)).differences(other))) for c in rig.cameras]
    return pairs, Rig(tuple(ours.resized(theirs.width, theirs.height) for ours, theirs, _ in pairs))


def _with_maps_warped(labels: CameraLabels, ours: Camera, theirs: Camera) -> CameraLabels:
    range_m, ids = (
        None if values is None else _warped(values, ours, theirs, cv2.INTER_NEAREST, unknown)
        for values, unknown in ((labels.range_m, np.nan), (labels.segmentation, IGNORED))
    )
    return replace(labels, range_m=range_m, segmentation=ids)


def _warped(
    image: np.ndarray, ours: Camera, theirs: Camera, how: int, outside: float
) -> np.ndarray:
    """For a picture of any size that covers the whole image."""
    rows, columns = image.shape[:2]
    u, v = (
        cv2.resize(share * size, (columns, rows))
        for share, size in zip(_shifts(ours, theirs), (columns, rows), strict=True)
    )
    u += np.arange(columns, dtype=np.float32)
    v += np.arange(rows, dtype=np.float32)[:, None]
    u, v = cv2.patchNaNs(u, -9.0), cv2.patchNaNs(v, -9.0)
    return cv2.remap(image, u, v, how, borderValue=outside)


@lru_cache(maxsize=1024)
def _shifts(ours: Camera, theirs: Camera) -> np.ndarray:
    """[2, rows, columns] of a coarse grid: how far off `theirs` has each place, in image sizes.

    They vary slowly, and at this size a whole fleet's stay in memory.
    """
    share = (cell_indices((_SHIFT_CELLS,) * 2)[..., ::-1] + 0.5) / _SHIFT_CELLS
    pixels = _seen_by(theirs, ours, share * (ours.width, ours.height) - 0.5)
    shifts = (pixels + 0.5) / (theirs.width, theirs.height) - share
    return np.moveaxis(shifts, -1, 0).astype(np.float32, order="C")


def _seen_by(camera: Camera, other: Camera, pixels: np.ndarray) -> np.ndarray:
    """Where `camera` has the far things that `other` has at these pixels."""
    return camera.project(other.rays(pixels) + camera.position_m)

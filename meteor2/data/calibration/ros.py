"""ROS camera_info: the YAML of camera_calibration_parsers, or an echoed CameraInfo message."""

from pathlib import Path
from typing import Any

import numpy as np

from meteor2.data.calibration.autoware import camera_of
from meteor2.data.calibration.parts import (
    Intrinsics,
    Parts,
    camera_name,
    image_size,
    numbers,
    pinhole,
)
from meteor2.geometry.camera import check_rigid, rigid
from meteor2.spec.errors import InputError

NAME = "ROS camera_info"

# A message's fields, which ROS 1 writes in capitals, as the file names them.
_FILE_KEYS = {
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "r": "rectification_matrix",
    "p": "projection_matrix",
    "width": "image_width",
    "height": "image_height",
}


def recognises(document: dict[str, Any]) -> bool:
    keys = {_FILE_KEYS.get(key.lower(), key) for key in document}
    marked = keys & {"distortion_model", "rectification_matrix"}
    return bool(marked and keys & {"image_width", "distortion_coefficients"})


def read(document: dict[str, Any], path: Path, rectified: bool) -> Parts:
    info = {_FILE_KEYS.get(key.lower(), key): value for key, value in document.items()}
    header = info["header"] if isinstance(info.get("header"), dict) else {}
    label = str(info.get("camera_name") or header.get("frame_id") or "")
    name = camera_name(camera_of(label) or label, path)

    def field(key: str, count: int | None = None) -> np.ndarray:
        return numbers(info.get(key), f"camera '{name}': {key}", count)

    size = None
    if "image_width" in info or "image_height" in info:
        sides = [*field("image_width", 1), *field("image_height", 1)]
        size = image_size(sides, f"camera '{name}': the image size")
    if rectified:
        key, matrix = "projection_matrix", field("projection_matrix", 12).reshape(3, 4)[:, :3]
        turn, lens, distortion = field("rectification_matrix", 9).reshape(3, 3), "pinhole", []
        check_rigid(rigid(turn), f"camera '{name}': rectification_matrix")
    else:
        key, matrix, turn = "camera_matrix", field("camera_matrix", 9), np.eye(3)
        lens = str(info.get("distortion_model") or "")
        distortion = field("distortion_coefficients").tolist()
    focus, size = _read_out(pinhole(matrix, f"camera '{name}': {key}"), size, info, name)
    found = Intrinsics(name, path, focus, size, lens or None, tuple(distortion), tuple(turn.flat))
    return Parts([found])


def _read_out(
    focus: tuple[float, ...], size: tuple[int, int] | None, info: dict[str, Any], name: str
) -> tuple[tuple[float, ...], tuple[int, int] | None]:
    """A message's intrinsics are the whole sensor's; its images are cropped, then binned."""
    roi = info["roi"] if isinstance(info.get("roi"), dict) else {}
    window = [roi.get(key, 0) for key in ("x_offset", "y_offset", "width", "height")]
    left, top, *cropped = numbers(window, f"camera '{name}': roi", 4).tolist()
    binning = [info.get("binning_x", 0), info.get("binning_y", 0)]
    across, down = np.maximum(numbers(binning, f"camera '{name}': binning", 2), 1).tolist()
    if (left, top, across, down) == (0, 0, 1, 1) and not any(cropped):
        return focus, size
    if size is None:
        raise InputError(f"camera '{name}': it has binning or a roi, but no width and height")
    fx, fy, cx, cy = focus
    width, height = cropped if all(cropped) else size
    if min(left, top) < 0 or left + width > size[0] or top + height > size[1]:
        raise InputError(f"camera '{name}': its roi reaches outside the image")
    centre = (cx - left + 0.5) / across - 0.5, (cy - top + 0.5) / down - 0.5
    return (fx / across, fy / down, *centre), (int(width // across), int(height // down))

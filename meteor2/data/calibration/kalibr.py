"""Kalibr camchains.

`T_cam_imu` takes IMU coordinates to the camera's, and `T_cn_cnm1` the previous camera's to this
one's. Nothing in a camchain says how the IMU or `cam0` sits on the vehicle.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from meteor2.data.calibration.parts import Intrinsics, Link, Parts, check_link, image_size, numbers

NAME = "Kalibr camchain"


def recognises(document: dict[str, Any]) -> bool:
    return bool(_cameras(document))


def read(document: dict[str, Any], path: Path, rectified: bool) -> Parts:
    parts = Parts()
    for name, camera in _cameras(document).items():
        parts.intrinsics.append(_intrinsics(name, camera, path))
        for key, parent in {"T_cam_imu": "imu", "T_cn_cnm1": f"cam{int(name[3:]) - 1}"}.items():
            if key in camera:
                label = f"camera '{name}': {key}"
                pose = check_link(numbers(camera[key], label, 16).reshape(4, 4), label)
                parts.links.append(Link(parent, name, np.linalg.inv(pose), path))
    return parts


def _cameras(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    entries = ((key, value) for key, value in document.items() if isinstance(value, dict))
    return {key: value for key, value in entries if re.fullmatch(r"cam\d{1,3}", key)}


def _intrinsics(name: str, camera: dict[str, Any], path: Path) -> Intrinsics:
    owner = f"camera '{name}'"
    model = str(camera.get("camera_model") or "pinhole")
    if model.strip().lower() != "pinhole":
        # It is refused by name later, unless the user leaves this camera out.
        return Intrinsics(name, path, (), lens=model)
    size, lens = camera.get("resolution"), str(camera.get("distortion_model") or "")
    coefficients = camera.get("distortion_coeffs") or ([] if lens.lower() == "none" else None)
    return Intrinsics(
        name,
        path,
        tuple(numbers(camera.get("intrinsics"), f"{owner}: intrinsics", 4).tolist()),
        None if size is None else image_size(size, f"{owner}: resolution"),
        lens or None,
        tuple(numbers(coefficients, f"{owner}: distortion_coeffs")),
    )

"""KITTI's `key: numbers` files: raw (three files), and object, tracking or odometry (one).

Every transform takes coordinates from the first sensor in its name to the second. A rectified
camera is camera 0, turned by its rectifying rotation and moved by the last column of P.
"""

import re
from pathlib import Path

import numpy as np

from meteor2.data.calibration.parts import (
    Intrinsics,
    Link,
    Parts,
    check_link,
    image_size,
    numbers,
    pinhole,
)
from meteor2.geometry.camera import rigid
from meteor2.spec.errors import InputError

NAME = "KITTI"

IMU, LIDAR, _REFERENCE = "kitti_imu", "kitti_velodyne", "kitti_reference"
_CHAIN = {"imu_to_velo": (IMU, LIDAR), "velo_to_cam": (LIDAR, _REFERENCE)}
_OBJECT_KEYS = {
    "R_rect": "R0_rect",
    "Tr_velo_cam": "Tr_velo_to_cam",
    "Tr_imu_velo": "Tr_imu_to_velo",
}


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*(P\d|P_rect_\d\d|K_\d\d|R)[ \t]*:", text))


def read(text: str, path: Path, rectified: bool | None) -> Parts:
    # Without its exponent, 3e-03 is still a number.
    if re.search(r"e[+-]\d\d +[-\d.]+(e[+-]?\d?)?\Z", text[-100:]):
        raise InputError("it is cut short in its last number")
    lines: dict[str, str] = {}
    for key, values in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*:?([^#\n]*)", text):
        if lines.setdefault(_OBJECT_KEYS.get(key, key), values) != values:
            raise InputError(f"'{key}' appears twice")
    if indices := sorted({k[-2:] for k in lines if re.fullmatch(r"(K|P_rect)_\d\d", k)}):
        return _raw(lines, indices, path, rectified)
    if indices := [key[1] for key in lines if re.fullmatch(r"P\d", key)]:
        return _object(lines, indices, path, rectified)
    for name, (parent, child) in _CHAIN.items():
        if name in path.name.lower():
            return Parts(links=[_link(parent, child, _pose(lines, "R", "T", name), name, path)])
    raise InputError(
        "only its name tells which sensors R and T join; call it calib_velo_to_cam.txt or "
        "calib_imu_to_velo.txt"
    )


def _raw(lines: dict[str, str], indices: list[str], path: Path, rectified: bool | None) -> Parts:
    if rectified is None:
        raise InputError(
            "it describes two kinds of image: give --rectified (the 'sync' drives) or "
            "--unrectified (the 'extract' drives); a chain that ends at the IMU or the LiDAR also "
            "needs --origin-height"
        )
    parts = Parts()
    for index in indices:
        name = f"image_{index}"
        owner = f"camera '{name}'"
        key = f"S_rect_{index}" if rectified else f"S_{index}"
        size = image_size(lines[key], f"{owner}: {key}") if key in lines else None
        if rectified:
            parts.add(_rectified(lines, name, f"P_rect_{index}", "R_rect_00", size, path))
            continue
        label = f"{owner}: K_{index}"
        focus = pinhole(numbers(lines.get(f"K_{index}"), label, 9), label)
        distortion = tuple(numbers(lines.get(f"D_{index}"), f"{owner}: D_{index}", 5))
        parts.intrinsics.append(Intrinsics(name, path, focus, size, "plumb_bob", distortion))
        pose = _pose(lines, f"R_{index}", f"T_{index}", owner)
        parts.links.append(_link(_REFERENCE, name, pose, owner, path))
    return parts


def _object(lines: dict[str, str], indices: list[str], path: Path, rectified: bool | None) -> Parts:
    if rectified is False:
        raise InputError("it describes rectified images only; leave out --unrectified")
    parts = Parts()
    if "Tr" in lines:
        # Odometry's Tr ends in the rectified frame.
        lines = lines | {"Tr_velo_to_cam": lines["Tr"], "R0_rect": "1 0 0 0 1 0 0 0 1"}
    for index in indices:
        parts.add(_rectified(lines, f"image_{index}", f"P{index}", "R0_rect", None, path))
    for name, (parent, child) in _CHAIN.items():
        if (key := f"Tr_{name}") in lines:
            matrix = numbers(lines[key], key, 12).reshape(3, 4)
            parts.links.append(_link(parent, child, rigid(matrix[:, :3], matrix[:, 3]), key, path))
    return parts


def _rectified(
    lines: dict[str, str], name: str, key: str, turn: str, size: tuple[int, int] | None, path: Path
) -> Parts:
    label = f"camera '{name}': {key}"
    projection = numbers(lines.get(key), label, 12).reshape(3, 4)
    focus = pinhole(projection[:, :3], label)
    if not focus[0] * focus[1]:
        raise InputError(f"{label} has a focal length of 0")
    offset_m = np.linalg.solve(projection[:, :3], projection[:, 3])
    pose = rigid(numbers(lines.get(turn), turn, 9).reshape(3, 3), offset_m)
    link = _link(_REFERENCE, name, pose, f"{label} with {turn}", path)
    return Parts([Intrinsics(name, path, focus, size, "pinhole")], [link])


def _pose(lines: dict[str, str], rotation: str, translation: str, owner: str) -> np.ndarray:
    return rigid(
        numbers(lines.get(rotation), f"{owner}: {rotation}", 9).reshape(3, 3),
        numbers(lines.get(translation), f"{owner}: {translation}", 3),
    )


def _link(parent: str, child: str, child_from_parent: np.ndarray, owner: str, path: Path) -> Link:
    return Link(parent, child, np.linalg.inv(check_link(child_from_parent, owner)), path)

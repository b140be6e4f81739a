"""Reading point clouds, and depth from them."""

import json
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from meteor2.data.files import MIB, read_bytes
from meteor2.data.tables import Row
from meteor2.geometry.camera import Camera
from meteor2.spec.errors import InputError

MAX_MAP_COLUMNS = 320
MAX_CLOUD_BYTES = 256 * MIB
# Nearer returns are from the car itself, and further ones a driver's mark for no return.
_MIN_RANGE_M, _MAX_RANGE_M = 1.0, 1e4
# How far apart a LiDAR's beams and its returns along a beam may be, with some to spare.
_BEAMS_RAD, _RETURNS_RAD = np.radians(1.6), np.radians(0.6)
_NEARER = 0.8


def map_shape(camera: Camera) -> tuple[int, int]:
    """The rows and columns of a camera's maps of labels."""
    columns = min(round(camera.width / 4), MAX_MAP_COLUMNS)
    return max(round(camera.height * columns / camera.width), 1), columns


def read_points(root: Path, row: Row) -> np.ndarray:
    """[n, 3] points in the sensor's frame, from the file of a `sample_data` record."""
    path = root / row["filename"]
    data = read_bytes(path, MAX_CLOUD_BYTES)
    try:
        if path.suffix.lower() == ".pcd":
            points_m = _pcd(data)
        else:
            info = root / (row.get("info_filename") or "")
            points_m = np.frombuffer(data, "<f4").reshape(-1, _numbers_a_point(info))[:, :3]
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise InputError(f"{path}: the point cloud is cut short or malformed: {error}") from error
    points_m = points_m.astype(float)
    squares = np.einsum("ij,ij->i", points_m, points_m)
    return points_m[(squares > _MIN_RANGE_M**2) & (squares < _MAX_RANGE_M**2)]


def _numbers_a_point(info: Path) -> int:
    if not info.is_file():
        return 5
    try:
        count = json.loads(read_bytes(info, MIB)).get("num_pts_feats", 5)
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{info}: not a JSON object: {error}") from error
    if type(count) is not int or count < 3:
        raise InputError(f"{info}: num_pts_feats is {count!r:.40}; a point has at least 3 numbers")
    return count


def _pcd(data: bytes) -> np.ndarray:
    end = data.index(b"\n", data.index(b"\nDATA") + 1)
    lines = (line.split() for line in data[:end].decode(errors="replace").splitlines())
    header = {line[0]: line[1:] for line in lines if line}
    names, body = header["FIELDS"], data[end + 1 :]
    counts = [int(count) for count in header.get("COUNT", ["1"] * len(names))]
    wanted = [names.index(axis) for axis in "xyz"]
    points = int(header["POINTS"][0])
    if len(counts) != len(names) or min(counts) < 1 or not {*header["TYPE"]} <= {*"FIU"}:
        raise ValueError("its COUNT or TYPE does not describe its FIELDS")
    if header["DATA"] == ["ascii"]:
        table = np.array(body.split(), float).reshape(points, sum(counts))
        return table[:, [sum(counts[:field]) for field in wanted]]
    if header["DATA"] != ["binary"]:
        raise ValueError(f"it is {' '.join(header['DATA'])}; save it as binary or ascii")
    kinds = zip(header["TYPE"], header["SIZE"], counts, strict=True)
    layout = [(f"f{n}", f"<{t.lower()}{size}", (c,)) for n, (t, size, c) in enumerate(kinds)]
    size = np.dtype(layout).itemsize * points
    # Some writers pad the file.
    if not 0 <= size <= len(body) or body[size:].strip(b"\0\r\n"):
        raise ValueError(f"its {len(body)} bytes are not the {points} points of its header")
    table = np.frombuffer(body, np.dtype(layout), points)
    return np.column_stack([table[f"f{field}"][:, 0] for field in wanted])


def seen_points(camera: Camera, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices of the [n, 3] ego points that the camera sees, their map cells and ranges.

    A LiDAR on the roof also sees what is hidden from the camera. Such a point lies among much
    nearer ones on all four sides, as no point of an open surface does, however slanted.
    """
    rows, columns = map_shape(camera)
    rays = points_m - camera.position_m
    range_m = np.sqrt(np.einsum("ij,ij->i", rays, rays))
    ahead = rays @ camera.ego_from_camera[:3, 2] > _widest_cosine(camera) * range_m
    index = np.flatnonzero(ahead & (range_m > _MIN_RANGE_M))
    pixels = camera.project(points_m[index])
    shown = camera.in_image(pixels)
    index, pixels = index[shown], pixels[shown] + 0.5
    row = np.minimum((pixels[:, 1] * (rows / camera.height)).astype(int), rows - 1)
    column = np.minimum((pixels[:, 0] * (columns / camera.width)).astype(int), columns - 1)
    cell, range_m = row * columns + column, range_m[index].astype(np.float32)
    nearest = np.full(rows * columns, np.inf, np.float32)
    np.minimum.at(nearest, cell, range_m)
    down = max(1, round(_BEAMS_RAD * camera.fy * rows / camera.height))
    across = max(1, round(_RETURNS_RAD * camera.fx * columns / camera.width))
    window = np.ones((down + 1, across + 1), np.uint8)
    sides = [
        cv2.erode(nearest.reshape(rows, columns), window, anchor=(u, v)).ravel()[cell]
        for u in (0, across)
        for v in (0, down)
    ]
    # Points that share a cell are each other's neighbours on every side: the nearest ones stay.
    clear = np.max(sides, axis=0) > _NEARER * range_m
    return index[clear], cell[clear], range_m[clear]


def range_map(camera: Camera, points_m: np.ndarray) -> np.ndarray | None:
    """The nearest range in each cell, from [n, 3] points in the image's own ego frame."""
    _, cell, range_m = seen_points(camera, points_m)
    values = np.full(map_shape(camera), np.inf, np.float32)
    np.minimum.at(values.ravel(), cell, range_m)
    return np.where(values < np.inf, values, np.nan) if len(cell) else None


@lru_cache(maxsize=64)
def _widest_cosine(camera: Camera) -> float:
    """Of the angle from the axis to the image's furthest corner."""
    u, v = np.meshgrid([-2, camera.width + 1], [-2, camera.height + 1])
    cosines = camera.rays(np.stack([u, v], axis=-1)) @ camera.ego_from_camera[:3, 2]
    return float(np.nan_to_num(cosines, nan=-1.0).min())

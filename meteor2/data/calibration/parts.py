"""What a reader finds in a file: intrinsics, and poses between named frames.

A camera's name is also the name of its optical frame, which is how the two are joined.
"""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from meteor2.geometry.camera import check_rigid
from meteor2.spec.errors import InputError

# No two sensors on a road vehicle are further apart.
MAX_LINK_M = 30.0
# cv2.fisheye leaves a trace of skew. It is dropped only if it moves no pixel further than this.
_MAX_SKEW_PIXELS = 0.5
_MAX_NUMBER = 1e9
_GENERIC_STEM = re.compile(r"camera_?info|ost|calib(ration)?|intrinsics?", re.IGNORECASE)


@dataclass(frozen=True)
class Intrinsics:
    """`size` (width, height) and `lens` are None where the file does not say."""

    name: str
    source: Path | None
    pinhole: tuple[float, ...]  # fx, fy, cx, cy
    size: tuple[int, int] | None = None
    lens: str | None = None
    distortion: tuple[float, ...] = ()
    # Row by row, for images that are turned from the frame that poses refer to.
    image_from_optical: tuple[float, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)


@dataclass(frozen=True, eq=False)
class Link:
    """The pose of `child` in `parent`. `source` is None for one that a convention implies."""

    parent: str
    child: str
    parent_from_child: np.ndarray
    source: Path | None


@dataclass
class Parts:
    intrinsics: list[Intrinsics] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    # Cameras that a file places, whether or not any file has their intrinsics.
    mounted: list[str] = field(default_factory=list)

    def add(self, other: "Parts") -> None:
        self.intrinsics += other.intrinsics
        self.links += other.links
        self.mounted += other.mounted


def check_link(pose: np.ndarray, owner: str) -> np.ndarray:
    check_rigid(pose, owner)
    if np.abs(pose[:3, 3]).max() > MAX_LINK_M:
        offset = ", ".join(f"{value:g}" for value in pose[:3, 3])
        raise InputError(
            f"{owner}: an offset of ({offset}) m is off the vehicle; millimetres or centimetres "
            "for metres?"
        )
    return pose


def numbers(value: Any, label: str, count: int | None = None) -> np.ndarray:
    """A number, a list, a list of rows or a `rows, cols, data` matrix, as a flat array."""
    if isinstance(value, dict):
        return _matrix(value, label, count)
    if value is None or value == "":
        raise InputError(f"{label} is missing")
    rows = [value] if not isinstance(value, list) else value
    cells = [cell for row in rows for cell in (row if row and isinstance(row, list) else [row])]
    # Passing over an empty place would move each number after it to another's meaning.
    words = [word for cell in cells for word in str(cell).split() or [""]]
    found = np.array([_number(word, label) for word in words], float)
    if count is not None and len(found) != count:
        raise InputError(f"{label} has {len(found)} numbers, not {count}")
    return found


def _matrix(table: dict[str, Any], label: str, count: int | None) -> np.ndarray:
    data = table.get("data")
    # OpenCV's XML holds no text for an empty matrix.
    found = numbers([] if data == "" else data, label, count)
    if count is None and {"rows", "cols"} <= table.keys():
        rows, columns = numbers([table["rows"], table["cols"]], f"{label}: rows and cols", 2)
        if rows * columns != len(found):
            raise InputError(f"{label} has {len(found)} numbers, not {rows:g} x {columns:g}")
    return found


def pinhole(matrix: np.ndarray, label: str) -> tuple[float, ...]:
    """fx, fy, cx, cy of a 3 x 3 camera matrix."""
    (fx, skew, cx), (below, fy, cy), last = matrix.reshape(3, 3).tolist()
    if not matrix.any():
        raise InputError(f"{label} is all zeros: the camera is not calibrated")
    if below or not np.allclose(last, (0, 0, 1)):
        raise InputError(f"{label} is not fx 0 cx, 0 fy cy, 0 0 1; is it transposed?")
    if abs(skew * cy) > _MAX_SKEW_PIXELS * abs(fy):
        raise InputError(f"{label} has a skew of {skew:g}; a skewed camera is not supported")
    return fx, fy, cx, cy


def image_size(value: Any, label: str) -> tuple[int, int]:
    width, height = numbers(value, label, 2)
    if width % 1 or height % 1:
        raise InputError(f"{label} is {width:g} x {height:g}, not whole pixels")
    return int(width), int(height)


def camera_name(text: Any, path: Path) -> str:
    """A name that a rig takes. With none, the file's, or its folder's if that says more."""
    stem = path.absolute().parent.name if _GENERIC_STEM.fullmatch(path.stem) else path.stem
    return _plain(text if isinstance(text, str) else "") or _plain(stem) or "camera"


def _plain(text: str) -> str:
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")


def _number(word: str, label: str) -> float:
    try:
        # YAML spells them .nan and .inf.
        number = float(re.sub(r"\.(?=nan|inf)", "", word.lower()))
    except ValueError:
        raise InputError(f"{label} holds '{word[:40]}', which is not a number") from None
    if not np.isfinite(number):
        raise InputError(f"{label} holds {word[:40]}, not a finite number")
    if abs(number) > _MAX_NUMBER:
        raise InputError(f"{label} holds {word[:40]}, which is too large for a calibration")
    return number

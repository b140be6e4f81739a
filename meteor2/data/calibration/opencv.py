"""OpenCV FileStorage, as YAML, XML or JSON.

The format fixes no key names. These are the ones that OpenCV's samples and most tools use, in any
letter case, with or without underscores.
"""

from pathlib import Path
from typing import Any

from meteor2.data.calibration.parts import (
    Intrinsics,
    Parts,
    camera_name,
    image_size,
    numbers,
    pinhole,
)
from meteor2.spec.errors import InputError

NAME = "OpenCV FileStorage"

_MATRIX = ("cameramatrix", "cameramat", "intrinsicmatrix", "intrinsic", "mtx", "k", "m")
_DISTORTION = (
    "distortioncoefficients",
    "distortioncoeffs",
    "distcoeffs",
    "distcoeff",
    "distortion",
    "dist",
    "d",
)
_SIZE = ("resolution", "imagesize", "cameraresolution", "size")
# A stereo pair numbers its keys: M1, D1, M2, D2.
_SIDES = {"": "", "1": "_left", "2": "_right"}


def recognises(document: dict[str, Any]) -> bool:
    return bool(_sides(document))


def read(document: dict[str, Any], path: Path, rectified: bool) -> Parts:
    stem = camera_name(document.get("camera_name"), path)
    sides = _sides(document)
    return Parts([_intrinsics(document, stem + _SIDES[side], side, path) for side in sides])


def _sides(document: dict[str, Any]) -> list[str]:
    """A bare number is no camera matrix: k1 and k2 may be distortion coefficients."""
    keys = {side: _find(document, _MATRIX, side) for side in _SIDES}
    return [side for side, key in keys.items() if key and isinstance(document[key], dict | list)]


def _intrinsics(document: dict[str, Any], name: str, side: str, path: Path) -> Intrinsics:
    owner = f"camera '{name}'"
    key = _find(document, _MATRIX, side)
    focus = pinhole(numbers(document[key], f"{owner}: {key}", 9), f"{owner}: {key}")
    key = _find(document, _DISTORTION, side)
    distortion = tuple(numbers(document[key], f"{owner}: {key}")) if key else ()
    lens = _lens(document)
    if not key and (lens or "none").lower() not in ("none", "pinhole"):
        raise InputError(f"{owner}: its lens is {lens}, but distortion_coefficients is missing")
    return Intrinsics(name, path, focus, _size(document, owner), lens, distortion)


def _size(document: dict[str, Any], owner: str) -> tuple[int, int] | None:
    width, height = (_find(document, (f"image{side}", side)) for side in ("width", "height"))
    if width and height:
        return image_size([document[width], document[height]], f"{owner}: the image size")
    key = _find(document, _SIZE)
    return image_size(document[key], f"{owner}: {key}") if key else None


def _lens(document: dict[str, Any]) -> str | None:
    if _find(document, ("xi",)):
        return "omnidir"
    if key := _find(document, ("distortionmodel",)):
        return str(document[key] or "") or None
    flag = str(document.get(_find(document, ("fisheyemodel",)))).lower()
    return "equidistant" if flag in ("1", "true") else None


def _find(document: dict[str, Any], names: tuple[str, ...], side: str = "") -> str:
    """The file's own spelling of the first of these keys that it has, or an empty string."""
    keys = {key.lower().replace("_", ""): key for key in document}
    return next((keys[name + side] for name in names if name + side in keys), "")

"""Our own rig file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import StrictBool, StrictFloat

from meteor2.data.calibration.doubts import typed_doubt
from meteor2.data.toml_file import Table, read_numbered, validate
from meteor2.geometry.rig import MAX_CAMERAS, Rig
from meteor2.runtime.atomic import write_file
from meteor2.spec.errors import InputError

FORMAT = 1
"""Every later version reads format 1 as this one does. A new key needs a new number."""
_LEGEND = "# x forward, y left, z up, from a point on the ground. Heading turns to the left."


class _CameraTable(Table):
    name: str
    width: int
    height: int
    fx: StrictFloat
    fy: StrictFloat
    cx: StrictFloat
    cy: StrictFloat
    position_m: tuple[StrictFloat, StrictFloat, StrictFloat]
    heading_deg: StrictFloat
    pitch_down_deg: StrictFloat
    roll_deg: StrictFloat = 0.0
    lens: str = "pinhole"
    distortion: tuple[StrictFloat, ...] = ()


class _RigTable(Table):
    allow_unusual: StrictBool = False
    camera: list[dict[str, Any]]


def read_rig_file(path: Path) -> Rig:
    document = validate(_RigTable, read_numbered(path, FORMAT), path)
    if len(document.camera) > MAX_CAMERAS:
        raise InputError(f"{path}: a rig has at most {MAX_CAMERAS} cameras")
    cameras = []
    for number, table in enumerate(document.camera, 1):
        camera = validate(_CameraTable, table, f"{path}: camera {table.get('name', number)!r:.70}")
        cameras.append(camera.model_dump() | {"lens": camera.lens.strip().lower()})
    try:
        rig = Rig.from_list(cameras)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not document.allow_unusual and (doubt := typed_doubt(rig)):
        raise InputError(f"{path}: {doubt} If it is right, put `allow_unusual = true` at the top")
    return rig


def rig_to_toml(rig: Rig) -> str:
    """Text that `read_rig_file` reads back as this rig."""
    lines = [_LEGEND, f"format = {FORMAT}", *(["allow_unusual = true"] if typed_doubt(rig) else [])]
    for camera in rig.to_list():
        # JSON's numbers, lists and plain strings are TOML too, and a list stays on one line.
        values = (f"{key} = {json.dumps(value, default=_plain)}" for key, value in camera.items())
        lines += ["", "[[camera]]", *values]
    return "\n".join(lines) + "\n"


def write_rig_file(rig: Rig, path: Path, force: bool = False) -> None:
    if path.suffix.lower() != ".toml" or path.is_dir():
        raise InputError(f"{path}: --out takes the name of a .toml file")
    if path.exists() and not force:
        raise InputError(f"{path}: exists; give --force to replace it")
    try:
        write_file(path.resolve(), rig_to_toml(rig).encode())
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error


def _plain(number: np.generic) -> Any:
    return number.item()

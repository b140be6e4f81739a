"""The cache's files: one a scene, from which any frame is read without the others.

A file is a count, the offsets of that many records and of their end, then the records, each with
its checksum. A record is a JSON header and the arrays that it lists; maps are stored as runs, which
numpy unpacks faster than zlib would. Each frame has a record, then with extras a second one. The
last record describes the scene.
"""

import hashlib
import json
import os
import struct
import zlib
from contextlib import suppress
from dataclasses import astuple, fields
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from meteor2.data.labels.record import Agents, CameraLabels, Labels
from meteor2.runtime.atomic import write_file
from meteor2.runtime.perception import Raster
from meteor2.spec.errors import InputError
from meteor2.spec.grid import Grid

VERSION = 7
"""Raise it with any change to what the labels are, or to how they are stored."""
_SCALARS = ("time_s", "speed_mps", "command", "steering_rad", "acceleration_mps2", "brake", "light")
_AGENT_FIELDS = tuple(field.name for field in fields(Agents))
_LONGEST_RUN = 65535


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "meteor2" / "labels"


def fingerprint(path: str | Path | os.DirEntry) -> list[int]:
    """What changes when a file is written, or a folder gains or loses a file. Empty if absent."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def digest(marks: object) -> str:
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:32]


def write(path: Path, data: bytes) -> None:
    try:
        write_file(path, data)
    except OSError as error:
        raise InputError(
            f"{path.parent.parent}: cannot write the label cache ({error.strerror}); make room, or "
            "choose another with --cache or XDG_CACHE_HOME"
        ) from error


def write_records(path: Path, records: list[bytes]) -> None:
    offsets = accumulate((len(each) + 4 for each in records), initial=8 * (len(records) + 2))
    parts = [struct.pack(f"<{len(records) + 2}Q", len(records), *offsets)]
    for number, record in enumerate(records):
        parts += record, _checksum(record, number, len(records))
    write(path, b"".join(parts))


def read_record(path: str | Path, number: int) -> bytearray:
    """-1 is the last. A file that proves damaged is removed, so that the next run makes it."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            (count,) = struct.unpack("<Q", file.read(8))
            number += count * (number < 0)
            size = os.fstat(file.fileno()).st_size
            file.seek(min(8 * (number + 1), size))
            start, end = struct.unpack("<2Q", file.read(16))
            if not start + 4 <= end <= size:
                raise struct.error("it is cut short")
            record = bytearray(os.pread(file.fileno(), end - start, start))
        checksum, record[-4:] = record[-4:], b""
        if checksum != _checksum(record, number, count):
            raise struct.error("it is damaged")
        return record
    except (OSError, struct.error) as error:
        if isinstance(error, struct.error):
            with suppress(OSError):
                Path(path).unlink()
        raise InputError(
            f"{path}: the cached labels cannot be read ({error}); run again to make them anew"
        ) from error


def _checksum(record: bytes | bytearray, number: int, count: int) -> bytes:
    """It covers the record's place too, so that a damaged table never gives another frame's."""
    return zlib.crc32(record, zlib.crc32(f"{number}/{count}".encode())).to_bytes(4, "little")


def encode(labels: Labels, frame: dict[str, Any]) -> bytes:
    """`frame` is whatever else, in JSON's types, is to be kept with the labels."""
    arrays = {"pose": labels.pose, "path_m": labels.path_m, "lanes_may_be": labels.lanes_may_be}
    maps = {"lanes": labels.lanes.values if labels.lanes else None}
    if labels.agents is not None:
        arrays |= {name: getattr(labels.agents, name) for name in _AGENT_FIELDS}
    for name, camera in labels.cameras.items():
        arrays |= {f"boxes.{name}": camera.boxes, f"box_classes.{name}": camera.box_classes}
        maps[f"segmentation.{name}"] = camera.segmentation
        if camera.range_m is not None:
            maps[f"range_m.{name}"] = np.minimum(camera.range_m, 6e4).astype(np.float16)
    header = {
        "frame": frame,
        "scalars": [getattr(labels, name) for name in _SCALARS],
        "grid": labels.lanes and astuple(labels.lanes.grid),
        "cameras": list(labels.cameras),
    }
    return pack(header, arrays, maps)


def pack(
    header: dict[str, Any],
    arrays: dict[str, np.ndarray | None],
    maps: dict[str, np.ndarray | None],
) -> bytes:
    arrays, shapes = dict(arrays), {}
    for name, values in maps.items():
        if values is not None:
            shapes[name] = values.shape
            arrays[name], arrays[f"runs.{name}"] = _runs(values.ravel())
    listed, body = {}, bytearray()
    for name, array in arrays.items():
        if array is not None:
            listed[name] = (array.shape, array.dtype.str, len(body))
            body += array.tobytes() + bytes(-array.nbytes % 8)
    text = json.dumps(header | {"maps": shapes, "arrays": listed}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + body


def header_of(record: bytearray) -> tuple[dict[str, Any], int]:
    """With the offset of the arrays."""
    end = 8 + int.from_bytes(record[:8], "little")
    return json.loads(record[8:end]), end


def unpack(record: bytearray, maps: bool = True) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, and the arrays. Without `maps`, those are left as runs."""
    header, start = header_of(record)
    arrays = {
        name: np.ndarray(shape, dtype, record, start + offset)
        for name, (shape, dtype, offset) in header["arrays"].items()
    }
    for name, shape in header["maps"].items() if maps else ():
        values, runs = arrays[name], arrays.get(f"runs.{name}")
        values = values.astype(np.float32) if values.dtype == np.float16 else values
        arrays[name] = (values if runs is None else np.repeat(values, runs)).reshape(shape)
    return header, arrays


def decode(record: bytearray) -> Labels:
    header, arrays = unpack(record)
    own = {name: arrays[name] for name in _AGENT_FIELDS if name in arrays}
    kinds = [field.name for field in fields(CameraLabels)]
    return Labels(
        **dict(zip(_SCALARS, header["scalars"], strict=True)),
        pose=arrays["pose"],
        path_m=arrays["path_m"],
        agents=Agents(**own) if own else None,
        lanes=header["grid"] and Raster(Grid(*header["grid"]), arrays["lanes"]),
        lanes_may_be=arrays.get("lanes_may_be"),
        cameras={
            name: CameraLabels(*(arrays.get(f"{kind}.{name}") for kind in kinds))
            for name in header["cameras"]
        },
    )


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Each run's value and length; or the values as they are, where that is smaller."""
    bits = values.view(f"u{values.itemsize}")
    begins = np.concatenate([[True], bits[1:] != bits[:-1]])
    begins[::_LONGEST_RUN] = True
    starts = np.flatnonzero(begins)
    if len(starts) * (values.itemsize + 2) > values.nbytes:
        return values, None
    return values[starts], np.diff(starts, append=len(values)).astype(np.uint16)

"""Find the calibration files among paths, and hand each to the reader that knows it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from meteor2.data.calibration import autoware, documents, kalibr, kitti, opencv, ros
from meteor2.data.calibration.options import Options
from meteor2.data.calibration.parts import Parts
from meteor2.data.files import read_text
from meteor2.spec.errors import InputError

MAX_FILES = 256
MAX_ENTRIES = 20_000

_TABLE = "calibrated_sensor.json"
_SUFFIXES = {".yaml", ".yml", ".json", ".xml", ".txt"}
# OpenCV's keys are the least particular, so it goes last.
_READERS = (kalibr, autoware, ros, opencv)
_FORMATS = "nuScenes, t4dataset, ROS camera_info, Autoware, Kalibr, OpenCV FileStorage or KITTI"


@dataclass
class Sources:
    parts: Parts = field(default_factory=Parts)
    formats: dict[Path, str] = field(default_factory=dict)
    skipped: list[Path] = field(default_factory=list)


def read_sources(paths: Sequence[Path], options: Options) -> Sources:
    """A file that is named must be understood. In a folder, one of no known format is skipped."""
    found = Sources()
    for path in _files(paths):
        if path.name == _TABLE:
            # It brings SciPy, which takes longer to load than the rest of an import takes to run.
            from meteor2.data.calibration import nuscenes

            kind, parts = nuscenes.NAME, nuscenes.read(path.parent, options)
        else:
            text = read_text(path)
            try:
                kind, parts = _read_file(path, text, options.rectified)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
        if kind:
            if options.rectified and parts.intrinsics and kind not in (ros.NAME, kitti.NAME):
                raise InputError(f"{path}: has no rectified intrinsics; leave out --rectified")
            found.formats[path] = kind
            found.parts.add(parts)
        elif path in paths:
            raise InputError(f"{path}: not a {_FORMATS} calibration")
        else:
            found.skipped.append(path)
    if not found.formats:
        raise InputError(f"{', '.join(map(str, paths))}: found no {_FORMATS} calibration")
    if options.vehicle is not None and not any(path.name == _TABLE for path in found.formats):
        raise InputError("--vehicle is for nuScenes and t4dataset tables, and none were given")
    return found


def _read_file(path: Path, text: str, rectified: bool | None) -> tuple[str, Parts]:
    suffix = path.suffix.lower()
    if suffix == ".toml":
        raise InputError("a rig file needs no import; pass it to --rig")
    if not text.strip():
        raise InputError("the file is empty")
    kind, parts = "", Parts()
    if suffix == ".txt" and kitti.recognises(text):
        return kitti.NAME, kitti.read(text, path, rectified)
    # Of other text files, only a redirected `ros2 topic echo` is YAML.
    if suffix == ".txt" and "distortion_model:" not in text:
        return kind, parts
    for document in documents.parse(text, suffix):
        if reader := next((each for each in _READERS if each.recognises(document)), None):
            kind, more = reader.NAME, reader.read(document, path, bool(rectified))
            # An echoed topic repeats its message.
            more.intrinsics = [each for each in more.intrinsics if each not in parts.intrinsics]
            parts.add(more)
    return kind, parts


def _files(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir() and not path.is_file():
            raise InputError(f"{path}: no such file or folder")
        for file in _walk(path) if path.is_dir() else [path]:
            if file.name in ("sensor.json", "sample_data.json"):
                file = file.with_name(_TABLE)
            files.setdefault(file.resolve(), file)
            if len(files) > MAX_FILES:
                raise InputError(f"{path}: more than {MAX_FILES} files; name those of one vehicle")
    return list(files.values())


def _walk(folder: Path) -> Iterator[Path]:
    """A recording is not searched past its calibration: it holds many thousand other files."""
    if recorded := sorted(table.parent for table in folder.glob("*/sample_data.json")):
        if len(recorded) > 1:
            listed = ", ".join(tables.name for tables in recorded)
            raise InputError(f"{folder}: holds several sets of tables ({listed}); name one")
        yield recorded[0] / _TABLE
        return
    entries = 0
    for root, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        entries += len(folders) + len(names)
        if entries > MAX_ENTRIES:
            raise InputError(f"{folder}: more than {MAX_ENTRIES} entries; name the files to read")
        ends = _TABLE in names or "calib_cam_to_cam.txt" in names
        folders[:] = [] if ends else sorted(name for name in folders if name[0] != ".")
        for name in [_TABLE] if _TABLE in names else sorted(names):
            file = Path(root, name)
            if name[0] != "." and file.suffix.lower() in _SUFFIXES and _may_calibrate(file):
                yield file


def _may_calibrate(file: Path) -> bool:
    """A text file counts only under one of KITTI's names: calib*.txt or calib/*.txt."""
    named = "calib" in file.name.lower() or file.absolute().parent.name.lower() == "calib"
    return file.is_file() and (file.suffix.lower() != ".txt" or named)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")

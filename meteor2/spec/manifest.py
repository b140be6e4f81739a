"""`manifest.json`: what a bundle holds, and how far it was verified."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from meteor2.spec.documents import (
    Document,
    check_format,
    checksum,
    conform,
    parse,
    read_json,
    reading,
)
from meteor2.spec.errors import InputError

FORMAT = 1
"""Of the whole bundle. The report may gain keys within a format; any other change raises it."""
MANIFEST = "manifest.json"
PORTABLE_GRAPHS = {"model": "model.onnx", "image": "image.onnx", "ground": "ground.onnx"}
LIFT_TABLE = "lift.npz"
REFERENCE = "reference.npz"
CELLS = "cells.npz"
REPORTS = ("report.json", "report.html")
"""Not among the hashed files, so that later measurements can join them."""
CACHE = "cache"
"""A folder for what a device derives from the bundle. It may be deleted at any time."""
UNTRAINED = "untrained weights: right for operator coverage and latency, useless for driving"
SIMULATOR = "the simulator"
"""Among what weights were `trained_on`."""
_MEND = "copy the bundle again, or delete it and export it again"

_SIDE, _ROW = range(1, 1 << 16), range(1 << 16)
_GRID = dict.fromkeys(("cell_m", "ahead_m", "behind_m", "side_m"), float)
LAYOUT_SHAPE = {
    "rig": [{"name": str, "width": int, "height": int, str: object}],
    "views": {str: {"columns": _SIDE, "scaled_rows": _SIDE, "top": _ROW, "rows": _SIDE}},
    "rings": [_GRID | {"name": str}], "sectors": {str: _ROW}, "area": _GRID, "inputs": [str],
    "box_parts": range(1, 3),
}  # fmt: skip
PROVENANCE_SHAPE = {
    "trunk": str, "trained_on": [str], "changes": [str], "top_speed_mps": float, "commands": [str],
}  # fmt: skip
_TENSOR = {
    "name": str, "shape": [range(1, 1 << 31)], "dtype": str, "layout": str, "scale": float,
    "zero_point": int, "meaning": str,
}  # fmt: skip
_SHAPE = {
    "format": int, "target": str, "backend": str, "precision": str, "lift": str,
    "artifacts": {str: {"file": str, "inputs": [_TENSOR], "outputs": [_TENSOR], "options": dict}},
    "layout": LAYOUT_SHAPE,
    "weights": PROVENANCE_SHAPE | {"tied_to_rig": bool},
    "config": {"tasks": [str], "input_size": [int], str: object},
    "verified": {
        "evidence": str, "built_with": str, "on_target": bool, "simulated": bool,
        "compiler": (str, None), "partitions": (int, None),
        "latency": ({"evidence": str, "ms": float, "source": str}, None),
        "machine": str, "backend": str, "against": str, "frames": str,
    },
    "versions": {str: str}, "files": {str: str}, "digest": str,
}  # fmt: skip


def weights_warning(trained_on: Sequence[str]) -> str | None:
    if list(trained_on) == [SIMULATOR]:
        return "trained on simulated scenes alone: good for the simulator only, not for real roads"
    return None if trained_on else UNTRAINED


@dataclass(frozen=True)
class TensorInfo:
    """An input or output as the artifact stores it: real = (stored - zero_point) * scale."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str = "NCHW"
    scale: float = 1.0
    zero_point: int = 0
    meaning: str = ""


@dataclass(frozen=True)
class Artifact:
    """One compiled graph. `file` is what its back end opens; `options` are the back end's own."""

    file: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Artifact":
        def tensors(key: str) -> tuple[TensorInfo, ...]:
            return tuple(TensorInfo(**t | {"shape": tuple(t["shape"])}) for t in data[key])

        return cls(data["file"], tensors("inputs"), tensors("outputs"), dict(data["options"]))


@dataclass(frozen=True)
class Manifest:
    target: str
    backend: str
    precision: str
    lift: str
    artifacts: dict[str, Artifact]
    """By graph: `model`, or `image` and `ground` with the lift table between them."""
    layout: dict[str, Any]
    """The rig, each camera's resize and crop, and the ground sheets."""
    weights: dict[str, Any]
    """Those of `PROVENANCE_SHAPE`, and `tied_to_rig`."""
    config: dict[str, Any]
    verified: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """SHA-256 by path."""

    @property
    def trained(self) -> bool:
        return bool(self.weights["trained_on"])

    @property
    def split(self) -> bool:
        return "ground" in self.artifacts

    @cached_property
    def digest(self) -> str:
        """Names this bundle: it covers every field, and through `files` every file."""
        return checksum(self._document(), "digest")

    def summary(self) -> dict[str, Any]:
        """What every result says of its bundle."""
        keys = ("digest", "target", "lift", "precision", "trained")
        return {k: getattr(self, k) for k in keys} | {
            "warning": weights_warning(self.weights["trained_on"])
        }

    def write(self, folder: Path) -> None:
        text = json.dumps(self._document() | {"digest": self.digest}, indent=1)
        conform(parse(text), _SHAPE)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder}: not a bundle (no {MANIFEST}); `meteor2 export` makes one")
        with reading(path, "a meteor2 manifest", _MEND):
            data = _sealed_document(path, "digest")
            conform(data, _SHAPE)
            data["artifacts"] = {n: Artifact.from_dict(a) for n, a in data["artifacts"].items()}
            _check_names(data["artifacts"], data["files"])
        digest, _ = data.pop("digest"), data.pop("format")
        manifest = cls(**data)
        # It keeps the name that it was written with, whatever a later format adds to this class.
        vars(manifest)["digest"] = digest
        return manifest

    def read_report(self, folder: Path) -> Document:
        path = folder / REPORTS[0]
        if not path.is_file():
            raise InputError(f"{path}: missing; {_MEND}")
        with reading(path, "a meteor2 report", _MEND):
            report = _sealed_document(path, "checksum")
            if report["digest"] != self.digest:
                raise InputError(f"{path}: belongs to another bundle; {_MEND}")
        return report

    def check_files(self, folder: Path) -> None:
        for name, digest in self.files.items():
            if not (folder / name).is_file():
                raise InputError(f"{folder / name}: missing; copy or export the bundle again")
            if sha256(folder / name) != digest:
                raise InputError(f"{folder / name}: changed since export; copy or export it again")

    def _document(self) -> Document:
        return {"format": FORMAT} | json.loads(json.dumps(asdict(self)))


def _sealed_document(path: Path, key: str) -> Document:
    data = read_json(path)
    check_format(data, FORMAT, path)
    if data[key] != checksum(data, key):
        raise InputError(f"{path}: changed since export; {_MEND}")
    return data


def _check_names(artifacts: dict[str, Artifact], files: dict[str, str]) -> None:
    """All that loading opens must be hashed, and lie inside the bundle."""
    if sorted(artifacts) not in (["model"], ["ground", "image"]):
        raise ValueError("its artifacts must be model, or image and ground")
    for name in files:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not name.isprintable():
            raise ValueError(f"{name!r} is no file inside the bundle")
    opened = [REFERENCE, *(each.file for each in artifacts.values())]
    for name in {*opened, *[LIFT_TABLE] * (len(artifacts) > 1)} - files.keys():
        raise ValueError(f"{name!r} has no hash")


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()

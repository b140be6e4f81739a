"""The JSON tables of a nuScenes or t4dataset recording: finding, reading and parting them."""

import json
import os
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from meteor2.data.files import MIB, read_bytes
from meteor2.data.table_fields import record_of
from meteor2.data.toml_file import validate
from meteor2.spec.errors import InputError

Row = dict[str, Any]

SENSOR_FOLDERS = ("data", "samples")
"""In the root of a t4dataset, and of nuScenes."""
SIMULATOR = "meteor2-simulator"
"""The `vehicle` in the log of a simulated recording, whose annotations leave nothing out."""

# The largest of nuScenes' own is 1.3 GB.
MAX_TABLE_BYTES = 4096 * MIB
# A t4dataset as downloaded is PROJECT/DATASET/VERSION/annotation.
_MAX_DEPTH = 3
# How a scene's rows follow from its samples. A table's rows are those whose field, or one item of
# it, equals the other field in the scene's rows of the earlier tables.
_LINKS = {
    "sample_data": ("sample_token", "token", ("sample",)),
    "sample_annotation": ("sample_token", "token", ("sample",)),
    "object_ann": ("sample_data_token", "token", ("sample_data",)),
    "surface_ann": ("sample_data_token", "token", ("sample_data",)),
    "ego_pose": ("token", "ego_pose_token", ("sample_data",)),
    "calibrated_sensor": ("token", "calibrated_sensor_token", ("sample_data",)),
    "sensor": ("token", "sensor_token", ("calibrated_sensor",)),
    "instance": ("token", "instance_token", ("sample_annotation", "object_ann")),
    "traffic_light": ("instance_token", "token", ("instance",)),
    "category": ("token", "category_token", ("instance", "object_ann", "surface_ann")),
    "attribute": ("token", "attribute_tokens", ("sample_annotation",)),
    "visibility": ("token", "visibility_token", ("sample_annotation",)),
    "scene": ("token", "scene_token", ("sample",)),
    "log": ("token", "log_token", ("scene",)),
    "map": ("log_tokens", "log_token", ("scene",)),
}


def find_tables(path: Path) -> Path | None:
    """The folder of JSON tables, given it or the recording's root."""
    if _holds_tables(path):
        return path
    found = [folder for folder in subfolders(path) if _holds_tables(folder)]
    if len(found) > 1:
        names = ", ".join(folder.name for folder in found)
        raise InputError(f"{path}: holds several sets of tables ({names}); name the one to read")
    return found[0] if found else None


def find_all_tables(path: Path, depth: int = _MAX_DEPTH) -> list[Path]:
    """The tables of a recording, or of each one in a folder of recordings, in order of name."""
    if tables := find_tables(path):
        return [tables]
    below = subfolders(path) if depth else []
    # A link such as `latest` would count its recording twice.
    found: dict[Path, Path] = {}
    for tables in (tables for folder in below for tables in find_all_tables(folder, depth - 1)):
        found.setdefault(tables.resolve(), tables)
    return list(found.values())


def subfolders(path: Path) -> list[Path]:
    """Hidden ones, such as a scene that is still being written, are left out."""
    if not path.is_dir():
        return []
    with os.scandir(path) as entries:
        names = sorted(entry.name for entry in entries if entry.is_dir() and entry.name[0] != ".")
    return [path / name for name in names]


def _holds_tables(folder: Path) -> bool:
    return os.access(f"{folder}/sample_data.json", os.F_OK)


def read_table(folder: Path, name: str, most_bytes: int = MAX_TABLE_BYTES) -> list[Row]:
    """Its records, with fields of the right types. One that is repeated exactly counts once."""
    path = folder / f"{name}.json"
    try:
        rows = json.loads(read_bytes(path, most_bytes))
    except MemoryError:
        raise InputError(f"{path}: does not fit in memory; split the recording by scene") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path}: a table is a list of records")
    record, unique = record_of(name), dict[str | int, Row]()
    for number, row in enumerate(rows, 1):
        validate(record, row, f"{folder}/{name}.json: record {number}")
        if (twin := unique.setdefault(row.get("token", number), row)) is not row and twin != row:
            raise InputError(f"{path}: two different records have the token {row['token']!r}")
    return list(unique.values())


@contextmanager
def table_errors(folder: Path) -> Iterator[None]:
    """Report a record that lacks a field or points nowhere as bad input."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{folder}: the tables lack the field or token {error}") from error
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f"{folder}: a record in the tables is malformed: {error}") from error


def by_token(rows: list[Row]) -> dict[str, Row]:
    return {row["token"]: row for row in rows}


def grouped(rows: list[Row], key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        for each in _items(row[key]):
            groups[each].append(row)
    return groups


def _items(value: Any) -> list:
    return value if isinstance(value, list) else [value]


@dataclass
class Tables:
    """A set of tables, each read when first needed."""

    folder: Path
    rows: dict[str, list[Row]] = field(default_factory=dict)

    @cached_property
    def root(self) -> Path:
        """What file names are relative to. Tables that are a link may be away from the images."""
        beside = self.folder.parent.resolve()
        if self.folder.is_symlink() and any((beside / n).is_dir() for n in SENSOR_FOLDERS):
            return beside
        return self.folder.resolve().parent

    @property
    def simulated(self) -> bool:
        return {log.get("vehicle") for log in self.optional("log")} == {SIMULATOR}

    def __getitem__(self, name: str) -> list[Row]:
        if name not in self.rows:
            self.rows[name] = read_table(self.folder, name)
        return self.rows[name]

    def optional(self, name: str) -> list[Row]:
        """No rows where a partial copy lacks the table."""
        present = name in self.rows or (self.folder / f"{name}.json").exists()
        return self[name] if present else []

    def scenes(self) -> list["Tables"]:
        """Each scene's own rows, in time linear in all of them.

        Poses and sweeps that belong to no sample go with a lone scene, and otherwise nowhere.
        """
        samples = grouped(self["sample"], "scene_token")
        if len(samples) < 2:
            return [self]
        parts = [{"sample": rows} for rows in samples.values()]
        for name, (own, other, earlier) in _LINKS.items():
            groups = grouped(self.optional(name), own)
            if own.startswith("sample"):
                self._check_owners(groups, earlier[0])
            for part in parts:
                rows = (row for table in earlier for row in part[table])
                tokens = dict.fromkeys(token for row in rows for token in _items(row.get(other)))
                part[name] = [row for token in tokens for row in groups.get(token, ())]
        states = sorted(self.optional("vehicle_state"), key=lambda row: row["timestamp"])
        stamps = [row["timestamp"] for row in states]
        for part in parts:
            times = [row["timestamp"] for row in part["sample"]]
            first, last = (bisect(stamps, at) for at in (min(times) - 1e6, max(times) + 1e6))
            part["vehicle_state"] = states[first:last]
        return [Tables(self.folder, part) for part in parts]

    def _check_owners(self, groups: dict[str, list[Row]], table: str) -> None:
        """A key frame's row that no scene took would be lost without a word."""
        for token in groups.keys() - by_token(self[table]).keys():
            if any(row.get("is_key_frame", True) for row in groups[token]):
                raise KeyError(token)

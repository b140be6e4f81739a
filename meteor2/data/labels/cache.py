"""Find each recording's labels in the cache, and make those that are not there, in parallel.

A recording has an entry, a folder, for each choice of cameras and extras. In it, a scene's file is
named after the state of all that it was made from, so stale labels are never found. The file
`scenes` lists each scene's sources, which spares reading the tables.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from meteor2.data.labels import extras, pruning, store
from meteor2.data.labels.maps import map_sources
from meteor2.data.labels.scans import scan_rows
from meteor2.data.labels.scene import Request, label_scene
from meteor2.data.tables import SENSOR_FOLDERS, Tables, table_errors
from meteor2.data.workers import Job, Runner, forked, gathered, in_turn
from meteor2.runtime.atomic import locked
from meteor2.spec.errors import InputError

Summary = dict[str, Any]
"""A scene's description, with the `file` that holds its labels."""

# A larger sample.json may hold many scenes, which are worth sharing out among the workers.
_SMALL_TABLE_BYTES = 16_000
_INDEX = "scenes"


def entry_for(tables: Tables, request: Request) -> Path:
    """Labels with extras are kept beside those without, which so stay as quick to read."""
    marks: list = [store.VERSION, str(tables.root), str(tables.folder.resolve())]
    marks.append([name.lower() for name in request.cameras or ()])
    if request.like:
        marks += [each.name.lower() for each in request.like.cameras if each.lens == "equidistant"]
    more = [*sorted(request.extras), str(extras.VERSION)] if request.extras else []
    return request.cache / "-".join([store.digest(marks), *more])


def cached(tables: Tables, entry: Path) -> list[Summary] | None:
    """The descriptions of a recording's scenes, if all of them are whole and up to date."""
    try:
        sources = json.loads(store.read_record(entry / _INDEX, 0))
    except InputError:
        return None
    summaries = list(map(_summary, _files(tables.root, entry, _state(tables), sources)))
    pruning.mark_used(entry)
    return [each for each in summaries if each] if all(summaries) else None


def _state(tables: Tables) -> str:
    """It changes with the tables and the maps, and when a sensor's folder gains or loses a file."""
    marks, names = [], ("map", "maps", *SENSOR_FOLDERS)
    for folder in (str(tables.folder), *(f"{tables.root}/{name}" for name in names)):
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            shown = (entry for entry in entries if entry.name[0] != ".")
            marks.append(sorted((entry.name, store.fingerprint(entry)) for entry in shown))
    return store.digest(marks)


def _sources(scene: Tables) -> list[str]:
    """The files that it reads or misses. An image is no source: it is checked when it is used."""
    scans = (row.get(key) for row in scan_rows(scene) for key in ("filename", "info_filename"))
    listed = (row["filename"] for row in scene["sample_data"] if row["is_key_frame"])
    absent = (name for name in listed if not store.fingerprint(f"{scene.root}/{name}"))
    return list(dict.fromkeys(filter(None, [*scans, *absent, *map_sources(scene)])))


def _files(root: Path, entry: Path, state: str, sources: list[list[str]]) -> list[str]:
    # Path's own joining would take longer than asking for the fingerprints.
    marks = ([store.fingerprint(os.path.join(root, n)) for n in own] for own in sources)  # noqa: PTH118
    return [f"{entry}/{n}-{store.digest([state, own])}.labels" for n, own in enumerate(marks)]


def _summary(file: str) -> Summary | None:
    with suppress(InputError):
        return json.loads(store.read_record(file, -1)) | {"file": file}
    return None


def fill(
    missing: dict[Path, Path], request: Request, workers: int, progress: Callable[[str], None]
) -> None:
    """Label each set of tables into its entry."""
    pruning.prune(request.cache)
    large = [tables for tables in missing if _holds_many_scenes(tables)]
    small = sorted(missing.keys() - set(large))
    with forked(workers if large else min(workers, len(small))) as run:
        jobs = ((_label_recording, (each, missing[each], request, in_turn)) for each in small)
        gathered(run(jobs), len(small), "recordings labelled", progress)
        for tables in large:
            progress(f"reading the tables in {tables}")
            _label_recording(tables, missing[tables], request, run, progress)


def _holds_many_scenes(tables: Path) -> bool:
    path = tables / "sample.json"
    if not path.is_file() or path.stat().st_size < _SMALL_TABLE_BYTES:
        return False
    with table_errors(tables):
        return len({row["scene_token"] for row in Tables(tables)["sample"]}) > 1


def _label_recording(
    folder: Path,
    entry: Path,
    request: Request,
    run: Runner,
    progress: Callable[[str], None] = lambda step: None,
) -> None:
    tables = Tables(folder)
    with locked(entry):
        if cached(tables, entry) is not None:
            return
        # Taken before anything is read, so that a change from here on is one to the next run.
        state = _state(tables)
        with table_errors(folder):
            scenes = tables.scenes()
            sources = list(map(_sources, scenes))
        files = list(map(Path, _files(tables.root, entry, state, sources)))
        pruning.clear(entry, but=frozenset(file.name for file in files))
        jobs: list[Job] = [
            (label_scene, (scene, request, file, len(scenes) == 1))
            for scene, file in zip(scenes, files, strict=True)
            if _summary(str(file)) is None
        ]
        gathered(run(jobs), len(jobs), "scenes labelled", progress)
        store.write_records(entry / _INDEX, [json.dumps(sources).encode()])

"""Frames with their labels, from any number of recordings, in any order."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from meteor2.data.labels import store
from meteor2.data.labels.cache import Summary, cached, entry_for, fill
from meteor2.data.labels.extras import STORED, checked_extras, stored_inputs, with_extras
from meteor2.data.labels.record import Labels
from meteor2.data.labels.scene import Request, check_size
from meteor2.data.tables import Tables, find_all_tables
from meteor2.data.workers import worker_count
from meteor2.geometry.camera import Camera
from meteor2.geometry.rig import Rig
from meteor2.runtime.frames import Frame, read_image
from meteor2.spec.errors import InputError
from meteor2.spec.heads import EXTRA_TASKS
from meteor2.spec.inputs import INPUTS


@dataclass(frozen=True)
class Scene:
    name: str
    identity: str
    """The same for a copy of the scene in another folder."""
    rig: Rig
    indices: range
    """Its frames, in order of time."""
    simulated: bool
    tasks: frozenset[str]
    root: str = field(default="", repr=False)
    """The recording's folder."""
    file: str = field(default="", repr=False)
    """Its labels, in the cache."""
    inputs: frozenset[str] = frozenset()
    """The optional inputs that were asked for, and that some frame has."""


class LabelledFrames:
    """It holds only the list of scenes, so it is cheap to pickle and to share with workers."""

    def __init__(self, scenes: Sequence[Scene], notes: Iterable[str] = ()) -> None:
        self.scenes = tuple(scenes)
        self.notes = list(notes)
        """What was left out, for the user."""
        self.tasks: set[str] = set().union(*(scene.tasks for scene in scenes))
        """Those of `heads.TASKS`, and of the extras asked for, that have any label."""
        self.inputs: set[str] = set().union(*(scene.inputs for scene in scenes))
        self._starts = [scene.indices.start for scene in scenes]

    def __len__(self) -> int:
        return self.scenes[-1].indices.stop

    def scene_of(self, index: int) -> Scene:
        if not 0 <= index < len(self):
            raise IndexError(f"frame {index} of {len(self)}")
        return self.scenes[bisect_right(self._starts, index) - 1]

    def labels(self, index: int) -> Labels:
        scene = self.scene_of(index)
        labels = store.decode(store.read_record(scene.file, index - scene.indices.start))
        if "occupancy" in scene.tasks or "obstacles" in scene.tasks:
            labels = with_extras(labels, _second_record(scene, index), scene.tasks)
        if tuple(labels.cameras) == scene.rig.names:
            return labels
        cameras = zip(scene.rig.names, labels.cameras.values(), strict=True)
        return replace(labels, cameras=dict(cameras))

    def frame(self, index: int) -> Frame:
        scene = self.scene_of(index)
        record = store.read_record(scene.file, index - scene.indices.start)
        kept = store.header_of(record)[0]["frame"]
        images = {
            camera.name: _image(Path(scene.root, name), checked, camera)
            for camera, (name, checked) in zip(
                scene.rig.cameras, kept["images"].values(), strict=True
            )
        }
        inputs = {}
        if scene.inputs:
            stored = stored_inputs(_second_record(scene, index))
            inputs = stored.fields(Path(scene.root), scene.inputs)
        return Frame(images, kept["speed_mps"], kept["name"], kept["time_s"], scene.rig, **inputs)


def _second_record(scene: Scene, index: int) -> bytearray:
    return store.read_record(scene.file, index - scene.indices.start + len(scene.indices))


def _image(path: Path, checked: list[int], camera: Camera) -> np.ndarray:
    """A file that is as labelling found it is spared `read_image`'s search for damage."""
    if store.fingerprint(path) == checked:
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), flags)
        if image is not None:
            return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)
    image = read_image(path)
    check_size(path, image, camera)
    return image


def label_recordings(
    paths: str | Path | Iterable[str | Path],
    cameras: Sequence[str] | Rig | None = None,
    *,
    extras: Iterable[str] = (),
    cache: str | Path | None = None,
    workers: int | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> LabelledFrames:
    """Label nuScenes or t4dataset recordings, or folders of them, unless the cache has them.

    `cameras` are all by default; they are matched in any letter case, and keep the given spelling
    and order. A rig names its cameras, and also says which of them are fisheyes. `extras`
    names the optional tasks to label, and the optional inputs to put in the frames.
    """
    like = cameras if isinstance(cameras, Rig) else None
    names = cameras.names if isinstance(cameras, Rig) else tuple(cameras or ())
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"a camera is named twice in {', '.join(names)}")
    workers = worker_count(workers)
    wanted = checked_extras(extras)
    cache = Path(cache or store.default_cache()).resolve()
    request = Request(names or None, like, cache, wanted & STORED)
    listed = [paths] if isinstance(paths, str | Path) else paths
    sets = _find(listed, cache)
    summaries = {folder: _look_up(tables, request) for folder, tables in sets.items()}
    if missing := {f: entry_for(sets[f], request) for f, found in summaries.items() if not found}:
        progress(f"labelling {len(missing)} of {len(sets)} recordings")
        fill(missing, request, workers, progress)
        summaries |= {folder: cached(sets[folder], entry) for folder, entry in missing.items()}

    scenes: list[Scene] = []
    noted = defaultdict(list)
    for folder, found in summaries.items():
        root = sets[folder].root
        if not found:
            raise InputError(f"{root}: changed while it was being labelled; run again")
        if not any(each["frames"] for each in found):
            raise InputError(f"{folder}: none of the images that it lists are in {root}")
        for each in found:
            for note in each["notes"]:
                noted[note].append(each["name"])
            if each["frames"]:
                start = scenes[-1].indices.stop if scenes else 0
                has = wanted & {*each.get("extras", ()), *["flow"] * ("forecast" in each["tasks"])}
                tasks = has.intersection(EXTRA_TASKS).union(each["tasks"])
                scenes.append(
                    Scene(
                        each["name"], each["identity"], _rig(each["rig"], names),
                        range(start, start + each["frames"]), each["simulated"],
                        _shared(tasks), str(root), each["file"],
                        _shared(has.intersection(INPUTS)),
                    )
                )  # fmt: skip
    first: dict[str, Scene] = {}
    for scene in scenes:
        if first.setdefault(scene.identity, scene) is not scene:
            noted["is a copy or another version of an earlier scene; both count"].append(scene.root)
    notes = (
        f"{where[0]}{f' and {len(where) - 1} more' * (len(where) > 1)}: {note}"
        for note, where in noted.items()
    )
    return LabelledFrames(scenes, notes)


def _look_up(tables: Tables, request: Request) -> list[Summary] | None:
    """Labels that were made with every extra serve for any of them."""
    found = cached(tables, entry_for(tables, request))
    if not found and request.extras:
        return cached(tables, entry_for(tables, replace(request, extras=STORED)))
    return found


def _find(paths: Iterable[str | Path], cache: Path) -> dict[Path, Tables]:
    """By their folders, none of them read yet."""
    found: dict[Path, Tables] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if not (tables := find_all_tables(path.absolute())):
            raise InputError(
                f"{path}: holds no nuScenes or t4dataset tables (sample_data.json), and labels "
                "need a recording's poses"
            )
        for folder in tables:
            found.setdefault(folder.resolve(), Tables(folder))
    if not found:
        raise InputError("give at least one recording")
    above = {cache, *cache.parents}
    if inside := [tables.root for tables in found.values() if tables.root in above]:
        raise InputError(f"{cache}: is inside the recording {inside[0]}; choose another cache")
    return {tables.folder: tables for tables in found.values()}


@lru_cache(maxsize=1024)
def _rig(cameras: str, names: tuple[str, ...]) -> Rig:
    """Scenes of one vehicle share the object."""
    listed = json.loads(cameras)
    for camera, name in zip(listed, names, strict=False):
        camera["name"] = name
    return Rig.from_list(listed)


@lru_cache(maxsize=1024)
def _shared(tasks: frozenset[str]) -> frozenset[str]:
    return tasks

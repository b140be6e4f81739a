"""`meteor2 labels`: make the labels, count them, and draw some."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2

from meteor2.data.labels.dataset import LabelledFrames, label_recordings
from meteor2.data.labels.drawing import draw_frame
from meteor2.data.labels.drawing_extras import draw_extras
from meteor2.data.labels.extras import checked_extras
from meteor2.data.labels.raster import lane_grid
from meteor2.data.spread import spread
from meteor2.geometry.rig import Rig
from meteor2.runtime.atomic import check_replaceable, replacing_folder
from meteor2.spec.errors import InputError
from meteor2.spec.heads import ALL_TASKS, TASKS
from meteor2.spec.inputs import INPUTS

_INDEX = "labels.json"


def draw_labels(
    paths: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    *,
    cameras: Sequence[str] | Rig | None = None,
    extras: Iterable[str] = (),
    frames: int = 12,
    cache: str | Path | None = None,
    workers: int | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> dict[str, Any]:
    """Label recordings, and say how many scenes have labels for each task.

    With `out`, that folder gets pictures of this many frames, spread evenly.
    """
    if frames < 1:
        raise InputError(f"--frames must be at least 1, not {frames}")
    if out is not None:
        check_replaceable(Path(out), _written)
    extras = checked_extras(extras)
    labelled = label_recordings(
        paths, cameras, extras=extras, cache=cache, workers=workers, progress=progress
    )
    pictures = [] if out is None else _write(labelled, Path(out), frames, progress)
    scenes, tasks = labelled.scenes, [n for n in ALL_TASKS if n in TASKS or n in extras]
    return {
        "scenes": len(labelled.scenes),
        "frames": len(labelled),
        "cameras": list(dict.fromkeys(n for scene in labelled.scenes for n in scene.rig.names)),
        "tasks": {task: sum(task in scene.tasks for scene in scenes) for task in tasks},
        "inputs": {n: sum(n in scene.inputs for scene in scenes) for n in INPUTS if n in extras},
        "notes": labelled.notes,
        "pictures": list(map(str, pictures)),
    }


def _write(
    labelled: LabelledFrames, out: Path, count: int, progress: Callable[[str], None]
) -> list[Path]:
    indices = spread(len(labelled), count)
    listed = {}
    with replacing_folder(out, _written) as folder:
        for number, index in enumerate(indices):
            if number % 10 == 0:
                progress(f"drawing picture {number + 1} of {len(indices)}")
            scene, frame = labelled.scene_of(index), labelled.frame(index)
            labels, grid = labelled.labels(index), lane_grid(scene.rig)
            panels = draw_extras(frame, labels, grid, scene.tasks | scene.inputs)
            picture = draw_frame(scene.rig, frame, labels, grid, panels)
            name = f"{index:06d}_{re.sub(r'[^A-Za-z0-9-]+', '_', scene.name)[:64]}.png"
            _, data = cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
            (folder / name).write_bytes(data.tobytes())
            listed[name] = {"recording": scene.root, "scene": scene.name, "sample": frame.name}
        (folder / _INDEX).write_text(json.dumps({"meteor2_label_pictures": listed}, indent=2))
    return [out / name for name in listed]


def _written(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return [_INDEX, *json.loads((folder / _INDEX).read_bytes())["meteor2_label_pictures"]]
    return []

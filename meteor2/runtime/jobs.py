"""What the command line and a bundle's `run.py` both do with a loaded model."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from meteor2.runtime import timing
from meteor2.runtime.atomic import replacing_folder
from meteor2.runtime.decode import usable_speed
from meteor2.runtime.frames import Frame, Recording
from meteor2.runtime.model import Model, load_bundle
from meteor2.runtime.perception import Perception
from meteor2.runtime.reference import Reference
from meteor2.runtime.verdict import STATUSES
from meteor2.spec.classes import COMMANDS
from meteor2.spec.errors import InputError, choose
from meteor2.spec.heads import MAX_SPEED_MPS

DEFAULT_RUNS = 50
_SUMMARY, _FRAMES = "run.json", "frames.jsonl"


def bench_bundle(
    bundle: str | Path, threads: int | None = None, runs: int = DEFAULT_RUNS
) -> dict[str, Any]:
    """Latency on this machine, from images at the cameras' own size to decoded outputs."""
    model = load_bundle(bundle, threads)
    if model.simulated:
        raise InputError(
            f"{bundle}: runs on a stand-in here, whose time says nothing of the chip; time it on "
            "the board, or read the compiler's estimate in its report"
        )
    reference = Reference.read(model.folder)
    frames = [reference.frame(model.layout, index) for index in range(len(reference.pictures))]
    result = model.manifest.summary() | timing.measure(model, frames, runs)
    if not model.manifest.verified["on_target"]:
        result["note"] = f"these times are {result['target']}'s only if that machine is one"
    return result


def verify_bundle(bundle: str | Path, threads: int | None = None) -> dict[str, Any]:
    """Run the artifact on this machine, against the PyTorch outputs that the bundle carries."""
    model = load_bundle(bundle, threads)
    reference = Reference.read(model.folder)
    result = model.manifest.summary() | reference.verify(model).to_dict()
    return result | {"held_to_the_export": list(reference.from_export)}


def run_recording(
    model: Model,
    recording: Recording,
    out: Path | None,
    speed_mps: float | None,
    command: str | None,
    progress: Callable[[str], None],
    show: Callable[[Frame, Perception], None] = lambda frame, perception: None,
    beside: Collection[str] = (),
    keep: Callable[[dict[str, Any]], object] = lambda record: record,
) -> dict[str, Any]:
    """A summary. Each frame's record goes into `out`, or else through `keep` into `results`.

    A veto is a result like any other. Only a NaN output, which no sound artifact gives, fails.
    `beside` names files that the caller will add to `out`, so that the next run may replace them.
    """
    if speed_mps is not None and usable_speed(speed_mps) is None:
        raise InputError(f"the speed must be 0 to {MAX_SPEED_MPS:g} m/s, not {speed_mps:g}")
    command = command and choose("command", command, COMMANDS)
    summary: dict[str, Any] = model.manifest.summary() | {
        "frames": len(recording),
        "planned": 0,
        "verdicts": dict.fromkeys(STATUSES, 0),
        "vehicle": asdict(model.guardrail.vehicle),
        "grids": {},
        "notes": recording.notes,
    }

    def results() -> Iterator[tuple[dict[str, Any], Perception]]:
        model.reset()
        for index, frame in enumerate(recording):
            if index % max(len(recording) // 10, 10) == 0:
                progress(f"frame {index + 1} of {len(recording)}")
            frame = frame if speed_mps is None else replace(frame, speed_mps=speed_mps)
            perception = model(frame, command)
            summary["planned"] += perception.plan is not None
            assert perception.verdict
            summary["verdicts"][perception.verdict.status] += 1
            if not perception.cameras:
                error = f"frame {index}: {perception.verdict.reasons[0]}"
                summary.update(passed=False, error=summary.get("error", error))
            show(frame, perception)
            summary["grids"] |= {
                name: asdict(each.grid) for name, each in perception.rasters().items()
            }
            record = {"index": index, "name": frame.name, "time_s": frame.time_s}
            record["trained"] = model.manifest.trained
            yield (
                record | {"speed_mps": usable_speed(frame.speed_mps)} | perception.to_dict(),
                perception,
            )

    if out is None:
        records = [keep(record) for record, _ in results()]
        return summary | {"results": records}
    with replacing_folder(out, _result_files) as folder:
        (folder / "maps").mkdir()
        with (folder / _FRAMES).open("w", encoding="utf-8") as lines:
            for record, perception in results():
                lines.write(json.dumps(record) + "\n")
                np.savez(folder / _maps_file(record["index"]), **perception.maps())  # type: ignore[arg-type]
        written = json.dumps(summary | {"beside": list(beside)}, indent=1)
        (folder / _SUMMARY).write_text(written, encoding="utf-8")
    return summary | {"out": str(out)}


def _maps_file(index: int) -> str:
    return f"maps/{index:06d}.npz"


def _result_files(folder: Path) -> Collection[str]:
    """What an earlier run wrote into this folder."""
    try:
        summary = json.loads((folder / _SUMMARY).read_bytes())
        frames = summary["frames"] if summary["digest"] else 0
        numbers = (int(file.stem) for file in folder.glob("maps/*.npz") if file.stem.isdecimal())
        maps = (_maps_file(number) for number in numbers if number < frames)
        return {_SUMMARY, _FRAMES, *maps, *summary.get("beside", ())}
    except (OSError, ValueError, KeyError, TypeError):
        return ()

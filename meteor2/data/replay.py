"""`meteor2 run`: a bundle over a recording from its own rig."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from meteor2.data.recordings import open_for_rig
from meteor2.data.rig_source import load_rig
from meteor2.data.toml_file import shipped
from meteor2.geometry.rig import Rig
from meteor2.runtime.frames import Frame
from meteor2.runtime.guardrail import Vehicle
from meteor2.runtime.jobs import run_recording
from meteor2.runtime.model import Model, load_bundle
from meteor2.runtime.perception import Perception
from meteor2.spec.errors import InputError


def run_bundle(
    bundle: str | Path,
    recording: str | Path,
    out: str | Path | None = None,
    *,
    rig: str | Path | Rig | None = None,
    speed_mps: float | None = None,
    command: str | None = None,
    vehicle: Vehicle | None = None,
    video: str | Path | None = None,
    threads: int | None = None,
    keep: Callable[[dict[str, Any]], object] = lambda record: record,
    progress: Callable[[str], None] = lambda step: None,
) -> dict[str, Any]:
    """`rig` states which rig made the recording, and `speed_mps` replaces its speeds.

    With no `out`, the summary's `results` hold what `keep` makes of each frame's record.
    """
    if (
        video
        and Path(video).exists()
        and Path(recording).exists()
        and Path(video).samefile(recording)
    ):
        raise InputError(f"{video}: is the recording itself; choose another --video")
    model = load_bundle(bundle, threads)
    model.guardrail.vehicle = vehicle or Vehicle()
    source = "RIG" if isinstance(rig, Rig) else str(rig or recording)

    def mend(cameras: str) -> str:
        return _mend(model, source if ":" in source else source + cameras, str(recording))

    frames = open_for_rig(recording, model.layout.rig, mend, load_rig(rig) if rig else None)
    present = frames.want(model.layout.inputs)
    frames.notes += [
        f"the network takes the {name} input, which the recording lacks, so it ran without"
        for name in model.layout.inputs
        if name not in present
    ]
    folder = Path(out) if out else None
    run = partial(run_recording, model, frames, folder, speed_mps, command, progress, keep=keep)
    if not video:
        return run()
    from meteor2.data.video import VideoWriter

    # `out` is replaced whole, so a video that belongs in it grows outside and moves in last.
    scratch, beside = None, []
    if folder and Path(video).resolve().is_relative_to(folder.resolve()):
        scratch = folder.resolve().parent
        beside.append(Path(video).resolve().relative_to(folder.resolve()).as_posix())
        if beside == ["."]:
            raise InputError(
                f"{video}: --out is a folder and --video a file; give each its own name"
            )
    with VideoWriter(video, model.layout, model.summary(), vehicle, scratch) as writer:

        def show(frame: Frame, perception: Perception) -> None:
            captions = [frame.name, f"frame {writer.frames + 1} of {len(frames)}"]
            writer.write(frame, perception, captions + [f"command: {command}"] * bool(command))

        result = run(show, beside)
    return result | {"video": str(video)}


def _mend(model: Model, rig: str, recording: str) -> str:
    manifest = model.manifest
    if manifest.trained and manifest.weights["tied_to_rig"]:
        return f"These {manifest.lift} weights belong to the bundle's rig; train them on this one."
    if manifest.split and not manifest.weights["tied_to_rig"]:
        words = ["retable", str(model.folder), "--rig", rig, "--out", "NEW"]
    else:
        target = manifest.target + ".toml" * (manifest.target not in shipped("meteor2._targets"))
        words = ["export", "--target", target, "--lift", manifest.lift]
        words += ["--precision", manifest.precision, "--rig", rig, *["--split"] * manifest.split]
        if manifest.trained:
            words += ["--checkpoint", "CHECKPOINT", "--retarget", "--data", recording]
        else:
            words += ["--input-size", "{}x{}".format(*manifest.config["input_size"])]
    return f"For that vehicle: meteor2 {shlex.join(words)}"

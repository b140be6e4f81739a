"""The frames that an export calibrates on, and the others that it verifies on."""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from meteor2.data.labels.dataset import LabelledFrames
from meteor2.data.one_rig import labelled_frame
from meteor2.data.recordings import open_for_rig
from meteor2.data.spread import spread
from meteor2.export.synthetic import picture
from meteor2.geometry.layout import Layout
from meteor2.runtime.decode import usable_speed
from meteor2.runtime.extra_inputs import made_up_inputs
from meteor2.runtime.frames import Frame, Recording
from meteor2.runtime.model import as_inputs, network_inputs
from meteor2.runtime.tensors import Tensor
from meteor2.spec.errors import InputError
from meteor2.spec.heads import IMAGE, SPEED, kind_of, tensor_name
from meteor2.spec.inputs import INPUTS

Inputs = dict[str, Tensor]

FRAMES = 24
MIN_FRAMES = 12
# Trained weights react to rare things, such as a red light, and small frames are cheap.
_MOST_FRAMES, _MOST_PIXELS = 192, 24 * 720 * 1280
_SIMULATED_SEED, _SIMULATED_SECONDS = 424_242, 3.0
HELD_OUT = slice(1, None, 3)
# In grey levels and m/s. A lens cap, or a stalled camera's noise, stays below it.
_MIN_CHANGE = {IMAGE: 1.0, SPEED: 3e-4}


@dataclass(frozen=True)
class Samples:
    source: str
    """For the report: what kind of frames these are. It names no path."""
    inputs: list[Inputs]
    top_speed_mps: float
    """The weights' own. What a planner makes of more would only coarsen its scales."""
    recording: Recording | None = None
    indices: tuple[int, ...] = ()

    @property
    def held_out(self) -> list[Inputs]:
        """Every third frame, which calibration never sees. The later half takes the earlier
        half's speeds, so that verification can tell what moves with the images alone."""
        frames = self.inputs[HELD_OUT]
        half = len(frames) // 2
        return [each | {SPEED: frames[n % half][SPEED]} for n, each in enumerate(frames)]

    @property
    def calibration(self) -> list[Inputs]:
        """The others, of which two take the lowest and the highest speed, so that the planner
        does not saturate at a speed that the recording never reached. A quarter lack the optional
        inputs, as a frame on the road may."""
        frames = list(map(dict, self.inputs))
        del frames[HELD_OUT]
        frames[0] |= as_inputs({}, 0.0)
        frames[-1] |= as_inputs({}, self.top_speed_mps)
        for frame in frames[1::4]:
            absent = (name for name in frame if kind_of(name) in INPUTS)
            frame |= {name: Tensor(np.zeros_like(frame[name].stored)) for name in absent}
        return frames


def synthetic_samples(layout: Layout, top_speed_mps: float) -> Samples:
    rows, columns = max(view.rows for view in layout.views), layout.views[0].columns
    pictures = [picture(seed, rows, columns) for seed in range(FRAMES)]
    inputs = []
    for frame in range(FRAMES):
        # Cameras step by three, so that a held-out picture is held out for all of them.
        images = {
            tensor_name(IMAGE, view.name): pictures[(frame + 3 * number) % FRAMES][-view.rows :]
            for number, view in enumerate(layout.views)
        }
        inputs.append(as_inputs(images, _made_up_speed(frame)) | made_up_inputs(layout, frame))
    return Samples("built-in synthetic frames", inputs, top_speed_mps)


def recorded_samples(layout: Layout, top_speed_mps: float, path: str | Path) -> Samples:
    """Frames spread evenly over a recording. Bare images get a spread of speeds."""
    recording = open_for_rig(
        path,
        layout.rig,
        lambda cameras: f"Export for its own rig with --rig {path}{cameras}",
        pick=True,
    )
    if len(recording) < MIN_FRAMES:
        raise InputError(f"{path}: has {len(recording)} frames, and --data needs {MIN_FRAMES}")
    recording.want(layout.inputs)
    indices = spread(len(recording), _frame_count(layout))
    samples = _samples_of(layout, top_speed_mps, recording.frames(indices), str(path))
    return replace(samples, recording=recording, indices=tuple(indices))


def labelled_samples(layout: Layout, top_speed_mps: float, frames: LabelledFrames) -> Samples:
    indices = spread(len(frames), _frame_count(layout))
    chosen = (labelled_frame(layout.rig, frames, n)[0] for n in indices)
    return _samples_of(layout, top_speed_mps, chosen, "the recordings")


def simulated_samples(layout: Layout, top_speed_mps: float) -> Samples:
    """For weights that know only the simulator, its scenes are real frames."""
    from meteor2.simulator.scenes import simulate_scenes

    folder = tempfile.TemporaryDirectory()
    simulate_scenes(
        folder.name, _frame_count(layout) // 6, seed=_SIMULATED_SEED, rig=layout.rig,
        width=layout.views[0].columns, seconds=_SIMULATED_SECONDS, workers=1,
    )  # fmt: skip
    samples = recorded_samples(layout, top_speed_mps, folder.name)
    weakref.finalize(samples.recording, folder.cleanup)
    return replace(samples, source="simulated frames")


def still_inputs(frames: Iterable[Inputs]) -> list[str]:
    """The names of the inputs that never vary."""
    glances, digests = [], defaultdict(set)
    for frame in frames:
        glances.append(
            {n: t.real(np.s_[::8, ::8]) for n, t in frame.items() if kind_of(n) in _MIN_CHANGE}
        )
        for kind in INPUTS.keys() & map(kind_of, frame):
            parts = (each.stored.tobytes() for name, each in frame.items() if kind_of(name) == kind)
            digests[kind].add(hash(tuple(parts)))
    return [
        name
        for name in glances[0]
        if np.std([each[name] for each in glances], axis=0).mean() < _MIN_CHANGE[kind_of(name)]
    ] + sorted(kind for kind, seen in digests.items() if len(seen) == 1)


def _frame_count(layout: Layout) -> int:
    pixels = sum(view.rows * view.columns for view in layout.views)
    return min(max(_MOST_PIXELS // pixels // FRAMES * FRAMES, FRAMES), _MOST_FRAMES)


def _samples_of(
    layout: Layout, top_speed_mps: float, frames: Iterable[Frame], source: str
) -> Samples:
    inputs = []
    for number, frame in enumerate(frames):
        if usable_speed(frame.speed_mps) is None:
            frame = replace(frame, speed_mps=_made_up_speed(number))
        inputs.append(network_inputs(layout, frame))
    samples = Samples("frames of the given recording", inputs, top_speed_mps)
    for name in (
        *still_inputs(each for n, each in enumerate(inputs) if n % 3 != HELD_OUT.start),
        *still_inputs(inputs[HELD_OUT]),
    ):
        if name in INPUTS:
            raise InputError(
                f"{source}: the input {name} is absent or never varies, so it cannot calibrate; "
                "use a recording that has it, or leave it out with --inputs"
            )
        raise InputError(
            f"{source}: the input {name} never varies, so it can neither calibrate nor "
            "verify; use a recording of a moving vehicle with all cameras working"
        )
    return samples


def _made_up_speed(frame: int) -> float:
    """Spread over 0 to 15 m/s, in no order."""
    return frame * 0.618 % 1 * 15

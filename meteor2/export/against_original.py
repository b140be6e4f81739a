"""How far a checkpoint has moved, once it stands behind another lift or on another rig."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from meteor2.export.prepared import Prepared, in_pytorch
from meteor2.export.samples import HELD_OUT, Inputs, synthetic_samples
from meteor2.runtime.model import network_inputs
from meteor2.runtime.verification import judge
from meteor2.spec.heads import HEADS, SPEED, kind_of

_AFTER_THE_LIFT = {head.name for head in HEADS if head.domain in ("ground", "lanes", "plan")}


def against_original(prepared: Prepared) -> dict[str, Any] | None:
    """Both networks in PyTorch, on the held-out frames. It is a score, and gates nothing."""
    if prepared.original is None:
        return None
    inputs = _same_frames(prepared)
    if inputs is None:
        return {"outputs": [], "note": "The cameras differ in name or size, so no frame fits both."}
    theirs = list(in_pytorch(prepared.original, inputs))
    outputs = []
    for name in (name for name in theirs[0] if kind_of(name) in _AFTER_THE_LIFT):
        moved, original = (
            np.stack([each[name] for each in run]) for run in (prepared.expected, theirs)
        )
        outputs.append(asdict(replace(judge(name, moved, original, 0, 0), problem=None)))
    return {"outputs": outputs, "note": "Both networks ran in PyTorch, on the held-out frames."}


def _same_frames(prepared: Prepared) -> list[Inputs] | None:
    assert prepared.original is not None
    layout, samples = prepared.original.layout, prepared.samples
    if prepared.original.input_shapes == prepared.network.input_shapes and all(
        ours.top == theirs.top
        for ours, theirs in zip(prepared.network.layout.views, layout.views, strict=True)
    ):
        return samples.held_out
    old, new = (
        [(c.name, c.width, c.height) for c in rig.cameras]
        for rig in (layout.rig, prepared.network.layout.rig)
    )
    if old != new:
        return None
    if samples.recording is None:
        return synthetic_samples(layout, samples.top_speed_mps).held_out
    frames = samples.recording.frames(samples.indices[HELD_OUT])
    return [
        network_inputs(layout, frame) | {SPEED: ours[SPEED]}
        for frame, ours in zip(frames, samples.held_out, strict=True)
    ]

"""Score any predictor on labelled frames."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from meteor2.data.labels.dataset import LabelledFrames, Scene
from meteor2.data.labels.record import Labels
from meteor2.data.one_rig import labelled_frame
from meteor2.data.spread import spread
from meteor2.geometry.layout import Layout
from meteor2.metrics.boxes import BoxScores
from meteor2.metrics.images import ImageScores
from meteor2.metrics.lanes import LaneScores
from meteor2.metrics.plan import PlanScores
from meteor2.metrics.surroundings import SurroundingScores
from meteor2.runtime.decode import Decoder
from meteor2.runtime.model import Predictor
from meteor2.runtime.perception import Perception, Plan
from meteor2.runtime.tensors import Tensor
from meteor2.spec.classes import COMMANDS
from meteor2.spec.errors import InputError
from meteor2.spec.heads import IMAGE, is_output, kind_of

LOW_SCORE = 0.05
"""Average precision needs the doubtful boxes too."""


class Scores:
    """Every task's tally."""

    def __init__(self, layout: Layout) -> None:
        self._perception = (
            LaneScores(layout),
            BoxScores(layout),
            ImageScores(layout),
            SurroundingScores(layout),
        )
        self.plan = PlanScores()

    def add(self, found: Perception, labels: Labels, shuffled: Plan | None = None) -> None:
        for tally in self._perception:
            tally.add(found, labels)
        if found.plan:
            self.plan.add(found.plan, shuffled, labels)

    def result(self) -> dict[str, Any]:
        return {k: v for each in (*self._perception, self.plan) for k, v in each.result().items()}


def score(
    model: Predictor,
    frames: LabelledFrames,
    most_frames: int | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> dict[str, Any]:
    """`most_frames` takes scenes from all over the recordings, until there are that many."""
    scenes = _spread([scene.indices for scene in frames.scenes], most_frames)
    order = [index for scene in scenes for index in scene]
    decode, scores = Decoder(model.layout, LOW_SCORE), Scores(model.layout)
    firsts, rig = {scene[0] for scene in scenes}, model.layout.rig
    for number, index in enumerate(order):
        if number % max(len(order) // 10, 50) == 0:
            progress(f"scoring frame {number + 1} of {len(order)}")
        if index in firsts:
            scores.plan.new_scene()
        frame, labels = labelled_frame(rig, frames, index)
        inputs, command = model.preprocess(frame), COMMANDS[labels.command]
        found, shuffled = decode(model.infer(inputs), frame.speed_mps, command), None
        if found.plan and order[1:]:
            # Half the frames away, which is another scene where there is one.
            other = model.preprocess(
                labelled_frame(rig, frames, order[number - len(order) // 2])[0]
            )
            # Another frame's route or history would spoil even a planner that never looks.
            images = {name: each for name, each in other.items() if kind_of(name) == IMAGE}
            outputs = _plan_only(model.infer(inputs | images))
            shuffled = decode(outputs, frame.speed_mps, command).plan
        scores.add(found, labels, shuffled)
    return {"frames": len(order), "scenes": len(scenes)} | scores.result()


def score_at(scores: Any, keys: Sequence[str]) -> float | None:
    """One figure of a nested result, or None where it was not scored."""
    for key in keys:
        scores = (scores or {}).get(key)
    return scores


def fingerprint(scene: Scene) -> str:
    """Short, since a checkpoint keeps one for each scene that it was trained on."""
    return hashlib.sha256(scene.identity.encode()).hexdigest()[:12]


def _spread(scenes: Sequence[range], most_frames: int | None) -> Sequence[range]:
    total = sum(map(len, scenes))
    if most_frames is None or most_frames >= total:
        return scenes
    if most_frames < 1:
        raise InputError(f"cannot score on {most_frames} frames")
    count = -(-len(scenes) * most_frames // total)
    chosen = [scenes[n] for n in spread(len(scenes), count)]
    return [scene[: -(-most_frames // count)] for scene in chosen]


def _plan_only(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in outputs.items() if is_output(name, ("plan",))}

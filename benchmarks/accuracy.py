"""Train our networks and the yardstick's alike on simulated scenes, and score them on others.

    python -m benchmarks.accuracy --work FOLDER [--only NAME ...]

It takes one core. Each finished run leaves NAME.json in the folder, and is not run again.
"""

import argparse
import copy
import json
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

import meteor2
from benchmarks.kept_trunk import kept_trunk
from benchmarks.rivals import WideSurround, YardstickNano
from meteor2.cli.common import print_table, progress
from meteor2.data.labels.dataset import LabelledFrames
from meteor2.metrics.open_loop import score, score_at
from meteor2.model.checkpoint import moved
from meteor2.model.network import Network
from meteor2.model.running import TorchModel
from meteor2.spec.heads import EXTRA_TASKS
from meteor2.spec.inputs import INPUTS
from meteor2.train.loop import Report, Trainer
from meteor2.train.settings import Settings


@dataclass(frozen=True)
class Course:
    rig: str
    input_size: tuple[int, int]
    scenes: int
    held_out: int
    steps: int
    batch: int
    preset: str | Path | None = None
    extras: tuple[str, ...] = ()

    def folder(self, work: Path, training: bool) -> Path:
        return work / f"{self.rig}-{self.input_size[1]}-{'training' if training else 'held-out'}"

    def frames(self, work: Path, training: bool) -> LabelledFrames:
        folder = self.folder(work, training)
        count, seed, seconds = (self.scenes, 1, 4.0) if training else (self.held_out, 2, 4.5)
        meteor2.simulate_scenes(
            folder, count, seed=seed, rig=self.rig, width=self.input_size[1], seconds=seconds
        )
        return meteor2.label_recordings(folder, extras=self.extras, cache=work / "labels")


@dataclass(frozen=True)
class Run:
    course: Course
    lift: str
    seed: int = 0
    rival: bool = False
    after: str | None = None
    """Goes on from that run's weights, with a trunk that learns. Otherwise it is frozen."""
    sparse: bool = False

    def network(self) -> Network:
        course = self.course
        ours = meteor2.build_network(
            course.rig, preset=course.preset, lift=self.lift, input_size=course.input_size,
            trunk="imagenet", seed=self.seed,
        )  # fmt: skip
        rival = WideSurround if ours.layout.rig.is_surround else YardstickNano
        return rival(ours, self.seed) if self.rival else ours


_HERE = Path(__file__).parent
FRONT = Course("front", (216, 384), scenes=2500, held_out=150, steps=6000, batch=4)
SURROUND = Course(
    "nuscenes", (144, 256), scenes=500, held_out=60, steps=3000, batch=2,
    preset=_HERE / "surround-40m.toml",
)  # fmt: skip
_PAIRS = {
    "nano": Run(FRONT, "polar"),
    "yardstick": Run(FRONT, "polar", rival=True),
    "surround": Run(SURROUND, "ipm"),
    "wide-surround": Run(SURROUND, "ipm", rival=True),
}
RUNS = {
    f"{name}-{seed}": replace(run, seed=seed) for name, run in _PAIRS.items() for seed in (0, 1)
}
_OPTIONS = replace(FRONT, preset=_HERE / "extras.toml", extras=(*EXTRA_TASKS, *INPUTS))
_LEAN = Run(replace(FRONT, preset="lean"), "polar")
_TUNING = replace(_LEAN, course=replace(_LEAN.course, steps=1200), after="lean")
RUNS |= {
    "lean": _LEAN,
    "lowrank": Run(replace(FRONT, preset=_HERE / "demo-ipm.toml"), "lowrank"),
    "extras": Run(_OPTIONS, "polar"),
    "dense": _TUNING,
    "sparse": replace(_TUNING, sparse=True),
}

_BANDS = ("0-20", "20-40", "40+")
_COLUMNS = {
    "road": ["lanes/road_iou", *(f"lanes/by_range_m/{band}/road_iou" for band in _BANDS)],
    "thin": [f"lanes/by_range_m/{band}/thin_iou" for band in _BANDS],
    "vehicle AP": [
        "boxes/vehicle/ap_40m",
        *(f"boxes/vehicle/ap_by_range_m/{band}" for band in _BANDS),
    ],
    "vulnerable AP": [
        "boxes/vulnerable/ap_40m",
        *(f"boxes/vulnerable/ap_by_range_m/{band}" for band in _BANDS),
    ],
    "ADE, constant, shuffled": [f"plan/{n}ade_m" for n in ("", "constant_velocity_", "shuffled_")],
    "turns, uncommanded": ["plan/turns_ade_m", "plan/turns_uncommanded_ade_m"],
    "occupancy, commonest": ["occupancy/mean_iou", "occupancy/commonest_by_level_mean_iou"],
    "flow, still": ["flow/moving_error_mps", "flow/all_still_error_mps"],
    "obstacles, chance": ["obstacles/ap_40m", "obstacles/chance_ap"],
}


def train_and_score(work: Path, name: str, run: Run) -> None:
    course, network = run.course, run.network()
    training, held_out = course.frames(work, training=True), course.frames(work, training=False)
    if run.after:
        network.load_state_dict(torch.load(work / f"{run.after}.pt"))
    settings = Settings(
        steps=course.steps, batch=course.batch, learning_rate=5e-4 if run.after else 2e-3,
        seed=run.seed, precision="bf16", freeze_trunk=not run.after, sparse=run.sparse,
        augmentation=0, camera_dropout=0,
    )  # fmt: skip

    def report(window: Report) -> None:
        loss, pace = sum(window.terms.values()), window.frames_per_s
        progress(f"{name}: step {window.step}, loss {loss:.3f}, {pace:.0f} frames/s")

    def trunk_of(each: Network) -> AbstractContextManager[None]:
        return nullcontext() if run.after else kept_trunk(each, work / "features")

    began = time.process_time()
    with trunk_of(network):
        Trainer(network, training, settings).fit(None, 0, 0, report)
    torch.save(network.state_dict(), work / f"{name}.pt")
    spent = {"training_s": round(time.process_time() - began)}
    for label, each in _forms(name, network, run.rival).items():
        with trunk_of(each):
            result = score(TorchModel(each), held_out)
        (work / f"{label}.json").write_text(json.dumps(result | spent))


def _forms(name: str, network: Network, rival: bool) -> dict[str, Network]:
    """What one run's weights can be exported as. The run's own name comes last."""
    forms = {}
    if network.layout.rig.is_surround and not rival:
        forms[f"{name}-as-lowrank"] = moved(network, "lowrank", None, False)
    for inputs in [[], *([each] for each in INPUTS)] if network.layout.inputs else []:
        forms[f"{name}-with-{''.join(inputs) or 'no-input'}"] = fewer = copy.deepcopy(network)
        fewer.keep(inputs=inputs)
    return forms | {name: network}


def show(work: Path) -> None:
    def cell(scores: dict[str, Any], keys: list[str]) -> str:
        values = (score_at(scores, key.split("/")) for key in keys)
        return " ".join("-" if value is None else f"{value:.3f}" for value in values)

    results = {path.stem: json.loads(path.read_text()) for path in sorted(work.glob("*.json"))}
    rows = ([name, *(cell(r, keys) for keys in _COLUMNS.values())] for name, r in results.items())
    print(f"By range: {', '.join(_BANDS)} m. Before that, road over all and boxes to 40 m.")
    print_table(["run", *_COLUMNS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    wanted = {*options.only, *(RUNS[name].after for name in options.only)}
    for name, run in RUNS.items():
        if name in wanted and not (options.work / f"{name}.json").exists():
            train_and_score(options.work, name, run)
    show(options.work)

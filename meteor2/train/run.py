"""`meteor2 train`: from recordings to a checkpoint."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from meteor2.data.labels.dataset import label_recordings
from meteor2.data.one_rig import check_rig
from meteor2.data.toml_file import validate
from meteor2.export.samples import labelled_samples
from meteor2.geometry.rig import Rig
from meteor2.metrics.open_loop import score
from meteor2.model.running import TorchModel
from meteor2.runtime.atomic import write_file
from meteor2.runtime.host import cpu_info, default_threads
from meteor2.spec.classes import COMMANDS
from meteor2.spec.errors import InputError, choose
from meteor2.spec.manifest import weights_warning
from meteor2.train import guards
from meteor2.train.loop import Report, Trainer
from meteor2.train.qat import Rounding
from meteor2.train.ranks import device_named, joined
from meteor2.train.settings import Settings
from meteor2.train.start import Start, mark_trained
from meteor2.train.state import CHECKPOINT, CURVES, REPORT, RunFolder

Paths = str | Path | Sequence[str | Path]
Progress = Callable[[str], None]

DEFAULT_EPOCHS = 10
_RATES = {"new": 2e-3, "tuning": 4e-4, "qat": 5e-5}
_MOST_GPU_WORKERS = 8


def train_network(
    recordings: Paths,
    out: str | Path,
    *,
    held_out: Paths = (),
    rig: str | Path | Rig | None = None,
    lift: str | None = None,
    preset: str | Path | None = None,
    input_size: str | tuple[int, int] | None = None,
    trunk: str | Path | None = None,
    checkpoint: str | Path | None = None,
    retarget: bool = False,
    teacher: str | Path | None = None,
    tasks: Sequence[str] = (),
    epochs: float | None = None,
    steps: int | None = None,
    batch: int = 16,
    learning_rate: float | None = None,
    seed: int = 0,
    freeze_trunk: bool = False,
    qat: bool = False,
    sparse: bool = False,
    precision: str = "auto",
    augmentation: float = 1.0,
    camera_dropout: float = 0.05,
    device: str = "auto",
    workers: int | None = None,
    cache: str | Path | None = None,
    save_every_s: float = 300.0,
    progress: Progress = lambda step: None,
) -> dict[str, Any] | None:
    """Write `out/model.safetensors` and return a summary. The same call resumes a stopped run.

    Under `torchrun`, ranks other than the first return None.
    """
    began, out, where = time.monotonic(), Path(out), device_named(device)
    if epochs is not None and (steps is not None or not 0 < epochs < 1e6):
        raise InputError("give either --steps or a positive number of --epochs")
    if qat and checkpoint is None:
        raise InputError("--qat fine-tunes trained weights; give --checkpoint")
    if sparse and freeze_trunk:
        raise InputError("--sparse prunes the trunk, which must then learn; drop --freeze-trunk")
    if workers is not None and not 0 <= workers <= 256:
        raise InputError(f"--workers must be 0 to 256, not {workers}")
    options = {
        "steps": 1 if steps is None else steps, "batch": batch, "seed": seed, "qat": qat,
        "freeze_trunk": freeze_trunk, "augmentation": augmentation,
        "camera_dropout": camera_dropout, "sparse": sparse,
        "learning_rate": _RATES["qat" if qat else "tuning" if checkpoint else "new"]
        if learning_rate is None else learning_rate,
        "precision": _precision(precision, where, qat),
    }  # fmt: skip
    settings = validate(Settings, options, "the options")
    start = Start.opened(rig, lift, preset, input_size, trunk, checkpoint, retarget, teacher)

    with joined(where) as ranks, ExitStack() as held:
        if batch % ranks.count:
            raise InputError(f"a batch of {batch} cannot be shared out among {ranks.count} ranks")
        progress = progress if ranks.leads else lambda step: None
        label = partial(label_recordings, extras=start.extras, cache=cache, progress=progress)
        frames = label(recordings, start.rig)
        learnt = start.learnt
        network, tutor, notes = start.network(frames, tasks, seed, new_heads=not qat)
        mark_trained(network, frames, tutor)
        plans = "plan" in network.config.tasks
        if plans and (untaught := [c for c in COMMANDS if c not in network.provenance.commands]):
            notes.append(f"no frame shows {' or '.join(untaught)}, so no plan will pass for that")
        for note in (notes := [*frames.notes, *notes]):
            progress(f"note: {note}")
        guards.check_inputs_vary(frames, network.layout, plans)
        unseen = None
        if held_out:
            unseen = label(held_out, network.layout.rig)
            check_rig(network.layout.rig, unseen.scenes, warp=True)
            guards.check_apart(network, unseen)
        if steps is None:
            count = max(round((epochs or DEFAULT_EPOCHS) * len(frames) / batch), 1)
            settings = validate(Settings, options | {"steps": count}, "the options")

        recipe = settings.model_dump() | {
            "network": [network.config.model_dump(), network.layout.to_dict()],
            "set of recordings": _digest(
                f"{s.identity}{len(s.indices)}".encode() for s in frames.scenes
            ),
            "start": _weights_digest(network, *([tutor.network] if tutor else [])),
        }
        folder, reports = RunFolder(out, recipe), []
        if ranks.leads:
            held.enter_context(folder.claimed())
        rounding = None
        if qat:
            progress("calibrating as an export would")
            samples = labelled_samples(network.layout, network.provenance.top_speed_mps, frames)
            rounding = Rounding(network, samples.calibration)
        if workers is None:
            spare = default_threads() // ranks.on_this_machine - 1
            workers = max(min(spare, _MOST_GPU_WORKERS), 1) if where.type == "cuda" else 1
        curves = held.enter_context(_curves(out / CURVES)) if ranks.leads else lambda report: None

        def report(window: Report) -> None:
            reports.append(window)
            curves(window)
            left_s = (settings.steps - window.step) * batch / window.frames_per_s
            progress(
                f"step {window.step} of {settings.steps}: loss {sum(window.terms.values()):.3f}, "
                f"{window.frames_per_s:.1f} frames/s, {left_s / 60:.1f} min left"
            )

        taught = network.config.tasks
        progress(f"training {', '.join(taught)} on {len(frames)} frames, on {where}")
        trainer = Trainer(network, frames, settings, ranks, tutor, rounding, learnt)
        first = trainer.fit(folder, workers, save_every_s, report)
        if not ranks.leads:
            return None
        if missed := ", ".join(task for task in taught if task not in network.config.tasks):
            notes.append(f"no frame of this short run taught {missed}, so those heads are left out")
        summary = {
            "checkpoint": CHECKPOINT,
            "lift": network.config.lift,
            "tasks": list(network.config.tasks),
            "frames": len(frames),
            "scenes": len(frames.scenes),
            "settings": settings.model_dump(),
            "ranks": ranks.count,
            "resumed_at_step": first,
            **(_pace(reports) if reports else _earlier_pace(out / REPORT)),
            "held_out": unseen and score(TorchModel(network), unseen, progress=progress),
            "elapsed_s": round(time.monotonic() - began, 1),
            "notes": notes,
            "warning": weights_warning(network.provenance.trained_on),
        }
        if reports or unseen or not (out / REPORT).exists():
            write_file(out / REPORT, json.dumps(summary, indent=1).encode())
    return summary | {"checkpoint": str(out / CHECKPOINT)}


def _precision(name: str, device: torch.device, qat: bool) -> str:
    """bf16 where the processor has it. Under --qat its rounding would hide int8's."""
    name = choose("precision", name, ("auto", "fp32", "bf16"))
    if qat and name == "bf16":
        raise InputError("--qat computes in fp32; leave out --precision")
    if name != "auto":
        return name
    on_gpu = device.type == "cuda"
    native = torch.cuda.is_bf16_supported(False) if on_gpu else "avx512_bf16" in cpu_info()
    return "bf16" if native and not qat else "fp32"


def _pace(reports: list[Report]) -> dict[str, Any]:
    """The first report holds the start-up, so it counts only where it is the only one."""
    steady = reports[1:] or reports
    return {
        "loss": {name: round(value, 4) for name, value in reports[-1].terms.items()},
        "frames_per_s": round(len(steady) / sum(1 / each.frames_per_s for each in steady), 1),
        "waiting_for_data": round(sum(each.waiting_share for each in steady) / len(steady), 4),
    }


def _earlier_pace(report: Path) -> dict[str, Any]:
    """Of a run that had ended already, and is only scored now."""
    earlier = {}
    with suppress(FileNotFoundError, ValueError):
        earlier = json.loads(report.read_bytes())
    return {key: earlier.get(key) for key in ("loss", "frames_per_s", "waiting_for_data")}


@contextmanager
def _curves(folder: Path) -> Iterator[Callable[[Report], None]]:
    from torch.utils.tensorboard import SummaryWriter

    writer = None

    def draw(report: Report) -> None:
        nonlocal writer
        # Steps that a stopped run drew after its last save are taken again.
        writer = writer or SummaryWriter(str(folder), purge_step=report.step, flush_secs=10)
        values = {f"loss/{name}": value for name, value in report.terms.items()} | {
            "loss/total": sum(report.terms.values()),
            "pace/frames_per_s": report.frames_per_s,
            "pace/waiting_for_data": report.waiting_share,
        }
        for name, value in values.items():
            writer.add_scalar(name, value, report.step)

    try:
        yield draw
    finally:
        if writer:
            writer.close()


def _weights_digest(*networks: torch.nn.Module) -> str:
    """Of the seeded, loaded or taught weights, coarsely enough that another CPU agrees."""
    sums = (each.double().abs().sum() for net in networks for each in net.state_dict().values())
    return f"{sum(sums):.5e}"


def _digest(parts: Iterator[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()

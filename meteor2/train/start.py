"""The network that a run starts from: new, a checkpoint's, or a teacher's student."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from meteor2.data.labels.dataset import LabelledFrames
from meteor2.data.one_rig import check_rig
from meteor2.data.rig_source import load_rig
from meteor2.data.spread import spread
from meteor2.geometry.rig import Rig
from meteor2.metrics.open_loop import fingerprint
from meteor2.model.checkpoint import load_checkpoint, moved
from meteor2.model.config import MIN_SIDE, extras_named, load_config
from meteor2.model.network import Network, build_network
from meteor2.runtime.decode import usable_speed
from meteor2.spec.classes import COMMANDS
from meteor2.spec.errors import InputError, choose
from meteor2.spec.heads import ALL_TASKS, MAX_SPEED_MPS, TASKS
from meteor2.spec.manifest import SIMULATOR
from meteor2.train.distil import Teacher

_FRAMES_READ, _SPEED_MARGIN = 4096, 1.1


@dataclass(frozen=True)
class Start:
    rig: Rig | None
    """None until the recordings say."""
    loaded: Network | None
    teacher: Network | None
    lift: str | None
    preset: str | Path | None
    input_size: str | tuple[int, int] | None
    trunk: str | Path | None
    """None where it is the teacher's."""

    @classmethod
    def opened(
        cls,
        rig: str | Path | Rig | None,
        lift: str | None,
        preset: str | Path | None,
        input_size: str | tuple[int, int] | None,
        trunk: str | Path | None,
        checkpoint: str | Path | None,
        retarget: bool,
        teacher: str | Path | None,
    ) -> "Start":
        """Reads the files, so that a bad one is found before the slow labelling."""
        wanted, loaded = load_rig(rig) if rig else None, None
        if checkpoint and (preset or input_size or trunk):
            raise InputError(
                "a checkpoint has its own preset, input size and trunk; drop those options"
            )
        if retarget and not (checkpoint and wanted):
            raise InputError("--retarget moves a checkpoint to another rig; give both")
        if checkpoint:
            loaded = moved(load_checkpoint(checkpoint), lift, wanted, retarget, to_train=True)
        tutor = load_checkpoint(teacher) if teacher else None
        known = loaded.layout.rig if loaded else wanted or (tutor.layout.rig if tutor else None)
        inherits = False
        if tutor and known and not loaded:
            config = load_config(known, preset, lift, input_size or tutor.config.input_size)
            inherits = config.trunk_depth == tutor.trunk.depth
        if inherits and trunk:
            raise InputError("a student starts with its teacher's trunk; drop --trunk")
        trunk = None if inherits else trunk or "imagenet"
        return cls(known, loaded, tutor, lift, preset, input_size, trunk)

    @property
    def learnt(self) -> tuple[str, ...]:
        """The tasks that the checkpoint was trained for. Ask before `network`."""
        return self.loaded.config.tasks if self.loaded and self.loaded.provenance.trained_on else ()

    @property
    def extras(self) -> tuple[str, ...]:
        """The optional labels and inputs that the recordings must be asked for."""
        if self.loaded:
            return self.loaded.config.extra_heads + self.loaded.layout.inputs
        return extras_named(self.preset) if self.preset else ()

    def network(
        self, frames: LabelledFrames, tasks: Sequence[str], seed: int, new_heads: bool = True
    ) -> tuple[Network, Teacher | None, list[str]]:
        """The network with the tasks that have labels, its teacher, and notes for the user.

        Without `new_heads`, a checkpoint gains no task that `tasks` does not name.
        """
        network = self.loaded or self._new(frames.scenes[0].rig, seed)
        others = check_rig(network.layout.rig, frames.scenes, warp=True)
        if lacking := [name for name in network.layout.inputs if name not in frames.inputs]:
            raise InputError(
                f"the network takes the input {lacking[0]}, and no frame has it, so it would be "
                "zeros throughout; take it out of the preset's extra_inputs"
            )
        asked = [choose("task", task, ALL_TASKS) for task in tasks]
        if missing := [task for task in asked if task not in frames.tasks]:
            raise InputError(f"the recordings have no labels for {', '.join(missing)}")
        wanted = asked or (
            TASKS + network.config.extra_heads
            if self.loaded and new_heads
            else network.config.tasks
        )
        # A rig that looks only backwards or sideways has neither.
        blind = () if network.layout.rig.front.looks_forward else ("plan", "light")
        kept = [task for task in wanted if task in frames.tasks and task not in blind]
        if not kept:
            raise InputError(f"the recordings have no labels for any of {', '.join(wanted)}")
        lost = [task for task in network.config.tasks if task in wanted and task not in kept]
        notes = []
        if lost:
            notes.append(f"there are no labels for {', '.join(lost)}, so those heads are left out")
        if self.learnt and (new := ", ".join(task for task in kept if task not in self.learnt)):
            notes.append(f"the checkpoint has not learnt {new}, so those heads start from nothing")
        if others:
            notes.append(f"the images of {others} other calibrations are warped to the network's")
        network.config = network.config.with_tasks(kept, "--tasks")
        teacher = Teacher(self.teacher, network) if self.teacher else None
        if teacher and not self.loaded:
            teacher.start(network)
        return network, teacher, notes

    def _new(self, recorded: Rig, seed: int) -> Network:
        rig, size = self.rig or recorded, self.input_size
        if not size and self.teacher:
            size = self.teacher.config.input_size
        elif not size:
            # Scaling images up would cost time and show nothing more.
            rows, columns = load_config(rig, self.preset, self.lift).input_size
            width = min(columns, max(camera.width for camera in recorded.cameras))
            size = max(round(rows * width / columns), MIN_SIDE), max(width, MIN_SIDE)
        network = build_network(
            rig, preset=self.preset, lift=self.lift, seed=seed, input_size=size, trunk=self.trunk
        )
        if self.teacher and not self.trunk:
            network.provenance = replace(network.provenance, trunk=self.teacher.provenance.trunk)
        return network


def mark_trained(network: Network, frames: LabelledFrames, teacher: Teacher | None) -> None:
    """Add these recordings, and the teacher's, to the weights' history. It names no path."""
    sources = [network, *([teacher.network] if teacher else [])]
    real = sum(not scene.simulated for scene in frames.scenes)
    names = [name for each in sources for name in each.provenance.trained_on]
    names += [SIMULATOR] * (real < len(frames.scenes))
    names += [f"{real} recorded scene{'s' * (real > 1)}"] * bool(real)
    known = [each.provenance for each in sources if each.provenance.trained_on]
    top_mps, commands = _driving_shown(frames)
    # A teacher passes on only the mode of each frame's command.
    commands.update(network.provenance.commands if network.provenance.trained_on else ())
    network.provenance = replace(
        network.provenance,
        trained_on=tuple(dict.fromkeys(names)),
        changes=(),
        top_speed_mps=max([top_mps, *(each.top_speed_mps for each in known)]),
        commands=tuple(name for name in COMMANDS if name in commands),
    )
    network.scenes_seen = frozenset(map(fingerprint, frames.scenes)).union(
        *(each.scenes_seen for each in sources)
    )


def _driving_shown(frames: LabelledFrames) -> tuple[float, set[str]]:
    """The top speed, with a margin, and the commands that have a path to learn."""
    fastest, commands = 0.0, set()
    for labels in map(frames.labels, spread(len(frames), _FRAMES_READ)):
        fastest = max(fastest, usable_speed(labels.speed_mps) or 0.0)
        if np.isfinite(labels.path_m).any():
            commands.add(COMMANDS[labels.command])
    return min(round(_SPEED_MARGIN * fastest + 1, 1), MAX_SPEED_MPS), commands

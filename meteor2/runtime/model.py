"""A loaded bundle. All inference goes through here: verification, `bench`, `run` and `run.py`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from meteor2.geometry.layout import Layout
from meteor2.geometry.rig import Rig
from meteor2.geometry.view import View
from meteor2.runtime.backends import Arrays, Kernel, backend_class
from meteor2.runtime.decode import Decoder, usable_speed
from meteor2.runtime.extra_inputs import extra_inputs
from meteor2.runtime.frames import Frame
from meteor2.runtime.guardrail import Guardrail
from meteor2.runtime.guardrail.journey import Journey, with_every_camera
from meteor2.runtime.host import default_threads
from meteor2.runtime.host_lift import STAGES
from meteor2.runtime.perception import Perception
from meteor2.runtime.tensors import Tensor
from meteor2.runtime.verdict import Outcome, Verdict
from meteor2.spec.classes import COMMANDS
from meteor2.spec.documents import reading
from meteor2.spec.errors import CheckFailed, InputError, choose
from meteor2.spec.heads import IMAGE, MAX_SPEED_MPS, SPEED, TASKS, is_output, tensor_name
from meteor2.spec.manifest import LIFT_TABLE, MANIFEST, Manifest

MAX_THREADS = 1024


def network_inputs(layout: Layout, frame: Frame) -> dict[str, Tensor]:
    """A frame as the network takes it. With no usable speed it is fed a standstill."""
    if missing := [view.name for view in layout.views if view.name not in frame.images]:
        raise InputError(f"the frame has no image from {', '.join(missing)}")
    views = _views_for(layout.views, frame.rig) if frame.rig else layout.views
    try:
        images = {tensor_name(IMAGE, v.name): v.fit(frame.images[v.name]) for v in views}
    except InputError as error:
        raise InputError(f"{frame.name}: {error}" if frame.name else str(error)) from None
    return as_inputs(images, usable_speed(frame.speed_mps) or 0.0) | extra_inputs(layout, frame)


@lru_cache(maxsize=16)
def _views_for(views: tuple[View, ...], rig: Rig) -> tuple[View, ...]:
    """The same views of a rescaled copy of their cameras, if that is what `rig` holds."""
    if Rig(tuple(view.camera for view in views)).differences(rig):
        return views
    return tuple(view.sized_like(rig[view.name]) for view in views)


def as_inputs(images: Mapping[str, np.ndarray], speed_mps: float) -> dict[str, Tensor]:
    speed = np.full((1, 1, 1), speed_mps, np.float32)
    return {name: Tensor(values) for name, values in {**images, SPEED: speed}.items()}


class Predictor(ABC):
    """Call it on each `Frame` of a drive in turn. One serves one thread at a time."""

    layout: Layout
    top_speed_mps = MAX_SPEED_MPS
    """The fastest that its training covers. No plan passes above it."""
    commands: Sequence[str] = COMMANDS
    """Those that its training showed. No plan passes for another."""

    @property
    @abstractmethod
    def trained(self) -> bool: ...

    @property
    def tasks(self) -> Sequence[str]:
        """Those that it may have outputs for."""
        return TASKS

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """What every result says of where it came from."""

    @abstractmethod
    def infer(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The outputs by name."""

    def preprocess(self, frame: Frame) -> dict[str, Tensor]:
        return network_inputs(self.layout, frame)

    @cached_property
    def decode(self) -> Decoder:
        return Decoder(self.layout)

    @cached_property
    def guardrail(self) -> Guardrail:
        """Set its `vehicle` to your own car's size and limits."""
        return Guardrail(layout=self.layout, trained=self.trained)

    @cached_property
    def journey(self) -> Journey:
        return Journey()

    def reset(self) -> None:
        """Forget the last frame, so that the same picture again is no frozen camera."""
        self.journey = Journey()

    def __call__(self, frame: Frame, command: str | None = None, guard: bool = True) -> Perception:
        """`command` is `straight`, `left` or `right`, and selects the plan's mode.

        Without `guard` there is no verdict, and a dropped camera or a NaN raises an error.
        """
        if not guard:
            return self.decode(self.infer(self.preprocess(frame)), frame.speed_mps, command)
        outputs = self.infer(self.preprocess(with_every_camera(frame, self.layout.rig)))
        faults = []
        try:
            perception = self.decode(outputs, frame.speed_mps, command)
        except CheckFailed as error:
            perception = Perception(None, None, None, None, 0.0, None, {})
            faults.append(Outcome("veto", str(error)))
        return replace(perception, verdict=self.judge(frame, perception, command, faults))

    def judge(
        self,
        frame: Frame,
        perception: Perception,
        command: str | None = None,
        faults: Sequence[Outcome] = (),
    ) -> Verdict:
        """Check the frame's cameras, then the plan that was decoded from it."""
        journey = self.journey
        faults = [*journey.camera_faults(frame, self.layout.rig.names), *faults]
        if (usable_speed(frame.speed_mps) or 0.0) > self.top_speed_mps:
            reason = f"the weights know speeds only up to {self.top_speed_mps:g} m/s"
            faults.append(Outcome("unchecked", reason))
        if command and (asked := choose("command", command, COMMANDS)) not in self.commands:
            faults.append(Outcome("unchecked", f"the weights never learnt the command {asked}"))
        verdict = self.guardrail(perception, frame.speed_mps, command, faults, journey.curvature)
        journey.follow(verdict)
        return verdict


class Model(Predictor):
    """A bundle's artifact, on its runtime."""

    def __init__(self, folder: Path, manifest: Manifest, threads: int | None = None) -> None:
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads must be 1 to {MAX_THREADS}, not {threads}")
        self.folder, self.manifest = folder, manifest
        self.threads = threads or default_threads()
        with reading(folder / MANIFEST, "a meteor2 manifest", "export the bundle again"):
            self.layout = Layout.from_dict(manifest.layout)
        self.top_speed_mps = manifest.weights["top_speed_mps"]
        self.commands = manifest.weights["commands"]
        backend = backend_class(manifest.backend)
        graphs = ("image", "ground") if manifest.split else ("model",)
        self._graphs = [
            backend(folder, manifest.artifacts[name], manifest.precision, self.threads)
            for name in graphs
        ]
        self.simulated = any(graph.simulates for graph in self._graphs)
        if manifest.split:
            with np.load(folder / LIFT_TABLE) as table:
                self._lift = STAGES[manifest.lift](self.layout, dict(table))

    @property
    def versions(self) -> dict[str, str]:
        return self._graphs[0].versions

    @property
    def trained(self) -> bool:
        return self.manifest.trained

    @property
    def tasks(self) -> Sequence[str]:
        return self.manifest.config["tasks"]

    def summary(self) -> dict[str, Any]:
        return self.manifest.summary()

    def preprocess(self, frame: Frame) -> dict[str, Tensor]:
        """Scale, crop and convert, so that `infer` has nothing left to copy."""
        inputs = network_inputs(self.layout, frame)
        for info in self._graphs[0].artifact.inputs:
            inputs[info.name] = Tensor.from_artifact(inputs[info.name].for_artifact(info), info)
        return inputs

    def infer(
        self, inputs: Mapping[str, Tensor], kernels: list[Kernel] | None = None
    ) -> dict[str, Tensor]:
        """The outputs by name. Given a list, it also collects the `kernels` that ran."""
        tensors = dict(inputs)
        for number, graph in enumerate(self._graphs):
            if number:
                tensors |= self._lift(tensors)
            artifact = graph.artifact
            feeds: Arrays = {i.name: tensors[i.name].for_artifact(i) for i in artifact.inputs}
            results = graph.run(feeds)
            tensors |= {o.name: Tensor.from_artifact(results[o.name], o) for o in artifact.outputs}
            if kernels is not None:
                kernels += graph.kernels(feeds)
        return {name: tensor for name, tensor in tensors.items() if is_output(name, self.tasks)}


def load_bundle(folder: str | Path, threads: int | None = None) -> Model:
    """Check every file against its hash, then load the artifact on its runtime."""
    manifest = Manifest.read(Path(folder))
    manifest.check_files(Path(folder))
    return Model(Path(folder), manifest, threads)

"""The work of an export that no target changes. Each part is done once, when first needed."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from meteor2.export.agreement import agreement
from meteor2.export.cache import Entry, frames_key, network_key, recalled
from meteor2.export.calibrate import Calibration, calibrate
from meteor2.export.capture import capture_network
from meteor2.export.samples import (
    HELD_OUT,
    Inputs,
    recorded_samples,
    simulated_samples,
    synthetic_samples,
)
from meteor2.export.synthetic import picture
from meteor2.model.network import Network
from meteor2.model.running import TorchModel
from meteor2.model.sparsity import is_sparse
from meteor2.runtime.model import Predictor
from meteor2.runtime.reference import MOST_VALUES, Reference
from meteor2.runtime.verification import sample
from meteor2.spec.errors import CheckFailed
from meteor2.spec.manifest import SIMULATOR
from meteor2.targets.graph import Graph, stage_of
from meteor2.targets.profile import load_profile
from meteor2.targets.rules import findings

Outputs = dict[str, np.ndarray]

_NOTED_SHARE = 0.1
_REFERENCE_SEEDS = range(1000, 1004)
_REFERENCE_SPEEDS_MPS = (3.0, 11.0, 3.0, 11.0)


class Prepared:
    """`original` is the checkpoint's own network, where `network` has another lift or rig.

    `cache` shares the work with other processes. It knows a network by its config and weights, so
    it is not for one whose code has been changed in memory.
    """

    def __init__(
        self,
        network: Network,
        data: str | Path | None = None,
        original: Network | None = None,
        cache: bool = False,
    ) -> None:
        self.network, self.original, self._cache = network, original, cache
        self.reused: list[str] = []
        """What came from the cache."""
        layout, top_speed_mps = network.layout, network.provenance.top_speed_mps
        if data is not None:
            self.samples = recorded_samples(layout, top_speed_mps, data)
        elif network.provenance.trained_on == (SIMULATOR,):
            self.samples = simulated_samples(layout, top_speed_mps)
        else:
            self.samples = synthetic_samples(layout, top_speed_mps)
        recording = self.samples.recording
        self.data_notes = [
            f"In the recording, {note}."
            for note in (recording.notes if recording is not None else ())
        ]
        """They may name the user's folders and topics, so they stay out of the bundle."""
        self.notes = [
            f"{share:.0%} of the useful rows of {name} do not fit the input size, so it loses near "
            "ground or high lights; an input with more rows keeps them."
            for name, share in layout.shares_lost().items()
            if share > _NOTED_SHARE
        ]

    @cached_property
    def is_sparse(self) -> bool:
        return is_sparse(self.network.trunk)

    @cached_property
    def graph(self) -> ModelProto:
        """Held to `conv-only`, but for what the lift declares."""

        def captured() -> Entry:
            serialized = capture_network(self.network).SerializeToString()
            return [{"graph": np.frombuffer(serialized, np.uint8)}]

        (stored,) = self._kept("the graph", lambda: [self._network_key], captured)
        model = ModelProto.FromString(stored["graph"].tobytes())
        graph, lift = Graph(model), self.network.lift
        excused = {
            node.name
            for node in graph.nodes
            if stage_of(node) == "lift"
            and lift.operators
            and node.op_type in {*lift.operators, "Concat", "Add"}
        }
        for finding in findings(graph, load_profile("conv-only").rules):
            if finding.node not in excused:
                raise CheckFailed(f"the network leaves its operator set at {finding}")
        return model

    @cached_property
    def calibration(self) -> Calibration:
        return self.calibrated(self.graph)

    def calibrated(self, model: ModelProto) -> Calibration:
        """Of the graph, or of a rewrite of it."""
        frames = self.samples.calibration

        def measured() -> Entry:
            found = calibrate(model, frames)
            return [{name: np.array(pair) for name, pair in found.ranges.items()}, found.means]

        ranges, means = self._kept(
            "the calibration", lambda: [model.SerializeToString(), frames_key(frames)], measured
        )
        return Calibration({name: tuple(pair.tolist()) for name, pair in ranges.items()}, means)

    @cached_property
    def expected(self) -> list[Outputs]:
        """PyTorch's outputs on the held-out frames."""
        return self._outputs(self.samples.held_out)

    def score(self, model: Predictor) -> dict[str, Any] | None:
        """The artifact against the float network, in the tasks' own units.

        None for untrained weights or made-up frames, where those units mean nothing.
        """
        if self.samples.recording is None or not self.network.provenance.trained_on:
            return None
        # Here each frame keeps its own speed: a plan from another's would be no plan on any road.
        frames = self.samples.inputs[HELD_OUT]
        return agreement(model, frames, self._outputs(frames))

    @cached_property
    def reference(self) -> Reference:
        layout = self.network.layout
        size = max(view.rows for view in layout.views), layout.views[0].columns
        pictures = np.stack([picture(seed, *size) for seed in _REFERENCE_SEEDS])
        reference = Reference(pictures, np.array(_REFERENCE_SPEEDS_MPS), [])
        reference.outputs.extend(self._outputs(list(reference.inputs(layout)), MOST_VALUES))
        return reference

    @cached_property
    def _network_key(self) -> bytes:
        return network_key(self.network)

    def _outputs(self, frames: list[Inputs], most_values: int | None = None) -> list[Outputs]:
        return self._kept(
            "PyTorch's outputs",
            lambda: [self._network_key, frames_key(frames), str(most_values).encode()],
            lambda: [
                {name: sample(values, most_values) for name, values in outputs.items()}
                for outputs in in_pytorch(self.network, frames)
            ],
        )

    def _kept(self, what: str, key: Callable[[], list[bytes]], make: Callable[[], Entry]) -> Entry:
        if not self._cache:
            return make()
        entry, was_made = recalled([what.encode(), *key()], make)
        self.reused += [what] * (was_made and what not in self.reused)
        return entry


def in_pytorch(network: Network, frames: Iterable[Inputs]) -> Iterable[Outputs]:
    """Each frame's outputs as [rows, columns, channels]."""
    for outputs in map(TorchModel(network).infer, frames):
        yield {name: tensor.stored for name, tensor in outputs.items()}

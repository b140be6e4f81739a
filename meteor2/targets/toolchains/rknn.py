"""Rockchip's RKNN-Toolkit2. It takes our QDQ scales as they are, and makes a float graph fp16."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from onnx import ModelProto
from pydantic import model_validator

from meteor2.data.toml_file import Table
from meteor2.runtime.rknn_layers import layers_in
from meteor2.runtime.rknn_toolkit import Toolkit
from meteor2.spec.heads import IMAGE, kind_of
from meteor2.spec.manifest import CACHE, Artifact
from meteor2.targets.ends import as_nhwc, describe
from meteor2.targets.graph import Graph
from meteor2.targets.rknn import environment
from meteor2.targets.rknn.log import placement_of, tagged, without_tags
from meteor2.targets.toolchains import (
    Compiled,
    Job,
    Offer,
    Placement,
    Spelling,
    Toolchain,
    checked_options,
)

_COMPILER = f"RKNN-Toolkit2 {environment.VERSION}"
_NOTES = (
    "RKNN's simulator ran the compiler's quantized and fused graph on this CPU. It opens no .rknn "
    "file and is not bit-exact: on the board, `python run.py report` verifies and times the file.",
    "RKNN counts cycles only for convolutions and matrix products, so it estimates no latency.",
)
_HEADER_BYTES = 64
_ALL_CORES = {"rk3576": 3, "rk3588": 7}


class Options(Table):
    platform: Literal["rk3562", "rk3566", "rk3568", "rk3576", "rk3588"]
    core_mask: Literal[0, 1, 2, 3, 4, 7] = 0
    """One bit for each of the NPU's cores that shares a frame. With 0 the driver picks one."""

    @model_validator(mode="after")
    def _has_those_cores(self) -> Self:
        # Otherwise the board would be the first to say so.
        if self.core_mask > (most := _ALL_CORES.get(self.platform, 0)):
            raise ValueError(f"an {self.platform} has no such cores; set core_mask = {most}")
        return self


class Rknn(Toolchain):
    backend = "rknn"
    options = Options
    spelling = Spelling(integer_ends=False, unread_outputs=True, placed_as_float=True)
    _toolkit: Toolkit | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A process cannot be handed on."""
        return {}

    def check_installed(self, options: dict[str, Any]) -> None:
        environment.python()

    def offer(self, options: dict[str, Any], is_host: bool) -> Offer:
        return Offer("ran", "on Rockchip's simulator")

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        source, out = _files(job)
        placement, log = self._built(model, job)
        ends = describe(model, out.name)
        if placement.refusal:
            return Compiled(ends, placement=placement)
        rows = "".join(f"{without_tags(layer.row)}\n" for layer in layers_in(log))
        out.with_suffix(".layers").write_text(rows, encoding="utf-8")

        # The runtime takes NHWC, converts each input itself, and returns NCHW floats.
        inputs = tuple(
            replace(info, dtype="uint8") if kind_of(info.name) == IMAGE else info
            for info in as_nhwc(ends).inputs
        )
        options = checked_options(Options, job.options).model_dump() | {
            "toolkit": environment.VERSION
        }
        simulated = Artifact(
            f"{CACHE}/{source.name}", inputs, ends.outputs,
            options | {"python": str(environment.python())},
        )  # fmt: skip
        place = _ends_in(out).index
        in_file = (
            tuple(sorted(infos, key=lambda info: place(info.name)))
            for infos in (inputs, ends.outputs)
        )
        artifact = Artifact(out.name, next(in_file), next(in_file), options)
        return Compiled(artifact, ("rknn_simulator", simulated), _NOTES, placement, simulated=True)

    def place(self, model: ModelProto, job: Job) -> Placement:
        """A float graph goes through RKNN's own quantizer, as its owner's would, on noise."""
        graph, rng, sample = Graph(model), np.random.default_rng(0), []
        if job.precision == "int8" and not graph.is_quantized:
            sample = [
                rng.uniform(0.1, 1, graph.static_shape(name)).astype(str(graph.dtype(name)))
                for name in graph.inputs
            ]
        placement = self._built(model, job, sample)[0]
        if sample and "bias_scale" in (placement.refusal or ""):
            why = f"RKNN's quantizer failed on noise, and may not on real data: {placement.refusal}"
            return Placement(_COMPILER, 0, unasked=why)
        return placement

    def _built(
        self, model: ModelProto, job: Job, sample: Sequence[np.ndarray] = ()
    ) -> tuple[Placement, str]:
        source, out = _files(job)
        source.parent.mkdir(exist_ok=True)
        source.write_bytes(tagged(model).SerializeToString())
        if self._toolkit is None or not self._toolkit.is_running:
            self._toolkit = Toolkit(environment.python())
        answer = self._toolkit.build(
            source, checked_options(Options, job.options).platform, out, sample
        )
        return placement_of(answer, Graph(model), _COMPILER), answer.log


def _files(job: Job) -> tuple[Path, Path]:
    return job.folder / CACHE / f"{job.graph}.rknn.onnx", job.folder / f"{job.graph}.rknn"


def _ends_in(file: Path) -> list[str]:
    """The names of a .rknn file's inputs and outputs, in order, from the JSON that closes it."""
    data = file.read_bytes()
    start = _HEADER_BYTES + int.from_bytes(data[16:24], "little")
    size = int.from_bytes(data[start : start + 8], "little")
    return [each["url"] for each in json.loads(data[start + 8 :][:size])["norm_tensor"]]


TOOLCHAIN = Rknn()

"""Qualcomm's QNN. The artifact is a context binary for one chip, in a small ONNX wrapper."""

import json
from dataclasses import astuple, replace
from typing import Any

from onnx import ModelProto

from meteor2.geometry.layout import Layout
from meteor2.runtime.backends.qnn import is_simulator
from meteor2.spec.errors import InputError, require_installed
from meteor2.spec.manifest import CACHE, Artifact
from meteor2.targets.ends import as_nhwc, channels_last, describe
from meteor2.targets.evidence import objection
from meteor2.targets.qnn.activations import with_signed_relus_apart
from meteor2.targets.qnn.compiler import Options, build
from meteor2.targets.qnn.spot_check import spot_check
from meteor2.targets.toolchains import (
    Compiled,
    Job,
    Offer,
    Placement,
    Spelling,
    Toolchain,
    checked_options,
)


class Qnn(Toolchain):
    backend = "qnn"
    options = Options
    spelling = Spelling(every_operator=True)

    def check_installed(self, options: dict[str, Any]) -> None:
        require_installed("onnxruntime_qnn", "qnn")

    def offer(self, options: dict[str, Any], is_host: bool) -> Offer:
        own = checked_options(Options, options)
        how = f"on Qualcomm's simulator, up to {own.simulate_megapixels:g} megapixels"
        return Offer("ran", how, own.estimates)

    def place(self, model: ModelProto, job: Job) -> Placement:
        """Our own graphs get the ends that an export gives them. Others keep theirs."""
        model = with_signed_relus_apart(model)
        model = _channels_last(model)[0] if model.producer_name == "meteor2" else model
        return build(model, _for(job), job.folder / _wrapper(job)).placement

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        options, (model, ends) = _for(job), _channels_last(with_signed_relus_apart(model))
        built = build(model, options, job.folder / _wrapper(job))
        kernels = f"{job.graph}.kernels.json"
        (job.folder / kernels).write_text(json.dumps([*map(astuple, built.kernels)]), "utf-8")
        for_device = {
            "provider": options.provider | {"htp_performance_mode": options.performance_mode},
            "kernels": kernels,
            "built_for": f"{options.chip} and {built.placement.compiler} or later",
        }
        artifact = replace(ends, file=_wrapper(job), options=for_device)
        compiled = Compiled(artifact, placement=built.placement)
        if objection(built.placement) or not job.layout:
            return compiled
        views = Layout.from_dict(job.layout).views
        if sum(view.rows * view.columns for view in views) <= options.simulate_megapixels * 1e6:
            note = f"The context binary is for {options.chip}."
            return replace(compiled, notes=(note,), simulated=True) if is_simulator() else compiled

        stand_in = replace(ends, file=f"{CACHE}/{job.graph}.stand-in.onnx")
        (job.folder / CACHE).mkdir(exist_ok=True)
        (job.folder / stand_in.file).write_bytes(model.SerializeToString())
        share = spot_check(job.folder, artifact, stand_in, job.precision, job.frame)
        notes = (
            "Qualcomm's simulator is slow at this size, so ONNX Runtime verified the graph that "
            "the compiler was given. `python run.py verify` holds the context binary itself to "
            "PyTorch, on the chip or on the simulator.",
            f"The simulator ran the binary in {artifact.file}, for {options.chip}, once. Its worst "
            f"output differed from ONNX Runtime's by {share:.1%} of its range.",
        )
        return replace(compiled, stand_in=("onnxruntime", stand_in), notes=notes)


def _channels_last(model: ModelProto) -> tuple[ModelProto, Artifact]:
    """The NPU works in NHWC, as a camera's pixels lie."""
    ends = as_nhwc(describe(model, ""))
    return channels_last(model, ends), ends


def _wrapper(job: Job) -> str:
    return f"{job.graph}.context.onnx"


def _for(job: Job) -> Options:
    if job.precision == "fp32":
        raise InputError("the Hexagon NPU has no fp32; use int8, or fp16 where the chip has it")
    return checked_options(Options, job.options)


TOOLCHAIN = Qnn()

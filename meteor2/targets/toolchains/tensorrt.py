"""TensorRT. An engine fits one GPU and one version, so the artifact is what the device builds it
from: ONNX in TensorRT's spelling, and a recipe."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from onnx import ModelProto
from pydantic import Field, StrictBool

from meteor2.data.toml_file import Table
from meteor2.geometry.layout import Layout
from meteor2.runtime.cuda import Gpu
from meteor2.runtime.tensorrt_build import Recipe, build_engine, import_tensorrt
from meteor2.spec.errors import InputError, ToolchainError
from meteor2.spec.manifest import CACHE, Artifact
from meteor2.targets.ends import as_nhwc, describe
from meteor2.targets.graph import Graph, stage_of
from meteor2.targets.sparsity import sparse_convolutions
from meteor2.targets.tensorrt import dla, gpu, plugin, proxy
from meteor2.targets.tensorrt.stand_in import in_unsigned_integers
from meteor2.targets.toolchains import (
    Compiled,
    Job,
    Offer,
    Placement,
    Spelling,
    Toolchain,
    checked_options,
)
from meteor2.targets.toolchains.onnx import to_fp16

_STOOD_IN = {
    "fp32": "ONNX Runtime ran the graph in its place.",
    "fp16": "ONNX Runtime ran the fp16 weights in its place, mostly with fp32 arithmetic.",
    "int8": "ONNX Runtime ran the same int8 weights and scales in its place.",
}


class Options(Table):
    architecture: str | None = Field(None, pattern=r"^sm_\d+$")
    """The device's GPU. With none, the bundle is for any, and runs here if there is one."""
    dla_core: int | None = Field(None, strict=True, ge=0, le=1)
    plugin: StrictBool = True
    """Whether the `ipm` lift is one plugin node, or standard operators."""
    proxy: StrictBool = True
    """Whether to build with TensorRT-RTX, where it is installed."""


class TensorRt(Toolchain):
    backend = "tensorrt"
    options = Options
    spelling = Spelling(symmetric=True, float_bias=True, fused_sums=True)

    def check_installed(self, options: dict[str, Any]) -> None:
        """Only the device needs TensorRT."""

    def offer(self, options: dict[str, Any], is_host: bool) -> Offer:
        checked = checked_options(Options, options)
        if checked.dla_core is not None:
            return Offer("rules")
        if _runs_here(checked):
            return Offer("ran", "on this machine's GPU")
        more = "an NVIDIA GPU and TensorRT give `ran`" if is_host else ""
        if checked.proxy and proxy.is_installed():
            return Offer("compiled", "by TensorRT-RTX, a proxy", more=more)
        return Offer("rules", more="pip install '.[tensorrt]' gives `compiled`, by a proxy")

    def place(self, model: ModelProto, job: Job) -> Placement | None:
        options = checked_options(Options, job.options)
        if options.dla_core is not None:
            return None
        model = gpu.with_own_dequantizers(to_fp16(model) if job.precision == "fp16" else model)
        if _runs_here(options):
            build = partial(build_engine, recipe=Recipe())
            return proxy.placement_by(import_tensorrt(), "TensorRT", model, build)
        return proxy.proxy_placement(model) if options.proxy else None

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        options = checked_options(Options, job.options)
        model = to_fp16(model) if job.precision == "fp16" else model
        prepare = _for_gpu if options.dla_core is None else _for_dla
        # `standard` has no plugin, and `ends` are its ends as ONNX has them.
        standard, ends, artifact = prepare(model, job, options)
        if _runs_here(options):
            return Compiled(artifact)

        notes = [
            f"TensorRT did not run. {_STOOD_IN[job.precision]} On the device, "
            "`python run.py report` builds, verifies and times the engine."
        ]
        what = f"the {job.graph} graph" if job.graph != "model" else "the graph"
        if artifact.options["plugin"]:
            notes.append(
                "The lift's plugin was neither built nor run: standard operators stood in."
            )
            what = "the graph's plugin-free form"
        placement = proxy.proxy_placement(standard) if options.proxy else None
        if placement:
            notes.append(proxy.verdict(placement, what))
        if options.dla_core is not None:
            placement = None
            notes.append("No DLA compiler saw it: only the documented limits were checked.")
        if job.precision == "int8":
            standard, ends = in_unsigned_integers(standard, ends)
        (job.folder / CACHE).mkdir(exist_ok=True)
        file = _write(standard, job, f"{CACHE}/{job.graph}.stand-in.onnx")
        stand_in = "onnxruntime", replace(ends, file=file)
        return Compiled(artifact, stand_in, tuple(notes), placement)


def _for_gpu(
    model: ModelProto, job: Job, options: Options
) -> tuple[ModelProto, Artifact, Artifact]:
    model, ends = gpu.with_camera_pixels(gpu.with_own_dequantizers(model), describe(model, ""))
    shipped, recipe = model, Recipe(options.architecture, sparse=_is_sparse(model))
    has_lift = any(stage_of(node) == "lift" for node in model.graph.node)
    if job.lift == "ipm" and has_lift and options.plugin:
        shipped = plugin.with_plugin(model, Layout.from_dict(job.layout))
        recipe = replace(recipe, plugin=plugin.copy_source(job.folder))
    file = _write(shipped, job, f"{job.graph}.tensorrt.onnx")
    return model, ends, replace(ends, file=file, options=asdict(recipe))


def _for_dla(
    model: ModelProto, job: Job, options: Options
) -> tuple[ModelProto, Artifact, Artifact]:
    if job.precision == "fp32":
        raise InputError("the DLA has no fp32; use fp16 or int8")
    model = dla.with_pads_below_kernels(model)
    model = dla.with_equal_summands(model) if job.precision == "int8" else model
    ends = describe(model, _write(model, job, f"{job.graph}.tensorrt.onnx"))
    recipe = Recipe(
        options.architecture,
        None,
        options.dla_core,
        dla.native_formats(ends),
        sparse=_is_sparse(model),
    )
    if job.precision == "int8":
        plain, scales = dla.without_qdq(model)
        cache = f"{job.graph}.calibration.cache"
        (job.folder / cache).write_text(dla.calibration_cache(scales), encoding="utf-8")
        plain_graph = _write(plain, job, f"{job.graph}.plain.onnx")
        recipe = replace(recipe, plain_graph=plain_graph, calibration=cache)
    return model, ends, replace(as_nhwc(ends), options=asdict(recipe))


def _is_sparse(model: ModelProto) -> bool:
    return any(stage_of(node) == "trunk" for node in sparse_convolutions(Graph(model)))


def _runs_here(options: Options) -> bool:
    if options.architecture is not None or options.dla_core is not None:
        return False
    try:
        Gpu()
        import_tensorrt()
    except ToolchainError:
        return False
    return True


def _write(model: ModelProto, job: Job, name: str) -> str:
    (job.folder / name).write_bytes(model.SerializeToString())
    return name


TOOLCHAIN = TensorRt()

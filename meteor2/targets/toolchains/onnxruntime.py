"""ONNX Runtime, which compiles when it loads. Its int8 kernels work in NHWC."""

from dataclasses import replace

from onnx import ModelProto

from meteor2.runtime.backends.onnxruntime import open_session
from meteor2.spec.errors import ToolchainError, require
from meteor2.targets.ends import as_nhwc, channels_last, describe
from meteor2.targets.int8_upsampling import upsample_in_int8
from meteor2.targets.toolchains import Compiled, Job, Placement
from meteor2.targets.toolchains.onnx import Onnx, save
from meteor2.targets.wide_stem import widen_stems


class OnnxRuntime(Onnx):
    reaches_target = True  # Its target is a CPU.

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        if job.precision != "int8":
            return super().compile(model, job)
        artifact = as_nhwc(describe(model, ""))
        model = upsample_in_int8(widen_stems(channels_last(model, artifact)))
        return Compiled(replace(artifact, file=save(model, job)))

    def place(self, model: ModelProto, job: Job) -> Placement | None:
        if not job.is_host:
            return None
        compiler = f"ONNX Runtime {require('onnxruntime', 'onnxruntime').__version__}"
        try:
            open_session(model.SerializeToString(), 1)
        except ToolchainError as error:
            return Placement(compiler, 0, refusal=str(error.__cause__))
        return Placement(compiler, 1)


TOOLCHAIN = OnnxRuntime()

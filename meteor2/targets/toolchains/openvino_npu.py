"""OpenVINO's IR for an Intel NPU, whose compiler is in the device's driver."""

from dataclasses import replace

from onnx import ModelProto

from meteor2.targets.toolchains import Compiled, Job, Toolchain
from meteor2.targets.toolchains.openvino import OpenVino


class OpenVinoNpu(OpenVino):
    backend = "openvino_npu"
    place = Toolchain.place  # What the CPU's compiler takes says nothing of the NPU's.

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        compiled = super().compile(model, job)
        note = (
            "No NPU compiler saw it: the driver compiles it when it loads. On the device, "
            "`python run.py report` does that, then verifies and times it."
        )
        return replace(compiled, stand_in=(OpenVino.backend, compiled.artifact), notes=(note,))


TOOLCHAIN = OpenVinoNpu()

"""A .tflite flatbuffer, written directly from the ONNX graph."""

from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from onnx import ModelProto
from pydantic import StrictBool

from meteor2.data.toml_file import Table
from meteor2.runtime.backends.tflite import XNNPACK, Tflite
from meteor2.spec.errors import Meteor2Error, require_installed
from meteor2.spec.manifest import Artifact, TensorInfo
from meteor2.targets.tflite.convert import convert
from meteor2.targets.tflite.pixel_pairs import pair_pixels
from meteor2.targets.tflite.program import Program, Tensor
from meteor2.targets.toolchains import Compiled, Job, Placement, Toolchain, checked_options


class Options(Table):
    delegate: str = XNNPACK
    """Or the library of a vendor's delegate."""
    pixel_pairs: StrictBool = False


class TfliteWriter(Toolchain):
    backend = "tflite"
    options = Options

    def check_installed(self, options: dict[str, Any]) -> None:
        require_installed("ai_edge_litert", "tflite")

    def place(self, model: ModelProto, job: Job) -> Placement | None:
        """For a board only a refusal counts, since this machine's interpreter is not its own."""
        compiler = f"meteor2's TFLite writer and LiteRT {version('ai-edge-litert')}"
        try:
            Tflite(job.folder, _written(convert(model), job), job.precision, threads=1)
        except Meteor2Error as error:
            return Placement(compiler, 0, refusal=str(error))
        return Placement(compiler, 1) if job.is_host else None

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        options, program = checked_options(Options, job.options), convert(model)
        if options.pixel_pairs:
            pair_pixels(program)
        on_cpu = _written(program, job)
        notes = _float_notes(program, on_cpu.file) if job.precision == "int8" else []
        if options.delegate == XNNPACK:
            return Compiled(on_cpu, notes=(*notes, _placement_note(on_cpu, job)))
        notes.append(f"Verified on the CPU. On the board it runs through {options.delegate}.")
        on_board = replace(on_cpu, options={"delegate": options.delegate})
        return Compiled(on_board, (self.backend, on_cpu), tuple(notes))


def _written(program: Program, job: Job) -> Artifact:
    from meteor2.targets.tflite.flatbuffer import serialize

    file = f"{job.graph}.tflite"
    (job.folder / file).write_bytes(serialize(program))
    return Artifact(file, tensor_infos(program.inputs), tensor_infos(program.outputs))


def tensor_infos(ends: dict[str, Tensor]) -> tuple[TensorInfo, ...]:
    def info(name: str, tensor: Tensor) -> TensorInfo:
        found = TensorInfo(name, tensor.shape, tensor.dtype, "NHWC")
        if (scaled := tensor.quantization) is None:
            return found
        return replace(found, scale=scaled.scales[0], zero_point=scaled.zero_point)

    return tuple(info(*end) for end in ends.items())


def _float_notes(program: Program, file: str) -> list[str]:
    floats = Counter(each.code for each in program.operators if each.output.dtype == "float32")
    note = f"{file} is not all integer: {_listed(floats)} give floats. With --split none does."
    return [note] if floats else []


def _placement_note(artifact: Artifact, job: Job) -> str:
    placement = Tflite(job.folder, artifact, job.precision, threads=1).placement
    rest = f" TFLite's own kernels run {_listed(placement.left)}." if placement.left else ""
    return f"{artifact.file} on this machine: {placement}.{rest}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {code}" for code, count in sorted(counts.items()))


TOOLCHAIN = TfliteWriter()

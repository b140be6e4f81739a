"""Arm's Vela, for Ethos-U. It compiles the .tflite file that our own writer makes."""

import configparser
import importlib.metadata
import importlib.resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from onnx import ModelProto
from pydantic import Field

from meteor2.data.toml_file import Table
from meteor2.spec.errors import InputError, require_installed, unknown
from meteor2.spec.manifest import Artifact
from meteor2.targets.graph import Graph
from meteor2.targets.quantizers import operator_beside
from meteor2.targets.tflite.convert import convert
from meteor2.targets.tflite.program import Program
from meteor2.targets.toolchains import (
    Compiled,
    Job,
    Offer,
    Placement,
    Spelling,
    Toolchain,
    checked_options,
)
from meteor2.targets.toolchains.tflite import tensor_infos

if TYPE_CHECKING:
    from meteor2.targets.tflite.vela import Result


class Options(Table):
    accelerator: str = Field(
        pattern=r"^ethos-u(55-(32|64|128|256)|65-(256|512)|85-(128|256|512|1024|2048))$"
    )
    config: Path | None = None
    """An .ini file that describes the system, in place of Arm's examples."""
    system_config: str
    memory_mode: str
    optimise: Literal["Performance", "Size"] = "Performance"

    @property
    def ini(self) -> Path:
        arms = importlib.resources.files("ethosu.config_files") / "Arm" / "vela.ini"
        return (self.config or Path(str(arms))).absolute()

    @property
    def arguments(self) -> list[str]:
        return [
            f"--accelerator-config={self.accelerator}", f"--config={self.ini}",
            f"--system-config={self.system_config}", f"--memory-mode={self.memory_mode}",
            f"--optimise={self.optimise}",
        ]  # fmt: skip


class Vela(Toolchain):
    backend = "ethos_u"
    options = Options
    spelling = Spelling(every_operator=True)

    def check_installed(self, options: dict[str, Any]) -> None:
        require_installed("ai_edge_litert", "vela")
        require_installed("ethosu", "vela")
        checked, ini = checked_options(Options, options), configparser.ConfigParser()
        try:
            if checked.ini.suffix != ".ini" or not ini.read(checked.ini, encoding="utf-8"):
                raise InputError(f"{checked.ini}: the option `config` must name an .ini file")
        except (configparser.Error, UnicodeDecodeError) as error:
            raise InputError(f"{checked.ini}: Vela cannot read it ({error})") from error
        wanted = {"System_Config": checked.system_config, "Memory_Mode": checked.memory_mode}
        for kind, name in wanted.items():
            known = [each.partition(".")[2] for each in ini if each.startswith(f"{kind}.")]
            if name not in known:
                raise unknown(kind.lower(), name, known)

    def offer(self, options: dict[str, Any], is_host: bool) -> Offer:
        return Offer("compiled", "by Arm's Vela", estimates=True)

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        program = convert(model, for_npu=True)
        source, result, placement = _compiled(
            program, Graph(model), checked_options(Options, job.options)
        )
        on_cpu = Artifact(
            f"{job.graph}.tflite", tensor_infos(program.inputs), tensor_infos(program.outputs)
        )
        if result is None:
            return Compiled(on_cpu, placement=placement)
        file = f"{job.graph}_vela.tflite"
        (job.folder / on_cpu.file).write_bytes(source)
        (job.folder / file).write_bytes(result.file)
        inputs = tensor_infos({name: program.inputs[name] for name in result.inputs})
        outputs = tensor_infos({name: program.outputs[name] for name in result.outputs})
        options = {"before_vela": on_cpu.file, "memory_bytes": result.memory}
        sizes = {name: f"{size / 2**20:.2f} MiB" for name, size in result.memory.items()}
        notes = (
            f"Nothing here can run {file}. LiteRT ran {on_cpu.file}, from which Vela made it.",
            f"{file} needs {sizes['read_only']} for weights, {sizes['scratch']} of tensor arena "
            f"and {sizes['scratch_fast']} of fast scratch memory.",
        )
        return Compiled(
            Artifact(file, inputs, outputs, options), ("tflite", on_cpu), notes, placement
        )

    def place(self, model: ModelProto, job: Job) -> Placement:
        try:
            program = convert(model, for_npu=True)
        except InputError as error:
            why = f"Vela reads TFLite, and meteor2's writer falls short here, not the chip: {error}"
            return Placement(_version(), 0, unasked=why)
        return _compiled(program, Graph(model), checked_options(Options, job.options))[2]


def _compiled(
    program: Program, graph: Graph, options: Options
) -> tuple[bytes, "Result | None", Placement]:
    from meteor2.targets.tflite.flatbuffer import names_in_file, serialize
    from meteor2.targets.tflite.vela import Refused, run_vela

    source = serialize(program)
    try:
        result = run_vela(source, options.arguments)
    except Refused as error:
        return source, None, Placement(_version(), 0, refusal=str(error))
    # The writer labels each tensor with the node, or the end, that it was made for.
    nodes = {node.name: node for node in graph.nodes}
    nodes |= {f"input/{n}": graph.consumers[n][0] for n in graph.inputs if graph.consumers[n]}
    nodes |= {f"output/{n}": graph.producer[n] for n in graph.outputs if n in graph.producer}
    labels = {name: tensor.name for tensor, name in names_in_file(program).items()}
    fallbacks: dict[str, str] = {}
    for name, reason in result.on_cpu.items():
        node = nodes.get(labels.get(name, ""))
        fallbacks.setdefault(operator_beside(graph, node).name if node else name, reason)
    figures = result.summary
    assumes = (
        f"{options.accelerator} at {float(figures['core_clock']) / 1e6:g} MHz, "
        f"{options.system_config} and {options.memory_mode}"
    )
    estimate_ms = 1000 * float(figures["inference_time"]) if result.partitions else None
    placement = Placement(
        _version(), result.partitions, fallbacks, estimate_ms=estimate_ms,
        uncosted=len(result.on_cpu), assumes=assumes,
    )  # fmt: skip
    return source, result, placement


def _version() -> str:
    return f"Vela {importlib.metadata.version('ethos-u-vela')}"


TOOLCHAIN = Vela()

"""Apache TVM: a shared library for one instruction set, its weights, and a C++ runner."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto
from pydantic import field_validator

from meteor2.data.toml_file import Table
from meteor2.runtime.backends import Kernel
from meteor2.runtime.backends.tvm import PLAN_SUFFIX, WEIGHTS_SUFFIX, architecture
from meteor2.spec.errors import InputError, ToolchainError, choose, require_installed
from meteor2.spec.manifest import CACHE, Artifact
from meteor2.targets.ends import as_nhwc, describe
from meteor2.targets.graph import Graph
from meteor2.targets.toolchains import (
    Compiled,
    Job,
    Offer,
    Placement,
    Spelling,
    Toolchain,
    checked_options,
)
from meteor2.targets.tvm.instructions import INSTRUCTION_SETS, NATIVE, resolve, runs_here

_RUNNER = "tvm_runner"


class Options(Table):
    instructions: str = NATIVE
    linker: str | None = None
    """A C compiler for that architecture."""

    @field_validator("instructions")
    @classmethod
    def _known(cls, name: str) -> str:
        return choose("instruction set", name, [NATIVE, *INSTRUCTION_SETS])


class Tvm(Toolchain):
    backend = "tvm"
    options = Options
    spelling = Spelling(fused_sums=True)

    def check_installed(self, options: dict[str, Any]) -> None:
        require_installed("tvm", "tvm")
        name, _ = _settings(options)
        if not runs_here(name):
            _settings({})

    def offer(self, options: dict[str, Any], is_host: bool) -> Offer:
        return super().offer(options, is_host) if is_host else Offer("compiled", "by TVM")

    def place(self, model: ModelProto, job: Job) -> Placement:
        try:
            build_artifact(model, job.folder, f"{job.graph}.so", *_settings(job.options))
        except InputError as error:
            return replace(_placed(), partitions=0, refusal=str(error))
        return _placed()

    def compile(self, model: ModelProto, job: Job) -> Compiled:
        name, linker = _settings(job.options)
        artifact = build_artifact(model, job.folder, f"{job.graph}.so", name, linker)
        _write_runner(job.folder / _RUNNER)
        note = f"The library is compiled for {name}, and is refused on a CPU without it."
        if runs_here(name):
            return Compiled(artifact, notes=(note,), placement=_placed())
        native, linker = _settings({})
        (job.folder / CACHE).mkdir(exist_ok=True)
        stand_in = build_artifact(model, job.folder, f"{CACHE}/{job.graph}.so", native, linker)
        caveat = (
            f"It has not run: the same graph compiled for {native} was verified and timed in its "
            "place. Run `python run.py report` on the board."
        )
        return Compiled(artifact, (self.backend, stand_in), (f"{note} {caveat}",), _placed())


def _placed() -> Placement:
    return Placement(f"TVM {version('apache-tvm')}", 1)


def _settings(options: dict[str, Any]) -> tuple[str, str]:
    """The instruction set's name, and the C compiler that links for it."""
    checked = checked_options(Options, options)
    name = resolve(checked.instructions)
    wanted = INSTRUCTION_SETS[name].architecture
    native = wanted == architecture()
    linker = checked.linker or ("cc" if native else f"{wanted}-linux-gnu-gcc")
    if not (found := shutil.which(linker)):
        package = "gcc" if native else f"g++-{wanted.replace('_', '-')}-linux-gnu"
        raise ToolchainError(
            f"{linker} is not installed, and TVM links with it: apt install {package}, or name "
            f"another {wanted} compiler as `linker` under [options] in a profile of your own"
        )
    return name, str(Path(found).absolute())


def build_artifact(model: ModelProto, folder: Path, file: str, name: str, linker: str) -> Artifact:
    """Write the library for this instruction set, with its weights and its plan beside it."""
    from meteor2.targets.tvm.library import build
    from meteor2.targets.tvm.operators import lower

    isa, path = INSTRUCTION_SETS[name], folder / file
    program = lower(Graph(model), isa)
    options = {
        "instructions": name,
        "architecture": isa.architecture,
        "features": list(isa.features),
        "arena_bytes": program.arena_bytes,
    }
    artifact = replace(as_nhwc(describe(model, file)), options=options)
    kernels = build(program, (*artifact.inputs, *artifact.outputs), linker, path)
    path.with_suffix(WEIGHTS_SUFFIX).write_bytes(program.weights)
    plan = _plan(artifact, path.stat().st_size, len(program.weights), kernels)
    path.with_suffix(PLAN_SUFFIX).write_text(plan, encoding="utf-8")
    return artifact


def _plan(
    artifact: Artifact, library_bytes: int, weights_bytes: int, kernels: Sequence[Kernel]
) -> str:
    """What the C++ runner must know before it loads the library, in a form that needs no parser."""
    options = artifact.options
    lines = [
        f"architecture {options['architecture']}",
        *(f"feature {each}" for each in options["features"]),
        f"library {library_bytes}",
        f"memory {weights_bytes} weights",
        f"memory {options['arena_bytes']} arena",
    ]
    for kind, infos in (("input", artifact.inputs), ("output", artifact.outputs)):
        for info in infos:
            size = math.prod(info.shape) * np.dtype(info.dtype).itemsize
            lines.append(f"{kind} {size} {info.name}")
    lines += [f"kernel {each.operator} {each.precision} {each.name}" for each in kernels]
    return "\n".join([*lines, "end\n"])


def _write_runner(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for source in (resources.files("meteor2._export") / _RUNNER).iterdir():
        if source.name.endswith((".cc", ".h", "CMakeLists.txt")):
            (folder / source.name).write_bytes(source.read_bytes())


TOOLCHAIN = Tvm()

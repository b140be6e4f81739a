"""Compilers, one a file, imported only when a profile names one.

Each file's `TOOLCHAIN` is an instance of its class.
"""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from onnx import ModelProto

from meteor2.data.toml_file import T, Table, validate
from meteor2.runtime.tensors import Tensor
from meteor2.spec.errors import InputError, choose, unknown
from meteor2.spec.manifest import Artifact


@dataclass(frozen=True)
class Spelling:
    """How a toolchain wants the one calibration written as QDQ."""

    symmetric: bool = False
    """int8 activations centred on zero, in place of uint8 ones with a zero point."""
    float_bias: bool = False
    integer_ends: bool = True
    """Inputs and outputs are the integers themselves, so images are the camera's own uint8."""
    fused_sums: bool = False
    """No quantization between a convolution and the residual Add that it absorbs."""
    per_channel: bool = True
    """A convolution's weights have a scale for each output channel, and not one for all."""
    powers_of_two: bool = False
    """An activation's step is one, and its zero point is 0: in uint8 if it is never negative."""
    every_operator: bool = False
    """Leave no operator in float, as an NPU needs. A GridSample's constant grid stays float, since
    eight bits cannot hold a coordinate: the toolchain spells it."""
    unread_outputs: bool = False
    """An output that the graph also reads is a copy, which nothing reads."""
    placed_as_float: bool = False
    """Its compiler has a quantizer of its own, so `place` gets anyone's float graph as it is."""


@dataclass(frozen=True)
class Job:
    graph: str
    """`model`, or `image` or `ground` in a split export. The portable graph of this name is
    already in the folder."""
    folder: Path
    precision: str
    options: dict[str, Any] = field(default_factory=dict)
    """The profile's `[options]`."""
    lift: str = ""
    layout: dict[str, Any] = field(default_factory=dict)
    """The manifest's, for a toolchain that has its own kernel for the lift."""
    is_host: bool = False
    """Whether the target is the machine at hand."""
    frame: dict[str, Tensor] = field(default_factory=dict)
    """One held-out frame's inputs, in an export, for a toolchain that checks its own work."""


@dataclass(frozen=True)
class Placement:
    """Where a compiler put a graph, read from its own output."""

    compiler: str
    """Its name and version."""
    partitions: int
    """Separate pieces on the accelerator."""
    fallbacks: dict[str, str] = field(default_factory=dict)
    """The nodes that it left to the CPU, by name, each with its reason."""
    refusal: str | None = None
    """Its words, where it would not build the graph at all."""
    estimate_ms: float | None = None
    uncosted: int = 0
    """Operators that the estimate leaves out. With any, it is only a bound."""
    proxy: bool = False
    """Whether this compiler only stands in for the target's own."""
    assumes: str = ""
    """The clock and memory behind the estimate."""
    unasked: str | None = None
    """Why meteor2 could not hand it the graph. That is no verdict, for or against."""


@dataclass(frozen=True)
class Compiled:
    artifact: Artifact
    stand_in: tuple[str, Artifact] | None = None
    """A back end and artifact that verify it here, where its own back end cannot run. Files that
    only the stand-in needs go under `cache/`, and are not shipped."""
    notes: tuple[str, ...] = ()
    """Sentences for the report."""
    placement: Placement | None = None
    simulated: bool = False
    """Whether what runs here is the vendor's simulator of the chip, and no mere stand-in."""


@dataclass(frozen=True)
class Offer:
    """The best that an export can show on this machine, once `check_installed` passes."""

    evidence: str
    """`rules`, `compiled` or `ran`."""
    how: str = ""
    """A few words, such as "on the vendor's simulator"."""
    estimates: bool = False
    """Whether `place` can give a whole latency estimate, by which `--lift auto` ranks the lifts."""
    more: str = ""
    """What would give more evidence on this machine."""


class Toolchain(ABC):
    backend: ClassVar[str]
    """The file in `meteor2.runtime.backends` that runs its artifacts."""
    options: ClassVar[type[Table]] = Table
    """What a profile's `[options]` may hold. A profile is held to it as it is read."""
    spelling: ClassVar[Spelling] = Spelling()
    reaches_target: ClassVar[bool] = True
    """Whether that back end, on a board, runs them on the target and not on a CPU beside it."""
    isolated: ClassVar[bool] = True
    """Whether to compile in a process of its own, where a crash or a hang can be told."""

    @abstractmethod
    def check_installed(self, options: dict[str, Any]) -> None:
        """Raise a `ToolchainError` with the mend if something is missing. It must be quick."""

    @abstractmethod
    def compile(self, model: ModelProto, job: Job) -> Compiled:
        """Write the artifact into the job's folder. For int8, `model` is QDQ; else it is fp32."""

    def place(self, model: ModelProto, job: Job) -> Placement | None:
        """Ask the compiler about anyone's graph, given as for `compile`. None if it cannot say."""
        return None

    def offer(self, options: dict[str, Any], is_host: bool) -> Offer:
        """It must be quick, and work where nothing is installed."""
        return Offer("ran", "on this machine") if is_host else Offer("rules")


def checked_options(table: type[T], options: dict[str, Any]) -> T:
    """A profile's `[options]` as the toolchain's own table."""
    if strange := options.keys() - table.model_fields.keys():
        if not table.model_fields:
            raise InputError(f"this toolchain has no [options]; take out {min(strange)!r}")
        raise unknown("key under [options]", min(strange), table.model_fields)
    return validate(table, options, "[options]")


def toolchain_named(name: str) -> Toolchain:
    known = [module.name for module in pkgutil.iter_modules(__path__)]
    return importlib.import_module(f"{__name__}.{choose('toolchain', name, known)}").TOOLCHAIN

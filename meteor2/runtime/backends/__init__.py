"""Inference back ends, one a file, imported only when a bundle names one.

Each file's `BACKEND` is its class.
"""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meteor2.spec.errors import choose
from meteor2.spec.manifest import Artifact

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Kernel:
    """A convolution or a matrix product, as the runtime executed it."""

    name: str
    operator: str
    """`Conv`, `ConvTranspose` or `MatMul`."""
    precision: str
    """`int8`, `fp16`, `fp32`, or the runtime's own word for another."""


class Backend(ABC):
    """One loaded graph. Arrays go by name, in the layouts and types of the artifact's tensors."""

    versions: dict[str, str]
    """The runtime's packages."""
    simulates = False
    """Whether a simulator or a CPU stands where the chip should be. Then nothing is timed."""

    def __init__(self, folder: Path, artifact: Artifact, precision: str, threads: int) -> None:
        self.path, self.artifact = folder / artifact.file, artifact
        self.precision, self.threads = precision, threads

    @abstractmethod
    def run(self, feeds: Arrays) -> Arrays:
        """The outputs, which a later call does not overwrite."""

    @abstractmethod
    def kernels(self, feeds: Arrays) -> list[Kernel]:
        """Ask the runtime what precision each convolution really ran in."""


def backend_class(name: str) -> type[Backend]:
    known = [module.name for module in pkgutil.iter_modules(__path__)]
    return importlib.import_module(f"{__name__}.{choose('back end', name, known)}").BACKEND

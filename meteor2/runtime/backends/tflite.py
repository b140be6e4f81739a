"""LiteRT, or the `tflite-runtime` that boards ship, on XNNPACK or on a vendor's delegate."""

import ctypes
import importlib
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from meteor2.runtime.backends import Arrays, Backend, Kernel
from meteor2.runtime.native_output import STANDARD_ERROR, native_output_to
from meteor2.spec.errors import ToolchainError
from meteor2.spec.manifest import Artifact

DELEGATE_VARIABLE = "METEOR2_TFLITE_DELEGATE"
"""Replaces the bundle's delegate, with a library or with `xnnpack`."""
XNNPACK = "xnnpack"

_OPERATORS = {"CONV_2D": "Conv", "TRANSPOSE_CONV": "ConvTranspose"}
_PRECISIONS = {"int8": "int8", "float32": "fp32"}


@dataclass(frozen=True)
class Placement:
    """Where the interpreter put the file's operators."""

    delegate: str
    partitions: int
    delegated: Counter[str]
    left: Counter[str]
    """Those on TFLite's own CPU kernels."""

    def __str__(self) -> str:
        taken, plural = self.delegated.total(), "s" * (self.partitions != 1)
        return (
            f"{self.delegate} takes {taken} of {taken + self.left.total()} operators, "
            f"in {self.partitions} partition{plural}"
        )


class Tflite(Backend):
    def __init__(self, folder: Path, artifact: Artifact, precision: str, threads: int) -> None:
        super().__init__(folder, artifact, precision, threads)
        runtime, self.versions = _runtime()
        delegate = os.environ.get(DELEGATE_VARIABLE) or artifact.options.get("delegate", XNNPACK)
        settings = {} if delegate == XNNPACK else _vendor_settings(runtime, delegate)
        self.simulates = not settings and artifact.options.get("delegate", XNNPACK) != XNNPACK
        try:
            self._interpreter = runtime.Interpreter(str(self.path), num_threads=threads, **settings)
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            ((package, version),) = self.versions.items()
            raise ToolchainError(
                f"{package} {version} cannot load {self.path.name} "
                f"({' '.join(str(error).split())}); use ai-edge-litert, or tflite-runtime 2.14"
            ) from error
        # The order of a file's ends means nothing, so they go by the names in its signature.
        signature = self._interpreter.get_signature_runner()
        self._inputs = {name: t["index"] for name, t in signature.get_input_details().items()}
        self._outputs = {name: t["index"] for name, t in signature.get_output_details().items()}
        # The interpreter refuses to run while a signature runner is alive.
        del signature
        self.placement = self._placed(Path(delegate).name if settings else "XNNPACK")
        # Builds differ in what XNNPACK takes, so a time means little without this.
        self.versions["delegate"] = str(self.placement)
        if settings and (count := sum(self.placement.left[name] for name in _OPERATORS)):
            raise ToolchainError(
                f"{delegate} left {count} convolutions to the CPU; update the board's image, "
                f"or set {DELEGATE_VARIABLE}={XNNPACK} to run all of it there"
            )

    def run(self, feeds: Arrays) -> Arrays:
        for name, index in self._inputs.items():
            self._interpreter.set_tensor(index, feeds[name])
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def kernels(self, feeds: Arrays) -> list[Kernel]:
        tensors = {t["index"]: t for t in self._interpreter.get_tensor_details()}
        kernels = []
        for node in self._interpreter._get_ops_details():
            if operator := _OPERATORS.get(node["op_name"]):
                # With int8 weights alone the result is float, and so is its precision here.
                result = tensors[node["outputs"][0]]
                dtype = np.dtype(result["dtype"]).name
                kernels.append(Kernel(result["name"], operator, _PRECISIONS.get(dtype, dtype)))
        return kernels

    def _placed(self, delegate: str) -> Placement:
        """The interpreter lists the file's operators, and then one node for each partition that a
        delegate took. A partition is what lies between that node's inputs and its outputs."""
        nodes = self._interpreter._get_ops_details()
        partitions = [node for node in nodes if node["op_name"] == "DELEGATE"]
        left = {node["outputs"][0]: node for node in nodes if node["op_name"] != "DELEGATE"}
        delegated = Counter[str]()
        for partition in partitions:
            ends, waiting = set(partition["inputs"]), list(partition["outputs"])
            while waiting:
                if (tensor := waiting.pop()) in left and tensor not in ends:
                    node = left.pop(tensor)
                    delegated[node["op_name"]] += 1
                    waiting.extend(node["inputs"])
        on_cpu = Counter(node["op_name"] for node in left.values())
        return Placement(delegate, len(partitions), delegated, on_cpu)


def _runtime() -> tuple[ModuleType, dict[str, str]]:
    """The interpreter's module, and its package's version."""
    for package in ("ai_edge_litert", "tflite_runtime"):
        try:
            module = importlib.import_module(f"{package}.interpreter")
        except ImportError:
            continue
        version = importlib.import_module(package).__version__
        if package == "tflite_runtime" and int(np.__version__.split(".")[0]) > 1:
            raise ToolchainError(
                f"tflite-runtime {version} does not work with numpy {np.__version__}: "
                "pip install 'numpy<2', or pip install ai-edge-litert"
            )
        return module, {package.replace("_", "-"): version}
    raise ToolchainError(
        "cannot import a TFLite interpreter: pip install ai-edge-litert, or tflite-runtime"
    )


def _vendor_settings(runtime: ModuleType, library: str) -> dict[str, object]:
    try:
        # Asked for a library that is not there, the runtime prints a traceback of its own.
        with native_output_to(STANDARD_ERROR):
            ctypes.CDLL(library)
            delegate = runtime.load_delegate(library)
    except (OSError, ValueError, AttributeError) as error:
        raise ToolchainError(
            f"cannot load the delegate {library} ({' '.join(str(error).split())}); run this bundle "
            f"on its board, or set {DELEGATE_VARIABLE} to the library's path, or to {XNNPACK} "
            "for this machine's CPU"
        ) from error
    return {
        "experimental_delegates": [delegate],
        # XNNPACK would take what this one leaves, and the two could not be told apart.
        "experimental_op_resolver_type": runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    }


BACKEND = Tflite

"""A context binary on Qualcomm's Hexagon NPU, through ONNX Runtime's QNN provider.

On x86-64 the same library is Qualcomm's simulator, which runs that binary in seconds a frame.
"""

import json
import os
import platform
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from meteor2.runtime.backends import Arrays, Backend, Kernel
from meteor2.runtime.native_output import native_output_to
from meteor2.spec.errors import ToolchainError, require
from meteor2.spec.manifest import Artifact

# The simulator is set up for one chip at a time: that of the session opened last.
_simulating: dict[str, str | None] = {}


def plugin() -> ModuleType:
    return require("onnxruntime_qnn", "onnxruntime-qnn")


def is_simulator() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@cache
def _devices() -> list[Any]:
    ort, qnn = require("onnxruntime", "onnxruntime"), plugin()
    ort.disable_telemetry_events()
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    if devices := [each for each in ort.get_ep_devices() if each.ep_name == qnn.EP_NAME]:
        return devices[:1]
    raise ToolchainError("onnxruntime-qnn finds no NPU here; check the board's FastRPC driver")


def open_session(
    model: str | bytes, provider: dict[str, str], config: dict[str, str], threads: int = 1
) -> Any:
    """With the provider's and the session's options. It raises ONNX Runtime's own errors."""
    ort = require("onnxruntime", "onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    provider = provider | {"backend_path": plugin().get_qnn_htp_path()}
    options.add_provider_for_devices(_devices(), provider)
    _simulating["soc_model"] = provider.get("soc_model")
    # By default a failure would be retried on the CPU, with no more than a printed line.
    with Path(os.devnull).open("wb") as nowhere, native_output_to(nowhere.fileno()):
        return ort.InferenceSession(model, options, enable_fallback=False)


class Qnn(Backend):
    """The artifact's options are `provider`, for the QNN provider, and `kernels`, a file."""

    def __init__(self, folder: Path, artifact: Artifact, precision: str, threads: int) -> None:
        super().__init__(folder, artifact, precision, threads)
        self._kernels = folder / artifact.options["kernels"]
        self.simulates = is_simulator()
        self._outputs = [tensor.name for tensor in artifact.outputs]
        self.versions = {
            "onnxruntime": require("onnxruntime", "onnxruntime").__version__,
            "onnxruntime-qnn": plugin().__version__,
            "qairt": plugin().build_and_package_info.qnn_version
            + (" (the simulator, whose times are not the chip's)" if is_simulator() else ""),
        }
        self._session = self._opened()

    def _opened(self) -> Any:
        options = self.artifact.options
        try:
            return open_session(str(self.path), options["provider"], {}, self.threads)
        except ToolchainError:
            raise
        except Exception as error:  # Its errors share no base class.
            raise ToolchainError(
                f"QNN cannot load {self.path.name}, which needs {options['built_for']}; "
                f"export for this chip with this version: {' '.join(str(error).split())}"
            ) from error

    def run(self, feeds: Arrays) -> Arrays:
        # Set up for another chip, it would crash the process.
        own = self.artifact.options["provider"]["soc_model"]
        if is_simulator() and _simulating["soc_model"] != own:
            self._session = self._opened()
        return dict(zip(self._outputs, self._session.run(self._outputs, feeds), strict=True))

    def kernels(self, feeds: Arrays) -> list[Kernel]:
        """A context binary cannot be asked, nor can it change: this is the compiler's own list."""
        return [Kernel(*each) for each in json.loads(self._kernels.read_bytes())]


BACKEND = Qnn

"""OpenVINO on an Intel NPU."""

from pathlib import Path

from meteor2.runtime.backends import Arrays, Backend, Kernel
from meteor2.runtime.backends.openvino import OpenVino
from meteor2.spec.errors import ToolchainError, require
from meteor2.spec.manifest import Artifact

_DEVICE = "NPU"


class OpenVinoNpu(OpenVino):
    def __init__(self, folder: Path, artifact: Artifact, precision: str, threads: int) -> None:
        Backend.__init__(self, folder, artifact, precision, threads)
        ov = require("openvino", "openvino")
        core = ov.Core()
        if not any(name.startswith(_DEVICE) for name in core.available_devices):
            raise ToolchainError(
                "this bundle is for an Intel NPU, and OpenVINO finds none here; install Intel's "
                "NPU driver, or export with --target openvino for the CPU"
            )
        try:
            compiled = core.compile_model(self.path, _DEVICE, {"PERFORMANCE_HINT": "LATENCY"})
        except RuntimeError as error:
            raise ToolchainError(f"the NPU's compiler refuses the graph: {error}") from error
        self._request = compiled.create_infer_request()
        self.versions = {
            "openvino": ov.__version__.split("-")[0],
            "device": str(core.get_property(_DEVICE, "FULL_DEVICE_NAME")),
        }

    def kernels(self, feeds: Arrays) -> list[Kernel]:
        """The driver shows nothing inside its one blob, so this is the file's own precision."""
        return [Kernel("the NPU's compiled graph", "Conv (the file's own type)", self.precision)]


BACKEND = OpenVinoNpu

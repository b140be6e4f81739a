"""A Rockchip board's NPU, through RKNN-Toolkit-Lite2."""

import platform
import weakref
from pathlib import Path

from meteor2.runtime.backends import Arrays, Backend, Kernel
from meteor2.runtime.native_output import STANDARD_ERROR, native_output_to
from meteor2.runtime.rknn_layers import kernels_in
from meteor2.spec.errors import ToolchainError, require
from meteor2.spec.manifest import Artifact


class Rknn(Backend):
    """Its calls report a failure by their result, after printing the cause."""

    def __init__(self, folder: Path, artifact: Artifact, precision: str, threads: int) -> None:
        super().__init__(folder, artifact, precision, threads)
        options = artifact.options
        if platform.machine() != "aarch64":
            raise ToolchainError(
                f"{self.path.name} runs only on an {options['platform']} board, and this machine "
                f"is {platform.machine()}: copy the bundle there, or export for onnxruntime"
            )
        with native_output_to(STANDARD_ERROR):
            self._lite = require("rknnlite.api", "rknn-toolkit-lite2").RKNNLite()
            weakref.finalize(self, self._lite.release)
            failed = self._lite.load_rknn(str(self.path))
            failed = failed or self._lite.init_runtime(core_mask=options["core_mask"])
        if failed:
            raise ToolchainError(
                f"the NPU's runtime cannot load {self.path.name}; it needs an "
                f"{options['platform']} with librknnrt.so {options['toolkit']} or later"
            )
        self.versions = {
            "rknn": " ".join(str(self._lite.get_sdk_version()).replace("=", "").split())
        }

    def run(self, feeds: Arrays) -> Arrays:
        # The runtime knows ends only by position. The artifact lists them in the file's order.
        inputs, ends = [feeds[info.name] for info in self.artifact.inputs], self.artifact.outputs
        outputs = self._lite.inference(inputs=inputs, data_format=["nhwc"] * len(inputs))
        if outputs is None:
            raise ToolchainError(f"the NPU failed to run {self.path.name}; see `dmesg` for rknpu")
        return {info.name: array for info, array in zip(ends, outputs, strict=True)}

    def kernels(self, feeds: Arrays) -> list[Kernel]:
        """The compiler fixed them, and the bundle keeps its list."""
        return kernels_in(self.path.with_suffix(".layers").read_text(encoding="utf-8"))


BACKEND = Rknn

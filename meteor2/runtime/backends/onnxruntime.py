"""ONNX Runtime on the CPU."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from meteor2.runtime.backends import Arrays, Backend, Kernel
from meteor2.runtime.host import cpu_info
from meteor2.spec.errors import ToolchainError, require
from meteor2.spec.manifest import Artifact

_PRECISIONS = {"uint8": "int8", "int8": "int8", "float": "fp32", "float16": "fp16"}


def open_session(model: str | bytes, threads: int, profile_to: Path | None = None) -> Any:
    ort = require("onnxruntime", "onnxruntime")
    ort.disable_telemetry_events()  # In case it was imported before meteor2.
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Its errors come as exceptions too.
    # On x86 without VNNI the fast int8 product saturates at 16 bits. This takes the exact one,
    # which is 2.5 times slower, and which ONNX Runtime would then use with VNNI too.
    if "vnni" not in cpu_info():
        options.add_session_config_entry("session.x64quantprecision", "1")
    # Idle workers would otherwise spin between frames, against preprocessing and decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile_to:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_to / "profile")
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no base class.
        raise ToolchainError(
            f"onnxruntime {ort.__version__} cannot load the graph: {error}"
        ) from error


class OnnxRuntime(Backend):
    def __init__(self, folder: Path, artifact: Artifact, precision: str, threads: int) -> None:
        super().__init__(folder, artifact, precision, threads)
        self._session = open_session(str(self.path), threads)
        self._outputs = [tensor.name for tensor in artifact.outputs]
        self.versions = {"onnxruntime": require("onnxruntime", "onnxruntime").__version__}

    def run(self, feeds: Arrays) -> Arrays:
        return dict(zip(self._outputs, self._session.run(self._outputs, feeds), strict=True))

    def kernels(self, feeds: Arrays) -> list[Kernel]:
        with tempfile.TemporaryDirectory() as folder:
            session = open_session(str(self.path), self.threads, Path(folder))
            session.run(None, feeds)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernels = []
        for event in (each for each in events if each["name"].endswith("_kernel_time")):
            name, details = event["name"].removesuffix("_kernel_time"), event["args"]
            if operator := re.search("ConvTranspose|Conv|MatMul", details["op_name"]):
                (dtype,) = details["input_type_shape"][0]
                kernels.append(Kernel(name, operator[0], _PRECISIONS.get(dtype, dtype)))
        return kernels


BACKEND = OnnxRuntime

"""The Intel NPU's back end, with OpenVINO's CPU device in the NPU's place."""

import numpy as np
import pytest

from meteor2.runtime.backends import openvino_npu
from meteor2.spec.errors import ToolchainError
from meteor2.targets.isolation import ask_compiler
from meteor2.targets.toolchains import Job, toolchain_named
from tests.onnx_graphs import model_of, node, normal, run

pytest.importorskip("openvino")
TOOLCHAIN = toolchain_named("openvino_npu")
MODEL = model_of([node("Conv", "x w")], w=normal(5, 4, 3, 3))


def test_it_runs_on_its_device_alone_and_names_it(tmp_path, monkeypatch):
    artifact = TOOLCHAIN.compile(MODEL, Job("model", tmp_path, "fp16")).artifact
    monkeypatch.setattr(openvino_npu, "_DEVICE", "ABSENT")
    with pytest.raises(ToolchainError, match="finds none here"):
        openvino_npu.BACKEND(tmp_path, artifact, "fp16", 1)
    monkeypatch.setattr(openvino_npu, "_DEVICE", "CPU")
    backend, x = openvino_npu.BACKEND(tmp_path, artifact, "fp16", 1), normal(1, 4, 6, 10)
    # The CPU may compute in bfloat16.
    np.testing.assert_allclose(backend.run({"x": x})["y"], run(MODEL, x=x)["y"], atol=0.2)
    assert backend.versions["device"]


def test_the_cpus_compiler_does_not_answer_for_the_npu(tmp_path):
    assert ask_compiler(TOOLCHAIN, MODEL, Job("model", tmp_path, "fp16", is_host=True), 60) is None

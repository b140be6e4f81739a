"""Verification must fail on the faults that have reached other people's devices."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from onnx import numpy_helper

from meteor2 import CheckFailed, build_network
from meteor2.export.pipeline import write_bundle
from meteor2.export.prepared import Prepared
from meteor2.export.request import Request
from meteor2.runtime.verification import judge
from meteor2.targets.toolchains.onnx import Onnx
from tests.conftest import SMALL


def scaled(model, suffix, factor):
    (tensor,) = (each for each in model.graph.initializer if each.name.endswith(suffix))
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array((values * factor).astype(values.dtype), tensor.name))


def spoil_a_scale(model):
    scaled(model, ".box/Conv/weight:1", 2)
    scaled(model, ".box/Conv/bias:1", 2)


def freeze_the_plan(model):
    scaled(model, "outputs.plan/Conv/weight:0", 0)


def swap_two_outputs_of_one_shape(model):
    other = {"light": "plan_logits", "plan_logits": "light"}
    for node in model.graph.node:
        node.output[0] = other.get(node.output[0], node.output[0])


def leave_a_conv_in_float(model):
    (node,) = (each for each in model.graph.node if each.name == "neck/mix.conv/Conv")
    node.input[1] = "plain"
    stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    weight = stored[f"{node.name}/weight:0"] * stored[f"{node.name}/weight:1"][:, None, None, None]
    model.graph.initializer.append(numpy_helper.from_array(weight, "plain"))
    node.input[0] = next(
        n.input[0] for n in model.graph.node if n.output[0] == f"{node.input[0]}:int8"
    )


def poison_a_bias(model):
    (node,) = (each for each in model.graph.node if each.name.endswith(".heat/Conv"))
    scaled(model, node.input[2], np.inf)


@pytest.mark.parametrize(
    ("spoil", "precision", "problems"),
    [
        (spoil_a_scale, "int8", ["box.front keeps"]),
        (freeze_the_plan, "int8", ["plan is frozen"]),
        (swap_two_outputs_of_one_shape, "int8", ["light", "plan_logits"]),
        (swap_two_outputs_of_one_shape, "fp32", ["light", "plan_logits"]),
        (leave_a_conv_in_float, "int8", ["ran in fp32, not int8"]),
        (poison_a_bias, "fp32", ["heat.front is not finite in the artifact"]),
    ],
)
def test_a_spoiled_artifact_fails_and_leaves_nothing(
    prepared, tmp_path, spoil, precision, problems
):
    class Faulty(Onnx):
        def compile(self, model, job):
            copy = type(model)()
            copy.CopyFrom(model)
            spoil(copy)
            return super().compile(copy, job)

    request = replace(Request.checked("conv-only", tmp_path / "b", precision), toolchain=Faulty())
    with pytest.raises(CheckFailed) as failure:
        write_bundle(prepared("polar", "front"), request)
    found = failure.value.details["verification"]["problems"]
    assert len(found) == len(problems)
    assert all(wanted in problem for wanted, problem in zip(problems, found, strict=True))
    assert failure.value.exit_code == 1 and list(tmp_path.iterdir()) == []


def test_fp16_overflow_fails_even_where_this_cpu_would_compute_in_fp32(tmp_path):
    network = build_network(input_size=SMALL)
    with torch.no_grad():
        network.neck.mix.norm.weight.mul_(1e5)
    with pytest.raises(CheckFailed, match="overflows fp16"):
        write_bundle(Prepared(network), Request.checked("conv-only", tmp_path / "b", "fp16"))


def test_a_large_offset_does_not_hide_an_error_that_exceeds_the_signal():
    rng = np.random.default_rng(0)
    wanted = -1000 + rng.normal(size=(8, 500))
    verdict = judge("heat", wanted + 2 * rng.normal(size=wanted.shape), wanted, 0, 5)
    assert verdict.snr_db > 50 and verdict.variation_db < 0 and "variation" in verdict.problem


def test_an_output_that_pytorch_holds_still_is_judged_by_plain_error():
    wanted = np.ones((8, 4))
    assert judge("light", wanted * 1.001, wanted, 0, 5).problem is None
    assert "20.0 dB" in judge("light", wanted * 1.1, wanted, 0, 5).problem


def test_a_plan_that_follows_only_the_speed_fails_though_its_error_is_small():
    speeds = np.array([2.0, 9, 14, 5] * 2)
    blind = speeds[:, None] * np.ones(36)
    wanted = blind + np.random.default_rng(0).normal(size=blind.shape)
    verdict = judge("plan", blind, wanted, 0, 5, speeds)
    assert verdict.variation_db > 10 and "only with the speed" in verdict.problem
    assert judge("plan", wanted + 0.1, wanted, 0, 5, speeds).problem is None

import numpy as np
import pytest
import torch
from torch import nn

from meteor2.export.calibrate import calibrate
from meteor2.export.capture import capture
from meteor2.export.quantize import quantize
from meteor2.runtime.backends.onnxruntime import open_session
from meteor2.runtime.tensors import Tensor
from meteor2.targets.int8_upsampling import upsample_in_int8
from meteor2.targets.toolchains import Spelling


@pytest.mark.parametrize("relu", [False, True])
def test_only_a_doubling_is_respelt_and_it_gives_the_same_integers(relu):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.ConvTranspose2d(6, 8, 3, stride=2),
        nn.ConvTranspose2d(8, 5, 2, stride=2),
        nn.ReLU() if relu else nn.Identity(),
    )
    model = capture(layers, {"x": (1, 6, 3, 4)}, lambda module, x: {"y": module(x["x"])})
    rng = np.random.default_rng(0)
    frames = [{"x": Tensor(rng.normal(size=(3, 4, 6)).astype(np.float32))} for _ in range(8)]
    plain = quantize(model, calibrate(model, frames), Spelling())
    respelt = upsample_in_int8(plain)
    assert [node.op_type for node in respelt.graph.node].count("ConvTranspose") == 1
    feeds = {"x": rng.integers(40, 215, (1, 6, 3, 4), np.uint8)}
    wanted, found = (
        open_session(each.SerializeToString(), 1).run(None, feeds)[0].astype(int)
        for each in (plain, respelt)
    )
    assert wanted.std() > 10 and np.abs(found - wanted).max() <= 1
    assert (found == wanted).mean() > 0.99

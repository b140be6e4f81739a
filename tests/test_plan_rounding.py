import numpy as np

from meteor2.model.network import build_network
from meteor2.runtime.decode import Decoder
from meteor2.runtime.tensors import Tensor
from meteor2.spec.heads import TIMES_S

STEP = 0.05


def paths(decode, plan):
    rest = {"plan_logits": np.zeros((1, 1, 4), "f"), "controls": np.zeros((1, 1, 2), "f")}
    return decode({"plan": plan} | {k: Tensor(v) for k, v in rest.items()}, 0.0).plan.paths_m


def test_an_int8_plan_loses_its_kinks_and_keeps_its_shape():
    decode, rng = Decoder(build_network(input_size=(64, 96)).layout), np.random.default_rng(0)
    reach = TIMES_S[:, None] ** 2 / 2
    kinks = {"rounded": [], "decoded": []}
    for _ in range(40):
        start, slope = rng.uniform(-1, 1, (2, 3, 1, 2))
        true = start + 0.3 * slope * TIMES_S[:, None]
        stored = np.rint(true / STEP).astype(np.int8)
        found = paths(decode, Tensor(stored.reshape(1, 1, -1), STEP))
        for name, path in (("rounded", stored * STEP * reach), ("decoded", found)):
            kinks[name].append(np.diff(path - true * reach, 2, axis=1))
    assert np.std(kinks["decoded"]) < 0.35 * np.std(kinks["rounded"])

    swerve = np.tile(np.array([0, 0, 0, 20, -20, 0], np.int8)[:, None], (3, 1, 2))
    found = paths(decode, Tensor(swerve.reshape(1, 1, -1), STEP)) / reach
    assert np.abs(found - swerve * STEP).max() <= STEP / 2 + 1e-6
    exact = paths(decode, Tensor(swerve.reshape(1, 1, -1).astype("f"))) / reach
    np.testing.assert_allclose(exact, swerve)

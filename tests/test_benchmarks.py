"""The benchmarks' arithmetic and wiring. Nothing here asserts on a time."""

import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import race
from benchmarks.yardstick import Yardstick


@pytest.mark.parametrize(
    ("shape", "gmac"),
    [((1, 3, 720, 1280), 80.2), ((6, 3, 648, 1152), 315.5), ((8, 3, 648, 1152), 397.3)],
)
def test_the_yardstick_does_the_published_layers_work(shape, gmac):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        Yardstick(surround=shape[0] > 1).eval()({"image.all": torch.zeros(shape)})
    assert counter.get_total_flops() / 2e9 == pytest.approx(gmac, abs=0.1)


def test_a_race_runs_both_sides(tmp_path):
    race.main(
        target=["onnxruntime"],
        precision=["int8"],
        input_size="64x96",
        runs=1,
        out=tmp_path / "r.json",
    )
    rows = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert [row["network"] for row in rows] == [
        "polar",
        "trunk alone",
        "polar, no crop",
        "yardstick",
    ]
    assert rows[3]["speed_up"] == 1 and rows[1]["gmac"] <= rows[0]["gmac"]

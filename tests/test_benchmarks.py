"""The benchmarks' arithmetic and wiring. Nothing here asserts on a time."""

import json
from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import meteor2
from benchmarks import accuracy, race
from benchmarks.kept_trunk import kept_trunk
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


def test_a_kept_trunk_gives_the_trunks_features_and_computes_a_picture_once(tmp_path):
    network = meteor2.build_network(input_size=(64, 96))
    pixels = torch.randint(256, (2, 3, 64, 96), generator=torch.Generator().manual_seed(0)).float()
    wanted = network.trunk(pixels)
    with kept_trunk(network, tmp_path):
        found = network.trunk(pixels)
        written = {path: path.stat().st_ino for path in tmp_path.iterdir()}
        again = network.trunk(pixels.flip(0))
    assert len(written) == 2 and written == {p: p.stat().st_ino for p in tmp_path.iterdir()}
    for real, kept, flipped in zip(wanted, found, again, strict=True):
        assert (kept - real).norm() < 0.03 * real.norm() and torch.equal(flipped.flip(0), kept)
    assert torch.equal(network.trunk(pixels)[-1], wanted[-1])


def test_the_accuracy_benchmark_trains_and_scores_the_yardstick(tmp_path):
    course = replace(accuracy.FRONT, input_size=(72, 128), scenes=1, held_out=1, steps=2)
    accuracy.train_and_score(tmp_path, "y", replace(accuracy.RUNS["yardstick-0"], course=course))
    scores = json.loads((tmp_path / "y.json").read_text())
    assert scores["frames"] == 9 and 0 < scores["plan"]["ade_m"] < 50

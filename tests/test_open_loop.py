from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import meteor2
from meteor2 import CheckFailed, InputError, Rig
from meteor2.data.labels.record import IGNORED, Agents, Labels
from meteor2.data.one_rig import check_rig, labelled_frame
from meteor2.export.agreement import agreement
from meteor2.metrics.open_loop import Scores, score
from meteor2.metrics.plan import chained
from meteor2.metrics.tally import Precision
from meteor2.model.config import load_config
from meteor2.model.network import layout_for
from meteor2.runtime.model import Predictor, as_inputs
from meteor2.runtime.perception import Box, Perception, Plan, Raster
from meteor2.runtime.tensors import Tensor
from meteor2.spec.heads import TIMES_S

RIG = meteor2.load_rig("front")
LAYOUT = layout_for(load_config(RIG, input_size=(72, 128)), RIG)
NAN = float("nan")
NO_LABELS = Labels(
    0.0, np.zeros(3), 10.0, np.full((6, 2), NAN), 0, NAN, NAN, NAN, None, None, None, {}
)
NOTHING = Perception(None, None, None, None, 0.0, None, {})


def scored(*pairs):
    scores = Scores(LAYOUT)
    for found, labels in pairs:
        scores.add(replace(NOTHING, **found), replace(NO_LABELS, **labels))
    return scores.result()


def cars(*xy_m, hidden=()):
    count = len(xy_m)
    return Agents(
        np.zeros(count, int), np.array(xy_m, float), np.tile([4.0, 2.0, 1.5], (count, 1)),
        np.zeros(count), np.zeros((count, 2)), np.ones(count), np.full((count, 6, 2), NAN),
        ~np.isin(range(count), hidden),
    )  # fmt: skip


def box(x_m, y_m, score, label="vehicle"):
    return Box(label, score, np.array([x_m, y_m]), np.array([4.0, 2.0, 1.5]), 0.0, 0.9, None, None)


def plan(path_m):
    return Plan(np.stack([path_m, path_m + 5, path_m - 5]), np.ones(3) / 3, 0, 0.0, 0.0, 0.0)


def test_average_precision_is_the_textbook_sum():
    rng = np.random.default_rng(0)
    for _ in range(20):
        hits, precision = rng.random(30) < 0.6, Precision(1)
        precision.objects[0] = hits.sum() + 3
        for rank in rng.permutation(30):
            precision.add((0,), 0.99 - 0.03 * rank, hits[rank])
        at = [hits[: rank + 1].mean() for rank in range(30)]
        wanted = sum(max(at[rank:]) for rank in np.flatnonzero(hits)) / (hits.sum() + 3)
        assert precision.average(0) == pytest.approx(wanted, abs=1e-4)


def test_boxes_match_once_within_two_metres_and_hidden_cars_excuse_theirs():
    truth = cars((10, 0), (30, 0), (30, 8), (35, -6), (-10, 0), hidden=[3])
    found = [
        box(35, -6, 0.95), box(11.9, 0, 0.9), box(10, 0.5, 0.8), box(32.1, 0, 0.7),
        box(30, 8, 0.6), box(30, 0, 0.5, "vulnerable"),
    ]  # fmt: skip
    vehicle = scored(({"boxes": found}, {"agents": truth}))["boxes"]["vehicle"]
    # A hit, a double, a miss and a hit, of three cars in view.
    assert vehicle["objects"] == 3 and vehicle["ap_40m"] == pytest.approx((1 + 0.5) / 3, abs=1e-4)
    assert vehicle["ap_by_range_m"] == {"0-20": 1.0, "20-40": 0.25, "40+": None}


def test_lane_iou_counts_only_what_is_labelled_and_seen():
    x_m, y_m = np.moveaxis(LAYOUT.area.centres(), -1, 0)
    truth = np.where((x_m > 20) & (x_m < 30), np.abs(y_m) < 4, IGNORED).astype(np.uint8)
    truth[x_m < 2] = 1
    found = (np.abs(y_m - 2) < 4).astype(np.uint8)
    found[np.abs(y_m) < 1] = 4
    lanes = scored(({"lanes": Raster(LAYOUT.area, found)}, {"lanes": Raster(LAYOUT.area, truth)}))[
        "lanes"
    ]
    assert lanes["road_iou"] == pytest.approx(6 / 10) and lanes["class_iou"]["road"] == 0.4
    assert lanes["thin_iou"] is None and lanes["by_range_m"]["0-20"]["road_iou"] is None


def test_a_heading_bias_gives_the_worked_open_loop_errors():
    straight_m = 10 * TIMES_S[:, None] * (1.0, 0.0)
    result = scored(({"plan": plan(10 * TIMES_S[:, None] * (1, 0.02))}, {"path_m": straight_m}))[
        "plan"
    ]
    assert [result[key] for key in ("fde_1s_m", "fde_2s_m", "fde_m")] == [0.2, 0.4, 0.6]
    assert result["ade_m"] == result["best_of_three_ade_m"] == 0.35
    assert result["constant_velocity_ade_m"] == 0


def test_the_chain_follows_a_circle_and_constant_velocity_leaves_it():
    def circle(time_s):
        return 50 * np.stack([np.sin(time_s / 5), 1 - np.cos(time_s / 5)], axis=-1)

    end = chained(np.zeros(3), [circle(TIMES_S)] * 8, np.full(8, 0.4))
    np.testing.assert_allclose(end, [*circle(3.2), 3.2 / 5], atol=0.01)
    frames = [
        ({"plan": plan(circle(TIMES_S))}, {"time_s": t, "pose": np.r_[circle(t), t / 5]})
        for t in np.arange(40) / 10
    ]
    result = scored(*frames)["plan"]
    assert result["chained_m"] < 0.02
    missed_m = np.linalg.norm(circle(3.2) - (32, 0))
    assert result["constant_velocity_chained_m"] == pytest.approx(missed_m, abs=1e-3)


class Remembering(Predictor):
    """It knows the plan of every picture."""

    layout, trained = LAYOUT, True

    def __init__(self, frames):
        self.plans = {}
        for index in range(len(frames)):
            labels, time_s = frames.labels(index), TIMES_S[:, None]
            residual = (labels.path_m - time_s * (max(labels.speed_mps, 0), 0)) / (time_s**2 / 2)
            self.plans[self._key(self.preprocess(frames.frame(index)))] = np.tile(
                residual.ravel(), 3
            )

    def summary(self):
        return {}

    def infer(self, inputs):
        outputs = {
            "plan": self.plans[self._key(inputs)],
            "plan_logits": np.zeros(4),
            "controls": np.zeros(2),
        }
        return {name: Tensor(each.reshape(1, 1, -1)) for name, each in outputs.items()}

    def _key(self, inputs):
        return inputs["image.front"].stored.tobytes()


def test_shuffled_images_undo_a_planner_that_looks(simulated):
    frames = meteor2.label_recordings(simulated())
    result = score(Remembering(frames), frames)
    assert result["plan"]["ade_m"] < 1e-3 and result["plan"]["shuffled_ade_m"] > 1
    assert result["frames"] == 24 and "lanes" not in result
    assert score(Remembering(frames), frames, 8)["frames"] == 8


def test_shuffling_leaves_a_planner_that_never_looks_as_it_was(simulated):
    class Blind(Remembering):
        layout = replace(LAYOUT, inputs=("lidar",))

        def _key(self, inputs):
            return inputs["lidar.front"].stored.tobytes()

    frames = meteor2.label_recordings(simulated(), extras=["lidar"])
    result = score(Blind(frames), frames)["plan"]
    assert result["shuffled_ade_m"] == result["ade_m"] < 1e-3


def test_an_exports_forecasts_are_compared_cell_by_cell_and_mode_by_mode():
    (sheet,), rng = LAYOUT.for_boxes.sheets, np.random.default_rng(0)
    row, column = sheet.locate(np.array([10.0, 0.0])).round().astype(int)
    channels = {"heat": 2, "box": 7, "forecast": 36, "forecast_logits": 3}
    exact = {f"{k}.front": np.zeros((*sheet.shape, n), np.float32) for k, n in channels.items()}
    exact["heat.front"] -= 9
    exact["heat.front"][row, column : column + 2, 0] = 2.0, 1.99
    exact["forecast.front"][:] = rng.normal(size=exact["forecast.front"].shape)

    def moved_m(name, values):
        outputs = {key: Tensor(each) for key, each in (exact | {name: values}).items()}
        model = SimpleNamespace(layout=LAYOUT, infer=lambda inputs: outputs)
        (row,) = agreement(model, [as_inputs({}, 5.0)], [exact])["rows"]
        return row["artifact"]

    # Rounding lets the next cell win the peak.
    heat = exact["heat.front"].copy()
    heat[row, column + 1, 0] = 2.01
    assert moved_m("heat.front", heat) == 0
    with pytest.raises(CheckFailed, match="forecasts moved"):
        moved_m("forecast.front", np.roll(exact["forecast.front"], 12, axis=-1))


def test_another_vehicles_frames_are_warped_to_the_rig(simulated):
    (camera,) = RIG.cameras
    other = Rig((replace(camera, pitch_down_deg=1.5, heading_deg=-1.0, fx=775.0, fy=775.0),))
    ours, theirs = (meteor2.label_recordings(simulated(rig, 1, width=320)) for rig in (RIG, other))
    with pytest.raises(InputError, match="scores would mean nothing"):
        check_rig(RIG, theirs.scenes, warp=False)
    with pytest.raises(InputError, match="Train on each rig apart"):
        check_rig(Rig((replace(camera, position_m=(1.7, 0, 1.8)),)), theirs.scenes, warp=True)
    assert check_rig(RIG, theirs.scenes, warp=True) == 1

    (wanted, truth), (frame, labels) = (labelled_frame(RIG, each, 0) for each in (ours, theirs))

    def apart(image):
        pair = (cv2.blur(each, (3, 3))[15:-15, 15:-15] for each in (image, wanted.images["front"]))
        return cv2.absdiff(*pair).mean()

    assert apart(frame.images["front"]) < apart(theirs.frame(0).images["front"]) / 2.5
    maps = labels.cameras["front"].segmentation, truth.cameras["front"].segmentation
    assert (maps[0] == maps[1])[maps[0] != IGNORED].mean() > 0.9 and (maps[0][0] == IGNORED).all()
    boxes = labels.cameras["front"].boxes, truth.cameras["front"].boxes
    assert np.median(np.abs(boxes[0][:, None] - boxes[1]).max(-1).min(-1)) < 8

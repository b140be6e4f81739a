import math

import numpy as np
import pytest

from meteor2.metrics import driving
from meteor2.metrics.driving import SubScores, epdms, pdms
from tests.traffic import arc, placed

TIMES = np.arange(41) * 0.1


def test_the_driving_scores_worked_cases():
    assert driving.driving_score(0.9, {"vehicle": 1, "red_light": 1}) == 37.8
    assert driving.driving_score(0.5, {}) == 50
    assert driving.driving_score(1, {"pedestrian": 2, "static": 1, "stop_sign": 1}) == 13


@pytest.mark.parametrize("completion", [90, -0.1, math.nan])
def test_a_score_out_of_range_is_a_bug(completion):
    with pytest.raises(ValueError, match="completion"):
        driving.driving_score(completion, {})
    with pytest.raises(ValueError, match="progress"):
        SubScores(progress=completion)


def test_the_worked_cases_of_pdms():
    assert pdms(SubScores(progress=0.8)) == 11 / 12
    assert pdms(SubScores(progress=0.8, time_to_collision=0)) == 0.5
    assert pdms(SubScores(no_collision=0.5, traffic_lights=0)) == 0.5
    assert pdms(SubScores(drivable_area=0)) == 0


def test_epdms_weighs_as_navsim_does_and_forgives_what_the_expert_fails():
    assert epdms(SubScores(progress=0.8, lane_keeping=0)) == 11 / 14
    assert epdms(SubScores(comfort=0, driving_direction=0.5)) == 6 / 14
    red = SubScores(traffic_lights=0, comfort=0)
    assert (epdms(red), epdms(red, SubScores(traffic_lights=0))) == (0, 12 / 14)


def test_the_second_stage_weighs_by_closeness_to_the_first_stages_end():
    starts, scores = [(40, 0), (40, 0.5), (45, 0)], [1.0, 0.0, 0.2]
    expected = 0.8 / (1 + math.exp(-0.25 / 0.2))
    assert driving.two_stage_score(0.8, (40, 0), starts, scores) == pytest.approx(expected)
    assert driving.two_stage_score(0.8, (10, 0), starts, scores) == pytest.approx(0.8 * 0.4)


def test_progress_lane_keeping_and_direction():
    pairs = (32, 40), (50, 40), (1, 4), (-1, 40)
    assert [driving.progress_score(*pair) for pair in pairs] == [0.8, 1, 1, 0]
    offsets = [0.6] * 19 + [0.4] + [0.6] * 19, [-0.6] * 10 + [np.nan] * 5 + [0.6] * 10, [np.nan]
    assert [driving.lane_keeping_score(each, 0.1) for each in offsets] == [1, 0, 1]
    steps = 0.19, 0.21, 0.61
    assert [driving.driving_direction_score([step] * 40, 0.1) for step in steps] == [1, 0.5, 0]


@pytest.mark.parametrize(
    ("motion", "broken"),
    [
        ((20, -4.0, 0), []),
        ((20, -4.1, 0), ["forward_mps2"]),
        ((5, 2.5, 0), ["forward_mps2"]),
        ((10, 0, 0.048), []),
        ((10, 0, -0.051), ["lateral_mps2"]),
        ((4, 0, 0.25), ["yaw_rate_radps"]),
    ],
)
def test_comfort_limits_hold_on_closed_forms_whichever_way_the_car_points(motion, broken):
    poses = placed(arc(*motion, TIMES), 100, -50, 3.0)
    poses[:, 2] = np.angle(np.exp(1j * poses[:, 2]))
    assert driving.discomforts(poses, 0.1) == broken
    assert driving.comfort_score(poses, 0.1) == (not broken)


def test_a_lurch_is_uncomfortable():
    lurch = arc(10, 2.3, 0, TIMES)
    lurch[:, 0] -= 6.2 * np.maximum(TIMES - 2, 0) ** 2 / 2
    assert driving.discomforts(lurch, 0.1) == ["forward_jerk_mps3"]


def test_intervals_over_routes():
    scores = np.random.default_rng(0).normal(80, 10, 50)
    half = 1.96 * scores.std() / 50**0.5
    assert driving.mean_interval(scores) == pytest.approx(
        scores.mean() + np.r_[-half, half], abs=0.2
    )
    assert driving.mean_interval(scores[::-1]) == driving.mean_interval(scores)
    assert driving.mean_interval([100.0] * 5) == (100, 100) and driving.mean_interval([1.0]) is None
    assert driving.rate_interval(50, 50) == pytest.approx((50 / (50 + 1.96**2), 1), abs=1e-4)

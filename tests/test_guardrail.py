import json
from dataclasses import replace

import numpy as np
import pytest
import shapely

import meteor2
from meteor2.geometry.layout import Layout
from meteor2.geometry.sheets import PolarSheet
from meteor2.geometry.view import views_of
from meteor2.runtime.guardrail import Guardrail, Vehicle
from meteor2.runtime.perception import Raster
from meteor2.spec.classes import LANES
from meteor2.spec.errors import InputError
from meteor2.spec.heads import TIMES_S
from tests.traffic import AREA, CAR, OPEN_GROUND, WALKER, agent, arc, outlines, placed, road, scene

EGO = Vehicle()
judge = Guardrail()


def broken(verdict):
    return [name for name, outcome in verdict.rules.items() if outcome.status == "veto"]


@pytest.fixture(scope="module")
def camera():
    """A guardrail behind the `front` camera, and what that camera leaves of a lane map."""
    views = views_of(meteor2.load_rig("front"), (216, 384), True)
    layout = Layout(views, (PolarSheet.below_horizon(views[0], 4),), AREA)
    seen = layout.sees(AREA.centres())
    return Guardrail(layout=layout), lambda lanes: Raster(AREA, lanes.values * seen)


def test_every_plan_that_collides_in_fine_steps_is_vetoed_and_none_that_stays_clear():
    """The check moves both on their true arcs, every 10 ms; the guardrail has six points each."""
    random, times = np.random.default_rng(0), np.arange(301) * 0.01
    counts = {"collides": 0, "clear": 0}
    for _ in range(2000):
        speed, acceleration = random.choice([8, 30]) * random.random(), random.uniform(-5, 2)
        fastest = speed + 3 * max(acceleration, 0)
        motion = speed, acceleration, random.uniform(-1, 1) * min(0.15, 4 / fastest**2)
        ego = arc(*motion, times)
        size = [CAR, WALKER, (12.0, 2.5, 3.0)][random.integers(3)]
        its_speed = random.choice([0, 2 if size == WALKER else 25]) * random.random()
        its = (
            its_speed,
            random.uniform(-3, 2),
            random.uniform(-1, 1) * min(0.1, 4 / (its_speed + 6) ** 2),
        )
        # Start it so that the two come close at some moment.
        yaw, moment = random.uniform(-np.pi, np.pi), random.integers(301)
        track = placed(arc(*its, times), 0, 0, yaw)
        start = ego[moment, :2] - track[moment, :2] + random.normal(0, 4, 2)
        track[:, :2] += start
        gaps = shapely.distance(
            outlines(ego, EGO.rear_m, EGO.front_m, EGO.width_m),
            outlines(track, size[0] / 2, size[0] / 2, size[1]),
        )
        box = agent(*start, yaw, *its, size)
        verdict = judge(scene(arc(*motion), boxes=[box]), speed)
        # The one excuse: it starts behind, going our way, and runs into the back of the car.
        first = gaps.argmin()
        ahead = complex(*(track[first, :2] - ego[first, :2])) * np.exp(-1j * ego[first, 2])
        follower = max(start[0], ahead.real) < 0 and abs(np.cos(yaw)) > 0.5
        if gaps.min() == 0 and not follower:
            counts["collides"] += 1
            assert verdict.status == "veto" and broken(verdict) == ["collision"], (motion, box)
        elif gaps.min() > 0.9:
            counts["clear"] += 1
            assert verdict.status == "pass", (motion, box, verdict)
    assert min(counts.values()) > 500


@pytest.mark.parametrize("ahead", np.arange(8, 76, 3.1))
def test_nothing_fits_between_two_points_at_25_metres_a_second(ahead):
    walker = agent(ahead, 0.5, size=WALKER)
    assert broken(judge(scene(arc(25), boxes=[walker]), 25)) == ["collision"]


def test_crossing_traffic_counts_only_when_it_is_there_at_the_same_time():
    meets, has_gone = (agent(20, y, np.pi / 2, 15) for y in (-27, -6))
    verdict = judge(scene(arc(10), boxes=[has_gone, meets]), 10)
    assert verdict.reasons == ("collision in 1.6 s with the vehicle 20 m ahead and 27 m right",)
    assert verdict.rules["collision"].box == 1
    assert judge(scene(arc(10), boxes=[has_gone, agent(12, 0, speed=10)]), 10).status == "pass"


def test_a_full_list_of_boxes_may_have_lost_one_so_it_can_veto_but_not_pass():
    crowd = [agent(n, 12) for n in range(100)]
    assert judge(scene(arc(10), boxes=crowd[1:]), 10).status == "pass"
    verdict = judge(scene(arc(10), boxes=crowd), 10)
    assert (verdict.status, verdict.reasons) == ("unchecked", ("only the best 100 boxes are kept",))
    assert judge(scene(arc(10), boxes=[*crowd[1:], agent(20, 0)]), 10).status == "veto"


@pytest.mark.parametrize("position_m", [(6.4, 0.0, 2.6), (3.0, -1.5, 2.4), (-3.0, 0.0, 2.8)])
def test_nothing_passes_for_a_bus_that_is_taken_for_the_default_car(position_m):
    rig = meteor2.Rig((replace(meteor2.load_rig("front").front, position_m=position_m),))
    views = views_of(rig, (108, 192), True)
    guardrail = Guardrail(layout=Layout(views, (PolarSheet.below_horizon(views[0], 4),), AREA))
    (reason,) = guardrail(scene(arc(10)), 10).reasons
    assert reason.startswith("camera 'front' is off the vehicle")
    guardrail.vehicle = Vehicle.parse("10,2.55,3.2,5")
    assert guardrail(scene(arc(10)), 10).status == "pass"


def test_the_footprint_is_the_vehicles():
    parked = scene(arc(10), boxes=[agent(20, -2.3)])
    assert judge(parked, 10).status == "pass"
    assert Guardrail(Vehicle.parse("8,2.6,1.5,5"))(parked, 10).status == "veto"


@pytest.mark.parametrize(
    "text", ["4.6x1.9", "4.6,1.9,1", "4600,1900,1000,2800", "3,2,1,2.8", "nan,2,1,2"]
)
def test_a_vehicle_that_cannot_be_is_refused(text):
    with pytest.raises(InputError, match="vehicle"):
        Vehicle.parse(text)


def test_a_follower_is_not_the_plans_fault_but_cutting_in_front_of_a_car_is():
    for speed, plan in [(0, arc(0)), (0, arc(0, 1)), (8, arc(8, -3))]:
        assert judge(scene(plan, boxes=[agent(-10, 0.3, speed=10)]), speed).status == "pass"
    change = np.stack([10 * TIMES_S, 1.75 - 1.75 * np.cos(np.pi * TIMES_S / 3)], axis=-1)
    assert broken(judge(scene(change, boxes=[agent(-18, 3.5, speed=16)]), 10)) == ["collision"]


def test_a_doubtful_box_counts_once_the_car_needs_its_stopping_distance():
    far, near = (replace(agent(x, 0), score=0.35) for x in (32, 22))
    assert judge(scene(arc(10), boxes=[far]), 10).status == "pass"
    verdict = judge(scene(arc(10), boxes=[near]), 10)
    assert verdict.status == "veto" and verdict.path_m[-1, 0] + EGO.front_m < 22 - CAR[0] / 2


@pytest.mark.parametrize(("chance", "status"), [(0.1, "pass"), (0.2, "veto"), (0.4, "veto")])
def test_a_forecast_counts_unless_it_is_unlikely(chance, status):
    oncoming = agent(25, 3.5, np.pi, 10)
    oncoming.forecasts_m[1, :, 1] = 0.0
    oncoming.forecast_scores[:2] = 1 - chance, chance
    assert judge(scene(arc(10), boxes=[oncoming]), 10).status == status


def test_a_parked_car_does_not_slide_into_the_lane_though_a_person_may_step_there():
    for size, y, status in [(CAR, -3.0, "pass"), (WALKER, -2.4, "veto")]:
        standing = agent(12, y, size=size)
        standing.forecasts_m[:, -2:] += -0.3, 1.4
        assert judge(scene(arc(0, 2), boxes=[standing]), 0).status == status
    pulling_out = agent(12, -2.6, 0.1, 0, 0.6, 0.2)
    assert judge(scene(arc(4.5), boxes=[pulling_out]), 4.5).status == "veto"


def test_a_stopped_car_can_leave_a_close_neighbour_and_follow_a_queue_off():
    beside = agent(1.3, -(EGO.width_m + CAR[1]) / 2 - 0.1)
    assert judge(scene(arc(0, 2), boxes=[beside, agent(9, 0, 0, 0, 2)]), 0).status == "pass"
    held = judge(scene(arc(0, 2), boxes=[agent(9, 0)]), 0)
    assert held.status == "veto" and not held.path_m.any()


@pytest.mark.parametrize("curvature", [0.0, 0.03, -0.03])
def test_the_nearest_stop_line_along_the_path_counts(curvature):
    plan, lanes = arc(8, 0, curvature), road(curvature, stop_lines=(14, 40))
    verdict = judge(scene(plan, lanes=lanes, light="red"), 8)
    assert broken(verdict) == ["light"]
    assert verdict.rules["light"].distance_m == pytest.approx(14 - EGO.front_m, abs=0.4)
    assert np.hypot(*verdict.path_m[-1]) + EGO.front_m < 14
    assert judge(scene(plan, lanes=lanes, light="green"), 8).status == "pass"
    assert judge(scene(arc(8, -3.4, curvature), lanes=lanes, light="red"), 8).status == "pass"


def test_a_car_past_the_line_or_too_close_to_a_yellow_clears_the_junction():
    assert judge(scene(arc(5), lanes=road(stop_lines=[2]), light="red"), 5).status == "pass"
    assert judge(scene(arc(10), lanes=road(stop_lines=[15]), light="yellow"), 10).status == "pass"
    assert judge(scene(arc(5), lanes=road(stop_lines=[15]), light="yellow"), 5).status == "veto"
    assert judge(scene(arc(15), lanes=road(stop_lines=[8]), light="red"), 15).status == "veto"


def test_a_speck_or_another_lanes_stop_line_is_not_ours():
    lanes = road()
    lanes.values[340:342, 127:129] = lanes.values[320:322, 102:119] = LANES.index("stop_line")
    assert judge(scene(arc(8), lanes=lanes, light="red"), 8).status == "pass"


def test_a_stop_line_under_the_bonnet_holds_the_car_until_green(camera):
    guard, seen = camera
    hidden = seen(road(stop_lines=[4]))
    assert LANES.index("stop_line") not in hidden.values
    assert broken(guard(scene(arc(0, 2), lanes=hidden, light="red"), 0)) == ["light"]
    assert guard(scene(arc(0), lanes=hidden, light="red"), 0).status == "pass"
    assert guard(scene(arc(0, 2), lanes=hidden, light="green"), 0).status == "pass"
    assert guard(scene(arc(8), lanes=hidden, light="red"), 8).status == "unchecked"
    for further_on in (road(stop_lines=[20]), road()):
        assert guard(scene(arc(0, 1), lanes=seen(further_on), light="red"), 0).status == "pass"


@pytest.mark.parametrize(
    ("speed", "path", "reason"),
    [
        (20, arc(20, 0, 0.025), "turns tighter"),
        (3, arc(3, 0, 0.5), "turns tighter"),
        (5, arc(5, 6), "accelerates harder"),
        (25, arc(25, -11), "brakes harder"),
        (10, arc(0), "brakes harder"),
        (0, -arc(0, 1), "reverses"),
        (0, arc(0, 2)[:, [1, 0]], "turns tighter"),
    ],
)
def test_an_infeasible_plan_is_vetoed(speed, path, reason):
    verdict = judge(scene(path), speed)
    assert verdict.status == "veto" and reason in verdict.rules["feasibility"].reason


def test_feasible_plans_pass_through_the_noise_of_int8():
    random = np.random.default_rng(1)
    for _ in range(500):
        speed, acceleration = random.choice([0, 3, 20]) * random.random(), random.uniform(-5, 3)
        curvature = random.uniform(-1, 1) * min(0.18, 4 / (speed + 3 * max(acceleration, 0.1)) ** 2)
        noise = random.uniform(-0.025, 0.025, (6, 2)) * TIMES_S[:, None] ** 2 / 2
        path = arc(speed, acceleration, curvature)[:, :2] + noise
        assert judge(scene(path), speed).status == "pass", (speed, acceleration, curvature)


@pytest.mark.parametrize("name", LANES)
def test_paint_is_road_and_pavement_is_not(name):
    lanes = road()
    lanes.values[320:350] = LANES.index(name)
    expected = ["drivable"] if name in ("unlabelled", "sidewalk", "road_edge") else []
    assert broken(judge(scene(arc(8), lanes=lanes), 8)) == expected


def test_unseen_ground_is_not_off_the_road_but_seen_grass_is(camera):
    guard, seen = camera
    turn = scene(arc(4, 0, 0.12), lanes=seen(road(0.12)))
    assert judge(turn, 4).status == "veto" and guard(turn, 4).status == "pass"
    assert broken(guard(scene(arc(8), lanes=seen(road(end=18))), 8)) == ["drivable"]
    nothing = Raster(replace(AREA, ahead_m=1.0), np.zeros((5, 256), np.uint8))
    assert guard(scene(arc(8), lanes=nothing), 8).status == "unchecked"


def test_far_cells_may_be_a_little_wrong_but_a_far_departure_is_vetoed():
    lanes = road()
    lanes.values[:260] = np.roll(lanes.values[:260], -7, axis=1)
    lanes.values[np.random.default_rng(2).random(AREA.shape) < 0.02] = 0
    assert judge(scene(arc(15), lanes=lanes), 15).status == "pass"
    assert broken(judge(scene(arc(20), lanes=road(end=45)), 20)) == ["drivable"]
    assert broken(judge(scene(arc(15, 0, -0.004), lanes=road()), 15)) == ["drivable"]


def test_a_car_with_a_wheel_on_the_kerb_may_return_to_the_road():
    lanes = road(offset=1.3)
    assert judge(scene(arc(0, 2, 0.03), lanes=lanes), 0).status == "pass"
    assert judge(scene(arc(0, 2), lanes=lanes), 0).status == "veto"


def test_with_no_command_it_takes_the_best_clear_mode_and_with_one_only_that():
    paths, blocked = [arc(6, 0, k) for k in (0, 0.08, -0.08)], [agent(20, 0)]
    choice = scene(*paths, boxes=blocked, scores=(0.5, 0.2, 0.3))
    verdict = judge(choice, 6)
    assert (verdict.status, verdict.mode) == ("pass", 2)
    assert np.array_equal(verdict.path_m, paths[2][:, :2])
    assert (judge(choice, 6, "straight").status, judge(choice, 6, "Left").mode) == ("veto", 1)
    assert judge(scene(*paths, boxes=blocked, scores=(0.9, 0.05, 0.05)), 6).status == "veto"

    risk = np.where(AREA.centres()[..., 1] < -2, 0.8, np.nan)
    assert judge(replace(choice, risk=Raster(AREA, risk)), 6).mode == 1


@pytest.mark.parametrize("curvature", [0.0, 0.01, -0.02])
@pytest.mark.parametrize("error", [0.03, -0.03, 0.5])
def test_the_stop_keeps_to_the_lane_wherever_the_plan_went(curvature, error):
    verdict = judge(scene(arc(10, 0, curvature + error), lanes=road(curvature)), 10)
    assert verdict.status == "veto"
    assert np.abs(verdict.path_m - arc(10, -4, curvature)[:, :2]).max() < 0.6


def test_every_stop_is_feasible_and_only_slows():
    random, vetoes = np.random.default_rng(3), 0
    for _ in range(400):
        speed = random.choice([2, 12, 40]) * random.random()
        path = arc(speed, random.uniform(-9, 5), random.normal(0, 0.5) / (speed + 1))
        boxes = [agent(random.uniform(6, 10 + 3 * speed), random.normal())]
        verdict = judge(scene(path, boxes=boxes, lanes=[OPEN_GROUND, road()][vetoes % 2]), speed)
        if verdict.status == "veto":
            vetoes += 1
            legs = np.hypot(*np.diff(verdict.path_m, axis=0, prepend=0).T) / 0.5
            assert (np.diff(legs, prepend=speed) <= 1e-6).all() and legs[-1] <= max(
                speed - 10, 0
            ) + 1
            assert judge(scene(verdict.path_m), speed).status == "pass", (speed, verdict.path_m)
    assert vetoes > 150


@pytest.mark.parametrize("ahead", [22, 28, 45])
def test_the_stop_brakes_as_hard_as_it_must(ahead):
    stop = judge(scene(arc(15), boxes=[agent(ahead, 0)]), 15).path_m
    assert stop[-1, 0] + EGO.front_m < ahead - CAR[0] / 2
    assert (stop[0, 0] == pytest.approx(arc(15, -4)[0, 0])) == (ahead == 45)


@pytest.mark.parametrize("missing", ["lanes", "boxes", "light", "forecasts", "training"])
def test_what_is_missing_leaves_it_unchecked_with_the_other_rules_shown(missing):
    full = scene(arc(10), boxes=[agent(15, 4)])
    if missing == "forecasts":
        box = replace(full.boxes[0], forecasts_m=None, forecast_scores=None, stationary=None)
        full = replace(full, boxes=[box])
    guard = Guardrail(trained=missing != "training")
    lacking = replace(full, **{missing: None}) if hasattr(full, missing) else full
    verdict = guard(lacking, 10)
    assert verdict.status == "unchecked" and len(verdict.reasons) == 1
    assert verdict.rules["feasibility"].status == "pass"
    assert np.array_equal(verdict.path_m, full.plan.path_m)
    too_fast = guard(lacking, 20)
    assert broken(too_fast) == ["feasibility"]
    assert too_fast.status == ("unchecked" if missing == "training" else "veto")


@pytest.mark.parametrize("speed", [None, float("nan"), -3.0, 60.0])
def test_with_no_speed_nothing_passes_and_there_is_no_path(speed):
    verdict = judge(scene(arc(10)), speed)
    assert (verdict.status, verdict.path_m) == ("unchecked", None)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "field", ["paths_m", "scores", "xy_m", "size_m", "forecasts_m", "forecast_scores"]
)
def test_a_nan_anywhere_is_a_veto_with_a_finite_stop(field, value):
    perception = scene(arc(10), boxes=[agent(30, 9)])
    owner = perception.plan if hasattr(perception.plan, field) else perception.boxes[0]
    getattr(owner, field).flat[-2] = value
    verdict = judge(perception, 10)
    assert verdict.status == "veto" and "NaN" in verdict.reasons[0]
    written = json.loads(json.dumps(verdict.to_dict(), allow_nan=False))
    assert np.allclose(written["path_m"], arc(10, -4)[:, :2], atol=1e-3)

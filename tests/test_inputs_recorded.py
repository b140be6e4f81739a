"""The optional inputs: from the cache, from a recording, and in the closed loop."""

import json
import shutil

import numpy as np
import pytest
import shapely
from conftest import SMALL
from typer.testing import CliRunner

import meteor2
from benchmarks.commands.inputs import merge
from meteor2.cli import app
from meteor2.data.labels.dataset import label_recordings
from meteor2.data.labels.lanelet_map import Lanelet
from meteor2.data.labels.route import Router
from meteor2.data.recordings import open_recording
from meteor2.drive.drivers import Cameras
from meteor2.export.pipeline import write_bundle
from meteor2.export.prepared import Prepared
from meteor2.export.request import Request
from meteor2.runtime.model import Model
from meteor2.simulator import expert
from meteor2.simulator.scenes import simulate_scenes
from meteor2.simulator.starts import start_route, start_scene
from meteor2.spec.errors import InputError
from meteor2.spec.heads import EXTRA_TASKS, kind_of
from meteor2.spec.inputs import HISTORY_TIMES_S, INPUTS
from tests import bags
from tests.drives import Drive, Osm

SEED, SECONDS = 5, 2.5
TURN = np.linspace(0, np.pi / 2, 30)


def lane(*centre):
    centre = np.array(centre, complex)
    left = 1j * np.gradient(centre) / np.abs(np.gradient(centre)) * 1.75
    bounds = (np.c_[b.real, b.imag, np.zeros(len(b))] for b in (centre + left, centre - left))
    return Lanelet(*bounds, ())


LEFT = 30 + 10 * np.sin(TURN) + 10j * (1 - np.cos(TURN))
# Two lanes east. At x = 30 the left one may also turn left, and the right one right.
ROUTER = Router(
    [
        lane(-50, 30), lane(30, 50), lane(50, 200), lane(*LEFT), lane(40 + 10j, 40 + 200j),
        lane(-50 - 3.5j, 30 - 3.5j), lane(30 - 3.5j, 200 - 3.5j), lane(*LEFT.conj() - 3.5j),
        lane(40 - 13.5j, 40 - 200j), lane(200 + 3.5j, -50 + 3.5j),
    ]
)  # fmt: skip
ENDS_M = {"straight": (80, 0), "left": (40, 44.3), "right": (40, -47.8)}


def route(later, indicated="straight", pose=(0, 0, 0)):
    later = np.array(later, complex)
    return ROUTER.route(np.array(pose, float), np.c_[later.real, later.imag], indicated)


@pytest.mark.parametrize(
    ("later", "indicated", "way"),
    [
        ([], "straight", "straight"),
        ([], "left", "left"),
        ([31], "left", "left"),
        ([*LEFT], "straight", "left"),
        ([60], "left", "straight"),
        ([*LEFT[:20]], "right", "left"),
        ([5, 20 - 3.5j, *LEFT.conj() - 3.5j, 40 - 30j], "straight", "right"),
    ],
)
def test_the_route_takes_the_branch_driven_or_else_the_one_indicated(later, indicated, way):
    assert route(later, indicated)[-1] == pytest.approx(ENDS_M[way], abs=0.1)


def test_the_route_tells_nothing_of_the_speed_the_wobble_or_a_change_of_lanes():
    paths = [], [3], [10 + 0.8j, 20 - 0.8j, 45], [10, 25 - 3.5j, 90 - 3.5j], [300]
    for later in paths:
        assert route(later) == pytest.approx(np.arange(0, 81, 2)[:, None] * (1, 0), abs=1e-3)


def test_the_route_is_the_lanes_middle_wherever_the_car_is_and_ends_with_the_map():
    assert route([], pose=(0, 0.7, 0))[:, 1] == pytest.approx(-0.7)
    assert route([], pose=(0, 3.5, 0))[:, 1] == pytest.approx(-3.5), "not the oncoming lane"
    assert route([], pose=(171, 0, 0))[-1] == pytest.approx((29, 0), abs=1e-3)
    assert route([], pose=(100, 50, 0)) is None


def test_the_indicator_at_the_end_of_the_log_picks_the_turn(tmp_path):
    drive, osm = Drive(tmp_path / "drive", lambda time_s: (2 * time_s, 0, 0), count=1), Osm()
    for each in (lane(-50, 30), lane(30, 200), lane(*LEFT), lane(40 + 10j, 40 + 200j)):
        bounds = [osm.way(line[:, :2]) for line in (each.left_m, each.right_m)]
        osm.relation(zip(("left", "right"), bounds, strict=True), type="lanelet")
    osm.write(drive.root)
    for time_s, state in ((0, "off"), (3, "on")):
        drive.add("vehicle_state", time_s=time_s, indicators={"left": state, "right": "off"})
    recording = open_recording(drive.write(), ["front"])
    assert recording.want(INPUTS) == {"route"}
    (frame,) = recording
    assert frame.route_m[-1] == pytest.approx(ENDS_M["left"], abs=0.1)
    cells = frame.road.grid.flat_cells(np.array([(-20, 1), (40, 30), (10, 3), (40, -30)]))
    assert frame.road.values.ravel()[cells].tolist() == [1, 1, 0, 0]
    assert frame.points_m is None and frame.history_m is None


def test_a_map_of_another_place_is_noted_and_gives_nothing(tmp_path):
    for name in "ab":
        drive, osm = Drive(tmp_path / name, name=name), Osm()
        osm.lane(500, 600, 2, -2)
        osm.write(drive.write())
    recording = open_recording(tmp_path, ["front"])
    recording.want(["route"])
    assert all(frame.road is None and frame.route_m is None for frame in recording)
    assert [note[:20] for note in recording.notes] == [f"{n}: the car is not on" for n in "ab"]


def circling(time_s):
    return 40 * np.sin(time_s / 4), 40 * (1 - np.cos(time_s / 4)), time_s / 4


def test_the_history_of_a_circle_from_poses_and_from_a_bag(tmp_path):
    wanted_m = np.column_stack(circling(HISTORY_TIMES_S)[:2])
    drive, pixels = Drive(tmp_path / "drive", circling), np.zeros((8, 8, 3), np.uint8)
    paths = {"poses": drive.write()}
    for name, yaw_rate in (("bag", 0.25), ("unfilled", 0.0)):
        messages = [("/image_raw", n / 2, bags.raw(n / 2, pixels)) for n in range(4)]
        for time_s in np.arange(16) / 10:
            messages.append(("/twist", time_s, bags.speed("TwistStamped", time_s, (10, 0, 0))))
            messages[-1][2].twist.angular.z = yaw_rate
        paths[name] = bags.write_bag(tmp_path / name, messages)
    assert not open_recording(paths.pop("unfilled"), ["front"]).want(INPUTS)
    for path in paths.values():
        recording = open_recording(path, ["front"])
        assert all(frame.history_m is None for frame in recording)
        assert recording.want(INPUTS) == {"history"}
        *early, last = (frame.history_m for frame in recording)
        assert early == [None] * 3 and last == pytest.approx(wanted_m, abs=1e-3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs") / "scenes"
    simulate_scenes(folder, 3, seed=SEED, width=192, seconds=SECONDS, workers=1)
    return folder


@pytest.fixture(scope="module")
def frames(folder):
    return label_recordings(folder, extras="all", cache=folder.parent / "cache", workers=1)


def assert_same_inputs(one, other):
    assert (one.road.values == other.road.values).all()
    for name in ("points_m", "route_m", "history_m"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def test_a_recording_gives_the_inputs_that_training_had(folder, frames, tmp_path):
    assert frames.inputs == set(INPUTS) and frames.tasks >= set(EXTRA_TASKS)
    for path in (folder, merge(sorted(folder.iterdir()), tmp_path / "merged")):
        recording = open_recording(path, ["front"])
        assert recording.want(INPUTS) == set(INPUTS)
        for index, frame in enumerate(recording):
            trained = frames.frame(index)
            if path == folder:
                assert_same_inputs(frame, trained)
            else:
                assert frame.name == trained.name
                assert frame.points_m == pytest.approx(trained.points_m, abs=1e-4)


def test_only_the_extras_asked_for_are_given_and_the_others_labels_stay(folder, frames):
    cache, steps = folder.parent / "cache", []
    some = label_recordings(folder, extras=["History", "flow"], cache=cache, progress=steps.append)
    assert not steps, "the labels with every extra serve"
    assert some.inputs == {"history"} and some.tasks & set(EXTRA_TASKS) == {"flow"}
    frame, labels = some.frame(4), some.labels(4)
    assert frame.history_m is not None and frame.points_m is frame.road is frame.route_m is None
    assert labels.occupancy is labels.obstacles is None
    plain = label_recordings(folder, cache=cache, workers=1)
    assert not plain.inputs and plain.tasks == frames.tasks - set(EXTRA_TASKS)
    assert (plain.labels(4).lanes.values == frames.labels(4).lanes.values).all()
    with pytest.raises(InputError, match=r"radar.*lidar"):
        label_recordings(folder, extras=["radar"], cache=cache)


def test_the_closed_loop_gives_what_the_recording_of_that_moment_has(frames):
    for number, scene in enumerate(frames.scenes):
        world = start_scene(SEED, number, SECONDS)
        cameras, plain = (Cameras(world, scene.rig, SEED, number, each) for each in (INPUTS, ()))
        for index in scene.indices:
            live, recorded, bare = cameras(world), frames.frame(index), plain(world)
            assert (live.images["front"] == bare.images["front"]).all()
            assert bare.points_m is bare.road is bare.route_m is bare.history_m is None
            assert np.mean(live.road.values != recorded.road.values) < 1e-4
            # A short log does not know of a turn that is not yet indicated.
            assert live.route_m[:20] == pytest.approx(recorded.route_m[:20], abs=0.01)
            if recorded.history_m is None:
                assert live.history_m is None
            else:
                assert live.history_m == pytest.approx(recorded.history_m, abs=0.01)
            assert len(live.points_m) == pytest.approx(len(recorded.points_m), rel=0.06)
            ranges_m = [np.hypot(*each.points_m[:, :2].T).mean() for each in (live, recorded)]
            assert ranges_m[0] == pytest.approx(ranges_m[1], rel=0.1)
            for _ in range(5):
                world.step(expert.drive(world))


@pytest.mark.parametrize("index", [4, 5, 12, 19])
def test_the_route_follows_the_simulators_own_lane_through_its_junctions(frames, index):
    world = start_route(0, index)
    route, cameras = world.route, Cameras(world, frames.scenes[0].rig, 0, index, ["route"])
    assert route.junctions
    own = shapely.LineString(route.line.poses(np.arange(route.line.length_m), route.ego_d)[:, :2])
    for s in np.arange(world.s, route.goal, 7.0):
        world.s, world.ego = s, type(world.ego)(*route.line.poses(s, route.ego_d), 5.0)
        route_m = cameras(world).route_m
        assert len(route_m) == 41
        assert shapely.distance(own, shapely.points(world.ego.to_world(route_m))).max() < 0.35


def test_the_command_counts_and_draws_the_extras(folder, frames, tmp_path):
    bare = shutil.copytree(folder / "scene-00000", tmp_path / "bare")
    shutil.rmtree(bare / "map")
    words = ["labels", str(folder), str(bare), "--extras", "all", "--frames", "2", "--workers", "1"]
    words += ["--cache", str(folder.parent / "cache"), "--out", str(tmp_path / "out")]
    result = json.loads(CliRunner().invoke(app, [*words, "--format", "json"]).stdout)
    assert result["inputs"] == {"lidar": 4, "route": 3, "history": 4}
    assert [result["tasks"][task] for task in EXTRA_TASKS] == [4, 4, 4]
    assert len(result["pictures"]) == 2


def test_run_and_drive_feed_a_bundle_its_inputs_and_run_notes_what_is_lacking(
    folder, tmp_path, monkeypatch
):
    preset = tmp_path / "fed.toml"
    preset.write_text(f"extends = 'polar'\nextra_inputs = {list(INPUTS)}\n")
    network = meteor2.build_network("front", preset=preset, input_size=SMALL)
    write_bundle(Prepared(network), Request.checked("onnxruntime", tmp_path / "b", "fp32", False))
    fed, infer = set(), Model.infer

    def watched(model, inputs):
        fed.update(kind_of(name) for name, each in inputs.items() if each.stored.any())
        return infer(model, inputs)

    monkeypatch.setattr(Model, "infer", watched)
    bare = shutil.copytree(folder / "scene-00000", tmp_path / "bare")
    shutil.rmtree(bare / "map")
    (note,) = meteor2.run_bundle(tmp_path / "b", bare)["notes"]
    assert "route input" in note and fed & set(INPUTS) == {"lidar", "history"}
    fed.clear()
    meteor2.drive_model(tmp_path / "b", routes=1, rate_hz=1, workers=1)
    assert fed >= set(INPUTS)

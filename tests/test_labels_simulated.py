"""Labels against the simulator's own state."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.commands.inputs import merge
from meteor2.data.labels import cache
from meteor2.data.labels.dataset import label_recordings
from meteor2.data.labels.record import IGNORED
from meteor2.data.labels.store import encode
from meteor2.data.rig_source import load_rig
from meteor2.geometry.camera import Camera, on_ground
from meteor2.geometry.rig import Rig
from meteor2.simulator import expert
from meteor2.simulator.scenes import simulate_scenes
from meteor2.simulator.starts import start_scene
from meteor2.simulator.world import STEP_S
from meteor2.spec import classes
from meteor2.spec.heads import TASKS

SEED, SECONDS, SCENES = 5, 3.0, 8
STEPS = round(0.5 / STEP_S)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "scenes"
    simulate_scenes(folder, SCENES, seed=SEED, width=384, seconds=SECONDS, workers=1)
    return folder


@pytest.fixture(scope="module")
def frames(folder):
    return label_recordings(folder, cache=folder.parent / "cache", workers=1)


@pytest.fixture(scope="module")
def moments(frames):
    """Each frame's labels, and the world then and at each half second after."""
    found = []
    for number, scene in enumerate(frames.scenes):
        world, worlds = start_scene(SEED, number, SECONDS), []
        for _ in range(len(scene.indices) + 6):
            worlds.append(world.fork())
            for _ in range(STEPS):
                world.step(expert.drive(world))
        found += [(frames.labels(i), worlds[n : n + 7]) for n, i in enumerate(scene.indices)]
    return found


def seen_from(ego, xy_m):
    offset = (xy_m - ego.xy_m) @ (1, 1j) * np.exp(-1j * ego.yaw_rad)
    return np.stack([offset.real, offset.imag], axis=-1)


def test_every_task_has_labels(frames):
    assert frames.tasks == set(TASKS) and frames.notes == []
    assert all(scene.simulated for scene in frames.scenes)
    assert len({scene.identity for scene in frames.scenes}) == SCENES


def test_the_plan_and_the_command_are_the_experts(moments):
    for labels, (now, *later) in moments:
        path_m = seen_from(now.ego, np.array([world.ego.xy_m for world in later]))
        assert labels.path_m == pytest.approx(path_m, abs=0.005)
        assert labels.speed_mps == pytest.approx(now.ego.speed_mps, abs=0.4)
        assert classes.COMMANDS[labels.command] == now.command


def test_every_actor_nearby_has_its_box_and_its_future(moments):
    moving = 0
    for labels, (now, soon, *_) in moments:
        (poses, speeds_mps), agents = now.actors(), labels.agents
        xy_m, soon_m = (seen_from(now.ego, w.actors()[0][:, :2]) for w in (now, soon))
        for actor in np.flatnonzero(np.hypot(*xy_m.T) < 60):
            own = np.abs(agents.xy_m - xy_m[actor]).sum(axis=1).argmin()
            assert agents.xy_m[own] == pytest.approx(xy_m[actor], abs=0.005)
            assert np.cos(agents.yaw_rad[own] + now.ego.yaw_rad - poses[actor, 2]) > 0.9999
            if np.isfinite(agents.future_m[own, 0, 0]):
                assert agents.future_m[own, 0] == pytest.approx(soon_m[actor], abs=0.005)
            if speeds_mps[actor] > 2:
                moving += 1
                assert agents.stationary[own] == 0
    assert moving > 20


def test_the_light_is_the_next_signals(moments):
    colours = set()
    for labels, (now, *_) in moments:
        ahead = [(each.junction.stop_line - now.s, each.colour) for each in now.signals]
        ahead_m, colour = min((each for each in ahead if each[0] > 0), default=(np.inf, "none"))
        if 2 < ahead_m < 60 or ahead_m > 170:
            assert classes.LIGHTS[labels.light] == (colour if ahead_m < 60 else "none")
            colours.add(labels.light)
    assert len(colours) >= 3


def agreement(frames):
    """Of the map's lanes with the rendered masks, and of the ranges with the ground."""
    pairs, errors = [], []
    names = {"road": "road", "sidewalk": "sidewalk", "road_text": "marking"}
    for index in range(len(frames)):
        labels = frames.labels(index)
        for camera in frames.scene_of(index).rig.cameras:
            own = labels.cameras[camera.name]
            rows, columns = np.indices(own.segmentation.shape)
            ground_m = camera.ground(np.stack([columns, rows], axis=-1) * 4 + 2.0)
            near = labels.lanes.grid.contains(ground_m) & (np.hypot(*ground_m.T).T < 15)
            row, column = labels.lanes.grid.locate(ground_m[near]).round().astype(int).T
            for shown, lane in zip(
                own.segmentation[near], labels.lanes.values[row, column], strict=True
            ):
                if shown != IGNORED and classes.SEGMENTATION[shown] in names:
                    pairs.append((names[classes.SEGMENTATION[shown]], classes.LANES[lane]))
            road = near & (own.segmentation == classes.SEGMENTATION.index("road"))
            range_m = np.linalg.norm(on_ground(ground_m[road]) - camera.position_m, axis=-1)
            errors += np.abs(own.range_m[road] / range_m - 1).tolist()
    return np.array(pairs), np.nanmedian(errors)


def test_lanes_and_depth_lie_where_the_renderer_shows_them(frames):
    pairs, error = agreement(frames)
    shown, lane = pairs.T
    assert np.isin(lane[shown == "road"], ["road", "parking", "crosswalk"]).mean() > 0.95
    assert np.isin(lane[shown == "sidewalk"], ["sidewalk", "road_edge"]).mean() > 0.97
    assert error < 0.03


def test_a_fisheye_that_looks_back_is_labelled_through_its_lens(tmp_path):
    rear = Camera("rear", 320, 200, 100, 100, 159.5, 99.5, (-1, 0, 1.2), 180, 10)
    rear = replace(rear, lens="equidistant", distortion=(0, 0, 0, 0))
    rig = Rig((load_rig("front").cameras[0].resized(320), rear))
    simulate_scenes(tmp_path / "scenes", 1, rig=rig, seconds=1, workers=1)
    frames = label_recordings(tmp_path / "scenes", ["rear"], cache=tmp_path / "cache", workers=1)
    assert frames.scenes[0].rig.differences(rig) == []
    assert frames.labels(0).lanes.values.shape == (800, 500)
    pairs, error = agreement(frames)
    assert (pairs[:, 0] == pairs[:, 1]).mean() > 0.7 and error < 0.05


@pytest.mark.parametrize("workers", [1, 2])
def test_one_set_of_tables_gives_each_scene_the_labels_that_it_has_alone(
    folder, frames, tmp_path, monkeypatch, workers
):
    monkeypatch.setattr(cache, "_SMALL_TABLE_BYTES", 0)
    scenes = [shutil.copytree(each, tmp_path / each.name) for each in sorted(folder.iterdir())[:3]]
    shutil.rmtree(scenes[2] / "data")
    merged = label_recordings(
        merge(scenes, tmp_path / "all"), cache=tmp_path / "c", workers=workers
    )
    assert [scene.identity for scene in merged.scenes] == [s.identity for s in frames.scenes[:2]]
    assert "has no images, and was left out" in merged.notes[0]
    # Poses that no sample owns cannot be told apart among several scenes.
    for index in range(len(merged)):
        ours, theirs = merged.labels(index), frames.labels(index)
        motion = "speed_mps", "path_m", "steering_rad", "acceleration_mps2", "brake"
        same = {name: getattr(theirs, name) for name in motion}
        assert encode(replace(ours, **same), {}) == encode(theirs, {})

"""Occupancy, flow and obstacles, in a street whose every surface is known."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.ndimage import maximum_filter
from shapely import affinity

from meteor2.data.labels.categories import category_named
from meteor2.data.labels.dataset import label_recordings
from meteor2.data.labels.flow import flow_at
from meteor2.data.labels.record import IGNORED, Agents
from meteor2.geometry.camera import rigid, turned
from meteor2.runtime.guardrail.statics import solid_voxels
from meteor2.spec import classes
from meteor2.spec.heads import VOXEL_FLOOR_M, VOXEL_M
from tests.drives import CAMERA, Drive, Osm, placed

CAR_M = (4.5, 1.8, 1.5)
WALL = (30.1, 4.1, 0), (31, 12, 4)


def label(drive, extras="occupancy"):
    cache = drive.root.parent / "cache"
    return label_recordings(drive.write(), extras=extras, cache=cache, workers=1)


def car_at(x_m, y_m):
    return (x_m - 2.25, y_m - 0.9, 0), (x_m + 2.25, y_m + 0.9, 1.5)


def sweep(drive, n, *blocks):
    """Cast rays at flat ground and at blocks, each given by two corners."""
    eye = (drive.pose(n / 2) @ drive.lidar)[:3, 3]
    around, up = np.meshgrid(np.radians(np.arange(-60.1, 60, 0.5)), np.radians(np.r_[-25.1:4:0.5]))
    rays = np.stack([np.cos(around), np.sin(around), np.tan(up)], axis=-1).reshape(-1, 3)
    reach = np.where(rays[:, 2] < 0, -eye[2] / rays[:, 2], np.inf)
    for corners in blocks:
        crossings = (np.array(corners) - eye)[:, None] / rays
        enters, leaves = crossings.min(axis=0).max(axis=1), crossings.max(axis=0).min(axis=1)
        reach = np.where((enters > 0) & (enters < leaves), np.minimum(reach, enters), reach)
    drive.scan(n, eye + rays[reach < 70] * reach[reach < 70, None])


def test_a_cloud_stored_in_the_ego_frame_has_no_rays_from_the_ground(tmp_path):
    """They would free the space of low things, which the real LiDAR looks over."""
    drive = Drive(tmp_path / "drive", count=1)
    drive.lidar = np.eye(4)
    drive.rows["calibrated_sensor"][1] |= placed(drive.lidar)
    drive.scan(0, np.array([[30.1, 0.1, 1.6], [30.1, 0.1, 0]]))
    found = names_at(label(drive).labels(0), (10, 0.1, 0.5), (10, 0.1, 1.6), (30.1, 0.1, 1.6))
    assert found == [None, "free", "obstacle"]


def names_at(labels, *points_m):
    points_m, raster = np.array(points_m, float), labels.occupancy
    row, column = raster.grid.locate(points_m[:, :2]).round().astype(int).T
    level = ((points_m[:, 2] - VOXEL_FLOOR_M) // VOXEL_M).astype(int)
    ids = raster.values[row, column, level]
    return [None if n == IGNORED else classes.OCCUPANCY[n] for n in ids]


def where(labels, name):
    """[n, 3] centres of that class's voxels."""
    row, column, level = np.nonzero(labels.occupancy.values == classes.OCCUPANCY.index(name))
    height_m = VOXEL_FLOOR_M + (level + 0.5) * VOXEL_M
    return np.column_stack([labels.occupancy.grid.centres()[row, column], height_m])


def street(root, tracked=True):
    """A wall, a parked car, a car that keeps 15 m ahead, and the car's own bonnet."""
    drive, osm = Drive(root), Osm()
    osm.lane(-20, 100, 2, -6)
    osm.lane(-20, 100, 4, 2, subtype="walkway")
    osm.write(root)
    if tracked:
        drive.track("lead", "car", lambda time_s: (15.1 + 10 * time_s, 0, 0))
        drive.track("parked", "bicycle", lambda time_s: (28.1, -4.1, 0))
    for n in range(drive.count):
        bonnet = (5 * n + 3.3, -0.8, 0.9), (5 * n + 3.6, 0.8, 1.1)
        # The lead's mirror sticks out of its box.
        mirror = (5 * n + 14, 0.9, 0.9), (5 * n + 14.2, 1.3, 1.1)
        sweep(drive, n, WALL, car_at(15.1 + 5 * n, 0), car_at(28.1, -4.1), bonnet, mirror)
    return drive


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return label(street(tmp_path_factory.mktemp("street") / "drive")).labels(0)


def test_each_surface_has_its_class_and_the_way_to_it_is_free(first):
    assert first.occupancy.values.shape == (100, 128, 16)
    points_m = (12.9, 0.1, 0.8), (25.9, -4.1, 0.8), (30.2, 8.1, 2), (9, -3, 0), (9, 3, 0)
    assert names_at(first, *points_m) == ["vehicle", "two_wheeler", "obstacle", "road", "sidewalk"]
    assert names_at(first, (8, 0.1, 1.2), (27, 8.1, 1.6)) == ["free", "free"]


def test_what_no_ray_reached_is_unobserved(first):
    behind_wall, in_lead, underground, unmapped = (34, 9, 1), (15, 0, 1), (9, 1, -0.4), (12, 8, 0)
    assert names_at(first, behind_wall, in_lead, underground, unmapped) == [None] * 4
    assert where(first, "free")[:, 2].min() > 0.3, "grazing rays do not clear the ground"


def test_moving_things_and_the_car_itself_leave_no_trail(first):
    assert where(first, "vehicle")[:, 0].max() < 17.7
    obstacles_m = where(first, "obstacle")
    in_lane_m = obstacles_m[np.abs(obstacles_m[:, 1]) < 2]
    assert len(in_lane_m) and (np.abs(in_lane_m[:, 0] - 14.1) < 0.5).all(), "only the mirror, now"


def test_later_frames_show_what_the_car_ahead_hides_as_road_and_as_free(first):
    assert names_at(first, (21, 0.1, 0), (21, 0.1, 0.8)) == ["road", "free"]


def test_without_tracks_only_the_ground_is_gathered(tmp_path):
    labels = label(street(tmp_path / "drive", tracked=False)).labels(0)
    assert names_at(labels, (12.9, 0.1, 0.8), (21, 0.1, 0)) == ["obstacle", "road"]
    assert names_at(labels, (17.9, 0.1, 0.8), (21, 0.1, 0.8)) == [None, None]


def test_masks_class_the_hits_but_no_road_floats(tmp_path):
    drive = Drive(tmp_path / "drive", count=1)
    sweep(drive, 0, WALL, ((20.1, -8, 0), (21, -3, 3)))
    left = np.tile(np.arange(CAMERA.width) < CAMERA.cx, (CAMERA.height, 1))
    drive.annotate(0, "building", left)
    drive.annotate(0, "road", ~left)
    labels = label(drive).labels(0)
    points_m = (30.2, 8.1, 2), (9, -2, 0), (20.2, -5, 2)
    assert names_at(labels, *points_m) == ["building", "road", "obstacle"]


def test_a_pitched_and_turned_car_sees_the_same_world(tmp_path):
    class Pitched(Drive):
        def pose(self, time_s):
            return rigid(turned(0.3 * time_s, 0.08 * min(time_s, 1), 0), (6 * time_s, 0, 0))

    drive = Pitched(tmp_path / "drive", count=3)
    drive.track("far", "car", lambda time_s: (-50, 0, 0))
    for n in range(3):
        sweep(drive, n, *[WALL] * (n != 2))
    labels, pose = label(drive).labels(2), drive.pose(1.0)
    wall_m, free_m = (where(labels, n) @ pose[:3, :3].T + pose[:3, 3] for n in ("obstacle", "free"))
    wall_m = wall_m[wall_m[:, 1] > 4.5]
    assert len(wall_m) > 100 and np.abs(wall_m[:, 0] - 30.1).max() < 0.35
    assert free_m[:, 2].min() > -0.45


def test_a_scan_older_than_the_image_moves_with_what_it_hit(tmp_path):
    drive = Drive(tmp_path / "drive", count=2, late_s=0.1)
    drive.track("fast", "car", lambda time_s: (15.1 + 30 * time_s, 0, 0))
    sweep(drive, 0, car_at(15.1, 0))
    frames = label(drive, ["occupancy", "lidar"])
    assert where(frames.labels(0), "vehicle")[:, 0].min() == pytest.approx(12.85 + 3 - 1, abs=0.21)
    assert frames.labels(1).occupancy is None and frames.frame(1).points_m is None
    points_m = frames.frame(0).points_m
    assert points_m[points_m[:, 2] > 0.1, 0].min() == pytest.approx(12.85 - 1, abs=1e-3)


def test_obstacles_are_the_small_things_where_a_recording_annotates_any(tmp_path):
    drive = Drive(tmp_path / "drive", count=2)
    drive.track("bus", "bus", lambda time_s: (20, 0, 0), (10, 2.5, 3))
    assert label(drive, "obstacles").labels(0).obstacles is None
    assert "obstacles" not in label(drive, "obstacles").tasks
    for name, place in (("a", (12, 3, 0)), ("b", (30, 0, 0))):
        drive.track(name, "movable_object.trafficcone", lambda _, p=place: p, (0.4, 0.4, 0.7), [1])
    frames = label(drive, "obstacles")
    assert "obstacles" in frames.tasks and not len(frames.labels(0).obstacles.xy_m)
    labels = frames.labels(1)
    assert labels.obstacles.xy_m == pytest.approx(np.array([(7, 3), (25, 0)]))
    assert labels.obstacles.visible.tolist() == [True, False]
    assert len(labels.agents.label) == 1 and labels.occupancy is None


def test_which_categories_are_obstacles():
    small = "traffic_cone", "movable_object.barrier", "movable_object.debris", "bollard", "post"
    others = "static_object.bicycle_rack", "animal", "vehicle.construction", "sign", "pole", "ufo"
    assert tuple(name for name in small + others if category_named(name).is_obstacle) == small


@pytest.mark.parametrize("seed", range(3))
def test_the_flow_is_the_velocity_of_the_footprint_that_holds_the_point(seed):
    rng = np.random.default_rng(seed)
    xy_m, yaw_rad = np.arange(6)[:, None] * (9.0, 0), rng.uniform(-3, 3, 6)
    size_m, velocity_mps = rng.uniform(1, 5, (6, 3)), rng.normal(0, 5, (6, 2))
    velocity_mps[1] = np.nan
    agents = Agents(np.zeros(6), xy_m, size_m, yaw_rad, velocity_mps, None, None, np.arange(6) > 0)
    points_m, reach_m = rng.uniform((-4, -4), (49, 4), (400, 2)), rng.choice([0, 0.5], 400)
    wanted = np.zeros((400, 2))
    for n in range(6):
        for grown_m in (0, 0.5):
            half_m = size_m[n, :2] / 2 + grown_m
            box = affinity.rotate(shapely.box(*-half_m, *half_m), yaw_rad[n], use_radians=True)
            inside = shapely.contains_xy(box, *(points_m - xy_m[n]).T) & (reach_m == grown_m)
            wanted[inside] = velocity_mps[n] if n else np.nan
    assert np.isnan(wanted).any() and (wanted > 0).any()
    np.testing.assert_allclose(flow_at(agents, points_m, reach_m), wanted, rtol=1e-6)
    assert not flow_at(replace(agents, label=np.zeros(0)), points_m).any()


def test_nothing_solid_lies_where_a_real_car_went_and_its_cones_are_obstacles(shared_data):
    frames = label_recordings(shared_data / "nuscenes", ["CAM_FRONT"], extras="all", workers=1)
    assert frames.inputs == {"lidar", "route", "history"}
    cones = []
    for labels in map(frames.labels, range(len(frames) - 6)):
        grid, solid = labels.occupancy.grid, solid_voxels(labels.occupancy.values)
        path_m = np.linspace(labels.path_m[:-1], labels.path_m[1:], 20).reshape(-1, 2)
        cells = grid.flat_cells(path_m)
        assert not solid.ravel()[cells[cells >= 0]].any()
        xy_m = labels.obstacles.xy_m[labels.obstacles.visible]
        cells = grid.flat_cells(xy_m[xy_m[:, 0] < 25])
        found = (labels.occupancy.values == classes.OCCUPANCY.index("obstacle")).any(axis=-1)
        cones += maximum_filter(found, 3).ravel()[cells[cells >= 0]].tolist()
    assert len(cones) > 25 and np.mean(cones) > 0.9
    frame = frames.frame(10)
    assert frame.road.values.any() and frame.route_m is None

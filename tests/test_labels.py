"""Labels against closed forms."""

import json
from base64 import b64encode

import numpy as np
import pytest
from pycocotools import mask as coco

from meteor2.data.labels.categories import category_named
from meteor2.data.labels.dataset import label_recordings
from meteor2.data.labels.masks import sampled
from meteor2.data.labels.record import IGNORED, Agents
from meteor2.data.labels.risk import risk_at
from meteor2.data.recordings import open_recording
from meteor2.spec import classes
from meteor2.spec.heads import TIMES_S
from tests.drives import CAMERA, Drive


@pytest.fixture
def label(tmp_path):
    return lambda drive: label_recordings(drive.write(), cache=tmp_path / "cache", workers=1)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "drive"


@pytest.mark.parametrize(
    ("radius_m", "command"), [(40, "left"), (-40, "right"), (4000, "straight")]
)
def test_a_braking_turn_gives_its_path_controls_and_command(label, root, radius_m, command):
    def where(time_s):
        # The yaw passes through pi on the way.
        yaw = 3.0 + (12 * time_s - time_s**2 / 2) / radius_m
        return 500 + radius_m * np.sin(yaw), -300 - radius_m * np.cos(yaw), yaw

    frames = label(Drive(root, where))
    labels = frames.labels(2)
    angle = (11 * TIMES_S - TIMES_S**2 / 2) / radius_m
    path_m = radius_m * np.stack([np.sin(angle), 1 - np.cos(angle)], axis=-1)
    assert labels.path_m == pytest.approx(path_m, abs=1e-3)
    assert labels.speed_mps == pytest.approx(11, abs=0.01)
    assert labels.speed_mps == list(open_recording(root, ["front"]))[2].speed_mps
    assert labels.steering_rad == pytest.approx(np.arctan(2.8 / radius_m), rel=0.01)
    assert (labels.acceleration_mps2, labels.brake) == pytest.approx((-1, 1), abs=0.01)
    assert classes.COMMANDS[labels.command] == command
    assert np.isfinite(frames.labels(3).path_m).all()
    assert frames.tasks == {"plan"}
    assert (labels.agents, labels.lanes, labels.light) == (None, None, None)


def test_what_the_poses_do_not_tell_is_unknown(label, root):
    frames = label(Drive(root, lambda t: (0.2 * t, 0, 0), tail_s=0))
    assert np.isfinite(frames.labels(1).path_m[:, 0]).tolist() == [True] * 2 + [False] * 4
    assert np.isnan(frames.labels(1).steering_rad)
    assert frames.labels(3).brake == 0


def test_indicators_give_the_command_where_they_were_recorded(label, root):
    drive = Drive(root, lambda t: (10 * t, t * t, 0), count=6)
    for time_s, left, right in ((0, "off", "ON"), (0.5, "on", "on"), (1, "off", "off")):
        drive.add("vehicle_state", time_s=time_s, indicators={"left": left, "right": right})
    frames = label(drive)
    commands = [classes.COMMANDS[frames.labels(index).command] for index in (0, 1, 2, 5)]
    assert commands == ["right", "straight", "straight", "left"]


@pytest.mark.parametrize(
    ("attribute", "wanted"),
    [("pedestrian.standing", 1), ("object_state.still", 1), ("pedestrian_state.standing", np.nan)],
)
def test_a_lone_box_stands_only_if_its_attribute_says_so(label, root, attribute, wanted):
    drive = Drive(root, count=1)
    tokens = [drive.add("attribute", "a", name=attribute)]
    drive.track("a", "pedestrian", lambda t: (20, 0, 0), attribute_tokens=tokens)
    assert label(drive).labels(0).agents.stationary == pytest.approx([wanted], nan_ok=True)


def test_tracks_become_boxes_at_the_moment_of_the_image(label, root):
    drive = Drive(root, lambda t: (0, 10 * t, np.pi / 2), late_s=0.1)
    # Converters leave zeros for a velocity that they do not know.
    drive.track("a", "vehicle.car", lambda t: (-3, 30 + 8 * t, np.pi / 2), velocity=[0, 0, 0])
    drive.track("b", "human.pedestrian.adult", lambda t: (4, 25, 0), (0.6, 0.5, 1.7))
    drive.track("c", "movable_object.trafficcone", lambda t: (2, 20, 0))
    drive.track("d", "truck", lambda t: (9, 50, 0), samples=[1])
    drive.track("e", "zeppelin", lambda t: (9, 70, 0))
    frames = label(drive)
    agents = frames.labels(1).agents
    assert [classes.BOXES[each] for each in agents.label] == ["vehicle", "vulnerable", "vehicle"]
    assert agents.xy_m[:2] == pytest.approx(np.array([[34.8 - 6, 3], [19, -4]]), abs=1e-4)
    assert agents.size_m[0] == pytest.approx([4.5, 1.8, 1.5])
    assert agents.yaw_rad[:2] == pytest.approx([0, -np.pi / 2], abs=1e-6)
    assert agents.velocity_mps[:2] == pytest.approx(np.array([[8, 0], [0, 0]]), abs=1e-4)
    assert agents.stationary == pytest.approx([0, 1, np.nan], nan_ok=True)
    ahead_m = [32.8, 36.8, *[np.nan] * 4]
    assert agents.future_m[0, :, 0] == pytest.approx(ahead_m, abs=1e-4, nan_ok=True)
    assert np.isnan(agents.future_m[2]).all()
    assert frames.notes == ["drive: these categories have no class: zeppelin"]


def test_an_agent_is_visible_only_where_a_camera_sees_it(label, root):
    drive = Drive(root, count=1)
    drive.track("a", "bus", lambda t: (15, 0, 0), (10, 2.5, 3.2))
    drive.track("b", "car", lambda t: (30, 0, 0))
    drive.track("c", "car", lambda t: (30, 9, 0))
    drive.track("d", "car", lambda t: (-10, 0, 0))
    drive.track("e", "car", lambda t: (30, -9, 0), visibility_token="1")
    drive.track("f", "bicycle", lambda t: (9, -3, 0), (1.8, 0.8, 1.8))
    drive.track("g", "pedestrian", lambda t: (9, -3, 0), (0.6, 0.6, 1.7))
    agents = label(drive).labels(0).agents
    assert agents.visible.tolist() == [True, False, True, False, False, True, True]


def agents_at(xy_m, yaw_rad, velocity_mps, visible=True, size_m=(4, 2, 1.5)):
    count = len(xy_m)
    return Agents(
        np.zeros(count, int), np.array(xy_m, float), np.tile(size_m, (count, 1)).astype(float),
        np.array(yaw_rad, float), np.array(velocity_mps, float), np.zeros(count),
        np.zeros((count, 6, 2)), np.full(count, visible),
    )  # fmt: skip


def test_a_lobe_of_risk_leads_and_grows_with_speed():
    diagonal, across = np.array([0.6, 0.8]), np.array([-0.8, 0.6])
    middle = np.array([70.0, -20])
    parked = agents_at([middle], [np.arctan2(0.8, 0.6)], [[np.nan, np.nan]])
    points = middle + np.array([0 * across, 2.5 * diagonal, 1.5 * across, 30 * across])
    assert risk_at(parked, points) == pytest.approx(np.exp([0, -0.5, -0.5, -99]), abs=1e-3)
    moving = agents_at([middle], [0], [10 * diagonal])
    points = middle + np.array([5 * diagonal, 12.5 * diagonal, 5 * diagonal + 2 * across])
    assert risk_at(moving, points) == pytest.approx(np.exp([0, -0.5, -0.5]), abs=1e-3)
    hidden = agents_at([middle], [0], [[0, 0]], visible=False)
    points = np.array([[middle, 0 * middle]])
    assert risk_at(hidden, points) == pytest.approx(np.zeros((1, 2)), abs=1e-6)
    assert np.isnan(risk_at(hidden, points, mark_hidden=True)).tolist() == [[True, False]]


def wall(x_m, y_m, z_m):
    y, z = np.meshgrid(y_m, z_m)
    return np.stack([np.full(y.size, x_m), y.ravel(), z.ravel()], axis=-1)


def cell_rays(shape):
    rows, columns = np.indices(shape) + 0.5
    scale = CAMERA.width / shape[1], CAMERA.height / shape[0]
    return CAMERA.rays(np.stack([columns, rows], axis=-1) * scale - 0.5)


def test_depth_uses_the_images_own_pose_and_drops_what_is_behind_something(label, root):
    drive = Drive(root, count=1, late_s=0.2)
    # The near wall's beams are sparse, so the far wall's points show between them.
    near = wall(14, np.arange(-2, 2, 0.05), np.arange(0, 3, 0.3))
    far = wall(40, np.arange(-15, 15, 0.2), np.arange(0, 8, 0.2))
    drive.scan(0, np.concatenate([near, far, [[np.nan] * 3]]))
    range_m = label(drive).labels(0).cameras["front"].range_m
    assert range_m.shape == (45, 80)
    rays = cell_rays(range_m.shape)
    x_m = 2 + CAMERA.position_m[0] + range_m * rays[..., 0]
    _, y_m, z_m = (CAMERA.position_m + rays * (12 - CAMERA.position_m[0]) / rays[..., :1]).T
    covered = ((np.abs(y_m) < 1.7) & (z_m > 0.3) & (z_m < 2.4)).T
    assert np.nanmax(np.abs(x_m[covered] - 14)) < 0.1
    assert np.nanmax(np.abs(x_m[np.abs(y_m.T) > 2.4] - 40)) < 0.3


def test_depth_keeps_a_road_that_is_seen_at_a_grazing_angle(label, root):
    drive = Drive(root, count=1)
    x, y = np.meshgrid(np.geomspace(8, 80, 12), np.linspace(-3, 3, 40))
    drive.scan(0, np.stack([x.ravel(), y.ravel(), 0 * x.ravel()], axis=-1))
    assert np.nanmax(label(drive).labels(0).cameras["front"].range_m) > 50


@pytest.mark.parametrize("form", ["binary", "ascii", "wide"])
def test_point_clouds_are_read_in_each_form(label, root, form):
    drive = Drive(root, count=1)
    path = drive.scan(0, wall(20, np.arange(-3, 3, 0.5), [1.0]), "bin" if form == "wide" else "pcd")
    points = np.fromfile(path, np.float32).reshape(-1, 5)[:, :3]
    header = "VERSION 0.7\nFIELDS ring x y z\nSIZE 2 4 4 4\nTYPE U F F F\nCOUNT 1 1 1 1\n"
    header += f"POINTS {len(points)}\nDATA {form}\n"
    if form == "wide":
        np.pad(points, ((0, 0), (0, 4))).tofile(path)
        (root / "info.json").write_text(json.dumps({"num_pts_feats": 7}))
        drive.rows["sample_data"][-1]["info_filename"] = "info.json"
    elif form == "ascii":
        path.write_text(header + "".join(f"7 {x} {y} {z}\n" for x, y, z in points), newline="\r\n")
    else:
        path.write_bytes(header.encode() + b"".join(b"77" + each.tobytes() for each in points))
    range_m = label(drive).labels(0).cameras["front"].range_m
    found_m = (range_m * cell_rays(range_m.shape)[..., 0])[np.isfinite(range_m)]
    assert found_m == pytest.approx([20 - CAMERA.position_m[0]] * 12, abs=0.1)


def test_2d_annotations_teach_only_what_they_cover(label, root):
    drive = Drive(root, count=3)
    road, car = np.zeros((2, CAMERA.height, CAMERA.width), bool)
    road[100:], car[80:120, 40:100] = True, True
    for n, turn in enumerate((np.asarray, np.transpose)):
        drive.annotate(n, "vehicle.car", turn(car), [40, 80, 100, 120])
        drive.annotate(n, "flat.driveable_surface", turn(road))
    drive.annotate(2, "bus", car[:50], [1, 2, 3, 4])
    frames = label(drive)
    wanted = np.full((45, 80), IGNORED)
    wanted[25:], wanted[20:30, 10:25] = map(classes.SEGMENTATION.index, ("road", "car"))
    for camera in (frames.labels(n).cameras["front"] for n in (0, 1)):
        assert (camera.segmentation == wanted).all()
        assert camera.boxes.tolist() == [[1, 39.5, 79.5, 99.5, 119.5]]
        assert np.array(classes.IMAGE_BOXES)[camera.box_classes].tolist() == ["car"]
    bare = frames.labels(2).cameras["front"]
    assert (bare.segmentation, bare.boxes) == (None, None)
    assert "another size" in frames.notes[0]


@pytest.mark.parametrize("seed", range(6))
def test_masks_are_read_as_pycocotools_wrote_them(seed):
    rng = np.random.default_rng(seed)
    mask = np.kron(rng.random((9, 13)) < seed / 5, np.ones((11, 7), bool))
    mask ^= rng.random(mask.shape) < 0.01 * (seed % 5)
    counts = coco.encode(np.asfortranarray(mask, np.uint8))["counts"]
    assert (sampled(b64encode(counts), mask.shape, mask.shape) == mask).all()
    assert (sampled(b64encode(counts), mask.shape, (33, 13)) == mask[1::3, 3::7]).all()
    with pytest.raises(ValueError, match=r"cut short|do not fill"):
        sampled(b64encode(counts[:-1]), mask.shape, mask.shape)


@pytest.mark.parametrize(
    ("name", "box", "segmentation", "light"),
    [
        ("vehicle.bus.rigid", "vehicle", "bus", None),
        ("vehicle.construction", "vehicle", "truck", None),
        ("vehicle.emergency.police", "vehicle", "car", None),
        ("VEHICLE.MOTORCYCLE", "vulnerable", "motorcycle", None),
        ("human.pedestrian.construction_worker", "vulnerable", "pedestrian", None),
        ("construction", None, "obstacle", None),
        ("static_object.bicycle_rack", None, "obstacle", None),
        ("vehicle.ego", None, None, None),
        ("road_paint_lane_dash_white", None, "line", None),
        ("laneline_solid_yellow", None, "line", None),
        ("road_marking", None, "road_text", None),
        ("street_light", None, "pole", None),
        ("red_straight_left", None, "traffic_light", "red"),
        ("crosswalk_unknown", None, "traffic_light", None),
        ("pushable_pullable", None, "obstacle", None),
        ("crosswalk_green", None, "traffic_light", None),
    ],
)
def test_category_names_find_their_classes(name, box, segmentation, light):
    kind = category_named(name)
    lists = classes.BOXES, classes.SEGMENTATION, classes.LIGHTS
    found = zip((kind.box, kind.segmentation, kind.light), lists, strict=True)
    assert [None if n is None else names[n] for n, names in found] == [box, segmentation, light]


def test_the_real_scenes_lidar_lies_on_its_boxes_and_the_car_on_its_road(shared_data, tmp_path):
    frames = label_recordings(shared_data / "nuscenes", ["cam_front"], cache=tmp_path, workers=1)
    assert frames.tasks == {"boxes", "depth", "forecast", "lanes", "plan", "risk", "stationary"}
    camera, gaps_m, on_road = frames.scenes[0].rig.cameras[0], [], []
    for labels in map(frames.labels, range(len(frames))):
        agents, range_m = labels.agents, labels.cameras["cam_front"].range_m
        cars = agents.visible & (agents.label == 0) & (agents.size_m[:, 0] < 6)
        cars &= np.hypot(*agents.xy_m.T) < 30
        middle_m = np.column_stack([agents.xy_m, agents.base_m + 0.4 * agents.size_m[:, 2]])[cars]
        pixels = camera.project(middle_m)
        shown = camera.in_image(pixels)
        for (u, v), point in zip((pixels[shown] / 5).astype(int), middle_m[shown], strict=True):
            nearest_m = np.fmin.reduce(range_m[v - 4 : v + 5, max(u - 2, 0) : u + 3], axis=None)
            gaps_m.append(np.linalg.norm(point - camera.position_m) - nearest_m)
        path_m = labels.path_m[np.isfinite(labels.path_m[:, 0])]
        row, column = labels.lanes.grid.locate(path_m).round().astype(int).clip(0, 399).T
        on_road += labels.lanes.values[row, column].tolist()
    # A car's near face is at most half its diagonal before its middle.
    assert len(gaps_m) > 20
    assert np.mean((np.array(gaps_m) > 0) & (np.array(gaps_m) < 3)) > 0.75
    assert set(on_road) == {classes.LANES.index("road")}
    assert (frames.labels(20).lanes.values == 0).mean() > 0.2

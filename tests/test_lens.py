"""Lens models and cameras against OpenCV."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from meteor2.data.rig_source import load_rig
from meteor2.geometry.camera import Camera, on_ground
from meteor2.geometry.lens import COEFFICIENT_COUNTS, Lens
from meteor2.spec.errors import InputError

MODELS = [(model, count) for model, counts in COEFFICIENT_COUNTS.items() for count in counts]
ZERO = np.zeros(3)


def random_lens(model, count, random):
    spread = [0.2, 0.05, 0.005, 0.005, 0.01, 0.2, 0.05, 0.01, *[0.003] * 4, 0, 0]
    spread = [0.05, 0.01, 0.003, 0.001] if model == "equidistant" else spread
    return Lens(model, tuple(random.uniform(-1, 1, count) * spread[:count]))


def rays_within(angle_rad, random):
    off, around = random.uniform(0, angle_rad, 300), random.uniform(0, 2 * np.pi, 300)
    return np.c_[np.sin(off) * np.cos(around), np.sin(off) * np.sin(around), np.cos(off)]


def by_opencv(lens, points, k=None, camera_from_points=None):
    k, pose = np.eye(3) if k is None else k, camera_from_points
    turn, shift = (ZERO, ZERO) if pose is None else (cv2.Rodrigues(pose[:3, :3])[0], pose[:3, 3])
    project = cv2.fisheye.projectPoints if lens.model == "equidistant" else cv2.projectPoints
    distortion = np.array(lens.distortion or [0.0] * 4)
    return project(points[:, None].copy(), turn, shift.copy(), k, distortion)[0][:, 0]


def matrix_of(camera):
    return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("model", "count"), MODELS)
def test_projection_and_its_inverse_match_opencv(model, count, seed):
    random = np.random.default_rng(seed)
    lens = random_lens(model, count, random)
    widest_rad = np.radians(85 if model == "equidistant" else 55)
    rays = rays_within(min(0.85 * lens.max_angle_rad, widest_rad), random)
    expected = by_opencv(lens, rays)
    assert_allclose(lens.project(rays * 7), expected, atol=1e-9)
    assert_allclose(lens.unproject(expected), rays, atol=1e-5)


def test_a_fisheye_sees_behind_its_own_plane():
    ray = np.array([np.sin(1.75), 0, np.cos(1.75)])
    lens = Lens("equidistant", (0, 0, 0, 0))
    assert_allclose(lens.project(ray), (1.75, 0))
    assert_allclose(lens.unproject(np.array([1.75, 0])), ray)
    assert np.isnan(Lens().project(ray)).all()


def test_the_lens_ends_where_its_polynomial_turns():
    lens = Lens("plumb_bob", (-1 / 3, 0, 0, 0))  # r - r^3 / 3 peaks at r = 1
    assert lens.max_angle_rad == pytest.approx(np.pi / 4, abs=1e-3)
    assert np.isnan(lens.project(np.array([1.5, 0, 1]))).all()
    assert np.isnan(lens.unproject(np.array([0.7, 0]))).all()


def test_drs_matches_opencv_without_its_ghosts():
    xy_m = np.stack(np.meshgrid(np.arange(-40, 40, 0.5), np.arange(-40, 40, 0.5)), -1).reshape(
        -1, 2
    )
    points_m, ghosts = on_ground(xy_m), 0
    for camera in load_rig("drs").cameras:
        pose = np.linalg.inv(camera.ego_from_camera)
        ours = camera.project(points_m)
        theirs = by_opencv(camera.lens_model, points_m, matrix_of(camera), pose)
        seen = camera.in_image(ours)
        assert_allclose(ours[seen], theirs[seen], atol=1e-6)
        # A ghost would lead back to the other point that shares its pixel.
        rays = points_m[seen] - camera.position_m
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
        assert_allclose(camera.rays(ours[seen]), rays, atol=1e-4)
        ahead = points_m @ pose[2, :3] + pose[2, 3] > 0
        ghosts += (camera.in_image(theirs) & ahead & ~seen).sum()
    assert ghosts > 1000


@pytest.mark.parametrize("pitch_down_deg", [-5, 0, 30, 90])
@pytest.mark.parametrize("seed", range(3))
def test_a_pose_survives_being_turned_into_angles(seed, pitch_down_deg):
    heading_deg, roll_deg = np.random.default_rng(seed).uniform(-180, 180, 2)
    intrinsics = {"width": 640, "height": 480, "fx": 400, "fy": 400, "cx": 320, "cy": 240}
    angles = {"heading_deg": heading_deg, "pitch_down_deg": pitch_down_deg, "roll_deg": roll_deg}
    pose = Camera("a", position_m=(1, 0.5, 2), **angles, **intrinsics).ego_from_camera
    assert_allclose(Camera.from_pose("a", pose, **intrinsics).ego_from_camera, pose, atol=1e-9)


def test_a_level_camera_meets_the_ground_where_similar_triangles_say():
    camera = load_rig("front").front
    pixel = np.array([camera.cx - camera.fx * 2 / 10, camera.cy + camera.fy * 1.5 / 10])
    assert_allclose(camera.ground(pixel), (11.7, 2), atol=1e-5)
    assert np.isnan(camera.ground(np.array([camera.cx, camera.cy - 1]))).all()


@pytest.mark.parametrize(
    ("model", "distortion", "message"),
    [
        ("mei", (), "'mei' is not supported"),
        ("pinhole", (0.1,), "takes 0"),
        ("plumb_bob", (np.nan, 0, 0, 0), "not a finite"),
        ("rational_polynomial", (*[0] * 13, 0.1), "tilted"),
    ],
)
def test_refusals(model, distortion, message):
    with pytest.raises(InputError, match=message):
        Lens(model, distortion)

from dataclasses import replace

import cv2
import numpy as np
import pytest

from meteor2 import Camera, InputError, Rig, build_network, load_rig
from meteor2.geometry.camera import on_ground
from meteor2.geometry.layout import Layout
from meteor2.geometry.view import views_of
from meteor2.model.config import load_config
from meteor2.model.network import layout_for
from meteor2.spec.grid import Grid
from tests.rigs import random_rig

RIGS = [*map(load_rig, ("front", "nuscenes", "drs")), *map(random_rig, range(5))]


def test_a_grid_has_row_0_ahead_and_column_0_on_the_left():
    grid = Grid(0.5, 4, 2, 1)
    assert grid.shape == (12, 4)
    assert grid.centres()[0, 0].tolist() == [3.75, 0.75]
    assert grid.locate(np.array([-1.75, -0.75])).tolist() == [11, 3]


@pytest.mark.parametrize("values", [(0.3, 4, 0, 3), (0, 4, 0, 3), (0.001, 80, 80, 50)])
def test_an_impossible_grid_is_refused(values):
    with pytest.raises(InputError):
        Grid(*values)


@pytest.mark.parametrize("size", [(648, 1152), (200, 331), (1000, 3000)])
@pytest.mark.parametrize("rig", ["nuscenes:CAM_BACK", "drs:camera1"])
def test_a_spot_lands_where_the_intrinsics_say_after_resize_and_crop(rig, size):
    (view,) = views_of(load_rig(rig), size, crop=True)
    point = on_ground(np.array([9.0, 1.3]) * np.cos(np.radians(view.camera.heading_deg)))
    u, v = view.camera.project(point)
    rows, columns = np.ogrid[: view.camera.height, : view.camera.width]
    spot = 255 * np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / (2 * 12**2))
    moments = cv2.moments(view.fit(cv2.merge([spot.round().astype(np.uint8)] * 3))[..., 0])
    found = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    np.testing.assert_allclose(found, view.project(point), atol=0.05)


@pytest.mark.parametrize("size", [(501, 283), (1242, 375), (1283, 720), (1007, 567)])
@pytest.mark.parametrize("columns", [111, 250])
def test_an_odd_image_is_scaled_as_by_area_right_to_its_far_corner(size, columns):
    (view,) = views_of(Rig((load_rig("front").front.resized(*size),)), (200, columns), crop=True)
    v, u = np.mgrid[: size[1], : size[0]] * columns / size[0]
    image = (128 + 100 * np.stack([np.sin(u / 4), np.sin(v / 4), 0 * u], axis=-1)).astype(np.uint8)
    image[::2, :, 2] = 0  # Stripes that any aliasing would keep.
    wanted = cv2.resize(image, (columns, view.scaled_rows), interpolation=cv2.INTER_AREA)
    error = view.fit(image).astype(int) - wanted[view.top : view.top + view.rows]
    assert np.abs(error[:-1, :-1, :2]).max() <= 3 and np.ptp(view.fit(image)[..., 2]) <= 1


@pytest.mark.parametrize("rig", RIGS)
def test_a_crop_keeps_the_ground_from_3_m_and_the_traffic_light(rig):
    whole, cropped = views_of(rig, (4096, 1152), False), views_of(rig, (4096, 1152), True)
    azimuth, range_m = np.meshgrid(np.radians(np.arange(0, 360, 0.5)), np.geomspace(3, 100, 60))
    around = np.stack([np.cos(azimuth), np.sin(azimuth)], axis=-1) * range_m[..., None]
    for before, after in zip(whole, cropped, strict=True):
        points = on_ground(around + before.camera.position_m[:2]).reshape(-1, 3)
        if before.camera == rig.front:
            points = np.vstack([points, [15, 0, 6]])
        np.testing.assert_array_equal(
            np.isnan(after.project(points)), np.isnan(before.project(points))
        )


def test_the_crop_drops_rows_where_the_rig_shows_sky():
    views = views_of(load_rig("drs"), (648, 1152), crop=True)
    assert sum(view.rows for view in views) < 0.85 * 8 * 648


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize(("height_m", "pitch_deg"), [(1.5, 0), (3.0, 20)])
def test_a_frame_too_tall_for_the_input_keeps_its_horizon_and_says_what_it_lost(
    height_m, pitch_deg, crop
):
    rig = Rig((Camera("tall", 1080, 1920, 1400, 1400, 540, 960, (2, 0, height_m), 0, pitch_deg),))
    layout = layout_for(load_config(rig).model_copy(update={"crop": crop}), rig)
    assert layout.views[0].rows == 720 and layout.sees(np.array([[20.0, 0], [80, 0]])).all()
    assert layout.shares_lost()["tall"] > 0.3


def test_the_default_input_has_room_for_what_the_presets_must_keep():
    for name in ("front", "nuscenes", "drs"):
        layout = layout_for(load_config(load_rig(name)), load_rig(name))
        assert max(layout.shares_lost().values()) < 0.01, layout.shares_lost()


def test_polar_refuses_a_camera_on_its_side():
    rig = Rig((replace(load_rig("front").cameras[0], roll_deg=90),))
    with pytest.raises(InputError, match="rolled by 90"):
        build_network(rig)


def test_thirteen_cameras_are_refused():
    with pytest.raises(InputError, match="at most 12 cameras"):
        build_network(random_rig(0, cameras=13))


@pytest.mark.parametrize("lift", ["polar", "ipm"])
@pytest.mark.parametrize("rig", RIGS)
def test_each_cell_is_found_at_its_own_position_and_the_layout_survives_storage(rig, lift):
    layout = layout_for(load_config(rig, lift=lift, input_size=(200, 330)), rig)
    assert Layout.from_dict(layout.to_dict()) == layout
    for sheet in layout.sheets:
        real = np.isfinite(sheet.cells.xy_m[..., 0])
        assert real.any()
        np.testing.assert_allclose(
            sheet.locate(sheet.cells.xy_m[real]), np.argwhere(real), atol=0.01
        )
        assert (sheet.cells.size_m[real] > 0).all()


@pytest.mark.parametrize("rig", ["front", "nuscenes:CAM_FRONT"])
def test_nano_keeps_half_of_the_yardsticks_polar_grid(rig):
    rig = load_rig(rig)
    rows, columns = layout_for(load_config(rig), rig).sheets[0].shape
    assert rows >= 45 and columns == 160

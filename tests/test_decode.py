import pickle

import numpy as np
import pytest
from scipy.ndimage import maximum_filter

from meteor2 import CheckFailed, InputError, load_rig
from meteor2.model.config import load_config
from meteor2.model.network import layout_for
from meteor2.runtime.box_decode import MAX_BOXES
from meteor2.runtime.decode import Decoder
from meteor2.runtime.logits import best_plane, planes_of
from meteor2.runtime.peaks import GroundCells, first_of_each, peaks
from meteor2.runtime.tensors import Tensor
from meteor2.spec.heads import BOX_TASKS, HEADS
from meteor2.spec.manifest import TensorInfo


def blank(lift, rig):
    """A decoder, and outputs that hold each head's starting bias."""
    rig = load_rig(rig)
    layout = layout_for(load_config(rig, lift=lift, input_size=(360, 640)), rig)
    shapes = {
        "image": {f".{v.name}": v.feature_shape for v in layout.views},
        "ground": {f".{s.name}": s.shape for s in layout.sheets},
        "boxes": {f".{s.name}": s.shape for s in layout.for_boxes.sheets},
        "lanes": {f".{s.name}": (2 * s.shape[0], 2 * s.shape[1]) for s in layout.sheets},
    }
    arrays = {
        head.name + place: np.full((*shape, head.channels), head.bias, np.float32)
        for head in HEADS
        if not head.extra
        for place, shape in shapes.get(
            "boxes" if head.task in BOX_TASKS else head.domain, {"": (1, 1)}
        ).items()
    }
    decoder = Decoder(layout)
    return layout, arrays, lambda *rest: decoder({n: Tensor(a) for n, a in arrays.items()}, *rest)


def put_car(arrays, sheet, xy_m, yaw_rad=0.0, velocity_mps=(0.0, 0.0), logit=3.0):
    """Encode in the cell's own frame, by complex numbers."""
    row, column = sheet.locate(np.array(xy_m)).round().astype(int)
    cells, cell = sheet.cells, (row, column)
    turn = np.exp(-1j * cells.heading_rad[cell])
    offset, velocity = complex(*(xy_m - cells.xy_m[cell])) * turn, complex(*velocity_mps) * turn
    facing = np.exp(1j * yaw_rad) * turn
    arrays[f"heat.{sheet.name}"][row, column, 0] = logit
    steps = [offset.real, offset.imag] / cells.size_m[cell]
    arrays[f"box.{sheet.name}"][cell] = [*steps, *np.log([4.5, 1.8, 1.5]), facing.imag, facing.real]
    arrays[f"forecast.{sheet.name}"][cell] = np.tile([velocity.real, velocity.imag], 18) / 10


@pytest.mark.parametrize(("lift", "rig"), [("polar", "front"), ("polar", "drs"), ("ipm", "drs")])
@pytest.mark.parametrize("xy_m", [(12.3, 4.1), (41.0, -9.5)])
def test_a_box_comes_back_in_metres(lift, rig, xy_m):
    layout, arrays, decode = blank(lift, rig)
    sheet = layout.for_boxes.sheets[layout.owners(np.array([xy_m]))[0][0]]
    put_car(arrays, sheet, xy_m, 2.5, (-4.0, 3.0))
    (box,) = decode(5.0).boxes
    assert box.label == "vehicle" and box.score == pytest.approx(0.9526, abs=1e-4)
    np.testing.assert_allclose(
        [*box.xy_m, *box.size_m, box.yaw_rad], [*xy_m, 4.5, 1.8, 1.5, 2.5], atol=1e-3
    )
    np.testing.assert_allclose(box.forecasts_m[1, -1], np.add(xy_m, [-12, 9]), atol=1e-3)


@pytest.mark.parametrize(("lift", "xy_m"), [("polar", (14.0, 7.0)), ("ipm", (25.0, 3.0))])
def test_a_car_on_two_sheets_is_one_box_and_its_neighbour_another(lift, xy_m):
    layout, arrays, decode = blank(lift, "nuscenes")
    sheets = [sheet for sheet in layout.sheets if np.isfinite(sheet.locate(np.array(xy_m))).all()]
    assert len(sheets) == 2
    for number, sheet in enumerate(sheets):
        put_car(arrays, sheet, np.add(xy_m, 0.1 * number))
    assert len(decode(5.0).boxes) == 1
    put_car(arrays, sheets[0], np.add(xy_m, (0, -2.6)))
    assert len(decode(5.0).boxes) == 2


@pytest.mark.parametrize("xy_m", [(30.0, 14.0), (40.0, 19.0)])
def test_cars_in_adjacent_lanes_on_either_side_of_a_seam_are_two(xy_m):
    layout, arrays, decode = blank("polar", "nuscenes")
    cars = np.array([xy_m, np.add(xy_m, (0, 3.5))])
    owners = layout.owners(cars)[0]
    assert owners[0] != owners[1]
    for owner, car in zip(owners, cars, strict=True):
        put_car(arrays, layout.sheets[owner], car)
    assert len(decode(5.0).boxes) == 2


def test_twins_take_the_finer_sheets_place_and_the_higher_score():
    layout, arrays, decode = blank("ipm", "nuscenes")
    put_car(arrays, layout.sheets[0], (24.0, 3.0), logit=-0.5)
    put_car(arrays, layout.sheets[1], (24.7, 3.2), logit=4.0)
    (box,) = decode(5.0).boxes
    assert box.score > 0.98 and box.xy_m == pytest.approx([24, 3], abs=1e-3)


@pytest.mark.parametrize("xy_m", [(5.0, 0.1), (1.0, 3.0), (-2.5, 0.1)])
def test_an_object_whose_feet_are_out_of_view_is_still_a_box(xy_m):
    layout, arrays, decode = blank("ipm", "nuscenes")
    assert not layout.sees(np.array([xy_m]))[0]
    put_car(arrays, layout.sheets[0], xy_m)
    assert len(decode(5.0).boxes) == 1


def test_cars_in_neighbouring_deep_cells_are_two_and_one_car_in_both_is_one():
    layout, arrays, decode = blank("polar", "front")
    (sheet,) = layout.for_boxes.sheets
    row = int(np.nanargmin(np.abs(sheet.cells.xy_m[:, 40, 0] - 45)))
    far, near = sheet.cells.xy_m[row - 1 : row + 1, 40]
    put_car(arrays, sheet, far, logit=1.0)
    put_car(arrays, sheet, near)
    assert len(decode(5.0).boxes) == 2
    arrays["box.front"][row - 1, 40, 0] = (near - far)[0] / sheet.cells.size_m[row - 1, 40, 0]
    (box,) = decode(5.0).boxes
    assert box.xy_m == pytest.approx(near, abs=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8"])
def test_a_lane_border_falls_between_cells(dtype):
    layout, arrays, decode = blank("ipm", "front")
    # The far ring's lane cells are 0.4 m wide, and this border is at none of their edges.
    y_m = layout.sheets[1].grid.subdivided(2).centres()[..., 1]
    zero = 100 * (dtype == "uint8")
    logits = np.full(arrays["lanes.far"].shape, zero - 100.0)
    logits[..., 2], logits[..., 1] = zero, zero + (50 * (1.0 - y_m)).clip(-99, 99).round()
    arrays["lanes.far"] = logits.astype(dtype)
    wanted = np.where(layout.area.centres()[50, :, 1] < 1.0, 1, 2)
    np.testing.assert_array_equal(decode(5.0).lanes.values[50], wanted)


@pytest.mark.parametrize(("lift", "rig"), [("polar", "nuscenes"), ("ipm", "front")])
def test_lanes_read_cell_by_cell_are_the_whole_maps_and_a_result_pickles(lift, rig):
    _, arrays, decode = blank(lift, rig)
    random = np.random.default_rng(0)
    for name in (name for name in arrays if name.startswith(("lanes", "depth"))):
        arrays[name] = random.integers(0, 6, arrays[name].shape, np.uint8)
    sent = pickle.loads(pickle.dumps(decode(5.0)))
    assert len(np.unique(sent.lanes.values)) == 9 and type(sent.cameras) is dict
    for shape in [(0,), (1,), (2, 3, 111), (40_000,)]:
        cells = random.integers(0, sent.lanes.values.size, shape)
        np.testing.assert_array_equal(decode(5.0).lanes.take(cells), sent.lanes.values.take(cells))
    np.testing.assert_equal(decode(5.0).maps(), sent.maps())


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "float16", "float32"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_best_class_is_numpys_with_ties_too(dtype, order):
    for shape in [(7, 11, 48), (5, 3, 1), (0, 16, 10)]:
        logits = np.random.default_rng(0).integers(-3, 3, shape).astype(dtype, order)
        np.testing.assert_array_equal(best_plane(planes_of(logits)), logits.argmax(axis=-1))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16"])
@pytest.mark.parametrize("zero_step", [0, 130, 255, 300])
def test_peaks_of_stored_values_are_those_of_the_logits(dtype, zero_step):
    """A zero point at either end puts every value above the threshold, or none."""
    random, start = np.random.default_rng(0), np.iinfo(dtype).min
    stored = (random.integers(0, 256, (3, 19, 23)) + start).astype(dtype).transpose(1, 2, 0)
    heat, shown = Tensor(stored, 0.05, start + zero_step), random.random((19, 23)) < 0.8
    before, logits = stored.copy(), np.where(shown[..., None], heat.real(), -np.inf)
    wanted = (logits == maximum_filter(logits, (3, 3, 1))) & (1 / (1 + np.exp(-logits)) > 0.3)
    *at, score = peaks(heat, 0.3, 10_000, GroundCells(shown, np.zeros((19, 23, 2)), 3))
    assert sorted(zip(*at, strict=True)) == list(zip(*np.nonzero(wanted), strict=True))
    np.testing.assert_allclose(score, np.sort(1 / (1 + np.exp(-logits[wanted])))[::-1], atol=1e-6)
    np.testing.assert_array_equal(stored, before)


def test_a_dropped_twin_drops_nothing_else():
    chain = np.abs(np.subtract.outer(np.arange(70), np.arange(70))) <= 1
    assert first_of_each(chain).tolist() == [True, False] * 35


def test_a_task_that_was_left_out_is_none():
    layout, arrays, decode = blank("polar", "front")
    put_car(arrays, layout.sheets[0], (12.0, 1.0))
    for name in [name for name in arrays if name.split(".")[0] not in ("heat", "box")]:
        del arrays[name]
    perception = decode(5.0)
    (box,) = perception.boxes
    assert (box.forecasts_m, box.stationary, perception.lanes, perception.plan) == (None,) * 4
    assert perception.maps() == {} and perception.to_dict()["image_boxes"] == {"front": None}


def test_a_rig_that_looks_only_backwards_has_no_light_and_no_plan():
    perception = blank("polar", "nuscenes:CAM_BACK")[2](5.0)
    assert (perception.light, perception.plan) == (None, None)


def test_a_plateau_is_one_box_and_a_flood_is_capped():
    _, arrays, decode = blank("ipm", "front")
    arrays["heat.near"][20:22, 60:63, 1] = 2.0
    assert [box.label for box in decode(5.0).boxes] == ["vulnerable"]
    arrays["heat.near"][::3, ::3] = 3.0
    assert len(decode(5.0).boxes) == MAX_BOXES


def test_ground_that_no_camera_sees_has_no_box_lane_or_risk():
    _, arrays, decode = blank("ipm", "front")
    arrays["heat.near"][-1, 0] = 5.0
    arrays["lanes.near"][..., 1] = 1.0
    perception = decode(5.0)
    assert perception.boxes == []
    assert perception.lanes.values[-1, 0] == 0 and perception.lanes.values[-50, 128] == 1
    assert np.isnan(perception.risk.values[-1, 0]) and perception.risk.values[0, 64] == 0.5


def test_the_plan_is_a_residual_on_constant_speed_and_a_command_picks_its_mode():
    _, arrays, decode = blank("polar", "front")
    arrays["plan"].reshape(3, 6, 2)[1] = (-2.0, 0.5)
    arrays["plan_logits"][0, 0] = (0, 0, 2, 3)
    arrays["controls"][0, 0] = (0.5, -1.0)
    arrays["light"][0, 0, 3] = 4
    perception = decode(10.0)
    plan = perception.plan
    assert plan.mode == 2 and perception.light == "red"
    np.testing.assert_allclose(plan.path_m, [[5 * k, 0] for k in range(1, 7)])
    assert (plan.steering_rad, plan.acceleration_mps2) == (0.05, -1.0) and plan.brake > 0.95
    np.testing.assert_allclose(decode(10.0, "Left").plan.path_m[-1], [21, 2.25])
    with pytest.raises(InputError, match="Did you mean 'left'"):
        decode(10.0, "lft")


@pytest.mark.parametrize("speed", [None, float("nan"), -3.0, 60.0])
def test_without_a_usable_speed_there_is_no_plan(speed):
    assert blank("polar", "front")[2](speed).plan is None


def test_an_image_box_is_in_the_cameras_own_pixels():
    layout, arrays, decode = blank("polar", "front")
    arrays["image_heat.front"][10, 20, 8] = 1.0
    arrays["image_box.front"][10, 20] = (0.5, 0, np.log(2), np.log(4))
    arrays["depth.front"][10, 20, 47] = 1.0
    camera = decode(5.0).cameras["front"]
    top = 2 * layout.views[0].top
    assert camera.boxes[0].label == "traffic_light"
    np.testing.assert_allclose(
        camera.boxes[0].corners_px, [312.5, 128.5 + top, 344.5, 192.5 + top], atol=1e-3
    )
    assert camera.range_m[10, 20] == 90 and camera.range_m[0, 0] == 1.5


def test_a_nan_output_is_never_decoded():
    _, arrays, decode = blank("polar", "front")
    arrays["plan"][0, 0, 7] = np.nan
    with pytest.raises(CheckFailed, match="plan holds a NaN"):
        decode(5.0)


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 100), ("int8", -28)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_values_survive_an_artifacts_storage_and_saturate_past_it(dtype, zero_point, layout):
    values = np.linspace(-60, 90, 30, dtype=np.float32).reshape(2, 3, 5)
    info = TensorInfo(
        "x", (1, 5, 2, 3) if layout == "NCHW" else (1, 2, 3, 5), dtype, layout, 0.5, zero_point
    )
    stored = Tensor(values).for_artifact(info)
    assert stored.shape == info.shape and stored.dtype == dtype
    np.testing.assert_allclose(
        Tensor.from_artifact(stored, info).real(), values.clip(-50, 77.5), atol=0.25
    )


@pytest.mark.parametrize("lift", ["polar", "ipm"])
def test_a_subdivided_sheet_covers_the_same_ground_in_cells_of_half_the_size(lift):
    sheet = blank(lift, "front")[0].sheets[0]
    finer = sheet.subdivided(2)
    np.testing.assert_allclose(finer.centres(), sheet.centres(2))
    xy_m = np.array([[9.0, 2.0], [21.5, -6.0]])
    np.testing.assert_allclose(finer.locate(xy_m), 2 * sheet.locate(xy_m) + 0.5)
    cell, part = (tuple(each.locate(xy_m[0]).round().astype(int)) for each in (sheet, finer))
    np.testing.assert_allclose(finer.cells.size_m[part], sheet.cells.size_m[cell] / 2, rtol=0.1)

import json
import resource
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

import meteor2
from meteor2.cli import app
from meteor2.data.video import Dashboard, VideoWriter, dashboard, paint
from meteor2.geometry.layout import Layout
from meteor2.geometry.view import views_of
from meteor2.runtime.guardrail import Guardrail
from meteor2.runtime.perception import CameraOutputs, ImageBox, Obstacle, Perception, Raster
from meteor2.spec.classes import OCCUPANCY, SEGMENTATION
from tests.recordings import write_images, write_nuscenes
from tests.traffic import AREA, agent, arc, road, scene

FRONT = meteor2.load_rig("front")
GREY = meteor2.Frame({"front": np.full((720, 1280, 3), 90, np.uint8)}, 10.0)


def layout_of(rig):
    return Layout(views_of(rig, (216, 384), True), (), AREA)


def judged(*boxes, light="none"):
    perception = scene(arc(10), boxes=boxes, lanes=road(), light=light)
    return replace(perception, verdict=Guardrail()(perception, 10.0))


def panel(picture, place):
    left, top, width, height = place
    return picture[top : top + height, left : left + width].astype(int)


def where(pixels, colour):
    """The (x, y) of each pixel of about this colour."""
    return np.argwhere(np.abs(pixels - colour).max(axis=-1) < 25)[:, ::-1]


@pytest.fixture(scope="module")
def board():
    return Dashboard(layout_of(FRONT), {})


def test_a_box_and_the_path_are_drawn_where_a_pinhole_puts_them(board):
    picture = board.draw(GREY, judged(agent(15, 3.5, size=(4, 2, 1.2))))
    camera, focal = panel(picture, dashboard.CAMERAS), 762.7 * 880 / 1280
    edges = where(camera[248:], paint.BOX_COLOURS["vehicle"]) + np.array([0, 248])
    near, far = 13 - 1.7, 17 - 1.7
    assert edges.min(axis=0) == pytest.approx(
        (440 - focal * 4.5 / near, 247 + focal * 0.3 / far), abs=3
    )
    assert edges.max(axis=0) == pytest.approx(
        (440 - focal * 2.5 / far, 247 + focal * 1.5 / near), abs=3
    )
    green = np.flatnonzero(camera[397, :, 1] > camera[397, :, 0] + 30)
    green = green[green > 335]
    assert (green.min(), green.max()) == pytest.approx((440 - 95, 440 + 95), abs=4)

    above = panel(picture, dashboard.MAP)[:460]
    box, ego = where(above, paint.BOX_COLOURS["vehicle"]), where(above[410:, 170:196], paint.INK)
    per_m = 465 / 51
    assert (
        box.mean(axis=0) == pytest.approx((183 - 3.5 * per_m, 33 * per_m), abs=4) and len(ego) > 300
    )


def test_a_veto_is_red_with_its_culprit_and_the_lit_lamp_is_the_lights(board):
    passed = board.draw(GREY, judged(agent(20, 3.5), light="green"))
    vetoed = board.draw(GREY, judged(agent(20, 0), light="red"))
    for place in (dashboard.VERDICT, dashboard.MAP, dashboard.STATE):
        assert len(where(panel(vetoed, place), paint.RED)) > 50
        red, green, _ = panel(passed, place).T
        assert (green > red + 80).sum() > 50
        assert not len(where(panel(passed, place), paint.RED))
    assert not len(where(vetoed.astype(int), paint.BOX_COLOURS["vehicle"]))


def test_depth_and_classes_land_on_their_own_part_of_the_image(board):
    view = layout_of(FRONT).views[0]
    row, column = np.rint(view.from_camera(np.array([960.0, 500.0]))[::-1] / 8).astype(int)
    range_m = np.full(view.feature_shape, 90, np.float32)
    classes = np.full(view.feature_shape, SEGMENTATION.index("sky"), np.uint8)
    range_m[row, column], classes[row, column] = 2.0, SEGMENTATION.index("line")
    picture = board.draw(
        GREY, replace(judged(), cameras={"front": CameraOutputs(range_m, classes, [])})
    )
    for place in (dashboard.DEPTH, dashboard.CLASSES):
        bright = np.argwhere(panel(picture, place)[40:].sum(axis=-1) > 450).mean(axis=0)
        assert bright + np.array([40, 0]) == pytest.approx(
            np.array([500, 960]) * 155 / 720, abs=3.5
        )


def test_obstacles_and_static_occupancy_are_drawn(board):
    voxels = np.zeros((*AREA.shape, 16), np.uint8)
    voxels[240:260, 60:80] = OCCUPANCY.index("building")
    cone = Obstacle(1.0, np.array([12.0, -3.0]))
    extra = replace(judged(), obstacles=[cone], occupancy=Raster(AREA, voxels))
    changed = (board.draw(GREY, extra) != board.draw(GREY, judged())).any(axis=-1)
    above, per_m = panel(changed, dashboard.MAP), 465 / 51
    for x, y in (cone.xy_m, (30, 11.6)):
        assert above[round((48 - x) * per_m), round(183 - y * per_m)]
    assert above.mean() < 0.02 and panel(changed, dashboard.CAMERAS)[:, 560:].any()


def test_a_warning_is_shown_and_long_words_stay_in_their_panel(board):
    plain = board.draw(GREY, judged())
    warned = Dashboard(layout_of(FRONT), {"warning": "untrained " * 40}).draw(GREY, judged())
    assert len(where(warned[:48].astype(int), paint.AMBER)) > 200
    assert np.array_equal(warned[48:], plain[48:]) and np.array_equal(
        warned[:, :120], plain[:, :120]
    )
    changed = (board.draw(GREY, judged(), ["\u9053\u8def\n\0\udcff" + "W" * 999] * 9) != plain).any(
        axis=-1
    )
    assert changed.sum() == panel(changed, dashboard.STATE)[:, :-10].sum() > 0


@pytest.mark.parametrize("count", range(1, 13))
def test_every_camera_gets_a_panel_of_its_own(count):
    first = FRONT.cameras[0].resized(160)
    cameras = [replace(first, name=f"c{n}", heading_deg=360 * n / count) for n in range(count)]
    cameras[-1] = replace(
        cameras[-1], lens="equidistant", distortion=(0, 0, 0, 0), height=120, cy=60
    )
    images = {
        c.name: np.full((c.height, c.width, 3), (n * 20, 0, 250), np.uint8)
        for n, c in enumerate(cameras)
    }
    layout = layout_of(meteor2.Rig(cameras))
    picture = Dashboard(layout, {}).draw(meteor2.Frame(images), judged(agent(0, 4), agent(-9, 0)))
    shown = panel(picture, dashboard.CAMERAS)
    reds = shown[(shown[..., 1] == 0) & (shown[..., 2] == 250), 0]
    assert (np.bincount(reds, minlength=256)[::20][:count] > 12_000).all()


def test_missing_heads_a_dropped_camera_and_wild_outputs_are_drawn(board):
    nothing = Perception(None, None, None, None, 0.0, None, {})
    assert not len(where(board.draw(meteor2.Frame({}), nothing).astype(int), paint.GREEN))
    wild = judged(agent(1.7, 0, size=(400, 400, 400)), agent(1e6, -1e7, speed=1e6))
    outputs = CameraOutputs(None, None, [ImageBox("car", 1.0, np.array([-1e9, 0, 5, 1e9]))])
    bare = replace(wild.boxes[0], forecasts_m=None, forecast_scores=None, stationary=None)
    for each in (replace(wild, cameras={"front": outputs}), judged(bare)):
        assert len(where(panel(board.draw(GREY, each), dashboard.VERDICT), paint.RED)) > 50


@pytest.mark.parametrize(("times", "rate"), [([None] * 3, 10), ([5.0, 5.501, 6.0], 2), ([0.0], 10)])
def test_the_file_is_h264_for_browsers_at_the_frames_own_rate(tmp_path, board, times, rate):
    path, perception = tmp_path / "new folder" / "a: b.MP4", judged(agent(20, 0))
    with VideoWriter(path, layout_of(FRONT), {}) as video:
        for time_s in times:
            video.write(replace(GREY, time_s=time_s), perception)
        assert not path.exists()
    data = path.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat") and list(path.parent.iterdir()) == [path]
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.name, stream.pix_fmt, stream.average_rate) == ("h264", "yuv420p", rate)
    capture = cv2.VideoCapture(str(path))
    pictures = [capture.read()[1] for _ in times]
    assert not capture.grab()
    assert np.abs(pictures[-1][..., ::-1] - board.draw(GREY, perception).astype(int)).mean() < 3


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "old.mp4"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), VideoWriter(path, layout_of(FRONT), {}) as video:
        for _ in range(3):
            video.write(GREY, judged())
        raise KeyboardInterrupt
    with (
        pytest.raises(meteor2.InputError, match="no frames"),
        VideoWriter(path, layout_of(FRONT), {}),
    ):
        pass
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_a_killed_runs_video_is_cleared_and_a_running_ones_is_not_taken(tmp_path):
    path = tmp_path / "run.mp4"
    (left := tmp_path / ".run.mp4.partial").mkdir()
    (left / "video.mp4").write_bytes(b"cut short" * 100_000)
    with VideoWriter(path, layout_of(FRONT), {}) as video:
        video.write(GREY, judged())
        with pytest.raises(meteor2.InputError, match=r"run\.mp4: another run is writing"):
            VideoWriter(path, layout_of(FRONT), {}).__enter__()
    assert list(tmp_path.iterdir()) == [path] and b"cut short" not in path.read_bytes()


@pytest.mark.parametrize("short_by", [1, 700, 20_000])
def test_a_video_that_does_not_fit_is_an_error_and_leaves_the_old_one(tmp_path, short_by):
    def film():
        with VideoWriter(tmp_path / "run.mp4", layout_of(FRONT), {}) as video:
            video.write(GREY, judged())

    film()
    old, limits = (tmp_path / "run.mp4").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(len(old) - short_by, 1), limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            film()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def run(*words):
    return CliRunner().invoke(app, ["run", *map(str, words), "--threads", "1"])


def test_run_films_each_frame_even_into_its_own_results(exported, tmp_path):
    bundle, drive = exported("onnxruntime")[0], write_nuscenes(tmp_path / "drive", FRONT)
    video = tmp_path / "out" / "films" / "run.mp4"
    for _ in range(2):
        result = run(bundle, drive, "--out", tmp_path / "out", "--video", video, "--format", "json")
        assert json.loads(result.stdout)["video"] == str(video)
    with av.open(str(video)) as container:
        pictures = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(pictures) == 3 and (tmp_path / "out" / "frames.jsonl").exists()
    assert (pictures[0][:48, 600:, 0] > 150).sum() > 200, "untrained weights are warned of"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["drive", "out"]


def test_run_refuses_a_video_that_would_lose_something(exported, tmp_path):
    bundle, images = exported("onnxruntime")[0], write_images(tmp_path / "i", FRONT.cameras[0])
    clip = tmp_path / "clip.mp4"
    assert run(bundle, images, "--video", clip).exit_code == 0
    before = clip.read_bytes()
    for words, message in [
        ((clip, "--video", clip), "the recording itself"),
        ((images, "--video", images), "the recording itself"),
        ((images, "--video", tmp_path), "is a folder"),
        ((images, "--video", images / "0.jpg"), "end its name with .mp4"),
        ((images, "--video", clip / "x.mp4"), "clip.mp4"),
        ((images, "--video", clip, "--speed", 90), "0 to 51"),
        ((images, "--video", tmp_path / "x.mp4", "--out", tmp_path / "x.mp4"), "its own name"),
    ]:
        result = run(bundle, *words)
        assert result.exit_code == 2 and message in result.stderr, result.stderr
    assert clip.read_bytes() == before and sorted(tmp_path.iterdir()) == [clip, images]

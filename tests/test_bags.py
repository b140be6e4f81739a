import os
import sqlite3
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import CompressionMode

from meteor2.data.bag_images import compressed_pixels, raw_pixels
from meteor2.data.recordings import open_for_rig, open_recording
from meteor2.data.replay import run_bundle
from meteor2.data.rig_source import load_rig
from meteor2.export.samples import recorded_samples
from meteor2.geometry.camera import rigid, turned
from meteor2.geometry.rig import Rig
from meteor2.runtime.model import load_bundle
from meteor2.spec.errors import InputError
from tests import bags
from tests.bags import write_bag
from tests.recordings import image
from tests.rigs import pitched

PAIR = Rig(tuple(each.resized(192) for each in load_rig("drs:camera1,camera3").cameras))
FRONT = Rig((load_rig("front").cameras[0].resized(320),))


def grey(number):
    return np.full((18, 32, 3), number, np.uint8)


def drive(rig, count=4, late_s=0.03, info=True, mounts=True):
    """At 10 Hz, each camera `late_s` after the one before. Logging takes longest for the first."""
    messages = [("/tf_static", 0, each) for each in bags.mounts(rig) if mounts]
    for n in range(count):
        for place, camera in enumerate(rig.cameras):
            topic, time_s = f"/sensing/camera/{camera.name}", n / 10 + place * late_s
            shot = bags.compressed(time_s, image(camera, n + 5 * place)[..., ::-1])
            messages.append((f"{topic}/image_raw/compressed", time_s + 0.25 * (not place), shot))
            messages += [(f"{topic}/camera_info", time_s, bags.camera_info(time_s, camera))] * info
    for time_s in np.arange(0.02, count / 10, 0.03):
        report = bags.speed("VelocityReport", time_s, [5 + 2 * time_s])
        messages.append(("/vehicle/status/velocity_status", time_s, report))
    return messages


@pytest.mark.parametrize(
    ("storage", "compression", "given"),
    [
        ("MCAP", None, "folder"),
        ("MCAP", CompressionMode.STORAGE, "file"),
        ("MCAP", None, "no metadata"),
        ("SQLITE3", CompressionMode.FILE, "folder"),
        ("SQLITE3", CompressionMode.MESSAGE, "folder"),
        ("SQLITE3", None, "no definitions"),
    ],
)
def test_a_bag_gives_frames_with_their_speed_and_rig(tmp_path, storage, compression, given):
    path = write_bag(tmp_path / "bag", drive(PAIR), storage, compression)
    if given == "file":
        path = path / "bag.mcap"
    elif given == "no metadata":
        (path / "metadata.yaml").unlink()
    elif given == "no definitions":
        with closing(sqlite3.connect(path / "bag.db3")) as database, database:
            database.execute("DELETE FROM message_definitions")
    recording = open_for_rig(path, PAIR, str)
    frames = list(recording)
    assert [frame.speed_mps for frame in frames] == pytest.approx([5.04, 5.2, 5.4, 5.6], abs=1e-4)
    assert frames[2].name == f"{bags.START_S}.200000000" and recording.notes == []
    for n, frame in enumerate(frames):
        for place, camera in enumerate(PAIR.cameras):
            wanted = image(camera, n + 5 * place).astype(int)
            assert np.abs(frame.images[camera.name] - wanted).mean() < 5
    assert load_rig(path).names == PAIR.names and PAIR.differences(load_rig(path)) == []
    assert load_rig(f"{path}:CAMERA3").cameras[0].position_m == pytest.approx(
        PAIR["camera3"].position_m
    )


def test_any_frames_can_be_read_and_one_with_a_dropped_image_is_left_out(tmp_path):
    messages = []
    for n in range(60):
        messages.append(("/left/image_raw", n / 10 + 0.3, bags.raw(n / 10, grey(n))))
        right = ("/right/color/image_raw", n / 10, bags.raw(n / 10 - 0.02, grey(100 + n)))
        messages += [right] * (0 if n == 7 else 2 if n == 9 else 1)
    recording = open_recording(write_bag(tmp_path / "bag", messages), ["Left", "right"])
    frames = recording.frames([0, 6, 7, 8, 8, 12, 50, 58])
    pairs = [[int(each[0, 0, 0]) for each in frame.images.values()] for frame in frames]
    assert pairs == [[n, 100 + n] for n in (0, 6, 8, 9, 9, 13, 51, 59)]
    assert "1 images repeat" in recording.notes[0] and "from right" in recording.notes[1]


def test_a_bag_from_another_rig_is_refused_as_any_recording_is(tmp_path):
    path = write_bag(tmp_path / "bag", drive(PAIR))
    with pytest.raises(InputError, match=r"camera1 looks up to 1.00 degrees away.*Mend"):
        open_for_rig(path, pitched(PAIR, 1.0), "Mend{}".format)
    with pytest.raises(InputError, match="another rig: it has no front"):
        open_for_rig(path, FRONT, str)
    zoomed = replace(FRONT.cameras[0], fx=FRONT.cameras[0].fx * 1.05)
    late = ("/sensing/camera/front/camera_info", 1, bags.camera_info(1, zoomed))
    with pytest.raises(InputError, match=r"focal length 5\.0% off"):
        open_for_rig(write_bag(tmp_path / "zoom", [*drive(FRONT), late]), FRONT, str)


def test_what_a_bag_lacks_of_its_rig_is_noted_and_the_rest_is_checked(tmp_path):
    unplaced = write_bag(tmp_path / "a", drive(FRONT, mounts=False))
    assert "no /tf_static" in open_for_rig(unplaced, pitched(FRONT, 2), str).notes[0]
    with pytest.raises(InputError, match="focal length"):
        open_for_rig(unplaced, Rig((replace(FRONT.cameras[0], fx=300, fy=300),)), str)
    with pytest.raises(InputError, match=r"no /tf_static from base_link.*rig import"):
        load_rig(unplaced)
    bare = write_bag(tmp_path / "b", drive(FRONT, info=False))
    renamed = Rig((replace(FRONT.cameras[0], name="dash"),))
    assert "no calibrated camera_info" in open_for_rig(bare, renamed, str).notes[0]
    assert next(iter(open_for_rig(bare, load_rig("front"), str, FRONT))).rig == FRONT


def test_rectified_images_take_the_projection_and_an_optical_frame_may_be_implied(tmp_path):
    camera = replace(FRONT.cameras[0], lens="equidistant", distortion=(0.01, 0, 0, 0))
    ideal = replace(FRONT.cameras[0], fx=200, fy=200)
    messages = [("/tf_static", 0, each) for each in bags.mounts(FRONT, optical=False)]
    messages.append(("/front/camera_info", 0, bags.camera_info(0, camera, rectified=ideal)))
    messages.append(("/front/image_rect_color", 0, bags.raw(0, grey(0))))
    messages.append(("/front/depth/image_raw", 0, bags.raw(0, grey(0))))
    assert Rig((ideal,)).differences(load_rig(write_bag(tmp_path / "a", messages))) == []
    messages.append(("/front/image_raw", 0, bags.raw(0, grey(0))))
    (found,) = load_rig(write_bag(tmp_path / "b", messages)).cameras
    assert (found.lens, found.fx) == ("equidistant", camera.fx)


def test_cameras_take_as_much_of_their_topic_as_tells_them_apart(tmp_path):
    topics = "/front/left/image_raw", "/rear/left/image_raw", "/cams/roof", "/usb/rgb/image_color"
    path = write_bag(tmp_path / "bag", [(each, 0, bags.raw(0, grey(0))) for each in topics])
    assert len(open_recording(path, ["front_left", "rear_left", "roof", "usb"])) == 1
    with pytest.raises(InputError, match=r"no images of left; .* front_left \(/front/left/image"):
        open_recording(path, ["left"])


@pytest.mark.parametrize(
    ("topic", "kind", "linear_mps", "frame", "wanted_mps"),
    [
        ("/localization/kinematic_state", "Odometry", (7, 0, 0), "base_link", 7),
        ("/twist", "TwistWithCovarianceStamped", (-2, 0, 0), "car/base_footprint", -2),
        ("/ins/velocity", "TwistStamped", (0, -7, 0), "ins", 7),
        ("/fix_velocity", "TwistStamped", (3, 4, 0), "gps", None),
        ("/odom", "Odometry", (3, 4, 0), "elsewhere", None),
        ("/cmd_vel", "TwistStamped", (7, 0, 0), "base_link", None),
        ("/twist", "TwistStamped", (np.nan, 0, 0), "base_link", None),
    ],
)
def test_speed_is_only_what_the_car_did_along_itself(
    tmp_path, topic, kind, linear_mps, frame, wanted_mps
):
    turned_left = rigid(turned(np.pi / 2, 0, 0))
    links = bags.transforms(("base_link", "ins", turned_left), ("base_link", "gps", np.eye(4)))
    messages = [("/tf_static", 0, links), (topic, 0, bags.speed(kind, 0, linear_mps, frame))]
    messages += [("/image_raw", time_s, bags.raw(time_s, grey(0))) for time_s in (0.05, 1)]
    fresh, stale = open_recording(write_bag(tmp_path / "bag", messages), ["front"])
    assert fresh.speed_mps == (wanted_mps and pytest.approx(wanted_mps))
    assert stale.speed_mps is None


def encoded(encoding, rgb):
    """From the encodings' own definitions; YUV is BT.601 with its limited range."""
    red, green, blue = np.moveaxis(rgb.astype(float), -1, 0)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    y, u, v = 16 + luma * 0.859, 128 + (blue - luma) * 0.496, 128 + (red - luma) * 0.627
    channels = {"r": red, "g": green, "b": blue, "a": 0 * red + 255}
    even = np.arange(rgb.shape[1]) % 2 == 0
    if encoding.startswith("bayer"):
        pixels = 0 * red
        for place, letter in enumerate(encoding[6:10]):
            pixels[place // 2 :: 2, place % 2 :: 2] = channels[letter][::2, ::2]
    elif encoding.startswith("nv"):
        pixels = np.concatenate([y, np.where(even == (encoding == "nv12"), u, v)[::2]])
    elif encoding.startswith("yuv"):
        pixels = np.stack([np.where(even, u, v), y][:: -1 if "yuy2" in encoding else 1], axis=-1)
    else:
        pixels = np.stack([channels[letter] for letter in encoding[:-1]], axis=-1)
    return pixels.round().astype(np.uint8)


ORANGE = np.full((18, 32, 3), (220, 120, 30), np.uint8)


@pytest.mark.parametrize(
    "encoding",
    [
        *("rgb8", "bgr8", "rgba8", "bgra8", "yuv422", "yuv422_yuy2", "nv12", "nv21"),
        *("bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg8"),
    ],
)
def test_raw_images_become_rgb(encoding):
    found = raw_pixels(bags.raw(0, encoded(encoding, ORANGE), encoding, padding=6, height=18), "a")
    assert found.shape == ORANGE.shape and np.abs(found - ORANGE.astype(int)).max() <= 2


@pytest.mark.parametrize(
    ("form", "stored"),
    [
        ("png", "bgr8"),
        ("rgb8; png compressed bgr8", "bgr8"),
        ("rgb8; png compressed rgb8", "rgb8"),
        ("bayer_grbg8; png compressed mono8", "bayer_grbg8"),
    ],
)
def test_compressed_images_become_rgb(form, stored):
    message = bags.compressed(0, encoded(stored, ORANGE), form, ".png")
    assert (compressed_pixels(message, "a") == ORANGE).all()


def cut(message):
    return replace(message, data=message.data[: len(message.data) // 2])


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([bags.raw(0, grey(0), "mono16")], r"/a/image_raw at \d+\.0+ s: the encoding 'mono16'"),
        ([cut(bags.raw(0, grey(0)))], "are no 32 x 18 image"),
        ([cut(bags.compressed(0, cv2.randu(grey(0), 0, 255)))], "s: the image is corrupt"),
        ([bags.compressed(0, grey(0), "h264")], "'h264' is video"),
        ([bags.raw(time_s, grey(0)) for time_s in (0, 5, 1)], "clock of /a/image_raw jumps back"),
        ([bags.raw(30, grey(0))], r"30\.000 s away\. Are the cameras on one clock"),
    ],
)
def test_bad_images_and_clocks_are_named(tmp_path, messages, cause):
    logged = [("/a/image_raw", n, each) for n, each in enumerate(messages)]
    path = write_bag(tmp_path / "bag", [*logged, ("/b/image_raw", 0, bags.raw(0, grey(0)))])
    with pytest.raises(InputError, match=cause):
        list(open_recording(path, ["a", "b"]))


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_bag_that_is_cut_short_or_has_no_camera_is_named(tmp_path, storage):
    path = write_bag(tmp_path / "bag", drive(FRONT), storage)
    (file,) = path.glob("bag.*")
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(InputError, match="bag: the bag cannot be read"):
        list(open_recording(path, ["front"]))
    blind = write_bag(tmp_path / "blind", drive(FRONT)[-2:], storage)
    with pytest.raises(InputError, match="no images of front; its cameras are: none"):
        open_recording(blind, ["front"])


def test_run_and_export_take_a_bag_of_a_rescaled_camera(exported, tmp_path):
    bundle, path = exported("onnxruntime")[0], write_bag(tmp_path / "bag", drive(FRONT, 16))
    results = run_bundle(bundle, path)["results"]
    assert len(results) == 16 and all(each["plan"] for each in results)
    assert len(recorded_samples(load_bundle(bundle).layout, 30.0, path).calibration) > 1


def test_image_procs_colour_topic_wins_over_its_grey_one(tmp_path):
    for grey_name, name in (("image_rect", "image_rect_color"), ("image_mono", "image_color")):
        messages = [(f"/a/{n}", 0, bags.raw(0, grey(len(n)))) for n in (grey_name, name)]
        (frame,) = open_recording(write_bag(tmp_path / name, messages), ["a"])
        assert (frame.images["a"] == len(name)).all()


def test_a_stereo_camera_is_not_put_in_the_place_of_its_twin(tmp_path):
    left, right = (bags.camera_info(0, FRONT.front) for _ in range(2))
    right.p[3] = -0.3 * FRONT.front.fx
    messages = [("/tf_static", 0, each) for each in bags.mounts(FRONT)]
    for name, info in {"left": left, "right": right}.items():
        messages.append((f"/{name}/camera_info", 0, info))
        messages.append((f"/{name}/image_rect", 0, bags.raw(0, grey(0))))
    path = write_bag(tmp_path / "bag", messages)
    assert load_rig(f"{path}:left").front.position_m == pytest.approx(FRONT.front.position_m)
    with pytest.raises(InputError, match=r"other stereo camera's frame.*'right'"):
        load_rig(path)


def test_a_ros_1_bag_is_named(tmp_path):
    (tmp_path / "old.bag").write_text("#ROSBAG V2.0")
    with pytest.raises(InputError, match="rosbags-convert"):
        open_recording(tmp_path / "old.bag", ["front"])

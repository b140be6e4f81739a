import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from meteor2 import InputError, Rig, load_rig, open_recording
from meteor2.data.calibration.importer import import_rig
from meteor2.data.recordings import open_for_rig
from meteor2.runtime.frames import read_image
from tests.drives import Drive
from tests.recordings import image, write_images, write_nuscenes
from tests.rigs import pitched

FRONT = load_rig("front")
CAMERA = FRONT.cameras[0]


@pytest.mark.parametrize("tables", ["v1.0-trainval", "annotation"])
def test_frames_come_in_order_with_their_speed_and_rig(tmp_path, tables):
    rig = load_rig("drs:camera1,camera3")
    recording = open_recording(write_nuscenes(tmp_path, rig, 4, tables), ["CAMERA3", "camera1"])
    frames = list(recording)
    assert [frame.name for frame in frames] == ["s0", "s1", "s2", "s3"]
    assert [frame.speed_mps for frame in frames[1:3]] == pytest.approx([6, 7])
    assert np.abs(frames[2].images["CAMERA3"].astype(int) - image(rig["camera3"], 2)).mean() < 2
    assert [rig.differences(each) for each in recording.rigs()] == [[]]


def test_reversing_has_a_negative_speed_and_a_lone_frame_none(tmp_path):
    backwards = write_nuscenes(tmp_path / "a", FRONT, distance_m=lambda t: -2 * t)
    assert next(iter(open_recording(backwards, ["front"]))).speed_mps == pytest.approx(-2)
    lone = write_nuscenes(tmp_path / "b", FRONT, count=1)
    assert next(iter(open_recording(lone, ["front"]))).speed_mps is None


def test_the_real_scene_is_the_nuscenes_presets_vehicle(shared_data):
    recording = open_for_rig(shared_data / "nuscenes", load_rig("nuscenes"), str)
    assert len(recording) == 40
    assert next(iter(recording)).speed_mps == pytest.approx(6.3, abs=0.2)
    with pytest.raises(InputError, match="another rig"):
        open_for_rig(shared_data / "t4_real_frame", load_rig("nuscenes:CAM_FRONT"), str)


def test_a_recording_from_another_rig_is_refused_past_the_tolerance(tmp_path):
    path = write_nuscenes(tmp_path, FRONT)
    assert len(open_for_rig(path, pitched(FRONT, 0.1), str)) == 3
    with pytest.raises(InputError, match=r"front looks up to 1.00 degrees away.*Mend"):
        open_for_rig(path, pitched(FRONT, 1.0), "Mend{}".format)
    with pytest.raises(InputError, match=r"has no CAM_FRONT.*Mend"):
        open_for_rig(path, load_rig("nuscenes:CAM_FRONT"), "Mend{}".format)


@pytest.mark.parametrize(
    ("table", "spoil", "message"),
    [
        ("sample_data", lambda text: text[:-20], "not valid JSON"),
        ("sample_data", lambda text: text.replace('"is_key_frame"', '"key"'), "is_key_frame"),
        ("calibrated_sensor", lambda text: "[]", "lack the field or token 'front'"),
        ("ego_pose", lambda text: "{}", "list of records"),
        ("sample_data", lambda text: text.replace(".jpg", ".gone"), "0.gone: No such file"),
    ],
)
def test_broken_tables_are_named(tmp_path, table, spoil, message):
    path = write_nuscenes(tmp_path, FRONT) / "v1.0-test" / f"{table}.json"
    path.write_text(spoil(path.read_text()))
    with pytest.raises(InputError, match=message):
        list(open_recording(tmp_path, ["front"]))


def test_tables_with_a_bom_and_no_poses_still_give_frames(tmp_path):
    tables = write_nuscenes(tmp_path, FRONT) / "v1.0-test"
    (tables / "ego_pose.json").unlink()
    rows = json.loads((tables / "sample.json").read_text())
    (tables / "sample.json").write_text(json.dumps(rows, indent=1), "utf-8-sig", newline="\r\n")
    assert [frame.speed_mps for frame in open_recording(tmp_path, ["front"])] == [None] * 3


def test_a_folder_is_read_as_people_count_whatever_else_lies_in_it(tmp_path):
    for name in ("f10.JPG", "f2.png", "F1.jpeg"):
        cv2.imwrite(str(tmp_path / name), np.full((20, 30, 3), (0, 0, 255), np.uint8))
    (tmp_path / "._f2.png").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("drive 1")
    frames = list(open_recording(tmp_path, ["front"]))
    assert [frame.name for frame in frames] == ["F1.jpeg", "f2.png", "f10.JPG"]
    assert frames[1].images["front"][0, 0].tolist() == [255, 0, 0]


def test_several_cameras_need_a_subfolder_each_of_equal_length(tmp_path):
    write_images(tmp_path / "Left", CAMERA, 2)
    with pytest.raises(InputError, match="no images of right"):
        open_recording(tmp_path, ["left", "right"])
    write_images(tmp_path / "right", CAMERA, 3)
    with pytest.raises(InputError, match="left 2, right 3"):
        open_recording(tmp_path, ["left", "right"])
    (tmp_path / "right" / "2.jpg").unlink()
    assert len(list(open_recording(tmp_path, ["left", "right"]))) == 2


@pytest.mark.parametrize("keep", [0, 0.01, 0.6])
def test_a_corrupt_image_is_named(tmp_path, keep):
    path = write_images(tmp_path / "f", CAMERA) / "1.jpg"
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(InputError, match=r"1\.jpg: the image is corrupt"):
        list(open_recording(path.parent, ["front"]))


def test_a_video_gives_the_frames_asked_for(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for index in range(8):
        writer.write(np.full((48, 64, 3), (0, 0, 30 * index), np.uint8))
    writer.release()
    recording = open_recording(tmp_path / "v.avi", ["front"])
    frames = list(recording.frames([2, 3, 7]))
    assert len(recording) == 8
    assert [f.images["front"][0, 0, 0] for f in frames] == pytest.approx([60, 90, 210], abs=4)
    assert [frame.time_s for frame in frames] == pytest.approx([0.2, 0.3, 0.7])
    (tmp_path / "text.mp4").write_text("not a video")
    with pytest.raises(InputError, match="not a video"):
        open_recording(tmp_path / "text.mp4", ["front"])


def test_a_video_that_is_cut_short_is_refused(tmp_path):
    path = tmp_path / "v.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (1280, 720))
    for index in range(10):
        writer.write(image(CAMERA, index))
    writer.release()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        open_recording(path, ["front"])


def test_damage_inside_a_jpeg_and_sixteen_bits_are_refused(tmp_path, capfd):
    path = write_images(tmp_path / "f", CAMERA, 1) / "0.jpg"
    data = path.read_bytes()
    path.write_bytes(data[:20_000] + bytes(20_000) + data[40_000:])
    with pytest.raises(InputError, match="corrupt"):
        read_image(path)
    assert capfd.readouterr().err == ""
    cv2.imwrite(str(tmp_path / "raw.png"), np.full((20, 20, 3), 4000, np.uint16))
    with pytest.raises(InputError, match="8 bits"):
        read_image(tmp_path / "raw.png")


def test_timestamps_sort_as_numbers_a_subfolder_wins_and_a_lost_frame_is_noticed(tmp_path):
    for name in ("preview", "a/100.1", "a/100.05", "a/100.2", "b/100.1", "b/100.15", "b/100.2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(f"{tmp_path / name}.png", np.zeros((20, 20, 3), np.uint8))
    assert [f.name for f in open_recording(tmp_path, ["a"])] == [
        "100.05.png",
        "100.1.png",
        "100.2.png",
    ]
    with pytest.raises(InputError, match=r"has the frame 100\.05"):
        open_recording(tmp_path, ["a", "b"])


def test_a_partial_copy_gives_the_frames_that_it_has_and_says_so(tmp_path):
    (write_nuscenes(tmp_path, FRONT) / "samples" / "front" / "1.jpg").unlink()
    recording = open_recording(tmp_path, ["front"])
    assert [frame.name for frame in recording] == [
        "s0",
        "s2",
    ] and "1 key frames" in recording.notes[0]


def test_a_recording_of_two_vehicles_calibrates_on_one_and_runs_on_neither(tmp_path):
    tables = write_nuscenes(tmp_path, FRONT) / "v1.0-test"
    shots, (row,) = (
        json.loads((tables / f"{n}.json").read_text()) for n in ("sample_data", "calibrated_sensor")
    )
    shots[0]["calibrated_sensor_token"] = "other"
    (tables / "sample_data.json").write_text(json.dumps(shots))
    other = row | {"token": "other", "translation": [1.2, 0, 1.5]}
    (tables / "calibrated_sensor.json").write_text(json.dumps([row, other]))
    assert len(open_for_rig(tmp_path, FRONT, str, pick=True)) == 2
    with pytest.raises(InputError, match=r"sits 0\.50 m away"):
        open_for_rig(tmp_path, FRONT, str)
    assert "overrules" in open_for_rig(tmp_path, FRONT, str, stated=FRONT).notes[0]


@pytest.mark.parametrize("distortion", [(-0.04, 0.01, 0.0, 0.001), (0.0,) * 4])
def test_four_coefficients_are_no_guess_at_a_lens(tmp_path, distortion):
    fisheye = Rig((replace(CAMERA, lens="equidistant", distortion=distortion),))
    write_nuscenes(tmp_path, fisheye)
    with pytest.raises(InputError, match="fit two lens models"):
        load_rig(tmp_path)
    assert len(open_for_rig(tmp_path, fisheye, str)) == 3
    assert import_rig(tmp_path, lens="equidistant").rig.cameras[0].lens == "equidistant"


def test_a_folder_of_scenes_is_one_recording(tmp_path):
    for name, count, rig in (("a", 2, FRONT), ("b/0", 3, pitched(FRONT, 1.0)), ("c", 4, FRONT)):
        write_nuscenes(tmp_path / name, rig, count, "annotation")
    recording = open_recording(tmp_path, ["front"])
    assert [frame.name for frame in recording.frames([1, 2, 4, 8])] == ["s1", "s0", "s2", "s3"]
    with pytest.raises(InputError, match="more than one calibration"):
        load_rig(tmp_path)
    picked = open_for_rig(tmp_path, FRONT, str, pick=True)
    assert len(picked) == 6 and picked.notes[0].startswith("3 frames are from another")
    shutil.rmtree(tmp_path / "b")
    assert load_rig(tmp_path).differences(FRONT) == []


def test_frames_of_a_rescaled_copy_of_the_rig_say_their_scale(tmp_path):
    half = Rig((FRONT.cameras[0].resized(FRONT.cameras[0].width // 2),))
    recorded = write_nuscenes(tmp_path / "a", half)
    bare = write_images(tmp_path / "b", half.cameras[0])
    for path, stated in ((recorded, None), (recorded, FRONT), (bare, half)):
        frame = next(iter(open_for_rig(path, FRONT, str, stated)))
        assert frame.rig["front"].width == frame.images["front"].shape[1] == half["front"].width
    assert next(iter(open_for_rig(bare, FRONT, str))).rig is None


def test_frames_at_a_jump_of_the_localiser_have_no_speed(tmp_path):
    drive = Drive(tmp_path, lambda t: (10 * t + 3 * (t > 1.02), 0, 0), count=7)
    recording = open_recording(drive.write(), ["front"])
    recording.want(["history"])
    frames = list(recording)
    assert [frame.speed_mps for frame in frames[::2]] == pytest.approx([10, None, 10, 10])
    assert frames[4].history_m is None and "the poses jump" in recording.notes[0]


def test_scenes_that_overlap_in_time_stay_whole_and_a_lost_record_is_counted(tmp_path):
    drive = Drive(tmp_path, count=5)
    for row in drive.rows["sample"][1::2]:
        row["scene_token"] = "other"
    del drive.rows["sample_data"][4]
    recording = open_recording(drive.write(), ["front"])
    assert [frame.name for frame in recording] == ["s0", "s2", "s1", "s3"]
    assert recording.notes == ["1 samples lack a camera's key frame, and were left out"]

"""Rig files, `--rig` and the comparison of two rigs."""

import tomllib
from dataclasses import replace

import cv2
import numpy as np
import pytest

from meteor2.data.rig_file import rig_to_toml
from meteor2.data.rig_source import load_rig
from meteor2.geometry.rig import Rig
from meteor2.spec.errors import InputError
from tests.calibration_files import optical, write

FRONT = load_rig("front")


@pytest.mark.parametrize("preset", ["front", "nuscenes", "drs"])
def test_a_rig_survives_its_file_and_its_list(tmp_path, preset):
    rig = load_rig(preset)
    text = rig_to_toml(rig)
    assert "allow_unusual" not in text
    assert load_rig(write(tmp_path / "rig.toml", text)) == rig
    assert load_rig(write(tmp_path / "windows.TOML", "\ufeff" + text.replace("\n", "\r\n"))) == rig
    assert Rig.from_list(rig.to_list()) == rig


FORMAT_1 = """
format = 1
allow_unusual = true

[[camera]]
name = "nose"
width = 1000
height = 600
fx = 500
fy = 400.0
cx = 560.0
cy = 340.0
position_m = [2, 0, 1.5]
heading_deg = 0
pitch_down_deg = 0

[[camera]]
name = "Left-2"
width = 1000
height = 600
fx = 500.0
fy = 510.0
cx = 490.0
cy = 310.0
position_m = [1.0, 0.8, 1.2]
heading_deg = 80.0
pitch_down_deg = 20.0
roll_deg = 5.0
lens = "plumb_bob"
distortion = [-0.2, 0.05, 0.001, -0.002, 0.01]
"""


def test_format_1_keeps_its_meaning(tmp_path):
    """Users keep these files. Never change this sample to suit the code."""
    rig = load_rig(write(tmp_path / "rig.toml", FORMAT_1))
    nose, left = rig.cameras
    assert (rig.names, left.width, left.height) == (("nose", "Left-2"), 1000, 600)
    assert nose.project(np.array([12.0, 1, 0])) == pytest.approx((510, 400))
    point_m, pose = np.array([3.0, 6, 0]), optical(1.0, 0.8, 1.2, 80, 20, 5)
    matrix = np.array([[500.0, 0, 490], [0, 510, 310], [0, 0, 1]])
    ray, lens = (point_m - pose[:3, 3]) @ pose[:3, :3], np.array([-0.2, 0.05, 0.001, -0.002, 0.01])
    wanted, _ = cv2.projectPoints(ray[None], np.zeros(3), np.zeros(3), matrix, lens)
    assert left.project(point_m) == pytest.approx(wanted.ravel())
    assert load_rig(write(tmp_path / "bare.toml", FORMAT_1.replace("format = 1", ""))) == rig
    written, sample = tomllib.loads(rig_to_toml(rig)), tomllib.loads(FORMAT_1)
    assert written | {"camera": written["camera"][1]} == sample | {"camera": sample["camera"][1]}


def test_cameras_are_picked_in_order_whatever_the_case(tmp_path):
    assert load_rig("NuScenes:cam_back, CAM_FRONT").names == ("CAM_BACK", "CAM_FRONT")
    path = write(tmp_path / "a:b.toml", rig_to_toml(load_rig("drs")))
    assert (len(load_rig(path).names), load_rig(f"{path}:camera5").names) == (8, ("camera5",))


def test_front_and_surround():
    assert load_rig("drs").front.name == "camera1"
    assert not load_rig("drs:camera0").is_surround
    assert load_rig("drs:camera5").is_surround


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nuscene", "Did you mean 'nuscenes'"),
        ("drs:camera9", "unknown camera 'camera9'"),
        ("drs:camera1,camera1", "two cameras are named 'camera1'"),
        ("absent.toml", "absent.toml: No such file"),
        ("camera.yaml", "rig import camera.yaml"),
        (".", "carries no rig"),
    ],
)
def test_a_bad_source(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "camera.yaml", "a: 1")
    with pytest.raises(InputError, match=message):
        load_rig(source)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1.7, 0.0, 1.5]", "[1700, 0, 1500]", "camera 'front'.*millimetres"),
        ("[1.7, 0.0, 1.5]", "[0, 1.5, -1.7]", "camera 'front'.*inverted"),
        ("pitch_down_deg = 0.0", "pitch_down_deg = -40", "camera 'front'.*no ground"),
        ("heading_deg = 0.0", "heading_deg = 3.1416", "camera 'front'.*radians for degrees"),
        ("heading_deg", "yaw", "camera 'front'.*yaw: unknown key"),
        ("fx = 762.7", "fx = nan", "camera 'front'.*fx.*finite"),
        ("fx = 762.7", "fx = 3.6", "camera 'front'.*in pixels"),
        ("1280\nheight = 720", "1600\nheight = 900", "camera 'front'.*another image size"),
        ('"pinhole"', '"ds"', "camera 'front'.*'ds' is not supported"),
        ('"front"', '"../front"', "letters, digits"),
        ("format = 1", "format = 2\nlidars = []", "format 2 needs a newer meteor2"),
        ("format = 1", "format = true", "write `format = 1`"),
        ("heading_deg = 0.0", "heading_deg = true", "heading_deg: .*valid number"),
        ("pitch_down_deg = 0.0", "pitch_down_deg = 175", "within 90 degrees"),
        ("fx = 762.7", "fx = 762,7", "not valid TOML.*'fx = 762,7'"),
    ],
)
def test_a_mistyped_file(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"rig.toml: .*{message}"):
        load_rig(write(tmp_path / "rig.toml", rig_to_toml(FRONT).replace(old, new)))


@pytest.mark.parametrize("preset", ["nuscenes", "drs"])
def test_a_surround_rig_typed_in_radians(tmp_path, preset):
    keys = ("heading_deg", "pitch_down_deg", "roll_deg")
    cameras = load_rig(preset).to_list()
    rig = Rig.from_list(c | {key: np.radians(c[key]) for key in keys} for c in cameras)
    text = rig_to_toml(rig)
    assert load_rig(write(tmp_path / "vouched.toml", text)) == rig
    with pytest.raises(InputError, match=r"radians for degrees.*allow_unusual"):
        load_rig(write(tmp_path / "rig.toml", text.replace("allow_unusual = true", "")))


def test_forward_cameras_a_degree_or_two_apart_are_not_taken_for_radians():
    cameras = (
        replace(
            FRONT.front, name=f"c{side}", position_m=(1.7, 0.3 * side, 1.5), heading_deg=2 * side
        )
        for side in (-1, 0, 1)
    )
    assert "allow_unusual" not in rig_to_toml(Rig(tuple(cameras)))


@pytest.mark.parametrize(
    ("within", "beyond", "message"),
    [
        ({"heading_deg": 0.19}, {"heading_deg": 0.21}, "0.21 degrees"),
        ({"heading_deg": 360}, {"heading_deg": 180}, "degrees"),
        ({"pitch_down_deg": -0.19}, {"pitch_down_deg": -0.21}, "0.21 degrees"),
        ({"roll_deg": 0.2}, {"roll_deg": 0.5}, "degrees"),
        ({"position_m": (1.7, 0.04, 1.5)}, {"position_m": (1.7, 0, 1.56)}, "0.06 m"),
        ({"fx": 765}, {"fx": 780}, "focal length 2.3%"),
        ({"cy": 361.5}, {"cy": 363.5}, "degrees"),
        ({"name": "FRONT"}, {"name": "nose"}, "missing"),
        ({}, {"width": 1282}, "1282 x 720"),
        (
            {"lens": "plumb_bob", "distortion": (0.001, 0, 0, 0)},
            {"lens": "plumb_bob", "distortion": (-0.1, 0, 0, 0)},
            "degrees",
        ),
    ],
)
def test_tolerances(within, beyond, message):
    assert FRONT.differences(Rig((replace(FRONT.front, **within),))) == []
    [difference] = FRONT.differences(Rig((replace(FRONT.front, **beyond),)))
    assert difference.startswith("front ")
    assert message in difference


def test_the_other_rig_may_have_more_cameras():
    one, six = load_rig("nuscenes:CAM_FRONT"), load_rig("nuscenes")
    assert (len(one.differences(six)), len(six.differences(one))) == (0, 5)

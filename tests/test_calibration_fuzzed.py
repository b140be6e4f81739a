"""Rig files, presets and calibration files on seeded damage."""

import tomllib

import numpy as np
import pytest
import yaml

from meteor2.data.calibration.importer import import_rig
from meteor2.data.rig_file import rig_to_toml
from meteor2.data.rig_source import load_rig
from meteor2.model.config import default_rig, extras_named, load_config
from tests import calibration_files as files
from tests import mutations
from tests.misreads import ROUNDS, SEED, misread, unexplained

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_rig_files(tmp_path):
    path, text = tmp_path / "rig.toml", rig_to_toml(load_rig("drs:camera1,camera3"))

    def write(damaged):
        path.write_text(mutations.as_toml(damaged))

    changes = misread(tomllib.loads(text), write, lambda: load_rig(path), 2 * ROUNDS)
    assert not unexplained(changes, r"^camera\.\d(\.roll_deg)? removed")


def test_presets(tmp_path):
    path, rig = tmp_path / "mine.toml", load_rig("drs")
    document = load_config(rig, "meteor").model_dump(mode="json") | {"rig": "drs"}
    document |= {"extends": "ipm", "surround": {"rings": document["rings"]}}

    def read():
        return default_rig(path), extras_named(path), load_config(rig, path)

    changes = misread(document, lambda d: path.write_text(mutations.as_toml(d)), read, 3 * ROUNDS)
    assert not unexplained(changes, r"removed$|(heads|inputs|rings) = \[\]$")


CALIBRATIONS = {
    "autoware": (files.autoware, {}),
    "tables": (lambda folder: files.tables(folder, shots=True), {}),
    "kalibr": (
        lambda folder: files.write(folder / "chain.yaml", files.camchain()),
        {"poses": {"imu": files.IMU_POSE}},
    ),
    "opencv": (
        lambda folder: files.file_storage(
            folder / "front.json", K=files.K, D=files.D, size=[1280.0, 720.0]
        ),
        {"poses": {"front": files.POSES["front"]}},
    ),
}
# Lenses take four or five coefficients, and cameras may come and go.
MEANT = {
    "autoware": r"distortion_coefficients = \[\]$",
    "tables": r"distortion( removed| = (None|\[\]))|sample_data\.json\.\d( removed|\.is_key_frame)"
    r"|sensor\.json\.\d removed",
    "kalibr": r"coeffs\.\d twice|cam\d (removed|= )",
    "opencv": r"^$",
}


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_calibration_files(tmp_path, name):
    make, options = CALIBRATIONS[name]
    make(tmp_path)
    paths = (path for path in sorted(tmp_path.rglob("*")) if path.is_file())
    document = {str(path.relative_to(tmp_path)): yaml.safe_load(path.read_text()) for path in paths}
    written = dict.fromkeys(document)

    def write(damaged):
        for file in document:
            if repr(content := damaged.get(file, {})) != written[file]:
                files.write(tmp_path / file, content)
                written[file] = repr(content)

    def read():
        # To the last digit, a pose depends on which of two agreeing routes gave it.
        cameras = import_rig(tmp_path, **options).rig.cameras
        return {c.name: (c.project(np.array([5.0, 4, 0])).round(2), c.width) for c in cameras}

    assert not unexplained(misread(document, write, read), MEANT[name])


@pytest.mark.parametrize("name", ["kitti", "front.xml", "front.yml"])
def test_calibration_text(tmp_path, name):
    options = {"rectified": True, "origin_height_m": 0.9}
    if name == "kitti":
        path = files.kitti_raw(tmp_path) / "calib_cam_to_cam.txt"
    else:
        path = files.file_storage(tmp_path / name, K=files.K, size=[1280.0, 720.0], D=files.D)
        options = CALIBRATIONS["opencv"][1]
    wanted = import_rig(tmp_path, **options).rig
    for what, damaged in mutations.of_bytes(path.read_bytes(), ROUNDS, SEED):
        path.write_bytes(damaged)
        result = mutations.outcome(what, lambda: import_rig(tmp_path, **options).rig)
        assert result in (None, wanted) or what.startswith("byte"), what

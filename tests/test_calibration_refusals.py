"""What import asks for, and what it refuses."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from meteor2.data.calibration import sources
from meteor2.data.calibration.importer import import_rig
from meteor2.data.files import MAX_TYPED_BYTES
from meteor2.data.rig_source import load_rig
from meteor2.spec.errors import InputError
from tests import calibration_files as files
from tests.calibration_files import POSES, SIZE, D, K, camera_info, write

FRONT = {"front": POSES["front"]}


def refused(pattern, *args, **options):
    with pytest.raises(InputError, match=pattern):
        import_rig(*args, **options)


def test_all_that_is_missing_is_asked_for_at_once(tmp_path):
    path = files.file_storage(tmp_path / "front.yml", K=K, D=D[:4])
    refused("front: .*--image-size.*front: .*--lens equidistant.*front: .*--pose", path)


def test_each_gap_names_its_option(tmp_path):
    kitti = files.kitti_raw(tmp_path / "kitti")
    refused("--rectified.*--unrectified", kitti)
    refused("image_02: .*--origin-height", kitti, rectified=True)
    refused("image_2: .*--image-size", write(tmp_path / "0.txt", files.kitti_object()))
    refused("cam0, cam1: .*'imu'.*--pose", write(tmp_path / "chain.yaml", files.camchain()))
    refused("--image-size", files.tables(tmp_path / "tables"))
    refused("front: .*--lens pinhole", files.file_storage(tmp_path / "front.yml", K=K))
    four = files.tables(tmp_path / "t4", change=lambda row: row | {"camera_distortion": D[:4]})
    refused("front, left: .*--lens", four, image_size=SIZE)
    chain = files.autoware(tmp_path / "chain")
    (chain / "left" / "camera_info.yaml").unlink()
    refused("left: no intrinsics.*--intrinsics.*--camera", chain)
    (chain / "sensors_calibration.yaml").unlink()
    refused("starts at 'kit'.*--pose", chain)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pose: pose | {"yaw": 72.0}, "left/camera_link.*yaw is 72.*degrees for radians"),
        (lambda pose: pose | {"y": 700.0}, "left/camera_link.*millimetres"),
        (lambda pose: pose | {"y": 12.0}, "camera 'left'.*centimetres"),
        (lambda pose: pose | {"z": float("nan")}, "left/camera_link.*z holds .nan"),
        (lambda pose: pose | {"z": "0,4"}, "left/camera_link.*'0,4', which is not a number"),
        (lambda pose: pose | {"roll": None}, "left/camera_link.*roll is missing"),
        (lambda pose: pose | {"pitch": -1.0}, "camera 'left'.*sees no ground.*kit_calibration"),
        (lambda pose: pose | {"pitch": 1.5}, "camera 'left'.*degrees down; degrees for radians"),
        (lambda pose: pose | {"roll": -1.57}, "camera 'left'.*on its side.*--allow-unusual"),
    ],
)
def test_a_bad_pose_names_its_camera(tmp_path, change, message):
    refused(message, files.autoware(tmp_path, change=change))


def test_an_inverted_link_is_named(tmp_path):
    files.autoware(tmp_path, kit=np.linalg.inv(files.KIT))
    refused(
        "camera 'front'.*'base_link' and 'kit' in .*sensors_calibration.yaml inverted", tmp_path
    )


def test_an_inverted_baseline_contradicts_the_imu_poses(tmp_path):
    chain = files.camchain()
    chain["cam1"]["T_cn_cnm1"] = np.linalg.inv(chain["cam1"]["T_cn_cnm1"]).tolist()
    path = write(tmp_path / "chain.yaml", chain)
    refused("'cam.' is placed twice.*inverted", path, poses={"imu": files.IMU_POSE})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pose: pose @ np.diag([1.1, 1, 1, 1]), "scales, shears or mirrors"),
        (lambda pose: pose @ np.diag([-1, 1, 1, 1]), "scales, shears or mirrors"),
        (lambda pose: pose @ np.diag([0, 0, 0, 1]), "scales, shears or mirrors"),
        (lambda pose: pose.T, "transposed"),
        (lambda pose: pose[:3], "12 numbers, not 16"),
    ],
)
def test_a_matrix_that_is_no_pose(tmp_path, change, message):
    chain = files.camchain()
    chain["cam1"]["T_cam_imu"] = change(np.array(chain["cam1"]["T_cam_imu"])).tolist()
    refused(f"camera 'cam1': T_cam_imu.*{message}", write(tmp_path / "chain.yaml", chain))


def inverted(row):
    rotation = Rotation.from_quat(row["rotation"], scalar_first=True).inv()
    return row | {
        "rotation": rotation.as_quat(scalar_first=True).tolist(),
        "translation": (-rotation.apply(row["translation"])).tolist(),
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (inverted, "inverted"),
        (lambda row: row | {"rotation": [1, 1, 0, 0]}, "no unit quaternion"),
        (lambda row: row | {"rotation": np.roll(row["rotation"], -1).tolist()}, "axes"),
        (lambda row: row | {"translation": [1800, 100, 1400]}, "millimetres"),
        (lambda row: row | {"camera_intrinsic": K.T.tolist()}, "transposed"),
        (lambda row: row | {"camera_intrinsic": []}, "0 numbers, not 9"),
    ],
)
def test_a_bad_record_names_its_camera(tmp_path, change, message):
    refused(f"camera '(front|left)'.*{message}", files.tables(tmp_path, change=change, shots=True))


def test_tables_in_no_order_are_not_guessed_at(tmp_path):
    path = files.tables(tmp_path, lifts_m=(0.0, 0.2)) / "calibrated_sensor.json"
    write(path, sorted(json.loads(path.read_text()), key=lambda row: row["sensor_token"]))
    refused("which vehicle.*sample_data.json", tmp_path, vehicle=1, image_size=SIZE)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (camera_info(size=(640, 360)), "another image size"),
        (camera_info(size=(1600, 900)), "about 1285 x 710.*another image size"),
        (camera_info(size=(720, 1280)), "another image size"),
        (camera_info(k=K.T), "transposed"),
        (camera_info(k=K * 0), "not calibrated"),
        (camera_info(k=K * [[1 / 1280], [1 / 720], [1]]), "in pixels"),
        (camera_info(k=K + np.diag([3, 0], 1)), "skew of 3"),
        (camera_info(k=K * np.nan), "not a finite number"),
        (camera_info(d=[-0.4, 0.2, -0.3, 0, 0]), "the order is k1 k2 p1 p2 k3"),
        (camera_info(model="double_sphere"), "'double_sphere' is not supported"),
        (camera_info(model="equidistant"), "takes 4 distortion coefficients, not 5"),
        (camera_info(model="rational_polynomial", d=[*D, *[0] * 8, 0.1]), "tilted"),
    ],
)
def test_bad_intrinsics_name_their_camera(tmp_path, info, message):
    refused(f"camera 'front'.*{message}", write(tmp_path / "a.yaml", info), poses=FRONT)


@pytest.mark.parametrize(
    ("key", "model"),
    [*(("camera_model", m) for m in ("omni", "ds", "eucm")), ("distortion_model", "fov")],
)
def test_a_lens_model_that_we_lack_is_named_before_a_pose_is_asked_for(tmp_path, key, model):
    chain = files.camchain()
    chain["cam1"][key] = model
    refused(f"camera 'cam1'.*'{model}' is not supported", write(tmp_path / "chain.yaml", chain))


def test_opencv_omnidirectional_model(tmp_path):
    refused("'omnidir'", files.file_storage(tmp_path / "a.yml", K=K, D=D[:4], xi=1.2))


def test_duplicates(tmp_path):
    paths = [write(tmp_path / f"{n}.yaml", camera_info(n)) for n in ("front", "FRONT")]
    refused("two cameras are named 'FRONT'.*--name", paths)
    poses = files.autoware(tmp_path / "twice") / "kit_calibration.yaml"
    write(poses, poses.read_text().replace("left/", "front/"))
    refused("'front/camera_link' appears twice", poses.parent)
    other = {"base_link": {"kit": files.xyz_rpy(files.body(0.9, 0, 2.1, 0, 0, 0))}}
    write(files.autoware(tmp_path / "fleet") / "other_car.yaml", other)
    refused("'kit' is placed twice.*other_car.*two vehicles", tmp_path / "fleet")
    sensors = files.tables(tmp_path / "tables", shots=True) / "sensor.json"
    write(sensors, sensors.read_text().replace('"channel": "left"', '"channel": "front"'))
    refused("two cameras are named 'front'", sensors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": (1920, 1080)}, "gives 1280 x 720 and --image-size says 1920 x 1080"),
        ({"lens": {"left": "equidistant"}}, "camera 'left'.*--lens says equidistant"),
        ({"poses": {"front": (1, 0, 1, 0, 0, 0)}}, "'front' is placed twice.*--pose"),
        ({"poses": {"*": POSES["front"]}}, "say which camera"),
        ({"poses": {"front": (1, 0, 1)}}, "3 numbers, not 6"),
        ({"poses": {"frnt": POSES["front"]}}, "Did you mean 'front'"),
        ({"cameras": ["lft"]}, "Did you mean 'left'"),
        ({"names": {"lft": "a"}}, "Did you mean 'left'"),
        ({"lens": {"lft": "plumb_bob"}}, "Did you mean 'left'"),
        ({"origin_height_m": 930}, "--origin-height.*millimetres"),
        ({"origin_height_m": float("nan")}, "--origin-height.*not a finite"),
        ({"vehicle": 1}, "--vehicle is for nuScenes"),
    ],
)
def test_an_option_never_overrules_a_file_or_goes_unheard(tmp_path, options, message):
    refused(message, files.autoware(tmp_path), **options)


def test_radians_in_a_pose_option(tmp_path):
    path, out = write(tmp_path / "a.yaml", camera_info()), tmp_path / "rig.toml"
    poses = {"front": (-1, 0, 1.2, 3.14, 0.1, 0)}
    refused("camera 'front'.*radians for degrees", path, poses=poses)
    rig = import_rig(path, out, poses=poses, allow_unusual=True).rig
    assert load_rig(out) == rig


def test_an_upside_down_camera_can_be_vouched_for(tmp_path):
    files.autoware(tmp_path, change=lambda pose: pose | {"roll": 3.1})
    refused("camera 'left'.*upside down", tmp_path)
    assert abs(import_rig(tmp_path, allow_unusual=True).rig["left"].roll_deg) > 170


BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 20)
)
UNREADABLE = {
    "empty.yaml": ("\n", "is empty"),
    "tab.yaml": ("a:\n\tb: 1\n", r"line 2, '\\tb: 1'"),
    "other.yaml": ("a: 1\n", "not a nuScenes"),
    "cut.json": ('{"a": [1,', "not valid JSON"),
    "cut.xml": ("<opencv_storage><a>", "not valid XML"),
    "rig.toml": ("format = 1\n", "needs no import"),
    "pose.txt": (files.kitti_text(R=np.eye(3), T=np.zeros(3)), "calib_velo_to_cam.txt"),
    "large.yaml": ("#" * (MAX_TYPED_BYTES + 1), "at most 1 MiB"),
    "bomb.yaml": (BOMB, "aliases expanded"),
    "echo.yaml": (f"a: &a {'1 ' * 99_999}\nK: [{'*a,' * 9_999}]", "aliases expanded"),
    "pasted.yaml": ("a:\xa01\nb: 2\n", r"line 1, 'a:\\xa01'"),
    "cycle.yaml": ("a: &a [*a]\n", "nested more than"),
    "deep.yaml": ("[" * 500_000, "nest"),
    "nested.yaml": ("[" * 50 + "]" * 50, "nested more than"),
    "deep.json": ("[" * 500_000, "nested more than"),
    "nested.json": ("[" * 50 + "]" * 50, "nested more than"),
    "deep.xml": (f"<opencv_storage>{'<a>' * 9000}{'</a>' * 9000}</opencv_storage>", "nested"),
    "entity.xml": ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_named(tmp_path, name):
    text, message = UNREADABLE[name]
    refused(f"{name}: .*{message}", write(tmp_path / name, text))


def test_paths_that_hold_no_calibration(tmp_path):
    refused("no such file", tmp_path / "absent.yaml")
    refused("found no nuScenes", tmp_path)
    (tmp_path / "wide.yaml").write_text("a: 1", encoding="utf-16")
    refused("wide.yaml: not UTF-8", tmp_path)
    for number in range(sources.MAX_FILES):
        write(tmp_path / f"{number}.yaml", "a: 1")
    refused("more than 256 files", tmp_path)


def test_the_output_is_replaced_only_on_request_and_success(tmp_path):
    folder, out = files.autoware(tmp_path / "in"), write(tmp_path / "out" / "rig.toml", "mine")
    refused("--force", folder, out)
    refused("Did you mean", folder, out, cameras=["lft"], force=True)
    refused(r"\.toml file", folder, folder / "kit_calibration.yaml", force=True)
    assert out.read_text() == "mine"
    rig = import_rig(folder, out, force=True).rig
    assert (load_rig(out), list(out.parent.iterdir())) == (rig, [out])


def test_a_lens_whose_coefficients_are_missing_is_no_pinhole(tmp_path):
    chain = files.camchain()
    del chain["cam1"]["distortion_coeffs"]
    refused("'cam1': distortion_coeffs is missing", write(tmp_path / "chain.yaml", chain))
    path = files.file_storage(tmp_path / "a.yml", K=K, coeffs=D, distortion_model="plumb_bob")
    refused("distortion_coefficients is missing", path)

"""Small files and folders for the names that the docs' examples use."""

import shutil
from functools import cache

import numpy as np
import onnx

import meteor2
from meteor2.data.rig_file import write_rig_file
from meteor2.simulator.recorder import Recipe, record_scene
from meteor2.simulator.render import scaled_rig
from tests import bags
from tests import calibration_files as calibration
from tests.onnx_graphs import model_of, node, normal
from tests.recordings import write_images
from tests.rigs import pitched
from tests.shrunk import FEWER_CAMERAS, SIZE

# On these pages a recording has cameras of nuScenes, and on the others that of `front`.
_SURROUND = ("README.md", "docs/export.md", "docs/labels.md")


class StandIns:
    def __init__(self, simulated, exported, tmp_path_factory):
        self._simulated, self._exported = simulated, exported
        self._checkpoint = cache(lambda lift: self._trained(lift, tmp_path_factory.mktemp(lift)))

    def _trained(self, lift, out):
        preset = out.with_suffix(".toml")
        preset.write_text(f'extends = "{lift}"\nextra_inputs = ["lidar", "route"]\n')
        options = {"steps": 2, "batch": 2, "workers": 0, "input_size": SIZE}
        meteor2.train_network(self._simulated(), out, rig="front", preset=preset, **options)
        return out / "model.safetensors"

    def provide(self, page, path):
        """Make `path`, if it is one of the names."""
        simulated, exported = self._simulated, self._exported
        rig = FEWER_CAMERAS["nuscenes"] if page in _SURROUND else "front"
        copies = {
            "RECORDING": lambda: simulated(rig, width=192),
            "BUNDLE": lambda: exported("onnxruntime")[0],
            "bundle-int8": lambda: exported("onnxruntime")[0],
            "b": lambda: exported("onnxruntime")[0],
            "out/imx8mp": lambda: exported("imx8mp")[0],
            "run/model.safetensors": lambda: self._checkpoint("polar"),
            "dense/model.safetensors": lambda: self._checkpoint("polar"),
            "ipm/model.safetensors": lambda: self._checkpoint("ipm"),
        }
        name = path.as_posix()
        if (page, name) == ("docs/recordings.md", "RECORDING"):
            _bag(path)
        elif name in _WRITTEN:
            _WRITTEN[name](path)
        elif name in copies:
            path.parent.mkdir(parents=True, exist_ok=True)
            source = copies[name]()
            (shutil.copytree if source.is_dir() else shutil.copy)(source, path)


def _long_scene(path):
    path.mkdir()
    record_scene(Recipe(0, scaled_rig(meteor2.load_rig("nuscenes:CAM_FRONT"), 128), 16), 0, path)


def _graph(path):
    conv = node("Conv", "x w", pads=[1] * 4)
    onnx.save(model_of([conv], shape=(1, 8, 16, 24), w=normal(8, 8, 3, 3)), path)


def _bag(path):
    image = bags.compressed(0, np.zeros((72, 128, 3), np.uint8))
    bags.write_bag(path, [("/sensing/camera/camera0/image_raw/compressed", 0, image)])


def _images(path):
    for camera in meteor2.load_rig("car.toml").cameras:
        write_images(path / camera.name, camera, 1)


def _fleet(path):
    matrix = {"camera_intrinsic": [[1000, 0, 800], [0, 1000, 450], [0, 0, 1]]}
    calibration.tables(path.parent, (0.2, 0.0), lambda row: row | matrix)


def _kitti(path):
    rest = "".join(line for line in calibration.kitti_object().splitlines(True) if line[:2] != "P2")
    calibration.write(path, f"{rest}P2: 720 0 610 45 0 720 173 0 0 0 1 0\n")


def _fisheye(path):
    width, height = calibration.SIZE
    matrix = [[400, 0, 640], [0, 400, 360], [0, 0, 1.0]]
    calibration.file_storage(
        path, K=matrix, D=[0.01, 0, 0, 0], image_width=width, image_height=height
    )


def _chain(path):
    folder = calibration.autoware(path.parent / "camera_info")
    (folder / "sensors_calibration.yaml").rename(path)
    (folder / "kit_calibration.yaml").rename("sensor_kit_calibration.yaml")


_WRITTEN = {
    "SCENE": _long_scene,
    "model.onnx": _graph,
    "my.onnx": _graph,
    "chip.toml": lambda path: path.write_text('extends = "conv-only"\n'),
    "frames": lambda path: write_images(path, meteor2.load_rig("front").cameras[0], 2),
    "vehicle7.toml": lambda path: write_rig_file(pitched(meteor2.load_rig("front"), 0.3), path),
    "my_calibration": calibration.autoware,
    "my_drive": _images,
    "recording": lambda path: calibration.tables(path / "annotation", shots=True),
    "calibrated_sensor.json": _fleet,
    "front.yaml": lambda path: calibration.write(path, calibration.camera_info()),
    "back.yaml": lambda path: [_fisheye(each) for each in (path, path.with_stem("front"))],
    "sensors_calibration.yaml": _chain,
    "camchain.yaml": lambda path: calibration.write(path, calibration.camchain()),
    "2011_09_26": calibration.kitti_raw,
    "calib/000000.txt": _kitti,
}

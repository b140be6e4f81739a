"""The inputs that no command makes. Each function takes the words of a `make` line."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from meteor2 import Camera, Rig, load_rig
from meteor2.data.rig_file import write_rig_file
from meteor2.targets.graph import value_info

_LENSES = (
    ("pinhole", ()),
    ("plumb_bob", (-0.12, 0.03, 1e-3, -1e-3, 0.0)),
    ("equidistant", (-0.03, 0.01, 0.0, 0.0)),
)


def rig(cameras: str, out: str) -> None:
    """Cameras of 501 x 283 pixels around a roof, with each kind of lens in turn."""
    made = []
    for number in range(int(cameras)):
        heading_deg = 360 * number / int(cameras)
        x, y = 1.0 + 0.7 * np.cos(np.radians(heading_deg)), 0.7 * np.sin(np.radians(heading_deg))
        lens, distortion = _LENSES[number % len(_LENSES)]
        made.append(
            Camera(
                f"cam{number}", 501, 283, 311.0, 311.0, 248.3, 143.1, (x, y, 1.7), heading_deg,
                3.0, 0.4, lens, distortion,
            )
        )  # fmt: skip
    write_rig_file(Rig(tuple(made)), Path(out))


def another_vehicle(source: str, out: str) -> None:
    cameras = (replace(camera, pitch_down_deg=4.0) for camera in load_rig(source).cameras)
    write_rig_file(Rig(tuple(cameras)), Path(out))


def graph(count: str, odd_one: str, out: str) -> None:
    """A chain in which every fifth node is `odd_one`, so that findings and partitions grow too."""
    pattern, nodes = ("Conv", "Relu", "Conv", "Add", odd_one), []
    for n in range(int(count)):
        op = pattern[n % len(pattern)]
        second = {"Conv": ["w"], "Add": [f"t{n - 3}"]}.get(op, [])
        nodes.append(helper.make_node(op, [f"t{n}", *second], [f"t{n + 1}"], f"n{n}"))
    first, last = (value_info(f"t{n}", "float32", (1, 8, 13, 17)) for n in (0, count))
    weight = numpy_helper.from_array(np.full((8, 8, 1, 1), 0.02, np.float32), "w")
    chain = helper.make_graph(nodes, "chain", [first], [last], [weight])
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(chain, opset_imports=opsets, ir_version=8), out)


def images(scenes: str, out: str) -> None:
    """The first camera's pictures alone, in one folder."""
    Path(out).mkdir()
    for number, file in enumerate(sorted(Path(scenes).glob("*/data/cam0/*"))):
        Path(out, f"{number}{file.suffix}").symlink_to(file)


def tables(scenes: str, out: str) -> None:
    merge(sorted(Path(scenes).glob("scene-*")), Path(out))


def merge(scenes: Iterable[Path], root: Path) -> Path:
    """Write t4datasets as one set of tables, the way that nuScenes comes."""
    tables = defaultdict(list)
    for scene in scenes:
        for file in (scene / "annotation").iterdir():
            for row in json.loads(file.read_bytes()):
                if "filename" in row:
                    row["filename"] = os.path.relpath(scene / row["filename"], root)
                tables[file.name].append(row)
    (root / "v1.0").mkdir(parents=True)
    for name, rows in tables.items():
        (root / "v1.0" / name).write_text(json.dumps(rows))
    return root

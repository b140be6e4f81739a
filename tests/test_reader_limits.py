"""What is past the limits of docs/limits.md is refused before it is read or built."""

import os

import pytest

from meteor2.data.labels.lanelet_map import MAX_MAP_BYTES, read_lanelet_map
from meteor2.data.labels.lidar import MAX_CLOUD_BYTES, read_points
from meteor2.data.rig_source import load_rig
from meteor2.data.tables import MAX_TABLE_BYTES, read_table
from meteor2.model.config import default_rig, load_config
from meteor2.runtime.frames import MAX_IMAGE_BYTES, read_image
from meteor2.spec.errors import InputError
from tests.calibration_files import write


def ring(cell_m, reach_m):
    grid = f"cell_m = {cell_m}, ahead_m = {reach_m}, behind_m = 0, side_m = {reach_m}"
    return f'extends = "ipm"\nrings = [{{ name = "a", {grid} }}]'


TOML = {
    "large": ("#" * (1 << 20) + "\n", "at most 1 MiB"),
    "dotted": ("a" + ".a" * 400_000 + " = 1", "nested more than 32"),
    "quoted": ("[a" + ' . "\\""' * 100_000 + "]", "nested more than 32"),
    "lists": ("a = " + "[" * 500_000, "nested more than 32"),
    "tables": ("a = " + "{a = " * 40 + "1" + "}" * 40, "nested more than 32"),
    "circle": ('extends = "circle.toml"', "round in a circle"),
    "fine": (ring(1e-9, 80), "cell_m: .*0.05"),
    "far": (ring(10, 1e9), "ahead_m: .*500"),
    "cells": (ring(0.1, 80), "more than 500000 cells"),
    "input": ('extends = "ipm"\ninput_size = [99999, 99999]', "4096"),
}


@pytest.mark.parametrize("name", TOML)
def test_a_preset(tmp_path, name):
    text, message = TOML[name]
    with pytest.raises(InputError, match=f"{name}.toml: .*{message}"):
        load_config(load_rig("front"), write(tmp_path / f"{name}.toml", text))


def test_a_presets_rig_lies_beside_the_file_that_names_it(tmp_path):
    write(tmp_path / "fleet" / "base.toml", 'extends = "ipm"\nrig = "car.toml:front"')
    path = write(tmp_path / "mine.toml", 'extends = "fleet/base.toml"')
    assert default_rig(path) == f"{tmp_path}/fleet/car.toml:front"


def test_a_rig_file(tmp_path):
    with pytest.raises(InputError, match="at most 64 cameras"):
        load_rig(write(tmp_path / "rig.toml", "[[camera]]\n" * 65))
    os.mkfifo(tmp_path / "pipe.toml")
    with pytest.raises(InputError, match="not a plain file"):
        load_rig(tmp_path / "pipe.toml")


@pytest.mark.parametrize(
    ("name", "most", "read"),
    [
        ("sample.json", MAX_TABLE_BYTES, lambda path: read_table(path.parent, "sample")),
        ("a.osm", MAX_MAP_BYTES, read_lanelet_map),
        ("a.pcd", MAX_CLOUD_BYTES, lambda path: read_points(path.parent, {"filename": path.name})),
    ],
)
def test_a_recordings_files(tmp_path, name, most, read):
    os.truncate(write(tmp_path / name, ""), most + 1)
    with pytest.raises(InputError, match=f"{name}: .*at most {most >> 20} MiB"):
        read(tmp_path / name)
    (tmp_path / name).unlink()


def test_an_image_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "two\nlines.png").open("wb") as file:
        file.truncate(MAX_IMAGE_BYTES + 1)
    with pytest.raises(InputError, match=r"two lines\.png: an image's file may take 256 MiB"):
        read_image(tmp_path / "two\nlines.png")

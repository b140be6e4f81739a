"""Follow docs/extending.md in a copy of the package: add its files, and run its commands."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

from meteor2.lifts import lift_class, lift_names
from meteor2.runtime.host_lift import STAGES
from tests.manual import EXTENDING, PAGES

PAGE = PAGES[EXTENDING]


@pytest.fixture(scope="module")
def printed(tmp_path_factory, simulated):
    """By command."""
    folder = tmp_path_factory.mktemp("extended")
    homes = {"meteor2": "meteor2"} | {f: f"meteor2/_{f}" for f in ("export", "lifts", "targets")}
    for source, home in homes.items():
        shutil.copytree(ROOT / source, folder / home, ignore=shutil.ignore_patterns("demo-*"))
    for text in (text for kind, text in PAGE.blocks if kind != "sh"):
        top, rest = re.match(r"# (\w+)/(\S+)", text).groups()
        (folder / homes[top] / rest).write_text(text)
    (folder / "RECORDING").symlink_to(simulated())
    lines = [*map(str, PAGE.commands), "meteor2 targets"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.shrunk"], input="\n".join(lines), cwd=folder, text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return dict(zip(lines, done.stdout.split("\f"), strict=False))


def test_a_new_chip_is_one_file(printed):
    assert re.search(r"(?m)^acme .* bound", printed["meteor2 targets"])
    assert "peak of 4 TOPS" in printed["meteor2 check b --target acme --max-partitions 1"]


def test_a_new_lift_is_one_file_and_a_preset(printed):
    rows = re.findall(r"(?m)^(\S+) +summed +\w+ +(\w+)", printed["meteor2 compare --lift summed"])
    support = dict(rows)
    assert support["onnxruntime"] == support["openvino"] == "whole"
    # With no stage for the host, it is offered split nowhere.
    assert support["acme"] == support["orin-dla"] == "no"
    assert "split" not in support.values()


def test_the_lifts_that_say_they_split_have_a_stage():
    assert {name for name in lift_names() if lift_class(name).splits} == STAGES.keys()

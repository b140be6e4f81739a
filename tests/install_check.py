"""Install the last commit as users will, and use it. `make check-install` runs this; CI does not.

uv makes one environment for each Python and choice of versions, with no constraints file. Each test
first brings it to exactly what one extra installs. The newest torch is a download of several GB.
"""

import json
import os
import re
import shlex
import subprocess
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

import meteor2
from tests import bags, calibration_files

SMALL = "--input-size 64x96"
# The targets that each extra is for, with the least evidence that their exports must reach.
EXTRAS = {
    "": {"onnxruntime": "ran", "orin-dla": "rules", "tda4vm": "rules"},
    "openvino": {"openvino": "ran"},
    "qnn": {"qcs6490": "ran"},
    "tensorrt": {"orin-agx": "compiled"},
    "tflite": {"tflite": "ran"},
    "tvm": {"tvm": "ran"},
    "vela": {"ethos-u85": "compiled"},
}
_SHIPPED_AS = {"meteor2": "meteor2"} | {f: f"meteor2/_{f}" for f in ("export", "lifts", "targets")}


def run(*command, cwd=None):
    """Everything that it printed. Byte code is kept, or each command would compile torch again."""
    dropped = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV")
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{shlex.join(done.args)}\n{done.stdout}\n{done.stderr}"
    return done


@dataclass(frozen=True)
class Release:
    clone: Path
    wheel: Path
    build_log: str


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The wheel is built from the source archive, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("release")
    run("git", "clone", ROOT, folder / "clone")
    built = run("uv", "build", "--out-dir", folder / "dist", folder / "clone")
    (wheel,) = folder.glob("dist/*.whl")
    return Release(folder / "clone", wheel, built.stdout + built.stderr)


@dataclass(frozen=True)
class Environment:
    folder: Path
    resolution: str
    release: Release

    def install(self, extra="", source=None):
        named = f"meteor2[{extra}]" if extra else "meteor2"
        options = ["--exact", "--upgrade", "--resolution", self.resolution]
        if self.resolution == "lowest-direct":
            # To uv, only what a requirements file lists is direct.
            options += [
                "-r",
                self.release.clone / "pyproject.toml",
                *["--extra", extra] * bool(extra),
            ]
        source = source or self.release.wheel.as_uri()
        run("uv", "pip", "install", "--python", self.folder, *options, f"{named} @ {source}")

    def use(self, line, cwd):
        program, *arguments = shlex.split(line)
        done = run(self.folder / "bin" / program, *arguments, cwd=cwd)
        assert "Warning" not in done.stderr, done.stderr
        return done.stdout


@pytest.fixture(scope="session", params=["3.12-highest", "3.11-highest", "3.11-lowest-direct"])
def environment(request, release, tmp_path_factory):
    python, _, resolution = request.param.partition("-")
    folder = tmp_path_factory.mktemp("environment")
    run("uv", "venv", "--python", python, folder, cwd=folder)
    return Environment(folder, resolution, release)


def test_building_warns_of_nothing(release):
    assert not re.findall(r"(?im)^.*\bwarning\b.*$|^.*Warning:.*$", release.build_log)


def test_the_wheel_holds_every_file_of_the_package_and_no_other(release):
    tracked = run("git", "ls-files", *_SHIPPED_AS, cwd=release.clone).stdout.splitlines()
    parts = (path.split("/", 1) for path in tracked if not path.endswith("README.md"))
    with zipfile.ZipFile(release.wheel) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {f"{_SHIPPED_AS[top]}/{rest}" for top, rest in parts}


def test_every_extra_is_tried(release):
    project = tomllib.loads((release.clone / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"].keys() - {"dev"} == EXTRAS.keys() - {""}


@pytest.mark.parametrize("extra", EXTRAS, ids=lambda extra: extra or "plain")
def test_an_extra_alone_exports_its_targets(environment, extra, tmp_path):
    environment.install(extra)
    for target, evidence in EXTRAS[extra].items():
        environment.use(f"meteor2 export --target {target} {SMALL}", tmp_path)
        environment.use(
            f"meteor2 check out/{target} --target {target} --require {evidence}", tmp_path
        )


def test_an_install_from_a_git_url_exports(environment, release, tmp_path):
    environment.install(source=f"git+{release.clone.as_uri()}")
    environment.use(f"meteor2 export --target onnxruntime --lift ipm {SMALL}", tmp_path)
    assert json.loads(environment.use("python out/onnxruntime/run.py verify", tmp_path))["passed"]


def test_a_plain_install_has_all_that_the_other_commands_need(environment, tmp_path):
    environment.install()
    calibration_files.autoware(tmp_path / "calibration")
    rig = meteor2.load_rig("front")
    pixels = np.random.default_rng(0).integers(0, 255, (720, 1280, 3), np.uint8)
    messages = [
        ("/front/image_raw/compressed", 0, bags.compressed(0, pixels)),
        ("/front/camera_info", 0, bags.camera_info(0, rig.cameras[0])),
        *(("/tf_static", 0, each) for each in bags.mounts(rig)),
    ]
    bags.write_bag(tmp_path / "bag", messages)
    for line in (
        "meteor2 targets",
        "meteor2 rig import calibration --out car.toml",
        "meteor2 rig show car.toml --out pictures",
        "meteor2 simulate --scenes 8 --width 384 --seconds 1 --out scenes",
        "meteor2 labels scenes --frames 1 --out labels",
        f"meteor2 train scenes --steps 2 --batch 2 {SMALL} --out run",
        "meteor2 export --target onnxruntime --checkpoint demo --data scenes --out b",
        "meteor2 eval b scenes --frames 4",
        "meteor2 run b bag --speed 5 --video run.mp4",
        "meteor2 bench b --runs 1",
        "meteor2 drive b --routes 1 --rate-hz 1 --out report",
        f"meteor2 compare --target conv-only --lift lowrank {SMALL} --html lifts.html",
    ):
        assert environment.use(line, tmp_path)

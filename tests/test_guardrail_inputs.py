"""The guardrail behind a model: what a dead camera, a NaN or a missing speed does to a frame."""

import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

import meteor2
from meteor2.cli import app
from meteor2.runtime.tensors import Tensor
from tests.traffic import arc, scene

BEND = 0.02


def picture(seed):
    blocks = np.random.default_rng(seed).integers(0, 256, (18, 32, 3), np.uint8)
    return cv2.resize(blocks, (1280, 720))


def frame(image, speed=10.0):
    return meteor2.Frame({"front": image}, speed)


@pytest.fixture
def model(exported):
    """A real bundle, as if trained so well that it always plans a clear bend."""
    model = meteor2.load_bundle(exported("onnxruntime")[0], threads=1)
    model.guardrail.trained, decode = True, model.decode

    def well(tensors, speed, command):
        real = decode(tensors, speed, command)
        return replace(scene(arc(speed, 0, BEND)), cameras=real.cameras) if real.plan else real

    model.decode = well
    return model


def dark_with_a_clock():
    image = np.random.default_rng(0).integers(0, 14, (720, 1280, 3), np.uint8)
    return cv2.putText(image, "12:00:01", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3, 2)


@pytest.mark.parametrize(
    ("images", "reason"),
    [
        ({}, "gave no image"),
        ({"front": None}, "gave no image"),
        ({"front": np.zeros((720, 1280, 3), np.uint8)}, "is black"),
        ({"front": dark_with_a_clock()}, "is black"),
        ({"front": np.full((720, 1280, 3), 255, np.uint8)}, "is blank"),
        ({"front": np.full((720, 1280, 3), (0, 135, 0), np.uint8)}, "is blank"),
        ({"front": picture(0)}, "is frozen"),
        ({"front": picture(0) ^ 1}, "is frozen"),
    ],
)
def test_a_dead_camera_is_a_veto_that_holds_the_steering_until_it_returns(model, images, reason):
    assert model(frame(picture(0))).verdict.status == "pass"
    verdict = model(meteor2.Frame(images, 10.0)).verdict
    assert (verdict.status, verdict.reasons) == ("veto", (f"camera 'front' {reason}",))
    assert np.allclose(verdict.path_m, arc(10, -4, BEND)[:, :2], atol=0.02)
    assert model(frame(picture(1))).verdict.status == "pass"


def test_a_still_picture_at_a_standstill_is_not_passed_and_holds_nobody(model):
    first, second = (model(frame(picture(0), 0.0)) for _ in range(2))
    assert (first.verdict.status, second.verdict.status) == ("pass", "unchecked")
    assert np.array_equal(second.verdict.path_m, second.plan.path_m)
    model.reset()
    assert model(frame(picture(0))).verdict.status == "pass"


def test_a_night_scene_is_no_dead_camera(model):
    assert model(frame(picture(0) // 6)).verdict.status == "pass"


def test_with_no_speed_there_is_no_pass(model):
    verdict = model(frame(picture(0), None)).verdict
    assert (verdict.status, verdict.path_m) == ("unchecked", None)


def test_another_rigs_frame_is_refused_and_the_guardrail_can_be_turned_off(model):
    with pytest.raises(meteor2.InputError, match="no image from front"):
        model(meteor2.Frame({"CAM_FRONT": picture(0)}, 10.0))
    assert model(frame(picture(0)), guard=False).verdict is None


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    for number, image in enumerate([picture(0), picture(1), picture(1), 0 * picture(1)]):
        cv2.imwrite(str(tmp_path / "images" / f"{number}.jpg"), image)
    return tmp_path / "images"


def run(*words):
    return CliRunner().invoke(app, ["run", *map(str, words)])


def test_run_shows_each_verdict_and_untrained_weights_never_pass(exported, images):
    words = exported("onnxruntime")[0], images, "--speed", 8, "--threads", 1
    text = run(*words, "--vehicle", "5,2,1,3").stdout
    assert "veto: camera 'front' is frozen" in text and "0 pass, 2 veto, 2 unchecked" in text
    first = json.loads(run(*words, "--format", "json").stdout)["results"][0]
    verdict = first["verdict"]
    assert verdict["reasons"][0] == "the weights are untrained"
    assert list(verdict["rules"]) == ["inputs", "collision", "light", "feasibility", "drivable"]
    assert verdict["path_m"] == first["plan"]["paths_m"][verdict["mode"]]
    assert run(*words, "--vehicle", "big").exit_code == 2


def test_a_run_holds_only_what_is_kept_of_each_frame(exported, images):
    result = meteor2.run_bundle(exported("onnxruntime")[0], images, keep=lambda each: each["name"])
    assert result["results"] == ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]


def test_a_damaged_count_of_frames_costs_nothing_and_claims_no_other_file(exported, images):
    out = images.with_name("out")
    words = exported("onnxruntime")[0], images, "--threads", 1, "--out", out
    assert run(*words).exit_code == 0
    summary = json.loads((out / "run.json").read_text()) | {"frames": 10**15}
    (out / "run.json").write_text(json.dumps(summary))
    (out / "maps" / "7.npz").touch()
    assert "holds other files, such as maps/7.npz" in run(*words).stderr
    (out / "maps" / "7.npz").unlink()
    assert run(*words).exit_code == 0


def test_the_bundles_own_runner_gives_verdicts_too(exported, images):
    runner = exported("onnxruntime")[0] / "run.py"
    words = "infer", images, "--speed", "8", "--vehicle", "5,2,1,3", "--threads", "1"
    result = subprocess.run([sys.executable, runner, *words], capture_output=True, check=True)
    summary = json.loads(result.stdout)
    assert summary["verdicts"] == {"pass": 0, "veto": 2, "unchecked": 2}
    assert summary["vehicle"]["length_m"] == 5


def test_a_nan_output_is_a_veto_and_fails_the_run(exported, images, monkeypatch):
    infer = meteor2.Model.infer

    def spoiled(self, inputs):
        return infer(self, inputs) | {"light": Tensor(np.full((1, 1, 4), np.nan, np.float32))}

    monkeypatch.setattr(meteor2.Model, "infer", spoiled)
    result = run(exported("onnxruntime")[0], images, "--speed", 8, "--format", "json")
    document = json.loads(result.stdout)
    assert result.exit_code == 1 and "frame 0: the output light holds a NaN" in result.stderr
    assert document["verdicts"] == {"pass": 0, "veto": 4, "unchecked": 0}
    assert np.allclose(document["results"][0]["verdict"]["path_m"], arc(8, -4)[:, :2], atol=1e-3)

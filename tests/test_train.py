import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import meteor2
from meteor2 import CheckFailed, InputError
from meteor2.cli import app
from meteor2.export.pipeline import write_bundle
from meteor2.export.prepared import Prepared, in_pytorch
from meteor2.export.request import Request
from meteor2.runtime import atomic
from meteor2.runtime.tensors import Tensor
from meteor2.spec.classes import COMMANDS
from meteor2.train.lessons.lanes import LaneLesson
from meteor2.train.loop import Trainer, _Pass
from meteor2.train.models import open_model
from meteor2.train.qat import Rounding
from meteor2.train.ranks import device_named
from meteor2.train.settings import Settings
from meteor2.train.start import Start

TINY = {"steps": 4, "batch": 4, "workers": 0, "rig": "front"}


def train(recordings, out, **options):
    return meteor2.train_network(recordings, out, **TINY | options)


def tune(recordings, out, checkpoint, **options):
    return train(recordings, out, checkpoint=checkpoint, **options)


def same_weights(first, second):
    one, other = (load_file(each / "model.safetensors") for each in (first, second))
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


class Stop(Exception):
    pass


def stop_at(step):
    def progress(text):
        if text.startswith(f"step {step} "):
            raise Stop

    return progress


@pytest.fixture(scope="module")
def run(simulated, tmp_path_factory):
    """A short run that fits its 24 frames."""
    out = tmp_path_factory.mktemp("run")
    options = {"steps": 90, "batch": 6, "freeze_trunk": True, "learning_rate": 5e-3}
    return out, train(
        simulated(), out, held_out=simulated(seed=1, scenes=2), augmentation=0.3, **options
    )


def test_a_run_learns_and_says_what_it_is_good_for(run, simulated):
    out, summary = run
    assert "simulator only" in summary["warning"] and summary["held_out"]["frames"] == 8
    assert json.loads((out / "train.json").read_text())["loss"] == summary["loss"]
    fit = meteor2.evaluate_model(summary["checkpoint"], simulated())
    assert "trained on 6 of these 6 scenes" in fit["notes"][0]
    assert fit["lanes"]["by_range_m"]["0-20"]["road_iou"] > 0.85
    plan = fit["plan"]
    assert plan["ade_m"] < plan["constant_velocity_ade_m"] / 2 < plan["shuffled_ade_m"]
    assert str(simulated()).encode() not in (out / "model.safetensors").read_bytes()


def test_a_plan_does_not_pass_at_a_speed_that_training_never_showed(run, simulated):
    model = open_model(run[1]["checkpoint"])
    frames = meteor2.label_recordings(simulated())
    fastest = max(frames.labels(index).speed_mps for index in range(len(frames)))
    assert fastest < model.top_speed_mps < 1.5 * fastest
    for index, (speed_mps, status) in enumerate([(fastest, "pass"), (25.0, "unchecked")]):
        verdict = model(replace(frames.frame(4 * index), speed_mps=speed_mps)).verdict
        assert verdict.rules["inputs"].status == status
    assert verdict.status != "pass"


def test_a_plan_does_not_pass_for_a_command_that_training_never_showed(run, simulated):
    model, frames = open_model(run[1]["checkpoint"]), meteor2.label_recordings(simulated())
    shown = {COMMANDS[frames.labels(index).command] for index in range(len(frames))}
    assert set(model.commands) == shown < set(COMMANDS)
    assert any("no plan will pass" in note for note in run[1]["notes"])
    for index, command in enumerate(COMMANDS):
        verdict = model(frames.frame(4 * index), command.upper()).verdict
        assert (verdict.rules["inputs"].status == "pass") == (command in shown)


def test_the_curves_are_tensorboards(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    total = EventAccumulator(str(run[0] / "curves")).Reload().Scalars("loss/total")
    assert total[-1].step == 90 and total[-1].value < total[0].value / 2


def test_a_frozen_trunk_need_not_be_saved_and_a_trained_one_must(run, tmp_path):
    network, thin = meteor2.load_checkpoint(run[1]["checkpoint"]), tmp_path / "thin"
    meteor2.save_checkpoint(network, thin, trunk=False)
    assert thin.stat().st_size < 10e6
    torch.testing.assert_close(meteor2.load_checkpoint(thin).state_dict(), network.state_dict())
    network.trunk.stem.conv.weight.data[0] += 0.01
    with pytest.raises(InputError, match="is not ImageNet's"):
        meteor2.save_checkpoint(network, thin, trunk=False)


def test_a_stopped_run_resumes_to_the_same_bits(simulated, tmp_path, monkeypatch):
    options = {"steps": 7, "batch": 2, "save_every_s": 0, "lift": "lowrank"}
    train(simulated(), tmp_path / "whole", **options | {"save_every_s": 1e9})
    out = tmp_path / "parts"
    with pytest.raises(Stop):
        train(simulated(), out, progress=stop_at(3), **options)

    def cut_short(path):
        path.write_bytes(path.read_bytes()[:1000])
        shutil.copy(path, path.with_name(".state.safetensors.killed.partial"))
        raise Stop

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(atomic, "_sync", cut_short)
        train(simulated(), out, **options)
    assert meteor2.load_checkpoint(out / "model.safetensors").config.lift == "lowrank"
    with pytest.raises(InputError, match=r"another batch \(2, not 4\)"):
        train(simulated(), out, **options | {"batch": 4})
    with pytest.raises(InputError, match="another set of recordings"):
        train(simulated(seed=1, scenes=2), out, **options)
    summary = train(simulated(), out, **options | {"workers": 1, "save_every_s": 1e9})
    assert summary["resumed_at_step"] == 2 and not list(out.glob(".*.partial"))
    assert same_weights(out, tmp_path / "whole")
    assert meteor2.load_checkpoint(summary["checkpoint"]).lift.tied_to_rig()


def test_a_finished_run_gets_its_checkpoint_back_and_keeps_its_report(simulated, tmp_path):
    options = {"steps": 1, "freeze_trunk": True, "tasks": ["plan"]}
    first = train(simulated(), tmp_path, **options)
    whole = (tmp_path / "model.safetensors").read_bytes()
    # As after a kill between the last state and its checkpoint.
    (tmp_path / "model.safetensors").write_text("an earlier save")
    again = train(simulated(), tmp_path, **options)
    assert (tmp_path / "model.safetensors").read_bytes() == whole
    assert again["resumed_at_step"] == 1 and again["loss"] == first["loss"]


def test_a_rank_with_no_gpu_and_a_batch_that_fills_one_are_named(simulated, monkeypatch):
    def full(*given):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "_steps", full)
    network = meteor2.build_network(input_size=(72, 128))
    with pytest.raises(InputError, match="lower --batch"):
        Trainer(network, None, Settings(steps=1, batch=9, learning_rate=1)).fit(None, 0, 0, print)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(InputError, match="--nproc-per-node 2"):
        device_named("auto")


def test_two_ranks_step_as_one_does_on_the_whole_batch(run, simulated, tmp_path):
    """With frozen statistics and a loss that is a plain mean, the two are the same sum."""
    command = ["train", simulated(), "--checkpoint", run[1]["checkpoint"], "--tasks", "light,plan"]
    command += ["--qat", "--steps", 1, "--batch", 4, "--augmentation", 0, "--freeze-trunk"]
    command += ["--learning-rate", 1e-2, "--workers", 0, "--format", "json", "--out"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    done = subprocess.run(
        [*torchrun, "-m", "meteor2", *map(str, command), tmp_path / "two"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True, timeout=300,
    )  # fmt: skip
    assert not done.returncode, done.stderr
    alone = CliRunner().invoke(app, [*map(str, command), str(tmp_path / "one")])
    two, one = json.loads(done.stdout), json.loads(alone.stdout)
    assert (two["ranks"], one["ranks"]) == (2, 1) and two["loss"] == pytest.approx(
        one["loss"], abs=2e-3
    )
    before, first, second = (
        load_file(folder / "model.safetensors")["planner.mix.bias"]
        for folder in (run[0], tmp_path / "one", tmp_path / "two")
    )
    assert ((first - before).sign() == (second - before).sign()).float().mean() > 0.98
    assert (first - before).abs().max() > 5e-3


@pytest.mark.parametrize("lift", ["lowrank", "polar"])
def test_a_student_starts_from_its_teacher_and_is_pulled_to_it(simulated, tmp_path, lift):
    teacher = meteor2.build_network(lift="ipm", input_size=(72, 128), seed=5)
    meteor2.save_checkpoint(teacher, tmp_path / "teacher", trained_on="a fleet")
    options = {"rig": None, "steps": 1, "batch": 2, "freeze_trunk": True}
    summary = train(
        simulated(),
        tmp_path / "out",
        teacher=tmp_path / "teacher",
        lift=lift,
        learning_rate=1e-6,
        precision="fp32",
        **options,
    )
    student, loss = meteor2.load_checkpoint(summary["checkpoint"]), summary["loss"]
    assert student.provenance.trained_on == ("a fleet", "the simulator")
    # Nano's neck is wider than its teacher's.
    for name in ("trunk.stem.conv.weight", *["neck.mix.conv.weight"] * (lift == "lowrank")):
        torch.testing.assert_close(student.get_parameter(name), teacher.get_parameter(name))
    assert {"teacher_lanes", "teacher_heat", "teacher_plan", "teacher_depth"} <= loss.keys()
    assert ("teacher_bev.near" in loss) == (lift == "lowrank") and loss["teacher_lanes"] > 0


def test_a_teacher_of_another_depth_and_other_inputs_leaves_the_student_its_trunk(
    simulated, tmp_path
):
    preset = tmp_path / "deep.toml"
    preset.write_text("extends = 'polar'\ntrunk_depth = 34\nextra_inputs = ['lidar']\n")
    teacher = meteor2.build_network(preset=preset, input_size=(72, 128))
    meteor2.save_checkpoint(teacher, tmp_path / "teacher", trained_on="a fleet")
    preset.write_text("extends = 'polar'\nextra_inputs = ['route']\n")
    options = {"rig": None, "steps": 1, "batch": 2, "freeze_trunk": True, "preset": preset}
    summary = train(simulated(), tmp_path / "out", teacher=tmp_path / "teacher", **options)
    student = meteor2.load_checkpoint(summary["checkpoint"])
    assert student.layout.inputs == ("route",) and summary["loss"]["teacher_lanes"] > 0
    assert student.provenance.trunk == "timm/resnet18.tv_in1k"
    # This refuses any trunk but ImageNet's.
    meteor2.save_checkpoint(student, tmp_path / "thin", trunk=False)


def test_tuning_names_the_heads_that_it_adds_and_qat_adds_none(simulated, tmp_path):
    network, frames = (
        meteor2.build_network(input_size=(72, 128)),
        meteor2.label_recordings(simulated()),
    )
    network.keep(["lanes", "plan"])
    meteor2.save_checkpoint(network, tmp_path / "two", trained_on="a fleet")
    start = Start.opened(None, None, None, None, None, tmp_path / "two", False, None)
    assert start.network(frames, (), 0, new_heads=False)[0].config.tasks == ("lanes", "plan")
    network, _, notes = start.network(frames, (), 0)
    assert "boxes" in network.config.tasks and "has not learnt depth" in notes[0]


def test_qat_computes_what_the_int8_export_does(run, simulated, tmp_path):
    summary = tune(simulated(), tmp_path / "qat", run[1]["checkpoint"], qat=True, steps=2)
    network = meteor2.load_checkpoint(summary["checkpoint"])
    prepared = Prepared(network, simulated())
    report = write_bundle(prepared, Request.checked("onnxruntime", tmp_path / "bundle", "int8"))
    rows = {row["name"]: row for row in report["task_scores"]["rows"]}
    assert 0 < rows["plan moved"]["artifact"] < 0.25 and 95 < rows["road IoU"]["artifact"] <= 100

    bundle, frames = meteor2.load_bundle(tmp_path / "bundle"), prepared.samples.held_out
    batch = {
        key: torch.from_numpy(np.stack([each[key].real() for each in frames])).permute(0, 3, 1, 2)
        for key in frames[0]
    }
    with torch.no_grad():
        rounded = Rounding(network, prepared.samples.calibration)(_Pass(network), batch)
    name = "segmentation.front"
    exact = np.stack([each[name] for each in in_pytorch(network, frames)])
    actual = np.stack([bundle.infer(each)[name].real().copy() for each in frames])
    ours = rounded[name].permute(0, 2, 3, 1).numpy()
    apart = np.abs(ours - actual).mean()
    # One rounding that falls the other way changes all after it, so the two never agree exactly.
    error = np.abs(exact - actual).mean()
    assert apart < error and np.abs(exact - ours).mean() == pytest.approx(error, rel=0.2)

    scores = meteor2.evaluate_model(tmp_path / "bundle", simulated())
    assert (
        scores["precision"] == "int8" and scores["lanes"]["by_range_m"]["0-20"]["road_iou"] > 0.85
    )

    infer = bundle.infer
    bundle.infer = lambda inputs: (
        (found := infer(inputs)) | {"plan": Tensor(found["plan"].real() + 0.3)}
    )
    with pytest.raises(CheckFailed, match=r"plan moved is .* tolerance is 0.25"):
        prepared.score(bundle)


@pytest.mark.parametrize(("lift", "split"), [("polar", False), ("ipm", True)])
def test_a_head_with_no_labels_is_left_out_of_the_export(simulated, tmp_path, lift, split):
    scenes = shutil.copytree(simulated(), tmp_path / "scenes")
    for scene in scenes.glob("scene-*"):
        shutil.rmtree(scene / "map")
        shutil.rmtree(scene / "data" / "LIDAR_CONCAT")
        for table in ("object_ann", "surface_ann"):
            (scene / "annotation" / f"{table}.json").write_text("[]")
    summary = train(scenes, tmp_path / "run", steps=1, lift=lift, freeze_trunk=True)
    assert summary["tasks"] == ["boxes", "stationary", "risk", "forecast", "plan"]
    assert any("no labels for depth" in note for note in summary["notes"])
    with pytest.raises(InputError, match="no labels for lanes"):
        train(scenes, tmp_path / "other", tasks=["Lanes"])
    options = {"checkpoint": summary["checkpoint"], "precision": "fp32", "data": scenes}
    report = meteor2.export_bundle("onnxruntime", tmp_path / "bundle", split=split, **options)
    kinds = {output["name"].split(".")[0] for output in report["verification"]["outputs"]}
    assert "heat" in kinds and not kinds & {"lanes", "depth", "light", "segmentation"}
    (first, *_) = meteor2.run_bundle(tmp_path / "bundle", scenes / "scene-00000")["results"]
    assert first["plan"] and first["light"] is None and first["verdict"]["status"] != "pass"


def test_a_scene_in_both_splits_is_refused_even_as_a_copy_or_from_an_earlier_run(
    run, simulated, tmp_path
):
    copy = shutil.copytree(simulated() / "scene-00002", tmp_path / "renamed")
    with pytest.raises(InputError, match="also a training scene"):
        train(simulated(), tmp_path / "out", held_out=copy)
    with pytest.raises(InputError, match="also a training scene"):
        tune(simulated(seed=1, scenes=2), tmp_path / "out", run[1]["checkpoint"], held_out=copy)
    assert not (tmp_path / "out").exists()


def test_a_camera_that_never_varies_is_refused(simulated, tmp_path):
    scenes = shutil.copytree(simulated(), tmp_path / "scenes")
    for image in scenes.rglob("*.jpg"):
        cv2.imwrite(str(image), np.full((72, 128, 3), 9, np.uint8))
    with pytest.raises(InputError, match=r"image\.front never varies"):
        train(scenes, tmp_path / "out")


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_last_save(
    simulated, tmp_path, monkeypatch
):
    losses, calls = LaneLesson.losses, iter([1.0, 1.0, np.nan])
    monkeypatch.setattr(
        LaneLesson, "losses", lambda *given: {"lanes": losses(*given)["lanes"] * next(calls)}
    )
    with pytest.raises(CheckFailed, match="loss lanes is not finite at step 3"):
        train(simulated(), tmp_path, save_every_s=0, freeze_trunk=True)
    assert meteor2.load_checkpoint(tmp_path / "model.safetensors").provenance.trained_on


def test_a_head_that_no_label_reaches_stops_an_epoch_and_is_left_out_of_less(simulated, tmp_path):
    preset = tmp_path / "bonnet.toml"
    grid = "cell_m = 0.2, ahead_m = 4.0, behind_m = 0.0, side_m = 1.0"
    preset.write_text(f'lift = "ipm"\narea = {{ {grid} }}\nrings = [{{ name = "near", {grid} }}]\n')
    options = {"preset": preset, "input_size": (72, 128), "freeze_trunk": True}
    options |= {"tasks": ["boxes", "forecast", "plan"]}
    short = train(simulated(), tmp_path / "short", steps=1, **options)
    assert "taught boxes, forecast, so" in short["notes"][-1]
    assert meteor2.load_checkpoint(short["checkpoint"]).config.tasks == ("plan",)

    options |= {"steps": 3, "batch": 8, "save_every_s": 0}
    with pytest.raises(Stop):
        train(simulated(), tmp_path / "out", progress=stop_at(2), **options)
    with pytest.raises(InputError, match="the head box got no gradient from 24 frames"):
        train(simulated(), tmp_path / "out", **options)


def test_an_image_that_breaks_later_is_named_through_a_loader(simulated, tmp_path):
    scenes = shutil.copytree(simulated(), tmp_path / "scenes")

    def break_them(text):
        for image in scenes.rglob("*.jpg") if text.startswith("training") else ():
            image.write_bytes(image.read_bytes()[:300])

    with pytest.raises(InputError, match=r"^\S+\.jpg: the image is corrupt"):
        train(scenes, tmp_path / "out", workers=1, progress=break_them)


def test_a_checkpoint_that_is_not_a_runs_is_never_replaced(simulated, tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(InputError, match="would be replaced"):
        train(simulated(), tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--qat", "give --checkpoint"),
        ("--steps 3 --epochs 2", "either --steps or"),
        ("--batch 0", "batch: Input should be greater"),
        ("--learning-rate nan", "learning_rate"),
        ("--tasks lanse", "Did you mean 'lanes'"),
        ("--tasks forecast", "need that task"),
        ("--teacher none", "none: no such file"),
        ("--rig front --input-size 216x384", "are 128 wide"),
        ("--rig nuscenes", "CAM_FRONT"),
        ("--retarget", "give both"),
    ],
)
def test_bad_options_get_one_line(simulated, tmp_path, options, words):
    command = ["train", str(simulated()), "--out", str(tmp_path / "out"), *options.split()]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 2 and words in result.stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_eval_prints_one_json_document_or_a_table(run, simulated):
    command = ["eval", run[1]["checkpoint"], str(simulated(seed=1, scenes=2)), "--frames", "4"]
    plan = json.loads(CliRunner().invoke(app, [*command, "--format", "json"]).stdout)["plan"]
    text = CliRunner().invoke(app, command).stdout
    assert f"{plan['constant_velocity_ade_m']:.3f}" in text and "simulator only" in text

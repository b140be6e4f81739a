"""A bundle appears whole or not at all, loads only whole, and runs by itself."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import meteor2
from meteor2 import InputError, ToolchainError
from meteor2.export import pipeline
from meteor2.export.bundle import bundle_files
from meteor2.export.pipeline import write_bundle
from meteor2.export.proof import write_reference
from meteor2.export.request import Request
from meteor2.runtime.atomic import replacing_folder
from meteor2.runtime.reference import Reference
from meteor2.spec.manifest import Manifest, sha256
from meteor2.targets.isolation import compile_graph
from meteor2.targets.toolchains import Job
from meteor2.targets.toolchains.onnx import Onnx
from tests.bundles import contents
from tests.recordings import write_images
from tests.test_cli import cli


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported("onnxruntime")[0], tmp_path / "b")


def run_py(python, bundle, *arguments):
    command = [python, "-I", str(bundle / "run.py"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=bundle.parent)


def damaged_in_turn(bundle, names):
    """Yields with each file changed in one bit, cut to a half, emptied, and missing."""
    for name in names:
        path = bundle / name
        original = path.read_bytes()
        middle = original.index(b'"fx"') + 7 if name == "manifest.json" else len(original) // 2
        flipped = original[:middle] + bytes([original[middle] ^ 1]) + original[middle + 1 :]
        for data in (flipped, original[:middle], b""):
            path.write_bytes(data)
            yield name
        path.unlink()
        yield name
        path.write_bytes(original)


def test_any_changed_or_missing_file_is_refused(exported, tmp_path):
    bundle = shutil.copytree(exported("conv-only", "int8", "ipm", split=True)[0], tmp_path / "b")
    names = [name for name in Manifest.read(bundle).files if "/" not in name]
    for name in damaged_in_turn(bundle, ["manifest.json", "meteor2/spec/grid.py", *names]):
        with pytest.raises(InputError, match=name):
            meteor2.load_bundle(bundle)
    for name in damaged_in_turn(bundle, ["cells.npz"]):
        for command in (
            ["bench", bundle], ["run", bundle, tmp_path],
            ["check", bundle, "--target", "conv-only"],
            ["retable", bundle, "--rig", "front", "--out", tmp_path / "other"],
        ):  # fmt: skip
            result = cli(*command)
            assert result.exit_code == 2 and name in result.stderr.splitlines()[-1], command


def test_the_runner_runs_none_of_its_own_code_that_has_changed(bundle):
    names = ["manifest.json", "meteor2/__init__.py", "meteor2/spec/manifest.py"]
    for name in damaged_in_turn(bundle, names):
        result = run_py(sys.executable, bundle, "verify")
        (line,) = result.stderr.splitlines()
        assert (result.returncode, result.stdout) == (2, "") and name in line


def test_an_export_replaces_a_bundle_and_nothing_else(bundle, prepared, tmp_path):
    write_bundle(prepared("polar", "front"), Request.checked("conv-only", bundle, "fp32"))
    assert Manifest.read(bundle).target == "conv-only" and not (bundle / "model.int8.onnx").exists()
    assert list(tmp_path.iterdir()) == [bundle]

    (bundle / "meteor2" / "notes.txt").write_text("mine")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "manifest.json").write_text("{}")
    (tmp_path / "file").write_text("mine")
    before = contents(tmp_path)
    for out in (bundle, tmp_path / "other", tmp_path / "file"):
        with pytest.raises(InputError, match=r"holds other files|is a file"):
            meteor2.export_bundle("onnxruntime", out)
    assert contents(tmp_path) == before


def test_a_file_that_arrives_during_the_export_is_not_lost(bundle):
    with pytest.raises(InputError, match="late"), replacing_folder(bundle, bundle_files):
        (bundle / "late").write_text("mine")
    assert (bundle / "late").read_text() == "mine"


def test_a_full_disk_is_one_line_and_leaves_the_old_bundle(bundle, prepared, monkeypatch):
    monkeypatch.setattr(pipeline, "Prepared", lambda *_, cache: prepared("polar", "front"))
    before, limits = contents(bundle.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        result = cli("export", "--target", "onnxruntime", "--input-size", "64x96", "--out", bundle)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 2
    assert result.stderr.endswith(f"error: {bundle}: File too large; make room, and run it again\n")
    assert contents(bundle.parent) == before and list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("step", ["compiling", "verifying", "timing"])
def test_ctrl_c_leaves_the_old_bundle_and_is_no_verdict(bundle, prepared, monkeypatch, step):
    def progress(text):
        if text.startswith(step):
            raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "Prepared", lambda *_, cache: prepared("polar", "front"))
    monkeypatch.setattr("meteor2.cli.export.progress", progress)
    before = contents(bundle.parent)
    result = cli("export", "--target", "onnxruntime", "--input-size", "64x96", "--out", bundle)
    assert result.exit_code == 130
    assert contents(bundle.parent) == before and list(bundle.parent.iterdir()) == [bundle]


class Crashing(Onnx):
    isolated = True

    def compile(self, model, job):
        if job.options["hang"]:
            signal.pause()
        os.kill(os.getpid(), signal.SIGSEGV)


@pytest.mark.parametrize(
    ("hang", "limit_s", "message"), [(False, 300, "SIGSEGV"), (True, 1, "hung for 1 s")]
)
def test_a_compiler_that_crashes_or_hangs_is_one_clear_error(
    prepared, tmp_path, hang, limit_s, message
):
    job = Job("model", tmp_path, "fp32", {"hang": hang})
    with pytest.raises(ToolchainError, match=message):
        compile_graph(Crashing(), prepared("polar", "front").graph, job, limit_s)


@pytest.mark.parametrize(
    "options", [{}, {"lift": "ipm", "split": True}, {"lift": "lowrank", "split": True}]
)
def test_the_runner_infers_verifies_and_times_on_a_boards_python(exported, tmp_path, options):
    python = os.environ.get("METEOR2_BOARD_PYTHON")
    if not python:
        pytest.skip(
            "set METEOR2_BOARD_PYTHON to a Python 3.10 with numpy 1.26, OpenCV and onnxruntime"
        )
    bundle = shutil.copytree(exported("onnxruntime", **options)[0], tmp_path / "b")
    images = write_images(tmp_path / "images", meteor2.load_rig("front").cameras[0])
    before = contents(bundle)
    report, infer = (
        run_py(python, bundle, "report", "--runs", 2),
        run_py(python, bundle, "infer", images, "--speed", 8),
    )
    assert (report.returncode, infer.returncode) == (0, 0), report.stderr + infer.stderr
    versions = json.loads(report.stdout)["latency"]["versions"]
    assert versions["python"].startswith("3.10.") and versions["numpy"].startswith("1.26.")
    results = json.loads(infer.stdout), meteor2.run_bundle(bundle, images, speed_mps=8)
    np.testing.assert_allclose(
        *([f["plan"]["paths_m"] for f in each["results"]] for each in results), atol=0.5
    )
    assert contents(bundle) == before


def test_the_runner_fails_an_artifact_that_computes_something_else(bundle):
    reference, manifest = Reference.read(bundle), Manifest.read(bundle)
    replace(reference, outputs=reference.outputs[::-1]).write(bundle)
    replace(
        manifest, files=manifest.files | {"reference.npz": sha256(bundle / "reference.npz")}
    ).write(bundle)
    result = run_py(sys.executable, bundle, "verify")
    assert result.returncode == 1 and len(json.loads(result.stdout)["problems"]) == 15


def test_an_output_that_synthetic_frames_leave_weak_is_held_to_the_export(bundle):
    model, reference = meteor2.load_bundle(bundle), Reference.read(bundle)
    write_reference(
        model, replace(reference, outputs=[o | {"light": -o["light"]} for o in reference.outputs])
    )
    rewritten = Reference.read(bundle)
    assert rewritten.from_export == ("light",) and not rewritten.verify(model).problems
    np.testing.assert_array_equal(rewritten.outputs[0]["plan"], reference.outputs[0]["plan"])


def test_a_boards_results_join_the_report_of_their_own_bundle_only(bundle, exported, tmp_path):
    results = json.loads(run_py(sys.executable, bundle, "report", "--runs", 2).stdout)
    results["latency"]["machine"] = "<i>board</i>"
    path = tmp_path / "board.json"
    path.write_text(json.dumps(results), "utf-8-sig")
    for _ in range(2):
        meteor2.import_board_results(bundle, path)
    assert len(json.loads((bundle / "report.json").read_text())["boards"]) == 1
    assert "On &lt;i&gt;board" in (page := (bundle / "report.html").read_text())
    assert "only if the machine is one" in page
    assert meteor2.verify_bundle(bundle)["passed"]
    with pytest.raises(InputError, match="another bundle"):
        meteor2.import_board_results(exported("onnxruntime", "fp32")[0], path)
    with pytest.raises(InputError, match="not what"):
        meteor2.import_board_results(bundle, bundle / "report.json")


def test_a_desktops_results_prove_nothing_of_an_arm_board(bundle, tmp_path):
    profile = tmp_path / "onnxruntime.toml"
    profile.write_text('extends = "onnxruntime"\nprocessor = "aarch64"')
    manifest = Manifest.read(bundle)
    latency = manifest.read_report(bundle)["host_latency"]
    for machine, counts in (("Desk, x86_64, 16 cores", False), ("Pi, aarch64, 4 cores", True)):
        results = {"kind": "board", "digest": manifest.digest}
        results |= {"latency": latency | {"machine": machine}}
        results |= {"verification": {"passed": True, "problems": []}}
        (tmp_path / "board.json").write_text(json.dumps(results))
        meteor2.import_board_results(bundle, tmp_path / "board.json")
        (checked,) = meteor2.check_model(bundle, profile)
        assert (machine in checked.latency.source) == counts
        assert any("Desk, x86_64, 16 cores do not count" in note for note in checked.notes)


def test_the_cell_file_holds_the_decoders_positions(bundle):
    (sheet,) = meteor2.load_bundle(bundle).layout.sheets
    with np.load(bundle / "cells.npz") as cells:
        np.testing.assert_allclose(cells["front.xy_m"], sheet.cells.xy_m, rtol=1e-6)
        assert cells["front.lane_xy_m"].shape[:2] == tuple(2 * side for side in sheet.shape)

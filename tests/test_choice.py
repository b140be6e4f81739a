"""`--lift auto`, `meteor2 compare` and `meteor2 targets`."""

import json
import sys
from dataclasses import replace

import pytest

import meteor2
from meteor2 import CheckFailed, InputError, ToolchainError
from meteor2.export import auto_lift, compare
from meteor2.export.auto_lift import Choice, among_all, first_that_fits
from meteor2.export.fitting import fitted
from meteor2.export.pipeline import write_bundle
from meteor2.export.request import Request
from meteor2.targets.graph import Graph, stage_of
from meteor2.targets.profile import load_profile, target_names
from meteor2.targets.toolchains import Offer, Placement
from meteor2.targets.toolchains.onnx import Onnx
from tests.conftest import SMALL
from tests.onnx_graphs import operators, profile_file
from tests.test_cli import cli

FRONT = meteor2.load_rig("front")


class Estimating(Onnx):
    def offer(self, options, is_host):
        return Offer("compiled", estimates=True)


def estimating(**by_lift):
    """A compiler that tells the lifts by their operators."""

    def place(model, *_):
        found = set(operators(model))
        lift = "ipm" if "GridSample" in found else "lowrank" if "MatMul" in found else "polar"
        if isinstance(result := by_lift[lift], Exception):
            raise result
        return result

    return place


def ms(value, **others):
    return Placement("Acme", 1, estimate_ms=value, **others)


@pytest.mark.parametrize(
    ("polar", "ipm", "lowrank", "first", "evidence"),
    [
        (ms(3), ms(1), ms(2), "ipm", "estimate"),
        (ms(3), ms(1, uncosted=1), ms(2), "lowrank", "estimate"),
        (ms(3), ms(1, fallbacks={"a": "b"}), ToolchainError("hung"), "polar", "estimate"),
        (Placement("Acme", 0, refusal="no"), ms(5), ms(4), "lowrank", "estimate"),
        (ms(3, uncosted=1), ms(1), ms(2), "polar", None),
    ],
)
def test_auto_takes_the_fastest_whole_estimate(
    prepared, tmp_path, monkeypatch, polar, ipm, lowrank, first, evidence
):
    monkeypatch.setattr(auto_lift, "place_graph", estimating(polar=polar, ipm=ipm, lowrank=lowrank))
    monkeypatch.setattr(
        auto_lift, "_after_the_neck", lambda _, lift, __: prepared(lift, "front").graph
    )
    request = replace(Request.checked("onnxruntime", tmp_path / "b"), toolchain=Estimating())
    choice = among_all(FRONT, SMALL, request, print)
    assert (choice.lifts[0], choice.evidence) == (first, evidence)
    assert ("(estimate: Acme)" in choice.why) == bool(evidence)
    assert ("ipm" in choice.passed_over) == bool(ipm.fallbacks)


def test_what_is_raced_is_the_network_less_its_trunk_and_neck(prepared):
    whole = Graph(prepared("ipm", "front").graph)
    tail = Graph(auto_lift._after_the_neck(FRONT, "ipm", SMALL))
    rest = [each for each in whole.nodes if stage_of(each) not in ("trunk", "neck")]
    assert sum(map(tail.macs, tail.nodes)) == sum(map(whole.macs, rest))
    assert sorted(operators(tail.model)) == sorted(each.op_type for each in rest)


def test_a_rolled_camera_rules_out_polar_and_says_why(tmp_path):
    rolled = replace(FRONT.cameras[0], roll_deg=90)
    request = Request.checked("onnxruntime", tmp_path / "b")
    choice = among_all(replace(FRONT, cameras=(rolled,)), SMALL, request, print)
    assert "polar" not in choice.lifts and "rolled" in choice.passed_over["polar"]


def test_a_checkpoint_keeps_its_lift_and_is_split_only_where_it_must_be(tmp_path):
    network = meteor2.build_network(lift="ipm", input_size=(64, 96))
    meteor2.save_checkpoint(network, tmp_path / "net.safetensors")
    options = "--checkpoint", tmp_path / "net.safetensors", "--precision", "fp32"
    result = cli("export", "--target", "conv-only", *options, "--out", tmp_path / "b")
    report = json.loads((tmp_path / "b" / "report.json").read_text())
    assert (report["lift"], report["split"], report["weights"]["changes"]) == ("ipm", True, [])
    assert "GridSample" in report["lift_choice"]["passed_over"]["ipm"]
    assert "ipm, split" in result.stdout and "not ipm: conv-only refuses" in result.stdout
    assert "Why this lift" in (tmp_path / "b" / "report.html").read_text()


def test_where_no_lift_fits_each_has_its_reason(prepared, tmp_path):
    request = Request.checked(profile_file(tmp_path, "[rules]\nmax_dimension = 99"), tmp_path / "b")
    with pytest.raises(CheckFailed, match=r"no lift fits chip\. polar: .*no dimension") as failure:
        first_that_fits(
            Choice(["polar", "ipm"], ""),
            lambda lift: prepared(lift, "front"),
            request,
            lambda network, request, _: write_bundle(network, request),
        )
    assert list(failure.value.details["passed_over"]) == ["polar", "ipm", "ipm, split"]


@pytest.mark.parametrize("rig", ["front", "drs"])
def test_every_target_takes_the_default_network_whole(prepared, rig):
    for profile in map(load_profile, target_names()):
        result = fitted(prepared("polar", rig).graph, profile, profile.default_precision, False)
        assert (result.coverage.findings, result.coverage.partitions) == ([], 1), profile.name


@pytest.mark.parametrize(("target", "lift"), [("tda4vm", "ipm"), ("intel-npu", "polar")])
def test_a_chip_with_no_compiler_here_is_verified_and_stays_at_rules(exported, target, lift):
    folder, report = exported(target, lift=lift)
    assert (report["verified"]["evidence"], report["verified"]["on_target"]) == ("rules", False)
    assert report["target_latency"]["evidence"] == "bound" and not (folder / "cache").exists()
    if target == "intel-npu":
        with pytest.raises(ToolchainError, match="OpenVINO finds none"):
            meteor2.load_bundle(folder)
        return
    for name in ("image", "ground"):
        assert meteor2.check_model(folder / f"{name}.int8.onnx", target)[0].passed


@pytest.fixture
def shared_captures(prepared, monkeypatch):
    monkeypatch.setattr(compare, "build_network", lambda rig, lift, input_size: lift)
    monkeypatch.setattr(compare, "Prepared", lambda lift, cache: prepared(lift, "front"))


def test_compare_shows_every_lift_on_every_target(shared_captures, tmp_path):
    chip = profile_file(tmp_path, "[rules]\nmax_dimension = 99", name="<b>chip")
    targets = ["--target", "orin-agx", "--target", "conv-only", "--target", chip, "--no-compile"]
    result = cli("compare", *targets, "--html", tmp_path / "c.html", "--format", "json")
    cells = {(each["target"], each["lift"]): each for each in json.loads(result.stdout)["cells"]}
    support = [
        cells[t, lift]["support"] for t in ("orin-agx", "conv-only") for lift in ("ipm", "polar")
    ]
    assert support == ["whole", "whole", "split", "whole"] and len(cells) == 9
    assert (
        cells["<b>chip", "polar"]["support"] == "no" and "99" in cells["<b>chip", "polar"]["note"]
    )
    assert cells["conv-only", "ipm"]["partitions"] == 2
    assert not any(each["fastest"] for each in cells.values())
    page = (tmp_path / "c.html").read_text()
    assert page.count('<rect class="bound"') == 3 and "<b>chip" not in page and "http" not in page
    assert "bound ranks nothing" in cli("compare", *targets[:2], "--no-compile").stdout


def test_compare_times_this_machine_and_sizes_the_weights(shared_captures, exported):
    cells = meteor2.compare_lifts(["onnxruntime"], lifts=["polar", "ipm"])["cells"]
    assert {(each["evidence"], each["latency"]["evidence"]) for each in cells} == {
        ("ran", "measured")
    }
    fastest = min(cells, key=lambda each: each["latency"]["ms"])
    assert [each for each in cells if each["fastest"]] == [fastest]
    size = (exported("onnxruntime")[0] / "model.int8.onnx").stat().st_size
    assert cells[0]["size_mb"] == pytest.approx(size / 1e6, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lifts": ["plar"]}, "'polar'"), ({"html": "rig.toml"}, ".html"), ({"rig": "frnt"}, "front")],
)
def test_compare_refuses_bad_input_before_any_capture(options, message):
    with pytest.raises(InputError, match=message):
        meteor2.compare_lifts(**options, progress=pytest.fail)


def test_targets_tells_what_is_missing_and_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    found = json.loads(cli("targets", "--format", "json").stdout)["targets"]
    by_name = {each["name"]: each for each in found}
    assert list(by_name) == target_names()
    for name in ("openvino", "intel-npu"):
        assert not by_name[name]["installed"] and "'.[openvino]'" in by_name[name]["to_get_more"]
    best = {name: (each["evidence"], each["latency"]) for name, each in by_name.items()}
    assert (best["onnxruntime"], best["tda4vm"]) == (("ran", "measured"), ("rules", "bound"))
    assert "intel-npu, openvino: openvino is not installed" in cli("targets").stdout
    assert "8 TOPS" in cli("targets", "TDA4VM").stdout and cli("targets", "tda").exit_code == 2

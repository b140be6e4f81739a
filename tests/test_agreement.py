"""The generated graphs, and a quick part of the agreement between rules and compilers."""

import json

import onnx
import pytest

from benchmarks.agreement import main, outcomes, summary
from benchmarks.generated.cases import LIMIT, generate
from benchmarks.generated.operators import TEMPLATES
from meteor2.spec.errors import ToolchainError
from meteor2.targets.graph import attributes
from meteor2.targets.profile import load_profile
from meteor2.targets.rules import findings
from meteor2.targets.toolchains import toolchain_named


def installed(target):
    profile = load_profile(target)
    try:
        toolchain_named(profile.toolchain).check_installed(profile.options)
    except ToolchainError as error:
        pytest.skip(str(error))
    return profile


def test_graphs_lie_on_both_sides_of_a_documented_limit():
    """The DLA's pools take windows of up to 8, and strides of up to 16."""
    rules = load_profile("orin-dla").rules
    graphs = [
        case.build() for case in generate(rules, None, only=["MaxPool"]) if case.kind == LIMIT
    ]
    seen = {
        (name, max(attributes(graph.nodes[-1])[name]), not findings(graph, rules))
        for graph in graphs
        for name in ("kernel_shape", "strides")
    }
    assert {("kernel_shape", 8, True), ("strides", 16, True)} < seen
    assert {("kernel_shape", 9, False), ("strides", 17, False)} < seen
    assert not {("kernel_shape", 9, True), ("strides", 17, True)} & seen


def test_a_seed_gives_the_same_valid_graphs_each_time():
    rules = load_profile("conv-only").rules
    first, second, other = (generate(rules, 60, seed) for seed in (5, 5, 6))
    assert len({case.name for case in first}) == 60 and len({case.kind for case in first}) == 5
    assert [case.name for case in first] != [case.name for case in other]
    for one, two in zip(first, second, strict=True):
        assert one.build().model == two.build().model
        onnx.checker.check_model(one.build().model, full_check=True)


@pytest.mark.parametrize("target", ["ethos-u85", "rk3588"])
def test_every_listed_operator_has_graphs(target):
    assert load_profile(target).rules.operators.keys() <= TEMPLATES.keys()


@pytest.mark.parametrize(
    ("target", "count", "only"),
    [
        ("ethos-u85", 100, ()),
        ("rk3588", 60, ("Conv", "ConvTranspose", "MaxPool", "Concat", "Slice", "GridSample")),
    ],
)
def test_the_rules_pass_nothing_that_the_compiler_refuses(target, count, only):
    profile = installed(target)
    report = summary(list(outcomes(profile, generate(profile.rules, count, only=only))))
    assert report["false_passes"] == report["unconfirmed_passes"] == []
    assert report["asked"] > report["taken_whole"] > count / 3
    assert len(report["false_alarms"]) <= count / 15


def test_a_profile_that_is_wrong_either_way_is_found_out(tmp_path, capsys):
    installed("ethos-u85")
    profile, cache = tmp_path / "wrong.toml", tmp_path / "verdicts"
    profile.write_text(
        'extends = "ethos-u85"\n[rules.operators.Sin]\n[rules.operators.Relu]\nranks = [4]\n'
    )
    arguments = ["--target", str(profile), "--only", "Sin", "Relu", "--count", "30"]
    reports = []
    for _ in range(2):
        assert main([*arguments, "--format", "json", "--cache", str(cache)]) == 1
        reports.append((json.loads(capsys.readouterr().out), cache.read_text()))
    assert reports[0] == reports[1]
    assert all("Sin" in each["name"] for each in reports[0][0]["false_passes"])
    assert {each["name"].split(",")[0] for each in reports[0][0]["false_alarms"]} == {"Relu"}
    assert reports[0][0]["false_passes"]


@pytest.mark.parametrize("target", ["ethos-u85", "rk3588"])
def test_other_peoples_graphs_get_the_compilers_verdict(target, shared_data, tmp_path, capsys):
    installed(target)
    for name in ("light_squeezenet.onnx", "xfeat_layer3_50.onnx"):
        (tmp_path / name).symlink_to(shared_data / "onnx" / name)
    assert (
        main(["--target", target, "--count", "0", "--onnx", str(tmp_path), "--format", "json"]) == 0
    )
    squeezenet, xfeat = json.loads(capsys.readouterr().out)["files"]
    assert not squeezenet["unasked"] and xfeat["finding"] and "fixed shapes" in xfeat["unasked"]

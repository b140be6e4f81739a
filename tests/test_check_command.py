"""`meteor2 check` as a CI job uses it: shares, budgets, baselines, formats and bad files."""

import itertools
import json
import re
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import yaml
from markdown_it import MarkdownIt
from onnx import helper

import meteor2
from meteor2 import InputError, check_model
from meteor2.targets.coverage import coverage
from meteor2.targets.formats import as_json
from meteor2.targets.graph import Graph
from meteor2.targets.profile import load_profile
from meteor2.targets.toolchains import Placement
from tests.conftest import ROOT
from tests.onnx_graphs import model_of, node, normal, profile_file
from tests.test_cli import cli

W = normal(4, 4, 1, 1)


def chain(*operators, names=None):
    """Each reads the one before. `conv-only` takes Conv, and no other of those used here."""
    tensors = ["x", *(f"t{n}" for n in range(1, len(operators))), "y"]
    nodes = [
        node(op, f"{tensors[n]} w" if op == "Conv" else tensors[n], tensors[n + 1], f"{op}_{n}")
        for n, op in enumerate(operators)
    ]
    for each, name in zip(nodes, names or (), strict=False):
        each.name = name
    return model_of(nodes, w=W)


@pytest.fixture
def check(tmp_path):
    def ran(model, *options, target="conv-only"):
        onnx.save(model, tmp_path / "m.onnx")
        return cli("check", tmp_path / "m.onnx", "--target", target, *options)

    return ran


def verdict(result):
    (only,) = json.loads(result.stdout)["targets"]
    assert result.exit_code == (not only["passed"])
    return only


def test_shares_count_nodes_and_work_apart(check):
    nodes = [node("Conv", "x w", "c"), node("MatMul", "c m", "p"), node("Tanh", "p")]
    found = verdict(check(model_of(nodes, w=W, m=normal(10, 12)), "--format", "json"))
    conv, product = 4 * 4 * 60, 4 * 6 * 10 * 12
    assert found["node_share"] == pytest.approx(1 / 3) and found["partitions"] == 1
    assert found["work_share"] == pytest.approx(conv / (conv + product))
    assert all(each["mend"] and each["wanted"] for each in found["findings"])


@pytest.mark.parametrize("seed", range(25))
def test_partitions_are_the_fewest_that_any_order_of_the_nodes_gives(seed):
    rng, count = np.random.default_rng(seed), 7
    reads = [rng.integers(max(-1, n - 3), n, 2) for n in range(count)]
    is_taken = rng.random(count) < 0.6
    nodes = [
        node(["Mean", "Max"][int(is_taken[n])], " ".join(f"t{r}" for r in reads[n]), f"t{n}", "")
        for n in range(count)
    ]
    model = model_of(nodes, outputs=f"t{count - 1}")
    model.graph.input[0].name = "t-1"

    def orders(done):
        ready = [n for n in range(count) if n not in done and {*reads[n]} <= {-1, *done}]
        return [order for n in ready for order in orders([*done, n])] or [done]

    fewest = min(sum(key for key, _ in itertools.groupby(is_taken[o])) for o in orders([]))
    assert coverage([Graph(model)], load_profile("orin-dla")).partitions == fewest


def test_a_bound_can_fail_a_budget_and_never_pass_one(check, tmp_path):
    # 960 multiply-accumulates at 0.96 million a second.
    chip = profile_file(tmp_path, "[peak]\ntops.int8 = 1.92e-6\nsource = 'made up'")
    for budget, wanted in ((0.99, "is over"), (1.01, "unproven")):
        options = "--max-latency-ms", budget, "--format", "json"
        found = verdict(check(chain("Conv"), *options, target=chip))
        assert (found["latency"]["evidence"], found["latency"]["ms"]) == ("bound", pytest.approx(1))
        assert not found["passed"] and wanted in found["gates"]["latency"]
    assert "unproven" in check(chain("Conv"), "--max-latency-ms", 5).stdout


def test_rules_do_not_meet_a_requirement_for_more(check):
    assert check(chain("Conv"), "--require", "RULES").exit_code == 0
    for options in (("compiled",), ("compiled", "--compile"), ("ran",)):
        result = check(chain("Conv"), "--require", *options)
        assert result.exit_code == 1 and "the evidence is rules" in result.stdout


def test_a_bundle_brings_its_evidence_for_its_own_target_only(exported):
    folder, report = exported("onnxruntime")
    ms = report["host_latency"]["inference_ms"]["median"]
    own, other = check_model(folder, ["onnxruntime", "openvino"], require="ran", max_latency_ms=ms)
    assert own.passed and (own.latency.evidence, own.latency.ms) == ("measured", ms)
    assert other.latency is None and all(other.gates.values())
    assert not check_model(folder, "onnxruntime", max_latency_ms=ms * 0.99)[0].passed
    assert not check_model(folder, "onnxruntime", precision="fp32", require="ran")[0].passed


@pytest.mark.parametrize(("target", "counts"), [("onnxruntime", True), ("conv-only", False)])
def test_a_boards_time_counts_only_if_the_bundle_runs_on_the_target(
    exported, tmp_path, target, counts
):
    folder = shutil.copytree(exported(target)[0], tmp_path / "b")
    report = json.loads((folder / "report.json").read_text())
    for passed in (True, False):
        board = {"kind": "board", "digest": report["digest"]}
        board["latency"] = report["host_latency"] | {"machine": "my board"}
        board["verification"] = {"passed": passed, "problems": []}
        (tmp_path / "board.json").write_text(json.dumps(board))
        meteor2.import_board_results(folder, tmp_path / "board.json")
        (after,) = check_model(folder, target, require="ran", max_latency_ms=1e6)
        assert after.passed == (passed and counts) and ("board" in after.gates) != passed
        assert ("my board" in str(after.latency)) == after.passed
        assert counts or after.latency is None


def test_a_bundles_evidence_is_not_lent_to_another_chip_of_the_same_name(exported, tmp_path):
    namesake = profile_file(tmp_path, "", base="rpi5", name="onnxruntime")
    (result,) = check_model(exported("onnxruntime")[0], namesake, max_latency_ms=1e6)
    assert result.evidence == "rules" and "unproven" in result.gates["latency"]


def test_a_baseline_never_excuses_a_compiler_that_builds_nothing(tmp_path):
    def refuses(*_):
        return Placement("Acme 2", 0, refusal="out of memory")

    onnx.save(chain("Conv"), path := tmp_path / "m.onnx")
    (base := tmp_path / "base.json").write_text(
        as_json(check_model(path, "conv-only", compiler=refuses))
    )
    assert not check_model(path, "conv-only", compiler=refuses, baseline=base)[0].passed


def test_a_compiler_that_saw_a_converted_graph_does_not_excuse_its_opset(tmp_path):
    onnx.save(model_of([node("Relu")], opset=12), path := tmp_path / "m.onnx")
    (result,) = check_model(path, "tflite", compiler=lambda *_: Placement("Acme 2", 1))
    assert [each.rule for each in result.findings] == ["opset"] and not result.notes


def test_a_product_of_constants_adds_nothing_to_the_bound():
    nodes = [node("MatMul", "a b", "m"), node("MatMul", "x m")]
    merged = model_of(nodes, a=normal(10, 500), b=normal(500, 10))
    plain = model_of(nodes[1:], m=normal(10, 10))
    one, other = (coverage([Graph(each)], load_profile("sa8650")) for each in (merged, plain))
    assert one.latency == other.latency and one.latency.evidence == "bound"


def test_a_split_bundle_is_two_partitions(exported):
    folder = exported("conv-only", lift="ipm", split=True)[0]
    assert check_model(folder, "conv-only", max_partitions=2)[0].passed
    (tight,) = check_model(folder / "manifest.json", "conv-only", max_partitions=1)
    assert "2 partitions" in tight.gates["partitions"] and "lift" in tight.notes[0]


@pytest.mark.parametrize(
    ("now", "new", "passed"),
    [
        (chain("Conv", "Tanh", "Conv"), [], True),
        (chain("Conv", "Conv", "Tanh", "Conv"), [], True),
        (chain("Conv"), [], True),
        (chain("Conv", "Tanh", "Tanh", "Conv"), ["Tanh_2"], False),
        (chain("Conv", "Erf", "Conv"), ["Erf_1"], False),
        (chain("Conv", "Tanh", "Conv", names=["a", "elsewhere"]), ["elsewhere"], False),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_what_the_baseline_lacks_fails(check, tmp_path, now, new, passed, encoding):
    earlier = check(chain("Conv", "Tanh", "Conv"), "--format", "json").stdout
    (tmp_path / "base.json").write_text(earlier, encoding)
    found = verdict(check(now, "--baseline", tmp_path / "base.json", "--format", "json"))
    assert [each["node"] for each in found["findings"]] == new and found["passed"] == passed


def test_a_known_finding_that_now_cuts_the_graph_in_two_is_new(check, tmp_path):
    check(chain("Conv", "Conv", "Tanh"), "--save", base := tmp_path / "base.json")
    worse = chain("Conv", "Tanh", "Conv")
    assert "FAIL partitions: 2" in check(worse, "--baseline", base).stdout
    assert check(worse, "--baseline", base, "--max-partitions", 2).exit_code == 0
    assert check(worse, "--baseline", base, "--save", base).exit_code == 2


NAMES = ["<script>&]]>\"'", "a|b`c``\\|*x*[l](u) @me", "line\nbreak\x1b[31m\x00", "日本"]


def test_names_stay_text_in_every_format(check, tmp_path):
    model = chain("Tanh", "Erf", "Exp", "Abs", names=NAMES)
    files = [tmp_path / name for name in ("r.json", "r.XML", "r.md")]
    text = check(model, *(word for file in files for word in ("--save", file))).stdout
    assert "\x1b" not in text and "line?break" in text
    (saved,) = json.loads(files[0].read_bytes())["targets"]
    assert [each["node"] for each in saved["findings"]] == NAMES

    assert check(model, "--format", "JUnit").stdout == files[1].read_text()
    root = ElementTree.parse(files[1]).getroot()
    cases = [case.get("name") for case in root.iter("testcase") if case.find("failure") is not None]
    assert int(root.get("failures")) == len(cases) == 5
    assert {f"{name}: operator" for name in NAMES if name.isprintable()} < set(cases)

    tokens = MarkdownIt("commonmark").enable("table").parse(files[2].read_text("utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {each.type for each in inline} == {"text", "code_inline"}
    spans = [each.content for each in inline if each.type == "code_inline"]
    assert spans[0].startswith(NAMES[0]) and spans[1].startswith(NAMES[1])


def test_bad_input_still_gives_a_document_that_ci_can_show(tmp_path):
    command = "check", tmp_path / "none.onnx", "--target", "conv-only", "--format"
    junit, document = cli(*command, "junit"), cli(*command, "json")
    assert (junit.exit_code, document.exit_code) == (2, 2)
    assert ElementTree.fromstring(junit.stdout).get("errors") == "1"
    assert "No such file" in json.loads(document.stdout)["error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--require compile", "Did you mean 'compiled'"),
        ("--max-partitions 0", "at least 1"),
        ("--max-latency-ms nan", "above 0"),
        ("--baseline none.json", "No such file"),
        ("--baseline m.onnx", "no baseline"),
        ("--precision fp32 --target imx8mp", "imx8mp has no fp32"),
        ("--input-shape x=1x4xHxW", "no input shape"),
        ("--input-shape z=1x4x6x10", "unknown input 'z'"),
        ("--input-shape 1x4x6x11", "is 1x4x6x10, which"),
        ("--save report.pdf", "ends in"),
        ("--rewrite new.onnx --target tflite", "one target"),
    ],
)
def test_a_bad_option_is_one_line_and_exit_2(check, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    result = check(chain("Conv"), *options.split())
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1


def test_dynamic_shapes_are_a_finding_that_an_option_mends(check):
    nodes = [node("Shape", "x", "s"), node("Conv", "x w", "c"), node("Reshape", "c s")]
    model = model_of(nodes, ("batch", 4, "rows", -1), w=W)
    loose = check(model, target="tflite")
    assert loose.exit_code == 1 and "--input-shape" in loose.stdout
    for shape in ("x=1x4x6x10", "1,4,6,10"):
        assert check(model, "--input-shape", shape, target="tflite").exit_code == 0


def test_a_shape_that_onnx_loses_track_of_is_no_finding(check):
    nodes = [node("Shape", "x", "s"), node("Expand", "x s", "e"), node("Relu", "e")]
    assert check(model_of(nodes, opset=12), target="intel-npu").exit_code == 0


def test_an_old_opset_is_a_finding_and_a_local_function_is_judged_by_its_body(check):
    assert "opset is 9" in check(model_of([node("Relu")], opset=9), target="tflite").stdout
    model = model_of([node("Mine", domain="acme")])
    body = [node("Erf", "a", "b")]
    model.functions.append(helper.make_function("acme", "Mine", "a", "b", body, model.opset_import))
    assert check(model, target="onnxruntime").exit_code == 0
    assert "operator is Erf" in check(model).stdout


def test_external_weights_must_be_whole_and_beside_the_model(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path, weights = folder / "m.onnx", folder / "m.data"
    model = model_of([node("Conv", "x w")], w=normal(400, 4, 1, 1))
    onnx.save(model, path, save_as_external_data=True, location=weights.name)
    assert check_model(path, "conv-only")[0].passed
    assert cli("check", path, "--target", "onnxruntime", "--compile").exit_code == 0
    elsewhere = shutil.copy(weights, tmp_path)
    weights.write_bytes(weights.read_bytes()[:-1])
    (folder / "link").symlink_to(elsewhere)
    locations = {"m.data": "cut short", "gone": "missing"}
    locations |= dict.fromkeys(("../m.data", str(elsewhere), "link"), "outside its folder")
    for location, message in locations.items():
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match=message):
            check_model(path, "conv-only")


def test_a_file_damaged_anywhere_gives_a_verdict_or_bad_input(tmp_path):
    nodes = [node("Conv", "x w", "c", pads=[0] * 4), node("Resize", "c - s", mode="nearest")]
    whole = model_of(nodes, w=W[:1], s=np.float32([1, 1, 2, 2])).SerializeToString()
    rng, profiles, refused = np.random.default_rng(0), ["tda4vm"], 0
    for place in range(len(whole)):
        data = bytearray(whole)
        data[place] ^= 1 << rng.integers(8)
        (tmp_path / "m.onnx").write_bytes(data)
        try:
            json.dumps(check_model(tmp_path / "m.onnx", profiles)[0].to_dict(), allow_nan=False)
        except InputError:
            refused += 1
    assert len(whole) / 3 < refused < len(whole)


def test_two_targets_of_one_name_are_refused(tmp_path):
    with pytest.raises(InputError, match="two different targets"):
        check_model("m.onnx", ["tflite", profile_file(tmp_path, "", name="tflite")])


@pytest.mark.parametrize("recipe", ["github-actions.yml", "gitlab-ci.yml"])
def test_each_ci_recipes_check_runs_as_it_is_written(exported, tmp_path, monkeypatch, recipe):
    def strings(value):
        parts = value.values() if isinstance(value, dict) else value
        return [value] if isinstance(value, str) else [s for p in parts or () for s in strings(p)]

    text = (ROOT / "export" / recipe).read_text()
    lines = [each for each in strings(yaml.load(text, yaml.BaseLoader)) if "meteor2 check" in each]
    monkeypatch.chdir(tmp_path)
    shutil.copy(exported("conv-only")[0] / "model.onnx", tmp_path)
    assert cli(*shlex.split(lines[0])[1:]).exit_code == 0
    assert all((tmp_path / name).exists() for name in re.findall(r"meteor2-check\.\w+", text))

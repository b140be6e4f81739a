"""Profiles and baselines: format 1 as it is frozen, files as people type them, and damaged ones."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from meteor2 import InputError, check_model
from meteor2.targets.formats import as_json
from meteor2.targets.graph import Graph
from meteor2.targets.profile import FormulaLimit, OperatorRule, Profile, Rules, load_profile
from meteor2.targets.rules import findings
from tests import mutations
from tests.onnx_graphs import model_of, node, normal, profile_file

SAMPLE = Path(__file__).with_name("profile_format_1.toml")
TEXT = SAMPLE.read_text()
X = (1, 4, 16, 16)
BASELINE = {
    "format": 1,
    "targets": [
        {
            "target": "conv-only",
            "partitions": 1,
            "findings": [
                {"node": "myTanh", "operator": "Tanh", "rule": "operator", "value": "Tanh"}
            ],
        }
    ],
}


def conv(filters=4, kernel=3, shape=X, **options):
    return model_of([node("Conv", "x w", **options)], shape, w=normal(filters, 4, kernel, kernel))


def broken(model, target):
    return [each.rule for each in findings(Graph(model), load_profile(target).rules)]


VERDICTS = [
    (conv(), []),
    (conv(strides=[2, 1]), ["strides"]),
    (conv(1, 1, dilations=[3, 3]), ["dilations", "channels"]),
    (conv(kernel=6), ["area"]),
    (conv(shape=(3, 4, 8, 513)), ["size", "batch"]),
    (model_of([node("Conv", "x x")], (1, 4, 3, 3)), ["input 1", "channels"]),
    (model_of([node("ConvTranspose", "x w")], w=normal(4, 4, 1, 1)), ["operator"]),
    (model_of([node("Relu")]), []),
    (model_of([node("Relu")], (1, 2, 3), opset=20), ["opset", "rank"]),
    (model_of([node("Add", "x x")]), ["the operator before"]),
    (model_of([node("LeakyRelu", alpha=0.1)]), []),
    (model_of([node("LeakyRelu")]), ["alpha"]),
    (
        model_of([node("MaxPool", kernel_shape=[4, 4], auto_pad="SAME_LOWER")]),
        ["kernel_shape", "auto_pad"],
    ),
    (
        model_of([node("Resize", "x - s")], s=np.float32([1, 2, 1.5, 1])),
        ["output axis 1", "input 2"],
    ),
]


@pytest.mark.parametrize(("model", "rules"), VERDICTS, ids=range(len(VERDICTS)))
def test_a_profile_of_format_1_keeps_its_meaning(model, rules):
    assert broken(model, SAMPLE) == rules


def test_the_sample_of_format_1_has_every_key():
    typed = {place[-1] for place in mutations.places(tomllib.loads(TEXT))} | {"name"}
    for table in (Profile, Rules, OperatorRule, FormulaLimit):
        assert table.model_fields.keys() <= typed


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("format = 1", "").rstrip().encode(),
        TEXT.replace('"conv-only"', '"Conv-Only"').replace('"tflite"', '"TFLite"').encode(),
        TEXT.replace('"int8"', '"INT8"').replace("tops.int8", "tops.INT8").encode(),
        TEXT.replace("max = 2,", "max = 2.0,").encode(),
    ],
    ids=range(5),
)
def test_a_profile_as_people_save_it_is_the_same_profile(tmp_path, saved):
    (path := tmp_path / f"{SAMPLE.stem}.TOML").write_bytes(saved)
    assert load_profile(path) == load_profile(SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\nnew_key = 1", "format 2 needs a newer meteor2"),
        ('format = "1"', "write `format = 1`"),
        ('name = "n1"', "named by its file"),
        ('toolchain = "tensorflow"', "chip.toml: unknown toolchain"),
        ("[options]\nplugin = false", r"chip.toml: this toolchain has no \[options\]"),
        ('toolchain = "rknn"\n[options]\nplatform = "rk3568"\ncore_mask = 7', "core_mask = 0"),
        ("[rules]\nranks = []", "ranks"),
        ("[rules]\nopsets = [19, 11]", "lowest first"),
        ("[rules]\nmax_dimension = true", "max_dimension"),
        ("[rules.operators]\nConvTransposed = false", "removes nothing"),
        ("[rules.operators.conv]", "did you mean Conv"),
        ("[rules.operators.convolutions]\nranks = [4]", "A group needs `names`"),
        ('[rules.operators.mine]\nnames = "Conv"', "names is a list"),
        ('[rules.operators.Relu]\nafter = ["Convolution"]', "no operator 'Convolution'"),
        ("[rules.operators.Conv]\nconstant_inputs = [-1]", "constant_inputs"),
        ("[rules.operators.Conv]\nattributes.strides = {}", "limits nothing"),
        ("[rules.operators.Conv]\nattributes.strides = { min = 3, max = 2 }", "above its max"),
        ("[rules.limits]\na = { of = 'x', holds = 'x[0] in (1, 2)' }", r"write a list"),
    ],
)
def test_a_profile_that_cannot_mean_what_it_says_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_profile(profile_file(tmp_path, text))


def test_what_is_true_of_one_machine_or_toolchain_is_not_inherited(tmp_path):
    assert load_profile("rpi5").peak and load_profile("rpi5").options
    same = load_profile(profile_file(tmp_path, 'toolchain = "tflite"', "rpi5"))
    other = load_profile(profile_file(tmp_path, 'toolchain = "onnx"', "rpi5"))
    assert (same.peak, same.options, other.options) == (None, load_profile("rpi5").options, {})


def test_a_file_that_a_profile_names_lies_beside_it_and_counts_by_its_text(tmp_path):
    digests = []
    for folder, text in (("a", "one"), ("b", "one"), ("c", "two")):
        (tmp_path / folder).mkdir()
        (ini := tmp_path / folder / "board.ini").write_text(text)
        profile_file(ini.parent, '[options]\nconfig = "board.ini"', "ethos-u85")
        profile = load_profile(profile_file(tmp_path, "", f"{folder}/chip.toml"))
        assert profile.options["config"] == ini
        digests.append(profile.build_digest)
    assert digests[0] == digests[1] != digests[2]


TEN = "[1, 1, 1, 1, 1, 1, 1, 1, 1, 1]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('f', 'w')", "calls open"),
        ("x.__class__", "uses Attribute"),
        ("[f('f') for f in [len]]", "calls f"),
        ("[len(x) for len in x]", "len is a function"),
        ("[0 for x[0] in [9]]", "one plain name"),
        ("__builtins__", "reads __builtins__"),
        ("9 ** 9 ** 9", "uses Pow"),
        ("-" * 300 + "1", "nested too deeply"),
        ("[" * 199 + "]" * 199, "is no formula"),
        ("1 + " * 200 + "1", "at most 400"),
        ("[0] * 99999999999", "only numbers"),
        ("'%099999999999d' % 1", "only numbers"),
        ("prod([x, 99999999999])", "only numbers"),
        ("sum(shapes, [])", "positional argument"),
        ("[a * a for a in " * 16 + "[9]" + "]" * 16, "too large"),
        ("[a + a + a + a for a in " * 15 + "[x]" + "]" * 15, "too many steps"),
        ("[[a, a, a, a] for a in " * 15 + "x" + "]" * 15, "too many steps"),
        ("[0 " + f"for a in {TEN} " * 9 + "]", "too many steps"),
        ("[0 for a in values]", "not iterable"),
        ("(n for n in x)", "write a loop in"),
    ],
    ids=lambda each: each[:20],
)
def test_a_formula_can_neither_act_nor_run_on(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr("meteor2.targets.expressions.STEPS_A_GRAPH", 10_000)
    with pytest.raises(InputError, match=message):
        broken(conv(), profile_file(tmp_path, f'[rules.limits.a]\nof = "{text}"\nmax = 1'))


def test_a_list_of_false_is_not_true(tmp_path):
    chip = profile_file(tmp_path, "[rules.limits.a]\nof = 'x'\nholds = '[n > 99 for n in x]'")
    with pytest.raises(InputError, match="put a list in all"):
        broken(conv(), chip)


def test_a_damaged_profile_gives_a_verdict_or_one_line(tmp_path):
    path, graphs = tmp_path / "chip.toml", [Graph(model) for model, _ in VERDICTS]
    damaged = [
        (what, mutations.as_toml(each).encode())
        for what, each in mutations.of(tomllib.loads(TEXT), 400)
    ]

    def judge():
        profile = load_profile(path)
        return profile.build_digest, [findings(graph, profile.rules) for graph in graphs]

    results = []
    for what, data in (*damaged, *mutations.of_bytes(TEXT.encode(), 150)):
        path.write_bytes(data)
        results.append(mutations.outcome(what, judge))
    assert 100 < results.count(None) < 450


@pytest.fixture
def against(tmp_path):
    """Whether a Conv and that operator pass, against this baseline."""

    def passed(document, operator="Tanh"):
        model = model_of([node("Conv", "x w", "c"), node(operator, "c")], w=normal(4, 4, 1, 1))
        onnx.save(model, tmp_path / "m.onnx")
        data = document if isinstance(document, bytes) else json.dumps(document).encode()
        (tmp_path / "base.json").write_bytes(data)
        (result,) = check_model(tmp_path / "m.onnx", "conv-only", baseline=tmp_path / "base.json")
        assert json.loads(as_json([result]))["format"] == 1
        return result.passed

    return passed


def test_a_baseline_of_format_1_keeps_its_meaning(against):
    assert against(BASELINE) and not against(BASELINE, "Erf")
    typed = json.dumps(BASELINE, indent="\t").replace("conv-only", "Conv-Only")
    assert against(typed.replace("\n", "\r\n").encode("utf-16"))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"format": 2, "results": []}, "format 2 needs a newer meteor2"),
        ({"passed": False, "error": "no such file"}, "ended in an error"),
        (BASELINE | {"targets": BASELINE["targets"] * 2}, "one target twice"),
        (BASELINE | {"targets": [{"target": "conv-only"}]}, "targets.0.partitions"),
        (b'{"format": 1, "targets": [],}', "line 1 column"),
        (b"[" * 100_000, "no baseline"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_baseline_says_why(against, document, message):
    with pytest.raises(InputError, match=message):
        against(document)


def test_a_damaged_baseline_excuses_nothing_new(against):
    results = [
        mutations.outcome(what, lambda damaged=damaged: against(damaged, "Erf"))
        for what, damaged in mutations.of(BASELINE, 80)
    ]
    assert set(results) == {False, None}

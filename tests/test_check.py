import numpy as np
import onnx
import pytest
from onnx import helper

from meteor2 import InputError, check_model
from meteor2.runtime.backends.onnxruntime import open_session
from meteor2.targets.profile import load_profile, target_names
from tests.onnx_graphs import model_of, node


@pytest.fixture
def check(tmp_path):
    def found(model, target="conv-only"):
        onnx.save(model, tmp_path / "m.onnx")
        (result,) = check_model(tmp_path / "m.onnx", target)
        return [(f.node, f.rule, f.value) for f in result.findings]

    return found


W = np.ones((4, 4, 1, 1), np.float32)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (model_of([node("Conv", "x w", "c"), node("Add", "c x", "a"), node("Relu", "a")], w=W), []),
        (model_of([node("Sigmoid")]), [("mySigmoid", "operator", "Sigmoid")]),
        (model_of([node("Relu")]), [("myRelu", "the operator before", "an input")]),
        (model_of([node("Conv", "x x")], (4, 4, 3, 3)), [("myConv", "input 1", "computed")]),
        (
            model_of([node("Conv", "x w")], ("n", 4, 6, 10), w=W),
            [("myConv", "shape", ["?", 4, 6, 10])],
        ),
        (model_of([node("Conv", "x w")], (1, 4, 6), w=W[..., 0]), [("myConv", "rank", 3)]),
        (
            model_of([node("Conv", "x w", "c"), node("Add", "c b")], w=W, b=W[:1]),
            [("myAdd", "an input", "a constant")],
        ),
        (
            model_of([node("Conv", "x w", "c"), node("Add", "c x")], w=W[:1]),
            [("myAdd", "broadcasting", [(1, 1, 6, 10), (1, 4, 6, 10)])],
        ),
        (
            model_of([node("Conv", "x w", domain="acme")], w=W),
            [("myConv", "operator", "acme.Conv")],
        ),
    ],
)
def test_conv_only_names_the_node_the_rule_and_the_value(check, model, wanted):
    assert check(model) == wanted


def test_a_relu_whose_input_is_also_used_elsewhere_fuses_with_nothing(check):
    model = model_of(
        [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("Concat", "c r", axis=1)], w=W
    )
    assert check(model) == [("myRelu", "the operator before", "a shared Conv")]


def test_a_file_version_past_the_runtimes_is_a_finding_and_the_last_one_loads(check):
    model = model_of([node("Relu")])
    model.ir_version = load_profile("onnxruntime").rules.max_ir_version
    assert open_session(model.SerializeToString(), 1) and check(model, "onnxruntime") == []
    model.ir_version = 99
    assert check(model, "onnxruntime") == [("the graph", "IR version", 99)]


def test_a_chip_that_extends_a_host_is_not_this_machine(tmp_path):
    (tmp_path / "chip.toml").write_text('extends = "onnxruntime"')
    assert load_profile("onnxruntime").is_host and not load_profile(tmp_path / "chip.toml").is_host


def test_a_5d_grid_sample_is_refused_by_its_rank(check):
    grid = np.zeros((1, 2, 2, 2, 3), np.float32)
    model = model_of([node("GridSample", "x g")], (1, 2, 3, 4, 5), opset=20, g=grid)
    assert check(model, "openvino") == [("myGridSample", "rank", 5)]


def test_an_operator_hidden_in_a_branch_is_found(check):
    branch = helper.make_graph(
        [node("Acosh", "x", "z")], "b", [], [helper.make_tensor_value_info("z", 1, None)]
    )
    model = model_of([node("If", "c", then_branch=branch, else_branch=branch)], c=True)
    assert check(model, "onnxruntime") == [("myIf", "in a branch, operator", "Acosh")]


def test_a_users_profile_extends_ours_and_judges_attributes_and_their_defaults(check, tmp_path):
    profile = tmp_path / "chip.toml"
    profile.write_text(
        """extends = "conv-only"
        [rules.operators.Conv]
        attributes.strides.all_equal = true
        attributes.kernel_shape.max = 3
        attributes.group.min = 2
        [rules.operators.Concat]
        attributes.axis.one_of = [1]
        """
    )
    model = model_of([node("Conv", "x w", strides=[2, 1])], w=np.ones((4, 4, 5, 1), np.float32))
    wanted = [
        ("myConv", "strides", [2, 1]),
        ("myConv", "kernel_shape", [5, 1]),
        ("myConv", "group", 1),
    ]
    assert check(model, profile) == wanted
    assert check(model_of([node("Concat", "x x", axis=-3)]), profile) == []
    assert check(model_of([node("Concat", "x x", axis=-1)]), profile) == [("myConcat", "axis", 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[rules]\nstatic_shape = true", "static_shape: unknown key"),
        ("[rules.operators.Conv]\nattributes.stride.max = 2", "Conv has no attribute 'stride'"),
        ("[rules.operators.Convv]", "no operator 'Convv'; did you mean Conv"),
        ('[rules]\ndtypes = ["fp32"]', "rules.dtypes.0"),
        ('[rules]\ndtypes = ["int8"]', "integer-only chip says"),
        ('precisions = ["fp32"]', "default_precision"),
        ("[peak]\ntops.int4 = 1\nsource = 's'", "peak.tops.int4"),
        ("[peak]\ntops.int8 = 1", "peak.source"),
        ("[rules.limits.a]\nof = 'x[0]'", "limits nothing"),
        ("[rules.limits.a]\nof = 'x['\nmax = 1", "no formula"),
        ("[rules.limits.a]\nof = 'x.count(1)'\nmax = 1", "calls x.count"),
        ("[rules.limits.a]\nof = 'sqrt(x[0])'\nmax = 1", "calls sqrt"),
        ("[rules.operators.Conv.limits.a]\nof = 'stride'\nmax = 1", "of Conv reads stride"),
    ],
)
def test_a_mistyped_profile_is_refused(tmp_path, text, message):
    (tmp_path / "chip.toml").write_text(f'extends = "conv-only"\n{text}')
    with pytest.raises(InputError, match=message):
        load_profile(tmp_path / "chip.toml")


@pytest.mark.parametrize("name", target_names())
def test_every_shipped_profile_loads_and_names_its_source(name):
    assert load_profile(name.upper()).rules.source


def test_a_file_that_is_no_sound_graph_is_bad_input(tmp_path):
    whole = model_of([node("Conv", "x w")], w=W).SerializeToString()
    files = {
        "not an ONNX": [b"", b"hello", whole[:-30]],
        "nothing before it makes": [model_of([node("Relu", "nowhere")]).SerializeToString()],
        "No Op registered": [model_of([node("Gelu")], opset=13).SerializeToString()],
        "Unrecognized attribute": [
            model_of([node("Conv", "x w", stride=2)], w=W).SerializeToString()
        ],
        "do not fit its 4 channels": [
            model_of([node("Conv", "x w")], w=W[:, :2]).SerializeToString()
        ],
        "do not add up": [
            model_of([node("Add", "x b")], b=np.ones(7, np.float32)).SerializeToString()
        ],
    }
    for message, contents in files.items():
        for data in contents:
            (tmp_path / "m.onnx").write_bytes(data)
            with pytest.raises(InputError, match=message):
                check_model(tmp_path / "m.onnx", "conv-only")


def test_other_peoples_graphs_pass_onnxruntime_only_if_it_loads_them(shared_data):
    passed = 0
    for path in (shared_data / "onnx").glob("*.onnx"):
        strict, host = check_model(path, ["conv-only", "onnxruntime"])
        assert not strict.passed
        passed += host.passed and bool(open_session(str(path), 1))
    assert passed >= 3

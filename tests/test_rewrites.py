"""Each rewrite computes what it replaces, on random graphs, and the rules choose among them."""

import numpy as np
import onnx
import pytest
from onnx import helper

import meteor2
from meteor2.export.mend import rewrite_model
from meteor2.export.pipeline import write_bundle
from meteor2.export.request import Request
from meteor2.export.rewrites import REWRITES, mended, rewritten
from meteor2.export.rewrites.batch import batch_as_inputs
from meteor2.export.rewrites.cleanup import merge_slices
from meteor2.targets.graph import Graph, attributes
from meteor2.targets.profile import load_profile
from meteor2.targets.rules import findings
from meteor2.targets.soundness import validate
from tests.onnx_graphs import model_of, node, normal, operators, profile_file, run


def assert_same(model, changed):
    validate(Graph(changed))
    x = normal(*Graph(model).static_shape("x"))
    wanted, got = run(model, x=x), run(changed, x=x)
    for name, values in wanted.items():
        assert got[name].shape == values.shape
        np.testing.assert_allclose(got[name], values, atol=2e-5)


def rewritten_exactly(model, name):
    changed, made = rewritten(model, REWRITES[name])
    assert made
    assert_same(model, changed)
    return changed


def windows(model):
    return [size for each in model.graph.node for size in attributes(each)["kernel_shape"]]


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


def seeds(count):
    return pytest.mark.parametrize("seed", range(count))


@seeds(10)
def test_grid_sample_as_gather_is_exact_inside_and_outside_the_map(rng):
    shape = (1, *rng.integers(1, 9, 3).tolist())
    grid = rng.uniform(-1.5, 1.5, (1, *rng.integers(1, 9, 2), 2)).astype(np.float32)
    model = model_of([node("GridSample", "x g")], shape, int(rng.choice([18, 20])), g=grid)
    assert "GridSample" not in operators(rewritten_exactly(model, "grid-sample-as-gather"))


def test_two_slices_merge_exactly():
    nodes = [node("Slice", "x a b c one", "s"), node("Slice", "s one b d one", name="second")]
    model = model_of(nodes, a=[2], b=[4], c=[1], d=[3], one=[1])
    assert_same(model, merged := rewritten(model, merge_slices)[0])
    assert operators(merged) == ["Slice"]


@seeds(60)
def test_any_large_max_pool_is_small_ones(rng):
    kernel = rng.integers((4, 1), 14)
    pads = rng.integers(0, np.tile(kernel, 2)) * rng.integers(2)
    shape = (2, 2, *(kernel + rng.integers(0, 12, 2) * rng.integers(2)).tolist())
    pool = node("MaxPool", kernel_shape=kernel, pads=pads, strides=rng.integers(1, 7, 2))
    assert max(windows(rewritten_exactly(model_of([pool], shape), "pool-in-stages"))) <= 3


@seeds(20)
def test_an_average_over_blocks_is_one_over_smaller_blocks(rng):
    kernel = rng.choice([4, 6, 8, 9, 12], 2)
    shape = (1, 2, *(kernel * rng.integers(1, 4, 2) + rng.integers(0, 4, 2)).tolist())
    pool = node("AveragePool", kernel_shape=kernel, strides=kernel * rng.integers(1, 3))
    assert max(windows(rewritten_exactly(model_of([pool], shape), "pool-in-stages"))) <= 3


@pytest.mark.parametrize("op", ["GlobalMaxPool", "GlobalAveragePool"])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (12, 18), (7, 22), (45, 80)])
def test_a_global_pool_is_plain_ones(op, size):
    staged = rewritten_exactly(model_of([node(op)], (1, 2, *size)), "pool-in-stages")
    assert set(operators(staged)) == {op.removeprefix("Global")}


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("AveragePool", {"pads": [1] * 4}),
        ("AveragePool", {"strides": [1, 1]}),
        ("MaxPool", {"ceil_mode": 1}),
        ("MaxPool", {"dilations": [2, 2]}),
        ("MaxPool", {"auto_pad": "SAME_UPPER"}),
    ],
)
def test_a_pool_whose_stages_would_differ_is_left_alone(op, options):
    pool = node(op, **{"kernel_shape": [4, 4], "strides": [4, 4]} | options)
    assert not rewritten(model_of([pool], (1, 1, 19, 19)), REWRITES["pool-in-stages"])[1]


@seeds(20)
def test_unequal_strides_are_equal_ones_and_a_subsampling(rng):
    strides, kernel = rng.choice(6, 2, replace=False) + 1, rng.integers(1, 4, 2)
    options = {"pads": rng.integers(0, 3, 4), "dilations": rng.integers(1, 3, 2)}
    nodes = [node("Conv", "x w b", "c", strides=strides, **options), node("Relu", "c")]
    shape, outputs = (1, 3, *rng.integers(5, 20, 2).tolist()), rng.choice(["y", "y c"])
    model = model_of(nodes, shape, outputs=outputs, w=normal(2, 3, *kernel), b=normal(2))
    conv = rewritten_exactly(model, "equal-strides").graph.node[0]
    assert len(set(attributes(conv)["strides"])) == 1


@seeds(15)
def test_a_grouped_conv_is_a_matmul_and_back(rng):
    batch, groups, inner, outer, rows, columns = rng.integers((1, 2, 1, 1, 1, 1), 6).tolist()
    conv = node("Conv", rng.choice(["x w", "x w b"]), group=groups)
    weights = {"w": normal(groups * outer, inner, 1, 1), "b": normal(groups * outer)}
    model = model_of([conv], (batch, groups * inner, rows, columns), **weights)
    product = rewritten_exactly(model, "grouped-conv-as-matmul")
    assert "Conv" not in operators(product)
    back, made = rewritten(product, REWRITES["matmul-as-grouped-conv"])
    assert_same(model, back)
    assert bool(made) == (batch == 1)


@pytest.mark.parametrize(
    ("x", "w", "is_conv"),
    [
        ((1, 3, 5, 4), (1, 3, 4, 2), True),
        ((2, 3, 5, 4), (2, 3, 4, 2), True),
        ((2, 3, 5, 4), (4, 6), True),
        ((3, 5, 4), (3, 4, 2), True),
        ((5, 4), (1, 1, 4, 2), True),
        ((4,), (4, 2), True),
        ((3, 1, 5, 4), (1, 3, 4, 2), False),
        ((5, 4), (3, 4, 2), False),
        ((5, 4), (4,), False),
    ],
)
def test_a_constant_product_is_a_conv_unless_it_broadcasts_the_activation(x, w, is_conv):
    model = model_of([node("MatMul", "x w")], x, w=normal(*w))
    changed = rewritten(model, REWRITES["matmul-as-grouped-conv"])[0]
    assert_same(model, changed)
    assert ("MatMul" not in operators(changed)) == is_conv


@seeds(10)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_groups_are_one_group_with_zeros_between(rng, op):
    groups, inner, outer, *kernel = rng.integers((2, 1, 1, 1, 1), 5).tolist()
    channels = (groups * outer, inner) if op == "Conv" else (groups * inner, outer)
    layer = node(op, "x w b", group=groups, strides=rng.integers(1, 3, 2))
    weights = {"w": normal(*channels, *kernel), "b": normal(groups * outer)}
    dense = rewritten_exactly(
        model_of([layer], (1, groups * inner, 6, 7), **weights), "groups-as-dense"
    )
    assert attributes(dense.graph.node[0])["group"] == 1


@seeds(8)
def test_a_sum_is_a_concat_and_a_conv(rng):
    last = node("Add", "t x") if rng.integers(2) else node("Sum", "t x t")
    model = model_of([node("Tanh", "x", "t"), last], rng.integers(1, 7, 4).tolist())
    assert operators(rewritten_exactly(model, "add-as-concat-and-conv"))[1:] == ["Concat", "Conv"]


def cameras_in_a_batch(count, tail, outputs="y"):
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("Add", "c x", "a"),
        node("Relu", "a", "r"),
        *tail,
    ]
    numbers = {f"n{each}": [each] for each in (-1, 0, 1, 2, 99)}
    constants = {"w": normal(3, 3, 3, 3), "b": normal(3), "each": normal(count, 3, 1, 1)}
    return model_of(nodes, (count, 3, 5, 6), outputs=outputs, **constants, **numbers)


PICKED = [
    node("Slice", "r n0 n1 n0", "first", name="first"),
    node("Slice", "r n-1 n99 n0 n1", "last", name="last"),
    node("Concat", "first last", axis=1),
]
TAILS = {
    "picked": PICKED,
    "per camera": [node("MaxPool", "r", kernel_shape=[2, 2])],
    "mixed": [node("Transpose", "r", perm=[1, 0, 2, 3])],
    "a constant a camera": [node("Mul", "r each")],
    "two at once": [node("Slice", "r n0 n2 n0")],
    "doubled": [node("Concat", "r r", axis=0)],
}


@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize("tail", TAILS)
def test_cameras_in_a_batch_are_separate_inputs(count, tail):
    model, x = cameras_in_a_batch(count, TAILS[tail], "y r"), normal(count, 3, 5, 6)
    separate = batch_as_inputs(model)
    validate(Graph(separate))
    got = run(separate, **{f"x.{number}": x[number : number + 1] for number in range(count)})
    for name, wanted in run(model, x=x).items():
        parts = [got[name]] if name in got else [got[f"{name}.{n}"] for n in range(count)]
        np.testing.assert_allclose(np.concatenate(parts), wanted, atol=2e-5)
    assert operators(separate).count("Conv") == count
    assert sum(each.name == "w" for each in separate.graph.initializer) == 1


@pytest.mark.parametrize(
    ("target", "model", "wanted"),
    [
        ("orin-dla", model_of([node("MaxPool", kernel_shape=[9, 9])], (1, 1, 20, 20)), "pool"),
        ("orin-dla", model_of([node("GlobalAveragePool")], (1, 1, 28, 40)), "pool"),
        ("tda4vm", model_of([node("Conv", "x w", strides=[2, 1])], w=normal(4, 4, 3, 3)), "equal"),
        ("tda4vm", model_of([node("Conv", "x w", group=4)], w=normal(4, 1, 2, 2)), "groups"),
        ("conv-only", model_of([node("Add", "x x")]), "add"),
        ("conv-only", cameras_in_a_batch(2, PICKED), "batch"),
        ("tflite", model_of([node("GridSample", "x g")], g=normal(1, 2, 2, 2)), "grid"),
    ],
)
def test_the_rules_choose_the_rewrite_that_mends_a_node(target, model, wanted):
    rules = load_profile(target).rules
    assert findings(Graph(model), rules)
    changed, (applied,) = mended(model, rules, "int8")
    assert applied.startswith(wanted) and not findings(Graph(changed), rules)
    assert mended(model, load_profile("onnxruntime").rules, "int8") == (model, [])


def test_a_rewrite_is_kept_only_for_the_nodes_that_it_mends():
    nodes = [
        node("GlobalAveragePool", "x", "y", name="prime"),
        node("MaxPool", "x", "z", name="large", kernel_shape=[9, 9]),
    ]
    model, rules = model_of(nodes, (1, 1, 23, 23), outputs="y z"), load_profile("orin-dla").rules
    changed = mended(model, rules, "int8")[0]
    assert_same(model, changed)
    assert [(f.node, f.rule) for f in findings(Graph(changed), rules)] == [("prime", "operator")]


def test_anyones_file_is_rewritten_into_a_new_one(tmp_path):
    weight = helper.make_tensor("", 1, (4, 4, 3, 3), normal(4, 4, 3, 3))
    nodes = [node("Constant", "", "w", value=weight), node("Conv", "x w", name="", strides=[1, 2])]
    source, out = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(model := model_of(nodes), source)
    assert rewrite_model(source, "tda4vm", out) == ["equal-strides"]
    assert_same(model, onnx.load(out))
    assert meteor2.check_model(out, "tda4vm")[0].passed
    with pytest.raises(meteor2.InputError, match="exists already"):
        rewrite_model(source, "tda4vm", source)


@pytest.mark.parametrize(("lift", "split"), [("polar", False), ("ipm", True)])
def test_an_export_for_a_chip_with_no_add_is_mended_verified_and_says_so(
    prepared, tmp_path, lift, split
):
    chip = profile_file(tmp_path, "[rules.operators.Add]\nranks = [2]")
    request = Request.checked(chip, tmp_path / "b", split=split)
    report = write_bundle(prepared(lift, "front"), request)
    assert report["rewrites"] == ["add-as-concat-and-conv"] and report["split"] == split
    assert "Add" not in report["operators"]["operators"] and report["verification"]["passed"]
    assert "add-as-concat-and-conv" in (tmp_path / "b" / "report.html").read_text()

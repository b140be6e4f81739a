"""The TFLite writer against ONNX Runtime, on small graphs."""

import subprocess
from functools import cache

import numpy as np
import onnxruntime as ort
import pytest

from benchmarks.yardstick import Yardstick
from meteor2.export.calibrate import calibrate
from meteor2.export.capture import capture
from meteor2.export.quantize import quantize
from meteor2.runtime.tensors import Tensor
from meteor2.spec.errors import InputError
from meteor2.targets.graph import QDQ, Graph
from meteor2.targets.profile import load_profile
from meteor2.targets.rules import findings
from meteor2.targets.tflite.convert import LOWERINGS, convert
from meteor2.targets.tflite.pixel_pairs import pair_pixels
from meteor2.targets.toolchains import Spelling
from tests.tflite_files import board_python, operators, read, schema, versions
from tests.tflite_graphs import Sketch, random_graph

litert = pytest.importorskip("ai_edge_litert.interpreter")
serialize = pytest.importorskip("meteor2.targets.tflite.flatbuffer").serialize

SEEDS = range(150)
KERNELS = litert.OpResolverType.BUILTIN, litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def nhwc(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)) if array.ndim == 4 else array


class Case:
    """A graph, its file, one input, and what ONNX Runtime makes of that with no fusion."""

    def __init__(self, model, precision="fp32", spelling=None):
        graph, rng = Graph(model), np.random.default_rng(0)
        feeds = {n: rng.normal(size=graph.static_shape(n)).astype("f4") for n in graph.inputs}
        if precision == "int8":
            frame = {name: Tensor(nhwc(values)[0]) for name, values in feeds.items()}
            spelling = spelling or Spelling(integer_ends=False)
            model = quantize(model, calibrate(model, [frame]), spelling)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        results = ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)
        self.expected = dict(zip(graph.outputs, map(nhwc, results), strict=True))
        self.feeds = {name: nhwc(values) for name, values in feeds.items()}
        self.model, self.precision, self.file = model, precision, serialize(convert(model))

    def run(self, kernels=KERNELS[0], file=None):
        interpreter = litert.Interpreter(
            model_content=file or self.file, experimental_op_resolver_type=kernels
        )
        return interpreter.get_signature_runner("serving_default")(**self.feeds)

    def check(self, actual):
        """In int8 a runtime may round a value the other way, and later layers carry that on."""
        assert actual.keys() == self.expected.keys()
        for name, wanted in self.expected.items():
            assert actual[name].shape == wanted.shape
            error, peak = np.abs(actual[name] - wanted), np.abs(wanted).max()
            if self.precision == "fp32":
                assert error.max() <= 1e-5 * max(peak, 1), name
            else:
                assert error.max() <= 0.04 * peak and error.mean() <= 0.01 * peak, name

    def verified(self):
        for kernels in KERNELS:
            self.check(self.run(kernels))
        return self


@cache
def drawn(seed, precision):
    return Case(random_graph(seed), precision)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_computes_what_onnx_runtime_does(seed, precision):
    case = drawn(seed, precision).verified()
    assert not findings(Graph(case.model), load_profile("tflite").rules)


def test_random_graphs_run_on_tflite_runtime(tmp_path):
    python = board_python()
    cases = [drawn(seed, precision) for seed in SEEDS for precision in ("fp32", "int8")]
    for number, case in enumerate(cases):
        (tmp_path / f"{number}.tflite").write_bytes(case.file)
        np.savez(tmp_path / f"{number}.in.npz", **case.feeds)
    script = f"""
import numpy as np
from tflite_runtime.interpreter import Interpreter
for n in range({len(cases)}):
    run = Interpreter(f"{{n}}.tflite").get_signature_runner()
    np.savez(f"{{n}}.out.npz", **run(**np.load(f"{{n}}.in.npz")))
"""
    subprocess.run([python, "-I", "-c", script], cwd=tmp_path, check=True)
    for number, case in enumerate(cases):
        case.check(dict(np.load(tmp_path / f"{number}.out.npz")))


def test_each_operator_declares_the_version_that_tflites_converter_would():
    """From `GetBuiltinOperatorVersion`: for float, for int8, and for five axes or groups."""
    wanted = {
        "ADD": {1, 2}, "AVERAGE_POOL_2D": {1, 2}, "BATCH_MATMUL": {1, 2}, "CONCATENATION": {1, 2},
        "CONV_2D": {1, 3, 6}, "DEQUANTIZE": {2}, "DIV": {1}, "GATHER": {1, 2}, "LOGISTIC": {1},
        "MAX_POOL_2D": {1, 2}, "MEAN": {1, 2}, "MUL": {1}, "PAD": {1, 2, 4}, "PADV2": {1, 2},
        "QUANTIZE": {1}, "RELU": {1, 2}, "RESHAPE": {1}, "RESIZE_NEAREST_NEIGHBOR": {1, 2},
        "SLICE": {1, 2, 5}, "SOFTMAX": {1}, "STRIDED_SLICE": {1, 2, 4}, "SUB": {1}, "SUM": {1},
        "TANH": {1}, "TRANSPOSE": {1, 2, 4}, "TRANSPOSE_CONV": {3}, "DEPTHWISE_CONV_2D": {3},
    }  # fmt: skip
    s = Sketch(x=[1, 2, 3, 4])
    five = s.add("Reshape", s.conv("x", 6), np.array([2, 3, 3, 2, 2]))
    for step in (1, 2):
        five = s.add("Slice", five, *(np.array([n]) for n in (0, 2, 1, step)))
    five = s.add("Pad", five, np.ones(10, int))
    files = [drawn(seed, precision).file for seed in SEEDS for precision in ("fp32", "int8")]
    mean = s.add("AveragePool", "x", kernel_shape=[3, 3], pads=[1] * 4)
    files.append(Case(s.model(five)).verified().file)
    files.append(Case(s.model(mean, s.add("Relu", "x")), "int8").verified().file)
    assert set().union(*map(versions, files)) == {(op, v) for op in wanted for v in wanted[op]}


def test_the_profile_lists_what_the_writer_converts():
    listed = load_profile("tflite").rules.operators.keys()
    assert listed == LOWERINGS.keys() - {*QDQ, "Constant"}


def test_the_yardstick_converts_with_no_transpose():
    yardstick = Yardstick(surround=False)
    case = Case(capture(yardstick, {"x.image": (1, 3, 68, 100)}, Yardstick.forward)).verified()
    assert "TRANSPOSE" not in operators(case.file)


def test_a_reshape_that_mixes_channels_and_pixels_gets_its_transpose():
    s = Sketch(x=[1, 3, 5, 7])
    case = Case(s.model(s.add("Flatten", s.conv("x", 4)))).verified()
    assert operators(case.file)["TRANSPOSE"] == 1


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_what_nhwc_already_is_gets_no_transpose(precision):
    s = Sketch(x=[1, 3, 5, 7])
    table = s.add(
        "Reshape", s.add("Transpose", s.conv("x", 4), perm=[0, 2, 3, 1]), np.array([-1, 4])
    )
    taps = s.add(
        "MatMul", s.normal(12, 1, 2), s.add("Gather", table, s.rng.integers(35, size=(12, 2)))
    )
    row = s.add("Transpose", s.add("Reshape", taps, np.array([1, 1, 12, 4])), perm=[0, 3, 1, 2])
    grid = s.add("Softmax", s.add("Reshape", row, np.array([1, 4, 2, 6])), axis=1)
    part = s.add("Slice", s.conv(grid, 5), np.array([1, 1]), np.array([4, 5]), np.array([1, 3]))
    mean = s.add("Unsqueeze", s.add("Squeeze", s.add("GlobalAveragePool", part)), np.array([1, 2]))
    case = Case(s.model(s.add("Mul", part, mean)), precision).verified()
    assert "TRANSPOSE" not in operators(case.file)


@pytest.mark.parametrize(("rectified", "pad"), [(True, "PAD"), (False, "PADV2")])
def test_pools_are_padded_with_zeros_only_behind_a_relu(rectified, pad):
    """Delegates take PAD and not PADV2."""
    s = Sketch(x=[1, 3, 12, 16])
    y = s.add("Relu", s.conv("x", 4)) if rectified else s.conv("x", 4)
    for _ in range(2):
        y = s.add("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    assert operators(Case(s.model(y)).verified().file) == {"CONV_2D": 1, pad: 2, "MAX_POOL_2D": 2}


def test_outputs_that_are_one_tensor_or_an_input_keep_their_own_names():
    s = Sketch(x=[1, 3, 5, 7])
    y = s.conv("x", 3)
    Case(s.model(y, s.add("Identity", y), s.add("Identity", "x"))).verified()


def test_a_tensor_with_two_readers_survives_an_operator_that_works_in_place():
    s = Sketch(x=[1, 3, 5, 7])
    kept = s.add("Add", s.conv("x", 4), s.normal(7))
    scaled = s.add("Mul", s.add("Reshape", kept, np.array([1, 4, 35])), s.normal(35))
    Case(s.model(scaled, s.add("Tanh", kept))).verified()


@pytest.mark.parametrize("spelling", [{"symmetric": True}, {"float_bias": True}])
def test_other_spellings_and_a_dead_channel_convert(spelling):
    s = Sketch(x=[1, 3, 5, 7])
    weight = s.normal(4, 3, 1, 1) * np.float32([1, 0, 0, 1])[:, None, None, None]
    y = s.add("Relu", s.add("Conv", "x", weight, np.float32([0.1, 0, 0.5, -0.2])))
    y = s.add("Relu", s.add("ConvTranspose", y, s.normal(4, 2, 2, 2), strides=[2, 2]))
    case = Case(s.model(y), "int8", Spelling(integer_ends=False, **spelling)).verified()
    assert case.run()[y].min() == 0


@pytest.mark.parametrize("columns", [12, 13, 14])
@pytest.mark.parametrize(("kernel", "left", "right"), [(7, 3, 3), (3, 1, 1), (5, 2, 2), (4, 2, 0)])
def test_pairing_pixels_changes_no_byte(columns, kernel, left, right):
    s = Sketch(x=[1, 3, 10, columns])
    y = s.conv("x", 8, (7, kernel), strides=[2, 2], pads=[3, left, 3, right])
    case = Case(s.model(y), "int8")
    program = convert(case.model)
    pair_pixels(program)
    (conv,) = (each for each in program.operators if each.code == "CONV_2D")
    assert conv.inputs[0].shape[3] == (3 if columns % 2 else 6)
    for kernels in KERNELS:
        assert np.array_equal(case.run(kernels, serialize(program))[y], case.run(kernels)[y])


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "padding",
    [
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"pads": [1, 0, 0, 2]},
        {"pads": [1, 1, 0, 1], "output_padding": [1, 1]},
    ],
)
def test_each_way_of_padding_puts_the_windows_where_onnx_does(padding, precision):
    s, window = Sketch(x=[1, 3, 6, 7]), padding | {"strides": [2, 2]}
    results = [s.add("ConvTranspose", "x", s.normal(3, 2, 3, 4, fan_in=3), **window)]
    if "output_padding" not in padding:
        results += [
            s.conv("x", 4, (3, 4), **window),
            s.add("MaxPool", "x", kernel_shape=[3, 4], **window),
        ]
    Case(s.model(*results), precision).verified()


def test_constants_are_aligned_and_stored_once():
    s = Sketch(x=[1, 3, 5, 7], z=[1, 3, 6, 4])
    weight = s.normal(5, 3, 3, 3)
    file = Case(s.model(s.add("Conv", "x", weight), s.add("Conv", "z", weight))).verified().file
    assert file.count(nhwc(weight).tobytes()) == 1
    start, root = np.frombuffer(file, np.uint8).ctypes.data, schema.Model.GetRootAs(file)
    buffers = [root.Buffers(n).DataAsNumpy() for n in range(1, len(read(file).buffers))]
    assert {(each.ctypes.data - start) % 16 for each in buffers} == {0}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "mend"),
    [
        ("Erf", [], {}, "no such operator"),
        ("Conv", ["x"], {}, "input 1 is computed"),
        ("ConvTranspose", [np.ones((3, 1, 2, 2), "f4")], {"group": 3}, "one group"),
        ("ConvTranspose", [np.ones((3, 2, 4, 4), "f4")], {"dilations": [2, 2]}, "no dilation"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "dilations": [2, 2]}, "no dilation"),
        ("AveragePool", [], {"kernel_shape": [2, 2], "pads": [1, 1, 0, 0]}, "count_include_pad"),
        ("Resize", ["", np.float32([1, 1, 2, 2])], {"mode": "linear"}, "use nearest"),
        ("Pad", [np.ones(8, int), np.float32(2)], {}, "with zeros"),
        ("Slice", [np.array([n]) for n in (4, 0, 2, -1)], {}, "step is negative"),
        ("Gather", [np.array([3])], {"axis": 1}, "within the 3 entries"),
        ("Mul", [np.ones((2, 1, 1, 1, 1), "f4")], {}, "reshape it to four"),
        ("Reshape", [np.array([1, 1, 1, 3, 5, 7])], {}, "at most 5 axes"),
    ],
)
def test_what_would_be_wrong_in_tflite_is_refused_by_name(op, inputs, attributes, mend):
    s = Sketch(x=[1, 3, 5, 7])
    with pytest.raises(InputError, match=rf"culprit \({op}\) .*{mend}"):
        convert(s.model(s.add(op, "x", *inputs, name="culprit", **attributes)))

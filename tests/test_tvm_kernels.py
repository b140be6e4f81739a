"""Every kernel, on every instruction set, against ONNX Runtime's unfused float operators."""

import re
import subprocess
from functools import cache

import numpy as np
import onnxruntime
import pytest
from onnx import ValueInfoProto, helper

from meteor2.export.calibrate import calibrate
from meteor2.export.quantize import quantize
from meteor2.runtime.backends.tvm import Tvm
from meteor2.runtime.tensors import Tensor
from meteor2.spec.errors import InputError
from meteor2.targets.check import coverage
from meteor2.targets.graph import QDQ, Editor, Graph, value_info
from meteor2.targets.profile import load_profile
from meteor2.targets.toolchains.tvm import TOOLCHAIN, build_artifact
from meteor2.targets.tvm.instructions import INSTRUCTION_SETS, resolve, runs_here
from meteor2.targets.tvm.operators import OPERATORS, lower
from meteor2.targets.tvm.views import Block, Coding, View
from meteor2.targets.tvm.winograd import Winograd
from tests.test_tvm_runner import ARM_COMPILER, arm_runner, run_in  # noqa: F401

NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
PRODUCTS = {
    "avx512-vnni": r"vpdpbusd .*zmm",
    "avx512": r"vpmaddwd .*zmm",
    "avx2-vnni": r"\{vex\} vpdpbusd .*ymm",
    "avx2": r"vpmaddwd .*ymm",
    "neon-dotprod": r"sdot\s.*\.4b\[3\]",
    "neon": r"smlal\s.*\.h\[3\]",
}


class Net:
    """A graph in the making. What nothing reads becomes an output."""

    def __init__(self):
        opsets = [helper.make_opsetid("", 18)]
        empty = helper.make_model(helper.make_graph([], "net", [], []), opset_imports=opsets)
        empty.ir_version = 9
        self.editor, self.random = Editor(Graph(empty)), np.random.default_rng(0)

    def input(self, *shape):
        name = f"x{len(self.editor.inputs)}"
        self.editor.inputs[name] = value_info(name, "float32", shape)
        return name

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def __call__(self, op, *inputs, **attributes):
        inputs = [np.array(each) if isinstance(each, list) else each for each in inputs]
        return self.editor.add(op, inputs, f"{op}{len(self.editor.nodes)}", **attributes)

    def conv(self, x, *shape, op="Conv", **attributes):
        outputs = shape[0] if op == "Conv" else shape[1]
        weights = self.normal(*shape) / np.float32(np.prod(shape) / outputs) ** 0.5
        return self(op, x, weights, self.normal(outputs), **attributes)

    def model(self):
        read = {name for node in self.editor.nodes for name in node.input}
        ends = [node.output[0] for node in self.editor.nodes if node.output[0] not in read]
        self.editor.outputs = {name: ValueInfoProto(name=name) for name in ends}
        graph = Graph(self.editor.finish())
        self.editor.outputs = {n: value_info(n, "float32", graph.static_shape(n)) for n in ends}
        return self.editor.finish()


def convolutions(net):
    rgb, odd, wide = net.input(1, 3, 17, 29), net.input(2, 6, 9, 13), net.input(1, 64, 19, 23)
    stem = net("Relu", net.conv(rgb, 64, 3, 7, 7, strides=[2, 2], pads=[3] * 4))
    net("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    net.conv(odd, 83, 6, 2, 3, strides=[1, 2], dilations=[3, 2], pads=[0, 2, 1, 3])
    net.conv(odd, 1, 6, 9, 13)
    net.conv(odd, 10, 3, 3, 3, group=2, pads=[1] * 4)
    net.conv(odd, 12, 1, 1, 2, group=6)
    net.conv(net.input(1, 21, 8, 11), 21, 1, 3, 3, group=21, strides=[2, 2], pads=[1] * 4)
    net("Relu", net("Add", net.conv(wide, 64, 64, 3, 3, pads=[1] * 4), wide))
    net.conv(wide, 96, 64, 3, 3, dilations=[2, 2], pads=[2] * 4)
    net.conv(net.input(1, 64, 6, 9), 64, 64, 3, 3, pads=[1] * 4)
    net("Conv", odd, np.pad(net.normal(5, 6, 1, 1), [(0, 0), (0, 0), (1, 0), (0, 2)]))

    up = {"op": "ConvTranspose", "strides": [2, 2]}
    net("Add", net.input(2, 7, 18, 26), net.conv(odd, 6, 7, 2, 2, **up))
    net.conv(odd, 6, 5, 4, 3, pads=[1, 1, 1, 0], output_padding=[0, 1], **up)
    net.conv(rgb, 3, 4, 2, 2, op="ConvTranspose", strides=[3, 1], dilations=[1, 2])


def others(net):
    x = net.input(1, 21, 10, 14)
    net("MaxPool", x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 0, 0], ceil_mode=1)
    net("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=1)
    net("GlobalAveragePool", x)
    net("Resize", x, "", "", [1, 21, 15, 37], **NEAREST)
    net("Resize", x, "", np.array([1, 1, 2, 1.5], np.float32), **NEAREST)
    net("GridSample", x, net.normal(1, 5, 7, 2))
    net("Pad", net("Concat", x, net.input(1, 21, 3, 14), axis=2), [0, 1, 0, 2, 0, 0, 3, 1])
    net("Slice", x, [-2, 1], [0, 9], [1, 3], [-3, 2])
    belief = net("Softmax", x, axis=1)
    taps = net("Gather", net("Reshape", belief, [1, -1]), net.random.integers(0, 2940, 70), axis=1)
    net("ReduceSum", net("Mul", net("Reshape", taps, [1, 7, 2, 5]), net.normal(7, 1, 5)), [1, 2])
    net("Div", net("Sub", x, net.normal(21, 1, 1)), net("Softmax", belief, axis=2))
    rays = net("Transpose", x, perm=[0, 3, 1, 2])
    net("MatMul", rays, net.normal(1, 14, 10, 9))
    net("MatMul", x, net("Transpose", belief, perm=[0, 1, 3, 2]))
    net("Relu", net("Reshape", rays, [2, 3, 49, 10]))


def float_only(net):
    """Our quantizer has no rule for these."""
    net("ConvTranspose", net.input(1, 6, 5, 7), net.normal(6, 4, 3, 3), group=2, strides=[2, 2])


@cache
def case(precision, *parts):
    """A model, its NHWC inputs, and its outputs by ONNX Runtime."""
    net = Net()
    for part in parts:
        part(net)
    model = net.model()
    graph = Graph(model)
    feeds = {name: net.normal(*graph.static_shape(name)) for name in graph.inputs}
    if precision == "int8":
        frame = {name: _Whole(values) for name, values in feeds.items()}
        model = quantize(model, calibrate(model, [frame]), TOOLCHAIN.spelling)
        feeds = {n: net.random.integers(0, 256, v.shape, np.uint8) for n, v in feeds.items()}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    expected = dict(zip(graph.outputs, results, strict=True))
    return model, *({n: v.transpose(0, 2, 3, 1) for n, v in d.items()} for d in (feeds, expected))


class _Whole(Tensor):
    def for_artifact(self, info):
        return self.stored


def everything(precision):
    return case(precision, convolutions, others, *[float_only] * (precision == "fp32"))


def assert_close(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype == np.float32:
            tolerance = 3e-5 * np.abs(wanted).max()
            np.testing.assert_allclose(outputs[name], wanted, atol=tolerance, err_msg=name)
        else:
            # A sum that falls on half a step may round either way.
            steps = np.abs(outputs[name].astype(int) - wanted)
            assert steps.max() <= 1 and steps.mean() < 0.01, name


# A dot product adds nothing to a set's float kernels.
@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "int8") for name in INSTRUCTION_SETS]
    + [(name, "fp32") for name, isa in INSTRUCTION_SETS.items() if isa.pack < 4],
)
def test_each_operator_matches_onnx_runtime(name, precision, tmp_path, request):
    isa, (model, feeds, expected) = INSTRUCTION_SETS[name], everything(precision)
    if runs_here(name):
        artifact, tools = build_artifact(model, tmp_path, "model.so", name, "cc"), ""
        for threads in (1, 2):
            assert_close(Tvm(tmp_path, artifact, precision, threads).run(feeds), expected)
    elif isa.architecture == "aarch64":
        runner, tools = request.getfixturevalue("arm_runner"), "aarch64-linux-gnu-"
        artifact = build_artifact(model, tmp_path, "model.so", name, ARM_COMPILER)
        assert_close(run_in(runner, tmp_path, artifact, feeds, tmp_path, threads=3), expected)
    else:
        pytest.skip(f"this CPU lacks {name}")

    command = [f"{tools}objdump", "--disassemble", tmp_path / "model.so"]
    code = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert bool(re.search(PRODUCTS[name], code)) == (precision == "int8")
    reported = re.findall(r"^kernel \w+ (\w+)", (tmp_path / "model.plan").read_text(), re.M)
    assert reported == [precision] * sum(n.op_type.startswith("Conv") for n in model.graph.node)


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_the_operators_above_reach_both_winograd_patches(name):
    program = lower(Graph(everything("fp32")[0]), INSTRUCTION_SETS[name])
    kernels = [step.kernel for step in program.steps if isinstance(step.kernel, Winograd)]
    assert sorted(each.size for each in kernels) == [2, 4, 4]


def test_a_convolution_left_in_float_is_reported_as_float(tmp_path):
    net = Net()
    step, zero = np.array(0.1, np.float32), np.array(0, np.uint8)
    x = net(
        "DequantizeLinear", net("QuantizeLinear", net.input(1, 8, 5, 6), step, zero), step, zero
    )
    net.conv(x, 16, 8, 1, 1)
    net("Conv", x, net("DequantizeLinear", np.ones((16, 8, 1, 1), np.int8), step))
    artifact = build_artifact(net.model(), tmp_path, "model.so", resolve("native"), "cc")
    kernels = Tvm(tmp_path, artifact, "int8", 1).kernels({})
    assert [each.precision for each in kernels] == ["fp32", "int8"]


def test_the_profile_offers_the_operators_that_have_kernels():
    profile = load_profile("tvm")
    assert profile.rules.operators.keys() == OPERATORS.keys() - set(QDQ)
    assert coverage([Graph(everything("fp32")[0])], profile).passed


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda net, x: net("Sigmoid", x), "Sigmoid0.*unknown"),
        (lambda net, x: net.conv(x, 4, 4, 3, 3, auto_pad="SAME_UPPER"), "explicit pads"),
        (lambda net, x: net("Conv", x, net.input(2, 4, 1, 1)), "weights are computed"),
        (lambda net, x: net("GridSample", x, net.input(1, 2, 3, 2)), "input 1 is computed"),
        (lambda net, x: net("GridSample", x, net.normal(1, 2, 3, 2), align_corners=1), "corners"),
        (lambda net, x: net("Resize", x, "", "", [1, 4, 9, 9]), "nearest mode"),
        (lambda net, x: net("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4), "windows"),
        (lambda net, x: net("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2]), "dilations"),
        (lambda net, x: net("Flatten", x), "four axes"),
    ],
)
def test_what_has_no_kernel_is_refused_by_name(add, message):
    net = Net()
    add(net, net.input(1, 4, 6, 7))
    with pytest.raises(InputError, match=message):
        lower(Graph(net.model()), INSTRUCTION_SETS["avx2"])


@pytest.mark.parametrize("seed", range(5))
def test_views_address_what_numpy_does(seed):
    random, reshaped = np.random.default_rng(seed), 0
    for _ in range(100):
        array = np.arange(144).reshape(2, 3, 4, 6)
        view = View(Block(0, 0), Coding(), array.shape, tuple(s // 8 for s in array.strides))
        axes, axis = random.permutation(4).tolist(), int(random.integers(4))
        part = slice(int(random.integers(2)), None, int(random.choice([-1, 1, 1, 2])))
        array = array.transpose(axes)[(slice(None),) * axis + (part,)]
        first = int(random.choice([n for n in range(1, 13) if array.size % n == 0]))
        shape = (first, 1, array.size // first)
        if found := view.transposed(axes).sliced(axis, part).reshaped(shape):
            reshaped += 1
            assert (found.offset + found.addresses(np.arange(array.size)) == array.ravel()).all()
        else:
            assert not np.shares_memory(array, array.reshape(shape))
    assert reshaped

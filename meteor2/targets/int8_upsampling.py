"""A respelling of int8 upsampling for a runtime that has ConvTranspose only in float.

A 2 x 2 kernel at stride 2 never overlaps itself, so it is a 1 x 1 convolution that makes four
pixels at once. In NHWC, putting those in their places moves whole pairs of pixels.
"""

import numpy as np
from onnx import ModelProto, NodeProto

from meteor2.targets.graph import Editor, Graph, attributes, with_chains_replaced

_DOUBLING = {"strides": [2, 2], "pads": [0] * 4, "dilations": [1, 1], "group": 1}


def upsample_in_int8(model: ModelProto) -> ModelProto:
    """For a QDQ graph. Any other ConvTranspose is left as it is."""
    graph = Graph(model)
    return with_chains_replaced(graph, (_chain(graph, node) for node in graph.nodes), _respell)


def _chain(graph: Graph, conv: NodeProto) -> list[NodeProto] | None:
    """The ConvTranspose, its ReLU if it has one, and their QuantizeLinear."""
    if conv.op_type != "ConvTranspose" or len(conv.input) != 3:
        return None
    options, (rows, columns) = attributes(conv), graph.static_shape(conv.input[0])[2:]
    if (
        any(options.get(key, value) != value for key, value in _DOUBLING.items())
        or graph.static_shape(conv.input[1])[2:] != (2, 2)
        or graph.static_shape(conv.output[0])[2:] != (2 * rows, 2 * columns)
        or any(name in graph.initializers for name in conv.input)
    ):
        return None
    chain = [conv]
    for op in ("Relu", "QuantizeLinear"):
        if [node.op_type for node in graph.consumers[chain[-1].output[0]]] == [op]:
            chain.append(graph.consumers[chain[-1].output[0]][0])
    return chain if chain[-1].op_type == "QuantizeLinear" else None


def _respell(editor: Editor, chain: list[NodeProto]) -> None:
    graph, (conv, *relu, quantize) = editor.graph, chain
    batch, _, rows, columns = graph.static_shape(conv.input[0])
    weight, bias = ([graph.array(n) for n in graph.producer[x].input] for x in conv.input[1:])
    cin, cout = weight[0].shape[:2]
    kernel = weight[0].transpose(2, 3, 1, 0).reshape(4 * cout, cin, 1, 1)

    step = editor.steps_for(conv)
    w = step("DequantizeLinear", kernel, *(np.resize(x, 4 * cout) for x in weight[1:]), axis=0)
    b = step("DequantizeLinear", *(np.resize(x, 4 * cout) for x in bias), axis=0)
    x = step("Conv", conv.input[0], w, b, kernel_shape=[1, 1])
    x = step("QuantizeLinear", step("Relu", x) if relu else x, *quantize.input[1:])
    x = step("Transpose", x, perm=[0, 2, 3, 1])
    x = step("Reshape", x, np.array([batch * rows, columns, 2, 2 * cout]))
    x = step("Transpose", x, perm=[0, 2, 1, 3])
    x = step("Reshape", x, np.array([batch, 2 * rows, 2 * columns, cout]))
    editor.add("Transpose", [x], quantize.name, quantize.output[0], perm=[0, 3, 1, 2])

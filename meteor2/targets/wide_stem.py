"""An exact respelling of the int8 stem for dot-product units, which take channels four at a time.

Three channels make a poor dot product. In NHWC, four neighbouring pixels are already twelve
channels, so the 7 x 7 stride-2 stem becomes a 7 x 3 convolution over such groups that makes two
output pixels at once. Both reshapes are free. That is 1.7 times the arithmetic in half the time.
"""

import numpy as np
from onnx import ModelProto, NodeProto

from meteor2.targets.graph import Editor, Graph, attributes, with_chains_replaced

_STEM = {
    "kernel_shape": [7, 7],
    "strides": [2, 2],
    "pads": [3] * 4,
    "dilations": [1, 1],
    "group": 1,
}


def widen_stems(model: ModelProto) -> ModelProto:
    """For a QDQ graph with NHWC ends. A stem of another shape or width is left as it is."""
    graph = Graph(model)
    return with_chains_replaced(graph, (_stem_chain(graph, name) for name in graph.inputs), _widen)


def _stem_chain(graph: Graph, image: str) -> list[NodeProto] | None:
    _, _, columns, channels = graph.static_shape(image)
    chain, name = [], image
    for op in ("Transpose", "DequantizeLinear", "Conv", "Relu", "QuantizeLinear"):
        if [node.op_type for node in graph.consumers[name]] != [op]:
            return None
        chain.append(graph.consumers[name][0])
        name = chain[-1].output[0]
    options = attributes(chain[2])
    is_stem = all(options.get(key) == value for key, value in _STEM.items())
    return chain if is_stem and channels == 3 and columns % 4 == 0 else None


def _widen(editor: Editor, chain: list[NodeProto]) -> None:
    graph = editor.graph
    transpose, dequantize, conv, _, quantize = chain
    batch, rows, columns, _ = graph.static_shape(transpose.input[0])
    _, channels, *size = graph.static_shape(conv.output[0])
    weight, bias = ([graph.array(n) for n in graph.producer[x].input] for x in conv.input[1:])

    # Outputs 2q and 2q + 1 read pixels from 4q - 3 and from 4q - 1; group q - 1 starts at 4q - 4.
    spread = np.zeros((2, channels, 3, 7, 12), np.int8)
    spread[0, ..., 1:8], spread[1, ..., 3:10] = weight[0], weight[0]
    grouped = spread.reshape(2 * channels, 3, 7, 3, 4).transpose(0, 4, 1, 2, 3)
    weight = [grouped.reshape(2 * channels, 12, 7, 3), *(np.tile(each, 2) for each in weight[1:])]

    step = editor.steps_for(conv)
    x = step("Reshape", transpose.input[0], np.array([batch, rows, columns // 4, 12]))
    x = step("DequantizeLinear", step("Transpose", x, perm=[0, 3, 1, 2]), *dequantize.input[1:])
    w = step("DequantizeLinear", *weight, axis=0)
    b = step("DequantizeLinear", *(np.tile(each, 2) for each in bias), axis=0)
    x = step("Conv", x, w, b, strides=[2, 1], pads=[3, 1, 3, 1])
    x = step("QuantizeLinear", step("Relu", x), *quantize.input[1:])
    x = step("Reshape", step("Transpose", x, perm=[0, 2, 3, 1]), np.array([batch, *size, channels]))
    editor.add("Transpose", [x], quantize.name, quantize.output[0], perm=[0, 3, 1, 2])

"""What to do about a finding, where the profile does not say."""

_HOST = "end the graph before it, and do it on the host"
SHAPE_FROM_DATA = "the inputs do not decide it: keep a fixed number of values, as TopK does"
_BY_OPERATOR = {
    "BatchNormalization": "fold it into the Conv before it",
    "Dropout": "remove it: export the model in eval mode",
    "Identity": "remove it, by simplifying the graph",
    "Gemm": "write it as a 1x1 Conv",
    "MatMul": "write a constant product as a 1x1 Conv",
    "GridSample": "write a constant grid as Gather and MatMul, or sample on the host",
    "Gather": "use Slice or a 1x1 Conv for a regular pattern, or gather on the host",
    "Resize": "use a 2x2 ConvTranspose with stride 2",
    "Upsample": "use a 2x2 ConvTranspose with stride 2",
    "Pad": "give the padding to the Conv or pool after it",
    "GlobalAveragePool": "use AveragePool, in stages if the map is large",
    "GlobalMaxPool": "use MaxPool, in stages if the map is large",
    **dict.fromkeys(
        ("ScatterND", "ScatterElements"),
        "an in-place update of a slice exports as this; build the tensor with Concat instead",
    ),
    **dict.fromkeys(
        ("Shape", "ConstantOfShape", "Range", "Size"), "fix the input shapes and fold the constants"
    ),
    **dict.fromkeys(("If", "Loop", "Scan"), "decide on the host, and export each branch alone"),
    **dict.fromkeys(
        ("Sigmoid", "Softmax", "ArgMax", "TopK", "NonMaxSuppression", "NonZero"),
        f"if it decodes an output, {_HOST}",
    ),
}
_BY_RULE_AND_OPERATOR = {
    ("kernel_shape", "MaxPool"): "pool in stages of smaller windows",
    ("kernel_shape", "AveragePool"): "pool in stages of smaller windows",
    ("kernel_shape", "Conv"): "use several smaller kernels in a row",
    ("strides", "Conv"): "convolve with a stride that it takes, and subsample afterwards",
    ("group", "Conv"): "use one Conv a group and a Concat, or one dense Conv",
    ("pads", "Conv"): "pad with a Pad node of its own",
    ("axis", "Concat"): "arrange the tensors so that they join along the channels",
}
_BY_RULE = {
    "shape": "fix the inputs with --input-shape NAME=1x3xHxW, and export the model at that size",
    "opset": "export the model again with an opset in that range",
    "IR version": "set the model's ir_version lower before saving it",
    "rank": "reshape the tensor, merging or adding axes",
    "size": "use a smaller input, or cut the tensor into tiles",
    "data type": "cast it outside the graph",
    "precision": "quantize this operator too",
    "activation memory": "use int8, or a smaller input",
    "the operator before": "move it behind one of those, as their only reader",
    "broadcasting": "expand the smaller tensor first",
    "an input": "fold the constant into the bias of the Conv before it",
    "the number of outputs": "drop the other outputs",
}


def mend_for(operator: str, rule: str, value: object) -> str:
    if rule == "operator":
        usual = f"replace it or {_HOST}; if the chip has it, list it in a profile of your own"
        return _BY_OPERATOR.get(operator, usual)
    if rule == "placement" and operator in _BY_OPERATOR:
        return _BY_OPERATOR[operator]
    if value == "computed":
        return f"fold it into a constant; if it depends on the data, {_HOST}"
    usual = f"change the layer to fit, or {_HOST}"
    return _BY_RULE_AND_OPERATOR.get((rule, operator)) or _BY_RULE.get(rule, usual)

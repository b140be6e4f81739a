"""The bodies of If, Loop and Scan, each as a graph of its own."""

from collections.abc import Iterator

from onnx import GraphProto, ModelProto, TensorProto

from meteor2.targets.graph import Graph, nested_nodes, value_info


def branches_of(graph: Graph, position: int) -> Iterator[Graph]:
    """What a body reads from outside it becomes its inputs, and its constants stay constants."""
    for body in graph.inferred.branches.get(position, ()):
        model = ModelProto(
            ir_version=graph.model.ir_version, opset_import=graph.model.opset_import, graph=body
        )
        for name in _read_from_outside(body):
            if (value := graph.stored(name)) is not None:
                model.graph.initializer.append(_named(value, name))
            elif name in graph.inferred.types:
                try:
                    declared = value_info(name, str(graph.dtype(name)), graph.shape(name))
                except TypeError:  # It is a sequence, or has no known type.
                    model.graph.input.add(name=name)
                else:
                    model.graph.input.append(declared)
            elif name in graph.producer:
                model.graph.input.add(name=name)
        yield Graph(model)


def _read_from_outside(body: GraphProto) -> list[str]:
    """With the names of deeper bodies, which the graph outside does not have."""
    nodes = [each for node in body.node for each in (node, *nested_nodes(node))]
    own = {"", *(each.name for each in (*body.input, *body.initializer))}
    own.update(name for node in body.node for name in node.output)
    read = [*(name for node in nodes for name in node.input), *(each.name for each in body.output)]
    return [name for name in dict.fromkeys(read) if name not in own]


def _named(tensor: TensorProto, name: str) -> TensorProto:
    copy = TensorProto()
    copy.CopyFrom(tensor)
    copy.name = name
    return copy

"""The `ipm` lift as one plugin node. Its source, in `lifts/ipm_plugin/`, lists its inputs."""

from dataclasses import fields
from importlib import resources
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from meteor2.geometry.layout import Layout
from meteor2.geometry.taps import GATE_FLOOR, TapTable, atlas_tops
from meteor2.runtime.host_lift import IpmStage
from meteor2.runtime.tensorrt_cache import PLUGIN_NAME, PLUGIN_VERSION
from meteor2.spec.errors import InputError
from meteor2.spec.heads import BEV, CONTEXT, tensor_name
from meteor2.targets.graph import Editor, Graph, value_info

FOLDER = "ipm_plugin"
DOMAIN = "trt.plugins"
MAX_RINGS = 16


def source_folder() -> Path:
    return Path(str(resources.files("meteor2._lifts"))) / FOLDER


def copy_source(bundle: Path) -> str:
    """Returns the copy's name in the bundle."""
    (bundle / FOLDER).mkdir(exist_ok=True)
    for pattern in ("*.h", "*.cc", "*.cu", "CMakeLists.txt"):
        for path in source_folder().glob(pattern):
            (bundle / FOLDER / path.name).write_bytes(path.read_bytes())
    return FOLDER


def plugin_tables(layout: Layout) -> list[np.ndarray]:
    """Each ring's [4, slots, rows, columns]: camera, column and row in its own map, depth bin."""
    table, tops, packed = IpmStage.table_for(layout), atlas_tops(layout.views), []
    for sheet in layout.sheets:
        taps = TapTable(*(table[f"{sheet.name}_{field.name}"] for field in fields(TapTable)))
        row = taps.v - tops[taps.camera] * taps.seen
        packed.append(np.stack([taps.camera, taps.u, row, taps.depth_bin]).astype(np.float32))
    return packed


def with_plugin(model: ModelProto, layout: Layout) -> ModelProto:
    """In a QDQ graph the plugin works in float, between the quantizers that the lift had."""
    if len(layout.sheets) > MAX_RINGS:
        raise InputError(
            f"the lift's plugin takes {MAX_RINGS} rings, not {len(layout.sheets)}; use a profile "
            "that extends this target and has plugin = false under [options]"
        )
    graph = Graph(model)
    editor = Editor(graph)
    tables = plugin_tables(layout)
    gated = any(table.shape[1] > 1 for table in tables)
    kinds = (CONTEXT, "depth") if gated else (CONTEXT,)
    inputs = [_real(graph, tensor_name(kind, view.name)) for kind in kinds for view in layout.views]
    inputs += [
        editor.constant(f"lift/taps.{sheet.name}", table)
        for sheet, table in zip(layout.sheets, tables, strict=True)
    ]
    outputs = [_unquantized(graph, tensor_name(BEV, sheet.name)) for sheet in layout.sheets]
    plugin = helper.make_node(
        PLUGIN_NAME, inputs, outputs, f"lift/{PLUGIN_NAME}", domain=DOMAIN,
        plugin_version=PLUGIN_VERSION, plugin_namespace="",
        cameras=len(layout.views), rings=len(tables), gated=int(gated), gate_floor=GATE_FLOOR,
    )  # fmt: skip

    # The rest of the old lift is left with no reader, and `finish` drops it.
    downstream, after = set(outputs), []
    for node in graph.nodes:
        if node.output[0] in outputs:
            continue
        if downstream.isdisjoint(node.input):
            editor.nodes.append(node)
        else:
            downstream.update(node.output)
            after.append(node)
    editor.nodes += [plugin, *after]
    fused = editor.finish()
    fused.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    # ONNX cannot infer a plugin's shapes, and the rules need those of all that follows it.
    fused.graph.value_info.extend(value_info(n, "float32", graph.static_shape(n)) for n in outputs)
    return fused


def _real(graph: Graph, name: str) -> str:
    """An int8 output's name is the integers'."""
    if graph.dtype(name) != "int8":
        return name
    (dequantize,) = graph.consumers[name]
    return dequantize.output[0]


def _unquantized(graph: Graph, name: str) -> str:
    producer = graph.producer[name]
    if producer.op_type != "DequantizeLinear":
        return name
    return graph.producer[producer.input[0]].input[0]

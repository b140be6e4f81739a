"""Ours against the yardstick, by Qualcomm's compile-time estimate. No chip runs anything.

    python -m benchmarks.qnn_speed [--rig front] [--lift polar] [--input-size HxW]

Both sides go through the same capture, rewrites, quantizer and compiler options. An estimate
counts only if it is of one partition, with no fallback and every operator costed. The estimates
are repeatable, so a busy machine changes nothing.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from onnx import ModelProto

from benchmarks.race import Contender, contenders
from meteor2.cli.common import print_table, progress
from meteor2.export.fitting import fitted
from meteor2.export.placement import place_graph
from meteor2.export.quantize import quantize
from meteor2.targets.evidence import objection
from meteor2.targets.graph import Editor, Graph, stage_of, value_info
from meteor2.targets.profile import Profile, load_profile
from meteor2.targets.toolchains import toolchain_named

_LIFTS = {"front": ["polar", "lean"], "drs": ["ipm", "lowrank"]}


def lift_alone(model: ModelProto) -> ModelProto:
    graph = Graph(model)
    editor = Editor(graph)
    editor.nodes = [node for node in graph.nodes if stage_of(node) == "lift"]
    made = {name for node in editor.nodes for name in node.output}
    read = {name for node in editor.nodes for name in node.input} - graph.constants
    editor.inputs, editor.outputs = (
        {name: value_info(name, "float32", graph.static_shape(name)) for name in sorted(names)}
        for names in (read - made, made - read)
    )
    return editor.finish()


def estimate(model: ModelProto, profile: Profile) -> dict[str, Any]:
    """`estimate_ms` is None where it does not count."""
    contender = Contender(fitted(model, profile, "int8", split=False).whole)
    spelling = toolchain_named(profile.toolchain).spelling
    placement = place_graph(quantize(contender.model, contender.calibration, spelling), profile)
    assert placement is not None
    is_whole = placement.partitions == 1 and not (objection(placement) or placement.uncosted)
    return {
        "partitions": placement.partitions,
        "fallbacks": len(placement.fallbacks),
        "uncosted": placement.uncosted,
        "estimate_ms": placement.estimate_ms if is_whole else None,
        "compiler": placement.compiler,
    }


def _raced(
    rig: str, lifts: list[str], input_size: str | None, batch: bool, profile: Profile
) -> Iterator[dict[str, Any]]:
    progress(f"capturing for {rig}")
    field = {name: each.model for name, each in contenders(rig, lifts, input_size, batch).items()}
    mapped = (lift for lift in lifts if lift in _LIFTS["drs"])
    alone = {f"{lift} lift alone": lift_alone(field[lift]) for lift in mapped}
    results = {}
    for name, model in (field | alone).items():
        progress(f"compiling {name}")
        results[name] = estimate(model, profile)
    yardsticks = [each["estimate_ms"] for n, each in results.items() if n.startswith("yardstick")]
    best_ms = min(filter(None, yardsticks), default=None)
    for name, result in results.items():
        counts = best_ms and result["estimate_ms"] and name not in alone
        speed_up = round(best_ms / result["estimate_ms"], 2) if counts else None
        yield {"rig": rig, "network": name, **result, "speed_up": speed_up}


def main(
    rig: Annotated[list[str] | None, typer.Option(help="Default: front, drs.")] = None,
    lift: Annotated[
        list[str] | None,
        typer.Option(help="Default: polar and lean for front, else ipm and lowrank."),
    ] = None,
    target: str = "sa8650",
    input_size: str | None = None,
    batch: Annotated[
        bool, typer.Option(help="Compile the yardstick's cameras as a batch too.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="Write the results as JSON.")] = None,
) -> None:
    profile = load_profile(target)
    rows = [
        row
        for name in rig or _LIFTS
        for row in _raced(name, lift or _LIFTS.get(name, _LIFTS["drs"]), input_size, batch, profile)
    ]
    columns = [key for key in rows[0] if key != "compiler"]
    print_table(columns, (["-" if row[k] is None else row[k] for k in columns] for row in rows))
    typer.echo(f"{profile.name}, int8: estimated by {rows[0]['compiler']}")
    if out:
        out.write_text(json.dumps({"target": profile.name, "rows": rows}))


if __name__ == "__main__":
    typer.run(main)

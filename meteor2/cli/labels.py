"""`meteor2 labels`."""

from pathlib import Path
from typing import Annotated

import typer

from meteor2.cli.common import (
    Format,
    FormatOption,
    listed,
    print_json,
    print_table,
    progress,
    reporting_errors,
)


def labels(
    recordings: Annotated[
        list[Path],
        typer.Argument(metavar="RECORDING", help="nuScenes or t4dataset, or a folder of them."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the labels into this folder.")
    ] = None,
    frames: Annotated[int, typer.Option(help="How many frames to draw, spread evenly.")] = 12,
    rig: Annotated[
        str | None, typer.Option(help="Label this rig's cameras: a preset, a file or a recording.")
    ] = None,
    camera: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="Label these cameras. Default: all.")
    ] = None,
    extras: Annotated[
        str,
        typer.Option(
            metavar="NAME,...",
            help="Also these: occupancy, flow, obstacles, lidar, route, history; or all.",
        ),
    ] = "",
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: ~/.cache/meteor2/labels.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Processes. Default: one a core.")] = None,
    output: FormatOption = Format.text,
) -> None:
    """Make the labels that training uses, say which tasks have any, and draw them."""
    with reporting_errors(output):
        from meteor2.data.labels.pictures import draw_labels
        from meteor2.data.rig_source import load_rig

        names = listed(camera) if camera else None
        chosen = load_rig(rig) if rig else None
        result = draw_labels(
            recordings, out, cameras=chosen.pick(names) if chosen and names else chosen or names,
            extras=extras, frames=frames, cache=cache, workers=workers, progress=progress,
        )  # fmt: skip
    if output is Format.json:
        print_json(result)
        return
    scenes, cameras = result["scenes"], ", ".join(result["cameras"])
    typer.echo(f"{result['frames']} frames in {scenes} scene{'s' * (scenes > 1)}, from {cameras}")
    print_table(
        ("task", "scenes with labels"),
        ((task, count or "none") for task, count in result["tasks"].items()),
    )
    if inputs := result["inputs"]:
        print_table(("input", "scenes with it"), ((n, c or "none") for n, c in inputs.items()))
    for note in result["notes"]:
        typer.echo(f"note: {note}")
    if result["pictures"]:
        typer.echo(f"{len(result['pictures'])} pictures in {out}")


COMMANDS = (labels,)

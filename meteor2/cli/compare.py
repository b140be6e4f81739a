"""`meteor2 compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from meteor2.cli.common import (
    Format,
    FormatOption,
    print_json,
    print_table,
    progress,
    reporting_errors,
)
from meteor2.cli.export import RIG_HELP, CacheOption

Option = typer.Option


def compare(
    target: Annotated[
        list[str] | None, Option(help="A name, or a .toml profile. Repeatable. Default: all.")
    ] = None,
    rig: Annotated[str, Option(help=RIG_HELP)] = "front",
    lift: Annotated[list[str] | None, Option(help="Repeatable. Default: all.")] = None,
    input_size: Annotated[
        str | None, Option(metavar="HxW", help="Per camera, before the crop.")
    ] = None,
    precision: Annotated[
        str | None, Option(help="fp32, fp16 or int8. Default: each target's.")
    ] = None,
    use_compilers: Annotated[
        bool | None,
        Option(
            "--compile/--no-compile",
            help="Ask compilers, and time this machine's runtimes. Default: if targets are named.",
        ),
    ] = None,
    html: Annotated[Path | None, Option(help="Also write a page with a chart.")] = None,
    cache: CacheOption = True,
    output: FormatOption = Format.text,
) -> None:
    """Show every lift on every target: support, partitions, latency and size."""
    with reporting_errors(output):
        from meteor2.targets.profile import load_profiles

        if target:
            load_profiles(target)  # Refuse before the wait for torch.
        from meteor2.export.compare import compare_lifts

        result = compare_lifts(
            target or (), rig=rig, lifts=lift or (), input_size=input_size, precision=precision,
            compile=use_compilers, html=html, cache=cache, progress=progress,
        )  # fmt: skip
    if output is Format.json:
        print_json(result)
        return
    cells = result["cells"]
    header = "Target", "Lift", "Precision", "Support", "Evidence", "Partitions", "Latency"
    print_table((*header, "GMAC", "Size, MB"), map(_row, cells))
    typer.echo()
    for cell in (cell for cell in cells if cell["note"]):
        typer.echo("{target}, {lift}: {note}".format(**cell))
    if not any(cell["latency"] and cell["latency"]["evidence"] != "bound" for cell in cells):
        typer.echo("A bound ranks nothing. `meteor2 targets` shows where --compile gives more.")
    if html:
        typer.echo(f"page: {html}")


def _row(cell: dict[str, Any]) -> list[object]:
    time = None
    if latency := cell["latency"]:
        time = ">= " * (latency["evidence"] == "bound") + "{ms:.2f} ms, {evidence}".format(
            **latency
        )
        time += ", fastest" * cell["fastest"]
    evidence = cell["evidence"] + " (proxy)" * str(cell["compiler"]).endswith("a proxy")
    row = [*(cell[key] for key in ("target", "lift", "precision", "support")), evidence]
    row += [cell["partitions"], time, cell["gmac"], cell["size_mb"]]
    return ["-" if each is None else f"{each:.1f}" if type(each) is float else each for each in row]


COMMANDS = (compare,)

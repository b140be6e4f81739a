"""`meteor2 run` and `meteor2 bench`."""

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

Option = typer.Option
Bundle = Annotated[Path, typer.Argument(help="A folder that `meteor2 export` wrote.")]
Threads = Annotated[int | None, Option(help="Default: every core.")]


def run(
    bundle: Bundle,
    recording: Annotated[Path, typer.Argument(help="nuScenes, t4dataset, a bag, images, video.")],
    rig: Annotated[str | None, Option(help="The rig that made the recording.")] = None,
    speed: Annotated[
        float | None, Option(metavar="M/S", help="With no speed there is no plan.")
    ] = None,
    command: Annotated[str | None, Option(help="straight, left or right.")] = None,
    vehicle: Annotated[
        str | None,
        Option(metavar="L,W,REAR,WHEELBASE", help="The car's size in metres, for the guardrail."),
    ] = None,
    threads: Threads = None,
    out: Annotated[Path | None, Option(help="Write each frame's results and maps here.")] = None,
    video: Annotated[Path | None, Option(metavar="FILE.mp4", help="Film what it sees.")] = None,
    output: FormatOption = Format.text,
) -> None:
    """Run a bundle on a recording, decode into metres, and judge each plan."""
    with reporting_errors(output):
        from meteor2.data.replay import run_bundle
        from meteor2.runtime.guardrail import Vehicle

        result = run_bundle(
            bundle, recording, out, rig=rig, speed_mps=speed, command=command, threads=threads,
            vehicle=Vehicle.parse(vehicle) if vehicle else None, video=video, progress=progress,
            keep=_frame_row if output is Format.text else dict,
        )  # fmt: skip
    if output is Format.json:
        print_json(result)
    else:
        _print_run(result)
    if "error" in result:
        typer.echo(f"error: {result['error']}", err=True)
        raise typer.Exit(1)


def _print_run(result: dict[str, Any]) -> None:
    out = result.get("out")
    if "results" in result:
        header = "frame", "speed m/s", "boxes", "light", "path at 3 s: ahead, left m", "guardrail"
        print_table(header, result["results"])
    where = f"; results are in {out}" if out else "; --out DIR keeps boxes, lanes and paths"
    typer.echo(f"{result['frames']} frames, {result['planned']} with a plan{where}")
    typer.echo("guardrail: " + ", ".join(f"{n} {name}" for name, n in result["verdicts"].items()))
    if "video" in result:
        typer.echo(f"the video is in {result['video']}")
    if result["planned"] < result["frames"]:
        typer.echo("a plan needs a camera that looks forward, and a speed, which --speed can give")
    for note in result["notes"]:
        typer.echo(f"note: {note}")
    if result["warning"]:
        typer.echo(f"warning: {result['warning']}")


def bench(
    bundle: Bundle,
    threads: Threads = None,
    runs: Annotated[int, Option(help="Frames to time.")] = 50,
    board: Annotated[Path | None, Option("--import", help="Add a board's `run.py report`.")] = None,
    output: FormatOption = Format.text,
) -> None:
    """Time a bundle on this machine."""
    with reporting_errors(output):
        if board:
            from meteor2.export.board_results import import_board_results

            result = import_board_results(bundle, board)
        else:
            from meteor2.runtime.jobs import bench_bundle

            result = bench_bundle(bundle, threads, runs)
    problems = result["verification"]["problems"] if board else []
    if output is Format.json:
        print_json(result)
    else:
        _print_latency(result["latency"] if board else result)
        typer.echo("".join(f"failed on the board: {problem}\n" for problem in problems), nl=False)
    raise typer.Exit(1 if board and not result["verification"]["passed"] else 0)


def _frame_row(record: dict[str, Any]) -> tuple[object, ...]:
    verdict, speed = record["verdict"], record["speed_mps"]
    end = "{:.1f}, {:.1f}".format(*verdict["path_m"][-1]) if verdict["path_m"] else "none"
    return (
        record["index"],
        "none" if speed is None else f"{speed:.1f}",
        "n/a" if record["boxes"] is None else len(record["boxes"]),
        record["light"] or "n/a",
        end,
        ": ".join([verdict["status"], *verdict["reasons"][:1]]),
    )


def _print_latency(latency: dict[str, Any]) -> None:
    columns = "median", "p95", "p99"
    steps = {step: f"{step}_ms" for step in ("preprocess", "inference", "decode", "total")}
    steps["reading every map adds"] = "on_demand_ms"
    rows = ((step, *(f"{latency[key][c]:.2f}" for c in columns)) for step, key in steps.items())
    print_table(("ms", *columns), rows)
    typer.echo(
        f"measured on {latency['machine']}: {latency['backend']}, {latency.get('precision')}, "
        f"{latency['threads']} threads, {latency['runs']} runs"
    )
    typer.echo(
        ", ".join(f"{name} {version}" for name, version in latency.get("versions", {}).items())
    )
    if "note" in latency:
        typer.echo(f"note: {latency['note']}")


COMMANDS = run, bench

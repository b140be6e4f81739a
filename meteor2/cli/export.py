"""`meteor2 export` and `meteor2 retable`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from meteor2.cli.common import Format, FormatOption, listed, print_json, progress, reporting_errors

Option = typer.Option
RIG_HELP = "A preset (front, nuscenes, drs), a rig file or a recording; :CAMERA,... picks cameras."
CacheOption = Annotated[
    bool, Option(help="Reuse, and keep, the capture and calibration of an unchanged model.")
]


def export(
    target: Annotated[str, Option(help="A target's name, or a .toml profile.")],
    lift: Annotated[
        str, Option(help="auto (what runs whole and fastest), ipm, lowrank or polar.")
    ] = "auto",
    rig: Annotated[str | None, Option(help=f"{RIG_HELP} Default: front.")] = None,
    checkpoint: Annotated[
        str | None,
        Option(help="A file, or demo (demo:ipm for the ipm lift). Default: untrained weights."),
    ] = None,
    preset: Annotated[str | None, Option(help="A model preset's name, or a .toml file.")] = None,
    input_size: Annotated[
        str | None, Option(metavar="HxW", help="Per camera, before the crop.")
    ] = None,
    trunk: Annotated[
        str | None, Option(help="imagenet (a download), or a safetensors file.")
    ] = None,
    precision: Annotated[
        str | None, Option(help="fp32, fp16 or int8. Default: the target's.")
    ] = None,
    data: Annotated[Path | None, Option(help="A recording to calibrate and verify on.")] = None,
    split: Annotated[
        bool, Option("--split", help="Two conv-only graphs and a lift table.")
    ] = False,
    retarget: Annotated[bool, Option("--retarget", help="Move the checkpoint to --rig.")] = False,
    heads: Annotated[str | None, Option(help="Ship only these tasks, with commas.")] = None,
    inputs: Annotated[
        str | None, Option(help="Keep only these optional inputs, with commas, or none.")
    ] = None,
    out: Annotated[Path | None, Option(help="The bundle's folder. Default: out/TARGET.")] = None,
    cache: CacheOption = True,
    output: FormatOption = Format.text,
) -> None:
    """Write a verified bundle for a target."""
    with reporting_errors(output):
        from meteor2.export.request import Request

        Request.checked(target, out, precision, split)  # Refuse before the wait for torch.
        from meteor2.export.pipeline import export_bundle

        report = export_bundle(
            target, out, lift=lift, rig=rig, checkpoint=checkpoint, preset=preset,
            input_size=input_size, trunk=trunk, precision=precision, data=data, split=split,
            retarget=retarget, cache=cache, progress=progress,
            heads=None if heads is None else listed(heads),
            inputs=None if inputs is None else [n for n in listed(inputs) if n.lower() != "none"],
        )  # fmt: skip
    _print_report(report, output)


def retable(
    bundle: Annotated[Path, typer.Argument(help="A bundle exported with --split.")],
    rig: Annotated[str, Option(help=RIG_HELP)],
    out: Annotated[Path, Option(help="The new bundle's folder.")],
    data: Annotated[Path | None, Option(help="A recording from it, to verify on.")] = None,
    output: FormatOption = Format.text,
) -> None:
    """Fit a split bundle to another vehicle's calibration."""
    with reporting_errors(output):
        from meteor2.export.retable import retable_bundle

        report = retable_bundle(bundle, rig, out, data)
    _print_report(report, output)


def _print_report(report: dict[str, Any], output: Format) -> None:
    if output is Format.json:
        print_json(report)
        return
    from meteor2.export.report import what_ran
    from meteor2.targets.evidence import Latency, measured

    verified, verification = report["verified"], report["verification"]
    outputs, kernels = verification["outputs"], verification["kernels"]

    def line(title: str, text: object) -> None:
        typer.echo(f"{title:<10} {text}")

    line("bundle", "{bundle} ({target}, {lift}, {precision})".format(**report))
    if choice := report["lift_choice"]:
        line("lift", choice["reason"])
        for name, reason in choice["passed_over"].items():
            line("", f"not {name}: {reason}")
    nodes = report["operators"]["nodes"]
    line("operators", f"pass, {nodes} nodes (evidence: {verified['evidence']})")
    if verified["compiler"]:
        line("placed", "by {compiler}; partitions: {partitions}".format(**verified))
    if report["rewrites"]:
        line("rewrites", ", ".join(report["rewrites"]))
    line("verified", f"{len(outputs)} outputs match {verified['against']} on {verified['backend']}")
    if judged := [each for each in outputs if each["variation_db"] is not None]:
        worst = min(judged, key=lambda each: each["variation_db"])
        line("worst", "{name}, {variation_db:.1f} dB against its variation".format(**worst))
    line("ran", ", ".join("{count} {operator} in {precision}".format(**each) for each in kernels))
    for row in (report["task_scores"] or {}).get("rows", ()):
        exact, built, slack = (_number(row[key]) for key in ("float", "artifact", "tolerance"))
        score = f"{row['name']}: {built} {row['unit']}".strip()
        line("score", f"{score}, against {exact} in float (tolerance {slack})")
    if report["target_latency"]:
        line("latency", Latency(**report["target_latency"]))
    if (latency := report["host_latency"]) and not verified["on_target"]:
        line("host time", measured(latency))
    notes = *report.get("data_notes", ()), *report["notes"], *report["weights"]["changes"]
    for note in filter(None, (what_ran(report), *notes)):
        line("note", note)
    line("report", Path(report["bundle"], "report.html"))
    if report["warning"]:
        line("warning", report["warning"])


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3g}"


COMMANDS = export, retable

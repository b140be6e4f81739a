"""`meteor2 rig`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from meteor2.cli.common import (
    Format,
    FormatOption,
    listed,
    print_json,
    print_table,
    reporting_errors,
)
from meteor2.data.calibration.options import EVERY, POSE
from meteor2.spec.errors import InputError

if TYPE_CHECKING:
    from meteor2.geometry.camera import Camera

T = TypeVar("T")

app = typer.Typer(help="Import and inspect camera rigs.", no_args_is_help=True)

_HEADER = ("camera", "image", "lens", "fx", "x m", "y m", "z m", "heading", "pitch down", "roll")


def _repeatable(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


@app.command("import")
def import_(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="FILE|FOLDER", help="The calibration files of one vehicle."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .toml rig file to write.")],
    camera: Annotated[
        list[str] | None, _repeatable("--camera", "NAME,...", "Keep these cameras, in this order.")
    ] = None,
    name: Annotated[
        list[str] | None,
        _repeatable("--name", "OLD=NEW", "Rename a camera, given its name or its file."),
    ] = None,
    pose: Annotated[
        list[str] | None,
        _repeatable("--pose", f"[NAME=]{POSE}", "Place a camera or a frame: metres and degrees."),
    ] = None,
    origin_height: Annotated[
        float | None,
        typer.Option(metavar="METRES", help="How far above the ground the chain of poses starts."),
    ] = None,
    image_size: Annotated[
        list[str] | None,
        _repeatable("--image-size", "[CAMERA=]WIDTHxHEIGHT", "Where the files have no size."),
    ] = None,
    lens: Annotated[
        list[str] | None,
        _repeatable(
            "--lens",
            "[CAMERA=]MODEL",
            "Where the files name none: pinhole, plumb_bob, rational_polynomial or equidistant.",
        ),
    ] = None,
    intrinsics: Annotated[
        list[str] | None,
        _repeatable(
            "--intrinsics", "[CAMERA=]FX,FY,CX,CY[,K1,...]", "Where the files have only poses."
        ),
    ] = None,
    rectified: Annotated[
        bool | None,
        typer.Option(
            "--rectified/--unrectified",
            help="Which images you have. KITTI raw needs one; ROS is unrectified by default.",
            show_default=False,
        ),
    ] = None,
    vehicle: Annotated[
        str | None,
        typer.Option(metavar="NUMBER|TOKEN", help="Which calibration in nuScenes tables."),
    ] = None,
    allow_unusual: Annotated[
        bool,
        typer.Option("--allow-unusual", help="Take what is possible but looks like a mistake."),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace --out if it exists.")] = False,
    output: FormatOption = Format.text,
) -> None:
    """Write a rig file from calibration files.

    Reads nuScenes, t4dataset, ROS camera_info, Autoware and TIER IV pose chains, Kalibr, OpenCV
    FileStorage and KITTI. What the files lack is asked for by option, never guessed.
    """
    from meteor2.data.calibration.importer import import_rig

    with reporting_errors(output):
        names = _pairs("--name", name, str)
        if EVERY in names:
            raise InputError(f"--name takes OLD=NEW, not '{names[EVERY]}'")
        result = import_rig(
            sources,
            out,
            cameras=listed(",".join(camera or ())),
            names=names,
            poses=_pairs("--pose", pose, _numbers),
            origin_height_m=origin_height,
            image_size=_pairs("--image-size", image_size, _size),
            lens=_pairs("--lens", lens, str),
            intrinsics=_pairs("--intrinsics", intrinsics, _numbers),
            rectified=rectified,
            vehicle=vehicle,
            allow_unusual=allow_unusual,
            force=force,
        )
    if output is Format.json:
        print_json(result.to_dict())
        return
    print_table(_HEADER, map(_cells, result.rig.cameras))
    for path in result.skipped:
        typer.echo(f"Skipped {path}: no calibration format that is known.")
    formats = ", ".join(dict.fromkeys(result.formats.values()))
    typer.echo(f"\nWrote {out} from {formats}.")
    typer.echo(f"Check it on images: meteor2 rig show {out} --recording RECORDING")


@app.command()
def show(
    rig: Annotated[
        str,
        typer.Argument(
            metavar="RIG", help="A preset, a rig file or a recording, then :CAMERA,... to pick."
        ),
    ],
    recording: Annotated[
        Path | None,
        typer.Option(metavar="RECORDING", help="Draw the ground on its images and stitch them."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where pictures go. With --recording: ./rig-pictures."),
    ] = None,
    frame: Annotated[int, typer.Option(metavar="N", help="Which frame of the recording.")] = 0,
    range_m: Annotated[
        float, typer.Option("--range", metavar="METRES", help="How far the stitched view reaches.")
    ] = 20.0,
    output: FormatOption = Format.text,
) -> None:
    """Print a rig's cameras, and draw what they see of the ground."""
    from meteor2.data.rig_pictures import show_rig

    with reporting_errors(output):
        result = show_rig(rig, recording, out, frame=frame, range_m=range_m)
    if output is Format.json:
        print_json(result.to_dict())
        return
    rows = []
    for camera in result.rig.cameras:
        sight = result.sights[camera.name]
        field = f"{sight.horizontal_fov_deg:.0f} x {sight.vertical_fov_deg:.0f}"
        rows.append([*_cells(camera), field, f"{sight.nearest_ground_m:.1f} m"])
    print_table([*_HEADER, "field", "ground from"], rows)
    typer.echo(f"\nAngles are in degrees. {result.coverage.describe()}")
    for difference in result.differences:
        typer.echo(f"In the recording, {difference}.")
    for path in result.pictures:
        typer.echo(f"Wrote {path}")
    if not result.pictures:
        typer.echo("Give --out DIR for a picture, and --recording to check the rig on images.")


def _cells(camera: "Camera") -> list[str]:
    angles_deg = camera.heading_deg, camera.pitch_down_deg, camera.roll_deg
    return [
        camera.name,
        f"{camera.width} x {camera.height}",
        camera.lens,
        f"{camera.fx:6.1f}",
        *(f"{value:z6.3f}" for value in camera.position_m),
        *(f"{value:z7.2f}" for value in angles_deg),
    ]


def _pairs(option: str, texts: list[str] | None, parse: Callable[[str], T]) -> dict[str, T]:
    """`NAME=VALUE` arguments by name. A value with no name is for every camera."""
    values: dict[str, T] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.rpartition("="))
        if (name or EVERY).lower() in map(str.lower, values):
            raise InputError(f"{option} is given twice for {name or 'every camera'}")
        if not value:
            raise InputError(f"{option} '{text}' has no value")
        try:
            values[name or EVERY] = parse(value)
        except ValueError as error:
            raise InputError(f"{option} '{text}': {error}") from None
    return values


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise ValueError("give numbers with commas between them") from None


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,6})\s*[xX,]\s*(\d{1,6})", text)):
        raise ValueError("give WIDTHxHEIGHT, such as 1600x900")
    return int(match[1]), int(match[2])

"""`report.json` and `report.html`, with a plot of each route that the model failed."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from meteor2.drive.referee import footprints
from meteor2.drive.summary import MODEL, RouteResult, what_happened
from meteor2.runtime.atomic import replacing_folder
from meteor2.simulator.ego import CAR
from meteor2.simulator.starts import start_route

_JSON, _HTML = "report.json", "report.html"


def own_files(folder: Path) -> tuple[str, ...]:
    """An export or an evaluation also has a report of these names, which is not ours to replace."""
    try:
        return (_JSON, _HTML) if "drivers" in json.loads((folder / _JSON).read_bytes()) else ()
    except (OSError, ValueError, TypeError):
        return ()


def write_report(out: Path, report: dict[str, Any], results: Sequence[RouteResult]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    failures = [_plot(each, report["seed"]) for each in results if not each.trips[MODEL].success]
    page = environment.get_template("report.html.j2").render(
        r=report, failures=failures, what_happened=what_happened
    )
    with replacing_folder(out, own_files) as folder:
        (folder / _JSON).write_text(json.dumps(report, indent=1, allow_nan=False), encoding="utf-8")
        (folder / _HTML).write_text(page, encoding="utf-8")


def _points(xy: np.ndarray) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in xy.tolist())


def _plot(result: RouteResult, seed: int) -> dict[str, Any]:
    """A map about where it first went wrong, and the speed and lane offset over time."""
    world, trip = start_route(seed, result.index), result.trips[MODEL]
    time_s = trip.infractions[0].time_s if trip.infractions else float(trip.trace[-1, 0])
    ego, things = trip.scene

    def placed(xy_m: np.ndarray) -> np.ndarray:
        """The car at the origin, facing right; SVG's y runs down."""
        return ego.from_world(xy_m) * (1, -1)

    areas = [
        (area.subtype, placed(area.outline_m))
        for area in sorted(world.streets.areas, key=lambda area: area.subtype == "crosswalk")
    ]
    bounds = (stroke for area in world.streets.areas for stroke in (area.left, area.right))
    paint = [s for s in (*bounds, *world.streets.strokes) if s.type in ("line_thin", "stop_line")]
    end_s = max(math.ceil(float(trip.trace[-1, 0])), 1)

    def chart(column: int, low: float, high: float) -> dict[str, str]:
        lines = {}
        for name in ("expert", MODEL):
            trace = result.trips[name].trace[::2]
            trace = trace[trace[:, 0] <= end_s]
            share = (trace[:, column].clip(low, high) - low) / (high - low)
            lines[name] = _points(np.column_stack([trace[:, 0] / end_s * 300, 70 - 70 * share]))
        return lines

    return {
        "route": result.index,
        "scenario": result.scenario,
        "story": what_happened(result.row(MODEL)),
        "time_s": time_s,
        "car": CAR,
        "end_s": end_s,
        "areas": [(kind, _points(ring)) for kind, ring in areas],
        "paint": [(stroke.subtype, _points(placed(stroke.xy_m))) for stroke in paint],
        "things": [_points(corners) for corners in placed(footprints(things))],
        "paths": {n: _points(placed(result.trips[n].trace[::2, 1:3])) for n in ("expert", MODEL)},
        "charts": {
            "Speed, 0 to 12 m/s": chart(3, 0, 12),
            "Left of the lane's middle, -3 to 3 m": chart(4, -3, 3),
        },
    }

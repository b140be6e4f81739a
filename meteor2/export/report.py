"""`report.json`, and `report.html` made from it."""

import json
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from meteor2.runtime.atomic import write_file
from meteor2.spec.documents import checksum
from meteor2.spec.manifest import FORMAT, REPORTS, Manifest
from meteor2.targets.evidence import measured


def write_report(folder: Path, manifest: Manifest, findings: dict[str, Any]) -> dict[str, Any]:
    """`findings` is what the export measured; the manifest tells the rest."""
    views = manifest.layout["views"]
    report = (
        {"format": FORMAT}
        | findings
        | manifest.summary()
        | {
            "passed": all(board["verification"]["passed"] for board in findings["boards"]),
            "split": manifest.split,
            "weights": manifest.weights,
            "input_sizes": {name: [view["rows"], view["columns"]] for name, view in views.items()},
            "verified": manifest.verified,
            "target_latency": _target_latency(manifest, findings["host_latency"]),
            "versions": manifest.versions,
        }
    )
    report["checksum"] = checksum(report, "checksum")
    page = render("report.html.j2", r=report, what_ran=what_ran(report))
    for name, text in zip(
        REPORTS, (json.dumps(report, indent=1, allow_nan=False), page), strict=True
    ):
        write_file(folder / name, text.encode())
    return report


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(resources.files("meteor2._export"))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(template).render(values)


def what_ran(report: dict[str, Any]) -> str | None:
    """A sentence for an export that did not run on its target."""
    verified = report["verified"]
    if verified["on_target"]:
        return None
    if verified["simulated"]:
        return "Nothing ran on the chip itself: it was verified on the vendor's simulator."
    return (
        "Nothing ran on the target itself: it was verified on the exporting machine's CPU, through "
        f"{verified['backend']}."
    )


def _target_latency(manifest: Manifest, timed: dict[str, Any] | None) -> dict[str, Any] | None:
    if not (timed and manifest.verified["on_target"]):
        return manifest.verified["latency"]
    return asdict(measured(timed))

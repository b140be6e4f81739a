"""Infer, verify and time this bundle. Needs numpy, OpenCV and the target's runtime.

Prints one JSON document. Exit codes: 0 passed, 1 a check failed, 2 bad input or no runtime.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parent


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="job", required=True)
    infer = commands.add_parser("infer", help="decode an image, a folder of images or a video")
    infer.add_argument("images", type=Path)
    infer.add_argument("--speed", type=float, metavar="M/S", help="without it there is no plan")
    infer.add_argument("--command", help="straight, left or right")
    infer.add_argument("--vehicle", metavar="L,W,REAR,WHEELBASE", help="the car's size, in metres")
    infer.add_argument("--out", type=Path, metavar="DIR", help="write results and maps here")
    verify = commands.add_parser("verify", help="compare with the stored PyTorch outputs")
    bench = commands.add_parser("bench", help="time preprocessing, inference and decoding")
    report = commands.add_parser("report", help="verify and time, for `meteor2 bench --import`")
    for command in (bench, report):
        command.add_argument("--runs", type=int, default=50)
    for command in (infer, verify, bench, report):
        command.add_argument("--threads", type=int, help="default: every core")
    return parser.parse_args()


def perform(options: argparse.Namespace) -> dict[str, Any]:
    from meteor2.runtime import jobs
    from meteor2.runtime.frames import open_images
    from meteor2.runtime.guardrail import Vehicle
    from meteor2.runtime.model import load_bundle

    if options.job == "infer":
        model = load_bundle(BUNDLE, options.threads)
        if options.vehicle:
            model.guardrail.vehicle = Vehicle.parse(options.vehicle)
        images = open_images(options.images, model.layout.rig.names)
        return jobs.run_recording(model, images, options.out, options.speed, options.command, say)
    if options.job == "bench":
        return jobs.bench_bundle(BUNDLE, options.threads, options.runs)
    verification = jobs.verify_bundle(BUNDLE, options.threads)
    if options.job == "verify":
        return verification
    latency = jobs.bench_bundle(BUNDLE, options.threads, options.runs)
    heading = {key: verification[key] for key in ("digest", "passed", "warning")}
    return heading | {"kind": "board", "verification": verification, "latency": latency}


def say(line: str) -> None:
    print(line, file=sys.stderr)


def damaged_code() -> str | None:
    """The runtime checks every file, but cannot vouch for itself before it has run."""
    name = "manifest.json"
    try:
        with (BUNDLE / name).open("rb") as file:
            files = json.loads(file.read(16 << 20))["files"]
        for name in [each for each in files if each.endswith(".py")]:
            if hashlib.sha256((BUNDLE / name).read_bytes()).hexdigest() != files[name]:
                return name
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return name
    return None


def main() -> int:
    options = parse()
    if name := damaged_code():
        say(f"error: {BUNDLE / name}: missing, or changed since export; copy the bundle again")
        return 2
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(BUNDLE))
    from meteor2.spec.errors import Meteor2Error, one_line

    try:
        result = perform(options)
    except (Meteor2Error, OSError, ImportError, MemoryError) as error:
        say(f"error: {one_line(error)}")
        return getattr(error, "exit_code", 2)
    if result["warning"]:
        say(f"warning: {result['warning']}")
    print(json.dumps(result, indent=1))
    return 0 if result.get("passed", True) else 1


if __name__ == "__main__":
    sys.exit(main())

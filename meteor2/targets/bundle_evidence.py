"""What a bundle has already shown of its own target: at export, and on boards since."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from meteor2.spec.manifest import REPORTS, Manifest
from meteor2.targets.coverage import Coverage
from meteor2.targets.evidence import LEVELS, Latency, measured
from meteor2.targets.profile import Profile
from meteor2.targets.toolchains import toolchain_named


def with_bundles_evidence(
    result: Coverage, profile: Profile, folder: Path, manifest: Manifest
) -> Coverage:
    """It counts only for the target, the options and the precision that it was built for."""
    if (manifest.target, manifest.precision) != (result.target, result.precision):
        return result
    verified = manifest.verified
    if verified.get("built_with") != profile.build_digest:
        note = "The bundle was built with other [options], so its evidence does not count."
        return replace(result, notes=[*result.notes, note])
    if LEVELS.index(verified["evidence"]) > LEVELS.index(result.evidence):
        result = replace(
            result,
            evidence=verified["evidence"],
            compiler=verified.get("compiler") or result.compiler,
            partitions=verified.get("partitions") or result.partitions,
        )
    if verified.get("latency") and not (result.latency and result.latency.ranks):
        result = replace(result, latency=Latency(**verified["latency"]))
    if verified["evidence"] == "ran":
        where = "the vendor's simulator" if verified.get("simulated") else verified["machine"]
        result = replace(result, notes=[*result.notes, f"At export it ran on {where}."])
    if not (folder / REPORTS[0]).exists():
        return result
    return _with_measurements(result, profile, manifest.read_report(folder), verified["on_target"])


def _with_measurements(
    result: Coverage, profile: Profile, report: dict[str, Any], on_target: bool
) -> Coverage:
    """Of several boards, the slowest counts."""
    boards = report["boards"]
    if failed := [board for board in boards if not board["verification"]["passed"]]:
        problem = f"verification failed on {failed[0]['latency']['machine']}"
        return replace(result, gates=result.gates | {"board": problem})
    for board in boards if profile.processor else ():
        if f", {profile.processor}," not in (machine := board["latency"]["machine"]):
            note = f"Results from {machine} do not count: the target is {profile.processor}."
            result = replace(result, notes=[*result.notes, note])
            boards = [each for each in boards if each is not board]
    if boards and not toolchain_named(profile.toolchain).reaches_target:
        note = "On a board this bundle's run.py uses the CPU, so imported results do not count."
        result = replace(result, notes=[*result.notes, note])
    elif boards:
        latency = max((measured(board["latency"]) for board in boards), key=lambda each: each.ms)
        note = f"Imported results count as {result.target}'s only if the machine they name is one."
        return replace(result, evidence="ran", latency=latency, notes=[*result.notes, note])
    return replace(result, latency=measured(report["host_latency"])) if on_target else result

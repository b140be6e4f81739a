"""`meteor2 check`: will these graphs run on these targets, whole and in time?"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from meteor2.spec.errors import InputError, choose
from meteor2.spec.manifest import MANIFEST, PORTABLE_GRAPHS, Manifest
from meteor2.targets.baseline import against_baseline, read_baseline
from meteor2.targets.bundle_evidence import with_bundles_evidence
from meteor2.targets.coverage import Coverage, coverage
from meteor2.targets.evidence import LEVELS
from meteor2.targets.graph import Graph
from meteor2.targets.onnx_file import Shapes, read_graph
from meteor2.targets.profile import Profile, load_profiles
from meteor2.targets.toolchains import Placement, toolchain_named

Compiler = Callable[[ModelProto, Profile, str], Placement | None]


def check_model(
    path: str | Path,
    targets: str | Path | Sequence[str | Path],
    *,
    precision: str | None = None,
    input_shapes: Shapes | None = None,
    compiler: Compiler | None = None,
    require: str = "rules",
    max_partitions: int | None = None,
    max_latency_ms: float | None = None,
    baseline: str | Path | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> list[Coverage]:
    """Check an ONNX file, or a bundle's portable graphs, against each target.

    With `compiler=meteor2.export.placement.place_graph`, each target's compiler is asked too.
    """
    profiles, require = load_profiles(targets), choose("evidence", require, LEVELS)
    if max_partitions is not None and max_partitions < 1:
        raise InputError(f"--max-partitions is at least 1, not {max_partitions}")
    if max_latency_ms is not None and not 0 < max_latency_ms < math.inf:
        raise InputError(f"--max-latency-ms is a number above 0, not {max_latency_ms}")
    for profile in profiles:
        profile.precision_for(precision)
        if compiler:
            toolchain_named(profile.toolchain).check_installed(profile.options)
    earlier = None if baseline is None else read_baseline(Path(baseline))
    path, manifest, files = _files(Path(path))
    graphs = {n: read_graph(f, input_shapes, weights=bool(compiler)) for n, f in files.items()}

    results = []
    for profile in profiles:
        result = _judged(graphs, profile, precision, manifest, compiler, progress)
        if manifest:
            result = with_bundles_evidence(result, profile, path, manifest)
        most = max_partitions
        if earlier is not None:
            result = against_baseline(result, before := earlier.get(profile.name.lower()))
            if before and not most:
                most = max(before.partitions, 1)
        gates = _gates(result, require, most, max_latency_ms)
        results.append(replace(result, gates=result.gates | gates))
    return results


def _files(path: Path) -> tuple[Path, Manifest | None, dict[str, Path]]:
    """Graphs go by name only where there are several."""
    path = path.parent if path.name == MANIFEST else path
    if not path.is_dir():
        return path, None, {"": path}
    manifest = Manifest.read(path)
    manifest.check_files(path)
    files = {name * manifest.split: path / PORTABLE_GRAPHS[name] for name in manifest.artifacts}
    return path, manifest, files


def _judged(
    graphs: dict[str, Graph],
    profile: Profile,
    asked: str | None,
    manifest: Manifest | None,
    compiler: Compiler | None,
    progress: Callable[[str], None],
) -> Coverage:
    own = next(iter(graphs.values())).precision
    built = own or (manifest and manifest.precision)
    precision = profile.precision_for(asked or (built if built in profile.precisions else None))
    gates: dict[str, str | None] = {}
    if own and own != precision:
        gates["precision"] = f"the graph is in {own}, not {precision}; give the float32 graph"
    placements: list[Placement] = []
    notes = []
    if compiler and not gates:
        progress(f"compiling for {profile.name}")
        for graph in graphs.values():
            try:
                placement = compiler(graph.model, profile, precision)
                why = placement.unasked if placement else "none for this target runs here"
            except InputError as error:
                placement, why = None, str(error)
            if why or not placement:
                placements, notes = [], [f"No compiler saw the graph: {why}."]
                break
            placements.append(placement)
    result = coverage(graphs, profile, precision, placements)
    if manifest and manifest.split:
        notes.append("The lift runs between the two graphs, on the host, and is not counted.")
    return replace(result, gates=gates, notes=[*notes, *result.notes])


def _gates(
    result: Coverage, require: str, max_partitions: int | None, max_latency_ms: float | None
) -> dict[str, str | None]:
    gates: dict[str, str | None] = {}
    if require != "rules":
        how = "--compile gives that where `meteor2 targets` says so"
        how = "check a bundle that was exported for this target" if require == "ran" else how
        is_weak = LEVELS.index(result.evidence) < LEVELS.index(require)
        problem = f"the evidence is {result.evidence}, and {require} is required; {how}"
        gates["evidence"] = problem if is_weak else None
    if max_partitions is not None:
        problem = f"{result.partitions} partitions, and the budget is {max_partitions}"
        gates["partitions"] = problem if result.partitions > max_partitions else None
    if max_latency_ms is not None:
        latency, budget = result.latency, f"the budget of {max_latency_ms:g} ms"
        if latency and latency.ms > max_latency_ms:
            gates["latency"] = f"{latency} is over {budget}"
        elif latency and latency.ranks:
            gates["latency"] = None
        else:
            gates["latency"] = (
                f"{budget} is unproven: it takes a compiler's whole estimate (--compile), or a "
                "bundle that was timed on the target"
            )
    return gates

"""`meteor2 export`: capture, rewrite, check, quantize, compile, verify, bundle."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import ModelProto

from meteor2.data.rig_source import load_rig
from meteor2.export import bundle, proof
from meteor2.export.against_original import against_original
from meteor2.export.auto_lift import Choice, among_all, first_that_fits
from meteor2.export.calibrate import Calibration
from meteor2.export.fitting import SPLIT_MEND, Refused, fitted, refusal
from meteor2.export.prepared import Prepared
from meteor2.export.quantize import quantize
from meteor2.export.report import write_report
from meteor2.export.request import Request
from meteor2.export.scales import is_calibrated
from meteor2.geometry.rig import Rig
from meteor2.model.checkpoint import load_checkpoint, moved
from meteor2.model.network import build_network
from meteor2.runtime import timing
from meteor2.runtime.atomic import replacing_folder
from meteor2.runtime.model import Model
from meteor2.spec.errors import CheckFailed, InputError
from meteor2.spec.manifest import LIFT_TABLE, PORTABLE_GRAPHS, Manifest
from meteor2.targets.coverage import Coverage, coverage
from meteor2.targets.evidence import objection
from meteor2.targets.graph import Graph, stage_of
from meteor2.targets.isolation import compile_graph
from meteor2.targets.sparsity import sparse_convolutions
from meteor2.targets.toolchains import Compiled, Job

Progress = Callable[[str], None]
_SPARSE = (
    "The trunk is 2:4 sparse, and each of its convolutions has that pattern in the weights that "
    "were compiled. Only TensorRT has kernels for it."
)


def export_bundle(
    target: str | Path,
    out: str | Path | None = None,
    *,
    lift: str = "auto",
    rig: str | Path | Rig | None = None,
    checkpoint: str | Path | None = None,
    preset: str | Path | None = None,
    input_size: str | tuple[int, int] | None = None,
    trunk: str | Path | None = None,
    precision: str | None = None,
    data: str | Path | None = None,
    split: bool = False,
    retarget: bool = False,
    heads: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    cache: bool = True,
    progress: Progress = lambda step: None,
) -> dict[str, Any]:
    """Write a verified bundle to `out` (by default `out/TARGET`) and return its report.

    `heads` and `inputs` keep only these of the network's tasks and optional inputs. With
    `cache`, an unchanged model reuses an earlier export's capture and calibration.
    Raises `CheckFailed` if the target refuses the graph or the artifact does not match PyTorch.
    """
    request = Request.checked(target, out, precision, split)
    chosen = None if lift.lower() == "auto" else lift
    if checkpoint is None and retarget:
        raise InputError("--retarget moves a checkpoint to another rig; give --checkpoint")
    if checkpoint is not None and (preset or input_size or trunk):
        raise InputError(
            "a checkpoint has its own preset, input size and trunk; drop those options"
        )
    wanted = load_rig(rig) if rig else None

    def prepare(lift: str | None) -> Prepared:
        progress("building the network")
        if checkpoint is not None:
            return _from_checkpoint(checkpoint, lift, wanted, retarget, data, heads, inputs, cache)
        options: dict[str, Any] = {"preset": preset, "input_size": input_size, "trunk": trunk}
        network = build_network(wanted, lift=lift, **options)
        network.keep(heads, inputs)
        return Prepared(network, data, cache=cache)

    def write(prepared: Prepared, request: Request, choice: dict[str, Any]) -> dict[str, Any]:
        return write_bundle(prepared, request, progress, choice)

    if chosen:
        return write_bundle(prepare(chosen), request, progress)
    if checkpoint is None and not preset:
        choice = among_all(wanted or load_rig("front"), input_size, request, progress)
        return first_that_fits(choice, prepare, request, write)
    own, owner = prepare(None), "preset" if preset else "checkpoint"
    choice = Choice(
        [own.network.config.lift], f"it is the {owner}'s own; another changes the model"
    )
    return first_that_fits(choice, lambda lift: own, request, write)


def _from_checkpoint(
    path: str | Path,
    lift: str | None,
    wanted: Rig | None,
    retarget: bool,
    data: str | Path | None,
    heads: Sequence[str] | None,
    inputs: Sequence[str] | None,
    cache: bool,
) -> Prepared:
    if isinstance(path, str) and path.lower() == "demo" and str(lift).lower() in ("ipm", "lowrank"):
        path = "demo:ipm"
    original = load_checkpoint(path)
    original.keep(heads, inputs)
    network = moved(original, lift, wanted, retarget)
    prepared = Prepared(network, data, None if network is original else original, cache)
    if wanted and len(wanted.cameras) > len(network.layout.views):
        used = ", ".join(network.layout.rig.names)
        prepared.notes.append(f"Of the rig's cameras, the checkpoint uses only {used}.")
    return prepared


def write_bundle(
    prepared: Prepared,
    request: Request,
    progress: Progress = lambda step: None,
    lift_choice: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Several targets can share one `prepared`, and with it one capture and one calibration."""
    network, profile = prepared.network, request.profile
    synthetic = prepared.samples.recording is None
    if network.provenance.trained_on and request.precision != "fp32" and synthetic:
        raise InputError(
            f"trained weights need real frames for {request.precision}: give --data RECORDING"
        )
    progress("capturing the graph")
    lifts = any(stage_of(node) == "encoder" for node in prepared.graph.graph.node)
    table = network.lift.table() if request.split and lifts else None
    fit = fitted(prepared.graph, profile, request.precision, split=table is not None)
    if not fit.coverage.passed:
        raise refusal(fit.coverage, can_split=network.lift.splits and table is None)
    calibration = None
    if request.precision != "fp32":
        progress(f"calibrating on {len(prepared.samples.calibration)} {prepared.samples.source}")
        calibration = _calibration(prepared, fit.whole, request)

    with replacing_folder(request.out, bundle.bundle_files) as folder:
        progress(f"compiling for {profile.name}")
        compiled = {
            name: _compiled(name, graph, prepared, calibration, request, folder)
            for name, graph in fit.graphs.items()
        }
        if table is not None:
            np.savez_compressed(folder / LIFT_TABLE, **table)  # type: ignore[arg-type]
        manifest = Manifest(
            target=profile.name,
            backend=request.toolchain.backend,
            precision=request.precision,
            lift=network.config.lift,
            artifacts={
                name: bundle.with_meanings(each.artifact) for name, each in compiled.items()
            },
            layout=network.layout.to_dict(),
            config=network.config.model_dump(mode="json"),
            weights=asdict(network.provenance) | {"tied_to_rig": network.lift.tied_to_rig()},
        )
        model = Model(folder, _runnable_here(manifest, compiled))
        progress(f"verifying against PyTorch on {len(prepared.samples.held_out)} other frames")
        verification = proof.prove(
            model, prepared.samples.held_out, prepared.expected, fit.coverage.operators
        )
        task_scores = prepared.score(model)
        proof.write_reference(model, prepared.reference)
        latency = None
        # A simulator's time says nothing of the chip, or of anything else.
        if not any(each.simulated for each in compiled.values()):
            progress("timing")
            latency = proof.latency(model, prepared.reference)

        bundle.write_cells(folder, network.layout)
        bundle.write_runner(folder)
        macs = sum(sum(map(g.macs, g.nodes)) for g in map(Graph, fit.graphs.values()))
        evidence = proof.evidence(request, list(compiled.values()), macs)
        manifest = replace(
            manifest,
            verified=evidence | proof.record(model, "PyTorch", prepared.samples.source),
            versions=timing.versions(model)
            | {"torch": torch.__version__, "onnx": onnx.__version__},
        )
        notes = [*prepared.notes, *(note for each in compiled.values() for note in each.notes)]
        if request.split and table is None and not profile.always_split:
            notes.append("The graph is conv-only already, so nothing was split.")
        if prepared.is_sparse:
            notes.append(_SPARSE)
        findings = {
            "operators": _operators(fit.coverage, manifest),
            "lift_choice": lift_choice,
            "work_gmac": _work_gmac(prepared.graph),
            "rewrites": fit.rewrites,
            "verification": verification,
            "task_scores": task_scores,
            "host_latency": latency,
            "boards": [],
            "against_original": against_original(prepared),
            "notes": list(dict.fromkeys(notes)),
        }
        report = write_report(folder, bundle.seal(folder, manifest), findings)
    if prepared.reused:
        progress(f"reused from an earlier export: {', '.join(prepared.reused)}")
    return report | {"bundle": str(request.out), "data_notes": prepared.data_notes}


def _calibration(prepared: Prepared, whole: ModelProto, request: Request) -> Calibration:
    calibration = prepared.calibration
    if request.precision == "fp16":
        calibration.check_fp16()
    elif not is_calibrated(Graph(whole), calibration, request.toolchain.spelling):
        return prepared.calibrated(whole)
    return calibration


def _compiled(
    name: str,
    graph: ModelProto,
    prepared: Prepared,
    calibration: Calibration | None,
    request: Request,
    folder: Path,
) -> Compiled:
    (folder / PORTABLE_GRAPHS[name]).write_bytes(graph.SerializeToString())
    toolchain, profile = request.toolchain, request.profile
    can_split = prepared.network.lift.splits and name == "model"
    if calibration and request.precision == "int8":
        graph = quantize(graph, calibration, toolchain.spelling)
        # Some rules are about quantization itself, which the float graph could not show.
        if not (result := coverage([Graph(graph)], profile, "int8")).passed:
            raise refusal(result, can_split)
    if prepared.is_sparse:
        _check_sparse(Graph(graph))
    lift, layout = prepared.network.config.lift, prepared.network.layout.to_dict()
    job = Job(
        name, folder.resolve(), request.precision, profile.options, lift, layout, profile.is_host,
        prepared.samples.held_out[0],
    )  # fmt: skip
    compiled = compile_graph(toolchain, graph, job, profile.compile_limit_s)
    placement = compiled.placement
    if placement and not placement.proxy and (problem := objection(placement)):
        reason = f"{placement.compiler}, for {profile.name}, {problem}"
        raise Refused(reason, SPLIT_MEND * can_split, {"placement": asdict(placement)})
    return compiled


def _check_sparse(graph: Graph) -> None:
    kept = {node.name for node in sparse_convolutions(graph)}
    for node in graph.nodes:
        if (
            node.op_type == "Conv"
            and node.name.startswith("trunk/stages")
            and node.name not in kept
        ):
            raise CheckFailed(f"{node.name} has lost the 2:4 pattern that it was trained with")


def _runnable_here(manifest: Manifest, compiled: dict[str, Compiled]) -> Manifest:
    stand_ins = {name: each.stand_in for name, each in compiled.items() if each.stand_in}
    if not stand_ins:
        return manifest
    (backend,) = {backend for backend, _ in stand_ins.values()}
    return replace(manifest, backend=backend, artifacts={n: a for n, (_, a) in stand_ins.items()})


def _operators(by_rules: Coverage, manifest: Manifest) -> dict[str, Any]:
    """The latency is the report's `target_latency`."""
    verified, result = manifest.verified, by_rules.to_dict()
    del result["latency"]
    shown = {key: verified[key] for key in ("evidence", "compiler", "partitions") if verified[key]}
    return result | shown


def _work_gmac(model: ModelProto) -> dict[str, float]:
    graph, macs = Graph(model), Counter[str]()
    for node in graph.nodes:
        macs[stage_of(node)] += graph.macs(node)
    return {stage: round(count / 1e9, 3) for stage, count in macs.items()}

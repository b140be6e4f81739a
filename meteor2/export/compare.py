"""`meteor2 compare`: every lift on every target."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from meteor2.data.rig_source import load_rig
from meteor2.export.fitting import Fitted, fitted
from meteor2.export.pipeline import write_bundle
from meteor2.export.placement import place_graph
from meteor2.export.prepared import Prepared
from meteor2.export.report import render
from meteor2.export.request import Request
from meteor2.geometry.rig import Rig
from meteor2.lifts import lift_names
from meteor2.model.config import load_config
from meteor2.model.network import build_network
from meteor2.runtime.atomic import write_file
from meteor2.spec.errors import CheckFailed, InputError, ToolchainError, choose
from meteor2.targets.catalogue import missing_for
from meteor2.targets.coverage import Coverage, coverage
from meteor2.targets.evidence import Latency
from meteor2.targets.graph import Graph
from meteor2.targets.profile import Profile, load_profiles, target_names
from meteor2.targets.toolchains import toolchain_named

_WEIGHT_BYTES = {"int8": 1, "fp16": 2, "fp32": 4}


@dataclass(frozen=True)
class Cell:
    """One lift on one target."""

    target: str
    lift: str
    precision: str
    support: str
    """`whole`, `split` or `no`."""
    evidence: str = "rules"
    compiler: str | None = None
    partitions: int | None = None
    latency: Latency | None = None
    nodes: int | None = None
    gmac: float | None = None
    size_mb: float | None = None
    """Of the weights and tables in its graphs."""
    rewrites: list[str] = field(default_factory=list)
    note: str | None = None
    """Why it is not whole, or why the evidence is no better."""
    fastest: bool = False


def compare_lifts(
    targets: Sequence[str | Path] = (),
    *,
    rig: str | Path | Rig = "front",
    lifts: Sequence[str] = (),
    input_size: str | tuple[int, int] | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    html: str | Path | None = None,
    cache: bool = True,
    progress: Callable[[str], None] = lambda step: None,
) -> dict[str, Any]:
    """Each lift is its own preset, with untrained weights. With `compile`, each installed compiler
    is asked and this machine's runtimes are timed; by default, that is when targets are named."""
    compile = bool(targets) if compile is None else compile
    profiles, rig = load_profiles(targets or target_names()), load_rig(rig)
    if precision and not targets:
        precision = choose("precision", precision, _WEIGHT_BYTES)
        profiles = [each for each in profiles if precision in each.precisions]
    precisions = [profile.precision_for(precision) for profile in profiles]
    lifts = list(
        dict.fromkeys(choose("lift", name, lift_names()) for name in lifts or lift_names())
    )
    sizes = [load_config(rig, None, lift, input_size).input_size for lift in lifts]
    if html is not None and (Path(html).suffix.lower() != ".html" or Path(html).is_dir()):
        raise InputError(f"{html}: name a file that ends in .html")

    cells: dict[str, list[Cell]] = {profile.name: [] for profile in profiles}
    for lift in lifts:
        progress(f"capturing the {lift} network")
        try:
            network = build_network(rig, lift=lift, input_size=input_size)
            prepared, unfit = Prepared(network, cache=cache), None
        except InputError as error:
            prepared, unfit = None, str(error)
        for profile, own in zip(profiles, precisions, strict=True):
            cell = Cell(profile.name, lift, own, "no", note=unfit)
            if prepared:
                progress(f"{lift} on {profile.name}")
                cell = _cell(cell, prepared, profile, compile)
            cells[profile.name].append(cell)
    result = {
        "cameras": list(rig.names),
        "input_size": list(sizes[0]),
        "lifts": lifts,
        "cells": [asdict(cell) for row in cells.values() for cell in _with_fastest(row)],
    }
    if html is not None:
        write_file(Path(html), render("compare.html.j2", r=result).encode())
    return result


def _cell(blank: Cell, prepared: Prepared, profile: Profile, compile: bool) -> Cell:
    """In one graph if the target takes that, or else split."""
    can_split = prepared.network.lift.splits
    notes = []
    if profile.always_split and can_split:
        notes.append("the profile splits every Cartesian lift")
    if compile and (missing := missing_for(profile)):
        notes.append(missing)
        compile = False
    forms = [True] if profile.always_split and can_split else [False, True][: 1 + can_split]
    cell = blank
    for split in forms:
        fit = fitted(prepared.graph, profile, blank.precision, split)
        result, trouble = fit.coverage, None
        if compile and result.passed:
            try:
                result = _built(fit, prepared, profile)
            except CheckFailed as error:
                result = replace(result, gates={"export": str(error)})
            except ToolchainError as error:
                trouble = str(error)
        notes += filter(None, (trouble, *result.gates.values(), *map(str, result.findings[:1])))
        cell = _described(blank, fit, result)
        if result.passed:
            break
    return replace(cell, note="; ".join(dict.fromkeys(notes)) or None)


def _built(fit: Fitted, prepared: Prepared, profile: Profile) -> Coverage:
    precision, split = fit.coverage.precision, len(fit.graphs) > 1
    offer = toolchain_named(profile.toolchain).offer(profile.options, profile.is_host)
    if profile.is_host and offer.evidence == "ran":
        with tempfile.TemporaryDirectory() as folder:
            request = Request.checked(profile, Path(folder, "bundle"), precision, split)
            latency = write_bundle(prepared, request)["target_latency"]
        return replace(fit.coverage, evidence="ran", latency=Latency(**latency))
    if offer.evidence == "rules":
        return fit.coverage
    asked = (place_graph(graph, profile, precision) for graph in fit.graphs.values())
    placements = [each for each in asked if each and not each.unasked]
    if len(placements) < len(fit.graphs):
        return fit.coverage
    return coverage(map(Graph, fit.graphs.values()), profile, precision, placements)


def _described(blank: Cell, fit: Fitted, result: Coverage) -> Cell:
    graphs = [Graph(model) for model in fit.graphs.values()]
    weight_bytes = _WEIGHT_BYTES[blank.precision]
    size = sum(
        math.prod(tensor.dims) * weight_bytes
        if graph.dtype(name) == "float32"
        else tensor.ByteSize()
        for graph in graphs
        for name, tensor in graph.initializers.items()
    )
    return replace(
        blank,
        support="no" if not result.passed else "split" if len(graphs) > 1 else "whole",
        evidence=result.evidence,
        compiler=result.compiler,
        partitions=result.partitions,
        latency=result.latency if result.passed else None,
        nodes=result.nodes,
        gmac=round(sum(sum(map(graph.macs, graph.nodes)) for graph in graphs) / 1e9, 3),
        size_mb=round(size / 1e6, 2),
        rewrites=fit.rewrites,
    )


def _with_fastest(row: list[Cell]) -> list[Cell]:
    """A bound ranks nothing, so a lift is the fastest only if no bound leaves room to beat it."""
    timed = [(each.latency, each) for each in row if each.latency]
    if len(timed) < max(2, sum(each.support != "no" for each in row)):
        return row
    latency, best = min(timed, key=lambda pair: pair[0].ms)
    return [replace(each, fastest=each is best and latency.ranks) for each in row]

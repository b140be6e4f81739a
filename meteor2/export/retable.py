"""`meteor2 retable`: fit a split bundle to another vehicle, rebuilding only the lift table."""

import shutil
import stat
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from meteor2 import __version__
from meteor2.data.rig_source import load_rig
from meteor2.export import bundle, proof
from meteor2.export.report import write_report
from meteor2.export.samples import Samples, recorded_samples
from meteor2.geometry.layout import Layout
from meteor2.geometry.rig import Rig
from meteor2.runtime.atomic import replacing_folder
from meteor2.runtime.host_lift import STAGES
from meteor2.runtime.model import Model
from meteor2.runtime.reference import Reference
from meteor2.runtime.verification import Verification, verify
from meteor2.spec.errors import InputError
from meteor2.spec.manifest import LIFT_TABLE, PORTABLE_GRAPHS, Manifest
from meteor2.targets.ends import describe

_CHANGE = "lift table rebuilt for another calibration, with no training"
# The graphs keep their crops, which may then miss this much of what the new calibration needs.
_MOST_SHARE_LOST = 0.05


def retable_bundle(
    source: str | Path, rig: str | Path | Rig, out: str | Path, data: str | Path | None = None
) -> dict[str, Any]:
    """Copy the graphs byte for byte, write the new table, verify, and return the report.

    `data` is a recording from the new vehicle, to verify on.
    """
    source, out = Path(source), Path(out)
    manifest = Manifest.read(source)
    manifest.check_files(source)
    if not manifest.split:
        raise InputError(
            f"{source}: its lift is inside its graph; export ipm or lowrank with --split"
        )
    if manifest.weights["tied_to_rig"]:
        raise InputError(f"{source}: its lift was learnt for its own rig; train it on the new one")
    layout = _fitted(Layout.from_dict(manifest.layout), load_rig(rig))
    stale: dict[str, Any] = {"against_original": None, "task_scores": None, "boards": []}
    findings = manifest.read_report(source) | stale
    changes = list(dict.fromkeys([*manifest.weights["changes"], _CHANGE]))
    manifest = replace(
        manifest,
        layout=layout.to_dict(),
        weights=manifest.weights | {"changes": changes},
        versions=manifest.versions | {"meteor2": __version__},
    )
    samples = recorded_samples(layout, manifest.weights["top_speed_mps"], data) if data else None

    with replacing_folder(out, bundle.bundle_files) as folder:
        # The runtime must be the one that verifies here, and that reads the manifest written here.
        bundle.write_runner(folder)
        for name in (name for name in manifest.files if not bundle.is_runner(name)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, folder / name)
            # A source that is read-only must still give a table that can be rewritten.
            (folder / name).chmod((source / name).stat().st_mode | stat.S_IWUSR)
        table = STAGES[manifest.lift].table_for(layout)
        np.savez_compressed(folder / LIFT_TABLE, **table)  # type: ignore[arg-type]
        bundle.write_cells(folder, layout)

        exact, earlier = _float_model(folder, manifest), Reference.read(source)
        reference = replace(earlier, outputs=earlier.outputs_of(exact), from_export=())
        if manifest.verified["backend"] == manifest.backend:
            model = Model(folder, manifest)
            verification = _verified(model, exact, samples, reference, earlier.from_export)
            findings["verification"] = verification.to_dict()
            proof.write_reference(model, reference)
            frames = samples.source if samples else "built-in synthetic frames"
            record = proof.record(model, "its float graphs", frames)
            manifest = replace(manifest, verified=manifest.verified | record)
        else:
            _without(reference, earlier.from_export).write(folder)
            note = "Verified with the earlier table only: run `run.py verify` on the device."
            findings["notes"] = list(dict.fromkeys([*findings["notes"], note]))
        report = write_report(folder, bundle.seal(folder, manifest), findings)
    return report | {"bundle": str(out)}


def _fitted(layout: Layout, rig: Rig) -> Layout:
    fitted = layout.on_rig(rig)
    for old, new in zip(layout.rig.cameras, fitted.rig.cameras, strict=True):
        if (old.width, old.height) != (new.width, new.height):
            raise InputError(f"camera '{old.name}' has another image size; export with --retarget")
    before = layout.shares_lost()
    for name, share in fitted.shares_lost().items():
        if share - before[name] > _MOST_SHARE_LOST:
            raise InputError(f"camera '{name}' looks too far past its crop; export with --retarget")
    return fitted


def _float_model(folder: Path, manifest: Manifest) -> Model:
    """The float graphs were captured from PyTorch, and stand in for it."""
    files = {name: PORTABLE_GRAPHS[name] for name in manifest.artifacts}
    graphs = {name: describe(onnx.load(folder / file), file) for name, file in files.items()}
    return Model(
        folder, replace(manifest, backend="onnxruntime", precision="fp32", artifacts=graphs)
    )


def _verified(
    model: Model, exact: Model, samples: Samples | None, reference: Reference, weak: Collection[str]
) -> Verification:
    if samples:
        results = map(exact.infer, samples.held_out)
        expected = [{name: tensor.real() for name, tensor in each.items()} for each in results]
        return proof.passing(verify(model, samples.held_out, expected))
    # Four synthetic frames cannot judge an output of a few values, or one that they left weak.
    few = [name for name, values in reference.outputs[0].items() if values.size < 64]
    judged = _without(reference, {*few, *weak})
    if not any(
        name.endswith(tuple(f".{s.name}" for s in model.layout.sheets))
        for name in judged.outputs[0]
    ):
        raise InputError("synthetic frames cannot verify these weights; give --data RECORDING")
    return proof.passing(judged.verify(model))


def _without(reference: Reference, names: Collection[str]) -> Reference:
    outputs = [{n: v for n, v in each.items() if n not in names} for each in reference.outputs]
    return replace(reference, outputs=outputs)

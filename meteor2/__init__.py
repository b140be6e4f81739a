"""Put a camera driving network on an edge chip.

Names load on first use, so that `import meteor2` costs nothing and works in a bundle, which
carries only `spec`, `geometry` and `runtime`.
"""

import importlib
import os
from typing import Any

__version__ = "0.1.0"

# These libraries report usage unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_HOMES = {
    "Camera": "geometry.camera",
    "CheckFailed": "spec.errors",
    "Frame": "runtime.frames",
    "InputError": "spec.errors",
    "Meteor2Error": "spec.errors",
    "Model": "runtime.model",
    "Perception": "runtime.perception",
    "Raster": "runtime.perception",
    "Rig": "geometry.rig",
    "ToolchainError": "spec.errors",
    "bench_bundle": "runtime.jobs",
    "build_network": "model.network",
    "check_model": "targets.check",
    "compare_lifts": "export.compare",
    "draw_labels": "data.labels.pictures",
    "drive_model": "drive.routes",
    "evaluate_model": "train.evaluation",
    "export_bundle": "export.pipeline",
    "import_board_results": "export.board_results",
    "import_rig": "data.calibration.importer",
    "label_recordings": "data.labels.dataset",
    "list_targets": "targets.catalogue",
    "load_bundle": "runtime.model",
    "load_checkpoint": "model.checkpoint",
    "load_rig": "data.rig_source",
    "open_recording": "data.recordings",
    "place_graph": "export.placement",
    "retable_bundle": "export.retable",
    "rewrite_model": "export.mend",
    "run_bundle": "data.replay",
    "save_checkpoint": "model.checkpoint",
    "set_up_target": "targets.setup",
    "show_rig": "data.rig_pictures",
    "simulate_scenes": "simulator.scenes",
    "train_network": "train.run",
    "verify_bundle": "runtime.jobs",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'meteor2' has no attribute {name!r}")
    return getattr(importlib.import_module(f"meteor2.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

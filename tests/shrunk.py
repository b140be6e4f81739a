"""The commands of the docs, as they are written, with the functions behind them doing less."""

import inspect
import sys
from contextlib import contextmanager
from functools import wraps

import pytest
from typer.testing import CliRunner

import meteor2
from meteor2.cli import app
from meteor2.model.trunk import Trunk

SIZE = "64x96"
FEWER_CAMERAS = {"nuscenes": "nuscenes:CAM_FRONT,CAM_BACK", "drs": "drs:camera1"}
# Compilers take their time over the trunk's weights.
_NARROW = (64, 32, 32, 32)
_OF_THE_NETWORK = ("preset", "rig", "split", "heads")


def _sized(given):
    less = {"rig": FEWER_CAMERAS[given["rig"]]} if given.get("rig") in FEWER_CAMERAS else {}
    return less if given.get("checkpoint") or given.get("teacher") else less | {"input_size": SIZE}


def _exported(given):
    if given.get("checkpoint"):
        # Two steps of training leave every class in a tie, which int8 would break.
        return {"precision": "fp32"}
    # Where only a target is named, its compiler gets the image half of one lift's network.
    named = given.get("lift", "auto") != "auto" or any(map(given.get, _OF_THE_NETWORK))
    return _sized(given) | ({} if named else {"lift": "polar", "heads": ["segmentation"]})


_LESS = {
    "bench_bundle": lambda given: {"runs": 1},
    "build_network": _sized,
    "compare_lifts": lambda given: _sized(given) | {"lifts": given.get("lifts") or ["polar"]},
    "draw_labels": lambda given: {"frames": 1, "workers": 1},
    "drive_model": lambda given: {"routes": 1, "rate_hz": 1},
    "evaluate_model": lambda given: {"frames": 4},
    "export_bundle": _exported,
    "label_recordings": lambda given: {"workers": 1},
    "simulate_scenes": lambda given: {"scenes": 4, "seconds": 2, "width": 128, "workers": 1},
    "train_network": lambda given: (
        _sized(given) | {"epochs": None, "steps": 2, "batch": 2, "workers": 0}
    ),
}


@contextmanager
def shrunk():
    # Modules take these functions from one another, and must do so before any is replaced.
    public = {name: getattr(meteor2, name) for name in meteor2.__all__}
    with pytest.MonkeyPatch.context() as patch:
        for name, less in _LESS.items():
            home = sys.modules[public[name].__module__]
            patch.setattr(home, name, _doing_less(public[name], less))
        yield


def _doing_less(function, less):
    @wraps(function)
    def call(*arguments, **options):
        given = inspect.signature(function).bind(*arguments, **options).arguments
        with pytest.MonkeyPatch.context() as patch:
            has_weights = given.get("checkpoint") or given.get("trunk")
            if function.__name__ in ("export_bundle", "compare_lifts") and not has_weights:
                patch.setattr(Trunk, "channels", _NARROW)
            return function(**given | less(given))

    return call


def run(words, environment=None, codes=(0,)):
    """What `meteor2 WORDS` prints."""
    with shrunk():
        result = CliRunner().invoke(app, words, env=environment, catch_exceptions=False)
    assert result.exit_code in codes, f"meteor2 {' '.join(words)}\n{result.output}"
    return result.stdout


if __name__ == "__main__":
    for line in sys.stdin:
        print(run(line.split()[1:]), end="\f")

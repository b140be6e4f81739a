import os
import shutil
from functools import cache
from pathlib import Path

import pytest

import meteor2

ROOT = Path(__file__).resolve().parent.parent
# No side is a multiple of 32 and the two differ, so every trim runs and no transpose hides.
SMALL = (100, 164)


@pytest.fixture(scope="session", autouse=True)
def own_label_cache(tmp_path_factory):
    """Labels go under the test's folder. The hub's cache stays where it is."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(cache / "huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def tmp_path(tmp_path, request):
    """Emptied once its test has passed. The folder stays, so that no later test gets its name."""
    failed_before = request.session.testsfailed
    yield tmp_path
    if request.session.testsfailed == failed_before:
        shutil.rmtree(tmp_path, ignore_errors=True)
        tmp_path.mkdir(exist_ok=True)


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """`simulated(rig, ...)`: a folder of short scenes with small images."""

    @cache
    def make(rig="front", scenes=6, seed=0, width=128):
        out = tmp_path_factory.mktemp("scenes")
        meteor2.simulate_scenes(out, scenes, seed=seed, rig=rig, width=width, seconds=2, workers=1)
        return out

    return make


@pytest.fixture(scope="session")
def shared_data():
    """Real frames and calibration files, which may not be shipped with the project."""
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        pytest.skip(f"the real data is not at {path}")
    return path


@pytest.fixture(scope="session")
def prepared():
    """`prepared(lift, rig)`: a small network, captured and calibrated once for all tests."""
    from meteor2.export.prepared import Prepared

    @cache
    def make(lift, rig):
        return Prepared(meteor2.build_network(rig, lift=lift, input_size=SMALL))

    return make


@pytest.fixture(scope="session")
def exported(prepared, tmp_path_factory):
    """`exported(target, ...)`: the folder and report of a small bundle. Copy it to change it."""
    from meteor2.export.pipeline import write_bundle
    from meteor2.export.request import Request
    from tests.bundles import local_words_in

    @cache
    def make(target, precision, lift, rig, split):
        out = tmp_path_factory.mktemp("export") / "bundle"
        report = write_bundle(prepared(lift, rig), Request.checked(target, out, precision, split))
        assert not local_words_in(out)
        return out, report

    def with_defaults(target, precision=None, lift="polar", rig="front", split=False):
        return make(target, precision, lift, rig, split)

    return with_defaults

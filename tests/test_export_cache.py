"""A second export reuses the first one's work, and only where it would come out the same."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import meteor2
from meteor2.export import cache
from meteor2.export import prepared as stages
from meteor2.export.calibrate import calibrate
from meteor2.export.prepared import Prepared
from meteor2.runtime.tensors import Tensor
from tests import mutations
from tests.bundles import contents, local_words_in
from tests.conftest import SMALL
from tests.rigs import pitched

ENTRY = [{"b": np.arange(6.0).reshape(2, 3), "a": np.zeros(500, np.uint8)}, {}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "meteor2" / "exports"


def is_reused(key):
    entry, reused = cache.recalled([key], lambda: ENTRY)
    np.testing.assert_equal(entry, ENTRY)
    assert list(entry[0]) == ["b", "a"]
    return reused


def sealed(bundle):
    return {name: data for name, data in contents(bundle).items() if name[:7] != "report."}


def test_another_process_makes_the_same_bytes_and_leaves_its_work_for_another_target(
    exported, prepared, tmp_path, monkeypatch
):
    """lowrank has the most that could vary: a factorization, and names kept in sets."""
    fresh = [exported(target, "int8", "lowrank")[0] for target in ("onnxruntime", "openvino")]
    (elsewhere := tmp_path / "zoë's folder").mkdir()
    command = f"export --target onnxruntime --lift lowrank --input-size {SMALL[0]}x{SMALL[1]}"
    subprocess.run(
        [sys.executable, "-c", "from meteor2.cli import main; main()", *command.split()],
        cwd=elsewhere, check=True, capture_output=True,
        env=os.environ | {"PYTHONHASHSEED": "4321", "USER": "user-zoe", "LOGNAME": "user-zoe"}
        | {"OMP_NUM_THREADS": str(torch.get_num_threads())},
    )  # fmt: skip
    other = elsewhere / "out" / "onnxruntime"
    assert sealed(other) == sealed(fresh[0])
    assert not local_words_in(other, tmp_path, "user-zoe")

    for name in ("capture_network", "calibrate", "in_pytorch"):
        monkeypatch.delattr(stages, name)
    said, options = [], {"lift": "lowrank", "input_size": SMALL}
    meteor2.export_bundle("openvino", tmp_path / "b", progress=said.append, **options)
    assert sealed(tmp_path / "b") == sealed(fresh[1])
    assert "the graph, the calibration, PyTorch's outputs" in said[-1]
    with pytest.raises(NameError, match="capture_network"):
        meteor2.export_bundle("openvino", tmp_path / "b", cache=False, **options)


def test_a_calibration_is_kept_whole_and_only_for_its_own_frames_and_speed(prepared):
    source = prepared("lowrank", "front")

    def calibrated(**changes):
        each = Prepared(source.network, cache=True)
        each.samples = replace(each.samples, **{"inputs": each.samples.inputs[:3]} | changes)
        found = each.calibrated(source.graph)
        np.testing.assert_equal(
            vars(found), vars(calibrate(source.graph, each.samples.calibration))
        )
        return bool(each.reused)

    assert [calibrated(), calibrated()] == [False, True]
    assert not calibrated(top_speed_mps=12.0)
    first, *others = source.samples.inputs[:3]
    image = first["image.front"].stored.copy()
    image[5, 7, 1] ^= 1
    assert not calibrated(inputs=[first | {"image.front": Tensor(image)}, *others])


def test_one_weight_a_statistic_a_head_or_the_rig_makes_another_network():
    def built(rig="front"):
        return meteor2.build_network(rig, input_size=(64, 96))

    network, turned = built(), built(pitched(meteor2.load_rig("front"), 0.01))
    keys = [cache.network_key(each) for each in (network, built(), turned)]
    assert keys.pop(0) == keys[0]
    for tensor in (network.planner.mix.weight, network.trunk.stem.norm.running_mean):
        tensor.data.view(-1)[-1] += 1e-3
        keys.append(cache.network_key(network))
    network.keep(["lanes"])
    assert len({*keys, cache.network_key(network)}) == 5


@pytest.mark.parametrize("change", ["code", "library", "processor", "threads"])
def test_other_tools_make_their_own_entries(tmp_path, monkeypatch, change):
    code = tmp_path / "package" / "deep" / "part.py"
    code.parent.mkdir(parents=True)
    code.write_text("a = 1")
    monkeypatch.setattr(meteor2, "__file__", str(tmp_path / "package" / "__init__.py"))
    monkeypatch.setattr(cache, "_toolset", cache._toolset.__wrapped__)
    assert [is_reused(b""), is_reused(b"")] == [False, True]
    {
        "code": lambda: code.write_text("a = 2"),
        "library": lambda: monkeypatch.setattr(cache.onnxruntime, "__version__", "99"),
        "processor": lambda: monkeypatch.setattr(cache, "cpu_info", lambda: "flags : sse2"),
        "threads": lambda: monkeypatch.setattr(torch, "get_num_threads", lambda: 999),
    }[change]()
    assert not is_reused(b"")


def test_a_damaged_or_misplaced_entry_is_made_again(folder):
    is_reused(b"other")
    (other,) = folder.iterdir()
    is_reused(b"")
    (path,) = set(folder.iterdir()) - {other}
    damaged = mutations.of_bytes(path.read_bytes(), 40)
    for what, data in (*damaged, ("empty", b""), ("another's", other.read_bytes())):
        path.write_bytes(data)
        assert [is_reused(b""), is_reused(b"")] == [False, True], what
    assert folder.stat().st_mode & 0o077 == 0


def test_the_least_recently_used_go_first_and_nothing_else_does(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3000)
    for key in (b"a", b"b", b"c"):
        is_reused(key)
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    (folder / "notes.txt").write_text("mine")
    (folder / ".0a.entry.0123abcd.partial").write_text("killed")
    assert is_reused(b"a") and not is_reused(b"d")
    assert sorted(path.suffix for path in folder.iterdir()) == [".entry"] * 3 + [".txt"]
    assert [is_reused(key) for key in (b"a", b"c", b"d", b"b")] == [True, True, True, False]


def test_a_cache_that_cannot_be_written_or_would_fill_the_disk_is_done_without(folder, monkeypatch):
    folder.parent.mkdir(parents=True)
    folder.write_text("a file")
    assert not is_reused(b"") and not is_reused(b"")
    folder.unlink()
    tight = cache.shutil.disk_usage(folder.parent)._replace(free=5000)
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda path: tight)
    assert not is_reused(b"") and not list(folder.iterdir())

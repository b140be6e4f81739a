"""Format 1 is frozen: its samples must open, what we write must be like them, and whatever else
is refused in one line."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import meteor2
from meteor2 import InputError
from meteor2.export.report import write_report
from meteor2.geometry.layout import Layout
from meteor2.model import checkpoint
from meteor2.model.weights_file import read_weights, write_weights
from meteor2.runtime import model
from meteor2.spec.documents import MAX_BYTES, checksum
from meteor2.spec.manifest import Manifest, weights_warning
from meteor2.train.state import STATE, RunFolder
from tests import mutations
from tests.format_samples import FOLDER, PRESETS, arrays_in, conventions, glimpse, weights

# Their keys are names that depend on the model, or are the back end's own.
NAMED = {"files", "versions", "options", "operators.operators", "work_gmac", "passed_over"}


def sample(name):
    return json.loads((FOLDER / name).read_bytes())


def keys_of(document):
    paths = (
        ".".join(k for k in place if isinstance(k, str)) for place in mutations.places(document)
    )
    return {path for path in paths if not any(f"{name}." in path for name in NAMED)}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "b")


def test_a_first_manifest_and_report_open_and_take_a_boards_results(folder):
    manifest, stored = Manifest.read(folder), sample("manifest.json")
    assert manifest.digest == stored["digest"] and manifest.split and not manifest.trained
    assert json.loads(json.dumps(Layout.from_dict(manifest.layout).to_dict())) == stored["layout"]
    meteor2.import_board_results(folder, folder / "board.json")
    assert manifest.read_report(folder) == sample("report.json")
    assert manifest.digest in (folder / "report.html").read_text()


def test_an_export_writes_the_keys_and_arrays_of_its_format(exported):
    bundle = exported("conv-only", "int8", "ipm", split=True)[0]
    manifest, report = (
        json.loads((bundle / f"{name}.json").read_bytes()) for name in ("manifest", "report")
    )
    assert manifest["format"] == report["format"] == 1
    assert keys_of(manifest) == keys_of(sample("manifest.json"))
    assert keys_of(report) >= keys_of(sample("report.json") | {"boards": []})
    assert arrays_in(bundle) == sample("arrays.json")
    found = conventions()
    for name, values in sample("conventions.json").items():
        assert found[name] == pytest.approx(values, abs=0.11)


@pytest.mark.parametrize("lift", PRESETS)
def test_a_first_checkpoint_computes_what_it_did_and_is_saved_as_it_was(tmp_path, lift):
    stored = sample(f"{lift}.json")
    save_file(weights(stored["shapes"]), tmp_path / "old", stored["metadata"])
    network = meteor2.load_checkpoint(tmp_path / "old")
    found = glimpse(network)
    assert found.keys() == stored["outputs"].keys()
    for name, values in stored["outputs"].items():
        np.testing.assert_allclose(found[name], values, atol=1e-3 * np.abs(values).max())
    assert "simulator only" in weights_warning(network.provenance.trained_on)
    meteor2.save_checkpoint(network, tmp_path / "new")
    assert read_weights(tmp_path / "new")[1] == stored["metadata"]


def test_a_newer_format_is_named_as_that_whatever_else_it_holds(folder):
    manifest, newer = Manifest.read(folder), {"format": 2, "all else": "has changed"}
    for name in ("manifest.json", "report.json"):
        (folder / name).write_text(json.dumps(newer))
    write_weights(folder / "net", {}, "meteor2", newer)
    write_weights(folder / STATE, {}, "meteor2-training", newer)
    (folder / "preset.toml").write_text('format = 2\nall_else = "has changed"')
    with pytest.raises(InputError, match="format 2 needs a newer meteor2"):
        meteor2.build_network(preset=folder / "preset.toml")
    for read in (
        lambda: meteor2.load_bundle(folder),
        lambda: manifest.read_report(folder),
        lambda: meteor2.load_checkpoint(folder / "net"),
        lambda: RunFolder(folder, {}).resume(None, None),
    ):
        with pytest.raises(InputError, match="has format 2, which needs a newer meteor2"):
            read()


@pytest.mark.parametrize("name", ["manifest.json", "report.json"])
def test_a_damaged_manifest_or_report_is_refused_unless_it_means_the_same(folder, name):
    manifest, original = Manifest.read(folder), (folder / name).read_bytes()
    fields = ((w, json.dumps(d).encode()) for w, d in mutations.of(json.loads(original), 100))
    for what, data in (*fields, *mutations.of_bytes(original, 200)):
        (folder / name).write_bytes(data)
        if mutations.outcome(what, lambda: Manifest.read(folder) and manifest.read_report(folder)):
            assert json.loads(data) == json.loads(original), what
    resaved = json.dumps(json.loads(original), indent=4, sort_keys=True).replace("\n", "\r\n")
    (folder / name).write_text(resaved, "utf-8-sig")
    assert Manifest.read(folder).read_report(folder) == sample("report.json")


def test_a_manifest_that_another_program_sealed_is_held_to_the_format(folder, monkeypatch):
    class Reached(Exception):
        pass

    def backend_class(name):
        raise Reached

    def opens():
        try:
            model.Model(folder, Manifest.read(folder))
        except Reached:
            return True

    def seal(document):
        sealed = document | {"digest": checksum(document, "digest")}
        (folder / "manifest.json").write_text(json.dumps(sealed))

    monkeypatch.setattr(model, "backend_class", backend_class)
    stored, opened = sample("manifest.json"), 0
    for what, document in mutations.of(stored, 300):
        seal(document)
        opened += bool(mutations.outcome(what, opens))
    assert 0 < opened < 200
    for name in ("../beside", "/absolute"):
        seal(stored | {"files": stored["files"] | {name: ""}})
        with pytest.raises(InputError, match="no file inside the bundle"):
            opens()
    seal(stored | {"files": {k: v for k, v in stored["files"].items() if k != "lift.npz"}})
    with pytest.raises(InputError, match="has no hash"):
        opens()


def test_a_report_of_another_bundle_lends_this_one_nothing(folder, exported):
    shutil.copy(exported("conv-only", "int8", "ipm", split=True)[0] / "report.json", folder)
    with pytest.raises(InputError, match="belongs to another bundle"):
        meteor2.import_board_results(folder, folder / "board.json")


def test_a_boards_file_is_taken_as_shells_save_it_and_a_failure_fails_the_report(folder):
    manifest, board = Manifest.read(folder), sample("board.json")
    for what, damaged in mutations.of(board, 15):
        (folder / "board.json").write_text(json.dumps(damaged))
        mutations.outcome(what, lambda: meteor2.import_board_results(folder, folder / "board.json"))
    assert write_report(folder, manifest, sample("report.json"))["passed"]
    board["verification"]["problems"] = ["plan is frozen"]
    (folder / "board.json").write_text(json.dumps(board), "utf-16")
    meteor2.import_board_results(folder, folder / "board.json")
    assert not manifest.read_report(folder)["passed"]


def test_a_checkpoint_with_any_bit_changed_is_refused(tmp_path):
    header = json.loads(sample("polar.json")["metadata"]["meteor2"])
    path, state = tmp_path / "net", {"a": torch.arange(200.0), "b": torch.tensor(3)}
    write_weights(path, state, "meteor2", header)
    with pytest.raises(InputError, match="does not fit its own config"):
        meteor2.load_checkpoint(path)
    for what, data in mutations.of_bytes(path.read_bytes(), 300):
        path.write_bytes(data)
        with pytest.raises(InputError) as caught:
            meteor2.load_checkpoint(path)
        assert "does not fit" not in str(caught.value), what


@pytest.mark.parametrize("lift", PRESETS)
def test_a_header_that_another_program_wrote_runs_or_is_refused(tmp_path, monkeypatch, lift):
    class Thin(torch.nn.Module):
        """The trunk takes all the time, and no part of the header but its depth."""

        channels = checkpoint.Trunk.channels

        def __init__(self, depth):
            super().__init__()

        def forward(self, x):
            sizes = ([-(-side // (4 << n)) for side in x.shape[2:]] for n in range(4))
            return [torch.ones(1, c, *size) for c, size in zip(self.channels, sizes, strict=True)]

    stored = sample(f"{lift}.json")
    state = weights({n: s for n, s in stored["shapes"].items() if not n.startswith("trunk.")})
    header = json.loads(stored["metadata"]["meteor2"])
    del header["checksum"]
    monkeypatch.setattr("meteor2.model.network.Trunk", Thin)

    def runs(changed):
        found = dict(state), {"meteor2": json.dumps(changed)}
        monkeypatch.setattr(checkpoint, "read_weights", lambda path: found)
        network = meteor2.load_checkpoint(tmp_path)
        return 0 < network.provenance.top_speed_mps <= 51 and glimpse(network)

    assert runs(header)
    for what, changed in mutations.of(header, 50):
        assert mutations.outcome(what, lambda changed=changed: runs(changed)) is not False, what


CAPPED = """
import pathlib, resource, sys
from meteor2.spec.errors import InputError
from meteor2.spec.manifest import Manifest
resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))
for folder in sys.argv[1:]:
    try:
        Manifest.read(pathlib.Path(folder))
    except InputError as error:
        print(error)
"""


def test_a_manifest_past_the_limits_is_refused_in_little_memory(tmp_path):
    texts = {
        "over 16 MB": "{",
        "nests over 32 deep": '{"a":' * 40 + "1" + "}" * 40,
        "recursion": "[" * (MAX_BYTES - 1),
        "not finite": '{"format": 1e999}',
    }
    folders = [tmp_path / str(number) for number in range(len(texts))]
    for folder, text in zip(folders, texts.values(), strict=True):
        folder.mkdir()
        (folder / "manifest.json").write_text(text)
    with (folders[0] / "manifest.json").open("r+") as file:
        file.truncate(8 << 30)
    said = subprocess.check_output([sys.executable, "-c", CAPPED, *folders], text=True)
    assert all(why in line for why, line in zip(texts, said.splitlines(), strict=True))


@pytest.mark.parametrize(("header", "size"), [(100, 3 << 30), (90 << 20, 99 << 20)])
def test_weights_past_the_limits_are_refused_unread(tmp_path, header, size):
    with (tmp_path / "net").open("wb") as file:
        file.write(header.to_bytes(8, "little"))
        file.truncate(size)
    with pytest.raises(InputError, match="weights may take 2 GB"):
        meteor2.load_checkpoint(tmp_path / "net")

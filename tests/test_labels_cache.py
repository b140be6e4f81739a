"""The cache, bad input and the command."""

import json
import os
import pickle
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from meteor2.cli import app
from meteor2.data.labels import cache, store
from meteor2.data.labels.dataset import label_recordings
from meteor2.data.recordings import open_recording
from meteor2.spec.errors import InputError
from tests.drives import Drive


@pytest.fixture
def label(tmp_path):
    def label(paths, cameras=None, workers=1):
        return label_recordings(paths, cameras, cache=tmp_path / "cache", workers=workers)

    return label


@pytest.fixture
def made(monkeypatch):
    """The folder of each scene that this process labels."""
    names, label_scene = [], cache.label_scene

    def counted(tables, *arguments):
        names.append(tables.root.name)
        return label_scene(tables, *arguments)

    monkeypatch.setattr(cache, "label_scene", counted)
    return names


@pytest.fixture
def drive(tmp_path):
    drive = Drive(tmp_path / "drives" / "a")
    drive.track("car", "car", lambda t: (30, 0, 0))
    for n in range(drive.count):
        drive.scan(n, np.array([[40.0, 5, 1]]))
    drive.write()
    return drive


def more_drives(folder, names="bc"):
    for speed, name in enumerate(names, 1):
        Drive(folder / name, lambda t, v=speed: (v * t, 0, 0), count=2, name=name).write()
    return folder


def test_frames_are_those_that_run_gets(label, drive):
    frames = label(more_drives(drive.root.parent), ["FRONT"], workers=2)
    assert [(scene.name, scene.indices) for scene in frames.scenes] == [
        ("drive", range(4)), ("b", range(4, 6)), ("c", range(6, 8)),
    ]  # fmt: skip
    frames = pickle.loads(pickle.dumps(frames))
    for index, wanted in enumerate(open_recording(drive.root.parent, ["FRONT"])):
        frame = frames.frame(index)
        assert (frame.images["FRONT"] == wanted.images["FRONT"]).all()
        assert (frame.speed_mps, frame.name, frame.time_s, frame.rig) == (
            wanted.speed_mps, wanted.name, wanted.time_s, wanted.rig,
        )  # fmt: skip
    with pytest.raises(IndexError):
        frames.labels(8)


def test_memory_does_not_grow_with_the_frames(label, tmp_path):
    short, long = (label(Drive(tmp_path / f"{n:02}", count=n).write()) for n in (2, 30))
    assert len(pickle.dumps(long)) == len(pickle.dumps(short))


def test_labels_are_made_once_and_again_after_any_change(label, drive, made, monkeypatch):
    assert list(label(drive.root, ["front"]).labels(0).cameras) == ["front"]
    assert list(label([drive.root, drive.root / "annotation"], ["Front"]).labels(0).cameras) == [
        "Front"
    ]
    assert len(made) == 1
    drive.rows["sample_annotation"][0]["translation"][0] = 31.0
    assert label(drive.write(), ["front"]).labels(0).agents.xy_m[0, 0] == 31
    (drive.root / "data" / "top" / "0.pcd.bin").unlink()
    (drive.root / "data" / "cam" / "3.jpg").unlink()
    partial = label(drive.root, ["front"])
    assert len(partial) == 3 and len(partial.notes) == 2
    assert [partial.labels(n).cameras["front"].range_m is None for n in (0, 1)] == [True, False]
    monkeypatch.setattr(store, "VERSION", -1)
    label(drive.root, ["front"])
    assert len(made) == 4


def test_a_copy_has_the_same_identity_and_nothing_is_written_into_it(label, drive, tmp_path):
    before = sorted(drive.root.rglob("*"))
    copy = shutil.copytree(drive.root, tmp_path / "copy")
    frames = label([drive.root, copy, more_drives(tmp_path / "more", "b")])
    first, second, other = frames.scenes
    assert frames.notes == [f"{copy}: is a copy or another version of an earlier scene; both count"]
    assert first.identity == second.identity != other.identity
    assert sorted(drive.root.rglob("*")) == before
    with pytest.raises(InputError, match="inside the recording"):
        label_recordings(drive.root, cache=drive.root / "cache")


def test_a_run_that_stopped_goes_on_and_a_damaged_cache_is_made_anew(label, drive, made):
    folder = more_drives(drive.root.parent)
    image = folder / "c" / "data" / "cam" / "1.jpg"
    whole = image.read_bytes()
    image.write_bytes(whole[:400])
    with pytest.raises(InputError, match=r"1\.jpg: the image is corrupt"):
        label(folder)
    image.write_bytes(whole)
    frames = label(folder)
    os.truncate(frames.scenes[1].file, 200)
    with pytest.raises(InputError, match="cached labels cannot be read"):
        frames.labels(5)
    assert label(folder).labels(5).speed_mps == pytest.approx(1)
    assert made == ["a", "b", "c", "c", "b"]


def test_a_scan_rewritten_in_place_is_noticed_and_its_old_labels_go(label, drive, tmp_path):
    def nearest_m():
        return np.nanmin(label(drive.root).labels(0).cameras["front"].range_m)

    before_m, scan = nearest_m(), drive.root / "data" / "top" / "0.pcd.bin"
    status = scan.stat()
    drive.scan(0, np.array([[20.0, 5, 1]]))
    os.utime(scan, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (before_m, nearest_m()) == pytest.approx((38.6, 19.0), abs=0.1)
    assert len(list(tmp_path.glob("cache/*/*.labels"))) == 1


def test_a_file_that_arrives_outside_the_usual_folders_is_noticed(label, drive):
    drive.rows["sample_data"][3]["filename"] = "late/3.jpg"
    (drive.root / "late").mkdir()
    assert len(label(drive.write())) == 3
    shutil.copy(drive.root / "data" / "cam" / "3.jpg", drive.root / "late")
    assert len(label(drive.root)) == 4


def test_only_our_own_unused_entries_are_pruned(label, drive, tmp_path):
    folder = more_drives(drive.root.parent)
    used, unused = (Path(label(folder / name).scenes[0].file).parent for name in "ab")
    theirs = [tmp_path / "cache" / "mine" / "scenes", tmp_path / "cache" / ("0" * 32) / "notes"]
    for file in theirs:
        file.parent.mkdir()
        file.touch()
    for entry in (tmp_path / "cache").iterdir():
        os.utime(entry, (0, time.time() - 31 * 86400))
    label([folder / "a", folder / "c"])
    assert used.exists() and not unused.exists() and all(file.exists() for file in theirs)


def test_a_full_disk_is_named_and_leaves_nothing_broken(label, drive, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError) as refusal:
            label(drive.root)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    refusal.match("cannot write the label cache.*--cache")
    assert not list(tmp_path.glob("cache/*/*"))
    assert label(drive.root).labels(3).agents.xy_m[0, 0] == 15


def test_links_count_once_and_linked_tables_keep_their_images(label, drive, tmp_path):
    (drive.root / "annotation").rename(tmp_path / "tables")
    (drive.root / "annotation").symlink_to(tmp_path / "tables")
    (drive.root.parent / "latest").symlink_to(drive.root)
    folder = drive.root.parent
    assert len(list(open_recording(folder, ["front"]))) == len(label(folder)) == 4
    assert label(folder).frame(1).images["front"][0, 0, 2] == pytest.approx(40, abs=2)


def test_an_image_that_changes_later_is_checked_again(label, drive):
    frames = label(drive.root)
    cv2.imwrite(str(drive.root / "data" / "cam" / "0.jpg"), np.zeros((20, 30, 3), np.uint8))
    with pytest.raises(InputError, match="is 30 x 20, but the tables say 320 x 180"):
        frames.frame(0)


def test_callers_at_once_label_each_scene_once(label, drive, made):
    folder = more_drives(drive.root.parent)
    with ThreadPoolExecutor(3) as pool:
        assert list(map(len, pool.map(label, [folder] * 3))) == [8] * 3
    assert sorted(made) == ["a", "b", "c"]


def test_a_workers_error_stops_the_run_and_is_named(label, drive):
    (drive.root / "annotation" / "ego_pose.json").unlink()
    with pytest.raises(InputError, match=r"ego_pose\.json: No such file"):
        label(more_drives(drive.root.parent), workers=2)


def shift(rows, start, field, by):
    for row in rows[start:]:
        row[field] = (np.array(row[field]) + by).tolist()


@pytest.mark.parametrize(
    ("table", "spoil", "message"),
    [
        ("sample", lambda rows: shift(rows, 2, "timestamp", -(10**6)), r"jumps by -0\.500 s after"),
        ("sample", lambda rows: shift(rows, 2, "timestamp", 10**7), r"jumps by \+10\.500 s"),
        ("sample", lambda rows: rows.clear(), "sample.json is empty"),
        ("sample", lambda rows: rows.pop(1), "token 's1'"),
        ("ego_pose", lambda rows: shift(rows, 15, "translation", [0, 30, 0]), "moves 30.0 m in"),
        ("ego_pose", lambda rows: shift(rows, 15, "timestamp", -300_000), "the pose jumps"),
        ("ego_pose", lambda rows: shift(rows, 0, "timestamp", 700_000), "0.70 s from its sample"),
        ("ego_pose", lambda rows: shift(rows, 15, "translation", np.nan), "record 16: tr.*finite"),
        ("ego_pose", lambda rows: rows.pop(10), "token 'p10'"),
        ("ego_pose", lambda rows: rows[0].update(rotation=[0] * 4), "malformed.*quat"),
        ("ego_pose", lambda rows: rows[0].update(rotation=[1, 0, 0, 1]), "'p0' is no unit quat"),
        ("ego_pose", lambda rows: rows[1].update(token="p0"), "two different records.*'p0'"),
        ("sample", lambda rows: shift(rows, 0, "timestamp", 10**18), "record 1: timestamp"),
        ("sample_data", lambda rows: rows[0].update(is_key_frame="false"), "valid boolean"),
        ("sample_data", lambda rows: rows[1].update(sample_token="s0"), "two key frames of front"),
        ("sample_annotation", lambda rows: rows[1].update(sample_token="s0"), "in a sample twice"),
        ("instance", lambda rows: rows.clear(), "token 'car'"),
        ("sample_annotation", lambda rows: rows[1].update(sample_token="s9"), "token 's9'"),
        ("sample_annotation", lambda rows: rows[1].update(size=[2, 0, 1]), "record 2: size.1"),
        ("sample_data", lambda rows: rows[1].update(width=340), "calibration changes"),
    ],
)
def test_broken_tables_are_named(label, drive, table, spoil, message):
    spoil(drive.rows[table])
    with pytest.raises(InputError, match=f"drives/a.*({message})"):
        label(drive.write())


def test_a_broken_token_is_named_among_several_scenes_too(label, drive):
    drive.rows["sample"][3]["scene_token"] = "another"
    assert [len(scene.indices) for scene in label(drive.write()).scenes] == [3, 1]
    drive.rows["sample_annotation"][0]["sample_token"] = "s9"
    with pytest.raises(InputError, match="token 's9'"):
        label(drive.write())


def test_missing_and_broken_files_are_named(label, drive, tmp_path):
    with pytest.raises(InputError, match="gone: no such file"):
        label(tmp_path / "gone")
    with pytest.raises(InputError, match="holds no nuScenes or t4dataset tables"):
        label(drive.root / "data")
    with pytest.raises(InputError, match="no images of rear; its cameras are: front"):
        label(drive.root, ["rear"])
    os.truncate(drive.root / "data" / "top" / "1.pcd.bin", 12)
    with pytest.raises(InputError, match=r"1\.pcd\.bin: the point cloud is cut short"):
        label(drive.root)
    (drive.root / "annotation" / "instance.json").unlink()
    with pytest.raises(InputError, match=r"instance\.json: No such file"):
        label(drive.root)
    shutil.rmtree(drive.write() / "data" / "cam")
    with pytest.raises(InputError, match=r"0\.jpg: No such file"):
        label(drive.root)


def test_the_command_counts_and_draws_and_replaces_only_its_own(drive, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    drive.rows["scene"][0]["name"] = "../[bold]x"
    out = tmp_path / "pictures"
    words = ["labels", str(drive.write()), "--out", str(out), "--frames"]
    result = json.loads(CliRunner().invoke(app, [*words, "2", "--format", "json"]).stdout)
    assert (result["frames"], result["tasks"]["boxes"], result["tasks"]["lanes"]) == (4, 1, 0)
    assert [Path(each).parent for each in result["pictures"]] == [out] * 2
    picture = cv2.imread(result["pictures"][0])[..., ::-1]
    assert (picture[:450, :800] == (70, 215, 255)).all(axis=-1).sum() > 50
    assert list((tmp_path / "home" / "meteor2" / "labels").iterdir())
    assert "4 frames in 1 scene" in CliRunner().invoke(app, [*words, "1"]).stdout
    assert len(list(out.glob("*.png"))) == 1
    (out / "mine.png").write_bytes(b"mine")
    refused = CliRunner().invoke(app, [*words, "1"])
    assert refused.exit_code == 2 and "mine.png" in refused.stderr

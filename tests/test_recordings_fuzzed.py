"""Recordings, their maps and the label cache on seeded damage."""

import math
import random
import re
from dataclasses import fields, is_dataclass
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from meteor2.data.labels.dataset import label_recordings
from meteor2.data.labels.lanelet_map import read_lanelet_map
from meteor2.data.labels.lidar import read_points
from meteor2.data.labels.route import Router
from meteor2.data.recordings import open_for_rig, open_recording
from meteor2.geometry.rig import Rig
from tests import bags, mutations
from tests.drives import CAMERA, Drive, Osm
from tests.misreads import ROUNDS, SEED, misread, plain, unexplained

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def street():
    osm = Osm()
    light = osm.way([(30, 0), (30, 1)], type="traffic_light")
    stop = osm.way([(20, -2), (20, 2)], type="stop_line", width=0.4)
    members = [("refers", light), ("ref_line", stop)]
    rule = osm.relation(members, type="regulatory_element", subtype="traffic_light")
    osm.lane(-20, 20, 2, -2, [rule])
    osm.lane(20, 90, 2, -2)
    ring = [osm.way([(10, 3), (30, 3), (30, 13)]), osm.way([(10, 3), (10, 13), (30, 13)])]
    osm.relation([("outer", way) for way in ring], type="multipolygon", subtype="parking")
    return osm, light


def test_tables(tmp_path):
    drive, (osm, light) = Drive(tmp_path / "drive", count=2, tail_s=0.5), street()
    osm.write(drive.root)
    drive.add("visibility", "v", level="full")
    drive.add("attribute", "a", name="vehicle.parked")
    drive.track("car", "car", lambda t: (30 + 4 * t, 0, 0), velocity=[4.0, 0, 0])
    marks = {"visibility_token": "v", "attribute_tokens": ["a"]}
    drive.track("lone", "car", lambda t: (20, 5, 0), samples=[0], **marks)
    drive.annotate(0, "red", np.tri(CAMERA.height, CAMERA.width), [1, 1, 9, 9], str(light))
    drive.annotate(0, "road", 1 - np.tri(CAMERA.height, CAMERA.width))
    drive.add("vehicle_state", time_s=0, indicators={"left": "on", "right": "off"})
    drive.scan(0, np.array([[40.0, 5, 1], [20, 0, 0]]))
    document = drive.rows

    def write(damaged):
        drive.rows = {name: damaged.get(name, []) for name in document}
        drive.write()

    def read():
        frames = label_recordings(drive.root, extras="all", cache=tmp_path / "cache", workers=1)
        return [frames.labels(n) for n in range(len(frames))]

    # Whole records may be absent from a partial copy, and these fields are optional.
    optional = (
        r"mask(\.counts)?|indicators(\.\w+)?|velocity|attribute_tokens(\.0)?|instance_name"
        r"|(?<=object_ann\.0\.)instance_token"
    )
    records = r"^\w+(\.\d+)? (removed|= \[\]|= {'token.*)$|^vehicle_state\.0 "
    meant = rf"{records}|\.({optional}) (removed|= (None|\[\]|{{.*}}))$"
    assert not unexplained(misread(document, write, read), meant)


def test_lanelet_maps(tmp_path):
    def listed(element):
        return {element.tag: element.attrib | {"_": list(map(listed, element))}}

    def add(parent, entries):
        for entry in entries if isinstance(entries, list) else ():
            for tag, keys in entry.items() if isinstance(entry, dict) else ():
                keys = dict(keys) if isinstance(keys, dict) else {}
                inner = keys.pop("_", ())
                add(
                    ElementTree.SubElement(parent, tag, {k: str(v) for k, v in keys.items()}), inner
                )

    path = street()[0].write(tmp_path)
    document = listed(ElementTree.parse(path).getroot())["osm"]["_"]

    def read():
        lanelets = read_lanelet_map(path)
        route_m = Router(lanelets.roads).route(np.zeros(3), np.array([[30.0, 0]]), "straight")
        return [corners for _, corners in lanelets.shapes] + [route_m] * (route_m is not None)

    refusals = 0
    for what, damaged in mutations.of(document, 2 * ROUNDS, SEED):
        add(root := ElementTree.Element("osm"), damaged)
        ElementTree.ElementTree(root).write(path)
        result = mutations.outcome(what, read)
        refusals += result is None
        assert all(np.isfinite(each).all() for each in result or ()), what
    assert ROUNDS / 2 < refusals < 2 * ROUNDS


@pytest.mark.parametrize("form", ["ascii", "binary"])
def test_point_clouds(tmp_path, form):
    points = np.arange(2, 42, dtype="<f4").reshape(10, 4)
    header = "FIELDS x y z i\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nPOINTS 10\n"
    body = "\n".join(" ".join(map(str, row)) for row in points).encode()
    data = f"{header}DATA {form}\n".encode() + (body if form == "ascii" else points.tobytes())
    for what, damaged in mutations.of_bytes(data, 2 * ROUNDS, SEED):
        (tmp_path / "a.pcd").write_bytes(damaged)
        result = mutations.outcome(what, lambda: read_points(tmp_path, {"filename": "a.pcd"}))
        right = (points[:, None, :3] == result).all(axis=2).sum() if result is not None else 10
        assert right >= 9 or re.match(r"byte [7-9] |byte 1[0-3] ", what), what


TINY = Rig((CAMERA.resized(32),))


def short_drive():
    messages = [("/tf_static", 0, each) for each in bags.mounts(TINY)]
    for n in range(3):
        messages += [
            ("/front/image_raw", n / 10, bags.raw(n / 10, np.full((2, 2, 3), n, np.uint8))),
            ("/front/camera_info", n / 10, bags.camera_info(n / 10, TINY.front)),
            ("/speed", n / 10, bags.speed("TwistStamped", n / 10, (5.0, 0.0, 0.0))),
        ]
    return messages


def leaves(message):
    for field in fields(message):
        value = getattr(message, field.name)
        for inner in value if isinstance(value, list) else [value]:
            if is_dataclass(inner):
                yield from leaves(inner)
            elif field.name[0] != "_" and field.name != "data":
                yield message, field.name


def test_bag_messages(tmp_path):
    rng, refusals = random.Random(SEED), 0
    odd = {float: [math.nan, math.inf, 1e300, -1.0], int: [0, 1, 255], str: ["", "base_link", "x"]}
    for number in range(ROUNDS):
        messages = short_drive()
        owner, key = rng.choice(list(leaves(rng.choice(messages)[2])))
        if isinstance(value := getattr(owner, key), np.ndarray):
            value[rng.randrange(len(value))] = rng.choice(odd[float])
        else:
            setattr(owner, key, rng.choice(odd[next(k for k in odd if isinstance(value, k))]))
        bag = bags.write_bag(tmp_path / str(number), messages)
        frames = mutations.outcome(str(owner), lambda bag=bag: list(open_for_rig(bag, TINY, str)))
        refusals += frames is None
        assert all(each.speed_mps is None or abs(each.speed_mps) <= 5 for each in frames or ())
    assert 0 < refusals < ROUNDS


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_bag_files(tmp_path, storage):
    bag = bags.write_bag(tmp_path / "bag", short_drive(), storage)

    def read():
        return [frame.speed_mps for frame in open_for_rig(bag, TINY, str)]

    assert read() == [5, 5, 5]
    for path in sorted(bag.iterdir()):
        whole = path.read_bytes()
        for what, damaged in mutations.of_bytes(whole, ROUNDS // 5, SEED):
            path.write_bytes(damaged)
            speeds_mps = mutations.outcome(f"{path.name}: {what}", read)
            assert all(each is None or abs(each) <= 100 for each in speeds_mps or ()), what
        path.write_bytes(whole)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.avi"])
def test_images_and_videos(tmp_path, name):
    path = tmp_path / name
    picture = cv2.resize(np.random.default_rng(0).integers(0, 255, (4, 4, 3), np.uint8), (64, 48))
    if name == "a.avi":
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
        for _ in range(20):
            writer.write(picture)
        writer.release()
    else:
        cv2.imwrite(str(path), picture)

    def read():
        return [frame.images["front"] for frame in open_recording(path, ["front"])]

    wanted = read()
    for what, damaged in mutations.of_bytes(path.read_bytes(), ROUNDS // 3, SEED):
        path.write_bytes(damaged)
        images = mutations.outcome(what, read)
        # Only a PNG has checksums. Of the others, only a cut shows for certain.
        if images and (name == "a.png" or (name == "a.jpg" and what.startswith("cut"))):
            assert (images[0] == wanted[0]).all(), what


def test_the_label_cache(tmp_path):
    drive, cache = Drive(tmp_path / "drive", count=3), tmp_path / "cache"
    drive.track("car", "car", lambda t: (30 + 4 * t, 0, 0))
    drive.write()

    def read():
        frames = label_recordings(drive.root, cache=cache, workers=1)
        return plain([(frames.labels(n), frames.frame(n).time_s) for n in range(len(frames))])

    wanted = read()
    for path in sorted(cache.glob("*/*")):
        for what, damaged in mutations.of_bytes(path.read_bytes(), ROUNDS // 4, SEED):
            path.write_bytes(damaged)
            assert (mutations.outcome(what, read) or read()) == wanted, what

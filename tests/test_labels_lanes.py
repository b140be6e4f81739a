"""Lanes and lights, from each kind of map."""

import cv2
import numpy as np
import pytest
import shapely

from meteor2.data.labels.dataset import label_recordings
from meteor2.data.labels.lanelet_map import read_lanelet_map
from meteor2.data.labels.projection import projected
from meteor2.data.labels.raster import Drawing, ribbon
from meteor2.data.labels.record import IGNORED
from meteor2.data.labels.route import Router
from meteor2.spec import classes
from meteor2.spec.errors import InputError
from meteor2.spec.grid import Grid
from tests.drives import CAMERA, Drive, Osm

GRID = Grid(0.2, 12.0, 8.0, 6.0)


def label(drive):
    return label_recordings(drive.write(), cache=drive.root.parent / "cache", workers=1)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "drive"


def names_at(labels, *xy_m):
    row, column = labels.lanes.grid.locate(np.array(xy_m)).round().astype(int).T
    return [None if n == IGNORED else classes.LANES[n] for n in labels.lanes.values[row, column]]


def may_be(labels, name):
    return set(np.array(classes.LANES)[labels.lanes_may_be[classes.LANES.index(name)]])


def in_the_world(pose, xy_m):
    turned = (xy_m[..., 0] + 1j * xy_m[..., 1]) * np.exp(1j * pose[2]) + complex(*pose[:2])
    return np.stack([turned.real, turned.imag], axis=-1)


@pytest.mark.parametrize("seed", range(5))
def test_each_cell_takes_the_topmost_polygon_at_its_centre(seed):
    rng = np.random.default_rng(seed)
    pose = np.array([81234.5, 43210.9, rng.uniform(-3, 3)])
    centres, wanted, shapes = in_the_world(pose, GRID.centres()), np.zeros(GRID.shape), []
    for name in ("sidewalk", "road", "road", "road", "crosswalk", "stop_line"):
        angles = (np.arange(9) + rng.random(9)) * 2 * np.pi / 9 * rng.choice([-1, 1])
        corners = (rng.uniform(1, 8, 9) * np.exp(1j * angles))[:, None].view(float)
        shapes.append((name, corners + pose[:2] + rng.uniform(-8, 8, 2)))
        inside = shapely.contains_xy(shapely.Polygon(shapes[-1][1]), *np.moveaxis(centres, -1, 0))
        wanted[inside] = classes.LANES.index(name)
    assert (Drawing.of(shapes[::-1]).draw(pose, GRID) == wanted).all()


def test_a_thin_line_is_unbroken_one_cell_wide_and_in_its_place():
    rng, offsets_m, widths = np.random.default_rng(0), [], []
    x_m = np.linspace(-20, 20, 30)
    for y_m, slope in [(0, 0), (0.1, 0), *rng.uniform((-2, -0.2), (2, 0.2), (40, 2))]:
        line_m = np.stack([x_m, y_m + slope * x_m], axis=-1)
        drawn = Drawing.of([("lane_line", ribbon(line_m, 0.1))]).draw(np.zeros(3), GRID) > 0
        x, y = GRID.centres()[drawn].T
        offsets_m.append(np.mean(y - y_m - slope * x))
        widths += drawn.sum(axis=1).tolist()
    assert min(widths) == 1 and np.mean(widths) < 1.05
    assert abs(np.mean(offsets_m)) < 0.005


def test_a_lanelet_map_gives_every_class_and_nothing_far_from_its_roads(root):
    drive, osm = Drive(root), Osm()
    line = osm.way([(-20, 2), (100, 2)], type="line_thin", subtype="dashed")
    backwards = osm.way([(100, -2), (-20, -2)], type="road_border")
    osm.relation([("left", line), ("right", backwards)], type="lanelet")
    osm.lane(-20, 100, -2, -5, subtype="walkway")
    osm.lane(40, 44, 2, -2, subtype="crosswalk")
    osm.way([(38, -2), (38, 2)], type="stop_line")
    osm.way([(20, 0), (25, -1), (25, 1)], type="arrow")
    outer = [osm.way([(10, 3), (30, 3), (30, 13)]), osm.way([(10, 3), (10, 13), (30, 13)])]
    hole = osm.way([(18, 6), (22, 6), (22, 9), (18, 9), (18, 6)])
    rings = [*(("outer", way) for way in outer), ("inner", hole)]
    osm.relation(rings, type="multipolygon", subtype="parking")
    osm.lane(55, 60, 20, -20, ele=12.0)
    osm.write(root)
    labels = label(drive).labels(1)
    found = {
        "road": (10, 0), "sidewalk": (10, -3.5), "crosswalk": (37, 0), "stop_line": (33, 0),
        "lane_line": (10, 2), "road_edge": (10, -2), "marking": (19, 0), "parking": (8, 8),
        "unlabelled": (15, 7), None: (52, 15),
    }  # fmt: skip
    assert names_at(labels, *found.values()) == list(found)
    assert labels.lanes_may_be is None


def test_lanelet2s_own_spellings_and_two_way_lanes(tmp_path):
    osm = Osm()
    osm.way([(0, 5), (9, 5), (9, 9)], type="parking_lot", area="true")
    bounds = [("left", osm.way([(0, 2), (90, 2)])), ("right", osm.way([(0, -2), (90, -2)]))]
    osm.relation(bounds, type="lanelet", subtype="road", one_way="no")
    osm.relation(bounds, type="lanelet", subtype="road", **{"participant:bicycle": "yes"})
    osm.lane(0, 90, -2, -3, subtype="bicycle_lane")
    lanelets = read_lanelet_map(osm.write(tmp_path))
    assert [name for name, _ in lanelets.shapes] == ["parking", "road", "road", "road"]
    assert [lane.left_m[0, :2].tolist() for lane in lanelets.roads] == [[0, 2], [90, -2]]
    route_m = Router(lanelets.roads).route(np.array([85, 1, np.pi]), np.array([[70, 1]]), "")
    assert route_m[-1] == pytest.approx((80, 1), abs=1e-3)


def test_a_class_that_the_map_lacks_is_not_taught_as_absent(root):
    drive, osm = Drive(root), Osm()
    osm.lane(-20, 100, 2, -2)
    osm.write(root)
    labels = label(drive).labels(0)
    assert {"sidewalk", "parking"} < may_be(labels, "unlabelled")
    assert {"lane_line", "stop_line", "crosswalk"} < may_be(labels, "road")


def test_a_map_of_another_place_is_left_out(root):
    drive, osm = Drive(root), Osm()
    osm.lane(-20, 100, 32, 28)
    osm.write(root)
    frames = label(drive)
    assert "lanes" not in frames.tasks
    assert "not on the roads of lanelet2_map.osm" in frames.notes[0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-30], "not valid XML"),
        (lambda text: text.replace('<nd ref="1"', '<nd ref="77"'), "lacks the element.*'77'"),
        (lambda text: text.replace('v="-20"', 'v="west"'), "malformed.*west"),
        (lambda text: text.replace('v="-20"', 'v="nan"'), "not a finite number"),
        (lambda text: text.replace('node id="2"', 'node id="1"'), "two nodes have the id '1'"),
        (lambda text: text.replace('role="right"', 'role="left"'), "one left and one right"),
        (lambda text: '<!DOCTYPE osm [<!ENTITY a "b">]>' + text, "XML entities"),
    ],
)
def test_a_broken_map_is_named(root, spoil, message):
    drive, osm = Drive(root), Osm()
    osm.lane(-20, 100, 2, -2)
    path = osm.write(root)
    path.write_text(spoil(path.read_text()))
    with pytest.raises(InputError, match=rf"lanelet2_map\.osm: .*{message}"):
        label(drive)


def test_the_devkits_own_map_is_read(shared_data):
    lanelets = read_lanelet_map(shared_data / "t4_schema" / "map" / "lanelet2_map.osm")
    assert sorted(name for name, _ in lanelets.shapes) == ["road"] * 2 + ["road_edge"] * 5


# The wanted positions are PROJ's.
@pytest.mark.parametrize(
    ("projector", "degrees", "wanted_m"),
    [
        (None, (35.69, 139.78), (89612.894, 50251.505)),
        ("MGRS", (-33.8568, 151.2153), (34900.570, 52288.753)),
        ("MGRS", (60.39, 5.32), (97230.220, 510.175)),
        ("MGRS", (78.22, 20.5), (25171.257, 88808.049)),
        ("LocalCartesianUTM", (35.69, 139.78), (1823.720, 1086.503)),
        ("TransverseMercator", (35.69, 139.78), (1809.581, 1109.272)),
        ("LocalCartesian", (35.69, 139.78), (1810.305, 1109.716)),
    ],
)
def test_latitude_and_longitude_go_through_autowares_projector(
    tmp_path, projector, degrees, wanted_m
):
    info = tmp_path / "map_projector_info.yaml"
    if projector:
        origin = "{latitude: 35.68, longitude: 139.76}"
        info.write_text(f"projector_type: {projector}\nmap_origin: {origin}")
    assert projected(np.array([degrees]), info)[0] == pytest.approx(wanted_m, abs=0.003)


def test_a_mask_tells_only_paved_from_not(root):
    drive = Drive(root, lambda t: (50, 20 + 10 * t, np.pi / 2))
    mask = np.zeros((900, 1003), np.uint8)
    mask[:, 470:520], mask[900 - 640 : 900 - 600, 300:] = 255, 255
    (root / "maps").mkdir()
    cv2.imwrite(str(root / "maps" / "a.png"), 0 * mask)
    cv2.imwrite(str(root / "maps" / "b.png"), mask)
    labels = label(drive).labels(0)
    paved = (10, 2.85), (10, -1.75), (40.15, 15), (43.75, 15)
    bare = (10, 3.25), (10, -2.15), (39.75, 15), (44.15, 15), (42, 21)
    assert names_at(labels, *paved, *bare, (72, 0)) == ["road"] * 4 + ["unlabelled"] * 5 + [None]
    assert {"sidewalk", "lane_line"} < may_be(labels, "road")


def test_with_no_map_lidar_and_masks_give_lanes_and_thin_ones_only_nearby(root):
    drive = Drive(root, count=2)
    pixels = np.stack(np.meshgrid(np.arange(CAMERA.width), np.arange(CAMERA.height)), axis=-1)
    left_m = CAMERA.ground(pixels)[..., 1]
    x, y = np.meshgrid(np.arange(8.05, 30, 0.1), np.arange(-5.95, 6, 0.1))
    for n in range(2):
        drive.scan(n, np.stack([x.ravel(), y.ravel(), 0 * x.ravel()], axis=-1))
        drive.annotate(n, "road", left_m > -3)
        drive.annotate(n, "sidewalk", left_m <= -3)
        drive.annotate(n, "lane_line", np.abs(left_m - 2) < 0.4)
    labels = label(drive).labels(0)
    points = (12, 0), (12, -4), (12, 2), (18, 2), (40, 0)
    assert names_at(labels, *points) == ["road", "sidewalk", "lane_line", "lane_line", None]
    painted = labels.lanes.values == classes.LANES.index("lane_line")
    assert labels.lanes.grid.centres()[painted, 0].max() == pytest.approx(5 + 15, abs=0.4)


@pytest.mark.parametrize("attached", ["before", "after"])
def test_the_light_is_that_of_the_cars_own_lane(root, attached):
    """Lanelet2 attaches a light to the lane that ends at its line; Autoware to the next one."""
    drive, osm = Drive(root, lambda t: (-100 + 40 * t, 0, 0), count=10), Osm()
    lights = [osm.way([(80, y), (80, y + 1)], type="traffic_light") for y in (0, -4)]
    stop = osm.way([(61, -6), (61, 2)], type="stop_line")
    for light, left_m in zip(lights, (2, -2), strict=True):
        members = [("refers", light), ("ref_line", stop)]
        rules = [osm.relation(members, type="regulatory_element", subtype="traffic_light")]
        osm.lane(-200, 10, left_m, left_m - 4)
        osm.lane(10, 61, left_m, left_m - 4, rules * (attached == "before"))
        osm.lane(61, 200, left_m, left_m - 4, rules * (attached == "after"))
    osm.write(root)
    for n, colour in {2: "red", 6: "green", 7: "yellow", 8: "red_left", 9: "red"}.items():
        drive.annotate(n, colour, bbox=[1, 1, 5, 5], instance=str(lights[0]))
    for n in range(10):
        drive.annotate(n, "green", bbox=[9, 1, 13, 5], instance=str(lights[1]))
    frames = label(drive)
    found = [frames.labels(n).light for n in (1, 2, 5, 6, 7, 8, 9)]
    wanted = ["none", None, None, "green", "yellow", "red", "none"]
    assert [None if n is None else classes.LIGHTS[n] for n in found] == wanted

    drive.rows["object_ann"].clear()
    assert "light" not in label(drive).tasks

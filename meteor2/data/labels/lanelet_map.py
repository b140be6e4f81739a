"""A Lanelet2 map in OSM's XML, with Lanelet2's own tags and Autoware's additions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from meteor2.data.files import MIB, read_bytes, xml_root
from meteor2.data.labels.projection import PROJECTOR, on_earth, projected
from meteor2.data.labels.raster import ribbon
from meteor2.spec.errors import InputError

MAX_MAP_BYTES = 512 * MIB
# As Lanelet2 reads a flag. It writes area=true itself, and Autoware's editor area=yes.
_YES, _NO = ("yes", "true", "1"), ("no", "false", "0")
_NOT_FOR_CARS = ("bicycle_lane", "road_shoulder")
_SURFACES = {
    "road": "road", "highway": "road", "play_street": "road", "emergency_lane": "road",
    "bus_lane": "road", "bicycle_lane": "road", "exit": "road", "road_shoulder": "road",
    "freespace": "road", "intersection_area": "road", "walkway": "sidewalk",
    "shared_walkway": "sidewalk", "sidewalk": "sidewalk", "crosswalk": "crosswalk",
    "crosswalk_polygon": "crosswalk", "parking": "parking", "parking_lot": "parking",
    "hatched_road_markings": "marking", "keepout": "marking", "arrow": "marking",
    "lane": "road", "stairs": "sidewalk",
}  # fmt: skip
# The class, and the width in metres of a line that states none.
_LINES = {
    "line_thin": ("lane_line", 0.15), "line_thick": ("lane_line", 0.3),
    "bike_marking": ("lane_line", 0.15), "stop_line": ("stop_line", 0.45),
    "road_border": ("road_edge", 0.2), "curbstone": ("road_edge", 0.2),
    "guard_rail": ("road_edge", 0.2), "jersey_barrier": ("road_edge", 0.2),
    "arrow": ("marking", 0.3), "zig-zag": ("marking", 0.15), "parking_space": ("parking", 2.5),
}  # fmt: skip


@dataclass(frozen=True)
class Signal:
    """A traffic light's regulatory element."""

    ids: frozenset[str]
    """Its own, and those of its lights' linestrings."""
    stop_line_m: np.ndarray | None


@dataclass(frozen=True)
class Lanelet:
    left_m: np.ndarray
    right_m: np.ndarray
    """Both are [n, 3], in the direction of travel."""
    signals: tuple[Signal, ...]

    @property
    def outline_m(self) -> np.ndarray:
        return np.concatenate([self.left_m, self.right_m[::-1]])


@dataclass(frozen=True)
class LaneletMap:
    shapes: list[tuple[str, np.ndarray]]
    """A name in `classes.LANES`, and the [n, 3] corners of a polygon."""
    roads: list[Lanelet]
    """The lanes that a car may take. One that goes both ways is there twice."""


def read_lanelet_map(path: Path, text: str | None = None) -> LaneletMap:
    """`text` stands in for the file's own."""
    data = text or read_bytes(path, MAX_MAP_BYTES)
    try:
        return _Reader(xml_root(data), path.with_name(PROJECTOR)).read()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except MemoryError:
        raise InputError(f"{path}: does not fit in memory; cut the map to the route") from None
    except KeyError as error:
        raise InputError(f"{path}: the map lacks the element, member or tag {error}") from error
    except ValueError as error:
        raise InputError(f"{path}: the map is malformed: {error}") from error


def _tags(element: ElementTree.Element) -> dict[str, str]:
    return {tag.attrib["k"]: tag.attrib["v"] for tag in element.findall("tag")}


def _members(relation: ElementTree.Element, *roles: str) -> list[str]:
    members = relation.findall("member")
    return [each.attrib["ref"] for each in members if each.get("role") in roles]


def _by_id(root: ElementTree.Element, kind: str) -> dict[str, ElementTree.Element]:
    found: dict[str, ElementTree.Element] = {}
    # JOSM keeps what was deleted in the file.
    for each in (e for e in root.findall(kind) if e.get("action") != "delete"):
        if found.setdefault(each.attrib["id"], each) is not each:
            raise ValueError(f"two {kind}s have the id {each.get('id')!r}")
    return found


def _takes_cars(tags: dict[str, str]) -> bool:
    """Once a lanelet names any participant, only those named may use it."""
    if named := {key: value for key, value in tags.items() if key.startswith("participant:")}:
        return any(key.startswith("participant:vehicle") and named[key] in _YES for key in named)
    return tags.get("subtype") not in _NOT_FOR_CARS


class _Reader:
    def __init__(self, root: ElementTree.Element, projector: Path) -> None:
        if root.tag != "osm":
            raise ValueError(f"it starts with <{root.tag}>, not <osm>")
        nodes, ways, relations = (_by_id(root, kind) for kind in ("node", "way", "relation"))
        points_m = _positions(list(nodes.values()), projector)
        index = {name: number for number, name in enumerate(nodes)}
        self._ways, self._relations = ways, relations
        self._lines = {
            name: points_m[[index[each.attrib["ref"]] for each in way.findall("nd")]]
            for name, way in ways.items()
        }

    def read(self) -> LaneletMap:
        shapes, roads = list(self._painted()), []
        for relation in self._relations.values():
            tags = _tags(relation)
            surface = _SURFACES.get(tags.get("subtype", "road"))
            if surface and tags.get("type") == "lanelet":
                lanelet = self._lanelet(relation)
                shapes.append((surface, lanelet.outline_m))
                if surface == "road" and _takes_cars(tags):
                    roads.append(lanelet)
                    if tags.get("one_way") in _NO:
                        left_m, right_m = lanelet.right_m[::-1], lanelet.left_m[::-1]
                        roads.append(replace(lanelet, left_m=left_m, right_m=right_m))
            elif surface and "subtype" in tags and tags.get("type") == "multipolygon":
                shapes.append((surface, self._area(relation)))
        return LaneletMap([shape for shape in shapes if len(shape[1]) > 2], roads)

    def _painted(self) -> Iterator[tuple[str, np.ndarray]]:
        for name, way in self._ways.items():
            tags, line = _tags(way), self._lines[name]
            kind = tags.get("type", "")
            # An arrow is its outline, unless it has a width or is the two ends of its centre line.
            outlined = kind == "arrow" and len(line) > 2 and "width" not in tags
            if outlined or tags.get("area") in _YES:
                if surface := _SURFACES.get(kind) or _SURFACES.get(tags.get("subtype", "")):
                    yield surface, line
            elif kind in _LINES and len(line) > 1:
                surface, width_m = _LINES[kind]
                if not 0 <= (width_m := float(tags.get("width", width_m))) <= 10:
                    raise ValueError(f"way {name!r} is {width_m:g} wide; give it in metres")
                outline = ribbon(line[:, :2], width_m)
                heights = np.concatenate([line[:, 2], line[::-1, 2]])[: len(outline)]
                yield surface, np.column_stack([outline, heights])

    def _lanelet(self, relation: ElementTree.Element) -> Lanelet:
        bounds = [_members(relation, role) for role in ("left", "right")]
        if list(map(len, bounds)) != [1, 1]:
            raise ValueError(f"lanelet {relation.get('id')!r} needs one left and one right bound")
        left, right = (self._lines[name] for (name,) in bounds)
        if min(len(left), len(right)) < 2:
            raise ValueError(f"a bound of lanelet {relation.get('id')} has under two points")
        # Neighbours share bounds, so either may be stored backwards.
        ends = [line[[0, -1], :2] for line in (left, right)]
        if np.hypot(*(ends[0] - ends[1]).T).sum() > np.hypot(*(ends[0] - ends[1][::-1]).T).sum():
            right = right[::-1]
        if _area_m2(np.concatenate([left, right[::-1]])) > 0:
            left, right = left[::-1], right[::-1]
        rules = (self._relations[name] for name in _members(relation, "regulatory_element"))
        lights = (rule for rule in rules if _tags(rule).get("subtype") == "traffic_light")
        return Lanelet(left, right, tuple(map(self._signal, lights)))

    def _signal(self, rule: ElementTree.Element) -> Signal:
        stops = [self._lines[name] for name in _members(rule, "ref_line")]
        ids = frozenset([rule.attrib["id"], *_members(rule, "refers", "light_bulbs")])
        return Signal(ids, stops[0] if stops and len(stops[0]) else None)

    def _area(self, relation: ElementTree.Element) -> np.ndarray:
        """One outline: each hole is joined to the outer ring by a cut of no width."""
        outer, inner = (
            list(_rings([self._lines[name] for name in _members(relation, role)]))
            for role in ("outer", "inner")
        )
        if not outer:
            return np.empty((0, 3))
        rings = [ring if _area_m2(ring) > 0 else ring[::-1] for ring in outer]
        rings += [ring if _area_m2(ring) < 0 else ring[::-1] for ring in inner]
        return np.concatenate([part for ring in rings for part in (ring, ring[:1], rings[0][:1])])


def _positions(nodes: list[ElementTree.Element], projector: Path) -> np.ndarray:
    tags = [_tags(node) for node in nodes]
    if all("local_x" in each for each in tags):
        xy_m = np.array([(float(each["local_x"]), float(each["local_y"])) for each in tags])
    else:
        degrees = np.array([(float(n.attrib["lat"]), float(n.attrib["lon"])) for n in nodes])
        if not on_earth(degrees):
            raise ValueError("a node's lat and lon are not on Earth")
        xy_m = projected(degrees, projector)
    points_m = np.column_stack([xy_m.reshape(-1, 2), [float(each.get("ele", 0)) for each in tags]])
    if not (np.abs(points_m) < 1e8).all():
        raise ValueError("a node's position is not a finite number of metres")
    return points_m


def _rings(lines: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Join lines end to end, in whatever order and direction they come."""
    lines = [line for line in lines if len(line)]
    while lines:
        ring = lines.pop(0)
        while lines and (ring[0] != ring[-1]).any():
            gaps_m = np.abs(np.array([line[[0, -1]] for line in lines]) - ring[-1]).sum(axis=-1)
            nearest, backwards = divmod(int(gaps_m.argmin()), 2)
            ring = np.concatenate([ring, lines.pop(nearest)[:: -1 if backwards else 1]])
        yield ring


def _area_m2(ring: np.ndarray) -> float:
    """Positive for an anticlockwise ring."""
    x, y = (ring[:, :2] - ring[0, :2]).T
    return float(x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2

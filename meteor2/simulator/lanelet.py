"""The streets as a Lanelet2 map, in the OSM form that Autoware reads."""

import math

import numpy as np

from meteor2.simulator.scenery import LIGHT_BASE_M, LIGHT_SIZE_M
from meteor2.simulator.streets import Stroke
from meteor2.simulator.world import World

ROUTE_LIGHTS = (2, 4)
"""Which of a junction's five lights face the route's driver."""
_FIRST_ID = 1000
"""The lights have the ids below it."""


def light_id(number: int) -> int:
    """The linestring of `World.lights[number]`."""
    return number + 1


def lanelet_map(world: World) -> str:
    osm, streets = _Osm(), world.streets
    for number, light in enumerate(world.lights):
        # A light is its lower edge, from left to right as the driver sees it.
        across = np.array([-math.sin(light["yaw_rad"]), math.cos(light["yaw_rad"])])
        ends = light["xyz_m"][:2] + np.outer((-0.5, 0.5), across) * LIGHT_SIZE_M[1]
        tags = _tags(type="traffic_light", subtype="red_yellow_green", height=LIGHT_SIZE_M[2])
        osm.way(ends, tags, LIGHT_BASE_M, light_id(number))
    for stroke in streets.strokes:
        osm.stroke(stroke)
    rules = {
        junction: osm.relation(
            [("way", osm.stroke(stop_line), "ref_line")]
            + [("way", light_id(5 * junction + n), "refers") for n in ROUTE_LIGHTS],
            _tags(type="regulatory_element", subtype="traffic_light"),
        )
        for junction, stop_line in streets.stop_lines.items()
    }
    for area in streets.areas:
        if area.subtype == "parking":
            osm.way(area.outline_m, _tags(type="parking_lot", area="yes"))
            continue
        members = [("way", osm.stroke(area.left), "left"), ("way", osm.stroke(area.right), "right")]
        if area.junction is not None:
            members.append(("relation", rules[area.junction], "regulatory_element"))
        one_way = "yes" if area.subtype == "road" else "no"
        tags = _tags(type="lanelet", subtype=area.subtype, location="urban", one_way=one_way)
        osm.relation(members, tags + _tags(turn_direction=area.turn))
    return osm.text()


def _tags(**tags: object) -> str:
    return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items() if value)


class _Osm:
    """Every value is a number or a word of ours, so the XML is written as text, which is quick."""

    def __init__(self) -> None:
        self._last_id = _FIRST_ID
        self._node_ids: dict[tuple[int, int, float], int] = {}
        self._stroke_ids: dict[int, int] = {}
        self._ways: list[str] = []
        self._relations: list[str] = []

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def way(self, xy_m: np.ndarray, tags: str, z_m: float = 0.0, way_id: int = 0) -> int:
        """Lanelets follow one another by sharing nodes, so equal points become one node."""
        ids, nodes = self._node_ids, []
        for x, y in xy_m.tolist():
            key = round(x * 1000), round(y * 1000), z_m
            nodes.append(f'<nd ref="{ids.get(key) or ids.setdefault(key, self._new_id())}"/>')
        way_id = way_id or self._new_id()
        self._ways.append(f'<way id="{way_id}">{"".join(nodes)}{tags}</way>')
        return way_id

    def stroke(self, stroke: Stroke) -> int:
        if id(stroke) not in self._stroke_ids:
            tags = _tags(type=stroke.type, subtype=stroke.subtype, width=stroke.width_m)
            self._stroke_ids[id(stroke)] = self.way(stroke.xy_m, tags)
        return self._stroke_ids[id(stroke)]

    def relation(self, members: list[tuple[str, int, str]], tags: str) -> int:
        listed = "".join(f'<member type="{t}" ref="{ref}" role="{r}"/>' for t, ref, r in members)
        self._relations.append(f'<relation id="{self._new_id()}">{listed}{tags}</relation>')
        return self._last_id

    def text(self) -> str:
        nodes = [
            f'<node id="{node}" lat="" lon=""><tag k="local_x" v="{x / 1000}"/>'
            f'<tag k="local_y" v="{y / 1000}"/><tag k="ele" v="{z}"/></node>'
            for (x, y, z), node in self._node_ids.items()
        ]
        head = '<?xml version="1.0" encoding="UTF-8"?>', '<osm generator="meteor2-simulator">'
        return "\n".join([*head, *nodes, *self._ways, *self._relations, "</osm>\n"])

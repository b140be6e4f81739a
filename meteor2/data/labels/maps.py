"""Find the map that a scene was driven on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meteor2.data.labels.lanelet_map import LaneletMap, read_lanelet_map
from meteor2.data.labels.lanes import Lanes, MappedLanes, MaskedLanes
from meteor2.data.labels.projection import PROJECTOR
from meteor2.data.tables import Row, Tables, by_token


@dataclass(frozen=True)
class SceneMap:
    lanes: Lanes
    lanelets: LaneletMap | None
    """None for a nuScenes mask."""


def scene_row(tables: Tables) -> Row:
    return by_token(tables.optional("scene")).get(tables["sample"][0]["scene_token"], {})


def find_map(
    tables: Tables, poses: np.ndarray, path_m: np.ndarray, cache: Path
) -> tuple[SceneMap | None, list[str]]:
    """With notes, given one scene's [n, 3] world x, y and yaw, and the same [n, 3] positions."""
    paths = map_files(tables)
    for path in paths:
        lanelets = read_lanelet_map(path) if path.suffix.lower() == ".osm" else None
        lanes = (
            MappedLanes(lanelets, path_m, tables.simulated)
            if lanelets
            else MaskedLanes(path, cache)
        )
        if tables.simulated or lanes.holds(poses, path_m[:, 2]):
            return SceneMap(lanes, lanelets), []
    return None, [f"the car is not on the roads of {p.name}, which was left out" for p in paths]


def map_files(tables: Tables) -> Sequence[Path]:
    """The maps that may be the scene's: Lanelet2's first, then the masks."""
    paths = dict.fromkeys(tables.root / name for name in map_sources(tables))
    return [path for path in paths if path.suffix.lower() in (".osm", ".png") and path.is_file()]


def map_sources(tables: Tables) -> list[str]:
    """The files, there or not, that its map may come from."""
    rows = tables.optional("map")
    log = scene_row(tables).get("log_token") if tables["sample"] else None
    listed = [row for row in rows if log in row.get("log_tokens", ())] or rows
    names = ["map/lanelet2_map.osm", *(row["filename"] for row in listed if row.get("filename"))]
    # A partial copy of nuScenes may have the masks without their table.
    names += [] if rows else sorted(f"maps/{path.name}" for path in tables.root.glob("maps/*.png"))
    return names + [str(Path(n).with_name(PROJECTOR)) for n in names if n.lower().endswith(".osm")]

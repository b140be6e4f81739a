"""A scene's LiDAR scans, and where each was taken."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meteor2.data.ego_track import EgoTrack, rotations_of
from meteor2.data.labels.lidar import read_points
from meteor2.data.labels.motion import pose_of
from meteor2.data.tables import Row, Tables, by_token


@dataclass(frozen=True)
class Scan:
    row: Row
    """Its `sample_data` record."""
    pose: int
    rotation: np.ndarray
    position_m: np.ndarray
    """With `rotation`, the sensor's on the car."""

    @property
    def origin_m(self) -> np.ndarray:
        """Where its rays began. NaN for a cloud that is stored in the ego frame, as t4dataset's
        joined ones and the simulator's are: no LiDAR sits on the ground."""
        return self.position_m if self.position_m[2] > 0.1 else np.full(3, np.nan)

    def points_m(self, root: Path) -> np.ndarray:
        """[n, 3] in the ego frame of its own pose."""
        return read_points(root, self.row) @ self.rotation.T + self.position_m


def find_scans(
    tables: Tables, ego: EgoTrack, samples: Collection[str]
) -> tuple[dict[str, list[Scan]], bool]:
    """Those of each of these samples, and whether any file is absent."""
    mounts = by_token(tables["calibrated_sensor"])
    known = by_token(tables["sample"])
    listed = [row for row in scan_rows(tables) if known[row["sample_token"]]["token"] in samples]
    present = [row for row in listed if (tables.root / row["filename"]).is_file()]
    own = [mounts[row["calibrated_sensor_token"]] for row in present]
    scans: dict[str, list[Scan]] = {}
    for row, mount, rotation in zip(present, own, rotations_of(own), strict=True):
        pose = pose_of(ego, row, known[row["sample_token"]]["timestamp"] / 1e6)
        scan = Scan(row, pose, rotation, np.array(mount["translation"], float))
        scans.setdefault(row["sample_token"], []).append(scan)
    return scans, len(present) < len(listed)


def scan_rows(tables: Tables) -> list[Row]:
    """The `sample_data` records of the LiDARs' key frames."""
    lidars = {row["token"] for row in tables["sensor"] if row["modality"].lower() == "lidar"}
    mounts = {row["token"] for row in tables["calibrated_sensor"] if row["sensor_token"] in lidars}
    own = (row for row in tables["sample_data"] if row["calibrated_sensor_token"] in mounts)
    return [row for row in own if row["is_key_frame"] and row.get("is_valid", True)]

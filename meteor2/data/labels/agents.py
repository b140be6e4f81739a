"""Boxes, velocities, forecasts and stationary flags, from a scene's tracks."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from meteor2.data.ego_track import MAX_SPEED_MPS, EgoTrack, interpolate, rates, rotations_of, yaw_of
from meteor2.data.labels.categories import Category
from meteor2.data.labels.motion import STANDING_MPS
from meteor2.data.labels.record import Agents
from meteor2.data.labels.sight import visible
from meteor2.data.tables import Row, Tables, by_token
from meteor2.geometry.rig import Rig
from meteor2.spec.errors import InputError
from meteor2.spec.heads import TIMES_S

_REACH_M = 100.0
_SETTLED_M = 0.4
# The lowest level of visibility by its names, and by its token in nuScenes.
_UNSEEN = {"none", "v0-40", "1"}
_STILL = {"parked", "stopped", "standing", "sitting", "sitting_lying_down", "lying_down", "still"}
# t4dataset's converter gives it to those who walk too.
_UPRIGHT = "pedestrian_state.standing"


class Tracks:
    """Annotations in order of instance and time: those with a `label`, by default road users."""

    def __init__(
        self,
        tables: Tables,
        categories: dict[str, Category],
        start_us: int,
        label: Callable[[Category], int | None] = lambda kind: kind.box,
    ) -> None:
        rows = tables.optional("sample_annotation")
        samples, instances = by_token(tables["sample"]), by_token(rows and tables["instance"])
        kinds = {
            token: categories[instances[token]["category_token"]]
            for token in {row["instance_token"] for row in rows}
        }
        self.categories = set(kinds.values())
        labels = {token: label(kind) for token, kind in kinds.items()}
        rows = [row for row in rows if labels[row["instance_token"]] is not None]
        rows.sort(key=lambda r: (r["instance_token"], samples[r["sample_token"]]["timestamp"]))
        for row, after in pairwise(rows):
            if all(row[key] == after[key] for key in ("instance_token", "sample_token")):
                raise InputError(
                    f"annotations {row['token']!r} and {after['token']!r} put one instance in a "
                    "sample twice"
                )
        self._by_sample: dict[str, list[int]] = {token: [] for token in samples}
        for number, row in enumerate(rows):
            self._by_sample[row["sample_token"]].append(number)
        self._times_s = np.array([samples[r["sample_token"]]["timestamp"] for r in rows]) - start_us
        self._times_s = self._times_s / 1e6
        self._label = np.array([labels[row["instance_token"]] for row in rows], np.int64)
        self._centre_m, self._size_m = (
            np.array([row[field] for row in rows], float).reshape(-1, 3)
            for field in ("translation", "size")
        )
        self._size_m, self._heading = self._size_m[:, [1, 0, 2]], rotations_of(rows)[:, :, 0]
        levels = {row["token"]: row["level"] for row in tables.optional("visibility")}
        marks = (row.get("visibility_token") or "" for row in rows)
        self._unseen = np.array([str(levels.get(m, m)).lower() in _UNSEEN for m in marks], bool)

        # One time line for all tracks, with a gap between one and the next.
        _, self._track = np.unique([row["instance_token"] for row in rows], return_inverse=True)
        self._line_s = self._times_s + self._track * (np.ptp(self._times_s) + 100 if rows else 0)
        self._velocity_mps = self._velocities(rows)
        speed_mps = np.hypot(*self._velocity_mps[:, :2].T)
        self._stationary = np.where(speed_mps < STANDING_MPS, 1.0, 0.0)
        names = {row["token"]: row["name"] for row in tables.optional("attribute")}
        if not tables.simulated:
            names = {token: name for token, name in names.items() if name != _UPRIGHT}
        for number in np.flatnonzero(np.isnan(speed_mps)).tolist():
            tokens = rows[number].get("attribute_tokens") or ()
            said = {names.get(token, "").rpartition(".")[2].lower() for token in tokens}
            self._stationary[number] = 1 if said & _STILL else 0 if "moving" in said else np.nan

    def _velocities(self, rows: list[Row]) -> np.ndarray:
        """From the tracks; or the annotations' own, which are finer, if they tell the same story.

        Some converters leave zeros there, or write them in the box's own frame.
        """
        if not rows:
            return np.empty((0, 3))
        found = rates(self._line_s, self._centre_m, self._line_s, 0.1)
        # Nothing on a road is so fast: the track has changed to another object.
        found[np.hypot(*found[:, :2].T) > MAX_SPEED_MPS] = np.nan
        stated = np.array([row.get("velocity") or [np.nan] * 3 for row in rows], float)
        fast = (np.hypot(*found[:, :2].T) > 2) & np.isfinite(stated[:, 0])
        error = np.hypot(*(stated - found)[fast, :2].T) / np.hypot(*found[fast, :2].T)
        trusted = fast.any() and np.percentile(error, 75) < 0.2
        return np.where((np.abs(stated) < MAX_SPEED_MPS) & trusted, stated, found)

    def _near(self, sample: str, ego: EgoTrack, pose: int) -> np.ndarray:
        rows = np.array(self._by_sample[sample], int)
        return rows[np.hypot(*(self._centre_m[rows] - ego.position_m[pose])[:, :2].T) < _REACH_M]

    def settled(self, sample: str, ego: EgoTrack, pose: int) -> np.ndarray:
        """Which of `agents` are annotated more than once, and always in one place."""
        starts = np.flatnonzero(np.diff(self._track, prepend=-1))
        low, high = (f.reduceat(self._centre_m[:, :2], starts) for f in (np.minimum, np.maximum))
        settled = (np.hypot(*(high - low).T) < _SETTLED_M) & (np.bincount(self._track) > 1)
        return settled[self._track[self._near(sample, ego, pose)]]

    def agents(self, sample: str, ego: EgoTrack, pose: int, rig: Rig) -> Agents:
        """A sample's boxes, moved to the moment of one of the car's poses."""
        rows = self._near(sample, ego, pose)
        late_s = ego.times_s[pose] - self._times_s[rows, None]
        moved_m = np.nan_to_num(self._velocity_mps[rows]) * late_s
        centre_m = ego.to_ego(pose, self._centre_m[rows] + moved_m)
        future_m = np.empty((0, len(TIMES_S), 3))
        if len(rows):
            at_s = self._line_s[rows, None] + TIMES_S
            future_m = interpolate(self._line_s, self._centre_m, at_s) + moved_m[:, None]
        yaw_rad = yaw_of((self._heading[rows] @ ego.rotation[pose])[..., None])
        return Agents(
            self._label[rows],
            centre_m[:, :2].astype(np.float32),
            self._size_m[rows].astype(np.float32),
            yaw_rad.astype(np.float32),
            (self._velocity_mps[rows] @ ego.rotation[pose])[:, :2].astype(np.float32),
            self._stationary[rows].astype(np.float32),
            ego.to_ego(pose, future_m)[..., :2].astype(np.float32),
            visible(rig, centre_m, self._size_m[rows], yaw_rad) & ~self._unseen[rows],
            (centre_m[:, 2] - self._size_m[rows, 2] / 2).astype(np.float32),
        )

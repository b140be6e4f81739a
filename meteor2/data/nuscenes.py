"""Recordings in nuScenes layout, which t4dataset shares. Partial copies are welcome."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from meteor2.data.calibration.parts import numbers, pinhole
from meteor2.data.ego_track import ego_tracks, is_unit
from meteor2.data.nuscenes_inputs import RecordedInputs
from meteor2.data.tables import Row, Tables, by_token, grouped, read_table, table_errors
from meteor2.geometry.camera import Camera, rigid
from meteor2.geometry.rig import Rig
from meteor2.runtime.frames import Frame, Recording, read_image
from meteor2.spec.errors import InputError

_CAMERA_FIELDS = ("translation", "rotation", "camera_intrinsic", "camera_distortion")


def camera_from_row(name: str, row: Row, width: int, height: int, fisheye: bool = False) -> Camera:
    """A `calibrated_sensor` record, which is sensor to ego with a w, x, y, z quaternion."""
    # Every scene repeats its vehicle's calibration, and checking a camera takes a millisecond.
    fields = {key: row[key] for key in _CAMERA_FIELDS if key in row}
    return _camera(name, json.dumps(fields), width, height, fisheye)


@lru_cache(maxsize=256)
def _camera(name: str, fields: str, width: int, height: int, fisheye: bool) -> Camera:
    row = json.loads(fields)
    if not is_unit(row["rotation"]):
        raise InputError(f"camera '{name}': the rotation {row['rotation']} is no unit quaternion")
    rotation = Rotation.from_quat(row["rotation"], scalar_first=True)
    pose = rigid(rotation.as_matrix(), row["translation"])
    label = f"camera '{name}': camera_intrinsic"
    fx, fy, cx, cy = pinhole(numbers(row["camera_intrinsic"], label, 9), label)
    distortion = row.get("camera_distortion") or ()
    distortion = tuple(distortion) if len(distortion) == 4 or any(distortion) else ()
    lens = "rational_polynomial" if len(distortion) > 5 else "plumb_bob"
    lens = "equidistant" if fisheye else lens if distortion else "pinhole"
    intrinsics = {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "lens": lens, "distortion": distortion}
    return Camera.from_pose(name, pose, width=width, height=height, **intrinsics)


@dataclass(frozen=True)
class KeyFrame:
    token: str
    time_s: float
    shots: dict[str, Row]
    """Each camera's `sample_data` record."""
    speed_mps: float | None


class NuScenesRecording(Recording):
    """The key frames that have an image from every camera asked for (by default, all)."""

    def __init__(self, tables: Path | Tables, cameras: Sequence[str] | None = None) -> None:
        tables = tables if isinstance(tables, Tables) else Tables(tables)
        self._folder = folder = tables.folder
        self._like: Rig | None = None
        self._rigs: dict[tuple, Rig] = {}
        self._inputs: RecordedInputs | None = None
        with table_errors(folder):
            self._calibrations = by_token(tables["calibrated_sensor"])
            self._simulated = tables.simulated
            shots = self._shots_by_camera(tables)
            channels = {name.lower(): name for name in shots}
            super().__init__(tables.root, cameras or list(shots))
            missing = [name for name in self.cameras if name.lower() not in channels]
            if missing or not shots:
                raise InputError(
                    f"{folder}: has no images of {', '.join(missing) or 'any camera'}; "
                    f"its cameras are: {', '.join(shots) or 'none'}"
                )
            self.tracks = ego_tracks(tables)
            self.key_frames = self._index(
                tables, {name: shots[channels[name.lower()]] for name in self.cameras}
            )
            self._keep([self.has_images(each) for each in self.key_frames], "lack an image file")
        if not self.key_frames:
            raise InputError(f"{folder}: no key frame has all of {', '.join(self.cameras)}")

    @staticmethod
    def cameras_in(tables: Path) -> list[str]:
        with table_errors(tables):
            sensors = read_table(tables, "sensor")
            return [row["channel"] for row in sensors if row["modality"].lower() == "camera"]

    def __len__(self) -> int:
        return len(self.key_frames)

    def has_images(self, frame: KeyFrame) -> bool:
        return all((self.path / shot["filename"]).is_file() for shot in frame.shots.values())

    def frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        for index in indices:
            frame, rig = self.key_frames[index], None
            images = {n: read_image(self.path / s["filename"]) for n, s in frame.shots.items()}
            # A calibration that cannot be read was refused, or overruled, on opening.
            with suppress(InputError):
                rig = self._rig_of(frame)
            inputs = self._inputs.fields(frame.token) if self._inputs else {}
            yield Frame(images, frame.speed_mps, frame.token, frame.time_s, rig, **inputs)
        if self._inputs:
            self._inputs.release()

    def want(self, inputs: Collection[str]) -> set[str]:
        self._inputs = None
        if not inputs:
            return set()
        # As for the labels, the ego frame is that of the front camera's image.
        front = self.cameras[0]
        with suppress(InputError):
            front = self._rig_of(self.key_frames[0]).front.name
        poses = {each.token: each.shots[front]["ego_pose_token"] for each in self.key_frames}
        self._inputs = RecordedInputs(self._folder, self.tracks, poses, inputs, self.notes)
        return self._inputs.present

    def rigs(self, like: Rig | None = None) -> list[Rig]:
        return list(dict.fromkeys(self._rig_of_each_frame(like)))

    def keep_rig(self, rig: Rig) -> None:
        rigs = self._rig_of_each_frame(rig)
        fitting = {each for each in set(rigs) if not rig.differences(each)}
        self._keep([each in fitting for each in rigs], "are from another calibration")

    def _keep(self, wanted: list[bool], reason: str) -> None:
        if any(wanted) and not all(wanted):
            self.notes.append(f"{wanted.count(False)} key frames {reason}, and were left out")
            self.key_frames = list(compress(self.key_frames, wanted))

    def _rig_of_each_frame(self, like: Rig | None) -> list[Rig]:
        if like != self._like:
            self._like, self._rigs = like, {}
        return [self._rig_of(frame) for frame in self.key_frames]

    def _rig_of(self, frame: KeyFrame) -> Rig:
        with table_errors(self._folder):
            key = tuple(
                (name, shot["calibrated_sensor_token"], shot["width"], shot["height"])
                for name, shot in frame.shots.items()
            )
            if key not in self._rigs:
                self._rigs[key] = Rig(tuple(self._camera(*each) for each in key))
        return self._rigs[key]

    def _camera(self, name: str, token: str, width: int, height: int) -> Camera:
        row = self._calibrations[token]
        distortion = row.get("camera_distortion") or ()
        # The simulator gives four coefficients to fisheyes alone.
        if len(distortion) != 4 or self._simulated:
            return camera_from_row(name, row, width, height, len(distortion) == 4)
        # Zeros settle nothing: they are a pinhole in one model, and an ideal fisheye in the other.
        if self._like is None:
            raise InputError(
                f"{self._folder}: the four distortion coefficients of '{name}' fit two lens "
                "models; make a rig file with `meteor2 rig import` and its --lens"
            )
        fisheye = self._like[name].lens == "equidistant"
        return camera_from_row(name, row, width, height, fisheye)

    def _shots_by_camera(self, tables: Tables) -> dict[str, list[Row]]:
        sensors = by_token(tables["sensor"])
        shots = defaultdict(list)
        for row in tables["sample_data"]:
            sensor = sensors[self._calibrations[row["calibrated_sensor_token"]]["sensor_token"]]
            if sensor["modality"].lower() == "camera" and row.get("is_valid", True):
                shots[sensor["channel"]].append(row)
        return dict(sorted(shots.items()))

    def _index(self, tables: Tables, shots: dict[str, list[Row]]) -> list[KeyFrame]:
        samples = by_token(tables["sample"])
        keyed: dict[str, dict[str, Row]] = defaultdict(dict)
        for name, rows in shots.items():
            for row in (row for row in rows if row["is_key_frame"]):
                if keyed[row["sample_token"]].setdefault(name, row) is not row:
                    raise InputError(
                        f"{self._folder}: sample {row['sample_token']!r} has two key frames of "
                        f"{name}; is_key_frame must be false for all but one"
                    )
        ordered = sorted((samples[token] for token in keyed), key=lambda row: row["timestamp"])
        # Two vehicles' scenes may overlap in time.
        found = [
            KeyFrame(row["token"], row["timestamp"] / 1e6, own, self._speed(row, own))
            for scene in grouped(ordered, "scene_token").values()
            for row in scene
            if len(own := keyed[row["token"]]) == len(shots)
        ]
        if lacking := len(samples) - len(found):
            self.notes.append(f"{lacking} samples lack a camera's key frame, and were left out")
        if jumps := sum(bool(track.jumps) for track in self.tracks.values()):
            self.notes.append(f"the poses jump in {jumps} scenes; frames there have no speed")
        return found

    def _speed(self, sample: Row, shots: dict[str, Row]) -> float | None:
        """When the first camera took its image."""
        track = self.tracks.get(sample["scene_token"])
        pose = shots[self.cameras[0]]["ego_pose_token"]
        if track is None or pose not in track.index or not track.is_steady(track.index[pose]):
            return None
        speed_mps = float(track.speeds_mps[track.index[pose]])
        return speed_mps if np.isfinite(speed_mps) else None

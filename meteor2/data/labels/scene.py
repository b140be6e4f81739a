"""Label one scene, and write it to the cache."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from meteor2.data.labels import store
from meteor2.data.labels.agents import Tracks
from meteor2.data.labels.categories import category_named
from meteor2.data.labels.extras import SceneExtras
from meteor2.data.labels.images import ImageAnnotations
from meteor2.data.labels.inputs import SceneInputs
from meteor2.data.labels.lanes import Lanes
from meteor2.data.labels.lidar import range_map, seen_points
from meteor2.data.labels.lights import Lights
from meteor2.data.labels.maps import find_map, scene_row
from meteor2.data.labels.motion import check_samples, check_track, motion_at, pose_of
from meteor2.data.labels.raster import lane_grid
from meteor2.data.labels.record import CameraLabels, Labels
from meteor2.data.labels.scans import Scan, find_scans
from meteor2.data.labels.surveyed import SurveyedLanes
from meteor2.data.nuscenes import KeyFrame, NuScenesRecording
from meteor2.data.tables import Tables, table_errors
from meteor2.geometry.camera import Camera
from meteor2.geometry.rig import Rig
from meteor2.runtime.frames import read_image
from meteor2.runtime.perception import Raster
from meteor2.spec.errors import InputError


@dataclass(frozen=True)
class Request:
    cameras: tuple[str, ...] | None
    like: Rig | None
    """Settles the lens model where a recording's coefficients fit two."""
    cache: Path
    extras: frozenset[str] = frozenset()
    """Those of `extras.STORED` to make."""


def label_scene(tables: Tables, request: Request, file: Path, alone: bool) -> dict[str, Any]:
    """Returns the scene's description. One of several may have no frames, in a partial copy."""
    with table_errors(tables.folder):
        if not tables["sample"]:
            raise InputError(f"{tables.folder}: sample.json is empty")
        records: list[bytes] = []
        recording = None
        if alone or tables["sample_data"]:
            recording = NuScenesRecording(tables, request.cameras)
        if recording is None or not (alone or recording.has_images(recording.key_frames[0])):
            summary: dict[str, Any] = {"frames": 0, "notes": ["has no images, and was left out"]}
        else:
            try:
                scene = _Scene(tables, recording, request)
                records, summary = scene.records(), scene.summary()
            except InputError as error:
                if str(error).startswith((str(tables.folder), str(recording.path))):
                    raise
                raise InputError(f"{tables.folder}: scene {_name(tables)}: {error}") from error
        summary["name"] = _name(tables)
    store.write_records(file, [*records, json.dumps(summary).encode()])
    return summary


def _name(tables: Tables) -> str:
    return str(scene_row(tables).get("name") or tables.root.name)


class _Scene:
    def __init__(self, tables: Tables, recording: NuScenesRecording, request: Request) -> None:
        self._tables, self._root, self._frames = tables, recording.path, recording.key_frames
        self._notes, self._tasks = list(recording.notes), set[str]()
        self._rig, *others = recording.rigs(request.like)
        if differences := [each for other in others for each in self._rig.differences(other)]:
            raise InputError(f"its calibration changes on the way: {differences[0]}")
        self._simulated = tables.simulated

        check_samples(tables["sample"])
        if not tables["ego_pose"] or not recording.tracks:
            raise InputError("it has no ego poses near the time of its samples")
        (self._ego,) = recording.tracks.values()
        check_track(self._ego)
        front = self._rig.front.name
        self._poses = [pose_of(self._ego, each.shots[front], each.time_s) for each in self._frames]
        self._motion = motion_at(self._ego, self._poses, tables.optional("vehicle_state"))

        annotated = any(map(tables.optional, ("sample_annotation", "object_ann", "surface_ann")))
        listed = tables["category"] if annotated else []
        kinds = {row["token"]: category_named(row["name"]) for row in listed}
        self._tracks = None
        if self._simulated or tables.optional("sample_annotation"):
            self._tracks = Tracks(tables, kinds, self._ego.start_us)
        self._images = ImageAnnotations(tables, kinds, self._simulated)
        if self._images.misfits:
            self._notes.append("2D annotations made on images of another size were left out")
        used = self._images.categories | (self._tracks.categories if self._tracks else set())
        if unknown := sorted(kind.name for kind in used if not kind.known):
            self._notes.append(f"these categories have no class: {', '.join(unknown)}")
        self._scans, absent = find_scans(tables, self._ego, {each.token for each in self._frames})
        self._notes += ["some LiDAR files are absent, so their frames have no depth"] * absent
        path_m = self._ego.position_m[self._poses]
        chart, notes = find_map(tables, self._motion.pose, path_m, request.cache)
        self._notes += notes
        self._lanes = chart.lanes if chart else self._surveyed_lanes()
        self._lights = None
        if chart and chart.lanelets and self._images.has_lights:
            self._lights = Lights(chart.lanelets.roads)
        self._extras = None
        if wanted := request.extras:
            inputs = SceneInputs(
                self._ego, self._scans, chart if "route" in wanted else None,
                tables.optional("vehicle_state"),
            )  # fmt: skip
            tracked = kinds if self._tracks else None
            self._extras = SceneExtras(wanted, tables, self._ego, self._rig, tracked, inputs)

    def records(self) -> list[bytes]:
        records = []
        for number, frame in enumerate(self._frames):
            images = {name: self._checked_image(frame, name) for name in frame.shots}
            clouds, poses = self._clouds(frame), self._camera_poses(frame)
            labels = self._labels(number, frame, _joined(clouds), poses)
            self._tasks |= labels.tasks
            kept = {"name": frame.token, "time_s": frame.time_s, "speed_mps": frame.speed_mps}
            records.append(store.encode(labels, kept | {"images": images}))
            if self._extras:
                self._extras.observe(frame.token, self._poses[number], labels, clouds, poses)
        if self._extras:
            records += map(self._extras.record, (each.token for each in self._frames), self._poses)
        return records

    def summary(self) -> dict[str, Any]:
        # Tokens alone would not do: some converters number them from zero in every recording.
        first = min(self._tables["sample"], key=lambda row: row["timestamp"])
        marks = (first["scene_token"], first["token"], first["timestamp"])
        return {
            "identity": store.digest(marks),
            "frames": len(self._frames),
            "rig": json.dumps(self._rig.to_list()),
            "simulated": self._simulated,
            "tasks": sorted(self._tasks),
            "extras": sorted(self._extras.found if self._extras else ()),
            "notes": self._notes,
        }

    def _labels(
        self, number: int, frame: KeyFrame, points_m: np.ndarray | None, poses: dict[str, int]
    ) -> Labels:
        ego, pose, motion = self._ego, self._poses[number], self._motion
        cameras = {}
        for camera in self._rig.cameras:
            shot, own = frame.shots[camera.name], poses[camera.name]
            boxes = self._images.boxes(shot)
            cameras[camera.name] = CameraLabels(
                None if points_m is None else range_map(camera, ego.to_ego(own, points_m)),
                self._images.classed(shot, camera),
                boxes,
                None if boxes is None else self._images.box_classes,
            )
        lanes, light, grid = None, None, lane_grid(self._rig)
        if self._lanes:
            values = self._lanes.draw(motion.pose[number], ego.position_m[pose, 2], grid)
            lanes = Raster(grid, values)
        if self._lights:
            lit = [each for shot in frame.shots.values() for each in self._images.lit(shot)]
            light = self._lights.state(motion.pose[number], lit)
        return Labels(
            time_s=ego.start_us / 1e6 + float(ego.times_s[pose]),
            pose=motion.pose[number],
            speed_mps=np.nan if frame.speed_mps is None else frame.speed_mps,
            path_m=motion.path_m[number].astype(np.float32),
            command=int(motion.command[number]),
            steering_rad=float(motion.steering_rad[number]),
            acceleration_mps2=float(motion.acceleration_mps2[number]),
            brake=float(motion.brake[number]),
            light=light,
            agents=self._tracks.agents(frame.token, ego, pose, self._rig) if self._tracks else None,
            lanes=lanes,
            cameras=cameras,
            lanes_may_be=self._lanes.may_be if self._lanes else None,
        )

    def _camera_poses(self, frame: KeyFrame) -> dict[str, int]:
        return {name: pose_of(self._ego, shot, frame.time_s) for name, shot in frame.shots.items()}

    def _checked_image(self, frame: KeyFrame, name: str) -> list:
        """The file's name and fingerprint. While that holds, it need not be checked again."""
        path, camera = self._root / frame.shots[name]["filename"], self._rig[name]
        fingerprint = store.fingerprint(path)
        check_size(path, read_image(path), camera)
        return [frame.shots[name]["filename"], fingerprint]

    def _clouds(self, frame: KeyFrame) -> list[tuple[Scan, np.ndarray]]:
        """Each scan, with its points in the world."""
        scans = self._scans.get(frame.token, ())
        return [(each, self._ego.to_world(each.pose, each.points_m(self._root))) for each in scans]

    def _surveyed_lanes(self) -> Lanes | None:
        if not (self._scans and any(kind.lane for kind in self._images.categories)):
            return None
        lanes = SurveyedLanes(self._sightings())
        return lanes if lanes.has_road else None

    def _sightings(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for frame in self._frames:
            world_m, poses = _joined(self._clouds(frame)), self._camera_poses(frame)
            for camera in self._rig.cameras:
                shot = frame.shots[camera.name]
                classed = self._images.classed(shot, camera, "lane")
                if world_m is not None and classed is not None:
                    ego_m = self._ego.to_ego(poses[camera.name], world_m)
                    index, cell, _ = seen_points(camera, ego_m)
                    yield world_m[index], ego_m[index], classed.ravel()[cell]


def _joined(clouds: list[tuple[Scan, np.ndarray]]) -> np.ndarray | None:
    return np.concatenate([points_m for _, points_m in clouds]) if clouds else None


def check_size(path: Path, image: np.ndarray, camera: Camera) -> None:
    if image.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"{path}: is {image.shape[1]} x {image.shape[0]}, but the tables say {camera.width} x "
            f"{camera.height}; scale the calibration with the images"
        )

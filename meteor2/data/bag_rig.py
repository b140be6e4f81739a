"""The rig that a ROS 2 bag carries, in camera_info and /tf_static."""

from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from meteor2.data.bag_file import BagFile, Message
from meteor2.data.calibration import autoware, lenses, mounting, ros
from meteor2.data.calibration.frames import Frames, Placement
from meteor2.data.calibration.options import Options
from meteor2.data.calibration.parts import Intrinsics, Link
from meteor2.data.ego_track import is_unit
from meteor2.geometry.camera import BODY_FROM_OPTICAL, Camera, rigid
from meteor2.spec.errors import InputError

_TRANSFORMS = "tf2_msgs/msg/TFMessage"


class BagCalibration:
    def __init__(self, bag: BagFile) -> None:
        self._bag = bag

    @cached_property
    def frames(self) -> Frames:
        """Those that static transforms join to base_footprint or base_link are placed."""
        bag, links = self._bag, {}
        topics = [t for t, kind in bag.types.items() if kind == _TRANSFORMS and "static" in t]
        # Every publisher sends its own, and the last word on a frame stands.
        for message in bag.messages(topics):
            for each in bag.parsed(message).transforms:
                parent, child = each.header.frame_id.lstrip("/"), each.child_frame_id.lstrip("/")
                links[child] = Link(parent, child, _pose(each.transform, child), bag.path)
        return mounting.place(list(links.values()), [], {}, None)

    def camera(
        self, name: str, rectified: bool, info: Message | None, like: Camera | None
    ) -> tuple[Camera, str | None]:
        """The camera, and what the bag lacks of it. `like` fills that in."""
        message = self._bag.parsed(info) if info else None
        if message is None or not message.k.any():
            return self._filled(name, like, "no calibrated camera_info")
        intrinsics, frame = self._intrinsics(name, message, rectified), message.header.frame_id
        lack = f"no /tf_static from base_link to '{frame}'"
        # A stereo pair's second camera may name the first one's frame, with the baseline in P.
        if message.p[[3, 7]].any() and self._frames_named.count(frame) > 1:
            lack = f"only the other stereo camera's frame '{frame}'"
        elif placement := self._placement(frame.lstrip("/")):
            return mounting.mount(intrinsics, placement, allow_unusual=True), None
        like, lack = self._filled(name, like, lack)
        unturned = replace(intrinsics, image_from_optical=tuple(np.eye(3).flat))
        return mounting.mount(unturned, Placement(frame, like.ego_from_camera), True), lack

    @cached_property
    def _frames_named(self) -> list[str]:
        infos = (self._bag.first(each.info or "") for each in self._bag.cameras.values())
        return [self._bag.parsed(info).header.frame_id for info in infos if info]

    def _filled(self, name: str, like: Camera | None, lack: str) -> tuple[Camera, str]:
        if like is None:
            raise InputError(
                f"{self._bag.path}: has {lack} for camera '{name}', so it carries no rig; make a "
                "rig file with `meteor2 rig import`"
            )
        return like, lack

    def _intrinsics(self, name: str, message: Any, rectified: bool) -> Intrinsics:
        fields = {key: getattr(message, key).tolist() for key in "dkrp"}
        for key in ("width", "height", "binning_x", "binning_y", "distortion_model"):
            fields[key] = getattr(message, key)
        fields |= {"camera_name": name, "roi": asdict(message.roi)}
        if not (message.distortion_model or message.d.any()):
            fields |= {"distortion_model": "pinhole", "d": []}
        (found,) = ros.read(fields, self._bag.path, rectified).intrinsics
        complete, needs = lenses.complete({name: replace(found, name=name)}, Options())
        if needs:
            raise InputError(
                f"{self._bag.path}: the camera_info of '{name}' names no distortion model, and its "
                "coefficients fit two; make a rig file with `meteor2 rig import` and its --lens"
            )
        return complete[0]

    def _placement(self, frame: str) -> Placement | None:
        """Some vehicles publish only a camera's x-forward frame, and imply the optical one."""
        if placement := self.frames.placement(frame):
            return placement
        body = self.frames.placement(f"{autoware.camera_of(frame)}/camera_link")
        return body and Placement(frame, body.pose() @ rigid(BODY_FROM_OPTICAL))


def _pose(transform: Any, frame: str) -> np.ndarray:
    turn, at = transform.rotation, transform.translation
    quaternion = [turn.x, turn.y, turn.z, turn.w]
    if not is_unit(quaternion):
        raise InputError(f"/tf_static: the rotation of '{frame}' is no unit quaternion")
    if not (np.abs((at.x, at.y, at.z)) < 1e8).all():
        raise InputError(f"/tf_static: the translation of '{frame}' is no finite number of metres")
    return rigid(Rotation.from_quat(quaternion).as_matrix(), (at.x, at.y, at.z))

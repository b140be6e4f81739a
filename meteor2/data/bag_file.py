"""A ROS 2 bag's messages, from MCAP or SQLite, and which of its topics are cameras."""

import heapq
import re
import struct
import weakref
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from meteor2.data.calibration.parts import camera_name
from meteor2.spec.errors import InputError

RAW, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
VELOCITY_REPORTS = tuple(
    f"{package}_vehicle_msgs/msg/VelocityReport" for package in ("autoware", "autoware_auto")
)
_VELOCITY_REPORT = """std_msgs/Header header
float32 longitudinal_velocity
float32 lateral_velocity
float32 heading_rate"""
_INFO = "sensor_msgs/msg/CameraInfo"
_STORAGE = re.compile(r"^[^.].*\.(mcap|db3)(\.zstd)?$", re.IGNORECASE)
_STREAMS = {"color", "rgb"}

Message = tuple[str, int, bytes]
"""A topic, when the message was logged in nanoseconds, and its bytes."""


@cache
def message_types() -> Any:
    """Bags from before Iron hold no definitions, and those that we read have not changed since."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = get_typestore(Stores.ROS2_HUMBLE)
    for name in VELOCITY_REPORTS:
        types.register(get_types_from_msg(_VELOCITY_REPORT, name))
    return types


def stamp_of(message: Message) -> int:
    """The stamp in its header, read without the rest; or, where that is zero, the log's."""
    topic, logged_ns, data = message
    if len(data) < 12:
        raise InputError(f"a message on {topic} is cut short")
    seconds, nanoseconds = struct.unpack_from("<iI" if data[1] else ">iI", data, 4)
    return seconds * 10**9 + nanoseconds or logged_ns


@dataclass(frozen=True)
class CameraTopics:
    images: str
    info: str | None
    rectified: bool


class BagFile:
    """A bag's folder, or the storage files of one. It is open for as long as it is referenced."""

    def __init__(self, path: Path, parts: list[Path]) -> None:
        # Other recordings need not wait for it.
        from rosbags.rosbag2 import Reader

        self.path, self._stack = path, ExitStack()
        weakref.finalize(self, self._stack.close)
        with self._errors():
            self._readers = [self._stack.enter_context(Reader(part)) for part in parts]
        self.types = {
            each.topic: each.msgtype
            for reader in self._readers
            for each in reader.connections
            if each.msgcount
        }
        """By topic."""
        self.cameras = _cameras(self.types)

    def messages(
        self, topics: Collection[str], start_ns: int | None = None
    ) -> Generator[Message, None, None]:
        """In the order of the log."""
        with self._errors():
            streams = [
                reader.messages(connections, start_ns)
                for reader in self._readers
                if (connections := [each for each in reader.connections if each.topic in topics])
            ]
            for connection, logged_ns, data in heapq.merge(*streams, key=lambda each: each[1]):
                yield connection.topic, logged_ns, data

    def first(self, topic: str) -> Message | None:
        with closing(self.messages([topic])) as messages:
            return next(messages, None)

    def parsed(self, message: Message) -> Any:
        with self._errors():
            return message_types().deserialize_cdr(message[2], self.types[message[0]])

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        # Damage comes out of SQLite, the decompressors and the parsers, each as its own kind.
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(
                f"{self.path}: the bag cannot be read ({cause}); if its recording was cut off, "
                "try `ros2 bag reindex` or `mcap recover`"
            ) from error


def find_bag(path: Path) -> BagFile | None:
    """A bag's folder, one of its files, or a folder of files that lost their metadata.yaml."""
    if path.suffix.lower() == ".bag" and path.is_file():
        raise InputError(f"{path}: is a ROS 1 bag; make a ROS 2 bag of it with `rosbags-convert`")
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    parts = [file for file in files if _STORAGE.search(file.name) and file.is_file()]
    if not parts:
        return None
    return BagFile(path, [path] if path.is_dir() and path / "metadata.yaml" in files else parts)


def _cameras(types: dict[str, str]) -> dict[str, CameraTopics]:
    """`/sensing/camera/camera0/image_raw/compressed` is the camera `camera0`."""
    streams = defaultdict(list)
    for topic, kind in types.items():
        if kind in (RAW, COMPRESSED) and "depth" not in topic.lower():
            *above, leaf = topic.removesuffix("/compressed").strip("/").split("/")
            # A topic that is not called an image is called after its camera.
            named = not leaf.lower().startswith(("image", "raw", "rect"))
            marks = set() if named else set(leaf.lower().split("_"))
            rectified = any(mark.startswith("rect") for mark in marks)
            # image_proc's image_mono and image_rect are grey; image_rect_color is not.
            rank = "mono" in marks, rectified, "color" not in marks, kind == COMPRESSED, len(topic)
            streams[tuple(above + [leaf] * named)].append((rank, rectified, topic))
    words = {space: [word for word in space if word not in _STREAMS] for space in streams}
    cameras = {}
    for space, found in sorted(streams.items()):
        own, others = words[space], [words[other] for other in streams if other != space]
        # As many words as tell it from the others: /front/left and /rear/left need two.
        unique = (n for n in range(1, len(own) + 1) if all(own[-n:] != o[-n:] for o in others))
        count = next(unique, None)
        name = camera_name("_".join(own[-count:] if count else space) or "camera", Path())
        _, rectified, topic = min(found)
        info = "/".join(["", *space, "camera_info"])
        cameras[name] = CameraTopics(topic, info if types.get(info) == _INFO else None, rectified)
    return cameras

"""Frames, and the recordings that need no more than OpenCV: image folders and video files."""

import os
import re
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np

from meteor2.geometry.rig import Rig
from meteor2.runtime.perception import Raster
from meteor2.spec.errors import InputError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".tif", ".tiff", ".webp"}
# Many webcams pad a sound picture with a few stray bytes, so under a hundred of those pass.
MAX_IMAGE_BYTES = 256 << 20
_JPEG_DAMAGE = re.compile(r"Corrupt JPEG data: (?!\d{1,2} extraneous)")
_STANDARD_ERROR = threading.Lock()


@dataclass(frozen=True)
class Frame:
    """One moment: an RGB uint8 [rows, columns, 3] image per camera name, at the camera's size."""

    images: dict[str, np.ndarray]
    speed_mps: float | None = None
    name: str = ""
    time_s: float | None = None
    rig: Rig | None = None
    """The calibration that it was taken with. Only with that are rescaled images accepted."""
    points_m: np.ndarray | None = None
    """[n, 3] LiDAR points in the ego frame, for a network with the `lidar` input."""
    road: Raster | None = None
    """For `route`: nonzero on a map's roads."""
    route_m: np.ndarray | None = None
    """For `route`: [n, 2] the middle of the lanes to take, as a line in the ego frame."""
    history_m: np.ndarray | None = None
    """For `history`: [3, 2] where the car was 0.5, 1 and 1.5 s ago, in the ego frame."""


class Recording(ABC):
    """Frames in order of time, with the images of the cameras that it was opened for."""

    def __init__(self, path: Path, cameras: Sequence[str]) -> None:
        self.path, self.cameras = path, tuple(cameras)
        self.notes: list[str] = []
        """What was left out or overruled, for the user."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        """The frames at these rising indices."""

    def __iter__(self) -> Iterator[Frame]:
        return self.frames(range(len(self)))

    def rigs(self, like: Rig | None = None) -> list[Rig]:
        """Each distinct calibration that the recording carries. Bare images carry none.

        `like` settles the lens model where the recording's coefficients fit two.
        """
        return []

    def keep_rig(self, rig: Rig) -> None:
        """Leave out the frames from other calibrations, if any are from this one."""
        return

    def want(self, inputs: Collection[str]) -> set[str]:
        """Put these optional inputs in the frames from now on. Returns those that it has."""
        return set()


def read_image(path: Path) -> np.ndarray:
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise InputError(f"{path}: an image's file may take {MAX_IMAGE_BYTES >> 20} MiB")
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return decode_image(data, str(path))


def decode_image(data: bytes | np.ndarray, name: str) -> np.ndarray:
    """RGB pixels as the sensor stored them: calibration knows nothing of EXIF rotation."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    # Unlike imread, imdecode refuses a JPEG that is cut short, and does not fill it with grey.
    image = None
    with suppress(cv2.error), _decoder_messages() as messages:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None or any(map(_JPEG_DAMAGE.search, messages)):
        raise InputError(f"{name}: the image is corrupt, cut short or too large")
    if image.dtype != np.uint8:
        raise InputError(
            f"{name}: is {image.dtype}; convert it to 8 bits, as the camera's ISP does"
        )
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


@contextmanager
def _decoder_messages() -> Iterator[list[str]]:
    """libjpeg tells of damage inside a file only on standard error, and returns a picture."""
    messages: list[str] = []
    with _STANDARD_ERROR, tempfile.TemporaryFile() as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield messages
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            messages += file.read().decode(errors="replace").splitlines()


class ImageFolder(Recording):
    """One image, a folder of one camera's images, or a folder with a subfolder per camera."""

    def __init__(self, path: Path, cameras: Sequence[str]) -> None:
        super().__init__(path, cameras)
        folders = {p.name.lower(): p for p in path.glob("*") if p.is_dir()}
        loose = [path] if path.is_file() else _images_in(path)
        if loose and len(cameras) == 1 and cameras[0].lower() not in folders:
            self._files = {cameras[0]: loose}
            return
        self._files = {
            name: _images_in(folders[name.lower()]) if name.lower() in folders else []
            for name in cameras
        }
        if missing := [name for name, files in self._files.items() if not files]:
            raise InputError(
                f"{path}: found no nuScenes or t4dataset tables, and no images of "
                f"{', '.join(missing)}; several cameras each need a subfolder of their name"
            )
        if len({len(files) for files in self._files.values()}) > 1:
            counts = ", ".join(f"{name} {len(files)}" for name, files in self._files.items())
            raise InputError(f"{path}: the cameras have unequal numbers of images: {counts}")
        # Cameras may name their files alike or each by its own clock, but a mix is a lost frame.
        stems = [{file.stem for file in files} for files in self._files.values()]
        shared, every = set.intersection(*stems), set.union(*stems)
        if len(stems[0]) / 2 <= len(shared) < len(every):
            raise InputError(f"{path}: not every camera has the frame {min(every - shared)}")

    def __len__(self) -> int:
        return len(self._files[self.cameras[0]])

    def frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        for index in indices:
            images = {camera: read_image(files[index]) for camera, files in self._files.items()}
            yield Frame(images, name=self._files[self.cameras[0]][index].name)


class VideoFile(Recording):
    """One camera's video."""

    def __init__(self, path: Path, cameras: Sequence[str]) -> None:
        super().__init__(path, cameras)
        if len(cameras) != 1:
            raise InputError(f"{path}: a video is one camera, and the rig has {len(cameras)}")
        # A container's own count is an estimate, so count by reading.
        capture = self._open()
        promised = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self._length = sum(1 for _ in iter(capture.grab, False))
        capture.release()
        if not self._length:
            raise InputError(f"{path}: not a video that OpenCV can read")
        if self._length < 0.8 * promised - 1:
            raise InputError(
                f"{path}: cut short, with {self._length} of its {promised:.0f} frames; to use "
                "those, copy them into a new file with ffmpeg"
            )

    def __len__(self) -> int:
        return self._length

    def frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        capture, position = self._open(), 0
        try:
            for index in indices:
                for _ in range(index - position):
                    capture.grab()
                ok, image = capture.read()
                if not ok:
                    raise InputError(f"{self.path}: frame {index} is corrupt")
                position = index + 1
                images = {self.cameras[0]: cv2.cvtColor(image, cv2.COLOR_BGR2RGB)}
                time_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield Frame(images, name=f"{self.path.name}#{index}", time_s=time_s)
        finally:
            capture.release()

    def _open(self) -> cv2.VideoCapture:
        return cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)


def open_images(path: Path, cameras: Sequence[str]) -> Recording:
    """An image, a folder of images or a video file."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageFolder(path, cameras)
    return VideoFile(path, cameras)


def _images_in(folder: Path) -> list[Path]:
    """In the order that people count: 2.jpg before 10.jpg. Hidden files are not frames."""
    files = (p for p in folder.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and p.name[0] != ".")

    def counted(path: Path) -> list[str | Decimal]:
        parts = re.split(r"(\d+(?:\.\d+)?)", path.stem.lower())
        return [Decimal(part) if number % 2 else part for number, part in enumerate(parts)]

    return sorted(files, key=lambda path: (counted(path), path.name))

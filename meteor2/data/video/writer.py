"""The dashboard's pictures, as an H.264 file that browsers play."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import cv2
import numpy as np

from meteor2.data.video.dashboard import HEIGHT, WIDTH, Dashboard
from meteor2.geometry.layout import Layout
from meteor2.runtime.atomic import claimed
from meteor2.runtime.frames import Frame
from meteor2.runtime.guardrail import Vehicle
from meteor2.runtime.perception import Perception
from meteor2.spec.errors import InputError

_DEFAULT_RATE, _MAX_RATE = 10, 60
# OpenCV converts by BT.601, and a player takes an untagged 720p stream for BT.709.
_X264 = {
    "preset": "veryfast",
    "crf": "21",
    "x264-params": "colormatrix=smpte170m:colorprim=bt709:transfer=iec61966-2-1",
}


def check_video_path(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder; --video takes a file, such as {path / 'run.mp4'}")
    if path.suffix.lower() != ".mp4":
        raise InputError(f"{path}: the video is an MP4 file; end its name with .mp4")


class VideoWriter:
    """`with VideoWriter(path, model.layout, model.summary()) as video: video.write(...)`

    The file appears when the block succeeds, and until then grows in a hidden folder, beside it or
    in `scratch`, a folder above it. The next run takes over what a killed one left there. The first
    two frames' `time_s` set its rate; without them it is 10 a second.
    """

    def __init__(
        self,
        path: str | Path,
        layout: Layout,
        summary: Mapping[str, Any],
        vehicle: Vehicle | None = None,
        scratch: Path | None = None,
    ) -> None:
        check_video_path(Path(path))
        self.path = Path(path).resolve()
        self._scratch = scratch.resolve() if scratch else self.path.parent
        self._dashboard = Dashboard(layout, summary, vehicle)
        self._first: tuple[np.ndarray, float | None] | None = None
        self._stream: av.VideoStream | None = None
        self.frames = self._encoded = 0

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._container = self._stack.enter_context(self._file())
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def write(self, frame: Frame, perception: Perception, captions: Sequence[str] = ()) -> None:
        picture = self._dashboard.draw(frame, perception, captions)
        self.frames += 1
        if self._first is None:
            self._first = picture, frame.time_s
            return
        if self._stream is None:
            self._start(frame.time_s)
        self._encode(picture)

    @contextmanager
    def _file(self) -> Iterator[av.container.OutputContainer]:
        work = self._scratch / f".{'.'.join(self.path.relative_to(self._scratch).parts)}.partial"
        partial = work / "video.mp4"
        with claimed(work, self.path):
            try:
                # With its index first, a browser plays it while it loads.
                with av.open(str(partial), "w", options={"movflags": "+faststart"}) as container:
                    yield container
                    if self._first is None:
                        raise InputError(f"{self.path}: there are no frames to show")
                    container.mux((self._stream or self._start(None)).encode())
                with partial.open("rb") as file:
                    os.fsync(file)
                self.path.parent.mkdir(parents=True, exist_ok=True)
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)
                work.rmdir()

    def _start(self, second_s: float | None) -> av.VideoStream:
        assert self._first
        (picture, first_s), rate = self._first, Fraction(_DEFAULT_RATE)
        if first_s is not None and second_s is not None and second_s > first_s:
            rate = Fraction(min(max(1 / (second_s - first_s), 1), _MAX_RATE)).limit_denominator(2)
        stream = self._stream = self._container.add_stream("libx264", rate, _X264)
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        self._encode(picture)
        return stream

    def _encode(self, picture: np.ndarray) -> None:
        assert self._stream
        planes = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")  # type: ignore[arg-type]
        frame.pts, self._encoded = self._encoded, self._encoded + 1
        self._container.mux(self._stream.encode(frame))

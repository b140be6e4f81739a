"""Which face each part of a camera's image shows, through that camera's lens.

Straight edges stay straight only in a pinhole image. So faces are painted on ideal pinhole
tiles, as few as cover the lens, and each of the real image's samples is fetched from its tile.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from meteor2.geometry.camera import Camera, turned

SKY_BANDS = 48
"""Face numbers below this are bands of sky, from the horizon up."""
LAND, OUTSIDE, FIRST_FACE = SKY_BANDS, SKY_BANDS + 1, SKY_BANDS + 2
"""Bare ground; what lies outside the lens's image circle; the first face that is painted."""

_NEAR_M = 0.15
_SHIFT = 4
_WIDEST_TILE = np.tan(np.radians(58.0))
_SIDES = [(0, 0), (90, 0), (-90, 0), (0, 90), (0, -90), (180, 0)]


@dataclass(frozen=True)
class _Tile:
    projection: np.ndarray
    """3 x 3: an offset from the camera, along the ego's axes, to homogeneous tile pixels."""
    top: int
    rows: int
    columns: int


class Canvas:
    """Each pixel has `samples` (across, down). Height in the image tells range, so it gets more."""

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.samples = (2, 4) if camera.width <= 640 else (2, 2)
        self.position_m = np.array(camera.position_m)
        pixels = np.meshgrid(np.arange(camera.width), np.arange(camera.height))
        self.rays = camera.rays(np.stack(pixels, axis=-1).astype(float)).astype(np.float32)
        self.axis = camera.ego_from_camera[:3, 2]
        self.half_angle_rad = float(np.arccos(np.nanmin(self.rays @ self.axis).clip(-1, 1)))
        self._lookup: np.ndarray | None = None
        if camera.lens == "pinhole":
            self._tiles = [self._own_tile()]
        else:
            self._tiles, self._lookup = self._covering_tiles()
        rows = self._tiles[-1].top + self._tiles[-1].rows
        self._backdrop = np.full((rows, max(t.columns for t in self._tiles)), OUTSIDE, np.uint16)
        for tile in self._tiles:
            self._window(self._backdrop, tile)[:] = _backdrop(tile)

    def paint(self, corners_m: np.ndarray) -> np.ndarray:
        """Paint [n, 4, 3] faces in the ego frame, in order. Returns each sample's face number."""
        sheet = self._backdrop.copy()
        offsets_m = (corners_m - self.position_m).reshape(-1, 3)
        for tile in self._tiles:
            window = self._window(sheet, tile)
            for number, outline in _outlines(
                tile, (tile.projection @ offsets_m.T).reshape(3, -1, 4)
            ):
                cv2.fillConvexPoly(window, outline, number, cv2.LINE_8, _SHIFT)
        if self._lookup is None:
            return sheet
        return cv2.remap(sheet, self._lookup, None, cv2.INTER_NEAREST, borderValue=OUTSIDE)

    def averaged(self, samples: np.ndarray) -> np.ndarray:
        """From one colour a sample to one a pixel. OpenCV is quick only at halving."""
        half = cv2.resize(samples, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return half if self.samples[1] == 2 else cv2.addWeighted(half[::2], 0.5, half[1::2], 0.5, 0)

    def middles(self, samples: np.ndarray) -> np.ndarray:
        """One sample from beside the middle of each pixel."""
        across, down = self.samples
        return samples[down // 2 :: down, across // 2 :: across]

    @staticmethod
    def _window(sheet: np.ndarray, tile: _Tile) -> np.ndarray:
        return sheet[tile.top : tile.top + tile.rows, : tile.columns]

    @property
    def _intrinsics(self) -> np.ndarray:
        """The camera's, in samples."""
        camera, (across, down) = self.camera, self.samples
        return np.array(
            [
                [camera.fx * across, 0, (camera.cx + 0.5) * across - 0.5],
                [0, camera.fy * down, (camera.cy + 0.5) * down - 0.5],
                [0, 0, 1],
            ]
        )

    def _own_tile(self) -> _Tile:
        camera, (across, down) = self.camera, self.samples
        projection = self._intrinsics @ camera.ego_from_camera[:3, :3].T
        return _Tile(projection, 0, camera.height * down, camera.width * across)

    def _covering_tiles(self) -> tuple[list[_Tile], np.ndarray]:
        """The faces of a cube around the camera, each cut to what the lens sees of it."""
        camera, (across, down) = self.camera, self.samples
        # A lens bends slowly, so rays between the pixels' own are interpolated.
        u, v = np.meshgrid(np.arange(-1.0, camera.width + 1), np.arange(-1.0, camera.height + 1))
        rays = (camera.rays(np.stack([u, v], -1)) @ camera.ego_from_camera[:3, :3]).astype("f4")
        rays = cv2.resize(rays, None, fx=across, fy=down)[down:-down, across:-across]
        turns = [turned(0, np.radians(a), np.radians(b)) for a, b in _SIDES]
        forward = np.maximum(abs(rays[..., 0]), abs(rays[..., 1])) <= _WIDEST_TILE * rays[..., 2]
        side = np.where(forward, 0, -1)
        rest = ~forward & np.isfinite(rays[..., 0])
        side[rest] = (rays[rest] @ np.array([turn[:, 2] for turn in turns]).T).argmax(axis=1)
        tiles, top = [], 0
        lookup = np.full((*side.shape, 2), -1, np.int16)
        for number in np.unique(side[side >= 0]):
            intrinsics = self._intrinsics
            local = rays[side == number] @ (turns[number] @ intrinsics.T)
            pixels = np.rint(local[:, :2] / local[:, 2:])
            low, high = np.array([(each.min(), each.max()) for each in pixels.T]).T
            columns, rows = (high - low + 1).astype(int).tolist()
            lookup[side == number] = pixels - low + (0, top)
            intrinsics[:2, 2] -= low
            rotation = camera.ego_from_camera[:3, :3] @ turns[number]
            tiles.append(_Tile(intrinsics @ rotation.T, top, rows, columns))
            top += rows
        return tiles, lookup


def _backdrop(tile: _Tile) -> np.ndarray:
    u, v = np.arange(tile.columns, dtype="f4"), np.arange(tile.rows, dtype="f4")[:, None]
    x, y, z = (a * u + b * v + c for a, b, c in np.linalg.inv(tile.projection).astype("f4"))
    height = np.sqrt(np.maximum(z, 0) / np.sqrt(x * x + y * y + z * z))
    return np.where(z < 0, LAND, np.minimum(height * SKY_BANDS, SKY_BANDS - 1)).astype(np.uint16)


def _outlines(tile: _Tile, corners: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The number and fixed-point outline of each face in view, given [3, n, 4] in tile pixels."""
    u, v, depth = corners
    behind = depth < _NEAR_M
    beyond = [behind, u < -depth, u > tile.columns * depth, v < -depth, v > tile.rows * depth]
    # The four flags of a face are four bytes, which one comparison tests together.
    seen = np.flatnonzero((np.stack(beyond).view(np.uint32)[..., 0] != 0x01010101).all(axis=0))
    corners, behind = corners[:, seen], behind[seen]
    outlines = list(_fixed_point(corners))
    cut = np.flatnonzero(behind.any(axis=1))
    for index, outline in zip(cut.tolist(), _fixed_point(_clipped(corners[:, cut])), strict=True):
        outlines[index] = outline
    return list(zip((seen + FIRST_FACE).tolist(), outlines, strict=True))


def _clipped(corners: np.ndarray) -> np.ndarray:
    """[3, n, 8]: both ends of each edge, moved along it to the near plane if they lie behind."""
    starts, ends = corners, corners[..., [1, 2, 3, 0]]
    rise = ends[2] - starts[2]
    crossing = starts + (ends - starts) * (_NEAR_M - starts[2]) / np.where(rise, rise, 1.0)
    both = [np.where(each[2] < _NEAR_M, crossing, each) for each in (starts, ends)]
    # An edge that is wholly behind repeats the point at which the outline left the view.
    leaves = ((starts[2] >= _NEAR_M) & (ends[2] < _NEAR_M)).argmax(axis=1)
    exit_point = crossing[:, np.arange(len(leaves)), leaves][..., None]
    hidden = np.maximum(starts[2], ends[2]) < _NEAR_M
    return np.stack([np.where(hidden, exit_point, each) for each in both], -1).reshape(3, -1, 8)


def _fixed_point(corners: np.ndarray) -> np.ndarray:
    scale = (1 << _SHIFT) / np.maximum(corners[2], _NEAR_M)
    return np.rint(np.stack([corners[0] * scale, corners[1] * scale], axis=-1)).astype(np.int32)

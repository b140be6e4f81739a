"""One frame's labels, drawn on its images and from above."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from meteor2.data.labels.record import IGNORED, Agents, CameraLabels, Labels
from meteor2.data.rig_canvas import BACKGROUND, FAINT, INK, SUBPIXEL_BITS, Colour, fixed, label
from meteor2.data.rig_canvas import colour_of as class_colour
from meteor2.data.rig_overlays import contact_sheet
from meteor2.geometry.camera import Camera, on_ground
from meteor2.geometry.rig import Rig
from meteor2.runtime.frames import Frame
from meteor2.spec import classes
from meteor2.spec.grid import Grid
from meteor2.spec.heads import DEPTH_BINS_M

_TILE_WIDTH, _TOP_HEIGHT = 800, 900
_LANE_COLOURS = {
    "unlabelled": (34, 40, 44), "road": (72, 92, 140), "sidewalk": (150, 120, 150),
    "crosswalk": (90, 200, 200), "lane_line": (255, 255, 255), "stop_line": (255, 70, 70),
    "road_edge": (255, 170, 40), "marking": (240, 240, 120), "parking": (90, 140, 90),
}  # fmt: skip
_PATH, _FORECAST = (60, 255, 120), (255, 230, 80)
_AGENT_COLOURS = ((70, 215, 255), (255, 110, 220))
# A box's corners, front left first and the bottom before the top, and its edges.
_CORNERS = np.array([(x, y, z) for z in (0, 1) for x, y in ((1, 1), (1, -1), (-1, -1), (-1, 1))])
_EDGES = ([0, 1, 2, 3, 0], [4, 5, 6, 7, 4], [0, 4], [1, 5], [2, 6], [3, 7])


class TopView:
    """The ground from above, starting from a colour for each of a grid's cells."""

    def __init__(self, grid: Grid, colours: np.ndarray) -> None:
        self._grid, self._zoom = grid, _TOP_HEIGHT / grid.shape[0]
        self.image = _enlarged(colours, (round(grid.shape[1] * self._zoom), _TOP_HEIGHT))

    def line(self, xy_m: np.ndarray, colour: Colour, width: int = 1) -> None:
        pixels = (self._grid.locate(xy_m)[:, ::-1] + 0.5) * self._zoom - 0.5
        _line(self.image, pixels, colour, width)

    def car(self) -> None:
        self.line(np.array([(3.0, 0), (0, 0.9), (0, -0.9), (3.0, 0)]), INK, 2)


def draw_frame(
    rig: Rig, frame: Frame, labels: Labels, grid: Grid, panels: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Each camera twice, with what lies in the world and what lies in the image; then the map."""
    tiles = [_scaled(frame.images[camera.name]) for camera in rig.cameras]
    views = list(zip(rig.cameras, tiles, strict=True))
    world = [_in_the_world(camera, tile, labels) for camera, tile in views]
    flat = [_in_the_image(camera, tile, labels.cameras[camera.name]) for camera, tile in views]
    sheet = np.concatenate([contact_sheet(world), contact_sheet(flat)])
    top = np.concatenate([_from_above(labels, grid), *panels], axis=1)
    size = max(len(sheet), len(top)), sheet.shape[1] + top.shape[1]
    picture = np.tile(np.array(BACKGROUND, np.uint8), (*size, 1))
    picture[: len(sheet), : sheet.shape[1]], picture[: len(top), sheet.shape[1] :] = sheet, top
    return picture


def _scaled(image: np.ndarray) -> np.ndarray:
    size = _TILE_WIDTH, max(1, round(image.shape[0] * _TILE_WIDTH / image.shape[1]))
    shrinks = image.shape[1] > _TILE_WIDTH
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _in_the_world(camera: Camera, image: np.ndarray, labels: Labels) -> np.ndarray:
    """Lanes and paths are laid on flat ground, so they drift from a road that slopes."""
    image, camera = image.copy(), camera.resized(*image.shape[1::-1])
    if labels.lanes is not None:
        row, column = _cells_under(camera, labels.lanes.grid)
        ids = np.asarray(cv2.remap(labels.lanes.values, column, row, cv2.INTER_NEAREST), np.uint8)
        _tint(image, _lane_palette()[ids], (ids != 0) & (ids != IGNORED))

    def line(points_m: np.ndarray, colour: Colour, width: int = 2) -> None:
        # A lens bends straight lines.
        steps = np.linspace(points_m[:-1], points_m[1:], 8, axis=1).reshape(-1, 3)
        _line(image, camera.project(steps), colour, width)

    line(on_ground(np.concatenate([np.zeros((1, 2)), labels.path_m])), _PATH, 4)
    if labels.agents is not None:
        for corners, colour in zip(*_boxes(labels.agents), strict=True):
            for edge in _EDGES:
                line(corners[edge], colour, 1 if colour == FAINT else 2)
    label(image, camera.name, (10, 16), scale=0.7, boxed=True)
    return image


@lru_cache(maxsize=16)
def _cells_under(camera: Camera, grid: Grid) -> np.ndarray:
    """[2, rows, columns] the grid's row and column on the ground under each pixel."""
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    cell = np.nan_to_num(grid.locate(camera.ground(pixels)), nan=-9).clip(-9, 1e4)
    return np.ascontiguousarray(cell.transpose(2, 0, 1), np.float32)


def _in_the_image(camera: Camera, image: np.ndarray, labels: CameraLabels) -> np.ndarray:
    image, size = image.copy(), image.shape[1::-1]
    if labels.segmentation is not None:
        ids = _enlarged(labels.segmentation, size)
        _tint(image, np.array(list(map(class_colour, range(256))), np.uint8)[ids], ids != IGNORED)
    if labels.range_m is not None:
        row, column = np.nonzero(np.isfinite(labels.range_m))
        near = np.interp(np.log(labels.range_m[row, column]), np.log(DEPTH_BINS_M[[0, -1]]), (1, 0))
        colours = cv2.applyColorMap((near * 255).astype(np.uint8), cv2.COLORMAP_TURBO)
        dots = (np.stack([column, row], -1) + 0.5) * size / labels.range_m.shape[::-1] - 0.5
        for dot, colour in zip(fixed(dots).tolist(), colours.reshape(-1, 3).tolist(), strict=True):
            cv2.circle(image, dot, 26, colour[::-1], -1, cv2.LINE_AA, SUBPIXEL_BITS)
    for index, *box in () if labels.boxes is None else labels.boxes:
        corners = (np.array(box) + 0.5) * size[0] / camera.width - 0.5
        _line(image, corners[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]], INK)
        if corners[2] - corners[0] > 24:
            label(image, classes.IMAGE_BOXES[int(index)], (corners[0], corners[1] - 9), INK, 0.45)
    return image


def _from_above(labels: Labels, grid: Grid) -> np.ndarray:
    ids = np.full(grid.shape, IGNORED, np.uint8) if labels.lanes is None else labels.lanes.values
    view = TopView(grid, _lane_palette()[ids])
    image, line = view.image, view.line
    if (agents := labels.agents) is not None:
        for number, (corners, colour) in enumerate(zip(*_boxes(agents), strict=True)):
            middle = agents.xy_m[number : number + 1]
            line(np.concatenate([middle, agents.future_m[number]]), _FORECAST)
            line(corners[_EDGES[0], :2], colour, 2 if agents.stationary[number] == 0 else 1)
            line(np.concatenate([middle, [corners[:2, :2].mean(axis=0)]]), colour)
    line(np.concatenate([np.zeros((1, 2)), labels.path_m]), _PATH, 3)
    view.car()
    light = "unknown" if labels.light is None else classes.LIGHTS[labels.light]
    texts = (
        f"{labels.speed_mps:.1f} m/s, {labels.acceleration_mps2:+.1f} m/s^2",
        f"steering {np.degrees(labels.steering_rad):+.1f} deg",
        f"command {classes.COMMANDS[labels.command]}, light {light}",
    )
    for number, text in enumerate(texts):
        label(
            image, text.replace("+nan", "?").replace("nan", "?"), (10, 16 + 22 * number), boxed=True
        )
    return image


def _boxes(agents: Agents) -> tuple[np.ndarray, list[Colour]]:
    """[n, 8, 3] corners and a colour each: grey for a hidden one."""
    local = _CORNERS * (agents.size_m * (0.5, 0.5, 1))[:, None]
    turned = (local[..., 0] + 1j * local[..., 1]) * np.exp(1j * agents.yaw_rad)[:, None]
    xy_m = np.stack([turned.real, turned.imag], axis=-1) + agents.xy_m[:, None]
    z_m = local[..., 2:] + (0 if agents.base_m is None else agents.base_m[:, None, None])
    kinds = zip(agents.label, agents.visible, strict=True)
    colours = [_AGENT_COLOURS[kind] if seen else FAINT for kind, seen in kinds]
    return np.concatenate([xy_m, z_m], axis=-1), colours


def _lane_palette() -> np.ndarray:
    palette = np.full((256, 3), BACKGROUND, np.uint8)
    palette[: len(classes.LANES)] = [_LANE_COLOURS[name] for name in classes.LANES]
    return palette


def _enlarged(ids: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(ids, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _tint(image: np.ndarray, colours: np.ndarray, where: np.ndarray) -> None:
    cv2.copyTo(cv2.addWeighted(image, 0.55, colours, 0.45, 0), where.view(np.uint8), image)


def _line(image: np.ndarray, pixels: np.ndarray, colour: Colour, width: int = 1) -> None:
    """It breaks at points that are unknown or far outside."""
    known = (np.abs(pixels) < 1e4).all(axis=1)
    pieces = np.stack([pixels[:-1], pixels[1:]], axis=1)[known[:-1] & known[1:]]
    cv2.polylines(image, list(fixed(pieces)), False, colour, width, cv2.LINE_AA, SUBPIXEL_BITS)

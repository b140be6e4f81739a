"""From heatmaps to boxes, in the images and on the ground."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from meteor2.geometry.layout import Layout
from meteor2.geometry.view import View
from meteor2.runtime.logits import sigmoid, softmax
from meteor2.runtime.peaks import GroundCells, first_of_each, peaks
from meteor2.runtime.perception import Box, ImageBox
from meteor2.runtime.tensors import Tensor
from meteor2.spec import classes, heads
from meteor2.spec.heads import MODES, STRIDE, TIMES_S, tensor_name

MIN_SCORE = 0.3
MAX_BOXES = 100
"""For the vehicle in 3D, and for each camera in 2D."""
MAX_PEAKS = 2 * MAX_BOXES
_MAX_LOG_SIZE = 6.0
_MOST_SLACK_M = 4.0
_AT_PEAKS = "box", "stationary", "forecast", "forecast_logits"

Tensors = Mapping[str, Tensor]
Spots = dict[str, np.ndarray]
"""Arrays with a row for each peak."""


class GroundBoxes:
    def __init__(self, layout: Layout) -> None:
        layout = layout.for_boxes
        self._sheets = layout.sheets
        cells = [sheet.cells for sheet in self._sheets]
        self._cells = [
            GroundCells(layout.shows_objects(each.xy_m), each.size_m, len(classes.BOXES))
            for each in cells
        ]
        self._owned = [layout.owners(each.xy_m)[0] == n for n, each in enumerate(cells)]

    def __call__(self, tensors: Tensors, min_score: float) -> list[Box]:
        found = [self._on_sheet(tensors, number, min_score) for number in range(len(self._sheets))]
        if not (sheets := [each for each in found if each]):
            return []
        spots = {key: np.concatenate([each[key] for each in sheets]) for key in sheets[0]}
        # One object may show on two sheets, or in two coarse cells. The sheet that owns its cell
        # places it.
        order = np.lexsort((-spots["score"], ~spots["owned"]))[:MAX_PEAKS]
        spots = {key: values[order] for key, values in spots.items()}
        spots |= _placed(spots)
        twins = _twins(spots)
        score = (twins * spots["score"]).max(axis=1)
        kept = np.flatnonzero(first_of_each(twins))
        kept = kept[np.argsort(-score[kept], kind="stable")][:MAX_BOXES]
        return _boxes({key: values[kept] for key, values in (spots | {"score": score}).items()})

    def _on_sheet(self, tensors: Tensors, number: int, min_score: float) -> Spots:
        """Each peak's cell, and what the heads say there."""
        sheet, cells = self._sheets[number], self._sheets[number].cells
        heat = tensors[tensor_name("heat", sheet.name)]
        row, column, label, score = peaks(heat, min_score, MAX_PEAKS, self._cells[number])
        if not len(row):
            return {}
        at, names = (row, column), {head: tensor_name(head, sheet.name) for head in _AT_PEAKS}
        return {head: tensors[name].real(at) for head, name in names.items() if name in tensors} | {
            "label": label,
            "score": score,
            "owned": self._owned[number][at],
            "heading_rad": cells.heading_rad[at],
            "cell_m": cells.size_m[at],
            "cell_xy_m": cells.xy_m[at],
        }


def _placed(spots: Spots) -> Spots:
    box = spots["box"]
    return {
        "xy_m": spots["cell_xy_m"] + turned(box[:, :2] * spots["cell_m"], spots["heading_rad"]),
        "size_m": np.exp(box[:, 2:5].clip(-_MAX_LOG_SIZE, _MAX_LOG_SIZE)),
    }


def _twins(spots: Spots) -> np.ndarray:
    """[n, n] which are one object. A cell's depth excuses an error along its own ahead alone."""
    reach_m = np.maximum(spots["size_m"][:, 1:2], np.minimum(spots["cell_m"], _MOST_SLACK_M))
    cos, sin = np.cos(spots["heading_rad"]), np.sin(spots["heading_rad"])
    near = np.equal.outer(spots["label"], spots["label"])
    for axis, most_m in zip(([cos, sin], [-sin, cos]), reach_m.T, strict=True):
        # Every box's place along each box's own axis.
        apart_m = np.array(axis).T @ spots["xy_m"].T
        apart_m -= apart_m.diagonal().copy()[:, None]
        near &= np.abs(apart_m, out=apart_m) < most_m[:, None]
    return near | near.T


def _boxes(spots: Spots) -> list[Box]:
    xy_m, heading_rad = spots["xy_m"], spots["heading_rad"]
    facing = turned(spots["box"][:, [6, 5]], heading_rad)
    yaw_rad = np.arctan2(facing[:, 1], facing[:, 0]).tolist()
    stationary: Iterable[Any] = repeat(None)
    forecasts_m = forecast_scores = stationary
    if "stationary" in spots:
        stationary = sigmoid(spots["stationary"][:, 0]).tolist()
    if "forecast" in spots:
        shape = -1, MODES, len(TIMES_S), 2
        velocity_mps = spots["forecast"].reshape(shape) * heads.FORECAST_UNIT_MPS
        travel_m = turned(velocity_mps * TIMES_S[:, None], heading_rad[:, None, None])
        forecasts_m = xy_m[:, None, None] + travel_m
        forecast_scores = softmax(spots["forecast_logits"])
    labels, scores = [classes.BOXES[n] for n in spots["label"].tolist()], spots["score"].tolist()
    motion = stationary, forecasts_m, forecast_scores
    return list(map(Box, labels, scores, xy_m, spots["size_m"], yaw_rad, *motion))


def image_boxes(tensors: Tensors, view: View, min_score: float) -> list[ImageBox]:
    heat = tensors[tensor_name("image_heat", view.name)]
    *at, score = peaks(heat, min_score, MAX_PEAKS)
    if not len(score):
        return []
    row, column, label = (each.astype(np.int16) for each in at)
    # In int8, neighbours often tie, and a plateau is one peak.
    touching = (np.abs(row[:, None] - row) <= 1) & (np.abs(column[:, None] - column) <= 1)
    first = (touching & np.equal.outer(label, label)).argmax(axis=1)
    kept = np.flatnonzero(first == np.arange(len(first)))
    row, column, label, score = (each[kept[:MAX_BOXES]] for each in (row, column, label, score))
    box = tensors[tensor_name("image_box", view.name)].real((row, column))
    centre = np.stack([column, row], axis=-1) + box[:, :2]
    half = np.exp(np.minimum(box[:, 2:], _MAX_LOG_SIZE)) / 2
    corners = view.to_camera(np.stack([centre - half, centre + half], axis=1) * STRIDE)
    labels = [classes.IMAGE_BOXES[n] for n in label.tolist()]
    return list(map(ImageBox, labels, score.tolist(), corners.reshape(-1, 4)))


def turned(vectors: np.ndarray, angle_rad: np.ndarray) -> np.ndarray:
    cos, sin, x, y = np.cos(angle_rad), np.sin(angle_rad), vectors[..., 0], vectors[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)

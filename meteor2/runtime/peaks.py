"""A heatmap's local maxima."""

import cv2
import numpy as np

from meteor2.runtime.logits import sigmoid
from meteor2.runtime.tensors import Tensor

# Two cells that are further apart than this may each hold an object.
_NEIGHBOURS_M = 1.0
_SQUARE, _ROW = np.ones((3, 3), np.uint8), np.ones((1, 3), np.uint8)


class GroundCells:
    """For a heatmap on the ground, flat and repeated for each of its `classes`: which cells show
    objects, and which are so deep or so wide that they have no rivals that way.
    """

    def __init__(self, shown: np.ndarray, size_m: np.ndarray, classes: int) -> None:
        flags = shown, *np.moveaxis(size_m > _NEIGHBOURS_M, -1, 0)
        self.shown, self.deep, self.wide = (each.repeat(classes) for each in flags)


def peaks(
    heat: Tensor, min_score: float, most: int, cells: GroundCells | None = None
) -> tuple[np.ndarray, ...]:
    """Row, column, class and score of the best local maxima of [rows, columns, classes] logits."""
    levels, floor = _levels(heat, np.log(min_score / (1 - min_score), dtype=np.float32))
    flat = levels.ravel()
    found = flat > floor
    if cells:
        found &= cells.shown
    if found.any():
        if cells:
            flat[...] = flat * found if flat.dtype == np.uint8 else np.where(found, flat, -np.inf)
        tops = flat >= cv2.dilate(levels, _SQUARE).ravel()
        if cells:
            tops |= cells.wide | (cells.deep & (flat >= cv2.dilate(levels, _ROW).ravel()))
        found &= tops
    index = np.flatnonzero(found)
    keys = flat[index]
    index = index[np.argsort(~keys if keys.dtype == np.uint8 else -keys, kind="stable")[:most]]
    at = np.unravel_index(index, levels.shape)
    return *at, sigmoid(heat.real(at))


def first_of_each(twins: np.ndarray) -> np.ndarray:
    """Which items to keep, so that no kept item is the twin of an earlier kept one."""
    kept, taken = np.zeros(len(twins), bool), 0
    width = -(-len(twins) // 8)
    rows = np.packbits(twins, axis=1, bitorder="little").tobytes()
    for item in range(len(twins)):
        if not int.from_bytes(rows[item * width : (item + 1) * width], "little") & taken:
            kept[item], taken = True, taken | 1 << item
    return kept


def _levels(heat: Tensor, threshold: np.float32) -> tuple[np.ndarray, np.float32 | int]:
    """A copy that sorts as the logits do, and where `threshold` lies on its scale."""
    dtype = heat.stored.dtype
    if dtype.itemsize > 1:
        return np.array(heat.real(), order="C"), threshold
    # Bytes are compared as they are stored, which is several times faster.
    start = np.iinfo(dtype).min
    every = Tensor(np.arange(start, start + 256).astype(dtype), heat.scale, heat.zero_point).real()
    levels = np.bitwise_xor(heat.stored.view(np.uint8), np.uint8(-start), order="C")
    return levels, int(every.searchsorted(threshold, "right")) - 1

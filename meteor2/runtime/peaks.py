"""A heatmap's local maxima."""

import math

import cv2
import numpy as np

from meteor2.runtime.logits import sigmoid
from meteor2.runtime.tensors import Tensor

# Two cells that are further apart than this may each hold an object.
_NEIGHBOURS_M = 1.0
_SQUARE, _ROW = np.ones((3, 3), np.uint8), np.ones((1, 3), np.uint8)


class PeakFinder:
    """On the ground, only cells that are `shown` count, and `cell_m` is each one's size: a deep or
    a wide one has no rivals that way.
    """

    def __init__(
        self, most: int, shown: np.ndarray | None = None, cell_m: np.ndarray | None = None
    ) -> None:
        self._most = most
        self._hidden = None if shown is None else np.flatnonzero(~shown)
        self._apart = None if cell_m is None else cell_m.reshape(-1, 2).T > _NEIGHBOURS_M

    def __call__(self, heat: Tensor, min_score: float) -> tuple[np.ndarray, ...]:
        """Row, column, class and score of the best peaks of [rows, columns, classes] logits."""
        levels, above, lowest = _levels(heat, np.log(min_score / (1 - min_score), dtype=np.float32))
        classes = levels.shape[2]
        if self._hidden is not None:
            levels.reshape(-1, classes)[self._hidden] = lowest
            above.reshape(-1, classes)[self._hidden] = False
        flat, found = levels.ravel(), above.ravel()
        if found.any():
            tops = flat >= cv2.dilate(levels, _SQUARE).ravel()
            if self._apart is not None:
                deep, wide = self._apart.repeat(classes, axis=1)
                tops |= wide | (deep & (flat >= cv2.dilate(levels, _ROW).ravel()))
            found &= tops
        index = np.flatnonzero(found)
        keys = flat[index]
        index = index[np.argsort(~keys if keys.dtype == np.uint8 else -keys, kind="stable")]
        at = np.unravel_index(index[: self._most], levels.shape)
        return *(each.astype(np.int16) for each in at), sigmoid(heat.real(at))


def first_of_each(twins: np.ndarray) -> np.ndarray:
    """Which items to keep, so that no kept item is the twin of an earlier kept one."""
    kept, taken = np.zeros(len(twins), bool), 0
    width = -(-len(twins) // 8)
    rows = np.packbits(twins, axis=1, bitorder="little").tobytes()
    for item in range(len(twins)):
        if not int.from_bytes(rows[item * width : (item + 1) * width], "little") & taken:
            kept[item], taken = True, taken | 1 << item
    return kept


def _levels(heat: Tensor, threshold: np.float32) -> tuple[np.ndarray, np.ndarray, float]:
    """A copy that sorts as the logits do, which of them pass `threshold`, and its type's lowest."""
    dtype = heat.stored.dtype
    if dtype.itemsize > 1:
        levels = np.array(heat.real(), order="C")
        return levels, levels > threshold, -math.inf
    # Bytes are compared as they are stored, which is several times faster.
    start = np.iinfo(dtype).min
    every = Tensor(np.arange(start, start + 256).astype(dtype), heat.scale, heat.zero_point).real()
    levels = np.bitwise_xor(heat.stored.view(np.uint8), np.uint8(-start), order="C")
    return levels, levels >= int((every <= threshold).sum()), 0

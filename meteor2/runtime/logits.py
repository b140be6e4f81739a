"""From logits to probabilities and classes."""

import cv2
import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def planes_of(values: np.ndarray) -> np.ndarray:
    """[..., channels] as contiguous [channels, ...]."""
    if values.size and values.flags.c_contiguous:
        # OpenCV transposes bytes six times as fast as numpy does.
        planes = cv2.transpose(values.reshape(-1, values.shape[-1]))
        return planes.reshape(values.shape[-1], *values.shape[:-1])
    return np.ascontiguousarray(np.moveaxis(values, -1, 0))


def best_plane(planes: np.ndarray) -> np.ndarray:
    """`planes.argmax(axis=0)` in uint8. numpy's own takes a call for each position."""
    ranks = np.arange(len(planes), 0, -1, dtype=np.uint8).reshape(-1, *[1] * (planes.ndim - 1))
    wins = (planes == planes.max(axis=0)).view(np.uint8)
    return np.uint8(len(planes)) - np.multiply(wins, ranks, out=wins).max(axis=0)

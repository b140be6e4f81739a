"""A few of many, picked evenly."""

import numpy as np


def spread(length: int, most: int) -> list[int]:
    """At most `most` distinct indices below `length`, from the first to the last."""
    return np.linspace(0, length - 1, min(most, length)).round().astype(int).tolist()

"""How to tell that a reader misread a damaged file.

Where a change only puts one plausible value for another, any result may be right. After any other,
the result is that of the clean file, or one that the format gives the change.
"""

import math
import re
from dataclasses import fields, is_dataclass

import numpy as np

from tests import mutations

ROUNDS, SEED = 100, 0


def is_plausible(clean, changed):
    """Whether it has the same shape, with numbers for numbers and text for text."""
    if isinstance(clean, dict):
        same = isinstance(changed, dict) and clean.keys() == changed.keys()
        return same and all(is_plausible(clean[key], changed[key]) for key in clean)
    if isinstance(clean, list):
        same = isinstance(changed, list) and len(clean) == len(changed)
        return same and all(map(is_plausible, clean, changed))
    if type(clean) in (int, float):
        text = isinstance(changed, str) and re.fullmatch(r"[-+\d.e]+", changed)
        return bool(text) or (type(changed) in (int, float) and abs(changed) < math.inf)
    return type(clean) is type(changed)


def plain(value):
    """Arrays and records as text, to compare whole."""
    if is_dataclass(value):
        return plain({field.name: getattr(value, field.name) for field in fields(value)})
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value)


def misread(document, write, read, rounds=ROUNDS):
    """The changes that are no plausible value, are not refused, and alter the result."""
    write(document)
    wanted, found, refusals = plain(read()), [], 0
    for what, damaged in mutations.of(document, rounds, SEED):
        write(damaged)
        result = mutations.outcome(what, read)
        refusals += result is None
        if not (result is None or is_plausible(document, damaged) or plain(result) == wanted):
            found.append(what)
    assert rounds / 5 < refusals < rounds
    return found


def unexplained(changes, meant):
    return [what for what in changes if not re.search(meant, what)]

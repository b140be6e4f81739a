"""Vendors' libraries print to standard output, which would spoil a JSON document there."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

STANDARD_ERROR = 2


@contextmanager
def native_output_to(descriptor: int) -> Iterator[None]:
    """It moves the descriptor itself, and so holds for every thread of the process."""
    _flush()
    kept = os.dup(1)
    try:
        os.dup2(descriptor, 1)
        yield
    finally:
        _flush()
        os.dup2(kept, 1)
        os.close(kept)


def _flush() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)

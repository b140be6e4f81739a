"""Take out of the cache what has not been used for long. It may share its folder with anything."""

import fcntl
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from meteor2.runtime.atomic import locked

KEPT_DAYS = 30
_ENTRY = re.compile(r"(mask-)?[0-9a-f]{32}(-[a-z0-9-]+)?")
# With those that a killed run left half written.
_FILE = re.compile(r"\.?(scenes|mask\.npy|\d+-[0-9a-f]{32}\.labels)(\.\w+\.partial)?")


def mark_used(entry: Path) -> None:
    # A cache that is shared read-only still serves.
    with suppress(OSError):
        os.utime(entry)


def clear(entry: Path, but: frozenset[str] = frozenset()) -> None:
    """Remove our files from an entry that the caller has locked."""
    for file in entry.iterdir():
        if file.name not in but and _FILE.fullmatch(file.name):
            file.unlink(missing_ok=True)


def prune(cache: Path) -> None:
    oldest_s = time.time() - KEPT_DAYS * 86400
    for entry in cache.glob("*"):
        # Another run has it, or it is another user's, or it holds a file that is not ours.
        with suppress(OSError):
            if _ENTRY.fullmatch(entry.name) and entry.stat().st_mtime < oldest_s:
                with locked(entry, fcntl.LOCK_NB):
                    if (names := os.listdir(entry)) and all(map(_FILE.fullmatch, names)):  # noqa: PTH208
                        clear(entry)
                        entry.rmdir()

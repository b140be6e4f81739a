"""The errors that users can cause. Anything else is a bug and shows its traceback."""

import difflib
import errno
import importlib.util
from collections.abc import Iterable
from types import ModuleType


class Meteor2Error(Exception):
    """The message names the cause and the mend, on one line."""

    exit_code = 2

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())


class InputError(Meteor2Error):
    """A file or an option cannot be used."""


class ToolchainError(Meteor2Error):
    """A toolchain is missing, or it crashed or hung."""


class CheckFailed(Meteor2Error):
    """The input was sound and the verdict is no. `details` holds the evidence, ready for JSON."""

    exit_code = 1

    def __init__(self, message: str, details: dict | None = None) -> None:
        super().__init__(message)
        self.details = details or {}


_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def one_line(error: BaseException) -> str:
    """What a command prints of our errors, and of the system's."""
    text = str(error)
    if isinstance(error, MemoryError):
        text = "out of memory; use a smaller input, or a machine with more"
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        if error.errno in _NO_ROOM:
            where = "" if error.filename else " for the output and in TMPDIR"
            text += f"; make room{where}, and run it again"
    return " ".join(text.split())


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one."""
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    hint = f" Did you mean '{by_lower[near[0]]}'?" if near else ""
    return InputError(f"unknown {kind} '{name}'.{hint} Known: {', '.join(by_lower.values())}")


def choose(kind: str, name: str, known: Iterable[str]) -> str:
    """The known spelling of `name`, whatever its letter case."""
    names = list(known)
    for each in names:
        if each.lower() == name.strip().lower():
            return each
    raise unknown(kind, name, names)


def require(module: str, package: str) -> ModuleType:
    """Import a toolchain's module, or say how to install its package."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ToolchainError(f"cannot import {module} ({error}): pip install {package}") from error


def require_installed(module: str, extra: str) -> None:
    """Look for a toolchain without the cost of importing it."""
    if importlib.util.find_spec(module) is None:
        raise ToolchainError(
            f"{module} is not installed: install meteor2 again with that extra, as in "
            f"pip install '.[{extra}]'"
        )

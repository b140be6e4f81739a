"""Users' files, read within a limit on their size."""

import stat
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from meteor2.spec.errors import InputError

MIB = 1 << 20
MAX_TYPED_BYTES = MIB
"""For rigs, presets, profiles and calibration files."""
MAX_DEPTH = 32
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def read_bytes(path: Path, most: int) -> bytes:
    try:
        status = path.stat()
        # A pipe or a device has no size, and may never end.
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: not a plain file")
        if status.st_size > most:
            raise InputError(f"{path}: such a file may hold at most {most // MIB} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except MemoryError:
        raise InputError(f"{path}: does not fit in memory") from None
    except ValueError as error:
        raise InputError(f"{str(path)!r}: no file can have this name") from error


def read_text(path: Path) -> str:
    """A file that people type, with every line end as a newline."""
    try:
        text = read_bytes(path, MAX_TYPED_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        level = [each for each in level if isinstance(each, dict | list)]
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
    return bool(level)


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, *names: str | None) -> None:
        raise InputError("XML entities and document types are not read; take out the DOCTYPE")


def xml_root(text: str | bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text, ElementTree.XMLParser(target=_Builder()))
    # The last two are for an encoding that the parser lacks.
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"not valid XML: {error}") from None

"""The JSON documents that outlive a release: manifests, reports, and the headers of weights."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from meteor2.spec.errors import InputError

MAX_BYTES = 16 << 20
MAX_DEPTH = 32

Document = dict[str, Any]

_OF_NONSENSE = (
    ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, MemoryError,
)  # fmt: skip


@contextmanager
def reading(source: object, kind: str, mend: str) -> Iterator[None]:
    """Whatever goes wrong in making sense of a document is the document's fault."""
    try:
        yield
    except _OF_NONSENSE as error:
        why = " ".join((str(error) if isinstance(error, ValueError) else repr(error)).split())
        raise InputError(f"{source}: not {kind}, or damaged ({why:.160}); {mend}") from error


def read_json(path: Path) -> Document:
    with path.open("rb") as file:
        return parse(file.read(MAX_BYTES + 1))


def parse(text: str | bytes) -> Document:
    """Raises `ValueError` past the limits, and for numbers that are not finite."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MB")
    document = json.loads(text, parse_float=_finite, parse_constant=_finite)
    conform(document, dict)
    level = [document]
    for _ in range(MAX_DEPTH):
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for part in parts for value in part if isinstance(value, (dict, list))]
    if level:
        raise ValueError(f"it nests over {MAX_DEPTH} deep")
    return document


def check_format(document: Document, newest: int, source: object) -> None:
    """Ask this first: a newer format may have changed all else."""
    conform(document.get("format"), range(1, 1 << 31), "format")
    if document["format"] > newest:
        raise InputError(
            f"{source}: has format {document['format']}, which needs a newer meteor2; this one "
            f"reads up to {newest}"
        )


def checksum(document: Document, own_key: str, more: Iterable[Any] = ()) -> str:
    """SHA-256 of every other key, as `json.dumps` spells them sorted, then of `more` bytes."""
    others = {key: value for key, value in document.items() if key != own_key}
    digest = hashlib.sha256(json.dumps(others, sort_keys=True).encode())
    for part in more:
        digest.update(part)
    return digest.hexdigest()


def conform(value: Any, shape: Any, where: str = "the document") -> None:
    """Raises `ValueError` unless `value` has the shape. That is a type, a range, `[each item]`,
    `{key: its shape}` in which the key `str` stands for all others, or `(shape, None)`."""
    if isinstance(shape, tuple):
        if value is not None:
            conform(value, shape[0], where)
    elif isinstance(shape, range):
        if type(value) is not int or value not in shape:
            raise ValueError(f"{where} must be {shape[0]} to {shape[-1]}")
    elif isinstance(shape, list):
        conform(value, list, where)
        for item in value:
            conform(item, shape[0], where)
    elif isinstance(shape, dict):
        conform(value, dict, where)
        if missing := shape.keys() - value.keys() - {str}:
            raise ValueError(f"{where} lacks {min(missing)}")
        for key, item in value.items():
            if key not in shape and str not in shape:
                raise ValueError(f"{where} has the unknown key {key!r}")
            conform(item, shape.get(key, shape.get(str)), repr(key))
    elif shape is not object and type(value) not in (shape, int if shape is float else shape):
        raise ValueError(f"{where} is no {shape.__name__}")


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text:.20} is not finite")
    return value

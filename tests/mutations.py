"""Seeded damage to parsed documents and to text, for the tests of every reader.

    for what, damaged in mutations.of(document, 50, seed=0):
        path.write_text(mutations.as_toml(damaged))
        result = mutations.outcome(what, lambda: read(path))

`outcome` lets a reader succeed or refuse with one line. Whether a result is right is for the
test to say.
"""

import copy
import json
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

from meteor2.spec.errors import InputError

Place = tuple[Any, ...]
"""Keys and indices, from the top of a document down."""

ODD_VALUES: list[Any] = [
    *(None, True, "", "text", "1.5", "a\nb", "../x", "\x00", [], {}, [[]], [None], {"a": 1}),
    *(0, -1, 0.5, 2**31, 10**30, 10**400, 1e-300, 1e300, math.nan, math.inf, -math.inf),
]


def places(document: Any, above: Place = ()) -> Iterator[Place]:
    """Every place below the top of the document."""
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield (*above, key)
            yield from places(document[key], (*above, key))


def at(document: Any, place: Place) -> Any:
    for key in place:
        document = document[key]
    return document


def of(document: Any, count: int, seed: int = 0) -> Iterator[tuple[str, Any]]:
    """`count` copies of the document with one change each, and that change in words.

    Every field is as likely as any other, however long the lists around it are.
    """
    rng = random.Random(seed)
    fields: dict[Place, list[Place]] = {}
    for place in places(document):
        fields.setdefault(tuple(k if isinstance(k, str) else 0 for k in place), []).append(place)
    groups = list(fields.values())
    for _ in range(count):
        group = rng.choice(groups)
        place, damaged = rng.choice(group), copy.deepcopy(document)
        sibling = copy.deepcopy(at(document, rng.choice(group)))
        what = _change(at(damaged, place[:-1]), place[-1], sibling, rng)
        yield f"{'.'.join(map(str, place))} {what}", damaged


def _change(parent: Any, key: Any, sibling: Any, rng: random.Random) -> str:
    value, roll = parent[key], rng.random()
    if roll < 0.15:
        del parent[key]
        return "removed"
    if roll < 0.25 and isinstance(parent, list):
        parent.insert(key, copy.deepcopy(value))
        return "twice"
    if roll < 0.35 and sibling != value:  # Makes duplicate names, and cycles of references.
        parent[key] = sibling
    elif roll < 0.45 and type(value) in (int, float):
        parent[key] = rng.choice([-value, value * 1000, value + 1, str(value)])
    elif roll < 0.5:
        parent[key] = [value]
    else:
        parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return f"= {parent[key]!r:.40}"


def of_bytes(data: bytes, count: int, seed: int = 0) -> Iterator[tuple[str, bytes]]:
    """`count` copies of a file, each cut short or with one byte or line changed."""
    rng = random.Random(seed)
    lines = data.splitlines(keepends=True)
    for _ in range(count):
        byte, line = rng.randrange(len(data)), rng.randrange(len(lines))
        flipped = bytes([data[byte] ^ 1 << rng.randrange(8)])
        kinds = [
            (f"cut at byte {byte}", [data[:byte]]),
            (f"byte {byte} = {flipped!r}", [data[:byte], flipped, data[byte + 1 :]]),
            (f"line {line + 1} removed", lines[:line] + lines[line + 1 :]),
            (f"line {line + 1} twice", lines[: line + 1] + lines[line:]),
        ]
        what, parts = rng.choice(kinds)
        yield what, b"".join(parts)


def as_toml(document: dict[str, Any]) -> str:
    """TOML with inline tables. It has no null, so None becomes a date: another wrong type."""
    return "".join(f"{json.dumps(key)} = {_toml(value)}\n" for key, value in document.items())


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if value is None:
        return "1970-01-01"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def outcome(what: str, read: Callable[[], Any]) -> Any:
    """What `read` returns, or None if it refuses in one line. Any other error names the change."""
    try:
        return read()
    except InputError as error:
        assert len(str(error).splitlines()) == 1, f"{what}: not one line: {error}"
        return None
    except Exception as error:
        error.add_note(f"after this change: {what}")
        raise

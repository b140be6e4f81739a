"""TOML files that users type: rigs, presets and profiles."""

import re
import tomllib
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from meteor2.data.files import MAX_DEPTH, TOO_DEEP, is_too_deep, read_text
from meteor2.spec.errors import InputError, choose

# The parser's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)
_MAX_EXTENDS = 8


class Table(BaseModel):
    """A frozen table in which a misspelt key or a NaN is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


T = TypeVar("T", bound=BaseModel)


def shipped(package: str) -> dict[str, Path]:
    """The TOML files that a package ships, by name."""
    folder = Path(str(resources.files(package)))
    return dict(sorted((path.stem, path) for path in folder.glob("*.toml")))


def locate(kind: str, name: str | Path, package: str) -> Path:
    """A user's own `.toml` file, or the shipped one of that name."""
    if Path(name).suffix.lower() == ".toml":
        return Path(name)
    files = shipped(package)
    return files[choose(kind, str(name), files)]


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path}: {TOO_DEEP}") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}{_line_of(error, text)}") from error
    if is_too_deep(document):
        raise InputError(f"{path}: {TOO_DEEP}")
    return document


def _line_of(error: ValueError, text: str) -> str:
    """As Python writes it, so that a no-break space shows."""
    match = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(match[1]) - 1] if match else ""
    return f": {line[:60]!r}" if line else ""


def validate(model: type[T], data: Any, source: object) -> T:
    """`data` as a `model`, or an error that names the source and each bad field."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:4]:
            field = ".".join(map(str, problem["loc"]))
            text = problem["msg"].removeprefix("Value error, ")
            text = "unknown key" if problem["type"] == "extra_forbidden" else text
            problems.append(f"{field}: {text}" if field else text)
        raise InputError(f"{source}: {' '.join('; '.join(problems).split())}") from error


def read_extending(
    path: Path,
    kind: str,
    package: str,
    read: Callable[[Path], dict[str, Any]] = read_toml,
    depth: int = 0,
) -> dict[str, Any]:
    """A file laid over the one that its `extends` key names: a shipped one, or a path beside it."""
    data = read(path)
    if "extends" not in data:
        return data
    if depth >= _MAX_EXTENDS:
        raise InputError(f"{path}: `extends` goes round in a circle, or over {_MAX_EXTENDS} deep")
    if not (isinstance(name := data.pop("extends"), str) and name.isprintable()):
        raise InputError(f"{path}: `extends` takes the name of one {kind}, or of a .toml file")
    try:
        base = path.parent / locate(kind, name, package)
    except InputError as error:
        raise InputError(f"{path}: extends an {error}") from None
    return _merged(read_extending(base, kind, package, read, depth + 1), data)


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict)}
    return base | over | {key: _merged(base[key], over[key]) for key in both}


def read_numbered(path: Path, newest: int) -> dict[str, Any]:
    """The file without its `format`, which is checked first: a newer one may change any key."""
    keys = read_toml(path)
    if type(number := keys.pop("format", 1)) is not int or number < 1:
        raise InputError(f"{path}: format is {number!r:.40}; write `format = {newest}`")
    if number > newest:
        raise InputError(f"{path}: format {number} needs a newer meteor2; this one reads {newest}")
    return keys

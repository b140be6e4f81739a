"""A profile's file laid over those that it extends.

Groups of operators are spread out first. So what a user's file means does not depend on how ours
happen to group theirs, and a table for one operator only ever adds to what it inherits.
"""

from pathlib import Path
from typing import Any

from meteor2.data.toml_file import read_extending, read_numbered
from meteor2.spec.errors import InputError

PROFILES = "meteor2._targets"
FORMAT = 1
# They say something of one machine, which would be false of most others.
_NEVER_INHERITED = ("is_host", "peak")
_BY_NAME = ("operators", "limits", "attributes", "inputs", "mends")
_MOST_NAMES = 1000


def read_profile(path: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    """The whole profile, and the file that each of its `[options]` comes from."""
    layers: list[tuple[Path, dict[str, Any]]] = []

    def read(file: Path) -> dict[str, Any]:
        layers.append((file, layer := _layer(file)))
        return {"extends": layer.pop("extends")} if "extends" in layer else {}

    read_extending(path, "target", PROFILES, read)
    whole: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    for file, layer in reversed(layers):
        whole = {key: value for key, value in whole.items() if key not in _NEVER_INHERITED}
        if str(layer.get("toolchain", own := whole.get("toolchain"))).lower() != str(own).lower():
            whole.pop("options", None)
        whole = _laid_over(whole, layer, file)
        if isinstance(options := layer.get("options"), dict):
            origins |= dict.fromkeys(options, file)
    return whole, origins


def _layer(file: Path) -> dict[str, Any]:
    data = read_numbered(file, FORMAT)
    if "name" in data:
        raise InputError(f"{file}: a target is named by its file; take out `name`")
    if not isinstance(data.get("extends", ""), str):
        raise InputError(f'{file}: `extends` names one target or file, as in extends = "conv-only"')
    if isinstance(rules := data.get("rules"), dict) and isinstance(rules.get("operators"), dict):
        rules["operators"] = _by_operator(rules["operators"], file)
    return data


def _by_operator(tables: dict[str, Any], file: Path) -> dict[str, Any]:
    groups = {key: t for key, t in tables.items() if isinstance(t, dict) and "names" in t}
    found: dict[str, Any] = {}
    count = 0
    for key, group in groups.items():
        names = group.pop("names")
        if not (names and isinstance(names, list) and all(isinstance(n, str) for n in names)):
            raise InputError(f'{file}: rules.operators.{key!r}: names is a list, as ["Conv"]')
        if (count := count + len(names)) > _MOST_NAMES:
            raise InputError(f"{file}: its groups may name at most {_MOST_NAMES} operators")
        for name in names:
            found[name] = _laid_over(found.get(name, {}), group, None)
    return _laid_over(found, {k: t for k, t in tables.items() if k not in groups}, None)


def _laid_over(
    base: dict[str, Any], over: dict[str, Any], file: Path | None, within: str = ""
) -> dict[str, Any]:
    """Between files, `false` takes away what is inherited. Within one, it waits for that."""
    whole = dict(base)
    for key, value in over.items():
        if isinstance(value, dict):
            below = base[key] if isinstance(base.get(key), dict) else {}
            whole[key] = _laid_over(below, value, file, key)
        elif file and value is False and not isinstance(base.get(key, False), bool):
            del whole[key]
        elif file and value is False and within in _BY_NAME:
            raise InputError(
                f"{file}: {within}.{key!r} is not inherited, so `false` removes nothing"
            )
        else:
            whole[key] = value
    return whole

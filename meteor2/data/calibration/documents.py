"""YAML, JSON and XML as plain dicts, lists and strings, within limits.

Scalars stay text: YAML 1.1 would read the serial number 0123 as octal and 1e-5 as a string, so
each reader converts what it knows to be a number.
"""

import json
import re
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

import yaml

from meteor2.data.files import MAX_DEPTH, TOO_DEEP, is_too_deep, xml_root
from meteor2.spec.errors import InputError

MAX_VALUES = 100_000
_TOO_MANY = f"it holds more than {MAX_VALUES} values, with its aliases expanded"

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse(text: str, suffix: str) -> list[dict[str, Any]]:
    """The mappings at the top of a file. A YAML file may hold several."""
    try:
        if suffix == ".json":
            found = [json.loads(text, object_pairs_hook=_mapping)]
            if is_too_deep(found):
                raise InputError(TOO_DEEP)
        else:
            found = [_xml(text)] if suffix == ".xml" else _yaml(text)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        # The parser takes a no-break space for a letter, and stumbles only on the next line.
        if number and "\xa0" in text.split("\n")[number - 1]:
            number -= 1
        # As Python writes it, so that a tab or a no-break space shows.
        line = "".join(text.split("\n")[number : number + 1])[:60]
        raise InputError(
            f"not valid YAML at line {number + 1}, {line!r}: {error.problem}"
        ) from None
    except (ValueError, yaml.YAMLError) as error:
        kind = "JSON" if suffix == ".json" else "YAML"
        raise InputError(f"not valid {kind}: {str(error).splitlines()[0]}") from None
    return [document for document in found if isinstance(document, dict)]


def _mapping(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"'{key}' appears twice; give each its own name")
        mapping[key] = value
    return mapping


def _yaml(text: str) -> list[Any]:
    # OpenCV's first line, %YAML:1.0, is no YAML directive.
    text = re.sub(r"(?m)^%YAML[: ].*$", "", text)
    # The parser streams, but the composer recurses: measure the depth before it runs.
    depth = 0
    for count, event in enumerate(yaml.parse(text, _Loader)):
        if count > 2 * MAX_VALUES:
            raise InputError(_TOO_MANY)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
    left = MAX_VALUES

    def plain(node: yaml.Node, depth: int) -> Any:
        nonlocal left
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        # A long text counts as many.
        if (left := left - 1 - len(node.value) // 32) < 0:
            raise InputError(_TOO_MANY)
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in ("", "~", "null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        own = _mapping((str(plain(k, depth + 1)), plain(v, depth + 1)) for k, v in node.value)
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            own = base | own if isinstance(base, dict) else own
        return own

    return [plain(node, 0) for node in yaml.compose_all(text, _Loader)]


def _xml(text: str) -> Any:
    def plain(element: ElementTree.Element, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        if not len(element):
            return (element.text or "").strip().strip('"')
        # OpenCV names the items of a sequence "_".
        if element[0].tag == "_":
            return [plain(child, depth + 1) for child in element]
        return _mapping((child.tag, plain(child, depth + 1)) for child in element)

    root = xml_root(text.lstrip())
    return plain(root, 0) if root.tag == "opencv_storage" else None

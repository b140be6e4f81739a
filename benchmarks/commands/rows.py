"""What `rows.toml` says. The top of that file has its syntax."""

import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

FILE_NAME = re.compile(r"([@+])([\w.-]+)")


@dataclass(frozen=True)
class Case:
    input: str
    line: str
    function: str = ""
    status: int = 0
    says: str = ""

    def files(self, mark: str) -> list[str]:
        """Those that it needs (`@`) or makes (`+`)."""
        return [name for sign, name in FILE_NAME.findall(self.line) if sign == mark]


@dataclass(frozen=True)
class Row:
    title: str
    cases: tuple[Case, ...]
    grows: float | None
    frames: bool

    def only_small(self) -> "Row":
        return replace(self, cases=self.cases[:1], grows=None)


def read_rows() -> tuple[list[Row], dict[str, Case]]:
    """The rows, and for each file the case that makes it."""
    document = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    rows = []
    for title, row in document["rows"].items():
        function, status, says = row.get("function", ""), row.get("status", 0), row.get("says", "")
        sides = (row[side] for side in ("small", "large") if side in row)
        cases = tuple(Case(name, line, function, status, says) for name, line in sides)
        title = ", ".join(filter(None, [title, f"`{function}`" * (function not in title)]))
        rows.append(Row(title, cases, row.get("grows"), row.get("frames", False)))
    cases = (*(Case("", line) for line in document["inputs"]), *(c for r in rows for c in r.cases))
    return rows, {name: case for case in cases for name in case.files("+")}

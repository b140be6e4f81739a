"""Options and printing that the commands share."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

import typer

from meteor2.spec.errors import CheckFailed, Meteor2Error, one_line


class Format(StrEnum):
    text = "text"
    json = "json"


FormatOption = Annotated[
    Format,
    typer.Option("--format", case_sensitive=False, help="json: one document on standard output."),
]


@contextmanager
def reporting_errors(output: Format) -> Iterator[None]:
    """Turn an error that the user can mend into one line and its exit code."""
    try:
        yield
    except (Meteor2Error, OSError, MemoryError) as error:
        message = one_line(error)
        if output is Format.json:
            details = error.details if isinstance(error, CheckFailed) else {}
            print_json(details | {"passed": False, "error": message})
        typer.echo(f"error: {message}", err=True)
        raise typer.Exit(error.exit_code if isinstance(error, Meteor2Error) else 2) from error


def listed(names: str) -> list[str]:
    """An option's names, between commas or spaces."""
    return names.replace(",", " ").split()


def progress(step: str) -> None:
    typer.echo(f"... {step}", err=True)


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are printed as text, never read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=240)).print(table)

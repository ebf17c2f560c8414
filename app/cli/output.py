"""Printing for people."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

NEVER_WRAP = 1000  # columns; a wrapped id can be neither copied nor found with grep


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=NEVER_WRAP).print(table)


def show_progress(read: int, total: int) -> None:
    print(f"Read {read} of {total} nodes.", file=sys.stderr)


def warn(message: str) -> None:
    print(f"roost: {printable(message)}", file=sys.stderr)


def count(number: int, noun: str) -> str:
    """Write "1200 holds". Unlike on a page it has no comma, since a script may read it."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Escape control characters, so that a buyer's text cannot drive the host's terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

"""Tables for people, and JSON for scripts."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

json_option = click.option("--print_json", "--pjson", is_flag=True, help="Print JSON, for scripts.")


def json_lines(messages: Iterable[Any]) -> None:
    import msgspec
    from google.protobuf.json_format import MessageToJson

    for message in messages:
        is_ours = isinstance(message, msgspec.Struct)
        click.echo(msgspec.json.encode(message) if is_ours else MessageToJson(message, indent=None))


def printable(text: str) -> str:
    """Escape sequences in a user's text must not reach the terminal."""
    return text if text.isprintable() else repr(text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(heading, overflow="fold") for heading in headings)
    grid = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 10_000  # In a pipe, a row stays one line.
    Console(markup=False, emoji=False, highlight=False, width=width).print(grid)

"""Tables for people, and JSON for scripts. Data goes to standard output, and remarks do not.

Whatever is printed passes through here, where each character that a terminal would act on, or
that would hide or reorder others, becomes its escape.
"""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

import click

json_option = click.option("--print_json", "--pjson", is_flag=True, help="Print JSON, for scripts.")

_COLOURS = {"good": "green", "bad": "red", "warning": "yellow"}
_ROWS_AT_ONCE = 1000


def _escaped(text: str, escape: Callable[[str], str]) -> str:
    if text.isprintable():
        return text
    return text.translate({ord(c): escape(c)[1:-1] for c in set(text) if not c.isprintable()})


def printable(text: str) -> str:
    return _escaped(text, ascii)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))


def printable_json(text: str) -> str:
    """Of JSON on one line, which keeps its meaning."""
    if not (text.isascii() or sys.stdout.encoding.lower().startswith("utf")):
        text = "".join(c if c.isascii() else json.dumps(c)[1:-1] for c in text)
    return _escaped(text, json.dumps)


class Block(str):
    """A value whose line ends are meant, such as a stack trace."""


class Toned(str):
    """Text that is coloured on a terminal."""

    tone: str


def toned(text: str, tone: str | None) -> str:
    if tone not in _COLOURS:
        return text
    made = Toned(text)
    made.tone = tone
    return made


def _has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write(lines: Iterable[str], stream: TextIO) -> None:
    stream.write("".join(f"{line}\n" for line in lines))
    stream.flush()


def say(line: str = "") -> None:
    _write([printable(line)], sys.stdout)


def note(line: str) -> None:
    _write([printable(line)], sys.stderr)


def text(block: str, indent: int = 0, *, err: bool = False) -> None:
    """Several lines."""
    lines = printable_lines(block).split("\n")
    _write(((" " * indent + line).rstrip() for line in lines), sys.stderr if err else sys.stdout)


def heading(title: str, *, is_first: bool = False) -> None:
    title = printable(title)
    title = click.style(title, bold=True) if _has_colour(sys.stdout) else title
    _write([title] if is_first else ["", title], sys.stdout)


def moment(micros: int) -> str:
    """To the second, in UTC. Zero is no time."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(micros // 1_000_000)) if micros else ""


def stamp(timestamp: Any) -> str:
    """Of a protobuf time, which may not be set."""
    return moment(timestamp.seconds * 1_000_000)


def builtins(value: Any) -> Any:
    """A protobuf message in its JSON form, or one of our records."""
    import msgspec
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(value) if hasattr(value, "DESCRIPTOR") else msgspec.to_builtins(value)


def batches(items: Iterable[Any]) -> Iterable[list[Any]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, _ROWS_AT_ONCE)), [])


def lines(found: Iterable[str]) -> None:
    """Lines that are already safe to print."""
    for batch in batches(found):
        _write(batch, sys.stdout)


def json_line(value: Any) -> str:
    import msgspec

    return printable_json(msgspec.json.encode(value, enc_hook=builtins).decode())


def json_lines(values: Iterable[Any]) -> None:
    lines(map(json_line, values))


def payload(data: bytes) -> None:
    """A result, whole. JSON stays JSON, with a line for each value."""
    import msgspec

    from tenuto.views import payloads

    is_text = data.decode(errors="ignore").encode() == data
    if is_text and (found := payloads.values(data)):
        lines(printable_json(msgspec.json.format(each, indent=0).decode()) for each in found)
    elif data:
        text(payloads.show(data, 3 * len(data)).text)


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


class Table:
    """Prints rows as they come. A column widens when it has to, and no cell is cut."""

    def __init__(self, *headings: str, least: Sequence[int] = (), err: bool = False) -> None:
        self._headings: Sequence[str] | None = headings
        self._widths = [
            max(pair) for pair in itertools.zip_longest(map(len, headings), least, fillvalue=0)
        ]
        self._err = err

    def add(self, rows: Iterable[Sequence[str]]) -> None:
        stream = sys.stderr if self._err else sys.stdout
        given = list(rows)
        safe = [[printable(cell) for cell in row] for row in given]
        for index, column in enumerate(zip(*safe, strict=True)):
            self._widths[index] = max(self._widths[index], *map(_width, column))
        has_colour = _has_colour(stream)
        laid = [self._line(*pair, has_colour) for pair in zip(safe, given, strict=True)]
        if self._headings:
            head, self._headings = self._line(self._headings, self._headings, False), None
            laid.insert(0, click.style(head, bold=True) if has_colour else head)
        _write(laid, stream)

    def _line(self, cells: Sequence[str], given: Sequence[str], has_colour: bool) -> str:
        parts = []
        for cell, source, width in zip(cells, given, self._widths, strict=True):
            gap = " " * (width - _width(cell))
            if has_colour and isinstance(source, Toned):
                cell = click.style(cell, fg=_COLOURS[source.tone])
            parts.append(cell + gap)
        return "  ".join(parts).rstrip()


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, empty: str = "") -> None:
    """With `empty`, that remark takes the place of a table without rows."""
    grid, is_empty = Table(*headings), True
    for batch in batches(rows):
        grid.add(batch)
        is_empty = False
    if is_empty:
        note(empty) if empty else grid.add([])


def facts(pairs: Iterable[tuple[str, object]], indent: int = 0, *, err: bool = False) -> None:
    """Names with their values, which may have several lines. An empty one is left out."""
    stream = sys.stderr if err else sys.stdout
    shown = [(printable(name), value) for name, value in pairs if value not in ("", None)]
    width = max((_width(name) for name, _ in shown), default=0) + 2
    laid = []
    for name, value in shown:
        body = printable_lines(str(value)) if isinstance(value, Block) else printable(str(value))
        if isinstance(value, Toned) and _has_colour(stream):
            body = click.style(body, fg=_COLOURS[value.tone])
        body = body.replace("\n", "\n" + " " * (indent + width))
        laid.append(" " * indent + name + " " * (width - _width(name)) + body)
    _write(laid, stream)

"""Reads the JSON that a flag or a file gives."""

import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

import click

from tenuto.cli import flags, output

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)

_SPACE = re.compile(r"\s*")


def read_text(path: str) -> str:
    """A file, or standard input for `-`, with plain line ends."""
    import io

    try:
        with click.open_file(path, "rb") as file:
            data = file.read()
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise click.ClickException(f"{path} is not Unicode text. Save it as UTF-8.") from None


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def split_json(text: str) -> list[str]:
    """JSON values with space between them, each as it is written. Raises `ValueError`."""
    scan = json.JSONDecoder(parse_constant=_no_constant, parse_int=str).raw_decode
    found, end = [], 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            end = scan(text, start)[1]
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        found.append(text[start:end])
    return found


def json_values(flag: str, text: str | None, path: str | None) -> list[bytes]:
    """The values of a flag, or else of its file."""
    source = flag
    if text is not None and path:
        output.note(f"{flag} is given, so {path} is not read.")
    elif path:
        source, text = path, read_text(path)
        if not text.strip():
            raise click.ClickException(f"{path} is empty. For no input, leave out its flag.")
    try:
        found = split_json(text or "")
    except ValueError as error:
        advice = ""
        if source == flag and (text or "").lstrip()[:1] not in '{["':
            advice = """ A string needs double quotes of its own, as in '"text"'."""
        raise click.ClickException(f"{source} is not JSON: {error}.{advice}") from None
    return [value.encode() for value in found]


def payload(text: str | None, path: str | None, flag: str = "--input") -> dict[str, bytes]:
    """Arguments, as a request's field."""
    return {"data": b" ".join(json_values(flag, text, path))}


def fields(keys: list[str], found: list[bytes], flag: str) -> dict[str, Any]:
    from tenuto.views.words import count

    if len(keys) != len(found):
        counts = f"{count(len(keys), 'key')}, for {count(len(found), 'value')}"
        raise click.UsageError(f"{flag} has {counts}.")
    return {key: {"data": value} for key, value in zip(keys, found, strict=True)}


options: Callable[[Any], Any] = flags.together(
    click.option("--input", "-i", "text", metavar="JSON", help="Arguments, with space between."),
    click.option("--input_file", "--if", "path", type=FILE, help="The same, from a file or -."),
)

"""`--format`: records with the field names of `cadence`, as JSON or by a template."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click

from tenuto.cli import flags, output

Record = dict[str, Any]

_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_FIELD = re.compile(r"\s*(json\s+)?(\.|(\.[\w-]+)+)\s*")


def _checked(_: click.Context, __: click.Parameter, style: str | None) -> str | None:
    if style is None or style.lower() in ("table", "json"):
        return "json" if style and style.lower() == "json" else None
    actions = _ACTION.findall(style)
    if not actions or not all(map(_FIELD.fullmatch, actions)):
        raise click.BadParameter(
            "give table, json, or a template whose parts are {{.Field}} or {{json .Field}}."
        )
    return style


options: Callable[[Any], Any] = flags.together(
    output.json_option,
    click.option(
        "--format",
        "style",
        metavar="table|json|TEMPLATE",
        callback=_checked,
        help="A template names fields of the JSON, as in '{{.Field}}'.",
    ),
)


def _filled(template: str, record: Record) -> str:
    def value(action: re.Match[str]) -> str:
        found: Any = record
        names = [name for name in action[1].strip().partition(".")[2].split(".") if name]
        if names and names[0] not in record:
            raise click.UsageError(f"There is no field {names[0]}. There are {', '.join(record)}.")
        for name in names:
            found = found.get(name) if isinstance(found, dict) else None
        if action[1].lstrip().startswith("json") or not isinstance(found, str | None):
            return output.json_line(found)
        return output.printable(found or "")

    return _ACTION.sub(value, template)


def _array(records: Iterable[Record]) -> Iterator[str]:
    yield "["
    held = None
    for line in map(output.json_line, records):
        if held:
            yield f"{held},"
        held = line
    yield from filter(None, [held, "]"])


def many(records: Iterable[Record], style: str) -> None:
    output.lines(_array(records) if style == "json" else (_filled(style, r) for r in records))


def one(record: Record, style: str) -> None:
    output.lines([output.json_line(record) if style == "json" else _filled(style, record)])

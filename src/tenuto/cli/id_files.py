"""Reads a list of runs as people keep one: typed, from a spreadsheet, or from `workflow list`.

A row has a workflow id and perhaps a run id. A workflow id may hold any character, but a run id is
a UUID, and that or a header row shows what separates the columns.
"""

import re
from collections.abc import Iterator

import click

from tenuto.cli import inputs

_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_MARKS = "\t,;|"
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
_WORKFLOW = ("workflowid", "workflowids", "wid", "workflow", "id")
_RUN = ("runid", "runids", "rid", "run")
_TITLE_ROWS = 10

_Row = tuple[int, list[str]]  # Its line's number, and its cells.


def _cells(line: str, separator: str) -> list[str]:
    import csv

    if separator == "  ":
        return re.split(r" {2,}", line.strip())
    if len(separator) > 1:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    for number, line in enumerate(lines, 1):
        cells = [cell.strip() for cell in _cells(line, separator)]
        if any(cell.strip(_MARKS) for cell in cells):
            yield number, cells


def _header(lines: list[str], separator: str) -> tuple[int, int, int | None] | None:
    """Its line's number, and the columns of the two ids."""
    for place, (number, cells) in enumerate(_rows(lines[:_TITLE_ROWS], separator)):
        names = [re.sub(r"[\s_-]", "", cell).lower() for cell in cells]
        workflow, run = (
            next((names.index(name) for name in known if name in names), None)
            for known in (_WORKFLOW, _RUN)
        )
        # Further down, "workflow" or "id" alone is more likely a workflow's id than a heading.
        if workflow is not None and (
            not place or run is not None or names[workflow] in _WORKFLOW[:2]
        ):
            return number, workflow, run
    return None


def _separator(path: str, lines: list[str]) -> str:
    for separator in (*_MARKS, "  "):
        header = _header(lines, separator)
        if header and len(_cells(lines[header[0] - 1], separator)) > 1:
            return separator
    for mark in (*_MARKS, " "):
        before_run_id = re.compile(rf'^[^{mark}]+[{mark}]\s*"?{_UUID}|"[{mark}]\s*"?{_UUID}')
        if any(before_run_id.search(line.strip()) for line in lines):
            return mark
    for number, cells in _rows(lines, "\t"):
        is_quoted = lines[number - 1].strip() == f'"{cells[0]}"'
        if not is_quoted and (found := re.search("[,;|]", cells[0])):
            raise click.ClickException(
                f"Line {number} of {path} has {found.group()!r} in {cells[0][:200]!r}. If that "
                f"separates columns, add --input_separator {found.group()!r}. If it is part of the "
                "id, add --input_separator tab."
            )
    return "\t"


def read(path: str, separator: str | None, *, run_ids: bool = True) -> list[tuple[str, str]]:
    """Workflow ids with their run ids, which may be empty."""
    import csv

    lines = inputs.read_text(path).split("\n")
    try:
        separator = _SPELLED.get(separator, separator) if separator else _separator(path, lines)
        start, workflow, run = _header(lines, separator) or (0, 0, 1)
        rows = [(number, cells) for number, cells in _rows(lines, separator) if number > start]
    except (csv.Error, ValueError) as error:
        raise click.ClickException(f"Cannot read {path} as a list of ids: {error}.") from None
    found = []
    for number, cells in rows:
        workflow_id, run_id = (
            cells[column] if column is not None and column < len(cells) else ""
            for column in (workflow, run if run_ids else None)
        )
        if not workflow_id:
            raise click.ClickException(f"Line {number} of {path} has no workflow id.")
        if run_id and not re.fullmatch(_UUID, run_id):
            raise click.ClickException(
                f"Line {number} of {path} has {run_id[:200]!r} where a run id belongs. "
                "Name the columns workflow_id and run_id in a first row."
            )
        found.append((workflow_id, run_id.lower()))
    return found

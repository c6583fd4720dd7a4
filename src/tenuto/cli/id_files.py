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
_ALIGNED = "  "  # As in a table that was printed.
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
_WORKFLOW = ("workflowid", "workflowids", "wid", "workflow", "id")
_RUN = ("runid", "runids", "rid", "run")
_TITLE_ROWS = 10

_Row = tuple[int, list[str]]  # Its line's number, and its cells.


def _split(lines: list[str], separator: str, strict: bool) -> Iterator[_Row]:
    import csv

    if len(separator) > 1:
        pattern = " {2,}" if separator == _ALIGNED else re.escape(separator)
        yield from enumerate((re.split(pattern, line) for line in lines), 1)
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        yield reader.line_num, cells


def _rows(lines: list[str], separator: str, *, strict: bool = False) -> Iterator[_Row]:
    """Those that are not empty."""
    for number, cells in _split(lines, separator, strict):
        if any(cell.strip(_MARKS + " ") for cell in cells):
            yield number, [cell.strip() for cell in cells]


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
    for separator in (*_MARKS, _ALIGNED):
        header = _header(lines, separator)
        if header and separator in lines[header[0] - 1]:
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

    lines = [line.strip(" ") for line in inputs.read_text(path).split("\n")]
    try:
        separator = _SPELLED.get(separator, separator) if separator else _separator(path, lines)
        start, workflow, run = _header(lines, separator) or (0, 0, 1)
        rows = [row for row in _rows(lines, separator, strict=True) if row[0] > start]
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

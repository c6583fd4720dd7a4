"""Prints and exports a run's events."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, output, terminal, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import describing, runs

if TYPE_CHECKING:
    from tenuto.wire import pb

_FIELD_CHARACTERS = 500
_WHOLE = 2**31
_USUAL_TYPE = len("WorkflowExecutionCompleted")

_limit_option = click.option(
    "--max_field_length",
    "--maxl",
    "limit",
    type=values.COUNT,
    help=f"Cut each value here; 0 for never. By default {_FIELD_CHARACTERS} in a table.",
)
detail_options: Callable[[Any], Any] = flags.together(
    click.option("--show_detail", "--sd", is_flag=True, help="Every field of each event."),
    _limit_option,
)


@dataclass
class Printer:
    """Takes events in order, some at a time."""

    session: Session
    is_full: bool = False
    limit: int | None = None
    err: bool = False
    raw_time: bool = False
    with_version: bool = False
    is_live: bool = True  # Then the widths cannot be learnt from the first rows.

    def __post_init__(self) -> None:
        from tenuto.views import events

        self._summary = events.Summaries()
        self._limit = self.limit or (
            _WHOLE if self.is_full or self.limit == 0 else _FIELD_CHARACTERS
        )
        version = ["Version"] * self.with_version
        least = (0, 0, _USUAL_TYPE) if self.is_live else ()
        self._table = output.Table(
            "Event", "Time", "Type", *version, "Details", least=least, err=self.err
        )

    def add(self, found: Sequence[pb.HistoryEvent]) -> None:
        from tenuto.views import fields

        found = [self.session.reveal(event) for event in found]
        if not self.is_full:
            self._table.add([*self._head(e), self._summary(e, self._limit)] for e in found)
            return
        for event in found:
            output.text("  ".join(self._head(event)), err=self.err)
            texts = ((field, field.text(self._limit)) for field in fields.of_event(event))
            pairs = (
                (f.name, text if f.kind == "text" else output.Block(text)) for f, text in texts
            )
            output.facts(pairs, 4, err=self.err)

    def _head(self, event: pb.HistoryEvent) -> list[str]:
        from tenuto.views import events

        time = event.event_time
        return [
            str(event.event_id),
            str(time.ToNanoseconds()) if self.raw_time else output.stamp(time),
            output.toned(events.kind(event), events.tone(event)),
            *[str(event.version)] * self.with_version,
        ]


def _reset_points(found: Iterable[pb.HistoryEvent]) -> Iterator[pb.HistoryEvent]:
    ends = [f"decision_task_{end}_event_attributes" for end in ("completed", "failed", "timed_out")]
    return (event for event in found if event.WhichOneof("attributes") in ends)


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[Any]:
    """A file that is there whole or not at all. A device or a pipe is written as it is."""
    is_plain = path != "-" and (os.path.isfile(path) or not os.path.exists(path))
    target = os.path.realpath(path)
    partial = f"{target}.{os.getpid()}.part" if is_plain else path
    try:
        with click.open_file(partial, "wb") as file:
            yield file
        if is_plain:
            os.replace(partial, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if is_plain:
            with contextlib.suppress(OSError):
                os.remove(partial)


def _export(found: Iterable[pb.HistoryEvent], path: str, total: int) -> None:
    from tenuto.views import words
    from tenuto.wire import export

    count = 0
    with (
        _replacing(path) as file,
        terminal.progress("Exporting", lambda: total, shown=path != "-") as advance,
    ):
        for batch in output.batches(found):
            entries = export.write(batch).removeprefix(b"[").removesuffix(b"\n]\n")
            file.write((b"," if count else b"[") + entries)
            count += len(batch)
            advance(len(batch))
        file.write(b"\n]\n")
    if path != "-":
        output.say(f"Wrote {words.count(count, 'event')} to {path}.")


@click.command("show")
@runs.options
@click.option(
    "--output_filename",
    "--of",
    "path",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Write the whole history there instead, for a replayer.",
)
@click.option(
    "--event_id", "--eid", type=click.IntRange(1), metavar="N", help="Only this, in full."
)
@click.option("--reset_points_only", is_flag=True, help="Only the events that reset can take.")
@click.option("--print_full", "--pf", is_flag=True, help="Every field of each event.")
@_limit_option
@click.option("--print_raw_time", "--prt", is_flag=True, help="Times as Unix nanoseconds.")
@click.option("--print_datetime", "--pdt", is_flag=True, hidden=True)  # Times always have dates.
@click.option("--print_event_version", "--pev", is_flag=True)
@runs.consistency_option
@output.json_option
@click.pass_obj
def show(
    session: Session, /, workflow_id: str, run_id: str, event_id: int | None, **given: Any
) -> None:
    """Show a run's history."""
    described = runs.describe(session, workflow_id, run_id, given["consistency"])
    info = described.workflow_execution_info
    found = runs.events(
        session,
        workflow_id,
        info.workflow_execution.run_id,
        query_consistency_level=given["consistency"],
    )
    is_partial = event_id or given["reset_points_only"]
    if given["path"]:
        if is_partial:
            raise click.UsageError("--output_filename writes the whole history, not chosen events.")
        _export(found, given["path"], info.history_length)
        return
    if event_id:
        if event_id > info.history_length:
            raise click.ClickException(f"The run has events 1 to {info.history_length}.")
        found = iter([next(event for event in found if event.event_id == event_id)])
    if given["reset_points_only"]:
        found = _reset_points(found)
    if given["print_json"]:
        output.json_lines(map(session.reveal, found))
        return
    printer = Printer(
        session,
        is_full=bool(event_id or given["print_full"]),
        limit=given["limit"],
        raw_time=given["print_raw_time"],
        with_version=given["print_event_version"],
        is_live=False,
    )
    for batch in output.batches(found):
        printer.add(batch)
    if not is_partial:  # An activity that is being retried has no events to show it.
        describing.pending_activities(session.reveal(described))


show_id = runs.positional("showid", show)

"""Finds the event that a reset type stands for. The server takes only an event's id."""

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, output, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import runs

if TYPE_CHECKING:
    from tenuto.wire import pb

_TYPES = values.Word(
    "FirstDecisionCompleted",
    "LastDecisionCompleted",
    "FirstDecisionScheduled",
    "LastDecisionScheduled",
    "LastContinuedAsNew",
    "BadBinary",
    "DecisionCompletedTime",
)
_NEEDS = {
    "decision_offset": ("LastDecisionCompleted", "LastDecisionScheduled"),
    "reset_bad_binary_checksum": ("BadBinary",),
    "earliest_time": ("DecisionCompletedTime",),
    "latest_time": ("DecisionCompletedTime",),
}

options: Callable[[Any], Any] = flags.together(
    click.option("--reset_type", type=_TYPES, metavar="TYPE", help=", ".join(_TYPES.choices) + "."),
    click.option(
        "--decision_offset",
        type=values.whole(-(2**31), 0),
        metavar="-N",
        help="Go so many decisions further back from the last.",
    ),
    click.option("--reset_bad_binary_checksum", metavar="CHECKSUM", help="For BadBinary."),
    click.option(
        "--earliest_time",
        "--et",
        type=values.TIME,
        help="For DecisionCompletedTime: the first decision from this time on.",
    ),
    click.option("--latest_time", "--lt", type=values.TIME, help="Or the last up to it."),
)


class NoPoint(click.ClickException):
    """The run has no event of the kind that is asked for."""


def check(given: dict[str, Any]) -> None:
    kind = given["reset_type"]
    for flag, kinds in _NEEDS.items():
        if given[flag] and kind not in kinds:
            raise click.UsageError(f"--{flag} needs --reset_type {' or '.join(kinds)}.")
    if kind == "BadBinary" and not given["reset_bad_binary_checksum"]:
        raise click.UsageError("BadBinary needs --reset_bad_binary_checksum.")
    has_one_time = (given["earliest_time"] is None) != (given["latest_time"] is None)
    if kind == "DecisionCompletedTime" and not has_one_time:
        raise click.UsageError(
            "DecisionCompletedTime needs either --earliest_time or --latest_time."
        )


@dataclass(frozen=True)
class _Run:
    session: Session
    workflow_id: str
    run_id: str

    def events(self, **settings: Any) -> Iterator["pb.HistoryEvent"]:
        return runs.events(self.session, self.workflow_id, self.run_id, **settings)

    def completed(self, earliest: int | None = None, latest: int | None = None) -> Iterator[int]:
        from tenuto.wire.values import instant

        for event in self.events():
            if event.HasField("decision_task_completed_event_attributes"):
                time = instant(event.event_time)
                if latest is not None and time > latest:
                    return
                if earliest is None or time >= earliest:
                    yield event.event_id

    def scheduled(self) -> Iterator[int]:
        """The event after each scheduling, which is not the next if others came in between."""
        for event in self.events():
            timed_out = event.decision_task_timed_out_event_attributes
            if event.HasField("decision_task_started_event_attributes") or (
                timed_out.scheduled_event_id and not timed_out.started_event_id
            ):
                yield event.event_id


def _first(found: Iterator[int], what: str) -> int:
    if (event_id := next(found, None)) is None:
        raise NoPoint(f"The run has no {what}.")
    return event_id


def _last(found: Iterator[int], what: str, offset: int = 0) -> int:
    """An offset beyond the first stops there."""
    return _first(iter(collections.deque(found, maxlen=1 - offset)), what)


def _bad_binary(run: _Run, checksum: str) -> tuple[str, int]:
    info = runs.describe(run.session, run.workflow_id, run.run_id).workflow_execution_info
    for point in info.auto_reset_points.points:
        if point.binary_checksum == checksum and point.resettable:
            return point.run_id, point.first_decision_completed_id
    raise NoPoint(f"The run has no decision by the binary {checksum!r}.")


def find(session: Session, workflow_id: str, run_id: str, given: dict[str, Any]) -> tuple[str, int]:
    """The run to reset, which may be an earlier one of the chain, and the event."""
    run, offset = _Run(session, workflow_id, run_id), given["decision_offset"] or 0
    completed, taken = "completed decision", "decision that a worker has taken"
    match given["reset_type"]:
        case "FirstDecisionCompleted":
            return run_id, _first(run.completed(), completed)
        case "LastDecisionCompleted":
            return run_id, _last(run.completed(), completed, offset)
        case "FirstDecisionScheduled":
            return run_id, _first(run.scheduled(), taken)
        case "LastDecisionScheduled":
            return run_id, _last(run.scheduled(), taken, offset)
        case "BadBinary":
            return _bad_binary(run, given["reset_bad_binary_checksum"])
        case "LastContinuedAsNew":
            started = next(run.events(page_size=1)).workflow_execution_started_event_attributes
            if not (before := started.continued_execution_run_id):
                raise NoPoint("The run does not continue an earlier one.")
            return before, _last(_Run(session, workflow_id, before).completed(), completed)
    if (time := given["earliest_time"]) is not None:
        what = f"{completed} from {output.moment(time)} on"
        return run_id, _first(run.completed(earliest=time), what)
    what = f"{completed} up to {output.moment(given['latest_time'])}"
    return run_id, _last(run.completed(latest=given["latest_time"]), what)

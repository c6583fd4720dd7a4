"""Reads a run's history a page at a time: whether it is whole and in order, and what it gives."""

import asyncio
from collections.abc import Iterator

import msgspec
from google.protobuf.message import DecodeError

from tenuto.core import events
from tenuto.core.run import Run
from tenuto.core.state import BUFFERED, Facts, Live
from tenuto.engine import blob_uses
from tenuto.engine.history import Reader
from tenuto.store.protocol import Chunk, Damaged, Store
from tenuto.wire import limits, pb
from tenuto.wire.values import attributes, instant

UNREADABLE = (Damaged, DecodeError, msgspec.DecodeError, UnicodeDecodeError)
"""What a row raises whose bytes have been damaged."""

Branches = list[tuple[int, str]]

_FAR = 2 * limits.HISTORY_EVENTS
_FAULTS_KEPT = 10
_BREAKS_DECISION = {"DecisionTaskFailed", "DecisionTaskTimedOut"}
_ENDS_DECISION = {"DecisionTaskCompleted", *_BREAKS_DECISION}
_CLOSES = {
    f"WorkflowExecution{how}"
    for how in ("Completed", "Failed", "Canceled", "Terminated", "TimedOut", "ContinuedAsNew")
}
_NEEDS_DECISION = {
    "WorkflowExecutionSignaled",
    "WorkflowExecutionCancelRequested",
    "TimerFired",
    "ChildWorkflowExecutionStarted",
    "StartChildWorkflowExecutionFailed",
    "ExternalWorkflowExecutionSignaled",
    "ExternalWorkflowExecutionCancelRequested",
    "SignalExternalWorkflowExecutionFailed",
    "RequestCancelExternalWorkflowExecutionFailed",
    *_BREAKS_DECISION,
    *(f"ActivityTask{how}" for how in ("Completed", "Failed", "TimedOut", "Canceled")),
    *(f"Child{close}" for close in _CLOSES),
}
_BEGINNINGS = ("scheduled_event_id", "initiated_event_id", "started_event_id")


def kind(event: pb.HistoryEvent) -> str:
    return type(attributes(event)).__name__.removesuffix("EventAttributes")


async def chunks_from(store: Store, branch: str, first_id: int, size: int = 1) -> list[Chunk]:
    return await store.history(branch, first_id, first_id + _FAR, size)


async def trace(store: Store, run_id: str) -> Branches:
    """A run's branches without its state. A reset's first event names the run that it left."""
    found, branch = Branches(), run_id
    while branch and (chunks := await chunks_from(store, branch, 1)):
        if not found or chunks[0].first_id < found[0][0]:
            found.insert(0, (chunks[0].first_id, branch))
        first = pb.History.FromString(chunks[0].data).events[0]
        branch = getattr(attributes(first), "base_run_id", "")
    return found


class Audit:
    def __init__(self, store: Store, domain_id: str, run_id: str, branches: Branches) -> None:
        self.branches = branches
        self.run = Run(run_id, Facts(), Live())
        self.lost = ""  # Why it cannot be read to its end.
        self.faults: list[str] = []
        self.news_id = 0  # The last event that a decision has to show.
        self.size = 0
        self.first = self.last = pb.HistoryEvent()
        self.absent_blobs: list[str] = []
        self._store, self._domain_id = store, domain_id
        self._previous = ""
        self._is_deciding = False
        self._clock = self._made_by = 0
        self._ended: set[tuple[int, bool]] = set()

    @property
    def end_id(self) -> int:
        return self.run.facts.next_event_id

    async def catch_up(self, least_end: int, *, is_cut: bool = False) -> None:
        """Read all that the store has beyond what has been read or, if it `is_cut`, no further."""
        try:
            while self.branches and ((self.run.open and not is_cut) or self.end_id < least_end):
                if not await self._read_page(least_end if is_cut else self.end_id + _FAR):
                    break
            if self.end_id < max(least_end, self.branches[-1][0] + 1 if self.branches else 2):
                self.lost = f"Event {self.end_id} of its history is missing."
        except events.CorruptHistory as error:
            self.lost = str(error)
        except UNREADABLE:
            self.lost = f"Its history cannot be read from event {self.end_id} on."

    async def _read_page(self, until: int) -> bool:
        store, end_id = self._store, self.end_id
        try:
            data, _ = await Reader(store, self.branches, (), 0).page(end_id, until)
        except events.CorruptHistory:
            later = await chunks_from(store, self.branches[-1][1], end_id)
            if later and later[0].first_id > end_id:
                raise events.CorruptHistory(f"Event {end_id} of its history is missing.") from None
            return False
        self.size += len(data)
        for event in pb.History.FromString(data).events:
            self._take(event)
        self.absent_blobs += await blob_uses.absent(store, self._domain_id, [data])
        await asyncio.sleep(0)  # Reads may not suspend.
        return self.end_id > end_id

    def _take(self, event: pb.HistoryEvent) -> None:
        name = kind(event)
        if name == "NoneType" or (name == "WorkflowExecutionStarted") != (self.end_id == 1):
            raise events.CorruptHistory(f"Event {self.end_id} of its history is of a wrong kind.")
        events.replay(self.run, event)
        self.faults += (*self._order(event, name), *self._references(event, name))
        del self.faults[_FAULTS_KEPT:]
        self.first, self.last = event if event.event_id == 1 else self.first, event
        self._previous = name
        if name in _NEEDS_DECISION:
            self.news_id = event.event_id

    def _order(self, event: pb.HistoryEvent, name: str) -> Iterator[str]:
        if self._previous in _CLOSES:
            yield f"Event {event.event_id} comes after its close."
        if self._previous == "DecisionTaskStarted" and name not in _ENDS_DECISION:
            yield f"The decision that started at event {event.event_id - 1} is followed by {name}."
        if name == "DecisionTaskScheduled":
            if self._is_deciding:
                yield f"Event {event.event_id} schedules a second decision."
            self._is_deciding = True
        elif name in _ENDS_DECISION:
            self._is_deciding = False
        elif name == "DecisionTaskStarted":
            if instant(event.event_time) < self._clock:
                yield f"Its clock goes back at event {event.event_id}."
            self._clock = instant(event.event_time)

    def _references(self, event: pb.HistoryEvent, name: str) -> Iterator[str]:
        """A decision's events follow it with none between, and whatever began ends at most once."""
        what = attributes(event)
        decision = getattr(what, "decision_task_completed_event_id", 0)
        is_answer = hasattr(what, "initiated_event_id") or name == "RequestCancelActivityTaskFailed"
        if decision and decision != self._made_by and not is_answer and name not in _CLOSES:
            yield f"Event {event.event_id} is apart from its decision."
        self._made_by = event.event_id if name == "DecisionTaskCompleted" else decision
        if getattr(what, "started_event_id", 0) == BUFFERED:
            yield f"Event {event.event_id} refers to one that was only buffered."
        if began := next(filter(None, (getattr(what, field, 0) for field in _BEGINNINGS)), 0):
            if (outcome := (began, name.endswith("Started"))) in self._ended:
                yield f"Event {event.event_id} repeats an outcome of event {began}."
            self._ended.add(outcome)

"""Adds events to a run: to its history, or to its buffer while a decision is in flight.

Event ids have no gaps, and nothing comes between a decision's start and its end.
"""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import Message

from tenuto.core.apply import EFFECTS
from tenuto.core.run import Run
from tenuto.core.state import BUFFERED, Activity, Child, Facts
from tenuto.env import SECOND
from tenuto.wire import limits, pb
from tenuto.wire.values import attributes, instant

_FIELDS: dict[type, str] = {
    getattr(pb, field.message_type.name): field.name
    for field in pb.HistoryEvent.DESCRIPTOR.oneofs_by_name["attributes"].fields
    if field.message_type
}

# For the start and close events of activities and children, the field that names the item.
_STARTS: dict[type, str] = {
    pb.ActivityTaskStartedEventAttributes: "scheduled_event_id",
    pb.ChildWorkflowExecutionStartedEventAttributes: "initiated_event_id",
}
_CLOSES: dict[type, str] = {
    pb.ActivityTaskCompletedEventAttributes: "scheduled_event_id",
    pb.ActivityTaskFailedEventAttributes: "scheduled_event_id",
    pb.ActivityTaskTimedOutEventAttributes: "scheduled_event_id",
    pb.ActivityTaskCanceledEventAttributes: "scheduled_event_id",
    pb.ChildWorkflowExecutionCompletedEventAttributes: "initiated_event_id",
    pb.ChildWorkflowExecutionFailedEventAttributes: "initiated_event_id",
    pb.ChildWorkflowExecutionCanceledEventAttributes: "initiated_event_id",
    pb.ChildWorkflowExecutionTimedOutEventAttributes: "initiated_event_id",
    pb.ChildWorkflowExecutionTerminatedEventAttributes: "initiated_event_id",
}


class Congested(Exception):
    """The run takes no more events until its decision ends. The sender should wait."""

    def __init__(self, run: Run) -> None:
        self.run_id = run.run_id


def is_congested(run: Run) -> bool:
    return len(run.buffer) >= limits.BUFFERED_EVENTS or run.buffer_bytes >= limits.BUFFERED_BYTES


def admit(run: Run) -> None:
    """Push back on a sender while the buffer is full."""
    if is_congested(run):
        raise Congested(run)


def fill(event: pb.HistoryEvent, run: Run, what: Message, time: int) -> pb.HistoryEvent:
    """Give a blank event its attributes, its time and its version."""
    event.version, event_time = run.version, event.event_time
    event_time.seconds = time // SECOND
    event_time.nanos = time % SECOND * 1000
    getattr(event, _FIELDS[type(what)]).CopyFrom(what)
    return event


def _count(facts: Facts, version: int) -> int:
    event_id = facts.next_event_id
    facts.next_event_id = event_id + 1
    if not facts.versions or facts.versions[-1][1] != version:
        facts.versions.append((event_id, version))
    return event_id


def _append(run: Run) -> pb.HistoryEvent:
    if run.events is None:
        run.events = pb.History()
        run.unsaved = run.events.events
        if run.version != run.live.branch_version:  # So no two clusters ever write the same one.
            run.fork(str(run.version))
    run.dirty, run.live.updated_at = True, run.now
    event: pb.HistoryEvent = run.unsaved.add()
    return event


def record(run: Run, what: Message, time: int = 0) -> int:
    """Append an event to history, apply it, and return its id. Its time is by default the run's."""
    time = time or run.now
    event = fill(_append(run), run, what, time)
    event.event_id = event_id = _count(run.facts, run.version)
    EFFECTS[type(what)](run, event_id, time, what)
    return event_id


def stage(run: Run, what: Message, time: int = 0) -> pb.HistoryEvent:
    """Apply an event that `flush` will give its place in history."""
    EFFECTS[type(what)](run, BUFFERED, time or run.now, what)
    run.touch()
    return fill(pb.HistoryEvent(), run, what, time or run.now)


def arrive(run: Run, what: Message, time: int = 0) -> int:
    """Record an event from outside the workflow, or buffer it."""
    if not run.in_flight:
        return record(run, what, time)
    event = stage(run, what, time)
    run.buffer.append(event)
    run.buffer_bytes += event.ByteSize()
    return BUFFERED


def flush(run: Run, by_products: Sequence[pb.HistoryEvent] = ()) -> bool:
    """Move the buffer, and then staged events, to history. Says whether any was buffered."""
    if not run.buffer and not by_products:
        return False
    buffered, run.buffer, run.buffer_bytes = run.buffer, [], 0
    buffered.sort(key=lambda event: type(attributes(event)) in _CLOSES)
    started_ids: dict[int, int] = {}
    for staged in (*buffered, *by_products):
        event = _append(run)
        event.CopyFrom(staged)
        event.version = run.version
        event.event_id = event_id = _count(run.facts, run.version)
        what: Any = attributes(event)
        if field := _STARTS.get(type(what)):
            started_ids[getattr(what, field)] = event_id
        elif (field := _CLOSES.get(type(what))) and what.started_event_id == BUFFERED:
            what.started_event_id = started_ids[getattr(what, field)]
    for item_id, event_id in started_ids.items():
        item = run.items.get(item_id)
        if isinstance(item, Activity | Child):
            item.started_id = event_id
            run.put(item)
    return bool(buffered)


class CorruptHistory(Exception):
    pass


def replay(run: Run, event: pb.HistoryEvent) -> None:
    """Apply an event that is already in history. A blank run and all its events give the run."""
    expected = _count(run.facts, event.version)
    if event.event_id != expected:
        raise CorruptHistory(f"Run {run.run_id} has event {event.event_id} at place {expected}.")
    what, run.version = attributes(event), event.version
    EFFECTS[type(what)](run, expected, instant(event.event_time), what)


def adopt(run: Run, event: pb.HistoryEvent) -> None:
    """Append an event of another cluster. Its failover versions mean nothing in this one."""
    event.version = run.version
    _append(run).CopyFrom(event)
    replay(run, event)

"""What must hold of stored state, whatever has happened. A check only reads, and yields problems.

Each takes one run as it is stored, so it can be run on any part of a store. Those that read further
rows are exact while the run does not change, so a problem in a live store needs a second look.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from tenuto.core import deadlines, describe, events, search_attributes
from tenuto.core.run import Run
from tenuto.core.state import (
    BUFFERED,
    Activity,
    Facts,
    Item,
    Live,
    Message,
    Place,
    Standing,
    WorkflowRecord,
)
from tenuto.engine import listings, saved
from tenuto.engine.history import Reader
from tenuto.env import MINUTE
from tenuto.search.query import Query, Test
from tenuto.store.protocol import Store, Wake
from tenuto.wire import lanes, limits, pb
from tenuto.wire.values import attributes, instant

T = TypeVar("T")
R = TypeVar("R")

_ENDS_DECISION = {"DecisionTaskCompleted", "DecisionTaskFailed", "DecisionTaskTimedOut"}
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
    *(f"ActivityTask{how}" for how in ("Completed", "Failed", "TimedOut", "Canceled")),
    *(f"Child{close}" for close in _CLOSES),
}
_UNRECORDED = ("task", "heartbeat_at", "lost_attempts", "last_identity", "failed_at", "paused_for")
_LAST = 2**62


class Stored(NamedTuple):
    wake: Wake
    run: Run
    history: list[pb.HistoryEvent]


def kind(event: pb.HistoryEvent) -> str:
    return type(attributes(event)).__name__.removesuffix("EventAttributes")


async def _run(store: Store, domain_id: str, workflow_id: str, run_id: str) -> Run | None:
    row = await store.run(domain_id, workflow_id, run_id)
    if row is None:
        return None
    head = saved.decode_head(row[1])
    return saved.restore(run_id, row[0], head, await store.parts(run_id) if head.has_parts else {})[
        0
    ]


async def _current(store: Store, domain_id: str, workflow_id: str) -> Run | None:
    row = await store.workflow(domain_id, workflow_id)
    record = msgspec.msgpack.decode(row, type=WorkflowRecord) if row else WorkflowRecord()
    return await _run(store, domain_id, workflow_id, record.current)


async def _stored(store: Store, wake: Wake) -> Stored | None:
    if (run := await _run(store, wake.domain_id, wake.workflow_id, wake.run_id)) is None:
        return None
    reader, history = Reader(store, run.live.branches, (), 0), list[pb.HistoryEvent]()
    while len(history) + 1 < run.facts.next_event_id:
        page, _ = await reader.page(len(history) + 1, run.facts.next_event_id)
        history += pb.History.FromString(page).events
    return Stored(wake, run, history)


async def everything(store: Store, at_once: int = 1) -> AsyncIterator[Stored]:
    """Each run and each lane. Raises `CorruptHistory` where events are missing."""
    after = (0, "")
    while wakes := await store.wakeups(after, _LAST, limits.PAGE_RUNS):
        after = (wakes[-1].at, wakes[-1].run_id)
        async for stored in each_of(wakes, lambda wake: _stored(store, wake), at_once):
            if stored:
                yield stored


async def each_of(
    items: Sequence[T], read: Callable[[T], Awaitable[R]], at_once: int
) -> AsyncIterator[R]:
    """In order. One at a time, it suspends only if the store does."""
    for first in range(0, len(items), at_once):
        reads = [read(item) for item in items[first : first + at_once]]
        for result in await asyncio.gather(*reads) if at_once > 1 else [await reads[0]]:
            yield result


async def problems(store: Store, stored: Stored) -> list[str]:
    found = list(_wake_up(stored))
    if stored.run.live.lane is None:
        found += [*_history(stored), *_references(stored), *_rebuild(stored), *_progress(stored)]
    for check in (_places,) if stored.run.live.lane else (_pointer, _backlog, _listing, _berths):
        found += [problem async for problem in check(store, stored)]
    return [f"Run {stored.run.run_id} of {stored.wake.workflow_id!r}: {each}" for each in found]


def _history(stored: Stored) -> Iterator[str]:
    history, kinds = stored.history, list(map(kind, stored.history))
    if [event.event_id for event in history] != list(range(1, len(history) + 1)):
        yield "its event ids have a gap."
    if kinds[0] != "WorkflowExecutionStarted" or "NoneType" in kinds:
        yield "it does not begin with its start, or has an event of no known kind."
    if _CLOSES.intersection(kinds[:-1]) or (kinds[-1] in _CLOSES) == stored.run.open:
        yield "its close is not its last event."
    for event_id, (earlier, later) in enumerate(itertools.pairwise(kinds), 1):
        if earlier == "DecisionTaskStarted" and later not in _ENDS_DECISION:
            yield f"the decision that started at event {event_id} is followed by {later}."
    is_pending, clock = False, 0
    for event, name in zip(history, kinds, strict=True):
        if name == "DecisionTaskScheduled" and is_pending:
            yield f"event {event.event_id} schedules a second decision."
        is_pending = name == "DecisionTaskScheduled" or (is_pending and name not in _ENDS_DECISION)
        if name == "DecisionTaskStarted":
            if instant(event.event_time) < clock:
                yield f"its clock goes back at event {event.event_id}."
            clock = instant(event.event_time)


def _references(stored: Stored) -> Iterator[str]:
    """A decision's events follow it with none between, and whatever began ends at most once."""
    made_by, ended = 0, set[tuple[int, bool]]()
    for event in stored.history:
        what, name = attributes(event), kind(event)
        decision = getattr(what, "decision_task_completed_event_id", 0)
        is_answer = hasattr(what, "initiated_event_id") or name == "RequestCancelActivityTaskFailed"
        if decision and decision != made_by and not is_answer and name not in _CLOSES:
            yield f"event {event.event_id} is apart from its decision."
        made_by = event.event_id if name == "DecisionTaskCompleted" else decision
        if getattr(what, "started_event_id", 0) == BUFFERED:
            yield f"event {event.event_id} refers to one that was only buffered."
        fields = ("scheduled_event_id", "initiated_event_id", "started_event_id")
        if began := next(filter(None, (getattr(what, field, 0) for field in fields)), 0):
            if (began, name.endswith("Started")) in ended:
                yield f"event {event.event_id} repeats an outcome of event {began}."
            ended.add((began, name.endswith("Started")))


def _recorded(run: Run) -> dict[int, Any]:
    def bare(item: Item) -> Any:
        return msgspec.structs.replace(
            item, **{name: None for name in _UNRECORDED if hasattr(item, name)}
        )

    return {
        item.id: bare(item) for item in run.items.values() if not isinstance(item, Message | Place)
    }


def _rebuild(stored: Stored) -> Iterator[str]:
    """The part of the state that history holds equals what history and the buffer give."""
    run, rebuilt = stored.run, Run(stored.run.run_id, Facts(), Live())
    for event in stored.history:
        events.replay(rebuilt, event)
    for event in run.buffer:
        events.stage(rebuilt, attributes(event), instant(event.event_time))
    if rebuilt.facts != run.facts:
        yield f"it has {run.facts}, but its history gives {rebuilt.facts}."
    if _recorded(rebuilt) != _recorded(run):
        yield f"it waits for {_recorded(run)}, but its history gives {_recorded(rebuilt)}."
    ours, theirs = (
        (each.scheduled_id, each.started_id) if each and not each.task.attempt else None
        for each in (run.decision, rebuilt.decision)
    )
    if ours != theirs:
        yield f"its decision is {ours}, but its history gives {theirs}."


def _progress(stored: Stored) -> Iterator[str]:
    run = stored.run
    if run.buffer and not run.in_flight:
        yield "it has buffered events, but no decision in flight."
    if run.open and run.decision is None and not (run.unbegun or run.queued):
        for event in stored.history[run.facts.previous_started_id :]:
            if kind(event) in _NEEDS_DECISION:
                yield f"no decision will show it event {event.event_id}."


def _wake_up(stored: Stored) -> Iterator[str]:
    due = max(deadlines.next_wake(stored.run, stored.wake.at), 1)
    if stored.wake.at > due:
        yield f"it is due at {due}, but wakes at {stored.wake.at}."


async def _pointer(store: Store, stored: Stored) -> AsyncIterator[str]:
    current = await _current(store, stored.wake.domain_id, stored.wake.workflow_id)
    if stored.run.open and (current is None or current.run_id != stored.run.run_id):
        yield "it is open, but not the current run of its id."


async def _backlog(store: Store, stored: Stored) -> AsyncIterator[str]:
    run = stored.run
    for holder in (*run.each(Activity), run.decision):
        if holder and (ticket := holder.task.ticket):
            if run.live.pause:
                yield "it is paused, but has a task in a backlog."
            rows = await store.backlog(ticket.queue, (ticket.position, run.run_id[:-1]), 1)
            if [(row.position, row.run_id) for row in rows] != [(ticket.position, run.run_id)]:
                yield f"its task is missing from the backlog of {ticket.queue}."


async def _listing(store: Store, stored: Stored) -> AsyncIterator[str]:
    run, by_id = stored.run, Query(Test("RunID", "=", (stored.run.run_id,)))
    found = await store.search(stored.wake.domain_id, by_id, None, 2, limits.PAGE_BYTES, MINUTE)
    listed = [
        (
            info.execution_status,
            instant(info.close_time),
            info.parent_execution_info,
            info.search_attributes,
        )
        for info in map(listings.info, found.listings)
    ]
    parent = run.parent.info() if run.parent else pb.ParentExecutionInfo()
    described = (
        describe.execution_status(run),
        run.facts.closed_at,
        parent,
        search_attributes.shown(run),
    )
    if listed != [described]:
        yield f"search shows {listed}, but a description {described}."


async def _berths(store: Store, stored: Stored) -> AsyncIterator[str]:
    run = stored.run
    if run.queued and run.decision is not None:
        yield "it has a decision, but no lane has admitted it."
    for berth in run.live.berths if run.open else ():
        if berth.standing > Standing.ASKING:
            lane = await _current(store, stored.wake.domain_id, lanes.PREFIX + berth.lane)
            place = (
                next((p for p in lane.each(Place) if p.berth == berth.id), None) if lane else None
            )
            if place is None or (berth.standing == Standing.HELD and not place.holding):
                yield f"lane {berth.lane!r} does not have the place that it counts on."


async def _places(store: Store, stored: Stored) -> AsyncIterator[str]:
    """A place whose run has ended is left only until that run's outbox has said so."""
    keeper, domain_id = stored.run, stored.wake.domain_id
    if not keeper.items and not (keeper.live.lane and keeper.live.lane.wake_at):
        yield "the lane is empty, but was left behind."
    told = {message.run_id for message in keeper.each(Message)}
    for place in keeper.each(Place):
        run = await _run(store, domain_id, place.workflow_id, place.berth.partition("/")[0])
        while run and run.live.successor and not any(b.id == place.berth for b in run.live.berths):
            run = await _run(store, domain_id, place.workflow_id, run.live.successor)
        if run and not run.open and place.berth not in told | {m.run_id for m in run.each(Message)}:
            yield f"{place.workflow_id!r} has a place, but has closed."

"""Holds a run's state to its history, and makes the state anew from that.

What history does not hold is taken from the old state, as far as that can still be read.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from tenuto.core import children, closing, decisions, events, firing, schedules
from tenuto.core.run import SCHEDULE, SEARCH_ATTRIBUTES, SEED, Run
from tenuto.core.state import Activity, Child, Errand, Item, Message, Place, Schedule, Task
from tenuto.core.workflow import Turn
from tenuto.wire import pb
from tenuto.wire.messages import RESET_TO
from tenuto.wire.values import attributes, instant

_UNRECORDED = ("task", "heartbeat_at", "lost_attempts", "last_identity", "failed_at", "paused_for")
_RECORDED_ERRANDS = (Errand.START_CHILD, Errand.SIGNAL, Errand.CANCEL)


def tasks(run: Run) -> Iterator[Task]:
    return (each.task for each in (*run.each(Activity), run.decision) if each)


def _is_recorded(run: Run, item: Item) -> bool:
    if isinstance(item, Message):  # A closed run settles its messages without events.
        return run.open and item.errand in _RECORDED_ERRANDS
    return not isinstance(item, Place)


def _recorded(run: Run) -> dict[int, dict[str, object]]:
    return {
        item.id: asdict(item) | dict.fromkeys(_UNRECORDED)
        for item in run.items.values()
        if _is_recorded(run, item)
    }


def _decision(run: Run) -> tuple[int, int] | None:
    """Its scheduled and started events, if it has them."""
    found = run.decision
    return (found.scheduled_id, found.started_id) if found and not found.task.attempt else None


def differences(run: Run, rebuilt: Run) -> Iterator[str]:
    if run.facts != rebuilt.facts:
        given = asdict(rebuilt.facts)
        for name, value in asdict(run.facts).items():
            if value != given[name]:
                yield f"Its {name} is {value!r}, but its history gives {given[name]!r}."
    ours, theirs = _recorded(run), _recorded(rebuilt)
    for item_id in sorted(ours.keys() | theirs.keys()) if ours != theirs else ():
        if ours.get(item_id) != theirs.get(item_id):
            item = run.items.get(item_id) or rebuilt.items[item_id]
            event_id = item.event_id if isinstance(item, Message) else item_id
            what = type(item).__name__.lower()
            yield f"It differs from its history on the {what} of event {event_id}."
    if _decision(run) != _decision(rebuilt):
        yield f"Its decision is {_decision(run)}, but its history gives {_decision(rebuilt)}."
    if (SEED in run.parts) != (SEED in rebuilt.parts):
        yield "It differs from its history on whether it has a retry policy or a cron schedule."
    is_same = run.parts.get(SEARCH_ATTRIBUTES) == rebuilt.parts.get(SEARCH_ATTRIBUTES)
    if not (is_same or run.live.schedule):
        yield "It differs from its history on its search attributes."


def requeue(run: Run) -> None:
    """Offer each waiting task afresh."""
    for activity in run.each(Activity):
        run.dequeue(activity.task)
        run.put(activity)
    if run.decision:
        run.dequeue(run.decision.task)
    run.touch()


def lacks_decision(run: Run, news_id: int) -> bool:
    is_idle = run.open and run.decision is None and not (run.unbegun or run.queued)
    return is_idle and news_id > run.facts.previous_started_id


def proceed(run: Run, news_id: int) -> None:
    """Give the run the decision that it should have."""
    if (not run.in_flight and events.flush(run)) or lacks_decision(run, news_id):
        decisions.notify(run)


def rebuild(
    turn: Turn, run: Run, old: Run, buffer: Sequence[pb.HistoryEvent], last: pb.HistoryEvent
) -> None:
    """Complete a run that has just been replayed up to `last`."""
    run.live, run.summary = old.live, None
    run.begin(turn.now, turn.version)
    _take_items(run, old)
    if run.decision is not None and _decision(old) == _decision(run):
        run.decision = old.decision
    elif run.decision is None and run.open and old.facts.next_event_id == run.facts.next_event_id:
        run.decision = None if _decision(old) else old.decision  # A transient one has no events.
    for key, data in old.parts.items():
        if key not in run.parts and key != SEED and key != SEARCH_ATTRIBUTES:
            run.set_part(key, data)
    for event in buffer if run.open else ():
        events.stage(run, attributes(event), instant(event.event_time))
        run.buffer.append(event)
        run.buffer_bytes += event.ByteSize()
    kept = [task.ticket for task in tasks(run)]
    run.dequeued += {task.ticket for task in tasks(old) if task.ticket}.difference(kept)
    if run.open:
        _resume(turn, run)
    elif not run.live.delete_at:
        settle_close(turn, run, last)
    for receiver, waiting in run.outbox.items():
        run.outbox[receiver] = dict(sorted(waiting.items(), reverse=True))
    run.touch()


def settle_close(turn: Turn, run: Run, last: pb.HistoryEvent) -> None:
    """What follows from a close event that was replayed."""
    what, live = attributes(last), run.live
    live.delete_at = run.facts.closed_at + turn.domain.retention
    live.successor = getattr(what, "new_execution_run_id", live.successor)
    is_terminated = isinstance(what, pb.WorkflowExecutionTerminatedEventAttributes)
    if is_terminated and what.details.data.startswith(RESET_TO):
        live.successor = what.details.data.removeprefix(RESET_TO).decode(errors="replace")
    if not live.successor:
        closing.report_to_parent(run)


def _take_items(run: Run, old: Run) -> None:
    for item in list(run.items.values()):
        earlier = old.items.get(item.id)
        if not _is_recorded(run, item):
            run.drop(item.id)
        elif type(earlier) is type(item) and not _has_started_since(item, earlier):
            for name in filter(item.__struct_fields__.__contains__, _UNRECORDED):
                setattr(item, name, getattr(earlier, name))
            run.put(item)
    for item in old.items.values():
        if not _is_recorded(run, item):
            run.put(item)


def _has_started_since(item: Item, earlier: Item | None) -> bool:
    if isinstance(item, Activity) and isinstance(earlier, Activity):
        return bool(item.started_id) and not earlier.task.started_at
    return False


def _resume(turn: Turn, run: Run) -> None:
    for child in run.each(Child):
        if child.run_id:  # Its release may have been in the outbox. A second does no harm.
            children.post_release(run, child)
    if SCHEDULE in run.parts:
        if run.live.schedule is None:
            run.live.schedule, run.live.held = Schedule(run.now), True
            firing.pause(run, "The fixer rebuilt it, and could not tell if it was paused.", "fixer")
            schedules.aim_afresh(turn, run, firing.settings(run).spec)
        firing.mark(run)

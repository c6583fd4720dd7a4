"""When a run must next be looked at, and what happens then.

A wake-up may come early or twice. The items' deadlines are in a heap whose entries are checked
when they reach the top, so finding the next one does not depend on how many are pending.
"""

import heapq

from tenuto.core import (
    activities,
    archival,
    berths,
    closing,
    decisions,
    events,
    firing,
    kinship,
    lanes,
    runs,
)
from tenuto.core.run import Run
from tenuto.core.state import Activity, Decision, Item, Timer
from tenuto.core.workflow import Turn
from tenuto.env import SECOND
from tenuto.wire import pb

_OUTBOX_RETRY = 2 * SECOND
_NEVER = berths.NEVER


def _activity_timeout(activity: Activity) -> tuple[int, pb.TimeoutType]:
    task = activity.task
    first = (task.scheduled_at + activity.schedule_to_close, pb.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE)
    if not task.started_at:
        waited = (task.scheduled_at + activity.schedule_to_start, pb.TIMEOUT_TYPE_SCHEDULE_TO_START)
        return min(first, waited)
    worked = task.started_at + task.paused_for + activity.start_to_close
    first = min(first, (worked, pb.TIMEOUT_TYPE_START_TO_CLOSE))
    if activity.heartbeat_timeout and not task.holder:  # A lease stands in for heartbeats.
        silent = max(activity.heartbeat_at, task.resumed_at) + activity.heartbeat_timeout
        return min(first, (silent, pb.TIMEOUT_TYPE_HEARTBEAT))
    return first


def _of_item(item: Item | None) -> int:
    if isinstance(item, Activity):
        if item.task.idle:
            return item.task.scheduled_at
        return min(_activity_timeout(item)[0], item.task.held_until or _NEVER)
    if isinstance(item, Timer):
        return item.due_at + item.paused_for
    return _NEVER


def _of_decision(run: Run, decision: Decision) -> int:
    task = decision.task
    if task.started_at:
        return task.held_until
    if task.ticket is None:
        return task.scheduled_at
    return task.scheduled_at + run.live.sticky_timeout if run.live.sticky_list else _NEVER


def track(run: Run, item: Item) -> None:
    """Note the deadline of an item that is new or has changed."""
    heap = run.deadlines
    if (at := _of_item(item)) != _NEVER:
        heapq.heappush(heap, (at, item.id))
    if len(heap) > 2 * len(run.items) + 32:
        heap[:] = sorted({entry for entry in heap if _of_item(run.items.get(entry[1])) == entry[0]})


def _first_item(run: Run) -> tuple[int, int]:
    heap = run.deadlines
    while heap:
        if _of_item(run.items.get(heap[0][1])) == heap[0][0]:
            return heap[0]
        heapq.heappop(heap)
    return _NEVER, 0


def next_wake(run: Run, now: int) -> int:
    if run.parked:
        return run.parked
    if run.live.is_arriving:
        return _NEVER
    facts = run.facts
    # The outbox is sent straight after its commit. This wake-up is for a crash in between.
    at = now + _OUTBOX_RETRY if run.outbox else _NEVER
    if facts.status:
        return at if run.outbox else archival.expires_at(run)
    if run.live.lane is not None:
        return min(at, run.live.lane.wake_at or _NEVER)
    if run.live.pause is not None:  # A decision in flight has to end, or it would hold up signals.
        return min(at, run.decision.task.held_until) if run.decision and run.in_flight else at
    at = min(at, _first_item(run)[0], run.live.ask_at or _NEVER)
    if not run.queued:
        at = min(at, facts.times_out_at + run.live.waited)
    elif (berth := berths.wanted(run)) and berth.id:
        return at  # Its lane will write.
    if run.decision is not None:
        return min(at, _of_decision(run, run.decision))
    if run.live.schedule is not None:
        return min(at, run.live.schedule.wake_at() or _NEVER)
    if run.unbegun and not run.live.held:
        return min(at, facts.started_at + facts.backoff)
    return at


def wake(turn: Turn, run: Run, leases_from: int) -> None:
    """Do all that is due. No lease ends before `leases_from`: its worker could not reach us."""
    facts = run.facts
    run.dirty = True  # Its stored wake-up has to move, even if this one was early.
    if run.live.is_arriving:
        return
    if facts.status:
        if not run.outbox and archival.expires_at(run) <= run.now:
            archival.expire(turn, run)
        return
    if run.live.lane is not None:
        lanes.advance(turn)
        return
    if run.live.pause is not None:
        if run.in_flight:
            _wake_decision(turn, run, leases_from)
        return
    if facts.times_out_at + run.live.waited <= run.now and not run.queued:
        closing.time_out(turn, run)
        return
    if 0 < run.live.ask_at <= run.now:
        kinship.ask(turn, run)
    if run.live.schedule is not None:
        firing.advance(turn, run)
    runs.begin(turn, run)
    while _first_item(run)[0] <= run.now:
        item = run.items[heapq.heappop(run.deadlines)[1]]
        if isinstance(item, Timer):
            fired = pb.TimerFiredEventAttributes(timer_id=item.timer_id, started_event_id=item.id)
            events.arrive(run, fired)
            decisions.notify(run)
        elif isinstance(item, Activity):
            _wake_activity(turn, run, item, leases_from)
    _wake_decision(turn, run, leases_from)


def _wake_decision(turn: Turn, run: Run, leases_from: int) -> None:
    decision = run.decision
    if decision and not decision.task.idle and _of_decision(run, decision) <= run.now:
        if decision.task.holder and run.now < leases_from:
            decision.task.held_until = leases_from
        else:
            turn.lapsed += (decision.task.holder,)
            decisions.time_out(turn, run, decision)


def _wake_activity(turn: Turn, run: Run, activity: Activity, leases_from: int) -> None:
    at, timeout_type = _activity_timeout(activity)
    if activity.task.idle:
        run.put(activity)  # Its backoff is over, and a changed item is offered.
    elif at <= run.now:
        activities.time_out(run, activity, timeout_type)
    elif run.now < leases_from:
        activity.task.held_until = leases_from
        run.put(activity)
    else:
        turn.lapsed += (activity.task.holder,)
        activities.lose(run, activity)

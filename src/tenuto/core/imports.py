"""Takes in a run of another cluster: its events, and then what its description adds to them.

A copy is *held* until it is released. It has no task and no wake-up, sends nothing, is neither
archived nor deleted, and refuses whatever would change it. So it stays a prefix of its source, and
can be brought up to date. A released one can too, until anything happens to it here.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from tenuto.core import (
    checks,
    closing,
    conflicts,
    cron,
    events,
    rebuilding,
    runs,
    search_attributes,
    troubles,
    tuning,
)
from tenuto.core.apply import CLOSE_STATUSES
from tenuto.core.run import SEARCH_ATTRIBUTES, SEED, Run, failure_part, heartbeat_part
from tenuto.core.starts import SCHEDULE_PREFIX
from tenuto.core.state import (
    Activity,
    Child,
    Decision,
    Errand,
    Facts,
    Imported,
    Live,
    Message,
    Task,
)
from tenuto.core.workflow import Turn, start_key
from tenuto.env import DAY
from tenuto.wire import attention, pb, references
from tenuto.wire.errors import BadRequest
from tenuto.wire.imports import Copy, Kin, Piece, State
from tenuto.wire.values import attributes, instant, optional

Description = pb.DescribeWorkflowExecutionResponse

_SUMMARY = "summary"  # A part that keeps `Run.summary` until the run is whole, and so listed.
_LAST_TIME = 200 * 365 * DAY
_REMARKS = 10
_CONTINUED = pb.WORKFLOW_EXECUTION_CLOSE_STATUS_CONTINUED_AS_NEW


def _progress(run: Run) -> int:
    """It changes with all that a worker, a client or the clock does to a run."""
    tasks = [(task.attempt, task.started_at) for task in rebuilding.tasks(run)]
    beats = [activity.heartbeat_at for activity in run.each(Activity)]
    state = run.facts.next_event_id, len(run.buffer), tasks, beats, run.live.pause is None
    return zlib.crc32(repr(state).encode())


def state_of(run: Run | None) -> State:
    if run is None:
        return "absent"
    if (imported := run.live.imported) is None:
        return "own"
    if run.live.is_arriving:
        return "held" if imported.stamp else "partial"
    is_same = run.facts.next_event_id == imported.end_id and _progress(run) == imported.progress
    return "released" if is_same else "moved"


def look(turn: Turn, run_id: str) -> Copy:
    run = turn.find(run_id)
    if run is None or (imported := run.live.imported) is None:
        return Copy(state_of(run))
    state = state_of(run)
    kin = [] if state == "moved" else list(_kin(turn, run))
    known = imported.end_id, imported.last_at, imported.is_closed, imported.stamp
    is_late = bool(turn.domain.origin and turn.domain.origin.released_at)
    return Copy(state, *known, kin, imported.gaps, imported.remarks, is_late)


def _kin(turn: Turn, run: Run) -> Iterator[Kin]:
    """The runs that a listing which lags may have left out."""
    domain, workflow_id = turn.domain.name, turn.workflow.workflow_id
    if run.live.successor:
        yield Kin(domain, workflow_id, run.live.successor, False)
    elif run.facts.status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED:
        yield Kin(domain, workflow_id, "", False)  # By a reset, or by a start in its place.
    if run.open and (parent := run.parent):
        yield Kin(parent.domain or domain, parent.workflow_id, parent.run_id, False)
    for child in run.each(Child):
        yield Kin(child.domain or domain, child.workflow_id, "", bool(child.run_id))


def take(turn: Turn, piece: Piece, history: pb.History, description: Description | None) -> Copy:
    """The current run has to be loaded too. A piece that is refused changes nothing."""
    run, before = turn.find(piece.run_id), look(turn, piece.run_id)
    if refusal := _refusal(turn, piece, run):
        before.refusal = refusal
        return before
    if history.events and history.events[0].event_id != before.end_id:
        return before  # It was sent twice.
    _check(turn, piece, run, history.events, description)
    run = run or _create(turn, piece)
    imported = run.live.imported
    assert imported is not None
    run.live.is_arriving, imported.stamp = True, None
    rebuilding.requeue(run)
    for event in history.events:
        _append(turn, run, imported, event)
    imported.end_id, imported.is_closed = run.facts.next_event_id, not run.open
    if run.summary is not None:
        run.set_part(_SUMMARY, run.summary)
    if description is not None:
        _complete(turn, run, imported, description)
        imported.stamp, imported.progress = piece.stamp, _progress(run)
    return look(turn, piece.run_id)


def _refusal(turn: Turn, piece: Piece, run: Run | None) -> str:
    if state_of(run) in ("moved", "own"):
        return "It has also moved here."
    current = turn.find()
    if current is None or current is run:
        return ""
    origin, imported = turn.domain.origin, current.live.imported
    if imported is None or state_of(current) == "moved":
        is_later = origin is not None and 0 < origin.released_at < piece.started_at
        is_rival = is_later or not piece.status
    else:
        is_later = piece.status != _CONTINUED and piece.started_at > imported.started_at
        is_rival = current.open and (is_later or not piece.status)
    return f"Its workflow id has another run here, {current.run_id}." if is_rival else ""


def _check(
    turn: Turn,
    piece: Piece,
    run: Run | None,
    history: Sequence[pb.HistoryEvent],
    description: Description | None,
) -> None:
    if turn.workflow.workflow_id.startswith(SCHEDULE_PREFIX):
        raise BadRequest(f"Workflow ids that start with {SCHEDULE_PREFIX} are for schedules.")
    if references.digests(piece.history):
        raise BadRequest("Its payloads are among the source's own blobs, which are not imported.")
    end_id, status = (run.facts.next_event_id, run.facts.status) if run else (1, 0)
    for event in history:
        what = attributes(event)
        if what is None:
            raise BadRequest(f"Event {end_id} is of a kind that this server does not know.")
        is_start = isinstance(what, runs.Started)
        if event.event_id != end_id or status or is_start != (end_id == 1):
            raise BadRequest(f"Event {event.event_id} is out of place.")
        if not 0 < instant(event.event_time) < _LAST_TIME:
            raise BadRequest(f"The time of event {end_id} is not between the years 1970 and 2169.")
        if is_start:
            checks.name(what.workflow_type.name, "workflow type")
            checks.name(what.task_list.name, "task list")
        end_id, status = end_id + 1, CLOSE_STATUSES.get(type(what), 0)
    if end_id == 1:
        raise BadRequest("A run's first piece must have its first event.")
    if description is not None:
        length = description.workflow_execution_info.history_length
        if (length, piece.status) != (end_id - 1, status) or piece.stamp is None:
            raise BadRequest(f"Its description does not fit its {end_id - 1} events.")


def _create(turn: Turn, piece: Piece) -> Run:
    """It is not the current run of its id before it is whole."""
    record = turn.workflow.record
    current = record.current
    live = Live([(1, piece.run_id)], imported=Imported(piece.started_at))
    run = turn.add(Run(piece.run_id, Facts(), live))
    record.current = current
    return run


def _append(turn: Turn, run: Run, imported: Imported, event: pb.HistoryEvent) -> None:
    what = attributes(event)
    _adapt(turn, run, imported, what)
    is_close = type(what) in CLOSE_STATUSES
    children = [child for child in run.each(Child) if child.run_id] if is_close else []
    imported.last_at = instant(event.event_time)
    run.now = max(run.now, imported.last_at)  # The source's clock may be ahead.
    events.adopt(run, event)
    turn.workflow.remember(conflicts.key_of(event), run)
    if is_close:
        # The source may not have got to these. Each is harmless if it has.
        rebuilding.settle_close(turn, run, event)
        for child in children:
            closing.apply_close_policy(run, child)


def _adapt(turn: Turn, run: Run, imported: Imported, what: Any) -> None:
    """Fill in what old servers left out, and drop the attributes that cannot be indexed."""
    if isinstance(what, runs.Started):
        first = what.first_execution_run_id or what.original_execution_run_id
        what.first_execution_run_id = first or run.run_id
    elif isinstance(what, pb.StartChildWorkflowExecutionInitiatedEventAttributes):
        what.parent_close_policy = what.parent_close_policy or pb.PARENT_CLOSE_POLICY_ABANDON
    elif not isinstance(what, pb.UpsertWorkflowSearchAttributesEventAttributes):
        return
    fields = what.search_attributes.indexed_fields
    for key in sorted(fields):
        try:
            one = pb.SearchAttributes(indexed_fields={key: fields[key]})
            search_attributes.check(one, turn.catalog.search_kinds, tuning.DEFAULTS)
        except BadRequest as error:
            del fields[key]
            remark = f"A search attribute was left out. {error}"[:500]
            if remark not in imported.remarks and len(imported.remarks) < _REMARKS:
                imported.remarks.append(remark)


def _complete(turn: Turn, run: Run, imported: Imported, description: Description) -> None:
    info = description.workflow_execution_info
    waiter = info.parent_execution_info.workflow_execution.run_id
    if run.facts.parent and waiter not in ("", run.facts.parent.run_id):
        run.live.adopter = (0, waiter)
        if not (run.open or run.live.successor):
            for message in run.each(Message):
                if message.errand == Errand.REPORT:
                    run.drop(message.id)
            closing.report_to_parent(run)
    if run.facts.first_run_id == run.run_id:
        turn.workflow.remember(start_key(run.facts.request_id), run)
        if parent := run.facts.parent:  # As the parent's letter names it, so none starts it again.
            turn.workflow.remember(start_key(f"{parent.run_id}/{parent.initiated_id}"), run)
    imported.gaps = []
    if run.open:
        pending = {each.activity_id: each for each in description.pending_activities}
        for activity in run.each(Activity):
            if activity.activity_id in pending:
                _take_attempt(run, activity, pending[activity.activity_id])
        _take_decision(run, optional(description, "pending_decision"))
        imported.gaps = list(_gaps(run, description))
    run.summary = run.parts.get(_SUMMARY)
    run.set_part(_SUMMARY, None)
    run.changed_parts[SEARCH_ATTRIBUTES] = None  # Which has its listing written.
    if _outranks(run, turn.find()):
        turn.workflow.record.current, turn.workflow.dirty = run.run_id, True


def _outranks(run: Run, current: Run | None) -> bool:
    def rank(each: Run) -> tuple[bool, bool, int]:
        imported = each.live.imported
        return each.open, not each.live.successor, imported.started_at if imported else 0

    if current is None:
        return True
    return state_of(current) not in ("moved", "own") and rank(run) > rank(current)


def _time(message: Any, field: str) -> int:
    """Cadence gives Go's zero time, long before 1970, for some that it does not have."""
    return min(max(instant(getattr(message, field)), 0), _LAST_TIME)


def _take_attempt(run: Run, activity: Activity, info: pb.PendingActivityInfo) -> None:
    if info.attempt > 0:
        troubles.attempt_failed(run, activity, info.last_failure)
        run.set_part(failure_part(activity), info.last_failure.SerializeToString())
    task = activity.task
    started_at = task.started_at if activity.started_id else _time(info, "last_started_time")
    scheduled_at = _time(info, "scheduled_time") or (info.attempt and started_at)
    activity.task = Task(
        max(info.attempt, 0),
        scheduled_at or task.scheduled_at,
        started_at,
        task.identity if activity.started_id else info.started_worker_identity,
        version=run.version,
    )
    activity.last_identity = info.last_worker_identity
    activity.heartbeat_at = max(_time(info, "last_heartbeat_time"), started_at)
    run.set_part(heartbeat_part(activity), info.heartbeat_details.data or None)
    run.put(activity)


def _take_decision(run: Run, info: pb.PendingDecisionInfo | None) -> None:
    """Past its first attempt a decision has no events. One that was in flight is tried again."""
    if run.decision is not None and run.decision.scheduled_id >= run.facts.next_event_id:
        run.end_decision()
    if run.decision is None and info is not None:
        task = Task(max(info.attempt, 1), run.now)
        run.decision = Decision(run.facts.next_event_id, run.facts.task_timeout, run.now, task)


def _gaps(run: Run, description: Description) -> Iterator[str]:
    activities = {each.activity_id for each in description.pending_activities}
    children = {each.initiated_id for each in description.pending_children}
    if description.pending_decision.state == pb.PENDING_DECISION_STATE_STARTED:
        yield "A decision is in flight. Signals and results may be buffered behind it."
    elif activities != run.activity_ids.keys() or children != {c.id for c in run.each(Child)}:
        yield "Its pending activities or children are not those that its history gives."
    for message in run.each(Message):
        if message.errand == Errand.SIGNAL:
            yield f"The signal of event {message.event_id} is on its way, and may arrive twice."
            break
    if attention.PAUSED_AT in description.workflow_execution_info.partition_config:
        yield "It is paused at the source, and would not be here."
    try:
        if schedule := runs.Started.FromString(run.parts.get(SEED, b"")).cron_schedule:
            cron.parse(schedule)
    except BadRequest as error:
        yield f"It could not close here. {error}"


def release(turn: Turn, run_id: str) -> None:
    """Deadlines keep their times, so what fell due meanwhile happens now."""
    run = turn.find(run_id)
    if run is None or state_of(run) != "held":
        return
    run.live.is_arriving, run.was_loaded = False, True
    for activity in run.each(Activity):
        activity.task.resumed_at = run.now  # Its worker had nowhere to send heartbeats.
    rebuilding.requeue(run)
    if not run.open:
        run.live.delete_at = max(run.facts.closed_at + turn.domain.retention, run.now + DAY)


def discard(turn: Turn, run_id: str) -> None:
    run = turn.find(run_id)
    if run is not None and run.live.is_arriving:
        turn.workflow.delete(run)

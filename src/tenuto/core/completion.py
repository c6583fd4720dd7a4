"""Applies a completed decision task.

The events come in the order that Java predicts: the completion, one for each decision, those that
were buffered, the batch's by-products, and the next decision.
"""

from typing import Any

from tenuto.core import activities, batch, checks, closing, decisions, events
from tenuto.core.rights import Rights
from tenuto.core.run import Run
from tenuto.core.state import Activity, Decision
from tenuto.core.tokens import TaskToken
from tenuto.core.workflow import Turn
from tenuto.env import SECOND
from tenuto.wire import pb
from tenuto.wire.errors import CloseRefused, DecisionRejected, NotFound
from tenuto.wire.messages import ActivityTask, Record
from tenuto.wire.values import optional, recast, span

_Request = pb.RespondDecisionTaskCompletedRequest

_STICKY_TIMEOUT = 5 * SECOND

# The decisions whose event repeats them.
_ECHOES: dict[type, Any] = {
    pb.RequestCancelActivityTaskDecisionAttributes: pb.ActivityTaskCancelRequestedEventAttributes,
    pb.StartTimerDecisionAttributes: pb.TimerStartedEventAttributes,
    pb.RecordMarkerDecisionAttributes: pb.MarkerRecordedEventAttributes,
    pb.UpsertWorkflowSearchAttributesDecisionAttributes: (
        pb.UpsertWorkflowSearchAttributesEventAttributes
    ),
    pb.RequestCancelExternalWorkflowExecutionDecisionAttributes: (
        pb.RequestCancelExternalWorkflowExecutionInitiatedEventAttributes
    ),
    pb.SignalExternalWorkflowExecutionDecisionAttributes: (
        pb.SignalExternalWorkflowExecutionInitiatedEventAttributes
    ),
    pb.StartChildWorkflowExecutionDecisionAttributes: (
        pb.StartChildWorkflowExecutionInitiatedEventAttributes
    ),
}


class Completed(Record):
    next_decision: decisions.Started | None
    local_activities: dict[str, ActivityTask]
    answers_count: bool  # Not if the batch was discarded, or is only a heartbeat.


def complete(
    turn: Turn, token: TaskToken, request: _Request, holder: str, rights: Rights | None
) -> Completed:
    run, decision = decisions.claim(turn, token)
    is_heartbeat = request.force_create_new_decision_task and not request.decisions
    if is_heartbeat and run.now > decision.first_scheduled_at + turn.limits.decision_heartbeats:
        decisions.time_out(turn, run, decision)
        raise NotFound("The decision task has only sent heartbeats for too long.")

    # One that only shows its checkpoints has a step in hand, whose outcome a pause must not lose.
    goes_on = 0 < len(decision.checkpoints) == len(request.decisions) and not run.buffer
    local: dict[str, ActivityTask] = {}
    is_discarded = False
    try:
        local = _accept(turn, run, decision, request, rights)
    except batch.Rejected as rejection:
        cause, details = rejection.cause, str(rejection).encode()
        unseen = cause == pb.DECISION_TASK_FAILED_CAUSE_UNHANDLED_DECISION
        if unseen and holder and any(map(_is_local_outcome, request.decisions)):
            # Discarding the batch would lose finished steps. Our worker sends those on their own.
            raise CloseRefused(str(rejection)) from None
        decisions.fail(
            turn, run, decision, cause, details, request.identity, request.binary_checksum
        )
        run.live.closing, is_discarded = unseen, True
        if holder and not unseen:  # Cadence's workers find the cause in history.
            raise DecisionRejected(str(rejection)) from None
    except checks.Oversized as error:
        _fail_run(turn, run, decision, request, "DECISION_BLOB_SIZE_EXCEEDS_LIMIT", str(error))

    following = run.decision
    is_recorded = run.facts.previous_started_id == decision.started_id
    answers_count = is_recorded and not (is_heartbeat or is_discarded)
    if following is None:
        return Completed(None, local, answers_count)
    if is_heartbeat:
        following.first_scheduled_at = decision.first_scheduled_at
    # A transient decision goes through the task list, where it backs off and may find a
    # better worker.
    is_held = following.task.attempt or (run.live.pause and not goes_on)
    inline = request.return_new_decision_task and not is_held
    return Completed(
        decisions.start(turn, run, request.identity, holder) if inline else None,
        local,
        answers_count,
    )


def _is_local_outcome(decision: pb.Decision) -> bool:
    return decision.record_marker_decision_attributes.marker_name.startswith("LocalActivity")


def _accept(
    turn: Turn, run: Run, decision: Decision, request: _Request, rights: Rights | None
) -> dict[str, ActivityTask]:
    if request.binary_checksum in turn.domain.bad_binaries:
        raise batch.Rejected(
            pb.DECISION_TASK_FAILED_CAUSE_BAD_BINARY,
            f"The binary {request.binary_checksum!r} is marked as bad.",
        )
    tuned = turn.limits
    if decisions.is_full(run, tuned):
        why = (
            f"The history is above {tuned.history_events} events or {tuned.history_bytes} bytes. "
            "A workflow has to continue as new before that."
        )
        _fail_run(turn, run, decision, request, "HISTORY_EXCEEDS_LIMIT", why)
        return {}
    accepted = batch.check(turn, run, request.decisions, rights)
    size = request.ByteSize()
    if size > tuned.transaction_bytes:  # Answers to queries are not stored, so they do not count.
        size = sum(each.ByteSize() for each in request.decisions)
    if size > tuned.transaction_bytes:
        why = f"The decisions take {size} bytes, above the limit of {tuned.transaction_bytes}."
        closing.terminate(
            turn, run, "TRANSACTION_SIZE_EXCEEDS_LIMIT", pb.Payload(data=why.encode())
        )
        return {}

    applier = _Applier(turn, run, decisions.record_completed(run, decision, request), request)
    for what in accepted:
        applier.apply(what)
    if not run.open:
        return {}
    local = applier.dispatch_locally() if applier.local and not run.live.pause else {}
    sticky = request.sticky_attributes
    run.live.sticky_list = sticky.worker_task_list.name
    run.live.sticky_timeout = max(span(sticky.schedule_to_start_timeout), 0) or _STICKY_TIMEOUT
    run.live.closing = False
    arrived = events.flush(run, applier.by_products)
    if arrived or applier.has_news or request.force_create_new_decision_task:
        decisions.schedule(run)
    return local


def _fail_run(
    turn: Turn, run: Run, decision: Decision, request: _Request, reason: str, why: str
) -> None:
    completed_id = decisions.record_completed(run, decisions.settle(run, decision), request)
    events.flush(run)
    closing.fail_for_good(turn, run, pb.Failure(reason=reason, details=why.encode()), completed_id)


class _Applier:
    __slots__ = ("by_products", "completed_id", "has_news", "local", "request", "run", "turn")

    def __init__(self, turn: Turn, run: Run, completed_id: int, request: _Request) -> None:
        self.turn = turn
        self.run = run
        self.completed_id = completed_id
        self.request = request
        self.by_products: list[pb.HistoryEvent] = []
        self.local: list[int] = []
        self.has_news = False

    def apply(self, what: Any) -> None:
        turn, run, completed_id = self.turn, self.run, self.completed_id
        if type(what) is batch.Scheduling:
            what.event.decision_task_completed_event_id = completed_id
            event_id = events.record(run, what.event)
            if what.is_local:
                self.local.append(event_id)
        elif echo := _ECHOES.get(type(what)):
            event = recast(what, echo)
            event.decision_task_completed_event_id = completed_id
            event_id = events.record(run, event)
            if echo is pb.ActivityTaskCancelRequestedEventAttributes:
                self._cancel_activity(what.activity_id, event_id)
        elif isinstance(what, pb.CompleteWorkflowExecutionDecisionAttributes):
            closing.complete(turn, run, optional(what, "result"), completed_id)
        elif isinstance(what, pb.CancelTimerDecisionAttributes):
            self._cancel_timer(what.timer_id)
        elif isinstance(what, pb.FailWorkflowExecutionDecisionAttributes):
            closing.fail(turn, run, what.failure, completed_id)
        elif isinstance(what, pb.CancelWorkflowExecutionDecisionAttributes):
            closing.cancel(turn, run, optional(what, "details"), completed_id)
        else:
            closing.continue_as_new(turn, run, what, completed_id)

    def dispatch_locally(self) -> dict[str, ActivityTask]:
        run, identity = self.run, self.request.identity
        return {
            activity.activity_id: activities.start(
                self.turn, run, activity, identity, "", self.by_products
            )
            for scheduled_id in self.local
            if (activity := run.get(Activity, scheduled_id))
        }

    def _cancel_activity(self, activity_id: str, requested_id: int) -> None:
        run = self.run
        activity = run.get(Activity, run.activity_ids.get(activity_id, 0))
        if activity is None or activity.cancel_requested_id != requested_id:
            failed = pb.RequestCancelActivityTaskFailedEventAttributes(
                activity_id=activity_id,
                cause="ACTIVITY_ID_UNKNOWN",
                decision_task_completed_event_id=self.completed_id,
            )
            self.by_products.append(events.stage(run, failed))
        elif not activity.task.started_at:
            details = pb.Payload(data=b"ACTIVITY_ID_NOT_STARTED")
            canceled = activities.canceled(activity, details, self.request.identity)
            self.by_products.append(events.stage(run, canceled))
            self.has_news = True

    def _cancel_timer(self, timer_id: str) -> None:
        run = self.run
        started_id = run.timer_ids.get(timer_id, 0)
        if not started_id and (fired := batch.buffered_firing(run, timer_id)):
            run.buffer.remove(fired)
            run.buffer_bytes -= fired.ByteSize()
            started_id = fired.timer_fired_event_attributes.started_event_id
        canceled = pb.TimerCanceledEventAttributes(
            timer_id=timer_id,
            started_event_id=started_id,
            decision_task_completed_event_id=self.completed_id,
            identity=self.request.identity,
        )
        if started_id:
            events.record(run, canceled)
        else:
            unknown = pb.CancelTimerFailedEventAttributes
            events.record(run, recast(canceled, unknown, cause="TIMER_ID_UNKNOWN"))

"""Checks a batch of decisions before any of it is applied, so that a rejection needs no undoing.

What a decision leaves to inheritance or derivation is filled in here, in place.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tenuto.core import carrying, checks, requests, search_attributes, terms
from tenuto.core.rights import Level, Rights
from tenuto.core.run import Run
from tenuto.core.state import Activity
from tenuto.core.tuning import Limits
from tenuto.core.workflow import Turn
from tenuto.wire import pb, reserved
from tenuto.wire.errors import BadRequest, Internal, NotFound
from tenuto.wire.messages import Record
from tenuto.wire.values import attributes, duration, span

CLOSING = (
    pb.CompleteWorkflowExecutionDecisionAttributes,
    pb.FailWorkflowExecutionDecisionAttributes,
    pb.CancelWorkflowExecutionDecisionAttributes,
    pb.ContinueAsNewWorkflowExecutionDecisionAttributes,
)


class Rejected(Exception):
    """The batch is discarded, and the decision task fails with this cause."""

    def __init__(self, cause: pb.DecisionTaskFailedCause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Scheduling(Record):
    event: pb.ActivityTaskScheduledEventAttributes
    is_local: bool  # The worker that asks for it will run it.


def check(turn: Turn, run: Run, batch: Sequence[pb.Decision], rights: Rights | None) -> list[Any]:
    """Each one's attributes, or a `Scheduling`. Raises `Rejected`, `Oversized` or `ApiError`."""
    checker, accepted, closed = _Checker(turn, run, rights), [], False
    for decision in batch:
        what = attributes(decision)
        if what is None:
            raise BadRequest("A decision has no attributes, or is of a kind that is not known.")
        closes = isinstance(what, CLOSING)
        if closed:
            if not closes:
                raise Internal("A decision follows the one that closes the run.")
            continue
        rule, cause = _RULES[type(what)]
        if closes and len(run.buffer) > len(checker.unfired_ids) + _passed_on(run, what):
            raise Rejected(
                pb.DECISION_TASK_FAILED_CAUSE_UNHANDLED_DECISION,
                "The run cannot close before it has seen the events that arrived meanwhile.",
            )
        try:
            accepted.append(rule(checker, what) or what)
        except checks.Oversized:
            raise
        except BadRequest as error:
            raise Rejected(cause, str(error)) from None
        closed = closes
    return accepted


def _passed_on(run: Run, closing: Any) -> int:
    goes_on = carrying.is_asked(closing) and run.facts.cancel_request_id is None
    return carrying.count_signals(run.buffer) if run.buffer and goes_on else 0


def buffered_firing(run: Run, timer_id: str) -> pb.HistoryEvent | None:
    fired = (e for e in run.buffer if e.timer_fired_event_attributes.timer_id == timer_id)
    return next(fired, None)


class _Checker:
    __slots__ = ("activities", "rights", "run", "timers", "turn", "unfired_ids")

    def __init__(self, turn: Turn, run: Run, rights: Rights | None) -> None:
        self.rights = rights  # The worker's, where the server asks for tokens.
        self.turn = turn
        self.run = run
        # Ids that earlier decisions of the batch took (True) or freed (False).
        self.activities: dict[str, bool] = {}
        self.timers: dict[str, bool] = {}
        self.unfired_ids: set[str] = set()  # Timers whose buffered firing the batch takes back.

    def domain(self, name: str) -> str:
        checks.length(name, "domain")
        if name in ("", self.turn.domain.name):
            return self.turn.domain.name
        rights = self.rights
        try:
            domain = self.turn.catalog.named(name)
        except NotFound as error:
            if rights is None or rights.is_admin:
                raise Internal(str(error)) from None
            domain = None
        if rights and not (domain and rights.may(Level.WRITE, domain.groups)):
            why = rights.lack(Level.WRITE, name)
            raise BadRequest(f"The worker may not act in another domain. {why}")
        return name

    def schedule_activity(self, a: pb.ScheduleActivityTaskDecisionAttributes) -> Scheduling:
        activity_id, facts = a.activity_id, self.run.facts
        checks.name(activity_id, "activity id")
        if a.domain:
            self.domain(a.domain)
        _payloads(a, a.input, "activity's input", self.turn.limits)
        event = terms.scheduled(a, facts.task_list, facts.execution_timeout)
        if self.activities.get(activity_id, activity_id in self.run.activity_ids):
            raise Rejected(
                pb.DECISION_TASK_FAILED_CAUSE_SCHEDULE_ACTIVITY_DUPLICATE_ID,
                f"Activity {activity_id!r} is already pending.",
            )
        self.activities[activity_id] = True
        return Scheduling(event, a.request_local_dispatch)

    def cancel_activity(self, a: pb.RequestCancelActivityTaskDecisionAttributes) -> None:
        checks.name(a.activity_id, "activity id")
        pending = self.run.get(Activity, self.run.activity_ids.get(a.activity_id, 0))
        self.activities[a.activity_id] = bool(pending and pending.task.started_at)

    def start_timer(self, a: pb.StartTimerDecisionAttributes) -> None:
        checks.name(a.timer_id, "timer id")
        if span(a.start_to_fire_timeout) <= 0:
            raise BadRequest(f"Timer {a.timer_id!r} needs a duration above 0.")
        if self.timers.get(a.timer_id, a.timer_id in self.run.timer_ids):
            raise Rejected(
                pb.DECISION_TASK_FAILED_CAUSE_START_TIMER_DUPLICATE_ID,
                f"Timer {a.timer_id!r} is already pending.",
            )
        self.timers[a.timer_id] = True

    def cancel_timer(self, a: pb.CancelTimerDecisionAttributes) -> None:
        checks.name(a.timer_id, "timer id")
        pending = self.timers.get(a.timer_id, a.timer_id in self.run.timer_ids)
        if not pending and buffered_firing(self.run, a.timer_id):
            self.unfired_ids.add(a.timer_id)
        self.timers[a.timer_id] = False

    def record_marker(self, a: pb.RecordMarkerDecisionAttributes) -> None:
        checks.name(a.marker_name, "marker name")
        _payloads(a, a.details, "marker", self.turn.limits)

    def upsert(self, a: pb.UpsertWorkflowSearchAttributesDecisionAttributes) -> None:
        if not a.search_attributes.indexed_fields:
            raise BadRequest("The upsert has no search attributes.")
        search_attributes.check(
            a.search_attributes, self.turn.catalog.search_kinds, self.turn.limits
        )

    def cancel_external(self, a: Any) -> None:
        checks.execution(a.workflow_execution)
        checks.size(len(a.control), "control")
        a.domain = self.domain(a.domain)

    def signal_external(self, a: pb.SignalExternalWorkflowExecutionDecisionAttributes) -> None:
        self.cancel_external(a)
        requests.check_signal(a.signal_name, a.input, self.turn.limits)

    def new_run(self, a: Any) -> None:
        facts = self.run.facts
        checks.name(a.workflow_type.name, "workflow type")
        checks.inherited_task_list(a.task_list, facts.task_list)
        checks.new_run(a, self.turn.catalog.search_kinds, self.turn.limits)
        if span(a.execution_start_to_close_timeout) <= 0:
            a.execution_start_to_close_timeout.CopyFrom(duration(facts.execution_timeout))
        if span(a.task_start_to_close_timeout) <= 0:
            a.task_start_to_close_timeout.CopyFrom(duration(facts.task_timeout))

    def start_child(self, a: pb.StartChildWorkflowExecutionDecisionAttributes) -> None:
        checks.workflow_id(a.workflow_id)
        checks.size(len(a.control), "control")
        checks.enum(a.parent_close_policy, pb.ParentClosePolicy, "parent close policy")
        checks.enum(a.workflow_id_reuse_policy, pb.WorkflowIdReusePolicy, "id reuse policy")
        own, a.domain = self.turn.domain, self.domain(a.domain)
        if (
            a.domain != own.name
            and self.turn.catalog.named(a.domain).is_replicated != own.is_replicated
        ):
            raise BadRequest(
                "A child's domain must be replicated if, and only if, its parent's is."
            )
        a.parent_close_policy = a.parent_close_policy or pb.PARENT_CLOSE_POLICY_TERMINATE
        self.new_run(a)

    def continue_as_new(self, a: pb.ContinueAsNewWorkflowExecutionDecisionAttributes) -> None:
        a.workflow_type.name = a.workflow_type.name or self.run.facts.workflow_type
        if span(a.backoff_start_interval) < 0 or span(a.jitter_start) < 0:
            raise BadRequest("The next run's backoff and jitter must not be negative.")
        checks.failure(a.failure)
        checks.size(a.failure.ByteSize() + len(a.last_completion_result.data), "last outcome")
        for signal in carrying.held_back(a):
            requests.check_signal(signal.signal_name, signal.input)
        held = a.header.fields.pop(reserved.CARRIED_SIGNALS, None) if a.HasField("header") else None
        self.new_run(a)  # Which limits the header's size, but not by the signals.
        if held is not None:
            a.header.fields[reserved.CARRIED_SIGNALS].CopyFrom(held)

    def complete(self, a: pb.CompleteWorkflowExecutionDecisionAttributes) -> None:
        checks.size(len(a.result.data), "workflow's result", self.turn.limits)

    def fail(self, a: pb.FailWorkflowExecutionDecisionAttributes) -> None:
        if not a.HasField("failure"):
            raise BadRequest("The decision to fail has no failure.")
        checks.failure(a.failure)
        checks.size(
            max(len(a.failure.reason), len(a.failure.details)),
            "workflow's failure",
            self.turn.limits,
        )

    def cancel(self, a: pb.CancelWorkflowExecutionDecisionAttributes) -> None:
        checks.size(len(a.details.data), "cancellation's details", self.turn.limits)


def _payloads(a: Any, data: pb.Payload, what: str, tuned: Limits) -> None:
    checks.size(len(data.data), what, tuned)
    if a.HasField("header"):
        checks.size(a.header.ByteSize(), "header")


_RULES: dict[type, tuple[Callable[[_Checker, Any], Any], pb.DecisionTaskFailedCause]] = {
    pb.ScheduleActivityTaskDecisionAttributes: (
        _Checker.schedule_activity,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_SCHEDULE_ACTIVITY_ATTRIBUTES,
    ),
    pb.RequestCancelActivityTaskDecisionAttributes: (
        _Checker.cancel_activity,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES,
    ),
    pb.StartTimerDecisionAttributes: (
        _Checker.start_timer,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_START_TIMER_ATTRIBUTES,
    ),
    pb.CancelTimerDecisionAttributes: (
        _Checker.cancel_timer,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_CANCEL_TIMER_ATTRIBUTES,
    ),
    pb.RecordMarkerDecisionAttributes: (
        _Checker.record_marker,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_RECORD_MARKER_ATTRIBUTES,
    ),
    pb.UpsertWorkflowSearchAttributesDecisionAttributes: (
        _Checker.upsert,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_SEARCH_ATTRIBUTES,
    ),
    pb.RequestCancelExternalWorkflowExecutionDecisionAttributes: (
        _Checker.cancel_external,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    pb.SignalExternalWorkflowExecutionDecisionAttributes: (
        _Checker.signal_external,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    pb.StartChildWorkflowExecutionDecisionAttributes: (
        _Checker.start_child,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_START_CHILD_EXECUTION_ATTRIBUTES,
    ),
    pb.ContinueAsNewWorkflowExecutionDecisionAttributes: (
        _Checker.continue_as_new,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_CONTINUE_AS_NEW_ATTRIBUTES,
    ),
    pb.CompleteWorkflowExecutionDecisionAttributes: (
        _Checker.complete,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_COMPLETE_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    pb.FailWorkflowExecutionDecisionAttributes: (
        _Checker.fail,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    pb.CancelWorkflowExecutionDecisionAttributes: (
        _Checker.cancel,
        pb.DECISION_TASK_FAILED_CAUSE_BAD_CANCEL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
}

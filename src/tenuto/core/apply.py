"""What each event does to a run. It is the only code that changes what history holds.

A buffered event is applied when it arrives, with the id `BUFFERED`.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Final

from msgspec.structs import replace

from tenuto.core import search_attributes, terms, updates
from tenuto.core.run import SEED, Run
from tenuto.core.state import (
    Activity,
    Child,
    Decision,
    Errand,
    Message,
    Parent,
    Task,
    Timer,
    message_id,
)
from tenuto.wire import pb, reserved
from tenuto.wire.values import instant, recast, span

# Duties to children, to a parent and to lanes outlive the run.
_DIE_WITH_SENDER = (
    *(Errand.SIGNAL, Errand.CANCEL, Errand.ADMIT, Errand.JOIN),
    *(Errand.CHECK_CHILD, Errand.CHECK_PARENT, Errand.CHECK_HOLDER),
)
_CLUSTER: Final = "active_cluster_selection_policy"


def _started(run: Run, _: int, time: int, a: pb.WorkflowExecutionStartedEventAttributes) -> None:
    facts = run.facts
    facts.workflow_type = a.workflow_type.name
    facts.task_list = a.task_list.name
    facts.first_run_id = a.first_execution_run_id
    facts.request_id = a.request_id
    facts.started_at = time
    facts.backoff = span(a.first_decision_task_backoff)
    facts.execution_timeout = span(a.execution_start_to_close_timeout)
    facts.task_timeout = span(a.task_start_to_close_timeout)
    facts.times_out_at = time + facts.backoff + facts.execution_timeout
    if a.attempt and a.HasField("expiration_time"):
        facts.times_out_at = min(facts.times_out_at, instant(a.expiration_time))
    if a.HasField("parent_execution_info"):
        info = a.parent_execution_info
        parent = info.workflow_execution
        facts.parent = Parent(
            info.domain_id, info.domain_name, parent.workflow_id, parent.run_id, info.initiated_id
        )
    run.summary = b""
    if facts.parent or a.cron_schedule or a.HasField("memo") or a.HasField(_CLUSTER):
        listed = recast(a, pb.WorkflowExecutionInfo, task_list="", search_attributes=None)
        run.summary = listed.SerializeToString()
    if a.cron_schedule or a.HasField("retry_policy"):
        run.set_part(SEED, a.SerializeToString())
    if a.HasField("search_attributes"):
        search_attributes.merge(run, a.search_attributes)
    if a.HasField("prev_auto_reset_points"):
        search_attributes.inherit_reset_points(run, a.prev_auto_reset_points)


def _decision_scheduled(
    run: Run, event_id: int, time: int, a: pb.DecisionTaskScheduledEventAttributes
) -> None:
    run.decision = Decision(event_id, span(a.start_to_close_timeout), time, Task(a.attempt, time))


def _decision_started(
    run: Run, event_id: int, time: int, a: pb.DecisionTaskStartedEventAttributes
) -> None:
    if decision := run.decision:
        decision.started_id = event_id
        decision.task.started_at = time
        decision.task.identity, decision.task.version = a.identity, run.version
        decision.task.held_until = time + decision.timeout


def _decision_completed(
    run: Run, event_id: int, time: int, a: pb.DecisionTaskCompletedEventAttributes
) -> None:
    run.facts.previous_started_id = a.started_event_id
    run.end_decision()
    if a.binary_checksum:
        search_attributes.note_binary(run, a.binary_checksum, event_id, time)


def _decision_ended(run: Run, _: int, time: int, a: Any) -> None:
    run.end_decision()
    if a.new_run_id:  # A reset.
        run.facts.reset_at = time
        run.facts.request_id = a.request_id
        run.facts.times_out_at = time + run.facts.execution_timeout


def _activity_scheduled(
    run: Run, event_id: int, time: int, a: pb.ActivityTaskScheduledEventAttributes
) -> None:
    names, timeouts, policy = terms.of(a)
    if policy and policy.expires_at:
        policy = replace(policy, expires_at=time + policy.expires_at)
    task = Task(0, time)
    run.put(Activity(event_id, a.activity_id, *names, time, *timeouts, policy, task, a.ByteSize()))


def _activity_started(
    run: Run, event_id: int, time: int, a: pb.ActivityTaskStartedEventAttributes
) -> None:
    if activity := run.get(Activity, a.scheduled_event_id):
        activity.started_id = event_id
        activity.task.started_at = time
        activity.task.identity, activity.task.version = a.identity, run.version
        run.put(activity)


def _activity_cancel_requested(
    run: Run, event_id: int, _: int, a: pb.ActivityTaskCancelRequestedEventAttributes
) -> None:
    activity = run.get(Activity, run.activity_ids.get(a.activity_id, 0))
    if activity and not activity.cancel_requested_id:
        activity.cancel_requested_id = event_id
        run.put(activity)


def _activity_closed(run: Run, _id: int, _time: int, a: Any) -> None:
    run.drop(a.scheduled_event_id)


def _timer_started(run: Run, event_id: int, time: int, a: pb.TimerStartedEventAttributes) -> None:
    run.put(Timer(event_id, a.timer_id, time + span(a.start_to_fire_timeout), time))


def _timer_ended(run: Run, _id: int, _time: int, a: Any) -> None:
    run.drop(a.started_event_id)


def _signaled(
    run: Run, _id: int, _time: int, a: pb.WorkflowExecutionSignaledEventAttributes
) -> None:
    run.facts.signals += 1
    if a.signal_name.startswith(reserved.UPDATE):
        updates.note_signal(run, a.signal_name)


def _marker(run: Run, event_id: int, _: int, a: pb.MarkerRecordedEventAttributes) -> None:
    if a.marker_name.startswith(reserved.UPDATE_OUTCOMES):
        updates.note_marker(run, event_id, a.marker_name)


def _cancel_requested(
    run: Run, _id: int, _time: int, a: pb.WorkflowExecutionCancelRequestedEventAttributes
) -> None:
    run.facts.cancel_request_id = a.request_id


def _upserted(
    run: Run, _id: int, _time: int, a: pb.UpsertWorkflowSearchAttributesEventAttributes
) -> None:
    search_attributes.merge(run, a.search_attributes)


def _child_initiated(
    run: Run, event_id: int, _: int, a: pb.StartChildWorkflowExecutionInitiatedEventAttributes
) -> None:
    run.put(Child(event_id, a.domain, a.workflow_id, a.workflow_type.name, a.parent_close_policy))
    run.put(Message(Errand.START_CHILD, event_id, a.domain, a.workflow_id))


def _child_started(
    run: Run, event_id: int, _: int, a: pb.ChildWorkflowExecutionStartedEventAttributes
) -> None:
    run.drop(message_id(Errand.START_CHILD, a.initiated_event_id))
    if child := run.get(Child, a.initiated_event_id):
        child.run_id = a.workflow_execution.run_id
        child.started_id = event_id
        run.put(child)


def _child_closed(run: Run, _id: int, _time: int, a: Any) -> None:
    run.drop(message_id(Errand.START_CHILD, a.initiated_event_id))
    run.drop(a.initiated_event_id)


_Effect = Callable[[Run, int, int, Any], None]


def _sent(errand: Errand) -> _Effect:
    def effect(run: Run, event_id: int, _: int, a: Any) -> None:
        target = a.workflow_execution
        run.put(Message(errand, event_id, a.domain, target.workflow_id, target.run_id))

    return effect


def _answered(errand: Errand) -> _Effect:
    return lambda run, _id, _time, a: run.drop(message_id(errand, a.initiated_event_id))


def _closed(status: int) -> _Effect:
    def effect(run: Run, _id: int, time: int, _attributes: Any) -> None:
        run.facts.status = status
        run.facts.closed_at = time
        run.end_decision()
        run.set_part(SEED, None)
        for item in list(run.items.values()):
            if not isinstance(item, Message) or item.errand in _DIE_WITH_SENDER:
                run.drop(item.id)

    return effect


CLOSE_STATUSES: dict[type, int] = {
    pb.WorkflowExecutionCompletedEventAttributes: pb.WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED,
    pb.WorkflowExecutionFailedEventAttributes: pb.WORKFLOW_EXECUTION_CLOSE_STATUS_FAILED,
    pb.WorkflowExecutionCanceledEventAttributes: pb.WORKFLOW_EXECUTION_CLOSE_STATUS_CANCELED,
    pb.WorkflowExecutionTerminatedEventAttributes: pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED,
    pb.WorkflowExecutionContinuedAsNewEventAttributes: (
        pb.WORKFLOW_EXECUTION_CLOSE_STATUS_CONTINUED_AS_NEW
    ),
    pb.WorkflowExecutionTimedOutEventAttributes: pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TIMED_OUT,
}

_EFFECTS: dict[type, _Effect] = {
    pb.WorkflowExecutionStartedEventAttributes: _started,
    pb.DecisionTaskScheduledEventAttributes: _decision_scheduled,
    pb.DecisionTaskStartedEventAttributes: _decision_started,
    pb.DecisionTaskCompletedEventAttributes: _decision_completed,
    pb.DecisionTaskFailedEventAttributes: _decision_ended,
    pb.DecisionTaskTimedOutEventAttributes: _decision_ended,
    pb.ActivityTaskScheduledEventAttributes: _activity_scheduled,
    pb.ActivityTaskStartedEventAttributes: _activity_started,
    pb.ActivityTaskCancelRequestedEventAttributes: _activity_cancel_requested,
    pb.ActivityTaskCompletedEventAttributes: _activity_closed,
    pb.ActivityTaskFailedEventAttributes: _activity_closed,
    pb.ActivityTaskTimedOutEventAttributes: _activity_closed,
    pb.ActivityTaskCanceledEventAttributes: _activity_closed,
    pb.TimerStartedEventAttributes: _timer_started,
    pb.TimerFiredEventAttributes: _timer_ended,
    pb.TimerCanceledEventAttributes: _timer_ended,
    pb.WorkflowExecutionSignaledEventAttributes: _signaled,
    pb.MarkerRecordedEventAttributes: _marker,
    pb.WorkflowExecutionCancelRequestedEventAttributes: _cancel_requested,
    pb.UpsertWorkflowSearchAttributesEventAttributes: _upserted,
    pb.StartChildWorkflowExecutionInitiatedEventAttributes: _child_initiated,
    pb.StartChildWorkflowExecutionFailedEventAttributes: _child_closed,
    pb.ChildWorkflowExecutionStartedEventAttributes: _child_started,
    pb.ChildWorkflowExecutionCompletedEventAttributes: _child_closed,
    pb.ChildWorkflowExecutionFailedEventAttributes: _child_closed,
    pb.ChildWorkflowExecutionCanceledEventAttributes: _child_closed,
    pb.ChildWorkflowExecutionTimedOutEventAttributes: _child_closed,
    pb.ChildWorkflowExecutionTerminatedEventAttributes: _child_closed,
    pb.SignalExternalWorkflowExecutionInitiatedEventAttributes: _sent(Errand.SIGNAL),
    pb.SignalExternalWorkflowExecutionFailedEventAttributes: _answered(Errand.SIGNAL),
    pb.ExternalWorkflowExecutionSignaledEventAttributes: _answered(Errand.SIGNAL),
    pb.RequestCancelExternalWorkflowExecutionInitiatedEventAttributes: _sent(Errand.CANCEL),
    pb.RequestCancelExternalWorkflowExecutionFailedEventAttributes: _answered(Errand.CANCEL),
    pb.ExternalWorkflowExecutionCancelRequestedEventAttributes: _answered(Errand.CANCEL),
    **{kind: _closed(status) for kind, status in CLOSE_STATUSES.items()},
}

EFFECTS = defaultdict[type, _Effect](lambda: lambda _run, _id, _time, _attributes: None, _EFFECTS)

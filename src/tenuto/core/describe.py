"""A run as DescribeWorkflowExecution shows it."""

from typing import cast

from tenuto.core import activities, search_attributes
from tenuto.core.run import Run, heartbeat_part
from tenuto.core.runs import Started
from tenuto.core.state import Activity, Child, Decision
from tenuto.core.workflow import Turn
from tenuto.wire import pb
from tenuto.wire.attention import PAUSE_REASON, PAUSED_AT, PAUSED_BY
from tenuto.wire.values import duration, optional, payload, recast, timestamp


def execution_status(run: Run) -> int:
    if run.facts.status:
        return run.facts.status + pb.WORKFLOW_EXECUTION_STATUS_STARTED  # The enums run in step.
    pending = (run.unbegun or run.queued) and not run.live.schedule
    return pb.WORKFLOW_EXECUTION_STATUS_PENDING if pending else pb.WORKFLOW_EXECUTION_STATUS_STARTED


def execution_time(run: Run) -> int:
    return run.facts.reset_at or run.facts.started_at + run.facts.backoff


def describe(turn: Turn, run_id: str, started: Started) -> pb.DescribeWorkflowExecutionResponse:
    run = turn.run(run_id)
    facts = run.facts
    info = recast(
        started,
        pb.WorkflowExecutionInfo,
        workflow_execution=pb.WorkflowExecution(
            workflow_id=turn.workflow.workflow_id, run_id=run.run_id
        ),
        type=started.workflow_type,
        task_list=facts.task_list,
        task_list_info=started.task_list,
        start_time=timestamp(facts.reset_at or facts.started_at),
        execution_time=timestamp(execution_time(run)),
        scheduled_execution_time=timestamp(execution_time(run)),
        update_time=timestamp(run.live.updated_at),
        close_time=timestamp(facts.closed_at),
        close_status=facts.status,
        execution_status=execution_status(run),
        parent_execution_info=run.parent and run.parent.info(),
        history_length=facts.next_event_id - 1,
        memo=optional(started, "memo"),
        search_attributes=search_attributes.shown(run),
        auto_reset_points=search_attributes.reset_points(run),
        is_cron=bool(started.cron_schedule),
    )
    if (pause := run.live.pause) and run.open:
        info.partition_config.update(
            {PAUSED_AT: str(pause.at), PAUSED_BY: pause.identity, PAUSE_REASON: pause.reason}
        )
    return pb.DescribeWorkflowExecutionResponse(
        execution_configuration=pb.WorkflowExecutionConfiguration(
            task_list=started.task_list,
            execution_start_to_close_timeout=duration(facts.execution_timeout),
            task_start_to_close_timeout=duration(facts.task_timeout),
        ),
        workflow_execution_info=info,
        pending_activities=[_activity(run, activity) for activity in run.each(Activity)],
        pending_children=[_child(child) for child in run.each(Child)],
        pending_decision=_decision(run.decision) if run.decision else None,
    )


def _activity(run: Run, activity: Activity) -> pb.PendingActivityInfo:
    task = activity.task
    if activity.cancel_requested_id:
        state = pb.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    elif task.started_at:
        state = pb.PENDING_ACTIVITY_STATE_STARTED
    else:
        state = pb.PENDING_ACTIVITY_STATE_SCHEDULED
    info = pb.PendingActivityInfo(
        activity_id=activity.activity_id,
        activity_type=pb.ActivityType(name=activity.activity_type),
        schedule_id=activity.id,
        state=state,
        scheduled_time=None if task.started_at or run.queued else timestamp(task.scheduled_at),
        last_started_time=timestamp(task.started_at),
        last_heartbeat_time=timestamp(activity.heartbeat_at),
        heartbeat_details=payload(run.parts.get(heartbeat_part(activity))),
    )
    if activity.retry:
        attempts = pb.PendingActivityInfo(
            attempt=task.attempt,
            maximum_attempts=activity.retry.attempts,
            expiration_time=timestamp(activity.retry.expires_at),
            last_failure=activities.last_failure(run, activity),
            last_worker_identity=activity.last_identity,
            started_worker_identity=task.identity,
        )
        info.MergeFrom(attempts)
    return info


def _child(child: Child) -> pb.PendingChildExecutionInfo:
    return pb.PendingChildExecutionInfo(
        domain=child.domain,
        workflow_execution=pb.WorkflowExecution(workflow_id=child.workflow_id, run_id=child.run_id),
        workflow_type_name=child.workflow_type,
        initiated_id=child.id,
        parent_close_policy=cast(pb.ParentClosePolicy, child.close_policy),
    )


def _decision(decision: Decision) -> pb.PendingDecisionInfo:
    task = decision.task
    return pb.PendingDecisionInfo(
        state=pb.PENDING_DECISION_STATE_STARTED
        if task.started_at
        else pb.PENDING_DECISION_STATE_SCHEDULED,
        scheduled_time=timestamp(task.scheduled_at),
        started_time=timestamp(task.started_at),
        original_scheduled_time=timestamp(decision.first_scheduled_at),
        attempt=task.attempt,
        schedule_id=decision.scheduled_id,
    )

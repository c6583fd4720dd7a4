"""The life of an activity: its attempts, heartbeats and outcome.

An activity may run more than once, but its outcome enters history once: a token names its attempt,
and only the current attempt can report. With a retry policy, attempts leave no events until the
last one ends.
"""

from typing import Any

from tenuto.core import decisions, events, retry, tokens, troubles
from tenuto.core.run import Run, Timeout, failure_part, heartbeat_part
from tenuto.core.state import Activity, Task
from tenuto.core.tokens import TaskToken
from tenuto.core.workflow import Turn
from tenuto.env import SECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, Internal, NotFound
from tenuto.wire.messages import ActivityTask
from tenuto.wire.values import payload

_LONGEST_WAIT_AFTER_LOSS = 30 * SECOND
_TIMEOUTS: dict[int, Timeout] = {
    pb.TIMEOUT_TYPE_SCHEDULE_TO_START: "schedule_to_start",
    pb.TIMEOUT_TYPE_START_TO_CLOSE: "start_to_close",
    pb.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE: "schedule_to_close",
    pb.TIMEOUT_TYPE_HEARTBEAT: "heartbeat",
}


def start(
    turn: Turn,
    run: Run,
    activity: Activity,
    identity: str,
    holder: str,
    by_products: list[pb.HistoryEvent] | None = None,
) -> ActivityTask:
    """Start an attempt. Once its scheduled event is saved, the task lacks it: history has it."""
    task = activity.task
    run.dequeue(task)
    task.started_at = activity.heartbeat_at = run.now
    task.identity, task.version = identity, run.version
    if holder:
        task.holder, task.held_until = holder, run.now + limits.LEASE
    run.put(activity)
    if activity.retry is None and not activity.started_id:
        if by_products is None:
            events.arrive(run, _started(run, activity))
        else:
            by_products.append(events.stage(run, _started(run, activity)))
    scheduled, back = b"", run.facts.next_event_id - activity.id
    if back <= len(run.unsaved):
        scheduled = run.unsaved[-back].activity_task_scheduled_event_attributes.SerializeToString()
    return ActivityTask(
        tokens.for_task(turn, run, activity.id, task.attempt),
        turn.domain.name,
        turn.workflow.workflow_id,
        run.run_id,
        run.facts.workflow_type,
        task.attempt,
        activity.first_scheduled_at,
        task.scheduled_at,
        task.started_at,
        run.parts.get(heartbeat_part(activity)) if task.attempt else None,
        scheduled,
    )


def last_failure(run: Run, activity: Activity) -> pb.Failure | None:
    data = run.parts.get(failure_part(activity)) if activity.task.attempt else None
    return None if data is None else pb.Failure.FromString(data)


def _started(run: Run, activity: Activity) -> pb.ActivityTaskStartedEventAttributes:
    task = activity.task
    event = pb.ActivityTaskStartedEventAttributes(
        scheduled_event_id=activity.id, identity=task.identity
    )
    if task.attempt:
        event.MergeFrom(type(event)(attempt=task.attempt, last_failure=last_failure(run, activity)))
    return event


def matching(run: Run, token: TaskToken) -> Activity | None:
    """The running activity, if the token is that of its current attempt."""
    activity = run.get(Activity, token.scheduled_id)
    if activity and (task := activity.task).started_at and task.attempt == token.attempt:
        return activity if task.version == token.version else None
    return None


def claim(turn: Turn, token: TaskToken) -> tuple[Run, Activity]:
    run = turn.open_run(token.run_id)
    activity = matching(run, token)
    if activity is None:
        raise NotFound("The activity task is not running: it was answered or has timed out.")
    return run, activity


def claim_by_id(turn: Turn, run_id: str, activity_id: str) -> tuple[Run, Activity]:
    run = turn.open_run(run_id)
    activity = run.get(Activity, run.activity_ids.get(activity_id, 0))
    if activity is None:
        raise BadRequest(f"Run {run.run_id} has no pending activity {activity_id!r}.")
    if not activity.task.started_at:
        raise NotFound(f"Activity {activity_id!r} has not started.")
    return run, activity


def _close(run: Run, activity: Activity, outcome: Any) -> None:
    if activity.task.started_at and not activity.started_id:
        events.arrive(run, _started(run, activity), activity.task.started_at)
    outcome.scheduled_event_id = activity.id
    outcome.started_event_id = activity.started_id
    events.arrive(run, outcome)
    decisions.notify(run)


def _next_attempt(run: Run, activity: Activity, failure: pb.Failure, wait: int) -> None:
    run.dequeue(activity.task)
    troubles.attempt_failed(run, activity, failure)
    activity.last_identity = activity.task.identity
    activity.task = Task(activity.task.attempt + 1, run.now + wait)
    run.set_part(failure_part(activity), failure.SerializeToString())
    run.put(activity)


def _unpaused_time(run: Run, activity: Activity) -> int:
    """What the time would be without the run's pauses, which use up none of its retries."""
    return run.now - activity.paused_for - run.stood_still(activity.first_scheduled_at)


def _retried(run: Run, activity: Activity, failure: pb.Failure) -> bool:
    if activity.retry is None or activity.cancel_requested_id:
        return False
    tries = activity.task.attempt - activity.lost_attempts
    wait = retry.backoff(activity.retry, tries, failure.reason, _unpaused_time(run, activity))
    if wait is not None:
        _next_attempt(run, activity, failure, wait)
    return wait is not None


def _oversized(
    run: Run, activity: Activity, data: bytes, reason: str, identity: str, most: int
) -> bool:
    """Fail the activity if what it reports is too large to record."""
    if len(data) <= most:
        return False
    fail(run, activity, pb.Failure(reason=reason, details=data[:most]), identity, most)
    return True


def complete(
    run: Run, activity: Activity, result: pb.Payload | None, identity: str, most: int
) -> None:
    events.admit(run)
    data = result.data if result else b""
    if not _oversized(run, activity, data, "COMPLETE_RESULT_EXCEEDS_LIMIT", identity, most):
        outcome = pb.ActivityTaskCompletedEventAttributes(result=result, identity=identity)
        _close(run, activity, outcome)


def fail(run: Run, activity: Activity, failure: pb.Failure, identity: str, most: int) -> None:
    events.admit(run)
    data = failure.reason.encode() if len(failure.reason) > most else failure.details
    if _oversized(run, activity, data, "FAILURE_DETAILS_EXCEEDS_LIMIT", identity, most):
        return
    run.news += ("activity failed",)
    if not _retried(run, activity, failure):
        outcome = pb.ActivityTaskFailedEventAttributes(failure=failure, identity=identity)
        _close(run, activity, outcome)


def canceled(
    activity: Activity, details: pb.Payload | None, identity: str
) -> pb.ActivityTaskCanceledEventAttributes:
    return pb.ActivityTaskCanceledEventAttributes(
        details=details,
        scheduled_event_id=activity.id,
        started_event_id=activity.started_id,
        latest_cancel_requested_event_id=activity.cancel_requested_id,
        identity=identity,
    )


def confirm_cancel(
    run: Run, activity: Activity, details: pb.Payload | None, identity: str, most: int
) -> None:
    if not activity.cancel_requested_id:
        raise Internal(f"Activity {activity.activity_id!r} was not asked to cancel.")
    events.admit(run)
    data = details.data if details else b""
    if not _oversized(run, activity, data, "CANCEL_DETAILS_EXCEEDS_LIMIT", identity, most):
        _close(run, activity, canceled(activity, details, identity))


def heartbeat(
    run: Run, activity: Activity, details: pb.Payload | None, identity: str, most: int
) -> bool:
    """Says whether the activity should stop."""
    data = details.data if details else None
    if _oversized(run, activity, data or b"", "HEARTBEAT_EXCEEDS_LIMIT", identity, most):
        return True
    activity.heartbeat_at = run.now
    run.set_part(heartbeat_part(activity), data)
    run.put(activity)
    return bool(activity.cancel_requested_id)


def time_out(run: Run, activity: Activity, timeout_type: pb.TimeoutType) -> None:
    run.news += (_TIMEOUTS[timeout_type],)
    if not _retried(run, activity, pb.Failure(reason=retry.timeout_reason(timeout_type))):
        outcome = pb.ActivityTaskTimedOutEventAttributes(
            timeout_type=timeout_type,
            details=payload(run.parts.get(heartbeat_part(activity))),
            last_failure=last_failure(run, activity),
        )
        _close(run, activity, outcome)


def lose(run: Run, activity: Activity, *, declined: str = "") -> None:
    """Its worker has gone or given it back. That is no try, if the policy allows a second run."""
    policy = activity.retry
    failure = pb.Failure(reason=retry.timeout_reason(pb.TIMEOUT_TYPE_HEARTBEAT))
    may_repeat = policy and policy.attempts != 1 and failure.reason not in policy.final_reasons
    expires_at = (
        policy.expires_at if policy else activity.first_scheduled_at + activity.schedule_to_close
    )
    has_expired = 0 < expires_at < _unpaused_time(run, activity)
    if not (declined or may_repeat) or activity.cancel_requested_id or has_expired:
        time_out(run, activity, pb.TIMEOUT_TYPE_HEARTBEAT)
        return
    if declined:
        failure = pb.Failure(reason="HandedBack", details=declined.encode())
    else:
        run.news += ("heartbeat",)
    # The wait grows, in case it is this activity that kills its workers.
    losses = min(activity.lost_attempts, 16)
    activity.lost_attempts += 1
    wait = losses and min(SECOND // 4 << losses, _LONGEST_WAIT_AFTER_LOSS)
    _next_attempt(run, activity, failure, wait)
    activity.task.wants_worker = True

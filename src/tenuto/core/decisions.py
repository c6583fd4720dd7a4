"""The life of a decision task: scheduled, started, and failed or timed out.

A run has at most one pending decision. What a completed one does is in `completion`.
"""

import functools

from google.protobuf.message import Message

from tenuto.core import events, tokens, troubles
from tenuto.core.run import Run
from tenuto.core.state import Decision, Task
from tenuto.core.tokens import PageToken, TaskToken
from tenuto.core.tuning import Limits
from tenuto.core.workflow import Turn
from tenuto.env import MINUTE, SECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import NotFound
from tenuto.wire.messages import DecisionTask, Record
from tenuto.wire.values import duration

_FIRST_BACKOFF = SECOND // 2
_LONGEST_BACKOFF = 30 * SECOND
_LONGEST_TIMEOUT = 5 * MINUTE
_TIMED_OUT = "The decision timed out: its worker was lost, or took too long"


class Started(Record):
    """A task that lacks only its history, which is read once it is committed."""

    task: DecisionTask
    history: PageToken


def notify(run: Run) -> None:
    """Make sure that a decision will show the workflow what has arrived."""
    decision = run.decision
    if decision is None:
        if not (run.unbegun or run.queued):
            schedule(run)
    elif decision.task.attempt and not decision.started_id:
        run.end_decision()  # News ends the transient state, and its backoff with it.
        schedule(run)


def schedule(run: Run) -> Decision:
    events.record(run, _scheduled(run, run.facts.task_timeout, 0))
    return _pending(run)


def _pending(run: Run) -> Decision:
    if run.decision is None:
        raise RuntimeError(f"Run {run.run_id} has no pending decision.")
    return run.decision


def _scheduled(run: Run, timeout: int, attempt: int) -> pb.DecisionTaskScheduledEventAttributes:
    return _on_list(run.live.sticky_list, run.facts.task_list, timeout, attempt)


@functools.lru_cache(maxsize=1024)
def _on_list(
    sticky: str, normal: str, timeout: int, attempt: int
) -> pb.DecisionTaskScheduledEventAttributes:
    """The result is shared, so it must not be changed."""
    kind = pb.TASK_LIST_KIND_STICKY if sticky else pb.TASK_LIST_KIND_NORMAL
    return pb.DecisionTaskScheduledEventAttributes(
        task_list=pb.TaskList(name=sticky or normal, kind=kind),
        start_to_close_timeout=duration(timeout),
        attempt=attempt,
    )


def _started(decision: Decision, identity: str) -> pb.DecisionTaskStartedEventAttributes:
    return pb.DecisionTaskStartedEventAttributes(
        scheduled_event_id=decision.scheduled_id, identity=identity
    )


def _transient_pair(run: Run, decision: Decision) -> list[tuple[Message, int]]:
    task = decision.task
    return [
        (_scheduled(run, decision.timeout, task.attempt), task.scheduled_at),
        (_started(decision, task.identity), task.started_at),
    ]


def start(turn: Turn, run: Run, identity: str, holder: str) -> Started:
    facts, decision = run.facts, _pending(run)
    if decision.task.attempt and decision.scheduled_id != facts.next_event_id:
        notify(run)
        decision = _pending(run)
    task = decision.task
    run.dequeue(task)
    task.holder, task.version = holder, run.version
    transient = b""
    if task.attempt:
        decision.started_id = decision.scheduled_id + 1
        task.started_at, task.identity = run.now, identity
        task.held_until = run.now + decision.timeout
        run.touch()
        pair = pb.History()
        for event_id, (what, time) in enumerate(
            _transient_pair(run, decision), facts.next_event_id
        ):
            events.fill(pair.events.add(event_id=event_id), run, what, time)
        transient = pair.SerializeToString()
    else:
        events.record(run, _started(decision, identity))
    if holder:
        task.held_until = min(task.held_until, run.now + limits.LEASE)
    first_id = facts.previous_started_id + 1 if run.live.sticky_list else 1
    started = Started(
        DecisionTask(
            tokens.for_task(turn, run, decision.scheduled_id, task.attempt),
            turn.workflow.workflow_id,
            run.run_id,
            facts.workflow_type,
            facts.task_list,
            facts.previous_started_id,
            decision.started_id,
            task.attempt,
            task.scheduled_at,
            task.started_at,
        ),
        PageToken(run.run_id, first_id, facts.next_event_id, transient),
    )
    if run.version > 0:
        started.task.versions = [*facts.versions, (facts.next_event_id, run.version)]
    return started


def matching(run: Run, token: TaskToken) -> Decision | None:
    """The decision in flight, if the token is its own."""
    decision = run.decision
    if (
        decision is not None
        and decision.started_id
        and decision.scheduled_id == token.scheduled_id
        and decision.task.attempt == token.attempt
        and decision.task.version == token.version
    ):
        return decision
    return None


def claim(turn: Turn, token: TaskToken) -> tuple[Run, Decision]:
    run = turn.open_run(token.run_id)
    decision = matching(run, token)
    if decision is None:
        raise NotFound("The decision task is not in flight: it was answered or has timed out.")
    return run, decision


def record_completed(
    run: Run, decision: Decision, request: pb.RespondDecisionTaskCompletedRequest
) -> int:
    if run.live.failures:
        troubles.decision_completed(run)
    if decision.task.attempt:
        for what, time in _transient_pair(run, decision):
            events.record(run, what, time)
    completed = pb.DecisionTaskCompletedEventAttributes(
        scheduled_event_id=decision.scheduled_id,
        started_event_id=decision.started_id,
        identity=request.identity,
        binary_checksum=request.binary_checksum,
        execution_context=request.execution_context,
    )
    return events.record(run, completed)


def is_full(run: Run, tuned: Limits) -> bool:
    return (
        run.facts.next_event_id > tuned.history_events
        or run.live.history_bytes > tuned.history_bytes
    )


def settle(run: Run, decision: Decision) -> Decision:
    """Before a decision ends badly, put its checkpoints into history. Returns the one to end.

    It is as if its worker had completed it with just those, and had taken the next.
    """
    if not decision.checkpoints:
        return decision
    identity = decision.task.identity
    completion = pb.RespondDecisionTaskCompletedRequest(identity=identity)
    completed_id = record_completed(run, decision, completion)
    for name, data in decision.checkpoints:
        marker = pb.MarkerRecordedEventAttributes(
            marker_name=name,
            details=pb.Payload(data=data),
            decision_task_completed_event_id=completed_id,
        )
        events.record(run, marker)
    events.flush(run)
    following = schedule(run)
    events.record(run, _started(following, identity))
    return following


def _failed(
    decision: Decision, cause: pb.DecisionTaskFailedCause, details: bytes, identity: str
) -> pb.DecisionTaskFailedEventAttributes:
    return pb.DecisionTaskFailedEventAttributes(
        scheduled_event_id=decision.scheduled_id,
        started_event_id=decision.started_id,
        cause=cause,
        failure=pb.Failure(details=details[: limits.PAYLOAD_BYTES]),
        identity=identity,
    )


def _end(run: Run, decision: Decision, ending: Message) -> bool:
    """End a decision that did not complete. Says whether events were waiting for that."""
    if decision.task.attempt:
        run.end_decision()
    else:
        events.record(run, ending)
    run.live.sticky_list = ""
    run.live.closing = False
    return events.flush(run)


def _try_again(turn: Turn, run: Run, decision: Decision, ending: Message, backoff: int) -> None:
    if _end(run, decision, ending):
        schedule(run)
        return
    attempt, timeout = decision.task.attempt + 1, run.facts.task_timeout
    if attempt >= 2:  # The worker may need longer, to replay a long history.
        longer = min(MINUTE << min(attempt - 2, 8), _LONGEST_TIMEOUT)
        timeout = max(timeout, int(longer * turn.env.random.uniform(0.8, 1) / SECOND) * SECOND)
    ready_at = run.now + backoff
    task = Task(attempt, ready_at, wants_worker=True)
    run.decision = Decision(run.facts.next_event_id, timeout, ready_at, task)


def fail(
    turn: Turn,
    run: Run,
    decision: Decision,
    cause: pb.DecisionTaskFailedCause,
    details: bytes,
    identity: str,
    binary_checksum: str,
) -> None:
    """The first failure is tried again at once, and later ones after a growing wait."""
    decision = settle(run, decision)
    ending = _failed(decision, cause, details, identity)
    ending.binary_checksum = binary_checksum
    if cause != pb.DECISION_TASK_FAILED_CAUSE_UNHANDLED_DECISION:
        reason = pb.DecisionTaskFailedCause.Name(cause).removeprefix("DECISION_TASK_FAILED_CAUSE_")
        troubles.decision_failed(run, pb.Failure(reason=reason, details=details))
        run.news += ("decision failed",)
    failures = min(decision.task.attempt, 16)
    backoff = failures and min(_FIRST_BACKOFF << failures - 1, _LONGEST_BACKOFF)
    _try_again(turn, run, decision, ending, backoff)


def time_out(turn: Turn, run: Run, decision: Decision) -> None:
    decision = settle(run, decision)
    started = decision.started_id
    ending = pb.DecisionTaskTimedOutEventAttributes(
        scheduled_event_id=decision.scheduled_id,
        started_event_id=started,
        timeout_type=pb.TIMEOUT_TYPE_START_TO_CLOSE
        if started
        else pb.TIMEOUT_TYPE_SCHEDULE_TO_START,
        cause=pb.DECISION_TASK_TIMED_OUT_CAUSE_TIMEOUT,
    )
    run.news += ("start_to_close" if started else "schedule_to_start",)
    if started:
        troubles.decision_failed(run, pb.Failure(reason=_TIMED_OUT))
        _try_again(turn, run, decision, ending, 0)
    else:  # Nobody took it from the sticky list, which is not a failed attempt.
        _end(run, decision, ending)
        schedule(run)


def force_close(run: Run, identity: str) -> None:
    """End the decision in flight, if any, before the run is closed over it."""
    if run.decision is not None and run.in_flight:
        cause = pb.DECISION_TASK_FAILED_CAUSE_FORCE_CLOSE_DECISION
        decision = settle(run, run.decision)
        _end(run, decision, _failed(decision, cause, b"", identity))


def unstick(run: Run) -> None:
    """Send decisions to the normal list from now on, a waiting one included."""
    if run.live.sticky_list:
        run.live.sticky_list = ""
        if run.decision is not None:
            run.dequeue(run.decision.task)
        run.touch()

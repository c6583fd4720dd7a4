"""Closes a run. A retry policy or a cron schedule turns the close into the start of the next."""

from google.protobuf.message import Message as Attributes

from tenuto.core import berths, carrying, cron, decisions, events, retry, runs, search_attributes
from tenuto.core.run import SEED, Run
from tenuto.core.runs import Started
from tenuto.core.state import Child, Errand, Message
from tenuto.core.workflow import Turn
from tenuto.wire import pb, reserved
from tenuto.wire.values import duration, instant, optional, recast, span, timestamp

SERVER_IDENTITY = "history-service"

_Continued = pb.WorkflowExecutionContinuedAsNewEventAttributes


def close(turn: Turn, run: Run, event: Attributes) -> None:
    """End the run with this event, and post what must follow. A successor carries on its chain."""
    children = [child for child in run.each(Child) if child.run_id] if run.items else []
    event_id = events.record(run, event)
    run.news += ("closed",)
    run.live.delete_at = run.now + turn.domain.retention
    run.live.sticky_list = ""
    berths.give_up(run)
    for child in children:
        apply_close_policy(run, child)
    if run.facts.parent and not run.live.successor:
        report_to_parent(run)
    if (seat := run.live.seat) and not run.live.successor:
        run.put(Message(Errand.LEAVE, event_id, turn.domain.name, seat.workflow_id, seat.run_id))


def report_to_parent(run: Run) -> None:
    if parent := run.parent:
        close_id = run.facts.next_event_id - 1
        run.put(Message(Errand.REPORT, close_id, parent.domain, parent.workflow_id, parent.run_id))


def hand_over(run: Run, successor: Run) -> None:
    """Pass on what belongs to the chain."""
    old, new = run.live, successor.live
    new.adopter, new.seat, new.lineage = old.adopter, old.seat, old.lineage
    new.attribute, new.origin, new.close_policy = old.attribute, old.origin, old.close_policy
    new.updated_at = max(new.updated_at, old.updated_at)  # Its time never goes back either.
    new.held = old.held and successor.unbegun  # A child may time out before it is released.


def apply_close_policy(run: Run, child: Child) -> None:
    if child.close_policy != pb.PARENT_CLOSE_POLICY_ABANDON:
        cancel = child.close_policy == pb.PARENT_CLOSE_POLICY_REQUEST_CANCEL
        errand = Errand.CANCEL_CHILD if cancel else Errand.TERMINATE_CHILD
        run.put(Message(errand, child.id, child.domain, child.workflow_id, child.run_id))


def terminate(
    turn: Turn, run: Run, reason: str, details: pb.Payload | None, identity: str = SERVER_IDENTITY
) -> None:
    decisions.force_close(run, identity)
    event = pb.WorkflowExecutionTerminatedEventAttributes(
        reason=reason, details=details, identity=identity
    )
    close(turn, run, event)


def complete(turn: Turn, run: Run, result: pb.Payload | None, completed_id: int) -> None:
    if not _repeat(turn, run, completed_id, None, result):
        event = pb.WorkflowExecutionCompletedEventAttributes(
            result=result, decision_task_completed_event_id=completed_id
        )
        close(turn, run, event)


def cancel(turn: Turn, run: Run, details: pb.Payload | None, completed_id: int) -> None:
    event = pb.WorkflowExecutionCanceledEventAttributes(
        details=details, decision_task_completed_event_id=completed_id
    )
    close(turn, run, event)


def fail(turn: Turn, run: Run, failure: pb.Failure, completed_id: int) -> None:
    if run.facts.cancel_request_id is not None:
        cancel(turn, run, pb.Payload(data=failure.details), completed_id)
    elif not _repeat(turn, run, completed_id, failure, None):
        fail_for_good(turn, run, failure, completed_id)


def fail_for_good(turn: Turn, run: Run, failure: pb.Failure, completed_id: int) -> None:
    event = pb.WorkflowExecutionFailedEventAttributes(
        failure=failure, decision_task_completed_event_id=completed_id
    )
    close(turn, run, event)


def has_cron(run: Run) -> bool:
    return bool(Started.FromString(run.parts.get(SEED, b"")).cron_schedule)


def discard(turn: Turn, run: Run, reason: str) -> None:
    """For a run that its lane will not admit. A cron run only misses this firing."""
    failure = pb.Failure(reason=reason)
    if not _repeat(turn, run, 0, failure, None, may_retry=False):
        fail_for_good(turn, run, failure, 0)


def time_out(turn: Turn, run: Run) -> None:
    decisions.force_close(run, SERVER_IDENTITY)
    kind = pb.TIMEOUT_TYPE_START_TO_CLOSE
    if not _repeat(turn, run, 0, pb.Failure(reason=retry.timeout_reason(kind)), None):
        close(turn, run, pb.WorkflowExecutionTimedOutEventAttributes(timeout_type=kind))


def continue_as_new(
    turn: Turn, run: Run, asked: pb.ContinueAsNewWorkflowExecutionDecisionAttributes, completed: int
) -> None:
    if run.facts.cancel_request_id is not None:
        cancel(turn, run, None, completed)
        return
    started = runs.describe_start(asked)
    started.ClearField("initiator")
    if carries := carrying.is_asked(asked):
        del started.header.fields[reserved.CARRIED_SIGNALS]
    started.MergeFrom(Started(continued_failure=optional(asked, "failure")))
    jitter = span(asked.jitter_start)
    backoff = span(asked.backoff_start_interval) + runs.draw_jitter(turn, jitter)
    successor = _continue(turn, run, started, backoff, jitter, completed)
    if carries:
        carrying.pass_on(run, successor, carrying.held_back(asked))
    runs.begin(turn, successor)


def _repeat(
    turn: Turn,
    run: Run,
    completed_id: int,
    failure: pb.Failure | None,
    result: pb.Payload | None,
    *,
    may_retry: bool = True,
) -> bool:
    """Continue by the run's retry policy or cron schedule, if either calls for it."""
    if SEED not in run.parts or run.facts.cancel_request_id is not None or turn.domain.is_deleted:
        return False
    seed = Started.FromString(run.parts[SEED])
    if seed.HasField("expiration_time"):  # Time in a lane's queue does not use up the retries.
        seed.expiration_time.FromMicroseconds(instant(seed.expiration_time) + run.live.waited)
    backoff = None
    if failure is not None and may_retry and seed.HasField("retry_policy"):
        policy = retry.parse(seed.retry_policy, instant(seed.expiration_time))
        backoff = retry.backoff(policy, seed.attempt, failure.reason, run.now)
    retried = backoff is not None
    if backoff is None and seed.cron_schedule:
        backoff = cron.parse(seed.cron_schedule).wait(
            run.facts.started_at + run.facts.backoff,
            run.now,
            catch_up=seed.cron_overlap_policy == pb.CRON_OVERLAP_POLICY_BUFFER_ONE,
        )
    if backoff is None:
        return False
    started = recast(
        seed,
        Started,
        initiator=pb.CONTINUE_AS_NEW_INITIATOR_RETRY_POLICY
        if retried
        else pb.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE,
        attempt=seed.attempt + 1 if retried else 0,
        expiration_time=optional(seed, "expiration_time") if retried else None,
        continued_failure=failure,
        last_completion_result=optional(seed, "last_completion_result") if failure else result,
        first_decision_task_backoff=None,
    )
    backoff += 0 if retried else runs.draw_jitter(turn, run.live.jitter)
    runs.begin(turn, _continue(turn, run, started, backoff, run.live.jitter, completed_id))
    return True


def _continue(
    turn: Turn, run: Run, started: Started, backoff: int, jitter: int, completed_id: int
) -> Run:
    next_id = run.live.successor = turn.env.new_id()
    if run.live.attribute:
        runs.set_attribute(started, run.live.attribute)
    berths.pass_key(run, started.header)
    if started.initiator == pb.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE:
        needs = berths.needed(turn, started.workflow_type.name, berths.key_of(run))
    else:
        needs = berths.take_over(turn, run, started.workflow_type.name)
    event = recast(
        started,
        _Continued,
        new_execution_run_id=next_id,
        decision_task_completed_event_id=completed_id,
        backoff_start_interval=duration(backoff),
        initiator=started.initiator or pb.CONTINUE_AS_NEW_INITIATOR_DECIDER,
        failure=optional(started, "continued_failure"),
    )
    close(turn, run, event)

    points = search_attributes.reset_points(run)
    for point in points.points:
        if point.run_id == run.run_id:
            point.MergeFrom(pb.ResetPointInfo(expiring_time=timestamp(run.live.delete_at)))
    started = recast(
        started,
        Started,
        request_id=turn.env.new_id(),
        continued_execution_run_id=run.run_id,
        first_execution_run_id=run.facts.first_run_id,
        parent_execution_info=run.parent and run.parent.info(),
        prev_auto_reset_points=points if points.points else None,
    )
    successor = runs.create(turn, next_id, started, backoff, jitter)
    hand_over(run, successor)
    successor.live.berths, successor.live.pause = needs, run.live.pause
    if run.live.ask_at:
        successor.live.doubted_at, successor.live.ask_at = run.live.doubted_at, run.live.ask_at
    return successor

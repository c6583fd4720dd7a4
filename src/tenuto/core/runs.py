"""Creates a run, whichever way it was asked for."""

from google.protobuf.message import Message

from tenuto.core import berths, decisions, events
from tenuto.core.run import Run
from tenuto.core.state import Facts, Live
from tenuto.core.workflow import Turn
from tenuto.env import MILLISECOND
from tenuto.wire import limits, pb
from tenuto.wire.values import duration, recast, span, timestamp

Started = pb.WorkflowExecutionStartedEventAttributes


def describe_start(source: Message) -> Started:
    """The started event of a run that a request or a decision specifies."""
    started = recast(source, Started)
    started.task_list.kind = pb.TASK_LIST_KIND_NORMAL
    longest = min(span(started.execution_start_to_close_timeout), limits.DECISION_TIMEOUT)
    if span(started.task_start_to_close_timeout) > longest:
        started.task_start_to_close_timeout.CopyFrom(duration(longest))
    return started


def set_attribute(start: Started | pb.StartWorkflowExecutionRequest, attribute: str) -> None:
    asked = start.active_cluster_selection_policy.cluster_attribute
    asked.scope, _, asked.name = attribute.partition(".")


def draw_jitter(turn: Turn, jitter: int) -> int:
    return jitter and turn.env.random.randint(0, jitter // MILLISECOND) * MILLISECOND


def create(
    turn: Turn, run_id: str, started: Started, backoff: int, jitter: int, *, is_again: bool = False
) -> Run:
    """Record the started event. The first decision waits for `begin`."""
    run = turn.add(Run(run_id, Facts(), Live([(1, run_id)])))
    run.live.jitter, run.news = jitter, ("started",)
    if is_again:  # A cluster that is out of reach has a run with this id.
        run.fork(str(run.version))
    started.original_execution_run_id = run_id
    started.first_execution_run_id = started.first_execution_run_id or run_id
    if backoff:
        started.first_decision_task_backoff.CopyFrom(duration(backoff))
    if started.HasField("retry_policy") and not started.attempt:
        window = span(started.retry_policy.expiration_interval)
        started.MergeFrom(Started(expiration_time=timestamp(window and run.now + backoff + window)))
    if started.cron_schedule and not started.HasField("first_scheduled_time"):
        started.MergeFrom(Started(first_scheduled_time=timestamp(run.now)))
    events.record(run, started)
    return run


def begin(turn: Turn, run: Run) -> None:
    """Schedule the first decision, unless it has to wait. A cancel request ends a backoff."""
    facts = run.facts
    due = facts.started_at + facts.backoff <= run.now or facts.cancel_request_id is not None
    if due and not run.live.held:
        if turn.domain.lanes and run.unbegun:
            berths.add_type(turn, run)
        if run.queued:
            berths.ask(run)
        elif run.unbegun:
            decisions.schedule(run)

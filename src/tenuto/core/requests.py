"""What others ask of a run: to take a signal, to cancel, or to stop at once."""

from tenuto.core import berths, checks, closing, decisions, events, runs
from tenuto.core.run import Run
from tenuto.core.tuning import DEFAULTS, Limits
from tenuto.core.workflow import Turn, cancel_key, signal_key
from tenuto.wire import pb
from tenuto.wire.errors import CancelAlreadyRequested, LimitExceeded, NotFound
from tenuto.wire.values import payload


def check_signal(name: str, data: pb.Payload, tuned: Limits = DEFAULTS) -> None:
    checks.name(name, "signal name")
    checks.size(len(data.data), "signal's input", tuned)


def signal(turn: Turn, run_id: str, event: pb.WorkflowExecutionSignaledEventAttributes) -> None:
    key = signal_key(event.request_id)
    if turn.workflow.seen(key):
        return
    run = turn.open_run(run_id)
    if run.facts.signals >= (most := turn.limits.signals) > 0:
        raise LimitExceeded(
            f"Run {run.run_id} has had its {most} signals. It has to continue as new."
        )
    if run.live.closing and run.in_flight:
        # Without a pause, a steady stream of signals would keep the run from ever closing.
        raise events.Congested(run)
    events.admit(run)
    events.arrive(run, event)
    turn.workflow.remember(key, run)
    decisions.notify(run)


def target(turn: Turn, run_id: str, first_run_id: str) -> Run:
    """The open run with this id or, given the first run of a chain, that chain's open run."""
    if not first_run_id:
        return turn.open_run(run_id)
    if turn.run().facts.first_run_id != first_run_id:
        raise NotFound(
            f"The current run of {turn.workflow.workflow_id!r} does not continue {first_run_id}."
        )
    return turn.open_run()


def cancel(
    turn: Turn,
    run_id: str,
    first_run_id: str,
    event: pb.WorkflowExecutionCancelRequestedEventAttributes,
) -> None:
    key = cancel_key(event.request_id)
    if turn.workflow.seen(key):
        return
    run = target(turn, run_id, first_run_id)
    if run.unbegun and not run.live.schedule:
        berths.add_type(turn, run)
    if run.facts.cancel_request_id is None:
        events.arrive(run, event)
    elif not run.queued:  # One that a reset has put in a queue may have inherited the request.
        raise CancelAlreadyRequested(f"Run {run.run_id} was already asked to cancel.")
    turn.workflow.remember(key, run)
    if run.queued:  # Its code may not run, so has nothing to clean up.
        closing.cancel(turn, run, payload(event.cause.encode() or None), 0)
    else:
        runs.begin(turn, run)
        decisions.notify(run)

"""What becomes of a timeline that has lost: its runs end, and its strays join the winner."""

from collections.abc import Sequence

from tenuto.core import closing, decisions, events, resets, runs, standby
from tenuto.core.run import Run
from tenuto.core.state import Facts, Live, Message, Stray
from tenuto.core.workflow import Turn, cancel_key, signal_key
from tenuto.wire import pb
from tenuto.wire.messages import RESET_TO
from tenuto.wire.values import attributes, payload

REASON = "Terminate Workflow Due To Version Conflict."
REAPPLICATION = "events-reapplication"
_IDENTITY = "worker-service"

_Signaled = pb.WorkflowExecutionSignaledEventAttributes
_Cancel = pb.WorkflowExecutionCancelRequestedEventAttributes


def key_of(event: pb.HistoryEvent) -> str:
    """The request key of a signal or a cancel request. The copies that a reset makes have none."""
    what = attributes(event)
    if isinstance(what, _Signaled):
        return signal_key(what.request_id)
    return cancel_key(what.request_id) if isinstance(what, _Cancel) else ""


def first_difference(ours: Run | None, theirs: Run | None) -> int:
    """The id of the first event that two copies of a run do not both have."""
    if ours is None or theirs is None:
        return 1
    end = min(ours.facts.next_event_id, theirs.facts.next_event_id)
    starts = sorted(first for run in (ours, theirs) for first, _ in run.live.branches)
    return next((n for n in starts if n < end and ours.branch_of(n) != theirs.branch_of(n)), end)


def is_moot(stray: Stray, current: Run) -> bool:
    """A cancel request holds only for the chain that it was sent to."""
    facts = current.facts
    can_cancel = current.open and facts.cancel_request_id is None
    return bool(stray.chain) and not (can_cancel and facts.first_run_id == stray.chain)


def lose(turn: Turn, run: Run, winner: Run) -> None:
    """Keep a run that only the loser has, closed. Its kin and its lanes find out by asking.

    Every cluster that has it does this, and they then agree on the copy that had come furthest.
    """
    live, name = run.live, turn.env.new_id()
    with standby.quietly(turn, run):
        run.version = run.version_of(run.facts.next_event_id)
        live.lost = f"{run.version:020}/{run.facts.next_event_id:020}/{name}"
        if run.open:
            run.fork(name)
            if run.facts.first_run_id == winner.facts.first_run_id:
                live.successor = winner.run_id
            details = RESET_TO + winner.run_id.encode() if live.successor else None
            closing.terminate(turn, run, REASON, payload(details), _IDENTITY)
        for message in run.each(Message):
            run.drop(message.id)
        run.parked = 0


def take(
    turn: Turn,
    run: Run,
    strays: Sequence[pb.HistoryEvent],
    fork: resets.Fork | None,
    ending: tuple[Run, pb.HistoryEvent] | None,
) -> None:
    """Apply strays to the current run or, if that has closed, to its `reopening` or its copy."""
    timeline = turn.workflow.record.timeline
    assert timeline is not None
    if fork is not None:
        _reapply(turn, turn.run(resets.reset(turn, fork)), strays)
    elif ending is not None:
        _close_again(turn, *ending, strays)
    elif run.open and strays:
        events.admit(run)
        _reapply(turn, run, strays)
    timeline.strays = {k: v for k, v in timeline.strays.items() if not is_moot(v, turn.run())}
    turn.save(run)


def _reapply(turn: Turn, run: Run, strays: Sequence[pb.HistoryEvent]) -> None:
    """No limit refuses them, since they have been acknowledged."""
    _record(turn, run, strays)
    if run.queued and run.facts.cancel_request_id is not None:
        closing.cancel(turn, run, None, 0)
    else:
        runs.begin(turn, run)
        decisions.notify(run)


def _record(turn: Turn, run: Run, strays: Sequence[pb.HistoryEvent]) -> None:
    timeline = turn.workflow.record.timeline
    assert timeline is not None
    for event in strays:
        if not is_moot(timeline.strays.pop(key_of(event)), run):
            events.arrive(run, attributes(event))
            turn.workflow.remember(key_of(event), run)
    run.touch()


def reopening(close: pb.HistoryEvent) -> pb.ResetWorkflowExecutionRequest | None:
    """If its own code closed a run, it decides that again, now that it can see the strays."""
    if completed_id := getattr(attributes(close), "decision_task_completed_event_id", 0):
        return pb.ResetWorkflowExecutionRequest(
            reason=REAPPLICATION, decision_finish_event_id=completed_id
        )
    return None


def copy_of(run_id: str, closed: Run) -> Run:
    """A blank run that shares all the events of a closed one but its last."""
    point = closed.facts.next_event_id - 1
    shared = [branch for branch in closed.live.branches if branch[0] < point]
    live = Live([*shared, (point, run_id)], history_bytes=closed.live.history_bytes)
    return Run(run_id, Facts(), live)


def _close_again(
    turn: Turn, run: Run, close: pb.HistoryEvent, strays: Sequence[pb.HistoryEvent]
) -> None:
    """One that was terminated or timed out stays so. Its copy has the strays before its end."""
    closed = turn.run()
    closing.hand_over(closed, run)
    closed.live.successor = run.run_id
    closed.touch()
    turn.add(run)
    run.live.fresh_from = run.facts.next_event_id
    _record(turn, run, strays)
    events.record(run, attributes(close))
    run.live.delete_at = run.now + turn.domain.retention
    for message in run.each(Message):  # The closed run has sent them.
        run.drop(message.id)

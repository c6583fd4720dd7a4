"""Signals and cancel requests that one workflow sends to another."""

import contextlib
from typing import Any

from tenuto.core import closing, decisions, events, requests
from tenuto.core.letters import Letter
from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.wire import pb
from tenuto.wire.errors import CancelAlreadyRequested, LimitExceeded
from tenuto.wire.values import optional, recast

_UNKNOWN_TARGET = 1  # The same in the enums of both kinds of failure.


def is_child(run: Run, letter: Letter) -> bool:
    parent, sender = run.parent, letter.sender
    return bool(
        parent and (parent.workflow_id, parent.run_id) == (sender.workflow_id, sender.run_id)
    )


def _target(turn: Turn, letter: Letter) -> Run | None:
    run, sender = turn.find(letter.run_id), letter.sender
    to_self = (sender.domain_id, sender.workflow_id) == (turn.domain.id, turn.workflow.workflow_id)
    if run is None or not run.open or to_self:
        return None
    return None if letter.event.child_workflow_only and not is_child(run, letter) else run


def signal(turn: Turn, letter: Letter) -> str | None:
    if taker := turn.workflow.seen(letter.request_key):
        return taker
    run = _target(turn, letter)
    if run is None:
        return None
    event = pb.WorkflowExecutionSignaledEventAttributes(
        signal_name=letter.event.signal_name,
        input=optional(letter.event, "input"),
        identity=closing.SERVER_IDENTITY,
        request_id=letter.request_id,
    )
    try:
        requests.signal(turn, run.run_id, event)
    except LimitExceeded:
        return None
    return run.run_id


def cancel(turn: Turn, letter: Letter) -> str | None:
    if taker := turn.workflow.seen(letter.request_key):
        return taker
    run = _target(turn, letter)
    return ask_to_cancel(turn, run, letter) if run else None


def ask_to_cancel(turn: Turn, run: Run, letter: Letter) -> str:
    event = pb.WorkflowExecutionCancelRequestedEventAttributes(
        identity=closing.SERVER_IDENTITY,
        external_execution_info=recast(letter.sender.info(), pb.ExternalExecutionInfo),
        request_id=letter.request_id,
    )
    with contextlib.suppress(CancelAlreadyRequested):
        requests.cancel(turn, run.run_id, "", event)
    return run.run_id


def tell(run: Run, letter: Letter, kind: Any, **fields: Any) -> None:
    """Give the sender the event that says how its message ended."""
    if run.open:
        initiated = letter.message.event_id
        events.arrive(run, recast(letter.event, kind, initiated_event_id=initiated, **fields))
        decisions.notify(run)


def signaled(_: Turn, run: Run, letter: Letter, taker: str | None) -> None:
    if taker:
        tell(run, letter, pb.ExternalWorkflowExecutionSignaledEventAttributes)
    else:
        failed = pb.SignalExternalWorkflowExecutionFailedEventAttributes
        tell(run, letter, failed, cause=_UNKNOWN_TARGET)


def cancelled(_: Turn, run: Run, letter: Letter, taker: str | None) -> None:
    if taker:
        tell(run, letter, pb.ExternalWorkflowExecutionCancelRequestedEventAttributes)
    else:
        failed = pb.RequestCancelExternalWorkflowExecutionFailedEventAttributes
        tell(run, letter, failed, cause=_UNKNOWN_TARGET)

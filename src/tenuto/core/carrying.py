"""Passes signals on at a continue-as-new that asks for it, so that they need not hold it up."""

from typing import Any

from google.protobuf.message import DecodeError

from tenuto.core import events
from tenuto.core.run import Run
from tenuto.wire import limits, pb, reserved
from tenuto.wire.errors import BadRequest

_Continue = pb.ContinueAsNewWorkflowExecutionDecisionAttributes
_SIGNAL = "workflow_execution_signaled_event_attributes"


def is_asked(decision: Any) -> bool:
    return isinstance(decision, _Continue) and reserved.CARRIED_SIGNALS in decision.header.fields


def count_signals(buffer: list[pb.HistoryEvent]) -> int:
    return sum(event.HasField(_SIGNAL) for event in buffer)


def held_back(asked: _Continue) -> list[pb.WorkflowExecutionSignaledEventAttributes]:
    """The signals that are in the run's history, but that its code did not handle."""
    if not is_asked(asked):
        return []
    try:
        held = pb.History.FromString(asked.header.fields[reserved.CARRIED_SIGNALS].data).events
    except DecodeError:
        raise BadRequest(f"The header {reserved.CARRIED_SIGNALS} is malformed.") from None
    if len(held) > limits.SIGNALS:
        raise BadRequest(f"At most {limits.SIGNALS} signals can pass to the next run.")
    return [event.workflow_execution_signaled_event_attributes for event in held]


def pass_on(
    run: Run, successor: Run, held: list[pb.WorkflowExecutionSignaledEventAttributes]
) -> None:
    run.live.passed_signals = bool(held or run.buffer)
    for signal in held:
        events.record(successor, signal)
    successor.live.fresh_from = successor.facts.next_event_id  # A reset finds those in `run`.
    for event in run.buffer:
        events.record(successor, event.workflow_execution_signaled_event_attributes)
    run.facts.signals -= len(run.buffer)
    run.buffer, run.buffer_bytes = [], 0

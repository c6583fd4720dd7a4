"""What one run does to another: how a message is received, and how its sender learns the outcome.

A message is stored with its cause and delivered at least once, so receiving it is idempotent.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, assert_never

from tenuto.core import closing, decisions, events, requests, runs, starts
from tenuto.core.run import Run
from tenuto.core.state import Child, Errand, Message, Parent, Receiver
from tenuto.core.workflow import Turn, cancel_key, signal_key, start_key
from tenuto.wire import pb
from tenuto.wire.errors import (
    BadRequest,
    CancelAlreadyRequested,
    LimitExceeded,
    WorkflowExists,
)
from tenuto.wire.values import optional, recast

_REPORTS: dict[type, Any] = {
    pb.WorkflowExecutionCompletedEventAttributes: pb.ChildWorkflowExecutionCompletedEventAttributes,
    pb.WorkflowExecutionFailedEventAttributes: pb.ChildWorkflowExecutionFailedEventAttributes,
    pb.WorkflowExecutionCanceledEventAttributes: pb.ChildWorkflowExecutionCanceledEventAttributes,
    pb.WorkflowExecutionTimedOutEventAttributes: pb.ChildWorkflowExecutionTimedOutEventAttributes,
    pb.WorkflowExecutionTerminatedEventAttributes: (
        pb.ChildWorkflowExecutionTerminatedEventAttributes
    ),
}
_TO_CHAIN = (Errand.RELEASE_CHILD, Errand.CANCEL_CHILD, Errand.TERMINATE_CHILD)


@dataclass(slots=True)
class Letter:
    """A message on its way, with what the receiver needs to know of the sender."""

    message: Message
    sender: Parent  # Its initiated id is that of the message's event.
    sender_open: bool
    first_run_id: str
    place: int  # The event in the sender's own parent that started it.
    event: Any = None  # The attributes of the message's event, read from history.

    @property
    def request_id(self) -> str:
        return f"{self.sender.run_id}/{self.message.event_id}"

    @property
    def run_id(self) -> str:
        """The run to load; empty for the current one."""
        return "" if self.message.errand in _TO_CHAIN else self.message.run_id

    @property
    def request_key(self) -> str:
        errand = self.message.errand
        if errand == Errand.START_CHILD:
            return start_key(self.request_id)
        return (signal_key if errand == Errand.SIGNAL else cancel_key)(self.request_id)


def send(turn: Turn, run_id: str, receiver: Receiver) -> Letter | None:
    """The run's next message for a receiver, if it has one."""
    run = turn.find(run_id)
    if run is None or receiver not in run.outbox:
        return None
    message = next(iter(run.outbox[receiver].values()))
    domain, facts = turn.domain, run.facts
    sender = Parent(domain.id, domain.name, turn.workflow.workflow_id, run_id, message.event_id)
    place = facts.parent.initiated_id if facts.parent else 0
    return Letter(message, sender, run.open, facts.first_run_id, place)


def receive(turn: Turn, letter: Letter) -> str | None:
    """The id of the run that took the letter, or None if it is refused for good."""
    sender, errand = letter.sender, letter.message.errand
    if errand == Errand.START_CHILD:
        return _start_child(turn, letter)
    if taker := turn.workflow.seen(letter.request_key):
        return taker
    run = turn.find(letter.run_id)
    if run is None or not run.open:
        return None
    parent = run.facts.parent
    is_child = parent and (parent.workflow_id, parent.run_id) == (sender.workflow_id, sender.run_id)
    if errand in _TO_CHAIN and not (is_child and run.facts.first_run_id == letter.message.run_id):
        return None
    if errand in (Errand.SIGNAL, Errand.CANCEL):
        to_self = (sender.domain_id, sender.workflow_id) == (
            turn.domain.id,
            turn.workflow.workflow_id,
        )
        if to_self or (letter.event.child_workflow_only and not is_child):
            return None

    match errand:
        case Errand.SIGNAL:
            signaled = pb.WorkflowExecutionSignaledEventAttributes(
                signal_name=letter.event.signal_name,
                input=optional(letter.event, "input"),
                identity=closing.SERVER_IDENTITY,
                request_id=letter.request_id,
            )
            try:
                requests.signal(turn, run.run_id, signaled)
            except LimitExceeded:
                return None
        case Errand.CANCEL | Errand.CANCEL_CHILD:
            _cancel(turn, run, letter)
        case Errand.TERMINATE_CHILD:
            closing.terminate(turn, run, "by parent close policy", None)
        case Errand.RELEASE_CHILD:
            run.live.held = False
            run.touch()
            runs.begin(run)
        case Errand.REPORT:
            _report(run, letter)
        case _:
            assert_never(errand)
    return run.run_id


def _start_child(turn: Turn, letter: Letter) -> str | None:
    if earlier := turn.workflow.seen(letter.request_key):
        return earlier
    if not letter.sender_open:
        return None
    request = recast(letter.event, pb.StartWorkflowExecutionRequest, request_id=letter.request_id)
    started = runs.describe_start(request)
    started.parent_execution_info.CopyFrom(letter.sender.info())
    try:
        run = starts.create(turn, request, started)
    except (WorkflowExists, BadRequest):
        return None
    run.live.held = True
    return run.run_id


def _cancel(turn: Turn, run: Run, letter: Letter) -> None:
    source = recast(letter.sender.info(), pb.ExternalExecutionInfo)
    event = pb.WorkflowExecutionCancelRequestedEventAttributes(
        identity=closing.SERVER_IDENTITY,
        external_execution_info=source,
        request_id=letter.request_id,
    )
    with contextlib.suppress(CancelAlreadyRequested):
        requests.cancel(turn, run.run_id, "", event)


def _about(child: Child, kind: Any, source: Any, run_id: str, **fields: Any) -> Any:
    return recast(
        source,
        kind,
        domain=child.domain,
        workflow_execution=pb.WorkflowExecution(workflow_id=child.workflow_id, run_id=run_id),
        workflow_type=pb.WorkflowType(name=child.workflow_type),
        initiated_event_id=child.id,
        **fields,
    )


def _report(parent: Run, letter: Letter) -> None:
    child = parent.get(Child, letter.place)
    if child is None or child.run_id not in ("", letter.first_run_id):
        return
    events.admit(parent)
    if not child.run_id:  # It was closed from outside before its parent heard of its start.
        started = pb.ChildWorkflowExecutionStartedEventAttributes
        events.arrive(parent, _about(child, started, pb.Header(), letter.first_run_id))
    kind, run_id = _REPORTS[type(letter.event)], letter.sender.run_id
    fields = {"started_event_id": child.started_id}
    events.arrive(parent, _about(child, kind, letter.event, run_id, **fields))
    decisions.notify(parent)


def settle(turn: Turn, letter: Letter, taker: str | None) -> None:
    """Record at the sender how its message ended, and take it out of the outbox."""
    run, message = turn.find(letter.sender.run_id), letter.message
    if run is None or message.id not in run.items:
        return
    run.drop(message.id)
    outcome: Any
    fields = {"initiated_event_id": message.event_id}
    match message.errand, taker:
        case Errand.START_CHILD, str():
            outcome = _child_exists(run, letter, taker)
        case Errand.START_CHILD, None:
            outcome = recast(
                letter.event,
                pb.StartChildWorkflowExecutionFailedEventAttributes,
                cause=pb.CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_RUNNING,
                **fields,
            )
        case Errand.SIGNAL, str():
            kind: Any = pb.ExternalWorkflowExecutionSignaledEventAttributes
            outcome = recast(letter.event, kind, **fields)
        case Errand.CANCEL, str():
            kind = pb.ExternalWorkflowExecutionCancelRequestedEventAttributes
            outcome = recast(letter.event, kind, **fields)
        case Errand.SIGNAL, None:
            outcome = recast(
                letter.event,
                pb.SignalExternalWorkflowExecutionFailedEventAttributes,
                cause=pb.SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_UNKNOWN_EXTERNAL_WORKFLOW_EXECUTION,
                **fields,
            )
        case Errand.CANCEL, None:
            outcome = recast(
                letter.event,
                pb.RequestCancelExternalWorkflowExecutionFailedEventAttributes,
                cause=pb.CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_UNKNOWN_EXTERNAL_WORKFLOW_EXECUTION,
                **fields,
            )
        case _:
            return
    if run.open:
        events.arrive(run, outcome)
        decisions.notify(run)


def _child_exists(run: Run, letter: Letter, run_id: str) -> Any:
    """Let the child begin. If the parent closed meanwhile, its close policy applies now."""
    message, initiated = letter.message, letter.event
    child = Child(
        message.event_id,
        message.domain,
        message.workflow_id,
        initiated.workflow_type.name,
        initiated.parent_close_policy,
        run_id,
    )
    run.put(Message(Errand.RELEASE_CHILD, child.id, child.domain, child.workflow_id, run_id))
    if not run.open:
        closing.apply_close_policy(run, child)
    return _about(child, pb.ChildWorkflowExecutionStartedEventAttributes, initiated, run_id)

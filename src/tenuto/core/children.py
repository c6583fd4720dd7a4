"""The messages between a parent and its children.

A child is created without a decision, and released once its parent has recorded the start. A reset
parent releases its pending children again, which attaches them to the new run.
"""

from typing import Any

from tenuto.core import closing, decisions, events, externals, runs, starts
from tenuto.core.letters import Forward, Letter
from tenuto.core.run import Run
from tenuto.core.state import Child, Errand, Message
from tenuto.core.workflow import Turn
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, WorkflowExists
from tenuto.wire.values import recast

REPORTS: dict[type, Any] = {
    pb.WorkflowExecutionCompletedEventAttributes: pb.ChildWorkflowExecutionCompletedEventAttributes,
    pb.WorkflowExecutionFailedEventAttributes: pb.ChildWorkflowExecutionFailedEventAttributes,
    pb.WorkflowExecutionCanceledEventAttributes: pb.ChildWorkflowExecutionCanceledEventAttributes,
    pb.WorkflowExecutionTimedOutEventAttributes: pb.ChildWorkflowExecutionTimedOutEventAttributes,
    pb.WorkflowExecutionTerminatedEventAttributes: (
        pb.ChildWorkflowExecutionTerminatedEventAttributes
    ),
}


def start(turn: Turn, letter: Letter, run_id: str = "") -> str | None:
    if earlier := turn.workflow.seen(letter.request_key):
        return earlier
    if not letter.sender_open:
        return None
    request = recast(letter.event, pb.StartWorkflowExecutionRequest, request_id=letter.request_id)
    if letter.attribute:
        runs.set_attribute(request, letter.attribute)
    if letter.branches and _is_orphan(turn.find(), letter):
        request.workflow_id_reuse_policy = pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING
    event = runs.describe_start(request)
    event.parent_execution_info.CopyFrom(letter.sender.info())
    try:
        run = starts.create(turn, request, event, run_id=run_id)
    except WorkflowExists, BadRequest:
        return None
    run.live.held, run.live.close_policy = True, letter.event.parent_close_policy
    if letter.branches:
        run.live.origin = letter.request_id.partition("/")[0]
    return run.run_id


def _is_orphan(run: Run | None, letter: Letter) -> bool:
    """Whether the sender started it on a branch that has lost."""
    parent = run.facts.parent if run and run.live.origin else None
    if run is None or parent is None or parent.run_id != letter.sender.run_id:
        return False
    return (
        run.live.origin != [b for first, b in letter.branches if first <= parent.initiated_id][-1]
    )


def started(_: Turn, run: Run, letter: Letter, run_id: str | None) -> None:
    """Let the child begin. If the parent closed meanwhile, its close policy applies now."""
    if run_id is None:
        cause = pb.CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_RUNNING
        externals.tell(
            run, letter, pb.StartChildWorkflowExecutionFailedEventAttributes, cause=cause
        )
        return
    message, asked = letter.message, letter.event
    kind, policy = asked.workflow_type.name, asked.parent_close_policy
    child = Child(message.event_id, message.domain, message.workflow_id, kind, policy, run_id)
    post_release(run, child)
    if not run.open:
        closing.apply_close_policy(run, child)
    execution = pb.WorkflowExecution(workflow_id=child.workflow_id, run_id=run_id)
    event = pb.ChildWorkflowExecutionStartedEventAttributes
    externals.tell(run, letter, event, workflow_execution=execution)


def post_release(run: Run, child: Child) -> None:
    run.put(Message(Errand.RELEASE_CHILD, child.id, child.domain, child.workflow_id, child.run_id))


def release(turn: Turn, letter: Letter) -> str | Forward | None:
    first_run_id, run = letter.message.run_id, turn.find(letter.run_id)
    if not letter.run_id and (run is None or run.facts.first_run_id != first_run_id):
        return Forward(first_run_id)  # Its id has been reused, so follow its chain to the end.
    if run is None or run.live.lost:
        return first_run_id if letter.doubted_for >= 0 else None  # Its parent goes on asking.
    if run.live.successor:
        return Forward(run.live.successor)
    adopter = (letter.generation, letter.sender.run_id)
    if not externals.is_child(run, letter) and adopter > (run.live.adopter or (0, "~")):
        run.live.adopter = adopter
        if not run.open:
            closing.report_to_parent(run)
    elif letter.doubted_for >= 0 and not run.open:  # Its report may have gone to a losing branch.
        closing.report_to_parent(run)
    run.live.held, run.live.lineage = False, list(letter.lineage)
    run.touch()
    if run.open:
        runs.begin(turn, run)
    return run.run_id


def released(_: Turn, run: Run, letter: Letter, taker: str | None) -> None:
    """A child that is gone, with its result, cannot be waited for."""
    child = run.get(Child, letter.message.event_id)
    if taker is None and child is not None:
        kind = pb.ChildWorkflowExecutionTerminatedEventAttributes
        _tell(run, child, kind, pb.Header(), child.run_id, started_event_id=child.started_id)


def stop(turn: Turn, letter: Letter) -> str | None:
    """Apply the parent's close policy."""
    run = turn.find()
    if run is None or not run.open or run.facts.first_run_id != letter.message.run_id:
        return None
    if not externals.is_child(run, letter):
        return None
    if letter.message.errand == Errand.CANCEL_CHILD:
        return externals.ask_to_cancel(turn, run, letter)
    closing.terminate(turn, run, "by parent close policy", None)
    return run.run_id


def report(turn: Turn, letter: Letter) -> str | None:
    parent = turn.find(letter.run_id)
    child = parent.get(Child, letter.place) if parent else None
    if parent is None or child is None or child.run_id not in ("", letter.first_run_id):
        return None
    if not child.run_id and letter.origin not in ("", parent.branch_of(child.id)):
        return None  # It is an orphan, whose place has gone to another.
    events.admit(parent)
    if not child.run_id:  # It was closed from outside before its parent heard of its start.
        event = pb.ChildWorkflowExecutionStartedEventAttributes
        _tell(parent, child, event, pb.Header(), letter.first_run_id)
    kind, run_id = REPORTS[type(letter.event)], letter.sender.run_id
    _tell(parent, child, kind, letter.event, run_id, started_event_id=child.started_id)
    return parent.run_id


def _tell(parent: Run, child: Child, kind: Any, source: Any, run_id: str, **fields: Any) -> None:
    event = recast(
        source,
        kind,
        domain=child.domain,
        workflow_execution=pb.WorkflowExecution(workflow_id=child.workflow_id, run_id=run_id),
        workflow_type=pb.WorkflowType(name=child.workflow_type),
        initiated_event_id=child.id,
        **fields,
    )
    events.arrive(parent, event)
    decisions.notify(parent)

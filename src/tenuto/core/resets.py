"""Reset: a new run that shares an earlier one's history up to a decision.

Signals from after that point are applied again, and children that were pending at it are attached
to the new run. Everything else that followed is done again.
"""

from collections.abc import Iterable
from typing import Any

from tenuto.core import berths, children, closing, decisions, events, kinship
from tenuto.core.run import Run
from tenuto.core.state import Activity, Child, Errand, Facts, Live, message_id
from tenuto.core.workflow import Turn, reset_key
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import RESET_TO, Repeat
from tenuto.wire.values import attributes, payload, recast

_FINISHES = (
    pb.DecisionTaskStartedEventAttributes,
    pb.DecisionTaskCompletedEventAttributes,
    pb.DecisionTaskFailedEventAttributes,
    pb.DecisionTaskTimedOutEventAttributes,
)
_CHILD_NEWS: Any = (
    pb.ChildWorkflowExecutionStartedEventAttributes,
    pb.StartChildWorkflowExecutionFailedEventAttributes,
    *children.REPORTS.values(),
)


class Fork:
    """Builds the new run from the base's events, and gathers what it needs of later ones."""

    def __init__(self, run_id: str, base: Run, request: pb.ResetWorkflowExecutionRequest) -> None:
        base.check_arrived()
        self.base_id = base.run_id
        self.request = request
        self.point = request.decision_finish_event_id
        if not 1 < self.point < base.facts.next_event_id:
            raise BadRequest(
                f"Cannot reset at event {self.point}: the run has events 1 to "
                f"{base.facts.next_event_id - 1}, and the first is its start."
            )
        shared = [branch for branch in base.live.branches if branch[0] < self.point]
        self.run = Run(
            run_id, Facts(), Live([*shared, (self.point, run_id)], jitter=base.live.jitter)
        )
        closing.hand_over(base, self.run)
        self.key = berths.key_of(base)
        self.version = 0
        self.carried: list[Any] = []
        self._carried_bytes = 0

    def take(self, run_id: str, history: Iterable[pb.HistoryEvent]) -> None:
        """The base's events and buffer, and then those of the runs that took over from it."""
        is_base = run_id == self.base_id
        for event in history:
            what = attributes(event)
            if is_base and 0 < event.event_id < self.point:
                events.replay(self.run, event)
                self.run.live.history_bytes += event.ByteSize()
                self.version = event.version
            elif is_base and event.event_id == self.point:
                if not isinstance(what, _FINISHES):
                    kind = type(what).__name__.removesuffix("EventAttributes")
                    raise BadRequest(
                        f"Cannot reset at event {self.point}, which is {kind}. Name a decision "
                        "task's started, completed, failed or timed-out event."
                    )
            elif isinstance(what, pb.WorkflowExecutionSignaledEventAttributes):
                if not self.request.skip_signal_reapply:
                    self._carry(recast(what, type(what), request_id=""))
            elif is_base and isinstance(what, _CHILD_NEWS) and what.initiated_event_id < self.point:
                self._carry(recast(what, type(what)))

    def _carry(self, what: Any) -> None:
        self.carried.append(what)
        self._carried_bytes += what.ByteSize()
        if self._carried_bytes > limits.HISTORY_BYTES or len(self.carried) > limits.HISTORY_EVENTS:
            raise BadRequest("The signals to apply again would not fit a history. Skip them.")


def reset(turn: Turn, fork: Fork) -> str:
    run, request, current = fork.run, fork.request, turn.find()
    run.live.berths = berths.needed(turn, run.facts.workflow_type, fork.key)
    if current is not None:
        current.check_arrived()
        if current.facts.first_run_id == run.facts.first_run_id:
            if current.open and not current.queued:
                run.live.berths = berths.take_over(turn, current, run.facts.workflow_type)
            closing.hand_over(current, run)  # Its parent and its schedule now wait for the new run.
            current.live.successor = run.run_id
            current.touch()
        if current.open:
            run.live.pause = current.live.pause
            _spare_shared_children(current, run)
            details = RESET_TO + run.run_id.encode() if current.live.successor else None
            closing.terminate(turn, current, request.reason, payload(details))
        run.live.replaces = current.run_id if current.outbox else current.live.replaces
    turn.add(run)
    turn.workflow.remember(reset_key(request.request_id), run)
    turn.workflow.record.resets += 1
    turn.workflow.record.attribute = run.live.attribute
    run.live.generation, run.live.held = turn.workflow.record.resets, False

    events.record(run, _ending(fork))
    for activity in run.each(Activity):
        activity.task.scheduled_at = run.now
        if activity.started_id:
            failed = pb.ActivityTaskFailedEventAttributes(
                failure=pb.Failure(reason=request.reason),
                scheduled_event_id=activity.id,
                started_event_id=activity.started_id,
                identity=closing.SERVER_IDENTITY,
            )
            events.record(run, failed)
    for what in fork.carried:
        if child := run.get(Child, getattr(what, "initiated_event_id", 0)):
            what = recast(what, type(what), **_started_id(what, child))
        events.record(run, what)
    for child in run.each(Child):
        if child.run_id:
            children.post_release(run, child)
    for receiver, waiting in run.outbox.items():  # A child is attached before it is sent to.
        run.outbox[receiver] = dict(sorted(waiting.items(), reverse=True))
    run.live.fresh_from = run.facts.next_event_id
    if current is not None and current.live.doubted_at:
        kinship.doubt(turn, run)
    (berths.ask if run.queued else decisions.schedule)(run)
    return run.run_id


def _started_id(what: Any, child: Child) -> dict[str, int]:
    return {"started_event_id": child.started_id} if hasattr(what, "started_event_id") else {}


def _spare_shared_children(old: Run, new: Run) -> None:
    for child in old.each(Child):
        if new.get(Child, child.id) and new.branch_of(child.id) == old.branch_of(child.id):
            child.close_policy = pb.PARENT_CLOSE_POLICY_ABANDON
            old.drop(message_id(Errand.START_CHILD, child.id))


def _ending(fork: Fork) -> Any:
    decision, request = fork.run.decision, fork.request
    if decision is None:
        raise events.CorruptHistory(f"Run {fork.base_id} has no decision at event {fork.point}.")
    fields: dict[str, Any] = {
        "scheduled_event_id": decision.scheduled_id,
        "started_event_id": decision.started_id,
        "base_run_id": fork.base_id,
        "new_run_id": fork.run.run_id,
        "fork_event_version": fork.version,
        "request_id": request.request_id,
    }
    if decision.started_id:
        return pb.DecisionTaskFailedEventAttributes(
            cause=pb.DECISION_TASK_FAILED_CAUSE_RESET_WORKFLOW,
            failure=pb.Failure(reason=request.reason),
            identity=closing.SERVER_IDENTITY,
            **fields,
        )
    return pb.DecisionTaskTimedOutEventAttributes(
        cause=pb.DECISION_TASK_TIMED_OUT_CAUSE_RESET,
        timeout_type=pb.TIMEOUT_TYPE_SCHEDULE_TO_START,
        reason=request.reason,
        **fields,
    )


class Preview(Fork):
    """Also lists what has finished since the point of the reset, and would run again."""

    def __init__(self, run_id: str, base: Run, request: pb.ResetWorkflowExecutionRequest) -> None:
        super().__init__(run_id, base, request)
        self.repeats: dict[tuple[str, int], Repeat] = {}
        self._activities: dict[tuple[str, int], str] = {}

    def take(self, run_id: str, history: Iterable[pb.HistoryEvent]) -> None:
        for event in history:
            super().take(run_id, [event])
            what = attributes(event)
            if isinstance(what, pb.ActivityTaskScheduledEventAttributes):
                self._activities[run_id, event.event_id] = what.activity_type.name
            elif run_id != self.base_id or not 0 < event.event_id < self.point:
                self._note(run_id, event.event_id, what)

    def _note(self, run_id: str, event_id: int, what: Any) -> None:
        kind = type(what).__name__.removesuffix("EventAttributes")
        pending = self.run.items if run_id == self.base_id else {}
        if kind.startswith("ActivityTask") and hasattr(what, "started_event_id"):
            began, outcome = what.scheduled_event_id, kind.removeprefix("ActivityTask")
            if getattr(pending.get(began), "started_id", 0):
                return  # The reset fails it instead.
            name = self._activities.get((run_id, began))
            if name is None:
                return  # It was inherited from an earlier run, where it is listed.
            repeat = Repeat("activity", name, outcome, run_id, began)
        elif kind == "MarkerRecorded" and (name := _local_activity(what)):
            outcome = (
                "Failed" if what.marker_name.startswith("LocalActivityFailed") else "Completed"
            )
            repeat = Repeat("activity", name, outcome, run_id, event_id)
        elif kind == "TimerFired":
            repeat = Repeat("timer", what.timer_id, "Fired", run_id, what.started_event_id)
        elif kind.startswith("ChildWorkflowExecution") and what.initiated_event_id not in pending:
            name, outcome = what.workflow_execution.workflow_id, kind.rpartition("Execution")[2]
            repeat = Repeat("child", name, outcome, run_id, what.initiated_event_id)
        else:
            return
        self.repeats[run_id, repeat.event_id] = repeat


def _local_activity(marker: pb.MarkerRecordedEventAttributes) -> str:
    """Its name, where the SDK put that in the marker's; Go and Java do not."""
    kind, *rest = marker.marker_name.split(":", 3)
    if kind not in ("LocalActivity", "LocalActivityFailed"):
        return ""
    return rest[-1] if rest else "(local activity)"

"""Feeds a history to an execution, and checks that the code still asks for what history shows."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from tenuto.sdk import sites
from tenuto.sdk.commands import Call, Local, Schedule, Send, subject_of
from tenuto.sdk.execution import Execution
from tenuto.sdk.failures import TIMED_OUT, Report
from tenuto.wire import pb
from tenuto.wire.messages import DecisionTask
from tenuto.wire.values import instant, recast

SIDE_EFFECT, VERSION, LONG_HISTORY = "SideEffect", "Version", "HistoryIsLong"
"""Marker names. The first two go on with a colon, and a number or the name of the change."""

_ORDER_CHECKS = 100
_STARTED = "decision_task_started_event_attributes"
_COMPLETED = "decision_task_completed_event_attributes"
_MARKER = "marker_recorded_event_attributes"


class Nondeterminism(Exception):
    """The code no longer does what it did when the run's history was written."""


class Replay:
    """Events wait in an inbox, and reach the code together at the decision that first saw them.

    With `checks_end`, the code must also end as history does. If `exact`, with the same values.
    """

    def __init__(
        self, execution: Execution, *, checks_end: bool = False, exact: bool = False
    ) -> None:
        self.execution = execution
        self.event_id = 0
        self.decided_id = 0  # The started event of the last decision that the code made.
        self._decided_version = 0
        self.signal_count = 0
        self.fetched = 0  # Bytes from blobs, which the code may be holding.
        self.sent = 0  # How many commands that decision had.
        self.is_in_doubt = False  # History may show it as completed, but with only its checkpoints.
        self._checks_end = checks_end
        self._exact = exact
        self._started: pb.HistoryEvent | None = None
        self._ahead: list[pb.HistoryEvent] | None = None  # A completed decision's events so far.
        self._checks = 0
        self._at = 0  # The event being handled.
        self._input = b""
        self._has_begun = self._began_with_signal = False
        self._signals: list[Callable[[], None]] = []
        self._inbox: list[Callable[[], None]] = []
        self._asked: dict[int, str] = {}  # The call or the send that each event began.

    def feed(self, events: Iterable[pb.HistoryEvent], last_id: int) -> None:
        """Take the events up to `last_id` that are new. End with `decide` or `catch_up`."""
        for event in events:
            event_id = event.event_id
            if self.event_id < event_id <= last_id:
                self.event_id = event_id
                field = event.WhichOneof("attributes")
                if field == _STARTED:
                    self.catch_up()
                    self._at = event_id
                    self._expect_no_command()
                    self._started, self.execution.deferring = event, False
                elif self._ahead is not None:
                    self._ahead.append(event)
                elif field == _COMPLETED:
                    # Side effects and versions need the decision's markers before the code runs.
                    self._ahead = None if self._started is None else []
                    self.execution.deferring = False  # Until its marker, also in an echo.
                elif field and (handler := _HANDLERS.get(field)):
                    self._at = event_id
                    handler(self, getattr(event, field))

    def catch_up(self) -> None:
        """Run the code for the decision in history that is being read."""
        ahead, self._ahead = self._ahead, None
        if ahead is None:
            return
        markers = [e.marker_recorded_event_attributes for e in ahead if e.HasField(_MARKER)]
        self.execution.recorded = {
            marker.marker_name: marker.details.data
            for marker in markers
            if not marker.marker_name.startswith(Local.PREFIX)
        }
        self._decide()
        for event in ahead:
            field = event.WhichOneof("attributes")
            if field and (handler := _HANDLERS.get(field)):
                self._at = event.event_id
                handler(self, getattr(event, field))

    def finish(self) -> None:
        """The history ends here."""
        self.catch_up()
        if self._checks_end:
            self._expect_no_command()

    def decide(self) -> None:
        """Run the code for the decision that has started, and is not in history yet."""
        self.execution.recorded, self.execution.replaying = None, False
        self._decide()

    def precedes(self, task: DecisionTask) -> bool:
        return self.has_decided(task) and task.is_on_branch(self.decided_id, self._decided_version)

    def has_decided(self, task: DecisionTask) -> bool:
        """Whether the last decision in the task's history is the last that this code made."""
        return self.decided_id == task.previous_started_id and not self.is_in_doubt

    def _decide(self) -> None:
        started, self._started = self._started, None
        if started is not None:
            self.decided_id, self._decided_version = started.event_id, started.version
            self.execution.now = instant(started.event_time)
            self._deliver()

    def _deliver(self) -> None:
        """Give the code the events that are waiting."""
        execution = self.execution
        if not self._has_begun:
            self._begin()
        elif self._signals or self._inbox:
            # Signals and cancels go first, so that no other event ends the run before them.
            for deliver in self._signals + self._inbox:
                deliver()
            self._signals, self._inbox = [], []
            execution.step()

    def _begin(self) -> None:
        """Only the signal that started the run goes before its code, which may set up its state.

        The others must act as if they had come a moment later. But if the code would then have
        ended without them, they go first too.
        """
        execution, signals, first = self.execution, self._signals, self._began_with_signal
        data, self._input, self._has_begun, self._signals = self._input, b"", True, []
        execution.begin(data, signals[:first], signals[first:])
        execution.step()
        if execution.ended_at_once:
            try:
                execution.start_over()
                execution.begin(data, signals, ())
                execution.step()
            except Exception:  # Its handlers need what `run` sets up.
                execution.start_over()
                execution.begin(data, signals[:first], signals[first:])
                execution.step()

    def _stopped(self, _: object) -> None:
        """A query of a run that was stopped from outside sees the events that it never got to."""
        if not self._checks_end:
            self.execution.recorded = None
            self._decide()
            self._deliver()

    def _mismatch(self, history: str, code: object = None, site: str = "") -> Nondeterminism:
        if not site:
            waits = ", ".join(sites.waiting_at(self.execution.loop.tasks)[:5])
            made = self.execution.kind.workflow.function.__code__
            site = (
                f"the code, which waits at {waits},"
                if waits
                else f"{made.co_filename}:{made.co_firstlineno}"
            )
        remedy = (
            "Use tenuto.now(), tenuto.random(), tenuto.uuid4() or an activity for values that vary."
            if self._exact
            else "Restore the earlier code, or put the change behind tenuto.version()."
        )
        return Nondeterminism(
            f"Run {self.execution.workflow_id} differs from its history at event {self._at}: "
            f"history has {history}, but {site} {code or 'does not ask for that'}. {remedy}"
        )

    def _expect_no_command(self) -> None:
        if commands := self.execution.commands:
            raise self._mismatch("nothing more in its decision", commands[0], commands[0].site)

    def _command(self, event: Any) -> None:
        execution, commands = self.execution, self.execution.commands
        if not commands:
            raise self._mismatch(_describe(event))
        command = commands.popleft()
        if not command.matches(event):
            raise self._mismatch(_describe(event), command, command.site)
        if isinstance(command, Schedule):
            self._asked[self._at] = command.call.id
            if execution.replaying and (data := event.input.data) != command.data:
                self._check_order(command.call, execution.calls, lambda other: other.data == data)
        elif isinstance(command, Send):
            self._asked[self._at] = command.id
            if execution.replaying:
                self._check_send_order(command, event)
        if self._exact and (values := command.values(event)) and values[0] != values[1]:
            theirs, ours = (f"{_shown(value):.200}" for value in values)
            raise self._mismatch(
                f"{_describe(event)} with {theirs}", f"{command} with {ours}", command.site
            )

    def _check_order(
        self, call: Call, calls: dict[str, Call], fits: Callable[[Call], bool]
    ) -> None:
        """An input may change with a deploy. But if it is another call's, the order has changed."""
        name = call.activity.name
        if self._may_check() and any(
            other.activity.name == name and fits(other) for other in calls.values()
        ):
            raise self._mismatch(f"activity {name!r}", _REORDERED, call.site)

    def _may_check(self) -> bool:
        """Each check reads all that is pending, and a deploy may have changed every input."""
        self._checks += 1
        return self._checks <= _ORDER_CHECKS

    def _check_send_order(self, send: Send, event: Any) -> None:
        data = event.input.data if send.data else b""
        others = (each for each in self.execution.commands if each.matches(event))
        if data != send.data and self._may_check() and any(other.data == data for other in others):
            raise self._mismatch(send.subject, _REORDERED, send.site)

    def _note(self, event: Any) -> None:
        if not self.execution.replaying:
            self._command(event)

    def _closed(self, event: Any) -> None:
        by_code = event.decision_task_completed_event_id
        if isinstance(event, pb.WorkflowExecutionFailedEventAttributes):
            by_code = by_code and not event.failure.reason.endswith("EXCEEDS_LIMIT")
        if self._checks_end and by_code:
            self._command(event)
        self.execution.commands.clear()

    def _marker(self, event: pb.MarkerRecordedEventAttributes) -> None:
        execution, name = self.execution, event.marker_name
        if not name.startswith(Local.PREFIX):
            is_note = name.partition(":")[0] in (VERSION, LONG_HISTORY)
            return self._note(event) if is_note else self._command(event)
        data = event.details.data
        if not execution.replaying:  # The echo of what this execution has sent.
            data = execution.commands[0].data if execution.commands else data
            self._command(event)
        elif execution.commands:
            raise self._mismatch(
                _describe(event), execution.commands[0], execution.commands[0].site
            )
        if name == Local.DEFERRED:
            execution.deferring = True
        elif name != Local.WAITING and (execution.deferring or execution.replaying):
            self._local_outcome(event, data)
        return None

    def _local_outcome(self, event: pb.MarkerRecordedEventAttributes, data: bytes) -> None:
        execution = self.execution
        kind, call_id, checksum, activity, *_ = *event.marker_name.split(":", 3), "", "", ""
        call = execution.local_calls.get(call_id)
        if call is None:
            raise self._mismatch(_describe(event))
        if call.activity.name != activity:
            asked = f"calls local activity {call.activity.name!r}"
            raise self._mismatch(_describe(event), asked, call.site)
        if checksum and call.checksum != checksum:
            self._check_order(call, execution.local_calls, lambda c: c.checksum == checksum)
            if self._exact:
                raise self._mismatch(_describe(event), "calls it with other arguments", call.site)
        outcome = (kind == Local.DONE, data)
        if execution.deferring:
            self._inbox.append(functools.partial(execution.settle_local, call, outcome))
        else:
            execution.settle_local(call, outcome)

    def _workflow_started(self, event: pb.WorkflowExecutionStartedEventAttributes) -> None:
        # A copy, since a part of a page would keep the whole page in memory.
        self.execution.started = recast(event, type(event), input=None)
        self._input = event.input.data
        self.execution.run_id = event.original_execution_run_id

    def _decision_ended(self, event: Any) -> None:
        if event.new_run_id:  # A reset. From here on it makes up other ids than its base did.
            self.execution.become(event.new_run_id)

    def _signaled(self, event: pb.WorkflowExecutionSignaledEventAttributes) -> None:
        self.signal_count += 1
        if self._at == 2 and event.request_id == self.execution.started.request_id:
            self._began_with_signal = True
        self._signals.append(functools.partial(self.execution.signal, event))

    def _cancel_requested(self, _: object) -> None:
        self._signals.append(self.execution.cancel)

    def _timer_fired(self, event: pb.TimerFiredEventAttributes) -> None:
        if timer := self.execution.timers.pop(event.timer_id, None):
            self._inbox.append(functools.partial(self.execution.fire, timer))

    def _settle(self, event: Any, outcome: bytes | Report) -> None:
        call = self.execution.calls.pop(self._asked.pop(event.scheduled_event_id), None)
        if call is not None:
            self._inbox.append(functools.partial(self.execution.settle, call, outcome))

    def _activity_completed(self, event: pb.ActivityTaskCompletedEventAttributes) -> None:
        self._settle(event, event.result.data)

    def _activity_failed(self, event: pb.ActivityTaskFailedEventAttributes) -> None:
        self._settle(event, Report.parse(event.failure.reason, event.failure.details))

    def _activity_timed_out(self, event: pb.ActivityTaskTimedOutEventAttributes) -> None:
        lost = event.timeout_type == pb.TIMEOUT_TYPE_HEARTBEAT
        self._settle(event, Report("TimeoutError", "its worker was lost") if lost else TIMED_OUT)

    def _activity_canceled(self, event: pb.ActivityTaskCanceledEventAttributes) -> None:
        self._settle(event, Report("CancelledError", "it was cancelled"))

    def _hear(self, event: Any, *, is_closing: bool = False, is_last: bool = True) -> None:
        send_id = self._asked[event.initiated_event_id]
        if is_last:
            del self._asked[event.initiated_event_id]
        hear = self.execution.peers.hear
        self._inbox.append(functools.partial(hear, send_id, event, is_closing=is_closing))


_REORDERED = "makes its calls of it in another order"


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return " and ".join(map(_shown, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _describe(event: Any) -> str:
    if isinstance(event, pb.ActivityTaskScheduledEventAttributes):
        return f"activity {event.activity_type.name!r}"
    if isinstance(event, pb.MarkerRecordedEventAttributes):
        kind, *rest = event.marker_name.split(":", 3)
        is_local = kind.startswith(Local.PREFIX) and rest
        return f"local activity {rest[-1]!r}" if is_local else f"marker {event.marker_name!r}"
    name = str(type(event).__name__).removesuffix("EventAttributes")
    return subject_of(event) if name.endswith("Initiated") else name


_HANDLERS: dict[str, Callable[[Replay, Any], None]] = {
    f"{name}_event_attributes": handler  # type: ignore[misc]
    for names, handler in {
        "workflow_execution_started": Replay._workflow_started,
        "workflow_execution_signaled": Replay._signaled,
        "workflow_execution_cancel_requested": Replay._cancel_requested,
        "workflow_execution_terminated workflow_execution_timed_out": Replay._stopped,
        "workflow_execution_completed workflow_execution_failed workflow_execution_canceled "
        "workflow_execution_continued_as_new": Replay._closed,
        "decision_task_failed decision_task_timed_out": Replay._decision_ended,
        "marker_recorded": Replay._marker,
        "upsert_workflow_search_attributes": Replay._note,
        "timer_fired": Replay._timer_fired,
        "activity_task_completed": Replay._activity_completed,
        "activity_task_failed": Replay._activity_failed,
        "activity_task_timed_out": Replay._activity_timed_out,
        "activity_task_canceled": Replay._activity_canceled,
        "activity_task_scheduled activity_task_cancel_requested timer_started timer_canceled "
        "cancel_timer_failed start_child_workflow_execution_initiated "
        "signal_external_workflow_execution_initiated "
        "request_cancel_external_workflow_execution_initiated": Replay._command,
        "child_workflow_execution_started": functools.partial(Replay._hear, is_last=False),
        "start_child_workflow_execution_failed external_workflow_execution_signaled "
        "signal_external_workflow_execution_failed external_workflow_execution_cancel_requested "
        "request_cancel_external_workflow_execution_failed": Replay._hear,
        "child_workflow_execution_completed child_workflow_execution_failed "
        "child_workflow_execution_canceled child_workflow_execution_timed_out "
        "child_workflow_execution_terminated": functools.partial(Replay._hear, is_closing=True),
    }.items()
    for name in names.split()
}

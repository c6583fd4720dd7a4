"""Feeds a history to an execution, and checks that the code still asks for what history shows."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from tenuto.sdk.commands import Call, Marker, Schedule
from tenuto.sdk.execution import Execution
from tenuto.sdk.failures import TIMED_OUT, Report
from tenuto.wire import pb
from tenuto.wire.values import instant


class Nondeterminism(Exception):
    """The code no longer does what it did when the run's history was written."""


class Replay:
    """Events wait in an inbox, and reach the code together at the decision that first saw them."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.event_id = 0
        self.decided_id = 0  # The started event of the last decision that the code made.
        self._started: pb.HistoryEvent | None = None
        self._input: bytes | None = None
        self._signals: list[Callable[[], None]] = []
        self._inbox: list[Callable[[], None]] = []
        self._scheduled: dict[int, str] = {}  # The call that each scheduled event belongs to.

    def feed(self, events: Iterable[pb.HistoryEvent], last_id: int) -> None:
        """Take the events up to `last_id` that are new."""
        for event in events:
            event_id = event.event_id
            if self.event_id < event_id <= last_id:
                self.event_id = event_id
                field = event.WhichOneof("attributes")
                if field == "decision_task_started_event_attributes":
                    self._expect_no_command()
                    self._started, self.execution.deferring = event, False
                elif field and (handler := _HANDLERS.get(field)):
                    handler(self, getattr(event, field))

    def decide(self, _completed: object = None) -> None:
        """Run the code for the latest decision that started, unless it has been."""
        started, execution = self._started, self.execution
        if started is None:
            return
        self._started, self.decided_id = None, started.event_id
        execution.now = instant(started.event_time)
        self._deliver()

    def _deliver(self) -> None:
        """Give the code the events that are waiting."""
        execution = self.execution
        if self._input is not None:
            execution.begin(self._input, self._signals)
        elif not self._signals and not self._inbox:
            return
        else:
            # Signals and cancels go first, so that no other event ends the run before them.
            self._inbox[:0] = self._signals
        for deliver in self._inbox:
            deliver()
        self._input, self._signals, self._inbox = None, [], []
        execution.step()

    def _stopped(self, _: object) -> None:
        """A query of a run that was stopped from outside sees the events that it never got to."""
        self.decide()
        self._deliver()

    def _mismatch(self, history: str, code: object) -> Nondeterminism:
        return Nondeterminism(
            f"The run differs from its history at event {self.event_id}: history has {history}, "
            f"but the code {code}. Restore the code that started the run."
        )

    def _expect_no_command(self) -> None:
        if self.execution.commands:
            raise self._mismatch("nothing more in its decision", self.execution.commands[0])

    def _command(self, event: Any) -> None:
        commands = self.execution.commands
        if not commands or not commands[0].matches(event):
            raise self._mismatch(_describe(event), commands[0] if commands else "does not")
        if isinstance(command := commands.popleft(), Schedule):
            call, data = command.call, event.input.data
            if data != call.data:
                self._check_order(call, self.execution.calls, lambda other: other.data == data)
            self._scheduled[self.event_id] = call.id

    def _check_order(
        self, call: Call, calls: dict[str, Call], fits: Callable[[Call], bool]
    ) -> None:
        """An input may change with a deploy. But if it is another call's, the order has changed."""
        name = call.activity.name
        if any(other.activity.name == name and fits(other) for other in calls.values()):
            raise self._mismatch(f"activity {name!r}", "makes its calls of it in another order")

    def _marker(self, event: pb.MarkerRecordedEventAttributes) -> None:
        execution, name = self.execution, event.marker_name
        is_echo = bool(execution.commands)  # Of what this execution has sent.
        if is_echo:
            self._command(event)
        if name == Marker.DEFERRED:
            execution.deferring = True
        elif name != Marker.WAITING and (execution.deferring or not is_echo):
            kind, call_id, checksum, activity, *_ = *name.split(":", 3), "", "", ""
            call = execution.local_calls.get(call_id)
            if call is None or call.activity.name != activity:
                asked = f"calls local activity {call.activity.name!r}" if call else "does not"
                raise self._mismatch(_describe(event), asked)
            if call.checksum != checksum:
                self._check_order(call, execution.local_calls, lambda c: c.checksum == checksum)
            outcome = (kind == Marker.DONE, event.details.data)
            if execution.deferring:
                self._inbox.append(functools.partial(execution.settle_local, call, outcome))
            else:
                execution.settle_local(call, outcome)

    def _workflow_started(self, event: pb.WorkflowExecutionStartedEventAttributes) -> None:
        self._input = event.input.data

    def _signaled(self, event: pb.WorkflowExecutionSignaledEventAttributes) -> None:
        deliver = functools.partial(self.execution.signal, event.signal_name, event.input.data)
        self._signals.append(deliver)

    def _cancel_requested(self, _: object) -> None:
        self._signals.append(self.execution.cancel)

    def _timer_fired(self, event: pb.TimerFiredEventAttributes) -> None:
        if timer := self.execution.timers.pop(event.timer_id, None):
            self._inbox.append(functools.partial(self.execution.loop.fire, timer))

    def _settle(self, event: Any, outcome: bytes | Report) -> None:
        call: Call | None = self.execution.calls.pop(
            self._scheduled.pop(event.scheduled_event_id), None
        )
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


def _describe(event: Any) -> str:
    if isinstance(event, pb.ActivityTaskScheduledEventAttributes):
        return f"activity {event.activity_type.name!r}"
    if isinstance(event, pb.MarkerRecordedEventAttributes):
        return f"marker {event.marker_name!r}"
    return str(type(event).__name__).removesuffix("EventAttributes")


_HANDLERS: dict[str, Callable[[Replay, Any], None]] = {
    f"{name}_event_attributes": handler  # type: ignore[misc]
    for name, handler in {
        "workflow_execution_started": Replay._workflow_started,
        "workflow_execution_signaled": Replay._signaled,
        "workflow_execution_cancel_requested": Replay._cancel_requested,
        "workflow_execution_terminated": Replay._stopped,
        "workflow_execution_timed_out": Replay._stopped,
        "decision_task_completed": Replay.decide,
        "marker_recorded": Replay._marker,
        "timer_fired": Replay._timer_fired,
        "activity_task_completed": Replay._activity_completed,
        "activity_task_failed": Replay._activity_failed,
        "activity_task_timed_out": Replay._activity_timed_out,
        "activity_task_canceled": Replay._activity_canceled,
        "activity_task_scheduled": Replay._command,
        "activity_task_cancel_requested": Replay._command,
        "timer_started": Replay._command,
        "timer_canceled": Replay._command,
        "cancel_timer_failed": Replay._command,
        # No command of this SDK matches these, so they show that other code made the history.
        "start_child_workflow_execution_initiated": Replay._command,
        "signal_external_workflow_execution_initiated": Replay._command,
        "request_cancel_external_workflow_execution_initiated": Replay._command,
        "upsert_workflow_search_attributes": Replay._command,
    }.items()
}

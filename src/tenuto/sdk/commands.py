"""What workflow code asks for. A command becomes a decision, and is matched with its event."""

import asyncio
from dataclasses import dataclass
from typing import Any, ClassVar

from tenuto.sdk.activities import Activity
from tenuto.sdk.failures import Report
from tenuto.sdk.interceptors import Headers, write_headers
from tenuto.wire import pb
from tenuto.wire.values import attributes, duration, span

Outcome = tuple[bool, bytes]
"""Whether an activity succeeded, and its result or else its failure's report."""


@dataclass(slots=True, eq=False)
class Call:
    """An activity that the workflow is waiting for."""

    id: str
    activity: Activity[..., Any]
    data: bytes
    outcome: asyncio.Future[Any]
    headers: Headers
    site: str
    checksum: str = ""  # Of a local call's input, like the next.
    occurrence: int = 0  # How many calls of the run had the same activity and input before.


class Command:
    __slots__ = ()

    data: bytes = b""
    site: str = ""
    """The line that asked for it. It is known only in a replay, where it may be needed."""

    def write(self, decision: pb.Decision) -> None:
        raise NotImplementedError

    def matches(self, event: Any) -> bool:
        raise NotImplementedError

    def values(self, event: Any) -> tuple[object, object] | None:
        """What history has and what the code gave, which a deploy is free to change."""
        return None


@dataclass(slots=True, eq=False)
class Schedule(Command):
    call: Call
    data: bytes = b""
    site: str = ""

    def write(self, decision: pb.Decision) -> None:
        call, what = self.call, decision.schedule_activity_task_decision_attributes
        what.MergeFromString(call.activity.settings.template)
        what.activity_id = call.id
        what.activity_type.name = call.activity.name
        what.input.data = self.data
        if call.headers:
            write_headers(what.header, call.headers)

    def matches(self, event: Any) -> bool:
        return (
            isinstance(event, pb.ActivityTaskScheduledEventAttributes)
            and event.activity_id == self.call.id
            and event.activity_type.name == self.call.activity.name
        )

    def values(self, event: Any) -> tuple[object, object]:
        return event.input.data, self.data

    def __str__(self) -> str:
        return f"calls activity {self.call.activity.name!r}"


@dataclass(slots=True, eq=False)
class CancelActivity(Command):
    id: str

    def write(self, decision: pb.Decision) -> None:
        decision.request_cancel_activity_task_decision_attributes.activity_id = self.id

    def matches(self, event: Any) -> bool:
        kind = pb.ActivityTaskCancelRequestedEventAttributes
        return isinstance(event, kind) and event.activity_id == self.id

    def __str__(self) -> str:
        return "cancels an activity"


@dataclass(slots=True, eq=False)
class StartTimer(Command):
    id: str
    delay: int
    site: str = ""

    def write(self, decision: pb.Decision) -> None:
        what = decision.start_timer_decision_attributes
        what.timer_id = self.id
        what.start_to_fire_timeout.CopyFrom(duration(self.delay))

    def matches(self, event: Any) -> bool:
        return isinstance(event, pb.TimerStartedEventAttributes) and event.timer_id == self.id

    def values(self, event: Any) -> tuple[object, object]:
        return f"{span(event.start_to_fire_timeout) / 1e6} s", f"{self.delay / 1e6} s"

    def __str__(self) -> str:
        return "starts a timer"


@dataclass(slots=True, eq=False)
class CancelTimer(Command):
    id: str

    def write(self, decision: pb.Decision) -> None:
        decision.cancel_timer_decision_attributes.timer_id = self.id

    def matches(self, event: Any) -> bool:
        kinds = (pb.TimerCanceledEventAttributes, pb.CancelTimerFailedEventAttributes)
        return isinstance(event, kinds) and event.timer_id == self.id

    def __str__(self) -> str:
        return "cancels a timer"


@dataclass(slots=True, eq=False)
class Marker(Command):
    name: str
    data: bytes = b""
    site: str = ""

    def write(self, decision: pb.Decision) -> None:
        what = decision.record_marker_decision_attributes
        what.marker_name = self.name
        what.details.data = self.data

    def matches(self, event: Any) -> bool:
        kind = pb.MarkerRecordedEventAttributes
        return isinstance(event, kind) and event.marker_name == self.name

    def __str__(self) -> str:
        return f"records {self.name}"


class Answer(Marker):
    """An update's result."""

    __slots__ = ()

    def values(self, event: Any) -> tuple[object, object]:
        return event.details.data, self.data


class Local(Marker):
    """A local activity's outcome, named as in `LocalActivity:3:9be5a1c4:price`.

    The name has the call's number, its input's checksum and its activity, which leaves the details
    a plain payload. With encryption the checksum is left out, since it would give inputs away.
    """

    __slots__ = ()

    PREFIX: ClassVar[str] = "LocalActivit"
    DONE: ClassVar[str] = "LocalActivity"
    FAILED: ClassVar[str] = "LocalActivityFailed"
    WAITING: ClassVar[str] = "LocalActivitiesRunning"
    DEFERRED: ClassVar[str] = "LocalActivitiesDeferred"
    """The outcomes after it in a decision reach the code only with the next decision."""


@dataclass(slots=True, eq=False)
class Send(Command):
    """Starts, signals or cancels another workflow. `id` is what its answers are sent to."""

    id: str
    decision: pb.Decision
    kind: type
    subject: str
    data: bytes = b""
    site: str = ""

    def write(self, decision: pb.Decision) -> None:
        decision.CopyFrom(self.decision)

    def matches(self, event: Any) -> bool:
        return isinstance(event, self.kind) and subject_of(event) == self.subject

    def values(self, event: Any) -> tuple[object, object]:
        theirs, ours = (
            (_receiver(each), each.input.data if hasattr(each, "input") else b"")
            for each in (event, attributes(self.decision))
        )
        return theirs, ours

    def __str__(self) -> str:
        return f"asks for {self.subject}"


def _receiver(what: Any) -> str:
    return str(getattr(what, "workflow_execution", what).workflow_id)


def subject_of(what: Any) -> str:
    """Of a `Send`'s decision or event."""
    if hasattr(what, "workflow_type"):
        return f"child {what.workflow_type.name!r}"
    if hasattr(what, "signal_name"):
        return f"signal {what.signal_name!r} to another workflow"
    return "a cancel of another workflow"


@dataclass(slots=True, eq=False)
class Upsert(Command):
    attributes: pb.SearchAttributes

    def write(self, decision: pb.Decision) -> None:
        upsert = decision.upsert_workflow_search_attributes_decision_attributes
        upsert.search_attributes.CopyFrom(self.attributes)

    def matches(self, event: Any) -> bool:
        return isinstance(event, pb.UpsertWorkflowSearchAttributesEventAttributes)


@dataclass(slots=True, eq=False)
class Close(Command):
    """With a result, a failure or a next run, or with none of them when it was cancelled."""

    data: bytes = b""
    failure: pb.Failure | None = None
    next_run: pb.ContinueAsNewWorkflowExecutionDecisionAttributes | None = None
    site: str = ""

    def write(self, decision: pb.Decision) -> None:
        if self.next_run is not None:
            decision.continue_as_new_workflow_execution_decision_attributes.CopyFrom(self.next_run)
        elif self.failure is not None:
            decision.fail_workflow_execution_decision_attributes.failure.CopyFrom(self.failure)
        elif self.data:
            decision.complete_workflow_execution_decision_attributes.result.data = self.data
        else:
            decision.cancel_workflow_execution_decision_attributes.SetInParent()

    def _verb(self) -> str:
        if self.next_run is not None:
            return "continues as new"
        return "fails" if self.failure is not None else "returns" if self.data else "is cancelled"

    def matches(self, event: Any) -> bool:
        verb = self._verb()
        if isinstance(event, pb.WorkflowExecutionContinuedAsNewEventAttributes):
            # A retry policy or a cron schedule turns other endings into this event.
            return (verb == "continues as new") == _is_deciders(event)
        if isinstance(event, pb.WorkflowExecutionCanceledEventAttributes):
            return verb != "returns"
        if isinstance(event, pb.WorkflowExecutionFailedEventAttributes):
            return verb == "fails"
        return verb == "returns" and isinstance(event, pb.WorkflowExecutionCompletedEventAttributes)

    def values(self, event: Any) -> tuple[object, object] | None:
        if isinstance(event, pb.WorkflowExecutionCompletedEventAttributes):
            return event.result.data, self.data
        if isinstance(event, pb.WorkflowExecutionContinuedAsNewEventAttributes) and self.next_run:
            return event.input.data, self.data
        if isinstance(event, pb.WorkflowExecutionFailedEventAttributes):
            theirs, ours = (Report.parse("", data) for data in (event.failure.details, self.data))
            return (theirs.message, theirs.details), (ours.message, ours.details)
        return None

    def __str__(self) -> str:
        return self._verb()


def _is_deciders(event: pb.WorkflowExecutionContinuedAsNewEventAttributes) -> bool:
    return event.initiator in (0, pb.CONTINUE_AS_NEW_INITIATOR_DECIDER)

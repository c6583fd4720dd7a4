"""What workflow code asks for. A command becomes a decision, and is matched with its event."""

import asyncio
import zlib
from dataclasses import dataclass
from typing import Any, ClassVar

from tenuto.sdk.activities import Activity
from tenuto.wire import pb
from tenuto.wire.values import duration

Outcome = tuple[bool, bytes]
"""Whether an activity succeeded, and its result or else its failure's report."""


@dataclass(slots=True, eq=False)
class Call:
    """An activity that the workflow is waiting for."""

    id: str
    activity: Activity[..., Any]
    data: bytes
    outcome: asyncio.Future[Any]

    @property
    def checksum(self) -> str:
        return f"{zlib.crc32(self.data):x}"


@dataclass(slots=True, eq=False)
class Schedule:
    call: Call

    def write(self, decision: pb.Decision) -> None:
        call, attributes = self.call, decision.schedule_activity_task_decision_attributes
        attributes.MergeFromString(call.activity.settings.template)
        attributes.activity_id = call.id
        attributes.activity_type.name = call.activity.name
        attributes.input.data = call.data

    def matches(self, event: Any) -> bool:
        return (
            isinstance(event, pb.ActivityTaskScheduledEventAttributes)
            and event.activity_id == self.call.id
            and event.activity_type.name == self.call.activity.name
        )

    def __str__(self) -> str:
        return f"calls activity {self.call.activity.name!r}"


@dataclass(slots=True, eq=False)
class CancelActivity:
    id: str

    def write(self, decision: pb.Decision) -> None:
        decision.request_cancel_activity_task_decision_attributes.activity_id = self.id

    def matches(self, event: Any) -> bool:
        kind = pb.ActivityTaskCancelRequestedEventAttributes
        return isinstance(event, kind) and event.activity_id == self.id

    def __str__(self) -> str:
        return "cancels an activity"


@dataclass(slots=True, eq=False)
class StartTimer:
    id: str
    delay: int

    def write(self, decision: pb.Decision) -> None:
        attributes = decision.start_timer_decision_attributes
        attributes.timer_id = self.id
        attributes.start_to_fire_timeout.CopyFrom(duration(self.delay))

    def matches(self, event: Any) -> bool:
        return isinstance(event, pb.TimerStartedEventAttributes) and event.timer_id == self.id

    def __str__(self) -> str:
        return "starts a timer"


@dataclass(slots=True, eq=False)
class CancelTimer:
    id: str

    def write(self, decision: pb.Decision) -> None:
        decision.cancel_timer_decision_attributes.timer_id = self.id

    def matches(self, event: Any) -> bool:
        kinds = (pb.TimerCanceledEventAttributes, pb.CancelTimerFailedEventAttributes)
        return isinstance(event, kinds) and event.timer_id == self.id

    def __str__(self) -> str:
        return "cancels a timer"


@dataclass(slots=True, eq=False)
class Marker:
    """A local activity's outcome, named as in `LocalActivity:3:9be5a1c4:price`.

    The name has the call's number, its input's checksum and its activity, which leaves the details
    a plain payload.
    """

    DONE: ClassVar[str] = "LocalActivity"
    FAILED: ClassVar[str] = "LocalActivityFailed"
    WAITING: ClassVar[str] = "LocalActivitiesRunning"
    DEFERRED: ClassVar[str] = "LocalActivitiesDeferred"
    """The outcomes after it in a decision reach the code only with the next decision."""

    name: str
    data: bytes

    def write(self, decision: pb.Decision) -> None:
        attributes = decision.record_marker_decision_attributes
        attributes.marker_name = self.name
        attributes.details.data = self.data

    def matches(self, event: Any) -> bool:
        kind = pb.MarkerRecordedEventAttributes
        return isinstance(event, kind) and event.marker_name == self.name

    def __str__(self) -> str:
        return f"records {self.name}"


@dataclass(slots=True, eq=False)
class Close:
    """With a result, with a failure, or with neither when it was cancelled."""

    result: bytes | None = None
    failure: pb.Failure | None = None

    def write(self, decision: pb.Decision) -> None:
        if self.result is not None:
            decision.complete_workflow_execution_decision_attributes.result.data = self.result
        elif self.failure is not None:
            decision.fail_workflow_execution_decision_attributes.failure.CopyFrom(self.failure)
        else:
            decision.cancel_workflow_execution_decision_attributes.SetInParent()

    def matches(self, event: Any) -> bool:
        return False  # A history that leads to a decision task has no close event.

    def __str__(self) -> str:
        return "ends"


Command = Schedule | CancelActivity | StartTimer | CancelTimer | Marker | Close

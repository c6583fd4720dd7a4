"""History events: the type of each, what it is about, and a summary in one line."""

from typing import Any, Literal

from tenuto.views import failures, markers, payloads, words
from tenuto.wire import pb, reserved
from tenuto.wire.messages import RESET_TO
from tenuto.wire.values import attributes, span

Tone = Literal["good", "bad", "warning", "neutral"]

ORIGINS = ("scheduled_event_id", "initiated_event_id", "started_event_id")

_TONES: dict[str, Tone] = {
    "Completed": "good",
    "Fired": "good",
    "Failed": "bad",
    "TimedOut": "bad",
    "Terminated": "bad",
    "Canceled": "warning",
    "CancelRequested": "warning",
}
_ROUTINE = (
    pb.DECISION_TASK_FAILED_CAUSE_UNHANDLED_DECISION,
    pb.DECISION_TASK_FAILED_CAUSE_RESET_WORKFLOW,
)


def kind(event: pb.HistoryEvent) -> str:
    """Cadence's name for its type, such as `ActivityTaskScheduled`."""
    what = attributes(event)
    return "Unknown" if what is None else type(what).__name__.removesuffix("EventAttributes")


def tone(event: pb.HistoryEvent) -> Tone:
    name, what = kind(event), attributes(event)
    if name == "MarkerRecorded":
        name = markers.read(what).outcome.title().replace("Rejected", "Failed")
    elif name == "DecisionTaskCompleted":
        return "neutral"
    elif name == "DecisionTaskFailed" and what.cause in _ROUTINE:
        return "warning"
    return next((found for end, found in _TONES.items() if name.endswith(end)), "neutral")


def origin(event: pb.HistoryEvent) -> int:
    """The id of the event that began what this one goes on with, or 0."""
    what = attributes(event)
    for field in ORIGINS:
        if found := getattr(what, field, 0):
            return int(found)
    return 0


def reset_to(closing: pb.HistoryEvent) -> str:
    """The id of the run that a reset put in this one's place, if that is what closed it."""
    data = closing.workflow_execution_terminated_event_attributes.details.data
    return data[len(RESET_TO) :][:36].decode(errors="replace") if data.startswith(RESET_TO) else ""


def subject(event: pb.HistoryEvent) -> str:
    """The activity, timer, signal or workflow that the event itself names, if any."""
    what = attributes(event)
    if isinstance(what, pb.MarkerRecordedEventAttributes):
        marker = markers.read(what)
        return marker.name if marker.kind == "marker" else f"{marker.kind} {marker.name}"
    if name := getattr(what, "signal_name", ""):
        is_update = name.startswith(reserved.UPDATE)
        return f"update {reserved.parse_update(name)[1]}" if is_update else str(name)
    for field in ("activity_type", "workflow_type"):
        if hasattr(what, field):
            return str(getattr(what, field).name)
    if hasattr(what, "timer_id"):
        return f"timer {what.timer_id}"
    return f"activity {what.activity_id}" if hasattr(what, "activity_id") else ""


def problem(event: pb.HistoryEvent) -> failures.Problem | None:
    """The failure that it reports or, for a later attempt, the one before."""
    what = attributes(event)
    if isinstance(what, pb.MarkerRecordedEventAttributes):
        marker = markers.read(what)
        is_failed = marker.outcome in ("failed", "rejected") and marker.data
        return failures.read(marker.reason, marker.data) if is_failed else None
    for field in ("failure", "last_failure"):
        failure = getattr(what, field, None)
        if failure is not None and (failure.reason or failure.details):
            return failures.read(failure.reason, failure.details)
    return None


def summary(event: pb.HistoryEvent, about: str = "", limit: int = 200) -> str:
    """`about` is the subject of its origin, for an event that names none."""
    parts = [subject(event) or about, *_remarks(attributes(event))]
    found = problem(event)
    parts.append(found.line(limit) if found else payloads.line(_content(attributes(event)), limit))
    return words.one_line(" · ".join(filter(None, parts)), limit)


class Summaries:
    """Summarises a history's events in order, so that an activity's outcome has its name."""

    def __init__(self) -> None:
        self._activities: dict[int, str] = {}

    def __call__(self, event: pb.HistoryEvent, limit: int = 200) -> str:
        if event.HasField("activity_task_scheduled_event_attributes"):
            self._activities[event.event_id] = subject(event)
        return summary(event, self._activities.get(origin(event), ""), limit)


def _content(what: Any) -> bytes:
    if isinstance(what, pb.MarkerRecordedEventAttributes):
        return markers.read(what).data
    found = (getattr(what, field, None) for field in ("input", "result", "details"))
    return next((payload.data for payload in found if payload is not None), b"")


def _constant(what: Any, field: str) -> str:
    descriptor = what.DESCRIPTOR.fields_by_name.get(field)
    value = getattr(what, field, "")
    if descriptor is None or descriptor.enum_type is None or not value:
        return str(value or "")
    return words.constant(descriptor.enum_type, int(value))


def _remarks(what: Any) -> list[str]:
    if what is None:
        return []
    execution = getattr(what, "workflow_execution", None)
    remarks = [execution.workflow_id if execution else getattr(what, "workflow_id", "")]
    if attempt := getattr(what, "attempt", 0):
        remarks.append(f"attempt {attempt + 1}")
    if getattr(what, "new_run_id", ""):
        return [f"reset from run {what.base_run_id}", getattr(what, "reason", "")]
    if timeout := _constant(what, "timeout_type"):
        return [*remarks, f"{timeout} timeout"]
    match what:
        case pb.TimerStartedEventAttributes():
            remarks.append(words.span(span(what.start_to_fire_timeout)))
        case pb.DecisionTaskScheduledEventAttributes():
            is_sticky = what.task_list.kind == pb.TASK_LIST_KIND_STICKY
            remarks.append("for the same worker" if is_sticky else f"on {what.task_list.name}")
        case pb.DecisionTaskStartedEventAttributes() | pb.ActivityTaskStartedEventAttributes():
            remarks.append(what.identity and f"by {what.identity}")
        case pb.UpsertWorkflowSearchAttributesEventAttributes():
            found = sorted(what.search_attributes.indexed_fields.items())
            remarks += [f"{key} = {payloads.line(value.data)}" for key, value in found]
        case pb.DecisionTaskFailedEventAttributes() if what.failure.details:
            pass  # The failure says more than the cause.
        case _:
            remarks += [_constant(what, "cause"), getattr(what, "reason", "")]
    return remarks

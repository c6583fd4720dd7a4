"""A run's status, and what is the matter with it."""

from tenuto.views import words
from tenuto.views.events import Tone
from tenuto.wire import attention, lanes, pb
from tenuto.wire.messages import Repeat

_SCHEDULE = "cadence-scheduler:"

CLOSED: dict[int, str] = {
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED: "completed",
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_FAILED: "failed",
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_CANCELED: "cancelled",
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED: "terminated",
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_CONTINUED_AS_NEW: "continued",
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TIMED_OUT: "timed out",
}

TONES: dict[str, Tone] = {
    "completed": "good",
    "failed": "bad",
    "timed out": "bad",
    "terminated": "bad",
    "cancelled": "warning",
    "paused": "warning",
}

TROUBLES: dict[attention.Kind, str] = {
    "failing_decision": "Decisions keep failing",
    "retrying_activity": "Activity keeps retrying",
    "no_worker": "No worker",
    "holding_lane": "Holds up a lane",
    "paused": "Paused",
}


def kinds(info: pb.WorkflowExecutionInfo) -> list[attention.Kind]:
    """The troubles that the server has noted in a run's search attributes."""
    noted = info.search_attributes.indexed_fields.get(attention.ATTRIBUTE)
    return [kind for kind in TROUBLES if noted and f'"{kind}"'.encode() in noted.data]


def status(info: pb.WorkflowExecutionInfo) -> str:
    """One of `CLOSED`; or else paused, queued (in a lane), pending (its start) or running."""
    if info.close_status:
        return CLOSED.get(info.close_status, "closed")
    if attention.PAUSED_AT in info.partition_config or "paused" in kinds(info):
        return "paused"
    if lanes.PLACE in info.partition_config:
        return "queued"
    return "pending" if info.execution_status == pb.WORKFLOW_EXECUTION_STATUS_PENDING else "running"


def schedule(workflow_id: str) -> str:
    """The schedule's id, if the server keeps one under this workflow id."""
    return workflow_id.removeprefix(_SCHEDULE) if workflow_id.startswith(_SCHEDULE) else ""


def last_time(repeat: Repeat) -> str:
    """How a step ended, in the words that a run's status has."""
    return repeat.outcome.replace("TimedOut", "timed out").replace("Canceled", "cancelled").lower()


def trouble(found: attention.Trouble) -> str:
    """In a sentence."""
    times = words.count(found.count, "time")
    match found.kind:
        case "failing_decision":
            return f"Its decision has failed {times} in a row."
        case "retrying_activity":
            return f"The activity {found.subject} has failed {times}."
        case "no_worker":
            return f"No worker polls the task list {found.subject}."
        case "holding_lane":
            return f"It holds up {words.count(found.count, 'run')} in the lane {found.subject}."
        case "paused":
            return f"It was paused: {found.subject}" if found.subject else "It was paused."

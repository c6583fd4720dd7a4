"""Runs as a client sees them in lists and descriptions."""

import dataclasses
from datetime import datetime
from typing import Any, Literal

from tenuto.sdk import payloads
from tenuto.sdk.failures import Report
from tenuto.wire import attention, lanes, pb
from tenuto.wire.values import instant, to_datetime

RunStatus = Literal[
    "open", "completed", "failed", "cancelled", "terminated", "continued", "timed out"
]

_STATUSES: tuple[RunStatus, ...] = RunStatus.__args__  # type: ignore[attr-defined]


@dataclasses.dataclass(frozen=True)
class Run:
    workflow_id: str
    run_id: str
    workflow_type: str
    task_list: str
    status: RunStatus
    started_at: datetime
    closed_at: datetime | None
    memo: dict[str, Any]
    search_attributes: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class PendingActivity:
    name: str
    is_running: bool
    attempt: int
    progress: Any
    last_error: str | None


@dataclasses.dataclass(frozen=True)
class Description(Run):
    history_length: int
    activities: list[PendingActivity]
    children: list[str]
    place: int | None
    """From 1, while it waits in a lane."""

    blocked: str | None
    """Why its decisions keep failing, if they do."""

    paused: bool


def optional_time(message: Any, field: str) -> datetime | None:
    return to_datetime(instant(getattr(message, field))) if message.HasField(field) else None


def run(info: pb.WorkflowExecutionInfo) -> Run:
    return Run(
        info.workflow_execution.workflow_id,
        info.workflow_execution.run_id,
        info.type.name,
        info.task_list,
        _STATUSES[info.close_status],
        to_datetime(instant(info.start_time)),
        optional_time(info, "close_time"),
        payloads.decode_fields(info.memo.fields),
        payloads.decode_fields(info.search_attributes.indexed_fields),
    )


def summary(failure: pb.Failure) -> str:
    report = Report.parse(failure.reason, failure.details)
    return ": ".join(filter(None, [report.type, report.message]))


def description(response: pb.DescribeWorkflowExecutionResponse, blocked: str | None) -> Description:
    info = response.workflow_execution_info
    activities = [
        PendingActivity(
            each.activity_type.name,
            each.HasField("last_started_time"),
            each.attempt + 1,
            payloads.decode_fields({"": each.heartbeat_details})[""],
            summary(each.last_failure) if each.HasField("last_failure") else None,
        )
        for each in response.pending_activities
    ]
    children = [child.workflow_execution.workflow_id for child in response.pending_children]
    return Description(
        **vars(run(info)),
        history_length=info.history_length,
        activities=activities,
        children=children,
        place=int(info.partition_config.get(lanes.PLACE, 0)) or None,
        blocked=blocked,
        paused=attention.PAUSED_AT in info.partition_config,
    )

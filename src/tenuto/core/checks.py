"""Checks of the values that requests and decisions carry. Each raises `BadRequest`."""

import re
from typing import Any

from tenuto.core import cron, retry, search_attributes
from tenuto.core.tuning import DEFAULTS, Limits
from tenuto.search.attributes import Kinds
from tenuto.wire import lanes, limits, pb
from tenuto.wire.errors import BadRequest

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_RESERVED = "/__cadence_sys/"


class Oversized(BadRequest):
    """A payload above the limit. In a decision it fails the run, since a retry would not help."""


def length(value: str, what: str) -> None:
    # A character takes at most four bytes, so short names need no encoding.
    if len(value) * 4 > limits.NAME_BYTES and len(value.encode()) > limits.NAME_BYTES:
        raise BadRequest(f"The {what} is longer than the limit of {limits.NAME_BYTES} bytes.")


def name(value: str, what: str) -> None:
    if not value:
        raise BadRequest(f"The {what} is not set.")
    length(value, what)


def task_list(value: str) -> None:
    name(value, "task list")
    if value.startswith(_RESERVED):
        raise BadRequest(f"A task list's name must not start with {_RESERVED}.")


def inherited_task_list(value: pb.TaskList, inherited: str) -> None:
    """One without a name gets that of its run."""
    value.name = value.name or inherited
    task_list(value.name)
    enum(value.kind, pb.TaskListKind, "task list kind")


def uuid(value: str, what: str) -> None:
    if not _UUID.fullmatch(value):
        raise BadRequest(f"The {what} {value[:100]!r} is not a UUID.")


def workflow_id(value: str) -> None:
    name(value, "workflow id")
    if value.startswith(lanes.PREFIX):
        raise BadRequest(f"Workflow ids that start with {lanes.PREFIX} are for lanes.")


def execution(value: pb.WorkflowExecution) -> None:
    workflow_id(value.workflow_id)
    if value.run_id:
        uuid(value.run_id, "run id")


def size(count: int, what: str, tuned: Limits = DEFAULTS) -> None:
    if count > tuned.payload_bytes:
        raise Oversized(
            f"The {what} takes {count} bytes, above the limit of {tuned.payload_bytes}."
        )


def enum(value: int, kind: Any, what: str) -> None:
    """An unknown number in history would crash the Go and Java workers that read it."""
    if value not in kind.DESCRIPTOR.values_by_number:
        raise BadRequest(f"{value} is not a known {what}.")


def failure(value: pb.Failure) -> None:
    enum(value.options.failure_category, pb.FailureCategory, "failure category")


def new_run(
    spec: pb.StartWorkflowExecutionRequest
    | pb.StartChildWorkflowExecutionDecisionAttributes
    | pb.ContinueAsNewWorkflowExecutionDecisionAttributes,
    kinds: Kinds,
    tuned: Limits,
) -> None:
    """What every way of starting a run has in common."""
    has = spec.HasField
    size(
        len(spec.input.data) + (spec.memo.ByteSize() if has("memo") else 0), "input and memo", tuned
    )
    if has("header"):
        size(spec.header.ByteSize(), "header")
        if lanes.HEADER in spec.header.fields:
            lanes.parse(spec.header.fields[lanes.HEADER].data, is_keyed=True)
    if has("active_cluster_selection_policy"):
        where = spec.active_cluster_selection_policy.cluster_attribute
        length(where.scope, "cluster attribute's scope")
        length(where.name, "cluster attribute's name")
    if has("retry_policy"):
        retry.check(spec.retry_policy)
    if spec.cron_schedule:
        length(spec.cron_schedule, "cron schedule")
        cron.parse(spec.cron_schedule)
    if spec.cron_overlap_policy:
        enum(spec.cron_overlap_policy, pb.CronOverlapPolicy, "cron overlap policy")
    if has("search_attributes"):
        search_attributes.check(spec.search_attributes, kinds, tuned)

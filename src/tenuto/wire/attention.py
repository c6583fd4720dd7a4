"""Runs that need attention, and pausing one."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tenuto.wire import limits
from tenuto.wire.messages import Record

Kind = Literal["failing_decision", "retrying_activity", "no_worker", "holding_lane", "paused"]

ATTRIBUTE = "Attention"
"""A search attribute that the server keeps, with the kinds that a run's own state shows."""

PAUSED_AT, PAUSED_BY, PAUSE_REASON = "tenuto-paused-at", "tenuto-paused-by", "tenuto-pause-reason"
"""In the partition config of a paused run's description. The time is in microseconds."""


class Pause(Record):
    """Pausing a paused run changes nothing, nor does resuming one that is not."""

    domain: str
    workflow_id: str
    run_id: str  # Empty for the current run.
    paused: bool
    reason: str = ""
    identity: str = ""
    request_id: str = ""  # With one, a late repeat cannot undo a later call.


class AskAttention(Record):
    """With a workflow id, all that is the matter with that run; else with a domain's runs."""

    domain: str
    kinds: list[Kind] = []  # Empty for all.
    limit: Annotated[int, Meta(ge=1, le=limits.PAGE_RUNS)] = 100  # Runs of each kind.
    workflow_id: str = ""
    run_id: str = ""


class Error(msgspec.Struct):
    """As a worker reported it. Long details are cut."""

    at: int
    reason: str
    details: bytes


class Trouble(msgspec.Struct):
    kind: Kind
    workflow_id: str
    run_id: str
    workflow_type: str
    subject: str  # The activity's type, the task list, the lane, or the reason for the pause.
    since: int
    count: int = 0  # Of failed attempts, or of the tasks or runs that wait.
    first: Error | None = None
    latest: Error | None = None


class Attention(msgspec.Struct):
    troubles: list[Trouble]
    more: list[Kind]  # The kinds of which there are more runs than the limit.

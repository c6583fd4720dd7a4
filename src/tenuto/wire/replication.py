"""What clients can ask about replication."""

from typing import Annotated

from msgspec import Meta

from tenuto.wire import limits
from tenuto.wire.messages import Record

_Name = Annotated[str, Meta(max_length=limits.NAME_BYTES)]


class ClusterInfo(Record):
    name: str
    address: str
    initial_version: int
    trouble: str = ""  # Why the cluster that was asked cannot reach it. Its feeds are then unknown.


class FeedInfo(Record):
    source: str
    target: str
    waiting: int = 0  # Workflow ids with changes to be acknowledged, up to 10,000 for each node.
    lag: int = 0  # The age of the oldest of those changes, in microseconds.
    trouble: str = ""
    dead: int = 0  # In the target's dead-letter queue.


class Replication(Record):
    here: str
    primary: str
    clusters: list[ClusterInfo]
    feeds: list[FeedInfo]


class DeadLetter(Record):
    id: Annotated[int, Meta(ge=0, le=2**62)]  # When it was parked, in microseconds.
    domain_id: _Name
    domain: str  # Empty if this cluster does not know it.
    workflow_id: _Name
    run_id: _Name  # "-" unless it is about a run apart from the current one.
    cause: str


class AskDeadLetters(Record):
    source: str
    after: DeadLetter | None = None
    count: Annotated[int, Meta(ge=1, le=limits.PAGE_RUNS)] = 100


class SettleDeadLetter(Record):
    """It leaves the queue, unless it is to be merged and still cannot be."""

    source: str
    letter: DeadLetter
    merge: bool


class Where(Record):
    """Where a domain is active, as one cluster sees it."""

    cluster: str  # The one that answers.
    active: list[str]  # The domain's own first, and then those of its cluster attributes.
    revision: int  # Of two answers, the one with the greater is the later.
    is_local: bool
    is_alone: bool  # Whether the cluster knows no other.

"""The messages of `tenuto.v1`, the calls that Tenuto adds for its own SDK.

They are MessagePack arrays, so a later version may append fields that have defaults. History
travels in them as the protobuf bytes that were stored, with no parsing on the way out.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tenuto.wire import limits

RESET_TO = b"Reset to run: "
"""With the new run's id, the details of a termination after which that run carries on."""


class Record(Struct, array_like=True, gc=False):
    """A compact record that is never part of a reference cycle."""


class Empty(Record):
    pass


class Poll(Record):
    domain: str
    task_list: str
    identity: str
    worker: str  # Unique to one worker; also the name of its sticky list.
    limit: Annotated[int, Meta(ge=1, le=1000)]
    rate: Annotated[float, Meta(ge=0)] | None = None
    kind: Annotated[int, Meta(ge=0, le=3)] = 0  # A `TaskListKind`.
    is_first: bool = False  # Of this worker, whose code may be what blocked runs are waiting for.
    can_move: bool = False  # To another cluster, so that a passive one need not hold it.


class StopPolling(Record):
    domain: str
    task_list: str
    worker: str


class Question(Record):
    name: str
    arguments: bytes | None


class DecisionTask(Record):
    """With `query` set it asks only that, and has no started id."""

    token: bytes
    workflow_id: str
    run_id: str
    workflow_type: str
    task_list: str
    previous_started_id: int
    started_id: int
    attempt: int
    scheduled_at: int
    started_at: int
    history_size: int = 0
    history: bytes = b""  # A `History`.
    next_page: bytes = b""
    query: Question | None = None
    queries: dict[str, Question] = {}
    versions: list[tuple[int, int]] = []  # (first event id, failover version), once one is above 0

    def is_on_branch(self, event_id: int, version: int) -> bool:
        """After a forced failover, another branch of the run may have an event with the same id."""
        ours = next((v for first, v in reversed(self.versions) if first <= event_id), 0)
        return ours == max(version, 0)


class Checkpoint(Record):
    """Markers that a decision in flight will have, each as its name and its details."""

    task_token: bytes
    first: Annotated[int, Meta(ge=0)]  # How many came before them.
    markers: list[tuple[str, bytes]]


class ActivityTask(Record):
    token: bytes
    domain: str
    workflow_id: str
    run_id: str
    workflow_type: str
    attempt: int
    first_scheduled_at: int
    scheduled_at: int
    started_at: int
    heartbeat_details: bytes | None
    scheduled: bytes = b""  # An `ActivityTaskScheduledEventAttributes`.


class Outcome(Record):
    run_id: str
    history: bytes  # A `History` that ends in the close event, empty while the run is open.


class Repeat(Record):
    """Work that a reset would have done again."""

    kind: Literal["activity", "timer", "child"]
    name: str
    outcome: str
    run_id: str
    event_id: int


class Update(Record):
    domain: str
    workflow_id: str
    id: str
    name: str
    input: bytes
    identity: str


class UpdateOutcome(Record):
    kind: str  # One of `reserved.UPDATE_OUTCOMES`.
    data: bytes


_Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class BlobName(Record):
    domain: str
    digest: _Digest
    size: Annotated[int, Meta(ge=1, le=limits.BLOB_BYTES)]


class BlobChunk(Record):
    domain: str
    digest: _Digest
    index: Annotated[int, Meta(ge=0, lt=limits.BLOB_BYTES // limits.BLOB_CHUNK_BYTES)]
    data: Annotated[bytes, Meta(max_length=limits.BLOB_CHUNK_BYTES)] = b""


class NodeInfo(Record):
    address: str
    state: Literal["serving", "joining or leaving", "cut off"]
    shards: list[int]


class Tokens(Record):
    tokens: list[bytes]


class Decline(Record):
    token: bytes
    why: Annotated[str, Meta(max_length=2000)]


class Resume(Record):
    """After a reconnection: the tasks that the caller holds, and the link that it lost."""

    tokens: list[bytes]
    lost_link: str


Lease = Literal["held", "cancel", "lost"]

"""The promise that every store makes: reads by key or range, and one atomic, fenced commit.

Values are opaque bytes, and text is any Unicode, compared by its code points. A read sees only what
is durable, and all that was committed before it began, by whichever node. Of a commit that has not
returned it may see a part. The engine reads no workflow that it is committing, and hands a commit's
wake-ups and tasks to their pagers itself.
"""

import zlib
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import Annotated, Any, NamedTuple, Protocol

from msgspec import Meta, Struct

from tenuto.env import SECOND
from tenuto.search.attributes import LARGEST, Value
from tenuto.search.query import Query

SHARDS = 256
SHARD_HASH = "crc32"
IDLE_TRANSACTION = 3 * SECOND
IDENTITY = "cluster"
"""The note that says which of a group of clusters a store is. It goes with a copy."""


def shard_of(domain_id: str, workflow_id: str, shards: int) -> int:
    """The hash named by `SHARD_HASH`. Stored data depends on it."""
    return zlib.crc32(f"{domain_id}/{workflow_id}".encode()) % shards


class StoreError(Exception):
    """The store failed. If it was a commit, that may or may not have taken effect."""


class Damaged(StoreError):
    """A row's bytes are not those that were written. Trying again will not help."""


class PutWorkflow(NamedTuple):
    domain_id: str
    workflow_id: str
    data: bytes


class DeleteWorkflow(NamedTuple):
    domain_id: str
    workflow_id: str


class PutRequest(NamedTuple):
    domain_id: str
    workflow_id: str
    key: str
    run_id: str


class PutRun(NamedTuple):
    run_id: str
    shard: int
    domain_id: str
    workflow_id: str
    wake_at: int
    data: bytes


class UpdateRun(NamedTuple):
    """For a run that exists, and whose wake-up stays as it is."""

    run_id: str
    data: bytes


class DeleteRun(NamedTuple):
    """Its parts, requests, listing and attributes go with it."""

    run_id: str


class PutPart(NamedTuple):
    run_id: str
    key: str
    data: bytes


class DeletePart(NamedTuple):
    run_id: str
    key: str


class Chunk(NamedTuple):
    """Consecutive events of one branch. Writing one appends it.

    The same batch moves its run's next event id, so none comes twice, and a store need not check.
    """

    branch: str
    first_id: int
    last_id: int
    data: bytes


class DeleteBranch(NamedTuple):
    branch: str


class Queued(NamedTuple):
    """A task in a backlog. Writing one adds it."""

    queue: str
    position: int
    run_id: str
    shard: int
    domain_id: str
    workflow_id: str
    item_id: int  # Zero for a decision.


class Dequeue(NamedTuple):
    queue: str
    position: int
    run_id: str


class UpdateListing(NamedTuple):
    """Times are Unix nanoseconds, and statuses are numbered as in queries."""

    run_id: str
    update_time: int
    close_time: int | None
    close_status: int | None
    execution_status: int
    history_length: int | None
    details: bytes


class Listing(NamedTuple):
    """What searches see of a run: an `UpdateListing`, and then what never changes."""

    run_id: str
    update_time: int
    close_time: int | None
    close_status: int | None
    execution_status: int
    history_length: int | None
    details: bytes
    domain_id: str
    workflow_id: str
    workflow_type: str
    task_list: str
    cron_schedule: str | None
    cluster_scope: str | None
    cluster_name: str | None
    start_time: int
    execution_time: int
    summary: bytes

    @property
    def is_cron(self) -> int:
        return int(self.cron_schedule is not None)

    @property
    def clusters(self) -> int:
        return 1

    @property
    def size(self) -> int:
        """About what it adds to a reply, in bytes."""
        return len(self.summary) + len(self.details) + 200


LISTED = {
    "DomainID": "domain_id",
    "WorkflowID": "workflow_id",
    "RunID": "run_id",
    "WorkflowType": "workflow_type",
    "TaskList": "task_list",
    "CronSchedule": "cron_schedule",
    "IsCron": "is_cron",
    "ClusterAttributeScope": "cluster_scope",
    "ClusterAttributeName": "cluster_name",
    "StartTime": "start_time",
    "ExecutionTime": "execution_time",
    "ScheduledExecutionTime": "execution_time",
    "CloseTime": "close_time",
    "UpdateTime": "update_time",
    "CloseStatus": "close_status",
    "ExecutionStatus": "execution_status",
    "HistoryLength": "history_length",
    "NumClusters": "clusters",
}
"""Where a `Listing` has each of the server's own search attributes."""


class ClearAttributes(NamedTuple):
    """It takes effect before the attributes that its batch puts."""

    run_id: str


class PutAttribute(NamedTuple):
    run_id: str
    name: str
    value: Value
    domain_id: str
    start_time: int


class BlobUse(NamedTuple):
    """It says that some row refers to a blob. Writing one adds it, and no id comes twice."""

    domain_id: str
    digest: str
    id: str
    data: bytes


Write = (
    PutWorkflow
    | DeleteWorkflow
    | PutRequest
    | PutRun
    | UpdateRun
    | DeleteRun
    | PutPart
    | DeletePart
    | Chunk
    | DeleteBranch
    | Queued
    | Dequeue
    | Listing
    | UpdateListing
    | ClearAttributes
    | PutAttribute
    | BlobUse
)


class Batch(Struct, gc=False):
    """Writes that stand or fall together. No row is written twice in one commit.

    One without writes only asks whether its epoch still holds.
    """

    shard: int
    epoch: int
    writes: list[Write]


class Outcome(Enum):
    COMMITTED = "committed"
    FENCED = "fenced"  # The shard has a later epoch. Nothing of the batch was written.
    REFUSED = "refused"  # The store cannot take this batch. Nothing of it was written.


class Claim(NamedTuple):
    epoch: int
    owner: str  # A node's id, or empty.


Shards = Collection[int] | None
"""Those whose rows a read wants, or None for all."""


class Wake(NamedTuple):
    at: int
    run_id: str
    domain_id: str
    workflow_id: str


class Name(NamedTuple):
    domain_id: str
    workflow_id: str
    run_id: str = ""


Named = type[PutWorkflow | PutRun | Listing]
"""The kinds of row that have a `Name`."""


class Place(NamedTuple):
    """A run's place in the order of a query."""

    key: str | Annotated[int, Meta(ge=-LARGEST, le=LARGEST)] | float | None
    run_id: str


class Found(NamedTuple):
    listings: list[Listing]
    more_after: Place | None  # Set only if there are more.


class SearchTimedOut(Exception):
    pass


class NeedsSearchIndex(Exception):
    """The store cannot answer this query by itself. The message says what would."""


class DomainRow(NamedTuple):
    id: str
    name: str
    revision: int
    data: bytes


class BlobKey(NamedTuple):
    domain_id: str
    digest: str


class Blob(NamedTuple):
    domain_id: str
    digest: str
    sealed: bool
    put_at: int


class BlobChunk(NamedTuple):
    domain_id: str
    digest: str
    position: int
    data: bytes


DUMPED: tuple[type[Any], ...] = (
    *(PutWorkflow, PutRequest, PutRun, PutPart, Chunk, Queued, Listing, PutAttribute),
    *(Blob, BlobChunk, BlobUse),
)
"""With the domains and the attributes' kinds, these rows are all that a store holds for users."""


class Store(Protocol):
    """Every method may raise `StoreError`, and does so rather than wait for ever."""

    backend: str
    shards: int
    is_shared: bool
    """Whether other nodes may have it open too."""

    async def claims(self) -> dict[int, Claim]:
        """Of every shard."""

    async def claim(self, owner: str, seen: Mapping[int, int]) -> dict[int, int]:
        """Give a new epoch to each shard that still has the one seen, and return those.

        No batch with an older epoch takes effect afterwards. A node that has stopped in the middle
        of a commit holds this up for at most `IDLE_TRANSACTION`. An epoch is good only for commits
        through the open store that got it.
        """

    async def notes(self, prefix: str) -> dict[str, bytes]:
        """The few small records that nodes leave for each other, by their whole names."""

    async def put_note(self, name: str, data: bytes | None) -> None:
        """None deletes it."""

    async def commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        """Make each batch durable, or not at all, and say which."""

    async def workflow(self, domain_id: str, workflow_id: str) -> bytes | None: ...

    async def workflow_ids(self, domain_id: str, after: str, before: str, limit: int) -> list[str]:
        """Of lanes, in order of their code points. A store may leave out other ids."""

    async def request(self, domain_id: str, workflow_id: str, key: str) -> str | None:
        """The run that took a request."""

    async def run(self, domain_id: str, workflow_id: str, run_id: str) -> tuple[int, bytes] | None:
        """Its wake-up and its data."""

    async def parts(self, run_id: str) -> dict[str, bytes]: ...

    async def history(self, branch: str, first_id: int, end_id: int, size: int) -> list[Chunk]:
        """The chunks with events in [first_id, end_id), in order, until they reach `size` bytes."""

    async def wakeups(
        self, after: tuple[int, str], until: int, limit: int, shards: Shards = None
    ) -> list[Wake]:
        """In order of (time, run id), from just after that pair up to and including `until`."""

    async def backlog(
        self, queue: str, after: tuple[int, str], limit: int, shards: Shards = None
    ) -> list[Queued]:
        """In order of (position, run id), from just after that pair."""

    async def backlog_size(self, queue: str) -> int: ...

    async def next_backlog(self, after: str) -> str:
        """The next queue that has one, in order of their code points. Empty after the last."""

    async def attribute_values(
        self, domain_id: str, name: str, after: str, limit: int
    ) -> list[str]:
        """Of an attribute that is put as text with start time 0, in order of their code points."""

    async def search(
        self, domain_id: str, query: Query, after: Place | None, limit: int, size: int, timeout: int
    ) -> Found:
        """Up to `limit` runs or about `size` bytes. It does not hold up commits or other reads.

        Like `count`, it may raise `SearchTimedOut` or `NeedsSearchIndex`.
        """

    async def count(self, domain_id: str, query: Query, timeout: int) -> int: ...

    async def listings(self, run_ids: Sequence[str]) -> list[Listing]:
        """Those that exist, of up to 1,000, in any order."""

    async def attribute_kinds(self) -> dict[str, int]: ...

    async def add_attribute_kinds(self, kinds: dict[str, int]) -> None:
        """Add those that are new. A name's kind never changes."""

    async def domains(self) -> list[DomainRow]: ...

    async def put_domain(self, row: DomainRow) -> bool:
        """Write a domain if its stored revision is one less, and no other has its name."""

    async def put_blob_chunk(self, key: BlobKey, index: int, data: bytes, now: int) -> None:
        """Write a chunk, unless its blob is sealed."""

    async def seal_blob(self, key: BlobKey, now: int) -> None: ...

    async def renew_blob(self, key: BlobKey, now: int) -> bool:
        """Note when a blob was last put, even an unsealed one. Says whether it is sealed."""

    async def blob_chunk(self, key: BlobKey, index: int, sealed: bool) -> bytes | None:
        """With `sealed`, only of a blob that is."""

    async def names(self, kind: Named, after: Name | None, limit: int) -> list[Name]:
        """In an order of the store's own that never changes. `after` need not exist any more."""

    async def has_blob_use(self, key: BlobKey) -> bool: ...

    async def delete_blob_use(self, use: BlobUse) -> None: ...

    async def delete_blob(self, key: BlobKey, put_before: int) -> bool:
        """With its chunks, unless it has been put since. Says whether it has gone.

        It is unsealed first. A put or a renewal at any moment ends the deletion, and no chunk that
        is put from then on is lost.
        """

    def dump(self, kind: type[Any]) -> AsyncIterator[list[Any]]:
        """Each row of one of the `DUMPED` kinds, in any order, in pages of bounded size."""

    async def close(self) -> None: ...


class Database(Protocol):
    """A store whose schema may be missing or old. Every method may raise `StoreError`."""

    backend: str

    async def schema_version(self) -> str | None:
        """None until a set-up has finished. A database of another program is refused."""

    async def set_up(self) -> None:
        """From the snapshot. It is safe beside another set-up, and after an interrupted one."""

    async def migrate(self, version: str, changes: Sequence[str]) -> None:
        """Apply one step's files, and then record its version. It can be run again."""

    async def open(self) -> Store:
        """Closing the store closes this too."""

    async def close(self) -> None: ...


async def acquire(store: Store, shards: Iterable[int], owner: str = "") -> dict[int, int]:
    """Claim shards from whoever has them."""
    claims = await store.claims()
    return await store.claim(owner, {shard: claims[shard].epoch for shard in shards})

"""The promise that every store makes: reads by key or range, and one atomic, fenced commit.

Values are opaque bytes. A read sees all of a batch or none of it, and only once it is durable.
"""

import zlib
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

SHARDS = 256
SHARD_HASH = "crc32"


def shard_of(domain_id: str, workflow_id: str, shards: int) -> int:
    """The hash named by `SHARD_HASH`. Stored data depends on it."""
    return zlib.crc32(f"{domain_id}/{workflow_id}".encode()) % shards


class StoreError(Exception):
    """The store failed. If it was a commit, that may or may not have taken effect."""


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
    """Its parts and requests go with it."""

    run_id: str


class PutPart(NamedTuple):
    run_id: str
    key: str
    data: bytes


class DeletePart(NamedTuple):
    run_id: str
    key: str


class Chunk(NamedTuple):
    """Consecutive events of one branch. Writing one appends it."""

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
)


class Batch(NamedTuple):
    """Writes that stand or fall together. No row is written twice in one commit."""

    shard: int
    epoch: int
    writes: list[Write]


class Outcome(Enum):
    COMMITTED = "committed"
    FENCED = "fenced"  # The shard has a later epoch. Nothing of the batch was written.
    REFUSED = "refused"  # The store cannot take this batch. Nothing of it was written.


class Wake(NamedTuple):
    at: int
    run_id: str
    domain_id: str
    workflow_id: str


class DomainRow(NamedTuple):
    id: str
    name: str
    revision: int
    data: bytes


class Store(Protocol):
    """Every method may raise `StoreError`."""

    shards: int

    async def acquire(self, shards: Iterable[int]) -> dict[int, int]:
        """Give each shard a new epoch, which fences all batches that carry an older one."""

    async def commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        """Make each batch durable, or not at all, and say which."""

    async def workflow(self, domain_id: str, workflow_id: str) -> bytes | None: ...

    async def request(self, domain_id: str, workflow_id: str, key: str) -> str | None:
        """The run that took a request."""

    async def run(self, domain_id: str, workflow_id: str, run_id: str) -> tuple[int, bytes] | None:
        """Its wake-up and its data."""

    async def parts(self, run_id: str) -> dict[str, bytes]: ...

    async def history(self, branch: str, first_id: int, end_id: int, size: int) -> list[Chunk]:
        """The chunks with events in [first_id, end_id), in order, until they reach `size` bytes."""

    async def wakeups(self, after: tuple[int, str], until: int, limit: int) -> list[Wake]:
        """In order of (time, run id), from just after that pair up to and including `until`."""

    async def backlog(self, queue: str, after: tuple[int, str], limit: int) -> list[Queued]:
        """In order of (position, run id), from just after that pair."""

    async def backlog_size(self, queue: str) -> int: ...

    async def domains(self) -> list[DomainRow]: ...

    async def put_domain(self, row: DomainRow) -> bool:
        """Write a domain if its stored revision is one less, and no other has its name."""

    async def close(self) -> None: ...

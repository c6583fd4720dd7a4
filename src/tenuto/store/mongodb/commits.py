"""Claims and fenced commits.

A commit is one transaction, which first changes the document of each of its shards if that still
has its epoch. A claim changes the same document, so only one of them gets through at a time.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.errors import (
    BulkWriteError,
    ClientBulkWriteException,
    DocumentTooLarge,
    OperationFailure,
)

from tenuto.env import SECOND
from tenuto.store.mongodb import records
from tenuto.store.mongodb.replica_set import PATIENCE, ReplicaSet, cause
from tenuto.store.mongodb.sweeper import Sweeper
from tenuto.store.mongodb.writes import Operations
from tenuto.store.protocol import Batch, Claim, DeleteBranch, Outcome, Write
from tenuto.wire.limits import MIB

# A duplicate key, a transaction too large for the cache, and a document too large, in its forms.
_REFUSALS = {11000, 388, 257, 10334, 17419, 17420}
_LONGEST = 55 * SECOND  # MongoDB ends a transaction after 60 s.


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, DocumentTooLarge | OverflowError):
        return True
    if not isinstance(error, OperationFailure):
        return False
    codes = {getattr(cause(error), "code", None)}
    if isinstance(error, BulkWriteError | ClientBulkWriteException):
        codes |= {each["code"] for each in (error.details or {}).get("writeErrors") or ()}
    return bool(codes & _REFUSALS)


def _at(epochs: Iterable[tuple[int, int]]) -> dict[str, Any]:
    """Matches each of these shards that has its epoch."""
    shards = defaultdict[int, list[int]](list)
    for shard, epoch in epochs:
        shards[epoch].append(shard)
    return {"$or": [{"_id": {"$in": ids}, "epoch": epoch} for epoch, ids in shards.items()]}


def _time_for(batches: Sequence[Batch]) -> int:
    writes = [write for batch in batches for write in batch.writes]
    size = sum(len(field) for write in writes for field in write if type(field) is bytes)
    work = size * SECOND // (2 * MIB) + len(writes) * SECOND // 1000
    return min(PATIENCE + work, _LONGEST)


class Committer:
    def __init__(self, server: ReplicaSet, sweeper: Sweeper, has_bulk_write: bool) -> None:
        self._server = server
        self._sweeper = sweeper
        self._shards = server.db.shards
        self._has_bulk_write = has_bulk_write

    async def claims(self) -> dict[int, Claim]:
        found: list[records.Shard] = await self._server.find("shards", {})
        return {each["_id"]: Claim(each["epoch"], each["owner"]) for each in found}

    async def claim(self, owner: str, seen: Mapping[int, int]) -> dict[int, int]:
        if not seen:
            return {}
        # Outside a transaction a write waits its turn. Inside one it would lose to a busy owner.
        token = self._server.env.new_id()
        change = {"$inc": {"epoch": 1}, "$set": {"owner": owner, "claim": token}}
        with self._server.trying("claim shards"):
            await self._server.unblocked(self._shards.update_many(_at(seen.items()), change))
        won: list[records.Shard] = await self._server.find("shards", {"claim": token})
        return {s["_id"]: s["epoch"] for s in won if s["epoch"] - 1 == seen.get(s["_id"])}

    async def commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        if any(batch.writes for batch in batches):
            return await self._commit(batches)
        shards = {"_id": {"$in": [batch.shard for batch in batches]}}
        return _outcomes(batches, await self._server.find("shards", shards) if batches else [])

    async def _commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        with self._server.trying("commit", _time_for(batches)):
            try:
                outcomes = await self._server.transaction(functools.partial(self._write, batches))
            except Exception as error:
                if not _is_refusal(error):
                    raise
            else:
                writes = _owned(batches, outcomes)
                if dead := [write.branch for write in writes if type(write) is DeleteBranch]:
                    self._sweeper.add(dead)
                return outcomes
        if (half := len(batches) // 2) == 0:
            return [Outcome.REFUSED]
        return await self.commit(batches[:half]) + await self.commit(batches[half:])

    async def _write(self, batches: Sequence[Batch], session: AsyncClientSession) -> list[Outcome]:
        epochs = {(batch.shard, batch.epoch) for batch in batches}
        ours, outcomes = _at(epochs), [Outcome.COMMITTED] * len(batches)
        fence = await self._shards.update_many(ours, {"$inc": {"commits": 1}}, session=session)
        if fence.matched_count < len(epochs):
            outcomes = _outcomes(batches, await self._shards.find(ours, session=session).to_list())
        operations = Operations(self._server.db.name, _owned(batches, outcomes)).of
        if operations and self._has_bulk_write:
            together = [each for group in operations.values() for each in group]
            await self._server.client.bulk_write(together, session)
        else:
            for name, group in operations.items():
                await self._server.db[name].bulk_write(group, session=session)
        return outcomes


def _owned(batches: Sequence[Batch], outcomes: list[Outcome]) -> Iterator[Write]:
    for batch, outcome in zip(batches, outcomes, strict=True):
        if outcome is Outcome.COMMITTED:
            yield from batch.writes


def _outcomes(batches: Sequence[Batch], shards: list[records.Shard]) -> list[Outcome]:
    held = {(each["_id"], each["epoch"]) for each in shards}
    return [Outcome.COMMITTED if (b.shard, b.epoch) in held else Outcome.FENCED for b in batches]

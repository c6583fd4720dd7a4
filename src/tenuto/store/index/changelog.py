"""Which runs' listings have changed since the index last took them.

The log is a backlog under a reserved name, so a row is written in its run's own commit, and only
the owner of its shard can take it out. A row names a run; the listing is read when it is indexed.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence

from tenuto.env import Env
from tenuto.store.index import registry
from tenuto.store.protocol import (
    Batch,
    DeleteRun,
    Dequeue,
    Listing,
    Outcome,
    Queued,
    Store,
    UpdateListing,
)

QUEUE = " search-index"  # A task list's begins with a domain id.
START = (0, "")

_PAGE = 250
_TRIM_ROWS = 2000
_LISTED = (Listing, UpdateListing, DeleteRun)


async def age(store: Store, env: Env) -> int:
    """How long the oldest change has waited, of any shard."""
    rows = await store.backlog(QUEUE, START, 1)
    return max(env.clock.now() - rows[0].position, 0) if rows else 0


class ChangeLog:
    def __init__(self, store: Store, env: Env, registration: registry.Registration | None) -> None:
        self.registration = registration
        self.epochs: dict[int, int] = {}
        self._store = store
        self._env = env
        self._noting = asyncio.Lock()
        self._turn = asyncio.Lock()  # A store takes one commit at a time.
        self._position = 0  # Of the latest commit that has begun.
        self._landed = 0  # And of the latest that has ended.
        self._read = -1  # Our rows up to here are taken.
        self._rewinds = 0
        self._taken = defaultdict[tuple[int, int], set[Dequeue]](set)  # By shard and epoch.

    async def refresh(self) -> None:
        async with self._noting:
            self.registration = await registry.read(self._store)

    async def claim(self, owner: str, seen: Mapping[int, int]) -> dict[int, int]:
        if won := await self._store.claim(owner, seen):
            await self.refresh()
            self.epochs |= won
            self._rewind()
        return won

    def _rewind(self) -> None:
        self._read, self._rewinds = -1, self._rewinds + 1

    async def commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        if self.registration is None or not any(batch.writes for batch in batches):
            return await self._store.commit(batches)
        async with self._turn:
            try:
                logged = [*map(self._logged, batches)] if self.registration.where else batches
                return await self._commit(logged)
            finally:
                self._landed = self._position

    def _logged(self, batch: Batch) -> Batch:
        if not (run_ids := {write[0] for write in batch.writes if type(write) in _LISTED}):
            return batch
        self._position = max(self._position + 1, self._env.clock.now())
        rows = [Queued(QUEUE, self._position, id, batch.shard, "", "", 0) for id in run_ids]
        return Batch(batch.shard, batch.epoch, [*batch.writes, *rows])

    async def _commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        outcomes = await self._store.commit(batches)
        for batch, outcome in zip(batches, outcomes, strict=True):
            if outcome is Outcome.FENCED and self.epochs.get(batch.shard) == batch.epoch:
                del self.epochs[batch.shard]
        return outcomes

    @property
    def has_news(self) -> bool:
        return bool(self.epochs) and self._read < self._landed

    async def changes(self) -> AsyncGenerator[dict[str, int]]:
        """Pages of our changed runs, with their shards' epochs. To go on is to have taken one."""
        epochs, landed, rewinds = dict(self.epochs), self._landed, self._rewinds
        after = (self._read + 1, "")
        while rows := await self._store.backlog(QUEUE, after, _PAGE, epochs.keys()):
            yield {row.run_id: epochs[row.shard] for row in rows}
            for row in rows:
                self._taken[row.shard, epochs[row.shard]].add(Dequeue(*row[:3]))
            if sum(map(len, self._taken.values())) >= _TRIM_ROWS:
                await self.trim()
            after = (rows[-1].position, rows[-1].run_id)
            is_ours_alone = self._rewinds == rewinds and self._read >= 0
            if len(rows) < _PAGE or (is_ours_alone and after[0] > landed):
                break
        if self._rewinds == rewinds:
            self._read = landed  # A later commit may have been seen in part.

    async def trim(self) -> None:
        """Delete the rows that were taken. It is done seldom, since the engine waits meanwhile."""
        if not self._taken:
            return
        async with self._turn:
            batches = [Batch(*held, sorted(rows)) for held, rows in self._taken.items()]
            self._taken.clear()
            try:
                await self._commit(batches)
            except BaseException:
                self._rewind()
                raise

    async def discard(self) -> None:
        """Empty what is left of it after the index was removed."""
        async with contextlib.aclosing(self.changes()) as pages:
            async for _ in pages:
                if self.registration is None or self.registration.where:
                    self._rewind()
                    return
        await self.trim()

"""Group commit. One store commit covers all that changed while the last was in flight.

Nothing that a transition did or saw is shown to anyone until `durable` says so. When a commit
fails, the memory that it came from is dropped, together with every change made on top of it.

On a shared store a reply that changes nothing also waits for a commit, which shows that the shard
was still this node's after the call arrived.
"""

import asyncio
import logging
from collections.abc import Collection, Sequence
from typing import Protocol

from tenuto.core import deadlines
from tenuto.core.run import Run
from tenuto.engine.blob_uses import BlobUses
from tenuto.engine.cache import Cache, Entry, Key
from tenuto.engine.replicas import Replicas
from tenuto.engine.saved import Saved, encode
from tenuto.engine.settings import Settings
from tenuto.env import SECOND, Env, resolve
from tenuto.store.protocol import (
    Batch,
    BlobKey,
    DeleteBranch,
    DeleteRun,
    DeleteWorkflow,
    Dequeue,
    Outcome,
    PutRequest,
    PutRun,
    PutWorkflow,
    Store,
    StoreError,
    UpdateRun,
    Write,
)
from tenuto.wire.errors import Moved, Unavailable

log = logging.getLogger(__name__)

# A stored wake-up may be this much early. A busy run's deadline moves on at every step, and
# following it each time would rewrite the index for nothing.
_WAKE_SLACK = 10 * SECOND
_REACQUIRE_PAUSE = SECOND // 4
_LOG_PAUSE = 10 * SECOND


class Observer(Protocol):
    def sealing(self, entry: Entry, run: Run, writes: list[Write]) -> None:
        """The last chance to change a run before its rows are written."""

    def committed(self, entry: Entry, writes: list[Write]) -> None: ...

    def lost(self, entries: Sequence[Entry]) -> None:
        """Memory was dropped, so whatever was derived from it has to be read again."""

    def moved(self) -> None:
        """This node has other shards than it had."""


class Commits:
    def __init__(self, store: Store, env: Env, settings: Settings, observer: Observer) -> None:
        self.cache = Cache(store, settings.cache_bytes, self._check)
        self.blobs = BlobUses(store, env)
        self.replicas: Replicas | None = None
        self.owner = ""  # The name under which it claims shards.
        self.epochs: dict[int, int] = {}
        self.count = 0
        self.last_size = 0  # How many workflows the last commit had.
        self._store = store
        self._env = env
        self._limit = settings.commit_bytes
        self._observer = observer
        self._fences = store.is_shared
        self._parting: set[int] = set()
        self._doubted: set[int] = set()  # Ours until a failure, and to be claimed again.
        self._open: list[Entry] = []
        self._named: list[tuple[Key, list[BlobKey]]] = []  # By the batches that were just sealed.
        self._task: asyncio.Task[None] | None = None
        self._in_flight: asyncio.Event | None = None
        self._stopping = False
        self.failure = ""  # Why the store is failing, until a commit succeeds.
        self.failed_at = 0
        self._logged = ("", 0)

    @property
    def is_sound(self) -> bool:
        return not self._doubted

    def holds(self, shard: int) -> bool:
        return (shard in self.epochs and shard not in self._parting) or shard in self._doubted

    def held(self) -> frozenset[int] | None:
        """None stands for all."""
        held = frozenset(self.epochs.keys() - self._parting | self._doubted)
        return None if len(held) == self._store.shards else held

    def _check(self, shard: int) -> None:
        if shard in self._doubted:
            raise Unavailable("The store failed, and this shard has not been reloaded yet.")
        if not self.holds(shard):
            raise Moved("Its node is handing it over.")

    async def take_all(self) -> None:
        self._doubted = set(range(self._store.shards))
        while self._doubted:
            await self._claim_again()

    async def _claim_again(self) -> None:
        claims = await self._store.claims()
        ours = {s: claims[s].epoch for s in sorted(self._doubted) if claims[s].owner == self.owner}
        won = await self._store.claim(self.owner, ours) if ours else {}
        is_smaller = len(ours) < len(self._doubted)
        self.epochs |= won
        self._doubted = ours.keys() - won
        if is_smaller:
            self._observer.moved()

    def take(self, epochs: dict[int, int]) -> None:
        self.epochs |= epochs
        self._observer.moved()

    async def give_up(self, shards: Collection[int]) -> None:
        """Take no more calls for them, let their changes land, and forget them."""
        if not shards:
            return
        self._parting = set(shards)
        entries = [entry for entry in self.cache.entries.values() if entry.shard in self._parting]
        for entry in entries:
            entry.parting = True
        self._observer.moved()
        for entry in entries:
            while not entry.dropped and (waiter := self._waiter(entry)):
                await waiter
            self.cache.drop(entry)
        for shard in self._parting:
            self.epochs.pop(shard, None)
        self._parting = set()

    async def stop(self) -> None:
        self._stopping = True
        while self._task:
            await asyncio.wait([self._task])

    def durable(self, entry: Entry, *, is_fenced: bool = True) -> asyncio.Future[bool] | None:
        """Stage the entry's changes. The future says whether all it now holds was committed.

        A call `is_fenced` once it has waited for one commit.
        """
        if entry.waiters is None and (
            entry.dirty or _any_dirty(entry) or (self._fences and (entry.is_fresh or not is_fenced))
        ):
            entry.waiters = []
            self._open.append(entry)
            if self._task is None:
                self._task = asyncio.create_task(self._drain())
        return self._waiter(entry)

    def _waiter(self, entry: Entry) -> asyncio.Future[bool] | None:
        waiters = entry.flying if entry.waiters is None else entry.waiters
        if waiters is None:
            return None
        waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    async def landed(self) -> None:
        """Wait until every row that has been handed to the store is in it, or has failed."""
        if self._in_flight is not None:
            await self._in_flight.wait()

    async def flushed(self) -> None:
        """Like `landed`, but of every change that has been staged."""
        waiters = [self._waiter(entry) for entry in self._open if not entry.dropped]
        await asyncio.gather(self.landed(), *filter(None, waiters))

    async def next_landed(self) -> None:
        """Wait for the commit that is in flight or about to begin, if there is one."""
        count = self.count
        while self._task is not None and self.count == count and self.is_sound:
            await (self._in_flight.wait() if self._in_flight else asyncio.sleep(0))

    def abandon(self, entries: Sequence[Entry]) -> None:
        """Forget entries whose memory cannot be trusted, and fail those who wait for them."""
        for entry in entries:
            for waiter in entry.waiters or ():
                resolve(waiter, False)
            if entry.flying is None:
                self.cache.drop(entry)
            else:
                entry.spoiled = True  # It must not be read again before its commit has landed.
        self._observer.lost(entries)

    async def _drain(self) -> None:
        try:
            while self._open:
                await self._commit()
                if not self.is_sound:
                    await self._reacquire()
                elif self._open:
                    await asyncio.sleep(0)  # Let the replies go out first.
        finally:
            self._task = None

    async def _commit(self) -> None:
        entries, batches = self._seal()
        self._in_flight = landed = asyncio.Event()
        try:
            if self._named:
                outcomes = await self._commit_with_blobs(entries, batches)
            else:
                outcomes = await self._store.commit(batches)
        except Exception as error:
            self._failed(error)
            outcomes = [Outcome.FENCED] * len(batches)  # In doubt, only a new epoch settles it.
        else:
            if batches:
                self.failure = ""
        self._in_flight = None
        self.count, self.last_size = self.count + 1, len(entries)
        landed.set()

        failed, lost_shards = [], set()
        for entry, batch, outcome in zip(entries, batches, outcomes, strict=True):
            waiters, entry.flying = entry.flying or (), None
            committed = outcome is Outcome.COMMITTED
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(committed)
            if committed and not entry.spoiled:
                self._observer.committed(entry, batch.writes)
                self.cache.tidy(entry)
                continue
            failed.append(entry)
            if outcome is Outcome.FENCED:
                lost_shards.add(entry.shard)
            elif outcome is Outcome.REFUSED and batch.writes:
                entry.was_refused = True
                log.error("The store refused a change", extra={"workflow_id": entry.workflow_id})
        if lost_shards:
            for shard in lost_shards:
                del self.epochs[shard]
            self._doubted |= lost_shards - self._parting
            failed += [e for e in self.cache.entries.values() if e.shard in lost_shards]
        if failed:
            self.abandon(failed)

    async def _commit_with_blobs(self, entries: list[Entry], batches: list[Batch]) -> list[Outcome]:
        named, self._named = self._named, []
        refused = await self.blobs.refusals(named)
        for entry, batch in zip(entries, batches, strict=True):
            if entry.key in refused:
                log.warning("A change names a missing blob", extra={"workflow_id": entry.key[1]})
                batch.writes = []
        outcomes = zip(entries, await self._store.commit(batches), strict=True)
        return [Outcome.REFUSED if entry.key in refused else each for entry, each in outcomes]

    def _failed(self, error: Exception) -> None:
        self.failure, now = str(error), self._env.clock.now()
        self.failed_at = now
        if self.failure != self._logged[0] or now - self._logged[1] >= _LOG_PAUSE:
            self._logged = (self.failure, now)
            log.error("A commit failed: %s", error, exc_info=not isinstance(error, StoreError))

    async def _reacquire(self) -> None:
        while self._doubted and not self._stopping:
            try:
                await self._claim_again()
            except StoreError as error:
                self._failed(error)
                self.abandon([entry for entry in self._open if not entry.dropped])
                await self._env.sleep(_REACQUIRE_PAUSE)

    def _seal(self) -> tuple[list[Entry], list[Batch]]:
        entries, batches, size, taken = [], [], 0, 0
        for entry in self._open:
            taken += 1
            if entry.dropped:
                continue
            writes: list[Write] = []
            try:
                size += self._collect(entry, writes)
            except Exception:
                log.exception("Cannot save a workflow", extra={"workflow_id": entry.workflow_id})
                self.abandon([entry])
                continue
            entry.flying, entry.waiters, entry.is_fresh = entry.waiters, None, False
            entries.append(entry)
            batches.append(Batch(entry.shard, self.epochs[entry.shard], writes))
            if size >= self._limit:
                break
        del self._open[:taken]
        return entries, batches

    def _collect(self, entry: Entry, writes: list[Write]) -> int:
        """Add the entry's rows, and return about how many bytes they take."""
        size, replicas = 0, self.replicas if entry.record.timeline is not None else None
        if replicas is not None:
            replicas.sealing(entry, writes)
        for run_id, run in entry.runs.items():
            if not run.dirty:
                continue
            state = entry.saved.get(run_id)
            if state is None:
                state = entry.saved[run_id] = Saved()
            self._observer.sealing(entry, run, writes)
            if run.dequeued:
                writes += [Dequeue(t.queue, t.position, run_id) for t in run.dequeued]
                run.dequeued = []
            size += run.buffer_bytes - run.live.history_bytes
            data = state.save(run, writes)
            size += run.live.history_bytes + len(data)
            wake_at = max(deadlines.next_wake(run, run.now), 1)
            if run.now < state.wake_at <= wake_at <= state.wake_at + _WAKE_SLACK:
                writes.append(UpdateRun(run_id, data))
            else:
                state.wake_at = wake_at
                writes.append(PutRun(run_id, entry.shard, *entry.key, wake_at, data))
        if entry.dirty:
            _collect_record(entry, writes)
        if replicas is not None:
            replicas.sealed(entry, writes)
        if entry.rows is not None:
            size += sum(len(getattr(row, "data", b"")) for row in entry.rows)
            writes += entry.rows
            entry.rows = None
        if blobs := self.blobs.collect(entry.key[0], writes):
            self._named.append((entry.key, blobs))
        return size


def _any_dirty(entry: Entry) -> bool:
    for run in entry.runs.values():  # noqa: SIM110 - a generator costs more than this whole loop
        if run.dirty:
            return True
    return False


def _collect_record(entry: Entry, writes: list[Write]) -> None:
    record = entry.record
    is_kept = record.runs or (record.timeline and record.timeline.unused)
    writes.append(
        PutWorkflow(*entry.key, encode(record)) if is_kept else DeleteWorkflow(*entry.key)
    )
    if entry.spilling:
        writes += [PutRequest(*entry.key, key, run_id) for key, run_id in entry.spilling.items()]
        entry.spilling = {}
    while entry.deleted:
        run_id, branches = entry.deleted.popitem()
        entry.saved.pop(run_id, None)
        entry.gone.add(run_id)
        writes += [DeleteRun(run_id), *map(DeleteBranch, branches)]
    entry.dirty = False
    if entry.amend:
        entry.amend(writes)
        entry.amend = None

"""The one way to act on a run: load it, apply a transition, wait for the commit, and reply."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Concatenate

from tenuto.core import standby
from tenuto.core.domains import Domain
from tenuto.core.events import Congested
from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.engine.cache import NO_RUN, Entry, Key
from tenuto.engine.commits import Commits
from tenuto.engine.domains import Domains
from tenuto.engine.history import Reader
from tenuto.engine.parking import Parking
from tenuto.engine.saved import decode_head
from tenuto.env import SECOND, Env
from tenuto.store.protocol import Store
from tenuto.wire.errors import ApiError, Moved, ServiceBusy, Unavailable
from tenuto.wire.messages import Record

_PATIENCE = 2 * SECOND  # How long a sender is held at a full buffer; below Java's 3 s deadline.


class Target(Record):
    """What a transition will look at."""

    domain: Domain
    workflow_id: str
    run_id: str = ""  # Empty for the current run.
    request_key: str = ""
    holds_lock: bool = False
    is_fenced: bool = False  # Whether its call has waited for a commit of this workflow id.
    attribute: str | None = None  # The cluster attribute of a run that it may start.


def commit_failed() -> Unavailable:
    return Unavailable("The store failed, so the request may not have taken effect. Send it again.")


@contextlib.contextmanager
def _locking(entry: Entry) -> Iterator[None]:
    lock = entry.lock = asyncio.Event()
    entry.pins += 1
    try:
        yield
    finally:
        entry.pins -= 1
        entry.lock = None
        lock.set()


class Runs:
    def __init__(
        self, store: Store, env: Env, domains: Domains, commits: Commits, parking: Parking
    ) -> None:
        self._store = store
        self._env = env
        self._domains = domains
        self._commits = commits
        self._cache = commits.cache
        self._parking = parking

    def turn(self, entry: Entry, domain: Domain | None = None) -> Turn:
        domain = domain or self._domains.by_id[entry.key[0]]
        return Turn(entry, domain, self._env, self._domains)

    async def update[**P, T](
        self,
        target: Target,
        transition: Callable[Concatenate[Turn, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Reads and refusals also wait, so that none shows what a crash could take back."""
        key, give_up_at = (target.domain.id, target.workflow_id), 0
        while True:
            entry = self._cache.get(key, target.run_id, target.request_key)
            if entry is None:  # Asking first spares the usual case a coroutine.
                entry = await self._cache.load(key, target.run_id, target.request_key)
            if entry.lock is not None and not target.holds_lock:
                await entry.lock.wait()
                continue
            domain = self._domains.by_id[key[0]]  # The target's may be from before a change.
            turn = Turn(entry, domain, self._env, self._domains)
            try:
                if domain.is_replicated:
                    standby.enter(turn, target.attribute)
                if turn.active_in is None:
                    result = transition(turn, *args, **kwargs)
                else:
                    result = standby.guarded(turn, partial(transition, turn, *args, **kwargs))
            except standby.Trespass:
                self._commits.abandon([entry])
                raise turn.not_active() from None
            except Congested as full:
                give_up_at = give_up_at or turn.now + _PATIENCE
                await self._wait_for_room(entry, entry.runs[full.run_id], give_up_at - turn.now)
                continue
            except ApiError:
                waiter = self._commits.durable(entry, is_fenced=target.is_fenced)
                if waiter and not await waiter:
                    raise commit_failed() from None
                raise
            except Exception:
                self._commits.abandon([entry])  # The transition may have stopped halfway.
                raise
            waiter = self._commits.durable(entry, is_fenced=target.is_fenced)
            if waiter and not await waiter:
                raise commit_failed()
            target.is_fenced = True
            return result

    @contextlib.asynccontextmanager
    async def locked(self, target: Target) -> AsyncIterator[Entry]:
        """Hold back every transition of a workflow id whose target does not hold the lock."""
        key = (target.domain.id, target.workflow_id)
        while (entry := await self._cache.load(key)).lock is not None:
            await entry.lock.wait()
        with _locking(entry):
            yield entry

    @contextlib.asynccontextmanager
    async def still(self, key: Key) -> AsyncIterator[Entry]:
        """Keep the rows of a workflow id as they are, without reading any. See `flush`."""
        while (entry := self._cache.open(key)).lock is not None:
            await entry.lock.wait()
        try:
            with _locking(entry):
                entry.is_still = True
                await self.flush(entry)
                yield entry
        finally:
            entry.is_still = False
            if not entry.dropped:
                self._cache.tidy(entry)

    async def flush(self, entry: Entry) -> None:
        """Commit a locked entry's changes, if any. It raises if the lock has been lost."""
        if entry.dropped or entry.spoiled or entry.parting:
            raise commit_failed()
        if (waiter := self._commits.durable(entry, is_fenced=False)) and not await waiter:
            raise commit_failed()

    async def record(self, key: Key, *, holds_lock: bool = False) -> Entry:
        """The entry, with or without its runs. It is good until the caller next awaits."""
        while (entry := await self._cache.load(key, NO_RUN)).lock is not None and not holds_lock:
            await entry.lock.wait()
        return entry

    @contextlib.asynccontextmanager
    async def still_replica(self, key: Key) -> AsyncIterator[Entry]:
        async with self.still(key) as entry:
            if entry is not await self.replica(key, holds_lock=True):
                raise commit_failed()
            yield entry

    async def replica(self, key: Key, *, holds_lock: bool = False) -> Entry:
        """Like `record`, with a timeline."""
        entry = await self.record(key, holds_lock=holds_lock)
        if entry.record.timeline is None:
            standby.begin(self._domains.by_id[key[0]], entry)
        return entry

    @contextlib.asynccontextmanager
    async def rewriting(self, entry: Entry) -> AsyncIterator[None]:
        """For a block that replaces runs' rows, and never awaits. None is read until they land."""
        lock = entry.rewriting = entry.rewriting or asyncio.Lock()
        entry.pins += 1
        try:
            await lock.acquire()
        finally:
            entry.pins -= 1
        landing = None
        try:
            if entry.dropped or entry.spoiled or entry.parting:
                raise commit_failed()
            try:
                yield
            except Exception:
                self._commits.abandon([entry])
                raise
            landing = self._commits.durable(entry, is_fenced=False)
        finally:
            if landing is None:
                lock.release()
            else:
                landing.add_done_callback(lambda _: lock.release())
        if landing is not None and not await asyncio.shield(landing):
            raise commit_failed()
        self._parking.release(entry.key)

    async def _wait_for_room(self, entry: Entry, run: Run, patience: int) -> None:
        if patience <= 0 or self._parking.closed:
            raise ServiceBusy(
                f"Run {run.run_id} takes no more events until its worker ends the decision "
                "that it is making. Send the request again."
            )
        decision = run.decision
        await self._parking.watch(
            entry.key, run.run_id, lambda later: later.decision is not decision, patience
        )

    async def until(
        self,
        target: Target,
        ready: Callable[[Run], bool],
        timeout: int,
        sooner: asyncio.Future[None] | None = None,
    ) -> None:
        """Wait until a run is ready or the time is up. It shows nothing: read the run after it.

        A target that meant the current run is left naming the run that was waited for.
        """
        key = (target.domain.id, target.workflow_id)
        entry = self._cache.get(key, target.run_id, "") or await self._cache.load(
            key, target.run_id
        )
        run = entry.runs.get(target.run_id or entry.record.current)
        if run is not None:
            target.run_id = run.run_id
            if not ready(run):
                await self._parking.watch(key, run.run_id, ready, timeout, sooner)

    async def reader(self, target: Target) -> Reader:
        """For events that are known to be committed, of a run named by its id."""
        key, run_id = (target.domain.id, target.workflow_id), target.run_id
        try:
            entry = self._cache.get(key, run_id, "") or await self._cache.load(key, run_id)
        except Moved:  # The events stay as they are, and a task may be waiting for them.
            if (row := await self._store.run(*key, run_id)) is None:
                raise
            live = decode_head(row[1]).live
            return Reader(self._store, live.branches, (), live.history_bytes)
        run = entry.runs.get(run_id) or self.turn(entry, target.domain).run(run_id)
        state = entry.saved.get(run_id)
        return Reader(
            self._store, run.live.branches, state.tail if state else (), run.live.history_bytes
        )

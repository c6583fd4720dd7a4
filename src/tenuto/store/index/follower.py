"""Keeps the index up with the changes of this node's shards. Workflows never wait for it.

The owner of shard 0 also builds the index whenever it finds it missing or incomplete.
"""

import asyncio
import contextlib
import logging

from tenuto.env import MINUTE, SECOND, Env, resolve
from tenuto.store.index import changelog, registry
from tenuto.store.index.cluster import Cluster
from tenuto.store.index.search_index import Incomplete, SearchIndex
from tenuto.store.protocol import Store, StoreError

log = logging.getLogger(__name__)

_STEP = SECOND // 4
_REVIEW = 2 * SECOND
_SWEEP = 60 * MINUTE
_TOO_OLD = MINUTE  # Searches fail rather than lack a change that is older.


class Follower:
    def __init__(self, cluster: Cluster, store: Store, changes: changelog.ChangeLog, env: Env):
        self._cluster, self._store, self._changes, self._env = cluster, store, changes, env
        self._index: SearchIndex | None = None
        self._failure = ""
        self._is_complete = False
        self._review_at = self._sweep_at = 0
        self._waiting: list[asyncio.Future[None]] = []
        self._alarm: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._filling: asyncio.Task[None] | None = None
        self._task = asyncio.create_task(self._run())

    def index(self) -> SearchIndex | None:
        """None once it was removed, or moved to where this node was not told to go."""
        found = self._changes.registration
        if found is None or found.where != self._cluster.where:
            return None
        if self._index is None or self._index.registration != found:
            self._index = SearchIndex(self._cluster, self._store, self._env, found)
            self._is_complete = False
        return self._index

    async def caught_up(self, timeout: int) -> None:
        """Wait until the index has all that this node has committed, or say why it has not."""
        self._waiting.append(stepped := asyncio.get_running_loop().create_future())
        resolve(self._alarm, None)
        try:
            async with asyncio.timeout(min(timeout, self._cluster.patience) / SECOND):
                await stepped
                if self._filling and not self._failure:
                    await asyncio.wait([self._filling])
        except TimeoutError:
            if self._filling and not self._filling.done():
                raise Incomplete(self._cluster.where) from None
            late = f"The search index at {self._cluster.where} is slow, or is catching up."
            raise StoreError(self._failure or f"{late} Try again soon.") from None
        if self._failure:
            raise StoreError(self._failure)

    async def _run(self) -> None:
        while True:
            waiting, self._waiting = self._waiting, []
            self._alarm = asyncio.get_running_loop().create_future()
            try:
                await self._step()
            except Exception as error:
                if not self._failure:
                    _report(error)
                self._failure, self._review_at = _words(error), 0
            else:
                if self._failure:
                    log.info("The search index has caught up")
                self._failure = ""
            for each in waiting:
                resolve(each, None)
            await self._env.wait(self._alarm, 4 * _STEP if self._failure else _STEP)

    async def _step(self) -> None:
        changes, now = self._changes, self._env.clock.now()
        if is_due := now >= self._review_at:
            await changes.refresh()
            self._review_at = now + _REVIEW
        index = self.index()
        if index is None or not (is_due or changes.has_news or not self._is_complete):
            return
        await self._provide(index)
        if changes.has_news:
            async with contextlib.aclosing(changes.changes()) as pages:
                async for page in pages:
                    if index is not self.index():
                        return
                    await index.update(page)
        if is_due:
            await self._review(index, now)

    async def _provide(self, index: SearchIndex) -> None:
        """See that there is an index to write to."""
        build, self._is_complete = await index.state()
        is_idle = self._filling is None or self._filling.done()
        if 0 in self._changes.epochs and not self._is_complete and is_idle:
            await registry.announce(self._store, index.registration)
            if not build:
                await index.create()
                build = (await index.state()).build
            self._filling = asyncio.create_task(self._fill(index, build))
        if not build:
            raise Incomplete(self._cluster.where)

    async def _fill(self, index: SearchIndex, build: str) -> None:
        log.info("Building the search index", extra={"index": index.name})
        try:
            await index.fill(build)
        except Exception as error:
            _report(error)
            await self._env.sleep(_REVIEW)

    async def _review(self, index: SearchIndex, now: int) -> None:
        await self._changes.trim()
        if 0 in self._changes.epochs and now >= self._sweep_at and await index.sweep():
            self._sweep_at = now + _SWEEP
        if (age := await changelog.age(self._store, self._env)) > _TOO_OLD:
            raise StoreError(
                f"The search index at {self._cluster.where} is {age // SECOND} s behind. A server "
                "is catching up, cannot reach it, or was started without --search-index."
            )

    async def close(self) -> None:
        tasks = [task for task in (self._task, self._filling) if task]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        with contextlib.suppress(StoreError):  # Then the next owner indexes those runs again.
            await self._changes.trim()
        await self._cluster.close()


def _words(error: Exception) -> str:
    if isinstance(error, StoreError):
        return str(error)
    return f"Following the search index failed with {type(error).__name__}. See the server's log."


def _report(error: Exception) -> None:
    log.warning("%s", _words(error), exc_info=not isinstance(error, StoreError))

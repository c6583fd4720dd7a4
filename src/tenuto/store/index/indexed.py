"""A store that logs its changes for the search index, and sends its searches there."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

from tenuto.env import SECOND, Env
from tenuto.search.query import IS_OPEN, All, Query, Test
from tenuto.store.index import changelog, registry
from tenuto.store.protocol import Found, Place, Queued, Store, StoreError
from tenuto.wire import attention

if TYPE_CHECKING:
    from tenuto.store.index.cluster import Cluster
    from tenuto.store.index.follower import Follower

log = logging.getLogger(__name__)


def reach(url: str) -> Cluster:
    try:
        from tenuto.store.index.cluster import Cluster
    except ModuleNotFoundError as error:
        raise StoreError(
            f"A search index needs {error.name}. Run: pip install 'tenuto[search-index]'"
        ) from None
    return Cluster(url)


async def attach(store: Store, env: Env, url: str | None) -> Store:
    """With a URL, the store has an index from now on. Another node may give a shared store one."""
    if not url:
        found = await registry.read(store)
        return Indexed(store, env, found, None) if found or store.is_shared else store
    cluster = reach(url)
    try:
        return Indexed(store, env, await registry.register(store, cluster.where, env), cluster)
    except BaseException:
        await cluster.close()
        raise


async def describe(store: Store, env: Env) -> str:
    """The index and its lag, or nothing if there is none."""
    found = await registry.read(store)
    if found is None or not found.where:
        return ""
    size, age = await store.backlog_size(changelog.QUEUE), await changelog.age(store, env)
    lag = f"changes waiting: {size}, the oldest for {age // SECOND} s" if size else "up to date"
    return f"{found.name} at {found.where}, {lag}"


def _must_not_lag(query: Query) -> bool:
    """The server's own, for diagnoses, the attention view and schedules. Every store has these."""
    match query.filter:
        case Test("RunID" | attention.ATTRIBUTE, "="):
            return query == Query(query.filter)
        case All((Test("WorkflowType", "="), other)):
            return other == IS_OPEN and query == Query(query.filter)
    return False


def without_index(store: Store) -> Store:
    """Its searches are answered from the store's own rows."""
    return store._inner if isinstance(store, Indexed) else store


class Indexed:
    """Whatever is not defined here is the store's own."""

    def __init__(
        self, store: Store, env: Env, found: registry.Registration | None, cluster: Cluster | None
    ) -> None:
        self._inner, self._env = store, env
        self._changes = changelog.ChangeLog(store, env, found)
        self.commit = self._changes.commit
        self._follower: Follower | None = None
        self._discarding: asyncio.Task[None] | None = None
        self._warned_of: registry.Registration | None = None
        if cluster:
            from tenuto.store.index import follower

            self._follower = follower.Follower(cluster, store, self._changes, env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    async def claim(self, owner: str, seen: Mapping[int, int]) -> dict[int, int]:
        won, found = await self._changes.claim(owner, seen), self._changes.registration
        if found is None or (self._follower and self._follower.index()):
            return won
        if not found.where:
            if self._discarding is None or self._discarding.done():
                self._discarding = asyncio.create_task(self._discard())
        elif found != self._warned_of:
            self._warned_of = found
            log.warning(
                "This store has a search index at %s, and this server was not given it. Changes "
                "are kept for it, but not sent. Give --search-index, or run "
                "`tenuto search-index remove`.",
                found.where,
            )
        return won

    async def _discard(self) -> None:
        with contextlib.suppress(StoreError):  # The next claim tries again.
            while self._changes.has_news and self._changes.registration == registry.Registration():
                await self._changes.discard()

    async def search(
        self, domain_id: str, query: Query, after: Place | None, limit: int, size: int, timeout: int
    ) -> Found:
        follower, end = self._follower, self._env.clock.now() + timeout
        if follower is None or (index := follower.index()) is None or _must_not_lag(query):
            return await self._inner.search(domain_id, query, after, limit, size, timeout)
        await follower.caught_up(timeout)
        return await index.search(domain_id, query, after, limit, size, end)

    async def count(self, domain_id: str, query: Query, timeout: int) -> int:
        follower, end = self._follower, self._env.clock.now() + timeout
        if follower is None or (index := follower.index()) is None:
            return await self._inner.count(domain_id, query, timeout)
        await follower.caught_up(timeout)
        return await index.count(domain_id, query, end)

    async def next_backlog(self, after: str) -> str:
        queue = await self._inner.next_backlog(after)
        return await self._inner.next_backlog(queue) if queue == changelog.QUEUE else queue

    async def dump(self, kind: type[Any]) -> AsyncIterator[list[Any]]:
        async for page in self._inner.dump(kind):
            if rows := [r for r in page if r.queue != changelog.QUEUE] if kind is Queued else page:
                yield rows

    async def close(self) -> None:
        if self._discarding:
            self._discarding.cancel()
            await asyncio.wait([self._discarding])
        if self._follower:
            await self._follower.close()
        await self._inner.close()

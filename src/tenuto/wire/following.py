"""A `Channel` over the addresses of several clusters, which follows its domain between them.

It keeps a link to each cluster and asks each, every second, where the domain is active. Polls are
shared among the active ones. If the addresses are those of one cluster, it is a plain link.
"""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import cast

from msgspec.structs import replace

from tenuto.env import SECOND, Env
from tenuto.wire import http2, methods
from tenuto.wire.address import split_addresses
from tenuto.wire.bearer import Bearer
from tenuto.wire.errors import ApiError, BadRequest, DomainNotActive, NotFound, Unavailable
from tenuto.wire.link_client import Dial, LinkChannel
from tenuto.wire.messages import Poll
from tenuto.wire.methods import Method
from tenuto.wire.replication import Where

_INTERVAL = SECOND
_SHORT_POLL = 3 * SECOND
_PAUSE = SECOND // 50


class FollowingChannel:
    def __init__(
        self,
        address: str,
        domain: str,
        env: Env,
        dial: Dial = http2.dial,
        bearer: Bearer | None = None,
    ) -> None:
        self._addresses = split_addresses(address)
        self._domain, self._env, self._dial, self._bearer = domain, env, dial, bearer
        self._any = LinkChannel(address, env, dial, bearer=bearer)
        self._where: Where | None = None
        self._began = 0
        self._links: dict[str, LinkChannel] = {}  # By cluster.
        self._down: set[str] = set()
        self._polls = defaultdict[tuple[str, str], Counter[str]](Counter)  # Open, by cluster.
        self._watchers: list[asyncio.Task[None]] = []
        self._listeners: list[Callable[[str], None]] = []
        self._any.on_reconnect(self._reconnected)

    async def call[Q, R](self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        where = self._where or await self._begin()
        if not self._links:
            return await self._any.call(method, request, timeout)
        if method is methods.STOP_POLLING:
            calls = [each.call(method, request, _INTERVAL) for each in self._links.values()]
            await asyncio.gather(*calls, return_exceptions=True)
        while (isinstance(request, Poll) or where.is_local) and self._is_meeting(where):
            await self._env.sleep(_PAUSE)  # Or a poll would wait for seconds in a passive cluster.
        if where.is_local and len(self._links) > 1:
            raise BadRequest(
                f"The domain {self._domain} is local, so {' and '.join(sorted(self._links))} each "
                "have their own. Give the addresses of one cluster, or use a global domain."
            )
        active = [name for name in where.active if name in self._links and name not in self._down]
        if not isinstance(request, Poll):
            return await self._follow(self._first(active), method, request, timeout)
        polls = self._polls[method.path, request.task_list]
        cluster = min(
            self._env.random.sample(active, len(active)), key=polls.__getitem__, default=""
        )
        cluster, poll = cluster or self._first(active), replace(request, can_move=bool(active))
        polls[cluster] += 1
        try:
            # Unless it waits in the only place, it has to come back soon and look again.
            timeout = timeout if len(active) == 1 else min(timeout, _SHORT_POLL)
            return await self._follow(cluster, method, cast(Q, poll), timeout)
        finally:
            polls[cluster] -= 1

    def _is_meeting(self, where: Where) -> bool:
        is_new = 0 <= self._env.clock.now() - self._began < _INTERVAL
        if where.is_local:
            return is_new and sum(len(k.addresses) for k in self._links.values()) < len(
                self._addresses
            )
        return is_new and self._links.keys().isdisjoint(where.active)

    def _first(self, active: list[str]) -> str:
        return next(iter(active or [c for c in self._links if c not in self._down] or self._links))

    async def _follow[Q, R](
        self, cluster: str, method: Method[Q, R], request: Q, timeout: int
    ) -> R:
        """While news of a failover spreads, two clusters may each name the other."""
        try:
            return await self._links[cluster].call(method, request, timeout)
        except (DomainNotActive, NotFound) as error:
            named: str = getattr(error.detail, "active_cluster", "")
            if named == cluster or named not in self._links:
                raise
        waited = 0
        while True:
            try:
                return await self._links[named].call(method, request, timeout)
            except DomainNotActive as error:
                named = error.detail.active_cluster
                if waited >= min(_INTERVAL, timeout) or named not in self._links:
                    raise Unavailable(f"The domain is failing over. {error}") from None
            await self._env.sleep(pause := _PAUSE + waited // 4)
            waited += pause

    async def _begin(self) -> Where:
        where = await self._any.call(methods.WHERE, self._domain)
        if self._where is None:
            self._where, self._began = where, self._env.clock.now()
            if not where.is_alone:
                known = self._any.address
                self._links[where.cluster] = self._any
                self._any.keep_to([known])
                rest = [address for address in self._addresses if address != known]
                self._watchers = [asyncio.create_task(self._watch(where.cluster))]
                self._watchers += [asyncio.create_task(self._meet(each)) for each in rest]
        return self._where

    async def _meet(self, address: str) -> None:
        """Find out whose address it is, whenever it first answers."""
        link = LinkChannel(address, self._env, self._dial, is_watched=True, bearer=self._bearer)
        cluster = ""
        try:
            while not cluster:
                try:
                    cluster = (await link.call(methods.WHERE, self._domain, _INTERVAL)).cluster
                except ApiError:
                    await self._env.sleep(_INTERVAL)
            if (known := self._links.setdefault(cluster, link)) is link:
                link.on_reconnect(self._reconnected)
                await self._watch(cluster)
            known.keep_to([*known.addresses, address])
        finally:
            await link.close()

    async def _watch(self, cluster: str) -> None:
        while True:
            try:
                where = await self._links[cluster].call(methods.WHERE, self._domain, _INTERVAL)
            except ApiError:
                self._down.add(cluster)
            else:
                self._down.discard(cluster)
                if self._where and not where.is_local and where.revision >= self._where.revision:
                    self._where = where
            await self._env.sleep(_INTERVAL)

    def _reconnected(self, lost_link: str) -> None:
        for listener in self._listeners:
            listener(lost_link)

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        self._listeners.append(callback)
        return lambda: self._listeners.remove(callback)

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
        with contextlib.suppress(ApiError):
            await asyncio.gather(*(link.close() for link in (self._any, *self._links.values())))

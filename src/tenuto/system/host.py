"""Starts a crew's worker when this node has a task for it."""

import asyncio
import contextlib
import functools
import importlib
import logging
from datetime import timedelta
from typing import TYPE_CHECKING

from tenuto.core import builtin
from tenuto.engine.engine import Engine
from tenuto.engine.matching import queue_name
from tenuto.env import SECOND
from tenuto.store.protocol import StoreError
from tenuto.system.archive_requests import ArchiveRequests
from tenuto.system.crews import CREWS, Crew
from tenuto.wire.errors import ApiError
from tenuto.wire.methods import Channel

if TYPE_CHECKING:
    from tenuto.sdk.client import Client

log = logging.getLogger(__name__)

_RETRY_PAUSE = SECOND
_CACHED_RUNS = 256


class System:
    def __init__(self, engine: Engine, channel: Channel) -> None:
        self.engine = engine
        self._channel = channel
        self._clients: dict[str, Client] = {}
        self._workers: dict[Crew, asyncio.Task[None]] = {}
        self._is_stopping = False
        self._archive_requests = ArchiveRequests(engine, self.client)
        self._crews = {
            queue_name(builtin.IDS[crew.domain], kind, crew.task_list): crew
            for crew in CREWS
            for kind in ("decision", "activity")
        }

    def start(self) -> None:
        for queue, crew in self._crews.items():
            self.engine.matching.on_demand[queue] = functools.partial(self._muster, crew)
        self.engine.archives.on_queued = self._archive_requests.ask
        self.engine.on_moved.append(self._look_soon)
        self._look_soon()

    async def stop(self) -> None:
        self._is_stopping = True
        for task in self._workers.values():
            task.cancel()
        await asyncio.gather(*self._workers.values(), return_exceptions=True)
        for client in self._clients.values():
            await client.leases.close()

    def client(self, domain: str) -> Client:
        """Of any domain, through the API, so it reaches runs on every node."""
        from tenuto.sdk.client import Client  # A server that has no use for the SDK never loads it.

        if domain not in self._clients:
            self._clients[domain] = Client(self._channel, domain, self.engine.env)
        return self._clients[domain]

    def _look_soon(self) -> None:
        self.engine.spawn(self._look())

    async def _look(self) -> None:
        """For work from before this node had their shards."""
        engine = self.engine
        while True:
            with contextlib.suppress(StoreError):
                for queue, crew in self._crews.items():
                    if crew not in self._workers and (
                        await engine.store.backlog(queue, (0, ""), 1, engine.commits.held())
                    ):
                        self._muster(crew)
                return await self._archive_requests.look()
            await engine.env.sleep(_RETRY_PAUSE)

    def _muster(self, crew: Crew) -> None:
        if crew not in self._workers and not self._is_stopping:
            self._workers[crew] = asyncio.create_task(self._work(crew))

    async def _work(self, crew: Crew) -> None:
        from tenuto.sdk.worker import Worker

        try:
            await self._store_domain(crew.domain)
            async with Worker(
                self.client(crew.domain),
                crew.task_list,
                importlib.import_module(crew.module).definitions(self),
                max_activities=crew.max_activities,
                cached_runs=_CACHED_RUNS,
                grace=timedelta(),
            ):
                await asyncio.Future()
        except Exception:
            log.exception("A worker of the server failed", extra={"task_list": crew.task_list})

    async def _store_domain(self, name: str) -> None:
        while True:
            with contextlib.suppress(StoreError, ApiError):
                return await self.engine.domains.store_builtin(name)
            await self.engine.env.sleep(_RETRY_PAUSE)

"""The place of one server, which a new process takes whenever the last has ended."""

import asyncio
import contextlib
import functools

from simulator.disk import Disk
from simulator.network import Connection, Front
from tenuto.api.service import Api
from tenuto.core.group import ALONE
from tenuto.env import MILLISECOND, SECOND, Env
from tenuto.node.node import Listen, Network, run_node
from tenuto.store.protocol import StoreError
from tenuto.store.sqlite import SqliteStore
from tenuto.wire import link
from tenuto.wire.address import BadAddress


class Site:
    """A cluster's store. Fewer shards make heartbeats cheap, and runs share them more often."""

    def __init__(self, is_shared, group=ALONE, shards=8):
        self.store, self.is_shared, self.group = SqliteStore(":memory:", Env()), is_shared, group
        if shards:
            self.store.shards, self.store._epochs = shards, dict.fromkeys(range(shards), 0)


class Server:
    def __init__(self, world, port, site):
        self.site = site
        self.port, self.address = port, f"127.0.0.1:{port}"
        self.skew = 0
        self.api = None
        self.stop = asyncio.Event()
        self.cut_from_store = self.cut_from_peers = 0  # Until when.
        self._world, self._links = world, []
        self._start()

    def _start(self):
        world = self._world

        def again():
            self.api = None
            world.later(world.span(MILLISECOND, 15 * SECOND), self._start)

        self.process = world.spawn(f"server-{self.port}", self._serve)
        self.process.on_death.append(again)

    async def _serve(self, process):
        world, process.skew, self.stop = self._world, self.skew, asyncio.Event()
        network = Network(functools.partial(world.dial, process, origin=self), self._listener)
        where = Listen("127.0.0.1", self.port)
        while not self.stop.is_set():
            with contextlib.suppress(StoreError, BadAddress):  # A supervisor would start it again.
                disk = Disk(world, process, self)
                options = {"network": network, "group": self.site.group}
                async with run_node(disk, process.env, where, world.settings, **options):
                    await self.stop.wait()
            await process.env.sleep(100 * MILLISECOND)
        process.fuse = 1
        await asyncio.sleep(0)

    def _listener(self, api, _clock):
        assert type(api) is Api
        self._waiting_api = api
        return self

    async def listen(self, _host, port):
        self.api, self._links = self._waiting_api, []
        return port

    async def close(self):
        if asyncio.get_running_loop().is_alive:
            self.api, links = None, self._links
            for connection in links:
                connection.link.finish()
            await self.process.env.sleep(self._world.span(MILLISECOND, 2 * SECOND))
            for connection in links:
                connection.serving.cancel()
                connection.down.put(None)

    def accept(self, client, metadata, frames, is_cadence):
        service, link_id = self.api, metadata[link.ID_HEADER]
        if link.PEER_HEADER in metadata:
            service = service.for_peer(metadata[link.PEER_HEADER], link_id)
        front = Front(self._world, self.process, service, is_cadence)
        self._links.append(Connection(client, self.process, front, link_id, frames))
        return self._links[-1]

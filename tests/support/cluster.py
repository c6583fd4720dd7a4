"""Nodes in one process, on one store and one virtual clock, with real links between them."""

import asyncio
import contextlib
import random

from support.clock import settle
from tenuto.env import Env
from tenuto.node.node import Listen, Network, run_node
from tenuto.wire import link
from tenuto.wire.link_server import ServerLink


class Shared:
    is_shared = True

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)


class _Pipe(asyncio.Queue):
    send_data = asyncio.Queue.put

    async def aiter_bytes(self):
        while (chunk := await self.get()) is not None:
            yield chunk


class _Connection:
    headers = {link.VERSION_HEADER: link.VERSION.encode()}

    def __init__(self, server_link, frames):
        self._up, down = _Pipe(), _Pipe()
        self.chunks, self.link = down.aiter_bytes, server_link

        async def write():
            async for frame in frames:
                await self._up.put(frame)

        self._writing = asyncio.create_task(write())
        self.serving = asyncio.create_task(server_link.run(self._up, down))
        self.serving.add_done_callback(lambda _: down.put_nowait(None))

    async def close(self):
        await self._up.put(None)


class _Port:
    def __init__(self, ports, api):
        self.api, self.connections, self._ports = api, [], ports

    async def listen(self, _host, port):
        self._ports[port], self._number = self, port
        return port

    async def close(self):
        del self._ports[self._number]
        for connection in self.connections:
            connection.link.finish()
            await connection.serving


class Cluster:
    def __init__(self, store, clock, settings=None):
        self.nodes, self.ports = {}, {}
        self.refused = set()  # Ports that take no connection.
        self.silent = set()  # Those that never answer one.
        self._store, self._clock, self._settings = Shared(store), clock, settings
        self._running, self._random = {}, random.Random(1)

    async def dial(self, _host, port, _path, metadata, frames):
        if port not in self.ports or port in self.refused:
            raise ConnectionRefusedError
        if port in self.silent:
            await asyncio.Future()
        service, link_id = self.ports[port].api, metadata[link.ID_HEADER]
        if link.PEER_HEADER in metadata:
            service = service.for_peer(metadata[link.PEER_HEADER], link_id)
        made = _Connection(ServerLink(service, self._clock, link_id), frames)
        self.ports[port].connections.append(made)
        return made

    async def hang_up(self, port):
        for connection in self.ports[port].connections:
            await connection.close()
        await settle()

    async def _meanwhile(self, work):
        task = asyncio.ensure_future(work)
        await settle()
        for _ in range(600):
            if not task.done():
                await self._clock.advance(0.05)
        return task.result()

    async def start(self, port, advertise=""):
        env = Env(self._clock, random.Random(self._random.random()), self._clock.threads)
        network = Network(self.dial, lambda api, _: _Port(self.ports, api))
        listen = Listen("127.0.0.1", port, advertise=advertise)
        node = run_node(self._store, env, listen, self._settings, network=network)
        stack = contextlib.AsyncExitStack()
        self.nodes[port] = await self._meanwhile(stack.enter_async_context(node))
        self._running[port] = stack
        return self.nodes[port]

    async def stop(self, port):
        del self.nodes[port]
        await self._meanwhile(self._running.pop(port).aclose())

    async def close(self):
        for port in list(self.nodes):
            await self.stop(port)

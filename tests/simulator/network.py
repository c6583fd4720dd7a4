"""Connections that carry the real link, and a front for the server that mistreats single calls."""

import asyncio
import collections
import contextlib
import copy

from tenuto.cluster import calls
from tenuto.env import MILLISECOND, SECOND, resolve
from tenuto.wire import link, methods
from tenuto.wire.errors import ApiError, Internal
from tenuto.wire.link_server import ServerLink
from tenuto.wire.service import Caller

_LOOKS_LIKE_A_CHANGE_OF_MIND = {methods.SET_LANE.path}  # If it comes again after a later one.


class Pipe:
    """One direction: in order and late, until it is closed or goes silent."""

    def __init__(self, universe, sender):
        self.is_silent = False
        self._universe, self._sender = universe, sender
        self._chunks = collections.deque()
        self._free_at = 0
        self._waiter = None

    async def send_data(self, chunk):
        if self._sender.is_alive:
            self.put(chunk)

    def put(self, chunk):
        universe = self._universe
        self._free_at = max(self._free_at, universe.time + universe.pick.randrange(50, 2000))
        universe.later(self._free_at - universe.time, lambda: self._arrive(chunk))

    def _arrive(self, chunk):
        if not self.is_silent:
            self._chunks.append(chunk)
            if self._waiter:
                resolve(self._waiter, None)

    def reset(self):
        """What is on its way is lost."""
        self._arrive(None)
        self.is_silent = True

    def aiter_bytes(self):
        return self

    def __aiter__(self):
        return self

    async def __anext__(self):
        while not self._chunks:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if self._chunks[0] is None:
            raise ConnectionResetError
        return self._chunks.popleft()


class Connection:
    headers = {link.VERSION_HEADER: link.VERSION.encode()}

    def __init__(self, client, server, service, link_id, frames):
        self.up, self.down = Pipe(client.universe, client), Pipe(client.universe, server)
        self.chunks = self.down.aiter_bytes
        self.link = ServerLink(service, server.env.clock, link_id)
        self.writing = client.create_task(self._write(frames))
        self.serving = server.create_task(self._serve(self.link))
        client.on_death.append(lambda: self.up.put(None))
        server.on_death.append(lambda: self.down.put(None))

    async def _write(self, frames):
        async for frame in frames:
            await self.up.send_data(frame)

    async def _serve(self, server_link):
        await server_link.run(self.up, self.down)
        await self.down.send_data(None)

    async def close(self):
        await self.up.send_data(None)


class Front:
    """The `Service` that links reach."""

    def __init__(self, world, process, api, is_cadence):
        self.method, self.link_closed = api.method, api.link_closed
        self._world, self._process, self._api, self._is_cadence = world, process, api, is_cadence

    async def serve(self, path, request, caller, timeout, size=0):
        world, env, name = self._world, self._process.env, path.rpartition("/")[2]
        if path == calls.ENVELOPE.path:
            name = f"peer {request.path.rpartition('/')[2]}"
        caller = Caller(knows_completed=True) if self._is_cadence else caller
        if world.strikes("lost call"):
            await asyncio.get_running_loop().create_future()
        is_of_policy = path == calls.ENVELOPE.path and b"change policy" in request.request
        if path not in _LOOKS_LIKE_A_CHANGE_OF_MIND and not is_of_policy:
            if path != calls.ENVELOPE.path and world.strikes("duplicate call"):
                again = self._again(path, copy.deepcopy(request), caller, timeout)
                self._process.create_task(again)
            if world.strikes("late call"):
                await env.sleep(world.span(MILLISECOND, 15 * SECOND))
        before = world.auditor.arriving(request)
        try:
            response = await self._api.serve(path, request, caller, timeout, size)
        except ApiError as error:
            if self._process.is_alive:
                world.note(name, type(error).__name__)
                world.expect(
                    self._is_cadence or not isinstance(error, Internal), f"{name}: {error}"
                )
            raise
        if self._process.is_alive:
            world.note(name)
            world.auditor.replying(request, response)
            world.auditor.check_freshness(before, response)
        if world.strikes("lost reply"):
            await asyncio.get_running_loop().create_future()
        if world.strikes("late reply"):
            await env.sleep(world.span(MILLISECOND, 15 * SECOND))
        return response

    async def _again(self, path, request, caller, timeout):
        await self._process.env.sleep(self._world.span(1, 20 * SECOND))
        with contextlib.suppress(ApiError):
            await self._api.serve(path, request, caller, timeout)

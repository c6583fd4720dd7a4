"""The link: one two-way gRPC stream whose frames each carry a turn's calls or replies.

A frame is a MessagePack array of calls `[id, path, timeout, request]` or of replies
`[id, ok, response or google.rpc.Status]`. An empty frame is a ping: HTTP/2 here has no keepalive,
so each side pings when it has been quiet, and closes when the other has been quiet for too long.
A call to `TOKEN` has no reply: its request is the token for the calls after it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec

from tenuto.env import SECOND, Clock, resolve
from tenuto.wire import grpc, limits, methods

VERSION = "1"
VERSION_HEADER = "tenuto-link-version"
ID_HEADER = "tenuto-link-id"
PEER_HEADER = "tenuto-peer"
TOKEN = "token"
CONTENT_TYPE = "application/grpc+msgpack"

TICK = 5 * SECOND
# Counted in ticks, not in time, so that a stall of our own event loop is not blamed on the peer.
SILENT_TICKS = 12

CALLS: methods.Codec[list[tuple[int, str, int, bytes]]] = methods.codec(
    list[tuple[int, str, int, bytes]]
)
REPLIES: methods.Codec[list[tuple[int, bool, bytes]]] = methods.codec(list[tuple[int, bool, bytes]])

_FRAME_BYTES = 4 * limits.MIB
ENTRY_BYTES = limits.MESSAGE_BYTES - limits.KIB
"""The largest request or response that fits a frame."""


class Outgoing:
    """Gathers entries until the writer is free, and keeps the link's pulse."""

    def __init__(self, clock: Clock, on_tick: Callable[[bool], None]) -> None:
        """`on_tick` learns at each tick whether the peer has been silent for too long."""
        self.unsent_bytes = 0
        self.silent_ticks = 0
        self.closed = False
        self._entries: list[tuple[Any, ...]] = []
        self._ping = False
        self._wanted: asyncio.Future[None] | None = None
        self._taken: asyncio.Future[None] | None = None
        self._clock = clock
        self._on_tick = on_tick
        self._alarm = clock.call_later(TICK, self._tick)

    def send(self, entry: tuple[Any, ...]) -> None:
        self._entries.append(entry)
        self.unsent_bytes += len(entry[-1])
        self._wake()

    async def drained(self, size: int) -> None:
        """Wait until no more than this is unsent."""
        while self.unsent_bytes > size:
            self._taken = asyncio.get_running_loop().create_future()
            await self._taken

    def close(self) -> None:
        """End the frames after those that are waiting."""
        self.closed = True
        self._alarm.cancel()
        self._wake()

    async def frames(self) -> AsyncIterator[bytes]:
        encode = msgspec.msgpack.Encoder().encode
        while True:
            if self._entries or self._ping:
                self._ping = False
                yield grpc.frame(encode(self._take()))
            elif self.closed:
                return
            else:
                self._wanted = asyncio.get_running_loop().create_future()
                await self._wanted

    def _take(self) -> list[tuple[Any, ...]]:
        entries, size = self._entries, self.unsent_bytes
        count = len(entries)
        if size > _FRAME_BYTES:
            count, size = 1, len(entries[0][-1])
            while count < len(entries) and size + len(entries[count][-1]) <= _FRAME_BYTES:
                size += len(entries[count][-1])
                count += 1
        self._entries = entries[count:]
        self.unsent_bytes -= size
        if self._taken is not None:
            resolve(self._taken, None)
            self._taken = None
        return entries[:count]

    def _wake(self) -> None:
        if self._wanted is not None:
            resolve(self._wanted, None)
            self._wanted = None

    def _tick(self) -> None:
        self._alarm = self._clock.call_later(TICK, self._tick)
        self._ping = True
        self._wake()
        self.silent_ticks += 1
        self._on_tick(self.silent_ticks > SILENT_TICKS)

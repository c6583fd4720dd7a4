"""The client's end of a link: a `Channel` that dials again whenever its connection is lost."""

import asyncio
import contextlib
import urllib.parse
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeVar

from google.rpc.status_pb2 import Status

from tenuto.env import SECOND, Env, resolve
from tenuto.wire import grpc, http2, link, methods
from tenuto.wire.address import split_address
from tenuto.wire.errors import (
    ApiError,
    DeadlineExceeded,
    Unavailable,
    Unimplemented,
    client_closed,
    from_status,
)
from tenuto.wire.methods import Method

Q = TypeVar("Q")
R = TypeVar("R")

Dial = Callable[[str, int, str, Mapping[str, str], AsyncIterator[bytes]], Awaitable[http2.Duplex]]

_DIAL_TIMEOUT = 5 * SECOND
_SLICE = 32
_TURNS_TO_SOCKET = 4  # Of the event loop: the caller, its task, the frame, the write.


class _Link:
    """One connection's calls."""

    def __init__(self, env: Env, address: str) -> None:
        self.id = env.new_id()
        self.outgoing = link.Outgoing(env.clock, self._on_tick)
        self.pending: dict[int, tuple[asyncio.Future[bytes], int]] = {}
        self.reader: asyncio.Task[None] | None = None
        self.ticks = 0
        self._address = address

    async def read(self, stream: http2.Duplex) -> None:
        deframer = grpc.Deframer()
        try:
            with contextlib.suppress(*http2.BROKEN, ApiError):
                async for chunk in stream.chunks():
                    self.outgoing.silent_ticks = 0
                    for frame in deframer.feed(chunk):
                        await self._hand_out(link.REPLIES.decode(frame, "frame"))
        finally:
            self.outgoing.close()
            for call_id in list(self.pending):
                self._fail(call_id, Unavailable(f"The connection to {self._address} was lost."))
            await stream.close()

    async def _hand_out(self, replies: list[tuple[int, bool, bytes]]) -> None:
        """In slices, so that the server works on the calls of one while we handle the next.

        Otherwise a whole batch goes back and forth as one, and the two sides take turns to idle.
        """
        for count, reply in enumerate(replies):
            if count and not count % _SLICE:
                for _ in range(_TURNS_TO_SOCKET):
                    await asyncio.sleep(0)
            self._answer(*reply)

    def _answer(self, call_id: int, ok: bool, body: bytes) -> None:
        if not ok:
            self._fail(call_id, from_status(Status.FromString(body)))
        elif call := self.pending.pop(call_id, None):
            resolve(call[0], body)

    def _fail(self, call_id: int, error: ApiError) -> None:
        call = self.pending.pop(call_id, None)
        if call and not call[0].done():
            call[0].set_exception(error)

    def _on_tick(self, silent: bool) -> None:
        # The server keeps each deadline; this sweep covers a server that has stalled.
        self.ticks += 1
        for call_id in [key for key, (_, last) in self.pending.items() if last < self.ticks]:
            self._fail(call_id, DeadlineExceeded(f"{self._address} did not answer in time."))
        if silent and self.reader:
            self.reader.cancel()


class LinkChannel:
    def __init__(self, address: str, env: Env, dial: Dial = http2.dial) -> None:
        self._host, self._port = split_address(address)
        self._address = address
        self._env = env
        self._dial = dial
        self._link: _Link | None = None
        self._dialling: asyncio.Task[_Link | ApiError] | None = None
        self._listeners: list[Callable[[str], None]] = []
        self._count = 0
        self._closed = False

    async def call(self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        body = method.request.encode(request)
        if len(body) > link.ENTRY_BYTES:
            raise grpc.too_large(len(body))
        current = self._link
        while current is None or current.outgoing.closed:
            current = await self._reconnect()
        self._count += 1
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        current.pending[self._count] = (reply, current.ticks + 1 + timeout // link.TICK)
        current.outgoing.send((self._count, method.path, timeout, body))
        return method.response.parse(await reply)

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        self._listeners.append(callback)
        return lambda: self._listeners.remove(callback)

    async def close(self) -> None:
        self._closed = True
        if self._dialling:
            await asyncio.wait([self._dialling])
        if self._link and self._link.reader:
            self._link.reader.cancel()
            await asyncio.wait([self._link.reader])

    async def _reconnect(self) -> _Link:
        if self._closed:
            raise client_closed()
        if self._dialling is None or self._dialling.done():
            self._dialling = asyncio.create_task(self._open())
        outcome = await asyncio.shield(self._dialling)
        if isinstance(outcome, ApiError):
            raise type(outcome)(str(outcome))  # A copy: every waiting caller raises it.
        return outcome

    async def _open(self) -> _Link | ApiError:
        new = _Link(self._env, self._address)
        try:
            stream = await self._handshake(new)
        except ApiError as error:
            new.outgoing.close()
            return error
        new.reader = asyncio.create_task(new.read(stream))
        lost, self._link = self._link, new
        if lost:
            for listener in self._listeners:
                listener(lost.id)
        return new

    async def _handshake(self, new: _Link) -> http2.Duplex:
        metadata = {
            "content-type": link.CONTENT_TYPE,
            "te": "trailers",
            link.VERSION_HEADER: link.VERSION,
            link.ID_HEADER: new.id,
        }
        opening = asyncio.ensure_future(
            self._dial(self._host, self._port, methods.LINK, metadata, new.outgoing.frames())
        )
        alarm = self._env.clock.call_later(_DIAL_TIMEOUT, opening.cancel)
        await asyncio.wait([opening])
        alarm.cancel()
        if opening.cancelled():
            raise Unavailable(f"Cannot reach a server at {self._address}: it does not answer.")
        try:
            stream = opening.result()
        except http2.BROKEN as error:
            raise Unavailable(
                f"Cannot reach a server at {self._address}: {error}. "
                "Start one with `tenuto server`."
            ) from None
        if link.VERSION_HEADER not in stream.headers:
            await stream.close()
            said = urllib.parse.unquote(stream.headers.get("grpc-message", b"no reason given"))
            raise Unimplemented(f"The server at {self._address} refused Tenuto's link: {said}")
        return stream

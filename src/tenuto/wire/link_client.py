"""The client's end of a link: a `Channel` that dials again whenever its connection is lost.

Given several addresses, it moves on to the next when a node goes, falls silent or is unwell.
"""

import asyncio
import contextlib
import functools
import urllib.parse
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

from google.rpc.status_pb2 import Status

from tenuto.env import SECOND, Env, resolve
from tenuto.wire import grpc, http2, link, methods
from tenuto.wire.address import TCHANNEL_OFFSET, split_address, split_addresses
from tenuto.wire.bearer import Bearer
from tenuto.wire.errors import (
    ApiError,
    DeadlineExceeded,
    Unavailable,
    Unimplemented,
    Unreachable,
    client_closed,
    from_status,
)
from tenuto.wire.methods import Method
from tenuto.wire.tls import Mismatch

Dial = Callable[[str, int, str, Mapping[str, str], AsyncIterator[bytes]], Awaitable[http2.Duplex]]

START_ONE = " Start one with `tenuto server`."

_DIAL_TIMEOUT = 5 * SECOND
_DIAL_TIMEOUT_AMONG_MANY = 2 * SECOND
_BAD_SECONDS = 3
_SLICE = 32
_TURNS_TO_SOCKET = 4  # Of the event loop: the caller, its task, the frame, the write.


class _Link:
    """One connection's calls."""

    def __init__(self, env: Env, address: str) -> None:
        self.id = env.new_id()
        self.outgoing = link.Outgoing(env.clock, self._on_tick)
        self.pending: dict[int, tuple[asyncio.Future[bytes], int]] = {}
        self.reader: asyncio.Task[None] | None = None
        self.ticks = self.chunks = self._count = 0
        self.address = address
        self.token = b""  # The last that it sent.

    def send(self, path: str, body: bytes, timeout: int) -> asyncio.Future[bytes]:
        self._count += 1
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.pending[self._count] = (reply, self.ticks + 1 + timeout // link.TICK)
        self.outgoing.send((self._count, path, timeout, body))
        return reply

    def watch(self, env: Env, bad: int = 0) -> None:
        """Hang up on a node that is silent or unwell. A busy one still sends something."""

        def judge() -> None:
            if self.outgoing.closed or self.reader is None:
                return
            is_unwell = reply.done() and (
                reply.exception() or not methods.HEALTH.response.parse(reply.result()).ok
            )
            if self.chunks > heard and not is_unwell:
                self.watch(env)
            elif bad + 1 < _BAD_SECONDS:
                self.watch(env, bad + 1)
            else:
                self.reader.cancel()

        heard, reply = self.chunks, self.send(methods.HEALTH.path, b"", SECOND)
        reply.add_done_callback(asyncio.Future.exception)
        env.clock.call_later(SECOND, judge)

    async def read(self, stream: http2.Duplex) -> None:
        deframer = grpc.Deframer()
        try:
            with contextlib.suppress(*http2.BROKEN, ApiError):
                async for chunk in stream.chunks():
                    self.outgoing.silent_ticks = 0
                    self.chunks += 1
                    for frame in deframer.feed(chunk):
                        await self._hand_out(link.REPLIES.decode(frame, "frame"))
        finally:
            self.outgoing.close()
            for call_id in list(self.pending):
                self._fail(call_id, Unavailable(f"The connection to {self.address} was lost."))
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
            self._fail(call_id, DeadlineExceeded(f"{self.address} did not answer in time."))
        if silent and self.reader:
            self.reader.cancel()


class LinkChannel:
    def __init__(
        self,
        address: str,
        env: Env,
        dial: Dial = http2.dial,
        metadata: Callable[[str], Mapping[str, str]] = lambda link_id: {},
        *,
        is_watched: bool = False,
        bearer: Bearer | None = None,
    ) -> None:
        self._addresses = deque(split_addresses(address))
        self._has_many = len(self._addresses) > 1
        self._is_watched = is_watched or self._has_many
        if self._has_many:
            env.random.shuffle(self._addresses)
        self._env = env
        self._dial = dial
        self._metadata = metadata
        self._bearer = bearer
        self._link: _Link | None = None
        self._dialling: asyncio.Task[_Link | ApiError] | None = None
        self._listeners: list[Callable[[str], None]] = []
        self._closed = False

    async def call[Q, R](self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        body = method.request.encode(request)
        if len(body) > link.ENTRY_BYTES:
            raise grpc.too_large(len(body))
        if self._bearer is not None and not self._closed:
            send = functools.partial(self._send_with, method.path, body, timeout)
            return method.response.parse(await self._bearer.bear(send))
        current = self._link
        if current is None or current.outgoing.closed:
            current = await self.connect()
        return method.response.parse(await current.send(method.path, body, timeout))

    async def _send_with(self, path: str, body: bytes, timeout: int, token: bytes) -> bytes:
        current = await self.connect()
        if current.token is not token:
            current.token = token
            current.outgoing.send((0, link.TOKEN, 0, token))
        return await current.send(path, body, timeout)

    def twin(self) -> LinkChannel:
        """Another link to the same server, for another thread, with this one's latest token."""
        ours, env = self._bearer, Env()
        bearer = Bearer(lambda: ours.token.decode(), env) if ours else None
        return LinkChannel(",".join(self._addresses), env, self._dial, bearer=bearer)

    async def connect(self) -> _Link:
        """A call that is made straight after this is sure to be sent."""
        current = self._link
        while current is None or current.outgoing.closed:
            current = await self._reconnect()
        return current

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        self._listeners.append(callback)
        return lambda: self._listeners.remove(callback)

    @property
    def address(self) -> str:
        """The one that it last dialled."""
        return self._addresses[0]

    @property
    def addresses(self) -> list[str]:
        return list(self._addresses)

    def keep_to(self, addresses: Sequence[str]) -> None:
        self._addresses = deque(addresses)

    def hang_up(self) -> None:
        """Fail the calls that are open. The next one dials again."""
        if self._link and self._link.reader and not self._link.outgoing.closed:
            self._link.reader.cancel()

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
        for _ in range(len(self._addresses)):
            self._addresses.rotate()
            new = _Link(self._env, self._addresses[0])
            try:
                stream = await self._handshake(new)
                break
            except ApiError as error:
                new.outgoing.close()
                failure = error
        else:
            return failure
        new.reader = asyncio.create_task(new.read(stream))
        if self._is_watched:
            new.watch(self._env)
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
            **self._metadata(new.id),
        }
        opening = asyncio.ensure_future(
            self._dial(*split_address(new.address), methods.LINK, metadata, new.outgoing.frames())
        )
        patience = _DIAL_TIMEOUT_AMONG_MANY if self._has_many else _DIAL_TIMEOUT
        alarm = self._env.clock.call_later(patience, opening.cancel)
        await asyncio.wait([opening])
        alarm.cancel()
        if opening.cancelled():
            raise Unreachable(f"Cannot reach a server at {new.address}: it does not answer.")
        try:
            stream = opening.result()
        except http2.FOREIGN:
            raise Unreachable(
                f"Cannot reach a server at {new.address}: what answers there is not gRPC. "
                f"If that port is TChannel's, use the one {TCHANNEL_OFFSET} below it."
            ) from None
        except Mismatch as error:
            raise Unreachable(f"Cannot reach a server at {new.address}: {error}.") from None
        except http2.BROKEN as error:
            raise Unreachable(
                f"Cannot reach a server at {new.address}: {error}.{START_ONE}"
            ) from None
        if link.VERSION_HEADER not in stream.headers:
            await stream.close()
            said = urllib.parse.unquote(stream.headers.get("grpc-message", b"no reason given"))
            raise Unimplemented(f"The server at {new.address} refused Tenuto's link: {said}")
        return stream

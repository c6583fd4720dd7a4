"""Serves a `Service` to Thrift clients over TChannel.

A call that is wrong gets an error. A frame that is wrong ends its connection, and no other.
"""

import asyncio
import contextlib
import functools
import logging
import platform
from dataclasses import dataclass
from typing import cast

from tenuto.env import MILLISECOND, SECOND, Alarm, Clock
from tenuto.wire import grpc, limits, unary
from tenuto.wire.errors import ApiError, BadRequest, Code, busy
from tenuto.wire.service import Caller, Service
from tenuto.wire.shares import Shares
from tenuto.wire.tchannel import frames
from tenuto.wire.tchannel.frames import Fault, Malformed, Request, Type
from tenuto.wire.tchannel.outflow import Outflow
from tenuto.wire.tls import ServerTls

log = logging.getLogger(__name__)

_HANDSHAKE = 10 * SECOND
_FRAGMENT_COST = 64  # Bytes that a fragment takes beyond its own, so that tiny ones count too.
_THRIFT = frames.pairs({"as": "thrift"}, 1)
_NO_HEADERS = frames.pairs({}, 2)
# For an error that its call has no exception for. Clients retry all but the default.
_FAULTS = {
    Code.DEADLINE_EXCEEDED: Fault.TIMEOUT,
    Code.RESOURCE_EXHAUSTED: Fault.BUSY,
    Code.UNAVAILABLE: Fault.DECLINED,
    Code.INTERNAL: Fault.UNEXPECTED,
}


class TChannelServer:
    def __init__(self, service: Service, clock: Clock) -> None:
        self.service, self.clock = service, clock
        self.unread = Shares(limits.UNREAD_UNARY_BYTES)
        self.arriving = Shares(limits.ARRIVING_BYTES)
        self.connections: set[_Connection] = set()
        self.tasks: set[asyncio.Task[None]] = set()
        self._listener: asyncio.Server | None = None

    async def listen(self, host: str, port: int, tls: ServerTls | None = None) -> int:
        connection = functools.partial(_Connection, self)
        loop, context = asyncio.get_running_loop(), tls.context() if tls else None
        self._listener = await loop.create_server(connection, host, port, backlog=1024, ssl=context)
        return int(self._listener.sockets[0].getsockname()[1])

    async def close(self) -> None:
        """Answer the calls that are open, and take no more."""
        if self._listener:
            self._listener.close()
        endings = [connection.finish() for connection in list(self.connections)]
        if endings or self.tasks:
            await asyncio.wait([*endings, *self.tasks], timeout=unary.GRACE_SECONDS)
        for connection in list(self.connections):
            connection.socket.abort()
        for task in self.tasks:
            task.cancel()


@dataclass(slots=True)
class _Open:
    """A call, from its first frame to its answer."""

    request: Request
    expiry: Alarm | None = None
    """Only while it can be given up: as it arrives, or if it is a call that parks."""

    task: asyncio.Task[None] | None = None
    is_begun: bool = False
    held: int = 0


class _Connection(asyncio.Protocol):
    def __init__(self, server: TChannelServer) -> None:
        self._server, self._clock = server, server.clock
        self._deframer = frames.Deframer()
        self._calls: dict[int, _Open] = {}
        self._is_greeted = self._is_finishing = self._has_failed = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)
        self._out = Outflow(self.socket, self._server.unread, self._clock, self._close_if_done)
        self._patience = self._clock.call_later(_HANDSHAKE, self.socket.abort)
        self._server.connections.add(self)

    def connection_lost(self, _: Exception | None) -> None:
        self._server.connections.discard(self)
        self._abandon()
        self._ended.set_result(None)

    def pause_writing(self) -> None:
        self._out.pause()

    def resume_writing(self) -> None:
        self._out.resume()

    def data_received(self, data: bytes) -> None:
        if self._has_failed:
            return
        try:
            for kind, id, body in self._deframer.feed(data):
                self._receive(kind, id, body)
        except Malformed as error:
            self._fail(str(error))

    def finish(self) -> asyncio.Future[None]:
        self._is_finishing = True
        self._close_if_done()
        return self._ended

    def _receive(self, kind: int, id: int, body: bytes) -> None:
        if (kind == Type.INIT) == self._is_greeted:
            raise Malformed("A connection begins with an init frame, and has only one.")
        match kind:
            case Type.CALL:
                self._begin(id, Request(body), len(body))
            case Type.CALL_MORE if call := self._calls.get(id):  # Or it has been given up.
                if call.task:
                    raise Malformed("A call goes on after its last frame.")
                call.request.add(body)
                self._grow(id, call, len(body))
            case Type.CANCEL:
                self._give_up(id, Fault.CANCELLED, "The call was cancelled.")
            case Type.PING:
                self._send(frames.frame(Type.PONG, id))
            case Type.INIT:
                self._greet(id, body)
            case Type.ERROR if id == frames.NO_ID:
                self.socket.close()

    def _greet(self, id: int, body: bytes) -> None:
        frames.check_init(body)
        self._is_greeted = True
        self._patience.cancel()
        about = {
            "host_port": "0.0.0.0:0",  # Clients then keep to the address that they dialled.
            "process_name": "tenuto",
            "tchannel_language": "python",
            "tchannel_language_version": platform.python_version(),
            "tchannel_version": f"{frames.VERSION}.0.0",
        }
        body = frames.VERSION.to_bytes(2) + frames.pairs(about, 2)
        self._send(frames.frame(Type.INIT_REPLY, id, body))

    def _begin(self, id: int, request: Request, size: int) -> None:
        if id in self._calls or id == frames.NO_ID:
            raise Malformed(f"The id {id} is not free for a call.")
        if len(self._calls) >= limits.OPEN_CALLS:
            self._refuse(id, request, busy("many open calls on this connection"))
            return
        self._calls[id] = call = _Open(request)
        if not request.is_whole:
            self._expire(id, call)
        self._grow(id, call, size)

    def _grow(self, id: int, call: _Open, size: int) -> None:
        request = call.request
        if request.size > limits.MESSAGE_BYTES:
            text = str(grpc.too_large(request.size))
            self._give_up(id, Fault.BAD_REQUEST, text)
            raise Malformed(text)
        if request.is_whole:
            self._release(call)
            call.task = asyncio.create_task(self._serve(id, call))
            self._server.tasks.add(call.task)
            call.task.add_done_callback(self._server.tasks.discard)
        elif self._server.arriving.take(self, size + _FRAGMENT_COST):
            call.held += size + _FRAGMENT_COST
        else:
            self._give_up(id, Fault.BUSY, str(busy("many bytes of unfinished calls")))

    async def _serve(self, id: int, call: _Open) -> None:
        try:
            if self._calls.get(id) is call:  # Or it has just been given up.
                call.is_begun = True
                await self._answer(id, call)
        except ApiError as error:
            self._refuse(id, call.request, error)
        except Exception:
            log.exception("A call over TChannel failed")
            self._refuse(id, call.request, ApiError("The server failed. See its log."))
        finally:
            if self._calls.get(id) is call:
                self._release(self._calls.pop(id))
                self._close_if_done()

    async def _answer(self, id: int, call: _Open) -> None:
        from tenuto.wire.thrift import calls  # A server with no such client never loads Thrift.

        request, service = call.request, self._server.service
        name, headers, data = request.arguments()
        if request.scheme != b"thrift":
            raise BadRequest("This server takes only calls whose `as` header is thrift.")
        thrift = calls.named(name.decode(errors="replace"))
        try:
            message, size, caller = thrift.request(data), len(data), _caller(headers)
            del data
            if service.parks(thrift.path):  # No task must go to a poll whose caller has left.
                self._expire(id, call)
            timeout = request.ttl * MILLISECOND
            if not self._reply(
                id,
                request,
                thrift.success(await service.serve(thrift.path, message, caller, timeout, size)),
            ):
                raise unary.too_much_unread()
        except ApiError as error:
            failure = thrift.failure(error)
            if failure is None or not self._reply(id, request, failure, is_failure=True):
                raise

    def _reply(self, id: int, request: Request, result: bytes, is_failure: bool = False) -> bool:
        head = bytes([is_failure]) + request.tracing + _THRIFT
        reply = frames.fragments(Type.REPLY, id, head, request.checksum, (b"", _NO_HEADERS, result))
        return self._has_failed or self._out.send(reply, len(result))

    def _refuse(self, id: int, request: Request, error: ApiError) -> None:
        fault = _FAULTS.get(error.code, Fault.BAD_REQUEST)
        self._send(frames.error(id, fault, str(error), request.tracing))

    def _send(self, frame: bytes) -> None:
        if not self._has_failed:
            self._out.send(iter([frame]))

    def _expire(self, id: int, call: _Open) -> None:
        """Go and Java do not say that they have stopped waiting."""
        late = functools.partial(self._give_up, id, Fault.TIMEOUT, "The call's deadline passed.")
        call.expiry = self._clock.call_later(call.request.ttl * MILLISECOND, late)

    def _give_up(self, id: int, fault: Fault, why: str) -> None:
        """A call that is being served and does not park runs to its end, as it does over gRPC."""
        call = self._calls.get(id)
        if call is None or (call.is_begun and not call.expiry):
            return
        self._drop(self._calls.pop(id))
        self._send(frames.error(id, fault, why, call.request.tracing))
        self._close_if_done()

    def _drop(self, call: _Open) -> None:
        if call.task and call.expiry:
            call.task.cancel()
        self._release(call)

    def _release(self, call: _Open) -> None:
        if call.expiry:
            call.expiry.cancel()
        if call.held:
            self._server.arriving.give_back(self, call.held)
        call.expiry, call.held = None, 0

    def _abandon(self) -> None:
        self._patience.cancel()
        self._out.drop()
        while self._calls:
            self._drop(self._calls.popitem()[1])

    def _fail(self, why: str) -> None:
        """Closing with input unread would reset the connection, and lose the reason."""
        self._has_failed = True
        self._abandon()
        if not self.socket.is_closing():
            self.socket.write(frames.error(frames.NO_ID, Fault.FATAL, why))
            with contextlib.suppress(OSError, NotImplementedError):  # TLS has no half close.
                self.socket.write_eof()
        self._patience = self._clock.call_later(unary.GRACE_SECONDS * SECOND, self.socket.abort)

    def _close_if_done(self) -> None:
        if self._is_finishing and not self._calls and not self._out:
            self.socket.close()


def _caller(data: bytes) -> Caller:
    if len(data) > limits.HEADER_BYTES:
        raise BadRequest(f"The call's headers are above the limit of {limits.HEADER_BYTES} bytes.")
    try:
        pairs = frames.Cursor(data).pairs(2) if data else []
    except Malformed:
        raise BadRequest("The call's headers are cut short.") from None
    headers = {key.lower(): value for key, value in pairs}
    return unary.caller(lambda name: headers.get(name.encode()))

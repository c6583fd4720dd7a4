"""Serves a `Service` on one port: unary gRPC for Cadence's clients, and the link for ours."""

import asyncio
import contextlib
from collections.abc import Awaitable, Hashable
from typing import Any

from tenuto.env import MINUTE, Clock
from tenuto.wire import grpc, http2, limits, link, methods, unary
from tenuto.wire.errors import ApiError, BadRequest, Unimplemented
from tenuto.wire.link_server import ServerLink
from tenuto.wire.service import Service
from tenuto.wire.shares import Shares
from tenuto.wire.tls import ServerTls

_NO_DEADLINE = 2 * MINUTE  # Longer than any call is held.

_CONTENT_TYPE = {"content-type": "application/grpc"}
_HEADERS = http2.headers(_CONTENT_TYPE)
_OK = http2.headers({"grpc-status": "0"})


class GrpcServer:
    def __init__(self, service: Service, clock: Clock) -> None:
        self._service = service
        self._clock = clock
        self._links: set[ServerLink] = set()
        self._unread = Shares(limits.UNREAD_UNARY_BYTES)
        self._listener = http2.Listener(self._handle)

    async def listen(self, host: str, port: int, tls: ServerTls | None = None) -> int:
        return await self._listener.listen(host, port, tls)

    async def close(self) -> None:
        """Answer the calls that are open, and take no more."""
        for open_link in self._links:
            open_link.finish()
        await self._listener.close(unary.GRACE_SECONDS)

    async def _handle(self, request: http2.Request, connection: Hashable) -> None:
        content_type = request.headers.get("content-type", b"")
        with contextlib.suppress(*http2.BROKEN):
            if request.method != "POST" or not content_type.startswith(b"application/grpc"):
                await request.respond(415, body=b"This port serves gRPC.\n")
                return
            try:
                is_link = request.path == methods.LINK
                await (self._link(request) if is_link else self._unary(request, connection))
            except ApiError as error:
                await request.respond(200, headers=_CONTENT_TYPE | grpc.error_trailers(error))

    async def _unary(self, request: http2.Request, connection: Hashable) -> None:
        path, header = request.path or "", request.headers.get
        method = self._service.method(path)
        deadline = header("grpc-timeout")
        timeout = _NO_DEADLINE if deadline is None else grpc.parse_timeout(deadline)
        data = await _only_message(request)
        message, size = method.request.decode(data, "request"), len(data)
        del data
        caller, unread = unary.caller(header), 0

        async def answer() -> bytes:
            """One step from response to charge, so that a crowd of them is never in memory."""
            nonlocal unread
            reply = method.response.encode(
                await self._service.serve(path, message, caller, timeout, size)
            )
            if len(reply) >= unary.SMALL_REPLY:
                if not self._unread.take(connection, len(reply)):
                    del reply  # The error keeps this frame.
                    raise unary.too_much_unread()
                unread = len(reply)
            return grpc.frame(reply)

        try:
            body = await (
                _while_wanted(answer(), request) if self._service.parks(path) else answer()
            )
            async with (
                asyncio.timeout(unary.UNREAD_SECONDS) if unread else contextlib.nullcontext()
            ):
                await request.respond(200, headers=_HEADERS, body=body, trailers=_OK)
        finally:
            if unread:
                self._unread.give_back(connection, unread)

    async def _link(self, request: http2.Request) -> None:
        version = request.headers.get(link.VERSION_HEADER, b"").decode("latin-1")
        if version != link.VERSION:
            raise Unimplemented(
                f"This server speaks link version {link.VERSION}, not {version!r}. "
                "Upgrade the older of the server and the SDK."
            )
        link_id = request.headers.get(link.ID_HEADER, b"").decode("latin-1")
        if not 0 < len(link_id) <= 64:
            raise BadRequest(f"A link needs a {link.ID_HEADER} of 1 to 64 characters.")
        service = self._service
        if (credential := request.headers.get(link.PEER_HEADER)) is not None:
            service = service.for_peer(credential.decode("latin-1"), link_id)
        sender = await request.send_response(
            200, headers={"content-type": link.CONTENT_TYPE, link.VERSION_HEADER: link.VERSION}
        )
        server_link = ServerLink(service, self._clock, link_id)
        self._links.add(server_link)
        try:
            await server_link.run(request, sender)
        except ApiError as error:
            await sender.send_trailers(grpc.error_trailers(error))
        else:
            await sender.send_trailers(_OK)
        finally:
            self._links.remove(server_link)


async def _only_message(request: http2.Request) -> bytes:
    deframer = grpc.Deframer(request.headers.get("grpc-encoding"))
    only = None
    async for chunk in request.aiter_bytes():
        for message in deframer.feed(chunk):
            if only is not None:
                raise BadRequest("This call takes one message, but more were sent.")
            only = message
    if only is None or deframer.partial:
        raise BadRequest("The request ended before its message did.")
    return only


async def _while_wanted(call: Awaitable[Any], request: http2.Request) -> Any:
    """Await a call, but cancel it when its caller leaves, so that no task goes to a dead poll."""
    serving = asyncio.ensure_future(call)

    async def watch() -> None:
        with contextlib.suppress(*http2.BROKEN):
            await request.reset_received()
        serving.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await serving
    except asyncio.CancelledError:
        if watcher.done():
            raise ConnectionResetError from None
        raise
    finally:
        watcher.cancel()

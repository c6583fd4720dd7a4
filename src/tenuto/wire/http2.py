"""HTTP/2 connections. Only this module knows that they come from httpunk."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Mapping
from typing import Any, Protocol, Self, cast

import httpunk
from httpunk.asyncio import H2ClientProtocol, H2ServerProtocol, ServerConnections
from httpunk.h2.server import SendStream, ServerRequest

from tenuto.wire.limits import HEADER_BYTES, MIB, OPEN_CALLS
from tenuto.wire.tls import ClientTls, ServerTls, Tls, mismatch

Request = ServerRequest
Sender = SendStream
headers: Callable[..., httpunk.HeaderMap] = httpunk.HeaderMap

BROKEN = (httpunk.HTTPunkError, OSError)
"""What reading or writing raises once the peer has gone."""

FOREIGN = httpunk.H2ProtocolError
"""One of those, from a peer that does not speak HTTP/2."""

# Every parked poll is an open stream, and a worker that stops resets all of its own at once.
_STREAMS = OPEN_CALLS
# A stream that is not being read must leave the connection room for its neighbours.
_STREAM_WINDOW = 4 * MIB
_CONNECTION_WINDOW = 64 * MIB
# Small DATA frames that wait to be read are charged to this, and exhausting it ends the connection.
_FRAME_BUDGET = 256 * MIB
_FRAME_BYTES = 256 * 1024
# A client that is not reading never answers the end of TLS, and would hold up a stop for 30 s.
_FAREWELL_SECONDS = 1


def _keeps_writing(transport: Any) -> bool:
    """After the peer's EOF. TLS cannot, and asyncio would log that for each connection."""
    return bool(transport.can_write_eof())


class Listener:
    def __init__(self, handle: Callable[[Request, Hashable], Awaitable[None]]) -> None:
        """`handle` also gets something that stands for the request's connection."""

        class Connection(H2ServerProtocol):
            async def _make_server(self) -> httpunk.H2Server:
                return httpunk.H2Server(
                    self,
                    backend=httpunk.Backend.asyncio,
                    max_concurrent_streams=_STREAMS,
                    max_pending_accept_reset_streams=_STREAMS,
                    max_local_error_reset_streams=_STREAMS,
                    initial_window_size=_STREAM_WINDOW,
                    initial_connection_window_size=_CONNECTION_WINDOW,
                    data_frame_budget=_FRAME_BUDGET,
                    max_frame_size=_FRAME_BYTES,
                    max_header_list_size=HEADER_BYTES,
                    auto_date_header=False,
                )

            def eof_received(self) -> bool:
                return super().eof_received() and _keeps_writing(self._transport)  # type: ignore[no-untyped-call]

            def handle(self, request: Any) -> Any:
                return handle(request, self)

        self._connections = ServerConnections()
        self._factory = self._connections.track(Connection)

    async def listen(self, host: str, port: int, tls: ServerTls | None = None) -> int:
        """Start to accept connections, and return the port."""
        loop = asyncio.get_running_loop()
        context = tls.context("h2") if tls else None
        self._server = await loop.create_server(
            self._factory,
            host,
            port,
            backlog=1024,
            ssl=context,
            ssl_shutdown_timeout=_FAREWELL_SECONDS if tls else None,
        )
        return int(self._server.sockets[0].getsockname()[1])

    async def close(self, grace_seconds: float) -> None:
        """Let open streams finish for a while, then drop them."""
        self._server.close()
        await self._connections.shutdown(timeout=grace_seconds)


class Duplex(Protocol):
    """The client's end of one stream."""

    headers: Mapping[str, bytes]

    def chunks(self) -> AsyncIterator[bytes]: ...

    async def close(self) -> None: ...


class _ClientConnection(H2ClientProtocol):
    @property
    def socket(self) -> asyncio.Transport:
        return cast(asyncio.Transport, self._transport)

    def eof_received(self) -> bool:
        return super().eof_received() and _keeps_writing(self._transport)  # type: ignore[no-untyped-call]

    def _make_client(self) -> httpunk.H2Connection:
        return httpunk.H2Connection(
            self,
            authority=self._authority,
            scheme=self._scheme or "http",
            backend=httpunk.Backend.asyncio,
            initial_window_size=_STREAM_WINDOW,
            data_frame_budget=_FRAME_BUDGET,
        )


class _Stream:
    def __init__(self, connection: _ClientConnection, response: httpunk.Response) -> None:
        self.headers: Mapping[str, bytes] = dict(response.headers.items())
        self.chunks = response.aiter_bytes
        self._connection = connection

    async def close(self) -> None:
        await _drop(self._connection)


async def _drop(connection: _ClientConnection) -> None:
    connection.socket.abort()  # An orderly close would wait on a peer that has stopped reading.
    with contextlib.suppress(*BROKEN):
        await connection.aclose()


@contextlib.contextmanager
def _explaining(tls: ClientTls | None, *, is_connected: bool) -> Iterator[None]:
    try:
        yield
    except FOREIGN:
        raise
    except BROKEN as error:
        raise mismatch(error, tls, is_connected=is_connected) or error from None


async def _connect(host: str, port: int, tls: ClientTls | None) -> _ClientConnection:
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with _explaining(tls, is_connected=False):
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _ClientConnection(authority=authority, scheme="https" if tls else "http"),
            host,
            port,
            ssl=tls.context() if tls else None,
            server_hostname=(tls.files.server_name or host) if tls else None,
        )
    return connection


class Client:
    """A connection for many requests at once."""

    def __init__(self, connection: _ClientConnection, tls: ClientTls | None) -> None:
        self._connection, self._tls, self._has_answered = connection, tls, False

    @classmethod
    async def connect(cls, host: str, port: int, tls: ClientTls | None) -> Self:
        return cls(await _connect(host, port, tls), tls)

    async def post(
        self, path: str, metadata: Mapping[str, str], body: bytes, read: Callable[[bytes], None]
    ) -> dict[str, bytes]:
        """Give `read` the reply's body as it comes, and return its headers and trailers."""
        with (
            contextlib.nullcontext()
            if self._has_answered
            else _explaining(self._tls, is_connected=True)
        ):
            client = await self._connection.ready()
            response = await client.request("POST", path, headers=metadata, body=body)
        self._has_answered = True
        async with response:
            async for chunk in response.aiter_bytes():
                read(chunk)
        trailers = response.trailers
        return dict(response.headers.items()) | (dict(trailers.items()) if trailers else {})

    async def close(self) -> None:
        await _drop(self._connection)


async def dial(
    host: str,
    port: int,
    path: str,
    metadata: Mapping[str, str],
    body: AsyncIterator[bytes],
    tls: ClientTls | None = None,
) -> Duplex:
    """Open a connection with one stream on it, and wait for the response's headers."""
    connection = await _connect(host, port, tls)
    try:
        with _explaining(tls, is_connected=True):
            client = await connection.ready()
            response = await client.request("POST", path, headers=metadata, body=body)
    except BaseException:
        await _drop(connection)
        raise
    return _Stream(connection, response)


def dialer(tls: Tls | None) -> Callable[..., Awaitable[Duplex]]:
    """Raises `BadCredentials`."""
    return functools.partial(dial, tls=ClientTls(tls)) if tls else dial

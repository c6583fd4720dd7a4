"""A `Channel` of plain unary gRPC, which Cadence's own server takes too."""

import asyncio
import functools
from collections.abc import Callable

from tenuto.env import MILLISECOND, SECOND
from tenuto.wire import claims, grpc, http2
from tenuto.wire.address import split_address
from tenuto.wire.bearer import Bearer
from tenuto.wire.errors import AccessDenied, DeadlineExceeded, Internal, Unavailable, Unreachable
from tenuto.wire.methods import Method
from tenuto.wire.tls import ClientTls, Mismatch, Tls

# Cadence refuses a call without the `rpc-` headers. One that names no client gets plain histories.
_METADATA = {
    "content-type": "application/grpc",
    "te": "trailers",
    "rpc-service": "cadence-frontend",
    "rpc-caller": "tenuto",
    "rpc-encoding": "proto",
}
_LONGEST_MILLIS = 10**8 - 1


class GrpcChannel:
    def __init__(self, address: str, tls: Tls | None = None, bearer: Bearer | None = None) -> None:
        self._tls, self._bearer = ClientTls(tls) if tls else None, bearer
        self._address = address
        self._where = split_address(address)
        self._client: http2.Client | None = None
        self._connecting = asyncio.Lock()

    async def call[Q, R](self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        if self._bearer is None:
            return await self._send(method, request, timeout, b"")
        return await self._bearer.bear(functools.partial(self._send, method, request, timeout))

    async def _send[Q, R](self, method: Method[Q, R], request: Q, timeout: int, token: bytes) -> R:
        millis = min(timeout // MILLISECOND, _LONGEST_MILLIS)
        metadata = _METADATA | {"grpc-timeout": f"{millis}m"}
        if token:
            metadata[claims.HEADER] = token.decode()
        body, deframer = grpc.frame(method.request.encode(request)), grpc.Deframer()
        replies: list[bytes] = []
        client, deadline = None, asyncio.timeout(timeout / SECOND)
        try:
            async with deadline:
                client = await self._connected()
                trailers = await client.post(
                    method.path, metadata, body, lambda data: replies.extend(deframer.feed(data))
                )
        except http2.BROKEN as error:  # A timeout is one too: the connection may be dead.
            if client is not None and client is self._client:
                await self.close()
            if deadline.expired():
                raise DeadlineExceeded(f"{self._address} did not answer in time.") from None
            if client is None or isinstance(error, Mismatch):
                raise Unreachable(f"Cannot reach a server at {self._address}: {error}.") from None
            raise Unavailable(f"The connection to {self._address} failed: {error}.") from None
        if refusal := grpc.error_in(trailers):
            if isinstance(refusal, AccessDenied):
                raise AccessDenied(f"{refusal} That is the answer of {self._address}.")
            raise refusal
        if len(replies) != 1:
            raise Internal(f"{self._address} answered with {len(replies)} messages.")
        return method.response.decode(replies[0], "reply")

    async def _connected(self) -> http2.Client:
        async with self._connecting:
            self._client = self._client or await http2.Client.connect(*self._where, self._tls)
            return self._client

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        return lambda: None  # No call outlives its connection.

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()

"""gRPC's conventions on top of HTTP/2: message framing, deadlines and status trailers."""

import base64
import binascii
import contextlib
import re
import urllib.parse
import zlib
from collections.abc import Iterator, Mapping

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from tenuto.env import MILLISECOND, MINUTE, SECOND
from tenuto.wire import limits
from tenuto.wire.errors import ApiError, BadRequest, TooLarge, Unimplemented, from_status

_PREFIX = 5
_TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")
_NANOS = {
    b"H": 60 * MINUTE * 1000,
    b"M": MINUTE * 1000,
    b"S": SECOND * 1000,
    b"m": MILLISECOND * 1000,
    b"u": 1000,
    b"n": 1,
}
_PRINTABLE = "".join(chr(c) for c in range(0x20, 0x7F) if chr(c) != "%")


def frame(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4, "big") + message


class Deframer:
    """Cuts a stream into messages. It refuses an oversized one from its prefix alone."""

    __slots__ = ("_encoding", "_pending")

    def __init__(self, encoding: bytes | None = None) -> None:
        self._pending = bytearray()
        self._encoding = encoding

    @property
    def partial(self) -> bool:
        return bool(self._pending)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        pending = self._pending
        pending += chunk
        while len(pending) >= _PREFIX:
            size = int.from_bytes(pending[1:_PREFIX], "big")
            if size > limits.MESSAGE_BYTES:
                raise too_large(size)
            if len(pending) < _PREFIX + size:
                return
            compressed = pending[0]
            message = bytes(memoryview(pending)[_PREFIX : _PREFIX + size])
            del pending[: _PREFIX + size]
            yield self._inflate(message) if compressed else message

    def _inflate(self, message: bytes) -> bytes:
        if self._encoding in (None, b"identity"):
            raise BadRequest("The message is marked as compressed, but grpc-encoding is not set.")
        if self._encoding != b"gzip":
            raise Unimplemented("Only gzip compression is supported.")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            plain = inflater.decompress(message, limits.MESSAGE_BYTES + 1)
        except zlib.error as error:
            raise BadRequest(f"The message is not gzip: {error}") from None
        if len(plain) > limits.MESSAGE_BYTES:
            raise too_large(len(plain))
        if not inflater.eof:
            raise BadRequest("The compressed message is cut short.")
        if inflater.unused_data:
            raise BadRequest("The compressed message has bytes after its gzip stream.")
        return plain


def too_large(size: int) -> TooLarge:
    return TooLarge(f"A message of {size} bytes is above the limit of {limits.MESSAGE_BYTES}.")


def parse_timeout(header: bytes) -> int:
    match = _TIMEOUT.fullmatch(header)
    if not match:
        raise BadRequest(f"The grpc-timeout {header!r} is malformed.")
    return int(match[1]) * _NANOS[match[2]] // 1000


def error_in(trailers: Mapping[str, bytes]) -> ApiError | None:
    """What `error_trailers` wrote, or any other gRPC server."""
    code = trailers.get("grpc-status", b"")
    if code == b"0":
        return None
    if not code.isdigit() or len(code) > 2:
        return Unimplemented("The reply is not gRPC.")
    message = urllib.parse.unquote(trailers.get("grpc-message", b""))
    status = Status(code=int(code), message=message)
    if details := trailers.get("grpc-status-details-bin"):
        with contextlib.suppress(binascii.Error, DecodeError):
            status = Status.FromString(base64.b64decode(details + b"=="))
    return from_status(status)


def error_trailers(error: ApiError) -> dict[str, str]:
    status = error.status()
    # Clients refuse trailers above 8 KiB, and escaping can triple a message's bytes.
    status.message = status.message.encode()[:1200].decode(errors="ignore").strip()
    trailers = {
        "grpc-status": str(status.code),
        "grpc-message": urllib.parse.quote(status.message, safe=_PRINTABLE),
    }
    if status.details:
        encoded = base64.b64encode(status.SerializeToString()).decode()
        trailers["grpc-status-details-bin"] = encoded.rstrip("=")
    return trailers

"""TChannel's frames, without I/O. Bytes that break the protocol raise `Malformed`."""

import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum

VERSION = 2
NO_ID = 0xFFFF_FFFF
NO_TRACING = bytes(25)

_HEADER = struct.Struct(">HBxI8x")
_ROOM = 0xFFFF - _HEADER.size
_MORE, _STREAMING = 1, 2
_CONTINUED = 0x10  # In the type of a frame that is not its message's first.
_TRANSPORT_HEADERS = 128
_KEY_BYTES = 16
_ARGUMENTS = 3


class Type(IntEnum):
    INIT = 0x01
    INIT_REPLY = 0x02
    CALL = 0x03
    REPLY = 0x04
    CALL_MORE = 0x13
    REPLY_MORE = 0x14
    CANCEL = 0xC0
    CLAIM = 0xC1
    PING = 0xD0
    PONG = 0xD1
    ERROR = 0xFF


class Fault(IntEnum):
    TIMEOUT = 0x01
    CANCELLED = 0x02
    BUSY = 0x03
    DECLINED = 0x04
    UNEXPECTED = 0x05
    BAD_REQUEST = 0x06
    FATAL = 0xFF


class Checksum(IntEnum):
    NONE = 0
    CRC32 = 1
    FARMHASH = 2
    CRC32C = 3


class Malformed(ValueError):
    """The peer does not keep to the protocol, so nothing more that it sends can be trusted."""


def _crc32c(data: bytes, seed: int) -> int:
    import google_crc32c  # Go and Java do not use it.

    return int(google_crc32c.extend(seed, data))


# Checking is optional, and TChannel's own Go library has no FarmHash either.
_SUMS: dict[int, Callable[[bytes, int], int]] = {
    Checksum.CRC32: zlib.crc32,
    Checksum.CRC32C: _crc32c,
}
_TYPES = frozenset(Type)


class Deframer:
    """Cuts a stream into frames. It refuses another protocol from its first bytes."""

    __slots__ = ("_pending",)

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, chunk: bytes) -> Iterator[tuple[int, int, bytes]]:
        """Each frame's type, id and body."""
        data, start = self._pending + chunk, 0
        while len(data) - start >= _HEADER.size:
            size, kind, id = _HEADER.unpack_from(data, start)
            if kind not in _TYPES:
                raise Malformed(f"There is no frame of type {kind}. This port serves TChannel.")
            if size < _HEADER.size:
                raise Malformed(f"A frame of {size} bytes is shorter than its header.")
            if start + size > len(data):
                break
            yield kind, id, data[start + _HEADER.size : start + size]
            start += size
        self._pending = data[start:]


class Cursor:
    """Reads the fields of a body in turn."""

    __slots__ = ("_at", "_data")

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        start = self._at
        self._at = end = start + size
        if end > len(self._data):
            raise Malformed("A field is longer than what holds it.")
        return self._data[start:end]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def sized(self, width: int) -> bytes:
        start = self._at + width
        size = int.from_bytes(self._data[self._at : start])
        self._at = start
        return self.take(size)

    def pairs(self, width: int) -> list[tuple[bytes, bytes]]:
        return [(self.sized(width), self.sized(width)) for _ in range(self.number(width))]


class Message:
    """The three arguments of a call or a reply, gathered from its frames."""

    __slots__ = ("_parts", "_sum", "checksum", "is_whole", "size")

    def __init__(self, flags: int, body: Cursor) -> None:
        self._parts: list[list[bytes]] = [[]]
        self._sum = self.size = 0
        self.checksum = body.number(1)
        if self.checksum > Checksum.CRC32C:
            raise Malformed(f"There is no checksum of type {self.checksum}.")
        self._add(flags, body)

    def add(self, frame: bytes) -> None:
        body = Cursor(frame)
        flags, checksum = body.take(2)
        if flags & _STREAMING or checksum != self.checksum:
            raise Malformed("A fragment does not go with those before it.")
        self._add(flags, body)

    def arguments(self) -> list[bytes]:
        """Once, since the fragments are let go."""
        parts, self._parts = self._parts, []
        return [b"".join(each) for each in parts]

    def _add(self, flags: int, body: Cursor) -> None:
        stated = body.number(4) if self.checksum else 0
        parts, add_up = self._parts, _SUMS.get(self.checksum)
        while body:
            if chunk := body.sized(2):
                parts[-1].append(chunk)
                self._sum = add_up(chunk, self._sum) if add_up else 0
            if body:  # An argument ends where its frame goes on.
                parts.append([])
            if len(parts) > _ARGUMENTS:
                raise Malformed("A call has more than three arguments.")
            self.size += len(chunk)
        if add_up and stated != self._sum:
            raise Malformed("A frame's checksum is wrong.")
        self.is_whole = not flags & _MORE
        if self.is_whole and len(parts) < _ARGUMENTS:
            raise Malformed("A call has fewer than three arguments.")


class Request(Message):
    __slots__ = ("scheme", "tracing", "ttl")

    def __init__(self, frame: bytes) -> None:
        body = Cursor(frame)
        flags, self.ttl, self.tracing = body.number(1), body.number(4), body.take(len(NO_TRACING))
        body.sized(1)  # The service. As over gRPC, any name will do.
        headers = dict(pairs := body.pairs(1))
        is_sound = all(0 < len(key) <= _KEY_BYTES for key in headers)
        if not is_sound or not len(pairs) == len(headers) <= _TRANSPORT_HEADERS:
            raise Malformed("A transport header is repeated, or is beyond the protocol's limits.")
        self.scheme = headers.get(b"as")
        super().__init__(flags, body)


def check_init(frame: bytes) -> None:
    body = Cursor(frame)
    if (version := body.number(2)) < VERSION:
        raise Malformed(f"This server speaks version {VERSION} of TChannel, not {version}.")
    body.pairs(2)


def frame(kind: Type, id: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, id) + body


def sized(data: bytes, width: int) -> bytes:
    return len(data).to_bytes(width) + data


def pairs(headers: Mapping[str, str], width: int) -> bytes:
    words = (sized(word.encode(), width) for pair in headers.items() for word in pair)
    return len(headers).to_bytes(width) + b"".join(words)


def error(id: int, fault: Fault, message: str, tracing: bytes = NO_TRACING) -> bytes:
    text = message[:1000].encode(errors="replace")
    return frame(Type.ERROR, id, bytes([fault]) + tracing + sized(text, 2))


def fragments(
    kind: Type, id: int, head: bytes, checksum: int, arguments: Sequence[bytes]
) -> Iterator[bytes]:
    """The frames of a call or a reply. `head` is what its first has between flags and checksum."""
    add_up, total = _SUMS.get(checksum), 0
    index = at = 0
    while True:
        chunks, room = [], _ROOM - len(head) - 6
        while True:
            chunk = arguments[index][at : at + room - 2]
            chunks += [len(chunk).to_bytes(2), chunk]
            total = add_up(chunk, total) if add_up else 0
            at, room = at + len(chunk), room - 2 - len(chunk)
            is_last = index == len(arguments) - 1
            # An argument that fills its frame is ended by an empty chunk in the next.
            if is_last or room < 2:
                break
            index, at = index + 1, 0
        is_done = is_last and at == len(arguments[index])
        stated = bytes([checksum]) + total.to_bytes(4) if add_up else b"\0"
        yield frame(kind, id, b"".join([b"\0" if is_done else b"\1", head, stated, *chunks]))
        if is_done:
            return
        kind, head = Type(kind | _CONTINUED), b""

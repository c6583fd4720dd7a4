"""What happens to a payload between its JSON and history: compression, encryption and offloading.

Each of these wraps the one before in an envelope: the byte 2, which JSON never has, then a line
such as `tenuto/1 zlib 5120`, then the body. A payload that needs none of them stays plain JSON.
"""

import dataclasses
import functools
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from google.protobuf.message import Message

from tenuto.blobs import BlobStore
from tenuto.env import Env
from tenuto.sdk.claims import JAVA_INLINE, JAVA_REFERENCE, Claims, envelope, unwrap
from tenuto.sdk.payloads import PayloadError
from tenuto.wire import limits, pb
from tenuto.wire.references import BLOB, MARK

_NAME = re.compile(r"\w[\w.-]{0,62}", re.ASCII)
_WORTH_COMPRESSING = 256
_WORTH_A_THREAD = 256 * limits.KIB
_NONCE = 12


@dataclasses.dataclass(frozen=True, kw_only=True)
class Payloads:
    """Every client and worker of a domain needs the same `store` and `keys`."""

    store: str | os.PathLike[str] | BlobStore | None = dataclasses.field(default=None, repr=False)
    """Where large payloads go: a URL, a folder, or an object with `put` and `get`.

    By default they go to the server.
    """

    threshold: int = limits.PAYLOAD_BYTES
    """A payload of more bytes than this is offloaded."""

    compress: bool = False

    keys: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)
    """AES-GCM keys by name. The first encrypts; the others still decrypt."""

    java_bucket: str = ""
    """Write the format of Cadence's Java claim-check sample, with this bucket in its keys."""

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= limits.PAYLOAD_BYTES:
            raise ValueError(f"threshold must be between 0 and {limits.PAYLOAD_BYTES} bytes.")
        for name in [*self.keys, *filter(None, [self.java_bucket])]:
            if not _NAME.fullmatch(name):
                raise ValueError(f"{name!r} may have up to 63 letters, digits, _, - and dots.")
        for name, key in self.keys.items():
            if not isinstance(key, bytes) or len(key) not in (16, 24, 32):
                raise ValueError(f"The key {name} must be 16, 24 or 32 bytes, as from os.urandom.")
        if self.java_bucket and self.store is None:
            raise ValueError("java_bucket needs a store that the Java workers use too.")


@dataclasses.dataclass
class PayloadCounts:
    """The bytes that a client and its workers have sent, after compression and encryption."""

    offloaded: int = 0
    inline: int = 0


def _places(message: Message) -> Iterator[tuple[Message, str]]:
    """Each field that holds a payload. The server has to read search attributes and headers."""
    if isinstance(message, pb.Payload):
        yield message, "data"
    elif isinstance(message, pb.Failure):
        yield message, "details"
    elif not isinstance(message, pb.SearchAttributes | pb.Header):
        for field, value in message.ListFields():
            if field.message_type is None:
                continue
            parts = [value] if isinstance(value, Message) else value
            for part in parts.values() if isinstance(parts, Mapping) else parts:
                if isinstance(part, Message):
                    yield from _places(part)


def _cipher(key: bytes) -> Any:
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError:
        raise ValueError("Keys need an extra: pip install 'tenuto[encryption]'") from None
    return AESGCM(key)


class Codec:
    def __init__(self, settings: Payloads, claims: Claims, env: Env) -> None:
        self.counts = PayloadCounts()
        self.is_secret = bool(settings.keys)
        self.transfers = 0  # Under way.
        self._is_plain = not (settings.keys or settings.compress or settings.java_bucket)
        self._settings = settings
        self._threshold = min(settings.threshold, limits.PAYLOAD_BYTES - bool(settings.java_bucket))
        self._ciphers = {name: _cipher(key) for name, key in settings.keys.items()}
        self._claims = claims
        self._env = env

    def is_plain(self, size: int) -> bool:
        return self._is_plain and size <= self._threshold

    def passes(self, size: int) -> bool:
        """Whether payloads of this size in all go as they are. Otherwise call `seal`."""
        if self.is_plain(size):
            self.counts.inline += size
            return True
        return False

    def may_be_sealed(self, serialized: bytes) -> bool:
        return not self._is_plain or MARK in serialized or JAVA_REFERENCE in serialized

    def may_be_offloaded(self, serialized: bytes) -> bool:
        return BLOB in serialized or JAVA_REFERENCE in serialized

    async def seal(self, message: Message, room: int = limits.PAYLOAD_BYTES) -> None:
        """Make a message's payloads ready for history, so that together they fit `room`."""
        found = [(getattr(*place), place) for place in _places(message)]
        # With keys even no arguments are encrypted, so that a worker without them does not run.
        found = [each for each in found if each[0] or self.is_secret]
        wrapped = [(await self._work(self._wrap, data), place) for data, place in found]
        wrapped.sort(key=lambda each: -len(each[0]))
        size = sum(len(data) for data, _ in wrapped)
        for data, place in wrapped:
            if len(data) > self._threshold or (size > room and len(data) > limits.KIB):
                size -= len(data)
                setattr(*place, await self._transfer(self._claims.check, data))
                self.counts.offloaded += len(data)
            else:
                setattr(*place, JAVA_INLINE + data if self._settings.java_bucket else data)
                self.counts.inline += len(data)

    async def encode(self, data: bytes) -> bytes:
        if self.passes(len(data)):
            return data
        await self.seal(payload := pb.Payload(data=data))
        return payload.data

    async def open(self, message: Message) -> int:
        """Returns the size of its payloads."""
        size = 0
        for place in _places(message):
            if (data := getattr(*place)) is not (plain := await self.decode(data)):
                setattr(*place, plain)
            size += len(plain)
        return size

    async def decode(self, data: bytes) -> bytes:
        """Raises `BlobError` or `PayloadError`."""
        if data.startswith((BLOB, JAVA_REFERENCE)):
            data = await self._transfer(self._claims.redeem, data)
        elif data.startswith(JAVA_INLINE):
            data = data[1:]
        return await self._work(self._unwrap, data) if data.startswith(MARK) else data

    async def _transfer(self, move: Callable[[bytes], Any], data: bytes) -> bytes:
        self.transfers += 1
        try:
            moved: bytes = await move(data)
            return moved
        finally:
            self.transfers -= 1

    async def _work(self, change: Callable[[bytes], bytes], data: bytes) -> bytes:
        if len(data) < _WORTH_A_THREAD:
            return change(data)
        return await self._env.threads.run(functools.partial(change, data))

    def _wrap(self, data: bytes) -> bytes:
        if self._settings.compress and len(data) >= _WORTH_COMPRESSING:
            data = min(data, envelope("zlib", len(data)) + zlib.compress(data, 1), key=len)
        for name, cipher in self._ciphers.items():
            head, nonce = envelope("aes-gcm", name), os.urandom(_NONCE)
            return b"".join([head, nonce, cipher.encrypt(nonce, data, head)])
        return data

    def _unwrap(self, data: bytes) -> bytes:
        words, body = unwrap(data)
        if words[0] == "aes-gcm" and len(words) == 2:
            data = self._decrypt(words[1], body)
            if not data.startswith(MARK):
                return data
            words, body = unwrap(data)
        if words[0] != "zlib":
            raise PayloadError(f"A payload has the unknown envelope {' '.join(words)!r}.")
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(body, limits.BLOB_BYTES)
        except zlib.error as error:
            raise PayloadError(f"A compressed payload is damaged: {error}") from None
        if not inflater.eof or words[1:] != [str(len(data))]:
            raise PayloadError("A compressed payload is cut short, or is not of its stated size.")
        return data

    def _decrypt(self, name: str, body: memoryview) -> bytes:
        if name not in self._ciphers:
            raise PayloadError(f"A payload needs the key {name!r}. Add it to Payloads(keys=...).")
        from cryptography.exceptions import InvalidTag

        try:
            head = envelope("aes-gcm", name)
            plain: bytes = self._ciphers[name].decrypt(body[:_NONCE], body[_NONCE:], head)
        except InvalidTag, ValueError:
            raise PayloadError(f"A payload was altered, or {name!r} is not its key.") from None
        return plain

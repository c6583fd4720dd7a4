"""The claim check: bytes go to a store under their SHA-256, and a reference takes their place.

A blob is durable before its reference exists, and is verified when it is read. Its key is built
from the reader's own domain and a checked digest, so a reference cannot lead anywhere else.
"""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from urllib.parse import quote

from tenuto.blobs import BlobError, Blobs
from tenuto.env import Env
from tenuto.sdk.payloads import PayloadError
from tenuto.wire import limits, methods
from tenuto.wire.errors import ApiError, BadRequest
from tenuto.wire.messages import BlobChunk, BlobName
from tenuto.wire.references import MARK

JAVA_INLINE = b"\x00"
JAVA_REFERENCE = b'\x01{"blobRef"'

_VERSION = "1"
_LONGEST_LINE = 200
_OURS = re.compile(r"blob ([0-9a-f]{64}) ([1-9][0-9]{0,9}) (server|store)")
_JAVAS = re.compile(rb'\x01\{"blobRef": ?"(\w[\w.-]*/([0-9a-f]{64}))"\}')
_CHUNK = limits.BLOB_CHUNK_BYTES
_CHUNKS_AT_ONCE = 4


def envelope(*words: object) -> bytes:
    return MARK + " ".join(map(str, (_VERSION, *words))).encode() + b"\n"


def unwrap(data: bytes) -> tuple[list[str], memoryview]:
    line = data[len(MARK) : _LONGEST_LINE].partition(b"\n")[0]
    version, _, words = line.decode(errors="replace").partition(" ")
    if version != _VERSION:
        raise PayloadError(f"A payload has format {version!r}, which needs a newer Tenuto.")
    return words.split(" "), memoryview(data)[len(MARK) + len(line) + 1 :]


async def _in_turns(work: Callable[[int], Awaitable[Any]], indexes: Iterable[int]) -> None:
    remaining = iter(indexes)

    async def take_turns() -> None:
        for index in remaining:
            await work(index)
            await asyncio.sleep(0)  # In process, a call need not give other tasks a turn.

    for outcome in await asyncio.gather(
        *(take_turns() for _ in range(_CHUNKS_AT_ONCE)), return_exceptions=True
    ):
        if outcome is not None:
            raise outcome


class ServerBlobs:
    def __init__(self, call: Callable[[Any, Any], Awaitable[Any]], domain: str) -> None:
        self._call = call
        self._domain = domain

    async def put(self, digest: str, data: bytes) -> None:
        def send(index: int) -> Awaitable[Any]:
            chunk = data[index * _CHUNK : (index + 1) * _CHUNK]
            return self._call(methods.PUT_BLOB, BlobChunk(self._domain, digest, index, chunk))

        name = BlobName(self._domain, digest, len(data))
        for tries_left in (2, 1, 0):
            if await self._call(methods.RENEW_BLOB, name):
                return
            await _in_turns(send, range(-(-len(data) // _CHUNK)))
            try:
                await self._call(methods.SEAL_BLOB, name)
                return
            except BadRequest:  # After a failover, some chunks are in the other cluster.
                if not tries_left:
                    raise

    async def get(self, digest: str, size: int) -> bytes:
        chunks = [b""] * -(-size // _CHUNK)

        async def fetch(index: int) -> None:
            chunks[index] = await self._call(
                methods.GET_BLOB, BlobChunk(self._domain, digest, index)
            )

        await _in_turns(fetch, range(len(chunks)))
        return b"".join(chunks)


class Claims:
    def __init__(
        self,
        domain: str,
        server: ServerBlobs | None,
        store: Blobs | None,
        java_bucket: str,
        env: Env,
    ) -> None:
        self._folder = f"tenuto/{quote(domain, safe='').replace('.', '%2E')}"
        self._server = server
        self._store = store
        self._java_bucket = java_bucket
        self._env = env

    async def check(self, data: bytes) -> bytes:
        """Store the bytes, and give their reference."""
        if len(data) > limits.BLOB_BYTES:
            raise PayloadError(
                f"A payload of {len(data)} bytes is above the limit of {limits.BLOB_BYTES}."
            )
        digest = await self._digest(data)
        if self._store is not None:
            await self._store.put(key := f"{self._java_bucket or self._folder}/{digest}", data)
            if self._java_bucket:
                return JAVA_REFERENCE + f':"{key}"}}'.encode()
            return envelope("blob", digest, len(data), "store")
        try:
            await self._reach(digest).put(digest, data)
        except ApiError as error:
            raise BlobError(f"Cannot store blob {digest}: {error}") from None
        return envelope("blob", digest, len(data), "server")

    async def redeem(self, reference: bytes) -> bytes:
        ours = reference.startswith(MARK) and _OURS.fullmatch(" ".join(unwrap(reference)[0]))
        if javas := _JAVAS.fullmatch(reference):
            digest, data = javas[2].decode(), await self._from_store(javas[1].decode())
        elif not ours or int(ours[2]) > limits.BLOB_BYTES:
            raise BlobError(f"{reference[1:_LONGEST_LINE]!r} is not a valid reference to a blob.")
        elif ours[3] == "store":
            digest, data = ours[1], await self._from_store(f"{self._folder}/{ours[1]}")
        else:
            try:
                digest, data = ours[1], await self._reach(ours[1]).get(ours[1], int(ours[2]))
            except ApiError as error:
                raise BlobError(f"Cannot read blob {ours[1]}: {error}") from None
        if await self._digest(data) != digest:
            raise BlobError(f"Blob {digest} was altered: its content has another SHA-256.")
        return data

    def _reach(self, digest: str) -> ServerBlobs:
        if self._server is None:
            raise BlobError(f"Blob {digest} is on the server, so reading it takes a client.")
        return self._server

    async def _from_store(self, key: str) -> bytes:
        if self._store is None:
            raise BlobError(f"Blob {key} is in a store. Name that with Payloads(store=...).")
        return await self._store.get(key)

    async def _digest(self, data: bytes) -> str:
        if len(data) < _CHUNK:
            return hashlib.sha256(data).hexdigest()
        return await self._env.threads.run(lambda: hashlib.sha256(data).hexdigest())

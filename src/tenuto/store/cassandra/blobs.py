"""Blobs. A chunk is stored under its own hash, and then named by a conditional write to its blob's
partition, so a write that lands late cannot change a sealed blob."""

import hashlib
from collections.abc import AsyncIterator
from typing import Any

from tenuto.store.cassandra import mutations, records
from tenuto.store.cassandra.mutations import key, parts_of
from tenuto.store.cassandra.registers import insist
from tenuto.store.cassandra.session import Session
from tenuto.store.protocol import Blob, BlobChunk, BlobKey

_PUT = "UPDATE $blobs SET put_at = ?, chunk = ? WHERE id = ? AND position = ? IF sealed != true"
_SEAL = "UPDATE $blobs SET put_at = ?, sealed = true WHERE id = ? IF put_at != null"
_RENEW = "UPDATE $blobs SET put_at = ? WHERE id = ? IF sealed = true"
_CHUNK = "SELECT chunk, sealed FROM $blobs WHERE id = ? AND position = ?"


class Blobs:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def _swap(self, text: str, *values: Any) -> bool:
        return await insist(self._session, lambda: self._session.swap(text, *values))

    async def put_blob_chunk(self, key: BlobKey, index: int, data: bytes, now: int) -> None:
        id, chunk = _id(key), _id(key, hashlib.sha256(data).hexdigest())
        stamp = self._session.env.clock.now()
        await mutations.apply(self._session, [records.put("blob_chunks", chunk, "", data, stamp)])
        if not await self._swap(_PUT, now, chunk, id, index):
            await self.renew_blob(key, now)

    async def seal_blob(self, key: BlobKey, now: int) -> None:
        await self._swap(_SEAL, now, _id(key))

    async def renew_blob(self, key: BlobKey, now: int) -> bool:
        return await self._swap(_RENEW, now, _id(key))

    async def blob_chunk(self, key: BlobKey, index: int, sealed: bool) -> bytes | None:
        for chunk, is_sealed in await self._session.rows(_CHUNK, _id(key), index):
            if is_sealed or not sealed:
                return await self._data(chunk)
        return None

    async def _data(self, chunk: str) -> bytes:
        return (await records.partition(self._session, "blob_chunks", chunk))[""]

    async def _dump_blobs(self) -> AsyncIterator[list[Blob]]:
        query = "SELECT DISTINCT id, sealed, put_at FROM $blobs"
        async for rows in self._session.pages(1000, query):
            yield [Blob._make([*parts_of(id), bool(sealed), at]) for id, sealed, at in rows]

    async def _dump_blob_chunks(self) -> AsyncIterator[list[BlobChunk]]:
        async for rows in self._session.pages(1000, "SELECT id, position, chunk FROM $blobs"):
            for id, position, chunk in rows:
                yield [BlobChunk._make([*parts_of(id), position, await self._data(chunk)])]


def _id(blob: BlobKey, *chunk: str) -> str:
    return key(*blob, *chunk)

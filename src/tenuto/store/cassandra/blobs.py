"""Blobs. A chunk is stored under its own hash, and then named by a conditional write to its blob's
partition, so a write that lands late cannot change a sealed blob.

A chunk's timestamp is the time of its put, and that of its deletion the time before which the blob
counted as old. So a later put wins, in whatever order the two arrive.
"""

import hashlib
from collections.abc import AsyncIterator
from typing import Any

from tenuto.store.cassandra import mutations, records
from tenuto.store.cassandra.mutations import key, parts_of
from tenuto.store.cassandra.registers import insist
from tenuto.store.cassandra.session import Session
from tenuto.store.protocol import Blob, BlobChunk, BlobKey, BlobUse

_PUT = "UPDATE $blobs SET put_at = ?, chunk = ? WHERE id = ? AND position = ? IF sealed != true"
_SEAL = "UPDATE $blobs SET put_at = ?, sealed = true WHERE id = ? IF put_at != null"
_RENEW = "UPDATE $blobs SET put_at = ? WHERE id = ? IF sealed = true"
_TOUCH = "UPDATE $blobs SET put_at = ? WHERE id = ? IF put_at != null"
_UNSEAL = "UPDATE $blobs SET sealed = false WHERE id = ? IF put_at < ?"
_DELETE = (  # The deletion of a whole partition can have no condition of its own.
    "BEGIN BATCH DELETE put_at FROM $blobs WHERE id = ? IF put_at < ?;"
    " DELETE FROM $blobs WHERE id = ?; APPLY BATCH"
)
_CHUNK = "SELECT chunk, sealed FROM $blobs WHERE id = ? AND position = ?"


class Blobs:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def _swap(self, text: str, *values: Any) -> bool:
        return await insist(self._session, lambda: self._session.swap(text, *values))

    async def put_blob_chunk(self, key: BlobKey, index: int, data: bytes, now: int) -> None:
        id, chunk = _id(key), _id(key, hashlib.sha256(data).hexdigest())
        await mutations.apply(self._session, [records.put("blob_chunks", chunk, "", data, now)])
        if not await self._swap(_PUT, now, chunk, id, index):
            await self.renew_blob(key, now)

    async def seal_blob(self, key: BlobKey, now: int) -> None:
        await self._swap(_SEAL, now, _id(key))

    async def renew_blob(self, key: BlobKey, now: int) -> bool:
        if await self._swap(_RENEW, now, _id(key)):
            return True
        await self._swap(_TOUCH, now, _id(key))
        return False

    async def blob_chunk(self, key: BlobKey, index: int, sealed: bool) -> bytes | None:
        for chunk, is_sealed in await self._session.rows(_CHUNK, _id(key), index):
            if is_sealed or not sealed:
                return await self._data(chunk)
        return None

    async def has_blob_use(self, key: BlobKey) -> bool:
        async for _ in records.pages(self._session, "blob_uses", "WHERE id = ?", _id(key)):
            return True
        return False

    async def delete_blob_use(self, use: BlobUse) -> None:
        id, where = key(use.domain_id, use.digest), "WHERE id = ? AND key = ?"
        for found in await records.read(self._session, "blob_uses", where, id, use.id):
            removal = records.remove("blob_uses", id, use.id, found.stamp + 1)
            await mutations.apply(self._session, [removal])

    async def delete_blob(self, key: BlobKey, put_before: int) -> bool:
        session, id = self._session, _id(key)
        if not await self._swap(_UNSEAL, id, put_before):
            return False
        for (chunk,) in await session.rows("SELECT chunk FROM $blobs WHERE id = ?", id):
            await mutations.apply(session, [records.drop("blob_chunks", chunk, put_before - 1)])
            if await session.rows("SELECT size FROM $blob_chunks WHERE id = ?", chunk):
                return False
        return await self._swap(_DELETE, id, put_before, id)

    async def _data(self, chunk: str) -> bytes | None:
        return (await records.partition(self._session, "blob_chunks", chunk)).get("")

    async def _dump_blobs(self) -> AsyncIterator[list[Blob]]:
        query = "SELECT DISTINCT id, sealed, put_at FROM $blobs"
        async for rows in self._session.pages(1000, query):
            yield [Blob._make([*parts_of(id), bool(sealed), at]) for id, sealed, at in rows]

    async def _dump_blob_chunks(self) -> AsyncIterator[list[BlobChunk]]:
        async for rows in self._session.pages(1000, "SELECT id, position, chunk FROM $blobs"):
            for id, position, chunk in rows:
                if (data := await self._data(chunk)) is not None:
                    yield [BlobChunk._make([*parts_of(id), position, data])]


def _id(blob: BlobKey, *chunk: str) -> str:
    return key(*blob, *chunk)

"""The `Store` protocol on MongoDB's collections."""

import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from bson import MaxKey
from pymongo import ReturnDocument
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.errors import DuplicateKeyError

from tenuto.store.gathering import Gathering
from tenuto.store.mongodb import changes, records
from tenuto.store.mongodb.commits import Committer
from tenuto.store.mongodb.replica_set import Document, ReplicaSet
from tenuto.store.mongodb.search import Searcher, having
from tenuto.store.mongodb.sweeper import Sweeper
from tenuto.store.mongodb.writes import starting
from tenuto.store.protocol import (
    BlobKey,
    BlobUse,
    Chunk,
    DomainRow,
    Listing,
    Name,
    Named,
    PutWorkflow,
    Queued,
    Shards,
    Wake,
)
from tenuto.store.turns import Turns

_READS = 32  # At once. Each takes a connection.
_FIRST_CHUNKS = 16
_DUMP_ROWS = 1000


def _among(shards: Shards) -> dict[str, Any]:
    return {} if shards is None else {"shard": {"$in": list(shards)}}


class MongoStore:
    backend = "mongodb"
    is_shared = True

    def __init__(self, server: ReplicaSet, shards: int, has_bulk_write: bool) -> None:
        self.shards = shards
        self._server, self._db = server, server.db
        self._turn = Turns(_READS)
        self._workflows, self._requests, self._runs = (
            Gathering(functools.partial(self._by_keys, name))
            for name in ("workflows", "requests", "runs")
        )
        self._sweeper = Sweeper(server)
        committer, searcher = Committer(server, self._sweeper, has_bulk_write), Searcher(server)
        self.claims, self.claim, self.commit = committer.claims, committer.claim, committer.commit
        self.search, self.count = searcher.search, searcher.count

    async def _find(self, name: str, where: Document, limit: int = 0, **options: Any) -> list[Any]:
        async with self._turn:
            return await self._server.find(name, where, limit, **options)

    async def _aggregate(self, name: str, *stages: Document) -> list[Any]:
        async with self._turn:
            return await self._server.aggregate(name, *stages)

    async def _by_keys(self, name: str, keys: list[Any]) -> dict[Any, Any]:
        """A key of several fields becomes the tuple of them."""
        found = await self._server.find(name, {"_id": {"$in": keys}})
        return {d["_id"] if name == "runs" else tuple(d["_id"].values()): d for d in found}

    async def notes(self, prefix: str) -> dict[str, bytes]:
        where = {"_id": {"$regex": f"^{re.escape(prefix)}"}}
        found: list[records.Note] = await self._server.find("notes", where)
        return {each["_id"]: each["data"] for each in found}

    async def put_note(self, name: str, data: bytes | None) -> None:
        with self._server.trying("write"):
            if data is None:
                await self._db.notes.delete_one({"_id": name})
            else:
                await self._db.notes.replace_one({"_id": name}, {"data": data}, upsert=True)

    async def workflow(self, domain_id: str, workflow_id: str) -> bytes | None:
        key = records.WorkflowKey(domain_id=domain_id, workflow_id=workflow_id)
        found: records.Workflow | None = (await self._workflows.ask(key)).get(tuple(key.values()))
        return found["data"] if found else None

    async def workflow_ids(self, domain_id: str, after: str, before: str, limit: int) -> list[str]:
        low, high = ({"domain_id": domain_id, "workflow_id": id} for id in (after, before))
        found = await self._find(
            "workflows", {"_id": {"$gt": low, "$lt": high}}, limit, projection=["_id"]
        )
        return [each["_id"]["workflow_id"] for each in found]

    async def request(self, domain_id: str, workflow_id: str, key: str) -> str | None:
        asked = records.RequestKey(domain_id=domain_id, workflow_id=workflow_id, key=key)
        found: records.Request | None = (await self._requests.ask(asked)).get(tuple(asked.values()))
        return found["run_id"] if found else None

    async def run(self, domain_id: str, workflow_id: str, run_id: str) -> tuple[int, bytes] | None:
        found: records.Run | None = (await self._runs.ask(run_id)).get(run_id)
        if found is None or (found["domain_id"], found["workflow_id"]) != (domain_id, workflow_id):
            return None
        return found["wake_at"], found["data"]

    async def parts(self, run_id: str) -> dict[str, bytes]:
        found = await self._find("parts", starting("key", run_id=run_id))
        return {each["_id"]["key"]: each["data"] for each in found}

    async def history(self, branch: str, first_id: int, end_id: int, size: int) -> list[Chunk]:
        chunks: list[Chunk] = []
        after, count, taken = first_id - 1, _FIRST_CHUNKS, 0
        while after + 1 < end_id and branch not in self._sweeper.dead:
            where = starting("last_id", after, branch=branch)
            if not (page := await self._find("history", where, -min(count, end_id - after - 1))):
                break
            for chunk in map(records.chunk, page):
                if chunk.first_id < end_id:
                    chunks.append(chunk)
                after, taken = chunk.last_id, taken + len(chunk.data)
                if taken >= size or after + 1 >= end_id:
                    return chunks
            count = (size - taken) * len(chunks) // max(taken, 1) + 1  # If the rest are like these.
        return chunks

    async def wakeups(
        self, after: tuple[int, str], until: int, limit: int, shards: Shards = None
    ) -> list[Wake]:
        at, run_id = after
        later = [{"wake_at": {"$gt": at}}, {"_id": {"$gt": run_id}}]
        found = await self._find(
            "runs",
            {"wake_at": {"$gte": at, "$lte": until}, "$or": later, **_among(shards)},
            limit,
            sort=[("wake_at", 1), ("_id", 1)],
            projection=["wake_at", "domain_id", "workflow_id"],
            hint="by_wake",
        )
        return [Wake(d["wake_at"], d["_id"], d["domain_id"], d["workflow_id"]) for d in found]

    async def backlog(
        self, queue: str, after: tuple[int, str], limit: int, shards: Shards = None
    ) -> list[Queued]:
        where = starting("position", after[0], queue=queue) | _among(shards)
        where["_id"]["$gt"]["run_id"] = after[1]
        return [records.queued(each) for each in await self._find("backlog", where, limit)]

    async def backlog_size(self, queue: str) -> int:
        stages = {"$match": starting("position", queue=queue)}, {"$count": "rows"}
        return sum(each["rows"] for each in await self._aggregate("backlog", *stages))

    async def next_backlog(self, after: str) -> str:
        later = {"_id": {"$gt": {"queue": after, "position": MaxKey()}}}
        found: list[records.Queued] = await self._find("backlog", later, 1)
        return found[0]["_id"]["queue"] if found else ""

    async def attribute_values(
        self, domain_id: str, name: str, after: str, limit: int
    ) -> list[str]:
        found = await self._aggregate(
            "listings",
            {"$match": having(domain_id, name, {"$gt": after})},
            {"$unwind": "$attributes"},
            {"$unwind": "$attributes.values"},
            {"$replaceWith": "$attributes"},
            {"$match": {"domain_id": domain_id, "name": name, "values": {"$gt": after}}},
            {"$sort": {"values": 1}},
            {"$limit": limit},
        )
        return [each["values"] for each in found]

    async def listings(self, run_ids: Sequence[str]) -> list[Listing]:
        where = {"_id": {"$in": list(run_ids)}, "domain_id": {"$exists": True}}
        return [records.listing(each) for each in await self._find("listings", where)]

    async def attribute_kinds(self) -> dict[str, int]:
        found: list[records.AttributeKind] = await self._server.find("attribute_kinds", {})
        return {each["_id"]: each["kind"] for each in found}

    async def add_attribute_kinds(self, kinds: dict[str, int]) -> None:
        new: list[Any] = [records.AttributeKind(_id=name, kind=kinds[name]) for name in kinds]
        with self._server.trying("write"):
            await changes.apply(self._db, changes.Insert("attribute_kinds", new))

    async def domains(self) -> list[DomainRow]:
        found: list[records.Domain] = await self._server.find("domains", {})
        return [DomainRow(d["_id"], d["name"], d["revision"], d["data"]) for d in found]

    async def put_domain(self, row: DomainRow) -> bool:
        domain = records.Domain(_id=row.id, name=row.name, revision=row.revision, data=row.data)
        before, is_new = {"_id": row.id, "revision": row.revision - 1}, row.revision == 1
        with self._server.trying("write"):
            try:
                result = await self._db.domains.replace_one(before, domain, upsert=is_new)
            except DuplicateKeyError:
                return False
        return is_new or result.matched_count == 1

    async def put_blob_chunk(self, key: BlobKey, index: int, data: bytes, now: int) -> None:
        touch = {"$set": {"put_at": now}, "$inc": {"puts": 1}, "$setOnInsert": {"sealed": False}}

        async def work(session: AsyncClientSession) -> None:
            blob: Any = await self._db.blobs.find_one_and_update(
                {"_id": key._asdict()},
                touch,
                upsert=True,
                return_document=ReturnDocument.AFTER,
                session=session,
            )
            if not blob["sealed"]:
                await self._db.blob_chunks.replace_one(
                    _chunk_of(key, index), {"data": data}, upsert=True, session=session
                )

        await self._write_blob(lambda: self._server.transaction(work))

    async def seal_blob(self, key: BlobKey, now: int) -> None:
        await self._change_blob({"_id": key._asdict()}, sealed=True, put_at=now)

    async def renew_blob(self, key: BlobKey, now: int) -> bool:
        blob = await self._change_blob({"_id": key._asdict()}, put_at=now)
        return bool(blob and blob["sealed"])

    async def _change_blob(self, where: Document, **fields: object) -> Any:
        change = {"$set": fields}
        return await self._write_blob(lambda: self._db.blobs.find_one_and_update(where, change))

    async def _write_blob[T](self, write: Callable[[], Awaitable[T]]) -> T:
        async with self._turn:
            with self._server.trying("write a blob"):
                return await self._server.unblocked(write())

    async def has_blob_use(self, key: BlobKey) -> bool:
        return bool(await self._find("blob_uses", starting("id", **key._asdict()), 1))

    async def delete_blob_use(self, use: BlobUse) -> None:
        await self._write_blob(lambda: self._db.blob_uses.delete_one({"_id": records.use_key(use)}))

    async def delete_blob(self, key: BlobKey, put_before: int) -> bool:
        old = {"_id": key._asdict(), "put_at": {"$lt": put_before}}
        unseal = {"$set": {"sealed": False}, "$inc": {"puts": 1}}

        async def delete_chunk(session: AsyncClientSession) -> bool:
            if not (await self._db.blobs.update_one(old, unseal, session=session)).matched_count:
                return False
            chunks = starting("position", **key._asdict())
            return bool(
                (await self._db.blob_chunks.delete_one(chunks, session=session)).deleted_count
            )

        while await self._write_blob(lambda: self._server.transaction(delete_chunk)):
            pass
        return bool((await self._write_blob(lambda: self._db.blobs.delete_one(old))).deleted_count)

    async def blob_chunk(self, key: BlobKey, index: int, sealed: bool) -> bytes | None:
        if sealed and not await self._find("blobs", {"_id": key._asdict(), "sealed": True}):
            return None
        found: list[records.BlobChunk] = await self._find("blob_chunks", _chunk_of(key, index))
        return found[0]["data"] if found else None

    async def names(self, kind: Named, after: Name | None, limit: int) -> list[Name]:
        name, after = records.DUMPS[kind][0], after or Name("", "")
        if kind is PutWorkflow:
            key = records.WorkflowKey(domain_id=after.domain_id, workflow_id=after.workflow_id)
            found = await self._find(name, {"_id": {"$gt": key}}, limit, projection=["_id"])
            return [Name(**each["_id"]) for each in found]
        where = {"_id": {"$gt": after.run_id}, "domain_id": {"$exists": True}}
        wanted = ["domain_id", "workflow_id"]
        found = await self._find(name, where, limit, projection=wanted, hint="_id_")
        return [Name(each["domain_id"], each["workflow_id"], each["_id"]) for each in found]

    async def dump(self, kind: type[Any]) -> AsyncIterator[list[Any]]:
        name, rows_of = records.DUMPS[kind]
        later: Document = {}
        if kind is Chunk:
            await self._sweeper.finish()
        while documents := await self._find(name, later, -_DUMP_ROWS):
            later = {"_id": {"$gt": documents[-1]["_id"]}}
            if rows := [row for document in documents for row in rows_of(document)]:
                yield rows

    async def close(self) -> None:
        await self._sweeper.close()
        await self._server.client.close()


def _chunk_of(key: BlobKey, index: int) -> Document:
    return {"_id": records.BlobChunkKey(domain_id=key.domain_id, digest=key.digest, position=index)}

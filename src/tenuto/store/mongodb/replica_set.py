"""Calls to a replica set: each ends in time, and none is stale or acknowledged before it is safe.

Writes wait for the journals of a majority. A primary that was deposed may not know it yet, so a
read first has a small write acknowledged, and then sees a snapshot from after it. MongoDB's
linearizable reads do much the same, but give no snapshot, and take 100 ms on a single member.
"""

import asyncio
import contextlib
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Any

import pymongo
from bson import Int64
from bson.codec_options import TypeDecoder, TypeRegistry
from pymongo import AsyncMongoClient
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import ClientBulkWriteException, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

from tenuto.env import MILLISECOND, SECOND, Env
from tenuto.store.gathering import Gathering
from tenuto.store.protocol import IDLE_TRANSACTION, StoreError
from tenuto.store.urls import Url

Document = Mapping[str, Any]

META = {"_id": "meta"}
PATIENCE = 6 * SECOND
UNAUTHORIZED, _BAD_PASSWORD = 13, 18

_PROBE = IDLE_TRANSACTION // 6
_ABANDONED = IDLE_TRANSACTION - 2 * _PROBE


class _PlainInt(TypeDecoder):
    """msgspec does not encode subclasses."""

    bson_type = Int64

    def transform_bson(self, value: Int64) -> int:
        return int(value)


def cause(error: PyMongoError) -> PyMongoError:
    """A bulk write wraps the error of its command."""
    inner = error.error if isinstance(error, ClientBulkWriteException) else None
    if isinstance(inner, Mapping):
        return OperationFailure(inner.get("errmsg", ""), inner.get("code"), inner)
    return inner if isinstance(inner, PyMongoError) else error


class ReplicaSet:
    def __init__(self, url: Url, env: Env) -> None:
        self.url, self.env = url, env
        self._name = f"tenuto-{zlib.crc32(url.database.encode()):08x}"  # The same on every node.
        try:
            self.client: AsyncMongoClient[Any] = AsyncMongoClient(
                url.text,
                appname=self._name,
                w="majority",
                journal=True,
                readPreference="primary",
                readConcernLevel="majority",
                serverSelectionTimeoutMS=PATIENCE // MILLISECOND,
                maxPoolSize=None,  # Callers bound their calls, so that leases never queue.
                type_registry=TypeRegistry([_PlainInt()]),
            )
            self.db = self.client[url.database]
        except (PyMongoError, ValueError, OSError) as error:
            raise StoreError(f"{url} is not a usable MongoDB URL: {url.scrub(error)}") from None
        self._snapshots = self.db.with_options(read_concern=ReadConcern("snapshot"))
        self._barrier = Gathering(self._write_barrier)

    @contextlib.contextmanager
    def trying(self, what: str, timeout: int | None = PATIENCE) -> Iterator[None]:
        try:
            with pymongo.timeout(timeout and timeout / SECOND):
                yield
        except PyMongoError as error:
            why = self._explain(cause(error))
            raise StoreError(f"MongoDB at {self.url} could not {what}: {why}") from None

    def _explain(self, error: PyMongoError) -> str:
        said = self.url.scrub(error)
        for detail in (", full error:", ", Topology Description:", " (configured timeouts:"):
            said = said.partition(detail)[0]
        code = error.code if isinstance(error, OperationFailure) else None
        if code == _BAD_PASSWORD:
            remedy = "Check the user and the password, and name the user's database in ?authSource="
        elif code == UNAUTHORIZED:
            said, remedy = "not authorized", f"Use a user with readWrite on {self.url.database}."
        else:
            remedy = "Check that it has a primary, and that most of its members are up."
        return f"{said[:500].rstrip('.')}. {remedy}"

    async def _write_barrier(self, _: list[None]) -> tuple[Any, Any]:
        async with self.client.start_session() as session:
            with self.trying("read"):
                await self.db.tenuto.update_one(META, {"$inc": {"reads": 1}}, session=session)
            return session.cluster_time, session.operation_time

    @contextlib.asynccontextmanager
    async def snapshot(
        self, name: str
    ) -> AsyncIterator[tuple[AsyncCollection[Any], AsyncClientSession]]:
        """A read in this session sees one moment, which is no earlier than now."""
        cluster_time, operation_time = await self._barrier.ask(None)
        async with self.client.start_session(causal_consistency=True) as session:
            session.advance_cluster_time(cluster_time)
            session.advance_operation_time(operation_time)
            yield self._snapshots[name], session

    async def find(self, name: str, where: Document, limit: int = 0, **options: Any) -> list[Any]:
        """In order of `_id`, unless `sort` is given. A negative limit also stops at 16 MB."""
        options.setdefault("sort", [("_id", 1)])
        async with self.snapshot(name) as (collection, session):
            with self.trying("read"):
                cursor = collection.find(where, limit=limit, session=session, **options)
                return await cursor.batch_size(20_000).to_list()

    async def aggregate(self, name: str, *stages: Document) -> list[Any]:
        async with self.snapshot(name) as (collection, session):
            with self.trying("read"):
                return await (await collection.aggregate([*stages], session)).to_list()

    async def transaction[T](self, work: Callable[[AsyncClientSession], Awaitable[T]]) -> T:
        """It is run again only when the server says that it did not take effect."""
        began, pause = self.env.clock.now(), MILLISECOND
        async with self.client.start_session() as session:
            while True:
                try:
                    async with await session.start_transaction(ReadConcern("snapshot")):
                        return await work(session)
                except PyMongoError as error:
                    inner = cause(error)
                    if inner.timeout or not inner.has_error_label("TransientTransactionError"):
                        raise
                await self.env.sleep(self.env.random.randint(0, pause))
                pause = min(2 * pause, _PROBE // 2)
                if self.env.clock.now() - began > _PROBE:
                    await self._end_abandoned()

    async def unblocked[T](self, write: Awaitable[T]) -> T:
        """Wait for a write, which itself waits for any transaction that has its document."""
        writing = asyncio.ensure_future(write)
        try:
            while not (await asyncio.wait([writing], timeout=_PROBE / SECOND))[0]:
                await self._end_abandoned()
            return writing.result()
        finally:
            writing.cancel()
            await asyncio.gather(writing, return_exceptions=True)

    async def _end_abandoned(self) -> None:
        """MongoDB would keep a stopped node's transaction for a minute. A user may end its own."""
        admin = self.client.admin.with_options(read_concern=ReadConcern("local"))
        idle = {"appName": self._name, "transaction.timeInactiveMicros": {"$gte": _ABANDONED}}
        found = await admin.aggregate([{"$currentOp": {"idleSessions": True}}, {"$match": idle}])
        if sessions := [{"id": each["lsid"]["id"]} async for each in found]:
            await admin.command("killSessions", sessions)

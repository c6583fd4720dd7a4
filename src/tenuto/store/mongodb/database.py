"""Reaches a MongoDB database, checks that it can keep a store's promises, and sets it up."""

from collections.abc import Sequence
from typing import Any

from pymongo.errors import OperationFailure

from tenuto.env import MINUTE, Env
from tenuto.store import schema
from tenuto.store.mongodb import changes as commands
from tenuto.store.mongodb import records
from tenuto.store.mongodb.replica_set import META, UNAUTHORIZED, ReplicaSet
from tenuto.store.mongodb.store import MongoStore
from tenuto.store.protocol import SHARD_HASH, Store, StoreError
from tenuto.store.urls import Url

_MONGODB_7, _MONGODB_8 = 21, 25  # Their wire versions.


async def connect(url: Url, env: Env) -> MongoDatabase:
    if not url.database:
        raise StoreError(f"{url} names no database. Write mongodb://HOST/DATABASE.")
    server = ReplicaSet(url, env)
    try:
        with server.trying("be reached"):
            hello = await server.client.admin.command("hello")
            if problem := _unfit(hello) or await _unsafe(server):
                raise StoreError(f"MongoDB at {url} {problem}")
    except BaseException:
        await server.client.close()
        raise
    return MongoDatabase(server, hello["maxWireVersion"] >= _MONGODB_8)


def _unfit(hello: dict[str, Any]) -> str | None:
    if hello["maxWireVersion"] < _MONGODB_7:
        return "is too old. Upgrade it to 7.0 or later."
    if hello.get("msg") == "isdbgrid":
        return "is a sharded cluster. Give Tenuto a replica set that is not part of one."
    if "setName" not in hello:
        return (
            "is not a replica set, so it has no transactions. Start mongod with `--replSet rs0`, "
            "and run `rs.initiate()` once in mongosh. One member is enough."
        )
    return None


async def _unsafe(server: ReplicaSet) -> str | None:
    try:
        config = (await server.client.admin.command("replSetGetConfig"))["config"]
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        return None
    if config["writeConcernMajorityJournalDefault"]:
        return None
    return (
        "can lose writes that a majority has acknowledged. "
        "Set writeConcernMajorityJournalDefault to true with `rs.reconfig()`."
    )


class MongoDatabase:
    backend = "mongodb"

    def __init__(self, server: ReplicaSet, has_bulk_write: bool) -> None:
        self._server = server
        self._has_bulk_write = has_bulk_write

    async def schema_version(self) -> str | None:
        with self._server.trying("read"):
            names = await self._server.db.list_collection_names()
        if "tenuto" not in names and any(not name.startswith("system.") for name in names):
            raise StoreError(
                f"{self._server.url} holds the collections of another program. "
                "Give Tenuto a database of its own."
            )
        found = await self._server.find("tenuto", META)
        return found[0].get("schema_version") if found else None

    async def set_up(self) -> None:
        db = self._server.db
        with self._server.trying("be set up", MINUTE):
            for change in commands.parse(schema.snapshot(self.backend)):
                await commands.apply(db, change)
        await self._finish(schema.current(self.backend), None)

    async def migrate(self, version: str, changes: Sequence[str]) -> None:
        parsed = [change for text in changes for change in commands.parse(text)]
        with self._server.trying(f"apply schema {version}", None):  # An index can take hours.
            for change in parsed:
                await commands.apply(self._server.db, change)
        while (found := await self.schema_version()) is None or (
            schema.number(found) < schema.number(version)
        ):
            await self._finish(version, found)

    async def _finish(self, version: str, seen: str | None) -> None:
        """Record a version, unless another node has meanwhile."""
        db, meta = self._server.db, await self._meta()
        with self._server.trying("be set up"):
            if seen is None:
                shards: list[Any] = [
                    records.Shard(_id=shard, epoch=0, owner="", claim="", commits=0)
                    for shard in range(meta["shards"])
                ]
                await commands.apply(db, commands.Insert("shards", shards))
            await db.tenuto.update_one(
                {**META, "schema_version": seen}, {"$set": {"schema_version": version}}
            )

    async def _meta(self) -> records.Meta:
        found: list[records.Meta] = await self._server.find("tenuto", META)
        if not found:
            raise StoreError(f"{self._server.url} has no schema. Run `tenuto schema setup`.")
        return found[0]

    async def open(self) -> Store:
        meta = await self._meta()
        if meta["shard_hash"] != SHARD_HASH:
            raise StoreError(
                f"{self._server.url} assigns shards by {meta['shard_hash']}, which this version "
                "of Tenuto does not know. Upgrade Tenuto."
            )
        return MongoStore(self._server, meta["shards"], self._has_bulk_write)

    async def close(self) -> None:
        await self._server.client.close()

"""A keyspace: its set-up, its schema's version, and the settings that Tenuto will not run on."""

import contextlib
import logging
import re
import uuid
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from tenuto.env import SECOND, Env
from tenuto.store import schema
from tenuto.store.cassandra import options, registers
from tenuto.store.cassandra.session import Session, UnknownTable, each
from tenuto.store.cassandra.store import CassandraStore
from tenuto.store.protocol import SHARD_HASH, SHARDS, Database, Store, StoreError
from tenuto.store.urls import Url

log = logging.getLogger(__name__)


_SCHEMA_LAG, _PAUSE = 20 * SECOND, SECOND // 4
_CHANGE = re.compile(r"(CREATE|ALTER) TABLE (?:IF NOT EXISTS )?(\w+)\s+(.*)", re.DOTALL)


class Meta(msgspec.Struct):
    schema_version: str
    shards: int = SHARDS
    shard_hash: str = SHARD_HASH


async def connect(url: Url, env: Env) -> Database:
    session = Session(url, options.read(url), env)
    await session.connect()
    return Keyspace(session)


class Keyspace:
    backend = "cassandra"

    def __init__(self, session: Session) -> None:
        self._session, self._url, self._name = session, session.url, session.url.database

    async def _meta(self) -> Meta | None:
        query = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s"
        tables = {name for (name,) in await self._session.once(query, self._name)}
        if not tables:
            return None
        if registers.TABLE not in tables:
            raise StoreError(f"{self._url} has another program's tables. Name a new keyspace.")
        found = await self._patiently(registers.read, self._session, "meta")
        return msgspec.json.decode(found[""], type=Meta) if found else None

    async def schema_version(self) -> str | None:
        meta = await self._meta()
        return meta.schema_version if meta else None

    async def set_up(self) -> None:
        await self.migrate(schema.current(self.backend), [schema.snapshot(self.backend)])

    async def migrate(self, version: str, changes: Sequence[str]) -> None:
        if await self._is_durable() is None:
            await self._create()
        for statement in re.sub(r"--.*", "", "\n".join(changes)).split(";"):
            if statement.strip():
                change = self._repeatable(statement.strip())
                await self._patiently(self._session.change_schema, change)
        await self._session.await_schema()

        def record(found: dict[str, bytes]) -> tuple[str, bytes] | None:
            meta = msgspec.json.decode(found[""], type=Meta) if found else Meta("0")
            if schema.number(meta.schema_version) >= schema.number(version):
                return None
            return "", msgspec.json.encode(msgspec.structs.replace(meta, schema_version=version))

        await self._patiently(registers.change, self._session, "meta", record)

    async def _patiently[T](self, work: Callable[..., Awaitable[T]], *values: object) -> T:
        """What another node's set-up has just created may not have reached every Cassandra node."""
        for _ in range(_SCHEMA_LAG // _PAUSE):
            with contextlib.suppress(UnknownTable):
                return await work(*values)
            await self._session.env.sleep(_PAUSE)
        return await work(*values)

    def _repeatable(self, statement: str) -> str:
        """An ALTER must say IF NOT EXISTS itself."""
        match = _CHANGE.fullmatch(statement)
        if match is None:
            raise StoreError(f"A schema may only create and alter tables: {statement}")
        verb, table, rest = match.groups()
        if verb == "ALTER":
            return f'ALTER TABLE "{self._name}".{table} {rest}'
        # Two coordinators that create a table at once would each give it a random id, and its
        # replicas would then disagree for good.
        table_id = uuid.uuid5(uuid.NAMESPACE_URL, f"tenuto:{self._name}.{table}")
        word = "AND" if ") WITH " in rest else "WITH"
        return f'CREATE TABLE IF NOT EXISTS "{self._name}".{table} {rest} {word} ID = {table_id}'

    async def _is_durable(self) -> bool | None:
        """None if there is no such keyspace."""
        query = "SELECT durable_writes FROM system_schema.keyspaces WHERE keyspace_name = %s"
        rows = await self._session.once(query, self._name)
        return rows[0][0] if rows else None

    async def _create(self) -> None:
        hosts, copies = self._session.hosts(), self._session.options.replication_factor
        if len(hosts) < copies:
            raise StoreError(
                f"{self._url} would keep {copies} copies of each row, but its data centre has "
                f"{len(hosts)} node(s). Add nodes, or add ?replication_factor={len(hosts)} to the "
                "URL to keep fewer."
            )
        place = hosts[0].datacenter.replace("'", "''")
        await self._session.change_schema(
            f'CREATE KEYSPACE IF NOT EXISTS "{self._name}" WITH replication ='
            f" {{'class': 'NetworkTopologyStrategy', '{place}': {copies}}}"
        )

    async def _check_sync(self, host: object) -> None:
        query = "SELECT value FROM system_views.settings WHERE name = 'commitlog_sync'"
        try:
            found = await self._session.once(query, host=host)
        except StoreError as error:
            log.warning("Cannot see whether %s syncs its commit log: %s", host, error)
            return
        if found == [("periodic",)]:
            raise StoreError(
                f"The Cassandra node {host} has `commitlog_sync: periodic`, so it acknowledges "
                "writes that a power cut would lose. Set it to batch or group in cassandra.yaml, "
                "or add ?commitlog_sync=periodic to the URL to rely on the other replicas."
            )

    async def open(self) -> Store:
        meta = await self._meta()
        if meta is None or meta.shard_hash != SHARD_HASH:
            raise StoreError(f"{self._url} was not set up by this version of Tenuto.")
        if not await self._is_durable():
            raise StoreError(
                f"{self._url} skips the commit log, so a crash would lose acknowledged writes. "
                f"Run: ALTER KEYSPACE {self._name} WITH durable_writes = true"
            )
        if self._session.options.commitlog_sync != "periodic":
            await each(self._check_sync(host) for host in self._session.hosts() if host.is_up)
        return CassandraStore(self._session, meta.shards)

    async def close(self) -> None:
        await self._session.close()

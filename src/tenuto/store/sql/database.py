"""Sets up and updates a server's schema. The version is written last, under a lock."""

from collections.abc import Sequence

from tenuto.store import schema
from tenuto.store.protocol import SHARD_HASH, SHARDS, Store, StoreError
from tenuto.store.sql.driver import Connection, Driver, Use
from tenuto.store.sql.pool import Pool
from tenuto.store.sql.store import SqlStore

_SET_UP_SECONDS = 60
_STEP_SECONDS = 6 * 3600  # A step may build an index of a large table.


class SqlDatabase:
    def __init__(self, driver: Driver) -> None:
        self.backend = driver.backend
        self._driver = driver
        self._pool = Pool(driver)

    async def create_another(self, name: str) -> None:
        """On the same server. The name must need no escapes."""
        await self._pool.change(Use.SCHEMA, f'CREATE DATABASE "{name}"')

    async def schema_version(self) -> str | None:
        return await self._pool.run(Use.READ, self._version)

    async def _version(self, db: Connection) -> str | None:
        tables = sorted(self._driver.text(row[0]) for row in await db.fetch(self._driver.tables))
        if "tenuto_meta" in tables:
            found = await db.fetch("SELECT schema_version FROM tenuto_meta")
            return self._driver.text(found[0][0]) if found else None
        if tables:
            raise StoreError(
                f"{self._driver.url!r} has tables of another program, such as {tables[0]}. "
                "Give Tenuto an empty database."
            )
        return None

    async def set_up(self) -> None:
        shards = ", ".join(f"({shard})" for shard in range(SHARDS))
        meta = (schema.current(self.backend), SHARDS, SHARD_HASH)
        first_rows = f"""
            INSERT INTO shards (shard) VALUES {shards} {self._driver.new_row}
                {self._driver.on_conflict(["shard"])} shard = excluded.shard;
            INSERT INTO tenuto_meta (schema_version, shards, shard_hash) VALUES {meta!r};
        """

        async def work(db: Connection) -> None:
            await db.lock_schema()
            if await self._version(db) is None:
                await db.change_schema([schema.snapshot(self.backend), first_rows])

        await self._pool.run(Use.SCHEMA, work, _SET_UP_SECONDS)

    async def migrate(self, version: str, changes: Sequence[str]) -> None:
        async def work(db: Connection) -> None:
            await db.lock_schema()
            if schema.number(await self._version(db) or "0") < schema.number(version):
                record = f"UPDATE tenuto_meta SET schema_version = '{version}';"
                await db.change_schema([*changes, record])

        await self._pool.run(Use.SCHEMA, work, _STEP_SECONDS)

    async def open(self) -> Store:
        ((shards,),) = await self._pool.fetch(Use.READ, "SELECT shards FROM tenuto_meta")
        return SqlStore(self._pool, shards)

    async def close(self) -> None:
        await self._pool.close()

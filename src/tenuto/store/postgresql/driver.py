"""Connections to PostgreSQL: their settings, and what their errors mean."""

import ssl
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from tenuto.env import MILLISECOND
from tenuto.store.postgresql import dialect
from tenuto.store.protocol import IDLE_TRANSACTION, SearchTimedOut, StoreError
from tenuto.store.sql import rows
from tenuto.store.sql.driver import Conflict, Connection, Fences, Refused, Use
from tenuto.store.sql.translation import ServerTranslation
from tenuto.store.urls import Url

_OLDEST = 14
_IDLE_MILLISECONDS = IDLE_TRANSACTION // MILLISECOND
_SCHEMA_LOCK = int.from_bytes(b"Tenuto")

_SETTINGS = {
    "default_transaction_isolation": "'read committed'",
    "idle_in_transaction_session_timeout": _IDLE_MILLISECONDS,
    "lock_timeout": _IDLE_MILLISECONDS // 3,
    "statement_timeout": 0,
    "jit": "off",
}
# Every query is written for one index. A plain scan of it also marks the dead rows that it meets.
_BY_INDEX = {f"enable_{way}": "off" for way in ("seqscan", "bitmapscan", "hashjoin", "mergejoin")}
_BY_KEY = _BY_INDEX | {"enable_sort": "off", "plan_cache_mode": "force_generic_plan"}
_BY_USE: dict[Use, Mapping[str, object]] = {
    Use.SEARCH: _BY_INDEX | {"max_parallel_workers_per_gather": 0},
    Use.SCHEMA: {},
}
# Not every build has LZ4, and not every system can tell that a client has left.
_IF_POSSIBLE = """
    DO $$ BEGIN
        IF current_setting('synchronous_commit') = 'off' THEN SET synchronous_commit = on; END IF;
        BEGIN SET default_toast_compression = lz4;
        EXCEPTION WHEN invalid_parameter_value THEN END;
        BEGIN SET client_connection_check_interval = 1000;
        EXCEPTION WHEN invalid_parameter_value THEN END;
    END $$
"""
# A client can stop between a statement and the message that commits it. No timeout covers that.
_END_STALLED = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND application_name = 'tenuto'
    AND backend_xid IS NOT NULL AND state = 'active' AND wait_event = 'ClientRead'
    AND xact_start < now() - interval '{_IDLE_MILLISECONDS // 2} ms'
"""

# By SQLSTATE or its class.
_REFUSALS = ("21", "22", "23", "54")
_CONFLICTS = ("40001", "40P01", "55P03")
_REMEDIES = {
    "08": "Check that the server is running, and the network.",
    "28": "Check the URL's user and password, and the server's pg_hba.conf.",
    "3D000": "Create it with CREATE DATABASE.",
    "3F000": "Create the schema that search_path names.",
    "42501": "Make the user the owner of the database, or grant what is missing.",
    "53100": "Free some space on the server's disk.",
    "53300": "Raise max_connections, or close other connections.",
    "57P": "Tenuto goes on when the server is back.",
}


class Postgres:
    backend = "postgresql"
    product = "PostgreSQL"
    translation: type[ServerTranslation] = dialect.PostgresTranslation
    new_row = ""
    time_limit = "SET statement_timeout = {}"
    tables = """
        SELECT relname::text FROM pg_class c WHERE relkind IN ('r', 'p')
        AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
        AND NOT EXISTS (SELECT FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    """

    def __init__(self, url: Url) -> None:
        self.url = url

    async def connect(self, use: Use) -> Connection:
        db = await asyncpg.connect(
            self.url.text,
            target_session_attrs=SessionAttribute.read_write,
            server_settings={"application_name": "tenuto"},
            statement_cache_size=0 if use in (Use.SEARCH, Use.SCHEMA) else 256,
            max_cached_statement_lifetime=0,
            max_cacheable_statement_size=0,
        )
        try:
            await self._check(db)
            settings = {**_SETTINGS, **_BY_USE.get(use, _BY_KEY)}
            await db.execute("".join(f"SET {k} = {v};" for k, v in settings.items()) + _IF_POSSIBLE)
        except BaseException:
            db.terminate()
            raise
        return _Connection(db, use, self.url)

    async def _check(self, db: asyncpg.Connection[Any]) -> None:
        if db.get_server_version().major < _OLDEST:
            raise StoreError(f"{self.url!r} is older than PostgreSQL {_OLDEST}. Upgrade it.")
        if db.get_settings().server_encoding != "UTF8":
            raise StoreError(
                f"{self.url!r} cannot hold all of Unicode. Use a database with ENCODING 'UTF8'."
            )
        if await db.fetchval("SHOW fsync") != "on":
            raise StoreError(
                f"{self.url!r} has fsync off, so a power cut would lose acknowledged work. "
                "Set fsync = on."
            )

    def remedy(self, error: Exception) -> str | None:
        if isinstance(error, ssl.SSLError | FileNotFoundError) or "SSL" in str(error):
            return "Check the URL's sslmode and the files that it names."
        if isinstance(error, asyncpg.exceptions.TargetServerAttributeNotMatched):
            return "Name the primary server, since a standby takes no writes."
        state = getattr(error, "sqlstate", None) or ""
        return next((text for code, text in _REMEDIES.items() if state.startswith(code)), None)

    text = staticmethod(dialect.unescaped)
    on_conflict = staticmethod(dialect.on_conflict)

    def after(self, key: Mapping[str, Any]) -> tuple[str, list[Any]]:
        return f"({rows.columns(key)}) > ({', '.join('?' * len(key))})", list(key.values())


class _Connection:
    def __init__(self, db: asyncpg.Connection[Any], use: Use, url: Url) -> None:
        self._db = db
        self._use = use
        self._url = url

    async def _outcome[T](self, call: Awaitable[T]) -> T:
        try:
            return await call
        except asyncpg.PostgresError as error:
            state = error.sqlstate or ""
            if state in _CONFLICTS:
                if self._use is not Use.SCHEMA:
                    await self._db.execute(_END_STALLED)
                raise Conflict from None
            if state.startswith(_REFUSALS):
                raise Refused(f"PostgreSQL refused a value: {self._url.scrub(error)}") from None
            if isinstance(error, asyncpg.QueryCanceledError) and self._use is Use.SEARCH:
                raise SearchTimedOut from None
            raise

    async def fetch(self, query: str, *values: Any) -> Sequence[Any]:
        return await self._outcome(self._db.fetch(*dialect.bound(query, values)))

    async def change(self, statement: str, *values: Any) -> int:
        status = await self._outcome(self._db.execute(*dialect.bound(statement, values)))
        count = status.rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def write(self, fences: Fences, written: rows.Rows) -> bool:
        arrays: list[Sequence[Any]] = list(zip(*fences, strict=True))
        for kind, some in written.items():
            columns: list[Sequence[Any]] = list(zip(*some, strict=True))
            for at in rows.places(kind, str):
                columns[at] = dialect.all_escaped(columns[at])
            arrays += columns
        ((holds,),) = await self._outcome(self._db.fetch(dialect.commit(tuple(written)), *arrays))
        return bool(holds)

    async def claim(self, owner: str, fences: Fences) -> list[int]:
        claiming = self._db.fetch(dialect.CLAIM, *zip(*fences, strict=True), dialect.escaped(owner))
        return [row[0] for row in await self._outcome(claiming)]

    async def lock_schema(self) -> None:
        lock = f"BEGIN; SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"
        await self._outcome(self._db.execute(lock))

    async def change_schema(self, scripts: Sequence[str]) -> None:
        await self._outcome(self._db.execute("\n;".join([*scripts, "COMMIT"])))

    def is_open(self) -> bool:
        return not self._db.is_closed()

    def close(self) -> None:
        self._db.terminate()

"""Connections to MySQL: their settings, their transactions, and what their errors mean."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import asyncmy
from asyncmy.constants import CLIENT
from asyncmy.errors import MySQLError

from tenuto.env import SECOND
from tenuto.store.mysql import dialect, options
from tenuto.store.protocol import IDLE_TRANSACTION, SearchTimedOut, StoreError
from tenuto.store.sql import rows
from tenuto.store.sql.driver import Conflict, Connection, Fences, Refused, Use
from tenuto.store.sql.translation import ServerTranslation
from tenuto.store.urls import Url
from tenuto.wire.limits import MIB

_OLDEST = (8, 0, 19)
_LEAST_PACKET = 32 * MIB  # Hexadecimal doubles the largest row.
_PACKET_BYTES = 4 * MIB

# Without gap locks, nodes that write neighbouring rows do not wait for each other.
_SETTINGS = """
    SET sql_mode = 'STRICT_ALL_TABLES,ANSI_QUOTES,NO_ENGINE_SUBSTITUTION', autocommit = 1,
    transaction_isolation = 'READ-COMMITTED', innodb_lock_wait_timeout = 2, lock_wait_timeout = 2,
    max_execution_time = 0, sql_safe_updates = 0, sql_select_limit = DEFAULT,
    max_sort_length = 8192, sort_buffer_size = 4194304
"""
_FACTS = """
    SELECT @@innodb_flush_log_at_trx_commit = 1, @@sync_binlog = 1 OR NOT @@log_bin, @@read_only,
    @@max_allowed_packet
"""

# MySQL has no limit on a transaction that idles, so during one the connection gets a short one.
_TIMEOUTS = ("wait_timeout", "net_read_timeout", "net_write_timeout")
_HASTE = "SET " + ", ".join(f"{name} = {IDLE_TRANSACTION // SECOND - 1}" for name in _TIMEOUTS)
_LEISURE = "SET " + ", ".join(f"{name} = DEFAULT" for name in _TIMEOUTS)
_LOCK_SCHEMA = "SELECT get_lock(concat('tenuto.', left(database(), 57)), 1)"

_NULL, _TIMED_OUT = 1048, 3024
_CONFLICTS = (1205, 1213)  # A lock wait that timed out, and a deadlock.
_REFUSALS = (_NULL, 1062, 1118, 1264, 1366, 1406, 1690)  # A duplicate, or too large a value.
_ALREADY_DONE = (1050, 1060, 1061, 1091)  # A table, column or index that exists, or is gone.
_REMEDIES = {
    (1040,): "Raise max_connections, or close other connections.",
    (1043, 2026, 3159): "Check the URL's sslmode and the files that it names.",
    (1044, 1142): "Create the database, and GRANT ALL on it to the user.",
    (1045,): "Check the URL's user and password.",
    (1049,): "Create it with CREATE DATABASE.",
    (1021, 1114): "Free some space on the server's disk.",
    (1290,): "Name the primary server, since a replica takes no writes.",
    (2003,): "Check that the server is running, and the URL's host, port and sslmode.",
    (1053, 2006, 2013, 4031): "Tenuto goes on when the server is back.",
}


def _code(error: Exception) -> int | None:
    return error.args[0] if isinstance(error, MySQLError) and error.args else None


class MySql:
    backend = "mysql"
    product = "MySQL"
    translation: type[ServerTranslation] = dialect.MySqlTranslation
    new_row = dialect.NEW_ROW
    time_limit = "SET max_execution_time = {}"
    tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = database()"

    def __init__(self, url: Url) -> None:
        self.url = url
        self._arguments = options.arguments(url)

    async def connect(self, use: Use) -> Connection:
        raw = await asyncmy.connect(
            **self._arguments, autocommit=None, client_flag=CLIENT.FOUND_ROWS, program_name="tenuto"
        )
        db = _Connection(raw, self.url)
        try:
            self._check_version(raw.get_server_info())
            await db.change(_SETTINGS)
            ((flushes, syncs, read_only, db.packet_bytes),) = await db.fetch(_FACTS)
            self._check(flushes and syncs, read_only, db.packet_bytes)
        except BaseException:
            db.close()
            raise
        return db

    def _check_version(self, version: str) -> None:
        if "MariaDB" in version or tuple(map(int, re.findall(r"\d+", version)[:3])) < _OLDEST:
            oldest = ".".join(map(str, _OLDEST))
            raise StoreError(f"{self.url!r} is {version}. Use MySQL {oldest} or later.")

    def _check(self, is_durable: bool, read_only: bool, packet_bytes: int) -> None:
        if not is_durable:
            raise StoreError(
                f"{self.url!r} does not sync each commit, so a power cut would lose acknowledged "
                "work. Set innodb_flush_log_at_trx_commit = 1 and sync_binlog = 1."
            )
        if read_only:
            raise StoreError(f"{self.url!r} is read-only. Name the primary server.")
        if packet_bytes < _LEAST_PACKET:
            raise StoreError(
                f"{self.url!r} cannot take the largest payloads. "
                f"Set max_allowed_packet to {_LEAST_PACKET // MIB}M or more."
            )

    def remedy(self, error: Exception) -> str | None:
        return next((text for codes, text in _REMEDIES.items() if _code(error) in codes), None)

    def text(self, stored: Any) -> str:
        return stored if isinstance(stored, str) else str(stored, "utf-8")

    def on_conflict(self, key: Sequence[str]) -> str:
        return dialect.ON_CONFLICT

    def after(self, key: Mapping[str, Any]) -> tuple[str, list[Any]]:
        """Spelled out, since a comparison of rows would read the index from its start."""
        (name, value), *rest = key.items()
        if not rest:
            return f'"{name}" > ?', [value]
        later, values = self.after(dict(rest))
        return f'("{name}" > ? OR "{name}" = ? AND {later})', [value, value, *values]


class _Connection:
    def __init__(self, db: Any, url: Url) -> None:
        self.packet_bytes = 0
        self._db = db
        self._url = url

    @contextlib.contextmanager
    def _meaning(self) -> Iterator[None]:
        try:
            yield
        except MySQLError as error:
            if (code := _code(error)) in _CONFLICTS:
                raise Conflict from None
            if code in _REFUSALS:
                raise Refused(f"MySQL refused a value: {self._url.scrub(error)}") from None
            if code == _TIMED_OUT:
                raise SearchTimedOut from None
            raise

    async def fetch(self, query: str, *values: Any) -> Sequence[Any]:
        cursor = self._db.cursor()
        with self._meaning():
            await cursor.execute(dialect.bound(query, values))
        found: Sequence[Any] = await cursor.fetchall()
        return found

    async def change(self, statement: str, *values: Any) -> int:
        with self._meaning():
            return int(await self._db.query(dialect.bound(statement, values)))

    async def _transaction(self, statements: Iterable[str]) -> list[Any]:
        """Returns what it selected. As a rule it is one packet, which needs no more of us."""
        packets, selected, cursor = self._packets(statements), [], self._db.cursor()
        try:
            for packet in packets:
                await cursor.execute(packet)
                while await cursor.nextset():
                    if cursor.description:
                        selected += await cursor.fetchall()
        except MySQLError as error:
            if _code(error) in _CONFLICTS + _REFUSALS:  # The server skipped the rest.
                await self._db.query("ROLLBACK")
                await self._db.query(_LEISURE)
            raise
        return selected

    def _packets(self, statements: Iterable[str]) -> list[bytes]:
        packets, size = [list[bytes]()], 0
        for statement in map(str.encode, (_HASTE, "BEGIN", *statements, "COMMIT", _LEISURE)):
            if len(statement) + 1 >= self.packet_bytes:
                raise Refused("A row is larger than MySQL's max_allowed_packet.")
            if (size := size + len(statement)) > _PACKET_BYTES:
                packets.append([])
                size = len(statement)
            packets[-1].append(statement)
        return [b";".join(packet) for packet in packets]

    async def write(self, fences: Fences, written: rows.Rows) -> bool:
        with self._meaning():
            try:
                await self._transaction([dialect.fence(fences), *dialect.writes(written)])
            except MySQLError as error:
                if _code(error) == _NULL and "epoch" in str(error):
                    return False
                raise
        return True

    async def claim(self, owner: str, fences: Fences) -> list[int]:
        with self._meaning():
            return [shard for (shard,) in await self._transaction(dialect.claim(owner, fences))]

    async def lock_schema(self) -> None:
        await self.change("SET wait_timeout = 10")  # A holder that has stopped loses the lock.
        if not (await self.fetch(_LOCK_SCHEMA))[0][0]:
            raise Conflict

    async def change_schema(self, scripts: Sequence[str]) -> None:
        """Each statement commits by itself, so one that has been run before is passed over."""
        for script in scripts:
            code = re.sub(r"(?m)^\s*--.*", "", script)
            for statement in filter(str.strip, re.split(r"(?m);\s*$", code)):
                with self._meaning():
                    try:
                        await self._db.query(statement)
                    except MySQLError as error:
                        if _code(error) not in _ALREADY_DONE:
                            raise

    def is_open(self) -> bool:
        return not self._db._stream_broken  # As asyncmy's own pool asks.

    def close(self) -> None:
        if transport := self._db._transport:
            transport.abort()  # A close would wait to send what a silent server has not read.
        self._db.close()

"""The store on a SQLite file, in WAL mode, synced to disk at every commit.

Statements run on the event loop: they take microseconds, and a thread would have to win the GIL
back after each row. Only the sync goes to a thread, and only on a disk where it is slow.
"""

import asyncio
import contextlib
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import apsw

from tenuto.env import MILLISECOND, Env
from tenuto.store.protocol import (
    Batch,
    Blob,
    BlobChunk,
    BlobKey,
    BlobUse,
    Chunk,
    Claim,
    ClearAttributes,
    Damaged,
    DeleteBranch,
    DeletePart,
    DeleteRun,
    DeleteWorkflow,
    Dequeue,
    DomainRow,
    Listing,
    Name,
    Named,
    Outcome,
    PutAttribute,
    PutPart,
    PutRequest,
    PutRun,
    PutWorkflow,
    Queued,
    Shards,
    StoreError,
    UpdateListing,
    UpdateRun,
    Wake,
    Write,
)
from tenuto.store.sqlite_file import FAILURES, explain, open_file
from tenuto.store.sqlite_search import Searcher
from tenuto.wire.limits import MIB

_SLOW_SYNC = 2 * MILLISECOND
_PER_BATCH = 50  # Microseconds. A large commit takes long on any disk, and a thread adds to that.

_OR_REPLACE_DATA = "ON CONFLICT DO UPDATE SET data = excluded.data, crc = excluded.crc"
_STATEMENTS: dict[type, tuple[str, ...]] = {
    PutWorkflow: (f"INSERT INTO workflows VALUES (?1, ?2, ?3, crc32(?3)) {_OR_REPLACE_DATA}",),
    DeleteWorkflow: ("DELETE FROM workflows WHERE domain_id = ? AND workflow_id = ?",),
    PutRequest: ("INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?)",),
    PutRun: (
        f"INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, crc32(?6)) {_OR_REPLACE_DATA},"
        " wake_at = excluded.wake_at",
    ),
    UpdateRun: ("UPDATE runs SET data = ?2, crc = crc32(?2) WHERE run_id = ?1",),
    DeleteRun: (
        "DELETE FROM runs WHERE run_id = ?",
        "DELETE FROM parts WHERE run_id = ?",
        "DELETE FROM requests WHERE run_id = ?",
        "DELETE FROM listings WHERE run_id = ?",
        "DELETE FROM attributes WHERE run_id = ?",
    ),
    PutPart: (f"INSERT INTO parts VALUES (?1, ?2, ?3, crc32(?3)) {_OR_REPLACE_DATA}",),
    DeletePart: ("DELETE FROM parts WHERE run_id = ? AND key = ?",),
    Chunk: ("INSERT INTO history VALUES (?1, ?2, ?3, ?4, crc32(?4))",),
    DeleteBranch: ("DELETE FROM history WHERE branch = ?",),
    Queued: ("INSERT INTO backlog VALUES (?, ?, ?, ?, ?, ?, ?)",),
    Dequeue: ("DELETE FROM backlog WHERE queue = ? AND position = ? AND run_id = ?",),
    Listing: (f"INSERT INTO listings VALUES ({', '.join('?' * len(Listing._fields))})",),
    UpdateListing: (
        "UPDATE listings SET update_time = ?2, close_time = ?3, close_status = ?4,"
        " execution_status = ?5, history_length = ?6, details = ?7 WHERE run_id = ?1",
    ),
    ClearAttributes: ("DELETE FROM attributes WHERE run_id = ?",),
    PutAttribute: ("INSERT INTO attributes VALUES (?, ?, ?, ?, ?)",),
    BlobUse: ("INSERT INTO blob_uses VALUES (?, ?, ?, ?)",),
}

_TABLES: dict[type, tuple[str, str]] = {  # With the key by which each is paged.
    PutWorkflow: ("workflows", "rowid"),
    PutRequest: ("requests", "rowid"),
    PutRun: ("runs", "rowid"),
    PutPart: ("parts", "rowid"),
    Chunk: ("history", "rowid"),
    Queued: ("backlog", "queue, position, run_id"),
    Listing: ("listings", "rowid"),
    PutAttribute: ("attributes", "domain_id, name, value, start_time, run_id"),
    Blob: ("blobs", "domain_id, digest"),
    BlobChunk: ("blob_chunks", "rowid"),
    BlobUse: ("blob_uses", "domain_id, digest, id"),
}
_CHECKED = (PutWorkflow, PutRun, PutPart, Chunk)
_DUMP_ROWS, _DUMP_BYTES = 1000, 8 * MIB

_BLOB = "domain_id = ?1 AND digest = ?2"
_PUT_BLOB_CHUNK = (
    "INSERT INTO blobs VALUES (?1, ?2, 0, ?5) ON CONFLICT DO UPDATE SET put_at = ?5;"
    "INSERT OR REPLACE INTO blob_chunks SELECT ?1, ?2, ?3, ?4 FROM blobs"
    f" WHERE {_BLOB} AND put_at = ?5 AND NOT sealed"
)
_OLD_BLOB = f"{_BLOB} AND put_at < ?3"
_DELETE_BLOB_CHUNKS = (  # A few, since a transaction holds up the event loop.
    f"UPDATE blobs SET sealed = 0 WHERE {_OLD_BLOB};"
    f"DELETE FROM blob_chunks WHERE rowid IN (SELECT rowid FROM blob_chunks WHERE {_BLOB} LIMIT 4)"
    f" AND EXISTS (SELECT 1 FROM blobs WHERE {_OLD_BLOB})"
)

# Errors that come from one batch's rows, and say nothing about the store's health.
_REFUSALS = (apsw.ConstraintError, apsw.TooBigError, OverflowError)


def _verified(row: Any) -> Any:
    """A row that ends in data and its checksum, without the checksum."""
    if not isinstance(row[-2], bytes) or zlib.crc32(row[-2]) != row[-1]:
        raise Damaged(f"SQLite could not read: {explain(apsw.CorruptError('a wrong checksum'))}")
    return row[:-1]


def _among(shards: Shards) -> str:
    return "" if shards is None else f"AND shard IN ({', '.join(f'{s:d}' for s in shards)})"


class SqliteStore:
    backend = "sqlite"
    is_shared = False

    def __init__(self, path: str, env: Env) -> None:
        with contextlib.ExitStack() as stack:
            self._writer, self._spare = open_file(path, stack)
            self._writer.create_scalar_function(
                "crc32", cast(Any, zlib.crc32), 1, deterministic=True
            )
            self._reader = self._writer  # Its page cache is warm; the spare's is reset by commits.
            ((self.shards,),) = self._rows("SELECT shards FROM meta")
            # The file has one process, so the epochs that fence a commit can be kept here.
            self._epochs: dict[int, int] = dict(self._rows("SELECT shard, epoch FROM shards"))
            self._resources = stack.pop_all()
        self._env = env
        self._owners: dict[int, str] = {}
        self._searcher = Searcher(self._writer, env)
        self.search, self.count = self._searcher.search, self._searcher.count
        self._turn = asyncio.Lock()
        self._sync_time = 0  # A running average.

    async def _transaction[T](self, work: Callable[[], T], batches: int = 0) -> T:
        """The caller holds `_turn`."""
        db = self._writer
        try:
            db.execute("BEGIN IMMEDIATE")
            try:
                result = work()
                await self._sync(batches)
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")
        except FAILURES as error:
            raise StoreError(f"SQLite could not commit: {explain(error, db)}") from error
        return result

    async def _sync(self, batches: int) -> None:
        if self._sync_time < _SLOW_SYNC or self._spare is self._writer:
            self._timed_commit(batches)
            return
        self._reader = self._spare
        syncing = asyncio.ensure_future(self._env.threads.run(lambda: self._timed_commit(batches)))
        try:
            await asyncio.shield(syncing)
        finally:
            if not syncing.done():  # Cancelled, but the connection is the thread's until it ends.
                await asyncio.wait([syncing])
            self._reader = self._writer

    def _timed_commit(self, batches: int) -> None:
        began = self._env.clock.now()
        self._writer.execute("COMMIT")
        took = self._env.clock.now() - began - batches * _PER_BATCH
        took = max(min(took, 4 * _SLOW_SYNC), 0)  # One checkpoint is no trend.
        self._sync_time += (took - self._sync_time) // 8

    async def claims(self) -> dict[int, Claim]:
        return {s: Claim(epoch, self._owners.get(s, "")) for s, epoch in self._epochs.items()}

    async def claim(self, owner: str, seen: Mapping[int, int]) -> dict[int, int]:
        def work() -> dict[int, int]:
            bump = "UPDATE shards SET epoch = epoch + 1 WHERE shard = ? RETURNING shard, epoch"
            still = [(shard,) for shard, epoch in seen.items() if self._epochs[shard] == epoch]
            return dict(self._writer.executemany(bump, still))

        async with self._turn:
            epochs = await self._transaction(work)
            self._epochs |= epochs
            self._owners |= dict.fromkeys(epochs, owner)
        return epochs

    async def notes(self, prefix: str) -> dict[str, bytes]:
        return dict(self._rows("SELECT * FROM notes WHERE instr(name, ?) = 1", prefix))

    async def put_note(self, name: str, data: bytes | None) -> None:
        if data is None:
            await self._change("DELETE FROM notes WHERE name = ?", name)
        else:
            await self._change("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, data)

    async def commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        async with self._turn:
            return await self._transaction(lambda: self._write(batches), len(batches))

    def _write(self, batches: Sequence[Batch]) -> list[Outcome]:
        epochs, committed = self._epochs, Outcome.COMMITTED
        outcomes = [committed if epochs[b.shard] == b.epoch else Outcome.FENCED for b in batches]
        owned = [index for index, outcome in enumerate(outcomes) if outcome is committed]
        try:
            self._execute(write for index in owned for write in batches[index].writes)
        except _REFUSALS:
            self._writer.execute("ROLLBACK; BEGIN IMMEDIATE")
            for index in owned:
                try:
                    with self._writer:  # A savepoint.
                        self._execute(batches[index].writes)
                except _REFUSALS:
                    outcomes[index] = Outcome.REFUSED
        return outcomes

    def _execute(self, writes: Iterable[Write]) -> None:
        rows: defaultdict[type, list[Any]] = defaultdict(list)
        for write in writes:
            rows[type(write)].append(write)
        for kind, statements in _STATEMENTS.items():
            if kind in rows:
                for statement in statements:
                    self._writer.executemany(statement, rows[kind])

    def _rows(self, query: str, *values: Any) -> list[Any]:
        try:
            return self._reader.execute(query, values).fetchall()
        except FAILURES as error:
            raise StoreError(f"SQLite could not read: {explain(error, self._reader)}") from error

    async def workflow(self, domain_id: str, workflow_id: str) -> bytes | None:
        query = "SELECT data, crc FROM workflows WHERE domain_id = ? AND workflow_id = ?"
        rows = self._rows(query, domain_id, workflow_id)
        return _verified(rows[0])[0] if rows else None

    async def workflow_ids(self, domain_id: str, after: str, before: str, limit: int) -> list[str]:
        query = (
            "SELECT workflow_id FROM workflows WHERE domain_id = ?"
            " AND workflow_id > ? AND workflow_id < ? ORDER BY workflow_id LIMIT ?"
        )
        return [row[0] for row in self._rows(query, domain_id, after, before, limit)]

    async def request(self, domain_id: str, workflow_id: str, key: str) -> str | None:
        query = "SELECT run_id FROM requests WHERE domain_id = ? AND workflow_id = ? AND key = ?"
        rows = self._rows(query, domain_id, workflow_id, key)
        return rows[0][0] if rows else None

    async def run(self, domain_id: str, workflow_id: str, run_id: str) -> tuple[int, bytes] | None:
        query = (
            "SELECT wake_at, data, crc FROM runs"
            " WHERE run_id = ? AND domain_id = ? AND workflow_id = ?"
        )
        rows = self._rows(query, run_id, domain_id, workflow_id)
        return _verified(rows[0]) if rows else None

    async def parts(self, run_id: str) -> dict[str, bytes]:
        return dict(
            map(_verified, self._rows("SELECT key, data, crc FROM parts WHERE run_id = ?", run_id))
        )

    async def history(self, branch: str, first_id: int, end_id: int, size: int) -> list[Chunk]:
        query = "SELECT * FROM history WHERE branch = ? AND last_id >= ? ORDER BY last_id"
        chunks: list[Chunk] = []
        try:
            with contextlib.closing(self._reader.execute(query, (branch, first_id))) as rows:
                for chunk in map(Chunk._make, map(_verified, rows)):
                    if chunk.first_id < end_id:
                        chunks.append(chunk)
                    size -= len(chunk.data)
                    if size <= 0 or chunk.last_id + 1 >= end_id:
                        break
        except FAILURES as error:
            raise StoreError(f"SQLite could not read: {explain(error, self._reader)}") from error
        return chunks

    async def wakeups(
        self, after: tuple[int, str], until: int, limit: int, shards: Shards = None
    ) -> list[Wake]:
        query = (
            "SELECT wake_at, run_id, domain_id, workflow_id FROM runs"
            f" WHERE (wake_at, run_id) > (?, ?) AND wake_at <= ? {_among(shards)}"
            " ORDER BY wake_at, run_id LIMIT ?"
        )
        return [Wake._make(row) for row in self._rows(query, *after, until, limit)]

    async def backlog(
        self, queue: str, after: tuple[int, str], limit: int, shards: Shards = None
    ) -> list[Queued]:
        query = (
            "SELECT * FROM backlog WHERE queue = ? AND (position, run_id) > (?, ?)"
            f" {_among(shards)} ORDER BY position, run_id LIMIT ?"
        )
        return [Queued._make(row) for row in self._rows(query, queue, *after, limit)]

    async def backlog_size(self, queue: str) -> int:
        return int(self._rows("SELECT count(*) FROM backlog WHERE queue = ?", queue)[0][0])

    async def next_backlog(self, after: str) -> str:
        return str(self._rows("SELECT min(queue) FROM backlog WHERE queue > ?", after)[0][0] or "")

    async def attribute_values(
        self, domain_id: str, name: str, after: str, limit: int
    ) -> list[str]:
        query = (
            "SELECT value FROM attributes WHERE domain_id = ? AND name = ? AND value > ?"
            " ORDER BY value LIMIT ?"
        )
        return [row[0] for row in self._rows(query, domain_id, name, after, limit)]

    async def listings(self, run_ids: Sequence[str]) -> list[Listing]:
        query = f"SELECT * FROM listings WHERE run_id IN ({', '.join('?' * len(run_ids))})"
        return [Listing._make(row) for row in self._rows(query, *run_ids)]

    async def attribute_kinds(self) -> dict[str, int]:
        return dict(self._rows("SELECT name, kind FROM attribute_kinds"))

    async def add_attribute_kinds(self, kinds: dict[str, int]) -> None:
        add = "INSERT OR IGNORE INTO attribute_kinds VALUES (?, ?)"
        async with self._turn:
            await self._transaction(lambda: self._writer.executemany(add, list(kinds.items())))

    async def domains(self) -> list[DomainRow]:
        return [
            DomainRow._make(_verified(row))
            for row in self._rows("SELECT * FROM domains ORDER BY id")
        ]

    async def put_domain(self, row: DomainRow) -> bool:
        create = "INSERT OR IGNORE INTO domains VALUES (?1, ?2, ?3, ?4, crc32(?4))"
        change = (
            "UPDATE OR IGNORE domains SET name = ?2, revision = ?3, data = ?4, crc = crc32(?4)"
            " WHERE id = ?1 AND revision = ?3 - 1"
        )

        return await self._change(create if row.revision == 1 else change, *row)

    async def _change(self, statements: str, *values: Any) -> bool:
        """Says whether the last statement changed a row."""

        def work() -> bool:
            for statement in statements.split(";"):
                self._writer.execute(statement, values)
            return self._writer.changes() > 0

        async with self._turn:
            return await self._transaction(work)

    async def put_blob_chunk(self, key: BlobKey, index: int, data: bytes, now: int) -> None:
        await self._change(_PUT_BLOB_CHUNK, *key, index, data, now)

    async def seal_blob(self, key: BlobKey, now: int) -> None:
        await self._change(f"UPDATE blobs SET sealed = 1, put_at = ?3 WHERE {_BLOB}", *key, now)

    async def renew_blob(self, key: BlobKey, now: int) -> bool:
        renew = f"UPDATE blobs SET put_at = ?3 WHERE {_BLOB}"
        return await self._change(f"{renew} AND NOT sealed; {renew} AND sealed", *key, now)

    async def blob_chunk(self, key: BlobKey, index: int, sealed: bool) -> bytes | None:
        query = (
            "SELECT data FROM blobs JOIN blob_chunks USING (domain_id, digest)"
            f" WHERE {_BLOB} AND position = ?3 AND sealed >= ?4"
        )
        rows = self._rows(query, *key, index, sealed)
        return rows[0][0] if rows else None

    async def names(self, kind: Named, after: Name | None, limit: int) -> list[Name]:
        after = after or Name("", "")
        if kind is PutWorkflow:
            query = "SELECT domain_id, workflow_id FROM workflows"
            query += " WHERE (domain_id, workflow_id) > (?1, ?2) ORDER BY 1, 2 LIMIT ?4"
        else:
            query = f"SELECT domain_id, workflow_id, run_id FROM {_TABLES[kind][0]}"
            query += " WHERE run_id > ?3 ORDER BY run_id LIMIT ?4"
        return [Name(*row) for row in self._rows(query, *after, limit)]

    async def has_blob_use(self, key: BlobKey) -> bool:
        return bool(self._rows(f"SELECT 1 FROM blob_uses WHERE {_BLOB} LIMIT 1", *key))

    async def delete_blob_use(self, use: BlobUse) -> None:
        await self._change(f"DELETE FROM blob_uses WHERE {_BLOB} AND id = ?3", *use[:3])

    async def delete_blob(self, key: BlobKey, put_before: int) -> bool:
        while await self._change(_DELETE_BLOB_CHUNKS, *key, put_before):
            await asyncio.sleep(0)
        return await self._change(f"DELETE FROM blobs WHERE {_OLD_BLOB}", *key, put_before)

    async def dump(self, kind: type[Any]) -> AsyncIterator[list[Any]]:
        table, key = _TABLES[kind]
        width, after = key.count(",") + 1, ()
        while True:
            later = f"WHERE ({key}) > ({', '.join('?' * width)})" if after else ""
            query = f"SELECT {key}, * FROM {table} {later} ORDER BY {key} LIMIT {_DUMP_ROWS}"
            page, room = [], _DUMP_BYTES
            try:
                with contextlib.closing(self._reader.execute(query, after)) as rows:
                    for row in rows:
                        after, row = row[:width], row[width:]
                        page.append(kind._make(_verified(row) if kind in _CHECKED else row))
                        if (room := room - sum(len(v) for v in row if type(v) is bytes)) <= 0:
                            break
            except FAILURES as error:
                raise StoreError(f"SQLite could not read: {explain(error)}") from error
            if not page:
                return
            yield page

    async def close(self) -> None:
        await self._searcher.close()
        async with self._turn:
            self._resources.close()

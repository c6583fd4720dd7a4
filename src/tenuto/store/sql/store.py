"""The store's calls as SQL. A commit and a claim conflict on the rows of their shards."""

import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from tenuto.store.gathering import Gathering
from tenuto.store.protocol import (
    Batch,
    BlobChunk,
    BlobKey,
    BlobUse,
    Chunk,
    Claim,
    DeleteBranch,
    DeleteRun,
    DomainRow,
    Listing,
    Name,
    Named,
    Outcome,
    Queued,
    Shards,
    StoreError,
    Wake,
)
from tenuto.store.sql import rows
from tenuto.store.sql.driver import Connection, Fences, Refused, Use
from tenuto.store.sql.pool import Pool
from tenuto.store.sql.rows import columns, fields
from tenuto.store.sql.search import Searcher
from tenuto.store.sql.values import HEAD
from tenuto.wire.limits import HISTORY_BYTES, MIB

_BYTES_A_SECOND = 2 * MIB  # A large commit gets time for a server as slow as this.
_DUMP_ROWS, _DUMP_BYTES, _DUMP_SECONDS = 1000, 8 * MIB, 60

_BLOB = "domain_id = ? AND digest = ?"

# The inner query adds up sizes, so that the server neither reads nor sends what is not wanted.
_HISTORY = f"""
    SELECT {columns(Chunk._fields)} FROM history WHERE branch = ? AND last_id BETWEEN ? AND (
        SELECT max(last_id) FROM (
            SELECT first_id, last_id, sum(size) OVER (ORDER BY last_id) - size AS earlier FROM (
                SELECT first_id, last_id, size FROM history WHERE branch = ? AND last_id >= ?
                ORDER BY last_id LIMIT ?
            ) ahead
        ) summed WHERE first_id < ? AND earlier < ?
    ) ORDER BY last_id
"""


class SqlStore:
    is_shared = True

    def __init__(self, pool: Pool, shards: int) -> None:
        self.backend, self.shards = pool.driver.backend, shards
        self._pool, self._driver, self._text = pool, pool.driver, pool.driver.text
        self._workflows = Gathering(self._read_workflows)
        self._runs = Gathering(self._read_runs)
        self._failed_deletes: set[Any] = set()
        searcher = Searcher(pool)
        self.search, self.count = searcher.search, searcher.count

    async def _read(self, query: str, *values: Any) -> Sequence[Any]:
        return await self._pool.fetch(Use.READ, query, *values)

    async def _texts(self, query: str, *values: Any) -> list[str]:
        return [self._text(row[0]) for row in await self._read(query, *values)]

    async def _records(self, kind: type, source: str, *values: Any) -> list[Any]:
        found = await self._read(f"SELECT {columns(fields(kind))} FROM {source}", *values)
        return [rows.record(kind, row, self._text) for row in found]

    async def claims(self) -> dict[int, Claim]:
        found = await self._pool.fetch(Use.CONTROL, "SELECT shard, epoch, owner FROM shards")
        return {shard: Claim(epoch, self._text(owner)) for shard, epoch, owner in found}

    async def claim(self, owner: str, seen: Mapping[int, int]) -> dict[int, int]:
        if not (fences := sorted(seen.items())):
            return {}
        won = await self._pool.run(Use.COMMIT, lambda db: db.claim(owner, fences))
        return {shard: seen[shard] + 1 for shard in won}

    async def notes(self, prefix: str) -> dict[str, bytes]:
        query = "SELECT name, data FROM notes WHERE position(? IN name) = 1"
        found = await self._pool.fetch(Use.CONTROL, query, prefix)
        return {self._text(name): data for name, data in found}

    async def put_note(self, name: str, data: bytes | None) -> None:
        if data is None:
            await self._pool.change(Use.CONTROL, "DELETE FROM notes WHERE name = ?", name)
        else:
            put = f"INSERT INTO notes (name, data) VALUES (?, ?) {self._or_set('data', 'name')}"
            await self._pool.change(Use.CONTROL, put, name, data)

    def _or_set(self, column: str, *key: str) -> str:
        return f"{self._driver.new_row} {self._driver.on_conflict(key)} {rows.replacing([column])}"

    async def commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        """As a rule one transaction. One that is known to have left nothing is taken apart."""
        if not batches:
            return []
        fences = sorted({(batch.shard, batch.epoch) for batch in batches})
        if written := rows.of(batches):
            try:
                if await self._write(fences, written):
                    return [Outcome.COMMITTED] * len(batches)
            except Refused:
                if not (half := len(batches) // 2):
                    return [Outcome.REFUSED]
                return await self.commit(batches[:half]) + await self.commit(batches[half:])
        # To only ask takes no lock: a claim that this does not see has not returned yet.
        query = "SELECT shard, epoch FROM shards WHERE shard IN ?"
        found = await self._pool.fetch(Use.COMMIT, query, [shard for shard, _ in fences])
        epochs = {shard: epoch for shard, epoch in found}  # noqa: C416 - a row is not a tuple
        held = [epochs.get(batch.shard) == batch.epoch for batch in batches]
        owned = list(itertools.compress(batches, held))
        outcomes = iter(await self.commit(owned) if written else [Outcome.COMMITTED] * len(owned))
        return [next(outcomes) if holds else Outcome.FENCED for holds in held]

    async def _write(self, fences: Fences, written: rows.Rows) -> bool:
        """How much a delete has to do cannot be seen, so one that has failed gets longer."""
        deletes = {*written.get(DeleteBranch, ()), *written.get(DeleteRun, ())}
        seconds = rows.size(written) / _BYTES_A_SECOND
        if not deletes.isdisjoint(self._failed_deletes):
            seconds += HISTORY_BYTES / _BYTES_A_SECOND
        try:
            return await self._pool.run(Use.COMMIT, lambda db: db.write(fences, written), seconds)
        except StoreError:
            self._failed_deletes = deletes or self._failed_deletes
            raise

    async def workflow(self, domain_id: str, workflow_id: str) -> bytes | None:
        key = (domain_id, workflow_id)
        return (await self._workflows.ask(key)).get(key)

    async def _read_workflows(self, keys: list[tuple[str, str]]) -> dict[tuple[str, str], bytes]:
        query = (
            "SELECT domain_id, workflow_id, data FROM workflows"
            " WHERE domain_id IN ? AND workflow_id IN ?"
        )
        found = await self._read(query, list({key[0] for key in keys}), [key[1] for key in keys])
        return {(self._text(domain), self._text(name)): data for domain, name, data in found}

    async def workflow_ids(self, domain_id: str, after: str, before: str, limit: int) -> list[str]:
        query = (
            "SELECT workflow_id FROM workflows WHERE domain_id = ?"
            " AND workflow_id > ? AND workflow_id < ? ORDER BY workflow_id LIMIT ?"
        )
        return await self._texts(query, domain_id, after, before, limit)

    async def request(self, domain_id: str, workflow_id: str, key: str) -> str | None:
        query = "SELECT run_id FROM requests WHERE domain_id = ? AND workflow_id = ? AND digest = ?"
        found = await self._texts(query, domain_id, workflow_id, rows.digest(key))
        return found[0] if found else None

    async def run(self, domain_id: str, workflow_id: str, run_id: str) -> tuple[int, bytes] | None:
        key = (domain_id, workflow_id, run_id)
        return (await self._runs.ask(key)).get(key)

    async def _read_runs(self, keys: list[tuple[str, ...]]) -> dict[Any, tuple[int, bytes]]:
        query = "SELECT domain_id, workflow_id, run_id, wake_at, data FROM runs WHERE run_id IN ?"
        found = await self._read(query, [key[2] for key in keys])
        return {tuple(map(self._text, key)): (wake_at, data) for *key, wake_at, data in found}

    async def parts(self, run_id: str) -> dict[str, bytes]:
        found = await self._read('SELECT "key", data FROM parts WHERE run_id = ?', run_id)
        return {self._text(key): data for key, data in found}

    async def history(self, branch: str, first_id: int, end_id: int, size: int) -> list[Chunk]:
        most, start = max(end_id - first_id, 1), (branch, first_id)
        found = await self._read(_HISTORY, *start, *start, most, end_id, max(size, 1))
        return [Chunk(branch, first, last, data) for _, first, last, data in found]

    async def wakeups(
        self, after: tuple[int, str], until: int, limit: int, shards: Shards = None
    ) -> list[Wake]:
        source = self._driver.translation.indexed("runs", "r", "runs_by_wake")
        query = f"SELECT wake_at, run_id, domain_id, workflow_id FROM {source} WHERE wake_at <= ?"
        return await self._page(Wake, query, until, "wake_at", after, limit, shards)

    async def backlog(
        self, queue: str, after: tuple[int, str], limit: int, shards: Shards = None
    ) -> list[Queued]:
        query = f"SELECT {columns(Queued._fields)} FROM backlog WHERE queue = ?"
        return await self._page(Queued, query, queue, "position", after, limit, shards)

    async def _page(
        self,
        kind: type,
        query: str,
        value: int | str,
        order: str,
        after: tuple[int, str],
        limit: int,
        shards: Shards,
    ) -> list[Any]:
        later, values = self._driver.after({order: after[0], "run_id": after[1]})
        if shards is not None:
            if not shards:
                return []
            later, values = f"{later} AND shard IN ?", [*values, list(shards)]
        query = f"{query} AND {later} ORDER BY {order}, run_id LIMIT ?"
        found = await self._read(query, value, *values, limit)
        return [rows.record(kind, row, self._text) for row in found]

    async def backlog_size(self, queue: str) -> int:
        return int((await self._read("SELECT count(*) FROM backlog WHERE queue = ?", queue))[0][0])

    async def next_backlog(self, after: str) -> str:
        query = "SELECT queue FROM backlog WHERE queue > ? ORDER BY queue LIMIT 1"
        return "".join(await self._texts(query, after))

    async def attribute_values(
        self, domain_id: str, name: str, after: str, limit: int
    ) -> list[str]:
        source = self._driver.translation.indexed("attributes", "a", "attributes_by_value")
        query = (
            f"SELECT value FROM {source} WHERE domain_id = ? AND name = ? AND head >= ?"
            " AND value > ? ORDER BY head, value LIMIT ?"
        )
        return await self._texts(query, domain_id, name, after[:HEAD], after, limit)

    async def listings(self, run_ids: Sequence[str]) -> list[Listing]:
        if not run_ids:
            return []
        return await self._records(Listing, "listings WHERE run_id IN ?", list(run_ids))

    async def attribute_kinds(self) -> dict[str, int]:
        found = await self._read("SELECT name, kind FROM attribute_kinds")
        return {self._text(name): kind for name, kind in found}

    async def add_attribute_kinds(self, kinds: dict[str, int]) -> None:
        if not kinds:
            return
        add = (
            f"INSERT INTO attribute_kinds (name, kind) VALUES {', '.join(['(?, ?)'] * len(kinds))} "
            + self._or_set("name", "name")
        )
        pairs = sorted((name, int(kind)) for name, kind in kinds.items())
        await self._pool.change(Use.READ, add, *itertools.chain(*pairs))

    async def domains(self) -> list[DomainRow]:
        return await self._records(DomainRow, "domains ORDER BY id")

    async def put_domain(self, row: DomainRow) -> bool:
        create = "INSERT INTO domains (id, name, revision, data) VALUES (?, ?, ?, ?)"
        change = "UPDATE domains SET name = ?, revision = ?, data = ? WHERE id = ? AND revision = ?"
        try:
            if row.revision == 1:
                return await self._pool.change(Use.READ, create, *row) == 1
            before = row.revision - 1
            return await self._pool.change(Use.READ, change, *row[1:], row.id, before) == 1
        except Refused:
            return False

    async def put_blob_chunk(self, key: BlobKey, index: int, data: bytes, now: int) -> None:
        note = "INSERT INTO blobs (domain_id, digest, sealed, put_at) VALUES (?, ?, FALSE, ?) "
        # The lock keeps a seal from coming between the look and the write.
        put = (
            "INSERT INTO blob_chunks (domain_id, digest, position, data) SELECT * FROM ("
            "SELECT domain_id, digest, ? AS position, ? AS data FROM blobs"
            f" WHERE {_BLOB} AND NOT sealed FOR SHARE) excluded"
            f" {self._driver.on_conflict(rows.TABLES[BlobChunk].key)} data = excluded.data"
        )

        async def work(db: Connection) -> None:
            await db.change(note + self._or_set("put_at", *BlobKey._fields), *key, now)
            await db.change(put, index, data, *key)

        await self._pool.run(Use.READ, work)

    async def seal_blob(self, key: BlobKey, now: int) -> None:
        seal = f"UPDATE blobs SET sealed = TRUE, put_at = ? WHERE {_BLOB}"
        await self._pool.change(Use.READ, seal, now, *key)

    async def renew_blob(self, key: BlobKey, now: int) -> bool:
        renew = f"UPDATE blobs SET put_at = ? WHERE {_BLOB}"
        if await self._pool.change(Use.READ, f"{renew} AND sealed", now, *key):
            return True
        await self._pool.change(Use.READ, renew, now, *key)
        return False

    async def blob_chunk(self, key: BlobKey, index: int, sealed: bool) -> bytes | None:
        query = (
            f"SELECT data FROM blob_chunks WHERE {_BLOB} AND position = ?"
            f" AND (SELECT sealed FROM blobs WHERE {_BLOB}) >= ?"
        )
        found = await self._read(query, *key, index, *key, sealed)
        return found[0][0] if found else None

    async def names(self, kind: Named, after: Name | None, limit: int) -> list[Name]:
        table, after = rows.TABLES[kind], after or Name("", "")
        later, values = self._driver.after({name: getattr(after, name) for name in table.key})
        wanted = columns(name for name in Name._fields if name in kind._fields)
        query = f"SELECT {wanted} FROM {table.name} WHERE {later} ORDER BY {columns(table.key)}"
        found = await self._read(f"{query} LIMIT ?", *values, limit)
        return [Name(*map(self._text, row)) for row in found]

    async def has_blob_use(self, key: BlobKey) -> bool:
        return bool(await self._read(f"SELECT 1 FROM blob_uses WHERE {_BLOB} LIMIT 1", *key))

    async def delete_blob_use(self, use: BlobUse) -> None:
        delete = f"DELETE FROM blob_uses WHERE {_BLOB} AND id = ?"
        await self._pool.change(Use.READ, delete, *use[:3])

    async def delete_blob(self, key: BlobKey, put_before: int) -> bool:
        change, old, values = self._pool.change, f"{_BLOB} AND put_at < ?", (*key, put_before)
        if not await change(Use.READ, f"UPDATE blobs SET sealed = FALSE WHERE {old}", *values):
            return False
        # The lock makes a put wait, so that its chunk comes after this.
        delete = (
            f"DELETE FROM blob_chunks WHERE {_BLOB} AND position = ?"
            f" AND EXISTS (SELECT 1 FROM blobs WHERE {old} FOR SHARE)"
        )
        for (index,) in await self._read(f"SELECT position FROM blob_chunks WHERE {_BLOB}", *key):
            await change(Use.READ, delete, *key, index, *values)
        return await change(Use.READ, f"DELETE FROM blobs WHERE {old}", *values) == 1

    async def dump(self, kind: type[Any]) -> AsyncIterator[list[Any]]:
        table = rows.TABLES[kind]
        page = await self._dump_page(table, None, 1)
        while page:
            yield list(map(rows.as_written, page))
            page = await self._dump_page(table, page[-1], min(8 * len(page), _DUMP_ROWS))

    async def _dump_page(self, table: rows.Table, last: Any, most: int) -> list[Any]:
        later, values = "TRUE", list[Any]()
        if last is not None:
            later, values = self._driver.after({name: getattr(last, name) for name in table.key})
        ahead = f"FROM {table.name} WHERE {later} ORDER BY {columns(table.key)} LIMIT ?"
        large = [f"length({name})" for name, of in fields(table.row).items() if of is bytes]

        async def read(db: Connection) -> Sequence[Any]:
            sizes = await db.fetch(f"SELECT {' + '.join(large) or 0} {ahead}", *values, most)
            totals = itertools.accumulate(row[0] for row in sizes)
            count = max(sum(total <= _DUMP_BYTES for total in totals), 1)
            return await db.fetch(f"SELECT {columns(fields(table.row))} {ahead}", *values, count)

        found = await self._pool.run(Use.READ, read, _DUMP_SECONDS)
        return [rows.record(table.row, row, self._text) for row in found]

    async def close(self) -> None:
        await self._pool.close()

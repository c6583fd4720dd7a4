"""The `Store` protocol on Cassandra's tables."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from tenuto.store import protocol as p
from tenuto.store.cassandra import claims, dump, indexes, layout, mutations, records, registers
from tenuto.store.cassandra.blobs import Blobs
from tenuto.store.cassandra.indexes import WHOLE, Index, Indexes, Point
from tenuto.store.cassandra.journal import Journal
from tenuto.store.cassandra.layout import decode, encode
from tenuto.store.cassandra.mutations import key
from tenuto.store.cassandra.plan import Plan, chunk_key, name_key
from tenuto.store.cassandra.records import Record
from tenuto.store.cassandra.search import Searcher
from tenuto.store.cassandra.session import Session

_LAST_LETTER = "\U0010ffff"


class CassandraStore(Blobs):
    backend = "cassandra"
    is_shared = True

    def __init__(self, session: Session, shards: int) -> None:
        super().__init__(session)
        self.shards = shards
        self._journal = Journal(session, shards)
        self._indexes = Indexes(session)
        self.claim = self._journal.claim
        searcher = Searcher(session, self._indexes)
        self.search, self.count = searcher.search, searcher.count

    async def claims(self) -> dict[int, p.Claim]:
        table = await claims.read(self._session, self.shards)
        return {number: p.Claim(s.epoch, s.owner) for number, s in enumerate(table.shards)}

    async def notes(self, prefix: str) -> dict[str, bytes]:
        query = "SELECT name, data FROM $notes WHERE shelf = 0 AND name >= ? AND name <= ?"
        return dict(await self._session.rows(query, prefix, prefix + _LAST_LETTER))

    async def put_note(self, name: str, data: bytes | None) -> None:
        if data is None:
            await self._session.rows("DELETE FROM $notes WHERE shelf = 0 AND name = ?", name)
        else:
            put = "UPDATE $notes SET data = ? WHERE shelf = 0 AND name = ?"
            await self._session.rows(put, data, name)

    async def commit(self, batches: Sequence[p.Batch]) -> list[p.Outcome]:
        plan = Plan(self._session, self._journal.writer)
        outcomes = await self._journal.commit(batches, plan)
        self._indexes.suspect(plan.thinned)
        return outcomes

    async def workflow(self, domain_id: str, workflow_id: str) -> bytes | None:
        id = key(domain_id, workflow_id)
        return (await records.partition(self._session, "workflows", id)).get("")

    async def workflow_ids(self, domain_id: str, after: str, before: str, limit: int) -> list[str]:
        return [each.key for each in await self._names(key(domain_id), after, before, limit)]

    async def attribute_values(
        self, domain_id: str, name: str, after: str, limit: int
    ) -> list[str]:
        id, past = key(domain_id, name), name_key(after, _LAST_LETTER)
        return [each.data.decode() for each in await self._names(id, past, _LAST_LETTER, limit)]

    async def _names(self, id: str, after: str, before: str, limit: int) -> list[Record]:
        found: list[Record] = []
        where = "WHERE id = ? AND key > ? AND key < ?"
        async for page in records.pages(self._session, "names", where, id, after, before):
            if len(found := found + page) >= limit:
                break
        return found[:limit]

    async def request(self, domain_id: str, workflow_id: str, key: str) -> str | None:
        id = mutations.key(domain_id, workflow_id, key)
        found = await records.partition(self._session, "requests", id)
        return found[""].decode() if found else None

    async def run(self, domain_id: str, workflow_id: str, run_id: str) -> tuple[int, bytes] | None:
        where = "WHERE id = ? AND key >= ?"  # Which leaves out its listing.
        found = await records.read(self._session, "runs", where, key(run_id), layout.KEYS)
        place = layout.decode_keys(found[0].data).place if len(found) == 2 else None
        return (
            (place[3], found[1].data) if place and place[1:3] == (domain_id, workflow_id) else None
        )

    async def parts(self, run_id: str) -> dict[str, bytes]:
        return await records.partition(self._session, "parts", key(run_id))

    async def history(self, branch: str, first_id: int, end_id: int, size: int) -> list[p.Chunk]:
        # Each chunk has an event, so no more can hold the range.
        values = (key(branch), chunk_key(first_id), min(max(end_id - first_id, 1), 2**31 - 1))
        where, chunks = "WHERE id = ? AND key >= ? LIMIT ?", list[p.Chunk]()
        async for page in records.pages(self._session, "history", where, *values, size=size):
            for record in page:
                chunk = dump.chunk(branch, record)
                if chunk.first_id < end_id:
                    chunks.append(chunk)
                size -= len(chunk.data)
                if size <= 0 or chunk.last_id + 1 >= end_id:
                    return chunks
        return chunks

    async def wakeups(
        self, after: Point, until: int, limit: int, shards: p.Shards = None
    ) -> list[p.Wake]:
        before = (min(until, indexes.LAST), _LAST_LETTER)
        rows = await self._rows(indexes.WAKEUPS, after, before, limit, shards)
        return [p.Wake(row.position, row.run_id, *decode(row.data)[1:]) for row in rows]

    async def backlog(
        self, queue: str, after: Point, limit: int, shards: p.Shards = None
    ) -> list[p.Queued]:
        rows = await self._rows(indexes.backlog(queue), after, WHOLE[1], limit, shards)
        return [dump.queued(queue, row) for row in rows]

    async def _rows(
        self, index: Index, after: Point, before: Point, limit: int, shards: p.Shards
    ) -> list[indexes.Row]:
        """Of an index whose rows begin with their shard."""
        found: list[indexes.Row] = []
        wanted = None if shards is None else set(shards)
        if wanted is None or wanted:
            async for page in self._indexes.scan(index, after, before):
                found += (row for row in page if wanted is None or decode(row.data)[0] in wanted)
                if len(found) >= limit:
                    break
        return found[:limit]

    async def backlog_size(self, queue: str) -> int:
        return sum([some async for some in self._indexes.counts(indexes.backlog(queue))])

    async def next_backlog(self, after: str) -> str:
        return await anext(self._indexes.backlogs(after), "")

    async def listings(self, run_ids: Sequence[str]) -> list[p.Listing]:
        found = await layout.read(self._session, run_ids, layout.CHANGING, layout.FIXED)
        return list(filter(None, (layout.listing(id, own) for id, own in found.items())))

    async def attribute_kinds(self) -> dict[str, int]:
        return _kinds(await registers.read(self._session, "attribute kinds"))

    async def add_attribute_kinds(self, kinds: dict[str, int]) -> None:
        await registers.change(
            self._session, "attribute kinds", lambda found: ("", encode(kinds | _kinds(found)))
        )

    async def domains(self) -> list[p.DomainRow]:
        return _domains(await registers.read(self._session, "domains"))

    async def put_domain(self, row: p.DomainRow) -> bool:
        mine = self._session.env.new_id()  # Tells this write from the same one by another node.

        def edit(found: dict[str, bytes]) -> tuple[str, bytes] | None:
            rows = {each.id: each for each in _domains(found)}
            old = rows.pop(row.id, None)
            is_next = row.revision == (old.revision if old else 0) + 1
            if not is_next or any(each.name == row.name for each in rows.values()):
                return None
            return row.id, encode((*row[1:], mine))

        found = await registers.change(self._session, "domains", edit)
        return row.id in found and decode(found[row.id])[-1] == mine

    async def names(self, kind: p.Named, after: p.Name | None, limit: int) -> list[p.Name]:
        found: list[p.Name] = []
        async for page in dump.names(self._session, kind, after):
            if len(found := found + page) >= limit:
                break
        return found[:limit]

    async def dump(self, kind: type[Any]) -> AsyncIterator[list[Any]]:
        own: Mapping[type, Any] = {p.Blob: self._dump_blobs, p.BlobChunk: self._dump_blob_chunks}
        pages = own[kind]() if kind in own else dump.pages(self._session, self._indexes, kind)
        async for page in pages:
            if page:
                yield page

    async def close(self) -> None:
        await self._indexes.close()
        await self._session.close()


def _kinds(found: dict[str, bytes]) -> dict[str, int]:
    return dict(decode(found[""])) if found else {}


def _domains(found: dict[str, bytes]) -> list[p.DomainRow]:
    return [p.DomainRow(id, *decode(data)[:-1]) for id, data in found.items()]

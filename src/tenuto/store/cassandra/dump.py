"""Reads whole tables back into the rows that were written."""

import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from tenuto.store import protocol as p
from tenuto.store.cassandra import indexes, layout, records
from tenuto.store.cassandra.layout import decode
from tenuto.store.cassandra.mutations import key, parts_of
from tenuto.store.cassandra.records import Record
from tenuto.store.cassandra.session import Session

_TABLES: dict[type, str] = {
    p.PutWorkflow: "workflows",
    p.PutRequest: "requests",
    p.PutPart: "parts",
    p.Chunk: "history",
    p.BlobUse: "blob_uses",
}


def chunk(branch: str, record: Record) -> p.Chunk:
    first_id, data = decode(record.data)
    return p.Chunk(branch, first_id, int(record.key), data)


def queued(queue: str, row: indexes.Row) -> p.Queued:
    return p.Queued(queue, row.position, row.run_id, *decode(row.data))


async def pages(session: Session, lists: indexes.Indexes, kind: type) -> AsyncIterator[list[Any]]:
    if kind is p.Queued:
        async for queue in lists.backlogs(""):
            async for rows in lists.scan(indexes.backlog(queue), *indexes.WHOLE):
                yield [queued(queue, row) for row in rows]
    elif kind in _TABLES:
        async for page in records.pages(session, _TABLES[kind]):
            yield [row for record in page for row in _of_record(kind, record)]
    else:
        held: list[Record] = []  # A run's records may go on in the next page.
        async for page in records.pages(session, "runs"):
            *whole, held = (list(g) for _, g in itertools.groupby(held + page, lambda r: r.id))
            yield [row for run in whole for row in _of_run(kind, run)]
        yield list(_of_run(kind, held)) if held else []


async def names(
    session: Session, kind: p.Named, after: p.Name | None
) -> AsyncIterator[list[p.Name]]:
    """In the order of their partitions' tokens."""
    is_workflow = kind is p.PutWorkflow
    where, values = "WHERE key = ?", ["" if is_workflow else layout.KEYS]
    if after is not None:
        where += " AND token(id) > token(?)"
        values.append(key(*after[:2]) if is_workflow else key(after.run_id))
    table = "workflows" if is_workflow else "runs"
    async for page in records.pages(session, table, f"{where} ALLOW FILTERING", *values):
        yield [name for record in page if (name := _name(kind, record))]


def _name(kind: p.Named, record: Record) -> p.Name | None:
    id = parts_of(record.id)
    if kind is p.PutWorkflow:
        return p.Name(*id)
    keys = layout.decode_keys(record.data)
    if kind is p.PutRun:
        return keys.place and p.Name(*keys.place[1:3], id[0])
    return keys.listed and p.Name(*keys.listed[:2], id[0])


def _of_record(kind: type, record: Record) -> Iterator[Any]:
    id = parts_of(record.id)
    if kind is p.PutWorkflow:
        yield p.PutWorkflow(id[0], id[1], record.data)
    elif kind is p.PutPart:
        yield p.PutPart(id[0], record.key, record.data)
    elif kind is p.Chunk:
        yield chunk(id[0], record)
    elif kind is p.BlobUse:
        yield p.BlobUse(id[0], id[1], record.key, record.data)
    elif not record.key:  # The others list a run's requests.
        yield p.PutRequest(id[0], id[1], id[2], record.data.decode())


def _of_run(kind: type, run: list[Record]) -> Iterator[Any]:
    (run_id,), found = parts_of(run[0].id), {record.key: record.data for record in run}
    keys = layout.decode_keys(found[layout.KEYS]) if layout.KEYS in found else layout.Keys()
    if kind is p.PutRun and keys.place and layout.STATE in found:
        yield p.PutRun(run_id, *keys.place, found[layout.STATE])
    elif kind is p.Listing and (listing := layout.listing(run_id, found)):
        yield listing
    elif kind is p.PutAttribute:
        yield from (p.PutAttribute(run_id, *attribute) for attribute in keys.attributes)

"""Values of any size under a partition's id and a key. Several tables have this shape."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from tenuto.store.cassandra.mutations import KEY_BYTES, Mutation, grace
from tenuto.store.cassandra.session import Session, each
from tenuto.wire.limits import KIB, MIB

_SMALL_BYTES = 16 * KIB
_PAGE_ROWS = 500
_PAGE_BYTES = 8 * MIB
_REMOVED = -1


class Record(NamedTuple):
    id: str
    key: str
    data: bytes
    stamp: int


def put(table: str, id: str, key: str, data: bytes, stamp: int) -> Mutation:
    small, large = (data, b"") if len(data) <= _SMALL_BYTES else (b"", data)
    return Mutation("put", table, (id, key, len(data), small, large, stamp, 0))


def remove(table: str, id: str, key: str, stamp: int) -> Mutation:
    return Mutation("put", table, (id, key, _REMOVED, b"", b"", stamp, grace(table)))


def drop(table: str, id: str, stamp: int) -> Mutation:
    """The whole partition, as it was at that time."""
    return Mutation("drop", table, (stamp, id))


async def pages(
    session: Session, table: str, where: str = "", *values: Any, size: int = _PAGE_BYTES
) -> AsyncIterator[list[Record]]:
    """Each page ends once it has `size` bytes."""
    if any(type(value) is str and len(value.encode()) > KEY_BYTES for value in values):
        return
    query = f"SELECT id, key, small, WRITETIME(size), size FROM ${table} {where}"
    async for rows in session.pages(_PAGE_ROWS, query, *values):
        page, room = [], size
        for row in rows:
            if row[-1] != _REMOVED:
                page.append(row)
                if (room := room - row[-1]) <= 0:
                    yield await _filled(session, table, page)
                    page, room = [], size
        if page:
            yield await _filled(session, table, page)


async def _filled(session: Session, table: str, rows: list[Any]) -> list[Record]:
    large = [row[:2] for row in rows if row[-1] > _SMALL_BYTES]
    if not large:
        return [Record(*row[:-1]) for row in rows]
    query = f"SELECT id, key, small, WRITETIME(size), size, large FROM ${table}"

    async def fetch(at: tuple[str, str]) -> list[Any]:
        async with session.large_reads:
            return await session.rows(f"{query} WHERE id = ? AND key = ?", *at)

    found = await each(map(fetch, large))
    again: Any = dict(zip(large, found, strict=True))  # A row may have changed meanwhile.
    return [
        Record(id, key, small + large, stamp)
        for row in rows
        for id, key, small, stamp, size, large in again.get(row[:2], [(*row, b"")])
        if size != _REMOVED
    ]


async def read(session: Session, table: str, where: str, *values: Any) -> list[Record]:
    return [record async for page in pages(session, table, where, *values) for record in page]


async def partition(session: Session, table: str, id: str) -> dict[str, bytes]:
    return {each.key: each.data for each in await read(session, table, "WHERE id = ?", id)}

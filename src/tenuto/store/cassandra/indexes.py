"""Ordered sets of (position, run id), in partitions that each cover a short span of positions.

Positions are times, so a bucket's size is bounded by the rate of work. A commit that adds to a
bucket also *marks* it, with its writer and its timestamp, and reads visit only marked buckets.
Whoever finds a bucket empty deletes the marks that they had seen, at those marks' own timestamps.
A mark is written after its entries, so a later or unfinished commit's mark always survives that.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from tenuto.env import MINUTE
from tenuto.search.attributes import LARGEST
from tenuto.store.cassandra.mutations import KEY_BYTES, Mutation, grace, key
from tenuto.store.cassandra.session import Session, each
from tenuto.store.protocol import StoreError

Point = tuple[int, str]

FIRST, LAST = -LARGEST - 1, LARGEST

_QUEUE_BITS = 24  # 17 s of microseconds.
_LIST_BITS = 36  # 69 s of nanoseconds.
_BACKLOGS = "backlogs"
_PAGE_ROWS = 1000
_WINDOW = 16  # Buckets that are read at once.
_SUSPECTS = 100_000

_MARKS = "SELECT bucket, writer, stamp FROM $marks WHERE shelf = ? AND name = ?"
_UNMARK = (
    "DELETE FROM $marks USING TIMESTAMP ?"
    " WHERE shelf = ? AND name = ? AND bucket = ? AND writer = ?"
)
_RANGE = "WHERE id = ? AND (position, run_id) > (?, ?) AND (position, run_id) < (?, ?)"
WHOLE = (FIRST, ""), (LAST, "\U0010ffff")


class Index(NamedTuple):
    shelf: str  # The partition of its marks. Empty for an index of one bucket, which needs none.
    name: str
    bits: int

    def bucket(self, position: int) -> int:
        return position >> self.bits if self.shelf else 0

    def id(self, bucket: int) -> str:
        return key(self.shelf, self.name, bucket)


class Row(NamedTuple):
    position: int
    run_id: str
    data: bytes


WAKEUPS = Index("wakeups", "", _QUEUE_BITS)


def backlog(queue: str) -> Index:
    return Index(_BACKLOGS, queue, _QUEUE_BITS)


def runs(domain_id: str, name: str = "", value: str | int = "") -> Index:
    """A domain's runs by start time: all, or those with one value."""
    if name == "WorkflowID":
        return Index("", f"{domain_id}/{value}", 0)
    return Index(f"{domain_id}/{name}/{value}", "", _LIST_BITS)


def add(index: Index, row: Row, writer: int, stamp: int) -> list[Mutation]:
    bucket = index.bucket(row.position)
    entry = Mutation("enter", "index_rows", (index.id(bucket), *row[:2], 1, row.data, stamp, 0))
    mark = Mutation("mark", "marks", (index.shelf, index.name, bucket, writer, stamp, stamp))
    return [entry, mark] if index.shelf else [entry]


def remove(index: Index, position: int, run_id: str, stamp: int) -> Mutation:
    values = (index.id(index.bucket(position)), position, run_id, 0, b"", stamp)
    return Mutation("enter", "index_rows", (*values, grace("index_rows")))


class Indexes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._suspects: set[tuple[Index, int]] = set()
        self._sweeping: asyncio.Task[None] | None = None

    async def scan(
        self, index: Index, after: Point, before: Point, *, descending: bool = False
    ) -> AsyncIterator[list[Row]]:
        """The rows strictly between two points, in pages that may be empty."""
        order = "ORDER BY position DESC, run_id DESC" if descending else ""
        query = f"SELECT position, run_id, data, live FROM $index_rows {_RANGE} {order}"
        async for window in self._windows(index, after, before, descending):
            readers = [
                self._session.pages(_PAGE_ROWS, query, index.id(bucket), *after, *before)
                for bucket in window
            ]
            firsts = await each(anext(reader) for reader in readers)
            for bucket, reader, rows in zip(window, readers, firsts, strict=True):
                is_empty = True
                while rows is not None:
                    page = [Row(*row[:-1]) for row in rows if row[-1]]
                    is_empty = is_empty and not page
                    yield page
                    rows = await anext(reader, None)  # type: ignore[arg-type]
                if is_empty:
                    self.suspect([(index, bucket)])

    async def counts(
        self, index: Index, after: Point = WHOLE[0], before: Point = WHOLE[1]
    ) -> AsyncIterator[int]:
        """How many rows lie strictly between two points, a few buckets at a time."""
        async for window in self._windows(index, after, before, False):
            sums = await each(self._count(index, b, after, before) for b in window)
            self.suspect((index, b) for b, n in zip(window, sums, strict=True) if not n)
            yield sum(sums)

    async def backlogs(self, after: str) -> AsyncIterator[str]:
        """The queues that have rows, in order."""
        query = "SELECT name FROM $marks WHERE shelf = ? AND name > ? LIMIT 1"
        while rows := await self._session.rows(query, _BACKLOGS, after):
            ((after,),) = rows
            async for page in self.scan(backlog(after), *WHOLE):
                if page:
                    yield after
                    break

    async def _count(self, index: Index, bucket: int, after: Point, before: Point) -> int:
        query = f"SELECT sum(live) FROM $index_rows {_RANGE}"
        pages = self._session.pages(5 * _PAGE_ROWS, query, index.id(bucket), *after, *before)
        return sum([row[0] async for page in pages for row in page])

    async def _windows(
        self, index: Index, after: Point, before: Point, descending: bool
    ) -> AsyncIterator[list[int]]:
        if after >= before or len(index.id(0).encode()) > KEY_BYTES:
            return
        if not index.shelf:
            yield [0]
            return
        order = "ORDER BY name DESC, bucket DESC" if descending else ""
        query = f"{_MARKS} AND bucket >= ? AND bucket <= ? {order}"
        span, last, width = (index.bucket(after[0]), index.bucket(before[0])), None, 1
        async for marks in self._session.pages(_PAGE_ROWS, query, index.shelf, index.name, *span):
            buckets = list(dict.fromkeys(bucket for bucket, _, _ in marks if bucket != last))
            while buckets:
                window, buckets = buckets[:width], buckets[width:]
                last, width = window[-1], min(2 * width, _WINDOW)
                yield window

    def suspect(self, buckets: Iterable[tuple[Index, int]]) -> None:
        """They may be empty. They are swept in a while, when those in use have moved on."""
        if len(self._suspects) < _SUSPECTS:  # Else a later read finds them.
            self._suspects.update(each for each in buckets if each[0].shelf)
        if self._suspects and self._sweeping is None:
            self._sweeping = asyncio.create_task(self._sweep_later())

    async def _sweep_later(self) -> None:
        while self._suspects:
            await self._session.env.sleep(MINUTE // 2)
            with contextlib.suppress(StoreError):
                await self.sweep()
        self._sweeping = None

    async def sweep(self) -> None:
        suspects, self._suspects = self._suspects, set()
        await each(itertools.starmap(self._prune, suspects))

    async def _prune(self, index: Index, bucket: int) -> None:
        place = (index.shelf, index.name, bucket)
        marks = await self._session.rows(f"{_MARKS} AND bucket = ?", *place)
        if marks and not await self._count(index, bucket, *WHOLE):
            await self._session.write([(_UNMARK, (at, *place, writer)) for _, writer, at in marks])

    async def close(self) -> None:
        if self._sweeping is not None:
            self._sweeping.cancel()
            await asyncio.wait([self._sweeping])

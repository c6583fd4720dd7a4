"""Reads committed history, from a run's tail in memory or from its branches in the store."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from msgspec import Struct

from tenuto.core.events import CorruptHistory
from tenuto.store.protocol import Chunk, Store
from tenuto.wire import limits, pb

Page = tuple[bytes, int]
"""A `History`, and the id of the event after it. Serialized histories join by concatenation."""


class Reader(Struct):
    """A view of one run's history that stays good after the run has left the cache."""

    store: Store
    branches: Sequence[tuple[int, str]]
    tail: Sequence[Chunk]
    size: int

    async def page(self, first_id: int, end_id: int, count: int = limits.PAGE_EVENTS) -> Page:
        """Events from `first_id`: at least one, and at most `count` or about `PAGE_BYTES`."""
        end_id = min(end_id, first_id + count)
        if first_id >= end_id:
            return b"", first_id
        chunks = self.tail
        if not (chunks and chunks[0].first_id <= first_id and end_id <= chunks[-1].last_id + 1):
            for begins, branch in reversed(self.branches):
                if begins <= first_id:
                    chunks = await self.store.history(branch, first_id, end_id, limits.PAGE_BYTES)
                    break
                end_id = min(end_id, begins)
        pieces: list[bytes] = []
        next_id, size = first_id, 0
        for _, low, high, data in chunks:
            if high < first_id:
                continue
            if (
                low > next_id
                or next_id >= end_id
                or (pieces and size + len(data) > limits.PAGE_BYTES)
            ):
                break
            if low < first_id or high >= end_id:
                events = pb.History.FromString(data).events[next_id - low : end_id - low]
                data = pb.History(events=events).SerializeToString()
            pieces.append(data)
            size += len(data)
            next_id = min(high + 1, end_id)
        if not pieces:
            raise CorruptHistory(f"Event {first_id} of branch {self.branches[-1][1]} is missing.")
        return b"".join(pieces), next_id

    async def events(
        self, end_id: int, next_id: int = 1
    ) -> AsyncIterator[Sequence[pb.HistoryEvent]]:
        """Every event before `end_id`, a page at a time, with a turn for others in between."""
        while next_id < end_id:
            data, next_id = await self.page(next_id, end_id)
            yield pb.History.FromString(data).events
            await asyncio.sleep(0)

    async def event(self, event_id: int) -> pb.HistoryEvent:
        chunk = next((c for c in reversed(self.tail) if c.first_id <= event_id <= c.last_id), None)
        if chunk is not None:
            return pb.History.FromString(chunk.data).events[event_id - chunk.first_id]
        return pb.History.FromString((await self.page(event_id, event_id + 1))[0]).events[0]

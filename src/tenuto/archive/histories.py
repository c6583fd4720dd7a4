"""A run's history in an archive. Its head is written last, so it is there whole or not at all."""

import bisect
from collections.abc import AsyncIterable
from dataclasses import dataclass

import msgspec

from tenuto.archive.shelves import DamagedArchive, Shelf
from tenuto.wire import pb


class _Head(msgspec.Struct):
    info: bytes  # A `WorkflowExecutionInfo`.
    ends: list[int]  # For each page, the id of the event after it.
    events: bytes  # A `History`, if there is only one page.


def _key(run_id: str, page: str = "") -> str:
    return f"history/{run_id[-2:]}/{run_id}{page}.gz"  # Ids begin with the time.


async def write(
    shelf: Shelf, info: pb.WorkflowExecutionInfo, pages: AsyncIterable[tuple[bytes, int]]
) -> None:
    """Each page is a `History`, with the id of the event after it."""
    run_id, head = info.workflow_execution.run_id, _Head(info.SerializeToString(), [], b"")
    async for events, end_id in pages:
        if not head.ends and end_id > info.history_length:
            head.events = events
        else:
            first_id = head.ends[-1] if head.ends else 1
            await shelf.save(_key(run_id, f".{first_id}-{end_id}"), events)
        head.ends.append(end_id)
    await shelf.save(_key(run_id), head)


@dataclass(frozen=True)
class Archived:
    info: pb.WorkflowExecutionInfo
    _shelf: Shelf
    _head: _Head

    @property
    def end_id(self) -> int:
        return self._head.ends[-1]

    async def events(self, first_id: int, count: int) -> list[pb.HistoryEvent]:
        """At least one, of those from an id that it has."""
        ends, data = self._head.ends, self._head.events
        number = bisect.bisect_right(ends, first_id)
        begins = ends[number - 1] if number else 1
        if not data:
            key = _key(self.info.workflow_execution.run_id, f".{begins}-{ends[number]}")
            if not (data := await self._shelf.load(key, bytes) or b""):
                raise DamagedArchive(f"{self._shelf.name}{key} is missing.")
        skipped = first_id - begins
        return pb.History.FromString(data).events[skipped : skipped + count]


async def read(shelf: Shelf, workflow_id: str, run_id: str) -> Archived | None:
    if (head := await shelf.load(_key(run_id), _Head)) is None:
        return None
    info = pb.WorkflowExecutionInfo.FromString(head.info)
    return (
        Archived(info, shelf, head) if info.workflow_execution.workflow_id == workflow_id else None
    )

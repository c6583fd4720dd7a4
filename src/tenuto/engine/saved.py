"""Turns a run into rows and back.

A small run is one row. Items beyond the first few dozen go into pages by their ids, and buffered
events into a part for each commit, so a step rewrites about as much whatever the run holds.
"""

import contextlib
from collections.abc import Sequence

import msgspec
from google.protobuf.message import DecodeError

from tenuto.core import deadlines, describe, troubles
from tenuto.core.run import PARKED, Run
from tenuto.core.state import Head, Item
from tenuto.store.protocol import Chunk, DeletePart, PutPart, Write
from tenuto.wire import pb
from tenuto.wire.limits import KIB

_INLINE_ITEMS = 32
_PAGE_IDS = 64
_CHUNK_EVENTS = 64  # Reading one event parses its chunk.
_CHUNK_BYTES = 256 * KIB
_TAIL_CHUNKS = 32
_TAIL_BYTES = 256 * KIB

# What Python's objects add to the stored bytes, as measured with tracemalloc.
_RUN_OVERHEAD = 3 * KIB
_ITEM_OVERHEAD = 1100

_PAGE = "page/"
_BUFFER = "buffer/"

encode = msgspec.msgpack.Encoder().encode
decode_head = msgspec.msgpack.Decoder(Head).decode
_decode_page = msgspec.msgpack.Decoder(dict[int, Item]).decode


class Saved:
    """How the store holds a run, and the end of its history."""

    __slots__ = (
        "buffer_parts",
        "buffered",
        "has_waiters",
        "inline",
        "listed",
        "pages",
        "tail",
        "tail_bytes",
        "wake_at",
    )

    def __init__(self, wake_at: int = 0) -> None:
        self.wake_at = wake_at  # Zero until the run has a row.
        self.listed: tuple[object, ...] = (0, None, ())  # The status, adopter and troubles shown.
        self.has_waiters: bool | None = None if wake_at else False  # Of a lane. None if unknown.
        self.inline: dict[int, Item] = {}
        self.pages: dict[int, dict[int, Item]] = {}
        self.buffered: list[pb.HistoryEvent] = []  # What the buffer's parts hold.
        self.buffer_parts = 0
        self.tail: list[Chunk] = []
        self.tail_bytes = 0

    def size(self, run: Run) -> int:
        items = _ITEM_OVERHEAD * len(run.items)
        return _RUN_OVERHEAD + items + run.part_bytes + run.buffer_bytes + self.tail_bytes

    def save(self, run: Run, writes: list[Write]) -> bytes:
        """Add the rows that changed besides the run's own, and return the data for that one."""
        if run.events is not None:
            self._save_events(run, run.events, writes)
            run.events, run.unsaved = None, ()
        if run.changed_items:
            self._save_items(run, writes)
        if run.buffer or self.buffered:
            self._save_buffer(run, writes)
        if run.changed_parts:
            self._save_parts(run, writes)
        run.dirty = False
        has_parts = bool(run.parts or self.pages or self.buffered)
        return encode(Head(run.facts, run.live, run.decision, self.inline, has_parts))

    def _save_events(self, run: Run, history: pb.History, writes: list[Write]) -> None:
        branch, tail = run.live.branches[-1][1], self.tail
        first_id = run.facts.next_event_id - len(run.unsaved)
        for count, data in _chunks(history, run.unsaved):
            chunk = Chunk(branch, first_id, first_id + count - 1, data)
            first_id += count
            writes.append(chunk)
            tail.append(chunk)
            self.tail_bytes += len(data)
            run.live.history_bytes += len(data)
        # The next sticky task starts after the last completed decision, and whoever awaits a
        # closed run reads its last event.
        wanted = first_id - 1 if run.facts.status else run.facts.previous_started_id + 1
        while tail and (
            tail[0].last_id < wanted or len(tail) > _TAIL_CHUNKS or self.tail_bytes > _TAIL_BYTES
        ):
            self.tail_bytes -= len(tail.pop(0).data)

    def _save_items(self, run: Run, writes: list[Write]) -> None:
        inline, changed_pages = self.inline, {}
        for item_id in run.changed_items:
            item, number = run.items.get(item_id), item_id // _PAGE_IDS
            paged = item_id in self.pages.get(number, ())
            if item is None and not paged:
                inline.pop(item_id, None)
                continue
            if (
                item is not None
                and not paged
                and (item_id in inline or len(inline) < _INLINE_ITEMS)
            ):
                inline[item_id] = item
            else:
                changed_pages[number] = page = self.pages.setdefault(number, {})
                if item is None:
                    del page[item_id]
                else:
                    page[item_id] = item
            if item is not None:
                deadlines.track(run, item)
        run.changed_items = {}
        for number, page in changed_pages.items():
            if page:
                writes.append(PutPart(run.run_id, f"{_PAGE}{number}", encode(page)))
            else:
                del self.pages[number]
                writes.append(DeletePart(run.run_id, f"{_PAGE}{number}"))

    def _save_buffer(self, run: Run, writes: list[Write]) -> None:
        # A buffer only grows, until a flush replaces it.
        kept, stale = len(self.buffered), 0
        if kept and not (len(run.buffer) >= kept and run.buffer[0] is self.buffered[0]):
            stale, self.buffer_parts, self.buffered, kept = self.buffer_parts, 0, [], 0
        if new := run.buffer[kept:]:
            data = pb.History(events=new).SerializeToString()
            writes.append(PutPart(run.run_id, f"{_BUFFER}{self.buffer_parts}", data))
            self.buffer_parts += 1
            self.buffered += new
        writes += (DeletePart(run.run_id, f"{_BUFFER}{n}") for n in range(self.buffer_parts, stale))

    def _save_parts(self, run: Run, writes: list[Write]) -> None:
        for key in run.changed_parts:
            data = run.parts.get(key)
            writes.append(
                DeletePart(run.run_id, key) if data is None else PutPart(run.run_id, key, data)
            )
        run.changed_parts = {}


def _chunks(history: pb.History, events: Sequence[pb.HistoryEvent]) -> list[tuple[int, bytes]]:
    """Serialize events in pieces, each with its count."""
    if len(events) <= _CHUNK_EVENTS and len(data := history.SerializeToString()) <= _CHUNK_BYTES:
        return [(len(events), data)]
    chunks = []
    first = size = 0
    for end, event in enumerate(events, 1):
        size += event.ByteSize()
        if end - first == _CHUNK_EVENTS or size >= _CHUNK_BYTES or end == len(events):
            chunks.append((end - first, pb.History(events=events[first:end]).SerializeToString()))
            first, size = end, 0
    return chunks


def readable(parts: dict[str, bytes]) -> dict[str, bytes]:
    """Those of a damaged run's parts that `restore` can take."""
    found, buffer = {}, dict[int, bytes]()
    for key, data in parts.items():
        with contextlib.suppress(ValueError, DecodeError, msgspec.DecodeError):
            if key.startswith(_BUFFER):
                pb.History.FromString(data)
                buffer[int(key.removeprefix(_BUFFER))] = data
            elif not key.startswith(_PAGE) or _decode_page(data):
                found[key] = data
    return found | {f"{_BUFFER}{n}": buffer[old] for n, old in enumerate(sorted(buffer))}


def as_replica(data: bytes) -> tuple[Head, bytes]:
    """Another cluster's row of a run. Each cluster archives for itself."""
    head = decode_head(data)
    if head.live.archived or head.live.archiving:
        head.live.archived = head.live.archiving = 0
        return head, encode(head)
    return head, data


def restore(run_id: str, wake_at: int, head: Head, parts: dict[str, bytes]) -> tuple[Run, Saved]:
    run, saved = Run(run_id, head.facts, head.live), Saved(wake_at)
    run.decision, saved.inline, run.was_loaded = head.decision, head.items, True
    run.parked = wake_at if PARKED <= wake_at < 2 * PARKED else 0
    while data := parts.pop(f"{_BUFFER}{saved.buffer_parts}", None):
        run.buffer += pb.History.FromString(data).events
        saved.buffer_parts += 1
    saved.buffered = list(run.buffer)
    run.buffer_bytes = sum(event.ByteSize() for event in run.buffer)
    for key, data in parts.items():
        if key.startswith(_PAGE):
            saved.pages[int(key.removeprefix(_PAGE))] = _decode_page(data)
        else:
            run.parts[key] = data
            run.part_bytes += len(data)
    items = [item for page in (saved.inline, *saved.pages.values()) for item in page.values()]
    for item in sorted(items, key=lambda item: abs(item.id)):
        run.index(item)
        deadlines.track(run, item)
    saved.listed = (describe.execution_status(run), run.live.adopter, troubles.kinds(run))
    return run, saved

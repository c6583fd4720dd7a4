"""The workflows that are in memory.

A workflow id has at most one entry, and while it has one the store is not consulted about it. An
entry with changes that are not yet durable is never evicted, so what the store returns is current.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable

import msgspec

from tenuto.core.state import WorkflowRecord
from tenuto.core.workflow import Workflow
from tenuto.engine import saved
from tenuto.engine.meters import Report
from tenuto.engine.saved import Saved
from tenuto.store.protocol import Store, Write, shard_of
from tenuto.wire import lanes, limits
from tenuto.wire.errors import Unavailable

Key = tuple[str, str]
"""A domain id and a workflow id."""

NO_RUN = "-"
"""In place of a run's id, to load none."""

_ENTRY_OVERHEAD = 1024
_LONG_QUEUE = 1 * limits.MIB
_NOWHERE = frozenset[str]()
_decode_record = msgspec.msgpack.Decoder(WorkflowRecord).decode


class Entry(Workflow):
    __slots__ = (
        "amend",
        "dropped",
        "flying",
        "gone",
        "is_fresh",
        "is_still",
        "key",
        "loaded",
        "lock",
        "logged",
        "parting",
        "pins",
        "reports",
        "rewriting",
        "rows",
        "saved",
        "shard",
        "size",
        "spoiled",
        "waiters",
        "was_refused",
    )

    def __init__(self, key: Key, shard: int) -> None:
        super().__init__(key[1], WorkflowRecord())
        self.key = key
        self.shard = shard
        self.saved: dict[str, Saved] = {}
        self.gone: set[str] = set()  # Runs whose deletion a read may not have seen.
        self.loaded = False
        self.dropped = False
        self.spoiled = False  # To be dropped once its commit in flight has landed.
        self.parting = False  # Its shard is being given up, so it takes no further change.
        self.is_fresh = False  # Something has been read into it since its last commit began.
        self.pins = 0
        self.lock: asyncio.Event | None = None
        self.is_still = False  # Its lock also keeps the tasks in its backlogs from starting.
        self.amend: Callable[[list[Write]], None] | None = None  # The fixer's edit of a batch.
        self.rows: list[Write] | None = None  # For its next commit, beside those of its runs.
        self.rewriting: asyncio.Lock | None = None  # Between reading its runs and replacing them.
        self.logged: frozenset[str] = _NOWHERE  # The replication logs that are known to name it.
        self.reports: tuple[Report, ...] = ()  # To be counted if its commit in flight lands.
        self.was_refused = False
        self.size = 0
        # Who waits for the open batch, and for the one in flight. None when it is in neither.
        self.waiters: list[asyncio.Future[bool]] | None = None
        self.flying: list[asyncio.Future[bool]] | None = None

    @property
    def busy(self) -> bool:
        return bool(self.pins) or self.waiters is not None or self.flying is not None

    def write(self, rows: Iterable[Write]) -> None:
        self.rows, self.dirty = [*(self.rows or ()), *rows], True

    def forget(self, run_id: str) -> None:
        """Its rows are being replaced."""
        self.runs.pop(run_id, None)
        self.saved.pop(run_id, None)
        self.gone.discard(run_id)


class Cache:
    def __init__(self, store: Store, capacity: int, check: Callable[[int], None]) -> None:
        """`check` raises an `ApiError` for a shard that this node cannot serve."""
        self.entries: OrderedDict[Key, Entry] = OrderedDict()
        self.size = 0
        self._store = store
        self._capacity = capacity
        self._check = check
        self._spared: dict[Key, int] = {}  # Long queues, which would be slow to read again.

    def get(self, key: Key, run_id: str, request_key: str) -> Entry | None:
        """The entry, if it holds all that a transition on this run and request will look at."""
        entry = self.entries.get(key)
        if entry is None or not entry.loaded or entry.spoiled or entry.parting:
            return None
        wanted = run_id or entry.record.current
        if wanted and wanted not in entry.runs and wanted != NO_RUN:
            return None
        if request_key and entry.record.spilled and not entry.seen(request_key):
            return None
        self.entries.move_to_end(key)
        return entry

    async def load(self, key: Key, run_id: str = "", request_key: str = "") -> Entry:
        """Like `get`, reading what is missing. The entry is good until the caller next awaits."""
        if entry := self.get(key, run_id, request_key):
            return entry
        entry = self.open(key)
        entry.pins += 1
        try:
            await self._fill(entry, run_id, request_key)
        finally:
            entry.pins -= 1
            entry.is_fresh = True
            if not entry.dropped:
                self._measure(entry)
        self._check(entry.shard)
        if entry.dropped or entry.spoiled:
            raise Unavailable("The store failed while the workflow was being read.")
        self.entries.move_to_end(key)
        return entry

    def open(self, key: Key) -> Entry:
        """The entry, whether or not anything has been read into it."""
        self._shrink()
        entry = self.entries.get(key)
        self._check(shard := entry.shard if entry else shard_of(*key, self._store.shards))
        if entry is None:
            entry = self.entries[key] = Entry(key, shard)
        return entry

    async def _fill(self, entry: Entry, run_id: str, request_key: str) -> None:
        # After each read, what is in memory wins: it may have been loaded and changed meanwhile.
        store = self._store
        if not entry.loaded:
            data = await store.workflow(*entry.key)
            if not entry.loaded and data is not None:
                entry.record = _decode_record(data)
            entry.loaded = True
        if request_key and entry.record.spilled and not entry.seen(request_key):
            taker = await store.request(*entry.key, request_key)
            if taker is not None:
                entry.recalled[request_key] = taker
        if run_id == NO_RUN or (run_id or entry.record.current) in entry.runs:
            return
        if entry.record.timeline is None:
            await self._fill_run(entry, run_id)
            return
        entry.rewriting = entry.rewriting or asyncio.Lock()
        async with entry.rewriting:
            await self._fill_run(entry, run_id)

    async def _fill_run(self, entry: Entry, run_id: str) -> None:
        store, wanted = self._store, run_id or entry.record.current
        if not wanted or wanted in entry.runs:
            return
        row = await store.run(*entry.key, wanted)
        if row is not None:
            head = saved.decode_head(row[1])
            parts = await store.parts(wanted) if head.has_parts else {}
            if wanted not in entry.runs and not (wanted in entry.gone or wanted in entry.deleted):
                entry.runs[wanted], entry.saved[wanted] = saved.restore(wanted, row[0], head, parts)

    def tidy(self, entry: Entry) -> None:
        """After a commit: forget what only the store needs to know, and stay within bounds."""
        if not entry.pins:
            if entry.recalled:
                entry.recalled = dict(entry.spilling)
            if len(entry.runs) > 2 and not entry.busy:
                for run in list(entry.runs.values())[:-2]:
                    if run.run_id != entry.record.current:
                        del entry.runs[run.run_id], entry.saved[run.run_id]
            if entry.gone and not entry.busy:
                entry.gone.clear()
                if not entry.record.runs:  # Or retention would crowd out the runs that are at work.
                    self.drop(entry)
                    return
        self._measure(entry)
        if self.size > self._capacity:
            self._shrink()

    def drop(self, entry: Entry) -> None:
        if not entry.dropped:
            entry.dropped = True
            del self.entries[entry.key]
            self._spared.pop(entry.key, None)
            self.size -= entry.size

    def _measure(self, entry: Entry) -> None:
        size = _ENTRY_OVERHEAD
        for run_id, state in entry.saved.items():
            if run := entry.runs.get(run_id):
                size += state.size(run)
        # A run that would not fit would be read again at every step. A few such may stay.
        size = min(size, max(self._capacity // 4, _ENTRY_OVERHEAD))
        self.size += size - entry.size
        entry.size = size
        if size >= _LONG_QUEUE or entry.key in self._spared:
            self._spared.pop(entry.key, None)
            fits = sum(self._spared.values()) + size <= self._capacity // 2
            if fits and size >= _LONG_QUEUE and entry.workflow_id.startswith(lanes.PREFIX):
                self._spared[entry.key] = size

    def _shrink(self) -> None:
        for _ in range(len(self.entries)):
            if self.size <= self._capacity:
                return
            oldest = next(iter(self.entries.values()))
            if oldest.busy or oldest.key in self._spared:
                self.entries.move_to_end(oldest.key)
            else:
                self.drop(oldest)

"""Reads what the checks look at, straight from the store and whatever state it is in."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any

import msgspec

from tenuto.core.domains import Domain
from tenuto.core.run import Run
from tenuto.core.state import Head, WorkflowRecord
from tenuto.engine import saved
from tenuto.engine.cache import Key
from tenuto.engine.invariants.audit import UNREADABLE, Audit, trace
from tenuto.store.protocol import Store
from tenuto.wire import lanes
from tenuto.wire.scans import Subject

_LARGE = 64  # Items.
_LARGE_KEPT = 8
_decode_record = msgspec.msgpack.Decoder(WorkflowRecord).decode


Known = dict[tuple[Key, str], Container[Any]]
"""What some large runs were lately seen to have."""


class Source:
    """A store with its domains, at a time. Its reads may raise any of `UNREADABLE`."""

    def __init__(
        self, store: Store, domains: Mapping[str, Domain], now: int, known: Known | None = None
    ) -> None:
        self.store = store
        self.domains = domains
        self.now = now
        self._known = {} if known is None else known
        self._reading = defaultdict[tuple[Key, str], asyncio.Lock](asyncio.Lock)

    async def record(self, key: Key) -> WorkflowRecord | None:
        data = await self.store.workflow(*key)
        return None if data is None else _decode_record(data)

    async def run(self, key: Key, run_id: str = "") -> Run | None:
        """By default the current one."""
        if not run_id and (record := await self.record(key)):
            run_id = record.current
        row = await self.store.run(*key, run_id) if run_id else None
        if row is None:
            return None
        head = saved.decode_head(row[1])
        parts = await self.store.parts(run_id) if head.has_parts else {}
        return saved.restore(run_id, row[0], head, parts)[0]

    async def has(
        self, key: Key, run_id: str, wanted: object, contents: Callable[[Run], Container[Any]]
    ) -> bool:
        """Whether a run can be read and has something. A large one is not read for each item."""
        async with self._reading[key, run_id]:
            if wanted in self._known.get((key, run_id), ()):
                return True
            try:
                run = await self.run(key, run_id)
            except UNREADABLE:
                return False
            found = contents(run) if run else ()
            if run and len(run.items) > _LARGE:
                self._known[key, run_id] = found
                if len(self._known) > _LARGE_KEPT:
                    del self._known[next(iter(self._known))]
            return wanted in found


class Look:
    """One subject's rows. They agree with each other only if its workflow id was held still."""

    def __init__(self, source: Source, subject: Subject) -> None:
        self.source = source
        self.store = source.store
        self.subject = subject
        self.key = (subject.domain_id, subject.workflow_id)
        self.is_lane = subject.workflow_id.startswith(lanes.PREFIX)
        self.run_id = subject.run_id
        self.audit = Audit(self.store, self.key[0], self.run_id, [])
        self._forget()

    def _forget(self) -> None:
        self.record: WorkflowRecord | None = None
        self.is_record_damaged = False
        self.exists = False  # Whether the run has a row.
        self.head: Head | None = None
        self.run: Run | None = None  # If all of its state can be read.
        self.saved = saved.Saved()

    async def read(self) -> None:
        """A second call reads only the history that is new."""
        self._forget()
        if self.subject.kind == "task":
            return
        if self.subject.kind != "listing":
            await self.read_record()
        if self.subject.kind == "workflow":
            self.run_id = self.record.current if self.record else ""
        if self.run_id:
            await self._read_state()
        if self.exists and self.subject.kind == "run":
            await self.read_history()

    async def read_record(self) -> None:
        try:
            self.record = await self.source.record(self.key)
        except UNREADABLE:
            self.is_record_damaged = True

    async def _read_state(self) -> None:
        self.exists = True
        with contextlib.suppress(*UNREADABLE):
            row = await self.store.run(*self.key, self.run_id)
            self.exists = row is not None
            if row is not None and self.subject.kind == "run":
                self.head = head = saved.decode_head(row[1])
                parts = await self.store.parts(self.run_id) if head.has_parts else {}
                self.run, self.saved = saved.restore(self.run_id, row[0], head, parts)
                if not (self.record and self.record.timeline):
                    self.run.parked = 0

    async def read_history(self) -> None:
        if self.is_lane:
            return
        branches = self.head.live.branches if self.head else []
        with contextlib.suppress(*UNREADABLE):
            branches = branches or await trace(self.store, self.run_id)
        audit = self.audit
        # A replica's branch may go on where its run does not: ahead of it, or in a lost timeline.
        is_cut = bool(self.head and self.record and self.record.timeline)
        end_id = self.head.facts.next_event_id if self.head else 0
        if (
            audit.lost
            or (is_cut and audit.end_id > end_id)
            or (audit.run.run_id, audit.branches) != (self.run_id, branches)
        ):
            self.audit = Audit(self.store, self.key[0], self.run_id, branches)
        await self.audit.catch_up(end_id, is_cut=is_cut)

"""Takes another cluster's shipments, one at a time for each workflow id."""

import asyncio
import logging
import weakref
from typing import Any

import msgspec

from tenuto.core import standby, timelines
from tenuto.core.domains import Domain
from tenuto.core.state import Origin, Timeline, WorkflowRecord
from tenuto.core.timelines import Relation
from tenuto.engine import saved
from tenuto.engine.cache import NO_RUN, Entry, Key
from tenuto.engine.engine import Engine
from tenuto.replication import dead_letters
from tenuto.replication.arrivals import take_record
from tenuto.replication.calls import KINDS, Delta, Shipment
from tenuto.replication.catch_up import CatchUp
from tenuto.replication.dead_letters import Cause, Unfit
from tenuto.replication.fetching import Fetcher
from tenuto.replication.journal import Journal
from tenuto.replication.remotes import Remotes
from tenuto.store.protocol import (
    Chunk,
    Damaged,
    Listing,
    PutPart,
    PutRun,
    PutWorkflow,
    StoreError,
    UpdateRun,
    Write,
)
from tenuto.wire.errors import ApiError, TooLarge

log = logging.getLogger(__name__)

_decode_record = msgspec.msgpack.Decoder(WorkflowRecord).decode


class Receiver:
    def __init__(self, engine: Engine, remotes: Remotes, journal: Journal) -> None:
        self.fetcher = Fetcher(engine, remotes)
        self._engine = engine
        self._remotes = remotes
        self._journal = journal
        self._turns = weakref.WeakValueDictionary[Key, asyncio.Lock]()

    def turn(self, key: Key) -> asyncio.Lock:
        return self._turns.setdefault(key, asyncio.Lock())

    def is_busy(self, key: Key) -> bool:
        return key in self._turns and self._turns[key].locked()

    async def take(self, shipment: Shipment) -> bool:
        key = (shipment.domain_id, shipment.workflow_id)
        try:
            await self._try(shipment)
        except Unfit as why:
            await dead_letters.park(self._engine, shipment.source, key, shipment.extras, why)
            return False
        return True

    async def fetch_again(self, source: str, key: Key, run_id: str) -> None:
        extras = [] if run_id == NO_RUN else [run_id]
        await self._try(Shipment(*key, source, [], [], extras, has_strays=True))

    async def _try(self, shipment: Shipment) -> None:
        key, domains = (shipment.domain_id, shipment.workflow_id), self._engine.domains
        if key[0] not in domains.by_id:
            await domains.refresh()
        if key[0] not in domains.by_id:
            raise Unfit(Cause.DOMAIN)
        async with self.turn(key):
            entry = await self._engine.runs.record(key)
            entry.pins += 1
            try:
                if entry.waiters is not None or entry.flying is not None:
                    await self._engine.runs.flush(entry)  # It may be of a call that was given up.
                await self._take(key, shipment)
            except TooLarge as error:
                raise Unfit(Cause.SIZE, str(error)) from None
            except (ApiError, StoreError) as error:
                if entry.was_refused:
                    raise Unfit(Cause.STORE) from None
                if isinstance(error, Damaged):
                    raise Unfit(Cause.OTHER, str(error)) from None
                raise
            except Exception as error:
                log.exception("Cannot take a replicated workflow", extra={"workflow_id": key[1]})
                raise Unfit(Cause.OTHER, type(error).__name__) from None
            finally:
                entry.pins -= 1

    async def _take(self, key: Key, shipment: Shipment) -> None:
        catch_up = CatchUp(self._engine, self._remotes, self.fetcher, self._journal, shipment)
        for delta in shipment.deltas:
            if not await self._apply(key, shipment.source, delta):
                await catch_up.timeline()
                return
        if shipment.eras is not None:
            entry = await self._engine.runs.replica(key)
            assert entry.record.timeline is not None
            relation = timelines.relation(entry.record.timeline.eras, shipment.eras)
            if shipment.has_strays or relation in (Relation.BEHIND, Relation.LOSING):
                await catch_up.timeline()
            else:
                await self._engine.runs.flush(entry)
        for run_id in shipment.extras:
            await catch_up.extra(run_id)

    async def _apply(self, key: Key, source: str, delta: Delta) -> bool:
        """Says whether that has dealt with it."""
        runs, rows = self._engine.runs, [KINDS[number](*row) for number, row in delta.rows]
        named = (row.data for row in rows if type(row) is Chunk or type(row) is PutPart)
        await self.fetcher.blobs(key[0], [source], named)
        async with runs.rewriting(entry := await runs.replica(key)):
            timeline = entry.record.timeline
            assert timeline is not None
            if timelines.relation(timeline.eras, [delta.stamp]) in (Relation.SAME, Relation.AHEAD):
                return True
            if not _fits(entry, timeline, delta, rows):
                return False
            _copy(self._engine.domains.by_id[key[0]], entry, timeline, rows)
            self._journal.relay(entry, source)
        return True


def _fits(entry: Entry, timeline: Timeline, delta: Delta, rows: list[Any]) -> bool:
    """Whether our rows are those that the delta was written over."""
    if (timeline.eras[-1] if timeline.eras else None) != delta.base or entry.lock is not None:
        return False
    if (timeline.eras and timeline.origin != Origin.COPIED) or timeline.strays or timeline.ahead:
        return False
    if entry.altered or entry.deleted or any(run.dirty for run in entry.runs.values()):
        return False
    new = {row.run_id for row in rows if type(row) is Listing}
    for row in rows:
        if type(row) is not PutRun and type(row) is not UpdateRun:
            continue
        if row.run_id in new:
            if len(saved.decode_head(row.data).live.branches) > 1:  # It shares some.
                return False
        elif row.run_id != entry.record.current and row.run_id not in timeline.unsettled:
            return False
    return True


def _copy(domain: Domain, entry: Entry, timeline: Timeline, rows: list[Any]) -> None:
    (theirs,) = (_decode_record(row.data) for row in rows if type(row) is PutWorkflow)
    assert theirs.timeline is not None
    take_record(entry, theirs)
    timeline.origin, timeline.unsettled = Origin.COPIED, theirs.timeline.unsettled
    writes: list[Write] = []
    for row in rows:
        if type(row) is PutRun or type(row) is UpdateRun:
            head, data = saved.as_replica(row.data)
            wake_at = head.live.delete_at
            if not head.facts.status or row.run_id in timeline.unsettled:
                items = None if head.has_parts else head.items.values()
                state = (head.facts, head.live, head.decision, items)
                wake_at = standby.place(domain.id, theirs.attribute, *state)
            writes.append(PutRun(row.run_id, entry.shard, *entry.key, wake_at, data))
            entry.forget(row.run_id)
        elif type(row) is not PutWorkflow:
            writes.append(row)
            entry.record.runs += type(row) is Listing
    entry.write(writes)

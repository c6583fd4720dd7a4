"""Archives queued runs, a page at a time.

A run's blobs go first, then its history and its records. Only when all of those have been read back
does its owner record that, so any step can be cut short or done twice.
"""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from dataclasses import dataclass

from tenuto.archive import histories, payloads, records
from tenuto.archive.shelves import Shelf
from tenuto.blobs import BlobError
from tenuto.core import archival
from tenuto.core.domains import Archive, Domain
from tenuto.core.events import CorruptHistory
from tenuto.engine import archives, listings
from tenuto.engine.archives import Order
from tenuto.engine.engine import Engine
from tenuto.engine.history import Page, Reader
from tenuto.engine.runs import Target
from tenuto.env import DAY, SECOND
from tenuto.store.protocol import BlobKey, Damaged, Queued
from tenuto.wire import limits, pb, references

log = logging.getLogger(__name__)

_PAGE = 256
_AT_ONCE = 32  # Of a page's runs.
_LISTINGS = 16  # Read at once. Each may have a large memo.
_INFO_BYTES = 4 * limits.MIB
_LARGE_AT_ONCE = 8  # On a node. Each holds a few MiB.
_STINT = 30 * SECOND
_REMEMBERED = 4096
_DAMAGE = (CorruptHistory, Damaged)


@dataclass
class _Job:
    row: Queued
    target: Target
    order: Order
    info: pb.WorkflowExecutionInfo | None = None


def _raise_first(outcomes: Sequence[object]) -> None:
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome


class Uploads:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._copied: dict[tuple[str, str], int] = {}  # When each blob went to each shelf.

    async def work(self, domain_id: str, shards: Collection[int]) -> bool:
        """For a while. Says whether there is more. A run that cannot be read fails it last."""
        engine, after, has_more = self._engine, (0, ""), True
        failures: Sequence[BaseException] = ()
        until = engine.env.clock.now() + _STINT
        while has_more and engine.env.clock.now() < until:
            rows = await engine.store.backlog(archival.queue(domain_id), after, _PAGE, shards)
            if rows:
                after = (rows[-1].position, rows[-1].run_id)
                failures = await self._page(domain_id, rows) or failures
            has_more = len(rows) == _PAGE
        _raise_first(failures)
        return has_more

    async def _page(self, domain_id: str, rows: list[Queued]) -> list[BaseException]:
        engine = self._engine
        await engine.domains.refresh()
        domain = engine.domains.with_id(domain_id)
        orders = await asyncio.gather(
            *(self._order(domain, r) for r in rows), return_exceptions=True
        )
        jobs = [each for each in orders if isinstance(each, _Job)]
        engine.meters.archived.add((domain.name,), 0)
        try:
            while jobs:
                await self._archive(domain, await self._describe_some(jobs))
        except Exception:
            engine.meters.archive_errors.add((domain.name,))
            raise
        return [each for each in orders if isinstance(each, BaseException)]

    async def _archive(self, domain: Domain, jobs: list[_Job]) -> None:
        done: list[_Job] = []
        waiting = iter(jobs)
        turns = (self._take_turns(waiting, done) for _ in jobs[:_AT_ONCE])
        outcomes = await asyncio.gather(*turns, return_exceptions=True)
        if listed := [job for job in done if job.order.owed & Archive.VISIBILITY]:
            shelf = self._shelf(domain, Archive.VISIBILITY)
            await records.write_by_time(shelf, (job.info for job in listed if job.info))
        await asyncio.gather(*map(self._settle, done))
        _raise_first(outcomes)

    async def _order(self, domain: Domain, row: Queued) -> _Job | None:
        """Asking the owner also waits out the row's commit, of which a read may see a part."""
        target = Target(domain, row.workflow_id, row.run_id)
        order = await self._engine.afar.update(target, archives.order, row.run_id, row.position)
        return _Job(row, target, order) if order else None

    async def _settle(self, job: _Job) -> None:
        place = (job.row.run_id, job.row.position)
        await self._engine.afar.update(job.target, archival.settle, *place, job.order.owed)
        self._engine.meters.archived.add((job.target.domain.name,))

    async def _describe_some(self, jobs: list[_Job]) -> list[_Job]:
        """Takes them off the list, until their memos come to a few MiB."""
        described, room = list[_Job](), _INFO_BYTES
        while jobs and room > 0:
            some, jobs[:] = jobs[:_LISTINGS], jobs[_LISTINGS:]
            found = await self._engine.store.listings([job.row.run_id for job in some])
            infos = {listing.run_id: listings.info(listing) for listing in found}
            for job in some:
                job.info = infos.get(job.row.run_id)
            described += some
            room -= sum(listing.size for listing in found)
            await asyncio.sleep(0)
        return described

    async def _take_turns(self, waiting: Iterator[_Job], done: list[_Job]) -> None:
        """A failure ends this turn, so an outage costs few requests."""
        for job in waiting:
            row = job.row
            try:
                await self._upload(job)
                done.append(job)
            except _DAMAGE as error:
                names = {"workflow_id": row.workflow_id, "run_id": row.run_id}
                place = (row.run_id, row.position)
                # Otherwise another attempt has archived it, and it is gone.
                if await self._engine.afar.update(job.target, archival.postpone, *place):
                    log.error("A damaged run is kept, and not archived: %s", error, extra=names)

    def _shelf(self, domain: Domain, kind: Archive) -> Shelf:
        if (shelf := self._engine.archives.shelf(domain, kind)) is None:
            raise BlobError(f"This node has yet to learn of the archive of {domain.name}.")
        return shelf

    async def _upload(self, job: _Job) -> None:
        domain, info = job.target.domain, job.info
        if info is None or info.history_length != job.order.end_id - 1:
            raise CorruptHistory("Its listing is missing, or does not fit its history.")
        if job.order.owed & Archive.HISTORY:
            shelf = self._shelf(domain, Archive.HISTORY)
            if job.order.size < limits.PAGE_BYTES // 4:
                await histories.write(shelf, info, self._pages(job, shelf))
            else:
                async with self._large:
                    await histories.write(shelf, info, self._pages(job, shelf))
        if job.order.owed & Archive.VISIBILITY:
            shelf = self._shelf(domain, Archive.VISIBILITY)
            await self._copy_blobs(domain, shelf, info.memo.SerializeToString())
            await records.write_by_id(shelf, info)

    async def _pages(self, job: _Job, shelf: Shelf) -> AsyncIterator[Page]:
        reader, next_id = Reader(self._engine.store, job.order.branches, (), 0), 1
        while next_id < job.order.end_id:
            events, next_id = await reader.page(next_id, job.order.end_id)
            await self._copy_blobs(job.target.domain, shelf, events)
            yield events, next_id

    async def _copy_blobs(self, domain: Domain, shelf: Shelf, data: bytes) -> None:
        """Again after a day, for a bucket whose rules delete objects by their age."""
        store, now, copied = self._engine.store, self._engine.env.clock.now(), self._copied
        for digest in references.digests(data):
            if now - copied.get((shelf.name, digest), -DAY) < DAY:
                continue
            for index in itertools.count():
                if not (chunk := await store.blob_chunk(BlobKey(domain.id, digest), index, True)):
                    break
                await shelf.put(payloads.key(digest, index), chunk)
            if not index:
                log.warning("A run is archived without a blob that is lost", extra={"blob": digest})
                continue
            copied[shelf.name, digest] = now
            if len(copied) > _REMEMBERED:
                del copied[next(iter(copied))]

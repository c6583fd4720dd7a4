"""Where a subject is mended. Its workflow id is held still, and the store has the last word: what
was read from there takes the place of what is in memory, and is changed by an ordinary commit."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from tenuto.core import standby
from tenuto.core.placement import Site
from tenuto.core.run import Run
from tenuto.core.state import Head, Origin, WorkflowRecord
from tenuto.core.workflow import Turn, Workflow
from tenuto.engine import kept, saved
from tenuto.engine.cache import Entry
from tenuto.engine.engine import Engine
from tenuto.engine.invariants import copies
from tenuto.engine.invariants.audit import UNREADABLE, trace
from tenuto.engine.invariants.looks import Look
from tenuto.engine.runs import Target
from tenuto.env import MINUTE
from tenuto.search.query import Query, Test
from tenuto.store.index.indexed import without_index
from tenuto.store.protocol import Write
from tenuto.wire import limits, scans


class CannotFix(Exception):
    pass


class Bench:
    def __init__(self, engine: Engine, entry: Entry, look: Look) -> None:
        self.engine = engine
        self.entry = entry
        self.look = look
        self.copy = ""
        self.afterwards: Callable[[], Awaitable[None]] | None = None
        """What is left to do once other calls may reach the workflow id again."""

    @property
    def target(self) -> Target:
        look = self.look
        return Target(self.engine.domains.with_id(look.key[0]), look.key[1], look.run_id)

    @property
    def run(self) -> Run:
        if self.look.run is None:
            raise CannotFix("Its state has to be rebuilt first.")
        return self.look.run

    async def save_copy(self) -> None:
        name = f"copy-{self.engine.env.new_id()}"
        await kept.keep(self.engine, scans.COPY, name, await copies.of(self.look))
        self.copy = name

    async def commit(
        self,
        transition: Callable[[Turn], object],
        amend: Callable[[list[Write]], None] | None = None,
        *,
        recount: bool = False,
    ) -> None:
        """`amend` edits the rows of the commit, for those that no transition can name."""
        entry, look, domain = self.entry, self.look, self.target.domain
        await look.read_record()
        record = await self._recounted() if recount or look.record is None else look.record
        await self.engine.runs.flush(entry)
        site = self._site(record)
        entry.record, entry.loaded = record, True
        if site is not None:
            entry.version = site.version
            (record.timeline or standby.begin(domain, entry)).origin = Origin.ALTERED
        entry.dirty, entry.amend = True, amend
        turn = self.engine.runs.turn(entry, domain)
        turn.version = entry.version if record.timeline else turn.version
        if look.run is not None:
            entry.runs[look.run_id], entry.saved[look.run_id] = look.run, look.saved
            turn.find(look.run_id)
        try:
            transition(turn)
        except Exception:
            self.engine.commits.abandon([entry])
            raise
        await self.engine.runs.flush(entry)

    def _site(self, record: WorkflowRecord) -> Site | None:
        """Of a subject that replicates. It refuses one that may be active in another cluster."""
        look, domain = self.look, self.target.domain
        if not domain.is_replicated or look.is_lane or look.subject.kind == "task":
            return None
        if look.record is None and len(domain.sites) > 1:
            raise CannotFix("Only the record of its id says where it is active. Fail over.")
        if not (site := standby.site(domain, Workflow(look.key[1], record))).is_here:
            raise CannotFix(f"It is a replica, which only {site.cluster} may change.")
        return site

    async def _recounted(self) -> WorkflowRecord:
        """From the runs that are listed. Too low a count would lose history, so none falls."""
        look, old = self.look, self.look.record or WorkflowRecord(spilled=True)
        users, count, resets = Counter[str](), 0, old.resets
        best = (False, False, 0, "")
        async for run_id, head in self._runs():
            branches = head.live.branches if head else []
            with contextlib.suppress(*UNREADABLE):
                branches = branches or await trace(look.store, run_id)
            users.update(name for _, name in branches)
            began = head.facts.reset_at or head.facts.started_at if head else 0
            is_open = not (head and head.facts.status)
            best = max(best, (is_open, run_id == old.current, began, run_id))
            count, resets = count + 1, max(resets, head.live.generation if head else 0)
        shared = Counter(old.shared_branches) | (users - Counter(set(users)))
        runs = count and max(count, old.runs)
        return replace(
            old, current=best[-1], runs=runs, resets=resets, shared_branches=dict(shared)
        )

    async def _runs(self) -> AsyncIterator[tuple[str, Head | None]]:
        look, query = self.look, Query(Test("WorkflowID", "=", (self.look.key[1],)))
        store, after = without_index(look.store), None
        ids = {look.run_id, look.record.current if look.record else ""}
        while True:
            page = await store.search(
                look.key[0], query, after, limits.PAGE_RUNS, limits.PAGE_BYTES, MINUTE
            )
            ids.update(listing.run_id for listing in page.listings)
            if (after := page.more_after) is None:
                break
        for run_id in sorted(ids - {""}):
            if run_id == look.run_id and look.run:
                yield run_id, Head(look.run.facts, look.run.live, None, {}, False)
                continue
            try:
                if row := await store.run(*look.key, run_id):
                    yield run_id, saved.decode_head(row[1])
            except UNREADABLE:
                yield run_id, None

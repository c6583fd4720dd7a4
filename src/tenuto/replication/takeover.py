"""Adopts the runs that are parked here once this cluster is active for them, the urgent first.

A call adopts the run that it names, so nothing waits for this. It keeps no state: whatever is
still on a domain's shelves has yet to be done.
"""

import asyncio
import logging

from tenuto.core import standby
from tenuto.core.domains import Domain
from tenuto.core.workflow import Turn
from tenuto.engine.engine import Engine
from tenuto.engine.runs import Target
from tenuto.env import MILLISECOND, SECOND
from tenuto.replication import calls, strays
from tenuto.replication.marks import lagging
from tenuto.replication.receiver import Receiver
from tenuto.store.protocol import Damaged, StoreError, Wake
from tenuto.wire.errors import ApiError

log = logging.getLogger(__name__)

_AT_ONCE = 128
_FIRST_PAUSE, _LONGEST_PAUSE = 10 * MILLISECOND, SECOND


class Takeover:
    def __init__(self, engine: Engine, receiver: Receiver) -> None:
        self._engine = engine
        self._receiver = receiver
        self._due: dict[tuple[str, bool], bool] = {}  # For each sweep: whether it must go again.
        self._swept: dict[str, tuple[int, dict[int, int]]] = {}  # Of lanes: versions and epochs.

    def poke(self, domain: Domain) -> None:
        for sweep in ((domain.id, True), (domain.id, False)) if domain.versions else ():
            if sweep not in self._due:
                self._engine.spawn(self._run(*sweep))
            self._due[sweep] = True

    def swept(self, mark: calls.Mark) -> dict[int, int]:
        versions, epochs = self._swept.get(mark.domain_id, (0, {}))
        if versions != mark.version or epochs != self._engine.commits.epochs:
            self.poke(self._engine.domains.with_id(mark.domain_id))
        return epochs if versions == mark.version else {}

    async def _run(self, domain_id: str, of_lanes: bool) -> None:
        engine, pause = self._engine, _FIRST_PAUSE
        while self._due[domain_id, of_lanes]:
            self._due[domain_id, of_lanes] = False
            try:
                is_done = await self._sweep(engine.domains.by_id[domain_id], of_lanes)
            except ApiError, StoreError:
                is_done = False
            if not is_done:
                self._due[domain_id, of_lanes] = True
                await engine.env.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        del self._due[domain_id, of_lanes]

    async def _sweep(self, domain: Domain, of_lanes: bool) -> bool:
        engine, epochs = self._engine, dict(self._engine.commits.epochs)
        shelves = [
            standby.shelves(domain.id, attribute)[not of_lanes]
            for attribute, site in domain.sites.items()
            if site.is_here
        ]
        await engine.commits.flushed()
        if not engine.commits.is_sound:
            return False
        if not all(await asyncio.gather(*(self._clear(domain, shelf) for shelf in shelves))):
            return False
        if of_lanes and shelves:
            self._swept[domain.id] = (domain.versions, epochs)
            if engine.domains.rebuilt.get(domain.id) != domain.versions:
                mark = calls.Mark(domain.id, domain.versions)
                if await lagging(engine, epochs, calls.SWEPT, mark):
                    return False
                engine.domains.rebuilt[domain.id] = domain.versions
        return True

    async def _clear(self, domain: Domain, shelf: range) -> bool:
        store, commits, is_clear = self._engine.store, self._engine.commits, True
        after = (shelf.start - 1, "~")
        while rows := await store.wakeups(after, shelf[-1], _AT_ONCE, commits.held()):
            after = (rows[-1].at, rows[-1].run_id)
            visits = (self._visit(domain, row) for row in rows if row.domain_id == domain.id)
            is_clear = all(await asyncio.gather(*visits)) and is_clear
            await asyncio.sleep(0)
        return is_clear

    async def _visit(self, domain: Domain, row: Wake) -> bool:
        """Says whether the run needs no further visit."""
        engine, key = self._engine, (domain.id, row.workflow_id)

        def adopt(turn: Turn) -> tuple[bool, bool]:
            run, timeline = turn.find(row.run_id), turn.workflow.record.timeline
            if run is None or timeline is None or turn.active_in is not None:
                return True, False
            if run.parked:
                turn.save(run)
                engine.courier.post(key, run.run_id, run.outbox)
            is_counted = not (run.open and any(b.is_doubted and b.id for b in run.live.berths))
            return is_counted, bool(timeline.strays)

        try:
            is_done, has_strays = await engine.runs.update(
                Target(domain, key[1], row.run_id), adopt
            )
            if has_strays:
                async with self._receiver.turn(key):
                    await strays.apply(engine, key)
        except Exception as error:
            if isinstance(error, ApiError | StoreError) and not isinstance(error, Damaged):
                return False
            # It stays parked, and must not keep the domain's lanes shut.
            log.error("Cannot take a run over: %r", error, extra={"workflow_id": row.workflow_id})
            return True
        return is_done and not has_strays

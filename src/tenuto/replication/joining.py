"""Logs all of a domain's runs for a cluster that has joined it later.

A note in the store says for which shards that is done. To do one again is only wasted work.
"""

import asyncio
import contextlib

from tenuto.core import placement
from tenuto.core.domains import Domain
from tenuto.engine.engine import Engine
from tenuto.env import SECOND
from tenuto.replication.journal import Journal
from tenuto.store.protocol import Name, PutRun, StoreError, shard_of
from tenuto.wire import lanes, limits
from tenuto.wire.errors import ApiError

_NOTES = "joined/"


class Joining:
    def __init__(self, engine: Engine, journal: Journal) -> None:
        self._engine = engine
        self._journal = journal
        self._due: dict[str, bool] = {}  # For each domain in hand: whether to look again.

    def is_busy(self, domain_id: str) -> bool:
        return domain_id in self._due

    def poke(self, domain: Domain) -> None:
        if self._joiners(domain):
            if domain.id not in self._due:
                self._engine.spawn(self._run(domain.id))
            self._due[domain.id] = True

    def _joiners(self, domain: Domain) -> dict[str, int]:
        joined, others = placement.ledger(domain.record).joined, domain.group.others
        return {
            name: at for name, at in joined.items() if name in others and name in domain.clusters
        }

    async def _run(self, domain_id: str) -> None:
        while self._due[domain_id]:
            self._due[domain_id] = False
            with contextlib.suppress(ApiError, StoreError):
                for name, at in self._joiners(self._engine.domains.by_id[domain_id]).items():
                    await self._log_all(domain_id, name, f"{_NOTES}{domain_id}/{name}/{at}/")
                continue
            self._due[domain_id] = True
            await self._engine.env.sleep(SECOND)
        del self._due[domain_id]

    async def _done(self, note: str) -> int:
        return int.from_bytes((await self._engine.store.notes(note)).get(note, b""))

    async def _log_all(self, domain_id: str, cluster: str, note: str) -> None:
        store, commits, done = self._engine.store, self._engine.commits, await self._done(note)
        shards = {s for s in range(store.shards) if commits.holds(s) and not done >> s & 1}
        if not shards:
            return
        await commits.flushed()
        after = None
        while names := await store.names(PutRun, after, limits.PAGE_RUNS):
            after = names[-1]
            ours = [
                n
                for n in names
                if n.domain_id == domain_id and shard_of(*n[:2], store.shards) in shards
            ]
            for outcome in await asyncio.gather(
                *(self._log(name, cluster) for name in ours), return_exceptions=True
            ):
                if outcome is not None:
                    raise outcome
            await asyncio.sleep(0)
        done = await self._done(note) | sum(1 << shard for shard in shards)
        await store.put_note(note, done.to_bytes(store.shards // 8))

    async def _log(self, name: Name, cluster: str) -> None:
        if not name.workflow_id.startswith(lanes.PREFIX):
            entry = await self._engine.runs.replica(name[:2])
            self._journal.announce(entry, name.run_id, cluster)
            await self._engine.runs.flush(entry)

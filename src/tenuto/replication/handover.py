"""A graceful failover: the new cluster waits until it has all that the old one wrote.

The old one stops writing when it hears of the failover. Its shards are drained once each owner has
heard, has committed what it had in hand, and has had that acknowledged.
"""

import contextlib
import logging
from collections.abc import Mapping

from tenuto.core import failovers
from tenuto.core.domains import Domain
from tenuto.engine.engine import Engine
from tenuto.env import MILLISECOND, SECOND
from tenuto.replication import calls, catalog, dead_letters
from tenuto.replication.feed import Feed
from tenuto.replication.joining import Joining
from tenuto.replication.marks import lagging
from tenuto.replication.remotes import Remotes
from tenuto.store.protocol import StoreError
from tenuto.wire.errors import ApiError
from tenuto.wire.values import instant

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 5 * MILLISECOND, SECOND // 4


class Handover:
    def __init__(
        self, engine: Engine, remotes: Remotes, feeds: Mapping[str, Feed], joining: Joining
    ) -> None:
        self.pending: dict[str, list[int]] = {}
        """For each domain that is awaited, the old cluster's shards that are not yet drained."""

        self._engine = engine
        self._remotes = remotes
        self._feeds = feeds
        self._joining = joining

    def poke(self, domain: Domain) -> None:
        if domain.is_awaited and domain.id not in self.pending:
            self.pending[domain.id] = list(range(self._engine.store.shards))
            self._engine.spawn(self._wait(domain.id))

    async def _wait(self, domain_id: str) -> None:
        engine, pause = self._engine, _FIRST_PAUSE
        while (domain := engine.domains.by_id[domain_id]).is_awaited:
            left = instant(domain.record.failover_info.failover_expire_timestamp)
            left -= engine.env.clock.now()
            with contextlib.suppress(ApiError, StoreError):
                if left <= 0 or await self._has_all(domain, min(left, 5 * SECOND)):
                    end = failovers.force if left <= 0 else failovers.complete
                    await engine.domains.merge(domain.record, end)
                    if left <= 0:
                        log.warning("The failover of %s timed out, and was forced", domain.name)
                    continue
            await engine.env.sleep(pause)
            pause = min(pause * 3 // 2, _LONGEST_PAUSE)
        del self.pending[domain_id]

    async def _has_all(self, domain: Domain, timeout: int) -> bool:
        drain, known = calls.Drain(domain.record, domain.group.here), self._engine.domains
        for old in (handing := failovers.handing(domain.record)):
            answer = await self._remotes.call(old, calls.DRAIN, drain, timeout)
            await catalog.merge(self._engine, answer.record)
            self.pending[domain.id] = answer.pending
            if answer.pending or await dead_letters.has_any(self._engine, old, domain.id):
                return False
        return failovers.handing(known.by_id[domain.id].record) == handing

    async def drain(self, request: calls.Drain) -> calls.Drained:
        """At the old cluster."""
        await catalog.merge(self._engine, request.record)
        mark = calls.Mark(request.record.id, request.record.failover_version, request.target)
        pending = await lagging(self._engine, await self.drained(mark), calls.DRAINED, mark)
        return calls.Drained(self._engine.domains.by_id[mark.domain_id].record, pending)

    async def drained(self, mark: calls.Mark) -> dict[int, int]:
        commits, domain = self._engine.commits, self._engine.domains.with_id(mark.domain_id)
        epochs = dict(commits.epochs)
        if domain.version < mark.version or self._joining.is_busy(domain.id):
            return {}
        await commits.flushed()
        return epochs if self._feeds[mark.cluster].is_drained(domain.id) else {}

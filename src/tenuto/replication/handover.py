"""A graceful failover: the new cluster waits until it has all that the old one wrote.

The old one stops writing when it hears of the failover. Its shards are drained once each owner has
heard, has committed what it had in hand, and has had that acknowledged.
"""

import contextlib
import logging
from collections.abc import Mapping

from tenuto.core import domains, failovers
from tenuto.core.domains import Domain
from tenuto.engine.engine import Engine
from tenuto.env import MILLISECOND, SECOND
from tenuto.replication import calls, catalog, dead_letters
from tenuto.replication.feed import Feed
from tenuto.replication.joining import Joining
from tenuto.replication.marks import lagging
from tenuto.replication.remotes import Remotes
from tenuto.store.protocol import StoreError
from tenuto.wire import limits
from tenuto.wire.errors import ApiError
from tenuto.wire.values import instant

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 5 * MILLISECOND, SECOND // 4


def is_awaited(domain: Domain) -> bool:
    """Whether it is on its way to this cluster."""
    site = domain.sites[""]
    return site.cluster == domain.group.here and not site.is_here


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
        if is_awaited(domain) and domain.id not in self.pending:
            self.pending[domain.id] = list(range(self._engine.store.shards))
            self._engine.spawn(self._wait(domain.id))

    async def _wait(self, domain_id: str) -> None:
        engine, pause = self._engine, _FIRST_PAUSE
        while is_awaited(domain := engine.domains.by_id[domain_id]):
            left = instant(domain.record.failover_info.failover_expire_timestamp)
            left -= engine.env.clock.now()
            with contextlib.suppress(ApiError, StoreError):
                if left <= 0 or await self._has_all(domain, min(left, 5 * SECOND)):
                    await engine.domains.merge(domain.record, failovers.complete)
                    if left <= 0:
                        log.warning("The failover of %s timed out, and was forced", domain.name)
                    continue
            await engine.env.sleep(pause)
            pause = min(pause * 3 // 2, _LONGEST_PAUSE)
        del self.pending[domain_id]

    async def _has_all(self, domain: Domain, timeout: int) -> bool:
        old, drain = (
            domains.ledger(domain.record).handing,
            calls.Drain(domain.record, domain.group.here),
        )
        self.pending[domain.id] = await self._remotes.call(old, calls.DRAIN, drain, timeout)
        if self.pending[domain.id]:
            return False
        after = None
        while letters := await dead_letters.read(self._engine, old, after, limits.PAGE_RUNS):
            if any(letter.domain_id == domain.id for letter in letters):
                return False
            after = letters[-1]
        return True

    async def drain(self, request: calls.Drain) -> list[int]:
        """At the old cluster. Returns the shards that are not yet drained."""
        await catalog.merge(self._engine, request.record)
        mark = calls.Mark(request.record.id, request.record.failover_version, request.target)
        return await lagging(self._engine, await self.drained(mark), calls.DRAINED, mark)

    async def drained(self, mark: calls.Mark) -> dict[int, int]:
        commits, domain = self._engine.commits, self._engine.domains.with_id(mark.domain_id)
        epochs = dict(commits.epochs)
        if domain.version < mark.version or self._joining.is_busy(domain.id):
            return {}
        await commits.flushed()
        return epochs if self._feeds[mark.cluster].is_drained(domain.id) else {}

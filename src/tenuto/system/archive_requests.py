"""Signals the archival workflows when runs have been queued for them.

The queue is what is durable. A signal only says that there is something in it, so one covers any
number of runs, and a node that takes over shards sends one for whatever it finds.
"""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from tenuto.core import archival, builtin
from tenuto.core.domains import Archive
from tenuto.engine.engine import Engine
from tenuto.env import SECOND
from tenuto.wire.errors import ApiError

if TYPE_CHECKING:
    from tenuto.sdk.client import Client

log = logging.getLogger(__name__)

TASK_LIST = "cadence-archival-tl"
PARTS = 4
"""Each domain has so many workflows, which divide the shards among them."""

# Between a node's signals for one domain. Each adds to a history, so steady traffic gets fewer.
_FIRST_PAUSES, _LATER_PAUSE = [5 * SECOND] * 6, 30 * SECOND


class ArchiveRequests:
    def __init__(self, engine: Engine, client: Callable[[str], Client]) -> None:
        self._engine = engine
        self._client = client
        self._due: dict[str, set[int]] = {}  # By domain id, while it has a sender.

    def ask(self, domain_id: str, shard: int) -> None:
        if domain_id not in self._due:
            self._due[domain_id] = set()
            self._engine.spawn(self._send(domain_id))
        self._due[domain_id].add(shard % PARTS)

    async def look(self) -> None:
        engine = self._engine
        for domain in list(engine.domains.by_id.values()):
            if any(map(domain.archive_uri, Archive)) and await engine.store.backlog(
                archival.queue(domain.id), (0, ""), 1, engine.commits.held()
            ):
                for part in range(PARTS):
                    self.ask(domain.id, part)

    async def _send(self, domain_id: str) -> None:
        from tenuto.system import archiver

        pauses = iter(_FIRST_PAUSES)
        while parts := sorted(self._due[domain_id]):
            self._due[domain_id].clear()
            await self._engine.commits.landed()
            for part in parts:
                try:
                    await archiver.request(self._client(builtin.SYSTEM), domain_id, part)
                except ApiError as error:
                    log.debug("Cannot signal the archiver yet: %s", error)
                    self._due[domain_id].add(part)
            await self._engine.env.sleep(next(pauses, _LATER_PAUSE))
        del self._due[domain_id]

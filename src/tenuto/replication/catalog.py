"""Every cluster learns every global domain, and the kinds of the search attributes.

Each sends the others whatever changes in its own records, however it learnt of that.
"""

import contextlib
import logging

from tenuto.core import failovers, lanes
from tenuto.core.domains import Domain
from tenuto.engine.engine import Engine
from tenuto.engine.runs import Target
from tenuto.env import SECOND
from tenuto.replication import calls, dead_letters
from tenuto.replication.remotes import Remotes
from tenuto.search.attributes import DEFAULTS
from tenuto.store.protocol import StoreError
from tenuto.wire import pb
from tenuto.wire.errors import ApiError, BadRequest, DomainExists
from tenuto.wire.lanes import FREE, PREFIX, TYPE

log = logging.getLogger(__name__)

_PAGE = 16


class Sync:
    """Towards one cluster. No workflow is shipped there ahead of its domain."""

    def __init__(self, engine: Engine, remotes: Remotes, name: str) -> None:
        self.trouble = ""
        self.refusal = ""
        self.has_dead_letters = True  # Of ours, until it says otherwise.
        self._engine = engine
        self._remotes = remotes
        self._name = name
        self._sent: dict[str, Domain] = {}
        self._changes = self._heard_at = -1

    @property
    def is_done(self) -> bool:
        return self._changes == self._engine.domains.changes

    def fail(self, error: ApiError) -> None:
        if not self.trouble:
            log.warning("Cannot replicate to %s, and will keep trying: %s", self._name, error)
        self.trouble, self._sent, self._changes = str(error), {}, -1

    async def run(self, heartbeat: int) -> None:
        clock = self._engine.env.clock
        while not (self.is_done and 0 <= clock.now() - self._heard_at < heartbeat):
            try:
                await self._send()
            except ApiError as error:
                self.fail(error)
                raise
            if self.trouble:
                log.info("Replication to %s has resumed", self._name)
            self.trouble, self._heard_at = "", clock.now()

    async def _send(self) -> None:
        known = self._engine.domains
        changes, refusals = known.changes, dict[str, str]()
        kinds = {
            name: int(kind) for name, kind in known.search_kinds.items() if name not in DEFAULTS
        }
        new = [
            domain
            for domain in known.by_id.values()
            if domain.record.is_global_domain and self._sent.get(domain.id) is not domain
        ]
        new.sort(key=lambda domain: not domain.is_deleted)  # Which frees names for the others.
        for first in range(0, max(len(new), 1), _PAGE):
            records = [domain.record for domain in new[first : first + _PAGE]]
            catalog = calls.Catalog(self._engine.group.here, records, kinds)
            receipt = await self._remotes.call(self._name, calls.DOMAINS, catalog, 10 * SECOND)
            refusals, self.has_dead_letters = refusals | receipt.refusals, receipt.has_dead_letters
        self._sent |= {domain.id: domain for domain in new if domain.id not in refusals}
        self._changes, self.refusal = changes, " ".join(refusals.values())


async def take(engine: Engine, catalog: calls.Catalog) -> calls.Receipt:
    known, refusals = engine.domains, {}
    if new := {k: v for k, v in catalog.search_kinds.items() if k not in known.search_kinds}:
        with contextlib.suppress(BadRequest):  # Another node has just added them.
            await known.add_search_attributes(new)
    for name, kind in catalog.search_kinds.items():
        if known.search_kinds.get(name) != kind:
            refusals[name] = f"The search attribute {name} has another type in {engine.group.here}."
    for record in catalog.records:
        try:
            await merge(engine, record)
        except DomainExists:
            refusals[record.id] = f"{engine.group.here} has another domain named {record.name}."
    return calls.Receipt(refusals, bool(await dead_letters.read(engine, catalog.source, None, 1)))


async def merge(engine: Engine, record: pb.Domain) -> None:
    before = engine.domains.by_id.get(record.id)
    if before is not None and failovers.merge(before.record, record) == before.record:
        return
    await engine.domains.merge(record, failovers.merge)
    after = engine.domains.by_id[record.id]
    for kind in sorted(before.lanes.keys() | after.lanes) if before else ():
        if before and (policy := after.lanes.get(kind, FREE)) != before.lanes.get(kind, FREE):
            with contextlib.suppress(ApiError, StoreError):  # It then looks at its next change.
                await engine.afar.update(Target(after, PREFIX + TYPE + kind), lanes.changed, policy)

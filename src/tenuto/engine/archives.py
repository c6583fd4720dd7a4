"""The engine's side of archival: it queues closed runs, and tells the archiver what each needs."""

from collections.abc import Callable, Sequence
from typing import cast

from tenuto.archive.shelves import Shelf, Shelves
from tenuto.core import archival
from tenuto.core.domains import Archive, Domain
from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.engine.cache import Entry
from tenuto.env import Env
from tenuto.store.protocol import Dequeue, Queued, Write
from tenuto.wire.messages import Record


class Order(Record):
    owed: int
    branches: list[tuple[int, str]]
    end_id: int
    size: int


class Archives:
    def __init__(self, stores: Sequence[str], env: Env) -> None:
        self.shelves = Shelves(stores, env)
        self.on_queued: Callable[[str, int], None] = lambda _domain_id, _shard: None
        """It is called before the row's commit."""

    def shelf(self, domain: Domain, kind: Archive) -> Shelf | None:
        """One that is no longer written to is still read."""
        uri = domain.archive_uri(kind)
        return self.shelves.open(uri, domain.id) if uri else None

    def offer(self, entry: Entry, run: Run, domain: Domain, writes: list[Write]) -> None:
        """The run is closed, and being sealed."""
        if not run.live.archiving and archival.owed(domain, run):
            queue = archival.queue(domain.id)
            left = [ticket.position + 1 for ticket in run.dequeued if ticket.queue == queue]
            position = run.live.archiving = max(run.now, 1, *left)
            writes.append(Queued(queue, position, run.run_id, entry.shard, *entry.key, 0))
            self.on_queued(domain.id, entry.shard)


def order(turn: Turn, run_id: str, position: int) -> Order | None:
    """What a row of the queue asks for. One that asks for nothing is deleted."""
    run = turn.find(run_id)
    if run is None or run.live.archiving != position:
        _drop(cast(Entry, turn.workflow), Dequeue(archival.queue(turn.domain.id), position, run_id))
    elif owed := archival.owed(turn.domain, run):
        return Order(owed, run.live.branches, run.facts.next_event_id, run.live.history_bytes)
    else:
        archival.settle(turn, run_id, position, 0)
    return None


def _drop(entry: Entry, row: Dequeue) -> None:
    earlier = entry.amend

    def amend(writes: list[Write]) -> None:
        if earlier:
            earlier(writes)
        if row not in writes:
            writes.append(row)

    entry.amend, entry.dirty = amend, True

"""The engine's checks on stored state, for a store that is at rest."""

import functools

from support import stores
from tenuto.core.state import Activity
from tenuto.engine import invariants
from tenuto.engine.invariants import kind
from tenuto.store.protocol import Queued

__all__ = ["check_store", "kind", "stored_runs"]


def _at_once():
    """A database server takes a round trip for each read."""
    return 32 if stores.chosen else 1


async def stored_runs(store):
    """Each run with its wake-up and its history."""
    async for stored in invariants.everything(store, _at_once()):
        if not stored.run.live.lane:
            yield stored


async def check_store(store):
    everything, tickets = [each async for each in invariants.everything(store, _at_once())], set()
    check = functools.partial(invariants.problems, store)
    async for problems in invariants.each_of(everything, check, _at_once()):
        assert not problems, problems
    for stored in everything:
        tasks = [each.task for each in (*stored.run.each(Activity), stored.run.decision) if each]
        tickets |= {
            (t.ticket.queue, t.ticket.position, stored.run.run_id) for t in tasks if t.ticket
        }
    rows = {row[:3] for row in await stores.rows(store, Queued)}
    assert rows == tickets, f"The backlog has rows that no run knows: {rows - tickets}"
    return everything

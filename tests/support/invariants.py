"""The scanner's checks, on a store that is at rest."""

import asyncio
from typing import NamedTuple

from support import stores
from tenuto.core import builtin, domains
from tenuto.core.group import ALONE
from tenuto.core.run import Run
from tenuto.engine.history import Reader
from tenuto.engine.invariants import kind, problems, walk
from tenuto.engine.invariants.looks import Look, Source
from tenuto.store.protocol import Wake
from tenuto.wire import pb

__all__ = ["check_store", "kind", "stored_runs"]


class Stored(NamedTuple):
    wake: Wake
    run: Run
    history: list


async def _each(work, items):
    """A database server takes a round trip for each read. The simulator's store never suspends."""
    if stores.chosen:
        return await asyncio.gather(*map(work, items))
    return [await work(item) for item in items]


async def _source(store):
    records = [pb.Domain.FromString(row.data) for row in await store.domains()]
    records += (domains.built_in(name, ALONE) for name in builtin.IDS)
    return Source(store, {record.id: domains.Domain.of(record) for record in records}, 0)


async def _everything(store):
    source, after, found = await _source(store), (0, ""), []

    async def read(wake):
        run = await source.run((wake.domain_id, wake.workflow_id), wake.run_id)
        reader, history = Reader(store, run.live.branches if run else [], (), 0), []
        while run and len(history) + 1 < run.facts.next_event_id:
            page, _ = await reader.page(len(history) + 1, run.facts.next_event_id)
            history += pb.History.FromString(page).events
        return run and Stored(wake, run, history)

    while wakes := await store.wakeups(after, 2**62, 64):
        after = (wakes[-1].at, wakes[-1].run_id)
        found += filter(None, await _each(read, wakes))
    return found


async def stored_runs(store):
    """Each run with its wake-up and its history."""
    for stored in await _everything(store):
        if not stored.run.live.lane:
            yield stored


async def check_store(store):
    source, subjects = await _source(store), [None]

    async def check(subject):
        await (look := Look(source, subject)).read()
        found = await problems(look)
        assert not found, (subject, {each.name: problem for each, problem in found.items()})

    while subjects := await walk.subjects(store, subjects[-1], 64):
        await _each(check, subjects)
    return await _everything(store)

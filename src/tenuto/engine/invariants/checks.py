"""What must hold of stored state, whatever has happened. A check only reads, and yields problems.

A problem names ids and fields, and never what a payload holds.
"""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator

import msgspec

from tenuto.core import deadlines, describe, events, rebuilding, search_attributes
from tenuto.core.run import Run
from tenuto.core.state import Ticket
from tenuto.engine import blob_uses, listings
from tenuto.engine.invariants.looks import Look
from tenuto.env import DAY, MINUTE
from tenuto.search.query import All, Query, Test
from tenuto.store.index.indexed import without_index
from tenuto.store.protocol import NeedsSearchIndex, Store
from tenuto.wire import limits, pb
from tenuto.wire.values import attributes, instant

Problems = AsyncIterator[str]

OVERDUE = 10 * DAY
_TIES = 32  # Runs that wake at one time, and whose ids differ only at the end.


async def domain(look: Look) -> Problems:
    found, run = look.source.domains.get(look.key[0]), look.run
    if found is None:
        yield f"Its domain, {look.key[0]}, has no record."
    elif found.is_deleted and run and run.open and not look.is_lane:
        is_deserted = run.live.updated_at + found.retention < look.source.now
        if is_deserted:
            yield "It is still open, but its domain was deleted."


async def pointer(look: Look) -> Problems:
    if look.record is None:
        yield "The record of its workflow id is missing, or cannot be read."
    elif look.run and look.run.open and look.record.current != look.run_id:
        yield "It is open, but not the current run of its id."


async def pointee(look: Look) -> Problems:
    if look.is_record_damaged:
        yield "The record of the workflow id cannot be read."
    elif look.run_id and not look.exists:
        yield f"Its current run, {look.run_id}, is missing."


async def history(look: Look) -> Problems:
    if look.audit.lost:
        yield look.audit.lost


async def order(look: Look) -> Problems:
    for fault in () if look.audit.lost else look.audit.faults:
        yield fault


async def blobs(look: Look) -> Problems:
    run, absent = look.run, look.audit.absent_blobs
    rows = [*run.parts.values(), *(e.SerializeToString() for e in run.buffer)] if run else []
    for digest in dict.fromkeys(absent + await blob_uses.absent(look.store, look.key[0], rows)):
        yield f"Blob {digest} is missing."


async def state(look: Look) -> Problems:
    """The part of the state that history holds equals what history and the buffer give."""
    run, rebuilt = look.run, look.audit.run
    if run is None:
        yield "Its state cannot be read."
    elif not (look.is_lane or look.audit.lost):
        for event in run.buffer:
            events.stage(rebuilt, attributes(event), instant(event.event_time))
        for difference in rebuilding.differences(run, rebuilt):
            yield difference


async def progress(look: Look) -> Problems:
    if run := look.run:
        if run.buffer and not run.in_flight:
            yield "It has buffered events, but no decision in flight."
        if rebuilding.lacks_decision(run, look.audit.news_id):
            yield f"No decision will show it event {look.audit.news_id}."


async def wake_up(look: Look) -> Problems:
    if look.run is None:
        return
    at, run_id = look.saved.wake_at, look.run_id
    if at > (due := max(deadlines.next_wake(look.run, at), 1)):
        yield f"It is due at {due}, but wakes at {at}."
    wakes = await look.store.wakeups((at, run_id[:-1]), at, _TIES)
    if all(each.run_id != run_id for each in wakes):
        yield "The index of wake-ups lacks it."


def tickets(run: Run) -> set[Ticket]:
    return {task.ticket for task in rebuilding.tasks(run) if task.ticket}


async def unqueued(store: Store, run: Run) -> list[Ticket]:
    """The run's tickets that have no row. Those of one decision take one read."""
    by_queue, missing = defaultdict[str, list[int]](list), []
    for ticket in tickets(run):
        by_queue[ticket.queue].append(ticket.position)
    for queue, positions in by_queue.items():
        positions.sort(reverse=True)
        while positions:
            after, count = (positions[-1], run.run_id[:-1]), min(len(positions), limits.PAGE_RUNS)
            rows = [row[1:3] for row in await store.backlog(queue, after, count + _TIES)]
            found, is_all = set(rows), len(rows) < count + _TIES
            while positions and (is_all or (positions[-1], run.run_id) <= rows[-1]):
                if (positions[-1], run.run_id) not in found:
                    missing.append(Ticket(queue, positions[-1]))
                positions.pop()
    return missing


async def backlog(look: Look) -> Problems:
    if look.run is not None:
        if look.run.live.pause and tickets(look.run):
            yield "It is paused, but has a task in a backlog."
        for queue in sorted({ticket.queue for ticket in await unqueued(look.store, look.run)}):
            yield f"A task of it is missing from the backlog of {queue.partition('/')[2]}."


async def stray_task(look: Look) -> Problems:
    queue, position, run_id = look.subject.queue, look.subject.position, look.run_id
    if not await look.source.has(look.key, run_id, Ticket(queue, position), tickets):
        rows = await look.store.backlog(queue, (position, run_id[:-1]), _TIES)
        if any((row.position, row.run_id) == (position, run_id) for row in rows):
            yield f"The backlog of {queue.partition('/')[2]} has a task that no run waits for."


async def listing(look: Look) -> Problems:
    if not look.exists and await look.store.listings([look.run_id]):
        yield "Search finds it, but the run is missing."
    if (run := look.run) is None or look.is_lane:
        return
    if not (found := await look.store.listings([look.run_id])):
        yield "Search does not find it."
        return
    info, shown = listings.info(found[0]), search_attributes.shown(run)
    parent = run.parent.info() if run.parent else pb.ParentExecutionInfo()
    for name, agrees in {
        "status": info.execution_status == describe.execution_status(run),
        "close time": instant(info.close_time) == run.facts.closed_at,
        "parent": info.parent_execution_info == parent,
        "set of attributes": info.search_attributes == shown,
    }.items():
        if not agrees:
            yield f"Search shows another {name} than the run has."
    if shown.indexed_fields and not await _is_found_by(look, shown):
        yield "Search does not find it by its attributes."


async def _is_found_by(look: Look, shown: pb.SearchAttributes) -> bool:
    tests = [Test("RunID", "=", (look.run_id,))] + [
        Test(name, "exists")
        for name, value in shown.indexed_fields.items()
        if msgspec.json.decode(value.data) not in (None, [])
    ]
    with contextlib.suppress(NeedsSearchIndex):  # Then no search could, and its listing says all.
        store = without_index(look.store)
        return bool(await store.count(look.key[0], Query(All(tuple(tests))), MINUTE))
    return True


async def retention(look: Look) -> Problems:
    found, run = look.source.domains.get(look.key[0]), look.run
    if found and run and not run.open and not run.live.is_arriving:
        if run.live.imported and run.live.delete_at > look.source.now:
            return  # It stays for a day after its release.
        if found.is_replicated and abs(run.live.delete_at - look.source.now) <= DAY:
            return  # It is put off from day to day while another cluster lacks it.
        late = look.source.now - run.facts.closed_at - found.retention
        # One that waits for its archive is queued anew each day, and no fix could hasten that.
        if late > OVERDUE and run.live.archiving < look.source.now - OVERDUE:
            yield f"Its retention ended {late // DAY} days ago."

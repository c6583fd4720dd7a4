"""Writes another cluster's rows of some runs over our own."""

from collections.abc import Sequence

from tenuto.core import conflicts, standby
from tenuto.core.run import Run
from tenuto.core.state import Activity, WorkflowRecord
from tenuto.engine import listings, saved
from tenuto.engine.cache import Entry
from tenuto.replication.calls import Copy
from tenuto.replication.fetching import spans
from tenuto.replication.journal import timeline_of
from tenuto.search.attributes import Kinds
from tenuto.store.protocol import DeletePart, Dequeue, PutPart, PutRun, Write


def take_record(entry: Entry, theirs: WorkflowRecord) -> None:
    """The fields that replicate. The counts of runs and branches are each cluster's own."""
    record, timeline = entry.record, timeline_of(entry)
    assert theirs.timeline is not None
    record.current, record.resets, record.attribute = (
        theirs.current,
        theirs.resets,
        theirs.attribute,
    )
    record.requests, record.spilled = theirs.requests, record.spilled or theirs.spilled
    timeline.eras, timeline.attribute = theirs.timeline.eras, theirs.timeline.attribute
    timeline.served, entry.recalled, entry.dirty = None, {}, True


def restore(copy: Copy) -> Run:
    return saved.restore(copy.run_id, 0, saved.decode_head(copy.head), dict(copy.parts))[0]


class Arrival:
    """A run of theirs, with our own copy of it."""

    def __init__(self, copy: Copy, old: Copy | None) -> None:
        self.copy, self.run = copy, restore(copy)
        self.old, self.old_run = old, restore(old) if old else None
        self.summary: bytes | None = None

    @property
    def is_news_from(self) -> int:
        is_ours = self.old_run is not None and not self.old_run.live.lost
        return conflicts.first_difference(self.old_run if is_ours else None, self.run)


def write(entry: Entry, arrivals: Sequence[Arrival], kinds: Kinds) -> None:
    record, timeline, rows = entry.record, timeline_of(entry), list[Write]()
    for arrival in arrivals:
        run, copy, old = arrival.run, arrival.copy, arrival.old_run
        for holder in (*old.each(Activity), old.decision) if old else ():
            if holder and (ticket := holder.task.ticket):
                rows.append(Dequeue(ticket.queue, ticket.position, run.run_id))
        had = arrival.old.parts if arrival.old else {}
        rows += [DeletePart(run.run_id, key) for key in had if key not in copy.parts]
        rows += [PutPart(run.run_id, k, v) for k, v in copy.parts.items() if had.get(k) != v]
        is_unsettled = not run.open and bool(run.outbox)
        timeline.unsettled += [run.run_id] * is_unsettled
        wake_at = run.live.delete_at
        if run.open or is_unsettled or (timeline.strays and run.run_id == record.current):
            wake_at = standby.place_of(entry.key[0], record.attribute, run)
        rows.append(
            PutRun(run.run_id, entry.shard, *entry.key, wake_at, saved.as_replica(copy.head)[1])
        )
        run.now = run.live.updated_at
        listings.add(entry.key, run, arrival.summary, kinds, rows)
        record.runs += old is None
        entry.forget(run.run_id)
    _count_branches(entry, arrivals)
    entry.write(rows)


def _count_branches(entry: Entry, arrivals: Sequence[Arrival]) -> None:
    shared, timeline = entry.record.shared_branches, timeline_of(entry)
    released = []
    for arrival in arrivals:
        before = [name for _, name in arrival.old_run.live.branches] if arrival.old_run else []
        for span in spans(arrival.run):
            if timeline.ahead.get(span.branch, span.end_id) < span.end_id:
                del timeline.ahead[span.branch]
            if span.branch in before:
                before.remove(span.branch)
            elif span.branch in timeline.unused:
                timeline.unused.remove(span.branch)
            else:
                shared[span.branch] = shared.get(span.branch, 0) + 1
        released += before
    timeline.unused += [branch for branch in released if entry.release(branch)]

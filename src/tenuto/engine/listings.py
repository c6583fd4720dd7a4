"""What searches see of a run. It is written in the run's own commit, so it is never behind."""

from typing import Any

from tenuto.core import describe, search_attributes, troubles
from tenuto.core.run import SEARCH_ATTRIBUTES, Run
from tenuto.engine.cache import Entry, Key
from tenuto.search import attributes
from tenuto.search.attributes import Kinds
from tenuto.store.protocol import ClearAttributes, Listing, PutAttribute, UpdateListing, Write
from tenuto.wire import pb
from tenuto.wire.values import timestamp

HAS_WAITERS = " waiters"
"""A row under this name, which no attribute can have, holds the id of a lane with a queue."""


def _nanos(micros: int) -> int:
    return min(micros * 1000, attributes.LARGEST)


def collect(entry: Entry, run: Run, kinds: Kinds, writes: list[Write]) -> None:
    """Add the rows of a run that is new, has begun or closed, or has other attributes or parent."""
    saved, summary = entry.saved[run.run_id], run.summary
    status, marks, before = describe.execution_status(run), troubles.kinds(run), saved.listed
    new_attributes = SEARCH_ATTRIBUTES in run.changed_parts or marks != before[2]
    if status == before[0] and run.live.adopter == before[1] and not new_attributes:
        return
    saved.listed, run.summary = (status, run.live.adopter, marks), None
    add(entry.key, run, summary, kinds if new_attributes else None, writes)


def add(
    key: Key, run: Run, summary: bytes | None, kinds: Kinds | None, writes: list[Write]
) -> None:
    """A new run has a summary. Without `kinds`, its attributes stay as they are."""
    facts = run.facts
    start_time = _nanos(facts.reset_at or facts.started_at)
    # Queries count both statuses from 0, where the API's enums count from 1.
    changing = UpdateListing(
        run.run_id,
        _nanos(run.now),
        _nanos(facts.closed_at) if facts.status else None,
        facts.status - 1 if facts.status else None,
        describe.execution_status(run) - 1,
        facts.next_event_id - 1 if facts.status else None,
        _details(run),
    )
    if summary is None:
        writes.append(changing)
        if kinds is not None:
            writes.append(ClearAttributes(run.run_id))
    else:
        info = pb.WorkflowExecutionInfo.FromString(summary) if summary else _PLAIN
        cluster = info.active_cluster_selection_policy.cluster_attribute
        writes.append(
            Listing(
                *changing,
                *key,
                facts.workflow_type,
                facts.task_list,
                info.cron_schedule or None,
                cluster.scope or None,
                cluster.name or None,
                start_time,
                _nanos(describe.execution_time(run)),
                summary,
            )
        )
    if kinds is not None:
        for name, data in search_attributes.shown(run).indexed_fields.items():
            writes += [
                PutAttribute(run.run_id, name, value, key[0], start_time)
                for value in attributes.values(kinds[name], data.data)
            ]


def collect_lane(entry: Entry, keeper: Run, writes: list[Write]) -> None:
    saved = entry.saved[keeper.run_id]
    if keeper.lane is not None and saved.has_waiters is not bool(keeper.lane.waiters):
        if saved.has_waiters is not False:
            writes.append(ClearAttributes(keeper.run_id))
        if keeper.lane.waiters:
            writes.append(PutAttribute(keeper.run_id, HAS_WAITERS, entry.key[1], entry.key[0], 0))
        saved.has_waiters = bool(keeper.lane.waiters)


_PLAIN = pb.WorkflowExecutionInfo()


def _details(run: Run) -> bytes:
    """What can change and has no column. Like the summary, it is part of a run's info."""
    if SEARCH_ATTRIBUTES not in run.parts and run.live.adopter is None and not troubles.kinds(run):
        return b""
    return pb.WorkflowExecutionInfo(
        search_attributes=search_attributes.shown(run),
        parent_execution_info=run.parent.info() if run.parent else None,
    ).SerializeToString()


def info(listing: Listing) -> pb.WorkflowExecutionInfo:
    execution_time = timestamp(listing.execution_time // 1000)
    found = pb.WorkflowExecutionInfo(
        workflow_execution={"workflow_id": listing.workflow_id, "run_id": listing.run_id},
        type={"name": listing.workflow_type},
        task_list=listing.task_list,
        task_list_info={"name": listing.task_list, "kind": pb.TASK_LIST_KIND_NORMAL},
        start_time=timestamp(listing.start_time // 1000),
        execution_time=execution_time,
        scheduled_execution_time=execution_time,
        update_time=timestamp(listing.update_time // 1000),
        close_time=timestamp((listing.close_time or 0) // 1000),
        history_length=listing.history_length or 0,
        is_cron=listing.cron_schedule is not None,
    )
    numbers: Any = found
    numbers.close_status = 0 if listing.close_status is None else listing.close_status + 1
    numbers.execution_status = listing.execution_status + 1
    found.MergeFromString(listing.summary + listing.details)
    return found

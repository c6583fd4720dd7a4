"""What must hold of every run in a store, whatever was done to it."""

import itertools

import msgspec

from tenuto.core import describe, events, search_attributes
from tenuto.core.run import Run
from tenuto.core.state import BUFFERED, Activity, Facts, Live, Message, Place, Standing
from tenuto.engine import listings, saved
from tenuto.engine.history import Reader
from tenuto.search.query import Query, Test
from tenuto.wire import pb
from tenuto.wire.values import attributes, instant

ENDS_DECISION = {"DecisionTaskCompleted", "DecisionTaskFailed", "DecisionTaskTimedOut"}
CLOSES = {
    f"WorkflowExecution{how}"
    for how in ("Completed", "Failed", "Canceled", "Terminated", "TimedOut", "ContinuedAsNew")
}


def kind(event):
    return type(attributes(event)).__name__.removesuffix("EventAttributes")


async def _stored(store):
    for wake in await store.wakeups((0, ""), 2**62, 10**9):
        wake_at, row = await store.run(wake.domain_id, wake.workflow_id, wake.run_id)
        parts = await store.parts(wake.run_id)
        head = saved.decode_head(row)
        assert head.has_parts == bool(parts)
        yield wake, saved.restore(wake.run_id, wake_at, head, parts)[0]


async def stored_runs(store):
    """Each run with its history, read from the store alone."""
    async for wake, run in _stored(store):
        if run.live.lane:
            continue
        reader, history = Reader(store, run.live.branches, (), 0), []
        while len(history) + 1 < run.facts.next_event_id:
            page = await reader.page(len(history) + 1, run.facts.next_event_id)
            history += pb.History.FromString(page.data).events
        yield wake, run, history


def check_history(history):
    kinds = [kind(event) for event in history]
    assert [event.event_id for event in history] == list(range(1, len(history) + 1))
    assert kinds[0] == "WorkflowExecutionStarted"
    assert not CLOSES & set(kinds[:-1])
    for earlier, later in itertools.pairwise(kinds):
        assert earlier != "DecisionTaskStarted" or later in ENDS_DECISION, kinds
    for event in history:
        assert getattr(attributes(event), "started_event_id", 0) != BUFFERED


def check_rebuild(run, history):
    """The part of the state that history holds equals what history alone gives."""
    rebuilt = Run(run.run_id, Facts(), Live())
    for event in history:
        events.replay(rebuilt, event)
    if run.buffer:
        return  # Buffered events have taken effect, but are not in history yet.
    assert rebuilt.facts == run.facts

    def recorded(each):
        return {
            item.id: msgspec.structs.replace(
                item, task=None, heartbeat_at=0, lost_attempts=0, last_identity=""
            )
            if isinstance(item, Activity)
            else item
            for item in each.items.values()
            if not isinstance(item, Message | Place)
        }

    assert recorded(rebuilt) == recorded(run)
    if run.decision and not run.decision.task.attempt:
        assert rebuilt.decision.scheduled_id == run.decision.scheduled_id
        assert rebuilt.decision.started_id == run.decision.started_id


async def check_listing(store, wake, run):
    """Search agrees with the run."""
    by_id = Query(Test("RunID", "=", (run.run_id,)))
    (listing,) = (await store.search(wake.domain_id, by_id, None, 9, 2**30, 10**8)).listings
    info = listings.info(listing)
    assert (info.close_status, instant(info.close_time)) == (run.facts.status, run.facts.closed_at)
    assert info.execution_status == describe.execution_status(run)
    assert info.parent_execution_info == (
        run.parent.info() if run.parent else pb.ParentExecutionInfo()
    )
    assert info.search_attributes == search_attributes.current(run)


async def check_lanes(store):
    """Runs and lanes agree on who has which place, but for what their outboxes have yet to say."""
    berths, places, unsent = {}, {}, set()
    async for wake, run in _stored(store):
        unsent |= {message.run_id for message in run.each(Message)}
        if run.live.lane:
            assert run.items or run.live.lane.wake_at, f"{wake.workflow_id} was left behind."
            places |= {place.berth: place.holding for place in run.each(Place)}
        elif run.open:
            berths |= {b.id: b.standing == Standing.HELD for b in run.live.berths if b.id}
    assert all(places[berth] for berth, is_held in berths.items() if is_held)
    assert {berth for berth, _ in berths.items() ^ places.items()} <= unsent


async def check_store(store):
    await check_lanes(store)
    tickets, open_ids = set(), []
    async for wake, run, history in stored_runs(store):
        check_history(history)
        check_rebuild(run, history)
        tasks = [item.task for item in run.each(Activity)]
        tasks += [run.decision.task] if run.decision else []
        tickets |= {(t.ticket.queue, t.ticket.position, run.run_id) for t in tasks if t.ticket}
        await check_listing(store, wake, run)
        open_ids += [(wake.domain_id, wake.workflow_id)] * run.open
    assert len(open_ids) == len(set(open_ids))
    assert set(store._rows("SELECT queue, position, run_id FROM backlog")) == tickets

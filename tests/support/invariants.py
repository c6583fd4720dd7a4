"""What must hold of every run in a store, whatever was done to it."""

import itertools

import msgspec

from tenuto.core import events
from tenuto.core.state import BUFFERED, Activity, Message
from tenuto.engine import saved
from tenuto.engine.history import Reader
from tenuto.wire import pb
from tenuto.wire.values import attributes

ENDS_DECISION = {"DecisionTaskCompleted", "DecisionTaskFailed", "DecisionTaskTimedOut"}
CLOSES = {
    f"WorkflowExecution{how}"
    for how in ("Completed", "Failed", "Canceled", "Terminated", "TimedOut", "ContinuedAsNew")
}


def kind(event):
    return type(attributes(event)).__name__.removesuffix("EventAttributes")


async def stored_runs(store):
    """Each run with its history, read from the store alone."""
    for wake in await store.wakeups((0, ""), 2**62, 10**9):
        wake_at, row = await store.run(wake.domain_id, wake.workflow_id, wake.run_id)
        parts = await store.parts(wake.run_id)
        head = saved.decode_head(row)
        assert head.has_parts == bool(parts)
        run, _ = saved.restore(wake.run_id, wake_at, head, parts)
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
    rebuilt = events.rebuild(run.run_id, history)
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
            if not isinstance(item, Message)
        }

    assert recorded(rebuilt) == recorded(run)
    if run.decision and not run.decision.task.attempt:
        assert rebuilt.decision.scheduled_id == run.decision.scheduled_id
        assert rebuilt.decision.started_id == run.decision.started_id


async def check_store(store):
    tickets, open_ids = set(), []
    async for wake, run, history in stored_runs(store):
        check_history(history)
        check_rebuild(run, history)
        tasks = [item.task for item in run.each(Activity)]
        tasks += [run.decision.task] if run.decision else []
        tickets |= {(t.ticket.queue, t.ticket.position, run.run_id) for t in tasks if t.ticket}
        open_ids += [(wake.domain_id, wake.workflow_id)] * run.open
    assert len(open_ids) == len(set(open_ids))
    assert set(store._rows("SELECT queue, position, run_id FROM backlog")) == tickets

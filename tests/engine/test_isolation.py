"""One large, damaged or congested run does not hold up the others."""

import asyncio
import uuid

import pytest

from support import decisions as d
from support.clock import settle
from support.faults import FaultyStore
from support.server import Server
from tenuto.engine import courier
from tenuto.engine.settings import Settings
from tenuto.env import MINUTE
from tenuto.store.protocol import PutRun
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import Poll
from tenuto.wire.service import Caller


async def take(server, method):
    poll = Poll("default", "tasks", "me", "mine", 100)
    return await server.api.serve(method.path, poll, Caller("link"), MINUTE)


@pytest.mark.parametrize(
    "method", [methods.POLL_DECISIONS, methods.POLL_ACTIVITIES], ids=["d", "a"]
)
async def test_a_poll_takes_no_more_than_fits_its_reply(method):
    big = d.data(bytes(limits.PAYLOAD_BYTES))
    async with Server() as server:
        for id in map(str, range(40)):
            if method is methods.POLL_DECISIONS:
                await server.start(id, input=big)
            else:
                await server.start(id)
                await server.decide(d.activity(input=big))
        tasks = await take(server, method)
        assert len(tasks) > 1 and len(method.response.encode(tasks)) < limits.MESSAGE_BYTES // 2


@pytest.mark.sqlite
async def test_an_unreadable_history_costs_its_batch_nothing():
    async with Server() as server:
        damaged = [await server.start(id) for id in "abc"][1]
        await server.restart()
        db = server.raw._writer
        db.execute("UPDATE history SET branch = 'aside' WHERE branch = ?", (damaged,))
        tasks = await take(server, methods.POLL_DECISIONS)
        db.execute("UPDATE history SET branch = ? WHERE branch = 'aside'", (damaged,))
        assert [task.workflow_id for task in tasks] == ["a", "c"]


async def test_a_refused_run_does_not_end_the_long_polls_of_others():
    async with Server(wrap_store=FaultyStore) as server:
        await server.start()
        waiting = server.begin(
            "GetWorkflowExecutionHistory",
            workflow_execution={"workflow_id": "w"},
            wait_for_new_event=True,
            history_event_filter_type=pb.EVENT_FILTER_TYPE_CLOSE_EVENT,
        )
        server.store.refused = "bad"
        await asyncio.gather(server.start("bad"), return_exceptions=True)
        await server.clock.advance(5)
        assert not waiting.done()


async def test_a_run_larger_than_the_cache_stays_while_it_is_used():
    async with Server(Settings(cache_bytes=100_000)) as server:
        await server.start()
        await server.decide(*(d.timer(100, str(n)) for n in range(1000)))
        (entry,) = server.engine.commits.cache.entries.values()
        await server.start("small")
        await server.signal()
        assert not entry.dropped


async def test_a_normal_list_that_was_polled_as_sticky_keeps_its_tasks(server):
    poll = server.begin("PollForDecisionTask", task_list={"name": "tasks", "kind": 2})
    await settle()
    poll.cancel()
    await settle()
    await server.start()
    await settle()
    assert await server.decision()


async def test_senders_at_a_full_buffer_leave_slots_for_other_messages(monkeypatch):
    monkeypatch.setattr(courier, "_AT_ONCE", 4)
    monkeypatch.setattr(courier, "_TO_ONE_RECEIVER", 2)
    monkeypatch.setattr(limits, "BUFFERED_EVENTS", 1)
    async with Server() as server:
        await server.start("busy", tasks="busy")
        await server.decision("busy")
        for id in map(str, range(20)):
            await server.start(id)
            await server.decide(d.signal("busy"))
            if id == "0":  # Its signal got through, which gives it another decision.
                await server.decide()
        await server.start()
        await server.decide(d.child())
        assert "ChildWorkflowStarted" in await server.story()


async def test_a_cron_chain_ends_with_its_domain(server):
    await server.start(cron_schedule="@hourly", timeout=10)
    await server.call("DeprecateDomain", name="default")
    await server.call("DeleteDomain", name="default")
    await server.clock.jump(3610)
    await server.clock.jump(30 * 86400)
    assert await server.rows(PutRun) == []


async def test_a_request_is_remembered_while_its_run_outlives_a_later_one(server):
    request = {"request_id": str(uuid.uuid4())}
    first = await server.start(**request)
    await server.decide(d.fail())
    retention = {"workflow_execution_retention_period": d.seconds(86400)}
    await server.call(
        "UpdateDomain", name="default", update_mask={"paths": [*retention]}, **retention
    )
    await server.start()
    await server.decide(d.fail())
    await server.clock.jump(86400)
    await server.restart()
    assert await server.start(**request) == first


async def test_an_unknown_failure_category_never_reaches_history(server):
    failure = {"options": {"failure_category": 99}}
    await server.start()
    await server.decide(d.activity(), force_create_new_decision_task=True)
    with pytest.raises(BadRequest, match="failure category"):
        await server.report("Failed", await server.activity(), failure=failure)
    await server.decide(d.continue_as_new(failure=failure))
    assert (await server.story()).endswith("DecisionFailed")

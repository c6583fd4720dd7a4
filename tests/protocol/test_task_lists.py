import asyncio

import pytest

from support import decisions as d
from support.clock import settle
from tenuto.wire import pb


async def describe(server):
    return await server.call(
        "DescribeTaskList",
        task_list={"name": "tasks"},
        task_list_type=pb.TASK_LIST_TYPE_ACTIVITY,
        include_task_list_status=True,
    )


def rate(per_second):
    return {"task_list_metadata": {"max_tasks_per_second": {"value": per_second}}}


async def backlog(server, count):
    await server.start()
    await server.decide(*(d.activity(str(n), whole=1000) for n in range(count)))


async def drain(server, **fields):
    ids = []
    while task := await server.activity(**fields):
        ids.append(int(task.activity_id))
    return ids


async def test_a_backlog_is_served_in_order_and_skips_what_has_ended(server):
    await backlog(server, 20)
    assert (await server.activity()).activity_id == "0"
    await server.signal()
    await server.decide(*(d.cancel_activity(str(n)) for n in range(1, 10)), d.activity("20"))
    assert (await describe(server)).task_list_status.backlog_count_hint == 11
    assert (await server.activity()).activity_id == "10"
    await server.restart()
    assert await drain(server) == list(range(11, 21))


async def test_a_backlog_survives_a_clock_that_was_ahead(server):
    await backlog(server, 5)
    await server.restart(down_for=-100)
    first = await server.activity()
    await server.start("later", tasks="other")
    await server.decide(d.activity("5", task_list={"name": "tasks"}), tasks="other")
    assert sorted([int(first.activity_id), *await drain(server)]) == list(range(6))


@pytest.mark.alone
async def test_workers_take_turns(server):
    polls = {
        (name, n): server.begin("PollForActivityTask", task_list={"name": "tasks"}, identity=name)
        for name in "ab"
        for n in range(3)
    }
    await settle()
    await backlog(server, 4)
    assert sorted(name for (name, _), poll in polls.items() if poll.done()) == list("aabb")
    await server.clock.advance(60)
    await asyncio.gather(*polls.values())


async def test_pollers_are_listed_for_five_minutes(server):
    assert not (await describe(server)).pollers
    await server.activity(**rate(7))
    (poller,) = (await describe(server)).pollers
    assert (poller.identity, poller.rate_per_second) == ("worker", 7)
    await server.clock.jump(300)
    assert not (await describe(server)).pollers


async def test_a_list_has_the_kind_that_its_pollers_give(server):
    assert (await describe(server)).task_list.kind == pb.TASK_LIST_KIND_NORMAL
    ephemeral = {"name": "tasks", "kind": pb.TASK_LIST_KIND_EPHEMERAL}
    server.begin("PollForActivityTask", task_list=ephemeral)
    await settle()
    assert (await describe(server)).task_list.kind == pb.TASK_LIST_KIND_EPHEMERAL


async def test_the_rate_limit_allows_a_burst_and_then_paces_parked_polls(server):
    await backlog(server, 10)
    assert await drain(server, **rate(2)) == [0, 1]
    parked = server.begin("PollForActivityTask", task_list={"name": "tasks"}, **rate(2))
    await server.clock.advance(0.49)
    assert not parked.done()
    await server.clock.advance(0.01)
    assert parked.result().activity_id == "2"


async def test_a_lower_rate_applies_at_once_and_a_higher_one_after_a_minute(server):
    await backlog(server, 5)
    assert await drain(server, **rate(0)) == []
    await server.clock.advance(59)
    assert await drain(server) == []
    await server.clock.advance(1)
    assert await drain(server) == list(range(5))


async def test_only_a_normal_list_hints_at_its_backlog(server):
    sticky = {"name": "mine", "kind": pb.TASK_LIST_KIND_STICKY}
    for id in "abc":
        await server.start(id)
    for left in (2, 1, 0):
        task = await server.decision()
        assert left != 2 or task.backlog_count_hint > 0
        await server.answer(task, sticky_attributes={"worker_task_list": sticky})
    polling = server.begin("PollForDecisionTask", task_list=sticky)
    await settle()
    for id in "abc":
        await server.signal(id)
    assert (await polling).workflow_execution.workflow_id == "a"
    task = await server.call("PollForDecisionTask", task_list=sticky)
    assert (task.workflow_execution.workflow_id, task.backlog_count_hint) == ("b", 0)

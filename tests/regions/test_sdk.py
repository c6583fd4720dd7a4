"""Our client and worker, given the addresses of all three clusters."""

import asyncio
import collections
import contextlib
import functools
from datetime import timedelta

import pytest

import tenuto
from support.regions import Regions, active
from tenuto.store.protocol import Blob
from tenuto.wire import methods
from tenuto.wire.following import FollowingChannel

ran = collections.Counter()
held = {}


@tenuto.activity
async def step(name: str) -> str:
    ran[name] += 1
    await held["env"].sleep(2_000_000)
    return name


@tenuto.workflow
async def steps(name: str, count: int) -> int:
    for number in range(count):
        await step.options(local=number % 2 == 1)(f"{name}/{number}")
    return count


@tenuto.workflow
async def turn(name: str) -> None:
    await step(name)
    await asyncio.sleep(20)


@tenuto.workflow
async def keep(text: str) -> str:
    await asyncio.sleep(20)
    return text


@contextlib.asynccontextmanager
async def working(regions, **options):
    ran.clear()
    env = held["env"] = regions.a.env
    dial = functools.partial(regions.dial, "outside")
    channel = FollowingChannel("127.0.0.1:1,127.0.0.1:2,127.0.0.1:3", "shop", env, dial)
    client = tenuto.Client(channel, "shop", env, None, tenuto.Payloads(threshold=1000))
    worker = tenuto.Worker(
        client, "default", [step, steps, turn, keep], grace=timedelta(), **options
    )
    await regions.until(worker.__aenter__())
    await regions.clock.advance(1)
    try:
        yield client
    finally:
        await regions.until(worker.__aexit__(None, None, None))
        await client.leases.close()
        await channel.close()


@pytest.mark.parametrize("forwarding", ["writes", "nothing"])
async def test_graceful_failovers_repeat_no_step(forwarding):
    async with Regions(forwarding=forwarding) as regions:
        await regions.register()
        async with working(regions) as client:
            runs = asyncio.gather(*(client.execute(steps, str(n), 10) for n in range(5)))
            for to in "bcab":
                await regions.clock.advance(3.3)
                await regions.c.fail_over(to, 30)
            assert await regions.until(runs, 8) == [10] * 5
        assert list(ran.values()) == [1] * 50


async def test_they_go_on_when_the_active_cluster_is_lost(regions):
    async with working(regions) as client:
        run = asyncio.ensure_future(client.execute(steps, "w", 6))
        await regions.clock.advance(5)
        await regions.a.stop()
        await regions.b.fail_over("b")
        assert await regions.until(run, 15) == 6
        await regions.a.restart()


async def test_one_worker_serves_every_active_cluster(clusters):
    await clusters.register(active_clusters=active(east="b", west="c"))
    async with working(clusters) as client:
        flows = [steps.options(cluster_attribute=f"region.{name}") for name in ("east", "west")]
        runs = asyncio.gather(*(client.execute(flow, "w", 2) for flow in (steps, *flows)))
        assert await clusters.until(runs, 8) == [2] * 3


async def test_an_offloaded_payload_is_there_when_its_cluster_is_gone(regions):
    async with working(regions) as client:
        handle = await regions.until(client.start(keep, text := "x" * 2_500_000))
        await regions.clock.advance(1)
        assert all([await region.rows(Blob) for region in regions.all])
        await regions.a.stop()
        await regions.b.fail_over("b")
        assert await regions.until(handle.result(), 30) == text
        await regions.a.restart()


@pytest.mark.parametrize("timeout", [None, 30], ids=["forced", "graceful"])
async def test_a_lane_keeps_its_holders_and_its_order(regions, timeout):
    names = list("qwertyu")
    async with working(regions) as client:
        await regions.until(client.set_lane(turn, tenuto.Lane(limit=2)))
        for name in names[:-1]:
            await regions.until(client.start(turn, name))
            await regions.clock.advance(0.001)
        await regions.clock.advance(5)
        await regions.b.fail_over("b", timeout)
        last = await regions.until(client.start(turn, names[-1]))
        await regions.clock.advance(10)
        assert list(ran) == names[:2]
        await regions.clock.advance(10)
        await regions.a.fail_over("a", timeout)
        await regions.until(last.result(), 70)
        assert [set(list(ran)[n : n + 2]) for n in (2, 4)] == [{"e", "r"}, {"t", "y"}]


async def test_a_lane_over_its_limit_admits_nobody(regions):
    a, b, _ = regions.all
    spec = {"header": {"fields": {"tenuto-lane": {"data": b'{"key": "k"}'}}}}
    await regions.cut(a)
    await b.fail_over("b")
    for region, id in [(a, "old"), (b, "new"), (b, "waiter")]:
        await region.start(id, **spec)
    await regions.heal()
    await b.on("TerminateWorkflowExecution", "new")
    await regions.clock.advance(30)
    assert await b.story("waiter") == "WorkflowStarted"
    await b.on("TerminateWorkflowExecution", "old")
    assert await b.story("waiter") == "WorkflowStarted DecisionScheduled"


@pytest.mark.parametrize("is_cut", [False, True], ids=["in touch", "cut off"])
async def test_each_fire_of_a_schedule_has_one_run(regions, is_cut):
    async with working(regions) as client:
        cron = tenuto.Cron("@every 10s", overlap="concurrent")
        await regions.until(client.schedule("s").set(cron, steps, "fire", 0))
        await regions.clock.advance(25)
        if is_cut:
            await regions.cut(regions.a)
        await regions.b.fail_over("b")
        await regions.clock.advance(22)
        await regions.heal()
        await regions.until(client.schedule("s").delete())
        query = "CadenceScheduleID = 's' AND CloseStatus = 0"
        found = await regions.c.call("ListWorkflowExecutions", query=query)
        ids = [each.workflow_execution.workflow_id for each in found.executions]
        assert len(ids) == len(set(ids)) == 5


async def test_a_worker_follows_a_failover_that_the_new_cluster_hears_of_late(regions, caplog):
    async with working(regions) as client:
        await regions.clock.advance(5)
        await regions.cut(regions.b)
        await regions.a.fail_over("b", 30)
        await regions.clock.advance(0.3)
        await regions.heal()
        assert await regions.until(client.execute(steps, "late", 1)) == 1
    assert not [record for record in caplog.records if record.name == "tenuto.sdk.polling"]


@pytest.mark.parametrize("where", "abc")
async def test_a_new_worker_begins_at_the_active_cluster(clusters, where):
    await clusters.register(active_cluster_name=where)
    await clusters.a.call(
        "StartWorkflowExecution",
        **clusters.a.spec(tasks="default")
        | {"workflow_type": {"name": "turn"}, "input": {"data": b'"first"'}},
    )
    async with working(clusters):
        assert ran == {"first": 1}


async def test_several_clusters_are_refused_for_a_local_domain(clusters):
    dial = functools.partial(clusters.dial, "outside")
    channel = FollowingChannel("127.0.0.1:1,127.0.0.1:2", "default", clusters.a.env, dial)
    with pytest.raises(tenuto.BadRequest, match="local, so a and b each have their own"):
        await clusters.until(channel.call(methods.WHERE, "default"))
    await channel.close()

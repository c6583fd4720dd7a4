"""A worker's metrics, in a program's own registry."""

import asyncio

from prometheus_client import CollectorRegistry, generate_latest

import tenuto
from support.clock import settle
from support.metrics import Scraped


def watch(world):
    world.client.metrics = tenuto.WorkerMetrics(registry := CollectorRegistry())
    return lambda: Scraped(generate_latest(registry).decode())


async def test_attempts_are_counted_and_timed_once_each(world, local):
    read = watch(world)

    @tenuto.activity(local=local)
    async def charge() -> None:
        await world.server.env.sleep(2_000_000)
        if tenuto.current_activity().attempt == 1:
            raise ConnectionError

    @tenuto.workflow
    async def order() -> None:
        await charge()
        await asyncio.sleep(5)

    await world.serve(order, charge)
    await world.run(order)
    found, where = read(), {"domain": "default", "tasklist": "default", "activityType": "charge"}
    for result in ("failed", "completed"):
        assert found("tenuto_worker_activities_total", result=result, **where) == 1
    assert found("tenuto_worker_activity_seconds_sum", **where) == 4
    decided = (await world.server.story()).count("DecisionCompleted")
    assert found("tenuto_worker_decisions_total", workflowType="order") == decided


async def test_slots_blocked_runs_and_replays_show(world):
    read = watch(world)

    @tenuto.activity
    async def stall() -> None:
        await world.server.env.sleep(30_000_000)

    @tenuto.workflow
    async def wide() -> None:
        await asyncio.gather(*(stall() for _ in range(3)))

    options = {"max_activities": 4, "cached_runs": 1}
    worker = await world.worker(wide, stall, **options).__aenter__()
    handle = await world.start(wide)
    found = read()
    assert found("tenuto_worker_tasks", tasklistType="activity") == 3
    assert found("tenuto_worker_slots", tasklistType="activity") == 4
    assert found("tenuto_worker_cached_runs") == 1
    await world.stop(worker)
    assert read()("tenuto_worker_slots") is None

    await world.serve(wide, stall, **options)
    await world.finish(handle.result())
    assert read()("tenuto_worker_replays_total") == 1
    await world.server.start("stranger", tasks="default")
    await settle()
    assert read()("tenuto_worker_decisions_total", workflowType="_other_", result="blocked") == 2

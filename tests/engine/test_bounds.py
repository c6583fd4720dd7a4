"""A step costs the same, and memory stays bounded, however much there is."""

import asyncio

import pytest

from support import decisions as d
from support.faults import FaultyStore
from support.server import Server
from tenuto.engine.settings import Settings


def written(commits):
    return sum(len(getattr(write, "data", b"")) for writes in commits for write in writes)


async def bytes_of_a_step(pending, in_flight):
    async with Server(wrap_store=FaultyStore) as server:
        await server.start()
        await server.decide(
            *(d.activity(str(n)) for n in range(pending)), force_create_new_decision_task=True
        )
        if in_flight:
            await server.decision()
        for _ in range(pending // 10):
            await server.report("Completed", await server.activity())
        server.store.commits.clear()
        await server.report("Completed", await server.activity())
        return written(server.store.commits)


@pytest.mark.parametrize("in_flight", [False, True])
async def test_a_step_rewrites_only_a_page_of_thousands_of_pending_activities(in_flight):
    assert await bytes_of_a_step(4000, in_flight) < 16 * 1024


async def test_cache_backlog_and_wakeups_stay_within_their_bounds():
    settings = Settings(cache_bytes=100_000, backlog_page=10, wakeup_page=10)
    async with Server(settings) as server:
        await server.decision()
        await asyncio.gather(*(server.start(str(n), timeout=30) for n in range(500)))
        engine = server.engine
        assert engine.commits.cache.size <= 100_000 and len(engine.commits.cache.entries) < 50
        assert max(len(each.head) for each in engine.matching.lists.values()) == 10
        assert len(engine._wakeups._heap) <= 40
        served = [(await server.decision()).workflow_execution.workflow_id for _ in range(100)]
        assert served == [str(n) for n in range(100)]
        await server.clock.advance(30)
        for n in range(500):
            assert (await server.story(str(n))).endswith("WorkflowTimedOut")


async def test_task_lists_that_nobody_polls_are_forgotten(server):
    for name in "abc":
        await server.decision(name)
    await server.clock.jump(301)
    await server.decision("d")
    assert len(server.engine.matching.lists) == 1

import asyncio
import contextlib

import pytest

from support import decisions as d
from support.clock import settle
from support.faults import FaultyStore
from support.server import Server
from tenuto.engine.settings import Settings
from tenuto.env import MINUTE
from tenuto.store.protocol import PutRun, UpdateRun
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import ServiceBusy
from tenuto.wire.service import Caller


@pytest.fixture
async def server():
    async with Server(Settings(gate_width=4, gate_queue=200), FaultyStore) as running:
        await running.call(
            "RegisterDomain", name="other", workflow_execution_retention_period=d.seconds(86400)
        )
        yield running


@contextlib.asynccontextmanager
async def stalled(server):
    server.store.gate.clear()
    yield
    await settle()
    server.store.gate.set()


def begin(calls):
    return asyncio.gather(*calls, return_exceptions=True)


def refused(outcomes):
    assert not [
        each
        for each in outcomes
        if isinstance(each, Exception) and not isinstance(each, ServiceBusy)
    ]
    return sum(isinstance(each, ServiceBusy) for each in outcomes)


async def test_a_flood_is_refused_beyond_the_queue_and_leaves_nothing_behind(server):
    async with stalled(server):
        flood = begin(server.start(str(n)) for n in range(1000))
    assert refused(await flood) == 1000 - 4 - 100
    assert (await server.call("CountWorkflowExecutions")).count == 104


async def test_a_completion_goes_before_the_starts_that_came_first(server):
    run_id = await server.start()
    task = await server.decision()
    server.store.commits.clear()
    async with stalled(server):
        flood = begin(server.start(str(n), tasks="others") for n in range(100))
        await settle()
        answer = asyncio.ensure_future(server.answer(task, d.complete()))
    await asyncio.gather(flood, answer)
    runs = [
        w.run_id
        for commit in server.store.commits
        for w in commit
        if isinstance(w, PutRun | UpdateRun)
    ]
    assert runs.index(run_id) <= 8 and len(runs) == 101


@pytest.mark.parametrize("flooded", ["domain", "run"])
async def test_a_busy_domain_or_run_does_not_starve_the_others(server, flooded):
    await server.start()
    async with stalled(server):
        flood = begin(
            server.start(str(n)) if flooded == "domain" else server.signal() for n in range(1000)
        )
        await settle()
        before = len(server.store.commits)
        domain = "other" if flooded == "domain" else "default"
        modest = asyncio.ensure_future(server.start("modest", domain=domain))
    await modest
    assert len(server.store.commits) - before <= 4
    assert refused(await flood)


async def test_what_has_waited_too_long_is_refused_instead_of_done_late(server):
    async with stalled(server):
        flood = begin(server.start(str(n)) for n in range(50))
        await server.clock.advance(3)
    assert refused(await flood) == 46


async def test_large_requests_are_bounded_in_bytes(server):
    def start(n):
        request = pb.StartWorkflowExecutionRequest(**server.spec(str(n)))
        return server.api.serve(
            methods.START.path, request, Caller(), MINUTE, limits.OPEN_BYTES // 20
        )

    async with stalled(server):
        flood = begin(map(start, range(50)))
    assert refused(await flood) == 40
    assert (await start("later")).run_id


async def test_calls_that_wait_for_runs_are_bounded_but_a_closed_run_still_answers(monkeypatch):
    monkeypatch.setattr(limits, "PARKED_CALLS", 40)
    close = {
        "wait_for_new_event": True,
        "history_event_filter_type": pb.EVENT_FILTER_TYPE_CLOSE_EVENT,
    }
    async with Server() as server:
        for id in ("busy", "quiet", "closed"):
            await server.start(id)
        await server.on("TerminateWorkflowExecution", "closed")
        flood = begin(server.on("GetWorkflowExecutionHistory", "busy", **close) for _ in range(100))
        quiet = begin([server.on("GetWorkflowExecutionHistory", "quiet", **close)])
        await settle()
        assert (await server.on("GetWorkflowExecutionHistory", "closed", **close)).history.events
        await server.clock.advance(21)
        assert (refused(await flood), refused(await quiet)) == (86, 0)


async def test_starts_for_a_backlog_in_use_wait_apart_from_other_work(server):
    for number in range(20):
        await server.start(str(number))
    await server.decision()
    async with stalled(server):
        flood = begin(server.start(f"more-{n}") for n in range(50))
        await server.clock.advance(2.5)
        with pytest.raises(ServiceBusy, match="many requests waiting"):
            await server.start("late")
        before = len(server.store.commits)
        others = begin([server.start("elsewhere", tasks="other"), server.signal("1")])
    assert not refused(await others) and len(server.store.commits) - before <= 3
    assert refused(await flood)

import asyncio
import contextlib

import pytest

import tenuto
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
        with pytest.raises(ServiceBusy, match="slow a store"):
            await server.start("late")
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
        await settle()
        await server.clock.advance(1.5)
        before = len(server.store.commits)
        others = begin([server.start("elsewhere", tasks="other"), server.signal("1")])
    assert not refused(await others) and len(server.store.commits) - before <= 3
    await flood
    assert len(server.store.commits) - before > 10


async def test_large_requests_to_one_workflow_leave_room_for_the_others(server):
    def signal(id):
        request = pb.SignalWorkflowExecutionRequest(
            domain="default", workflow_execution={"workflow_id": id}, signal_name="s"
        )
        return server.api.serve(
            methods.SIGNAL.path, request, Caller(), MINUTE, limits.OPEN_BYTES // 20
        )

    await asyncio.gather(server.start("a"), server.start("b"))
    async with stalled(server):
        flood = begin(map(signal, "a" * 20 + "b"))
    outcomes = await flood
    assert refused(outcomes) == 17 and not refused(outcomes[-1:])


async def test_a_run_that_holds_its_senders_back_holds_up_none_of_a_clients_other_calls():
    async with Server() as server:
        client, flow = (
            tenuto.Client(server.node.channel, "default", server.env),
            tenuto.Workflow.named("T"),
        )
        await server.start(decision_timeout=200)
        await server.decision()
        busy, poke = client.handle(flow.options(id="w")), tenuto.Signal.named("s")
        flood = begin(busy.signal(poke) for _ in range(2100))
        await settle()
        await (await client.start(flow)).signal(poke)
        assert not flood.done()
        flood.cancel()


async def test_a_ready_result_does_not_wait_behind_those_that_are_awaited():
    async with Server() as server:
        client = tenuto.Client(server.node.channel, "default", server.env)
        client.watching = asyncio.Semaphore(0)
        handle = await client.start(tenuto.Workflow.named("T").options(task_list="tasks"))
        await server.decide(d.complete(b"7"))
        assert await handle.result() == 7

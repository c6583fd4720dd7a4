"""Quick local activities share a decision, and each is durable before the next begins."""

import asyncio

import pytest

import tenuto
from support import decisions as d
from support.clock import settle
from tenuto.env import MILLISECOND, MINUTE, SECOND
from tenuto.wire import limits, methods, references
from tenuto.wire.errors import NotFound, Unavailable
from tenuto.wire.messages import Checkpoint
from tenuto.wire.service import Caller

BEGUN = "WorkflowStarted DecisionScheduled DecisionStarted"
NEXT = "DecisionScheduled DecisionStarted"


async def save(server, task, first, *markers):
    request = Checkpoint(task.task_token, first, [(f"m{data[:9]}", data) for data in markers])
    return await server.api.serve(methods.CHECKPOINT.path, request, Caller("link"), MINUTE)


async def recorded(server):
    events = await server.history()
    found = (event.marker_recorded_event_attributes for event in events)
    return [marker.details.data for marker in found if marker.marker_name]


def stairs(during, count=5):
    """A workflow of local steps, each of which awaits `during(n)`; and the steps that began."""
    began = []

    @tenuto.activity(local=True)
    async def step(n: int) -> int:
        began.append(n)
        await during(n)
        return n

    class Stairs:
        done = 0

        @tenuto.workflow
        async def run(self) -> list[float]:
            times = []
            for n in range(count):
                self.done = await step(n) + 1
                times.append(tenuto.now().timestamp())
            await asyncio.sleep(1)
            return times

        @tenuto.query
        def read(self) -> int:
            return self.done

    return Stairs, began


async def idle(_):
    pass


async def test_quick_steps_take_one_event_each(world):
    flow, began = stairs(idle)
    await world.serve(flow)
    await world.run(flow.run)
    assert began == [0, 1, 2, 3, 4]
    assert (await world.server.story()).startswith(
        f"{BEGUN} DecisionCompleted {'MarkerRecorded ' * 5}TimerStarted"
    )


@pytest.mark.parametrize("at", range(5))
async def test_a_step_begins_only_when_the_one_before_is_durable(world, at):
    async def terminate(n):
        if n == at:
            await world.client.handle(flow.run.options(id="w")).terminate()

    flow, began = stairs(terminate)
    await world.serve(flow)
    await world.start(flow.run)
    await world.server.restart()
    assert await recorded(world.server) == [b"%d" % n for n in range(at)]
    assert began == list(range(at + 1))


@pytest.mark.parametrize("how", ["cancel", "pause"])
async def test_news_is_heard_before_the_next_step(world, how):
    async def tell(n):
        if n == 2:
            await getattr(world.client.handle(flow.run.options(id="w")), how)()

    flow, began = stairs(tell)
    await world.serve(flow)
    await world.start(flow.run)
    assert began == [0, 1, 2] and len(await recorded(world.server)) == 3


@pytest.mark.parametrize("at", [1, 3], ids=["first decision", "later one"])
async def test_a_strong_query_waits_for_one_step_at_most(world, at):
    asked = []

    async def ask(n):
        if n == 2 and at == 3:
            await world.server.env.sleep(SECOND)
        if n == at:
            handle = world.client.handle(flow.run.options(id="w"))
            asked.append(asyncio.ensure_future(handle.query(flow.read)))
        for _ in range(50):
            await asyncio.sleep(0)

    flow, _ = stairs(ask, 40)
    await world.serve(flow)
    await world.run(flow.run)
    assert await asked[0] in (at + 1, at + 2)


async def test_a_run_whose_first_step_is_slow_can_be_queried(world):
    flow, began = stairs(lambda _: world.server.env.sleep(10 * MINUTE))
    await world.serve(flow)
    handle = await world.start(flow.run)
    await world.advance(1)
    assert await world.finish(handle.query(flow.read), within=1) == 0 and began == [0]
    await handle.terminate()


async def test_a_reset_can_repeat_a_failed_step_alone(world):
    async def fail_once(n):
        if n == 3 and began.count(3) == 1:
            raise tenuto.Failure("declined")

    flow, began = stairs(fail_once)
    await world.serve(flow)
    handle = await world.start(flow.run)
    with pytest.raises(tenuto.WorkflowError, match="declined"):
        await handle.result()
    await handle.reset("last", "mended")
    await world.finish(world.client.handle(flow.run.options(id="w")).result())
    assert began == [0, 1, 2, 3, 3, 4]


async def test_a_reset_spares_the_steps_before_concurrent_ones_of_which_one_failed(world):
    began = []

    @tenuto.activity(local=True)
    async def step(n: int) -> None:
        began.append(n)
        if began == [0, 1, 2]:
            raise tenuto.Failure("declined")

    @tenuto.workflow
    async def flow() -> None:
        await step(0)
        await asyncio.gather(step(1), step(2))

    await world.serve(flow)
    handle = await world.start(flow)
    with pytest.raises(tenuto.WorkflowError, match="declined"):
        await handle.result()
    await handle.reset("last", "mended")
    await world.finish(world.client.handle(flow.options(id="w")).result())
    assert began == [0, 1, 2, 1, 2]


async def test_history_shows_quick_steps_during_a_slow_one(world):
    flow, began = stairs(lambda n: world.server.env.sleep(MINUTE) if n == 3 else idle(n))
    await world.serve(flow)
    handle = await world.start(flow.run)
    await world.advance(0.1)
    assert await recorded(world.server) == [b"0", b"1", b"2"]
    times = await world.finish(handle.result())
    assert began == [0, 1, 2, 3, 4] and times[3] - times[2] >= 60


async def test_a_slow_step_may_end_just_as_its_worker_stops_waiting(world, monkeypatch):
    ended = asyncio.Event()
    call_later = world.server.clock.call_later

    def at_once(delay, callback):
        if delay == 20 * MILLISECOND:
            return call_later(delay, lambda: (callback(), ended.set()))
        return call_later(delay, callback)

    monkeypatch.setattr(world.server.clock, "call_later", at_once)
    flow, began = stairs(lambda n: ended.wait() if n == 2 else idle(n))
    await world.serve(flow)
    await world.run(flow.run)
    assert await recorded(world.server) == [b"0", b"1", b"", b"2", b"3", b"4"]
    assert began == [0, 1, 2, 3, 4] and "DecisionFailed" not in await world.server.story()


async def test_the_workflows_clock_keeps_up_with_quick_steps(world):
    truth = []

    async def work(_):
        await world.server.env.sleep(15 * MILLISECOND)
        truth.append(world.server.clock.now() / SECOND)

    flow, _ = stairs(work, 40)
    await world.serve(flow)
    times = await world.run(flow.run)
    assert 0 < max(real - seen for real, seen in zip(truth, times, strict=True)) < 0.125


async def test_a_run_in_memory_is_not_used_after_its_completion_was_lost(world, monkeypatch):
    channel, lost = world.client.channel, []
    call = channel.call

    async def lossy(method, request, *rest):
        if method is methods.DECIDE and not lost:
            lost.append(request.task_token)
            await world.client.leases.hand_back(lost)
            raise Unavailable("lost")
        return await call(method, request, *rest)

    monkeypatch.setattr(channel, "call", lossy)
    flow, began = stairs(idle)
    await world.serve(flow)
    await world.run(flow.run)
    assert began[:5] == [0, 1, 2, 3, 4] and set(began[5:]) <= {4}
    assert "DecisionFailed" not in await world.server.story()


@pytest.mark.parametrize("ending", ["TimedOut", "Failed", "rejected"])
async def test_checkpoints_outlast_a_restart_and_their_decision(server, ending):
    await server.start()
    task = await server.decision()
    assert await save(server, task, 0, b"a") and await save(server, task, 1, b"b", b"c")
    await server.signal()
    await server.restart()
    if ending == "Failed":
        await server.call("RespondDecisionTaskFailed", task_token=task.task_token)
    elif ending == "rejected":
        await server.answer(task, d.complete())
    else:
        await server.clock.advance(11)
    await settle()
    assert await recorded(server) == [b"a", b"b", b"c"]
    assert await server.story() == (
        f"{BEGUN} DecisionCompleted {'MarkerRecorded ' * 3}WorkflowSignaled {NEXT} "
        f"Decision{ending.replace('rejected', 'Failed')}"
    )
    with pytest.raises(NotFound):
        await save(server, task, 3, b"d")
    await server.decide(d.complete())
    assert (await server.story()).endswith("WorkflowCompleted")


async def test_checkpoints_are_kept_when_the_completion_fails_the_run(server):
    await server.start()
    task = await server.decision()
    assert await save(server, task, 0, b"a")
    await server.answer(task, d.complete(b"x" * (limits.PAYLOAD_BYTES + 1)))
    assert await recorded(server) == [b"a"] and (await server.story()).endswith("WorkflowFailed")


async def test_a_repeat_counts_once_and_what_is_unusual_is_left_to_the_completion(server):
    await server.start()
    task = await server.decision()
    for first, marker in (0, b"a"), (1, b"b"), (1, b"b"), (0, b"a"):
        assert await save(server, task, first, marker)
    assert not await save(server, task, 3, b"after a gap")
    assert not await save(server, task, 2, b"x" * limits.CHECKPOINT_BYTES)
    assert not await save(server, task, 2, references.on_server("0" * 64, 1))
    for name in "", "é" * limits.NAME_BYTES:
        request = Checkpoint(task.task_token, 2, [(name, b"")])
        assert not await server.api.serve(methods.CHECKPOINT.path, request, Caller(), MINUTE)
    await server.clock.advance(11)
    assert await recorded(server) == [b"a", b"b"]
    assert not await save(server, await server.decision(), 0, b"of a transient decision")


async def test_a_pause_lets_a_slow_step_after_quick_ones_finish(world):
    async def pause(n):
        if n == 2 and began.count(2) == 1:
            await world.client.handle(flow.run.options(id="w")).pause()
            await world.server.env.sleep(SECOND)

    flow, began = stairs(pause)
    await world.serve(flow)
    handle = await world.start(flow.run)
    await world.advance(60)
    assert began == [0, 1, 2] and b"2" in await recorded(world.server)
    await handle.resume()
    await world.finish(handle.result())
    assert began == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("news", ["signal", "query"])
async def test_news_for_a_paused_run_does_not_cut_off_its_slow_step(world, news):
    flow, began = stairs(lambda _: world.server.env.sleep(10 * SECOND), 1)
    await world.serve(flow)
    handle = await world.start(flow.run)
    await world.advance(1)
    await handle.pause()
    telling = world.server.signal() if news == "signal" else handle.query(flow.read)
    await world.finish(asyncio.gather(telling, return_exceptions=True))
    await world.advance(60)
    assert b"0" in await recorded(world.server)
    await handle.resume()
    await world.finish(handle.result())
    assert began == [0]


async def test_a_step_that_fails_during_a_pause_is_recorded(world):
    async def pause(n):
        if n == 2 and began.count(2) == 1:
            await world.client.handle(flow.run.options(id="w")).pause()
            raise tenuto.Failure("declined")

    flow, began = stairs(pause)
    await world.serve(flow)
    with pytest.raises(tenuto.WorkflowError, match="declined"):
        await world.run(flow.run)
    assert began == [0, 1, 2]

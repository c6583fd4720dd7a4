import asyncio
import threading
from datetime import timedelta

import pytest

import tenuto
from tenuto.env import SECOND


def calling(activity, *args):
    @tenuto.workflow
    async def flow():
        return await activity(*args)

    return flow


async def test_async_sync_and_method_activities(world, local):
    @tenuto.activity(local=local)
    async def double(n: int) -> int:
        return 2 * n

    @tenuto.activity(local=local, name="which-thread")
    def blocking() -> bool:
        return threading.current_thread() is threading.main_thread()

    class Prices:
        def __init__(self, unit):
            self.unit = unit

        @tenuto.activity(local=local)
        async def total(self, count: int, *, extra: int = 0) -> int:
            return self.unit * count + extra

    @tenuto.workflow
    async def flow() -> tuple[int, bool]:
        return await Prices.total(await double(2), extra=1), await blocking()

    await world.serve(flow, double, blocking, Prices(10))
    assert await world.client.execute(flow) == (41, False)
    assert await Prices(3).total(await double(n=1)) == 6


async def test_an_activity_that_raises_is_tried_five_times_with_backoff(world, local):
    tried_at = []

    @tenuto.activity(local=local)
    async def flaky() -> None:
        tried_at.append(world.server.clock.now() / SECOND)
        raise ConnectionError("no route")

    flow = calling(flaky)
    await world.serve(flow, flaky)
    with pytest.raises(tenuto.WorkflowError, match="flaky failed: ConnectionError: no route"):
        await world.run(flow)
    assert [at - tried_at[0] for at in tried_at] == [0, 1, 3, 7, 15]


async def test_a_failure_is_not_retried_and_arrives_whole(world, local):
    calls = []

    class Declined(tenuto.Failure):
        pass

    @tenuto.activity(local=local)
    async def charge() -> None:
        calls.append(1)
        raise Declined("card expired", details={"code": 54})

    @tenuto.workflow
    async def flow() -> list:
        try:
            await charge()
        except tenuto.ActivityError as error:
            await asyncio.sleep(1)
            return [error.activity, error.type, error.message, error.details, error.__notes__[0]]

    await world.serve(flow, charge)
    *facts, stack = await world.run(flow)
    assert facts == ["charge", "Declined", "card expired", {"code": 54}]
    assert "raise Declined" in stack and calls == [1]
    assert stack.split('File "')[1].startswith(__file__)


async def test_a_result_that_cannot_be_sent_does_not_repeat_the_work(world, local):
    calls = []

    @tenuto.activity(local=local)
    async def step():
        calls.append(1)
        return object()

    flow = calling(step)
    await world.serve(flow, step)
    with pytest.raises(tenuto.WorkflowError, match="no JSON form"):
        await world.run(flow)
    assert calls == [1]


async def test_a_timeout_cancels_the_try(world, local):
    cancelled = []

    @tenuto.activity(local=local, timeout=timedelta(seconds=3), retry=tenuto.Retry(attempts=2))
    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(world.server.clock.now() / SECOND % 60)

    flow = calling(hang)
    await world.serve(flow, hang)
    with pytest.raises(tenuto.WorkflowError, match="TimeoutError: it did not finish in time"):
        await world.run(flow)
    assert cancelled == [3, 7]


async def test_there_is_no_deadline_while_the_worker_lives_and_signals_get_through(world, local):
    calls, release = [], asyncio.Event()

    @tenuto.activity(local=local)
    async def slow() -> None:
        calls.append(1)
        await release.wait()

    class Flow:
        @tenuto.workflow
        async def run(self) -> None:
            await slow()

        @tenuto.signal
        def ping(self) -> None:
            calls.append("ping")

    await world.serve(Flow, slow, cached_runs=1)
    handle = await world.start(Flow.run)
    await world.advance(1900)
    assert len(await world.server.history()) <= 5
    await handle.signal(Flow.ping)
    await world.advance(0)
    assert calls == [1, "ping"]
    release.set()
    await world.finish(handle.result())
    assert calls == [1, "ping"]


async def test_wait_for_cancels_the_activity(world, local):
    cancelled = asyncio.Event()

    @tenuto.activity(local=local)
    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    @tenuto.workflow
    async def flow() -> float:
        began = asyncio.get_running_loop().time()
        try:
            await asyncio.wait_for(hang(), 2.5)
        except TimeoutError:
            waited = asyncio.get_running_loop().time() - began
            await asyncio.sleep(5)
            return waited

    await world.serve(flow, hang)
    assert await world.run(flow) == 2.5
    assert cancelled.is_set()
    assert local or "ActivityCanceled" in await world.server.story()


async def test_a_signal_that_delays_the_close_does_not_repeat_the_last_local_step(world):
    calls = []

    @tenuto.activity(local=True)
    async def last() -> None:
        calls.append(1)
        await world.client.handle(Flow.run.options(id="w")).signal(Flow.note)

    @tenuto.activity(local=True)
    async def audit() -> None:
        calls.append("audit")

    class Flow:
        heard = noted = False

        @tenuto.workflow
        async def run(self) -> bool:
            await last()
            if self.heard:
                await asyncio.sleep(1)
            return self.noted

        @tenuto.signal
        async def note(self) -> None:
            self.heard = True
            await audit()
            self.noted = True

    await world.serve(Flow)
    assert await world.run(Flow.run) is True
    assert calls == [1, "audit"] and "DecisionFailed" not in await world.server.story()


async def test_another_task_list_its_rate_and_its_slots(world):
    running, most, began = set(), [], []

    @tenuto.activity(task_list="gpu")
    async def render(n: int) -> None:
        running.add(n)
        most.append(len(running))
        began.append(world.server.clock.now())
        await world.server.env.sleep(3 * SECOND)
        running.remove(n)

    @tenuto.workflow
    async def flow() -> None:
        await asyncio.gather(*map(render, range(6)))

    await world.serve(flow)
    await world.serve(render, task_list="gpu", max_activities=2, activities_per_second=1)
    await world.run(flow)
    assert max(most) == 2 and began[1] - began[0] == SECOND


async def test_large_local_results_are_spread_over_checkpoints(world):
    @tenuto.activity(local=True)
    async def big() -> str:
        return "x" * 1_500_000

    @tenuto.workflow
    async def flow() -> int:
        return sum(map(len, await asyncio.gather(*(big() for _ in range(12)))))

    await world.serve(flow)
    assert await world.run(flow) == 18_000_000


async def test_the_workflows_clock_moves_across_a_slow_activity(world, local):
    @tenuto.activity(local=local)
    async def slow() -> None:
        await world.server.env.sleep(50 * SECOND)

    @tenuto.workflow
    async def flow() -> float:
        began = asyncio.get_running_loop().time()
        await slow()
        return asyncio.get_running_loop().time() - began

    await world.serve(flow, slow)
    assert await world.run(flow) == 50


async def test_methods_of_the_same_name_stay_apart(world, local):
    class Mail:
        @tenuto.activity(local=local)
        async def send(self) -> str:
            return "mail"

    class Sms:
        @tenuto.activity(local=local)
        async def send(self) -> str:
            return "sms"

    flow = calling(Sms.send)
    wrong = await world.serve(flow, Mail())
    handle = await world.start(flow)
    await world.stop(wrong)
    await world.serve(flow, Mail(), Sms())
    assert await world.finish(handle.result()) == "sms"


async def test_stop_iteration_on_a_thread_and_a_failure_in_a_task_group_end_the_try(world, local):
    @tenuto.activity(local=local, retry=tenuto.Retry(attempts=1))
    def first() -> int:
        return next(iter([]))

    async def refuse():
        raise tenuto.Failure("declined")

    @tenuto.activity(local=local)
    async def grouped() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    for step, cause in [(first, "StopIteration"), (grouped, "Failure: declined")]:
        flow = calling(step)
        await world.serve(flow, step, task_list=step.name)
        with pytest.raises(tenuto.WorkflowError, match=cause):
            await world.client.execute(flow.options(task_list=step.name))


async def test_a_thread_keeps_its_slot_past_its_timeout(world, local):
    began, release = [], threading.Event()

    @tenuto.activity(local=local, timeout=timedelta(seconds=1))
    def stuck() -> None:
        began.append(1)
        release.wait()

    flow = calling(stuck)
    await world.serve(flow, stuck, max_activities=1)
    handle = await world.start(flow)
    await world.advance(20)
    count = len(began)
    release.set()
    await handle.result()
    assert count <= 1 and len(began) == 2


async def test_a_stopping_worker_sees_a_thread_through_and_records_its_outcome(world, local):
    began, release = [], threading.Event()

    @tenuto.activity(local=local)
    def long() -> None:
        began.append(1)
        release.wait()

    flow = calling(long)
    first = await world.worker(flow, long, grace=timedelta(seconds=1)).__aenter__()
    handle = await world.start(flow)
    stopping = asyncio.ensure_future(first.__aexit__())
    await world.serve(flow, long)
    await world.advance(30)
    stopped_early = stopping.done()
    release.set()
    await asyncio.gather(stopping, handle.result())
    assert began == [1] and not stopped_early

import asyncio
import contextlib
import gc
import weakref
from dataclasses import dataclass
from datetime import timedelta

import pytest

import tenuto
from tenuto.env import SECOND


@tenuto.activity
async def echo(value: int) -> int:
    return value


class Review:
    def __init__(self):
        self.votes = asyncio.Queue()

    @tenuto.workflow
    async def run(self, needed: int) -> list[bool] | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(86400):
                return [await self.votes.get() for _ in range(needed)]
        return None

    @tenuto.signal
    def decide(self, approved: bool) -> None:
        self.votes.put_nowait(approved)

    @tenuto.signal(name="second-thoughts")
    async def later(self, approved: bool) -> None:
        await asyncio.sleep(5)
        self.decide(approved)


async def test_a_long_sleep_is_one_durable_timer(world):
    @tenuto.workflow
    async def flow() -> float:
        began = asyncio.get_running_loop().time()
        await asyncio.sleep(0)
        await asyncio.sleep(30 * 86400 + 0.25)
        return asyncio.get_running_loop().time() - began

    await world.serve(flow)
    handle = await world.start(flow)
    await world.server.clock.jump(30 * 86400)
    assert await world.finish(handle.result()) == 30 * 86400 + 0.25
    assert (await world.server.story()).count("TimerStarted") == 1


async def test_signals_beat_a_deadline_in_order(world):
    await world.serve(Review)
    review = await world.start(Review.run.with_signal(Review.decide, True), 3)
    await review.signal(Review.later, approved=True)
    await review.signal(Review.decide, False)
    assert await world.finish(review.result()) == [True, False, True]
    assert "TimerCanceled" in await world.server.story()
    assert (await world.server.last("WorkflowExecutionStarted")).workflow_type.name == "Review"
    with pytest.raises(tenuto.AlreadyCompleted):
        await review.signal(Review.decide, True)


async def test_a_mistyped_signal_is_logged_and_skipped(world, caplog):
    await world.serve(Review)
    review = await world.start(Review.run, 1)
    await world.server.signal(signal_name="decid", value=b"true")
    await world.server.signal(signal_name="decide", value=b"yes")
    await review.signal(Review.decide, False)
    assert await world.finish(review.result()) == [False]
    assert "no signal 'decid'" in caplog.text and "Bad argument 'approved'" in caplog.text


async def test_input_of_the_wrong_type_fails_the_run_and_names_the_argument(world):
    await world.serve(Review)
    with pytest.raises(tenuto.WorkflowError, match="'needed' for run: Expected `int`, got `str`"):
        await world.run(Review.run, "three")


async def test_an_id_in_use_raises_with_the_handle(world):
    await world.serve(Review)
    first = await world.start(Review.run, 0)
    with pytest.raises(tenuto.AlreadyStarted, match="already completed") as caught:
        await world.client.execute(Review.run.options(id="w"), 0)
    assert caught.value.handle.run_id == first.run_id and await caught.value.handle.result() == []
    assert (await world.start(Review.run.options(reuse="if_closed"), 0)).run_id != first.run_id
    with pytest.raises(tenuto.NotFound):
        await world.client.handle(Review.run.options(id="nobody")).result()


@pytest.mark.parametrize("status", ["cancelled", "terminated", "timed out"])
async def test_a_run_without_a_result_says_how_it_ended(world, status):
    await world.serve(Review)
    review = await world.start(Review.run.options(timeout=timedelta(seconds=30)), 1)
    if status != "timed out":
        await (review.cancel() if status == "cancelled" else review.terminate("by hand"))
    with pytest.raises(tenuto.WorkflowError, match=status) as caught:
        await world.finish(review.result())
    assert caught.value.status == status


async def test_a_cancelled_workflow_can_clean_up(world, local):
    undone = []

    @tenuto.activity(local=local)
    async def undo() -> None:
        undone.append(1)

    @tenuto.workflow
    async def flow() -> None:
        try:
            await echo(1)
            await asyncio.sleep(1000)
        finally:
            await undo()

    handle = await world.start(flow)
    await handle.cancel()
    await world.serve(flow, echo, undo)
    with pytest.raises(tenuto.WorkflowError, match="was cancelled"):
        await world.finish(handle.result())
    assert undone == [1]


async def test_a_failure_in_a_task_group_fails_the_run(world):
    async def refuse():
        raise tenuto.Failure("out of stock", details=[7])

    @tenuto.workflow
    async def flow() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.sleep(100))
            group.create_task(refuse())

    await world.serve(flow)
    with pytest.raises(tenuto.WorkflowError) as caught:
        await world.run(flow)
    error = caught.value
    assert (error.status, error.message, error.details) == ("failed", "out of stock", [7])


async def test_a_bug_blocks_the_run_until_a_fix_and_repeats_no_step(world, local, caplog):
    charges = []

    @tenuto.activity(local=local)
    async def charge() -> int:
        charges.append(1)
        return 0

    def version(divisor):
        @tenuto.workflow
        async def flow() -> float:
            return await echo(10 // (await charge() + divisor))

        return flow

    broken = await world.serve(version(0), charge, echo)
    handle = await world.start(version(0))
    await world.advance(100)
    assert "is blocked until its code is fixed" in caplog.text
    assert b"ZeroDivisionError" in (await world.server.last("DecisionTaskFailed")).failure.details
    await world.stop(broken)
    await world.serve(version(2), charge, echo)
    assert await world.finish(handle.result()) == 5
    assert charges == [1]


@pytest.mark.parametrize(
    ("changed", "code"),
    [
        (lambda: asyncio.sleep(1), "starts a timer"),
        (lambda: asyncio.sleep(0), "calls activity 'other'"),
        (lambda: asyncio.to_thread(print), "cannot use threads"),
    ],
)
async def test_changed_code_blocks_the_run_and_says_how_it_differs(world, caplog, changed, code):
    other = tenuto.activity(name="other")(echo.function)

    def version(first):
        @tenuto.workflow
        async def flow() -> int:
            await first()
            return await other(2)

        return flow

    worker = await world.serve(version(lambda: echo(1)), echo)
    handle = await world.start(version(None))
    await world.stop(worker)
    worker = await world.serve(version(changed), other)
    await world.advance(30)
    assert code in caplog.text
    assert "threads" in code or "at event 5: history has activity 'echo'" in caplog.text
    await world.stop(worker)
    await world.serve(version(lambda: echo(1)))
    assert await world.finish(handle.result()) == 2


@pytest.mark.parametrize("how", ["gather", "wait", "as_completed", "eager"])
async def test_each_result_reaches_its_own_caller_after_a_replay(world, local, how):
    @tenuto.activity(local=local)
    async def after(seconds: int) -> int:
        await world.server.env.sleep(seconds * SECOND)
        return seconds

    async def branch(seconds):
        got = await after(seconds)
        await asyncio.sleep(1)
        return seconds, got, await echo(got)

    @tenuto.workflow
    async def flow() -> list[tuple[int, int, int]]:
        branches = [branch(seconds) for seconds in (5, 1, 4, 2, 8, 3, 7, 6)]
        if how == "gather":
            results = await asyncio.gather(*branches)
        elif how == "eager":
            tasks = [asyncio.create_task(each, eager_start=True) for each in branches]
            results = [await each async for each in asyncio.as_completed(tasks)]
        elif how == "wait":
            done, _ = await asyncio.wait([asyncio.create_task(each) for each in branches])
            results = [task.result() for task in done]
        else:
            results = [await each for each in asyncio.as_completed(branches)]
        order = [await echo(result[0]) for result in results]
        assert order == [result[0] for result in results]
        return results

    await world.serve(flow, after, echo)
    assert sorted(await world.run(flow)) == [(n, n, n) for n in range(1, 9)]
    assert "DecisionFailed" not in await world.server.story()


async def test_a_long_history_is_replayed_page_by_page(world):
    @tenuto.workflow
    async def flow() -> int:
        total = sum([await echo.options(local=True)(n) for n in range(600)])
        await asyncio.sleep(1)
        return total

    await world.serve(flow)
    assert await world.run(flow) == sum(range(600))


async def test_eviction_reaches_no_run_and_frees_the_memory(world):
    class Flow:
        @tenuto.workflow
        async def run(self) -> None:
            alive.add(self)
            async for _ in self.steps():
                try:
                    await asyncio.sleep(100)
                finally:
                    await cleanup()

        async def steps(self):
            try:
                yield
            finally:
                await cleanup()

    @tenuto.activity
    async def cleanup() -> None:
        cleaned.append(1)

    alive, cleaned = weakref.WeakSet(), []
    await world.serve(Flow, cleanup, cached_runs=1)
    handles = [await world.client.start(Flow.run) for _ in range(3)]
    await world.advance(1)
    gc.collect()
    await world.advance(1)
    assert (len(alive), cleaned) == (1, [])
    for handle in handles:
        await world.finish(handle.result())
    assert len(cleaned) == 6


async def test_cron_and_delay(world):
    ran_at = []

    @tenuto.workflow
    async def flow() -> None:
        ran_at.append(asyncio.get_running_loop().time() % 3600)

    await world.serve(flow)
    await world.start(flow.options(cron="*/2 * * * *", delay=timedelta(minutes=3)))
    await world.advance(400)
    assert ran_at == [240, 360]


async def test_calls_in_another_order_block_the_run_instead_of_swapping_results(
    world, local, caplog
):
    step = echo.options(local=local)

    def version(*values):
        @tenuto.workflow
        async def flow() -> list[int]:
            results = await asyncio.gather(*map(step, values))
            await asyncio.sleep(10)
            return results

        return flow

    worker = await world.serve(version(1, 2), echo)
    handle = await world.start(version(1, 2))
    await world.stop(worker)
    worker = await world.serve(version(2, 1), echo)
    await world.advance(11)
    assert "in another order" in caplog.text
    await world.stop(worker)
    await world.serve(version(1, 3), echo)
    assert await world.finish(handle.result()) == [1, 2]


async def test_wait_for_acts_alike_on_every_python(world):
    @tenuto.workflow
    async def flow() -> None:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(echo(0), 0)
        await asyncio.gather(asyncio.wait_for(echo(1), 60), echo(2))
        await asyncio.wait_for(echo(3), 60)

    worker = await world.serve(flow)
    handle = await world.start(flow)
    tasks = [await world.server.activity("default") for _ in range(2)]
    assert [task.input.data for task in tasks] == [b"1", b"2"]
    for task in tasks:
        await world.server.report("Completed", task, result={"data": b"0"})
    await world.advance(0)
    await world.stop(worker)
    await world.server.report(
        "Completed", await world.server.activity("default"), result={"data": b"0"}
    )
    await handle.cancel()
    await world.serve(flow)
    with pytest.raises(tenuto.WorkflowError, match="was cancelled"):
        await world.finish(handle.result())
    assert await asyncio.wait_for(asyncio.sleep(0, "outside"), 60) == "outside"


async def test_an_error_in_a_task_that_nobody_awaits_is_logged(world, caplog):
    async def broken():
        raise ZeroDivisionError

    @tenuto.workflow
    async def flow() -> None:
        task = asyncio.create_task(broken())
        await asyncio.sleep(1)
        assert task.done()

    await world.serve(flow)
    await world.run(flow)
    gc.collect()
    assert "ZeroDivisionError" in caplog.text


async def test_a_handle_follows_a_reset(world):
    await world.serve(Review)
    review = await world.start(Review.run, 2)
    await review.signal(Review.decide, True)
    await world.server.on("ResetWorkflowExecution", decision_finish_event_id=4)
    await review.signal(Review.decide, False)
    assert await world.finish(review.result()) == [True, False]


async def test_nothing_is_asked_for_once_a_slow_step_has_ended_the_run(world, caplog):
    release = asyncio.Event()

    @tenuto.activity(local=True)
    async def slow() -> None:
        await release.wait()

    async def straggler():
        await slow()
        await echo(1)

    @tenuto.workflow
    async def flow() -> None:
        first, second = asyncio.create_task(slow()), asyncio.create_task(straggler())
        await first
        assert not second.done()

    await world.serve(flow)
    handle = await world.start(flow)
    await world.advance(1)
    release.set()
    await world.finish(handle.result(), within=1)
    assert not caplog.records


@tenuto.workflow
async def reorder(lines: Lines) -> Line:
    return lines[-1]


type Lines = list[Line]


@dataclass
class Line:
    item: str


async def test_annotations_may_name_what_is_defined_later(world):
    await world.serve(reorder)
    assert await world.run(reorder, [Line("tea"), Line("milk")]) == Line("milk")


async def test_the_workers_task_and_the_workflows_are_kept_apart(world):
    async def fetch():
        return asyncio.current_task().get_coro().__name__

    class Flow:
        @tenuto.workflow
        async def run(self) -> str:
            mine = asyncio.current_task()
            fetched = tenuto.side_effect(lambda: asyncio.run(fetch()))
            assert asyncio.current_task() is mine
            return fetched

        @tenuto.query
        def has_task(self) -> bool:
            return asyncio.current_task() is not None

    await world.serve(Flow)
    handle = await world.client.start(Flow.run)
    assert await world.finish(handle.result()) == "fetch"
    assert not await world.finish(handle.query(Flow.has_task))

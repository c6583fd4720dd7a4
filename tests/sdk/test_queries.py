import asyncio
from decimal import Decimal

import pytest

import tenuto
from tenuto.env import SECOND


@tenuto.activity(local=True)
async def slow() -> None:
    await asyncio.Event().wait()


class Till:
    def __init__(self):
        self.total = Decimal(0)
        self.closed = asyncio.Event()

    @tenuto.workflow
    async def run(self) -> None:
        await self.closed.wait()

    @tenuto.signal
    async def add(self, amount: Decimal, then: str = "") -> None:
        self.total += amount
        if then == "close":
            self.closed.set()
        elif then == "work":
            await slow()
        elif then == "crash":
            raise ZeroDivisionError

    @tenuto.query
    def receipt(self, size: int) -> str:
        return "x" * size

    @tenuto.query
    def balance(self, fee: Decimal = Decimal(0)) -> Decimal:
        return self.total - fee

    @tenuto.query(name="misbehave")
    def meddle(self, how: str) -> None:
        if how == "task":
            asyncio.get_running_loop().create_task(slow())
        return slow() if how == "activity" else 1 / 0


async def test_a_query_sees_the_signal_before_it_also_after_the_close(world):
    await world.serve(Till)
    till = await world.client.start(Till.run)
    assert await till.query(Till.balance) == 0
    await till.signal(Till.add, Decimal("1.10"))
    assert await till.query(Till.balance, fee=Decimal("0.10")) == Decimal("1.00")
    await till.signal(Till.add, Decimal(1), "close")
    await till.result()
    assert await till.query(Till.balance.options(strong=False)) == Decimal("2.10")


async def test_a_strong_query_is_answered_during_a_slow_local_activity(world):
    await world.serve(Till, cached_runs=1)
    till = await world.start(Till.run)
    await till.signal(Till.add, Decimal(1), "work")
    for _ in range(2):
        assert await world.finish(till.query(Till.balance), within=1) == 1
    assert await till.query(Till.balance.options(strong=False)) == 1
    await till.terminate()


async def test_a_new_worker_answers_at_once_for_one_that_has_gone(world):
    first = await world.serve(Till)
    till = await world.start(Till.run.with_signal(Till.add, Decimal(3)))
    await world.stop(first)
    began = world.server.clock.now()
    with pytest.raises(tenuto.DeadlineExceeded, match="Is a worker polling"):
        await world.finish(till.query(Till.balance))
    assert world.server.clock.now() - began <= 21 * SECOND
    await world.serve(Till)
    assert await till.query(Till.balance) == 3


@pytest.mark.parametrize(
    ("how", "cause"),
    [("raise", "ZeroDivisionError"), ("task", "cannot start"), ("activity", "cannot call")],
)
async def test_a_bad_handler_fails_its_query_and_leaves_the_run_alone(world, how, cause):
    await world.serve(Till)
    till = await world.start(Till.run)
    with pytest.raises(tenuto.QueryFailed, match=cause):
        await till.query(Till.meddle, how)
    await till.signal(Till.add, Decimal(0), "close")
    await till.result()
    assert "Marker" not in await world.server.story()


async def test_built_in_queries(world):
    await world.serve(Till)
    till = await world.start(Till.run)
    assert "await self.closed.wait()" in await till.stack_trace()
    types = await world.server.on("QueryWorkflow", query={"query_type": "__query_types"})
    assert (
        types.query_result.data
        == b'["__query_types","__stack_trace","balance","misbehave","receipt"]'
    )
    with pytest.raises(tenuto.QueryFailed, match=r"KnownQueryTypes=\[__query_types .* receipt\]"):
        await world.server.on("QueryWorkflow", query={"query_type": "nope"})


async def test_large_answers_never_harm_the_run(world):
    till = await world.start(Till.run)
    await world.server.decide(tasks="default", force_create_new_decision_task=True)
    sizes = [1_900_000] * 10 + [15_000_000]
    asking = asyncio.gather(*(till.query(Till.receipt, n) for n in sizes), return_exceptions=True)
    await world.advance(0)
    await world.serve(Till)
    assert [len(each) for each in await asking] == sizes
    assert (await world.server.story()).endswith("DecisionCompleted")


async def test_a_query_sees_a_signal_that_the_run_was_stopped_before(world):
    await world.serve(Till)
    till = await world.start(Till.run)
    await asyncio.gather(till.signal(Till.add, Decimal(5)), till.terminate())
    assert await till.query(Till.balance) == 5


async def test_a_blocked_run_shows_its_last_state_to_an_eventual_query(world):
    await world.serve(Till)
    till = await world.start(Till.run.with_signal(Till.add, Decimal(1)))
    await till.signal(Till.add, Decimal(2), "crash")
    with pytest.raises(tenuto.QueryFailed, match="keep failing"):
        await world.finish(till.query(Till.balance))
    assert await till.query(Till.balance.options(strong=False)) == 1

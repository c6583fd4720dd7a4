import asyncio
from datetime import timedelta

import pytest

import tenuto
from support.clock import settle


@tenuto.activity
async def echo(value: int) -> int:
    return value


class Log:
    """It continues as new after every `every` entries, and ends at a negative one."""

    def __init__(self) -> None:
        self.new: list[int] = []

    @tenuto.workflow
    async def run(self, old: list[int], every: int) -> list[int]:
        self.old = old
        await tenuto.wait_until(lambda: len(self.new) >= every or -1 in self.new)
        await tenuto.drain()
        if -1 in self.new:
            return old + self.new[:-1]
        await tenuto.continue_as_new(Log.run, old + self.new, every)

    @tenuto.signal
    def add(self, value: int) -> None:
        self.new.append(value)

    @tenuto.signal
    async def add_slowly(self, value: int) -> None:
        await asyncio.sleep(5)
        self.new.append(await echo(value))

    @tenuto.signal
    async def leave(self) -> None:
        await tenuto.continue_as_new(Log.run, [*self.new], 100)

    @tenuto.update
    def add_and_count(self, value: int) -> int:
        self.new.append(value)
        return len(self.old) + len(self.new)

    @tenuto.query
    def entries(self) -> list[int]:
        return self.old + self.new


async def test_signals_faster_than_decisions_are_each_handled_once_in_order(world):
    await world.serve(Log)
    log = await world.start(Log.run, [], 3)

    async def send(first):
        for value in range(first, first + 50):
            await log.signal(Log.add, value)
            if not value % 7:
                assert value in await log.query(Log.entries)

    await asyncio.gather(*map(send, range(0, 500, 50)))
    await log.signal(Log.add, -1)
    entries = await world.finish(log.result())
    assert sorted(entries, key=lambda value: value // 50) == list(range(500))
    runs = [run async for run in world.client.list()]
    assert len(runs) > 10
    for run in runs[1:]:
        assert "DecisionFailed" not in await world.server.story("w", run.run_id)


async def test_a_handler_that_continues_passes_on_the_signals_behind_it(world):
    log = await world.start(Log.run, [], 100)
    await log.signal(Log.add, 1)
    await log.signal(Log.leave)
    for value in (2, 3):
        await log.signal(Log.add, value)
    await world.serve(Log)
    await settle()
    assert await log.query(Log.entries) == [1, 2, 3]
    assert await world.client.count() == 2


async def test_a_drain_waits_for_handlers_and_keeps_later_requests_for_the_next_run(world):
    await world.serve(Log, echo)
    log = await world.start(Log.run, [], 1)
    await log.signal(Log.add_slowly, 2)
    await log.signal(Log.add, 1)
    await settle()
    await log.signal(Log.add, 3)
    assert await world.finish(log.update(Log.add_and_count, 4)) == 4
    assert await log.query(Log.entries) == [1, 2, 3, 4]


async def test_a_reset_gives_a_signal_that_was_passed_on_once(world):
    await world.serve(Log, echo)
    log = await world.start(Log.run, [], 2)
    first_run_id = log.run_id
    for signal, value in [(Log.add_slowly, 3), (Log.add, 1), (Log.add, 2), (Log.add, 4)]:
        await log.signal(signal, value)
        await settle()
    await world.advance(6)
    await world.server.on("ResetWorkflowExecution", "w", first_run_id, decision_finish_event_id=4)
    await world.advance(6)
    assert sorted(await log.query(Log.entries)) == [1, 2, 3, 4]


async def test_continuing_over_a_running_handler_blocks_instead_of_losing_it(world):
    await world.serve(Log, echo)
    log = await world.start(Log.run, [], 100)
    await log.signal(Log.add_slowly, 1)
    await log.signal(Log.leave)
    await world.advance(1)
    blocked = (await log.describe()).blocked
    assert "add_slowly is running" in blocked and "tenuto.drain()" in blocked


async def test_the_next_run_keeps_what_it_is_not_given_anew(world):
    @tenuto.workflow
    async def flow(round: int) -> list:
        if round == 0:
            tenuto.set_search_attributes({"CustomIntField": 2})
            tenuto.version("x")
            await tenuto.continue_as_new(flow.options(memo={"b": 2}, delay=timedelta(seconds=9)), 1)
        return [tenuto.current_run().memo, tenuto.current_run().task_list]

    await world.serve(flow, task_list="own")
    options = {"memo": {"a": 1}, "search_attributes": {"CustomKeywordField": "k"}}
    started = flow.options(task_list="own", timeout=timedelta(hours=1), **options)
    handle = await world.start(started, 0)
    assert await world.finish(handle.result()) == [{"a": 1, "b": 2}, "own"]
    run = await handle.describe()
    assert run.search_attributes == {"CustomKeywordField": "k", "CustomIntField": 2}
    assert run.closed_at - run.started_at == timedelta(seconds=9)
    started = await world.server.last("WorkflowExecutionStarted")
    assert started.execution_start_to_close_timeout.seconds == 3600 and not started.header.fields


@pytest.mark.parametrize(("size", "count"), [(1, 2000), (1_000_000, 11)], ids=["signals", "bytes"])
async def test_a_run_learns_that_it_should_continue_and_a_replay_agrees(tenuto_env, size, count):
    class Sink:
        seen = 0

        @tenuto.workflow
        async def run(self) -> int:
            await tenuto.wait_until(tenuto.should_continue_as_new)
            return self.seen

        @tenuto.signal
        def take(self, _: str) -> None:
            self.seen += 1

    await tenuto_env.serve(Sink)
    sink = await tenuto_env.client.start(Sink.run)
    for _ in range(count):
        await sink.signal(Sink.take, "x" * size)
    assert await sink.result() == count


class Total:
    def __init__(self) -> None:
        self.total = 0

    @tenuto.workflow
    async def run(self, total: int | None) -> int:
        if total is not None:
            self.total = total
            await asyncio.sleep(1)
        return self.total

    @tenuto.signal
    def add(self, value: int) -> None:
        self.total += value


@pytest.mark.parametrize(
    ("initial", "expected"), [(10, 13), (None, 3)], ids=["sets", "never waits"]
)
async def test_signals_in_the_first_decision_are_neither_overwritten_nor_missed(
    world, initial, expected
):
    total = await world.start(Total.run, initial)
    for value in (1, 2):
        await total.signal(Total.add, value)
    await world.serve(Total)
    assert await world.finish(total.result()) == expected


class Entity:
    @tenuto.workflow
    async def run(self, total: int) -> None:
        self.total = total
        await tenuto.wait_until(tenuto.should_continue_as_new)
        await tenuto.drain()
        await tenuto.continue_as_new(Entity.run, self.total)

    @tenuto.signal
    def add(self, value: int) -> None:
        self.total += value

    @tenuto.signal
    async def roll(self) -> None:
        await asyncio.sleep(5)
        await tenuto.drain()
        await tenuto.continue_as_new(Entity.run, self.total)

    @tenuto.query
    def read(self) -> int:
        return self.total


async def test_a_backlog_above_the_threshold_is_handled_and_not_passed_on_for_ever(tenuto_env):
    entity = await tenuto_env.client.start(Entity.run, 0)
    await asyncio.gather(*(entity.signal(Entity.add, 1) for _ in range(2100)))
    await tenuto_env.serve(Entity)
    assert await entity.query(Entity.read) == 2100
    assert await tenuto_env.client.count() == 2


async def test_two_handlers_may_drain(world):
    await world.serve(Entity)
    entity = await world.start(Entity.run, 7)
    await asyncio.gather(entity.signal(Entity.roll), entity.signal(Entity.roll))
    await world.advance(6)
    assert (await entity.query(Entity.read), await world.client.count()) == (7, 2)


async def test_a_strong_query_during_a_drain_waits_for_the_next_run(world):
    await world.serve(Log, echo)
    log = await world.start(Log.run, [], 1)
    for signal, value in [(Log.add_slowly, 2), (Log.add, 1), (Log.add, 3)]:
        await log.signal(signal, value)
        await settle()
    assert await log.query(Log.entries.options(strong=False)) == [1]
    assert await world.finish(log.query(Log.entries)) == [1, 2, 3]


async def test_a_run_that_sets_up_and_never_waits_is_not_blocked_by_an_early_signal(world):
    class Brief(Entity):
        @tenuto.workflow
        async def run(self, total: int) -> int:
            self.total = total
            return total

    brief = await world.start(Brief.run, 5)
    await brief.signal(Brief.add, 1)
    await world.serve(Brief)
    assert await world.finish(brief.result()) == 5

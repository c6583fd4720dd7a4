import asyncio
from datetime import timedelta

import pytest

import tenuto
from support.clock import settle


class Box:
    def __init__(self) -> None:
        self.items: list[int] = []

    @tenuto.workflow
    async def run(self, count: int) -> list[int]:
        await tenuto.wait_until(lambda: len(self.items) >= count)
        return self.items

    @tenuto.signal
    def put(self, item: int) -> None:
        self.items.append(item)


@tenuto.workflow
async def double(value: int) -> int:
    await asyncio.sleep(abs(value))
    if value < 0:
        raise tenuto.Failure("negative", {"value": value})
    return 2 * value


async def status(world, id):
    return (await world.client.handle(Box.run.options(id=id)).describe()).status


async def test_children_run_side_by_side_and_take_signals(world):
    @tenuto.workflow
    async def parent() -> list[int]:
        box = await tenuto.start_child(Box.run, 3)
        for value in await asyncio.gather(double(3), double(1), double(2)):
            await box.signal(Box.put, value)
        return await box.result()

    await world.serve(parent, Box, double, task_list="family")
    assert await world.run(parent.options(task_list="family")) == [6, 2, 4]


async def test_each_way_that_a_child_can_fail_reaches_its_parent(world):
    @tenuto.workflow
    async def parent() -> list:
        taken = await tenuto.start_child(Box.run.options(id="taken"), 1)
        await taken.cancel()
        outcomes = await asyncio.gather(
            double(-1),
            double.options(timeout=timedelta(seconds=2))(9),
            double.options(id="w")(1),
            taken.result(),
            tenuto.external(Box.run.options(id="nobody")).signal(Box.put, 1),
            return_exceptions=True,
        )
        return [(error.status, error.details) for error in outcomes]

    await world.serve(parent, Box, double)
    assert await world.run(parent) == [
        ["failed", {"value": -1}],
        ["timed out", None],
        ["not started", None],
        ["cancelled", None],
        ["not reached", None],
    ]


async def test_an_uncaught_failure_of_a_child_fails_the_parent_with_its_cause(world):
    @tenuto.workflow
    async def parent() -> int:
        return await double(-1)

    await world.serve(parent, double)
    with pytest.raises(tenuto.WorkflowError) as raised:
        await world.run(parent)
    assert (raised.value.cause.message, raised.value.cause.details) == ("negative", {"value": -1})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "cancelled"),
        ({"on_parent_close": "terminate"}, "terminated"),
        ({"on_parent_close": "abandon"}, "open"),
    ],
)
async def test_what_happens_to_a_child_when_its_parent_closes(world, options, expected):
    @tenuto.workflow
    async def parent() -> None:
        await tenuto.start_child(Box.run.options(id="box", **options), 1)

    await world.serve(parent, Box)
    await world.run(parent)
    await world.advance(1)
    assert await status(world, "box") == expected


async def test_a_timeout_around_a_child_cancels_it(world):
    @tenuto.workflow
    async def parent() -> str:
        try:
            await asyncio.wait_for(Box.run.options(id="box")(1), 5)
        except TimeoutError:
            await asyncio.sleep(100)

    await world.serve(parent, Box)
    await world.start(parent)
    await world.advance(6)
    assert (await status(world, "w"), await status(world, "box")) == ("open", "cancelled")


@pytest.mark.parametrize("turns", range(0, 40, 3))
async def test_a_cancel_at_any_moment_of_a_childs_start_closes_both(world, turns):
    @tenuto.workflow
    async def parent() -> None:
        await Box.run(1)

    await world.serve(parent, Box)
    handle = await world.client.start(parent)
    for _ in range(turns):
        await asyncio.sleep(0)
    await handle.cancel()
    await world.advance(3)
    assert {run.status async for run in world.client.list()} == {"cancelled"}


async def test_a_workflow_signals_and_cancels_a_stranger(world):
    @tenuto.workflow
    async def meddle() -> None:
        await tenuto.external(Box.run.options(id="a")).signal(Box.put, 7)
        await tenuto.external(Box.run.options(id="b")).cancel()

    await world.serve(meddle, Box)
    a, _ = [await world.client.start(Box.run.options(id=id), 1) for id in "ab"]
    await world.run(meddle)
    assert (await a.result(), await status(world, "b")) == ([7], "cancelled")


async def test_a_reset_past_a_generated_id_replays_and_makes_new_ids_from_there(world):
    @tenuto.workflow
    async def parent() -> list[str]:
        first, before = await tenuto.start_child(double, 1), tenuto.uuid4()
        await first.result()
        await asyncio.sleep(1)
        second, after = await tenuto.start_child(double, 1), tenuto.uuid4()
        await second.result()
        return [first.id, str(before), second.id, str(after)]

    await world.serve(parent, double)
    handle = await world.start(parent)
    old = await world.finish(handle.result())
    history = await world.server.history()
    fired = next(e.event_id for e in history if e.HasField("timer_fired_event_attributes"))
    await handle.reset(fired + 3, "again")
    new = await world.finish(handle.result())
    assert [a == b for a, b in zip(old, new, strict=True)] == [True, True, False, False]


async def test_children_in_another_order_block_the_run(world, caplog):
    def version(*values):
        @tenuto.workflow
        async def parent() -> list[int]:
            return await asyncio.gather(*map(double, values))

        return parent

    worker = await world.serve(version(5, 9), double)
    handle = await world.start(version(5, 9))
    await world.stop(worker)
    await world.serve(version(9, 5), double)
    await world.advance(10)
    await settle()
    assert "in another order" in (await handle.describe()).blocked

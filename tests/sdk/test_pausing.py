import asyncio

import tenuto
from support.clock import settle


async def test_a_pause_stops_the_next_step_and_does_not_use_up_a_timeout(world, local):
    done = []

    @tenuto.activity
    async def step(number: int) -> None:
        if number == 1:
            await world.client.handle(flow.options(id="w")).pause("look")
        done.append(number)

    @tenuto.workflow
    async def flow() -> str:
        async with asyncio.timeout(60):
            for number in range(4):
                await step.options(local=local)(number)
        return "in time"

    await world.serve(flow, step)
    handle = await world.start(flow)
    await world.advance(3600)
    assert (done, (await handle.describe()).paused) == ([0, 1], True)
    assert "flow" in await handle.stack_trace()
    await handle.resume()
    assert (await world.finish(handle.result()), done) == ("in time", [0, 1, 2, 3])
    assert not (await handle.describe()).paused


async def test_an_update_and_a_cancel_wait_for_the_resume(world):
    class Counter:
        @tenuto.workflow
        async def run(self) -> None:
            await asyncio.Event().wait()

        @tenuto.update
        def next(self) -> int:
            return 1

    await world.serve(Counter)
    handle = await world.start(Counter.run)
    for ask, outcome in (
        (lambda: handle.update(Counter.next), "open"),
        (handle.cancel, "cancelled"),
    ):
        await handle.pause()
        asking = asyncio.ensure_future(ask())
        await world.advance(100)
        assert (await handle.describe()).status == "open"
        assert asking.done() == (outcome == "cancelled")
        await handle.resume()
        await world.finish(asking)
        await settle()
        assert (await handle.describe()).status == outcome

import asyncio
import contextlib
import itertools
from collections import Counter
from datetime import timedelta

import tenuto
from support.imports import Source

KINDS = {
    "done": "first",
    "sleep": "first last",
    "activity": "first halfway last",
    "retry": "first retried last",
    "signal": "first word last",
    "child": "first first word last last",
    "again": "first first word last",
}


async def test_workers_finish_here_what_they_began_at_the_source(server, world, local):
    steps, moved = Counter(), False

    @tenuto.activity(local=local)
    async def step(name: str) -> str:
        steps[tenuto.current_activity().idempotency_key] += 1
        return name

    @tenuto.activity
    async def toil() -> str:
        activity = tenuto.current_activity()
        if not moved:
            activity.report("halfway")
            await asyncio.Future()
        return activity.progress(str)

    @tenuto.activity(retry=tenuto.Retry(initial=timedelta(minutes=1)))
    async def flaky() -> str:
        if not moved:
            raise OSError
        return "retried" * (tenuto.current_activity().attempt == 2)

    class Journey:
        word = ""

        @tenuto.workflow
        async def run(self, kind: str, seen: list[str]) -> list[str]:
            seen = [*seen, await step("first")]
            match kind:
                case "done":
                    return seen
                case "sleep":
                    await asyncio.sleep(100)
                case "activity":
                    seen.append(await toil())
                case "retry":
                    seen.append(await flaky())
                case "signal":
                    await tenuto.wait_until(lambda: self.word)
                    seen.append(self.word)
                case "child":
                    id = f"{tenuto.current_run().workflow_id}/child"
                    seen = await Journey.run.options(id=id)("signal", seen)
                case "again":
                    await tenuto.continue_as_new(Journey.run, "signal", seen)
            return [*seen, await step("last")]

        @tenuto.signal
        def say(self, word: str) -> None:
            self.word = word

    definitions = Journey, step, toil, flaky
    kinds = {f"{kind}-{n}": kind for kind, n in itertools.product(KINDS, range(3))}
    async with Source(server) as source:
        client = tenuto.Client(source.node.channel, "default", source.env)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(client.leases.close)
            worker = await tenuto.Worker(client, "default", definitions).__aenter__()
            for id, kind in kinds.items():
                await client.start(Journey.run.options(id=id), kind, [])
            await world.advance(5)
            await world.stop(worker)
        await world.serve(*definitions)  # It waits here while the runs are held.
        moved = True
        report = await source.move()

    assert (report.open, report.closed, report.problems) == (21, 6, [])
    for id, kind in kinds.items():
        if "word" in KINDS[kind]:
            waiting = Journey.run.options(id=f"{id}/child" if kind == "child" else id)
            await world.client.handle(waiting).signal(Journey.say, "word")
        result = await world.finish(world.client.handle(Journey.run.options(id=id)).result())
        assert result == KINDS[kind].split(), id
    assert set(steps.values()) == {1}

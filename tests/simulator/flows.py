"""The workflows and activities that simulated workers run, besides those of `support.generated`."""

import asyncio
import contextlib
from datetime import timedelta

import tenuto
from support.generated import Generated, errand, work
from tenuto.env import MILLISECOND, SECOND


def process():
    return asyncio.get_running_loop()


@tenuto.activity(retry=tenuto.Retry(attempts=None, initial=timedelta(seconds=0.2)))
async def flaky(text: str) -> str:
    me, pick = tenuto.current_activity(), process().universe.pick
    me.report(text)
    await process().env.sleep(pick.choice([0, 0, 0, SECOND // 10, 3 * SECOND]))
    if pick.random() < 0.2:
        raise OSError("try again")
    return text


@tenuto.activity(retry=tenuto.Retry(attempts=1))
async def once() -> None:
    if process().is_alive:
        world, key = process().universe, tenuto.current_activity().idempotency_key
        world.expect(key not in world.ran_once, "An activity of one attempt ran twice.")
        world.ran_once.add(key)
    await process().env.sleep(SECOND)


@tenuto.activity(retry=tenuto.Retry(attempts=None))
async def ask() -> int:
    process().universe.tokens.append(tenuto.current_activity().token)
    raise tenuto.CompleteLater


@tenuto.activity
async def where() -> str | None:
    return tenuto.current_activity().resource


@tenuto.activity(local=True)
async def tread(below: list[int]) -> int:
    """Its result differs each time, so the next step shows which of them was made durable."""
    world, step = process().universe, (tenuto.current_activity().workflow_id, len(below))
    if process().is_alive:
        first = world.treads.setdefault(step, below)
        world.expect(first == below, f"Step {step} began after {first}, and again after {below}.")
    if pause := world.pick.choice([0, 0, 5, 15, 15, 15, 15, 15, 15, 50]):
        await process().env.sleep(pause * MILLISECOND)
    return world.pick.randrange(10**6)


class Stairs:
    @tenuto.workflow
    async def run(self, count: int) -> list[int]:
        results = []
        for _ in range(count):
            results.append(await tread(results))
            if not results[-1] % 5:
                await asyncio.sleep(0.01)
        return results

    @tenuto.signal
    def poke(self) -> None:
        pass


class Ledger:
    """It keeps what it is sent, in runs of a few entries each, until it is closed."""

    def __init__(self) -> None:
        self.entries, self.is_closed = [], False

    @tenuto.workflow
    async def run(self, old: list[str], every: int) -> list[str]:
        self.entries[:0] = old
        await tenuto.wait_until(lambda: self.is_closed or len(self.entries) >= len(old) + every)
        await tenuto.drain()
        if self.is_closed:
            return self.entries
        await tenuto.continue_as_new(Ledger.run, self.entries, every)

    @tenuto.signal
    async def add(self, entry: str, how: str) -> None:
        self.entries.append(entry)
        tenuto.set_search_attributes({"CustomIntField": len(self.entries)})
        if how != "plain":
            assert await flaky.options(local=how == "local")(entry) == entry

    @tenuto.update
    async def put(self, entry: str, how: str) -> int:
        place = len(self.entries)
        await self.add(entry, how)
        return place

    @put.validator
    def check(self, entry: str, how: str) -> None:
        if entry.endswith("!"):
            raise ValueError("refused")

    @tenuto.signal
    def close(self) -> None:
        self.is_closed = True

    @tenuto.query
    def read(self) -> list[str]:
        return self.entries


@tenuto.workflow
async def relay(ledger: str, entries: list[str]) -> None:
    for entry in entries:
        await tenuto.external(Ledger.run.options(id=ledger)).signal(Ledger.add, entry, "plain")


async def _job(seconds: float, rounds: int, again) -> None:
    try:
        await asyncio.sleep(seconds)
        await flaky("job")
    except asyncio.CancelledError:
        await asyncio.sleep(seconds)
        raise
    if rounds:
        await tenuto.continue_as_new(again, seconds, rounds - 1)


@tenuto.workflow
async def job(seconds: float, rounds: int) -> None:
    await _job(seconds, rounds, job)


@tenuto.workflow
async def typed_job(seconds: float, rounds: int) -> None:
    await _job(seconds, rounds, typed_job)


@tenuto.workflow
async def chores(size: int) -> int:
    """What is left: large payloads, at most once, completion from elsewhere, a session, a retry."""
    if tenuto.current_run().attempt == 1 and size % 2:
        await errand.options(timeout=timedelta(seconds=1))("late", 10**6)
    assert await flaky.options(local=size % 3 == 0)("x" * size) == "x" * size
    if size == 10:  # Enough at once to need pages.
        await asyncio.gather(*(flaky(str(n)) for n in range(40)))
    with contextlib.suppress(tenuto.ActivityError):
        await once()
    while True:
        with contextlib.suppress(tenuto.SessionError):
            async with tenuto.session():
                assert await where() == await where() is not None
                break
    return await ask.options(timeout=timedelta(seconds=20))()


@tenuto.workflow
async def family(places: list[str]) -> None:
    """Children one after another, and beside them one that waits to be cancelled."""
    name = tenuto.current_run().workflow_id
    with contextlib.suppress(tenuto.AlreadyStarted, tenuto.WorkflowError):
        await tenuto.start_child(errand.options(id=f"{name}/idle"), "idle", 10**6)
    for number, place in enumerate(places):
        with contextlib.suppress(tenuto.AlreadyStarted, tenuto.WorkflowError):
            await job.options(id=f"{name}/{number}", cluster_attribute=place)(0.3, number % 2)


@tenuto.workflow
async def bulky(text: str) -> str:
    for number in range(4):
        text = await flaky(f"{text}{number}")
        await asyncio.sleep(0.5)
    return text


EVERYTHING = [
    family,
    bulky,
    flaky,
    once,
    ask,
    where,
    Stairs,
    Ledger,
    relay,
    job,
    typed_job,
    chores,
    Generated,
    errand,
    work,
]

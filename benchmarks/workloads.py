"""The workflows that the benchmark runs on Tenuto."""

import asyncio

import tenuto


@tenuto.activity
async def echo(value: int) -> int:
    return value


STEP = {False: echo, True: echo.options(local=True)}


@tenuto.workflow
async def chain(n: int, local: bool) -> int:
    return sum([await STEP[local](i + 1) for i in range(n)])


@tenuto.workflow
async def fanout(n: int, local: bool) -> int:
    return sum(await asyncio.gather(*(STEP[local](i + 1) for i in range(n))))


@tenuto.workflow
async def sleep_until(time: float) -> None:
    await asyncio.sleep(time - tenuto.now().timestamp())


class Counter:
    def __init__(self) -> None:
        self.total = 0

    @tenuto.workflow
    async def run(self) -> None:
        await asyncio.Event().wait()

    @tenuto.signal
    def add(self) -> None:
        self.total += 1

    @tenuto.update
    def next(self) -> int:
        self.total += 1
        return self.total

    @tenuto.query
    def read(self) -> int:
        return self.total


@tenuto.workflow
async def family(n: int) -> int:
    return sum(await asyncio.gather(*(chain(1, True) for _ in range(n))))


@tenuto.workflow
async def naps(n: int) -> int:
    return len(await asyncio.gather(*(asyncio.sleep(0.001) for _ in range(n))))


@tenuto.workflow
async def relay(left: int, done: int) -> int:
    if left:
        await tenuto.continue_as_new(relay, left - 1, done + 1)
    return done


@tenuto.workflow
async def visit() -> int:
    async with tenuto.session(task_list="resources"):
        return await echo(1)


@tenuto.activity
async def reverse(text: str) -> str:
    return text[::-1]


@tenuto.workflow
async def mirror(text: str) -> str:
    return await reverse(text)

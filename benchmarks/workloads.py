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

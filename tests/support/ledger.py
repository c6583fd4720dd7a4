"""Workflows for the worker processes that tests start."""

import asyncio

import tenuto


@tenuto.activity
async def book(amount: int) -> int:
    await asyncio.sleep(0.02)
    return amount


class Ledger:
    def __init__(self):
        self.entries = asyncio.Queue()

    @tenuto.workflow
    async def run(self) -> list[int]:
        booked = []
        while amount := await self.entries.get():
            booked.append(await book.options(local=amount % 2 == 0)(amount))
            await asyncio.sleep(0.01)
        return booked

    @tenuto.signal
    def enter(self, amount: int) -> None:
        self.entries.put_nowait(amount)


class Counter:
    def __init__(self):
        self.values = {}

    @tenuto.workflow
    async def run(self) -> None:
        await asyncio.Event().wait()

    @tenuto.signal
    async def put(self, key: int, value: int) -> None:
        self.values[key] = value
        if value % 10 == 0:
            await book.options(local=value % 20 == 0)(value)

    @tenuto.query
    def get(self, key: int) -> int | None:
        return self.values.get(key)

"""A workflow whose result shows each signal that it got, for workers that tests kill."""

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

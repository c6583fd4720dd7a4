"""The workflows that the CLI's tests work on."""

import asyncio
from datetime import timedelta
from typing import Any

import tenuto


@tenuto.activity
async def stamp(paper: Any) -> Any:
    return paper


@tenuto.activity
async def jam() -> None:
    raise ConnectionError(f"printer jam {tenuto.current_activity().attempt}")


@tenuto.activity
async def sign_off() -> str:
    raise tenuto.CompleteLater


@tenuto.workflow
async def echo(first: Any = None, second: Any = None) -> Any:
    return await stamp(first if second is None else [first, second])


@tenuto.workflow
async def refuse(why: str) -> None:
    raise tenuto.Failure(why)


@tenuto.workflow
async def buggy(why: str) -> None:
    await stamp(1)
    raise KeyError(why)


@tenuto.workflow
async def printing() -> None:
    retry = tenuto.Retry(attempts=None, initial=timedelta(milliseconds=10), factor=1.5)
    await jam.options(retry=retry)()


@tenuto.workflow
async def approval() -> str:
    return await sign_off()


@tenuto.workflow
async def countdown(left: int) -> str:
    await stamp(left)
    return await tenuto.continue_as_new(countdown, left - 1) if left else "lift-off"


class Tray:
    def __init__(self):
        self.papers = []
        self.closed = asyncio.Event()

    @tenuto.workflow(name="tray")
    async def run(self) -> list[Any]:
        await self.closed.wait()
        return self.papers

    @tenuto.signal
    def put(self, paper: Any) -> None:
        self.papers.append(paper)

    @tenuto.signal
    def close(self) -> None:
        self.closed.set()

    @tenuto.query
    def current_state(self) -> list[Any]:
        return self.papers

    @tenuto.update
    def take(self, count: int) -> list[Any]:
        if count > len(self.papers):
            raise tenuto.Failure(f"There are only {len(self.papers)}.")
        taken, self.papers = self.papers[:count], self.papers[count:]
        return taken

    @take.validator
    def check(self, count: int) -> None:
        if count < 1:
            raise ValueError("Take at least one.")

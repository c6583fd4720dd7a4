"""Turns reads by key into one query for all that arrived during the last.

A read never joins a query that has been sent, so it sees all that was committed before it began.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Generic, TypeVar

from tenuto.env import resolve

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_KEYS = 256  # Of one query.


class Gatherer(Generic[K, V]):
    def __init__(self, read: Callable[[list[K]], Awaitable[Mapping[K, V]]]) -> None:
        self._read = read
        self._waiting: list[tuple[K, asyncio.Future[V | None]]] = []
        self._task: asyncio.Task[None] | None = None

    def get(self, key: K) -> "asyncio.Future[V | None]":
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        waiting = self._waiting
        try:
            while asked := waiting[:_KEYS]:
                found = await self._read([key for key, _ in asked])
                del waiting[: len(asked)]
                for key, answer in asked:
                    resolve(answer, found.get(key))
        except Exception as error:
            for _, answer in waiting:  # Also those behind it, which have waited as long.
                if not answer.done():
                    answer.set_exception(error)
        finally:
            for _, answer in waiting:
                answer.cancel()
            self._waiting, self._task = [], None

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

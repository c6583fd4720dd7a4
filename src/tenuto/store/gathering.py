"""Shares one call among all who ask while the last is in flight, as group commit does."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable

from tenuto.env import resolve

_AT_ONCE = 256


class Gathering[K, R]:
    def __init__(self, call: Callable[[list[K]], Awaitable[R]]) -> None:
        self._call = call
        self._waiting: list[tuple[K, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None

    async def ask(self, key: K) -> R:
        """The result of a call that had this key among its own, and so began after now."""
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        if self._task is None or self._task.done():
            # MongoDB's driver keeps a caller's deadline in the context.
            self._task = asyncio.create_task(self._drain(), context=contextvars.Context())
        result: R = await answer
        return result

    async def _drain(self) -> None:
        while self._waiting:
            asked, self._waiting = self._waiting[:_AT_ONCE], self._waiting[_AT_ONCE:]
            try:
                result = await self._call([key for key, _ in asked])
            except Exception as error:  # Those behind fail too, so that their waits do not add up.
                failed, self._waiting = asked + self._waiting, []
                for _, answer in failed:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for _, answer in asked:
                    resolve(answer, result)

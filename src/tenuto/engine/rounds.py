"""Work that many may ask for, and that is done one round at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from tenuto.env import resolve
from tenuto.store.protocol import StoreError

log = logging.getLogger(__name__)


class Rounds:
    def __init__(
        self,
        work: Callable[[], Awaitable[None]],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._work = work
        self._spawn = spawn
        self._waiting: list[asyncio.Future[str | None]] | None = None  # For the next round.
        self._is_running = False

    def soon(self) -> list[asyncio.Future[str | None]]:
        if self._waiting is None:
            self._waiting = []
        if not self._is_running:
            self._is_running = True
            self._spawn(self._run())
        return self._waiting

    async def next(self) -> None:
        """Wait for a round that begins after now. Raises `StoreError` if that fails."""
        self.soon().append(failure := asyncio.get_running_loop().create_future())
        if (why := await failure) is not None:
            raise StoreError(why)

    async def _run(self) -> None:
        while (waiting := self._waiting) is not None:
            self._waiting, why = None, None
            try:
                await self._work()
            except Exception as error:
                why = str(error)
                if not isinstance(error, StoreError):
                    log.exception("A task of the node failed")
            for future in waiting:
                resolve(future, why)
        self._is_running = False

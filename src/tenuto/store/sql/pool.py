"""Connections to one server. They open on demand, every call ends, and no error has a password.

The drivers' own pools spend a round trip or a task on each release, and wait for a silent server.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tenuto.store.protocol import SearchTimedOut, StoreError
from tenuto.store.sql.driver import Conflict, Connection, Driver, Refused, Use
from tenuto.store.turns import Turns

PATIENCE = 7.0  # Seconds. A claim may have to wait out an idle transaction first.
SIZES = {Use.COMMIT: 3, Use.CONTROL: 2, Use.READ: 4, Use.SEARCH: 4, Use.SCHEMA: 1}

_UNREACHABLE = "Check that the server is running, and the URL's host and port."


class Pool:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._slots = {use: asyncio.Semaphore(size) for use, size in SIZES.items()}
        self._reads = Turns(SIZES[Use.READ])
        self._idle: dict[Use, list[Connection]] = {use: [] for use in Use}
        self._closed = False

    async def fetch(self, use: Use, query: str, *values: Any) -> Sequence[Any]:
        return await self.run(use, lambda db: db.fetch(query, *values))

    async def change(self, use: Use, statement: str, *values: Any) -> int:
        return await self.run(use, lambda db: db.change(statement, *values))

    async def run[T](
        self, use: Use, work: Callable[[Connection], Awaitable[T]], extra_seconds: float = 0
    ) -> T:
        """`work` is repeated only after a `Conflict`, which is known to have left nothing."""
        if use is not Use.READ:
            return await self._run(use, work, PATIENCE + extra_seconds)
        async with self._reads:  # Thousands may be waiting, which is not the server's fault.
            return await self._run(use, work, PATIENCE + extra_seconds)

    async def _run[T](
        self, use: Use, work: Callable[[Connection], Awaitable[T]], seconds: float
    ) -> T:
        try:
            async with asyncio.timeout(seconds), self._slots[use]:
                while True:
                    try:
                        return await self._attempt(use, work)
                    except Conflict:
                        continue
        except StoreError, SearchTimedOut:
            raise
        except Exception as error:
            self._drop_idle()  # They may lead to a server that is gone, each costing a wait.
            raise StoreError(self._explain(error, seconds)) from None

    async def _attempt[T](self, use: Use, work: Callable[[Connection], Awaitable[T]]) -> T:
        idle, is_sound = self._idle[use], False
        while idle and not idle[-1].is_open():
            idle.pop().close()
        db = idle.pop() if idle else await self.driver.connect(use)
        try:
            result = await work(db)
            is_sound = True
            return result
        except Refused, Conflict, SearchTimedOut:
            is_sound = True
            raise
        finally:
            if is_sound and use is not Use.SCHEMA and not self._closed:
                idle.append(db)
            else:
                db.close()

    def _explain(self, error: Exception, seconds: float) -> str:
        driver = self.driver
        where = f"{driver.product} at {driver.url!r}"
        if isinstance(error, TimeoutError):
            return (
                f"{where} did not answer within {seconds:.0f} s. Check the network, the server's "
                "load, and whether another program holds a lock."
            )
        remedy = driver.remedy(error) or (_UNREACHABLE if isinstance(error, OSError) else "")
        cause = " ".join(driver.url.scrub(error).split()).rstrip(".")
        return f"{where} failed: {cause}. {remedy}".rstrip()

    def _drop_idle(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()

    async def close(self) -> None:
        self._closed = True
        self._drop_idle()
        await asyncio.sleep(0)  # The event loop closes the sockets in its next turn.

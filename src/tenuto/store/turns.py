"""Lets calls queue for as long as the database is answering."""

import asyncio

from tenuto.store.protocol import StoreError


class Turns:
    """Bounds the calls in flight. If one fails so do those behind, or their waits would add up."""

    def __init__(self, count: int) -> None:
        self._slots = asyncio.Semaphore(count)
        self._failure: StoreError | None = None

    async def __aenter__(self) -> None:
        before = self._failure
        await self._slots.acquire()
        if self._failure is not before:
            self._slots.release()
            raise StoreError(str(self._failure))

    async def __aexit__(self, _kind: object, error: object, _trace: object) -> None:
        if isinstance(error, StoreError):
            self._failure = error
        self._slots.release()

"""A real store with a switch in front of its commits."""

import asyncio

from tenuto.store.protocol import Outcome, StoreError


class FaultyStore:
    def __init__(self, store):
        self._store = store
        self.gate = asyncio.Event()
        self.gate.set()
        self.failures = []  # "before" or "after" the write, for the next commits.
        self.refused = object()  # A workflow id whose batches are refused.
        self.commits = []
        self.dump = store.dump

    def __getattr__(self, name):
        method = getattr(self._store, name)
        if not callable(method):
            return method

        async def remote(*args):
            result = await method(*args)
            await asyncio.sleep(0)  # As with a database across a network, answers can be stale.
            return result

        return remote

    async def commit(self, batches):
        await self.gate.wait()
        failure = self.failures.pop(0) if self.failures else None
        if failure == "before":
            raise StoreError("the disk is full")
        taken = [b for b in batches if not any(self.refused in write for write in b.writes)]
        outcomes = dict(zip(map(id, taken), await self._store.commit(taken), strict=True))
        self.commits.append([write for batch in taken for write in batch.writes])
        await asyncio.sleep(0)
        if failure == "after":
            raise StoreError("the connection was lost")
        return [outcomes.get(id(batch), Outcome.REFUSED) for batch in batches]

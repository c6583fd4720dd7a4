"""One server's way to the store, as across a network: slow, failing, and in doubt.

A request that has left is carried out even if its sender dies, or has been told that it failed.
"""

import asyncio

from simulator.machines import finish
from tenuto.env import MILLISECOND, SECOND
from tenuto.store.protocol import Outcome, StoreError


class Disk:
    def __init__(self, world, process, server):
        self._store, self.is_shared = server.site.store, server.site.is_shared
        self.backend, self.shards = self._store.backend, self._store.shards
        self._world, self._process, self._server = world, process, server

    def __getattr__(self, name):
        async def call(*args, **options):
            if self._world.strikes("failed store call"):
                raise StoreError("the store did not answer")
            return await self._send(lambda: finish(getattr(self._store, name)(*args, **options)))

        return call

    async def dump(self, kind):
        pages = self._store.dump(kind)
        while page := await self._send(lambda: finish(anext(pages, None))):
            yield page

    async def commit(self, batches):
        world = self._world

        def carry_out():
            outcomes = finish(self._store.commit(batches))
            world.note("commit", len(batches), sum(len(batch.writes) for batch in batches))
            taken = zip(batches, outcomes, strict=True)
            world.auditor.committed([b for b, outcome in taken if outcome is Outcome.COMMITTED])
            return outcomes

        if world.strikes("commit lands after failing"):
            world.later(world.span(1, 3 * SECOND), carry_out)
        elif world.strikes("commit in doubt"):
            await self._send(carry_out)
        elif not world.strikes("failed commit"):
            stall = world.span(MILLISECOND, 15 * SECOND) if world.strikes("stalled commit") else 0
            return await self._send(carry_out, stall)
        raise StoreError("the connection was lost")

    async def _send(self, carry_out, stall=0):
        world, answer = self._world, asyncio.get_running_loop().create_future()
        if not self._process.is_alive:
            raise asyncio.CancelledError
        if world.time < self._server.cut_from_store:
            await self._process.env.sleep(world.span(MILLISECOND, 8 * SECOND))
            raise StoreError("the store is out of reach")
        if not (world.latency or stall):
            return carry_out()

        def arrive():
            result = carry_out()
            world.later(
                world.pick.randint(0, world.latency),
                lambda: answer.done() or answer.set_result(result),
            )

        world.later(stall + world.pick.randint(0, world.latency), arrive)
        return await answer

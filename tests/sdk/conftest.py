import contextlib

import pytest

import tenuto
from support.clock import Unfinished, settle


class World:
    """A client and its workers on the engine of the `server` fixture."""

    def __init__(self, server, stack, cached_runs):
        self.server = server
        self.client = tenuto.Client(server.node.channel, "default", server.env)
        self.advance = server.clock.advance
        self._stack = stack
        self._cached_runs = cached_runs
        stack.push_async_callback(self.client.leases.close)

    def worker(self, *definitions, task_list="default", **options):
        options.setdefault("cached_runs", self._cached_runs)
        return tenuto.Worker(self.client, task_list, definitions, **options)

    async def serve(self, *definitions, **options):
        worker = await self.worker(*definitions, **options).__aenter__()
        self._stack.push_async_callback(self.stop, worker)
        return worker

    async def stop(self, worker):
        await self.finish(worker.__aexit__(None, None, None))

    async def start(self, workflow, *args, **kwargs):
        handle = await self.client.start(workflow.options(id="w"), *args, **kwargs)
        await settle()
        return handle

    async def finish(self, work, within=600):
        try:
            return await self.server.clock.finish(work, within)
        except Unfinished:
            raise AssertionError(f"It did not finish: {await self.server.story()}") from None

    async def run(self, workflow, *args, **kwargs):
        return await self.finish((await self.start(workflow, *args, **kwargs)).result())


@pytest.fixture
async def world(server):
    """With the starved server comes a worker that caches nothing, and so replays every time."""
    starved = server.engine.commits.cache._capacity == 0
    async with contextlib.AsyncExitStack() as stack:
        yield World(server, stack, 0 if starved else 100)


@pytest.fixture(params=[False, True], ids=["task", "local"])
def local(request):
    return request.param

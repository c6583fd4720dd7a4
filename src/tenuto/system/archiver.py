"""The archival workflows. Each empties its part of one domain's queue, whenever it is signalled."""

import asyncio
from datetime import timedelta

from tenuto.env import SECOND
from tenuto.sdk import inside
from tenuto.sdk.activities import activity
from tenuto.sdk.client import Client
from tenuto.sdk.failures import ActivityError
from tenuto.sdk.handlers import signal
from tenuto.sdk.retry import Retry
from tenuto.sdk.workflows import workflow
from tenuto.system.archive_requests import PARTS, TASK_LIST
from tenuto.system.host import System
from tenuto.system.uploads import Uploads
from tenuto.wire.errors import DeadlineExceeded, Unavailable

_IDLE = timedelta(hours=1)
# It gives up now and then, so that the workflow can continue as new during a long outage.
_RETRY = Retry(attempts=20, maximum=timedelta(seconds=30))


class Archiver:
    def __init__(self, system: System) -> None:
        self._env = system.engine.env
        self._shards = system.engine.store.shards
        self._uploads = Uploads(system.engine)

    @activity(name="archive", retry=_RETRY)
    async def archive(self, domain_id: str, part: int) -> bool:
        """Says whether there is more."""
        try:
            return await self._uploads.work(domain_id, range(part, self._shards, PARTS))
        except Unavailable, DeadlineExceeded:  # A shard is moving, or its commit has been logged.
            await self._env.sleep(SECOND)
            return True


class Archival:
    is_asked = False

    @workflow(name="archivalWorkflow")
    async def run(self, domain_id: str, part: int) -> None:
        """It ends with a last look, after an hour without a signal."""
        is_idle = False
        while not inside.should_continue_as_new():
            self.is_asked = False
            try:
                has_more = await Archiver.archive(domain_id, part)
            except ActivityError:
                has_more = True
            if is_idle and not (has_more or self.is_asked):
                return
            is_idle = not (has_more or await self._is_asked_soon())
        await inside.continue_as_new(Archival.run, domain_id, part)

    async def _is_asked_soon(self) -> bool:
        if not self.is_asked:
            try:
                async with asyncio.timeout(_IDLE.total_seconds()):
                    await inside.wait_until(lambda: self.is_asked)
            except TimeoutError:
                return False
        return True

    @signal(name="cadence-archival-signal")
    def ask(self) -> None:
        self.is_asked = True


async def request(client: Client, domain_id: str, part: int) -> None:
    id = f"cadence-archival-{domain_id}-{part}"
    flow = Archival.run.options(id=id, task_list=TASK_LIST, reuse="if_closed")
    await client.start(flow.with_signal(Archival.ask), domain_id, part)


def definitions(system: System) -> list[object]:
    return [Archival, Archiver(system)]

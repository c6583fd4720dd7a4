"""Takes tasks from one task list, as far as there is room for them, and runs each."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from tenuto.env import MINUTE, SECOND, start_now
from tenuto.sdk.client import Client
from tenuto.wire import methods
from tenuto.wire.errors import ApiError
from tenuto.wire.messages import Poll, StopPolling
from tenuto.wire.methods import Method

log = logging.getLogger(__name__)

_POLLS = 4  # While the reply to one is on its way, the others keep tasks out of the backlog.
_POLL_TIMEOUT = MINUTE
_RETRY_PAUSE = SECOND // 4


class Slots:
    """Room for tasks of one kind. A poll reserves some before it asks for that many."""

    def __init__(self, count: int, polls: int = _POLLS) -> None:
        self.free = count
        self.polls = polls
        self.share = min(-(-count // polls), 1000) if polls > 1 else 1
        self.freed = asyncio.Event()

    def release(self, count: int) -> None:
        self.free += count
        self.freed.set()


class Poller:
    def __init__(
        self,
        client: Client,
        method: Method[Poll, list[Any]],
        poll: Poll,
        slots: Slots,
        work: Callable[[Any, list[bytes]], Coroutine[Any, Any, None]],
    ) -> None:
        self.working: dict[asyncio.Task[None], None] = {}
        self.unfinished: list[bytes] = []
        self.task_list, self.room = poll.task_list, slots.free
        self.kind = "decision" if method is methods.POLL_DECISIONS else "activity"
        self._client = client
        self._method = method
        self._request = poll
        self._slots = slots
        self._work = work
        self._stopping = False
        self.is_troubled = False
        self.polls = [asyncio.create_task(self._poll(not n)) for n in range(slots.polls)]

    def stop(self) -> asyncio.Task[None]:
        """A cancelled poll could lose tasks that are on their way, so the server ends them."""
        self._stopping = True
        self._slots.freed.set()
        return asyncio.create_task(self._goodbye())

    async def _goodbye(self) -> None:
        poll = self._request
        with contextlib.suppress(ApiError):
            request = StopPolling(poll.domain, poll.task_list, poll.worker)
            await self._client.call(methods.STOP_POLLING, request, patience=0)

    def _done(self, running: asyncio.Task[None]) -> None:
        del self.working[running]
        self._slots.release(1)

    async def _poll(self, is_first: bool) -> None:
        leases, slots = self._client.leases, self._slots
        while not self._stopping:
            if slots.free <= 0:
                slots.freed.clear()
                await slots.freed.wait()
                continue
            limit = min(slots.free, slots.share)
            slots.free -= limit
            tasks = await self._ask(replace(self._request, limit=limit, is_first=is_first))
            is_first = is_first and self.is_troubled
            if tasks and leases.may_have_lapsed():
                tasks = await leases.still_held(tasks)
            slots.release(limit - len(tasks))
            for task in tasks:
                leases.held[task.token] = None
            for task in tasks:
                running = start_now(self._work(task, self.unfinished))
                self.working[running] = None
                running.add_done_callback(self._done)

    async def _ask(self, request: Poll) -> list[Any]:
        try:
            tasks = await self._client.channel.call(self._method, request, _POLL_TIMEOUT)
        except ApiError as error:
            if not self._stopping:
                if not self.is_troubled:
                    log.warning(
                        "Cannot poll %r, and will keep trying: %s", request.task_list, error
                    )
                self.is_troubled = True
                await self._client.env.sleep(_RETRY_PAUSE)
            return []
        self.is_troubled = False
        return tasks

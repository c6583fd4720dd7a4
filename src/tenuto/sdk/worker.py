"""Polls a task list, and runs its workflows and activities."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Coroutine, Iterable
from datetime import timedelta
from typing import Any, Self

from tenuto.env import MINUTE, SECOND, resolve, start_now
from tenuto.sdk import wait_for
from tenuto.sdk.client import Client
from tenuto.sdk.decider import Decider
from tenuto.sdk.performer import Performer
from tenuto.sdk.registry import Registry
from tenuto.sdk.retry import micros
from tenuto.wire import limits, methods
from tenuto.wire.errors import ApiError
from tenuto.wire.messages import Poll, StopPolling
from tenuto.wire.methods import Method

log = logging.getLogger(__name__)

_POLLS = 4  # While the reply to one is on its way, the others keep tasks out of the backlog.
_POLL_TIMEOUT = MINUTE
_RETRY_PAUSE = SECOND // 4
_GOODBYE = 2 * SECOND  # For a server that may be out of reach.


def _end(ended: "asyncio.Future[None]", _: object) -> None:
    resolve(ended, None)


class _Slots:
    """Room for tasks of one kind. A poll reserves some before it asks for that many."""

    def __init__(self, count: int) -> None:
        self.free = count
        self.share = min(-(-count // _POLLS), 1000)
        self.freed = asyncio.Event()

    def release(self, count: int) -> None:
        self.free += count
        self.freed.set()


class Worker:
    """Works for the length of an `async with` block.

    `definitions` are workflows, activities, workflow classes, and objects whose methods are
    activities. On leaving, the worker gives running tasks `grace` to finish and hands back the
    rest, except that it waits for threads. `activities_per_second` limits the whole task list,
    over all of its workers.
    """

    def __init__(
        self,
        client: Client,
        task_list: str,
        definitions: Iterable[object],
        *,
        max_activities: int = 256,
        max_decisions: int = 512,
        cached_runs: int = 10_000,
        activities_per_second: float | None = None,
        grace: timedelta = timedelta(seconds=10),
    ) -> None:
        if not isinstance(task_list, str) or not 0 < len(task_list.encode()) <= limits.NAME_BYTES:
            raise ValueError(f"A task list's name has 1 to {limits.NAME_BYTES} bytes.")
        if (
            min(max_activities, max_decisions) < 1
            or min(cached_runs, activities_per_second or 0) < 0
        ):
            raise ValueError("A worker needs room for a task, and no limit may be negative.")
        self.task_list = task_list
        self.registry = Registry(definitions)
        if not (self.registry.workflows or self.registry.activities):
            raise ValueError("A worker needs at least one workflow or activity.")
        self._client = client
        self._name = f"{client.identity}:{client.env.new_id()}"
        self._rate = activities_per_second
        self._grace = micros(grace)
        self._decision_slots, self._activity_slots = _Slots(max_decisions), _Slots(max_activities)
        self._decider = Decider(client, self.registry, self._name, cached_runs, max_activities)
        self._pollers: set[asyncio.Task[None]] = set()
        self._working: set[asyncio.Task[None]] = set()
        self._unfinished: list[bytes] = []
        self._troubled = False

    async def __aenter__(self) -> Self:
        if self._pollers:
            raise RuntimeError("A worker runs once. Make another.")
        wait_for.install()
        self._client.leases.start()
        polls: list[Callable[[], Coroutine[Any, Any, None]]] = []
        if self.registry.workflows:
            slots, work = self._decision_slots, self._decider.work
            polls.append(functools.partial(self._poll, methods.POLL_DECISIONS, slots, work, None))
        if self.registry.activities:
            slots, run = self._activity_slots, Performer(self._client, self.registry).work
            method = methods.POLL_ACTIVITIES
            polls.append(functools.partial(self._poll, method, slots, run, self._rate))
        self._pollers = {asyncio.create_task(poll()) for poll in polls for _ in range(_POLLS)}
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._decider.stopping = True
        self._decision_slots.freed.set()
        self._activity_slots.freed.set()
        try:
            # A cancelled poll could lose tasks that are on their way, so the server ends them.
            await self._finish({*self._pollers, asyncio.create_task(self._goodbye())}, _GOODBYE)
            await self._finish(self._working, self._grace)
            if self._unfinished:
                handing = asyncio.create_task(self._client.leases.hand_back(self._unfinished))
                await self._finish({handing}, _GOODBYE)
        finally:
            for task in self._pollers | self._working:
                task.cancel()
            self._decider.close()

    async def _goodbye(self) -> None:
        request = StopPolling(self._client.domain, self.task_list, self._name)
        with contextlib.suppress(ApiError):
            await self._client.call(methods.STOP_POLLING, request, patience=0)

    async def _finish(self, tasks: set[asyncio.Task[None]], patience: int) -> None:
        """Wait for tasks, and cancel those that take too long. One with a thread sits that out."""
        everything = asyncio.gather(*tasks, return_exceptions=True)
        while not everything.done():
            ended = asyncio.get_running_loop().create_future()
            everything.add_done_callback(functools.partial(_end, ended))
            await self._client.env.wait(ended, patience)
            for task in tasks:
                task.cancel()
            patience = _GOODBYE

    async def _poll(
        self,
        method: Method[Poll, list[Any]],
        slots: _Slots,
        work: Callable[[Any, list[bytes]], Coroutine[Any, Any, None]],
        rate: float | None,
    ) -> None:
        client = self._client

        def done(running: asyncio.Task[None]) -> None:
            self._working.discard(running)
            slots.release(1)

        while not self._decider.stopping:
            if not slots.free:
                slots.freed.clear()
                await slots.freed.wait()
                continue
            limit = min(slots.free, slots.share)
            slots.free -= limit
            request = Poll(client.domain, self.task_list, client.identity, self._name, limit, rate)
            tasks = await self._ask(method, request)
            slots.release(limit - len(tasks))
            for task in tasks:
                client.leases.held[task.token] = None
            for task in tasks:
                running = start_now(work(task, self._unfinished))
                self._working.add(running)
                running.add_done_callback(done)

    async def _ask(self, method: Method[Poll, list[Any]], request: Poll) -> list[Any]:
        try:
            tasks = await self._client.channel.call(method, request, _POLL_TIMEOUT)
        except ApiError as error:
            if not self._decider.stopping:
                if not self._troubled:
                    log.warning("Cannot poll %r, and will keep trying: %s", self.task_list, error)
                self._troubled = True
                await self._client.env.sleep(_RETRY_PAUSE)
            return []
        self._troubled = False
        return tasks

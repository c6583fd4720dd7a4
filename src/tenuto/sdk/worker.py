"""Polls a task list, and runs its workflows and activities."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Self

from tenuto.env import SECOND, resolve
from tenuto.sdk import guards
from tenuto.sdk.client import Client
from tenuto.sdk.decider import Decider
from tenuto.sdk.execution import Rules
from tenuto.sdk.interceptors import Interceptor
from tenuto.sdk.performer import Performer
from tenuto.sdk.polling import Poller, Slots
from tenuto.sdk.registry import Registry
from tenuto.sdk.resources import Resource
from tenuto.sdk.retry import micros
from tenuto.sdk.sessions import creation_list
from tenuto.sdk.watchdog import Watchdog
from tenuto.wire import limits, methods
from tenuto.wire.messages import Poll

_GOODBYE = 2 * SECOND  # For a server that may be out of reach.


def _end(ended: asyncio.Future[None], _: object) -> None:
    resolve(ended, None)


class Worker:
    """Works for the length of an `async with` block.

    `definitions` are workflows, activities, workflow classes, and objects whose methods are
    activities. `resources` are what sessions on this task list can hold, each with the number of
    sessions that it takes at once. On leaving, the worker gives running tasks `grace` to finish
    and hands back the rest, except that it waits for threads. `activities_per_second` limits the
    whole task list, over all of its workers.
    """

    def __init__(
        self,
        client: Client,
        task_list: str,
        definitions: Iterable[object],
        *,
        resources: Mapping[str, int] | None = None,
        interceptors: Sequence[Interceptor] = (),
        max_activities: int = 256,
        max_decisions: int = 512,
        cached_runs: int = 10_000,
        activities_per_second: float | None = None,
        max_step: timedelta = timedelta(seconds=10),
        grace: timedelta = timedelta(seconds=10),
    ) -> None:
        if not isinstance(task_list, str) or not 0 < len(task_list.encode()) <= limits.NAME_BYTES:
            raise ValueError(f"A task list's name has 1 to {limits.NAME_BYTES} bytes.")
        if (
            min(max_activities, max_decisions, micros(max_step)) < 1
            or min(cached_runs, activities_per_second or 0) < 0
        ):
            raise ValueError("A worker needs room for a task, and no limit may be negative.")
        self.task_list = task_list
        self.registry = Registry(definitions)
        if not (self.registry.workflows or self.registry.activities):
            raise ValueError("A worker needs at least one workflow or activity.")
        self._client = client
        self._name = f"{client.identity}:{client.env.new_id()}"
        self._resources = [Resource(client, *each) for each in (resources or {}).items()]
        self._meter = None
        if client.metrics:
            where, now = (client.domain, task_list), client.env.clock.now
            self._meter = client.metrics.meter(where, self.registry.workflows, now)
            interceptors = (*interceptors, self._meter.intercept)
        self.rules = Rules((*client.interceptors, *interceptors), client.codec.is_secret)
        self._rate = activities_per_second
        self._max_activities, self._max_decisions = max_activities, max_decisions
        self._max_step = max_step
        self._grace = micros(grace)
        self._decider = Decider(
            client, self.registry, self.rules, self._name, cached_runs, max_activities, self._meter
        )
        self._openers: list[Poller] = []  # Of sessions.
        self._pollers: list[Poller] = []
        self._owned = contextlib.ExitStack()

    async def __aenter__(self) -> Self:
        if self._pollers:
            raise RuntimeError("A worker runs once. Make another.")
        with contextlib.ExitStack() as stack:
            for resource in self._resources:
                stack.enter_context(resource.claim())
            if self.registry.workflows:
                guards.install()
                stack.callback(Watchdog(self._max_step).stop)
            self._owned = stack.pop_all()
        self._client.leases.start()
        self._client.observer.worker_started()
        self._start_polling()
        if self._meter:
            self._owned.enter_context(self._meter.working(self._pollers, self._decider.cached_runs))
        return self

    def _start_polling(self) -> None:
        client, activities = self._client, self.registry.activities
        interceptors, take = self.rules.interceptors, methods.POLL_ACTIVITIES

        def poll(task_list: str, worker: str = "", rate: float | None = None) -> Poll:
            return Poll(client.domain, task_list, client.identity, self._name + worker, 1, rate)

        if self.registry.workflows:
            request, slots = poll(self.task_list), Slots(self._max_decisions)
            self._pollers.append(
                Poller(client, methods.POLL_DECISIONS, request, slots, self._decider.work)
            )
        if activities:
            request, slots = poll(self.task_list, rate=self._rate), Slots(self._max_activities)
            work = Performer(client, activities, interceptors).work
            self._pollers.append(Poller(client, take, request, slots, work))
        for number, resource in enumerate(self._resources):
            request = poll(creation_list(self.task_list), f"/{number}")
            work = Performer(client, resource.openings, ()).work
            self._openers.append(Poller(client, take, request, resource.slots, work))
            request, slots = (
                poll(resource.task_list),
                Slots(self._max_activities + resource.capacity),
            )
            work = Performer(client, activities | resource.activities, interceptors, resource).work
            self._pollers.append(Poller(client, take, request, slots, work))

    async def __aexit__(self, *exception: object) -> None:
        self._owned.enter_context(self._client.observer.worker_stopping())
        try:
            if self._resources:  # Open sessions need the rest of the worker to finish.
                await self._stop_polling(self._openers)
                ending = [asyncio.create_task(resource.close()) for resource in self._resources]
                await self._finish(ending, self._grace)
            self._decider.stopping = True
            await self._stop_polling(self._pollers)
            everyone = self._openers + self._pollers
            await self._finish(
                [task for poller in everyone for task in poller.working], self._grace
            )
            if tokens := [token for poller in everyone for token in poller.unfinished]:
                await self._finish(
                    [asyncio.create_task(self._client.leases.hand_back(tokens))], _GOODBYE
                )
        finally:
            for poller in self._openers + self._pollers:
                for task in (*poller.polls, *poller.working):
                    task.cancel()
            self._decider.close()
            self._owned.close()

    async def _stop_polling(self, pollers: list[Poller]) -> None:
        await self._finish(
            [task for each in pollers for task in (each.stop(), *each.polls)], _GOODBYE
        )

    async def _finish(self, tasks: list[asyncio.Task[None]], patience: int) -> None:
        """Wait for tasks, and cancel those that take too long. One with a thread sits that out."""
        everything = asyncio.gather(*tasks, return_exceptions=True)
        while not everything.done():
            ended = asyncio.get_running_loop().create_future()
            everything.add_done_callback(functools.partial(_end, ended))
            try:
                if patience:
                    await self._client.env.wait(ended, patience)
            finally:
                for task in tasks:
                    task.cancel()
            patience = _GOODBYE

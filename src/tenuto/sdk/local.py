"""The local activities of one run, while its worker holds the decision."""

import asyncio
from collections import deque
from typing import Any

from tenuto.env import Env, resolve, start_now
from tenuto.sdk import failures, running
from tenuto.sdk.activities import Activity
from tenuto.sdk.commands import Call, Outcome
from tenuto.sdk.execution import Execution
from tenuto.sdk.registry import Registry
from tenuto.sdk.retry import micros
from tenuto.wire import limits, pb

_CHECKPOINT_BYTES = 4 * limits.MIB  # More results than this wait for the next checkpoint.

Known = dict[tuple[str, str, bytes], Outcome]
"""Outcomes by the call's number, its activity and its input."""


class LocalActivities:
    def __init__(
        self,
        env: Env,
        registry: Registry,
        threads: asyncio.Semaphore,
        at_once: int,
        workflow_id: str,
        known: Known,
    ) -> None:
        self.known = known
        """What has run but may not be in history. A replay takes these instead of running them."""

        self.progress: asyncio.Future[None] | None = None
        self._env = env
        self._registry = registry
        self._threads = threads
        self._at_once = at_once
        self._workflow_id = workflow_id
        self._running: dict[Call, asyncio.Task[None]] = {}
        self._finished: deque[tuple[Call, Outcome]] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._running or self._finished)

    @property
    def has_finished(self) -> bool:
        return bool(self._finished)

    def start(self, execution: Execution) -> None:
        """Start what the code is waiting for. All that led to it must be durable by now."""
        while execution.unstarted and len(self._running) < self._at_once:
            call = execution.unstarted.popleft()
            if call.id not in execution.local_calls:
                continue
            if self.known and (outcome := self.known.get(_key(call))):
                self._finished.append((call, outcome))
            elif not (task := start_now(self._run(call))).done():
                self._running[call] = task

    def record(self, execution: Execution) -> None:
        """Give the code the outcomes that are in, and stop what it no longer waits for."""
        size = 0
        while self._finished and size < _CHECKPOINT_BYTES:
            call, outcome = self._finished.popleft()
            size += len(outcome[1]) + 200
            execution.record_local(call, outcome)
        while execution.cancelled:
            if task := self._running.pop(execution.cancelled.pop(), None):
                task.cancel()

    def checkpointed(self) -> None:
        self.known = {_key(call): outcome for call, outcome in self._finished}

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()
        self._running.clear()
        self._finished.clear()

    async def _run(self, call: Call) -> None:
        retry, tries, wait = call.activity.settings.retry, 1, 0.0
        while isinstance(result := await self._attempt(call), pb.Failure):
            if result.reason == failures.FINAL or tries == retry.attempts:
                break
            wait = min(wait * retry.factor or micros(retry.initial), micros(retry.maximum))
            await self._env.sleep(int(wait))
            tries += 1
        outcome = (True, result) if isinstance(result, bytes) else (False, result.details)
        self._running.pop(call, None)
        self._finished.append((call, outcome))
        self.known[_key(call)] = outcome
        if self.progress is not None:
            resolve(self.progress, None)

    async def _attempt(self, call: Call) -> bytes | pb.Failure:
        activity = call.activity
        if activity.owner is not None:  # The worker has the instance.
            activity = self._registry.activities.get(activity.name, activity)
        if activity.is_async:
            return await self._timed(activity, call)
        async with self._threads:
            return await self._timed(activity, call)

    async def _timed(self, activity: Activity[..., Any], call: Call) -> bytes | pb.Failure:
        work = running.attempt(activity, call.data, self._env.threads, self._workflow_id)
        timeout = call.activity.settings.timeout
        if timeout is None:
            return await work
        task = asyncio.create_task(work)
        alarm = self._env.clock.call_later(micros(timeout), task.cancel)
        try:
            return await task
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            return failures.to_wire(TimeoutError("it did not finish in time"), final=False)
        finally:
            alarm.cancel()


def _key(call: Call) -> tuple[str, str, bytes]:
    return call.id, call.activity.name, call.data

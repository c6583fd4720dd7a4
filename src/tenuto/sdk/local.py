"""The local activities of one run, while its worker holds the decision."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any

from tenuto.env import Env, resolve, start_now
from tenuto.sdk import failures, payloads, running
from tenuto.sdk.activities import Activity
from tenuto.sdk.commands import Call, Outcome
from tenuto.sdk.context import CompleteLater, CurrentActivity
from tenuto.sdk.execution import Execution
from tenuto.sdk.interceptors import Interceptor
from tenuto.sdk.registry import Registry
from tenuto.sdk.retry import micros
from tenuto.wire import limits

_CHECKPOINT_BYTES = 4 * limits.MIB  # More results than this wait for the next checkpoint.

_Key = tuple[str, str, bytes]

Known = dict[_Key, Outcome]
"""Outcomes by the call's number, its activity and its input."""


class LocalActivities:
    def __init__(
        self,
        env: Env,
        registry: Registry,
        threads: asyncio.Semaphore,
        at_once: int,
        known: Known,
    ) -> None:
        self.known = known
        """What has run but may not be in history. A replay takes these instead of running them."""

        self.progress: asyncio.Future[None] | None = None
        self._env = env
        self._registry = registry
        self._threads = threads
        self._at_once = at_once
        self._running: dict[Call, asyncio.Task[None]] = {}
        self._finished: deque[tuple[Call, Outcome]] = deque()
        self._recorded: list[_Key] = []

    @property
    def busy(self) -> bool:
        return bool(self._running or self._finished)

    @property
    def has_finished(self) -> bool:
        return bool(self._finished)

    @property
    def has_failed(self) -> bool:
        return not all(ok for _, (ok, _) in self._finished)

    def start(self, execution: Execution) -> None:
        """Start what the code is waiting for. All that led to it must be durable by now."""
        while execution.unstarted and len(self._running) < self._at_once:
            call = execution.unstarted.popleft()
            if call.id not in execution.local_calls:
                continue
            if self.known and (outcome := self.known.get(_key(call))):
                self._finished.append((call, outcome))
            elif not (
                task := start_now(self._run(execution, call, self._bound(call.activity)))
            ).done():
                self._running[call] = task

    def record(self, execution: Execution) -> None:
        """Record the outcomes that are in, and stop what the code no longer waits for."""
        size = 0
        while self._finished and size < _CHECKPOINT_BYTES and not execution.closed:
            call, outcome = self._finished.popleft()
            size += len(outcome[1]) + 200
            self._recorded.append(_key(call))
            execution.record_local(call, outcome)
        while execution.cancelled:
            if task := self._running.pop(execution.cancelled.pop(), None):
                task.cancel()

    def checkpointed(self) -> None:
        while self._recorded:
            self.known.pop(self._recorded.pop(), None)

    def stop_all_but_threads(self) -> bool:
        """Says whether any is left. They cannot be stopped, so they are worth waiting for."""
        for call in [call for call in self._running if call.activity.is_async]:
            self._running.pop(call).cancel()
        return bool(self._running)

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()
        self._running.clear()
        self._finished.clear()
        self._recorded.clear()

    def _bound(self, activity: Activity[..., Any]) -> Activity[..., Any]:
        ours = self._registry.activities.get(activity.name)
        if ours is not None and ours.is_fake:
            return ours
        if activity.owner is None or activity.instance is not None:
            return activity
        if ours is None or not isinstance(ours.instance, activity.owner):
            raise LookupError(
                f"The local activity {activity.name} needs its workflow's worker to have "
                f"a {activity.owner.__name__}."
            )
        return ours

    async def _run(self, execution: Execution, call: Call, activity: Activity[..., Any]) -> None:
        settings, wrappers = call.activity.settings, execution.rules.interceptors
        timeout = micros(settings.timeout) if settings.timeout else 0
        # Not by its number: after a crash, more signals may come before the call is made again.
        which, tries, progress = (call.checksum, call.occurrence), 0, None
        while True:
            tries += 1
            me = CurrentActivity(
                activity.name, execution.workflow_id, execution.run_id, which, call.headers, tries
            )
            me._progress = progress
            if activity.is_async:
                result = await running.attempt(
                    activity, call.data, self._env, me, timeout, wrappers
                )
            else:
                result = await self._on_thread(activity, call.data, me, timeout, wrappers)
            if isinstance(result, CompleteLater):
                misuse = TypeError("A local activity cannot be completed from elsewhere.")
                result = failures.to_wire(misuse, final=True)
            if isinstance(result, bytes) or tries == settings.retry.attempts:
                break
            if result is not None and result.reason in (failures.FINAL, *settings.retry.unless):
                break
            progress = me._progress
            await self._env.sleep(settings.retry.wait(tries))
        if isinstance(result, bytes):
            outcome = (True, result)
        else:
            outcome = (False, result.details if result else payloads.encode(failures.TIMED_OUT))
        self._running.pop(call, None)
        self._finished.append((call, outcome))
        self.known[_key(call)] = outcome
        if self.progress is not None:
            resolve(self.progress, None)

    async def _on_thread(
        self,
        activity: Activity[..., Any],
        data: bytes,
        me: CurrentActivity,
        timeout: int,
        wrappers: Sequence[Interceptor],
    ) -> running.Result:
        """A try that times out is given up, but keeps its slot for as long as its thread runs."""
        await self._threads.acquire()
        ended = asyncio.get_running_loop().create_future()
        work = asyncio.create_task(running.attempt(activity, data, self._env, me, 0, wrappers))
        work.add_done_callback(lambda _: self._threads.release())
        work.add_done_callback(lambda _: resolve(ended, None))
        try:
            await (self._env.wait(ended, timeout) if timeout else ended)
        finally:
            me.cancelled = not work.done()
        return work.result() if work.done() and not work.cancelled() else None


def _key(call: Call) -> _Key:
    return call.id, call.activity.name, call.data

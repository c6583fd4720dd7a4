"""The real engine and real workers in a test's own process, on a clock that skips ahead."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, Self

from tenuto.env import SECOND, Env, SystemClock
from tenuto.node.node import run_node
from tenuto.sdk.client import Client, Observer
from tenuto.sdk.codec import Payloads
from tenuto.sdk.execution import Rules
from tenuto.sdk.interceptors import Interceptor, Step
from tenuto.sdk.registry import WorkflowType
from tenuto.sdk.retry import micros
from tenuto.sdk.starting import DEFAULT_TASK_LIST
from tenuto.sdk.worker import Worker
from tenuto.testing import replayer
from tenuto.testing.clock import VirtualClock
from tenuto.testing.skipping import Skipping
from tenuto.wire import admin, methods, pb
from tenuto.wire.messages import DecisionTask
from tenuto.wire.methods import Method
from tenuto.wire.values import FOREVER, duration, from_datetime, to_datetime


class Blocked(Exception):
    """What the test waits for cannot happen. In production the run would wait for a fix."""


class Environment(Observer):
    """Works for the length of an `async with` block. Nothing outlives it.

    `search_attributes` adds some, each with its type, such as "keyword" or "int".
    """

    client: Client

    def __init__(
        self,
        *,
        start: datetime | None = None,
        payloads: Payloads | None = None,
        interceptors: Sequence[Interceptor] = (),
        search_attributes: dict[str, str] | None = None,
    ) -> None:
        self._clock = VirtualClock(
            from_datetime(start) if start else SystemClock().now() // SECOND * SECOND
        )
        self._skipping = Skipping(self._clock)
        self._env = Env(self._clock, threads=self._skipping)
        self._payloads = payloads
        self._interceptors = interceptors
        self._attributes = search_attributes or {}
        self._stack = contextlib.AsyncExitStack()
        self._trouble: Blocked | None = None
        self._unchecked: dict[str, tuple[str, WorkflowType, Rules]] = {}
        self.host = self._env.new_id()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            self._node = await stack.enter_async_context(run_node("sqlite:///:memory:", self._env))
            wrappers = (self._watch_activity, *self._interceptors)
            self.client = client = Client(
                self, "default", self._env, None, self._payloads, wrappers
            )
            client.observer = self
            stack.push_async_callback(client.leases.close)
            await self._set_up()
            driving = self._skipping.drive(
                self._next_due, lambda: client.codec.transfers > 0, self._give_up
            )
            stack.callback(asyncio.create_task(driving).cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        async with self._stack:
            if kind is None:
                await self._clock.settle()
                await self._check()

    async def serve(
        self, *definitions: object, task_list: str = DEFAULT_TASK_LIST, **options: Any
    ) -> None:
        """Run a `tenuto.Worker` with these options until the environment ends."""
        options.setdefault("grace", timedelta(0))
        await self._stack.enter_async_context(
            Worker(self.client, task_list, definitions, **options)
        )

    def now(self) -> datetime:
        return to_datetime(self._clock.time)

    async def advance(self, span: timedelta) -> None:
        """Let time pass, and all that is due in it happen. Running activities finish first."""
        if micros(span) < 0:
            raise ValueError("Time cannot go back.")
        await self._wait(self._clock.time + micros(span))
        await self._check()

    # As the client's channel.

    async def call[Q, R](self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        self._clock.uses += 1
        self._skipping.notice()
        call = self._node.channel.call
        if method is methods.QUERY:
            with self._skipping.call():
                return await call(method, request, timeout)
        if method not in (methods.EXECUTE, methods.UPDATE) and not getattr(
            request, "wait_for_new_event", False
        ):
            return await call(method, request, timeout)
        calling = asyncio.ensure_future(call(method, request, timeout))
        try:
            await self._wait(None, calling)
            await self._check()
            return await calling
        finally:
            calling.cancel()

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        return self._node.channel.on_reconnect(callback)

    # As the observer of its workers.

    def worker_started(self) -> None:
        self._trouble = None  # It may bring the fix.

    def worker_stopping(self) -> contextlib.AbstractContextManager[None]:
        return self._skipping.call()  # Its grace has to run out.

    def blocked(self, workflow_id: str, attempt: int, error: BaseException) -> None:
        if attempt:  # The first failure is tried again at once, perhaps by a better worker.
            self._stop_waiting(
                f"Workflow {workflow_id!r} is blocked: {type(error).__name__}: {error}", error
            )

    def closing(self, task: DecisionTask, kind: WorkflowType, rules: Rules) -> None:
        self._unchecked[task.run_id] = (task.workflow_id, kind, rules)

    async def _set_up(self) -> None:
        keep = pb.UpdateDomainRequest(
            name="default", workflow_execution_retention_period=duration(FOREVER)
        )
        keep.update_mask.paths.append("workflow_execution_retention_period")
        await self.client.call(methods.UPDATE_DOMAIN, keep)
        if self._attributes:
            kinds = {
                name: pb.IndexedValueType.Value(f"INDEXED_VALUE_TYPE_{kind.upper()}")
                for name, kind in self._attributes.items()
            }
            request = admin.AddSearchAttributeRequest(search_attribute=kinds)
            await self.client.call(admin.ADD_SEARCH_ATTRIBUTE, request)

    async def _watch_activity(self, step: Step, proceed: Callable[[], Awaitable[Any]]) -> Any:
        if step.kind != "run_activity":
            return await proceed()
        with self._skipping.real_work():
            return await proceed()

    async def _wait(self, until: int | None, *others: asyncio.Future[Any]) -> None:
        if self._trouble is None:
            waiter = asyncio.get_running_loop().create_future()
            self._skipping.targets[waiter] = until
            self._skipping.notice()
            try:
                await asyncio.wait([waiter, *others], return_when=asyncio.FIRST_COMPLETED)
            finally:
                del self._skipping.targets[waiter]

    def _stop_waiting(self, why: str, cause: BaseException | None = None) -> None:
        self._trouble = Blocked(why)
        self._trouble.__cause__ = cause
        for waiter in self._skipping.targets:
            waiter.cancel()

    async def _check(self) -> None:
        trouble, self._trouble = self._trouble, None
        if trouble is not None:
            raise trouble
        while self._unchecked:
            run_id, (workflow_id, kind, rules) = self._unchecked.popitem()
            await replayer.replay_run(self.client, workflow_id, run_id, kind, rules, exact=True)

    async def _next_due(self) -> int | None:
        wakes = await self._node.engine.store.wakeups((0, ""), 2**62, 1)
        # A task in a worker's hands may wait on an alarm of its own, and needs its lease renewed.
        alarm = self._clock.next_alarm() if self.client.leases.held else None
        return min(filter(None, [wakes[0].at if wakes else None, alarm]), default=None)

    async def _give_up(self) -> None:
        runs = [run.workflow_id async for run in self.client.list("CloseTime = missing")]
        self._stop_waiting(
            f"Nothing is due, so the test would wait for ever. Open: {', '.join(runs[:10])}. "
            "Is a signal missing, or a worker for a task list?"
        )

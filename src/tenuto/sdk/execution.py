"""Runs one workflow's code, and turns what it awaits into commands.

It does no I/O. Whatever resumes the code comes in through `replay`, in history's order, so the code
cannot tell a first run from a replay.
"""

import asyncio
import inspect
import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from tenuto.env import MILLISECOND
from tenuto.sdk import failures, payloads
from tenuto.sdk.activities import Activity
from tenuto.sdk.commands import (
    Call,
    CancelActivity,
    CancelTimer,
    Close,
    Command,
    Marker,
    Outcome,
    Schedule,
    StartTimer,
)
from tenuto.sdk.failures import ActivityError, Failure, Report
from tenuto.sdk.loop import Timer, WorkflowLoop
from tenuto.sdk.registry import WorkflowType
from tenuto.wire.values import FOREVER

log = logging.getLogger(__name__)


class Execution:
    def __init__(self, kind: WorkflowType, workflow_id: str) -> None:
        self.now = 0
        self.loop = WorkflowLoop(self)
        self.commands: deque[Command] = deque()  # Those that history has yet to show.
        self.timers: dict[str, Timer] = {}
        self.calls: dict[str, Call] = {}
        self.local_calls: dict[str, Call] = {}
        self.unstarted: deque[Call] = deque()  # Local calls; some may have ended since.
        self.cancelled: list[Call] = []  # Local calls that the code no longer waits for.
        self.closed = False
        self.deferring = False
        self.spoiled = False
        self.kind = kind
        self._workflow_id = workflow_id
        self.instance: Any = None
        self._main: asyncio.Task[None] | None = None
        self._fresh: dict[str, Command] = {}  # Of this step, where they can still be taken back.
        self._count = self._local_count = 0
        self._cancel_requested = False
        self._ending: Close | None = None
        self._bug: BaseException | None = None

    def step(self) -> None:
        """Run the code until it waits. Raises whatever it raised that is not a `Failure`."""
        self.loop.run_until_idle()
        if self._bug is not None:
            raise self._bug
        if self._fresh and not self.closed:
            self.commands += self._fresh.values()
            self._fresh = {}
        if self._ending is not None and not self.closed:
            self.closed = True
            self.commands.append(self._ending)

    def close(self) -> None:
        self.loop.close()
        self._main = self._bug = None

    # What history says.

    def begin(self, data: bytes, signals: list[Callable[[], None]]) -> None:
        """Start the code, after the handlers of the signals that came with its start."""
        owner = self.kind.workflow.owner
        if owner is not None:
            self.loop.call_soon(lambda: setattr(self, "instance", owner()))
        for deliver in signals:
            deliver()
        self._main = self.loop.start(self._run(data))
        if (
            self._cancel_requested
        ):  # The code gets as far as its first wait, and can handle it there.
            self.loop.call_soon(self._main.cancel)

    def signal(self, name: str, data: bytes) -> None:
        handler = self.kind.signals.get(name)
        try:
            if handler is None:
                raise payloads.PayloadError(f"{self.kind.workflow.name} has no such signal.")
            args, kwargs = handler.shape.decode_arguments(data)
        except payloads.PayloadError as error:
            # Blocking the run would let one mistyped signal stop it for good.
            log.warning("Skipped signal %r to workflow %r: %s", name, self._workflow_id, error)
            return
        self.loop.start(self._handle(handler.function, args, kwargs))

    def cancel(self) -> None:
        self._cancel_requested = True
        if self._main is not None:
            self._main.cancel()

    def settle(self, call: Call, outcome: bytes | Report) -> None:
        if not call.outcome.done():
            call.outcome.set_result(outcome)

    def settle_local(self, call: Call, outcome: Outcome) -> None:
        self.local_calls.pop(call.id, None)
        ok, data = outcome
        self.settle(call, data if ok else Report.parse("", data))
        self.step()

    def record_local(self, call: Call, outcome: Outcome) -> None:
        """Take in the outcome of a local activity that has just run."""
        if call.id not in self.local_calls:
            return
        kind = Marker.DONE if outcome[0] else Marker.FAILED
        name = f"{kind}:{call.id}:{call.checksum}:{call.activity.name}"
        self.commands.append(Marker(name, outcome[1]))
        if not self.deferring:
            try:
                self.settle_local(call, outcome)
            except Exception:  # The next decision replays the outcome, and meets the same bug.
                self.defer_last_outcome()

    def defer_outcomes(self) -> None:
        """Keep the outcomes that are recorded from now on for the next decision."""
        self.deferring = True
        self.commands.append(Marker(Marker.DEFERRED, b""))

    def defer_last_outcome(self) -> None:
        """Take back what followed from the last outcome, but keep that: its step is done.

        The code has gone further than history will show, so this execution cannot be used again.
        """
        while not isinstance(last := self.commands.pop(), Marker):
            pass
        self.defer_outcomes()
        self.commands.append(last)
        self.spoiled, self.closed = True, False

    # What the code asks for.

    async def call_activity(self, activity: Activity[..., Any], data: bytes) -> Any:
        future: asyncio.Future[bytes | Report] = asyncio.Future(loop=self.loop)
        if activity.settings.local:
            self._local_count += 1
            call = Call(str(self._local_count), activity, data, future)
            self.local_calls[call.id] = call
            self.unstarted.append(call)
        else:
            call = Call(self._next_id(), activity, data, future)
            self.calls[call.id] = call
            self._fresh[call.id] = Schedule(call)
        try:
            outcome = await future
        except asyncio.CancelledError:
            if activity.settings.local:
                if self.local_calls.pop(call.id, None):
                    self.cancelled.append(call)
            elif self.calls.pop(call.id, None):
                self._take_back(call.id, CancelActivity(call.id))
            raise
        if isinstance(outcome, Report):
            raise ActivityError(activity.name, outcome)
        return activity.shape.decode_result(outcome)

    def start_timer(self, timer: Timer, seconds: float) -> None:
        # Seconds since 1970 as a float are off by a fraction of a microsecond.
        millis = math.ceil(round(min(seconds * 1000, FOREVER / MILLISECOND), 2))
        timer.id = self._next_id()
        self.timers[timer.id] = timer
        self._fresh[timer.id] = StartTimer(timer.id, max(millis, 1) * MILLISECOND)

    def cancel_timer(self, timer: Timer) -> None:
        if self.timers.pop(timer.id, None):
            self._take_back(timer.id, CancelTimer(timer.id))

    def crash(self, error: BaseException) -> None:
        if self._ending is not None or self._bug is not None:
            return
        if failure := failures.deliberate(error):
            self._ending = Close(failure=failures.to_wire(failure, final=False))
        elif isinstance(error, Exception):
            self._bug = error
        else:  # It must not cancel or stop the worker.
            self._bug = RuntimeError(f"A {type(error).__name__} left the workflow's code.")
            self._bug.__cause__ = error

    def _next_id(self) -> str:
        self._count += 1
        return str(self._count)

    def _take_back(self, command_id: str, cancel: Command) -> None:
        if self._fresh.pop(command_id, None) is None:
            self._fresh[command_id] = cancel

    async def _run(self, data: bytes) -> None:
        workflow = self.kind.workflow
        try:
            try:
                args, kwargs = workflow.shape.decode_arguments(data)
            except payloads.PayloadError as error:
                raise Failure(str(error)) from None  # No deploy can mend the caller's input.
            if workflow.owner is not None:
                args.insert(0, self.instance)
            result = payloads.encode(await workflow.function(*args, **kwargs))
            self._ending = self._ending or Close(result)
        except asyncio.CancelledError as error:
            if self._cancel_requested:
                self._ending = self._ending or Close()
            else:
                self.crash(error)
        except (Exception, SystemExit) as error:
            self.crash(error)

    async def _handle(self, handler: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        try:
            result = handler(self.instance, *args, **kwargs)
            if inspect.isawaitable(result):
                await result
        except (Exception, SystemExit) as error:
            self.crash(error)

"""Time, randomness and threads, as values that are passed in.

Nothing else in the engine or the SDK reads a clock, draws a number or starts a thread, so the
same code runs in production and on a virtual clock. Instants and spans are whole microseconds.
"""

import asyncio
import contextvars
import functools
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random, SystemRandom
from typing import Any, Protocol

MILLISECOND = 1000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
DAY = 1440 * MINUTE


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> int:
        """Microseconds since the Unix epoch."""

    def call_later(self, delay: int, callback: Callable[[], object]) -> Alarm: ...


class Threads(Protocol):
    def run[T](self, function: Callable[[], T]) -> Awaitable[T]:
        """Call a function that may block, away from the event loop."""


class SystemClock:
    def now(self) -> int:
        return time.time_ns() // 1000

    def call_later(self, delay: int, callback: Callable[[], object]) -> Alarm:
        # Event loops count milliseconds. Rounding down would ring early and make callers spin.
        return asyncio.get_running_loop().call_later(-(-delay // MILLISECOND) / 1000, callback)


def _for_a_future[T](function: Callable[[], T]) -> T:
    try:
        return function()
    except StopIteration as error:  # A future cannot hold it, and would never be resolved.
        raise RuntimeError("The function raised StopIteration.") from error


class SystemThreads:
    """Threads start on demand. Callers bound how many calls they make at once."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(max_workers=4096, thread_name_prefix="tenuto")

    def run[T](self, function: Callable[[], T]) -> Awaitable[T]:
        in_context = functools.partial(contextvars.copy_context().run, _for_a_future, function)
        return asyncio.get_running_loop().run_in_executor(self._pool, in_context)


def resolve[T](future: asyncio.Future[T], value: T) -> None:
    """Give a future its result, unless it has one or its waiter has left."""
    if not future.done():
        future.set_result(value)


def start_now[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that runs at once up to its first wait. It may return done."""
    return asyncio.Task(work, loop=asyncio.get_running_loop(), eager_start=True)


@dataclass(frozen=True, slots=True)
class Env:
    clock: Clock = field(default_factory=SystemClock)
    random: Random = field(default_factory=SystemRandom)
    threads: Threads = field(default_factory=SystemThreads)

    def new_id(self) -> str:
        """A version 7 UUID. They sort by time, so live runs share a few pages of an index."""
        bits = self.random.getrandbits(74)
        millis = self.clock.now() // MILLISECOND
        h = f"{millis << 80 | 7 << 76 | bits >> 62 << 64 | 2 << 62 | bits & (1 << 62) - 1:032x}"
        return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"

    async def wait(self, future: asyncio.Future[None], timeout: int) -> None:
        """Wait for a future, and resolve it when the time is up."""
        alarm = self.clock.call_later(timeout, lambda: resolve(future, None))
        try:
            await future
        finally:
            alarm.cancel()

    async def within(self, timeout: int, work: Awaitable[object]) -> None:
        """Wait for some work, and cancel it when the time is up."""
        task = asyncio.ensure_future(work)
        alarm = self.clock.call_later(timeout, task.cancel)
        try:
            (outcome,) = await asyncio.gather(task, return_exceptions=True)
        finally:
            alarm.cancel()
        if isinstance(outcome, Exception):
            raise outcome

    async def sleep(self, delay: int) -> None:
        await self.wait(asyncio.get_running_loop().create_future(), delay)

"""Decides when a test's clock moves, and how far.

It skips to the next thing that is due, while the test waits and nothing real is under way. While
something is, such as an activity, it follows real time in coarse steps, so that timeouts and
cancels work but quick work takes no time at all. Otherwise it stands still.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator

from tenuto.env import DAY, MILLISECOND, SECOND, SystemThreads, resolve
from tenuto.testing.clock import VirtualClock

_STEP = 100 * MILLISECOND
_NEVER = 40 * 365 * DAY  # What lies further off is the 50 years that stand for no deadline.
_PATIENCE_SECONDS = 5  # For another task of the test to act, when nothing is due.


class Skipping:
    def __init__(self, clock: VirtualClock) -> None:
        self.targets: dict[asyncio.Future[None], int | None] = {}
        """Those that wait for time to pass: up to an instant, or as far as it takes."""

        self._clock = clock
        self._real = 0
        self._calls = 0
        self._threads = SystemThreads()
        self._changed = asyncio.Event()

    def notice(self) -> None:
        self._changed.set()

    @contextlib.contextmanager
    def real_work(self) -> Iterator[None]:
        self._real += 1
        self.notice()
        try:
            yield
        finally:
            self._real -= 1
            self._clock.uses += 1
            self.notice()

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """A call that has a deadline, which should come in real time if nothing else moves it."""
        self._calls += 1
        self.notice()
        try:
            yield
        finally:
            self._calls -= 1

    def run[T](self, function: Callable[[], T]) -> Awaitable[T]:
        """As `Threads`."""
        work = contextlib.ExitStack()
        work.enter_context(self.real_work())
        future = asyncio.ensure_future(self._threads.run(function))
        future.add_done_callback(lambda _: work.close())
        return future

    async def drive(
        self,
        next_due: Callable[[], Awaitable[int | None]],
        is_busy: Callable[[], bool],
        give_up: Callable[[], Awaitable[None]],
    ) -> None:
        clock = self._clock
        while True:
            await clock.settle()
            self._changed.clear()
            waiting = {future: at for future, at in self.targets.items() if not future.done()}
            if self._real or is_busy() or (self._calls and not waiting):
                if not await self._change_within(_STEP / SECOND):
                    clock.move_to(clock.time + _STEP)
            elif not waiting:
                await self._changed.wait()
            elif (due := await next_due()) is not None and due <= clock.time:
                clock.move_to(clock.next_alarm() or clock.time)  # The engine has yet to see it.
            elif arrived := [f for f, at in waiting.items() if at is not None and at <= clock.time]:
                for future in arrived:
                    resolve(future, None)
            elif stops := [
                *filter(None, waiting.values()),
                *([due] if due and due < clock.time + _NEVER else []),
            ]:
                clock.move_to(min(stops))
            elif not await self._change_within(_PATIENCE_SECONDS):
                await give_up()

    async def _change_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        return self._changed.is_set()

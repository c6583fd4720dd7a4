"""A clock that moves only when a test moves it."""

import asyncio
import heapq
import itertools
import random
from datetime import UTC, datetime

from tenuto.env import SECOND, Env, SystemThreads

EPOCH = int(datetime(2030, 1, 1, tzinfo=UTC).timestamp()) * SECOND


class Unfinished(AssertionError):
    pass


class Alarm:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class Threads(SystemThreads):
    """Real ones, which a test can wait for before it lets more time pass."""

    def __init__(self):
        super().__init__()
        self._working = set()

    def run(self, function):
        if asyncio.isfuture(work := super().run(function)):
            self._working.add(work)
            work.add_done_callback(self._working.discard)
        return work

    async def settle(self):
        await settle()
        while self._working:
            await asyncio.wait(self._working)
            await settle()


class VirtualClock:
    def __init__(self):
        self.time = EPOCH
        self.threads = Threads()
        self._alarms = []
        self._order = itertools.count()

    def now(self):
        return self.time

    def call_later(self, delay, callback):
        alarm = Alarm(callback)
        heapq.heappush(self._alarms, (self.time + max(delay, 0), next(self._order), alarm))
        return alarm

    async def advance(self, seconds):
        """Ring each alarm at its time, and let all that follows from it happen."""
        end = self.time + round(seconds * SECOND)
        await settle()
        while self._alarms and self._alarms[0][0] <= end:
            at, _, alarm = heapq.heappop(self._alarms)
            if alarm.callback:
                self.time = max(self.time, at)
                alarm.callback()
                await settle()
        self.time = end

    async def finish(self, work, within=600, step=1):
        """Move on until something is done. Work in a thread takes no time."""
        task = asyncio.ensure_future(work)
        for _ in range(round(within / step) + 1):
            await self.threads.settle()
            if task.done():
                return task.result()
            await self.advance(step)
        task.cancel()
        raise Unfinished("It did not finish.")

    async def jump(self, seconds):
        """Pass a long time in one step, as a suspended machine does."""
        await settle()
        self.time += round(seconds * SECOND)
        await self.advance(0)


async def settle():
    """Return when no task can run."""
    loop = asyncio.get_running_loop()
    await asyncio.sleep(0)
    while loop._ready:
        await asyncio.sleep(0)


def virtual_env(seed=0):
    clock = VirtualClock()
    return Env(clock, random.Random(seed), clock.threads)

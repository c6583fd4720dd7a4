"""A clock that moves only when a test moves it."""

import asyncio
import heapq
import itertools
import random
from datetime import UTC, datetime

from tenuto.env import SECOND, Env

EPOCH = int(datetime(2030, 1, 1, tzinfo=UTC).timestamp()) * SECOND


class Alarm:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class VirtualClock:
    def __init__(self):
        self.time = EPOCH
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
    return Env(VirtualClock(), random.Random(seed))

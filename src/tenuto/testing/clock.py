"""A clock that moves only when it is told to."""

import asyncio
import heapq
import itertools
from collections.abc import Callable

_QUIET_TURNS = 24  # More than any chain of tasks takes between two looks at the clock.


class _Alarm:
    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class VirtualClock:
    def __init__(self, time: int) -> None:
        self.time = time
        self.uses = 0
        self._alarms: list[tuple[int, int, _Alarm]] = []
        self._order = itertools.count()

    def now(self) -> int:
        self.uses += 1
        return self.time

    def call_later(self, delay: int, callback: Callable[[], object]) -> _Alarm:
        alarm = _Alarm(callback)
        heapq.heappush(self._alarms, (self.now() + max(delay, 0), next(self._order), alarm))
        return alarm

    def next_alarm(self) -> int | None:
        alarms = self._alarms
        while alarms and alarms[0][2].callback is None:
            heapq.heappop(alarms)
        return alarms[0][0] if alarms else None

    def move_to(self, time: int) -> None:
        """In one step, and then ring the alarms that are due."""
        self.time = max(self.time, time)
        while (at := self.next_alarm()) is not None and at <= self.time:
            if callback := heapq.heappop(self._alarms)[2].callback:
                callback()

    async def settle(self) -> None:
        """Return when the engine and its workers have nothing more to do at this instant."""
        quiet = 0
        while quiet < _QUIET_TURNS:
            uses = self.uses
            await asyncio.sleep(0)
            quiet = quiet + 1 if uses == self.uses else 0

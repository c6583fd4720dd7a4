"""Calls that wait for something to happen. A stopping server releases them all."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from tenuto.core.run import Run
from tenuto.core.workflow import Workflow
from tenuto.engine.cache import Key
from tenuto.env import MILLISECOND, Alarm, Env, resolve
from tenuto.wire import limits
from tenuto.wire.errors import busy
from tenuto.wire.shares import Shares

_Watch = tuple[str, Callable[[Run], bool]]
_Futures = dict[asyncio.Future[None], None]


def _wake(futures: _Futures) -> None:
    for future in futures:
        resolve(future, None)


class Parking:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._parked: dict[tuple[int, int], tuple[_Futures, Alarm]] = {}
        self._watches: dict[Key, dict[asyncio.Future[None], _Watch]] = {}
        self._room = Shares(limits.PARKED_CALLS)
        self._attending: _Futures = {}
        self.closed = False

    async def park(self, future: asyncio.Future[Any], timeout: int) -> None:
        """Wait until the future is resolved, the time is up or the server stops."""
        if self.closed or timeout <= 0:
            return
        # Many park within the same millisecond, and an alarm costs more than all the rest.
        clock = self._env.clock
        key = (clock.now() // MILLISECOND, timeout)
        group = self._parked.get(key)
        if group is None:
            futures: _Futures = {}
            group = self._parked[key] = (futures, clock.call_later(timeout, lambda: _wake(futures)))
        group[0][future] = None
        try:
            await future
        finally:
            del group[0][future]
            if not group[0]:
                self._parked.pop(key)[1].cancel()

    async def watch(
        self,
        key: Key,
        run_id: str,
        ready: Callable[[Run], bool],
        timeout: int,
        future: asyncio.Future[None] | None = None,
    ) -> None:
        """Park until a commit leaves the run ready, or the future ends. It may return sooner."""
        crowd = len(self._watches.get(key, ()))
        if crowd > self._room.free // 2 or not self._room.take(key[0]):
            raise busy("many calls waiting for runs")
        future = future or asyncio.get_running_loop().create_future()
        watches = self._watches.setdefault(key, {})
        watches[future] = (run_id, ready)
        try:
            await self.park(future, timeout)
        finally:
            self._room.give_back(key[0])
            del watches[future]
            if not watches:
                del self._watches[key]

    async def outlasts(self, task: asyncio.Future[Any]) -> bool:
        """Wait for a task, and say whether it ended before the server began to stop."""
        if not self.closed:
            self._attending[ended := asyncio.get_running_loop().create_future()] = None
            task.add_done_callback(lambda _: resolve(ended, None))
            try:
                await ended
            finally:
                del self._attending[ended]
        return task.done()

    def recheck(self, key: Key, workflow: Workflow) -> None:
        if watches := self._watches.get(key):
            for future, (run_id, ready) in watches.items():
                run = workflow.runs.get(run_id)
                if run is not None and ready(run):
                    resolve(future, None)

    def release(self, key: Key) -> None:
        for future in self._watches.get(key, ()):
            resolve(future, None)

    def release_unless(self, is_held: Callable[[Key], bool]) -> None:
        for key in itertools.filterfalse(is_held, self._watches):
            self.release(key)

    def close(self) -> None:
        self.closed = True
        _wake(self._attending)
        for futures, _ in self._parked.values():
            _wake(futures)

"""Wakes runs when they are due.

The store indexes each run by one wake-up. Memory holds those up to a horizon: a pager reads them
from the index, and each commit hands over its own. A wake-up may be early, but is never late.
"""

import asyncio
import heapq
import logging
from collections.abc import Awaitable, Callable

from tenuto.engine.settings import Settings
from tenuto.env import MINUTE, SECOND, Env, resolve
from tenuto.store.protocol import Shards, Store, Wake
from tenuto.wire.errors import Moved, Unavailable

log = logging.getLogger(__name__)

_LOOK_AHEAD = MINUTE
_AT_ONCE = 64  # Then other calls get their turn.
_RELOAD_PAUSE = SECOND
# Alarms count elapsed time, so a step of the wall clock or a suspended machine is seen only here.
_LONGEST_SLEEP = SECOND
_STALL = 3 * _LONGEST_SLEEP
_START = (0, "")


class Wakeups:
    def __init__(
        self,
        store: Store,
        env: Env,
        settings: Settings,
        held: Callable[[], Shards],
        wake: Callable[[Wake], Awaitable[None]],
    ) -> None:
        self.resumed_at = 0
        """When this process last began to run: at its start, or after it was blocked or stopped."""

        self._store = store
        self._env = env
        self._page = settings.wakeup_page
        self._held = held
        self._wake = wake
        self._heap: list[Wake] = []
        self._live: dict[str, Wake] = {}  # By run id. Any other entry of the heap is stale.
        self._horizon = 0  # Commits hand over what is due up to here.
        self._cursor = _START  # The pager has read the index up to here.
        self._reload_at: int | None = None
        self._sleeping_until = 0
        self._sleep: asyncio.Future[None] | None = None

    def set(self, wake: Wake) -> None:
        """A run's wake-up was committed."""
        if wake.at > self._horizon:
            self._live.pop(wake.run_id, None)
            return
        self._add(wake)
        if self._sleep is not None and wake.at < self._sleeping_until:
            resolve(self._sleep, None)

    def reload_soon(self) -> None:
        """Read the index again, for wake-ups that were taken from memory and then failed."""
        if self._reload_at is None:
            self._reload_at = self._env.clock.now() + _RELOAD_PAUSE

    def moved(self) -> None:
        """The runs of new shards get the same grace as after a restart."""
        self._reload_at = self.resumed_at = self._env.clock.now()
        if self._sleep is not None:
            resolve(self._sleep, None)

    def _add(self, wake: Wake) -> None:
        self._live[wake.run_id] = wake
        heapq.heappush(self._heap, wake)
        if len(self._heap) > 4 * self._page:
            kept = sorted(self._live.values())
            if len(kept) > 2 * self._page:  # Leave the later ones to the pager.
                del kept[self._page :]
                self._horizon = min(self._horizon, kept[-1].at)
                self._cursor = min(self._cursor, (kept[-1].at, kept[-1].run_id))
            self._heap, self._live = kept, {wake.run_id: wake for wake in kept}

    async def run(self) -> None:
        now = self.resumed_at = self._env.clock.now()
        while True:
            before, now = now, self._env.clock.now()
            if now - before > _STALL:
                self.resumed_at = now
            if self._reload_at is not None and self._reload_at <= now:
                self._reload_at, self._cursor, self._horizon = None, _START, 0
            if due := self._take_due(now):
                await asyncio.gather(*map(self._fire, due))
            elif self._horizon <= now:
                await self._read_page(now)
            else:
                first = self._heap[0].at if self._heap else self._horizon
                self._sleeping_until = min(first, self._horizon, now + _LONGEST_SLEEP)
                self._sleep = asyncio.get_running_loop().create_future()
                await self._env.wait(self._sleep, self._sleeping_until - now)
                self._sleep = None

    def _take_due(self, now: int) -> list[Wake]:
        due: list[Wake] = []
        heap, live = self._heap, self._live
        while heap and len(due) < _AT_ONCE:
            is_live = live.get(heap[0].run_id) is heap[0]
            if is_live and heap[0].at > now:
                break
            wake = heapq.heappop(heap)
            if is_live:
                del live[wake.run_id]
                due.append(wake)
        return due

    async def _fire(self, wake: Wake) -> None:
        try:
            await self._wake(wake)
        except Moved:
            return
        except Exception as error:
            if not isinstance(error, Unavailable):  # The failed commit has been logged.
                log.error("Cannot wake a run: %r", error, extra={"workflow_id": wake.workflow_id})
            self.reload_soon()

    async def _read_page(self, now: int) -> None:
        # The horizon moves first, so that commits made during the read hand theirs over.
        until = self._horizon = now + _LOOK_AHEAD
        cursor = self._cursor
        try:
            rows = await self._store.wakeups(cursor, until, self._page, self._held())
        except Exception as error:
            log.error("Cannot read wake-ups: %s", error)
            self.reload_soon()
            return
        if self._cursor == cursor and self._horizon == until:  # Else memory was trimmed meanwhile.
            if len(rows) == self._page:
                self._horizon, self._cursor = rows[-1].at, (rows[-1].at, rows[-1].run_id)
            else:
                self._cursor = (until, "")
        for wake in rows:
            known = self._live.get(wake.run_id)
            if known is None or wake.at < known.at:
                self._add(wake)

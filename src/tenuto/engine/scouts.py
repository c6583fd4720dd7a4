"""Finds tasks on other nodes for the polls that wait on this one.

While a list is polled here, a scout waits at each other node until that has a task which none of
its own polls takes. One poll then follows that lead, and takes what is there without waiting.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from tenuto.cluster import calls
from tenuto.cluster.peers import Peers
from tenuto.engine.task_list import TaskList
from tenuto.env import SECOND, Env, resolve
from tenuto.store.protocol import shard_of
from tenuto.wire.errors import ApiError

HOLD = 5 * SECOND
_PAUSE = SECOND // 4
_BORROWS_A_SECOND = 100


class Scouts:
    def __init__(
        self,
        env: Env,
        peers: Peers,
        shards: int,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._env = env
        self._peers = peers
        self._shards = shards
        self._spawn = spawn

    def send(self, task_list: TaskList) -> None:
        for node in self._peers.others:
            if node not in task_list.scouted and node not in task_list.leads:
                task_list.scouted.add(node)
                self._spawn(self._scout(task_list, node))

    def meet(self, lists: Sequence[TaskList], rate: float) -> str:
        """The node where a new poll should go, if any. This one's own backlog gets its turn too."""
        now, others = self._env.clock.now(), self._peers.others
        for task_list in lists:
            task_list.own_rate.report(rate, now)
            self.send(task_list)
        for task_list in lists:
            if task_list.leads:
                task_list.followed += 1
                if task_list.followed <= len(others) or not any(e.can_serve(now) for e in lists):
                    return task_list.leads.pop(0)
                task_list.followed = 0
        return ""

    def pass_on(self, task_list: TaskList) -> None:
        """Send polls that are waiting after the leads."""
        while task_list.leads and (poll := task_list.idle_poll()):
            poll.lead = task_list.leads.pop(0)
            poll.withdraw()
            resolve(poll.woken, None)

    async def _scout(self, task_list: TaskList, node: str) -> None:
        try:
            while node in self._peers.others:
                watch = calls.Watch(task_list.queue, task_list.kind, task_list.own_rate.per_second)
                try:
                    if await self._peers.call(node, calls.WATCH, watch):
                        task_list.leads.append(node)
                        self.pass_on(task_list)
                        return
                except ApiError:
                    await self._env.sleep(_PAUSE)
                if not task_list.polls:
                    return
        finally:
            task_list.scouted.discard(node)

    def borrow(
        self,
        task_list: TaskList,
        lend: Callable[[calls.Borrow], int | None],
        then: Callable[[], None],
    ) -> None:
        """Get leave to start tasks of a list with a rate, from the node that has its home shard."""

        async def here(_timeout: int) -> int | None:
            return lend(request)

        async def ask() -> None:
            home = shard_of("", task_list.queue, self._shards)
            try:
                wait = await self._peers.at_owner(home, here, calls.BORROW, request)
            except ApiError:
                wait = None
            await (asyncio.sleep(0) if wait == 0 else self._env.sleep(wait or SECOND))
            task_list.rate.receive(0 if wait is None else request.count)
            task_list.is_borrowing = False
            then()

        if not task_list.is_borrowing:
            rate, task_list.is_borrowing = task_list.rate.per_second, True
            request = calls.Borrow(task_list.queue, rate, 1 + int(rate // _BORROWS_A_SECOND))
            self._spawn(ask())

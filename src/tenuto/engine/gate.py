"""Lets new work in as far as there is room beside the work that is under way.

Workers' answers, timers and messages never wait here. Each commit has room for so many changes, and
new work gets what those leave, but always a little. The rest waits its turn by domain, and within a
domain by workflow, or is refused.
"""

import asyncio
from collections import OrderedDict, deque

from tenuto.engine.commits import Commits
from tenuto.engine.settings import Settings
from tenuto.env import SECOND, Env, resolve
from tenuto.wire import limits
from tenuto.wire.errors import busy
from tenuto.wire.shares import Shares

_PAUSE = SECOND // 2

_Waiter = tuple["asyncio.Future[bool]", int]  # With the time at which it gives up.


class Gate:
    def __init__(
        self, env: Env, settings: Settings, commits: Commits, deference: int, lasting: int
    ) -> None:
        """Each change that is not new work counts `deference` times against the room.

        A burst may fill the queue. Under a lasting load a domain gets only `lasting` places.
        """
        self._env = env
        self._commits = commits
        self._lasting = lasting
        self._is_stalled = False
        self._emptied_at = 0
        self._since = 0  # From when there has been a queue.
        self._deference = deference
        self._others = 0.0  # The changes in a commit that are not new work, on average.
        self._width = self._room = self._given = settings.gate_width
        self._least = max(settings.gate_width // 8, 1) if deference == 1 else 1
        self._commit = commits.count
        self._places = Shares(settings.gate_queue)
        self._waiting: OrderedDict[str, OrderedDict[str, deque[_Waiter]]] = OrderedDict()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_pressed(self) -> bool:
        """Whether it has a queue, or just had. A load does not end with each pause in it."""
        return self._task is not None or self._env.clock.now() - self._emptied_at < _PAUSE

    def is_open(self) -> bool:
        """If so, the caller is through."""
        if self._task is not None:
            return False
        if self._commit != self._commits.count:
            self._refill()
        self._room -= 1
        return self._room >= 0

    async def wait(self, domain_id: str, workflow_id: str, timeout: int) -> None:
        if self._is_stalled:
            raise busy("slow a store")
        workflows = self._waiting.get(domain_id)
        if workflows and len(workflows.get(workflow_id, ())) >= self._places.free // 4:
            raise busy("many requests waiting for this workflow")
        now = self._env.clock.now()
        if not self.is_pressed:
            self._since = now
        is_lasting = now - self._since > limits.GATE_WAIT
        is_slow = is_lasting and self._places.used(domain_id) >= self._lasting
        if is_slow or not self._places.take(domain_id):
            raise busy("many requests waiting")
        turn = asyncio.get_running_loop().create_future()
        waiter = (turn, now + min(timeout, limits.GATE_WAIT))
        self._waiting.setdefault(domain_id, OrderedDict()).setdefault(workflow_id, deque()).append(
            waiter
        )
        if self._task is None:
            self._task = asyncio.create_task(self._serve())
        if not await turn:
            raise busy("much work under way")

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._refuse_all()

    def _refuse_all(self) -> None:
        while self._waiting:
            resolve(self._next()[0], False)

    def _refuse_for_stall(self) -> None:
        self._is_stalled = True
        self._refuse_all()

    def _refill(self) -> None:
        commits, let_in = self._commits, self._given - max(self._room, 0)
        others = max(commits.last_size - let_in, 0) if self._commit != commits.count else 0
        self._others += (others - self._others) / 4
        self._room = self._given = max(
            self._width - round(self._others * self._deference), self._least
        )
        self._commit = commits.count

    def _next(self) -> _Waiter:
        domain_id, workflows = next(iter(self._waiting.items()))
        workflow_id, waiters = next(iter(workflows.items()))
        waiter = waiters.popleft()
        workflows.move_to_end(workflow_id) if waiters else workflows.pop(workflow_id)
        self._waiting.move_to_end(domain_id) if workflows else self._waiting.pop(domain_id)
        self._places.give_back(domain_id)
        return waiter

    async def _serve(self) -> None:
        try:
            while self._waiting:
                await asyncio.sleep(0)  # Those that were let in make their changes.
                stalled = self._env.clock.call_later(limits.GATE_WAIT, self._refuse_for_stall)
                try:
                    await self._commits.next_landed()
                finally:
                    stalled.cancel()
                    self._is_stalled = False
                self._refill()
                now = self._env.clock.now()
                while self._waiting and self._room:
                    turn, gives_up_at = self._next()
                    self._room -= now <= gives_up_at and not turn.done()
                    resolve(turn, now <= gives_up_at)
        finally:
            self._task, self._emptied_at = None, self._env.clock.now()

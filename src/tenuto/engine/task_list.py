"""One task list in memory: its parked polls, the head of its backlog, and its rate."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from tenuto.env import MINUTE, SECOND, Alarm, resolve
from tenuto.store.protocol import Queued
from tenuto.wire import limits

UNLIMITED = 100_000.0
"""The rate that Cadence's clients report when they have none."""

POLLER_MEMORY = 5 * MINUTE
_STICKY_LIVENESS = 10 * SECOND
_RATE_MEMORY = MINUTE
_POLLERS = 1000
_POLL_BYTES = limits.MESSAGE_BYTES // 4


class Grant(Struct):
    """A started task, which must not be shown before its commit."""

    task: Any
    domain_id: str
    item_id: int
    size: int  # At most what it adds to the reply.
    committed: Awaitable[bool] | None  # None for a query, which commits nothing.
    waited: int | None = None  # In the backlog, if it was there.


@dataclass(eq=False, slots=True)
class Poll:
    identity: str
    worker: str
    holder: str
    room: int
    lists: list[TaskList]
    woken: asyncio.Future[None]
    grants: list[Grant] = field(default_factory=list)
    size: int = 0
    lead: str = ""  # Another node, where a task is waiting for it.

    def give(self, grant: Grant) -> None:
        self.grants.append(grant)
        self.size += grant.size
        if len(self.grants) == self.room or self.size >= _POLL_BYTES:
            self.withdraw()
        resolve(self.woken, None)

    def withdraw(self) -> None:
        lists, self.lists = self.lists, []
        for task_list in lists:
            polls = task_list.polls[self.worker]
            polls.remove(self)
            if not polls:
                del task_list.polls[self.worker]


class Rate:
    """A token bucket. A lower rate applies at once; a higher one when the lower is forgotten.

    One that does not earn its tokens receives them from another, which several nodes share.
    """

    __slots__ = ("_earns", "_filled_at", "_reported_at", "_tokens", "per_second")

    def __init__(self, *, earns: bool = True) -> None:
        self.per_second = UNLIMITED
        self._earns = earns
        self._tokens = UNLIMITED * earns
        self._filled_at = self._reported_at = 0

    def report(self, per_second: float, now: int) -> None:
        if per_second <= self.per_second or now - self._reported_at >= _RATE_MEMORY:
            self.wait(now)
            self.per_second, self._reported_at = per_second, now

    def wait(self, now: int) -> int:
        """How long until a task may go; zero if one may now."""
        rate = self.per_second
        if rate >= UNLIMITED:
            return 0
        earned = max(now - self._filled_at, 0) * rate / SECOND * self._earns
        self._tokens, self._filled_at = min(self._tokens + earned, math.ceil(rate)), now
        if self._tokens >= 1:
            return 0
        return math.ceil(min((1 - self._tokens) * SECOND / rate, MINUTE)) if rate else MINUTE

    def spend(self) -> None:
        if self.per_second < UNLIMITED:
            self._tokens -= 1

    def lend(self, count: int, now: int) -> int | None:
        """How long until so many tasks may go, or None if that is too far off to promise."""
        if (wait := self.wait(now)) >= MINUTE:
            return None
        self._tokens -= count
        return wait

    def receive(self, count: int) -> None:
        self._tokens += count


class TaskList:
    def __init__(self, queue: str, *, is_alone: bool) -> None:
        self.queue = queue
        self.polls: dict[str, deque[Poll]] = {}  # By worker. Workers take turns.
        self.pollers: dict[str, tuple[int, float]] = {}  # Each identity's last poll and its rate.
        self.polled_at = 0
        self.kind = 0  # The `TaskListKind` that its last poll gave.
        self.abandoned = False  # A sticky list whose worker has left.
        self.rate = Rate(earns=is_alone)
        self.queries: dict[asyncio.Future[None], Grant] = {}  # By the future of their caller.
        self.askers: set[asyncio.Future[None]] = set()  # Also those whose query was taken.
        self.pump: asyncio.Task[None] | None = None
        self.alarm: Alarm | None = None
        self.served_at = -(2**62)  # The commit in which a task last left its backlog.
        self.forget_backlog()

        # For a cluster.
        self.own_rate = Rate()  # What this node's polls report.
        self.home_rate = Rate()  # What all nodes borrow from, if this one has the home shard.
        self.is_borrowing = False
        self.watchers: dict[asyncio.Future[bool], None] = {}  # The scouts of other nodes.
        self.scouted: set[str] = set()  # The nodes at which one of ours is waiting.
        self.leads: list[str] = []  # Those that have said that they have a task.
        self.followed = 0  # Leads, since this node's backlog had its turn.

    def forget_backlog(self) -> None:
        self.head: deque[Queued] = deque()
        self.unread = True  # Whether the store may have rows beyond the head.
        self.cursor = (0, "")  # The last row that went into the head.
        self.late: list[Queued] | None = None  # Rows added while a page is being read.

    def append(self, row: Queued, limit: int) -> None:
        if not self.unread and len(self.head) < limit:
            self.head.append(row)
            self.cursor = (row.position, row.run_id)
            return
        self.unread = True
        if self.late is not None:
            self.late.append(row)
        # Positions follow the clock, which may have been ahead before a restart.
        self.cursor = min(self.cursor, (row.position, ""))

    def note_poller(self, identity: str, rate: float, now: int) -> None:
        self.polled_at, self.abandoned = now, False
        if identity:
            self.pollers.pop(identity, None)
            self.pollers[identity] = (now, rate)
            if len(self.pollers) > _POLLERS:
                del self.pollers[next(iter(self.pollers))]

    def is_alive(self, now: int) -> bool:
        return self.is_polled or (not self.abandoned and now - self.polled_at < _STICKY_LIVENESS)

    @property
    def is_polled(self) -> bool:
        return bool(self.polls or self.watchers)

    def can_serve(self, now: int) -> bool:
        return bool(self.queries or self.head) and not self.rate.wait(now)

    def idle_poll(self) -> Poll | None:
        return next((p for polls in self.polls.values() for p in polls if not p.woken.done()), None)

    def tell_watchers(self, has_task: bool) -> None:
        watchers, self.watchers = self.watchers, {}
        for watcher in watchers:
            resolve(watcher, has_task)

    def claim(self, now: int) -> Poll | None:
        """The poll that gets the next task, if there is one and the rate allows it."""
        if not self.polls or self.rate.wait(now):
            return None
        self.rate.spend()
        worker, polls = next(iter(self.polls.items()))
        if len(self.polls) > 1:
            self.polls[worker] = self.polls.pop(worker)
        return polls[0]

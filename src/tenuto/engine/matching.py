"""Brings tasks and polls together.

If a poll is waiting and the backlog is empty, a task is scheduled and started in one commit.
Otherwise it gets a backlog row, which the commit that starts or ends it deletes. Only the head of
a backlog is in memory, and each entry is checked against its run before it is given out.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from tenuto.cluster import calls
from tenuto.core import activities, decisions, standby
from tenuto.core.run import Run
from tenuto.core.state import Activity, Task, Ticket
from tenuto.core.workflow import Turn
from tenuto.engine.blocked import Blocked
from tenuto.engine.cache import Entry
from tenuto.engine.commits import Commits
from tenuto.engine.meters import Meters
from tenuto.engine.parking import Parking
from tenuto.engine.runs import Runs
from tenuto.engine.scouts import HOLD, Scouts
from tenuto.engine.settings import Settings
from tenuto.engine.task_list import POLLER_MEMORY, UNLIMITED, Grant, Poll, TaskList
from tenuto.env import SECOND, Env, resolve
from tenuto.store.protocol import Queued, Store, Write
from tenuto.wire import limits, pb
from tenuto.wire.errors import Moved, NotFound, busy
from tenuto.wire.messages import ActivityTask
from tenuto.wire.shares import Shares

log = logging.getLogger(__name__)

Kind = Literal["decision", "activity"]

_RECENT_COMMITS = 256
_RELOAD_PAUSE = SECOND
_DESERTED = 15 * SECOND
_LARGEST_PAGE = 2 * limits.PAYLOAD_BYTES


def queue_name(domain_id: str, kind: Kind, name: str) -> str:
    return f"{domain_id}/{kind}/{name}"


class Matching:
    def __init__(
        self,
        store: Store,
        env: Env,
        settings: Settings,
        runs: Runs,
        commits: Commits,
        parking: Parking,
        scouts: Scouts | None,
        meters: Meters,
    ) -> None:
        self.lists: dict[str, TaskList] = {}
        self.dismissals = 0  # A poll that is away on another node has to notice one by this.
        self.blocked = Blocked(runs)
        self.on_demand: dict[str, Callable[[], None]] = {}  # What starts a queue's built-in worker.
        self._store = store
        self._env = env
        self._page = settings.backlog_page
        self._runs = runs
        self._commits = commits
        self._parking = parking
        self._scouts = scouts
        self._meters = meters
        self._polls = Shares(limits.PARKED_CALLS)
        self._position = 0
        self._sweep_at = 0
        self._reload_due = False

    async def poll(
        self,
        queues: Sequence[str],
        *,
        identity: str,
        worker: str,
        holder: str,
        room: int,
        rate: float | None,
        kind: int,
        hold: int,
    ) -> list[Grant] | str:
        """Wait for tasks of the last list, or a sticky one before it. Grants are committed.

        It may instead name a node that has some. A poll from another node has no `hold`.
        """
        now, domain_id = self._env.clock.now(), queues[0].partition("/")[0]
        if not self._polls.take(domain_id):
            raise busy("many polls")
        lists = [self._open(queue, now) for queue in queues]
        woken = asyncio.get_running_loop().create_future()
        poll = Poll(identity, worker, holder, room, lists, woken)
        rate, scouts = UNLIMITED if rate is None else rate, self._scouts if hold else None
        for task_list in lists:
            task_list.kind = kind if task_list is lists[-1] else pb.TASK_LIST_KIND_STICKY
            task_list.note_poller(identity if hold else "", rate, now)
            task_list.rate.report(rate, now)
            task_list.polls.setdefault(worker, deque()).append(poll)
        try:
            if scouts:
                poll.lead = scouts.meet(lists, rate)
            if not poll.lead:
                for task_list in lists:
                    self._hand_out_queries(task_list, now)
                    self._kick(task_list)
                if scouts and any(each.leads for each in lists):  # It is our backlog's turn.
                    await _at_once(woken, lists)
                    for task_list in lists:  # All of that may have been stale, or taken.
                        scouts.pass_on(task_list)
                await (self._parking.park(woken, hold) if hold else _at_once(woken, lists))
        finally:
            self._polls.give_back(domain_id)
            poll.withdraw()
            for task_list in lists:
                task_list.polled_at = self._env.clock.now()
                if scouts and poll.lead:
                    scouts.send(task_list)
        if poll.lead:
            return poll.lead
        if grants := [g for g in poll.grants if not g.committed or await g.committed]:
            self._meters.granted(lists[-1], grants)
        return grants

    async def watch(self, request: calls.Watch) -> bool:
        """Wait, for another node's polls, until there is a task that none of ours takes."""
        now = self._env.clock.now()
        task_list, found = (
            self._open(request.queue, now),
            asyncio.get_running_loop().create_future(),
        )
        task_list.kind = request.kind
        task_list.note_poller("", request.rate, now)
        task_list.rate.report(request.rate, now)
        task_list.watchers[found] = None
        self._hand_out_queries(task_list, now)
        self._kick(task_list)
        try:
            await self._parking.park(found, HOLD)
        except asyncio.CancelledError:
            if request.kind == pb.TASK_LIST_KIND_STICKY:  # Its worker's node has gone.
                self.abandon(request.queue)
            raise
        finally:
            task_list.watchers.pop(found, None)
        return found.done() and bool(found.result())

    def lend(self, request: calls.Borrow) -> int | None:
        now = self._env.clock.now()
        rate = self._open(request.queue, now).home_rate
        rate.report(request.rate, now)
        return rate.lend(request.count, now)

    def polled(self, prefix: str) -> dict[str, calls.Polled]:
        """A whole name means that list alone."""
        is_whole = prefix.count("/") > 1
        lists = filter(None, [self.lists.get(prefix)]) if is_whole else self.lists.values()
        return {
            each.queue: calls.Polled(each.kind, each.rate.per_second, dict(each.pollers))
            for each in lists
            if each.queue.startswith(prefix)
        }

    @contextlib.contextmanager
    def offer_query(
        self, queue: str, task: decisions.Started, caller: asyncio.Future[None]
    ) -> Iterator[None]:
        """Give a query to the next poll, ahead of the backlog.

        `caller` is resolved if the list is a sticky one and its worker leaves.
        """
        now = self._env.clock.now()
        task_list = self._open(queue, now)
        has_history = task.history.next_id < task.history.end_id
        size = _LARGEST_PAGE if has_history else limits.PAYLOAD_BYTES
        task_list.queries[caller] = Grant(task, "", 0, size, None)
        task_list.askers.add(caller)
        if queue in self.on_demand:
            self.on_demand[queue]()
        self._hand_out_queries(task_list, now)
        try:
            yield
        finally:
            task_list.queries.pop(caller, None)
            task_list.askers.remove(caller)

    def _hand_out_queries(self, task_list: TaskList, now: int) -> None:
        while task_list.queries and (poll := task_list.claim(now)):
            poll.give(task_list.queries.pop(next(iter(task_list.queries))))
        if task_list.queries:
            task_list.tell_watchers(True)

    def is_behind(self, queue: str, is_pressed: bool) -> bool:
        """Whether the list has a backlog from which tasks are being taken.

        While starts press, it stays behind without one, since letting them all in would make one.
        """
        task_list, count = self.lists.get(queue), self._commits.count
        if task_list is None or count - task_list.served_at >= _RECENT_COMMITS:
            return False
        if is_pressed:
            task_list.served_at = count
        return is_pressed or bool(task_list.head) or task_list.unread

    def is_alive(self, queue: str, now: int) -> bool:
        return queue in self.lists and self.lists[queue].is_alive(now)

    def is_deserted(self, queue: str) -> bool:
        """Whether no worker has asked for its tasks lately."""
        task_list = self.lists.get(queue)
        return task_list is None or not (
            task_list.is_polled or self._env.clock.now() - task_list.polled_at < _DESERTED
        )

    def dismiss(self, queue: str, worker: str) -> None:
        """Answer a worker's polls now."""
        self.dismissals += 1
        if task_list := self.lists.get(queue):
            for poll in list(task_list.polls.get(worker, ())):
                poll.withdraw()
                resolve(poll.woken, None)

    def dismiss_link(self, holder: str) -> None:
        """Its worker has gone quiet, so its polls would only take tasks to lose them again."""
        self.dismiss_all(lambda _, poll: poll.holder == holder)

    def dismiss_all(self, is_meant: Callable[[str, Poll], bool]) -> None:
        self.dismissals += 1
        for task_list in self.lists.values():
            for poll in [each for polls in task_list.polls.values() for each in polls]:
                if is_meant(task_list.queue, poll):
                    poll.withdraw()
                    resolve(poll.woken, None)

    def abandon(self, queue: str) -> bool:
        """Unless a sticky list is still polled here, its decisions go to their normal lists."""
        task_list = self.lists.get(queue)
        if task_list is None or task_list.polls:
            return False
        task_list.abandoned = True
        task_list.tell_watchers(False)
        for asker in task_list.askers:
            resolve(asker, None)
        self._kick(task_list)
        return True

    def offer(self, entry: Entry, run: Run, writes: list[Write]) -> None:
        """Start or queue each of the run's tasks that is ready. The run is being sealed."""
        turn = None
        for activity, task in _idle(run):
            turn, item_id = turn or self._runs.turn(entry), activity.id if activity else 0
            queue = self._queue_of(turn, run, activity)
            if task.scheduled_at > run.now:
                if task.wants_worker:
                    self.blocked.add(queue, turn, run, item_id)
                continue
            task_list = self.lists.get(queue)
            clear = task_list is not None and not (task_list.head or task_list.unread)
            if clear and task_list and (poll := task_list.claim(turn.now)):
                self._grant(poll, turn, entry, run, activity)
                continue
            self._position = max(self._position + 1, turn.now)
            task.ticket = Ticket(queue, self._position)
            row = Queued(queue, self._position, run.run_id, entry.shard, *entry.key, item_id)
            writes.append(row)
            if queue in self.on_demand:
                self.on_demand[queue]()
            if task_list is not None:
                task_list.append(row, self._page)
                self._kick(task_list)

    def avoid(self, tickets: Sequence[Ticket]) -> None:
        """Another cluster gave these out, and their rows are deleted in the commit being sealed."""
        self._position = max([self._position, *(ticket.position for ticket in tickets)])

    def reload_soon(self) -> None:
        """Read the backlogs again. The pause keeps a run that always fails from spinning."""
        if not self._reload_due:
            self._reload_due = True
            self._env.clock.call_later(_RELOAD_PAUSE, self.reload)

    async def stop(self) -> None:
        pumps = [task_list.pump for task_list in self.lists.values() if task_list.pump]
        await asyncio.gather(*pumps)

    def reload(self) -> None:
        self._reload_due = False
        for task_list in self.lists.values():
            task_list.forget_backlog()
            self._kick(task_list)

    def scout(self) -> None:
        """A node has joined."""
        for task_list in self.lists.values():
            if self._scouts and task_list.polls:
                self._scouts.send(task_list)

    def _open(self, queue: str, now: int) -> TaskList:
        task_list = self.lists.get(queue)
        if task_list is None:
            if now >= self._sweep_at:  # A list that nobody polls needs nothing in memory.
                self._sweep_at = now + POLLER_MEMORY // 5
                self.lists = {
                    name: kept
                    for name, kept in self.lists.items()
                    if kept.is_polled
                    or kept.pump
                    or kept.askers
                    or now - kept.polled_at < POLLER_MEMORY
                }
            task_list = self.lists[queue] = TaskList(queue, is_alone=self._scouts is None)
        return task_list

    def _queue_of(self, turn: Turn, run: Run, activity: Activity | None) -> str:
        domain_id = turn.domain.id
        if activity:
            if activity.domain:
                try:
                    domain_id = turn.catalog.named(activity.domain).id
                except NotFound:
                    domain_id = ""  # It was deleted. Nobody polls this list, so the task times out.
            return queue_name(domain_id, "activity", activity.task_list)
        if run.live.sticky_list:
            queue = queue_name(domain_id, "decision", run.live.sticky_list)
            if self.is_alive(queue, turn.now):
                return queue
            decisions.unstick(run)
        return queue_name(domain_id, "decision", run.facts.task_list)

    def _grant(
        self, poll: Poll, turn: Turn, entry: Entry, run: Run, activity: Activity | None
    ) -> None:
        task: ActivityTask | decisions.Started
        if activity:
            task = activities.start(turn, run, activity, poll.identity, poll.holder)
            size = activity.size + len(task.heartbeat_details or b"")
        else:
            task = decisions.start(turn, run, poll.identity, poll.holder)
            unsaved = run.events.ByteSize() if run.events else 0
            size = min(run.live.history_bytes + unsaved, _LARGEST_PAGE)
        item_id = activity.id if activity else 0
        poll.give(Grant(task, entry.key[0], item_id, size, self._commits.durable(entry)))

    def _kick(self, task_list: TaskList) -> None:
        if task_list.pump is None and self._has_work(task_list):
            task_list.pump = asyncio.create_task(self._pump(task_list))

    def _has_work(self, task_list: TaskList) -> bool:
        waiting = bool(task_list.head) or task_list.unread
        return waiting and (task_list.is_polled or task_list.abandoned) and not self._parking.closed

    async def _pump(self, task_list: TaskList) -> None:
        try:
            while self._has_work(task_list):
                if not self._commits.is_sound:
                    self.reload_soon()
                    return
                if not task_list.head:
                    await self._read_page(task_list)
                elif wait := task_list.rate.wait(self._env.clock.now()):
                    self._await_rate(task_list, wait)
                    return
                elif task_list.polls or task_list.abandoned:
                    await self._serve(task_list)
                else:
                    task_list.tell_watchers(True)
        finally:
            task_list.pump = None

    def _await_rate(self, task_list: TaskList, wait: int) -> None:
        if self._scouts:
            self._scouts.borrow(task_list, self.lend, lambda: self._kick(task_list))
            return
        if task_list.alarm:
            task_list.alarm.cancel()
        task_list.alarm = self._env.clock.call_later(wait, lambda: self._kick(task_list))

    async def _read_page(self, task_list: TaskList) -> None:
        late = task_list.late = []
        try:
            await asyncio.sleep(0)  # Reads may not suspend, and a backlog may be all stale rows.
            await self._commits.landed()
            held = self._commits.held()
            rows = await self._store.backlog(task_list.queue, task_list.cursor, self._page, held)
        except Exception as error:
            log.error("Cannot read a backlog: %s", error, extra={"queue": task_list.queue})
            self.reload_soon()
            rows = []
        if task_list.late is not late:  # The backlog was forgotten meanwhile.
            return
        task_list.late, task_list.unread = None, len(rows) == self._page
        task_list.head += rows
        if rows:
            task_list.cursor = (rows[-1].position, rows[-1].run_id)
        for row in late:  # Some may also be in the page. The second of a pair is found stale.
            task_list.append(row, self._page)

    async def _serve(self, task_list: TaskList) -> None:
        row = task_list.head.popleft()
        cache, key, entry = self._commits.cache, (row.domain_id, row.workflow_id), None
        try:
            while (loaded := await cache.load(key, row.run_id)).is_still and loaded.lock:
                await loaded.lock.wait()
            entry = loaded
            turn = self._runs.turn(entry)
            if turn.domain.is_replicated:
                standby.enter(turn)
                if entry.altered:  # Which has taken its tasks out of their backlogs.
                    self._commits.durable(entry)
            run = turn.find(row.run_id) if turn.active_in is None else None
            task = _task(run, row.item_id) if run else None
            if run is None or task is None or task.ticket != Ticket(row.queue, row.position):
                return
            if poll := task_list.claim(turn.now):
                self._grant(poll, turn, entry, run, run.get(Activity, row.item_id))
                poll.grants[-1].waited = turn.now - row.position
                task_list.served_at = self._commits.count
            elif task_list.abandoned and run.live.sticky_list:
                decisions.unstick(run)
                self._commits.durable(entry)
            else:
                task_list.abandoned = False  # If it was, a normal list had been taken for sticky.
                task_list.head.appendleft(row)
        except Moved:
            return
        except Exception as error:
            log.error("Cannot start a task: %r", error, extra={"workflow_id": row.workflow_id})
            self.reload_soon()
            if entry is not None:
                self._commits.abandon([entry])


async def _at_once(woken: asyncio.Future[None], lists: Sequence[TaskList]) -> None:
    """Wait only for the tasks that are there already."""
    while not woken.done() and (pumps := [each.pump for each in lists if each.pump]):
        await asyncio.wait([woken, *pumps], return_when=asyncio.FIRST_COMPLETED)


def _task(run: Run, item_id: int) -> Task | None:
    holder = run.get(Activity, item_id) if item_id else run.decision
    return holder.task if holder else None


def _idle(run: Run) -> Iterator[tuple[Activity | None, Task]]:
    # Activities go first: one that starts without a retry policy adds an event, which would
    # otherwise be buffered behind the decision and force another.
    for item_id in tuple(run.changed_items):
        if type(item := run.items.get(item_id)) is Activity and item.task.idle:
            yield item, item.task
    if run.decision is not None and run.decision.task.idle:
        yield None, run.decision.task

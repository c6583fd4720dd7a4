"""Queries that are waiting for a worker. They write nothing, and live only in memory.

A query goes directly to a poll, as a task of its own, unless it is strong and the run has events
that no worker has handled. Then it rides on the next decision that starts, and goes directly only
after that decision, if the worker left it unanswered.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tenuto.core import decisions, tokens
from tenuto.core.run import Run
from tenuto.core.tokens import PageToken
from tenuto.core.workflow import Turn
from tenuto.engine.cache import Key
from tenuto.engine.matching import Matching, queue_name
from tenuto.engine.parking import Parking
from tenuto.engine.runs import Runs, Target
from tenuto.env import SECOND, Env, resolve
from tenuto.wire import limits, pb
from tenuto.wire.errors import (
    DeadlineExceeded,
    NotFound,
    QueryFailed,
    ServiceBusy,
    Unavailable,
)
from tenuto.wire.messages import DecisionTask, Question

_BLOCKED_ATTEMPTS = 3
_OFFER_AGAIN = 10 * SECOND  # The worker that took it may have died.


@dataclass(eq=False, slots=True)
class _Query:
    number: int
    key: Key
    question: Question
    woken: asyncio.Future[None]
    too_early: tuple[int, int] | None = None  # The decision that was in flight when it came.
    carrier: bytes = b""  # The token of the last decision that carried it.
    carried: bool = False  # Whether such a decision has completed.
    result: pb.WorkflowQueryResult | None = None


def _held_up(run: Run) -> str:
    """Why its pending decision will not complete soon, if so."""
    if run.live.is_arriving:
        return "The run is being imported"
    if run.live.pause and not run.in_flight:
        return "The run is paused"
    is_blocked = run.decision and run.decision.task.attempt >= _BLOCKED_ATTEMPTS
    return "The run's decisions keep failing" if is_blocked else ""


class Queries:
    def __init__(self, env: Env, runs: Runs, matching: Matching, parking: Parking) -> None:
        self.riding: dict[str, dict[str, _Query]] = {}  # By run id, and their own.
        self._early = Counter[str]()  # By run id, those that wait for its first decision to end.
        self._direct: dict[int, _Query] = {}
        self._env = env
        self._runs = runs
        self._matching = matching
        self._parking = parking

    async def until_decided(
        self, target: Target, ready: Callable[[Run], bool], timeout: int
    ) -> None:
        """Wait for a run's first decision. Its worker ends that early if it is in local steps."""
        key, run_id = (target.domain.id, target.workflow_id), target.run_id
        self._early[run_id] += 1
        try:
            await self._runs.update(target, lambda turn: self._parking.recheck(key, turn.workflow))
            await self._runs.until(target, ready, timeout)
        finally:
            self._early[run_id] -= 1
            if not self._early[run_id]:
                del self._early[run_id]

    async def ask(
        self, target: Target, question: Question, *, strong: bool, deadline: int
    ) -> pb.WorkflowQueryResult:
        """Ask a run that has completed a decision."""
        woken = asyncio.get_running_loop().create_future()
        query = _Query(
            self._env.random.getrandbits(62),
            (target.domain.id, target.workflow_id),
            question,
            woken,
        )
        if strong:
            await self._ride(target, query, deadline)
        try:
            self._direct[query.number] = query
            while query.result is None:
                await self._offer(target, query, self._left(deadline, "No worker answered it."))
        finally:
            del self._direct[query.number]
        return query.result

    def _left(self, deadline: int, cause: str) -> int:
        if self._parking.closed:
            raise Unavailable("The server is shutting down.")
        if deadline <= self._env.clock.now():
            raise DeadlineExceeded(f"The query timed out. {cause} Is a worker polling?")
        return deadline - self._env.clock.now()

    async def _ride(self, target: Target, query: _Query, deadline: int) -> None:
        def board(turn: Turn) -> bool:
            run = turn.to_change(target.run_id) or turn.run(target.run_id)
            if (decision := run.decision) is None or query.carried:
                return False
            if why := _held_up(run):
                raise QueryFailed(
                    f"{why}, so it has events that it has not handled. "
                    "Ask for eventual consistency to see its last state."
                )
            riding = self.riding.setdefault(target.run_id, {})
            if str(query.number) not in riding:
                if len(riding) >= limits.WAITING_QUERIES:
                    raise ServiceBusy(f"The run has {limits.WAITING_QUERIES} queries waiting.")
                riding[str(query.number)] = query
                if decision.started_id:
                    query.too_early = (decision.scheduled_id, decision.task.attempt)
                    self._parking.recheck(query.key, turn.workflow)
            return True

        def moved_on(run: Run) -> bool:
            return run.decision is None or query.carried or bool(_held_up(run))

        try:
            while query.result is None and await self._runs.update(target, board):
                query.woken = asyncio.get_running_loop().create_future()
                left = self._left(deadline, "No worker completed the run's pending decision.")
                await self._runs.until(target, moved_on, left, query.woken)
        finally:
            riding = self.riding.get(target.run_id, {})
            riding.pop(str(query.number), None)
            if not riding:
                self.riding.pop(target.run_id, None)

    def load(self, task: DecisionTask) -> None:
        """Put on a decision task the queries that came before it started."""
        token, size = tokens.TASK.parse(task.token), 0
        for key, query in self.riding[task.run_id].items():
            if query.too_early != (token.scheduled_id, token.attempt) and size < limits.PAGE_BYTES:
                query.carrier, task.queries[key] = task.token, query.question
                size += len(query.question.arguments or b"") + len(query.question.name) + 50

    def wants_decision(self, run_id: str, token: bytes) -> bool:
        """Whether a query is waiting for the decision after this one."""
        return run_id in self._early or (
            run_id in self.riding
            and any(q.carrier != token and not q.carried for q in self.riding[run_id].values())
        )

    def unload(
        self, run_id: str, token: bytes, results: Mapping[str, pb.WorkflowQueryResult]
    ) -> None:
        """A decision has been committed, so its answers show nothing that could be taken back."""
        for key, query in self.riding[run_id].items():
            if query.carrier == token:
                query.carried, query.result = True, results.get(key)
                resolve(query.woken, None)

    async def _offer(self, target: Target, query: _Query, left: int) -> None:
        queue, started, patience = await self._runs.update(target, self._task, target, query)
        if query.result is not None:
            return
        query.woken = asyncio.get_running_loop().create_future()
        with self._matching.offer_query(queue, started, query.woken):
            await self._parking.park(query.woken, min(patience or _OFFER_AGAIN, left))
        if query.result is None and patience and patience < left:
            await self._runs.update(target, lambda turn: decisions.unstick(turn.run(target.run_id)))

    def _task(
        self, turn: Turn, target: Target, query: _Query
    ) -> tuple[str, decisions.Started, int]:
        """The list, the task, and for a sticky list how long to try it."""
        run = turn.run(target.run_id)
        facts, live = run.facts, run.live
        task = DecisionTask(
            tokens.for_task(turn, run, 0, query.number),
            target.workflow_id,
            run.run_id,
            facts.workflow_type,
            facts.task_list,
            facts.previous_started_id,
            started_id=0,
            attempt=0,
            scheduled_at=run.now,
            started_at=run.now,
            query=query.question,
        )
        end = facts.next_event_id
        sticky = queue_name(turn.domain.id, "decision", live.sticky_list)
        if live.sticky_list and not run.parked and self._matching.is_alive(sticky, turn.now):
            return (
                sticky,
                decisions.Started(task, PageToken(run.run_id, end, end)),
                live.sticky_timeout,
            )
        if turn.active_in is None:
            decisions.unstick(run)
        normal = queue_name(turn.domain.id, "decision", facts.task_list)
        return normal, decisions.Started(task, PageToken(run.run_id, 1, end)), 0

    def release_unless(self, is_held: Callable[[Key], bool]) -> None:
        for query in self._direct.values():
            if not is_held(query.key):
                resolve(query.woken, None)

    def answer(self, key: Key, number: int, result: pb.WorkflowQueryResult) -> None:
        query = self._direct.get(number)
        if query is None or query.key != key or query.result is not None:
            raise NotFound("The query is no longer waiting for an answer.")
        query.result = result
        resolve(query.woken, None)

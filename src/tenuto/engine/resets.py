"""Reads the histories that a reset needs, and resets runs away from bad binaries."""

import logging
from collections.abc import Callable, Coroutine
from typing import Any

from tenuto.core import resets, search_attributes
from tenuto.core.resets import Fork, Preview
from tenuto.core.run import Run
from tenuto.core.workflow import Turn, reset_key
from tenuto.engine.cache import Entry
from tenuto.engine.domains import Domains
from tenuto.engine.runs import Runs, Target, commit_failed
from tenuto.env import Env
from tenuto.store.protocol import StoreError
from tenuto.wire import pb
from tenuto.wire.errors import ApiError
from tenuto.wire.messages import Repeat
from tenuto.wire.values import instant

log = logging.getLogger(__name__)

_Request = pb.ResetWorkflowExecutionRequest


class Resets:
    def __init__(
        self,
        env: Env,
        runs: Runs,
        domains: Domains,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._env = env
        self._runs = runs
        self._domains = domains
        self._spawn = spawn
        self._leaving: set[str] = set()

    async def reset(self, base: Target, request: _Request, only_if_current: str = "") -> str:
        """Other calls on the workflow id wait meanwhile, so that no signal slips between."""
        runs, key = self._runs, reset_key(request.request_id)
        current = Target(base.domain, base.workflow_id, "", key, holds_lock=True)

        def settled(turn: Turn) -> str | None:
            if only_if_current and not (
                (run := turn.find()) and run.run_id == only_if_current and run.open
            ):
                return only_if_current
            return turn.workflow.seen(key)

        async with runs.locked(base) as entry:
            if earlier := await runs.update(current, settled):
                return earlier
            base.holds_lock = True
            fork = await self.read(base, Fork, request)

            def transition(turn: Turn) -> str:
                if turn.workflow is not entry:
                    raise commit_failed()  # The lock went with the memory that was dropped.
                return resets.reset(turn, fork)

            return await runs.update(current, transition)

    async def preview(self, base: Target, request: _Request) -> list[Repeat]:
        return list((await self.read(base, Preview, request)).repeats.values())

    async def read[F: Fork](self, target: Target, kind: type[F], request: _Request) -> F:
        runs = self._runs
        fork = await runs.update(
            target, lambda turn: kind(self._env.new_id(), turn.run(target.run_id), request)
        )
        target.run_id = fork.base_id
        while found := await runs.update(target, _extent, target.run_id):
            fresh_from, end_id, buffer, successor = found
            async for page in (await runs.reader(target)).events(end_id):
                is_base = target.run_id == fork.base_id
                fork.take(target.run_id, [e for e in page if is_base or e.event_id >= fresh_from])
            fork.take(target.run_id, buffer)
            if not successor or (request.skip_signal_reapply and kind is Fork):
                break
            target.run_id = successor
        return fork

    def leave_bad_binary(self, entry: Entry, run: Run) -> None:
        """If a bad binary has decided for this open run, reset it to before the first time."""
        domain = self._domains.by_id[entry.key[0]]
        if not domain.bad_binaries or run.run_id in self._leaving:
            return
        for point in search_attributes.reset_points(run).points:
            expired = point.HasField("expiring_time") and instant(point.expiring_time) <= run.now
            if point.binary_checksum in domain.bad_binaries and not expired:
                self._leaving.add(run.run_id)
                base = Target(domain, entry.workflow_id, point.run_id)
                self._spawn(self._leave(base, run.run_id, point))
                return

    async def _leave(self, base: Target, run_id: str, point: pb.ResetPointInfo) -> None:
        request = _Request(
            reason=f"auto-reset: the binary {point.binary_checksum} is marked as bad",
            decision_finish_event_id=point.first_decision_completed_id,
            request_id=f"auto/{run_id}",
        )
        try:
            await self.reset(base, request, only_if_current=run_id)
        except (ApiError, StoreError) as error:  # The run's next change tries again.
            log.error("Cannot reset: %s", error, extra={"workflow_id": base.workflow_id})
        finally:
            self._leaving.remove(run_id)


def _extent(turn: Turn, run_id: str) -> tuple[int, int, list[pb.HistoryEvent], str] | None:
    """Where a run's own events begin and end, its buffer, and the run that took over from it."""
    run = turn.find(run_id)
    if run is None:
        return None
    return run.live.fresh_from, run.facts.next_event_id, list(run.buffer), run.live.successor

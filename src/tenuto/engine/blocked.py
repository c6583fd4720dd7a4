"""The tasks that no worker could run, so that a deploy need not wait for their backoff to end.

This is only a shortcut, and lives in memory. A task that it forgets still has its wake-up.
"""

import asyncio
import itertools
from collections import OrderedDict

from tenuto.core import leases
from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.engine.runs import Runs, Target

_REMEMBERED = 100_000
_AT_ONCE = 256


class Blocked:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._tasks: OrderedDict[tuple[str, int], tuple[str, Target]] = OrderedDict()

    def add(self, queue: str, turn: Turn, run: Run, item_id: int) -> None:
        target = Target(turn.domain, turn.workflow.workflow_id, run.run_id)
        self._tasks.pop((run.run_id, item_id), None)
        self._tasks[run.run_id, item_id] = (queue, target)
        if len(self._tasks) > _REMEMBERED:
            self._tasks.popitem(last=False)

    async def hurry(self, queue: str) -> None:
        """Offer a list's tasks now, since its workers have changed."""
        keys = iter([key for key, (wanted, _) in self._tasks.items() if wanted == queue])
        while some := list(itertools.islice(keys, _AT_ONCE)):
            found = [(self._tasks.pop(key)[1], key) for key in some if key in self._tasks]
            offers = [self._runs.update(target, leases.hurry, *key) for target, key in found]
            await asyncio.gather(*offers, return_exceptions=True)

"""Deletes the history of dead branches, which can be far more than a transaction can hold.

A commit only adds the branch to `dead_branches`. Nothing refers to it after that, and its id is not
used again before it is swept, so any node may delete its chunks, in any number of attempts.
"""

import asyncio
import contextvars
import logging

from tenuto.env import MINUTE
from tenuto.store.mongodb.replica_set import ReplicaSet
from tenuto.store.mongodb.writes import starting
from tenuto.store.protocol import StoreError

log = logging.getLogger(__name__)

_AT_ONCE = 200


class Sweeper:
    def __init__(self, server: ReplicaSet) -> None:
        self.dead: set[str] = set()
        """Those that this node has deleted, and that may still have chunks."""
        self._server = server
        self._is_due = False
        self._task: asyncio.Task[None] | None = None

    def add(self, branches: list[str]) -> None:
        self.dead.update(branches)
        self._is_due = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def _run(self) -> None:
        try:
            while self._is_due:
                self._is_due, ours = False, set(self.dead)
                while await self._sweep():
                    pass
                self.dead -= ours
        except StoreError as error:
            log.warning("The history of deleted runs is left for the next deletion. %s", error)

    async def finish(self) -> None:
        """Leave no branch marked, so that a copy can put the same ids again."""
        if self._task:
            await asyncio.wait([self._task])
        while await self._sweep():
            pass

    async def _sweep(self) -> bool:
        """Says whether there may be more."""
        db = self._server.db
        if dead := [each["_id"] for each in await self._server.find("dead_branches", {}, _AT_ONCE)]:
            with self._server.trying("delete history", 5 * MINUTE):
                await db.history.delete_many({"$or": [starting("last_id", branch=b) for b in dead]})
                await db.dead_branches.delete_many({"_id": {"$in": dead}})
        return len(dead) == _AT_ONCE

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

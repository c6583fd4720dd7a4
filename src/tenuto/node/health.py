"""Whether a node should be sent calls."""

import contextlib
from collections.abc import Iterator

from tenuto.cluster.roster import NOTES, assign
from tenuto.engine.engine import Engine
from tenuto.engine.rounds import Rounds
from tenuto.env import SECOND
from tenuto.store.protocol import StoreError

_PATIENCE = 2 * SECOND
# A node that is sent no calls commits nothing, so a failure must not count for ever.
_FAILURE_MEMORY = 10 * SECOND


class Health:
    def __init__(self, engine: Engine) -> None:
        self._stage = "It is starting."
        self._engine = engine
        self._probes = Rounds(self._probe, engine.spawn)  # However many ask, one at a time.

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        self._stage = ""
        try:
            yield
        finally:
            self._stage = "It is stopping."

    async def trouble(self) -> str:
        """Why not, in words that anyone may read. Empty if it is ready."""
        if self._stage:
            return self._stage
        engine, commits = self._engine, self._engine.commits
        if not await self._store_answers():
            return self._stage or "The store does not answer."
        has_failed = (
            commits.failure and engine.env.clock.now() - commits.failed_at < _FAILURE_MEMORY
        )
        if has_failed or not commits.is_sound:
            return "The store fails its commits."
        if engine.steward and engine.peers:
            if not engine.steward.is_serving:
                return "It is out of touch with its cluster."
            owners = assign(engine.steward.roster.serving, engine.store.shards)
            if not commits.epochs and engine.peers.id in owners:
                return "It has no shards yet."
        return self._stage

    async def _store_answers(self) -> bool:
        has_answered = False

        async def ask() -> None:
            nonlocal has_answered
            await self._probes.next()
            has_answered = True

        with contextlib.suppress(StoreError):
            await self._engine.env.within(_PATIENCE, ask())
        return has_answered

    async def _probe(self) -> None:
        await self._engine.store.notes(NOTES)

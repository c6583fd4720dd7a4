"""Holds long work to a rate."""

from tenuto.env import SECOND, Env


class Pace:
    """Time that was not used is not saved up, so no burst follows a stall."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._free_at = env.clock.now()

    async def spend(self, cost: int, per_second: int) -> None:
        """Wait until work of that cost, done since the last call, is within the rate."""
        now, span = self._env.clock.now(), cost * SECOND // per_second
        self._free_at = max(min(self._free_at, now) + span, now)
        await self._env.sleep(self._free_at - now)

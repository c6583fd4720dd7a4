"""Calls that are sent again until the server answers. Each is safe to repeat."""

from typing import TypeVar

from tenuto.env import MILLISECOND, MINUTE, SECOND, Env
from tenuto.wire.errors import ApiError
from tenuto.wire.methods import Channel, Method

Q = TypeVar("Q")
R = TypeVar("R")

_FIRST_PAUSE = 20 * MILLISECOND
_LONGEST_PAUSE = SECOND // 2  # A worker has to be back well within the server's grace.


async def persist(
    channel: Channel, env: Env, method: Method[Q, R], request: Q, patience: int | None = MINUTE
) -> R:
    """Raises the last error once `patience` has passed since the first. None is for ever."""
    failed_at, pause = 0, _FIRST_PAUSE
    while True:
        try:
            return await channel.call(method, request)
        except ApiError as error:
            now = env.clock.now()
            failed_at = failed_at or now
            if not error.retryable or (patience is not None and now - failed_at >= patience):
                raise
        await env.sleep(int(pause * env.random.uniform(0.5, 1)))
        pause = min(2 * pause, _LONGEST_PAUSE)

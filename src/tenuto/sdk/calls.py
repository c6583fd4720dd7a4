"""Calls that are sent again until the server answers. Each is safe to repeat."""

from tenuto.env import MILLISECOND, MINUTE, SECOND, Env
from tenuto.wire.errors import ApiError, ServiceBusy
from tenuto.wire.methods import Channel, Method

_WHEN_BUSY = SECOND
_FIRST_PAUSE = 20 * MILLISECOND
_LONGEST_PAUSE = SECOND // 2  # A worker has to be back well within the server's grace.


async def persist[Q, R](
    channel: Channel,
    env: Env,
    method: Method[Q, R],
    request: Q,
    patience: int | None = MINUTE,
    timeout: int = 30 * SECOND,
) -> R:
    """Raises the last error once `patience` has passed. None is for ever."""
    began, pause = 0 if patience is None else env.clock.now(), _FIRST_PAUSE
    while True:
        try:
            return await channel.call(method, request, timeout)
        except ApiError as error:
            if not error.retryable or (
                patience is not None and env.clock.now() - began >= patience
            ):
                raise
            longest = _WHEN_BUSY if isinstance(error, ServiceBusy) else _LONGEST_PAUSE
        await env.sleep(int(pause * env.random.uniform(0.5, 1)))
        pause = min(2 * pause, longest)

"""Keeps the tasks that this process is working on leased to it."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from tenuto.env import SECOND, Env
from tenuto.sdk.calls import persist
from tenuto.wire import methods
from tenuto.wire.errors import ApiError
from tenuto.wire.messages import Lease, Resume, Tokens
from tenuto.wire.methods import Channel

_INTERVAL = SECOND


class Leases:
    def __init__(self, channel: Channel, env: Env) -> None:
        self.held: dict[bytes, Callable[[Lease], None] | None] = {}
        """Each task's token, with whom to tell if it is cancelled or lost."""

        self._channel = channel
        self._env = env
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop_listening: Callable[[], None] | None = None

    def start(self) -> None:
        if self._stop_listening is None:
            self._stop_listening = self._channel.on_reconnect(
                lambda lost_link: self._spawn(self._resume(lost_link))
            )
            self._spawn(self._renew())

    async def close(self) -> None:
        if self._stop_listening:
            self._stop_listening()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def hand_back(self, tokens: list[bytes]) -> None:
        with contextlib.suppress(ApiError):  # Then their leases run out.
            await persist(self._channel, self._env, methods.HAND_BACK, Tokens(tokens), patience=0)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _renew(self) -> None:
        while True:
            earlier = list(self.held)
            await self._env.sleep(_INTERVAL)
            if tokens := [token for token in earlier if token in self.held]:
                with contextlib.suppress(ApiError):
                    leases = await self._channel.call(methods.RENEW, Tokens(tokens), 5 * SECOND)
                    for token, lease in zip(tokens, leases, strict=True):
                        if lease != "held" and (tell := self.held.get(token)):
                            tell(lease)

    async def _resume(self, lost_link: str) -> None:
        with contextlib.suppress(ApiError):
            await persist(self._channel, self._env, methods.RESUME, Resume([*self.held], lost_link))

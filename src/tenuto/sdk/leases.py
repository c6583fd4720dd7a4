"""Keeps the tasks that this process is working on leased to it."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from tenuto.env import SECOND, Env
from tenuto.sdk.calls import persist
from tenuto.sdk.standin import StandIn
from tenuto.wire import methods
from tenuto.wire.errors import ApiError
from tenuto.wire.link_client import LinkChannel
from tenuto.wire.messages import ActivityTask, DecisionTask, Lease, Resume, Tokens
from tenuto.wire.methods import Channel

_INTERVAL = SECOND
_STALL = 4 * SECOND


class Leases:
    def __init__(self, channel: Channel, env: Env, *, has_stand_in: bool) -> None:
        self.held: dict[bytes, Callable[[Lease], None] | None] = {}
        """Each task's token, with whom to tell if it is cancelled or lost."""

        self._channel = channel
        self._env = env
        self._has_stand_in = has_stand_in
        self._stand_in: StandIn | None = None
        self._awake_at = self._stalled_at = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop_listening: Callable[[], None] | None = None

    def start(self) -> None:
        if self._stop_listening is None:
            self._stop_listening = self._channel.on_reconnect(
                lambda lost_link: self._spawn(self._resume(lost_link))
            )
            self._awake_at = self._env.clock.now()
            self._spawn(self._renew())
            # An engine in this process is blocked along with us, and allows for that itself.
            if self._has_stand_in and isinstance(self._channel, LinkChannel):
                self._stand_in = StandIn(self._channel.twin(), self.held)

    async def close(self) -> None:
        if self._stop_listening:
            self._stop_listening()
        if self._stand_in:
            self._stand_in.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def may_have_lapsed(self) -> bool:
        """Whether the event loop has just been stalled, so that a task may have waited unread."""
        now = self._env.clock.now()
        return now - self._awake_at > _STALL or now - self._stalled_at < _STALL

    async def still_held[T: (DecisionTask, ActivityTask)](self, tasks: list[T]) -> list[T]:
        """The others have gone to another attempt, and must not run here as well."""
        request = Tokens([task.token for task in tasks])
        try:
            leases = await persist(self._channel, self._env, methods.RENEW, request)
        except ApiError:
            leases = ["lost"] * len(tasks)
        is_query = (isinstance(task, DecisionTask) and task.query for task in tasks)  # Not leased.
        return [
            t
            for t, lease, asks in zip(tasks, leases, is_query, strict=True)
            if asks or lease != "lost"
        ]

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
            before, self._awake_at = self._awake_at, self._env.clock.now()
            if self._awake_at - before > _STALL:
                self._stalled_at = self._awake_at
            if tokens := [token for token in earlier if token in self.held]:
                with contextlib.suppress(ApiError):
                    leases = await self._channel.call(methods.RENEW, Tokens(tokens), 5 * SECOND)
                    for token, lease in zip(tokens, leases, strict=True):
                        if lease != "held" and (tell := self.held.get(token)):
                            tell(lease)

    async def _resume(self, lost_link: str) -> None:
        with contextlib.suppress(ApiError):
            await persist(self._channel, self._env, methods.RESUME, Resume([*self.held], lost_link))

"""A client's token, which is replaced halfway through its life if it has a source."""

import asyncio
import base64
import inspect
import json
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from tenuto.env import MINUTE, SECOND, Env
from tenuto.wire import claims
from tenuto.wire.address import BadCredentials, unreadable
from tenuto.wire.errors import AccessDenied, Unavailable

log = logging.getLogger(__name__)

type Token = str | os.PathLike[str] | Callable[[], str | Awaitable[str]]
"""A JWT, a `Path` to a file that holds one, or a function that gives one."""

_PAUSE = SECOND
_UNKNOWN_LIFE = 2 * MINUTE


def _expiry(token: bytes) -> int | None:
    try:
        return claims.expiry(json.loads(base64.urlsafe_b64decode(token.split(b".")[1] + b"==")))
    except ValueError, IndexError, AttributeError:
        return None


def _encoded(token: object) -> bytes:
    if not isinstance(token, str):
        raise BadCredentials(f"A token must be a str, not {type(token).__name__}.")
    if not (token.isascii() and token.strip().isprintable()):
        raise BadCredentials("The token is not a JWT, which is one line of ASCII.")
    return claims.bare(token.encode())


class Bearer:
    def __init__(self, source: Token, env: Env) -> None:
        """Raises `BadCredentials`."""
        is_renewed = isinstance(source, os.PathLike) or callable(source)
        self.token = b"" if is_renewed else _encoded(source)
        self._source = source if is_renewed else None
        self._env = env
        self._fetched_at = self._due = self._expiry = 0
        self._fetching: asyncio.Task[None] | None = None
        self._trouble = ""

    async def bear[T](self, send: Callable[[bytes], Awaitable[T]]) -> T:
        """A refused call has had no effect, so it is sent once more if there is a newer token."""
        if self._source is not None and self._env.clock.now() >= self._due:
            await self._renew()
        token = self.token
        try:
            return await send(token)
        except AccessDenied:
            if not await self._replaces(token):
                raise
        return await send(self.token)

    async def _renew(self) -> None:
        """It waits only if there is no valid token, so a slow source does not cost any leases."""
        fetching = self._begin()
        if self._env.clock.now() >= self._expiry:
            await asyncio.shield(fetching)
            if self._trouble:
                raise Unavailable(self._trouble)

    async def _replaces(self, refused: bytes) -> bool:
        """Whether there is another token to try."""
        is_fetching = self._fetching is not None and not self._fetching.done()
        may_ask = is_fetching or abs(self._env.clock.now() - self._fetched_at) >= _PAUSE
        if self._source is not None and self.token == refused and may_ask:
            await asyncio.shield(self._begin())
        return self.token != refused

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    def _begin(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            token = _encoded(await self._ask())
        except Exception as error:
            self._fail(error)
            return
        now = self._fetched_at = self._env.clock.now()
        self._expiry = _expiry(token) or now + _UNKNOWN_LIFE
        self._due = now + max((self._expiry - now) // 2, _PAUSE)
        self.token, self._trouble = token, ""

    async def _ask(self) -> object:
        source, run = self._source, self._env.threads.run
        if isinstance(source, os.PathLike):
            try:
                return (await run(Path(source).read_bytes)).decode("latin-1")
            except OSError as error:
                raise BadCredentials(unreadable(source, error)) from None
        assert callable(source)
        given = source() if inspect.iscoroutinefunction(source) else await run(source)
        return await given if inspect.isawaitable(given) else given

    def _fail(self, error: Exception) -> None:
        # Another's message could quote a provider's reply, and so a token.
        is_ours = isinstance(error, BadCredentials)
        why = str(error) if is_ours else f"Its function raised {type(error).__name__}."
        now = self._fetched_at = self._env.clock.now()
        if now < self._expiry and not self._trouble:
            log.warning("Cannot renew the token, and will keep trying. %s", why)
        self._trouble = f"There is no valid token to send. {why}"
        self._due = min(now + _PAUSE, self._expiry)

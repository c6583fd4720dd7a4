"""The public keys that tokens are verified with, from a file or from a provider.

They are read again now and then, and when a token fits none. If that fails, the last ones stay.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from tenuto.env import MINUTE, SECOND, Env
from tenuto.wire.address import unreadable

log = logging.getLogger(__name__)

FRESH = 5 * MINUTE
PAUSE = 10 * SECOND  # Between reads, so that strangers' tokens cannot flood a provider.

_FETCH_SECONDS = 5
_PEM = re.compile(rb"-----BEGIN (?:RSA )?PUBLIC KEY-----.*?-----END [A-Z ]+-----", re.DOTALL)

type Key = tuple[str | None, Any]
"""A `PyJWK` with its `kid`, or else one of cryptography's."""


def in_file(path: str) -> list[Key]:
    """Raises `ValueError`."""
    try:
        found: list[Key] = [
            (None, load_pem_public_key(block)) for block in _PEM.findall(Path(path).read_bytes())
        ]
    except OSError as error:
        raise ValueError(unreadable(path, error)) from None
    except ValueError, UnsupportedAlgorithm:
        found = []
    if not found:
        raise ValueError(f"{path} has no public key in PEM. `openssl pkey -pubout` writes one.")
    return found


def at_url(url: str) -> list[Key]:
    """Raises `ValueError`."""
    try:
        found = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=_FETCH_SECONDS).get_signing_keys()
    except (jwt.PyJWTError, OSError, ValueError) as error:
        raise ValueError(f"Cannot get the keys at auth.jwksUrl: {error}") from None
    return [(each.key_id, each) for each in found]


class Keys:
    def __init__(self, read: Callable[[], list[Key]], env: Env, known: list[Key]) -> None:
        self.known = known
        self._read = read
        self._env = env
        self._reading: asyncio.Future[None] | None = None
        self._read_at = env.clock.now() if known else 0

    def refresh_if_old(self) -> None:
        """No call waits for it."""
        self._begin(FRESH)

    async def refresh(self) -> None:
        self._begin(PAUSE)
        if self._reading:
            await asyncio.shield(self._reading)

    def _begin(self, age: int) -> None:
        now = self._env.clock.now()
        if abs(now - self._read_at) >= age and (self._reading is None or self._reading.done()):
            self._read_at = now
            self._reading = asyncio.ensure_future(self._env.threads.run(self._take))

    def _take(self) -> None:
        try:
            self.known = self._read()
        except ValueError as error:
            log.warning("%s", error)

"""What a user supplies, and what the SDK may rely on."""

from collections.abc import Awaitable
from typing import Protocol


class BlobError(Exception):
    """A store failed, or lacks the key. The message holds no credential."""


class BlobStore(Protocol):
    """A user's own store. Either method may be async; one that is not runs on a thread."""

    def put(self, key: str, data: bytes, /) -> object:
        """Keep the bytes durably before returning. A key may be put again, or twice at once."""

    def get(self, key: str, /) -> bytes | Awaitable[bytes | None] | None:
        """The bytes under a key. Raise, or return None, if there are none."""


class Blobs(Protocol):
    """Both methods raise only `BlobError`, and neither blocks the event loop."""

    async def put(self, key: str, data: bytes) -> None:
        """Durable on return. A reader sees all of the bytes or none."""

    async def get(self, key: str) -> bytes: ...

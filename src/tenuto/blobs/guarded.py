"""The promises of `Blobs`, kept for any store.

Keys come from histories, which any client can write, so none reaches a store unchecked.
"""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast

from tenuto.blobs.protocol import BlobError, BlobStore
from tenuto.blobs.redaction import redacted
from tenuto.env import Threads

if TYPE_CHECKING:
    from tenuto.blobs.cloud import Cloud
    from tenuto.blobs.folder import Folder

MAX_KEY_LENGTH = 1024  # S3, Cloud Storage and Azure take no more.

_DRIVE = re.compile(r"[A-Za-z]:")


def stays_inside(path: str) -> bool:
    """Whether a path names something below a folder or a prefix, on any system."""
    return (
        path.isprintable()
        and "\\" not in path
        and not any(part in ("", ".", "..") or _DRIVE.match(part) for part in path.split("/"))
    )


class Guarded:
    def __init__(self, store: BlobStore, threads: Threads, settings: Mapping[str, str]) -> None:
        self._store = store
        self._threads = threads
        self._settings = settings

    async def put(self, key: str, data: bytes) -> None:
        await self._call("write", self._store.put, key, data)

    async def get(self, key: str) -> bytes:
        if (data := await self.find(key)) is None:
            raise BlobError(
                f"Cannot read blob {key!r}: the store does not have it. "
                "Check that every client and worker uses the same store."
            )
        return data

    async def find(self, key: str) -> bytes | None:
        if (data := await self._call("read", self._store.get, key)) is None:
            return None
        if not isinstance(data, bytes | bytearray | memoryview):
            kind = type(data).__name__
            raise BlobError(f"Cannot read blob {key!r}: the store returned {kind}, not bytes.")
        return bytes(data)

    async def _call(
        self, verb: str, method: Callable[..., object], key: str, *data: object
    ) -> object:
        if len(key) > MAX_KEY_LENGTH or not stays_inside(key):
            raise BlobError(
                f"Cannot {verb} blob {key[:MAX_KEY_LENGTH]!r}: a key must be a relative path of at "
                f"most {MAX_KEY_LENGTH} characters, with no backslash and no empty, . or .. part."
            )
        call = functools.partial(method, key, *data)
        try:
            result = call() if inspect.iscoroutinefunction(call) else await self._threads.run(call)
            # A decorator can make an async method look like a plain one.
            return await result if inspect.isawaitable(result) else result
        except Exception as error:
            # Not chained: a traceback would show what was redacted.
            cause = f"{type(error).__name__}: {redacted(error, self._settings)}"
            raise BlobError(f"Cannot {verb} blob {key!r}: {cause}") from None


class Listable(Guarded):
    """One of our own stores."""

    def __init__(
        self, store: Folder | Cloud, threads: Threads, settings: Mapping[str, str]
    ) -> None:
        super().__init__(store, threads, settings)
        self._keys = store.keys

    async def keys(self, folder: str, after: str, limit: int) -> list[str]:
        """Those at any depth of a folder, in order. They and `after` are relative to it."""
        return cast(list[str], await self._call("list", self._keys, folder, after, limit))

"""Where domains may keep their archives.

A domain's URI comes from a caller of the API, so it opens nothing. It only picks a folder below
one of the stores that the server was started with, and those alone give endpoints and credentials.
"""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from tenuto.blobs import BlobError
from tenuto.blobs.guarded import Listable
from tenuto.blobs.opening import open_url
from tenuto.env import Env
from tenuto.wire import limits
from tenuto.wire.errors import BadRequest

_REQUESTS = 128  # At once, to one store.
_THREADS = 8  # For a folder. More would only compete with the event loop.
_KEYS = 1000
_TRIES = 3
_GZIP = 31
_WORTH_A_THREAD = 64 * limits.KIB
_LONGEST_FOLDER = 200
# A domain's own folder is named by its id, and no URI may lead into that of another.
_FOLDER = re.compile(r"(/(?![0-9a-fA-F-]{36}(/|\Z))\w[\w.-]*)*", re.ASCII)


class _Root(NamedTuple):
    uri: str  # Without its settings.
    store: Listable
    slots: asyncio.Semaphore


def _root(url: str, env: Env) -> _Root:
    slots = asyncio.Semaphore(_THREADS if url.startswith("file:") else _REQUESTS)
    return _Root(url.partition("?")[0], open_url(url, env), slots)


def _plain(uri: str) -> str:
    return unquote(uri).replace("file://localhost/", "file:///").removesuffix("/")


class Shelf:
    """One domain's part of a store. Its methods raise `BlobError`."""

    def __init__(self, root: _Root, prefix: str, env: Env) -> None:
        self.name = f"{root.uri}/{prefix}"
        self._store, self._slots, self._prefix, self._env = root.store, root.slots, prefix, env

    async def put(self, key: str, data: bytes) -> None:
        """A bad copy is mended at once, since a later attempt may not use the same key."""
        for _ in range(_TRIES):
            async with self._slots:
                await self._store.put(self._prefix + key, data)
            if await self.find(key) == data:
                return
        raise BlobError(f"{self.name}{key} does not read back as it was written.")

    async def find(self, key: str) -> bytes | None:
        async with self._slots:
            return await self._store.find(self._prefix + key)

    async def save(self, key: str, value: object) -> None:
        """As gzipped MessagePack."""
        plain = msgspec.msgpack.encode(value)
        if len(plain) < _WORTH_A_THREAD:
            await self.put(key, zlib.compress(plain, 1, _GZIP))
        else:
            await self.put(key, await self._env.threads.run(lambda: zlib.compress(plain, 1, _GZIP)))

    async def load[T](self, key: str, kind: type[T]) -> T | None:
        if (data := await self.find(key)) is None:
            return None
        try:
            return msgspec.msgpack.decode(zlib.decompress(data, _GZIP), type=kind)
        except (zlib.error, msgspec.DecodeError) as error:
            raise DamagedArchive(
                f"{self.name}{key} is damaged ({error}). Restore or delete it."
            ) from None

    async def keys(self, folder: str, after: str) -> AsyncIterator[str]:
        """Those at any depth of a folder, in order. They and `after` are relative to it."""
        folder = self._prefix + folder
        while True:
            async with self._slots:
                found = await self._store.keys(folder, after, _KEYS)
            for after in found:
                yield after
            if len(found) < _KEYS:
                return


class DamagedArchive(BlobError):
    """Trying again will not help."""


class Shelves:
    def __init__(self, stores: Sequence[str], env: Env) -> None:
        """From URLs, or the paths of folders. Raises `ValueError`."""
        urls = [s if "://" in s else Path(s).expanduser().resolve().as_uri() for s in stores]
        self._env = env
        self._roots = [_root(url, env) for url in urls]

    def default(self) -> str:
        if not self._roots:
            raise BadRequest(
                "This server has no archive. Start it with one, as in "
                "`tenuto server --archive s3://BUCKET/PREFIX`."
            )
        return self._roots[0].uri

    def has(self, uri: str) -> bool:
        return self._locate(uri) is not None

    def check(self, uri: str) -> None:
        """The error does not repeat the URI, which may hold a credential."""
        if not self.has(uri):
            known = ", ".join([self.default(), *(root.uri for root in self._roots[1:])])
            raise BadRequest(
                f"An archive's URI must be one of this server's ({known}), or a folder below one, "
                "named with letters, digits, _, - and dots. `tenuto server --archive` adds others."
            )

    def open(self, uri: str, domain_id: str) -> Shelf:
        if (found := self._locate(uri)) is None:
            raise BlobError(f"This node does not have the archive {uri}. Add it with --archive.")
        return Shelf(found[0], f"{found[1]}/{domain_id}/".removeprefix("/"), self._env)

    def _locate(self, uri: str) -> tuple[_Root, str] | None:
        for root in self._roots:
            if _plain(uri).startswith(base := _plain(root.uri)):
                folder = _plain(uri).removeprefix(base)
                if len(folder) <= _LONGEST_FOLDER and _FOLDER.fullmatch(folder):
                    return root, folder
        return None

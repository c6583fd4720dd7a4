"""Blobs as files that only their owner can read.

A file appears whole or not at all, so any number of processes may share the folder.
"""

import contextlib
import hashlib
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._durable: set[Path] = set()

    def put(self, key: str, data: bytes) -> None:
        path = self._path(key)
        self._prepare(path.parent)
        descriptor, temporary = tempfile.mkstemp(prefix=".", suffix=".tmp", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise
        sync_folder(path.parent)

    def get(self, key: str) -> bytes | None:
        try:
            return self._path(key).read_bytes()
        except FileNotFoundError:
            return None

    def keys(self, folder: str, after: str, limit: int) -> list[str]:
        return list(itertools.islice(_walk(self._root / folder, "", after), limit))

    def _path(self, key: str) -> Path:
        if key.count("/") == 1:  # <bucket>/<sha256>: where Cadence's Java sample keeps it.
            return self._root / hashlib.sha256(key.encode()).hexdigest()
        return self._root / key

    def _prepare(self, folder: Path) -> None:
        if folder in self._durable and folder.is_dir():
            return
        self._durable.discard(folder)
        if folder.parent in self._durable and folder.parent.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
            sync_folder(folder.parent)
            self._durable.add(folder)
            return
        for each in (*reversed(folder.parents), folder):
            if not each.is_dir():
                each.mkdir(mode=0o700, exist_ok=True)
        # Even folders that were there: another process may have made them and not yet synced.
        device = folder.stat().st_dev
        for parent in folder.parents:
            if parent.stat().st_dev == device and os.access(parent, os.R_OK | os.W_OK):
                sync_folder(parent)
        self._durable |= {folder, folder.parent}


def _walk(root: Path, folder: str, after: str) -> Iterator[str]:
    """In the order of whole keys. Files that are still being written begin with a dot."""
    try:
        with os.scandir(root / folder) as found:
            keys = [folder + e.name + "/" * e.is_dir() for e in found if not e.name.startswith(".")]
    except FileNotFoundError:
        return
    for key in sorted(keys):
        if key.endswith("/") and (key > after or after.startswith(key)):
            yield from _walk(root, key, after)
        elif key > after:
            yield key


def sync_folder(folder: Path) -> None:
    if sys.platform != "win32":  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

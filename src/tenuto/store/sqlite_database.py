"""Sets up and updates a SQLite file. An update has the file to itself, and backs it up first."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import apsw

from tenuto.blobs.folder import sync_folder
from tenuto.env import Env
from tenuto.store import schema, sqlite_file
from tenuto.store.protocol import Store, StoreError
from tenuto.store.sqlite import SqliteStore


class SqliteDatabase:
    backend = "sqlite"

    def __init__(self, path: str, env: Env) -> None:
        self.path = path
        self.backup: Path | None = None
        self._env = env
        self._held = contextlib.ExitStack()
        self._writer: apsw.Connection | None = None

    async def schema_version(self) -> str | None:
        if self._writer is not None:
            return sqlite_file.version_in(self._writer)
        return sqlite_file.version_of(self.path)

    async def set_up(self) -> None:
        with contextlib.ExitStack() as stack:
            sqlite_file.open_file(self.path, stack)

    async def migrate(self, version: str, changes: Sequence[str]) -> None:
        if self._writer is None:
            self._writer, _ = sqlite_file.open_file(self.path, self._held, may_be_old=True)
        db = self._writer
        try:
            if schema.number(found := sqlite_file.version_in(db)) >= schema.number(version):
                return
            self.backup = self.backup or _back_up(db, Path(f"{db.filename}.v{found}.backup"))
            with db:
                for change in changes:
                    db.execute(change).fetchall()
                db.execute("UPDATE meta SET schema_version = ?", (version,))
        except (*sqlite_file.FAILURES, OSError) as error:
            cause = sqlite_file.explain(error, db)
            raise StoreError(f"Cannot update {self.path} to schema {version}: {cause}") from error

    async def open(self) -> Store:
        await self.close()
        return SqliteStore(self.path, self._env)

    async def close(self) -> None:
        self._writer = None
        self._held.close()


def _back_up(db: apsw.Connection, target: Path) -> Path:
    """Only a whole copy gets the name, and that is on disk before the store is changed."""
    partial = Path(f"{target}.partial")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(os.stat(db.filename).st_mode & 0o777)
        db.execute("VACUUM INTO ?", (str(partial),))  # Synced, as the store's commits are.
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(target.parent)
    return target

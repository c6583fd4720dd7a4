"""Backs up a SQLite store while it is served, and restores it.

A copy gets its name only when it is verified and on disk, and when the folder beside it has the
archive. That is copied second: a run leaves the store only after it has reached the archive, so no
run falls between the two.
"""

import contextlib
import hashlib
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, cast

import apsw

from tenuto.blobs.folder import Folder, sync_folder
from tenuto.store import schema, sqlite_file
from tenuto.store.index import registry
from tenuto.store.protocol import IDENTITY, StoreError

_CHECKSUMMED = ("domains", "workflows", "runs", "parts", "history")
_STEP_PAGES = 4096  # Ctrl-C is noticed between steps.
_THREADS = 8  # Each of an archive's files waits for its sync.


class Copied(NamedTuple):
    runs: int
    blobs: int
    archived: int  # The files that were added to the archive.
    schema: str
    cluster: str  # Which of a group of clusters the store is, if any.
    has_index: bool


def back_up(store: str, backup: str, *, overwrite: bool) -> Copied:
    """Raises `StoreError`."""
    _check_apart(store, backup)
    source, target = _files(store, backup)
    with _explained(f"back up {store}"), contextlib.ExitStack() as stack:
        if Path(f"{target}-lock").exists():  # A server has had it, and may still.
            _lock(target, stack)
        with _replacing(target, source, overwrite) as partial:
            copied = _copy(source, partial, "Run `tenuto admin database scan`.")
            return copied._replace(archived=_copy_archive(store, backup, renew=overwrite))


def restore(backup: str, store: str, *, overwrite: bool, is_last_cluster: bool) -> Copied:
    """Raises `StoreError`."""
    source, target = _files(backup, store)
    with _explained(f"restore {backup}"), contextlib.ExitStack() as stack:
        _lock(target, stack)
        with _replacing(target, source, overwrite) as partial:
            copied = _copy(source, partial, "Restore another backup.")
            if not is_last_cluster and (cluster := copied.cluster or _cluster_of(target)):
                raise StoreError(
                    f"This is the store of cluster {cluster.partition(',')[0]}. The other clusters "
                    "would not send it what it has missed, and it would stamp new changes as it "
                    "did those. Replace it by a cluster with a new name and an empty store. If "
                    "all the others are lost for good, add --last-cluster."
                )
            return copied._replace(archived=_copy_archive(backup, store, renew=False))


def _check_apart(store: str, backup: str) -> None:
    """The store's own places may be empty now, but its server will write there."""
    file, target = (Path(path).expanduser().resolve() for path in (store, backup))
    # The archive is beside the name that the server is given, which may be a symbolic link.
    archives = {_archive(store).resolve(), _archive(file).resolve()}
    if any(target.is_relative_to(archive) for archive in archives):
        raise StoreError(f"{backup} would be in the place of the archive of {file}. Name another.")
    if re.fullmatch(rf"{re.escape(str(file))}\.v[\d.]+\.backup(\.partial)?", str(target)):
        raise StoreError(
            f"{backup} is where `tenuto schema update` keeps its copy of {file}. Name another."
        )


def _archive(file: str | Path) -> Path:
    return Path(f"{file}{sqlite_file.ARCHIVE}").expanduser()


def _files(origin: str, destination: str) -> tuple[Path, Path]:
    source, target = (Path(path).expanduser().resolve() for path in (origin, destination))
    if sqlite_file.version_of(origin) is None:
        raise StoreError(f"There is no store in {source}.")
    if not target.parent.is_dir():
        raise StoreError(f"There is no folder {target.parent}. Create it.")
    if target.is_dir():
        raise StoreError(f"{target} is a folder. Name a file.")
    if not {*_family(source), _archive(source)}.isdisjoint([*_family(target), _archive(target)]):
        raise StoreError(f"{target} and {source} are files of one store. Name another.")
    return source, target


def _family(file: Path) -> list[Path]:
    return [Path(f"{file}{end}") for end in ("", "-wal", "-shm", "-journal", "-lock")]


@contextlib.contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except (*sqlite_file.FAILURES, OSError) as error:
        raise StoreError(f"Cannot {action}: {sqlite_file.explain(error)}") from error


def _lock(file: Path, stack: contextlib.ExitStack) -> None:
    if not sqlite_file.lock(file, stack):
        raise StoreError(f"{file} is open in Tenuto. Stop that server first.")


@contextlib.contextmanager
def _replacing(target: Path, like: Path, overwrite: bool) -> Iterator[Path]:
    """A new file, which takes the target's place if the block succeeds."""
    _, wal, shm, journal, _ = _family(target)

    def check() -> None:
        if not overwrite and (taken := [each for each in (target, wal) if each.exists()]):
            raise StoreError(f"{taken[0]} exists. Add --overwrite to replace it, and lose it.")

    check()
    descriptor, name = tempfile.mkstemp(".partial", f"{target.name}.", target.parent)
    os.close(descriptor)
    partial = Path(name)
    try:
        partial.chmod((target if target.exists() else like).stat().st_mode & 0o666 | 0o600)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        check()
        for stale in (wal, shm, journal):  # First, or SQLite would apply them to the new file.
            stale.unlink(missing_ok=True)
        sync_folder(target.parent)
        partial.replace(target)
        sync_folder(target.parent)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[apsw.Connection]:
    """One snapshot. A connection that was opened read-only would leave a log beside the file."""
    with contextlib.ExitStack() as stack:
        db = sqlite_file.connect(str(file), stack)
        db.execute("PRAGMA query_only = ON; BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
        yield db


def _note(db: apsw.Connection, name: str) -> bytes:
    return bytes(db.execute("SELECT data FROM notes WHERE name = ?", (name,)).get or b"")


def _cluster_of(file: Path) -> str:
    """A backup may be from before its store joined others. That store may be past reading."""
    with contextlib.suppress(*sqlite_file.FAILURES):
        if file.exists():
            with _reading(file) as db:
                return _note(db, IDENTITY).decode()
    return ""


def _copy(source: Path, partial: Path, remedy: str) -> Copied:
    with contextlib.ExitStack() as stack:
        copy = sqlite_file.connect(str(partial), stack)
        copy.pragma("journal_mode", "OFF")
        # The snapshot is held throughout, or each commit of the server would restart the copy.
        with _reading(source) as db, copy.backup("main", db, "main") as pages:
            while not pages.step(_STEP_PAGES):
                pass
    with contextlib.ExitStack() as stack:
        copy = sqlite_file.connect(str(partial), stack)
        copy.pragma("journal_mode", "DELETE")  # One file, which read-only media can hold.
        found = sqlite_file.version_in(copy)
        if schema.number(found) > schema.number(schema.current("sqlite")):
            schema.check("sqlite", found, str(source))  # An older one can be updated afterwards.
        try:
            damage = next(_damage(copy), None)
        except (apsw.CorruptError, UnicodeDecodeError) as error:
            damage = str(error)
        if damage:
            raise StoreError(f"{source} is damaged ({damage}), so nothing was written. {remedy}")
        runs, blobs = copy.execute(
            "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM blobs WHERE sealed)"
        ).get
        has_index = bool(registry.parse(_note(copy, registry.NOTE) or b"{}").where)
        return Copied(runs, blobs, 0, found, _note(copy, IDENTITY).decode(), has_index)


def _damage(db: apsw.Connection) -> Iterator[str]:
    if (verdict := db.execute("PRAGMA integrity_check(1)").get) != "ok":
        yield " ".join(verdict.split())
    db.create_scalar_function("crc32", cast(Any, zlib.crc32), 1)
    for table in _CHECKSUMMED:
        if db.execute(f"SELECT 1 FROM {table} WHERE crc != crc32(data) LIMIT 1").get:
            yield f"a wrong checksum in {table}"
    chunks = "SELECT data FROM blob_chunks WHERE domain_id = ? AND digest = ? ORDER BY position"
    for key in db.execute("SELECT domain_id, digest FROM blobs WHERE sealed"):
        content = hashlib.sha256()
        for (chunk,) in db.execute(chunks, key):
            if content.hexdigest() != key[1]:  # A client may have put chunks beyond its end.
                content.update(chunk)
        if content.hexdigest() != key[1]:
            yield f"the blob {key[1]} has another hash"


def _copy_archive(origin: str, destination: str, *, renew: bool) -> int:
    """Add the files that are missing, and with `renew` those that have been written again."""
    old, new = _archive(origin), _archive(destination)
    source, target = Folder(old), Folder(new)

    def copy(key: str) -> bool:
        if (new / key).exists() and not (
            renew and (old / key).stat().st_mtime >= (new / key).stat().st_mtime
        ):
            return False
        if (data := source.get(key)) is not None:
            target.put(key, data)
            if target.get(key) != data:
                (new / key).unlink()
                raise StoreError(f"{new / key} does not read back as it was written.")
        return data is not None

    with ThreadPoolExecutor(_THREADS) as threads:
        return sum(threads.map(copy, source.keys("", "", sys.maxsize), buffersize=_THREADS * 4))

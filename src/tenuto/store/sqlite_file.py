"""Opens a SQLite file for one process alone. A file that is refused is left untouched."""

import contextlib
from pathlib import Path

import apsw

from tenuto.store import schema
from tenuto.store.protocol import SHARD_HASH, SHARDS, StoreError

MEMORY = ":memory:"

_APPLICATION_ID = int.from_bytes(b"Tnto", "big")
_BUSY_MILLISECONDS = 2000  # A backup or a shell may hold the file for a moment.
_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;  -- On macOS a plain fsync leaves the data in the drive's cache.
    PRAGMA cache_size = -16384;
    PRAGMA wal_autocheckpoint = 4096;
    PRAGMA journal_size_limit = 67108864;
"""


def open_file(path: str, stack: contextlib.ExitStack) -> tuple[apsw.Connection, apsw.Connection]:
    """A connection that writes and one that reads meanwhile. `stack` closes them."""
    try:
        if path == MEMORY:
            memory = _connect(MEMORY, stack)
            _set_up(memory)
            return memory, memory
        file = Path(path).expanduser().resolve()
        if not file.parent.is_dir():
            raise StoreError(f"Cannot open {file}: there is no folder {file.parent}. Create it.")
        _is_empty(file)  # Somebody else's file should not even get a lock beside it.
        _lock(file, stack)
        empty = _is_empty(file)
        writer = _connect(str(file), stack)
        if writer.readonly("main"):
            raise StoreError(f"Cannot write to {file}. Check its permissions.")
        writer.execute(_SETTINGS).fetchall()
        if empty:
            _set_up(writer)
        return writer, _connect(str(file), stack)
    except (apsw.Error, OSError) as error:
        raise StoreError(f"Cannot open {path}: {error}.") from error


def _connect(path: str, stack: contextlib.ExitStack) -> apsw.Connection:
    connection = apsw.Connection(path)
    stack.callback(connection.close)
    connection.set_busy_timeout(_BUSY_MILLISECONDS)
    return connection


def _lock(file: Path, stack: contextlib.ExitStack) -> None:
    """Hold a lock that ends with the process. It is on a second file, so backups still work."""
    lock = _connect(f"{file}-lock", stack)
    lock.set_busy_timeout(0)
    try:
        lock.execute("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").fetchall()
    except apsw.BusyError:
        raise StoreError(
            f"{file} is already open in Tenuto, and one file serves one process. To share it, run "
            f"`tenuto server --store sqlite:///{file}` and connect to 127.0.0.1:7833."
        ) from None


def _is_empty(file: Path) -> bool:
    """Raises `StoreError` unless the file is empty, missing or one that this version can use."""
    if not file.exists() or not file.stat().st_size:
        return True
    foreign = StoreError(f"{file} is not a Tenuto store. Name another file, or a new one.")
    if file.stat().st_size == 1:  # SQLite would take it for an empty database.
        raise foreign
    # Even a read-only connection leaves a log beside a file in WAL mode, unless it is immutable.
    uri = file.as_uri() + ("" if Path(f"{file}-wal").exists() else "?immutable=1")
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with contextlib.closing(apsw.Connection(uri, flags=flags)) as db:
        db.set_busy_timeout(_BUSY_MILLISECONDS)
        try:
            application = db.pragma("application_id")
        except apsw.NotADBError:
            raise foreign from None
        if not application and not db.execute("SELECT count(*) FROM sqlite_schema").get:
            return True
        if application != _APPLICATION_ID:
            raise foreign
        found, ours = db.execute("SELECT schema_version FROM meta").get, schema.current("sqlite")
    if found != ours:
        raise StoreError(
            f"{file} has schema {found}, and this version of Tenuto uses {ours}. "
            "Upgrade Tenuto to the version that wrote the file, or a later one."
        )
    return False


def _set_up(db: apsw.Connection) -> None:
    with db:
        db.execute(schema.snapshot("sqlite"))
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        row = (schema.current("sqlite"), SHARDS, SHARD_HASH)
        db.execute("INSERT INTO meta VALUES (?, ?, ?)", row)
        db.executemany("INSERT INTO shards VALUES (?, 0)", [(shard,) for shard in range(SHARDS)])

"""Opens a SQLite file for one process alone. A file that is refused is left untouched."""

import contextlib
import os
import struct
from pathlib import Path

import apsw

from tenuto.store import schema
from tenuto.store.protocol import SHARD_HASH, SHARDS, StoreError

MEMORY = ":memory:"
ARCHIVE = "-archive"
"""Added to a file's path, it names the folder for its archives."""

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
# Of the header of `-shm`: the frames committed, the log's two salts, and the frames checkpointed.
_INDEX = struct.Struct("=16xI12xII56xI")
_RESTORE = "Restore it from a backup."

FAILURES = (apsw.Error, UnicodeDecodeError)
"""What a statement raises if the disk or the file is at fault. Damaged text is not UTF-8."""


def explain(error: Exception, db: apsw.Connection | None = None) -> str:
    """The cause and the remedy. SQLite has one message for nearly all that a disk can do."""
    if isinstance(error, apsw.FullError):
        return "the disk is full. Free some space."
    if isinstance(error, apsw.CorruptError | apsw.NotADBError | UnicodeDecodeError):
        return f"the file is damaged ({error}). {_RESTORE}"
    if isinstance(error, apsw.IOError):
        cause = os.strerror(db.system_errno) if db and db.system_errno else error
        return f"{cause}. Check the disk, its free space, and any quota or limit on file size."
    return f"{error}."


def open_file(
    path: str, stack: contextlib.ExitStack, may_be_old: bool = False
) -> tuple[apsw.Connection, apsw.Connection]:
    """A connection that writes and one that reads meanwhile. `stack` closes them."""
    writer = None
    try:
        if path == MEMORY:
            memory = connect(MEMORY, stack)
            _set_up(memory)
            return memory, memory
        file = Path(path).expanduser().resolve()
        if not file.parent.is_dir():
            raise StoreError(f"Cannot open {file}: there is no folder {file.parent}. Create it.")
        if not Path(f"{file}-lock").exists():  # Else a read would reset what `_check_log` needs.
            _is_empty(file, may_be_old)  # A file that is refused should not even get a lock.
        _check_writable(file)
        if not lock(file, stack):
            remedy = (
                "Stop that process for the update."
                if may_be_old
                else f"To share it, run `tenuto server --store sqlite:///{file}` and connect to "
                "127.0.0.1:7833."
            )
            raise StoreError(
                f"{file} is already open in Tenuto, and one file serves one process. {remedy}"
            )
        _check_log(file)
        empty = _is_empty(file, may_be_old)
        writer = connect(str(file), stack)
        writer.execute(_SETTINGS).fetchall()
        if empty:
            _set_up(writer)
        return writer, connect(str(file), stack)
    except (*FAILURES, OSError) as error:
        raise StoreError(f"Cannot open {path}: {explain(error, writer)}") from error


def version_of(path: str) -> str | None:
    """None if the file is empty or missing. Another process may have it open."""
    file = Path(path).expanduser().resolve()
    try:
        with contextlib.ExitStack() as stack:
            if Path(f"{file}-lock").exists() and lock(file, stack):
                _check_log(file)
            return _version(file)
    except (*FAILURES, OSError) as error:
        raise StoreError(f"Cannot open {path}: {explain(error)}") from error


def version_in(db: apsw.Connection) -> str:
    return str(db.execute("SELECT schema_version FROM meta").get)


def _check_writable(file: Path) -> None:
    """SQLite would make files beside a read-only one with its mode, and they would outlast it."""
    for each in (file, *(Path(f"{file}-{end}") for end in ("wal", "shm", "lock")), file.parent):
        if each.exists() and not os.access(each, os.W_OK, effective_ids=os.name == "posix"):
            raise StoreError(f"Cannot write to {each}. Check its permissions.")


def _check_log(file: Path) -> None:
    """Refuse a log that has lost commits. SQLite would drop all after the damage, in silence.

    The index that a crash leaves says how far the log went. It is written after the log is synced,
    so a power cut can leave it behind the log, but never ahead.
    """
    if file.exists() and not _size(file) and _size(Path(f"{file}-wal")):
        raise StoreError(f"{file} is cut short. {_RESTORE}")  # SQLite would delete the log.
    index = Path(f"{file}-shm")
    before = index.read_bytes() if index.exists() and _size(file) else b""
    if len(before) < _INDEX.size or before[:48] != before[48:96]:  # The header is there twice.
        return
    had, *salts, checkpointed = _INDEX.unpack_from(before)
    if not had:
        return
    with contextlib.closing(apsw.Connection(str(file), flags=apsw.SQLITE_OPEN_READONLY)) as db:
        db.set_busy_timeout(_BUSY_MILLISECONDS)
        with contextlib.suppress(apsw.CorruptError):
            db.pragma("application_id")  # The first read rebuilds the index from the log.
    has, *found, _ = _INDEX.unpack_from(index.read_bytes())
    is_same_log = not any(found) or found[0] == salts[0] or found[1] == salts[1]
    if is_same_log and has < had and (has or checkpointed < had):
        with index.open("r+b") as evidence:  # Or a supervisor's next start would go ahead.
            evidence.write(before)
        raise StoreError(
            f"{file}-wal is damaged, cut short or missing, so acknowledged commits are lost. "
            f"Restore the store from a backup, or delete {index} to go on without them."
        )


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def connect(path: str, stack: contextlib.ExitStack) -> apsw.Connection:
    connection = apsw.Connection(path)
    stack.callback(connection.close)
    connection.set_busy_timeout(_BUSY_MILLISECONDS)
    return connection


def lock(file: Path, stack: contextlib.ExitStack) -> bool:
    """Take a lock that ends with the process. It is on a second file, so backups still work."""
    lock = connect(f"{file}-lock", stack)
    lock.set_busy_timeout(0)
    try:
        lock.execute("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").fetchall()
    except apsw.BusyError:
        return False
    return True


def _is_empty(file: Path, may_be_old: bool) -> bool:
    """Raises `StoreError` unless the file is empty, missing or one that this version can use."""
    if (found := _version(file)) is not None and not may_be_old:
        schema.check("sqlite", found, str(file))
    return found is None


def _version(file: Path) -> str | None:
    if not _size(file):
        return None
    foreign = StoreError(
        f"{file} is not a Tenuto store, or its header is damaged. Name another file, or a new one."
    )
    if file.stat().st_size == 1:  # SQLite would take it for an empty database.
        raise foreign
    # Even a read-only connection leaves a log beside a file in WAL mode, unless it is immutable.
    has_log = Path(f"{file}-wal").exists()
    uri = file.as_uri() + ("" if has_log else "?immutable=1")
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with contextlib.closing(apsw.Connection(uri, flags=flags)) as db:
        db.set_busy_timeout(_BUSY_MILLISECONDS)
        try:
            application = db.pragma("application_id")
        except apsw.NotADBError:
            raise foreign from None
        if not application and not db.execute("SELECT count(*) FROM sqlite_schema").get:
            return None
        if application != _APPLICATION_ID:
            raise foreign
        # SQLite takes the missing end of a last page for zeros. A log may hold that page whole.
        if not has_log and file.stat().st_size % db.pragma("page_size"):
            raise StoreError(f"{file} is cut short. {_RESTORE}")
        return version_in(db)


def _set_up(db: apsw.Connection) -> None:
    with db:
        db.execute(schema.snapshot("sqlite"))
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        row = (schema.current("sqlite"), SHARDS, SHARD_HASH)
        db.execute("INSERT INTO meta VALUES (?, ?, ?)", row)
        db.executemany("INSERT INTO shards VALUES (?, 0)", [(shard,) for shard in range(SHARDS)])

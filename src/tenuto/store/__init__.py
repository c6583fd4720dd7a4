"""Where state is kept. `protocol` says what every store promises; no workflow rule lives here."""

import importlib

from tenuto.env import Env
from tenuto.store import schema, urls
from tenuto.store.index import indexed
from tenuto.store.protocol import Database, Store, StoreError
from tenuto.store.sqlite import SqliteStore
from tenuto.store.sqlite_database import SqliteDatabase
from tenuto.store.sqlite_file import MEMORY

HALF_COPIED = "half-copied"
"""The note that a copy leaves in its target until it has been verified."""

_SQLITE = "sqlite:///"

# By scheme. Each name is that of an extra, a schema, and a module here with a `connect`.
_BACKENDS = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mongodb": "mongodb",
    "mongodb+srv": "mongodb",
    "cassandra": "cassandra",
}


def sqlite_path(url: str) -> str:
    return url[len(_SQLITE) :] if url.lower().startswith(_SQLITE) else ""


def folder_beside(url: str, suffix: str) -> list[str]:
    """For a SQLite file, its path with a suffix. No other store is in one place."""
    path = sqlite_path(url)
    return [path + suffix] if path not in ("", MEMORY) else []


async def connect(url: str, env: Env) -> Database:
    """Reach a database, whatever its schema. Raises `StoreError`."""
    if path := sqlite_path(url):
        return SqliteDatabase(path, env)
    backend = _BACKENDS.get(url.partition("://")[0].lower())
    if backend is None:
        raise StoreError(
            f"{urls.redact(url)!r} is not a store's URL. Write sqlite:///relative.db, "
            "sqlite:////absolute.db, or SCHEME://USER:PASSWORD@HOST/DATABASE for postgresql, "
            "mysql, mongodb or cassandra."
        )
    try:
        module = importlib.import_module(f"{__name__}.{backend}")
    except ModuleNotFoundError as error:
        raise StoreError(
            f"A {backend} store needs {error.name}. Run: pip install 'tenuto[{backend}]'"
        ) from None
    database: Database = await module.connect(urls.parse(url), env)
    return database


async def open_store(url: str, env: Env, search_index: str | None = None) -> Store:
    """Open a store, and set it up if it is empty. Raises `StoreError`."""
    store = await open_unchecked(url, env)
    try:
        await check_whole(store, url)
        return await indexed.attach(store, env, search_index)
    except BaseException:
        await store.close()
        raise


async def check_whole(store: Store, url: str) -> None:
    if await store.notes(HALF_COPIED):
        raise StoreError(
            f"{urls.redact(url)} holds a copy that has not finished. Wait for "
            "`tenuto store copy`, or run it again."
        )


async def open_unchecked(url: str, env: Env) -> Store:
    """The store without its search index, and even if it holds half a copy."""
    if path := sqlite_path(url):
        return SqliteStore(path, env)  # It looks at the schema and sets it up under one lock.
    database = await connect(url, env)
    try:
        if await database.schema_version() is None:
            await database.set_up()
        schema.check(database.backend, await database.schema_version(), urls.redact(url))
        return await database.open()
    except BaseException:
        await database.close()
        raise

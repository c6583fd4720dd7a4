"""Databases beside the one that a URL names, for several clusters on one database server."""

import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from tenuto.env import Env
from tenuto.store import connect, folder_beside, urls
from tenuto.store.protocol import StoreError
from tenuto.store.sql.database import SqlDatabase

# The others make a database when it is first used. These connect to one that every server has.
_LOBBIES = {"postgresql": "postgres", "mysql": "information_schema"}


def _with_database(url: str, name: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}".removesuffix("?")


def named(url: str, suffix: str) -> str:
    """Raises `StoreError`."""
    for path in map(Path, folder_beside(url, "")):
        return f"sqlite:///{path.with_stem(f'{path.stem}_{suffix}')}"
    parts = urls.parse(url)
    if url.lower().startswith("sqlite") or not re.fullmatch(r"[\w-]+", parts.database, re.ASCII):
        raise StoreError(
            f"{parts!r} must name a SQLite file, or a database in letters, digits, _ and -. "
            "Each cluster's is named after it."
        )
    made = _with_database(url, f"{parts.database}_{suffix}")
    has_source = "authsource" in map(str.lower, parts.options)
    if url.lower().startswith("mongodb:") and parts.user and not has_source:
        # MongoDB looks for the user in the URL's database.
        return f"{made}{'&' if '?' in made else '?'}authSource={quote(parts.database)}"
    return made


async def make(url: str, suffix: str, env: Env) -> str:
    """Gives its URL, and creates it if it is missing. Raises `StoreError`."""
    made = named(url, suffix)
    if folder_beside(made, ""):
        return made
    database = await connect(made, env)
    try:
        await database.schema_version()
    except StoreError:
        if database.backend not in _LOBBIES:
            raise
        await _create(made, _LOBBIES[database.backend], env)
    finally:
        await database.close()
    return made


async def _create(url: str, lobby: str, env: Env) -> None:
    name, server = urls.parse(url).database, await connect(_with_database(url, lobby), env)
    assert isinstance(server, SqlDatabase)
    try:
        await server.create_another(name)
    except StoreError as error:
        raise StoreError(f"Cannot use or create the database {name}. {error}") from None
    finally:
        await server.close()

"""What the store needs of one kind of server: connections, and the SQL that is not common.

A statement has a `?` for each value, and a list goes after `IN`. Each is a transaction of its own.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, Protocol

from tenuto.store.protocol import StoreError
from tenuto.store.sql.rows import Rows
from tenuto.store.sql.translation import ServerTranslation
from tenuto.store.urls import Url

Fences = Sequence[tuple[int, int]]
"""Shards with their epochs, in order, so that no two transactions lock them crosswise."""


class Refused(StoreError):
    """The values are at fault, and nothing was written."""


class Conflict(Exception):
    """Another transaction was in the way, and nothing was written."""


class Use(Enum):
    """Each has its own connections, so that none queues behind another."""

    COMMIT = auto()
    CONTROL = auto()
    READ = auto()
    SEARCH = auto()
    SCHEMA = auto()


class Connection(Protocol):
    """Besides its library's errors, it may raise `Refused`, `Conflict` or `SearchTimedOut`."""

    async def fetch(self, query: str, *values: Any) -> Sequence[Any]: ...

    async def change(self, statement: str, *values: Any) -> int:
        """Says how many rows it matched."""

    async def write(self, fences: Fences, written: Rows) -> bool:
        """Lock the shards, and commit the rows if each still has its epoch. Says whether."""

    async def claim(self, owner: str, fences: Fences) -> list[int]:
        """Add one to each epoch that is as given, and return those shards."""

    async def lock_schema(self) -> None:
        """Keep other changes of the schema out, until `change_schema` or `close`."""

    async def change_schema(self, scripts: Sequence[str]) -> None:
        """In order. After an interruption the same scripts can be run again."""

    def is_open(self) -> bool: ...

    def close(self) -> None:
        """At once, whatever the server is doing."""


class Driver(Protocol):
    backend: str
    product: str
    url: Url
    translation: type[ServerTranslation]
    tables: str
    """A query for the names of the tables where ours are, or would be."""

    time_limit: str
    """A statement that ends the queries after it once they take `{}` milliseconds."""

    new_row: str
    """What follows `VALUES`, so that the assignments of an upsert can call the row `excluded`."""

    async def connect(self, use: Use) -> Connection:
        """Raises `StoreError` for a server that is set to lose what it acknowledges."""

    def remedy(self, error: Exception) -> str | None: ...

    def text(self, stored: Any) -> str:
        """From what a query gave for a column of text."""

    def on_conflict(self, key: Sequence[str]) -> str:
        """What joins an `INSERT` to the assignments for a row that has its key."""

    def after(self, key: Mapping[str, Any]) -> tuple[str, list[Any]]:
        """A condition, with its values, that starts a scan of an index just after these."""

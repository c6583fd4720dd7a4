"""A schema file is a JSON array of commands that create collections, indexes and documents.

Each can be run again, and beside another node's, because none changes or removes anything.
"""

from typing import Any

import msgspec
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import OperationFailure
from pymongo.operations import IndexModel, UpdateOne

from tenuto.store.protocol import StoreError

_NAMESPACE_EXISTS = 48


class Create(msgspec.Struct, forbid_unknown_fields=True):
    create: str


class Index(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, rename="camel"):
    name: str
    key: dict[str, int]
    unique: bool = False
    partial_filter_expression: dict[str, Any] | None = None


class CreateIndexes(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    create_indexes: str
    indexes: list[Index]


class Insert(msgspec.Struct, forbid_unknown_fields=True):
    insert: str
    documents: list[dict[str, Any]]

    def __post_init__(self) -> None:
        if not all("_id" in document for document in self.documents):
            raise ValueError("a document needs an _id, so that it is not inserted twice")


Change = Create | CreateIndexes | Insert
_ALLOWED: dict[str, type[Change]] = {
    "create": Create,
    "createIndexes": CreateIndexes,
    "insert": Insert,
}


def parse(text: str) -> list[Change]:
    """Raises `StoreError`."""
    changes: list[Change] = []
    try:
        for command in msgspec.json.decode(text, type=list[dict[str, Any]]):
            if (name := next(iter(command), "")) not in _ALLOWED:
                raise ValueError(f"it has the command {name!r}")
            changes.append(msgspec.convert(command, _ALLOWED[name]))
    except (msgspec.DecodeError, ValueError) as error:
        raise StoreError(
            f"A MongoDB schema file is refused: {error}. It may only create collections, indexes "
            f"and documents, with {', '.join(_ALLOWED)}."
        ) from None
    return changes


async def apply(db: AsyncDatabase[Any], change: Change) -> None:
    if isinstance(change, Create):
        try:
            await db.create_collection(change.create, check_exists=False)
        except OperationFailure as error:
            if error.code != _NAMESPACE_EXISTS:
                raise
    elif isinstance(change, CreateIndexes):
        indexes = msgspec.to_builtins(change.indexes)
        models = [IndexModel(index.pop("key"), **index) for index in indexes]
        await db[change.create_indexes].create_indexes(models)
    elif change.documents:
        await db[change.insert].bulk_write(
            [UpdateOne({"_id": d["_id"]}, {"$setOnInsert": d}, True) for d in change.documents]
        )

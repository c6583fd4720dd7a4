"""The tables, and what each kind of write does to them. A column has the name of its field."""

import functools
import hashlib
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from tenuto.store import protocol as p
from tenuto.store.sql import values


class RequestRow(NamedTuple):
    """A workflow id and a key together can be too long for an index, which has the key's digest."""

    domain_id: str
    workflow_id: str
    key: str
    run_id: str
    digest: bytes


class AttributeRow(NamedTuple):
    run_id: str
    name: str
    value: str
    domain_id: str
    start_time: int
    form: int
    head: str
    digest: bytes


class Table(NamedTuple):
    name: str
    row: type
    key: tuple[str, ...]


TABLES: dict[type, Table] = {
    p.PutWorkflow: Table("workflows", p.PutWorkflow, ("domain_id", "workflow_id")),
    p.PutRequest: Table("requests", RequestRow, ("domain_id", "workflow_id", "digest")),
    p.PutRun: Table("runs", p.PutRun, ("run_id",)),
    p.PutPart: Table("parts", p.PutPart, ("run_id", "key")),
    p.Chunk: Table("history", p.Chunk, ("branch", "last_id")),
    p.Queued: Table("backlog", p.Queued, ("queue", "position", "run_id")),
    p.Listing: Table("listings", p.Listing, ("run_id",)),
    p.PutAttribute: Table("attributes", AttributeRow, ("run_id", "name", "digest")),
    p.Blob: Table("blobs", p.Blob, ("domain_id", "digest")),
    p.BlobChunk: Table("blob_chunks", p.BlobChunk, ("domain_id", "digest", "position")),
    p.BlobUse: Table("blob_uses", p.BlobUse, ("domain_id", "digest", "id")),
}


class Step(NamedTuple):
    """An update is by its first field, and a delete by all of its fields."""

    verb: Literal["insert", "update", "delete"]
    table: Table
    replaces: tuple[str, ...] = ()  # What an insert sets in a row that exists. Else it is refused.


_OF_A_RUN = (p.PutRun, p.PutPart, p.PutRequest, p.Listing, p.PutAttribute)

# In the order in which they take effect.
STEPS: dict[type, tuple[Step, ...]] = {
    p.PutWorkflow: (Step("insert", TABLES[p.PutWorkflow], ("data",)),),
    p.DeleteWorkflow: (Step("delete", TABLES[p.PutWorkflow]),),
    RequestRow: (Step("insert", TABLES[p.PutRequest], ("run_id",)),),
    p.PutRun: (Step("insert", TABLES[p.PutRun], ("wake_at", "data")),),
    p.UpdateRun: (Step("update", TABLES[p.PutRun]),),
    p.DeleteRun: tuple(Step("delete", TABLES[kind]) for kind in _OF_A_RUN),
    p.PutPart: (Step("insert", TABLES[p.PutPart], ("data",)),),
    p.DeletePart: (Step("delete", TABLES[p.PutPart]),),
    p.Chunk: (Step("insert", TABLES[p.Chunk]),),
    p.DeleteBranch: (Step("delete", TABLES[p.Chunk]),),
    p.Queued: (Step("insert", TABLES[p.Queued]),),
    p.Dequeue: (Step("delete", TABLES[p.Queued]),),
    p.Listing: (Step("insert", TABLES[p.Listing]),),
    p.UpdateListing: (Step("update", TABLES[p.Listing]),),
    p.ClearAttributes: (Step("delete", TABLES[p.PutAttribute]),),
    AttributeRow: (Step("insert", TABLES[p.PutAttribute]),),
    p.BlobUse: (Step("insert", TABLES[p.BlobUse]),),
}

Rows = dict[type, list[Any]]
"""Those of one commit, by the kinds of `STEPS` and in their order."""


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]


@functools.cache
def fields(kind: type) -> dict[str, type]:
    """Each with its type, whether or not it may be None."""
    hints = typing.get_type_hints(kind)
    return {name: (*typing.get_args(hint), hint)[0] for name, hint in hints.items()}


@functools.cache
def places(kind: type, of: type) -> tuple[int, ...]:
    """Where a kind of row has fields of a type."""
    return tuple(at for at, each in enumerate(fields(kind).values()) if each is of)


def columns(names: Iterable[str], table: str = "") -> str:
    return ", ".join(f'{table}"{name}"' for name in names)


def replacing(names: Iterable[str]) -> str:
    return ", ".join(f"{name} = excluded.{name}" for name in names)


def of(batches: Sequence[p.Batch]) -> Rows:
    found: defaultdict[type, list[Any]] = defaultdict(list)
    for batch in batches:
        for write in batch.writes:
            found[type(write)].append(write)
    if requests := found.get(p.PutRequest):
        # PostgreSQL's one statement could not see, and so not delete, a row that it inserts.
        gone = {write.run_id for write in found.get(p.DeleteRun, ())}
        kept = (each for each in requests if each.run_id not in gone)
        found[RequestRow] = [RequestRow._make((*each, digest(each.key))) for each in kept]
    if attributes := found.get(p.PutAttribute):
        found[AttributeRow] = list(map(_attribute_row, attributes))
    return {kind: rows for kind in STEPS if (rows := found.get(kind))}


def _attribute_row(write: p.PutAttribute) -> AttributeRow:
    run_id, name, value, domain_id, start_time = write
    text, form = values.sortable(value), values.form(value)
    return AttributeRow(
        run_id, name, text, domain_id, start_time, form, text[: values.HEAD], digest(text)
    )


def as_written(row: Any) -> Any:
    """The write, or the blob, that a table's row stands for."""
    if isinstance(row, RequestRow):
        return p.PutRequest(*row[:4])
    if isinstance(row, AttributeRow):
        value = values.restored(row.value, row.form)
        return p.PutAttribute(row.run_id, row.name, value, row.domain_id, row.start_time)
    return row._replace(sealed=bool(row.sealed)) if isinstance(row, p.Blob) else row


def size(rows: Rows) -> int:
    """About how many bytes they take."""
    return sum(
        200 * len(some) + sum([len(row[at]) for at in places(kind, bytes) for row in some])
        for kind, some in rows.items()
    )


def record(kind: Any, stored: Sequence[Any], text: Callable[[Any], str]) -> Any:
    """From what a query gave for its columns."""
    row = list(stored)
    for at in places(kind, str):
        if row[at] is not None:
            row[at] = text(row[at])
    return kind._make(row)

"""Blind writes with their own timestamps, so that applying one late or twice changes nothing.

Journals hold them, so their kinds and values are part of the stored format.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from tenuto.env import DAY, SECOND
from tenuto.store.cassandra.session import Session, Statement, each
from tenuto.wire.limits import KIB, MIB

KEY_BYTES = 60 * KIB  # Cassandra allows 64 KiB.

# Cassandra warns of a batch over several partitions beyond these, and later refuses it.
_MIXED_BYTES, _MIXED_PARTITIONS = 4 * KIB, 10
_BATCH_BYTES = 256 * KIB
_ROW_OVERHEAD = 100

_RECORD = "(id, key, size, small, large) VALUES (?, ?, ?, ?, ?)"
_ENTRY = "(id, position, run_id, live, data) VALUES (?, ?, ?, ?, ?)"
_STATEMENTS = {
    "put": f"INSERT INTO ${{}} {_RECORD} USING TIMESTAMP ? AND TTL ?",
    "enter": f"INSERT INTO ${{}} {_ENTRY} USING TIMESTAMP ? AND TTL ?",
    "mark": "INSERT INTO ${} (shelf, name, bucket, writer, stamp) VALUES (?, ?, ?, ?, ?)"
    " USING TIMESTAMP ?",
    "drop": "DELETE FROM ${} USING TIMESTAMP ? WHERE id = ?",
}

VALUE_BYTES = 15 * MIB  # Cassandra's default limit on a request and on a mutation is 16 MiB.


class Mutation(NamedTuple):
    kind: str
    table: str
    values: tuple[Any, ...]


def key(*parts: str | int) -> str:
    """A partition's key, which is never empty."""
    return msgspec.json.encode(parts).decode()


def parts_of(text: str) -> list[Any]:
    return msgspec.json.decode(text, type=list[Any])


def grace(table: str) -> int:
    """How long a removed row stays, in seconds. It is the table's `gc_grace_seconds`.

    A read fails at 100,000 tombstones, which a queue would soon have. So where rows are removed one
    by one they are overwritten with a row that expires just as a tombstone could be purged.
    """
    return (10 if table == "parts" else 1) * DAY // SECOND


def size(mutation: Mutation) -> int:
    return _ROW_OVERHEAD + sum(len(v) for v in mutation.values if type(v) is not int)


async def apply(session: Session, mutations: Iterable[Mutation]) -> None:
    """Marks go last: `indexes` counts on a mark's entries being there once it is."""
    rows: list[Mutation] = []
    marks: dict[Mutation, None] = {}
    for mutation in mutations:
        if mutation.kind == "mark":
            marks[mutation] = None
        else:
            rows.append(mutation)
    for phase in filter(None, (rows, marks)):
        await each(map(session.write, _requests(phase)))


def _requests(mutations: Iterable[Mutation]) -> Iterator[list[Statement]]:
    partitions = defaultdict[str, list[Mutation]](list)
    for mutation in mutations:
        partitions[mutation.values[mutation.kind == "drop"]].append(mutation)
    mixed: list[Statement] = []
    mixed_bytes = mixed_partitions = 0
    for rows in partitions.values():
        own: list[Statement] = []
        own_bytes = 0
        for row in rows:
            row_bytes = size(row)
            if own and own_bytes + row_bytes > _BATCH_BYTES:
                yield own
                own, own_bytes = [], 0
            own.append((_STATEMENTS[row.kind].format(row.table), row.values))
            own_bytes += row_bytes
        if own_bytes > _MIXED_BYTES:
            yield own
            continue
        tables = len({row.table for row in rows})  # Each counts as a partition.
        if mixed_bytes + own_bytes > _MIXED_BYTES or mixed_partitions + tables > _MIXED_PARTITIONS:
            yield mixed
            mixed, mixed_bytes, mixed_partitions = [], 0, 0
        mixed += own
        mixed_bytes, mixed_partitions = mixed_bytes + own_bytes, mixed_partitions + tables
    if mixed:
        yield mixed

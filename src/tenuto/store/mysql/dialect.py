"""MySQL's SQL. A whole commit is a script, since prepared statements would take a round trip each.

Values become literals through the driver's escaping, whose SQL mode each connection sets.
"""

import string
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from asyncmy.converters import escape_item

from tenuto.store.sql import rows
from tenuto.store.sql.driver import Fences
from tenuto.store.sql.rows import Step, columns
from tenuto.store.sql.translation import ServerTranslation
from tenuto.wire.limits import MIB

NEW_ROW = "AS excluded"
ON_CONFLICT = "ON DUPLICATE KEY UPDATE"

_STATEMENT_ROWS = 250  # An update's CASE takes the square of this.
_STATEMENT_BYTES = 1 * MIB


def literal(value: Any) -> str:
    return str(escape_item(value, "utf8mb4"))


def bound(query: str, values: Sequence[Any]) -> str:
    first, *rest = query.split("?")
    return first + "".join(literal(value) + text for value, text in zip(values, rest, strict=True))


def fence(fences: Fences) -> str:
    """It locks each shard and changes nothing, or fails the script with a null epoch."""
    return (
        f"INSERT INTO shards (shard, epoch) VALUES {', '.join(map(literal, fences))} {NEW_ROW}"
        f" {ON_CONFLICT} epoch = IF(shards.epoch = excluded.epoch, shards.epoch, NULL)"
    )


def claim(owner: str, fences: Fences) -> list[str]:
    """The first statement selects the shards that are won."""
    still = f"WHERE (shard, epoch) IN {literal(list(fences))}"
    shards = "shards FORCE INDEX (PRIMARY)"
    return [
        f"SELECT shard FROM {shards} {still} ORDER BY shard FOR UPDATE",
        f"UPDATE {shards} SET epoch = epoch + 1, owner = {literal(owner)} {still}",
    ]


def writes(written: rows.Rows) -> Iterator[str]:
    for kind, all_rows in written.items():
        names = list(rows.fields(kind))
        for some in _groups([escape_item(value, "utf8mb4") for value in row] for row in all_rows):
            for step in rows.STEPS[kind]:
                yield _statement(step, names, some)


def _groups(literals: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    """A row that is too large for any has a statement to itself."""
    group, size = list[list[str]](), 0
    for row in literals:
        length = sum(map(len, row))
        if group and (size + length > _STATEMENT_BYTES or len(group) == _STATEMENT_ROWS):
            yield group
            group, size = [], 0
        group.append(row)
        size += length
    yield group


def _statement(step: Step, names: list[str], some: list[list[str]]) -> str:
    table = step.table.name
    # Left to itself the planner scans a small table, and waits for the rows of other nodes.
    index = "PRIMARY" if names[0] == step.table.key[0] else f"{table}_by_run"
    if step.verb == "update":
        cases = (
            f"{name} = CASE {names[0]} {' '.join([f'WHEN {r[0]} THEN {r[at]}' for r in some])} END"
            for at, name in enumerate(names[1:], 1)
        )
        keys = ", ".join([row[0] for row in some])
        return (
            f"UPDATE {table} FORCE INDEX ({index}) SET {', '.join(cases)}"
            f" WHERE {names[0]} IN ({keys})"
        )
    tuples = ", ".join([f"({', '.join(row)})" for row in some])
    if step.verb == "delete":
        return (
            f"DELETE {table} FROM {table} FORCE INDEX ({index})"
            f" WHERE ({columns(names)}) IN ({tuples})"
        )
    upsert = f" {NEW_ROW} {ON_CONFLICT} {rows.replacing(step.replaces)}" if step.replaces else ""
    return f"INSERT INTO {table} ({columns(names)}) VALUES {tuples}{upsert}"


class MySqlTranslation(ServerTranslation):
    @staticmethod
    def indexed(table: str, alias: str, index: str | None) -> str:
        return f"{table} {alias} FORCE INDEX ({index or 'PRIMARY'})"

    def _with_listings(self, source: str, run_id: str) -> str:
        listings = self.indexed("listings", "l", None)
        return f"{source} STRAIGHT_JOIN {listings} ON l.run_id = {run_id}"

    def _like(self, column: str, pattern: str) -> str:
        """No collation ignores the case of ASCII letters alone, so the pattern's are lowered."""
        pattern = pattern.encode().lower().decode()
        for letter in string.ascii_lowercase:
            if letter in pattern:
                column = f"replace({column}, '{letter.upper()}', '{letter}')"
        return (
            f"convert({column} USING utf8mb4) COLLATE utf8mb4_0900_bin LIKE {self._bind(pattern)}"
        )

    def _order(self, key: str, descending: bool) -> str:
        return f"{key} DESC" if descending else f"{key} IS NULL, {key}"

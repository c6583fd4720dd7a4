"""PostgreSQL's SQL. A whole commit is one statement, with an array for each column.

No statement joins tables in a way that leaves the planner a choice. A plan that was made while a
table was empty is still the right one at a million rows.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from tenuto.store.sql import rows
from tenuto.store.sql.rows import Step, columns
from tenuto.store.sql.translation import ServerTranslation
from tenuto.store.sql_search import Plan

_TYPES = {str: "text", int: "bigint", float: "float8", bool: "boolean", bytes: "bytea"}
_PLACEHOLDER = re.compile(r"IN \?|\?")

_LOCKED = """
    SELECT s.shard FROM unnest($1::bigint[], $2::bigint[]) seen (shard, epoch), LATERAL (
        SELECT shard FROM shards WHERE shard = seen.shard AND epoch = seen.epoch FOR {}
    ) s
"""
CLAIM = f"""
    UPDATE shards SET epoch = epoch + 1, owner = $3
    WHERE shard = ANY (ARRAY({_LOCKED.format("UPDATE")})) RETURNING shard
"""


def escaped(text: str) -> str:
    """Without NUL, and in the same order."""
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


def unescaped(text: str) -> str:
    return text.replace("\1\1", "\0").replace("\1\2", "\1") if "\1" in text else text


def all_escaped(texts: Sequence[Any]) -> Sequence[Any]:
    together = "".join(filter(None, texts))
    if "\0" in together or "\1" in together:
        return [text and escaped(text) for text in texts]
    return texts


def bound(query: str, values: Sequence[Any]) -> list[Any]:
    """The query with numbered and typed placeholders, and then its arguments."""
    types, arguments = list[type](), []
    for value in values:
        kind = type(value[0] if type(value) is list else value)
        if kind is str:
            value = escaped(value) if type(value) is str else all_escaped(value)
        types.append(kind)
        arguments.append(value)
    number = _numbered if len(query) < 2000 else _numbered.__wrapped__
    return [number(query, tuple(types)), *arguments]


@functools.lru_cache(256)
def _numbered(query: str, types: tuple[type, ...]) -> str:
    typed = (f"${number}::{_TYPES[kind]}" for number, kind in enumerate(types, 1))
    return _PLACEHOLDER.sub(
        lambda found: next(typed) if found[0] == "?" else f"= ANY ({next(typed)}[])", query
    )


def on_conflict(key: Sequence[str]) -> str:
    return f"ON CONFLICT ({columns(key)}) DO UPDATE SET"


@functools.lru_cache(1024)
def commit(kinds: tuple[type, ...]) -> str:
    """It takes the shards, their epochs and each kind's columns. It says if the fence held."""
    locked = _LOCKED.format("SHARE")
    parts = [f"fence AS (SELECT count(*) = cardinality($1::bigint[]) AS holds FROM ({locked}) l)"]
    numbers, latest = itertools.count(3), dict[str, str]()
    for kind in kinds:
        fields = rows.fields(kind)
        arrays = [f"${next(numbers)}::{_TYPES[each]}[]" for each in fields.values()]
        for step in rows.STEPS[kind]:
            ready = "(SELECT holds FROM fence)"
            if earlier := latest.get(step.table.name):  # Else they would run in any order.
                ready += f" AND (SELECT count(*) FROM {earlier}) >= 0"
            latest[step.table.name] = name = f"step{len(parts)}"
            parts.append(f"{name} AS ({_step(step, list(fields), arrays, ready)} RETURNING 1)")
    return f"WITH {', '.join(parts)} SELECT holds FROM fence"


def _step(step: Step, names: list[str], arrays: list[str], ready: str) -> str:
    table, given = step.table.name, f"unnest({', '.join(arrays)}) given ({columns(names)})"
    if step.verb == "insert":
        insert = f"INSERT INTO {table} ({columns(names)}) SELECT * FROM {given} WHERE {ready}"
        if not step.replaces:
            return insert
        return f"{insert} {on_conflict(step.table.key)} {rows.replacing(step.replaces)}"
    # Rows are found by key and then named by place. Under the fence nobody else can move them.
    if step.verb == "update":
        changes = ", ".join(f"{name} = given.{name}" for name in names[1:])
        place = f"SELECT ctid FROM {table} WHERE {names[0]} = given.{names[0]}"
        return f"UPDATE {table} t SET {changes} FROM {given} WHERE t.ctid = ({place}) AND {ready}"
    same = " AND ".join(f"{name} = given.{name}" for name in names)
    places = (
        f"SELECT t.ctid FROM {given}, LATERAL (SELECT ctid FROM {table} WHERE {same} OFFSET 0) t"
    )
    return f"DELETE FROM {table} WHERE ctid = ANY (ARRAY({places})) AND {ready}"


class PostgresTranslation(ServerTranslation):
    @staticmethod
    def indexed(table: str, alias: str, index: str | None) -> str:
        """The schema explains the condition."""
        source = f"(SELECT * FROM {table} WHERE run_id <> '{index}')" if index else table
        return f"{source} {alias}"

    def _with_listings(self, source: str, run_id: str) -> str:
        return f"{source}, LATERAL (SELECT * FROM listings WHERE run_id = {run_id} OFFSET 0) l"

    def _like(self, column: str, pattern: str) -> str:
        """In the collation "C", only ASCII letters have a case."""
        return f"lower({column}) LIKE {self._bind(pattern.encode().lower().decode())}"

    def _order(self, key: str, descending: bool) -> str:
        return f"{key} {'DESC' if descending else 'ASC'} NULLS LAST"

    def _start_order(self, plan: Plan, direction: str) -> str:
        """The planner does not see that a status which is null is the same in every row."""
        status = f"l.close_status {direction}, " if plan.through == "listings_by_status" else ""
        return status + super()._start_order(plan, direction)

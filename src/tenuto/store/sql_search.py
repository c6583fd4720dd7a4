"""Translates a query into SQL. Names come from a fixed table, and every value is a parameter.

The planner has no statistics, so this picks the index: the one of the most selective equality that
all results must meet. Each such index ends in the start time, which gives the default order.
"""

from collections.abc import Callable
from typing import Any

from tenuto.search.attributes import Value
from tenuto.search.query import IS_OPEN, All, Either, Filter, Not, Query, Test
from tenuto.store.protocol import Place

_COLUMNS = {
    "DomainID": "l.domain_id",
    "WorkflowID": "l.workflow_id",
    "RunID": "l.run_id",
    "WorkflowType": "l.workflow_type",
    "TaskList": "l.task_list",
    "CronSchedule": "l.cron_schedule",
    "IsCron": "(l.cron_schedule IS NOT NULL)",
    "ClusterAttributeScope": "l.cluster_scope",
    "ClusterAttributeName": "l.cluster_name",
    "StartTime": "l.start_time",
    "ExecutionTime": "l.execution_time",
    "ScheduledExecutionTime": "l.execution_time",
    "CloseTime": "l.close_time",
    "UpdateTime": "l.update_time",
    "CloseStatus": "l.close_status",
    "ExecutionStatus": "l.execution_status",
    "HistoryLength": "l.history_length",
    "NumClusters": "(0 + 1)",
}
_NAMES = ("RunID", "WorkflowID", "WorkflowType")
_FEW = 100_000  # Matches of a custom attribute that are cheaper to look up than to scan for.
_CLOSED_FROM = 2  # The execution status that stands for the first close status.


class Translation:
    """`scalar` runs a query, for the translation to see how common an attribute's values are."""

    def __init__(self, domain_id: str, scalar: Callable[[str, dict[str, Any]], Any]) -> None:
        self.values: dict[str, Any] = {"domain": domain_id}
        self._scalar = scalar

    def count(self, query: Query) -> str:
        source, conditions, _ = self._plan(query.filter)
        return f"SELECT count(*) FROM {source} WHERE {_join('AND', conditions)}"

    def page(self, query: Query, after: Place | None, limit: int) -> str:
        """Selects the row id of each run."""
        order = "DESC" if query.descending else "ASC NULLS LAST"
        pages = " UNION ".join(
            f"SELECT * FROM ({self._page(query._replace(filter=branch), after, limit)})"
            for branch in _branches(query.filter)
        )
        return f"SELECT id FROM ({pages}) ORDER BY key {order}, run_id DESC LIMIT {limit:d}"

    def _page(self, query: Query, after: Place | None, limit: int) -> str:
        source, conditions, start_time = self._plan(query.filter)
        by_start = query.order_by == "StartTime"
        key = start_time if by_start else self._key(query)
        if after is not None:
            beyond, tie = "<" if query.descending else ">", f"l.run_id < {self._bind(after.run_id)}"
            last = self._bind(after.key)
            later = f"{key} {beyond}= {last} AND ({key} {beyond} {last} OR {tie})"
            if after.key is None:
                later = f"{key} IS NULL AND {tie}"
            elif not by_start:
                later = f"({later} OR {key} IS NULL)"
            conditions.append(later)
        order = "DESC" if query.descending else "ASC" if by_start else "ASC NULLS LAST"
        return (
            f"SELECT l.rowid AS id, l.run_id, {key} AS key FROM {source}"
            f" WHERE {_join('AND', conditions)}"
            f" ORDER BY {key} {order}, l.run_id DESC LIMIT {limit:d}"
        )

    def rows(self, query: Query) -> str:
        """Selects the sort key and the listing for each row id in the JSON array `ids`."""
        return (
            f"SELECT {self._key(query)}, l.* FROM json_each(:ids) found"
            " CROSS JOIN listings l ON l.rowid = found.value ORDER BY found.rowid"
        )

    def _key(self, query: Query) -> str:
        if query.order_by in _COLUMNS:
            return _COLUMNS[query.order_by]
        best, name = "max" if query.descending else "min", self._bind(query.order_by)
        return (
            f"(SELECT {best}(value) FROM attributes INDEXED BY attributes_by_run"
            f" WHERE run_id = l.run_id AND name = {name})"
        )

    def _bind(self, value: Value | None) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return f":{name}"

    def _plan(self, where: Filter) -> tuple[str, list[str], str]:
        """What to select from, the conditions, and the start time that its index orders by."""
        required = [_indexable(part) for part in _conjuncts(where)]
        required += [implied for part in required for implied in _implied(part)]
        equal = {t.name: t for t in required if isinstance(t, Test) and t.operator == "="}
        custom = [test for test in equal.values() if test.name not in _COLUMNS]
        source, start_time, conditions = "listings l", "l.start_time", ["l.domain_id = :domain"]
        tests = [part for part in required if isinstance(part, Test)]
        named = {test.name for test in tests if test.operator in ("=", "in")}
        rare = (
            t.name not in _COLUMNS and t.operator != "=" and self._matches(t) < _FEW for t in tests
        )
        if "WorkflowID" in named and "RunID" not in named:
            source += " INDEXED BY listings_by_id"
        elif "RunID" in named or any(rare):
            conditions = ["+l.domain_id = :domain"]  # The plus leaves only the run id's index.
        elif custom:
            rarest = min(custom, key=self._matches) if len(custom) > 1 else custom[0]
            required.remove(rarest)
            source = "attributes a CROSS JOIN listings l ON l.run_id = a.run_id"
            start_time, conditions = "a.start_time", [self._attribute(rarest, "a.")]
        elif "CloseStatus" in equal or IS_OPEN in required:
            completed = equal.get("CloseStatus") == Test("CloseStatus", "=", (0,))
            by = "type" if completed and "WorkflowType" in equal else "status"
            source += f" INDEXED BY listings_by_{by}"
        return source, conditions + [self._condition(part) for part in required], start_time

    def _condition(self, where: Filter) -> str:
        if isinstance(where, All | Either):
            word = "AND" if isinstance(where, All) else "OR"
            return _join(word, [self._condition(part) for part in where.parts])
        if isinstance(where, Not):
            if where.test.operator == "exists" and where.test.name in _COLUMNS:
                return f"{_COLUMNS[where.test.name]} IS NULL"
            return f"({self._condition(where.test)}) IS NOT TRUE"
        if where.name in _COLUMNS:
            return self._test(_COLUMNS[where.name], where)
        if self._matches(where) < _FEW:
            return f"l.run_id IN (SELECT run_id FROM attributes WHERE {self._attribute(where)})"
        return (
            "EXISTS (SELECT 1 FROM attributes INDEXED BY attributes_by_run"
            f" WHERE run_id = l.run_id AND {self._attribute(where)})"
        )

    def _matches(self, test: Test) -> int:
        some = f"SELECT 1 FROM attributes WHERE {self._attribute(test)} LIMIT {_FEW}"
        return int(self._scalar(f"SELECT count(*) FROM ({some})", self.values))

    def _attribute(self, test: Test, table: str = "") -> str:
        named = f"{table}domain_id = :domain AND {table}name = {self._bind(test.name)}"
        return f"{named} AND {self._test(f'{table}value', test)}"

    def _test(self, column: str, test: Test) -> str:
        values = [self._bind(value) for value in test.values]
        match test.operator:
            case "exists":
                return f"{column} IS NOT NULL"
            case "in":
                return f"{column} IN ({', '.join(values)})"
            case "between":
                return f"{column} BETWEEN {values[0]} AND {values[1]}"
            case "like":
                return f"{column} LIKE {values[0]} ESCAPE '\\'"
            case "phrase":
                return _join("OR", [f"instr({column}, {value}) > 0" for value in values])
            case "=" | "<" | "<=" | ">" | ">=":
                return f"{column} {test.operator} {values[0]}"


def _conjuncts(where: Filter) -> tuple[Filter, ...]:
    return where.parts if isinstance(where, All) else (where,)


def _indexable(where: Filter) -> Filter:
    """The same condition, spelled so that `_plan` finds an index for it."""
    if isinstance(where, Either) and (tests := _equalities(where)):
        name, *others = {test.name for test in tests}
        if not others:
            return Test(name, "in", tuple(value for test in tests for value in test.values))
    return IS_OPEN if where == Not(Test("CloseTime", "exists")) else where


def _equalities(where: Either) -> list[Test]:
    """Its parts, if each names an id or a type."""
    tests = [
        t for t in where.parts if isinstance(t, Test) and t.operator == "=" and t.name in _NAMES
    ]
    return tests if len(tests) == len(where.parts) else []


def _branches(where: Filter) -> list[Filter]:
    """Split cadence-web's search for "this id or run or type" into one for each index."""
    parts = _conjuncts(where)
    for part in parts:
        if isinstance(part, Either) and len(part.parts) <= len(_NAMES) and _equalities(part):
            rest = [other for other in parts if other is not part]
            return [All((test, *rest)) for test in part.parts]
    return [where]


def _implied(where: Filter) -> list[Filter]:
    """An execution status has no index, but tells the close status, which has."""
    if not (isinstance(where, Test) and where[:2] == ("ExecutionStatus", "=")):
        return []
    status = int(where.values[0]) - _CLOSED_FROM
    return [IS_OPEN if status < 0 else Test("CloseStatus", "=", (status,))]


def _join(word: str, parts: list[str]) -> str:
    """As a balanced tree, because SQL limits the depth of an expression."""
    if len(parts) == 1:
        return f"({parts[0]})"
    half = len(parts) // 2
    return f"({_join(word, parts[:half])} {word} {_join(word, parts[half:])})"

"""Translates a query into SQL. Names come from a fixed table, and every value is a parameter.

A planner's statistics are missing or stale, so this picks the index: the one of the most selective
equality that all results must meet. Each such index ends in the start time, which gives the default
order. A subclass has what is peculiar to one database.
"""

import abc
from typing import Any, NamedTuple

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
    "IsCron": "(CASE WHEN l.cron_schedule IS NULL THEN 0 ELSE 1 END)",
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
_INDEXED = ("WorkflowType", "CloseStatus")
_COMPLETED = Test("CloseStatus", "=", (0,))
_FEW = 100_000  # Matches of a custom attribute that are cheaper to look up than to scan for.
_CLOSED_FROM = 2  # The execution status that stands for the first close status.


class Plan(NamedTuple):
    source: str
    conditions: list[str]
    first: str = "l"  # The table that is read first, in order of its start time.
    through: str = ""  # The index of the listings, if they are read first.
    term: Filter | None = None  # What the index serves, unless that is an id or the database picks.


class Translation(abc.ABC):
    """In its SQL, `l` is a run's listing and `a` one of its attributes."""

    def __init__(self, domain_id: str) -> None:
        self.values: dict[str, Any] = {"domain": domain_id}
        self.few = _FEW

    @staticmethod
    @abc.abstractmethod
    def indexed(table: str, alias: str, index: str | None) -> str:
        """A table that is read by this index, or else by its primary key."""

    @abc.abstractmethod
    def _matches(self, test: Test) -> int:
        """The result of `probe`."""

    @abc.abstractmethod
    def _by_run_id(self, rare: Test | None) -> tuple[str, str]:
        """Listings, and the test of their domain, if the query or a rare value gives their ids."""

    @abc.abstractmethod
    def _by_attribute(self) -> str:
        """Attributes by their values, and then their listings."""

    @abc.abstractmethod
    def _by_value(self) -> str: ...

    @abc.abstractmethod
    def _by_run(self) -> str: ...

    @abc.abstractmethod
    def _has(self, test: Test) -> str:
        """That the listing's run has an attribute which passes."""

    @abc.abstractmethod
    def _value(self, test: Test) -> str:
        """That the attribute's value passes."""

    @abc.abstractmethod
    def _like(self, column: str, pattern: str) -> str:
        """It ignores the case of ASCII letters only, and a backslash escapes."""

    @abc.abstractmethod
    def _contains(self, column: str, text: str) -> str: ...

    def _order(self, key: str, descending: bool) -> str:
        """With nulls last."""
        return f"{key} DESC" if descending else f"{key} ASC NULLS LAST"

    def _start_order(self, plan: Plan, direction: str) -> str:
        return f"{plan.first}.start_time {direction}"

    def count(self, query: Query) -> str:
        plan = self._plan(query.filter)
        return f"SELECT count(*) FROM {plan.source} WHERE {join('AND', plan.conditions)}"

    def probe(self, test: Test) -> str:
        """Counts the values that pass, as long as they are few."""
        some = f"SELECT 1 FROM {self._by_value()} WHERE {self._attribute(test)} LIMIT {self.few}"
        return f"SELECT count(*) FROM ({some}) passing"

    def _pages(self, query: Query, after: Place | None, limit: int, column: str) -> str:
        """Selects a column of each run's listing as `extra`, its `run_id` and its `sort_key`."""
        pages = " UNION ".join(
            f"SELECT * FROM ({self._page(query._replace(filter=branch), after, limit, column)}) b"
            for branch in _branches(query.filter)
        )
        order = self._order("sort_key", query.descending)
        return f"SELECT * FROM ({pages}) pages ORDER BY {order}, run_id DESC LIMIT {limit:d}"

    def _page(self, query: Query, after: Place | None, limit: int, column: str) -> str:
        plan, by_start = self._plan(query.filter), query.order_by == "StartTime"
        key = f"{plan.first}.start_time" if by_start else self._key(query)
        run_id = f"{plan.first}.run_id"
        if after is not None:
            plan.conditions.append(self._later(query, after, key, run_id))
        if by_start:
            order = self._start_order(plan, "DESC" if query.descending else "ASC")
        else:
            order = self._order(key, query.descending)
        return (
            f"SELECT {column} AS extra, l.run_id, {key} AS sort_key FROM {plan.source}"
            f" WHERE {join('AND', plan.conditions)}"
            f" ORDER BY {order}, {run_id} DESC LIMIT {limit:d}"
        )

    def _later(self, query: Query, after: Place, key: str, run_id: str) -> str:
        beyond, tie = "<" if query.descending else ">", f"{run_id} < {self._bind(after.run_id)}"
        if after.key is None:
            return f"{key} IS NULL AND {tie}"
        last = self._bind(after.key)
        later = f"{key} {beyond}= {last} AND ({key} {beyond} {last} OR {tie})"
        return later if query.order_by == "StartTime" else f"({later} OR {key} IS NULL)"

    def _key(self, query: Query) -> str:
        if query.order_by in _COLUMNS:
            return _COLUMNS[query.order_by]
        best, name = "max" if query.descending else "min", self._bind(query.order_by)
        return (
            f"(SELECT {best}(a.value) FROM {self._by_run()}"
            f" WHERE a.run_id = l.run_id AND a.name = {name})"
        )

    def _bind(self, value: Value | None) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return f":{name}"

    def _plan(self, where: Filter) -> Plan:
        required = [_indexable(part) for part in conjuncts(where)]
        required += [implied for part in required for implied in _implied(part)]
        tests = [part for part in required if isinstance(part, Test)]
        equal = {test.name: test for test in tests if test.operator == "="}
        named = {test.name for test in tests if test.operator in ("=", "in")}
        custom = [test for test in equal.values() if test.name not in _COLUMNS]
        ranges = (test for test in tests if test.name not in _COLUMNS and test.operator != "=")
        status = equal.get("CloseStatus", IS_OPEN if IS_OPEN in required else None)
        rare = None
        if "WorkflowID" in named and "RunID" not in named:
            plan = self._through("listings_by_id")
        elif "RunID" in named or (
            rare := next((test for test in ranges if self._matches(test) < self.few), None)
        ):
            source, in_domain = self._by_run_id(rare)
            plan = Plan(source, [in_domain], term=rare)
        elif custom:
            rarest = min(custom, key=self._matches) if len(custom) > 1 else custom[0]
            required.remove(rarest)
            plan = Plan(self._by_attribute(), [self._attribute(rarest)], "a", term=rarest)
        elif "WorkflowType" in equal and status in (None, _COMPLETED):
            plan = self._through("listings_by_type", equal["WorkflowType"])
        elif status:
            plan = self._through("listings_by_status", status)
        else:
            is_free = len(_branches(where)) > 1 or not named.isdisjoint(_INDEXED)
            plan = self._through("listings_by_start", None if is_free else All(()))
        plan.conditions.extend(map(self._condition, required))
        return plan

    def _through(self, index: str, term: Filter | None = None) -> Plan:
        source = self.indexed("listings", "l", index)
        return Plan(source, ["l.domain_id = :domain"], through=index, term=term)

    def _condition(self, where: Filter) -> str:
        if isinstance(where, All | Either):
            word = "AND" if isinstance(where, All) else "OR"
            return join(word, [self._condition(part) for part in where.parts])
        if isinstance(where, Not):
            if where.test.operator == "exists" and where.test.name in _COLUMNS:
                return f"{_COLUMNS[where.test.name]} IS NULL"
            return f"({self._condition(where.test)}) IS NOT TRUE"
        if where.name in _COLUMNS:
            return self._test(_COLUMNS[where.name], where)
        return self._has(where)

    def _of_the_run(self, test: Test) -> str:
        return (
            f"SELECT 1 FROM {self._by_run()} WHERE a.run_id = l.run_id AND {self._attribute(test)}"
        )

    def _attribute(self, test: Test) -> str:
        return f"a.domain_id = :domain AND a.name = {self._bind(test.name)} AND {self._value(test)}"

    def _test(self, column: str, test: Test) -> str:
        if test.operator == "like":
            return self._like(column, str(test.values[0]))
        values = [self._bind(value) for value in test.values]
        match test.operator:
            case "exists":
                return f"{column} IS NOT NULL"
            case "in":
                return f"{column} IN ({', '.join(values)})"
            case "between":
                return f"{column} BETWEEN {values[0]} AND {values[1]}"
            case "phrase":
                return join("OR", [self._contains(column, value) for value in values])
            case "=" | "<" | "<=" | ">" | ">=":
                return f"{column} {test.operator} {values[0]}"


def conjuncts(where: Filter) -> tuple[Filter, ...]:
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
    parts = conjuncts(where)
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


def join(word: str, parts: list[str]) -> str:
    """As a balanced tree, because SQL limits the depth of an expression."""
    if len(parts) == 1:
        return f"({parts[0]})"
    half = len(parts) // 2
    return f"({join(word, parts[:half])} {word} {join(word, parts[half:])})"

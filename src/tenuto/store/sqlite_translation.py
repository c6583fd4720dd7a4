"""What is peculiar to SQLite in the translation of a query.

A page in order of start time is found by a walk along an index in that order. That is slow where
the matches of a custom attribute's range lie far along it, so samples are taken first. If they find
too few, the first matches are picked from the attributes' own index, which costs an eighth as much
for each row. The samples decide only how long a search takes, never what it finds.
"""

import json
from collections.abc import Callable
from typing import Any

from tenuto.search.attributes import SYSTEM
from tenuto.search.query import All, Query, Test
from tenuto.store.protocol import Place
from tenuto.store.sql_search import Plan, Translation, conjuncts, join

_RANGES = ("<", "<=", ">", ">=", "between", "in", "exists")  # An index reads only what passes.
_SAMPLE = 200  # Runs.


class SqliteTranslation(Translation):
    """`scalar` runs a query, for the translation to see how common an attribute's values are."""

    def __init__(self, domain_id: str, scalar: Callable[[str, dict[str, Any]], Any]) -> None:
        super().__init__(domain_id)
        self._scalar = scalar
        self._counts: dict[Test, int] = {}

    def find(self, query: Query, after: Place | None, limit: int) -> list[int]:
        """The row id of each run on the page."""
        ids: list[int] = []
        if test := self._range_to_pick_from(query, after, limit):
            enough = 2 * limit  # Other terms turn some down, and a run may have several values.
            picked = self._pick(test, query, after, enough)
            ids = self._among([run_id for _, run_id in picked], query, limit)
            if len(ids) == limit or len(picked) < enough:
                return ids
            after = Place(*picked[-1])
        return ids + self._all("id", self.page(query, after, limit - len(ids)))

    def page(self, query: Query, after: Place | None, limit: int) -> str:
        """Selects the row id of each run."""
        return f"SELECT extra AS id FROM ({self._pages(query, after, limit, 'l.rowid')})"

    def rows(self, query: Query) -> str:
        """Selects the sort key and the listing for each row id in the JSON array `ids`."""
        return (
            f"SELECT {self._key(query)}, l.* FROM json_each(:ids) found"
            " CROSS JOIN listings l ON l.rowid = found.value ORDER BY found.rowid"
        )

    @staticmethod
    def indexed(table: str, alias: str, index: str | None) -> str:
        """Where no equality decides, SQLite may know better, as with a list of types."""
        is_free = index in (None, "listings_by_start")
        return f"{table} {alias}" if is_free else f"{table} {alias} INDEXED BY {index}"

    def _all(self, column: str, select: str) -> list[Any]:
        """As one row, because a thread has to win the GIL back after each."""
        array = f"SELECT json_group_array({column}) FROM ({select}) l"
        return list(json.loads(self._scalar(array, self.values)))

    def _among(self, run_ids: list[str], query: Query, limit: int) -> list[int]:
        sql = SqliteTranslation(self.values["domain"], self._scalar)
        sql.few = 0  # Other attributes are then looked up for these runs alone.
        where = All((Test("RunID", "in", tuple(run_ids)), *conjuncts(query.filter)))
        return sql._all("id", sql.page(query._replace(filter=where), None, limit))

    def _range_to_pick_from(self, query: Query, after: Place | None, limit: int) -> Test | None:
        ranges = [t for t in _tests(query) if t.name not in SYSTEM and t.operator in _RANGES]
        if not ranges or query.order_by != "StartTime":
            return None
        plan = self._plan(query.filter)
        if plan.term in ranges:  # The plan would look up every match.
            is_dear = self._matches(plan.term) > 4 * limit
            return plan.term if is_dear and self._is_decisive(plan.term, query) else None
        if plan.term is None or not (plan.through or plan.first == "a"):
            return None
        walk = self._walk(plan, query, after)
        return next((test for test in ranges if self._is_far(test, walk, limit)), None)

    def _is_decisive(self, test: Test, query: Query) -> bool:
        """Whether most of its matches pass the terms that are about something else."""
        same = [t for t in _tests(query) if t.name in (test.name, "StartTime")]
        others = All(tuple(part for part in conjuncts(query.filter) if part not in same))
        if not others.parts:
            return True
        sample = self._all("run_id", f"{self._passing(test)} LIMIT {_SAMPLE}")
        return 2 * len(self._among(sample, Query(others), _SAMPLE)) > len(sample)

    def _walk(self, plan: Plan, query: Query, after: Place | None) -> str:
        """Selects the runs that the plan would read."""
        source, conditions = self._by_value(), plan.conditions[:1]
        if plan.through and plan.term is not None:
            source = plan.source
            conditions += map(self._condition, conjuncts(plan.term))
        where = join("AND", conditions + self._bounds(query, after))
        order = self._order("start_time", query.descending)
        return f"SELECT run_id FROM {source} WHERE {where} ORDER BY {order}"

    def _is_far(self, test: Test, walk: str, limit: int) -> bool:
        """Whether the walk is long, and has too few matches both well along it and at its start."""
        far = self._all(self._has(test), f"{walk} LIMIT {_SAMPLE} OFFSET {self.few * 6 // 5}")
        if not far or sum(far) * self.few >= limit * _SAMPLE:
            return False
        return sum(self._all(self._has(test), f"{walk} LIMIT {2 * limit}")) < limit

    def _passing(self, test: Test) -> str:
        return f"SELECT start_time, run_id FROM attributes a WHERE {self._attribute(test)}"

    def _pick(self, test: Test, query: Query, after: Place | None, count: int) -> list[Any]:
        """The start time and the run id of the first matches in the order of the query."""
        passing, bounds = self._passing(test), self._bounds(query, after)

        def first(select: str) -> str:
            order = self._order("start_time", query.descending)
            where = join("AND", bounds or ["TRUE"])
            return f"SELECT * FROM ({select}) WHERE {where} ORDER BY {order}, run_id DESC"

        # Where values rise with time, each row would displace another in the sort, at four times
        # the cost of reading it. The rows that are read last tell how early a row has to be.
        last = f"{passing} ORDER BY value DESC, start_time DESC LIMIT {2 * count}"
        if edge := self._all("start_time", f"{first(last)} LIMIT 1 OFFSET {count - 1}"):
            bounds.insert(0, f"start_time {'>=' if query.descending else '<='} {self._bind(*edge)}")
        return self._all("json_array(start_time, run_id)", f"{first(passing)} LIMIT {count}")

    def _bounds(self, query: Query, after: Place | None) -> list[str]:
        """What is asked of the start time, for either table."""
        bounds = [self._test("start_time", t) for t in _tests(query) if t.name == "StartTime"]
        return [self._later(query, after, "start_time", "run_id"), *bounds] if after else bounds

    def _matches(self, test: Test) -> int:
        if test not in self._counts:
            self._counts[test] = int(self._scalar(self.probe(test), self.values))
        return self._counts[test]

    def _test(self, column: str, test: Test) -> str:
        """Thousands of parameters would be slow to prepare."""
        if test[:2] != ("RunID", "in"):
            return super()._test(column, test)
        return f"{column} IN (SELECT value FROM json_each({self._bind(json.dumps(test.values))}))"

    def _by_run_id(self, rare: Test | None) -> tuple[str, str]:
        return "listings l", "+l.domain_id = :domain"  # The plus leaves only the run id's index.

    def _by_attribute(self) -> str:
        return "attributes a CROSS JOIN listings l ON l.run_id = a.run_id"

    def _by_value(self) -> str:
        return "attributes a"

    def _by_run(self) -> str:
        return self.indexed("attributes", "a", "attributes_by_run")

    def _has(self, test: Test) -> str:
        if self._matches(test) < self.few:
            return f"l.run_id IN (SELECT run_id FROM attributes a WHERE {self._attribute(test)})"
        return f"EXISTS ({self._of_the_run(test)})"

    def _value(self, test: Test) -> str:
        return self._test("a.value", test)

    def _like(self, column: str, pattern: str) -> str:
        return f"{column} LIKE {self._bind(pattern)} ESCAPE '\\'"

    def _contains(self, column: str, text: str) -> str:
        return f"instr({column}, {text}) > 0"


def _tests(query: Query) -> list[Test]:
    return [part for part in conjuncts(query.filter) if isinstance(part, Test)]

"""What the servers' translations have in common: their table of attributes, and whole pages."""

import abc
import re
from typing import Any

from tenuto.search.attributes import SYSTEM, Kind, Value
from tenuto.search.query import Operator, Query, Test
from tenuto.store import sql_search
from tenuto.store.protocol import Listing, Place
from tenuto.store.sql.rows import columns
from tenuto.store.sql.values import HEAD, sortable

_BOUND = re.compile(r":(domain|v\d+)\b")
_OR_EQUAL: dict[Operator, Operator] = {"<": "<=", ">": ">="}
_DEARER = 5  # How many times what SQLite takes to count or look up a row.


class ServerTranslation(sql_search.Translation):
    """It asks for counts by adding to `counts`. Fill those in, and translate again."""

    def __init__(self, domain_id: str) -> None:
        super().__init__(domain_id)
        self.counts: dict[Test, int] = {}
        self.few //= _DEARER

    @abc.abstractmethod
    def _with_listings(self, source: str, run_id: str) -> str:
        """Join each row of the source, which is read first, to its listing as `l`."""

    def bound(self, query: str) -> tuple[str, list[Any]]:
        return _BOUND.sub("?", query), [self.values[name] for name in _BOUND.findall(query)]

    def rows(self, query: Query, after: Place | None, limit: int, size: int) -> str:
        """Selects each run's number, how many were found, its sort key, and its listing."""
        if after is not None and after.key is not None:
            is_text = SYSTEM.get(query.order_by, Kind.KEYWORD) == Kind.KEYWORD
            if is_text != isinstance(after.key, str):  # The token is of another query.
                after = after._replace(key=None)
        page = self._pages(query, after, limit + 1, "l.size")
        numbered = (
            "(SELECT run_id, sort_key, row_number() OVER w AS place, count(*) OVER () AS total,"
            f" sum(extra) OVER w - extra AS earlier FROM ({page}) found"
            f" WINDOW w AS (ORDER BY {self._order('sort_key', query.descending)}, run_id DESC)) p"
        )
        return (
            f"SELECT p.place, p.total, p.sort_key, {columns(Listing._fields, 'l.')}"
            f" FROM {self._with_listings(numbered, 'p.run_id')}"
            f" WHERE p.place <= {limit:d} AND p.earlier < {max(size, 1):d}"
        )

    def _bind(self, value: Value | None) -> str:
        """A double this large has no fraction, and a column compared with one would be rounded."""
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
        return super()._bind(int(value or 0) if is_whole or isinstance(value, bool) else value)

    def _test(self, column: str, test: Test) -> str:
        """With a fraction among the values, a server would compare them all as doubles."""
        if len(test.values) < 2 or float not in map(type, test.values):
            return super()._test(column, test)
        if test.operator == "between":
            low, high = map(self._bind, test.values)
            return f"{column} >= {low} AND {column} <= {high}"
        return sql_search.join("OR", [f"{column} = {self._bind(v)}" for v in test.values])

    def _matches(self, test: Test) -> int:
        return self.counts.setdefault(test, self.few)

    def _by_run_id(self, rare: Test | None) -> tuple[str, str]:
        source = self.indexed("listings", "l", None)
        if rare is not None:
            having = f"SELECT DISTINCT run_id FROM {self._by_value()} WHERE {self._attribute(rare)}"
            source = self._with_listings(f"({having}) r", "r.run_id")
        return source, "l.domain_id = :domain"

    def _by_attribute(self) -> str:
        return self._with_listings(self._by_value(), "a.run_id")

    def _by_value(self) -> str:
        return self.indexed("attributes", "a", "attributes_by_value")

    def _by_run(self) -> str:
        return self.indexed("attributes", "a", None)

    def _has(self, test: Test) -> str:
        """As a value, which no planner turns into a join that reads the attributes first."""
        return f"({self._of_the_run(test)} LIMIT 1) IS NOT NULL"

    def _value(self, test: Test) -> str:
        if test.operator in ("like", "phrase"):
            return self._test("a.value", test)
        texts = tuple(map(sortable, test.values))
        if all(len(text) < HEAD for text in texts):  # What is cut off cannot change the outcome.
            return self._test("a.head", test._replace(values=texts))
        operator = _OR_EQUAL.get(test.operator, test.operator)
        heads = Test(test.name, operator, tuple(text[:HEAD] for text in texts))
        whole = self._test("a.value", test._replace(values=texts))
        return f"{self._test('a.head', heads)} AND {whole}"

    def _contains(self, column: str, text: str) -> str:
        return f"position({text} IN {column}) > 0"

"""What is peculiar to SQLite in the translation of a query."""

from collections.abc import Callable
from typing import Any

from tenuto.search.query import Query, Test
from tenuto.store.protocol import Place
from tenuto.store.sql_search import Translation


class SqliteTranslation(Translation):
    """`scalar` runs a query, for the translation to see how common an attribute's values are."""

    def __init__(self, domain_id: str, scalar: Callable[[str, dict[str, Any]], Any]) -> None:
        super().__init__(domain_id)
        self._scalar = scalar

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

    def _matches(self, test: Test) -> int:
        return int(self._scalar(self.probe(test), self.values))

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

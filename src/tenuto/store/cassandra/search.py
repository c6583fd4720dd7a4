"""The searches that the lists of runs can answer. Any other needs a search index.

An index names candidates, newest first, and each run's own records have the last word.
"""

from collections.abc import AsyncIterator
from typing import Any

from tenuto.search import evaluation
from tenuto.search.attributes import Value
from tenuto.search.query import All, Either, Filter, Not, Query, Test
from tenuto.store.cassandra import indexes, layout
from tenuto.store.cassandra.indexes import FIRST, LAST, WHOLE, Index, Indexes, Point
from tenuto.store.cassandra.session import Session
from tenuto.store.protocol import LISTED, Found, Listing, NeedsSearchIndex, Place, SearchTimedOut
from tenuto.wire import limits

_NAMES = ("RunID", "WorkflowID", "WorkflowType")
_BY_RARITY = ("RunID", "WorkflowID", *layout.INDEXED, "CloseStatus", "WorkflowType")
_COMPARISONS = ("=", "<", "<=", ">", ">=", "between", "exists")
_CHOICES = 8  # The web UI looks for two spellings of each of three names.
_CANDIDATES = 100  # Whose records are read at once.


def _is_closed(where: Filter) -> bool:
    return where in (Test("CloseStatus", "exists"), Test("CloseTime", "exists"))


def _is_equality(where: Filter, names: tuple[str, ...]) -> bool:
    return isinstance(where, Test) and where.name in names and where.operator == "="


def _is_served(where: Filter) -> bool:
    match where:
        case Not(test):
            return _is_closed(test)
        case Either(parts):
            return len(parts) <= _CHOICES and all(_is_equality(part, _NAMES) for part in parts)
        case Test("StartTime", comparison):
            return comparison in _COMPARISONS
    return _is_closed(where) or _is_equality(where, (*_BY_RARITY, "TaskList", "ExecutionStatus"))


def _passes(where: Filter, listing: Listing, keys: layout.Keys) -> bool:
    def values(name: str) -> list[Value]:
        if name not in LISTED:
            return [each[1] for each in keys.attributes if each[0] == name]
        return [] if (value := getattr(listing, LISTED[name])) is None else [value]

    return evaluation.passes(where, values)


class _Search:
    def __init__(self, domain_id: str, query: Query) -> None:
        self.domain_id, self.where = domain_id, query.filter
        parts = query.filter.parts if isinstance(query.filter, All) else (query.filter,)
        if query[1:] != Query()[1:] or not all(map(_is_served, parts)):
            raise NeedsSearchIndex(
                "This query needs a search index: start the server with `tenuto server "
                "--search-index URL`. Without one, Cassandra lists open or closed runs, newest "
                "first, by WorkflowID, RunID, WorkflowType, TaskList, CloseStatus and StartTime."
            )
        times = [part for part in parts if isinstance(part, Test) and part.name == "StartTime"]
        self.after = max([WHOLE[0], *(_lowest(test) for test in times)])
        self.before = min([WHOLE[1], *(_highest(test) for test in times)])
        rest = [part for part in parts if part not in times]
        self.sources, exact = self._sources(rest)
        self.is_exact = rest == exact
        """Whether every candidate matches."""

    def _sources(self, parts: list[Filter]) -> tuple[list[Index | str], list[Filter]]:
        """Indexes or run ids that cover the matches, and the conditions that this leaves met."""
        for name in _BY_RARITY:
            for part in parts:
                if isinstance(part, Test) and _is_equality(part, (name,)):
                    if part != Test("CloseStatus", "=", (0,)):
                        return [self._source(part)], [] if name == "RunID" else [part]
                elif isinstance(part, Either) and name == "WorkflowType":
                    return [self._source(each) for each in part.parts], []
        for part in parts:
            if isinstance(part, Not) or _is_closed(part):
                return [indexes.runs(self.domain_id, "Closed", int(_is_closed(part)))], [part]
        if Test("CloseStatus", "=", (0,)) in parts:
            return [indexes.runs(self.domain_id, "Closed", 1)], []
        return [indexes.runs(self.domain_id)], []

    def _source(self, test: Any) -> Index | str:
        (value,) = test.values
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return value if test.name == "RunID" else indexes.runs(self.domain_id, test.name, value)


def _lowest(test: Test) -> Point:
    """Just before the earliest start time that passes."""
    if test.operator in ("<", "<=", "exists"):
        return WHOLE[0]
    time = int(test.values[0])
    is_past = time < float(test.values[0]) if isinstance(test.values[0], float) else False
    is_strict = test.operator == ">" and time == test.values[0]
    return max(FIRST, min(time, LAST)), WHOLE[1][1] if is_past or is_strict else ""


def _highest(test: Test) -> Point:
    if test.operator in (">", ">=", "exists"):
        return WHOLE[1]
    time = int(test.values[-1])
    is_past = time > float(test.values[-1]) if isinstance(test.values[-1], float) else False
    is_strict = test.operator == "<" and time == test.values[-1]
    return max(FIRST, min(time, LAST)), "" if is_past or is_strict else WHOLE[1][1]


class Searcher:
    def __init__(self, session: Session, lists: Indexes) -> None:
        self._session, self._indexes = session, lists

    async def search(
        self, domain_id: str, query: Query, after: Place | None, limit: int, size: int, timeout: int
    ) -> Found:
        search, deadline = _Search(domain_id, query), self._session.env.clock.now() + timeout
        if after is not None:
            if not isinstance(after.key, int):
                return Found([], None)  # It is from a query in another order.
            search.before = min(search.before, (after.key, after.run_id[: limits.NAME_BYTES]))
        found: dict[Point, Listing] = {}
        for source in search.sources:
            count, room = 0, size
            async for listing in self._matches(search, source, limit + 1, deadline):
                found[listing.start_time, listing.run_id] = listing
                if count == limit or room <= 0:  # This one only shows that there are more.
                    break
                count, room = count + 1, room - listing.size
        page: list[Listing] = []
        for point in sorted(found, reverse=True):
            if page and (len(page) == limit or size <= 0):
                return Found(page, Place(page[-1].start_time, page[-1].run_id))
            page.append(found[point])
            size -= page[-1].size
        return Found(page, None)

    async def count(self, domain_id: str, query: Query, timeout: int) -> int:
        search = _Search(domain_id, Query(query.filter))
        total, deadline = 0, self._session.env.clock.now() + timeout
        for number, source in enumerate(search.sources):
            if search.is_exact and isinstance(source, Index):
                async for some in self._indexes.counts(source, search.after, search.before):
                    self._check(deadline)
                    total += some
                continue
            async for listing in self._matches(search, source, _CANDIDATES, deadline):
                total += not any(_has(each, listing) for each in search.sources[:number])
        return total

    def _check(self, deadline: int) -> None:
        if self._session.env.clock.now() > deadline:
            raise SearchTimedOut

    async def _candidates(self, search: _Search, source: Index | str) -> AsyncIterator[list[str]]:
        if isinstance(source, str):
            yield [source[: limits.NAME_BYTES + 1]]
            return
        async for rows in self._indexes.scan(source, search.after, search.before, descending=True):
            yield [row.run_id for row in rows]

    async def _matches(
        self, search: _Search, source: Index | str, wanted: int, deadline: int
    ) -> AsyncIterator[Listing]:
        step = min(wanted, _CANDIDATES)
        async for ids in self._candidates(search, source):
            self._check(deadline)
            while ids:
                some, ids, step = ids[:step], ids[step:], _CANDIDATES
                keys = (layout.CHANGING, layout.FIXED, layout.KEYS)
                found = await layout.read(self._session, some, *keys)
                for run_id in some:
                    listing = layout.listing(run_id, found[run_id])
                    if (
                        listing is not None
                        and layout.KEYS in found[run_id]
                        and listing.domain_id == search.domain_id
                        and search.after < (listing.start_time, run_id) < search.before
                        and _passes(
                            search.where, listing, layout.decode_keys(found[run_id][layout.KEYS])
                        )
                    ):
                        yield listing
                self._check(deadline)


def _has(source: Index | str, listing: Listing) -> bool:
    return source in (
        listing.run_id,
        indexes.runs(listing.domain_id, "WorkflowID", listing.workflow_id),
        indexes.runs(listing.domain_id, "WorkflowType", listing.workflow_type),
    )

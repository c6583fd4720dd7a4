"""Translates a query into the part of the query DSL that Elasticsearch 6 and all after it share."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tenuto.search.attributes import Kind, Kinds, Value
from tenuto.search.query import All, Either, Filter, Not, Query, Test
from tenuto.store.index.documents import field, field_type, fold, plain
from tenuto.store.protocol import Place

Json = dict[str, Any]

_BOUNDS = {"<": ["lt"], "<=": ["lte"], ">": ["gt"], ">=": ["gte"], "between": ["gte", "lte"]}
_RUN_ID = field("RunID", Kind.KEYWORD)


def names(where: Filter) -> set[str]:
    if isinstance(where, All | Either):
        return {name for part in where.parts for name in names(part)}
    return {where.test.name if isinstance(where, Not) else where.name}


def matching(domain_id: str, where: Filter, kinds: Kinds) -> Json:
    return _clause(All((Test("DomainID", "=", (domain_id,)), where)), kinds)


def pages(domain_id: str, query: Query, after: Place | None, kinds: Kinds) -> Iterator[Json]:
    """Searches whose hits, one after the other, follow `after`.

    Runs without the sort key have one of their own: versions differ in how they mark those.
    """
    kind, has_key = kinds[query.order_by], Test(query.order_by, "exists")
    by_id = {_RUN_ID: {"order": "desc", "unmapped_type": "keyword"}}
    how = {"order": "desc" if query.descending else "asc", "unmapped_type": field_type(kind)}

    def search(also: Filter, sort: list[Json], last: list[Any] | None) -> Json:
        body = {"query": matching(domain_id, All((query.filter, also)), kinds), "sort": sort}
        return body | {"search_after": last} if last else body

    if after is None or after.key is not None:
        yield search(has_key, [{field(query.order_by, kind): how}, by_id], after and [*after])
        after = None
    if query.order_by != "StartTime":
        yield search(Not(has_key), [by_id], after and [after.run_id])


def _clause(where: Filter, kinds: Kinds) -> Json:
    if isinstance(where, All):
        return {"bool": {"filter": [_clause(part, kinds) for part in _flat(where)]}}
    if isinstance(where, Either):
        return _any([_clause(part, kinds) for part in _merged(where)])
    if isinstance(where, Not):
        return {"bool": {"must_not": _clause(where.test, kinds)}}
    return _test(where, kinds[where.name])


def _flat(where: Filter) -> list[Filter]:
    """A cluster limits the depth of a query."""
    return [f for part in where.parts for f in _flat(part)] if isinstance(where, All) else [where]


def _merged(where: Either) -> list[Filter]:
    """It limits the number of clauses too, and cadence-web sends one for each selected run."""
    equal, others = defaultdict[str, list[Value]](list), list[Filter]()
    for part in where.parts:
        if isinstance(part, Test) and part.operator in ("=", "in"):
            equal[part.name] += part.values
        else:
            others.append(part)
    return [*(Test(name, "in", tuple(values)) for name, values in equal.items()), *others]


def _any(clauses: list[Json]) -> Json:
    return clauses[0] if len(clauses) == 1 else {"bool": {"should": clauses}}


def _test(test: Test, kind: Kind) -> Json:
    at, folded = field(test.name, kind), f"folded.{test.name}"
    match test.operator:
        case "exists":
            return {"exists": {"field": folded if kind == Kind.STRING else at}}
        case "=" | "in":
            return {"terms": {at: [plain(v, kind) for v in test.values if plain(v, kind) == v]}}
        case "like":
            return {"wildcard": {folded: _wildcards(fold(str(test.values[0])))}}
        case "phrase":
            return _any(
                [
                    {"match_phrase": {at: text}} if str(text).strip() else {"term": {folded: text}}
                    for text in test.values
                ]
            )
        case comparison:
            bounds = zip(_BOUNDS[comparison], test.values, strict=True)
            return {"range": {at: {name: _bound(name, value, kind) for name, value in bounds}}}


def _bound(name: str, value: Value, kind: Kind) -> Value:
    if isinstance(value, float) and kind != Kind.DOUBLE:
        return math.floor(value) if name in ("gt", "lte") else math.ceil(value)
    return plain(value, kind)


def _wildcards(pattern: str) -> str:
    def translated(match: re.Match[str]) -> str:
        return {"%": "*", "_": "?"}.get(match[0]) or f"\\{match[0][-1]}"

    return re.sub(r"\\.|[%_*?]", translated, pattern, flags=re.DOTALL)

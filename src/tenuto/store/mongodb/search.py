"""Translates a query into a pipeline on `listings`, and runs it.

Names come from a fixed table or are matched as values, and no value is read as an expression.
"""

import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from bson import Regex
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import ExecutionTimeout, NetworkTimeout

from tenuto.env import SECOND
from tenuto.search.query import IS_OPEN, All, Either, Filter, Not, Query, Test
from tenuto.store.mongodb import records
from tenuto.store.mongodb.replica_set import ReplicaSet
from tenuto.store.protocol import LISTED, Found, Listing, Place, SearchTimedOut
from tenuto.wire import limits

_FIELDS = LISTED | {"RunID": "_id"}
_COMPARISONS = {"=": "$eq", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}
_LONGEST_PHRASE = 4 * limits.SEARCH_VALUE_BYTES  # Folding its case can triple a value.
_AT_ONCE = 4


def having(domain_id: str, name: str, condition: dict[str, Any]) -> dict[str, Any]:
    """Matches a listing if a value of its custom attribute meets the condition."""
    element = {"domain_id": domain_id, "name": name, "values": {"$elemMatch": condition}}
    return {"attributes": {"$exists": True, "$elemMatch": element}}


def _match(domain_id: str, where: Filter) -> dict[str, Any]:
    if isinstance(where, All | Either):
        parts = [_match(domain_id, part) for part in where.parts]
        return {"$and" if isinstance(where, All) else "$or": parts} if parts else {}
    if where in (IS_OPEN, Not(Test("CloseTime", "exists"))):
        return {"close_status": None}  # This one has an index.
    if isinstance(where, Not):
        return {"$nor": [_match(domain_id, where.test)]}
    if where.name in _FIELDS:
        return {_FIELDS[where.name]: _condition(where)}
    return having(domain_id, where.name, _condition(where))


def _condition(test: Test) -> dict[str, Any]:
    match test.operator:
        case "exists":
            return {"$ne": None}
        case "in":
            return {"$in": test.values}
        case "between":
            return {"$gte": test.values[0], "$lte": test.values[1]}
        case "like":
            return {"$regex": _like(str(test.values[0])), "$options": "s"}
        case "phrase":  # It has only words and spaces, none of which need escaping.
            phrases = [str(value) for value in test.values]
            return {"$in": [Regex(p) for p in phrases if len(p.encode()) <= _LONGEST_PHRASE]}
        case comparison:
            return {_COMPARISONS[comparison]: test.values[0]}


def _like(pattern: str) -> str:
    """Each piece between two % is taken where it first fits, so the match never backtracks."""
    pieces = [""]
    for token in re.findall(r"\\.|.", pattern, re.DOTALL):
        letter = token[-1]
        if token == "%":
            pieces.append("")
        elif token == "_":
            pieces[-1] += "."
        elif letter.isascii() and letter.isalpha():
            pieces[-1] += f"[{letter}{letter.swapcase()}]"
        else:
            pieces[-1] += f"\\x{ord(letter):02x}" if letter.isascii() else letter
    first, *others = pieces
    middle = "".join(f"(?>.*?{piece})" for piece in others[:-1] if piece)
    return f"^{first}{middle}{f'.*{others[-1]}' if others else ''}\\z"


def _key(query: Query) -> Any:
    if query.order_by in _FIELDS:
        return f"${_FIELDS[query.order_by]}"
    best, is_it = (
        "$max" if query.descending else "$min",
        ["$$this.name", {"$literal": query.order_by}],
    )
    named = {"$filter": {"input": "$attributes", "cond": {"$eq": is_it}}}
    return {best: {"$map": {"input": named, "in": {best: "$$this.values"}}}}


def _later(key: str, query: Query, after: Place | None) -> dict[str, Any]:
    if after is None:
        return {}
    beyond, tie = "$lt" if query.descending else "$gt", {"_id": {"$lt": after.run_id}}
    if after.key is None:
        return {key: None, **tie}
    later = {key: {f"{beyond}e": after.key}, "$or": [{key: {beyond: after.key}}, tie]}
    return later if key == "start_time" else {"$or": [later, {key: None}]}


class Searcher:
    def __init__(self, server: ReplicaSet) -> None:
        self._server = server
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._shares = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_AT_ONCE - 1))

    @contextlib.asynccontextmanager
    async def _reading(
        self, domain_id: str, timeout: int
    ) -> AsyncIterator[tuple[AsyncCollection[Any], AsyncClientSession]]:
        clock = self._server.env.clock
        end = clock.now() + timeout
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(timeout / SECOND):
                    await stack.enter_async_context(self._shares[domain_id])
                    await stack.enter_async_context(self._slots)
            except TimeoutError:
                raise SearchTimedOut from None
            source = await stack.enter_async_context(self._server.snapshot("listings"))
            with self._server.trying("search", max(end - clock.now(), 1)):
                try:
                    yield source
                except ExecutionTimeout, NetworkTimeout:
                    raise SearchTimedOut from None

    async def count(self, domain_id: str, query: Query, timeout: int) -> int:
        where = {"$and": [{"domain_id": domain_id}, _match(domain_id, query.filter)]}
        async with self._reading(domain_id, timeout) as (listings, session):
            return await listings.count_documents(where, session)

    async def search(
        self, domain_id: str, query: Query, after: Place | None, limit: int, size: int, timeout: int
    ) -> Found:
        conditions = [{"domain_id": domain_id}, _match(domain_id, query.filter)]
        stages: list[dict[str, Any]] = [{"$match": {"$and": conditions}}]
        key = "start_time" if query.order_by == "StartTime" else "key"
        order = {key: -1 if query.descending else 1, "_id": -1}
        if key == "start_time":
            conditions.append(_later(key, query, after))
        else:
            stages += [{"$set": {key: _key(query)}}, {"$match": _later(key, query, after)}]
            stages.append({"$set": {"lacks": {"$eq": ["$key", None]}}})
            order = {"lacks": 1, **order}
        async with self._reading(domain_id, timeout) as (listings, session):
            if key == "start_time" and not query.descending:
                # No index has ties the other way round, but one tells where the page ends.
                ends = listings.find({"$and": conditions}, [key], limit, 1, session=session)
                conditions += [{key: {"$lte": e[key]}} for e in await ends.sort(key).to_list()]
            stages += [{"$sort": order}, {"$limit": limit + 1}, {"$unset": "attributes"}]
            found: list[Listing] = []
            place = None
            cursor = await listings.aggregate(
                stages, session, batchSize=limit + 2, allowDiskUse=True
            )
            async with cursor:
                async for document in cursor:
                    if len(found) == limit or size <= 0:
                        return Found(found, place)
                    found.append(listing := records.listing(document))
                    place = Place(document[key], listing.run_id)
                    size -= listing.size
        return Found(found, None)

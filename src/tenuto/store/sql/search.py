"""Runs searches on connections of their own, and has the server end those that take too long."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tenuto.env import SECOND
from tenuto.search.query import Query
from tenuto.store.protocol import Found, Listing, Place, SearchTimedOut
from tenuto.store.sql import rows
from tenuto.store.sql.driver import Connection, Use
from tenuto.store.sql.pool import SIZES, Pool
from tenuto.store.sql.translation import ServerTranslation

_PROBES = 8  # How many of a query's attributes are counted, to find the rarest.


class Searcher:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._driver = pool.driver
        self._slots = asyncio.Semaphore(SIZES[Use.SEARCH])
        share = SIZES[Use.SEARCH] - 1  # No domain takes every connection.
        self._shares = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(share))

    async def count(self, domain_id: str, query: Query, timeout: int) -> int:
        return int((await self._run(domain_id, lambda sql: sql.count(query), timeout))[0][0])

    async def search(
        self, domain_id: str, query: Query, after: Place | None, limit: int, size: int, timeout: int
    ) -> Found:
        found = await self._run(domain_id, lambda sql: sql.rows(query, after, limit, size), timeout)
        found, text = sorted(found, key=lambda row: row[0]), self._driver.text
        listings = [rows.record(Listing, row[3:], text) for row in found]
        if not found or found[-1][0] == found[-1][1]:
            return Found(listings, None)
        key = found[-1][2]
        key = text(key) if isinstance(key, str | bytes) else key
        return Found(listings, Place(key, listings[-1].run_id))

    async def _run(
        self, domain_id: str, translate: Callable[[ServerTranslation], str], timeout: int
    ) -> Sequence[Any]:
        clock = asyncio.get_running_loop().time
        deadline = clock() + timeout / SECOND

        async def ask(db: Connection, query: str, values: list[Any]) -> Sequence[Any]:
            if (milliseconds := int((deadline - clock()) * 1000)) <= 0:
                raise SearchTimedOut
            await db.change(self._driver.time_limit.format(milliseconds))
            return await db.fetch(query, *values)

        async def work(db: Connection) -> Sequence[Any]:
            sql = self._driver.translation(domain_id)
            query = translate(sql)
            if sql.counts:  # Now that it is known what the plan depends on.
                for test in list(sql.counts)[:_PROBES]:
                    ((sql.counts[test],),) = await ask(db, *sql.bound(sql.probe(test)))
                query = translate(sql)
            return await ask(db, *sql.bound(query))

        async with contextlib.AsyncExitStack() as turn:
            try:
                async with asyncio.timeout_at(deadline):
                    await turn.enter_async_context(self._shares[domain_id])
                    await turn.enter_async_context(self._slots)
            except TimeoutError:
                raise SearchTimedOut from None
            return await self._pool.run(Use.SEARCH, work, deadline - clock())

"""Runs searches on threads with connections of their own, so that a slow one stalls nothing."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import apsw

from tenuto.env import Env, resolve
from tenuto.search.query import Query
from tenuto.store.protocol import Found, Listing, Place, SearchTimedOut, StoreError
from tenuto.store.sqlite_file import FAILURES, explain
from tenuto.store.sqlite_translation import SqliteTranslation

_AT_ONCE = 4


class Searcher:
    def __init__(self, writer: apsw.Connection, env: Env) -> None:
        self._writer = writer
        self._file = writer.filename
        self._env = env
        self._idle: list[apsw.Connection] = []
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._shares = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_AT_ONCE - 1))

    async def close(self) -> None:
        for _ in range(_AT_ONCE):
            await self._slots.acquire()
        while self._idle:
            self._idle.pop().close()

    async def count(self, domain_id: str, query: Query, timeout: int) -> int:
        def slow(db: apsw.Connection) -> int:
            sql = SqliteTranslation(domain_id, lambda *asked: db.execute(*asked).get)
            return int(db.execute(sql.count(query), sql.values).get)

        return await self._run(domain_id, slow, lambda _, count: int(count), timeout)

    async def search(
        self, domain_id: str, query: Query, after: Place | None, limit: int, size: int, timeout: int
    ) -> Found:
        def slow(db: apsw.Connection) -> Any:
            sql = SqliteTranslation(domain_id, lambda *asked: db.execute(*asked).get)
            return json.dumps(sql.find(query, after, limit + 1)), sql

        def quick(db: apsw.Connection, found: Any) -> Found:
            ids, sql = found
            rows = db.execute(sql.rows(query), sql.values | {"ids": ids})
            listings: list[Listing] = []
            place, room = None, size
            with contextlib.closing(rows):
                for key, *columns in rows:
                    if len(listings) == limit or room <= 0:
                        return Found(listings, place)
                    listings.append(listing := Listing._make(columns))
                    place = Place(key, listing.run_id)
                    room -= listing.size
            return Found(listings, None)

        return await self._run(domain_id, slow, quick, timeout)

    async def _run[T](
        self,
        domain_id: str,
        slow: Callable[[apsw.Connection], Any],
        quick: Callable[[apsw.Connection, Any], T],
        timeout: int,
    ) -> T:
        """Both parts see one snapshot. The second runs on the event loop."""
        try:
            if not self._file:  # A store in memory has only the one connection.
                return quick(self._writer, slow(self._writer))
            began = self._env.clock.now()
            async with self._shares[domain_id], self._slots:
                if (timeout := timeout - (self._env.clock.now() - began)) <= 0:
                    raise SearchTimedOut
                db = self._idle.pop() if self._idle else self._connect()
                try:
                    db.execute("BEGIN")
                    return quick(db, await self._on_thread(db, slow, timeout))
                finally:
                    if db.in_transaction:
                        db.execute("ROLLBACK")
                    self._idle.append(db)
        except apsw.InterruptError:
            raise SearchTimedOut from None
        except FAILURES as error:
            raise StoreError(f"SQLite could not search: {explain(error)}") from error

    def _connect(self) -> apsw.Connection:
        db = apsw.Connection(self._file, flags=apsw.SQLITE_OPEN_READONLY)
        db.set_busy_timeout(2000)
        return db

    async def _on_thread(
        self, db: apsw.Connection, slow: Callable[[apsw.Connection], Any], timeout: int
    ) -> Any:
        working = asyncio.ensure_future(self._env.threads.run(lambda: slow(db)))
        ended = asyncio.get_running_loop().create_future()
        working.add_done_callback(lambda _: resolve(ended, None))
        try:
            await self._env.wait(ended, timeout)
        finally:
            while not working.done():  # An interrupt between two statements would be forgotten.
                db.interrupt()
                await asyncio.wait([working], timeout=0.01)
            working.exception()  # Seen, in case the caller has left.
        return working.result()

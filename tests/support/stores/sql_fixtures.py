"""Fixtures and helpers for the tests of the SQL servers."""

import asyncio

import pytest

from support import stores
from tenuto.store import protocol as p


def only_on(*names):
    """A fixture that gives the server, and skips a test unless `--store` is one of these."""

    @pytest.fixture(autouse=True, name="db")
    def db(request, _database):
        if request.config.getoption("store") not in names:
            pytest.skip(f"It needs --store {' or '.join(names)}.")
        return stores.chosen

    return db


async def writer(store, shard=0):
    """Claims a shard, and gives a function that commits one batch to it."""
    epoch = (await p.acquire(store, [shard]))[shard]

    async def commit(*writes):
        (outcome,) = await store.commit([p.Batch(shard, epoch, list(writes))])
        return outcome

    return commit


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def name_in(url):
    return url.partition("?")[0].rpartition("/")[2]


def listing(id, start_time=1, **fields):
    plain = (
        id,
        1,
        None,
        None,
        1,
        None,
        b"",
        "d",
        id,
        "T",
        "t",
        None,
        None,
        None,
        start_time,
        1,
        b"",
    )
    return p.Listing(*plain)._replace(**fields)

import pytest

from tenuto.env import Env
from tenuto.store import open_store


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    all_opened = []

    async def open_one(url):
        all_opened.append(store := await open_store(url, Env()))
        return store

    yield open_one
    for store in all_opened:
        await store.close()

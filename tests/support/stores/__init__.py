"""Real database servers on loopback. `pytest --store NAME` runs the tests on one of them.

Each has a module here whose `running(folder)` starts it for a block, and gives an object with:

    fresh()    the URL of a new database with nothing in it, not even a schema
    emptied()  the URL of the one that most tests share, as it was when it was set up
    restart()  which kills the server and starts it again
"""

import asyncio
import contextlib
import functools
import importlib
import inspect
import tempfile
import threading
from pathlib import Path

from tenuto.env import Env
from tenuto.store import open_store
from tenuto.store.sqlite import SqliteStore

NAMES = ("postgresql", "mysql", "mongodb", "cassandra")

chosen = None
"""The server that `--store` names, while the tests run."""

index = None
"""And the cluster that `--search-index` names."""


@contextlib.contextmanager
def running(name):
    module = importlib.import_module(f"{__name__}.{name}")
    with tempfile.TemporaryDirectory() as folder, module.running(Path(folder)) as server:
        yield server


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _wait(work):
    return asyncio.run_coroutine_threadsafe(work, _loop()).result()


class Inline:
    """A store whose calls never suspend, so that a virtual clock can tell when all is still."""

    # A node of a cluster calls its store several times a second, and these tests let days pass.
    is_shared = False

    def __init__(self, url, search_index=None):
        self._store = _wait(open_store(url, Env(), search_index))

    def __getattr__(self, name):
        found = getattr(self._store, name)

        async def call(*args, **options):
            return _wait(found(*args, **options))

        async def pages(*args):
            async def read():
                return [page async for page in found(*args)]

            for page in _wait(read()):
                yield page

        if inspect.isasyncgenfunction(found):
            return pages
        return call if callable(found) else found


def empty_store(env):
    if index:
        return Inline(chosen.emptied() if chosen else "sqlite:///:memory:", index.emptied())
    return Inline(chosen.emptied()) if chosen else SqliteStore(":memory:", env)


async def rows(store, kind):
    return [row async for page in store.dump(kind) for row in page]

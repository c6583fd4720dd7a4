import contextlib
import logging
import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import search_index, stores  # noqa: E402
from support.processes import Processes  # noqa: E402
from support.server import STARVED, Nodes, Server  # noqa: E402
from tenuto.store.protocol import NeedsSearchIndex  # noqa: E402
from tenuto.wire.errors import BadRequest  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--store", choices=stores.NAMES, help="run on this database, not on SQLite")
    parser.addoption(
        "--search-index", metavar="HOME", help="search on the OpenSearch that is there"
    )
    parser.addoption("--move-from", metavar="ADDRESS", help="import from this Cadence server")
    parser.addoption("--move-runs", type=int, default=16, help="import so many Go workflows")
    parser.addoption("--nodes", action="store_true", help="run on a cluster of three")


def pytest_runtest_setup(item):
    if item.config.getoption("store") and item.get_closest_marker("sqlite"):
        pytest.skip("It is about SQLite.")
    if item.config.getoption("nodes") and item.get_closest_marker("alone"):
        pytest.skip("It is about one node.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except (BadRequest, NeedsSearchIndex) as error:
        is_bare = item.config.getoption("store") == "cassandra" and not stores.index
        if is_bare and "This query needs a search index" in str(error):
            pytest.skip("It needs a search index.")
        raise


@pytest.fixture(scope="session", autouse=True)
def _database(request):
    name = request.config.getoption("store")
    with stores.running(name) if name else contextlib.nullcontext() as stores.chosen:
        yield


@pytest.fixture(scope="session", autouse=True)
def _index(request):
    home = request.config.getoption("search_index")
    with search_index.running(home) if home else contextlib.nullcontext() as stores.index:
        yield


@pytest.fixture(params=[None, STARVED], ids=["cached", "starved"])
async def server(request, caplog):
    """Each test runs twice: the second time with almost nothing kept in memory."""
    async with (Nodes if request.config.getoption("nodes") else Server)(request.param) as running:
        yield running
    records = caplog.get_records("call")
    faults = [
        r for r in records if r.levelno >= logging.ERROR and not r.name.startswith("tenuto.sdk")
    ]
    assert faults == []


@pytest.fixture
def processes(tmp_path):
    with contextlib.closing(Processes(tmp_path)) as started:
        yield started

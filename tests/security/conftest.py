import logging

import pytest

from support.clock import virtual_env
from support.security import Secured, register_domains
from support.server import Nodes, Server
from tenuto.wire.service import Caller


@pytest.fixture(autouse=True)
def quiet_logs(caplog):
    """Every JWT begins with the same three letters."""
    caplog.set_level(logging.DEBUG, "tenuto")
    yield
    records = caplog.get_records("call")
    assert [r for r in records if "eyJ" in f"{r.getMessage()} {vars(r)}"] == []
    is_ours = lambda r: not r.name.startswith("tenuto.sdk")  # noqa: E731
    assert [r for r in records if r.levelno >= logging.ERROR and is_ours(r)] == []
    assert [r for r in records if r.name == "asyncio" and r.levelno >= logging.WARNING] == []


@pytest.fixture
def secured(tmp_path):
    return Secured(tmp_path)


@pytest.fixture
async def node(secured):
    """On real ports and a virtual clock."""
    async with secured.serving(virtual_env()) as running:
        await register_domains(running)
        yield running


@pytest.fixture(params=[Server, Nodes], ids=["alone", "nodes"])
async def server(request, secured):
    """Its calls are in `shop`, and are the server's own unless they name a caller."""

    class Guarded(request.param):
        domain = "shop"

        def call(self, name, /, *, caller=None, **fields):
            return super().call(name, caller=caller or Caller(is_server=True), **fields)

    async with Guarded(secured.settings) as running:
        secured.clock = running.clock
        await register_domains(running.node)
        yield running

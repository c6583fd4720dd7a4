import dataclasses

import pytest

from support.archives import Switch
from support.server import Nodes, Server
from tenuto.engine.settings import Settings


@pytest.fixture
def switch(monkeypatch):
    return Switch(monkeypatch)


@pytest.fixture
async def archiving(request, switch, tmp_path):
    """A server that has an archive in `tmp_path`."""
    settings = Settings(archives=(str(tmp_path / "archive"),))
    if getattr(request, "param", "") == "starved":
        settings = dataclasses.replace(settings, cache_bytes=0, commit_bytes=1)
    is_cluster = request.config.getoption("nodes") or getattr(request, "param", "") == "nodes"
    async with (Nodes if is_cluster else Server)(settings) as running:
        yield running

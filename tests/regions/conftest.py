import logging

import pytest

from support.regions import Regions
from support.server import STARVED


@pytest.fixture(params=[None, STARVED], ids=["cached", "starved"])
async def clusters(request, caplog):
    async with Regions(request.param) as running:
        yield running
    expected = request.node.get_closest_marker("logs_errors")
    assert expected or not [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]


@pytest.fixture
async def regions(clusters):
    """With the domain `shop`, active in `a`."""
    await clusters.register()
    return clusters

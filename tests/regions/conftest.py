import logging
from unittest import mock

import pytest

from support.regions import Regions
from support.server import STARVED
from tenuto.replication.receiver import Receiver
from tenuto.wire.errors import Unavailable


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


@pytest.fixture
def lose_shipments():
    """For a block, none of one workflow id's is delivered."""

    def lose(workflow_id):
        take = Receiver.take

        async def refuse(receiver, shipment):
            if shipment.workflow_id == workflow_id:
                raise Unavailable("It was lost on its way.")
            return await take(receiver, shipment)

        return mock.patch.object(Receiver, "take", refuse)

    return lose

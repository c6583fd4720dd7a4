"""A worker's module, for tests that watch it from outside."""

import asyncio

from prometheus_client import Counter

import tenuto


@tenuto.activity
async def pack() -> None:
    PACKED.inc()
    await asyncio.sleep(0.01)


@tenuto.workflow
async def order() -> None:
    await asyncio.gather(pack(), pack())
    await asyncio.sleep(0.05)


PACKED = Counter("shop_packed", "A metric of the program's own.")


def narrow(client):
    """Tasks have to wait for it."""
    return tenuto.Worker(client, "default", [order, pack], max_activities=2)

"""An order that survives its process. Run it, kill it at any point, and run it again."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import tenuto


@dataclass
class Order:
    id: str
    total: Decimal


@tenuto.activity
async def reserve(order: Order) -> None:
    print(f"reserved the stock for {order.id}", flush=True)


@tenuto.activity
async def charge(order: Order) -> str:
    print(f"charged {order.total} for {order.id}", flush=True)
    return f"receipt-{order.id}"


@tenuto.activity
async def pack(order: Order) -> None:
    print(f"packing {order.id}...", flush=True)
    await asyncio.sleep(1.5)
    print(f"packed {order.id}", flush=True)


@tenuto.activity
async def ship(order: Order) -> None:
    print(f"shipped {order.id}", flush=True)


@tenuto.workflow
async def checkout(order: Order) -> str:
    await reserve(order)
    receipt = await charge(order)
    await pack(order)
    await asyncio.sleep(0.5)  # A durable timer. It could be a month.
    await ship(order)
    return receipt


async def main() -> None:
    order = Order("order-17", Decimal("42.50"))
    async with (
        tenuto.connect("sqlite:///shop.db") as client,
        tenuto.Worker(client, "default", [checkout, reserve, charge, pack, ship]),
    ):
        try:
            handle = await client.start(checkout.options(id=order.id), order)
        except tenuto.AlreadyStarted as started:
            handle = started.handle
        print(f"done: {await handle.result()}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())

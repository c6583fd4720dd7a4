"""A thousand steps: a child for each batch keeps histories short, and a semaphore paces them."""

import asyncio

import tenuto


@tenuto.activity
async def square(number: int) -> int:
    return number * number


@tenuto.workflow
async def batch(first: int, size: int) -> int:
    return sum(await asyncio.gather(*map(square, range(first, first + size))))


@tenuto.workflow
async def total(count: int) -> int:
    slots = asyncio.Semaphore(3)

    async def paced(first: int) -> int:
        async with slots:
            return await batch(first, min(100, count - first))

    return sum(await asyncio.gather(*map(paced, range(0, count, 100))))


async def main() -> None:
    async with (
        tenuto.connect("sqlite:///:memory:") as client,
        tenuto.Worker(client, "default", [total, batch, square]),
    ):
        print(await client.execute(total, 1000))


if __name__ == "__main__":
    asyncio.run(main())

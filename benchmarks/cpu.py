"""The CPU that one workflow takes, with the engine and the worker in this process."""

import asyncio
import time

import uvloop

import tenuto

RUNS, AT_ONCE, ROUNDS = 300, 30, 7


@tenuto.activity
async def step(number: int) -> int:
    return number


@tenuto.workflow
async def three_steps() -> None:
    for number in range(3):
        await step(number)


async def measure(client: tenuto.Client) -> float:
    """The least of the rounds, in microseconds, since other processes only add to it."""

    async def one_round() -> float:
        began = time.process_time()
        for _ in range(RUNS // AT_ONCE):
            await asyncio.gather(*(client.execute(three_steps) for _ in range(AT_ONCE)))
        return (time.process_time() - began) / RUNS * 1e6

    async with tenuto.Worker(client, "default", [three_steps, step]):
        return min([await one_round() for _ in range(ROUNDS)])


async def main() -> None:
    async with tenuto.connect("sqlite:///:memory:") as client:
        print(f"{await measure(client):.0f} µs")


if __name__ == "__main__":
    uvloop.run(main())

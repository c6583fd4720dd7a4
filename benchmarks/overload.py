"""Offers a server three times the starts that it can carry. A refused one is not sent again."""

import argparse
import asyncio
import collections
import time

import uvloop

import rig
import tenuto
import workloads
from tenuto.wire import methods

STEPS = 10
OPEN = "CloseTime = missing"


async def peak(client):
    """The best rate of clients that each wait for a result before they start the next."""

    def run(_):
        return client.execute(workloads.chain, STEPS, True)

    return max([await rig.repeat(run, 15_000, clients) for clients in (64, 256, 512)])


async def offer(client, observer, rate, seconds, counts):
    async def start():
        try:
            await client.channel.call(
                methods.START, client._request(workloads.chain, (STEPS, True), {})
            )
            counts["acknowledged"] += 1
        except tenuto.ServiceBusy:
            counts["refused"] += 1

    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        while (elapsed := time.monotonic() - began) < seconds:
            while counts["offered"] < elapsed * rate:
                counts["offered"] += 1
                group.create_task(start())
            await asyncio.sleep(0.01)
        counts["in time"] = counts["acknowledged"] - await observer.count(OPEN)


async def main(seconds):
    async with rig.running() as running, tenuto.connect(running.address) as observer:
        client, counts, memory = running.client, collections.Counter(), []
        with running.worker():
            await client.execute(workloads.chain, 1, True)
            best = await peak(client)
            before = await client.count()
            offering = asyncio.ensure_future(offer(client, observer, 3 * best, seconds, counts))
            while not offering.done():
                await asyncio.wait([offering], timeout=seconds / 10)
                memory.append(f"{running.memory():.0f}")
            offering.result()
            while await observer.count(OPEN):
                await asyncio.sleep(1)
        completed = await observer.count("CloseStatus = 'COMPLETED'") - before
    assert completed == counts["acknowledged"], (completed, counts)
    rate = counts["in time"] / seconds
    print(f"At its peak it runs {best:,.0f} workflows of {STEPS} steps a second.")
    print(
        f"Offered {counts['offered'] / seconds:,.0f} a second for {seconds:.0f} s, "
        f"it ran {rate:,.0f}: {rate / best:.0%}."
    )
    print(f"It refused {counts['refused']:,} starts, and completed all {completed:,} that it took.")
    print(f"Its memory in MB: {', '.join(memory)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    uvloop.run(main(parser.parse_args().seconds))

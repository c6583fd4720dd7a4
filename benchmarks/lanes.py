"""Times the hand-over in a serial lane, from one run's close to the next one's first decision."""

import argparse
import asyncio
import contextlib
import itertools
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import uvloop

import load
import peer_tenuto
import tenuto
import workloads
from tenuto.wire import export
from tenuto.wire.values import instant

MEASURED = 500


def flow(key, **options):
    return workloads.chain.options(lane=tenuto.Lane(key, queue=1_000_000), **options)


async def block(client, key):
    """A holder that no worker takes."""
    return await client.start(flow(key, task_list="nobody"), 0, True)


async def enqueue(client, key, count):
    async def some():
        for _ in remaining:
            await client.start(flow(key), 1, True)

    remaining, began = iter(range(count)), time.perf_counter()
    await asyncio.gather(*(some() for _ in range(64)))
    return count / (time.perf_counter() - began)


async def hand_overs(client, key, behind):
    """The gaps in milliseconds, and how many starts a second joined the queue behind them."""
    holder = await block(client, key)
    handles = [await client.start(flow(key), 1, True) for _ in range(MEASURED)]
    await block(client, key)
    rate = await enqueue(client, key, behind)
    await holder.terminate()
    await handles[-1].result()
    histories = [export.read(await handle.history()) for handle in handles]
    pairs = itertools.pairwise(histories)
    assert all(h[2].HasField("decision_task_started_event_attributes") for h in histories)
    return [(instant(b[2].event_time) - instant(a[-1].event_time)) / 1000 for a, b in pairs], rate


async def main(waiting, folder):
    (port,) = load.free_ports(1)
    address, command, quiet = f"{load.HOST}:{port}", peer_tenuto.COMMAND, peer_tenuto.QUIET
    server = [*command, "server", "--store", f"sqlite:///{folder}/t.db", "--port", str(port)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(load.child([*server, *quiet]))
        async with tenuto.connect(address, wait=timedelta(seconds=30)) as client:
            worker = [*command, "--address", address, "worker", "workloads", *quiet]
            stack.enter_context(load.child(worker, cwd=Path(__file__).parent))
            await client.execute(workloads.chain, 1, True)
            print("| Also waiting | Median, ms | 99th percentile, ms |\n| --- | --- | --- |")
            rates = []
            for key, behind, label in [
                ("a", 0, "None"),
                ("b", waiting, f"{waiting:,} in that lane"),
                ("c", 0, f"{waiting:,} in another"),
            ]:
                gaps, rate = await hand_overs(client, key, behind)
                rates.append(rate)
                worst = statistics.quantiles(gaps, n=100)[98]
                print(f"| {label} | {statistics.median(gaps):.2f} | {worst:.2f} |")
            print(f"\n64 clients add {max(rates):,.0f} runs a second to one lane's queue.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(parser.parse_args().waiting, scratch))

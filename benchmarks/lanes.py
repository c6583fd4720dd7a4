"""Times the hand-over in a serial lane, from one run's close to the next one's first decision."""

import argparse
import itertools
import statistics

import uvloop

import rig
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


async def hand_overs(client, key, behind):
    """The gaps in milliseconds, and how many starts a second joined the queue behind them."""
    holder = await block(client, key)
    handles = [await client.start(flow(key), 1, True) for _ in range(MEASURED)]
    await block(client, key)
    rate = await rig.repeat(lambda _: client.start(flow(key), 1, True), behind)
    await holder.terminate()
    await handles[-1].result()
    histories = [export.read(await handle.history()) for handle in handles]
    pairs = itertools.pairwise(histories)
    assert all(h[2].HasField("decision_task_started_event_attributes") for h in histories)
    return [(instant(b[2].event_time) - instant(a[-1].event_time)) / 1000 for a, b in pairs], rate


async def main(waiting):
    async with rig.running() as running:
        with running.worker():
            client = running.client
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
    uvloop.run(main(parser.parse_args().waiting))

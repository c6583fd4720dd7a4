"""Times each feature at two sizes, through a server and a worker."""

import argparse
import asyncio
import os
import time

import uvloop

import rig
import tenuto
import workloads
from workloads import Counter, chain

FEATURES = {}


def feature(label, *sizes):
    """The function prepares, and returns what is timed."""
    return lambda prepare: FEATURES.setdefault(label, (prepare, sizes))


def checked(call, expected):
    async def run():
        if (result := await call()) != expected:
            raise AssertionError(f"Expected {expected!r:.50}, but got {result!r:.50}.")

    return run


async def counters(client, count):
    handles = await asyncio.gather(*(client.start(Counter.run) for _ in range(count)))
    await rig.repeat(lambda n: handles[n].query(Counter.read), count)
    return handles


async def to_counters(client, n, runs, send):
    handles = await counters(client, runs)

    async def run():
        await rig.repeat(lambda number: send(handles[number % runs]), n)
        return sum(await asyncio.gather(*(each.query(Counter.read) for each in handles[:50])))

    return checked(run, n * min(runs, 50) // runs)


@feature("Signals to one run", 900, 9000)
def hot_signals(client, n):
    return to_counters(client, n, 1, lambda handle: handle.signal(Counter.add))


@feature("Signals to 300 runs", 1800, 18_000)
def spread_signals(client, n):
    return to_counters(client, n, 300, lambda handle: handle.signal(Counter.add))


@feature("Updates to one run", 400, 4000)
def hot_updates(client, n):
    return to_counters(client, n, 1, lambda handle: handle.update(Counter.next))


@feature("Updates to 300 runs", 600, 6000)
def spread_updates(client, n):
    return to_counters(client, n, 300, lambda handle: handle.update(Counter.next))


async def queries(client, n, strong):
    handles, query = await counters(client, 300), Counter.read.options(strong=strong)
    return lambda: rig.repeat(
        lambda number: checked(lambda: handles[number % 300].query(query), 0)(), n
    )


feature("Strong queries", 1200, 12_000)(lambda client, n: queries(client, n, True))
feature("Eventual queries", 1200, 12_000)(lambda client, n: queries(client, n, False))


def one_run(label, flow, arguments, expected, *sizes):
    @feature(label, *sizes)
    async def prepare(client, n):
        return checked(lambda: client.execute(flow, *arguments(n)), expected(n))


def triangle(n):
    return n * (n + 1) // 2


one_run("Children at once", workloads.family, lambda n: [n], int, 300, 3000)
one_run("Timers at once", workloads.naps, lambda n: [n], int, 1100, 11_000)
one_run("Continue-as-new in a row", workloads.relay, lambda n: [n, 0], int, 250, 2500)
one_run("Task activities at once", workloads.fanout, lambda n: [n, False], triangle, 1000, 10_000)
one_run("Local activities at once", workloads.fanout, lambda n: [n, True], triangle, 1000, 10_000)
one_run("Task activities in a row", chain, lambda n: [n, False], triangle, 200, 2000)
one_run("Local activities in a row", chain, lambda n: [n, True], triangle, 450, 4500)


async def long_history(client, events):
    handle = await client.start(workloads.fanout, events // 3, False)
    await handle.result()
    return handle


@feature("Events replayed cold", 5000, 50_000)
async def cold_replay(client, n):
    return checked((await long_history(client, n)).stack_trace, "")


@feature("Events in a reset, with their replay", 5000, 50_000)
async def reset(client, n):
    handle = await long_history(client, n)

    async def run():
        await handle.reset("last", "timed")
        return await handle.result()

    return checked(run, triangle(n // 3))


@feature("Runs through 50 serial lanes", 500, 5000)
async def lanes(client, n):
    def run(number):
        return checked(lambda: client.execute(chain.options(lane=str(number % 50)), 1, True), 1)()

    return lambda: rig.repeat(run, n)


@feature("Sessions on 16 slots", 120, 1200)
async def sessions(client, n):
    return lambda: rig.repeat(lambda _: checked(lambda: client.execute(workloads.visit), 1)(), n)


@feature("Runs listed", 700, 7000)
async def search(client, n):
    flow = chain.options(search_attributes={"CustomIntField": n}, memo={"n": n})
    await rig.repeat(lambda _: client.execute(flow, 1, True), n)

    async def run():
        return len([run async for run in client.list(f"CustomIntField = {n}")])

    return checked(run, n)


@feature("KB in and out of a workflow and its activity", 1, 130, 1500, 11_000, 100_000)
async def payloads(client, n):
    text = os.urandom(n * 500).hex()
    return checked(lambda: client.execute(workloads.mirror, text), text[::-1])


async def main(wanted):
    async with (
        rig.running() as running,
        tenuto.Worker(
            running.client, "resources", [workloads.echo], resources={running.address: 16}
        ),
    ):
        with running.worker():
            await running.client.execute(chain, 50, False)
            print("| What | µs each, by how many there are |\n| --- | --- |")
            for label, (prepare, sizes) in FEATURES.items():
                if wanted.lower() in label.lower():
                    cells = []
                    for n in sizes:
                        run, began = await prepare(running.client, n), time.perf_counter()
                        await run()
                        cells.append(f"{(time.perf_counter() - began) / n * 1e6:,.0f} of {n:,}")
                    print(f"| {label} | {'; '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="part of a label")
    uvloop.run(main(parser.parse_args().only))

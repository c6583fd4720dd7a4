"""The cost of forwarding and of faults, on the PostgreSQL of the tests: set PYTHONPATH=tests."""

import asyncio
import contextlib
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import uvloop

import load
import rig
import workloads
from support import stores
from support.drill import FAULTS, Drill
from support.processes import Processes
from tenuto.store.protocol import SHARDS, shard_of
from tenuto.wire import methods, pb
from tenuto.wire.messages import Empty

CALLS = 6000


async def median_ms(call, count=300):
    took = []
    for number in range(count):
        began = time.perf_counter()
        await call(number)
        took.append(time.perf_counter() - began)
    return statistics.median(took) * 1000


async def ids_on(node):
    ids = (f"run-{n}" for n in itertools.count())
    domain = await node.client.call(
        methods.DESCRIBE_DOMAIN, pb.DescribeDomainRequest(name="default")
    )
    found = await node.client.call(methods.NODES, Empty())
    shards = next(each.shards for each in found if each.address == node.address)
    return (id for id in ids if shard_of(domain.domain.id, id, SHARDS) in shards)


async def forwarding(url):
    async with rig.running(url) as owner, rig.running(url) as other:
        await asyncio.sleep(1)  # The second serves before it has taken its shards.
        ids = await ids_on(owner)
        idle = [next(ids) for _ in range(64)]
        for id in idle:
            await owner.client.start(workloads.Counter.run.options(id=id, task_list="nobody"))
        print(
            "| Through | Describe, ms | Signal, ms | CPU of both nodes for a signal, µs |", end=""
        )
        print(" 3 local activities, ms | 3 task activities, ms |\n" + "| --- " * 6 + "|")
        for name, node in (("The run's node", owner), ("Another", other)):
            handles = [node.client.handle(workloads.Counter.run.options(id=id)) for id in idle]

            def cpu():
                return sum(load.usage(each.server.pid)["cpu"] for each in (owner, other))

            def signal(number, handles=handles):
                return handles[number % 64].signal(workloads.Counter.add)

            async def run(local, node=node):
                flow = workloads.chain.options(id=next(ids))
                assert await node.client.execute(flow, 3, local) == 6

            figures = [
                await median_ms(lambda n, h=handles: h[0].describe()),
                await median_ms(signal),
            ]
            before = cpu()
            await rig.repeat(signal, CALLS)
            figures.append((cpu() - before) * 1000 / CALLS)
            with node.worker():
                await run(True)
                figures += [await median_ms(lambda _, x=x: run(x)) for x in (True, False)]
            print(f"| {name} |", " | ".join(f"{figure:.3g}" for figure in figures), "|")


async def faults(database):
    print("\n| Fault | The longest that a workflow took, s |\n| --- | --- |")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Processes(Path(folder))) as own,
    ):
        own.env["TENUTO_STORE"] = database.fresh()
        async with Drill(own, database).running() as drill:
            for fault in FAULTS:
                print(f"| {fault} | {await drill.suffer(fault):.1f} |", flush=True)


if __name__ == "__main__":
    with stores.running("postgresql") as server:
        uvloop.run(forwarding(server.fresh()))
        asyncio.run(faults(server))

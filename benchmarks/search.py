"""Times the first page of searches over many stored runs, and workflows beside a slow search."""

import argparse
import asyncio
import statistics
import tempfile
import time

import uvloop

import rig
import tenuto
import workloads
from tenuto.env import SECOND, Env
from tenuto.store import open_store
from tenuto.store.protocol import Batch, Listing, PutAttribute, acquire
from tenuto.wire import methods, pb

QUERIES = [
    "",
    "CloseTime = missing",
    "CloseStatus = 'COMPLETED'",
    "CloseStatus = 'FAILED'",
    "WorkflowType = 'type-7'",
    "WorkflowID = 'order-4711'",
    "CustomKeywordField = 'region-1'",
    "CustomIntField = 4711",
    "CustomIntField BETWEEN 5000 AND 15000",
    "CustomIntField > 500000",
    "CustomIntField < 99000",
    "CustomIntField < 500000",
    "CustomIntField < 850000",
    "CustomIntField < 500000 AND CustomKeywordField = 'region-1'",
    "WorkflowType = 'type-7' AND CloseStatus = 'FAILED'",
    "WorkflowType = 'order-4711' OR WorkflowID = 'order-4711' OR RunID = 'order-4711'",
]
SLOW = "WorkflowID LIKE '%nowhere' OR CustomKeywordField LIKE '%nowhere' ORDER BY CloseTime"


async def fill(url, count):
    """Write the rows that searches read, as the engine would for runs with two attributes."""
    env = Env()
    async with tenuto.connect(url) as client:
        request = pb.DescribeDomainRequest(name="default")
        domain = (await client.call(methods.DESCRIBE_DOMAIN, request)).domain.id
    store = await open_store(url, env)
    epoch = (await acquire(store, [0]))[0]
    first = (env.clock.now() - count * SECOND) * 1000
    for low in range(0, count, 2000):
        writes = []
        for n in range(low, min(low + 2000, count)):
            run_id, at = env.new_id(), first + n * 10**9
            status = None if n % 100 == 0 else 1 if n % 997 == 0 else 0
            values = {"CustomKeywordField": f"region-{n % 4}", "CustomIntField": n}
            fields = {
                name: {"data": repr(v).replace("'", '"').encode()} for name, v in values.items()
            }
            info = pb.WorkflowExecutionInfo(search_attributes={"indexed_fields": fields})
            details = info.SerializeToString()
            ending = (None, None, 1, None) if status is None else (at, status, status + 2, 11)
            names = (f"order-{n}", f"type-{n % 50}", "default", None, None, None)
            writes.append(Listing(run_id, at, *ending, details, domain, *names, at, at, b""))
            writes += [PutAttribute(run_id, name, v, domain, at) for name, v in values.items()]
        await store.commit([Batch(0, epoch, writes)])
    await store.close()


async def timed(call):
    began = time.perf_counter()
    result = await call
    return (time.perf_counter() - began) * 1000, result


async def measure(client, page_size):
    def search(query):
        request = pb.ListWorkflowExecutionsRequest(
            domain="default", query=query, page_size=page_size
        )
        return timed(client.call(methods.LIST, request))

    async def workflow_times():
        runs = [await timed(client.execute(workloads.chain, 3, True)) for _ in range(500)]
        times = sorted(ms for ms, _ in runs)
        return f"{times[250]:.1f} ms at the median and {times[494]:.1f} ms at the 99th percentile"

    await search("")
    print("| Query | Runs on the page | Median, ms | Worst of 9, ms |\n| --- | --- | --- | --- |")
    for query in QUERIES:
        times, pages = zip(*[await search(query) for _ in range(9)], strict=True)
        shown = f"`{query}`" if query else "All"
        count, median = len(pages[0].executions), statistics.median(times)
        print(f"| {shown} | {count} | {median:.1f} | {max(times):.1f} |")

    async def keep_searching():
        while True:
            slow_times.append((await search(SLOW))[0])

    slow_times = [(await search(SLOW))[0]]
    print(f"\nA workflow of 3 steps takes {await workflow_times()}.")
    searching = asyncio.create_task(keep_searching())
    beside = await workflow_times()
    searching.cancel()
    print(f"Beside searches of {statistics.median(slow_times):.0f} ms each, it takes {beside}.")


async def main(args, folder):
    url = args.store or f"sqlite:///{folder}/tenuto.db"
    await fill(url, args.runs)
    async with rig.running(url) as running:
        with running.worker():
            client = running.client
            await client.execute(workloads.chain, 1, True)
            await measure(client, args.page_size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="the URL of an empty store; by default a SQLite file")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--page-size", type=int, default=1000)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(parser.parse_args(), scratch))

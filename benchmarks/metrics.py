"""What a scrape and a flush to statsd cost: idle, with a long backlog, and with most series."""

import asyncio
import time

import uvloop

from tenuto.engine.matching import queue_name
from tenuto.env import Env
from tenuto.metrics import statsd
from tenuto.metrics.series import Histogram
from tenuto.node.node import run_node
from tenuto.store.protocol import Batch, Queued


async def queue(engine, lists: int, tasks: int) -> None:
    domain = engine.domains.named("default").id
    for number in range(lists):
        name = queue_name(domain, "activity", f"list-{number}")
        rows = [Queued(name, n, "run", 0, domain, "w", 1) for n in range(1, tasks + 1)]
        await engine.store.commit([Batch(0, engine.commits.epochs[0], rows)])


async def fill(engine) -> None:
    await queue(engine, 2000, 1)
    for series in engine.meters.all:
        count = series.observe if isinstance(series, Histogram) else series.add
        for number in range(3000 if "domain" in series.labels else 0):
            count((f"domain-{number % 20}", *[f"name-{number}"] * (len(series.labels) - 1)), 1)


async def measure(what: str, prepare) -> None:
    async with run_node("sqlite:///:memory:", Env()) as node:
        await prepare(node.engine)
        began = time.process_time()
        await node.monitor.read()
        counted = time.process_time()
        text = await node.monitor.metrics()
        scraped = time.process_time()
        changes = statsd.Changes()
        list(changes.lines(await node.monitor.read()))
        flushing = time.process_time()
        list(changes.lines(await node.monitor.read()))
        spans = (counted - began, scraped - counted, time.process_time() - flushing)
        count, scrape, flush = (f"{1000 * span:.0f} ms" for span in spans)
        print(
            f"{what}: {len(text.splitlines())} lines; count {count}, scrape {scrape}, flush {flush}"
        )


async def main() -> None:
    await measure("Idle", lambda _: asyncio.sleep(0))
    await measure("A million tasks", lambda engine: queue(engine, 1, 1_000_000))
    await measure("Every metric full", fill)


if __name__ == "__main__":
    uvloop.run(main())

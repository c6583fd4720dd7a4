"""Times the web UI's pages in Chromium: a domain with many runs, and runs with long histories."""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import uvloop

import load
import rig
import search
import tenuto
import workloads
from tenuto.web.addresses import link
from tenuto.wire import methods, pb

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.browser import chromium

REPEATS = 5
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


async def make_runs(running, events):
    """Gives the name of each, and the address of its page."""
    shapes = {
        "activities in a row": (workloads.chain, events // 6, False),
        "parallel activities": (workloads.fanout, events // 3, False),
        "local activities": (workloads.chain, events, True),
    }
    with running.worker():
        for name, (workflow, steps, local) in shapes.items():
            handle = await running.client.start(workflow.options(id=name), steps, local)
            await handle.result()
            length = (await handle.describe()).history_length
            yield f"{length:,} events, of {name}", link("default", "runs", name, handle.run_id)


async def longest_call(client, work):
    """How long the slowest of a stream of empty calls took, while the work went on."""
    request, longest = pb.DescribeDomainRequest(name="default"), 0
    while not work.done():
        took, _ = await search.timed(client.call(methods.DESCRIBE_DOMAIN, request))
        longest = max(longest, took)
        await asyncio.sleep(0.005)
    return longest


async def measure(running, browser, url, content):
    """The first visit is to a server that has just started, by a browser with nothing cached."""

    async def show():
        began = time.perf_counter()
        await page.goto(url)
        await page.locator(content).first.wait_for()
        await page.evaluate(PAINTED)
        return (time.perf_counter() - began) * 1000

    running.start_server()
    async with tenuto.connect(running.address, wait=timedelta(seconds=30)) as client:
        page = await browser.new_page()
        first = asyncio.create_task(show())
        delay = await longest_call(client, first)
        later = statistics.median([await show() for _ in range(REPEATS)])
        await page.close()
    return f"{first.result():.0f} | {later:.0f} | {delay:.0f}"


async def main(args, folder):
    store, (port,) = f"sqlite:///{folder}/tenuto.db", load.free_ports(1)
    os.environ["TENUTO_UI_PORT"] = str(port)
    await search.fill(store, args.runs)
    async with rig.running(store) as running, chromium() as browser:
        pages = [
            (f"The list of {args.runs:,} runs", link("default", "runs"), "tbody tr"),
            ("Its failed runs", link("default", "runs", status="failed"), "tbody tr"),
        ]
        async for name, address in make_runs(running, args.events):
            pages.append((f"A run with {name}", address, ".track"))
            pages.append(("The end of its history", f"{address}/history?order=newest", "summary"))
        print("| Page | First visit, ms | Later, ms | Slowest API call meanwhile, ms |")
        print("| --- | --- | --- | --- |")
        for name, address, content in pages:
            figures = await measure(
                running, browser, f"http://{load.HOST}:{port}{address}", content
            )
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=50_000)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(parser.parse_args(), scratch))

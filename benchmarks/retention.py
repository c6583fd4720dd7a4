"""Compares the rates of retention, archival and closing runs, and watches the store's size."""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path

import uvloop

import rig
import tenuto
import workloads
from tenuto.env import DAY, Env, SystemClock
from tenuto.wire import methods, pb

KEPT_SECONDS = 10


class Later(SystemClock):
    def now(self):
        return super().now() + 31 * DAY


async def archive(client):
    fields = {
        "history_archival_status": pb.ARCHIVAL_STATUS_ENABLED,
        "visibility_archival_status": pb.ARCHIVAL_STATUS_ENABLED,
        "workflow_execution_retention_period": {"seconds": KEPT_SECONDS},
    }
    request = pb.UpdateDomainRequest(name="default", update_mask={"paths": fields}, **fields)
    await client.call(methods.UPDATE_DOMAIN, request)


def close_one(client):
    return client.execute(workloads.chain, 1, True)


async def catching_up(url, count, archives):
    """Runs a second: closed at the peak, and then removed by an engine that finds all overdue."""
    async with rig.running(url) as running:
        with running.worker():
            await close_one(running.client)
            closed = await rig.repeat(lambda _: close_one(running.client), count)
        if archives:
            await archive(running.client)
    async with tenuto.connect(url, env=Env(Later())) as client:
        began = time.perf_counter()
        while await client.count():
            await asyncio.sleep(0.2)
        return closed, count / (time.perf_counter() - began)


async def steady(file, rate, seconds):
    async with rig.running(f"sqlite:///{file}") as running:
        with running.worker():
            client = running.client
            await archive(client)
            print("| After, s | Closed a second | Runs in the store | Its file, MB | Memory, MB |")
            print("| --- | --- | --- | --- | --- |")
            for step in range(1, 6):
                began = time.perf_counter()

                async def paced(number, began=began):
                    await asyncio.sleep(began + number / rate - time.perf_counter())
                    await close_one(client)

                reached = await rig.repeat(paced, int(rate * seconds / 5))
                sizes = f"{file.stat().st_size / 1e6:.0f} | {running.memory():.0f}"
                stored = await client.count()
                print(f"| {step * seconds // 5} | {reached:,.0f} | {stored:,} | {sizes} |")


async def main(args):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENUTO_ARCHIVE"] = args.archive or f"{folder}/archive"
        urls = [args.store or f"sqlite:///{folder}/{name}.db" for name in ("plain", "archived")]
        closed, deleted = await catching_up(urls[0], args.runs, archives=False)
        _, archived = await catching_up(urls[1], args.runs, archives=True)
        print("| Runs a second | |\n| --- | --- |")
        print(f"| Closed, at the peak | {closed:,.0f} |\n| Deleted | {deleted:,.0f} |")
        print(f"| Archived and deleted | {archived:,.0f} |\n")
        if args.seconds:
            await steady(Path(folder, "steady.db"), args.rate or archived / 2, args.seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--seconds", type=int, default=300, help="of steady load, on SQLite")
    parser.add_argument("--rate", type=int, help="of that load; by default half that of archival")
    parser.add_argument("--store", help="an empty store's URL, instead of SQLite")
    parser.add_argument("--archive", help="a bucket's URL, instead of a folder")
    uvloop.run(main(parser.parse_args()))

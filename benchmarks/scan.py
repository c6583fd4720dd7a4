"""A scan of very many runs: its rate, and the server's memory as it goes."""

import argparse
import asyncio
import time
from datetime import timedelta

import uvloop

import rig
import tenuto
import workloads
from tenuto.core.builtin import SYSTEM
from tenuto.sdk.kept import Kept
from tenuto.system.scanner import scanner
from tenuto.wire import scans


async def main(count, url):
    async with rig.running(url) as running:
        with running.worker():
            await rig.repeat(
                lambda _: running.client.execute(workloads.chain, 1, False), count // 2
            )
        await rig.repeat(
            lambda _: running.client.start(workloads.chain, 1, False), count - count // 2
        )
        running.start_server()  # With an empty cache, which would otherwise hide any growth.
        async with tenuto.connect(
            running.address, domain=SYSTEM, wait=timedelta(seconds=30)
        ) as client:
            began, memory = time.perf_counter(), []
            flat_out = scanner.options(task_list=scans.TASK_LIST), scans.Scope(rps=10**9)
            scan = await client.start(*flat_out)
            ending = asyncio.ensure_future(scan.result())
            while not (await asyncio.wait([ending], timeout=0.25))[0]:
                report = (await Kept(client.call, client.env).report(scan.id))[1]
                if report and report.checked:
                    memory.append(running.memory())
            seconds, report = time.perf_counter() - began, ending.result()
    assert report.checked["run"] > count and not report.total(), report
    quarters = ", ".join(f"{memory[(len(memory) - 1) * n // 4]:.0f}" for n in range(5))
    print(
        f"{count:,} runs, half of them open, in {sum(report.checked.values()):,} rows: "
        f"{seconds:.1f} s, or {count / seconds:,.0f} runs a second.\n"
        f"The server's MB at the first report and after each quarter: {quarters}; "
        f"at most {max(memory):.0f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="At least 20,000.")
    parser.add_argument("--store", help="An empty store's URL. By default a new SQLite file.")
    asked = parser.parse_args()
    uvloop.run(main(asked.runs, asked.store))

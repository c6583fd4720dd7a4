"""A server with very many sleeping runs, a long backlog, or timers that fire together."""

import argparse
import asyncio
import statistics
import time
from datetime import timedelta

import uvloop

import load
import rig
import tenuto
import workloads
from tenuto.wire import methods, pb

PROBE = workloads.chain.options(task_list="probe")
DESCRIBE = methods.cadence(pb.DescribeTaskListRequest, pb.DescribeTaskListResponse)


async def backlog(client):
    request = pb.DescribeTaskListRequest(
        domain="default",
        task_list={"name": "default"},
        task_list_type=pb.TASK_LIST_TYPE_DECISION,
        include_task_list_status=True,
    )
    return (await client.call(DESCRIBE, request)).task_list_status.backlog_count_hint


async def fill(running, count, flow, *args):
    rate = await rig.repeat(lambda _: running.client.start(flow, *args), count, clients=256)
    return f"{count:,} started at {rate:,.0f} a second"


async def put_to_sleep(running, count, until):
    with running.worker():
        told = await fill(running, count, workloads.sleep_until, until)
        while await backlog(running.client):
            await asyncio.sleep(0.5)
    return told


async def restart(running, task_list):
    """From the launch of a new server, after a SIGKILL, until a task list's first run completes."""

    async def serve():
        async with (
            tenuto.connect(running.address, wait=timedelta(0)) as client,
            tenuto.Worker(client, task_list, [workloads.chain]),
        ):
            await client.handle(first).result()
            return time.perf_counter() - began

    first = workloads.chain.options(id="first", task_list=task_list)
    peak = running.memory("VmHWM")
    running.start_server()
    began = time.perf_counter()
    seconds = await load.until_ready(serve)
    peak = max(peak, running.memory("VmHWM"))
    return f"at most {peak:.0f} MB; serving {seconds:.2f} s after a restart"


async def sleepers(count):
    async with rig.running() as running:
        told = await put_to_sleep(running, count, time.time() + 86400)
        await running.client.start(PROBE.options(id="first"), 1, True)
        print(f"Sleeping: {told}; {await restart(running, 'probe')}.")
        assert await running.client.count("CloseTime = missing") == count


async def backlogged(count):
    async with rig.running() as running:
        await running.client.start(workloads.chain.options(id="first"), 1, True)
        told = await fill(running, count, workloads.chain, 1, True)
        assert await backlog(running.client) == count + 1
        print(f"Backlog: {told}; {await restart(running, 'default')}.")


async def timers(count):
    async with rig.running() as running:
        client, due, waits = running.client, time.time() + 5 + count / 1000, []
        await put_to_sleep(running, count, due)
        assert time.time() < due and not await backlog(client), "The timers were set too slowly."
        async with tenuto.Worker(client, "probe", [workloads.chain]):
            await asyncio.sleep(due - time.time())
            while await backlog(client) < count:  # Each that fires leaves a decision there.
                for _ in range(10):
                    began = time.perf_counter()
                    await client.execute(PROBE, 1, True)
                    waits.append(1000 * (time.perf_counter() - began))
        print(
            f"Timers: {count:,} fired within {time.time() - due:.1f} s, in at most "
            f"{running.memory('VmHWM'):.0f} MB. "
            f"Other workflows took {statistics.median(waits):.0f} ms "
            f"at the median and {max(waits):.0f} ms at worst."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="a tenth of it for timers")
    runs = parser.parse_args().runs
    for part in (timers(runs // 10), sleepers(runs), backlogged(runs)):
        uvloop.run(part)

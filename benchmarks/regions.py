"""Three real clusters on SQLite: replication's lag, a failover's pause, and a local domain's cost.

The load is workflows of one activity, started at a fixed rate however slow the answers are.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import math
import os
import statistics
import tempfile
import time
import uuid
from pathlib import Path

import uvloop

import load
import rig
import tenuto
import workloads
from peer_tenuto import COMMAND, QUIET
from tenuto.wire import methods, pb

NAMES = ("cluster0", "cluster1", "cluster2")
DOMAIN = "shop"
PROBES_PER_SECOND = 10


@tenuto.activity
async def tally(number: int) -> int:
    with open(os.environ["TALLY"], "a") as file:
        file.write(f"{number}\n")
    return number + 1


@tenuto.workflow
async def tallied(number: int) -> int:
    return await tally(number)


def worker(module, address, domain, **env):
    argv = [*COMMAND, "--address", address, "--domain", domain, "worker", module, *QUIET]
    return load.child(argv, env, cwd=Path(__file__).parent)


async def at_rate(call, rate, seconds):
    began, tasks = time.monotonic(), []
    for number in range(round(rate * seconds)):
        await asyncio.sleep(max(began + number / rate - time.monotonic(), 0))
        tasks.append(asyncio.create_task(call()))
    return await asyncio.gather(*tasks)


def percentiles(seconds):
    ranked = sorted(seconds)
    ranks = (math.ceil(len(ranked) * p / 100) - 1 for p in (50, 99, 100))
    return " | ".join(f"{ranked[rank] * 1000:.1f}" for rank in ranks)


class Load:
    def __init__(self, client, rate):
        self.client, self.rate, self.count = client, rate, 0

    async def one(self):
        """When it began and when it ended."""
        number, began = self.count, time.monotonic()
        self.count += 1
        assert await self.client.execute(tallied.options(id=f"w{number}"), number) == number + 1
        return began, time.monotonic()

    def lasting(self, seconds):
        return at_rate(self.one, self.rate, seconds)


async def probe(active, replica):
    """How long after its time, and after its acknowledgement, an event is read at the replica."""
    run = await active.start(workloads.Counter.run.options(id=uuid.uuid4().hex, task_list="nobody"))
    request = pb.GetWorkflowExecutionHistoryRequest(
        domain=DOMAIN,
        workflow_execution={"workflow_id": run.id},
        history_event_filter_type=pb.EVENT_FILTER_TYPE_CLOSE_EVENT,
    )

    async def read():
        while not (page := await replica.call(methods.HISTORY, request)).history.events:
            pass
        return page.history.events[0].event_time.ToMicroseconds() / 1e6, time.time()

    # A replica passes on a read of what it lacks, so wait until its own search finds the run.
    while not await replica.count(f"WorkflowID = '{run.id}'"):
        await asyncio.sleep(0.1)
    request.wait_for_new_event = True
    reading = asyncio.create_task(read())
    await asyncio.sleep(0.1)
    await run.terminate("It was a probe.")
    acknowledged = time.time()
    made, seen = await reading
    return seen - made, max(seen - acknowledged, 0)


async def lag(work, clients, seconds):
    replicas = itertools.cycle(clients[1:])
    spans, probes = await asyncio.gather(
        work.lasting(seconds),
        at_rate(lambda: probe(clients[0], next(replicas)), PROBES_PER_SECOND, seconds),
    )
    rate = len(spans) / (max(end for _, end in spans) - spans[0][0])
    print(f"| At {rate:.0f} workflows/s, ms | p50 | p99 | Most |\n| --- | --- | --- | --- |")
    print(f"| From an event's time to a replica | {percentiles(p[0] for p in probes)} |")
    print(f"| From its commit's acknowledgement | {percentiles(p[1] for p in probes)} |")
    print(f"| A whole workflow | {percentiles(end - start for start, end in spans)} |")


async def fail_over(client, target):
    request = pb.FailoverDomainRequest(
        domain_name=DOMAIN, domain_active_cluster_name=target, failover_timeout={"seconds": 60}
    )
    await asyncio.sleep(2)
    began, record = time.monotonic(), (await client.call(methods.FAILOVER_DOMAIN, request)).domain
    while record.HasField("failover_info"):
        await asyncio.sleep(0.01)
        asked = pb.DescribeDomainRequest(name=DOMAIN)
        record = (await client.call(methods.DESCRIBE_DOMAIN, asked)).domain
    assert record.active_cluster_name == target
    return time.monotonic() - began


async def failovers(work, clients, rounds):
    print("\n| Graceful failover to | Handover, s | Longest with no result, s |", end="")
    print(" Slowest workflow, s |\n" + "| --- " * 4 + "|")
    for at in (number % len(NAMES) for number in range(1, rounds + 1)):
        spans, took = await asyncio.gather(work.lasting(6), fail_over(clients[at], NAMES[at]))
        ends = sorted(end for _, end in spans)
        pause = max(later - earlier for earlier, later in itertools.pairwise(ends))
        slowest = max(end - start for start, end in spans)
        print(f"| {NAMES[at]} | {took:.2f} | {pause:.2f} | {slowest:.2f} |", flush=True)


async def replicated(addresses, folder, args):
    every, file = ",".join(addresses), folder / "tally"
    register = ["--domain", DOMAIN, "domain", "register", "--clusters", ",".join(NAMES)]
    with load.child([*COMMAND, "--address", addresses[0], *register]) as command:
        assert command.wait() == 0
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(worker("regions", every, DOMAIN, TALLY=str(file)))
        following, *clients = [
            await stack.enter_async_context(tenuto.connect(address, domain=DOMAIN))
            for address in (every, *addresses)
        ]
        work = Load(following, args.rate)
        await work.one()
        await work.lasting(2)
        await lag(work, clients, args.seconds)
        await failovers(work, clients, args.rounds)
    runs = collections.Counter(map(int, file.read_text().split()))
    assert runs == dict.fromkeys(range(work.count), 1), runs.most_common(5)
    print(f"\nAll {work.count:,} results were right, and each activity ran once.")


async def local(address, pid, args):
    """The domain `default` is local. Its cluster's two peers are up, and idle."""
    async with rig.running() as alone, tenuto.connect(address) as grouped:
        sides = {"Alone": (alone.client, alone.server.pid), "With --clusters": (grouped, pid)}
        found = collections.defaultdict(list)
        with alone.worker(), worker("workloads", address, "default"):
            for number in range(args.rounds * 2 + 1):
                for name, (client, server) in list(sides.items())[:: 1 if number % 2 else -1]:

                    def run(_, id, n, client=client):
                        return client.execute(workloads.chain.options(id=id), n, False)

                    cpu, began = load.usage(server)["cpu"], time.monotonic()
                    done = await load.closed_loop(run, 1, 64, args.seconds / 10)
                    took, cpu = time.monotonic() - began, load.usage(server)["cpu"] - cpu
                    found[name].append((done / took, cpu / done))
    print("\n| A local domain | Workflows/s | Least to most | Server's CPU for each, ms |")
    print("| --- " * 4 + "|")
    for name in sides:
        rates, costs = zip(*found[name][1:], strict=True)  # The first round warms up.
        print(f"| {name} | {statistics.median(rates):.0f} |", end="")
        print(f" {min(rates):.0f} to {max(rates):.0f} | {statistics.median(costs):.3f} |")


async def main(args):
    ports = load.free_ports(len(NAMES))
    addresses = [f"{load.HOST}:{port}" for port in ports]
    with tempfile.TemporaryDirectory() as name:
        folder, listed = Path(name), ",".join(map(str, ports))
        argv = [*COMMAND, "dev", "--data", name, "--port", listed, "--web-port", "0", *QUIET]
        with load.child(argv) as dev:
            while not (folder / "dev.ready").exists():
                assert dev.poll() is None
                await asyncio.sleep(0.05)
            await local(addresses[0], int((folder / "cluster0.pid").read_text()), args)
            print()
            await replicated(addresses, folder, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=200, help="workflows a second")
    parser.add_argument("--seconds", type=float, default=30, help="for which lag is measured")
    parser.add_argument("--rounds", type=int, default=3, help="failovers; twice as many local")
    uvloop.run(main(parser.parse_args()))

"""Go workflows move in the middle of their work. `--move-from` names a real Cadence server."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import uuid
from collections import Counter

import pytest

from clients.test_go_and_java import go
from support.decisions import data, seconds
from support.invariants import kind
from support.processes import TENUTO
from tenuto.env import Env
from tenuto.importing.sides import Side
from tenuto.wire import methods, pb
from tenuto.wire.errors import NotFound
from tenuto.wire.grpc_client import GrpcChannel
from tenuto.wire.values import attributes

pytestmark = [pytest.mark.clients, pytest.mark.timeout(1800)]

AGAIN = ["first", "first", "first", "after", "first", "last"]
RESULTS = {
    "sleep": ["first", "last"],
    "activity": ["first", "halfway", "last"],
    "retry": ["first", "retried", "last"],
    "signal": ["first", "before", "after", "last"],
    "child": [*AGAIN, "last"],
    "again": AGAIN,
    "done": ["first"],
    "cron": None,
}


class Cluster(Side):
    def on(self, id):
        return {"domain": self.domain, "workflow_execution": {"workflow_id": id}}

    async def start(self, id, what, long):
        request = pb.StartWorkflowExecutionRequest(
            domain=self.domain,
            workflow_id=id,
            workflow_type={"name": "journey"},
            task_list={"name": "moving"},
            input=data(f'"{what}" {long} []'.encode()),
            execution_start_to_close_timeout=seconds(3600),
            task_start_to_close_timeout=seconds(10),
            cron_schedule=f"@every {long // 2}s" if what == "cron" else "",
            request_id=str(uuid.uuid4()),
        )
        while True:  # Cadence takes some seconds to know of a new domain.
            with contextlib.suppress(NotFound):
                await self.call(methods.START, request)
                break
            await asyncio.sleep(0.2)
        if what == "signal":
            await self.say(id, "before")

    async def say(self, id, word):
        told = {"signal_name": "word", "signal_input": data(json.dumps(word).encode())}
        request = pb.SignalWorkflowExecutionRequest(**self.on(id), **told)
        request.request_id = str(uuid.uuid4())
        await self.call(methods.SIGNAL, request)

    async def events(self, id, run_id=""):
        return [event async for page in self.history((id, run_id), 10**6) for event in page]

    async def result(self, id):
        while kind(last := (await self.events(id))[-1]) != "WorkflowExecutionCompleted":
            assert not kind(last).endswith(("ExecutionFailed", "ExecutionTimedOut")), last
            await asyncio.sleep(0.2)
        return json.loads(attributes(last).result.data)

    async def firings(self, id):
        started = attributes((await self.events(id))[0])
        return len(json.loads(started.last_completion_result.data or "[]"))


@contextlib.contextmanager
def working(command, address, domain, log):
    """It ends as a crash does, so some of its tasks are left in flight."""
    with log.open("w") as file:
        words = [*command, "moving", address, domain]
        with subprocess.Popen(words, cwd=log.parent, stdin=subprocess.PIPE, stdout=file) as worker:
            try:
                yield
            finally:
                worker.kill()


def attempts(log):
    """Each has a workflow id, a run id, an activity id and a name."""
    return [tuple(line.split()) for line in log.read_text().split("\n")[:-1]]


async def finished_activities(cluster):
    found = set()
    for closed in (False, True):
        async for id, run_id in cluster.runs(closed=closed):
            events = await cluster.events(id, run_id)
            for event in events:
                if kind(event) == "ActivityTaskCompleted":
                    scheduled = attributes(events[attributes(event).scheduled_event_id - 1])
                    found.add((id, run_id, scheduled.activity_id))
    return found


async def test_the_same_worker_finishes_what_it_began_at_the_source(processes, request):
    command, folder = go(processes.folder), processes.folder
    source, count = request.config.getoption("move_from"), request.config.getoption("move_runs")
    server = await processes.server()
    if not source:
        source, store = processes.addresses[1], f"sqlite:///{folder}/source.db"
        await processes.server("--port", str(processes.ports[1]), "--store", store)
    domain, long = f"moving-{uuid.uuid4()}", 10 + count // 6
    old, new = (Cluster(GrpcChannel(each), Env(), domain) for each in (source, processes.address))
    kinds = {f"{k}-{n}": k for n, k in zip(range(count), itertools.cycle(RESULTS), strict=False)}
    retention = {"workflow_execution_retention_period": seconds(3 * 86400)}
    await old.call(methods.REGISTER_DOMAIN, pb.RegisterDomainRequest(name=domain, **retention))
    started = 0
    with working(command, source, domain, before := folder / "before.log"):
        for are_sleepers in (False, True):  # They go last, or a slow source would see them wake.
            for id, what in kinds.items():
                if (what == "sleep") == are_sleepers:
                    await old.start(id, what, long)
                    started += 1
            while len({each[0] for each in attempts(before) if each[3] == "stop"}) < started:
                await asyncio.sleep(0.1)

    words = ["admin", "import", "--from", source, "--domain", domain, "--print_json"]
    done = subprocess.run([*TENUTO, *words], env=processes.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    histories = [(what, list(map(kind, await new.events(id)))) for id, what in kinds.items()]
    stops = Counter(
        (what, "asleep" if "TimerStarted" in h and "TimerFired" not in h else h[-1])
        for what, h in histories
    )
    finished = await finished_activities(old)
    crons = {id: await old.firings(id) for id, what in kinds.items() if what == "cron"}
    print(done.stdout, f"{len(finished)} finished activities", *sorted(stops.items()), sep="\n")

    (folder / "moved").touch()
    with working(command, processes.address, domain, after := folder / "after.log"):
        for id, what in kinds.items():
            if what in ("signal", "again", "child"):
                await new.say(f"{id}/child" if what == "child" else id, "after")
        for id, what in kinds.items():
            if what != "cron":
                assert await new.result(id) == RESULTS[what], id
        for id, firings in crons.items():
            while await new.firings(id) <= firings:
                await asyncio.sleep(0.2)

    assert len(finished) >= count
    assert finished.isdisjoint(each[:3] for each in attempts(after))
    scan = processes.run("admin", "database", "scan")
    assert scan.returncode == 0, scan.stdout + scan.stderr
    assert '"level":"error"' not in server.log.read_text()
    await asyncio.gather(old.channel.close(), new.channel.close())

import asyncio
import collections
import contextlib
import json
import subprocess
import sys
from datetime import timedelta

import cadence
import pytest
from cadence import workflow
from cadence.worker import Worker

import tenuto
from support import laned
from support.invariants import check_store, kind, stored_runs
from tenuto.env import Env
from tenuto.store import open_store
from tenuto.wire import pb

CLIENTS, STARTS, KILLS = 4, 10_000, 8


async def test_lanes_stay_exact_through_kills(processes):
    server, calls = await processes.server(), {}
    await processes.worker("support.laned")

    async def run_client(name):
        nonlocal server
        words = [sys.executable, "-m", "support.laned", name, str(STARTS // CLIENTS)]
        client = await asyncio.create_subprocess_exec(
            *words, env=processes.env, stdout=subprocess.PIPE
        )
        try:
            async for line in client.stdout:
                id, *calls[id] = json.loads(line)
                if not len(calls) % (STARTS // KILLS):
                    async with killing:
                        await processes.end(server)
                        server = await processes.server()
            assert await client.wait() == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                client.kill()

    killing = asyncio.Lock()
    await asyncio.gather(*map(run_client, map(str, range(CLIENTS))))
    async with tenuto.connect(processes.address) as client:
        while (
            await client.count("CloseTime = missing")
            or processes.run("lane", "l", "--pjson").stdout
        ):
            await asyncio.sleep(0.2)

    await processes.end(server)
    store, lanes = (
        await open_store(processes.store, Env()),
        collections.defaultdict(dict),
    )
    await check_store(store)
    async for wake, _, history in stored_runs(store):
        assert kind(history[-1]) == "WorkflowExecutionCompleted"
        lanes[int(wake.workflow_id.partition("/")[0])][wake.workflow_id] = laned.span(history)
    await store.close()
    assert sum(map(len, lanes.values())) == len(calls) == STARTS and len(lanes) == laned.LANES
    for lane, spans in lanes.items():
        assert laned.most_at_once(spans.values()) == laned.limit_of(lane)
        # Whoever came first had its place by the time that a later one began.
        held = [
            (min([began, *(spans[o][0] for o in spans if calls[o][0] >= calls[id][1])]), ended)
            for id, (began, ended) in spans.items()
        ]
        assert laned.most_at_once(held) == laned.limit_of(lane)
        # Each offer travels by itself, so two that hold places may begin in either order.
        assert laned.limit_of(lane) > 1 or held == list(spans.values())
    assert '"level":"error"' not in "".join(
        log.read_text() for log in processes.folder.glob("*.log")
    )


registry = cadence.Registry()
MINUTE = timedelta(minutes=1)


@registry.activity(name="step")
async def step() -> None:
    pass


@registry.workflow(name="Gate")
class Gate:
    def __init__(self):
        self.is_open = False

    @workflow.run
    async def run(self, waits: bool) -> None:
        if waits:
            await workflow.execute_activity("step", type(None), start_to_close_timeout=MINUTE)
            await workflow.wait_condition(lambda: self.is_open)
            await workflow.execute_activity("step", type(None), start_to_close_timeout=MINUTE)

    @workflow.signal(name="open")
    def open(self) -> None:
        self.is_open = True


class Theirs:
    """Cadence's client, whose starts name a lane through a context propagator."""

    def __init__(self, address):
        self.lane = None
        self.client = cadence.Client(domain="default", target=address, context_propagators=[self])

    def inject(self):
        return {"tenuto-lane": json.dumps(self.lane).encode()} if self.lane else {}

    def extract(self, headers):
        return contextlib.nullcontext()

    async def start(self, id, waits=True, timeout=MINUTE):
        options = {"workflow_id": id, "task_list": "t", "execution_start_to_close_timeout": timeout}
        await self.client.start_workflow("Gate", waits, **options)

    def on(self, name, id, **fields):
        request = getattr(pb, f"{name}Request")(
            domain="default", workflow_execution={"workflow_id": id}, **fields
        )
        return getattr(self.client.workflow_stub, name)(request)

    async def history(self, id, until=None):
        """By default, up to its close."""
        events, token = [], b""
        while True:
            page = await self.on(
                "GetWorkflowExecutionHistory", id, wait_for_new_event=True, next_page_token=token
            )
            events += page.history.events
            if not (token := page.next_page_token) or until in map(kind, events):
                return events

    async def ends(self, *ids):
        return [kind((await self.history(id))[-1]).removeprefix("WorkflowExecution") for id in ids]


@pytest.fixture(params=["type", "key"])
async def theirs(processes, request):
    def use(policy, **more):
        if request.param == "key":
            made.lane = {"key": "k", "policy": policy} | more
        else:
            flags = [f"--{name}={value}" for name, value in more.items()]
            assert not processes.run(
                "lane", "set", "--wt", "Gate", "--policy", policy, *flags
            ).returncode

    made = Theirs(processes.address)
    made.server, made.use = await processes.server(), use
    async with made.client:
        yield made


async def test_their_starts_as_holders_close_go_in_order(theirs):
    theirs.use("serial_wait")
    ids = [str(number) for number in range(1000)]
    async with Worker(theirs.client, "t", registry):
        for id in ids:
            await theirs.start(id, waits=False)
        spans = [laned.span(await theirs.history(id)) for id in ids]
    assert spans == sorted(spans) and laned.most_at_once(spans) == 1


async def test_their_terminated_timed_out_and_cancelled_runs_free_their_places(theirs):
    theirs.use("serial_wait")
    async with Worker(theirs.client, "t", registry):
        await theirs.start("a")
        await theirs.start("b", timeout=timedelta(seconds=1))
        await theirs.start("c")
        await theirs.start("d", waits=False)
        info = (await theirs.on("DescribeWorkflowExecution", "d")).workflow_execution_info
        assert info.partition_config["tenuto-lane-place"] == "3"
        await theirs.on("RequestCancelWorkflowExecution", "c")
        await theirs.on("TerminateWorkflowExecution", "a")
        assert await theirs.ends(*"abcd") == ["Terminated", "TimedOut", "Canceled", "Completed"]
        assert "DecisionTaskScheduled" not in map(kind, await theirs.history("c"))


async def test_their_third_run_under_priority_waits_for_the_first_two_to_close(theirs):
    theirs.use("serial_priority", grace=3600)
    for id in "abc":  # No worker is up, so the first cannot react to its cancel.
        await theirs.start(id, waits=False)
    assert await theirs.ends("b") == ["Canceled"]
    await theirs.history("a", until="WorkflowExecutionCancelRequested")
    await theirs.on("TerminateWorkflowExecution", "a")
    async with Worker(theirs.client, "t", registry):
        first, third = [laned.span(await theirs.history(id)) for id in "ac"]
    assert first[1] <= third[0] and await theirs.ends("c") == ["Completed"]


async def test_their_queue_drains_after_a_restart_between_two_steps(theirs, processes):
    theirs.use("serial_wait")
    async with Worker(theirs.client, "t", registry):
        for id in "abc":
            await theirs.start(id, waits=id == "a")
        await theirs.history("a", until="ActivityTaskCompleted")
    await processes.end(theirs.server)
    await processes.server()
    async with Worker(theirs.client, "t", registry):
        await theirs.client.signal_workflow("a", "", "open")
        assert await theirs.ends(*"abc") == ["Completed"] * 3
    assert laned.most_at_once([laned.span(await theirs.history(id)) for id in "abc"]) == 1


async def test_the_commands(processes):
    await processes.server()
    async with tenuto.connect(processes.address) as client:
        keys = [f"{number:04}" for number in range(1001)] + ["é\x1b[2J"]
        await asyncio.gather(*(client.start(laned.turn.options(lane=key)) for key in keys))
    done = processes.run(
        "lane",
        "set",
        "-wt",
        "T",
        "--policy",
        "SERIAL_WAIT",
        "--wait",
        "1h 30m",
        "--rate",
        "5",
        "--per",
        "60",
    )
    assert (
        done.stdout
        == "Lane type:T is serial_wait, limit 1, queue 100000, wait 5400s, rate 5 per 60s.\n"
    )
    listed = [
        json.loads(line) for line in processes.run("lane", "list", "--pjson").stdout.splitlines()
    ]
    assert [lane["name"] for lane in listed] == [*(f"key:{key}" for key in keys), "type:T"]
    assert "\x1b" not in processes.run("lane", "list").stdout
    for words, cause in [
        ("set --policy parallel", "either --workflow_type or --key"),
        ("set --wt T --policy parallel --limit 2", "use serial_wait"),
        ("set --wt T --policy parallel --wait soon", "not a duration"),
        ("set --key none --policy parallel", "No run is in the lane"),
        ("describe --wt U", "no policy and no runs"),
    ]:
        done = processes.run("lane", *words.split())
        assert done.returncode and cause in done.stderr, done.stderr

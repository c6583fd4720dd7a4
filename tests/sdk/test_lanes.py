import asyncio
import itertools
import json
from datetime import timedelta

import pytest

import tenuto
from support import decisions as d
from support.clock import settle
from support.server import Server
from tenuto import Lane
from tenuto.engine.settings import Settings
from tenuto.wire import lanes, methods

SECOND = timedelta(seconds=1)


class Job:
    """It takes `seconds`, or with None waits for a signal. A cancel takes it `linger` seconds."""

    def __init__(self) -> None:
        self.is_done = False

    @tenuto.workflow
    async def run(self, seconds: float | None = None, linger: float = 0) -> float:
        began = tenuto.now().timestamp() % 86400
        try:
            await (
                tenuto.wait_until(lambda: self.is_done)
                if seconds is None
                else asyncio.sleep(seconds)
            )
        except asyncio.CancelledError:
            await asyncio.sleep(linger)
            raise
        return began

    @tenuto.signal
    def finish(self) -> None:
        self.is_done = True

    @tenuto.query
    def done(self) -> bool:
        return self.is_done


class Yard:
    def __init__(self, world, is_keyed):
        self.world, self.client, self.is_keyed, self.options = world, world.client, is_keyed, {}

    async def set(self, **policy):
        if not self.is_keyed:
            return await self.client.set_lane(Job.run, Lane(**policy))
        self.options = {"lane": (lane := Lane("k", **policy))}
        if await self.lanes():
            await self.client.call(methods.SET_LANE, lanes.SetLane("default", "key:k", lane.json))

    async def start(self, ids, *args, **options):
        flows = (Job.run.options(id=id, **self.options, **options) for id in ids)
        handles = [await self.client.start(flow, *args) for flow in flows]
        await settle()
        return handles

    async def states(self, ids):
        """A place for one that waits."""
        await settle()
        found = [await self.client.handle(Job.run.options(id=id)).describe() for id in ids]
        return [run.place or run.status for run in found]

    async def lanes(self):
        found = await self.client.call(methods.LIST_LANES, lanes.AskLanes("default", "", 100))
        return {lane.name: (lane.holders, lane.waiters) for lane in found}

    async def results(self, handles):
        results = (handle.result() for handle in handles)
        return await self.world.finish(asyncio.gather(*results, return_exceptions=True))


@pytest.fixture(params=[False, True], ids=["type", "key"])
async def yard(world, request):
    world.job_worker = await world.serve(Job)
    return Yard(world, request.param)


@pytest.mark.parametrize("limit", [1, 3])
async def test_runs_go_in_order_within_the_limit_and_an_empty_lane_is_gone(yard, limit):
    await yard.set(limit=limit)
    handles = await yard.start("abcdefg", 10, timeout=11 * SECOND)
    assert await yard.states("abcdefg") == ["open"] * limit + list(range(1, 8 - limit))
    assert await yard.results(handles) == [n // limit * 10 for n in range(7)]
    await settle()
    assert await yard.lanes() == ({} if yard.is_keyed else {"type:Job": (0, 0)})
    assert (
        await yard.world.server.raw.workflow_ids(
            yard.world.server.engine.domains.named("default").id, "t", "u", 9
        )
        == []
    )


async def test_a_waiting_run_is_a_real_run(yard):
    await yard.set()
    a, b, c = await yard.start("abc")
    await c.signal(Job.finish)
    with pytest.raises(tenuto.QueryFailed, match=r"waiting in lane '.*', at place 2"):
        await c.query(Job.done)
    assert (
        await yard.client.count("ExecutionStatus = 'PENDING'") == 2
        and await yard.client.count() == 3
    )
    await b.cancel()
    assert await yard.states("abc") == ["open", "cancelled", 1]
    assert "Decision" not in await yard.world.server.story("b")
    await a.signal(Job.finish)
    assert await yard.states("abc") == ["completed", "cancelled", "completed"]


@pytest.mark.parametrize("how", ["terminated", "timed out", "cancelled"])
async def test_every_close_frees_the_slot_and_a_timeout_counts_from_admission(yard, how):
    await yard.set()
    a, _ = await yard.start("ab", timeout=10 * SECOND)
    await yard.world.advance(9)
    await {
        "terminated": a.terminate,
        "cancelled": a.cancel,
        "timed out": lambda: yard.world.advance(1),
    }[how]()
    await yard.world.advance(9.9)
    assert await yard.states("ab") == [how, "open"]
    await yard.world.advance(0.1)
    assert await yard.states("b") == ["timed out"]


async def test_a_discarded_run_has_closed_when_its_start_returns(yard):
    await yard.set(policy="serial_discard", limit=2)
    a, _ = await yard.start("ab")
    c = await yard.client.start(Job.run.options(id="c", retry=tenuto.Retry(), **yard.options))
    assert (await c.describe()).status == "failed"
    with pytest.raises(tenuto.Discarded, match="workflow 'a' holds it"):
        await c.result()
    await a.terminate()
    await yard.start("d")
    assert await yard.states("bd") == ["open", "open"]


@pytest.mark.alone
async def test_nothing_is_discarded_for_a_holder_whose_close_is_still_on_its_way(yard, monkeypatch):
    await yard.set(policy="serial_discard")
    (a,) = await yard.start("a")
    with monkeypatch.context() as crash:
        crash.setattr(yard.world.server.engine.courier, "post", lambda *_: None)
        await a.terminate()
    await yard.start("b")
    assert await yard.states("b") == ["open"]


async def test_under_priority_the_newest_starts_only_when_the_earlier_have_closed(yard):
    await yard.set(policy="serial_priority", grace=20 * SECOND)
    await yard.start("a", None, 5)
    await yard.start("b")
    await yard.start("c", None, 500)
    assert await yard.states("abc") == ["open", "cancelled", 1]
    await yard.world.advance(5)
    assert await yard.states("ac") == ["cancelled", "open"]
    (last,) = await yard.start("d", 1)
    assert await yard.results([last]) == [25]
    assert await yard.states("c") == ["terminated"]


async def test_priority_with_a_limit_ousts_only_the_oldest(yard):
    await yard.set(policy="serial_priority", limit=2)
    await yard.start("abc")
    assert await yard.states("abc") == ["cancelled", "open", "open"]


async def test_a_queue_has_a_bound_and_a_waiting_timeout(yard):
    await yard.set(queue=2, wait=15 * SECOND)
    outcomes = await yard.results(await yard.start("abcd", 10))
    assert outcomes[:2] == [0, 10] and all(isinstance(o, tenuto.Discarded) for o in outcomes[2:])
    assert "waited for 15 s, and workflow 'b' holds it" in str(outcomes[2])
    assert "queue of 2 is full" in str(outcomes[3])


async def test_a_change_takes_effect_on_a_live_queue(yard):
    await yard.set()
    a, *_ = await yard.start("abcdefgh")
    await yard.set(limit=3)
    assert await yard.states("abcde") == ["open"] * 3 + [1, 2]
    await yard.set(limit=2)
    await a.terminate()
    assert await yard.states("bcd") == ["open", "open", 1]
    await yard.set(policy="serial_priority", limit=4)
    assert await yard.states("bcdefgh") == ["cancelled"] * 3 + ["open"] * 4
    await yard.set(limit=4)
    await yard.start("ij")
    await yard.set(policy="serial_discard", limit=5)
    assert await yard.states("ij") == ["open", "failed"]


async def test_a_long_queue_is_let_go_at_once(yard):
    await yard.set()
    handles = await yard.start([str(n) for n in range(300)], 1)
    await yard.set(policy="parallel")
    assert await yard.results(handles) == [0] * 300


async def test_a_rate_spaces_admissions_also_after_the_lane_was_empty(yard):
    await yard.set(policy="parallel", rate=2, per=10 * SECOND)
    assert await yard.results(await yard.start("abc", 0)) == [0, 5, 10]
    assert await yard.results(await yard.start("d", 0)) == [15]
    await yard.world.advance(5)
    assert (await yard.lanes()).get("key:k") is None


async def test_debounce_runs_the_last_of_a_burst(yard):
    await yard.set(debounce=5 * SECOND)
    handles = []
    for id, pause in zip("abcd", (4, 4, 6, 0), strict=True):
        handles += await yard.start(id, 100)
        await yard.world.advance(pause)
    outcomes = await yard.results(handles)
    assert outcomes[2:] == [13, 113] and "'b' came within its debounce" in str(outcomes[0])


async def test_the_queue_drains_across_a_restart_of_worker_and_server(yard):
    world = yard.world
    await yard.set()
    await yard.start("abc", 10)
    await world.stop(world.job_worker)
    await world.server.restart(down_for=5)
    world.client.channel = world.client.leases._channel = world.server.node.channel
    await world.serve(Job)
    handles = [world.client.handle(Job.run.options(id=id)) for id in "abc"]
    assert await yard.results(handles) == [0, 10, 20]


async def test_a_reset_holder_keeps_its_slot_and_anything_else_queues_anew(yard):
    await yard.set()
    (old,) = await yard.start("z", 1)
    await yard.results([old])
    a, _ = await yard.start("ab")
    await a.reset("first", "why")
    await old.reset("last", "why")
    await old.signal(Job.finish)
    assert await yard.states("abz") == ["open", 1, 2]
    await yard.start("a", reuse="replace")
    assert await yard.states("bza") == ["open", 1, 2]
    await yard.world.server.on("RestartWorkflowExecution", "b")
    assert await yard.states("zab") == ["completed", "open", 1]


async def test_the_pending_activity_of_a_reset_run_waits_with_it(world):
    runs = []

    @tenuto.activity
    async def step() -> None:
        runs.append(1)
        await world.server.env.sleep(5_000_000)

    @tenuto.workflow
    async def flow() -> None:
        await asyncio.gather(step(), asyncio.sleep(1))

    await world.serve(flow, step, Job)
    handle = await world.start(flow.options(lane="k"))
    await world.finish(handle.result())
    holder = await world.client.start(Job.run.options(lane="k"), 30)
    await handle.reset(9, "why")
    await world.advance(20)
    assert len(runs) == 1
    await world.finish(asyncio.gather(holder.result(), handle.result()))
    assert len(runs) == 2


async def test_a_chain_keeps_its_slot_and_a_new_type_takes_its_own(world):
    @tenuto.workflow
    async def chain(rounds: int) -> float:
        await asyncio.sleep(1)
        if tenuto.current_run().attempt == 1 and rounds == 1:
            await asyncio.sleep(100)
        await (
            tenuto.continue_as_new(chain, rounds - 1)
            if rounds
            else tenuto.continue_as_new(Job.run, 5)
        )

    await world.serve(chain, Job)
    yard, flow = (
        Yard(world, False),
        chain.options(lane="k", timeout=10 * SECOND, retry=tenuto.Retry()),
    )
    await yard.set()
    await world.client.set_lane(chain, Lane())
    await yard.start("j", 50)
    chained = await world.client.start(flow, 2)
    (keyed,) = await yard.start("k", 1, lane="k")
    await world.advance(40)
    assert await yard.lanes() == {"key:k": (1, 1), "type:Job": (1, 1), "type:chain": (0, 0)}
    assert await yard.results([chained, keyed]) == [50, 55]


async def test_a_cron_run_gives_up_its_slot_between_firings_and_survives_a_discard(yard):
    await yard.set(policy="serial_discard")
    await yard.start("c", 1, cron="@every 10s")
    await yard.world.advance(12)
    assert await yard.results(await yard.start("a", 12)) == [12]
    await yard.world.advance(8)
    started = yard.world.client.list("WorkflowID = 'c'")
    stories = [await yard.world.server.story("c", run.run_id) async for run in started]
    assert ["Decision" in story for story in stories] == [False, True, False, True]


async def test_a_types_policy_binds_every_way_of_starting(world):
    @tenuto.workflow
    async def parent() -> None:
        await Job.run.options(id="child")()

    await world.serve(Job, parent)
    yard, job = Yard(world, False), Job.run
    await yard.set()
    await yard.start("a")
    await world.client.start(job.options(id="b").with_signal(Job.finish))
    await world.start(parent)
    await yard.start("d", lane=Lane("mine", policy="parallel"))
    await world.server.start("e", workflow_type={"name": "Job"})
    await world.client.schedule("s").set(tenuto.Cron("@every 5s"), job)
    await world.advance(5)
    ids = ["a", "b", "child", "d", "e", "s-2030-01-01T00:00:05Z"]
    assert await yard.states(ids) == ["open", 1, 2, 3, 4, 5]


@tenuto.workflow
async def nest(depth: int, options: dict) -> str:
    await asyncio.sleep(1)
    if not depth:
        return "bottom"
    try:
        return await nest.options(**options)(depth - 1, options)
    except tenuto.Discarded as error:
        return error.message


@pytest.mark.parametrize(
    ("policy", "limit", "roots", "depth", "refused"),
    [
        ("serial_wait", 1, 1, 1, 1),
        ("serial_wait", 2, 1, 1, 0),
        ("serial_wait", 2, 1, 2, 1),
        ("serial_wait", 2, 2, 1, 1),
        ("serial_priority", 1, 1, 1, 1),
    ],
)
async def test_a_child_is_refused_exactly_when_it_could_never_run(
    world, policy, limit, roots, depth, refused
):
    await world.serve(nest)
    await world.client.set_lane(nest, Lane(policy=policy, limit=limit))
    outcomes = await world.finish(
        asyncio.gather(*(world.client.execute(nest, depth, {}) for _ in range(roots)))
    )
    assert sum("its own ancestor" in outcome for outcome in outcomes) == refused
    assert outcomes.count("bottom") == roots - refused


async def test_an_abandoned_child_may_queue_behind_its_parent(world):
    @tenuto.workflow
    async def relay(legs: int) -> None:
        if legs:
            await tenuto.start_child(relay.options(on_parent_close="abandon"), legs - 1)
            await asyncio.sleep(1)

    await world.serve(relay)
    await world.client.set_lane(relay, Lane())
    await world.start(relay, 3)
    await world.advance(5)
    assert await world.client.count("CloseStatus = 'COMPLETED'") == 4


async def test_a_start_at_the_instant_that_the_holder_closes_thousands_of_times(tenuto_env):
    events = []

    @tenuto.activity(local=True)
    async def note(number: int) -> None:
        events.append(number)

    @tenuto.workflow
    async def flow(number: int) -> None:
        await note(number)
        await note(number)

    await tenuto_env.serve(flow)
    for number, turns in zip(range(2000), itertools.cycle(range(23))):
        handle = await tenuto_env.client.start(flow.options(lane="k"), number)
        for _ in range(turns):
            await asyncio.sleep(0)
    await handle.result()
    assert events == [number // 2 for number in range(4000)]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (b"customer-7", "not valid"),
        ({"policy": "serial_wait"}, "needs a key"),
        ({"key": "k", "policy": "serial"}, r"\$\.policy"),
        ({"key": "k", "limit": 0}, r"\$\.limit"),
        ({"key": "k", "limt": 2}, "unknown field `limt`"),
        ({"key": "k", "policy": "parallel", "limit": 2}, "use serial_wait"),
        ({"key": "k" * 1001}, "longer than"),
    ],
)
async def test_a_bad_header_is_refused_with_its_cause(server, header, cause):
    data = header if isinstance(header, bytes) else json.dumps(header).encode()
    with pytest.raises(tenuto.BadRequest, match=cause):
        await server.start(header={"fields": {"tenuto-lane": d.data(data)}})


async def test_a_lane_is_out_of_reach_of_the_calls_on_workflows_and_domains(yard):
    await yard.set()
    await yard.start("a")
    server, name = yard.world.server, f"tenuto-lane:{next(iter(await yard.lanes()))}"
    data = {"update_mask": {"paths": ["data"]}, "data": {"tenuto-lane:Job": "{}"}}
    for call in (
        server.start(name),
        server.on("TerminateWorkflowExecution", name),
        server.call("UpdateDomain", name="default", **data),
    ):
        with pytest.raises(tenuto.BadRequest, match="tenuto-lane:"):
            await call


@pytest.mark.parametrize("by", ["a newer run", "its user"])
async def test_a_waiter_that_inherited_a_cancel_request_can_still_be_cancelled(yard, by):
    await yard.set(policy="serial_priority")
    (a,) = await yard.start("a")
    await yard.start("b", None, 20)
    await a.reset("last", "why")
    await (a.cancel() if by == "its user" else yard.start("c"))
    assert await yard.states("a") == ["cancelled"]


async def test_a_policy_binds_the_runs_that_had_not_begun_when_it_was_set(world):
    await world.serve(Job)
    yard = Yard(world, False)
    a, _ = await yard.start("ab", lane="k")
    await yard.start("c", delay=SECOND)
    await yard.set()
    await yard.start("d")
    await a.terminate()
    await world.advance(1)
    assert await yard.states("dbc") == ["open", 1, 2]


async def test_under_priority_a_child_may_oust_a_stranger(world):
    await world.serve(nest, Job)
    lane = Lane("k", policy="serial_priority", limit=2)
    await world.client.start(Job.run.options(lane=lane))

    @tenuto.workflow
    async def parent() -> str:
        return await nest.options(lane=lane, task_list="default")(0, {})

    await world.serve(parent, task_list="own")
    assert await world.run(parent.options(lane=lane, task_list="own")) == "bottom"


@pytest.mark.parametrize("policy", [{"policy": "serial_priority"}, {"queue": 0}], ids=str)
@pytest.mark.alone
async def test_no_run_loses_out_to_a_holder_that_has_closed(yard, monkeypatch, policy):
    await yard.set(limit=2, **policy)
    _, b = await yard.start("ab")
    with monkeypatch.context() as crash:
        crash.setattr(yard.world.server.engine.courier, "post", lambda *_: None)
        await b.terminate()
    await yard.start("c")
    assert await yard.states("ac") == ["open", "open"]


async def test_a_grace_that_has_begun_outlasts_a_change_of_policy(yard):
    await yard.set(policy="serial_priority", grace=100 * SECOND)
    await yard.start("ab", None, 60)
    await yard.set(policy="parallel")
    await yard.world.advance(61)
    assert await yard.states("ab") == ["cancelled", "open"]


async def test_waiting_does_not_use_up_the_window_for_retries(server):
    header = {"fields": {"tenuto-lane": d.data(b'{"key": "k"}')}}
    await server.start("holder", header=header, tasks="nobody", timeout=120)
    await server.start(header=header, retry_policy=d.policy(expiration=60))
    await server.clock.advance(120)
    await server.decide(d.fail())
    assert (await server.last("WorkflowExecutionStarted")).attempt == 1


async def test_a_long_queue_stays_in_memory_while_other_runs_come_and_go():
    header = {"fields": {"tenuto-lane": d.data(b'{"key": "k"}')}}
    async with Server(Settings(cache_bytes=5_000_000)) as server:
        for fields in ({"header": header}, {}):
            await asyncio.gather(
                *(server.start(f"{len(fields)}/{n}", **fields) for n in range(1100))
            )
        assert "tenuto-lane:key:k" in [id for _, id in server.engine.commits.cache.entries]


@pytest.mark.parametrize(
    "settings",
    [
        {"wait": 0 * SECOND},
        {"wait": SECOND, "debounce": SECOND},
        {"wait": SECOND, "policy": "serial_priority"},
    ],
    ids=str,
)
def test_settings_under_which_nothing_could_run_are_refused(settings):
    with pytest.raises(ValueError, match="wait"):
        Lane("k", **settings)

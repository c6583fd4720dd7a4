"""Where replication meets retention, damage, slow stores and races."""

import asyncio

import pytest

from support import decisions as d
from support.clock import settle
from support.invariants import stored_runs
from support.regions import Regions, active
from tenuto.core import lanes
from tenuto.core.letters import Letter
from tenuto.core.state import Berth, Errand, Message, Parent, Standing
from tenuto.engine.runs import Target
from tenuto.replication import calls
from tenuto.replication.remotes import Remotes
from tenuto.wire import methods
from tenuto.wire.lanes import Policy
from tenuto.wire.replication import AskDeadLetters, SettleDeadLetter

DAY = 86400


async def signals(region, id="w"):
    events = (e.workflow_execution_signaled_event_attributes for e in await region.history(id))
    return [event.input.data for event in events if event.signal_name]


async def open_runs(region):
    return [each.wake.workflow_id async for each in stored_runs(region.store) if each.run.open]


@pytest.mark.parametrize("how", ["a was down", "a cannot reach c"])
async def test_an_expired_runs_signals_do_not_reach_the_next_run_of_its_id(how):
    async with Regions() as r:
        await r.register()
        a, b, c = r.all
        if how == "a cannot reach c":
            await r.cut(a, c)
        await a.start()
        await a.signal(value=b"pay")
        await a.decide(d.complete())
        await r.clock.advance(10)
        if how == "a was down":
            await a.stop()
        await b.fail_over("b")
        await r.clock.jump(DAY + 3600)
        await r.clock.advance(30)
        await r.clock.jump(2 * 3600)
        await r.clock.advance(30)
        assert not [each async for each in stored_runs(b.store)]
        await b.start()
        await r.clock.advance(60)
        if how == "a was down":
            await a.__aenter__()
        await r.heal()
        assert await signals(b) == []
        for _ in range(3):  # Until `a` has let the old run go too.
            await r.clock.jump(DAY)
            await r.clock.advance(5)


async def test_a_graceful_failover_waits_for_a_signal_whose_entry_was_spoiled():
    async with Regions() as r:
        await r.register("ab")
        a, b, _ = r.all
        await a.start()
        for _ in range(10):  # Its request ids spill, so a signal reads the store.
            await a.signal()
        commit, request = a.store.commit, a.store.request
        may_commit, may_read = asyncio.Event(), asyncio.Event()

        async def slow_commit(batches):
            await may_commit.wait()
            return await commit(batches)

        async def slow_request(domain, id, key):
            if key.endswith("second"):
                await may_read.wait()
            return await request(domain, id, key)

        a.store.commit, a.store.request = slow_commit, slow_request
        first = asyncio.ensure_future(
            a.begin(
                "SignalWorkflowExecution",
                workflow_execution={"workflow_id": "w"},
                signal_name="s",
                signal_input=d.data(b"first"),
            )
        )
        second = a.begin(
            "SignalWorkflowExecution",
            workflow_execution={"workflow_id": "w"},
            signal_name="s",
            signal_input=d.data(b"second"),
            request_id="second",
        )
        await settle()
        await b.fail_over("b", 30)
        may_read.set()
        await settle()
        may_commit.set()
        await settle()
        await first  # Acknowledged by a.
        for _ in range(200):
            if b.engine.domains.named("shop").sites[""].is_here:
                break
            await r.clock.advance(0.005)
        seen = await signals(b)
        await r.until(second)
        assert seen[-2:] == [b"first", b"second"], "it came late, as a stray of a conflict"


async def test_a_dead_letter_can_be_merged_after_retention():
    async with Regions() as r:
        await r.register("ab")
        a, b, _ = r.all
        await a.start(timeout=30 * DAY)
        await r.cut(a)
        await a.decide(d.complete())
        a.store._rows("UPDATE history SET branch = 'hidden ' || branch")
        await r.heal()
        a.store._rows("UPDATE history SET branch = replace(branch, 'hidden ', '')")
        (letter,) = await b.ask(methods.DEAD_LETTERS, AskDeadLetters("a"))
        await r.clock.jump(DAY + 60)
        await r.clock.advance(20)
        await b.ask(methods.SETTLE_DEAD_LETTER, SettleDeadLetter("a", letter, True))
        await b.fail_over("b", 30)
        await r.clock.advance(2)
        assert await b.decision() is None, "a workflow that completed runs again"


async def test_a_long_chain_catches_up_from_a_store_that_takes_time():
    """160 runs at 0.2 s stand for 16,000 at 2 ms."""
    async with Regions() as r:
        await r.register("ab")
        a, b, _ = r.all
        await a.start()
        await r.cut(a)
        for _ in range(160):
            await a.decide(d.continue_as_new())
        run = a.store.run

        async def slow(*args):
            await a.env.sleep(200_000)
            return await run(*args)

        a.store.run = slow
        await r.heal()
        await r.clock.advance(300)
        seen = (await b.call("CountWorkflowExecutions")).count
        a.store.run = run
        await r.clock.advance(40)  # So that the nodes can stop.
        assert seen == 161


async def test_an_attributes_failover_does_not_undo_the_domains():
    async with Regions() as r:
        await r.register(active_clusters=active(east="a", west="c"))
        a, b, c = r.all
        await r.cut(a)
        await r.cut(b, c)
        await b.fail_over("b")
        await c.fail_over(east="c")
        await r.heal(but=a)
        assert (await b.record()).active_cluster_name == "b"


async def test_a_schedules_old_chain_keeps_its_place():
    async with Regions() as r:
        await r.register("ab")
        a, b, _ = r.all
        await a.call(
            "CreateSchedule",
            schedule_id="s",
            spec={"cron_expression": "@every 1h"},
            action={
                "start_workflow": {"workflow_type": {"name": "J"}, "task_list": {"name": "tasks"}}
            },
            policies={"overlap_policy": "SCHEDULE_OVERLAP_POLICY_SKIP_NEW"},
        )
        await r.clock.jump(3601)
        await r.clock.advance(5)
        await a.decide(d.continue_as_new())
        await a.decide()
        await r.clock.advance(5)
        for _ in range(26):
            await r.clock.jump(3595)
            await r.clock.advance(5)
        before = await open_runs(a)
        await b.fail_over("b", 30)
        await r.clock.advance(20)
        await r.clock.jump(3600)
        await r.clock.advance(5)
        assert len(before) == 2 and await open_runs(b) == before


@pytest.mark.sqlite
async def test_one_damaged_run_does_not_shut_every_lane():
    async with Regions() as r:
        await r.register("ab")
        a, b, _ = r.all

        def lane(key):
            return {"header": {"fields": {"tenuto-lane": {"data": b'{"key": "%s"}' % key}}}}

        await a.start("damaged", **lane(b"k"))
        await r.clock.advance(5)
        b.store._rows("UPDATE runs SET crc = crc + 1 WHERE workflow_id = 'damaged'")
        await b.fail_over("b", 30)
        await b.start("other", **lane(b"unrelated"))
        await r.clock.advance(120)
        story = await b.story("other")
        b.store._rows("UPDATE runs SET crc = crc - 1 WHERE workflow_id = 'damaged'")
        assert story == "WorkflowStarted DecisionScheduled"


async def test_strays_are_fetched_in_pages(monkeypatch):
    async with Regions() as r:
        await r.register("ab")
        a, b, _ = r.all
        await a.start()
        await r.cut(a)
        await b.fail_over("b")
        await b.decide()
        for _ in range(200):
            await a.signal()
        call, asked = Remotes.call, []

        def counted(self, cluster, method, *args):
            asked.append(method is calls.HISTORY)
            return call(self, cluster, method, *args)

        monkeypatch.setattr(Remotes, "call", counted)
        await r.heal()
        assert len(await signals(b)) == 200
        assert sum(asked) < 20


@pytest.mark.parametrize("is_pending", [False, True])
async def test_a_lane_whose_node_has_not_heard_that_it_is_active_admits_nobody(regions, is_pending):
    """Another node of its cluster has, and sends it a waiter before the holder."""
    a, b, _ = regions.all
    await regions.cut(a)
    if is_pending:
        await b.fail_over("b", 30)
    domain, berth = b.engine.domains.named("shop"), Berth("key:k", None, "r/k", Standing.WAITING)
    sender = Parent(domain.id, "shop", "w", "r", 1)
    letter = Letter(Message(Errand.JOIN, 1, "", "", berth.id), sender, True, 0, "", 0, "", "", "")
    letter.policy, letter.berth, letter.failovers = Policy(key="k"), berth, 1
    lane = Target(domain, "tenuto-lane:key:k")
    await b.engine.runs.update(lane, lanes.join, letter)
    await regions.clock.advance(1)
    assert await b.engine.runs.update(lane, lanes.position, berth.id) == 1

"""Seeded traffic from clients and workers at once, over a store whose commits fail."""

import asyncio
import contextlib
import itertools
import random

import pytest

from support import decisions as d
from support.faults import FaultyStore
from support.invariants import kind, stored_runs
from support.server import Server
from tenuto.engine.settings import Settings
from tenuto.env import SECOND
from tenuto.wire.errors import ApiError, Internal
from tenuto.wire.values import timestamp

IDS = "abcd"


def some_decisions(pick):
    name, other = pick.choice("xyz"), pick.choice(IDS)
    retry = pick.choice([None, d.policy(initial=0.5)])
    steps = [
        d.activity(name, work=3, retry_policy=retry, request_local_dispatch=pick.random() < 0.3),
        d.cancel_activity(name),
        d.timer(pick.uniform(0.1, 3), name),
        d.cancel_timer(name),
        d.marker(),
        d.child(other, task_list={"name": "tasks"}, parent_close_policy=pick.randint(1, 3)),
        d.signal(other),
        d.cancel_other(other),
    ]
    endings = [d.complete(), d.fail(), d.continue_as_new()]
    return pick.sample(steps, pick.randint(0, 3)) + pick.sample(endings, pick.random() < 0.15)


@pytest.mark.parametrize("seed", range(40))
async def test_acknowledged_signals_count_once_and_every_run_ends(seed, caplog):
    pick, acknowledged = random.Random(seed), set()
    settings = pick.choice([None, Settings(0, 1, 2, 2)])
    async with Server(settings, FaultyStore) as server:

        async def poll(name):
            task = await server.call(name, task_list={"name": "tasks"}, timeout=2_000_000)
            await server.env.sleep(pick.choice([0, 0, 1_500_000]))
            return task

        async def decide():
            if (task := await poll("PollForDecisionTask")).task_token:
                fields = {"task_token": task.task_token, "decisions": some_decisions(pick)}
                await server.call("RespondDecisionTaskCompleted", **fields)

        async def work():
            if (task := await poll("PollForActivityTask")).task_token:
                await server.report(pick.choice(["Completed", "Failed"]), task)

        async def start():
            reuse, retry = pick.choice([2, 2, 4]), pick.choice([None, d.policy()])
            id = pick.choice(IDS)
            await server.start(id, timeout=20, workflow_id_reuse_policy=reuse, retry_policy=retry)

        async def signal():
            id, number = pick.choice(IDS), str(pick.randrange(40))
            await server.signal(id, request_id=number)
            acknowledged.add((id, number))

        async def reset():
            id = pick.choice(IDS)
            points = [
                e.event_id for e in await server.history(id) if kind(e) == "DecisionTaskCompleted"
            ]
            if points:
                point = {"decision_finish_event_id": pick.choice(points)}
                await server.on("ResetWorkflowExecution", id, **point)

        async def attempt(action):
            try:
                await action()
            except ApiError as error:
                assert not isinstance(error, Internal)

        calls = []
        for _ in range(150):
            actions = pick.choices(
                [decide, work, start, signal, reset], [4, 2, 1, 3, 0.3], k=pick.randint(1, 4)
            )
            calls += [asyncio.create_task(attempt(action)) for action in actions]
            if pick.random() < 0.05:
                server.store.failures.append(pick.choice(["before", "after"]))
            with contextlib.suppress(ApiError):
                await (server.restart() if pick.random() < 0.02 else server.clock.advance(0.2))
        server.store.failures.clear()
        await server.clock.advance(200)
        await asyncio.gather(*calls)

        recorded = []
        async for wake, run, history in stored_runs(server.raw):
            assert not run.open and not run.outbox
            own = history[run.live.branches[-1][0] - 1 :]
            signals = (event.workflow_execution_signaled_event_attributes for event in own)
            recorded += [(wake.workflow_id, s.request_id) for s in signals if s.request_id]
        assert len(recorded) == len(set(recorded))
        assert acknowledged and acknowledged <= set(recorded)
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("seed", range(10))
async def test_a_buffered_schedule_runs_each_fire_once_and_in_turn(seed):
    pick = random.Random(seed)
    async with Server(pick.choice([None, Settings(0, 1, 2, 2)]), FaultyStore) as server:
        end = timestamp(server.clock.now() + 100 * SECOND)
        await server.call(
            "CreateSchedule",
            schedule_id="s",
            spec={"cron_expression": "@every 5s", "end_time": end},
            action={
                "start_workflow": {"workflow_type": {"name": "J"}, "task_list": {"name": "tasks"}}
            },
            policies={
                "overlap_policy": "SCHEDULE_OVERLAP_POLICY_BUFFER",
                "catch_up_policy": "SCHEDULE_CATCH_UP_POLICY_ALL",
            },
        )
        for second in range(400):
            # A decision whose reply is lost several times takes minutes to time out.
            await (server.clock.advance(1) if second < 200 else server.clock.jump(30))
            if second < 200 and pick.random() < 0.2:
                server.store.failures.append(pick.choice(["before", "after"]))
            if pick.random() < 0.03:
                await server.restart(down_for=pick.choice([0, 30]))
            with contextlib.suppress(ApiError):
                if (task := await server.decision()) and task.task_token:
                    await server.answer(task, d.complete())
        runs = sorted(
            [
                (wake.workflow_id, run.facts.started_at, run.facts.closed_at)
                async for wake, run, _ in stored_runs(server.raw)
                if run.live.seat
            ]
        )
    assert len(runs) == len({id for id, _, _ in runs}) == 20
    assert all(0 < earlier[2] <= later[1] for earlier, later in itertools.pairwise(runs))

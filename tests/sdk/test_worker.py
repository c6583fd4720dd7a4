import asyncio
from datetime import timedelta

import pytest

import tenuto
from support import decisions as d
from tenuto.env import SECOND
from tenuto.wire import methods
from tenuto.wire.messages import Poll, Resume, Tokens
from tenuto.wire.service import Caller


@tenuto.activity
async def echo(value: int) -> int:
    return value


@tenuto.workflow
async def nap() -> int:
    await asyncio.sleep(3)
    return await echo(1)


class Link:
    """A worker that takes tasks and then does only what the test says."""

    def __init__(self, server, id):
        self.server, self.caller = server, Caller(id)

    async def call(self, method, request):
        return await self.server.api.serve(method.path, request, self.caller, 60 * SECOND)

    async def take(self, method=methods.POLL_ACTIVITIES):
        return await self.call(method, Poll("default", "tasks", "me", "sticky", 10))


async def scheduled(server, *ids, attempts=2):
    await server.start()
    await server.decide(*(d.activity(id, retry_policy=d.policy(attempts=attempts)) for id in ids))


async def attempts(server):
    """The attempt of each pending activity that is running, and None for one that waits."""
    pending = (await server.describe()).pending_activities
    return [each.attempt if each.HasField("last_started_time") else None for each in pending]


async def test_a_lost_worker_does_not_count_as_a_try(server):
    await scheduled(server, "a")
    for loss in range(4):
        (task,) = await Link(server, "dead").take()
        assert task.attempt == loss
        await server.clock.advance(15)
    await server.report("Failed", await server.activity())
    await server.clock.advance(1)
    await server.report("Failed", await server.activity())
    assert "ActivityFailed" in await server.story()


async def test_an_activity_of_one_attempt_never_runs_twice(server):
    await scheduled(server, "a", attempts=1)
    await Link(server, "dead").take()
    await server.clock.advance(10)
    assert "ActivityTimedOut" in await server.story()


async def test_a_lease_outlasts_the_servers_downtime_if_its_worker_comes_back(server):
    await scheduled(server, "kept", "dropped")
    kept, _ = await Link(server, "old").take()
    await server.restart(down_for=50)
    await server.clock.advance(2)
    assert await Link(server, "new").call(methods.RENEW, Tokens([kept.token])) == ["held"]
    await server.clock.advance(1)
    assert await attempts(server) == [0, None]


async def test_after_a_reconnection_unnamed_tasks_are_offered_again_at_once(server):
    await scheduled(server, "named", "never arrived")
    await server.signal()
    old = Link(server, "old")
    named, _ = await old.take()
    await old.take(methods.POLL_DECISIONS)
    await server.restart()
    await Link(server, "new").call(methods.RESUME, Resume([named.token], "old"))
    await server.clock.advance(0)
    assert await attempts(server) == [0, None]
    assert (await server.decision()).attempt == 1


async def test_the_tasks_of_a_closed_link_are_offered_again_after_a_grace(server):
    await scheduled(server, "a")
    link = Link(server, "closed")
    await link.take()
    server.api.link_closed(link.caller)
    await server.clock.advance(2.9)
    assert await attempts(server) == [0]
    await server.clock.advance(0.1)
    assert await attempts(server) == [None]


async def test_after_a_graceful_stop_the_next_decision_goes_straight_to_a_new_worker(world):
    first = await world.serve(nap, echo, cached_runs=10)
    handle = await world.start(nap)
    await world.stop(first)
    await world.serve(nap, echo)
    await world.advance(3)
    assert await world.finish(handle.result(), within=1) == 1
    assert "TimedOut" not in await world.server.story()


@pytest.mark.parametrize(("takes", "runs"), [(3, [0, 1]), (1000, [0, 0, 1])])
async def test_a_stopping_worker_finishes_a_step_or_hands_it_back(world, local, takes, runs):
    began, durations = [], [takes]

    @tenuto.activity(local=local)
    async def step(n: int) -> None:
        began.append(n)
        await world.server.env.sleep(durations.pop() * SECOND if durations else 0)

    @tenuto.workflow
    async def flow() -> None:
        await step(0)
        await step(1)

    first = await world.serve(flow, step, grace=timedelta(seconds=5))
    handle = await world.start(flow)
    await world.stop(first)
    assert began == [0]
    await world.serve(flow, step)
    await world.finish(handle.result(), within=1)
    assert began == runs


async def test_a_worker_that_lacks_a_type_leaves_the_task_for_one_that_has_it(world, caplog):
    other = tenuto.workflow(name="other")(nap.function)
    handle = await world.start(nap)
    wrong = await world.serve(other, tenuto.activity(name="else")(echo.function))
    await world.advance(5)
    await world.serve(nap)
    await world.advance(100)
    assert "has no workflow 'nap'" in caplog.text and "has no activity 'echo'" in caplog.text
    await world.stop(wrong)
    await world.serve(echo)
    assert await world.finish(handle.result()) == 1


async def test_definitions_are_checked_when_the_worker_is_made(world):
    class Prices:
        @tenuto.activity
        def total(self) -> int: ...

    @tenuto.activity
    async def vague(order: Missing) -> None: ...  # noqa: F821

    mistakes = {
        "Decorate it": [print],
        "pass an instance": [Prices],
        "Pass an instance": [Prices.total],
        "Two activities": [echo, tenuto.activity(name="echo")(lambda: 0)],
        "annotations of vague": [vague],
        "at least one": [],
    }
    for cause, definitions in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=cause):
            world.worker(*definitions)
    with pytest.raises(TypeError, match="async def"):
        tenuto.workflow(lambda: 0)
    with pytest.raises(TypeError, match="Expected a timedelta"):
        echo.options(timeout=30)
    with pytest.raises(TypeError, match="nap"):
        await world.client.start(nap, "extra")


async def test_ordinary_mistakes_name_their_cause(world):
    handle = await world.start(nap)
    mistakes = {
        "is not a signal": lambda: handle.signal("add", 1),
        "is not a query": lambda: handle.query(print),
        "is not a workflow": lambda: world.client.execute("nap"),
        "must be a string": lambda: nap.options(id=17),
        "client.execute": nap,
        "Leave out @staticmethod": lambda: tenuto.activity(staticmethod(print)),
        "takes a policy": lambda: echo.options(retry=3),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=cause):
            await mistake()


async def test_a_task_whose_lease_ran_out_does_not_go_to_the_same_silent_worker(server):
    await scheduled(server, "a")
    silent = Link(server, "silent")
    await silent.take()
    parked = asyncio.ensure_future(silent.take())
    await server.clock.advance(10)
    assert await parked == [] and (await server.activity()).attempt == 1

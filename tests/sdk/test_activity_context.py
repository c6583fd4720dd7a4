import asyncio
import pickle
import threading
import uuid
from datetime import timedelta

import pytest

import tenuto
from support import decisions as d
from support.clock import settle
from tenuto.sdk.payloads import encode, fingerprint


async def test_attempts_share_a_key_and_their_progress_and_calls_do_not(world, local):
    keys = []

    @tenuto.activity(local=local)
    async def copy() -> list[int]:
        me = tenuto.current_activity()
        keys.append(uuid.UUID(me.idempotency_key))
        done = me.progress(int) or 0
        if done < 20:
            for step in range(done + 1, done + 11):
                me.report(step)
            raise OSError("the line dropped")
        return [me.attempt, done]

    @tenuto.workflow
    async def flow() -> list[list[int]]:
        return [await copy(), await copy()]

    await world.serve(flow, copy)
    assert await world.run(flow) == [[3, 20]] * 2
    assert keys == [keys[0]] * 3 + [keys[3]] * 3 and keys[0] != keys[3]


async def test_progress_shows_in_a_description_and_survives_its_worker(world):
    @tenuto.activity
    async def copy() -> int:
        me = tenuto.current_activity()
        if me.attempt == 1:
            me.report(40)
            await world.server.env.sleep(9_900_000)
            me.report(0)
            await world.server.env.sleep(10_000)
            me.report(41)
            await asyncio.Event().wait()
        return me.progress(int) + 1

    @tenuto.workflow
    async def flow() -> int:
        return await copy()

    worker = await world.serve(flow, copy)
    handle = await world.start(flow)
    (pending,) = (await handle.describe()).activities
    assert (pending.name, pending.is_running, pending.progress) == ("copy", True, 40)
    await world.stop(worker)
    await world.serve(flow, copy)
    assert await world.finish(handle.result()) == 42


async def test_a_thread_learns_that_it_is_cancelled(tenuto_env, local):
    ended = threading.Event()

    @tenuto.activity(local=local, timeout=timedelta(seconds=0.1), retry=tenuto.Retry(attempts=1))
    def grind() -> None:
        while not tenuto.current_activity().cancelled:
            ended.wait(0.01)
        ended.set()
        raise asyncio.CancelledError

    @tenuto.workflow
    async def flow() -> None:
        await grind()

    await tenuto_env.serve(flow, grind)
    with pytest.raises(tenuto.WorkflowError, match="TimeoutError"):
        await tenuto_env.client.execute(flow)
    assert await asyncio.to_thread(ended.wait, 5)


async def test_an_activity_is_completed_from_elsewhere_long_after_its_worker_has_gone(world):
    tokens = []

    @tenuto.activity
    async def ask() -> bool:
        tokens.append(tenuto.current_activity().token)
        raise tenuto.CompleteLater

    @tenuto.workflow
    async def flow() -> bool:
        return await ask()

    worker = await world.serve(flow, ask)
    handle = await world.start(flow)
    await world.stop(worker)
    await world.serve(flow, ask)
    await world.advance(100)
    (token,) = tokens
    await world.client.fail_activity(token, OSError("ask again"))
    await world.advance(2)
    with pytest.raises(tenuto.NotFound):
        await world.client.complete_activity(ask, token, True)
    with pytest.raises(tenuto.PayloadError):
        await world.client.complete_activity(ask, tokens[1], "yes")
    with pytest.raises(tenuto.BadRequest, match="malformed"):
        await world.client.complete_activity(ask, "nonsense", True)
    await world.client.complete_activity(ask, tokens[1], True)
    assert await handle.result() is True


async def test_a_heartbeat_timeout_from_another_language_is_met_by_itself(world):
    @tenuto.activity(name="Act")
    async def slow() -> None:
        await world.server.env.sleep(30_000_000)

    await world.serve(slow, task_list="tasks")
    await world.server.start()
    await world.server.decide(
        d.activity("a", activity_type={"name": "Act"}, heartbeat_timeout=d.seconds(1))
    )
    await world.advance(31)
    assert "ActivityCompleted" in await world.server.story()


@pytest.mark.parametrize("policy", [None, d.policy(attempts=1)], ids=["no policy", "one attempt"])
async def test_an_activity_that_a_worker_lacks_waits_for_the_deploy(world, policy):
    other = tenuto.activity(name="other")(lambda: None)

    @tenuto.activity(name="Act")
    async def wanted() -> None:
        pass

    old = await world.serve(other, task_list="tasks")
    await world.server.start()
    await world.server.decide(d.activity("a", activity_type={"name": "Act"}, retry_policy=policy))
    await world.advance(20)
    await world.serve(wanted, task_list="tasks")
    await world.stop(old)
    await settle()
    story = await world.server.story()
    assert story.count("ActivityStarted") == story.count("ActivityCompleted") == 1


async def test_a_stall_of_an_embedded_engine_ends_no_lease(world):
    runs, release = [], asyncio.Event()

    @tenuto.activity
    async def step() -> None:
        runs.append(1)
        await release.wait()

    @tenuto.workflow
    async def flow() -> None:
        await step()

    await world.serve(flow, step)
    handle = await world.start(flow)
    await world.server.clock.jump(60)
    await world.advance(15)
    release.set()
    await world.finish(handle.result())
    assert runs == [1]


async def test_a_panic_is_a_try_like_any_other(world, local):
    class Panic(BaseException):
        pass

    @tenuto.activity(local=local)
    async def step() -> None:
        raise Panic

    @tenuto.workflow
    async def flow() -> None:
        await step()

    await world.serve(flow, step)
    with pytest.raises(tenuto.WorkflowError, match="Panic") as raised:
        await world.run(flow)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.status, copy.cause.type) == (str(raised.value), "failed", "Panic")


async def test_a_local_key_does_not_depend_on_the_order_of_a_set():
    first, second = {0, 8}, {8, 0}
    assert encode(first) != encode(second)
    assert fingerprint((first,), encode(first)) == fingerprint((second,), encode(second))


async def test_an_async_activity_sees_that_it_is_cancelled(world, local):
    seen = []

    @tenuto.activity(local=local)
    async def step() -> None:
        seen.append(tenuto.current_activity())
        await asyncio.Event().wait()

    @tenuto.workflow
    async def flow() -> None:
        await step()

    await world.serve(flow, step)
    await (await world.start(flow)).cancel()
    await world.advance(3)
    assert seen[0].cancelled

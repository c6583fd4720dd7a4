import asyncio
import contextlib
import socket
import uuid
from datetime import timedelta

import pytest

import tenuto
from support.clock import settle
from tenuto.wire import methods


@pytest.fixture(autouse=True)
def own_host(world):
    world.client.observer.host = str(uuid.uuid4())


@tenuto.activity
async def where() -> str | None:
    return tenuto.current_activity().resource


@tenuto.workflow
async def job(seconds: int) -> list:
    async with tenuto.session(task_list="gpu"):
        began, places = tenuto.now().timestamp(), [await where()]
        await asyncio.sleep(seconds)
        places += await asyncio.gather(where(), where.options(task_list="gpu")())
    return [places, await where(), began]


async def test_sessions_stay_on_their_resources_within_capacity(world):
    await world.serve(job, where)
    await world.serve(where, task_list="gpu", resources={"a": 1, "b": 2})
    await world.serve(where, task_list="gpu", resources={"c": 1})
    await world.serve(where, task_list="disk", resources={"d": 9})
    results = await world.finish(asyncio.gather(*(world.client.execute(job, 10) for _ in range(8))))
    assert all(len(set(places)) == 1 and outside is None for places, outside, _ in results)
    first = min(began for _, _, began in results)
    rounds = sorted((began - first, places[0]) for places, _, began in results)
    assert rounds == [(wait, name) for wait in (0, 10) for name in "abbc"]


async def test_a_second_claimant_is_refused_until_the_first_has_gone(world):
    first = await world.serve(where, task_list="gpu", resources={"a": 1})
    with pytest.raises(ValueError, match="owns the resource 'a'"):
        await world.serve(where, task_list="other", resources={"b": 1, "a": 1})
    await world.stop(first)
    await world.serve(where, task_list="other", resources={"b": 1, "a": 1})


@contextlib.asynccontextmanager
async def doomed(world, **options):
    """A worker that goes silent at the end of the block, as if it had been killed."""

    class Cord:
        is_cut = False

        async def call(self, *args):
            answer = None if self.is_cut else await world.client.channel.call(*args)
            return await asyncio.Event().wait() if self.is_cut else answer

        def on_reconnect(self, _):
            return lambda: None

    client = tenuto.Client(Cord(), "default", world.server.env)
    client.observer = world.client.observer
    worker = await tenuto.Worker(client, "gpu", [where], **options).__aenter__()
    yield
    client.channel.is_cut = True
    leaving = asyncio.ensure_future(worker.__aexit__())
    await settle()
    leaving.cancel()
    await client.leases.close()
    await settle()


@pytest.mark.parametrize("seconds", [2, 60], ids=["pending", "later"])
async def test_a_lost_worker_fails_the_session_even_if_another_takes_its_resource(world, seconds):
    await world.serve(job, where)
    async with doomed(world, resources={"a": 1}):
        handle = await world.start(job, seconds)
    await world.serve(where, task_list="gpu", resources={"a": 1})
    with pytest.raises(tenuto.WorkflowError, match=r"SessionError: .* a@.* worker was lost"):
        await world.finish(handle.result(), within=seconds + 11)


async def test_the_same_resource_again_after_a_restart_and_after_continuing(world):
    @tenuto.workflow
    async def flow(resource: str, seen: list[str]) -> list[str]:
        while True:
            with contextlib.suppress(tenuto.SessionError):
                async with tenuto.session(task_list="gpu", resource=resource) as held:
                    resource = held.resource
                    seen.append(await where())
                    await asyncio.sleep(30)
                    seen.append(await where())
                    if len(seen) > 4:
                        return [*seen, resource]
                    await tenuto.continue_as_new(flow, resource, seen)

    await world.serve(flow)
    async with doomed(world, resources={"a": 1}):
        handle = await world.start(flow, "", [])
    await world.serve(where, task_list="gpu", resources={"b": 5, "a": 1})
    assert await world.finish(handle.result()) == [*"aaaaa", f"a@{socket.gethostname()}"]


@pytest.mark.parametrize(
    ("task_list", "cause"), [("none", "No session got a resource"), ("gpu", "did not finish")]
)
async def test_timeouts_raise_and_free_the_resource(world, task_list, cause):
    @tenuto.workflow
    async def flow() -> None:
        span = timedelta(seconds=5)
        async with tenuto.session(task_list=task_list, wait=span, timeout=span):
            await asyncio.sleep(9)
            await where()

    await world.serve(flow, job, where)
    await world.serve(where, task_list="gpu", resources={"a": 1})
    with pytest.raises(tenuto.WorkflowError, match=cause):
        await world.run(flow)
    assert (await world.finish(world.client.execute(job, 0), within=1))[0] == ["a"] * 3


async def test_a_stopping_worker_lets_its_session_finish_and_opens_no_other(world):
    await world.serve(job, where)
    worker = await world.serve(where, task_list="gpu", resources={"a": 1})
    handle = await world.start(job, 5)
    waiting = await world.client.start(job, 0)
    await world.stop(worker)
    assert (await handle.result())[0] == ["a"] * 3
    await world.serve(where, task_list="gpu", resources={"b": 1})
    assert (await world.finish(waiting.result()))[0] == ["b"] * 3


async def test_a_run_that_closes_while_its_session_opens_is_no_error(world, monkeypatch, caplog):
    call, closed = world.client.channel.call, []

    async def late(method, request, *rest):
        if method is methods.SIGNAL and not closed:
            closed.append(await world.server.on("TerminateWorkflowExecution", "w"))
        return await call(method, request, *rest)

    @tenuto.workflow
    async def brief() -> str:
        async with tenuto.session() as session:
            return session.resource

    monkeypatch.setattr(world.client.channel, "call", late)
    await world.serve(brief, resources={"only": 1})
    await world.start(brief)
    await world.advance(1)
    assert closed and "raised" not in caplog.text
    assert (await world.run(brief)).startswith("only@")

import asyncio
import uuid

import pytest

from support import decisions as d
from support.clock import settle
from support.faults import FaultyStore
from support.server import Server
from tenuto.store.protocol import Queued, acquire
from tenuto.wire.errors import NotFound, Unavailable, WorkflowExists


@pytest.fixture
async def server():
    async with Server(wrap_store=FaultyStore) as running:
        yield running


async def test_no_reply_task_error_or_page_comes_before_the_commit(server):
    poll = server.begin("PollForDecisionTask", task_list={"name": "tasks"})
    await settle()
    server.store.gate.clear()
    calls = [server.start(), server.start(), server.describe(), server.history()]
    waiting = [poll, *map(asyncio.ensure_future, calls)]
    await server.clock.advance(1)
    assert not any(call.done() for call in waiting)
    server.store.gate.set()
    results = await asyncio.gather(*waiting, return_exceptions=True)
    assert [isinstance(r, Exception) and type(r) for r in results] == [
        False,
        False,
        WorkflowExists,
        False,
        False,
    ]


async def test_one_commit_covers_all_that_arrived_during_the_last(server):
    server.store.gate.clear()
    starts = []
    for number in range(50):
        starts.append(asyncio.create_task(server.start(str(number))))
        await settle()
    server.store.gate.set()
    await asyncio.gather(*starts)
    assert len(server.store.commits) == 2


async def test_a_waiting_poll_gets_its_task_in_the_same_commit_with_no_backlog_row(server):
    poll = server.begin("PollForDecisionTask", task_list={"name": "tasks"})
    await settle()
    await server.start()
    assert (await poll).started_event_id == 3
    (writes,) = server.store.commits
    assert not any(isinstance(write, Queued) for write in writes)


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_failed_commit_fails_what_was_built_on_it_and_retries_count_once(server, when):
    await server.start()
    server.store.gate.clear()
    server.store.failures = [when]
    first = asyncio.create_task(server.signal(request_id="1"))
    await settle()
    second = asyncio.create_task(server.signal(request_id="2"))
    await settle()
    server.store.gate.set()
    for call in (first, second):
        with pytest.raises(Unavailable):
            await call
    await settle()
    assert (await server.story()).count("Signaled") == (when == "after")
    await server.signal(request_id="1")
    await server.signal(request_id="2")
    assert (await server.story()).count("Signaled") == 2


@pytest.mark.parametrize("when", ["before", "after"])
async def test_tasks_and_timers_of_a_failed_commit_are_not_lost(server, when):
    await server.start()
    await server.decide(d.timer(5))
    await server.clock.advance(4)
    server.store.failures = [when]
    await server.clock.advance(4)
    assert (await server.story()).count("TimerFired") == 1
    server.store.failures = [when]
    assert not (await server.decision()).task_token
    await server.clock.advance(12)
    assert (await server.decision()).task_token


async def test_a_run_that_the_store_refuses_fails_alone(server):
    server.store.refused = "bad"
    request_id = str(uuid.uuid4())
    for number in range(3):
        bad, good = await asyncio.gather(
            server.start("bad", request_id=request_id),
            server.start(str(number)),
            return_exceptions=True,
        )
        assert isinstance(bad, Unavailable) and isinstance(good, str)
    with pytest.raises(NotFound):
        await server.describe("bad")


async def test_a_deposed_engine_writes_nothing_until_it_has_reloaded(server):
    await server.start()
    await acquire(server.raw, range(server.raw.shards))
    with pytest.raises(Unavailable):
        await server.signal()
    await settle()
    assert "Signaled" not in await server.story()
    await server.signal()


@pytest.mark.sqlite
async def test_a_damaged_run_does_not_hold_up_the_others(server):
    for id in ("damaged", "sound"):
        await server.start(id, timeout=5)
    await server.restart()
    db = server.raw._writer
    good = db.execute("SELECT data FROM runs WHERE workflow_id = 'damaged'").get
    db.execute("UPDATE runs SET data = x'00' WHERE workflow_id = 'damaged'")
    await server.restart()
    assert (await server.decision()).workflow_execution.workflow_id == "sound"
    await server.clock.advance(5)
    assert (await server.story("sound")).endswith("WorkflowTimedOut")
    db.execute("UPDATE runs SET data = ? WHERE workflow_id = 'damaged'", (good,))
    await server.clock.advance(3)
    assert (await server.story("damaged")).endswith("WorkflowTimedOut")

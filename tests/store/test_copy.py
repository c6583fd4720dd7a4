"""`tenuto store copy`, between SQLite files, or with `--store` to that database and back."""

import asyncio
import contextlib
import os
from datetime import timedelta
from unittest import mock

import pytest

import tenuto
from support import stores
from support.clock import settle, virtual_env
from support.invariants import check_store
from tenuto.core import archival
from tenuto.env import Env
from tenuto.store import copy as copying
from tenuto.store import open_store, open_unchecked
from tenuto.store import protocol as p
from tenuto.store.copy import copy
from tenuto.store.protocol import StoreError

PAYLOADS = tenuto.Payloads(threshold=1000)
LARGE = os.urandom(1_500_000)


@tenuto.activity
async def measure(data: bytes) -> int:
    return len(data)


class Order:
    def __init__(self) -> None:
        self.is_released = False

    @tenuto.workflow
    async def run(self, data: bytes, sleep: float = 0) -> int:
        await tenuto.wait_until(lambda: self.is_released)
        await asyncio.sleep(sleep)
        return await measure(data)

    @tenuto.signal
    def release(self) -> None:
        self.is_released = True


def handle(client, id):
    return client.handle(Order.run.options(id=id))


@pytest.fixture
def source(tmp_path):
    return f"sqlite:///{tmp_path}/source.db"


@pytest.fixture
def target(tmp_path):
    return stores.chosen.emptied() if stores.chosen else f"sqlite:///{tmp_path}/target.db"


@contextlib.asynccontextmanager
async def opened(url, how=open_store):
    store = await how(url, Env())
    try:
        yield store
    finally:
        await store.close()


async def write(url, *rows):
    async with opened(url) as store:
        epoch = (await p.acquire(store, [0]))[0]
        assert await store.commit([p.Batch(0, epoch, list(rows))]) == [p.Outcome.COMMITTED]


async def start(url, *ids):
    async with tenuto.connect(url, payloads=PAYLOADS) as client:
        for id in ids:
            await client.start(Order.run.options(id=id), LARGE)


async def workflow_ids(url):
    async with opened(url) as store:
        await check_store(store)
        return {row.workflow_id for row in await stores.rows(store, p.PutWorkflow)}


async def test_open_runs_go_there_and_back_and_then_finish(source, target, tmp_path, processes):
    past = virtual_env()  # So that a sleep is unfinished here, and over by the real clock.
    past.clock.time = Env().clock.now() - 3600 * 10**6
    async with tenuto.connect(source, payloads=PAYLOADS, env=past) as client:
        await client.set_lane(Order.run, tenuto.Lane(limit=7))  # A later revision of the domain.
        async with tenuto.Worker(client, "default", [Order, measure]):
            attributes = {"CustomDoubleField": 2.0, "CustomBoolField": True, "CustomIntField": 3}
            flow = Order.run.options(search_attributes=attributes, timeout=timedelta(days=1))
            await client.start(flow.options(id="offloaded"), LARGE)
            for id in ("holder", "waiter"):
                await client.start(flow.options(id=id, lane=tenuto.Lane("one")), b"12")
            for id, sleep in (("asleep", 600), ("closed", 0)):
                await (await client.start(flow.options(id=id), b"123", sleep)).signal(Order.release)
            assert await handle(client, "closed").result() == 3
            await settle()
        await client.start(flow.options(id="queued \0é", task_list="later"), b"1234")

    there = processes.run("store", "copy", source, target)
    assert there.returncode == 0, there.stderr
    assert "Waiting tasks" in there.stdout and "Copied and verified" in there.stdout
    back = f"sqlite:///{tmp_path}/back.db"
    again = processes.run("store", "copy", TENUTO_COPY_FROM=target, TENUTO_COPY_TO=back)
    assert again.stdout.splitlines()[:-1] == there.stdout.splitlines()[:-1], again.stderr

    sizes = {"offloaded": len(LARGE), "holder": 2, "waiter": 2, "queued \0é": 4, "asleep": 3}
    for url in (target, back):
        async with (
            tenuto.connect(url, payloads=PAYLOADS) as client,
            tenuto.Worker(client, "default", [Order, measure]),
            tenuto.Worker(client, "later", [Order, measure]),
        ):
            assert await client.count("CloseTime != missing AND WorkflowID = 'closed'") == 1
            assert await client.count("ExecutionStatus = 'PENDING' AND WorkflowID = 'waiter'") == 1
            for id, size in sizes.items():
                if id != "asleep":
                    await handle(client, id).signal(Order.release)
                assert await handle(client, id).result() == size
        assert await workflow_ids(url) >= {*sizes, "closed"}


async def test_many_pages_are_copied_but_not_notes_or_other_queues(source, target):
    await start(source)
    rows = [p.PutWorkflow("d", f"w{n}", bytes(n)) for n in range(2100)]
    task = p.Queued("d/activity/tasks", 1, "r", 9, "d", "w", 7)
    closed, use = task._replace(queue=archival.queue("d")), p.BlobUse("d", "digest", "id", b"1")
    await write(source, *rows, task, closed, use, task._replace(queue=" changes"))
    async with opened(source) as store:
        await store.put_note("node/gone", b"1")
        await store.add_attribute_kinds({"Colour": 2})
        await store.put_blob_chunk(p.BlobKey("d", "unsealed"), 0, b"half", 5)
    stages = {}

    @contextlib.contextmanager
    def progress(stage, total):
        done = []
        yield done.append
        stages[stage] = (sum(done), total)

    counts = await copy(source, target, Env(), progress)
    total = sum(counts.values())
    assert (counts["workflow ids"], total) == (2100, 2106)
    assert (stages["Copying"], stages["Verifying"]) == ((total,) * 2, (2 * total,) * 2)
    async with opened(target) as store:
        assert set(await stores.rows(store, p.PutWorkflow)) == set(rows)
        assert set(await stores.rows(store, p.Queued)) == {task, closed}
        assert await stores.rows(store, p.BlobUse) == [use]
        assert (await store.notes(""), await store.attribute_kinds()) == ({}, {"Colour": 2})


def at(wanted, act):
    """Progress that does something as a stage begins."""

    @contextlib.contextmanager
    def progress(stage, _total):
        if stage == wanted:
            act()
        yield lambda _: None

    return progress


def interrupt():
    raise InterruptedError


async def test_half_a_copy_is_not_served_and_can_be_run_again(source, target, tmp_path):
    await start(source, "a", "b")
    with pytest.raises(InterruptedError):
        await copy(source, target, Env(), at("Verifying", interrupt))
    for attempt in (open_store(target, Env()), copy(target, f"sqlite:///{tmp_path}/x.db", Env())):
        with pytest.raises(StoreError, match="a copy that has not finished"):
            await attempt

    await start(other := f"sqlite:///{tmp_path}/other.db", "c")
    with pytest.raises(StoreError, match="part of a copy of another store"):
        await copy(other, target, Env())

    async with tenuto.connect(source) as client:  # The source went back into service meanwhile.
        await handle(client, "a").terminate()
        await client.set_lane(Order.run, tenuto.Lane(limit=2))
    await start(source, "d")
    await copy(source, target, Env())
    assert await workflow_ids(target) >= {"a", "b", "d"}


@pytest.mark.skipif("config.getoption('store') != 'mongodb'")
async def test_a_repeated_copy_loses_no_history_to_a_late_sweep(source, target, monkeypatch):
    """MongoDB only marks what a copy clears, and the same branches are then put again."""
    monkeypatch.setattr("tenuto.store.mongodb.sweeper.Sweeper._run", mock.AsyncMock())
    await start(source, "a", "b")
    with pytest.raises(InterruptedError):
        await copy(source, target, Env(), at("Verifying", interrupt))
    await copy(source, target, Env())
    assert not stores.chosen.database(target).dead_branches.find_one()
    async with opened(source) as original, opened(target) as copied:
        chunks = set(await stores.rows(original, p.Chunk))
        assert chunks and set(await stores.rows(copied, p.Chunk)) == chunks


async def test_a_copy_that_differs_is_found_out_and_not_served(source, target, monkeypatch):
    await start(source, "a")
    put = copying._put

    async def damaging(writer, kind, rows, now):
        if kind is p.Chunk:
            rows = [row._replace(data=row.data[:-1] + b"?") for row in rows]
        await put(writer, kind, rows, now)

    monkeypatch.setattr(copying, "_put", damaging)
    with pytest.raises(StoreError, match=r"differs from .* in its chunks of history, so"):
        await copy(source, target, Env())
    with pytest.raises(StoreError, match="has not finished"):
        await open_store(target, Env())


async def test_a_target_with_data_and_a_source_without_are_left_alone(source, target, tmp_path):
    with pytest.raises(StoreError, match="There is no store at"):
        await copy(source, target, Env())
    assert not list(tmp_path.iterdir())
    await write(target, p.PutPart("r", "k", b"kept"))
    await start(source, "a")
    with pytest.raises(StoreError, match="is not empty: it has parts of runs"):
        await copy(source, target, Env())
    with pytest.raises(StoreError, match=r"is empty\. The store to copy from comes first"):
        await copy(target, source, Env())
    with pytest.raises(StoreError, match="onto itself"):
        await copy(source, source, Env())
    async with opened(target) as store:
        assert (await store.parts("r"), await store.domains()) == ({"k": b"kept"}, [])


async def test_a_source_in_use_is_refused(target, tmp_path):
    await start(target, "a")
    other = f"sqlite:///{tmp_path}/other.db"
    async with opened(target) as store:
        epochs = await store.claims()

        async def beat():
            for number in range(10**6):
                await store.put_note("node/a", b"%d" % number)
                await asyncio.sleep(0.1)

        await store.put_note("node/a", b"")
        beating = asyncio.create_task(beat())
        with pytest.raises(StoreError, match=r"A server is running|already open"):
            await copy(target, other, Env())
        beating.cancel()
        await asyncio.wait([beating])
        assert await store.claims() == epochs
    assert (await copy(target, other, Env()))["workflow ids"] == 1  # Its last note is no obstacle.


@pytest.mark.skipif("not config.getoption('store')", reason="Only a shared store allows it.")
async def test_a_server_that_starts_on_the_source_meanwhile_spoils_the_copy(target, tmp_path):
    await start(target, "a")
    other = f"sqlite:///{tmp_path}/other.db"
    with pytest.raises(StoreError, match="Another process is using"):
        await copy(target, other, Env(), at("Copying", lambda: stores._wait(write(target))))
    async with opened(other, open_unchecked) as store:
        assert await store.notes("")

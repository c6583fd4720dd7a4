"""The search index through outages, rebuilds and changes of owner. Most needs `--search-index`."""

import asyncio
import contextlib
import json
import signal
import socket
import traceback

import pytest

import tenuto
from support import decisions as d
from support import stores
from support.processes import free_port
from support.server import Server
from tenuto.env import DAY, MINUTE, SECOND, Env
from tenuto.search.query import Query, Test
from tenuto.store import open_store
from tenuto.store import protocol as p
from tenuto.store.index import changelog, follower, indexed, registry, search_index
from tenuto.store.protocol import Batch, Outcome, StoreError, acquire
from tenuto.store.sqlite import SqliteStore
from tenuto.wire import methods
from tenuto.wire.attention import AskAttention, Pause
from tenuto.wire.errors import BadRequest, Unavailable

SHARD = p.shard_of("d", "w", p.SHARDS)


@pytest.fixture
def cluster():
    if stores.index is None:
        pytest.skip("It needs --search-index.")
    stores.index.emptied()
    return stores.index


class Shared(SqliteStore):
    """One that several nodes of this process have open."""

    is_shared = True

    async def close(self):
        pass


class Node:
    def __init__(self, store):
        self.store = store

    async def take(self, *shards):
        self.epochs = await acquire(self.store, shards or (0, SHARD))
        return self

    async def write(self, *writes):
        (outcome,) = await self.store.commit([Batch(SHARD, self.epochs[SHARD], list(writes))])
        return outcome

    async def found(self, query=Query()):  # noqa: B008
        page = await self.store.search("d", query, None, 1000, 10**9, MINUTE)
        assert await self.store.count("d", query, MINUTE) == len(page.listings)
        return [each.run_id for each in page.listings]

    async def finds(self, ids, query=Query()):  # noqa: B008
        async def check():
            return await self.found(query) == list(ids)

        await until(check)


@pytest.fixture
async def node(monkeypatch):
    """Starts nodes on one store."""
    monkeypatch.setattr(follower, "_REVIEW", SECOND // 4)
    async with contextlib.AsyncExitStack() as stack:
        if stores.chosen:
            url = stores.chosen.emptied()
        else:
            shared = Shared(":memory:", Env())
            stack.push_async_callback(SqliteStore.close, shared)

        async def start(index=None):
            if stores.chosen:
                store = await open_store(url, Env(), index)
            else:
                store = await indexed.attach(shared, Env(), index)
            stack.push_async_callback(store.close)
            return Node(store)

        yield start


async def until(condition):
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(StoreError):
                if await condition():
                    return
            await asyncio.sleep(0.05)


async def emptied(store):
    async def check():
        return not await store.backlog_size(changelog.QUEUE)

    await until(check)


def listing(id):
    return p.Listing(
        id, 1, None, None, 1, None, b"", "d", "w", "T", "t", None, None, None, 5, 1, b""
    )


def closing(id):
    return p.UpdateListing(id, 2, 2, 0, 2, 9, b"")


CLOSED = Query(Test("CloseStatus", "exists"))


async def test_workflows_go_on_without_the_index_and_searches_say_why(monkeypatch, caplog):
    secret, nowhere = "s3cret-of-index", f"127.0.0.1:{free_port()}"
    store = stores.Inline("sqlite:///:memory:", f"http://u:{secret}@{nowhere}")
    monkeypatch.setattr(stores, "empty_store", lambda _: store)
    async with Server() as server:
        await server.start("done")
        await server.decide(d.complete())
        for call in ("ListWorkflowExecutions", "CountWorkflowExecutions"):
            with pytest.raises(Unavailable, match=f"{nowhere} cannot be reached") as caught:
                await server.call(call)
            assert secret not in "".join(traceback.format_exception(caught.value))

        await server.start("paused")
        await server.node.channel.call(methods.PAUSE, Pause("default", "paused", "", True))
        found = await server.node.channel.call(methods.ATTENTION, AskAttention("default"))
        assert [(each.kind, each.workflow_id) for each in found.troubles] == [("paused", "paused")]
        action = {"start_workflow": {"workflow_type": {"name": "Job"}, "task_list": {"name": "t"}}}
        spec = {"cron_expression": "@daily"}
        await server.call("CreateSchedule", schedule_id="s", spec=spec, action=action)
        assert len((await server.call("ListSchedules")).schedules) == 1
        described = str(await server.call("DescribeCluster"))
        assert f"at http://{nowhere}, changes waiting: " in described
        assert secret not in described + caplog.text + str(await server.raw.notes(""))
        await registry.remove(store, await registry.read(store))  # The closing checks search.
        await acquire(store, [0])


@pytest.mark.parametrize(
    "url", ["host:9200", "ftp://host", "http://", "http://host/Upper", "http://u:s3cret@host?x=1"]
)
async def test_a_bad_url_is_refused_and_leaves_the_store_without_an_index(tmp_path, url):
    with pytest.raises(StoreError, match="not a search index's URL") as caught:
        await open_store(f"sqlite:///{tmp_path}/t.db", Env(), url)
    assert "s3cret" not in str(caught.value)
    store = await open_store(f"sqlite:///{tmp_path}/t.db", Env())
    assert await store.notes("") == {}
    await store.close()


async def test_credentials_are_sent_in_a_header_and_a_second_host_is_tried():
    heard = set()

    async def refuse(reader, writer):
        heard.update((await reader.readuntil(b"\r\n\r\n")).decode().splitlines())
        writer.write(b'HTTP/1.1 401 No\r\nconnection: close\r\n\r\n{"error": "Unauthorized"}')
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as listener:
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        for url in (f"http://me:p%40ss@{hosts}", f"http://{hosts}?api_key=a+b=="):
            client = indexed.reach(url)
            for cause in ("cannot be reached", "401: Unauthorized. Check the user"):
                with pytest.raises(StoreError, match=cause):
                    await client.call("GET", "/")
            await client.close()
    assert {"authorization: basic bwu6cebzcw==", "authorization: apikey a+b=="} <= {
        line.lower() for line in heard
    }


async def test_a_silent_index_fails_searches_and_holds_up_no_commit(node, monkeypatch):
    monkeypatch.setattr("tenuto.store.index.cluster.Cluster.patience", SECOND // 4)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        running = await (await node(f"http://127.0.0.1:{silent.getsockname()[1]}")).take()
        assert await running.write(listing("a")) == Outcome.COMMITTED
        with pytest.raises(StoreError, match=r"no reply in time|is slow"):
            await running.found()


async def test_the_log_is_hidden_kept_by_every_node_and_emptied_after_a_removal(node, caplog):
    running = await (await node()).take()
    assert await running.write(listing("before")) == Outcome.COMMITTED
    other = await node(f"http://127.0.0.1:{free_port()}")
    assert await running.write(listing("unlogged")) == Outcome.FENCED
    await running.take()
    assert "this server was not given it" in caplog.text
    task = p.Queued("d/q", 1, "a", SHARD, "d", "w", 0)
    await running.write(listing("a"), task)
    await running.write(p.PutWorkflow("d", "w", b""))
    store = running.store
    assert [row.run_id for row in await store.backlog(changelog.QUEUE, (0, ""), 9)] == ["a"]
    assert (await stores.rows(store, p.Queued), await store.next_backlog("")) == ([task], "d/q")
    assert await running.found() == ["before", "a"]
    with pytest.raises(StoreError, match=r"is at http.*search-index remove"):
        await node(f"http://127.0.0.1:{free_port()}")

    await registry.remove(store, await registry.read(store))
    await (await running.take()).write(listing("b"))
    await emptied(store)
    await other.finds(["before", "b", "a"])


async def test_an_index_is_built_for_a_store_in_use_and_again_when_it_is_lost(cluster, node):
    ids = [f"r{n:04}" for n in range(1200, 0, -1)]
    await (await (await node()).take()).write(*map(listing, ids))
    first = await (await node(cluster.url)).take()
    name = (await registry.read(first.store)).name
    for round in (1, 2, 3):
        if round > 1:
            cluster.http.delete(f"/{name}").raise_for_status()
        if round > 2:  # As a write does that comes just after the deletion.
            cluster.http.put(f"/{name}/_doc/stray", json={"text": {"RunID": "other"}})
        await first.write(closing(ids[round - 1]), p.DeleteRun(ids.pop()))
        await first.finds(ids[:round], CLOSED)
        assert await first.store.count("d", Query(), MINUTE) == len(ids)
        await emptied(first.store)


async def test_it_catches_up_after_an_outage_and_a_change_of_owner(cluster, node):
    first = await (await node(cluster.url)).take()
    await first.write(listing("a"), listing("b"))
    assert await first.found() == ["b", "a"]
    cluster.kill()
    try:
        many = [f"c{n:03}" for n in range(600, 0, -1)]
        assert await first.write(p.DeleteRun("a"), *map(listing, many)) == Outcome.COMMITTED
        with pytest.raises(StoreError, match="cannot be reached"):
            await first.found()
        second = await (await node(cluster.url)).take()
        assert await second.write(closing("b")) == Outcome.COMMITTED
    finally:
        await asyncio.to_thread(cluster.start)
    await first.finds([*many, "b"])
    await first.finds("b", CLOSED)
    await emptied(second.store)


async def test_a_deposed_nodes_late_write_brings_nothing_back(cluster, node, monkeypatch):
    old = await (await node(cluster.url)).take()
    assert await old.found() == []
    index, (held, released, sent) = old.store._follower.index(), (asyncio.Event() for _ in "123")
    bulk = index._bulk

    async def late(lines):
        held.set()
        await released.wait()
        await bulk(lines)
        sent.set()

    monkeypatch.setattr(index, "_bulk", late)
    await old.write(listing("a"), listing("b"))
    await held.wait()
    new = await (await node(cluster.url)).take()
    await new.write(closing("a"), p.DeleteRun("b"))
    assert await new.found() == ["a"]
    released.set()
    await sent.wait()
    assert await new.found() == await new.found(CLOSED) == ["a"]

    def documents():
        cluster.http.post(f"/{index.name}/_refresh")
        return cluster.http.get(f"/{index.name}/_count").json()["count"]

    assert await index.sweep() and documents() == 2
    monkeypatch.setattr(search_index, "DAY", -DAY)
    assert await index.sweep() and documents() == 1


async def test_searches_fail_while_another_node_leaves_the_index_behind(cluster, node, monkeypatch):
    monkeypatch.setattr(follower, "_TOO_OLD", SECOND)
    searching = await (await node(cluster.url)).take(0)
    await (await (await node()).take(SHARD)).write(listing("a"))

    async def complains():
        try:
            await searching.found()
        except StoreError as error:
            return "started without --search-index" in str(error)

    await until(complains)
    await searching.take()
    await searching.finds("a")


async def test_a_query_beyond_the_clusters_limits_is_a_bad_request(cluster, node):
    searching = await (await node(cluster.url)).take()
    await searching.write(listing("a"))
    with pytest.raises(BadRequest, match="Make the query simpler"):
        await searching.found(Query(Test("RunID", "like", ("%a" + "_" * 40,))))


async def test_real_nodes_get_an_index_one_by_one_and_lose_no_run(cluster, processes):
    if stores.chosen is None:
        pytest.skip("It needs --store too.")

    def serve(port, *words):
        return processes.spawn("server", "--port", str(port), *words, until="Serving")

    option, port, started = ("--search-index", cluster.url), free_port(), 0
    first = await serve(processes.port)
    async with tenuto.connect(processes.address) as client:

        async def start_some():
            nonlocal started
            await asyncio.gather(*(client.start(idle) for _ in range(40)))
            started += 40

        async def counts_all():
            with contextlib.suppress(Unavailable):
                return await client.count("TaskList LIKE 'DEF'") == started

        await start_some()
        second, _ = await asyncio.gather(serve(port, *option), start_some())
        await start_some()
        await processes.end(first, signal.SIGTERM)
        await serve(processes.port, *option)
        await start_some()
        await processes.end(second)
        await start_some()
        await until(counts_all)
    (name,) = cluster.http.get("/_alias").json()
    assert cluster.http.get(f"/{name}-complete/_count").json()["count"] == started


@tenuto.workflow
async def idle() -> None: ...


async def test_the_commands(cluster, processes):
    def run(*words, **env):
        done = processes.run(*words, **env)
        return done.stdout + done.stderr

    given = {"TENUTO_SEARCH_INDEX": cluster.url.replace("//", "//me:s3cret@") + "/shop"}
    assert "has no schema" in run("search-index", "status", "--store", "sqlite:///mistyped.db")
    run("schema", "setup")
    assert "has no search index" in run("search-index", "status", **given)
    port = ("--port", str(processes.port))
    option = ("--search-index", given["TENUTO_SEARCH_INDEX"])
    start = ("workflow", "start", "--tl", "t", "--wt", "T", "--et", "600")

    async def counts_one():
        return run("workflow", "count", "--query", "TaskList LIKE 'T'").split()[-1:] == ["1"]

    for round in range(2):
        server = await processes.spawn("server", *port, *option, until="Serving")
        if round == 0:
            assert processes.run(*start).returncode == 0
        await until(counts_one)
        assert f"at {cluster.url}/shop, " in run("admin", "cluster", "describe")
        assert await processes.end(server, signal.SIGTERM) == 0
        logged = [json.loads(line)["message"] for line in server.log.read_text().splitlines()]
        assert "Building the search index" in logged and "s3cret" not in server.log.read_text()
        assert "It is complete" in run("search-index", "status", **given)
        if round == 0:
            assert "is deleted" in run("search-index", "rebuild", **given)
    assert "no search index now" in run("search-index", "remove", **given)
    assert cluster.http.get("/shop-*").json() == {}

"""How scans and fixes run: what they leave alone, their pace, and how they go on after a stop."""

import asyncio
import inspect
import itertools
import random

import pytest

import tenuto
from support import decisions as d
from support.clock import settle
from support.damage import Rows, begin, findings, finish, fix, kept, scan
from support.server import Nodes, Server
from tenuto.api import scans as api
from tenuto.core.builtin import IDS, SYSTEM
from tenuto.engine.invariants import INVARIANTS
from tenuto.store import protocol as p
from tenuto.system.scanner import fixer
from tenuto.wire import lanes, limits, methods, scans


def test_each_name_has_its_invariant():
    assert [each.name for each in INVARIANTS] == list(scans.Invariant.__args__)


async def overslept(server, count, **fields):
    for n in range(count):
        await server.start(f"w{n}", **fields)
        await Rows(server, f"w{n}", **fields).put(wake_at=2**60)


async def users_rows(server):
    own = {row.run_id for row in await server.rows(p.PutRun) if row.domain_id == IDS[SYSTEM]}
    return {
        row for row in await server.everything() if own.isdisjoint(row) and IDS[SYSTEM] not in row
    }


async def test_a_scan_and_a_dry_run_change_nothing(server):
    await overslept(server, 2)
    await Rows(server, "w1").rewrite_history(lambda _: [])
    before = await users_rows(server)
    await scan(server)
    found = await fix(server, dry_run=True)
    assert sorted((f.subject.workflow_id, f.result, f.remedy) for f in found) == [
        ("w0", "would fix", "Wake the run."),
        ("w1", "would fix", "Terminate the run if it is open, and delete it."),
        ("w1", "would fix", "Wake the run."),
    ]
    assert await users_rows(server) == before
    await fix(server)


async def test_the_fixer_leaves_what_has_healed_since_the_scan(server):
    await overslept(server, 1)
    assert await scan(server)
    await server.on("RefreshWorkflowTasks", "w0")
    before = await users_rows(server)
    assert await fix(server) == []
    assert await users_rows(server) == before


async def test_a_scan_and_a_fix_keep_to_their_domains_and_invariants(server):
    await server.call(
        "RegisterDomain", name="b", workflow_execution_retention_period={"seconds": 10**6}
    )
    await overslept(server, 1)
    await overslept(server, 1, domain="b")
    assert await scan(server, invariants=["history_exists", "search_entry"]) == []
    assert [f.domain for f in await scan(server, domains=["b"])] == ["b"]
    assert len(await scan(server)) == 2
    assert await fix(server, invariants=["backlog_task"]) == []
    assert [f.domain for f in await fix(server, domains=["default"])] == ["default"]
    assert [f.domain for f in await scan(server, fix=True)] == ["b"]
    await server.clock.advance(2)
    assert await scan(server) == []
    with pytest.raises(tenuto.WorkflowError, match="no domain 'nope'"):
        await scan(server, domains=["nope"])


async def test_a_fix_needs_a_scan(server):
    with pytest.raises(tenuto.WorkflowError, match="No scan has finished"):
        await fix(server)


async def test_both_keep_their_pace_and_go_on_from_where_the_server_stopped(server, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_FINDINGS", 4)
    await overslept(server, 30)

    async def interrupted(**scope):
        name = (await begin(server, rps=4, invariants=["wake_up"], **scope)).id
        await server.clock.advance(4)
        assert 10 <= (await kept(server).report(name))[1].checked["run"] <= 17
        await server.restart(down_for=2)
        await server.clock.advance(9)  # From the beginning it would take longer.
        job, report = await kept(server).report(name)
        assert job.info.close_status
        return [f.subject.workflow_id for f in await findings(server, report)]

    assert sorted(await interrupted()) == sorted(f"w{n}" for n in range(30))
    fixed = await interrupted(workflow=fixer)
    assert len(fixed) == len(set(fixed)) >= 29  # One may have been fixed just before the stop.
    assert await scan(server) == []


async def test_findings_beyond_the_bound_are_only_counted(server, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_FINDINGS", 2)
    monkeypatch.setattr(limits, "FINDING_PAGES", 2)
    await overslept(server, 7)
    report = await finish(server, (await begin(server, rps=4)).result())
    assert (len(await findings(server, report)), report.left_out, report.total()) == (4, 3, 7)
    assert len(await fix(server)) == 4
    assert len(await scan(server)) == len(await fix(server)) == 3


async def test_a_long_queue_is_not_read_again_for_each_page(server, monkeypatch):
    policy = lanes.SetLane("default", lanes.TYPE + "Flow", b"{}")
    await server.node.channel.call(methods.SET_LANE, policy)
    for n in range(80):
        await server.start(f"w{n}")
    reads, parts = [], server.raw.parts
    monkeypatch.setattr(server.raw, "parts", lambda id: reads.append(id) or parts(id), False)
    assert await scan(server, rps=16) == []
    assert 0 < reads.count(await Rows(server, lanes.PREFIX + policy.name).id()) < 10


@pytest.mark.sqlite
@pytest.mark.parametrize("table", ["runs", "history"])
async def test_a_row_with_a_wrong_checksum_is_mended(server, table):
    await server.start()
    await server.decide(d.timer(500))
    server.raw._writer.execute(f"UPDATE {table} SET crc = crc + 1 WHERE rowid = 1")
    await server.restart(down_for=2)
    (found,) = await scan(server)
    assert found.invariant == {"runs": "state_matches_history", "history": "history_exists"}[table]
    assert [f.result for f in await fix(server)] == ["fixed"]
    assert await scan(server) == []


async def test_a_row_that_the_store_fails_on_does_not_end_a_scan(server, monkeypatch):
    monkeypatch.setattr("tenuto.api.service.log.disabled", True)
    await overslept(server, 2)
    bad, read = await Rows(server, "w0").id(), server.raw.history

    async def history(branch, *args):
        if branch == bad:
            raise p.StoreError("A bad sector.")
        return await read(branch, *args)

    with monkeypatch.context() as patch:
        patch.setattr(server.raw, "history", history, raising=False)
        found = {f.subject.workflow_id: (f.result, f.problem) for f in await scan(server)}
    assert found["w0"][0] == "failed" and "A bad sector." in found["w0"][1]
    assert [f.result for f in await fix(server)] == ["fixed"] * 2


@tenuto.activity
async def step(n: int) -> int:
    tenuto.current_activity().report(n)
    return n


@tenuto.workflow
async def kid(n: int) -> int:
    return sum(await asyncio.gather(*map(step, range(n))))


class Busy:
    @tenuto.workflow
    async def run(self, left: int) -> None:
        tenuto.set_search_attributes({"CustomIntField": left})
        await asyncio.gather(kid.options(lane="kids")(40 if left == 1 else 2), step(left))
        if left:
            await tenuto.continue_as_new(Busy.run, left - 1)

    @tenuto.signal
    def poke(self) -> None:
        pass


class Dawdling:
    """Others get a few turns around each of its calls, as on a database server."""

    def __init__(self, store):
        self._store, self._random = store, random.Random(7)

    def __getattr__(self, name):
        found = getattr(self._store, name)

        async def call(*args):
            for _ in range(self._random.randrange(4)):
                await asyncio.sleep(0)
            result = await found(*args)
            for _ in range(self._random.randrange(12)):
                await asyncio.sleep(0)
            return result

        return call if inspect.iscoroutinefunction(found) else found


@pytest.mark.parametrize("nodes", [1, 3])
async def test_a_healthy_store_under_load_gives_no_finding(nodes, monkeypatch):
    """It goes on until many first looks have met rows that were being changed."""
    torn, examine, found = [], api.examine, []
    monkeypatch.setattr(api, "examine", lambda *args: torn.append(args[1]) or examine(*args))
    server = Nodes() if nodes > 1 else Server()
    server.store = Dawdling(server.raw)
    async with server:
        client = tenuto.Client(server.node.channel, "default", server.env)

        async def use():
            handle = await client.start(Busy.run.options(lane=tenuto.Lane("busy", limit=3)), 2)
            for _ in range(3):
                await handle.signal(Busy.poke)
                await handle.pause()
                await handle.resume()
            await handle.result()

        async def look(load, start):
            after = start
            while not load.done():
                page = await client.call(methods.SCAN_PAGE, scans.AskPage(after, 5))
                found.extend(page.findings)
                if after := page.last:
                    found.extend(await client.call(methods.EXAMINE, scans.Examine(after, "fix")))
                after = after if next(turns) % 9 else start
                if next(turns) > 1000:  # The load may be waiting for the clock.
                    await server.env.sleep(1000)

        async with tenuto.Worker(client, "default", [Busy, kid, step]):
            for _ in range(40):
                await server.clock.advance(1)
                turns = itertools.count(1)
                new_runs = scans.Subject("run", "", "", server.env.new_id()[:13])
                load = asyncio.gather(*(use() for _ in range(6)))
                starts = [None, *[new_runs] * 3, scans.Subject("task", "", "")]
                await finish(server, asyncio.gather(load, *(look(load, each) for each in starts)))
                if len(torn) > 8 * nodes:
                    break
        await client.leases.close()
        await settle()
    assert found == []
    assert len(torn) > 8 * nodes

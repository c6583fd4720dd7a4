"""The scanner, the fixer, the archiver, the sweep of blobs and batch jobs, with replication."""

import hashlib
import json

import pytest

from support import decisions as d
from support.archives import ENABLED, Switch, closed
from support.damage import Rows, fix, scan
from support.regions import Regions, active, within
from tenuto.core.builtin import BATCHER
from tenuto.engine.invariants import INVARIANTS
from tenuto.engine.settings import Settings
from tenuto.store import protocol as p
from tenuto.wire import batches, methods, references
from tenuto.wire.messages import BlobChunk, BlobName

DAY = 86400
ALL = [each.name for each in INVARIANTS]
LANE = {"header": {"fields": {"tenuto-lane": {"data": b'{"key": "k"}'}}}}


@pytest.fixture
async def pair():
    async with Regions() as r:
        await r.register("ab")
        yield r


async def restart(region):
    await region.stop()
    await region.__aenter__()
    await region.clock.advance(8)


async def stored(region, kind=p.PutRun):
    domain_id = region.engine.domains.named("shop").id
    return {row for row in await region.rows(kind) if domain_id in row}


async def wait(r, seconds):
    await r.clock.jump(seconds)
    await r.clock.advance(10)


async def midway(region, id="w", **fields):
    await region.start(id, **fields)
    await region.decide(d.activity(whole=3000), d.timer(900), d.upsert(CustomKeywordField=b'"x"'))
    await region.clock.advance(1)


async def test_healthy_clusters_have_no_findings_also_during_and_after_a_conflict(pair):
    a, b, _ = pair.all
    await closed(a, "done")
    await midway(a)
    for id in ("holder", "waiter"):
        await a.start(id, tasks="lane", **LANE)
    await pair.clock.advance(1)
    assert await scan(a) == await scan(b) == []
    await pair.cut(a)
    await b.fail_over("b")
    for region in (a, b):
        await region.signal(value=region.name.encode())
        await region.decide(d.marker(region.name), d.child())
        await region.start("twice", tasks="other")
    assert await scan(a) == await scan(b) == []
    await pair.heal()
    assert (await a.last("MarkerRecorded")).marker_name == "b"
    assert await scan(a) == await scan(b) == []


async def test_a_run_that_is_kept_for_a_cluster_that_is_away_is_not_stale(pair):
    await pair.cut(pair.a)
    await closed(pair.a)
    await wait(pair, 12 * DAY)
    assert await stored(pair.a) and await scan(pair.a) == []
    await pair.heal()
    await wait(pair, DAY)


async def forget_timer(rows):
    async with rows.head() as head:
        del head.items[6]


async def lose_task(rows):
    await rows.write(*(p.Dequeue(*row[:3]) for row in await rows.own(p.Queued)))


async def lose_listing(rows):
    await rows.lose(p.Listing, p.PutAttribute)


async def lose_record(rows):
    await rows.write(p.DeleteWorkflow(*rows.key))


@pytest.mark.parametrize("damage", [forget_timer, lose_task, lose_listing, lose_record])
async def test_a_run_is_mended_where_it_is_active_and_its_replica_follows(pair, damage):
    a, b, _ = pair.all
    await midway(a)
    await damage(Rows(a, domain="shop"))
    await restart(a)
    assert await scan(a)
    assert {each.result for each in await fix(a)} == {"fixed"}
    await a.report("Completed", await a.activity())
    await b.fail_over("b", 30)
    await wait(pair, 900)
    await b.decide(d.complete())
    story = await b.story()
    assert (story.count("ActivityCompleted"), story.count("TimerFired")) == (1, 1)
    assert await scan(a) == await scan(b) == []


async def lose_history(rows):
    await rows.rewrite_history(lambda _: [])


async def everything(rows):
    kinds = (p.PutRun, p.PutPart, p.Chunk, p.Listing, p.PutAttribute)
    own = [row for kind in kinds for row in await rows.own(kind)]
    return {*own, *await stored(rows.server, p.PutWorkflow)}


@pytest.mark.parametrize(
    ("damage", "is_split"),
    [(forget_timer, False), (lose_record, False), (lose_history, False), (lose_record, True)],
)
async def test_the_fixer_changes_no_replica(damage, is_split):
    async with Regions() as r:
        a, b, _ = r.all
        if is_split:  # Its attribute is active in `a`, though the domain is in `b`.
            await r.register("ab", active_cluster_name="b", active_clusters=active(east="a"))
            await midway(a, active_cluster_selection_policy=within("east"))
        else:
            await r.register("ab")
            await midway(a)
        rows = Rows(b, domain="shop")
        sound = await everything(rows)
        await damage(rows)
        await restart(b)
        damaged = await everything(rows)
        assert await scan(b)
        assert {each.result for each in await fix(b, invariants=ALL)} == {"failed"}
        assert await everything(rows) == damaged
        await rows.write(*(sound - damaged))
        await restart(b)


async def test_an_open_run_is_not_ended_everywhere_for_a_history_that_one_cluster_has_lost(pair):
    a, b, _ = pair.all
    await midway(a)
    rows = Rows(a, domain="shop")
    chunks = await rows.own(p.Chunk)
    await lose_history(rows)
    await restart(a)
    assert await scan(a)
    (finding,) = await fix(a)
    await b.fail_over("b", 30)
    await pair.clock.advance(2)
    assert await b.activity()
    assert finding.result == "skipped" and "Another cluster may have it whole" in finding.remedy
    await rows.write(*chunks)


async def test_a_removal_that_is_asked_for_ends_the_replica(pair):
    a, b, _ = pair.all
    await midway(a)
    await lose_history(Rows(a, domain="shop"))
    await restart(a)
    for _ in range(2):  # It is deleted only once the other cluster has heard of its end.
        await scan(a)
        await fix(a, invariants=["history_exists"])
    assert not await stored(a) and (await b.story()).endswith("WorkflowTerminated")
    await wait(pair, DAY)


async def put_blob(region, data):
    digest = hashlib.sha256(data).hexdigest()
    await region.ask(methods.PUT_BLOB, BlobChunk("shop", digest, 0, data))
    await region.ask(methods.SEAL_BLOB, BlobName("shop", digest, len(data)))
    return d.data(references.on_server(digest, len(data))), BlobChunk("shop", digest, 0)


async def test_each_cluster_deletes_a_run_only_once_it_has_archived_it(monkeypatch, tmp_path):
    switch = Switch(monkeypatch)
    async with Regions(Settings(archives=(str(tmp_path),))) as r:
        await r.register("ab", history_archival_status=ENABLED, visibility_archival_status=ENABLED)
        a, b, _ = r.all
        payload, chunk = await put_blob(a, b"large")
        run_id = await closed(a, input=payload)
        await r.clock.advance(1)
        history = await b.history()
        switch.is_down = True
        await wait(r, DAY)
        assert not await stored(a) and await stored(b)
        switch.is_down = False
        for file in list(tmp_path.rglob("*.*")):
            file.unlink()
        await wait(r, 60)
        assert not await stored(b)
        for _ in range(2):
            await wait(r, DAY)
        for region in (a, b):
            assert not await stored(region, p.Blob)
            assert await region.history("w", run_id) == history
            assert await region.ask(methods.GET_BLOB, chunk) == b"large"
            assert len((await region.call("ListArchivedWorkflowExecutions")).executions) == 1


async def test_a_blob_is_swept_in_each_cluster_after_its_last_run_there(pair):
    a, b, _ = pair.all
    payload, _ = await put_blob(a, b"large")
    await closed(a, "first", input=payload)
    await a.start("last", input=payload, timeout=30 * DAY)
    await pair.clock.advance(1)
    await pair.cut(a)
    await a.on("TerminateWorkflowExecution", "last")
    for _ in range(3):
        await wait(pair, DAY)
    assert [len(await stored(each)) for each in (a, b)] == [1, 1]
    assert await stored(a, p.Blob) and await stored(b, p.Blob)
    await pair.heal()
    for _ in range(4):
        await wait(pair, DAY)
    assert not await stored(a, p.Blob) and not await stored(b, p.Blob)


async def run_job(region, kind, **more):
    params = {"DomainName": "shop", "Query": "CloseTime = missing", "Reason": "why"}
    params |= {"BatchType": kind, "SignalParams": {"SignalName": "ping"}} | more
    await region.start(
        "job",
        domain=BATCHER,
        workflow_type={"name": batches.TYPE},
        tasks=batches.TASK_LIST,
        input=d.data(json.dumps(params).encode()),
    )
    await region.clock.advance(3)
    job = await region.on("GetWorkflowExecutionHistory", "job", domain=BATCHER)
    result = job.history.events[-1].workflow_execution_completed_event_attributes.result
    return json.loads(result.data)["SuccessCount"]


@pytest.mark.parametrize("is_behind", [False, True])
async def test_a_job_at_a_passive_cluster_takes_effect_once(pair, lose_shipments, is_behind):
    a, b, _ = pair.all
    await a.start()
    await pair.clock.advance(1)
    with lose_shipments("w" if is_behind else ""):
        await a.decide(d.continue_as_new())
        await pair.clock.advance(1)
        assert await run_job(b, "signal") == 1
    await pair.clock.advance(30)
    assert [(await each.story()).count("Signaled") for each in (a, b)] == [1, 1]


async def test_a_job_finds_its_reset_point_at_the_active_cluster(pair, lose_shipments):
    a, b, _ = pair.all
    await a.start()
    await a.decide(d.marker("kept"))
    await pair.clock.advance(1)
    with lose_shipments("w"):
        await a.signal()
        await a.decide(d.marker("undone"))
        assert await run_job(b, "reset", ResetParams={"ResetType": "LastDecisionCompleted"}) == 1
    await pair.clock.advance(30)
    assert (await b.story()).count("MarkerRecorded") == 1

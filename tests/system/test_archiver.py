"""Closed runs go to their domain's archive, and are deleted only then."""

import logging
import zlib

import msgspec
import pytest

import tenuto
from support import decisions as d
from support.archives import DISABLED, ENABLED, closed, configure, enable
from support.clock import settle
from support.metrics import scrape
from support.server import story
from tenuto.core import archival
from tenuto.core.builtin import SYSTEM
from tenuto.sdk import decider
from tenuto.store import protocol as p
from tenuto.system import uploads
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, Internal, NotFound, Unavailable

everywhere = pytest.mark.parametrize("archiving", ["cached", "starved", "nodes"], indirect=True)


async def stored(server):
    domain_id = server.engine.domains.named("default").id
    return {row.run_id for row in await server.rows(p.PutRun) if row.domain_id == domain_id}


async def read(server, run_id, id="w", **fields):
    return await server.on("GetWorkflowExecutionHistory", id, run_id, **fields)


async def listed(server):
    found = await server.call("ListArchivedWorkflowExecutions")
    return [info.workflow_execution.run_id for info in found.executions]


async def write(server, *rows):
    """Behind the engine's back."""
    await server._running.aclose()
    await server.raw.commit([p.Batch(0, (await p.acquire(server.raw, [0]))[0], list(rows))])
    await server.__aenter__()
    await settle()


@everywhere
async def test_a_run_is_archived_at_its_close_and_read_from_there_after_its_retention(archiving):
    server = archiving
    await enable(server, days=1)
    run_id = await closed(server, memo={"fields": {"a": d.data(b"1")}})
    history, described = await server.history(), await server.describe()
    assert await listed(server) == [run_id] and not (await read(server, run_id)).archived
    await server.clock.jump(86400)
    await server.clock.advance(1)
    assert await stored(server) == set()
    assert (await read(server, run_id)).archived and await server.history("w", run_id) == history
    last = await read(server, run_id, history_event_filter_type="EVENT_FILTER_TYPE_CLOSE_EVENT")
    assert list(last.history.events) == history[-1:]
    now = await server.describe("w", run_id.upper())
    assert now.execution_configuration == described.execution_configuration
    for field in ("type", "memo", "close_status", "close_time", "start_time", "history_length"):
        infos = (now.workflow_execution_info, described.workflow_execution_info)
        assert getattr(infos[0], field) == getattr(infos[1], field)
    for id, asked, fields in [("w", run_id, {"skip_archival": True}), ("other", run_id, {})]:
        with pytest.raises(NotFound):
            await read(server, asked, id, **fields)
    with pytest.raises(NotFound, match="give a run id"):
        await read(server, "")


@everywhere
async def test_many_runs_are_divided_among_the_workflows(archiving, monkeypatch):
    server = archiving
    await enable(server)
    for name, value in {"_PAGE": 4, "_LISTINGS": 3, "_INFO_BYTES": 1, "_AT_ONCE": 2}.items():
        monkeypatch.setattr(uploads, name, value)
    ids = [await server.start(f"w{n}") for n in range(40)]
    for n in range(40):
        await server.on("TerminateWorkflowExecution", f"w{n}")
    await server.clock.advance(6)
    assert (await stored(server), sorted(await listed(server))) == (set(), sorted(ids))
    query = "WorkflowType = 'archivalWorkflow'"
    found = await server.call("ListWorkflowExecutions", domain=SYSTEM, query=query)
    assert len(found.executions) == 4
    await server.clock.jump(3601)
    await server.clock.advance(1)
    assert not (await server.call("ListOpenWorkflowExecutions", domain=SYSTEM)).executions


async def test_steady_traffic_sends_few_signals_and_is_kept_up_with(archiving):
    server = archiving
    domain = await enable(server)
    for _ in range(150):
        await closed(server, workflow_id_reuse_policy="WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE")
        await server.clock.advance(1)
        assert len(await stored(server)) <= 30
    id = f"cadence-archival-{domain.id}-{p.shard_of(domain.id, 'w', 256) % 4}"
    events = (await read(server, "", id, domain=SYSTEM)).history.events
    assert story(events).count("Signaled") == 11


@pytest.mark.parametrize("fault", ["is_down", "is_garbling"])
async def test_a_run_outlives_its_retention_while_its_archive_fails(archiving, switch, fault):
    server = archiving
    await enable(server)
    setattr(switch, fault, True)
    run_id = await closed(server)
    history = await server.history()
    for _ in range(25):
        await server.clock.jump(8 * 3600)
    assert (await stored(server), await server.history()) == ({run_id}, history)
    setattr(switch, fault, False)
    await server.clock.advance(31)
    assert (await stored(server), await server.history("w", run_id)) == (set(), history)


@pytest.mark.alone
async def test_an_outage_shows_in_the_metrics(archiving, switch):
    server, names = archiving, ("tenuto_archive_backlog", "archiver_upload_success")
    await enable(server)
    switch.is_down = True
    await closed(server)
    await server.clock.advance(10)
    found = await scrape(server)
    assert [found(name, domain="default") for name in names] == [1, 0]
    assert (
        found("tenuto_archive_errors_total") and found("tenuto_archive_backlog_age_seconds") >= 10
    )
    switch.is_down = False
    await server.clock.advance(31)
    found = await scrape(server)
    assert [found(name, domain="default") for name in names] == [0, 1]


async def test_the_workflows_continue_as_new_during_an_outage(archiving, switch, monkeypatch):
    server = archiving
    monkeypatch.setattr(decider, "_LONG_EVENTS", 12)
    await enable(server)
    switch.is_down = True
    await closed(server)
    for _ in range(70):
        await server.clock.jump(30)
    query = "CloseStatus = 'CONTINUED_AS_NEW'"
    assert (await server.call("CountWorkflowExecutions", domain=SYSTEM, query=query)).count
    switch.is_down = False
    await server.clock.advance(31)
    assert await stored(server) == set()


async def test_a_restart_finds_what_was_queued_but_not_signalled(archiving):
    server = archiving
    await enable(server)
    await closed(server, "first")
    await closed(server, "second")
    assert len(await stored(server)) == 1
    await server.restart()
    await server.clock.advance(4)
    assert await stored(server) == set()


async def test_runs_that_closed_before_archival_was_enabled_are_archived_too(archiving):
    server = archiving
    early = await closed(server, "early")
    await configure(server, history_archival_status=ENABLED)
    between = await closed(server, "between")
    await configure(server, visibility_archival_status=ENABLED)
    await server.clock.jump(30 * 86400)
    await server.clock.advance(6)
    assert (await stored(server), set(await listed(server))) == (set(), {early, between})
    assert (await read(server, early, "early")).archived


async def test_disabling_archival_lets_waiting_runs_go_and_leaves_the_rest_readable(
    archiving, switch
):
    server = archiving
    await enable(server)
    kept = await closed(server, "kept")
    switch.is_down = True
    await closed(server, "waiting")
    await server.clock.advance(6)
    with pytest.raises(Unavailable, match="the disk is away"):
        await read(server, kept, "kept")
    off = {"history_archival_status": DISABLED, "visibility_archival_status": DISABLED}
    await configure(server, days=1, **off)
    await server.clock.advance(10)
    switch.is_down = False
    assert (await stored(server), await listed(server)) == (set(), [kept])
    assert (await read(server, kept, "kept")).archived


async def test_a_reader_crosses_from_the_store_to_the_archive_between_pages(archiving, tmp_path):
    server = archiving
    await enable(server, days=1)
    await server.start()
    await server.decide(*(d.marker(details=d.data(b"%d" % n * 300)) for n in range(2500)))
    await server.signal()
    await server.decide(d.complete())
    history, first = await server.history(), await read(server, "", page_size=7)
    await server.clock.jump(86400)
    events, page = list(first.history.events), first
    while page.next_page_token:
        page = await read(server, "", next_page_token=page.next_page_token, page_size=700)
        assert page.archived and 0 < len(page.history.events) <= 700
        events += page.history.events
    assert events == history
    next(tmp_path.glob("archive/*/history/*/*.1-*.gz")).write_bytes(b"rot")
    run_id = history[0].workflow_execution_started_event_attributes.original_execution_run_id
    with pytest.raises(Internal, match="is damaged"):
        await read(server, run_id)


async def test_a_reset_run_and_its_base_are_each_whole_in_the_archive(archiving):
    server = archiving
    await enable(server)
    base = await server.start()
    await server.decide()
    reset = await server.on("ResetWorkflowExecution", "w", base, decision_finish_event_id=4)
    await server.clock.advance(6)
    assert await stored(server) == {reset.run_id}
    await server.decide(d.complete())
    await server.clock.advance(6)
    assert await stored(server) == set()
    assert (await server.story("w", base)).endswith("DecisionCompleted WorkflowTerminated")
    story = await server.story("w", reset.run_id)
    assert story.startswith("WorkflowStarted") and story.endswith("WorkflowCompleted")


@tenuto.workflow
async def twice(text: str) -> str:
    return text * 2


@everywhere
async def test_offloaded_payloads_outlive_the_servers_blobs(archiving):
    server, text = archiving, "x" * 700_000
    await enable(server)
    payloads = tenuto.Payloads(threshold=100)
    client = tenuto.Client(server.node.channel, "default", server.env, payloads=payloads)
    async with tenuto.Worker(client, "default", [twice]):
        handle = await client.start(twice.options(memo={"note": "y" * 200}), text)
        await settle()
    await client.leases.close()
    for _ in range(2):
        await server.clock.jump(86400)
    await server.clock.advance(1)
    assert await server.rows(p.BlobChunk) == []
    assert await handle.result() == text * 2
    (info,) = (await server.call("ListArchivedWorkflowExecutions")).executions
    assert await client.codec.decode(info.memo.fields["note"].data) == b'"%s"' % (b"y" * 200)


async def test_a_damaged_run_is_kept_and_holds_up_no_other(archiving, switch, caplog):
    server = archiving
    await enable(server)
    switch.is_down = True
    damaged, *_ = [await closed(server, f"w{n}") for n in range(9)]
    chunks = [row for row in await server.rows(p.Chunk) if row.branch == damaged]
    await write(server, p.DeleteBranch(damaged))
    switch.is_down = False
    await server.clock.advance(10)
    assert await stored(server) == {damaged}
    assert [r.run_id for r in caplog.records if r.levelno >= logging.ERROR] == [damaged]
    await write(server, *chunks)
    await server.clock.jump(86400)
    await server.clock.advance(10)
    assert await stored(server) == set() and damaged in await listed(server)


async def test_runs_whose_state_is_unreadable_hold_up_no_other(archiving, switch, monkeypatch):
    server = archiving
    monkeypatch.setattr(uploads, "_PAGE", 1)
    await enable(server)
    switch.is_down = True
    reuse = {"workflow_id_reuse_policy": pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE}
    damaged = await closed(server)
    await server.clock.advance(1)
    await closed(server, **reuse)  # In the same shard, and so behind it.
    (row,) = [row for row in await server.rows(p.PutRun) if row.run_id == damaged]
    await write(server, row._replace(data=b"\xc1"))
    switch.is_down = False
    await server.clock.advance(10)
    left = await stored(server)
    await write(server, row)
    assert left == {damaged}


async def test_a_row_without_a_run_is_dropped(archiving):
    server = archiving
    domain = await enable(server)
    shard = p.shard_of(domain.id, "gone", server.raw.shards)
    row = p.Queued(archival.queue(domain.id), 1, server.env.new_id(), shard, domain.id, "gone", 0)
    await write(server, row)
    await server.clock.advance(1)
    assert await server.rows(p.Queued) == []


async def test_the_format_is_as_documented(archiving, tmp_path):
    server = archiving
    domain = await enable(server, days=1)
    run_id = await closed(server)
    file = tmp_path / f"archive/{domain.id}/history/{run_id[-2:]}/{run_id}.gz"
    head = msgspec.msgpack.decode(zlib.decompress(file.read_bytes(), 31))
    assert pb.WorkflowExecutionInfo.FromString(head["info"]).type.name == "Flow"
    assert head["ends"] == [6]
    assert list(pb.History.FromString(head["events"]).events) == await server.history()


@pytest.mark.parametrize(
    "uri",
    [
        *("ROOT/..", "ROOT/a/../../b", "ROOT/%2e%2e/b", "ROOT-beside", "ROOT//a", "ROOT/a\\b"),
        *("ROOT/a?key=secret", "ROOT/.hidden", f"ROOT/{'a' * 300}", "ROOT/DOMAIN/history"),
        *("PARENT", "s3://user:secret@bucket/a", "archive"),
    ],
)
async def test_a_uri_outside_the_servers_archives_is_refused(archiving, tmp_path, uri):
    server = archiving
    uri = uri.replace("ROOT", "PARENT/archive").replace("PARENT", tmp_path.as_uri())
    uri = uri.replace("DOMAIN", server.engine.domains.named("default").id)
    week = {"workflow_execution_retention_period": d.seconds(7 * 86400)}
    for refused in (
        server.call("RegisterDomain", name="new", visibility_archival_uri=uri, **week),
        configure(server, history_archival_status=ENABLED, history_archival_uri=uri),
    ):
        with pytest.raises(BadRequest, match="one of this server's") as error:
            await refused
        assert "secret" not in str(error.value)


async def test_a_uri_is_chosen_once(archiving, tmp_path):
    server, root = archiving, (tmp_path / "archive").as_uri()
    await configure(server, history_archival_uri=f"{root}/team.a/cold/")
    domain = await enable(server)
    assert domain.history_archival_uri == f"{root}/team.a/cold/"
    assert domain.visibility_archival_uri == root
    assert await configure(server, history_archival_uri="") == domain
    await closed(server)
    assert list(tmp_path.glob(f"archive/team.a/cold/{domain.id}/history/*/*.gz"))
    with pytest.raises(BadRequest, match="cannot change"):
        await configure(server, history_archival_uri=root)
    with pytest.raises(BadRequest, match="unless it archives history"):
        await configure(server, history_archival_status=DISABLED)
    with pytest.raises(BadRequest, match="server's own domain"):
        await configure(server, SYSTEM, history_archival_status=ENABLED)


@pytest.mark.alone
async def test_an_archive_that_has_moved_is_named_anew(archiving, tmp_path):
    server = archiving
    await enable(server)
    run_id = await closed(server)
    moved = (tmp_path / "archive").rename(tmp_path / "moved")
    server._settings = type(server._settings)(archives=(str(moved),))
    await server.restart()
    with pytest.raises(Unavailable, match="Add it with --archive"):
        await read(server, run_id)
    await configure(server, history_archival_uri=moved.as_uri())
    assert (await read(server, run_id)).archived


@pytest.mark.alone
async def test_a_workflow_id_leaves_memory_with_its_last_run(archiving):
    server = archiving
    domain = await enable(server)
    await closed(server)
    assert (domain.id, "w") not in server.engine.commits.cache.entries

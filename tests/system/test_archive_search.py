"""Listing an archive."""

import random

import pytest

from support import decisions as d
from support.archives import closed, enable
from support.clock import EPOCH
from tenuto.archive import records
from tenuto.core.domains import Archive
from tenuto.env import MINUTE
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import timestamp

QUERIES = [
    *("", "WorkflowID = 'a'", "WorkflowID = 'a' AND CloseStatus = 'FAILED'", "CloseStatus != 0"),
    *("WorkflowID = 'nobody'", "WorkflowID IN ('b', 'c*')", "WorkflowID LIKE 'C*'"),
    *("WorkflowID LIKE '_\\%'", "WorkflowID LIKE '%É'", "WorkflowType = 'Flow' OR IsCron = true"),
    *("CloseTime > '2030-01-01T01:00:00Z'", "CloseTime <= '2030-01-01T01:00:00Z'"),
    *("StartTime BETWEEN '2030-01-01T00:30:00Z' AND '2030-01-01T02:00:00Z'", "CloseTime < 0"),
    *("CustomIntField >= 3", "CustomIntField = missing", "CustomIntField NOT IN (1, 2)"),
    *("CustomStringField = 'Red FOX'", "CustomStringField LIKE 'fo'", "HistoryLength = 5"),
    *("TaskList = 'tasks' AND ExecutionStatus = 'COMPLETED' AND CronSchedule = missing",),
]


async def pages(server, query="", size=0):
    token = b""
    while True:
        page = await server.call(
            "ListArchivedWorkflowExecutions", query=query, page_size=size, next_page_token=token
        )
        yield page.executions
        if not (token := page.next_page_token):
            return


async def found(server, query="", size=0):
    return [info async for page in pages(server, query, size) for info in page]


@pytest.mark.sqlite
async def test_the_archive_answers_as_the_store_does(archiving):
    server = archiving
    await enable(server, days=1)
    for number, id in enumerate(["a", "b", "a", "c*", "cd", "x%", "xé", "XÉ"]):
        fields = {"CustomIntField": b"[%d, 2]" % number, "CustomStringField": b'"a red fox"'}
        given = {"indexed_fields": {k: d.data(v) for k, v in fields.items() if number % 3}}
        reuse = "WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE"
        await server.start(id, search_attributes=given, workflow_id_reuse_policy=reuse)
        await server.decide(d.fail() if number % 4 == 2 else d.complete())
        await server.clock.jump(1800)
    for query in QUERIES:
        stored = await server.call("ListWorkflowExecutions", query=query)
        assert await found(server, query, 3) == list(stored.executions), query


async def test_the_names_of_cadences_s3_archive_are_known(archiving):
    server = archiving
    await enable(server)
    await server.clock.jump(90)
    await closed(server)
    query = "WorkflowTypeName = 'Flow' AND CloseTime = '2030-01-01T00:30:00Z' AND SearchPrecision"
    assert [len(await found(server, f"{query} = '{p}'")) for p in ("Hour", "Minute")] == [1, 0]
    for text, cause in [
        (f"{query} = 'Week'", "one of Day"),
        ("ORDER BY WorkflowID", "Leave out ORDER BY"),
        ("Nope = 1", "Nope"),
    ]:
        with pytest.raises(BadRequest, match=cause):
            await found(server, text)
    with pytest.raises(BadRequest, match="page token"):
        await server.call("ListArchivedWorkflowExecutions", next_page_token=b"x")


async def fill(server, pick, segments, memo=b""):
    """With segments that overlap and repeat runs, as retries leave them. Newest first."""
    await enable(server)
    shelf = server.engine.archives.shelf(server.engine.domains.named("default"), Archive.VISIBILITY)
    infos = [
        pb.WorkflowExecutionInfo(
            workflow_execution={"workflow_id": f"w{n % 7}", "run_id": f"{n:04}"},
            close_time=timestamp(EPOCH + n // 3 * 5 * MINUTE),
            memo={"fields": {"note": d.data(memo)}},
        )
        for n in range(3 * segments)
    ]
    for first in range(0, len(infos), 3):
        others = pick.sample(infos[max(first - 20, 0) : first + 20], 2)
        await records.write_by_time(shelf, [*infos[first : first + 3], *others])
    for info in infos:
        await records.write_by_id(shelf, info)
    return infos[::-1]


@pytest.mark.parametrize("budget", [1, limits.ARCHIVE_SEGMENTS])
async def test_pages_give_each_run_once_and_in_order(archiving, monkeypatch, budget):
    server = archiving
    monkeypatch.setattr(limits, "ARCHIVE_SEGMENTS", budget)
    infos = await fill(server, random.Random(1), 40)
    for size in (1, 7, 1000):
        assert await found(server, "", size) == infos
    for id in (f"w{n}" for n in range(7)):
        ours = [info for info in infos if info.workflow_execution.workflow_id == id]
        assert await found(server, f"WorkflowID = '{id}'", 5) == ours
    sizes = [len(page) async for page in pages(server, "RunID = '0000'")]
    assert sum(sizes) == 1 and (len(sizes) > 1) == (budget == 1)


async def test_a_search_reads_only_what_its_id_or_its_times_allow(archiving, switch):
    server = archiving
    await fill(server, random.Random(2), 60)
    for query, count, most in [
        ("WorkflowID = 'w1'", 26, 26),
        ("CloseTime = '2030-01-01T02:30:00Z'", 3, 14),
    ]:
        switch.reads.clear()
        assert len(await found(server, query)) == count and len(switch.reads) <= most


async def test_large_memos_make_short_pages(archiving):
    server = archiving
    infos = await fill(server, random.Random(3), 3, bytes(400_000))
    assert [len(page) async for page in pages(server)] == [3, 3, 3]
    assert await found(server) == infos

"""The server's blobs stay for as long as anything refers to them, and no longer."""

import hashlib

import pytest

from support import decisions as d
from tenuto.engine import blob_uses
from tenuto.sdk.client import Client
from tenuto.store.protocol import Blob, BlobChunk, BlobKey, BlobUse, Chunk, PutPart
from tenuto.wire import references
from tenuto.wire.errors import BadRequest, Unavailable

YEAR = 365 * 86400
RETENTION = 30


async def offload(server, content=b"large"):
    client = Client(server.node.channel, "default", server.env)
    return await client.codec._claims.check(content)


async def kept(server):
    return {row.data for row in await server.rows(BlobChunk)}


async def days(server, count):
    """The last step brings a sweep after all that was due."""
    for seconds in (count * 86400, 86400):
        await server.clock.jump(seconds)
        await server.clock.advance(2)


def test_only_references_to_the_server_are_found():
    one, two = "1" * 64, "2" * 64
    lines = [f"{one} 5 server", f"{two} 5 store", f"{one} 5 server", f"{two[1:]} 5 server"]
    data = b"".join(b"\x12\x55" + references.BLOB + f" {line}\n".encode() for line in lines)
    assert references.digests(data) == [one]


async def test_a_blob_that_nothing_names_goes_after_a_day_unless_it_is_put_again(server):
    await offload(server, b"once")
    await offload(server, b"twice")
    await server.clock.jump(80_000)
    await offload(server, b"twice")
    assert await kept(server) == {b"once", b"twice"}
    await server.clock.jump(80_000)
    assert await kept(server) == {b"twice"}


async def test_a_blob_goes_with_the_last_run_that_names_it(server):
    reference = await offload(server)
    for id in "ab":
        await server.start(id, input=d.data(reference), timeout=YEAR)
    await server.on("TerminateWorkflowExecution", "a")
    await days(server, RETENTION)
    assert (await kept(server), len(await server.rows(BlobUse))) == ({b"large"}, 1)
    await server.on("TerminateWorkflowExecution", "b")
    await days(server, RETENTION - 2)
    assert await kept(server) == {b"large"}
    await days(server, 1)
    assert [await server.rows(kind) for kind in (Blob, BlobChunk, BlobUse)] == [[], [], []]


async def in_a_memo(server, payload):
    await server.start(memo={"fields": {"note": payload}}, timeout=YEAR)


async def in_a_buffered_signal(server, payload):
    await server.start(timeout=YEAR, decision_timeout=200)
    await server.decision()
    await server.signal(value=payload.data)
    assert any(payload.data in row.data for row in await server.rows(PutPart))
    assert not any(payload.data in row.data for row in await server.rows(Chunk))
    assert len(await server.rows(BlobUse)) == 1


async def in_a_heartbeat(server, payload):
    await server.start(timeout=YEAR)
    await server.decide(d.activity(whole=YEAR))
    task = await server.activity()
    await server.call("RecordActivityTaskHeartbeat", task_token=task.task_token, details=payload)
    return task


async def in_a_schedule(server, payload):
    start = {"workflow_type": {"name": "Flow"}, "task_list": {"name": "tasks"}, "input": payload}
    await server.call(
        "CreateSchedule",
        schedule_id="s",
        spec={"cron_expression": "0 0 1 12 *"},
        action={"start_workflow": start},
    )


async def in_a_child(server, payload):
    await server.start(timeout=YEAR, tasks="parents")
    child = d.child("c", input=payload, parent_close_policy="PARENT_CLOSE_POLICY_ABANDON")
    await server.decide(child, tasks="parents")
    await server.on("TerminateWorkflowExecution")


async def in_a_continued_run(server, payload):
    await server.start(timeout=YEAR)
    await server.decide(d.continue_as_new(input=payload))


async def in_a_reset_run(server, payload):
    run_id = await server.start(input=payload, timeout=YEAR)
    await server.decide()
    await server.on("ResetWorkflowExecution", "w", run_id, decision_finish_event_id=4, reason="r")


@pytest.mark.parametrize(
    "name_it",
    [
        *(in_a_memo, in_a_buffered_signal, in_a_heartbeat, in_a_schedule),
        *(in_a_child, in_a_continued_run, in_a_reset_run),
    ],
)
async def test_a_blob_stays_while_it_is(server, name_it):
    await name_it(server, d.data(await offload(server)))
    await offload(server, b"unused")
    await days(server, RETENTION)
    await days(server, 1)
    assert await kept(server) == {b"large"}


async def test_a_heartbeat_lets_go_of_the_one_before_though_its_run_goes_on(server):
    task = await in_a_heartbeat(server, d.data(await offload(server, b"first")))
    later = d.data(await offload(server, b"second"))
    await server.call("RecordActivityTaskHeartbeat", task_token=task.task_token, details=later)
    await days(server, 1)
    assert await kept(server) == {b"second"}


async def test_a_late_reference_renews_its_blob(server):
    reference = await offload(server)
    await server.clock.jump(80_000)
    await server.start(input=d.data(reference))
    assert [blob.put_at for blob in await server.rows(Blob)] == [server.clock.now()]


async def test_a_request_that_names_a_swept_blob_is_refused_until_that_is_put_again(server):
    reference = await offload(server)
    await days(server, 1)
    with pytest.raises(Unavailable):
        await server.start(input=d.data(reference))
    with pytest.raises(BadRequest, match=hashlib.sha256(b"large").hexdigest()):
        await server.start(input=d.data(reference))
    assert await server.rows(Chunk) == []
    await server.start("another")
    assert await offload(server) == reference
    await server.start(input=d.data(reference))


async def test_a_lost_blob_is_reported_and_does_not_block_what_copies_its_reference(server):
    reference, digest = await offload(server), hashlib.sha256(b"large").hexdigest()
    await server.start(input=d.data(reference), cron_schedule="0 0 * * *", timeout=3 * 3600)
    (blob,) = await server.rows(Blob)
    rows = [row.data for row in await server.rows(Chunk)]
    assert await blob_uses.absent(server.raw, blob.domain_id, rows) == []
    await server.raw.delete_blob(BlobKey(blob.domain_id, digest), server.clock.now() + 1)
    assert await blob_uses.absent(server.raw, blob.domain_id, rows) == [digest]
    await server.clock.jump(2 * 86400)
    await server.clock.advance(10)
    assert (await server.last("WorkflowExecutionStarted")).continued_execution_run_id
    await offload(server)  # The same bytes make the store whole again.

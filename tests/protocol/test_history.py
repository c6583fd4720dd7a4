import pytest

from support import decisions as d
from support.clock import settle
from support.server import story
from tenuto.core import tokens
from tenuto.env import MILLISECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, DeadlineExceeded, NotFound

GET = "GetWorkflowExecutionHistory"
CLOSE = {"history_event_filter_type": pb.EVENT_FILTER_TYPE_CLOSE_EVENT}


def waiting(server, **fields):
    execution = {"workflow_id": "w"}
    return server.begin(GET, workflow_execution=execution, wait_for_new_event=True, **fields)


@pytest.mark.parametrize("size", [1, 7, 64, 102, 204])
async def test_pages_cover_a_fixed_range_and_none_is_empty(server, size):
    await server.start()
    await server.decide(*[d.marker()] * 200)
    ids, token = [], b""
    while token or not ids:
        page = await server.on(GET, page_size=size, next_page_token=token)
        assert 0 < len(page.history.events) <= size
        ids += [event.event_id for event in page.history.events]
        token = page.next_page_token
        await server.signal()
    assert ids == list(range(1, 205))


async def test_pages_are_bounded_in_bytes(server):
    await server.start()
    await server.decide(*[d.marker(details=d.data(bytes(limits.PAYLOAD_BYTES)))] * 4)
    token = b""
    for _ in range(4):
        page = await server.on(GET, page_size=10_000, next_page_token=token)
        assert page.ByteSize() < 4 << 20
        token = page.next_page_token
    assert len(await server.history()) == 8


async def test_a_polls_token_leads_to_the_rest_with_the_transient_pair_last(server):
    await server.start()
    await server.decide(*[d.marker()] * 1993, force_create_new_decision_task=True)
    await server.decide(d.timer(0))
    task = await server.decision()
    assert len(task.history.events) == 1000
    page = await server.on(GET, next_page_token=task.next_page_token)
    assert story(page.history.events, 1999) == "DecisionFailed DecisionScheduled DecisionStarted"
    assert (page.history.events[-1].event_id, page.next_page_token) == (task.started_event_id, b"")


async def test_following_a_run(server):
    await server.start()
    page = await waiting(server)
    assert len(page.history.events) == 2
    quiet = waiting(server, next_page_token=page.next_page_token)
    await server.clock.advance(20)
    page = quiet.result()
    assert page.HasField("history") and not page.history.events
    news = waiting(server, next_page_token=page.next_page_token)
    await settle()
    await server.on("TerminateWorkflowExecution")
    page = await news
    assert (story(page.history.events), page.next_page_token) == ("WorkflowTerminated", b"")


async def test_waiting_for_the_close_event_stays_with_one_run(server):
    await server.start()
    page = await server.on(GET, **CLOSE)
    assert page.HasField("history") and not (page.history.events or page.next_page_token)
    expired = waiting(server, **CLOSE)
    await server.clock.advance(20)
    token = expired.result().next_page_token
    assert token and not expired.result().history.events
    parked = waiting(server, **CLOSE)
    await settle()
    await server.decide(d.continue_as_new())
    for page in (await parked, await waiting(server, next_page_token=token, **CLOSE)):
        assert (story(page.history.events), page.next_page_token) == ("WorkflowContinuedAsNew", b"")


async def test_bad_requests_for_history(server):
    run_id = await server.start()
    other = await server.start("other")
    forged = [
        b"\xc1",
        tokens.PAGE.encode(tokens.PageToken(other, 1, 2)),
        tokens.PAGE.encode(tokens.PageToken(run_id, 1, 99)),
        tokens.PAGE.encode(tokens.PageToken(run_id, 0, 2)),
        tokens.PAGE.encode(tokens.PageToken(run_id, 1, 2, b"\xff")),
    ]
    for token in forged:
        with pytest.raises(BadRequest, match="page token"):
            await server.on(GET, "w", run_id, next_page_token=token)
    with pytest.raises(BadRequest, match="UUID"):
        await server.on(GET, "w", "latest")
    with pytest.raises(NotFound):
        await server.on(GET, "w", other)
    with pytest.raises(DeadlineExceeded):
        await waiting(server, timeout=49 * MILLISECOND, **CLOSE)


async def test_describe(server):
    run_id = await server.start(memo={"fields": {"k": d.data(b"v")}})
    await server.decide(d.activity(), force_create_new_decision_task=True)
    described = await server.describe()
    info = described.workflow_execution_info
    assert (info.workflow_execution.run_id, info.type.name, info.task_list) == (
        run_id,
        "Flow",
        "tasks",
    )
    assert (info.history_length, info.memo.fields["k"].data) == (6, b"v")
    assert not info.HasField("close_time")
    assert described.pending_decision.state == pb.PENDING_DECISION_STATE_SCHEDULED
    assert described.pending_activities[0].state == pb.PENDING_ACTIVITY_STATE_SCHEDULED
    await server.decide(d.fail())
    info = (await server.describe()).workflow_execution_info
    assert info.HasField("close_time")
    assert info.close_status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_FAILED
    assert info.execution_status == pb.WORKFLOW_EXECUTION_STATUS_FAILED

import asyncio

import pytest

from support import decisions as d
from support.clock import settle
from support.server import story
from tenuto.env import SECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, DeadlineExceeded, NotFound, QueryFailed
from tenuto.wire.service import Caller

STICKY = {"worker_task_list": {"name": "mine"}, "schedule_to_start_timeout": d.seconds(5)}
MINE = {"name": "mine", "kind": pb.TASK_LIST_KIND_STICKY}
STRONG = {"query_consistency_level": pb.QUERY_CONSISTENCY_LEVEL_STRONG}


def answer(data):
    return pb.WorkflowQueryResult(result_type=pb.QUERY_RESULT_TYPE_ANSWERED, answer=d.data(data))


async def ask(server, name="q", **fields):
    query = {"query_type": name, "query_args": d.data(b"args")}
    asking = server.begin(
        "QueryWorkflow", workflow_execution={"workflow_id": "w"}, query=query, **fields
    )
    await settle()
    return asking


async def reply(server, task, result):
    await server.call("RespondQueryTaskCompleted", task_token=task.task_token, result=result)


async def idle_run(server, **fields):
    await server.start()
    await server.decide(d.marker(), **fields)


async def test_a_direct_query_carries_the_history_and_writes_nothing(server):
    await idle_run(server)
    before = await server.history()
    asking = await ask(server, **STRONG)
    task = await server.decision()
    assert (task.query.query_type, task.query.query_args.data) == ("q", b"args")
    assert (task.started_event_id, task.previous_started_event_id.value) == (0, 3)
    assert list(task.history.events) == before == await server.history()
    await reply(server, task, answer(b"42"))
    assert (await asking).query_result.data == b"42"
    with pytest.raises(NotFound):
        await reply(server, task, answer(b"late"))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (
            pb.WorkflowQueryResult(error_message="KnownQueryTypes=[a b]"),
            r"^KnownQueryTypes=\[a b\]$",
        ),
        (answer(bytes(limits.PAYLOAD_BYTES + 1)), "above the limit"),
    ],
    ids=["failed", "oversized"],
)
async def test_a_failure_reaches_the_caller_as_it_was_worded(server, result, message):
    await idle_run(server)
    asking = await ask(server)
    await reply(server, await server.decision(), result)
    with pytest.raises(QueryFailed, match=message):
        await asking


async def test_without_a_worker_the_deadline_error_says_so(server):
    await idle_run(server)
    asking = await ask(server, timeout=25 * SECOND)
    await server.clock.advance(24.95)
    with pytest.raises(DeadlineExceeded, match="No worker"):
        asking.result()
    assert await server.decision() is None
    with pytest.raises(BadRequest):
        await (await ask(server, name=""))


@pytest.mark.parametrize("worker", ["answers", "hangs", "leaves"])
async def test_the_sticky_list_is_tried_first(server, worker):
    poll, spare = (server.begin("PollForDecisionTask", task_list=MINE) for _ in range(2))
    await idle_run(server, sticky_attributes=STICKY)
    asking = await ask(server)
    task = await poll
    assert task.HasField("history") and not task.history.events
    assert await server.decision() is None
    if worker != "answers":
        spare.cancel() if worker == "leaves" else await server.clock.advance(5)
        await settle()
        task = await server.decision()
        assert task.history.events[0].event_id == 1
    await reply(server, task, answer(b"1"))
    assert (await asking).query_result.data == b"1"
    spare.cancel()


async def test_strong_queries_ride_on_the_next_decision_to_start(server):
    await idle_run(server, force_create_new_decision_task=True)
    earlier = await server.decision()
    await server.signal()
    asking = [await ask(server, name=str(n), **STRONG) for n in range(50)]
    reply = await server.answer(earlier, return_new_decision_task=True)
    task = reply.decision_task
    assert "WorkflowSignaled" in story(task.history.events) and not task.HasField("query")
    results = {key: answer(query.query_type.encode()) for key, query in task.queries.items()}
    await server.answer(task, query_results=results)
    assert [int(each.query_result.data) for each in await asyncio.gather(*asking)] == list(
        range(50)
    )


@pytest.mark.parametrize("how", ["heartbeat", "rejected"])
async def test_answers_count_only_with_a_real_completion(server, how):
    await idle_run(server, force_create_new_decision_task=True)
    asking = await ask(server, **STRONG)
    task = await server.decision()
    batch = [d.timer(0)] * (how == "rejected")
    results = dict.fromkeys(task.queries, answer(b"early"))
    await server.answer(task, *batch, query_results=results, force_create_new_decision_task=True)
    task = await server.decision()
    await server.answer(task, query_results=dict.fromkeys(task.queries, answer(b"good")))
    assert (await asking).query_result.data == b"good"


@pytest.mark.parametrize("when", ["before", "during", "before, and another follows"])
async def test_an_unanswered_strong_query_takes_the_direct_path(server, when):
    await idle_run(server, force_create_new_decision_task=True)
    task = await server.decision() if when == "during" else None
    asking = await ask(server, **STRONG)
    task = task or await server.decision()
    assert len(task.queries) == (when != "during")
    await server.answer(task, d.marker(), force_create_new_decision_task="follows" in when)
    await reply(server, await server.decision(), answer(b"1"))
    assert (await asking).query_result.data == b"1"


async def test_java_gets_a_strong_query_after_the_decision_and_not_on_it(server):
    await idle_run(server, force_create_new_decision_task=True)
    asking = await ask(server, **STRONG)
    task = await server.decision(caller=Caller(answers_on_decisions=False))
    assert not task.queries and await server.decision() is None
    await server.answer(task)
    await reply(server, await server.decision(), answer(b"1"))
    assert (await asking).query_result.data == b"1"


async def test_a_strong_query_of_a_blocked_run_fails_promptly(server):
    await idle_run(server, force_create_new_decision_task=True)
    asking = await ask(server, **STRONG)
    for _ in range(3):
        await server.decide(d.timer(0))
        await server.clock.advance(0.5)
    with pytest.raises(QueryFailed, match="keep failing"):
        asking.result()


async def test_a_query_waits_for_the_first_decision_but_not_for_a_backoff(server):
    await server.start(cron_schedule="@hourly", timeout=10**5)
    with pytest.raises(QueryFailed, match=r"at least one decision task.*yet to begin"):
        (await ask(server)).result()
    await server.clock.jump(3600)
    asking = await ask(server, timeout=5 * SECOND)
    await server.clock.advance(4)
    with pytest.raises(QueryFailed, match="no worker yet"):
        asking.result()
    asking = await ask(server)
    await server.decide()
    await reply(server, await server.decision(), answer(b"1"))
    assert (await asking).query_result.data == b"1"


@pytest.mark.parametrize(
    ("ending", "condition", "rejected"),
    [
        (d.complete(), "NOT_OPEN", "COMPLETED"),
        (d.complete(), "NOT_COMPLETED_CLEANLY", None),
        (d.fail(), "NOT_COMPLETED_CLEANLY", "FAILED"),
        (d.fail(), "INVALID", None),
        (d.marker(), "NOT_OPEN", None),
    ],
)
async def test_reject_conditions(server, ending, condition, rejected):
    await server.start()
    await server.decide(ending)
    asking = await ask(server, query_reject_condition=f"QUERY_REJECT_CONDITION_{condition}")
    if rejected:
        status = pb.WorkflowExecutionCloseStatus.Name((await asking).query_rejected.close_status)
        assert status.endswith(rejected)
    else:
        await reply(server, await server.decision(), answer(b""))
        assert (await asking).HasField("query_result")

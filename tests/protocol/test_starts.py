import uuid

import pytest

from support import decisions as d
from tenuto.env import SECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, NotFound, WorkflowExists
from tenuto.wire.values import instant, span, timestamp

FAILED_ONLY = pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY
ALLOW = pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
REJECT = pb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
REPLACE = pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING


async def test_started_event_repeats_the_request(server):
    header = {"fields": {"trace": d.data(b"1")}}
    run_id = await server.start(input=d.data(b""), header=header, identity="me", timeout=1.5)
    assert await server.story() == "WorkflowStarted DecisionScheduled"
    started = await server.last("WorkflowExecutionStarted")
    assert started.HasField("input") and not started.HasField("memo")
    assert started.header.fields["trace"].data == b"1"
    assert started.original_execution_run_id == started.first_execution_run_id == run_id
    assert span(started.task_start_to_close_timeout) == 1.5 * SECOND
    assert {event.version for event in await server.history()} == {-24}


async def test_decision_timeout_is_lowered_to_four_minutes(server):
    await server.start(decision_timeout=1000)
    described = await server.describe()
    assert described.execution_configuration.task_start_to_close_timeout.seconds == 240


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"domain": ""}, "domain is not set"),
        ({"id": ""}, "workflow id is not set"),
        ({"id": "é" * 501}, "1000 bytes"),
        ({"active_cluster_selection_policy": {"cluster_attribute": {"name": "x" * 1001}}}, "1000"),
        ({"workflow_type": None}, "workflow type"),
        ({"tasks": "/__cadence_sys/x"}, "must not start"),
        ({"timeout": 0}, "execution timeout"),
        ({"decision_timeout": None}, "decision task timeout"),
        ({"request_id": "once"}, "not a UUID"),
        ({"delay_start": d.seconds(-1)}, "negative"),
        ({"cron_schedule": "0 0 30 2 *"}, "cron"),
        ({"cron_schedule": "* * * * *", "jitter_start": d.seconds(61)}, "jitter"),
        ({"retry_policy": d.policy(attempts=0)}, "maximum attempts or an expiration"),
        ({"retry_policy": d.policy(factor=float("nan"))}, "coefficient"),
        ({"retry_policy": d.policy(initial=5, maximum=1)}, "maximum interval"),
        ({"input": d.data(bytes(limits.PAYLOAD_BYTES + 1))}, "above the limit"),
        ({"cron_overlap_policy": 9}, "not a known"),
        ({"search_attributes": {"indexed_fields": {"RunID": d.data(b'"x"')}}}, "RunID"),
        ({"search_attributes": {"indexed_fields": {"CustomIntField": d.data(b'"x"')}}}, "int"),
    ],
)
async def test_bad_start_is_refused_and_leaves_nothing(server, fields, cause):
    with pytest.raises(BadRequest, match=cause):
        await server.start(**fields)
    with pytest.raises(NotFound):
        await server.describe()


async def test_a_request_starts_one_run_even_after_later_runs_and_a_restart(server):
    request = {"request_id": str(uuid.uuid4()), "workflow_id_reuse_policy": REPLACE}
    first = await server.start(**request)
    assert await server.start(**request) == first
    for _ in range(20):
        latest = await server.start(workflow_id_reuse_policy=REPLACE)
    await server.restart()
    assert await server.start(**request) == first
    assert (await server.describe()).workflow_execution_info.workflow_execution.run_id == latest


@pytest.mark.parametrize(
    ("reuse", "allowed_after"),
    [
        (0, {"failed"}),
        (FAILED_ONLY, {"failed"}),
        (ALLOW, {"completed", "failed"}),
        (REJECT, set()),
        (REPLACE, {"open", "completed", "failed"}),
    ],
)
async def test_id_reuse(server, reuse, allowed_after):
    for state, ending in [("completed", d.complete()), ("failed", d.fail()), ("open", d.marker())]:
        request_id = str(uuid.uuid4())
        first = await server.start(state, tasks=state, request_id=request_id)
        await server.decide(ending, tasks=state)
        if state in allowed_after:
            assert await server.start(state, workflow_id_reuse_policy=reuse) != first
            continue
        with pytest.raises(WorkflowExists) as caught:
            await server.start(state, workflow_id_reuse_policy=reuse)
        detail = caught.value.detail
        assert (detail.run_id, detail.start_request_id) == (first, request_id)


async def test_terminate_if_running_names_its_successor(server):
    old = await server.start()
    new = await server.start(workflow_id_reuse_policy=REPLACE)
    event = await server.last("WorkflowExecutionTerminated", "w", old)
    assert (event.reason, event.identity) == ("TerminateIfRunning Policy", "history-service")
    assert event.details.data == f"New runID: {new}".encode()
    assert (await server.decision()).workflow_execution.run_id == new


async def test_signal_with_start_starts_then_signals_and_repeats_neither(server):
    async def send(request_id):
        spec = server.spec(request_id=request_id)
        call = server.call("SignalWithStartWorkflowExecution", start_request=spec, signal_name="s")
        return (await call).run_id

    run_id = await send("one")
    assert await server.story() == "WorkflowStarted WorkflowSignaled DecisionScheduled"
    assert {await send("one"), await send("two"), await send("two")} == {run_id}
    assert await server.story(after=3) == "WorkflowSignaled"
    await server.decide(d.fail())
    assert await send("two") == run_id
    assert await send("three") != run_id


async def test_delay_defers_the_first_decision_and_signals_do_not_end_it(server):
    await server.start(delay_start=d.seconds(30.25), timeout=10)
    await server.signal()
    await server.clock.advance(30.2)
    assert await server.story() == "WorkflowStarted WorkflowSignaled"
    await server.clock.advance(0.05)
    assert await server.story(after=2) == "DecisionScheduled"
    await server.clock.advance(10)
    assert await server.story(after=3) == "WorkflowTimedOut"


async def test_cancel_ends_a_delay(server):
    await server.start(delay_start=d.seconds(30))
    await server.on("RequestCancelWorkflowExecution")
    assert await server.story(after=1) == "WorkflowCancelRequested DecisionScheduled"


async def test_first_run_at_overrides_delay_and_jitter_stays_in_range(server):
    at = server.clock.now() + 90 * SECOND
    await server.start(first_run_at=timestamp(at), delay_start=d.seconds(5))
    assert instant((await server.describe()).workflow_execution_info.execution_time) == at
    backoffs = set()
    for id in "abcdefgh":
        await server.start(id, delay_start=d.seconds(5), jitter_start=d.seconds(10))
        started = await server.last("WorkflowExecutionStarted", id)
        backoffs.add(span(started.first_decision_task_backoff) / SECOND)
    assert len(backoffs) > 1 and min(backoffs) >= 5 and max(backoffs) <= 15


async def test_restart_begins_an_unlinked_run_from_the_same_start(server):
    old = await server.start(input=d.data(b"in"), delay_start=d.seconds(30))
    new = (await server.on("RestartWorkflowExecution")).run_id
    assert await server.story("w", old) == "WorkflowStarted WorkflowTerminated"
    assert await server.story() == "WorkflowStarted DecisionScheduled"
    started = await server.last("WorkflowExecutionStarted")
    assert (started.input.data, started.first_execution_run_id) == (b"in", new)

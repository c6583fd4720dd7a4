import asyncio

import pytest

from support import decisions as d
from tenuto.env import SECOND
from tenuto.wire import pb
from tenuto.wire.errors import AlreadyCompleted, CancelAlreadyRequested, LimitExceeded, NotFound
from tenuto.wire.service import Caller
from tenuto.wire.values import instant, span


async def test_terminate_fails_the_decision_in_flight_and_flushes(server):
    await server.start()
    await server.decide(d.activity(), force_create_new_decision_task=True)
    await server.decision()
    await server.signal()
    await server.on("TerminateWorkflowExecution", reason="enough")
    assert await server.story(after=7) == "DecisionFailed WorkflowSignaled WorkflowTerminated"
    cause = (await server.last("DecisionTaskFailed")).cause
    assert cause == pb.DECISION_TASK_FAILED_CAUSE_FORCE_CLOSE_DECISION
    assert await server.activity() is None


async def test_the_closed_run_error_depends_on_the_caller(server):
    await server.start()
    await server.decide(d.complete())
    with pytest.raises(NotFound, match=r"^Workflow execution already completed\.$") as caught:
        await server.signal()
    assert type(caught.value) is NotFound
    with pytest.raises(AlreadyCompleted):
        await server.signal(caller=Caller(knows_completed=True))


async def test_a_signal_request_counts_once_across_runs_and_after_the_close(server):
    await server.start()
    await asyncio.gather(*(server.signal(request_id=str(n % 30)) for n in range(90)))
    assert (await server.story()).count("Signaled") == 30
    await server.decide(d.continue_as_new())
    await server.restart()
    await asyncio.gather(*(server.signal(request_id=str(n)) for n in range(31)))
    assert (await server.story()).count("Signaled") == 1
    await server.decide(d.complete())
    await server.signal(request_id="0")


async def test_signals_are_limited(server):
    server.tune({"history.maximumSignalsPerExecution": 1})
    await server.start()
    await server.signal()
    with pytest.raises(LimitExceeded, match="continue as new"):
        await server.signal()


async def test_cancel_is_idempotent_and_follows_its_own_chain_only(server):
    first = await server.start()
    await server.decide(d.continue_as_new())
    with pytest.raises(NotFound):
        await server.on("TerminateWorkflowExecution", first_execution_run_id=server.env.new_id())
    chain = {"first_execution_run_id": first, "request_id": "once"}
    await server.on("RequestCancelWorkflowExecution", "w", first, **chain)
    await server.on("RequestCancelWorkflowExecution", "w", first, **chain)
    with pytest.raises(CancelAlreadyRequested):
        await server.on("RequestCancelWorkflowExecution", request_id="twice")
    await server.decide(d.cancel())
    assert (await server.story()).endswith("DecisionCompleted WorkflowCanceled")


@pytest.mark.parametrize(
    ("ending", "event"),
    [(d.complete(), "Completed"), (d.fail(), "Canceled"), (d.continue_as_new(), "Canceled")],
)
async def test_a_cancel_request_ends_the_chain(server, ending, event):
    await server.start(cron_schedule="@hourly", retry_policy=d.policy())
    await server.on("RequestCancelWorkflowExecution")
    await server.decide(ending)
    assert (await server.story()).endswith(f"Workflow{event}")


async def test_continue_as_new_inherits_only_type_list_and_timeouts(server):
    memo = {"fields": {"k": d.data(b"v")}}
    first = await server.start(memo=memo, input=d.data(b"1"), retry_policy=d.policy())
    await server.decide(d.timer(1), d.continue_as_new(input=d.data(b"2")), binary_checksum="v1")
    continued = await server.last("WorkflowExecutionContinuedAsNew", "w", first)
    assert continued.initiator == pb.CONTINUE_AS_NEW_INITIATOR_DECIDER
    await server.clock.advance(2)
    assert await server.story("w", continued.new_execution_run_id) == (
        "WorkflowStarted DecisionScheduled"
    )
    started = await server.last("WorkflowExecutionStarted")
    assert (started.workflow_type.name, started.input.data) == ("Flow", b"2")
    assert started.execution_start_to_close_timeout.seconds == 3600
    assert started.continued_execution_run_id == started.first_execution_run_id == first
    assert not (started.initiator or started.HasField("memo") or started.HasField("retry_policy"))
    assert started.prev_auto_reset_points.points[0].HasField("expiring_time")


async def test_a_failed_run_is_retried_until_its_attempts_are_spent(server):
    await server.start(retry_policy=d.policy(initial=2, expiration=500), input=d.data(b"in"))
    expiry = (await server.last("WorkflowExecutionStarted")).expiration_time
    for attempt, wait in [(1, 2), (2, 4)]:
        await server.decide(d.upsert(CustomIntField=b"1"), d.fail(f"try {attempt}"))
        started = await server.last("WorkflowExecutionStarted")
        assert (started.attempt, started.continued_failure.reason) == (attempt, f"try {attempt}")
        assert started.initiator == pb.CONTINUE_AS_NEW_INITIATOR_RETRY_POLICY
        assert (started.input.data, started.expiration_time) == (b"in", expiry)
        assert not started.HasField("search_attributes")
        assert span(started.first_decision_task_backoff) == wait * SECOND
        await server.clock.advance(wait)
    await server.decide(d.fail())
    assert (await server.story()).endswith("WorkflowFailed")


async def test_a_retried_run_times_out_at_the_policys_expiration(server):
    await server.start(timeout=10, retry_policy=d.policy(attempts=0, expiration=15))
    await server.clock.advance(14.9)
    reason = (await server.last("WorkflowExecutionStarted")).continued_failure.reason
    assert reason == "cadenceInternal:Timeout START_TO_CLOSE"
    await server.clock.advance(0.1)
    assert (await server.story()).endswith("WorkflowTimedOut")


async def due(server):
    return instant((await server.describe()).workflow_execution_info.execution_time) / SECOND


async def test_cron_keeps_its_period_and_carries_the_last_result(server):
    await server.start(cron_schedule="@every 1m", timeout=30)
    await server.clock.advance(0.3)
    starts = [await due(server)]
    for ending in (d.complete(b"first"), d.fail(), None):
        await server.clock.advance(starts[-1] - server.clock.now() / SECOND + 24.3)
        await (server.decide(ending) if ending else server.clock.advance(6))
        starts.append(await due(server))
        started = await server.last("WorkflowExecutionStarted")
        assert started.last_completion_result.data == b"first"
        assert started.initiator == pb.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
    assert [at - starts[0] for at in starts] == [0, 60, 120, 180]
    await server.on("TerminateWorkflowExecution")
    assert await server.story() == "WorkflowStarted WorkflowTerminated"


@pytest.mark.parametrize(
    ("overlap", "wait"),
    [(pb.CRON_OVERLAP_POLICY_SKIPPED, 50), (pb.CRON_OVERLAP_POLICY_BUFFER_ONE, 0)],
)
async def test_cron_overlap(server, overlap, wait):
    await server.start(cron_schedule="* * * * *", cron_overlap_policy=overlap)
    await server.clock.advance(60 + 130)
    await server.decide(d.complete())
    assert await due(server) - server.clock.now() / SECOND == wait


async def test_retention_deletes_every_row_of_a_closed_run(server):
    await server.start(search_attributes={"indexed_fields": {"CustomIntField": d.data(b"1")}})
    for number in range(20):
        await server.signal(request_id=str(number))
    await server.decide(d.continue_as_new())
    await server.clock.jump(1800)
    await server.decide(d.complete())
    await server.clock.jump(30 * 86400 - 1)
    assert (await server.story()).endswith("WorkflowCompleted")
    await server.clock.advance(1)
    with pytest.raises(NotFound):
        await server.describe()
    assert not await server.everything()
    await server.start()

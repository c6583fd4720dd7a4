import asyncio

import pytest

from support import decisions as d
from support.clock import settle
from support.server import story
from tenuto.env import SECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, Internal, NotFound, ServiceBusy
from tenuto.wire.values import instant

STICKY = {"worker_task_list": {"name": "mine"}, "schedule_to_start_timeout": d.seconds(5)}
MINE = {"name": "mine", "kind": pb.TASK_LIST_KIND_STICKY}


def cause(name):
    return pb.DecisionTaskFailedCause.Value(f"DECISION_TASK_FAILED_CAUSE_{name}")


async def refuse(server, task):
    failure = cause("WORKFLOW_WORKER_UNHANDLED_FAILURE")
    await server.call("RespondDecisionTaskFailed", task_token=task.task_token, cause=failure)


async def test_poll_response(server):
    run_id = await server.start()
    first = await server.decision()
    assert story(first.history.events) == "WorkflowStarted DecisionScheduled DecisionStarted"
    assert (first.started_event_id, first.next_event_id, first.attempt) == (3, 4, 0)
    assert not first.HasField("previous_started_event_id")
    assert (first.workflow_execution.run_id, first.workflow_type.name) == (run_id, "Flow")
    assert first.total_history_bytes == first.history.ByteSize()
    assert not (await server.answer(first)).HasField("decision_task")
    with pytest.raises(NotFound):
        await server.answer(first)
    await server.signal()
    assert (await server.decision()).previous_started_event_id.value == 3


async def test_empty_poll_ends_a_second_before_its_deadline(server):
    poll = server.begin("PollForDecisionTask", task_list={"name": "tasks"}, timeout=30 * SECOND)
    await server.clock.advance(28.9)
    assert not poll.done()
    await server.clock.advance(0.1)
    assert poll.result() == pb.PollForDecisionTaskResponse()
    with pytest.raises(BadRequest, match="2 s"):
        await server.call("PollForDecisionTask", task_list={"name": "tasks"}, timeout=SECOND)


async def test_events_during_a_decision_are_hidden_then_flushed_in_order(server):
    await server.start()
    await server.decide(d.activity("first"), d.activity("unstarted", task_list={"name": "other"}))
    await server.signal()
    task = await server.decision()
    await server.report("Completed", await server.activity())
    await server.signal()
    await server.restart()
    assert (await server.history())[-1].event_id == task.started_event_id

    local = d.activity("local", request_local_dispatch=True)
    reply = await server.answer(task, d.cancel_activity("unstarted"), local, d.timer(5))
    assert await server.story(after=task.started_event_id) == (
        "DecisionCompleted ActivityCancelRequested ActivityScheduled TimerStarted "
        "ActivityStarted WorkflowSignaled ActivityCompleted "
        "ActivityCanceled ActivityStarted DecisionScheduled"
    )
    assert (await server.last("ActivityTaskCompleted")).started_event_id == 14
    assert await server.activity() is None
    await server.report("Completed", reply.activities_to_dispatch_locally["local"])
    assert (await server.last("ActivityTaskCompleted")).started_event_id == 18


async def test_closing_over_unseen_events_discards_the_batch(server):
    await server.start()
    task = await server.decision()
    await server.signal()
    await server.answer(task, d.marker(), d.complete())
    assert await server.story(after=3) == "DecisionFailed WorkflowSignaled DecisionScheduled"
    assert (await server.last("DecisionTaskFailed")).cause == cause("UNHANDLED_DECISION")


async def test_a_stream_of_signals_cannot_keep_a_run_from_continuing(server):
    first = await server.start()
    task = await server.decision()
    await server.signal(value=b"1")
    await server.answer(task, d.continue_as_new())
    task = await server.decision()
    held = asyncio.create_task(server.signal(value=b"2"))
    await settle()
    assert not held.done()
    await server.answer(task, d.continue_as_new())
    await held
    assert (await server.last("WorkflowExecutionSignaled", "w", first)).input.data == b"1"
    assert (await server.last("WorkflowExecutionSignaled")).input.data == b"2"


async def test_a_full_buffer_holds_senders_instead_of_failing_the_decision(server):
    await server.start()
    task = await server.decision()
    await asyncio.gather(*(server.signal() for _ in range(limits.BUFFERED_EVENTS)))
    refused = asyncio.create_task(server.signal())
    await server.clock.advance(2)
    with pytest.raises(ServiceBusy):
        refused.result()
    patient = asyncio.create_task(server.signal())
    await settle()
    await server.answer(task)
    await patient
    told = await server.story()
    assert "DecisionFailed" not in told
    assert told.count("WorkflowSignaled") == limits.BUFFERED_EVENTS + 1


async def test_later_attempts_are_transient_until_one_completes(server):
    await server.start()
    await refuse(server, await server.decision())
    second = await server.decision()
    assert story(second.history.events, 3) == "DecisionFailed DecisionScheduled DecisionStarted"
    assert (second.attempt, second.started_event_id, second.next_event_id) == (1, 6, 5)
    assert not second.HasField("previous_started_event_id")
    assert await server.story(after=3) == "DecisionFailed"
    assert (await server.describe()).pending_decision.attempt == 1

    await server.clock.advance(10)
    third = await server.decision()
    with pytest.raises(NotFound):
        await server.answer(second)
    await server.clock.advance(1)
    await server.answer(third, d.marker())
    assert (await server.history())[:6] == list(third.history.events)
    assert await server.story(after=6) == "DecisionCompleted MarkerRecorded"


async def test_failing_decisions_back_off_and_never_end_the_run(server):
    await server.start(timeout=10**6)
    waits = []
    for _ in range(1010):
        ready = instant((await server.describe()).pending_decision.scheduled_time)
        waits.append((ready - server.clock.now()) / SECOND)
        if waits[-1]:
            assert await server.decision() is None
            await server.clock.jump(waits[-1])
        await refuse(server, await server.decision())
    assert waits[:9] == [0, 0, 0.5, 1, 2, 4, 8, 16, 30] and max(waits) == 30
    await server.signal()
    assert (await server.decision()).attempt == 0
    assert await server.story(after=4) == "WorkflowSignaled DecisionScheduled DecisionStarted"


async def test_an_event_that_schedules_nothing_still_ends_the_transient_state(server):
    await server.start()
    await server.decide(d.activity(), force_create_new_decision_task=True)
    await refuse(server, await server.decision())
    await server.activity()
    task = await server.decision()
    assert task.attempt == 0 and list(task.history.events) == await server.history()


@pytest.mark.parametrize(
    ("batch", "name"),
    [
        ([d.activity(id="")], "BAD_SCHEDULE_ACTIVITY_ATTRIBUTES"),
        ([d.activity(whole=None, work=5)], "BAD_SCHEDULE_ACTIVITY_ATTRIBUTES"),
        ([d.activity(heartbeat=-1)], "BAD_SCHEDULE_ACTIVITY_ATTRIBUTES"),
        ([d.activity(retry_policy=d.policy(initial=0))], "BAD_SCHEDULE_ACTIVITY_ATTRIBUTES"),
        ([d.activity(), d.activity()], "SCHEDULE_ACTIVITY_DUPLICATE_ID"),
        ([d.timer(0)], "BAD_START_TIMER_ATTRIBUTES"),
        ([d.timer(1, "x" * 1001)], "BAD_START_TIMER_ATTRIBUTES"),
        ([d.timer(1), d.timer(2)], "START_TIMER_DUPLICATE_ID"),
        ([d.cancel_timer("")], "BAD_CANCEL_TIMER_ATTRIBUTES"),
        ([d.cancel_activity("")], "BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES"),
        ([d.marker("")], "BAD_RECORD_MARKER_ATTRIBUTES"),
        ([d.signal("other", name="")], "BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES"),
        ([d.cancel_other("")], "BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES"),
        ([d.child(cron_schedule="soon")], "BAD_START_CHILD_EXECUTION_ATTRIBUTES"),
        ([d.child(parent_close_policy=7)], "BAD_START_CHILD_EXECUTION_ATTRIBUTES"),
        (
            [d.continue_as_new(backoff_start_interval=d.seconds(-1))],
            "BAD_CONTINUE_AS_NEW_ATTRIBUTES",
        ),
        ([d.upsert()], "BAD_SEARCH_ATTRIBUTES"),
        ([d.upsert(Unknown=b"1")], "BAD_SEARCH_ATTRIBUTES"),
        (
            [pb.Decision(fail_workflow_execution_decision_attributes={})],
            "BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES",
        ),
    ],
)
async def test_a_bad_decision_fails_the_task_and_the_call_succeeds(server, batch, name):
    await server.start()
    await server.decide(d.marker(), *batch)
    assert await server.story(after=3) == "DecisionFailed"
    failed = await server.last("DecisionTaskFailed")
    assert failed.cause == cause(name) and failed.failure.details


@pytest.mark.parametrize(
    ("batch", "error"),
    [
        ([d.complete(), d.marker()], Internal),
        ([d.child(domain="nowhere")], Internal),
        ([pb.Decision()], BadRequest),
    ],
)
async def test_an_impossible_batch_fails_the_call_and_changes_nothing(server, batch, error):
    await server.start()
    task = await server.decision()
    with pytest.raises(error):
        await server.answer(task, d.marker(), *batch)
    await server.answer(task, d.complete(), d.fail())
    assert await server.story(after=3) == "DecisionCompleted WorkflowCompleted"


async def test_an_oversized_payload_fails_the_run_without_a_retry(server):
    await server.start(retry_policy=d.policy())
    await server.decide(d.activity(input=d.data(bytes(limits.PAYLOAD_BYTES + 1))))
    assert await server.story(after=3) == "DecisionCompleted WorkflowFailed"
    failure = (await server.last("WorkflowExecutionFailed")).failure
    assert failure.reason == "DECISION_BLOB_SIZE_EXCEEDS_LIMIT"


async def test_legal_inputs_above_the_transaction_limit_end_the_run_once(server):
    await server.start()
    await server.decide(*(d.activity(str(n), input=d.data(bytes(1 << 20))) for n in range(15)))
    ended = await server.last("WorkflowExecutionTerminated")
    assert ended.reason == "TRANSACTION_SIZE_EXCEEDS_LIMIT"


@pytest.mark.parametrize(("limit", "value"), [("historyCount", 6), ("historySize", 900)])
async def test_an_overlong_history_fails_the_run(server, limit, value):
    server.tune({f"limit.{limit}.error": value})
    await server.start()
    await server.decide(d.marker(details=d.data(bytes(900))), force_create_new_decision_task=True)
    await server.decide(d.marker())
    assert (await server.last("WorkflowExecutionFailed")).failure.reason == "HISTORY_EXCEEDS_LIMIT"


async def sticky_run(server):
    await server.start()
    poll = server.begin("PollForDecisionTask", task_list=MINE, timeout=3 * SECOND)
    await server.decide(d.marker(), sticky_attributes=STICKY)
    return poll


async def test_a_sticky_task_carries_only_the_new_events(server):
    poll = await sticky_run(server)
    await server.signal()
    task = await poll
    assert story(task.history.events) == (
        "DecisionCompleted MarkerRecorded WorkflowSignaled DecisionScheduled DecisionStarted"
    )
    assert task.workflow_execution_task_list.name == "tasks"
    assert (await server.last("DecisionTaskScheduled")).task_list.name == "mine"


async def test_an_untaken_sticky_task_moves_on_without_counting_as_an_attempt(server):
    await sticky_run(server)
    await server.clock.advance(3)
    await server.signal()
    assert await server.decision() is None
    await server.clock.advance(5)
    task = await server.decision()
    assert (task.attempt, task.history.events[0].event_id) == (0, 1)
    timeout = (await server.last("DecisionTaskTimedOut")).timeout_type
    assert timeout == pb.TIMEOUT_TYPE_SCHEDULE_TO_START


@pytest.mark.parametrize("how", ["silent", "disconnected", "reset", "reset while waiting"])
async def test_without_its_sticky_worker_a_task_goes_to_the_normal_list_whole(server, how):
    poll = await sticky_run(server)
    if how == "disconnected":
        poll.cancel()
    await server.clock.advance(12 if how == "silent" else 3)
    if how == "reset":
        await server.on("ResetStickyTaskList")
    await server.signal()
    if how == "reset while waiting":
        await server.on("ResetStickyTaskList")
    task = await server.decision()
    assert task.history.events[0].event_id == 1
    assert "TimedOut" not in story(task.history.events)


async def test_inline_task_comes_only_when_asked_for_and_due(server):
    await server.start()
    inline = {"return_new_decision_task": True, "sticky_attributes": STICKY}
    reply = await server.decide(force_create_new_decision_task=True, **inline)
    task = reply.decision_task
    assert story(task.history.events) == "DecisionCompleted DecisionScheduled DecisionStarted"
    assert await server.decision() is None
    assert not (await server.answer(task, **inline)).HasField("decision_task")


@pytest.mark.parametrize("markers", [0, 1])
async def test_heartbeats_end_after_half_an_hour_unless_they_record_markers(server, markers):
    await server.start(decision_timeout=240, timeout=10**5)
    task = await server.decision()
    forced = {"force_create_new_decision_task": True, "return_new_decision_task": True}
    for _ in range(9):
        await server.clock.jump(200)
        task = (await server.answer(task, *[d.marker()] * markers, **forced)).decision_task
    await server.clock.jump(200)
    if markers:
        await server.answer(task, d.marker(), **forced)
    else:
        with pytest.raises(NotFound):
            await server.answer(task, **forced)
    assert ("DecisionTimedOut" in await server.story()) == (not markers)


async def test_binaries_become_reset_points_and_bad_ones_are_refused(server):
    await server.start()
    for number in [*range(22), 21]:
        await server.decide(binary_checksum=f"v{number}", force_create_new_decision_task=True)
    info = (await server.describe()).workflow_execution_info
    points = [point.binary_checksum for point in info.auto_reset_points.points]
    assert points == [f"v{number}" for number in range(2, 22)]
    assert info.search_attributes.indexed_fields["BinaryChecksums"].data.startswith(b'["v2",')

    bad = {"bad_binaries": {"binaries": {"bad": {}}}, "update_mask": {"paths": ["bad_binaries"]}}
    await server.call("UpdateDomain", name="default", **bad)
    with pytest.raises(BadRequest, match="marked as bad"):
        await server.decision(binary_checksum="bad")
    await server.decide(binary_checksum="bad")
    assert (await server.last("DecisionTaskFailed")).cause == cause("BAD_BINARY")


async def test_upserts_merge_by_key_and_markers_keep_their_headers(server):
    await server.start(search_attributes={"indexed_fields": {"CustomIntField": d.data(b"1")}})
    await server.decide(
        d.marker(header={"fields": {"h": d.data(b"x")}}),
        d.upsert(CadenceChangeVersion=b'["a-1"]', CustomIntField=b"2"),
    )
    fields = (await server.describe()).workflow_execution_info.search_attributes.indexed_fields
    assert {key: value.data for key, value in fields.items()} == {
        "CadenceChangeVersion": b'["a-1"]',
        "CustomIntField": b"2",
    }
    marker = await server.last("MarkerRecorded")
    assert marker.header.fields["h"].data == b"x" and not marker.HasField("details")

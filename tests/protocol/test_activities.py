import pytest

from support import decisions as d
from tenuto.env import SECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, Internal, NotFound
from tenuto.wire.values import instant, span

TOO_BIG = bytes(limits.PAYLOAD_BYTES + 1)


async def schedule(server, **fields):
    await server.start()
    await server.decide(d.activity(**fields))


async def beat(server, task, details=b""):
    fields = {"task_token": task.task_token, "details": d.data(details)}
    return (await server.call("RecordActivityTaskHeartbeat", **fields)).cancel_requested


async def test_an_outcome_is_recorded_once(server):
    await schedule(server, input=d.data(b"in"), header={"fields": {"h": d.data(b"x")}})
    task = await server.activity()
    assert (task.input.data, task.header.fields["h"].data) == (b"in", b"x")
    assert (task.workflow_type.name, task.workflow_domain, task.attempt) == ("Flow", "default", 0)
    assert instant(task.scheduled_time_of_this_attempt) == instant(task.started_time) > 0
    assert await server.story(after=5) == "ActivityStarted"
    await server.report("Completed", task, result=d.data(b"out"))
    with pytest.raises(NotFound):
        await server.report("Failed", task)
    assert await server.story(after=6) == "ActivityCompleted DecisionScheduled"
    done = await server.last("ActivityTaskCompleted")
    assert (done.result.data, done.scheduled_event_id, done.started_event_id) == (b"out", 5, 6)


@pytest.mark.parametrize(
    ("given", "derived"),
    [
        ({"whole": 50}, (50, 50, 50)),
        ({"whole": None, "wait": 5, "work": 0.5}, (5.5, 5, 0.5)),
        ({"whole": 10**6, "work": 10**6}, (3600, 3600, 3600)),
        ({"whole": 5, "retry_policy": d.policy(expiration=60)}, (60, 60, 5)),
        ({"whole": 5, "retry_policy": d.policy()}, (3600, 1800, 5)),
        (
            {
                "whole": 5,
                "retry_policy": d.policy(final=["cadenceInternal:Timeout SCHEDULE_TO_START"]),
            },
            (3600, 5, 5),
        ),
    ],
)
async def test_timeouts_are_derived(server, given, derived):
    await schedule(server, **given)
    event = await server.last("ActivityTaskScheduled")
    spans = (
        event.schedule_to_close_timeout,
        event.schedule_to_start_timeout,
        event.start_to_close_timeout,
    )
    assert tuple(span(each) / SECOND for each in spans) == derived


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"wait": 5}, "SCHEDULE_TO_START"),
        ({"whole": 5, "work": 60}, "SCHEDULE_TO_CLOSE"),
        ({"work": 5}, "START_TO_CLOSE"),
        ({"heartbeat": 3}, "HEARTBEAT"),
    ],
)
async def test_each_timeout_fires_on_time(server, fields, kind):
    await schedule(server, **fields)
    task = None if kind == "SCHEDULE_TO_START" else await server.activity()
    await server.clock.advance(2)
    if task:
        await beat(server, task, b"half")
    await server.clock.advance(2.999)
    assert "ActivityTimedOut" not in await server.story()
    await server.clock.advance(0.001)
    event = await server.last("ActivityTaskTimedOut")
    assert event.timeout_type == pb.TimeoutType.Value(f"TIMEOUT_TYPE_{kind}")
    assert event.details.data == (b"half" if task else b"")
    assert await server.activity() is None


async def test_retries_leave_one_late_start_and_one_close(server):
    await schedule(server, retry_policy=d.policy(initial=0.5, factor=4, maximum=1.5))
    for attempt, wait in enumerate([0.5, 1.5]):
        task = await server.activity()
        assert task.attempt == attempt
        await server.report("Failed", task, failure={"reason": f"try {attempt}"})
        await server.clock.advance(wait - 0.001)
        assert await server.activity() is None
        await server.clock.advance(0.001)
    assert await server.story(after=5) == ""
    pending = (await server.describe()).pending_activities[0]
    assert (pending.attempt, pending.last_failure.reason) == (2, "try 1")

    last = await server.activity()
    with pytest.raises(NotFound):
        await server.report("Completed", task)
    await server.clock.advance(1)
    await server.report("Failed", last, failure={"reason": "last"})
    assert await server.story(after=5) == "ActivityStarted ActivityFailed DecisionScheduled"
    started = await server.last("ActivityTaskStarted")
    assert (started.attempt, started.last_failure.reason) == (2, "try 1")
    assert (await server.history())[5].event_time == last.started_time


@pytest.mark.parametrize("fields", [{"final": ["boom"]}, {"initial": 5, "expiration": 4}])
async def test_no_retry_for_a_final_reason_or_past_the_expiration(server, fields):
    await schedule(server, retry_policy=d.policy(**fields))
    await server.report("Failed", await server.activity(), failure={"reason": "boom"})
    assert "ActivityFailed" in await server.story()


async def test_a_retry_has_a_fresh_heartbeat_clock_and_the_earlier_details(server):
    await schedule(server, heartbeat=2, retry_policy=d.policy(initial=10, attempts=2))
    task = await server.activity()
    await beat(server, task, b"row 7")
    await server.clock.advance(2 + 10 + 5)
    task = await server.activity()
    assert (task.attempt, task.heartbeat_details.data) == (1, b"row 7")
    await server.clock.advance(1.9)
    assert "TimedOut" not in await server.story()
    await server.clock.advance(0.1)
    event = await server.last("ActivityTaskTimedOut")
    assert event.last_failure.reason == "cadenceInternal:Timeout HEARTBEAT"


async def test_cancelling_a_running_activity_is_a_request(server):
    await schedule(server, retry_policy=d.policy())
    task = await server.activity()
    with pytest.raises(Internal):
        await server.report("Canceled", task)
    assert not await beat(server, task)
    await server.signal()
    await server.decide(d.cancel_activity(), d.cancel_activity(), d.cancel_activity("unknown"))
    assert (await server.story(after=12)).split() == ["RequestCancelActivityFailed"] * 2
    state = (await server.describe()).pending_activities[0].state
    assert state == pb.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    assert await beat(server, task)
    await server.report("Canceled", task, details=d.data(b"ok"))
    event = await server.last("ActivityTaskCanceled")
    assert (event.details.data, event.latest_cancel_requested_event_id) == (b"ok", 10)


async def test_cancelling_an_unstarted_activity_ends_it_and_frees_its_id(server):
    await schedule(server)
    await server.signal()
    await server.decide(d.cancel_activity(), d.activity(input=d.data(b"again")))
    assert (await server.last("ActivityTaskCanceled")).details.data == b"ACTIVITY_ID_NOT_STARTED"
    assert (await server.activity()).input.data == b"again"
    assert await server.activity() is None
    await server.on("RespondActivityTaskCompletedByID", activity_id="a")


async def test_calls_by_id(server):
    await schedule(server)
    with pytest.raises(BadRequest, match="no pending activity"):
        await server.on("RespondActivityTaskFailedByID", activity_id="other")
    with pytest.raises(NotFound, match="not started"):
        await server.on("RespondActivityTaskCompletedByID", activity_id="a")
    await server.activity()
    await server.on("RecordActivityTaskHeartbeatByID", activity_id="a", details=d.data(b"1"))
    assert (await server.describe()).pending_activities[0].heartbeat_details.data == b"1"
    await server.on("RespondActivityTaskFailedByID", activity_id="a", failure={"reason": "no"})
    assert (await server.last("ActivityTaskFailed")).failure.reason == "no"


@pytest.mark.parametrize(
    ("how", "fields", "reason"),
    [
        ("Completed", {"result": d.data(TOO_BIG)}, "COMPLETE_RESULT_EXCEEDS_LIMIT"),
        ("Failed", {"failure": {"details": TOO_BIG}}, "FAILURE_DETAILS_EXCEEDS_LIMIT"),
        ("Heartbeat", {}, "HEARTBEAT_EXCEEDS_LIMIT"),
    ],
)
async def test_an_oversized_report_fails_the_activity_and_not_the_call(server, how, fields, reason):
    await schedule(server, retry_policy=d.policy(attempts=1 if how == "Failed" else 9))
    task = await server.activity()
    if how == "Heartbeat":
        assert await beat(server, task, TOO_BIG)
    else:
        await server.report(how, task, **fields)
    failure = (await server.last("ActivityTaskFailed")).failure
    assert (failure.reason, len(failure.details)) == (reason, limits.PAYLOAD_BYTES)


async def test_local_dispatch_is_retried_through_the_list_and_dropped_on_close(server):
    await server.start()
    local = d.activity(request_local_dispatch=True, retry_policy=d.policy())
    reply = await server.decide(local, force_create_new_decision_task=True)
    await server.report("Failed", reply.activities_to_dispatch_locally["a"])
    await server.clock.advance(1)
    assert (await server.activity()).attempt == 1
    reply = await server.decide(d.activity("b", request_local_dispatch=True), d.complete())
    assert not reply.activities_to_dispatch_locally


async def test_an_activity_can_run_in_another_domain(server):
    await server.call(
        "RegisterDomain", name="gpu", workflow_execution_retention_period=d.seconds(86400)
    )
    await schedule(server, domain="gpu")
    assert await server.activity() is None
    await server.report("Completed", await server.activity(domain="gpu"))
    assert "ActivityCompleted" in await server.story()

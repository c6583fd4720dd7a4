import pytest

from support import decisions as d
from support.clock import EPOCH, settle
from tenuto.env import MINUTE, SECOND
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, LimitExceeded, NotFound
from tenuto.wire.values import instant, timestamp

ACTION = {"start_workflow": {"workflow_type": {"name": "Job"}, "task_list": {"name": "tasks"}}}


def at(minute):
    return timestamp(EPOCH + round(minute * MINUTE))


def policies(overlap="CONCURRENT", catch_up="INVALID", **fields):
    return {
        "overlap_policy": f"SCHEDULE_OVERLAP_POLICY_{overlap}",
        "catch_up_policy": f"SCHEDULE_CATCH_UP_POLICY_{catch_up}",
    } | fields


async def on(server, name, id="s", **fields):
    response = await server.call(f"{name}Schedule", schedule_id=id, **fields)
    await settle()
    return response


async def create(server, id="s", cron="* * * * *", spec=None, **fields):
    fields = {"action": ACTION, "policies": policies()} | fields
    await on(server, "Create", id, spec={"cron_expression": cron} | (spec or {}), **fields)


async def info(server):
    return (await on(server, "Describe")).info


async def started(server, where=""):
    page = await server.call("ListWorkflowExecutions", query=f"CadenceScheduleID = 's' {where}")
    return sorted(
        page.executions,
        key=lambda run: run.search_attributes.indexed_fields["CadenceScheduleTime"].data,
    )


async def minutes(server, where=""):
    """The minute of the hour of each fire that became a run."""
    return [int(e.workflow_execution.workflow_id[-6:-4]) for e in await started(server, where)]


async def running(server):
    return await minutes(server, "AND CloseTime = missing")


async def test_a_schedule_starts_its_action_between_its_inclusive_times(server):
    action = {"start_workflow": ACTION["start_workflow"] | {"input": d.data(b"in")}}
    await create(server, spec={"start_time": at(2), "end_time": at(4)}, action=action)
    described = await on(server, "Describe")
    assert (described.action, described.info.next_run_time) == (pb.ScheduleAction(**action), at(2))
    await server.clock.advance(200)
    await server.restart()
    await server.clock.advance(200)
    assert await minutes(server) == [2, 3, 4]
    first = await server.last("WorkflowExecutionStarted", "s-2030-01-01T00:02:00Z")
    assert first.input.data == b"in"
    assert first.search_attributes.indexed_fields["CadenceScheduleIsBackfill"].data == b"false"
    after = await info(server)
    assert (after.total_runs, after.last_run_time, after.HasField("next_run_time")) == (
        3,
        at(4),
        False,
    )


async def test_a_time_zone(server):
    await create(server, cron="CRON_TZ=Asia/Kolkata 0 6 * * *")
    assert (await info(server)).next_run_time == at(30)


async def test_jitter_delays_the_start_and_keeps_the_id(server):
    await create(server, spec={"jitter": d.seconds(3000)})
    await server.clock.advance(9 * 60 - 0.001)
    assert await minutes(server) == list(range(1, 9))
    delays = {instant(each.start_time) % MINUTE for each in await started(server)}
    assert len(delays) == 8 and max(delays) > 20 * SECOND


async def test_skip_new_counts_a_whole_chain_as_running(server):
    await create(server, policies={})
    await server.clock.advance(60)
    await server.decide(d.continue_as_new())
    await server.clock.advance(60)
    await server.decide(d.complete())
    await server.clock.advance(60)
    assert await minutes(server) == [1, 3]
    assert (await info(server)).skipped_runs == 1


async def test_buffer_runs_them_in_order_the_moment_one_ends(server):
    await create(server, policies=policies("BUFFER", buffer_limit=2))
    await server.clock.advance(4 * 60)
    await server.restart()
    now = await info(server)
    assert (now.running_workflow_count, now.buffered_fire_count, now.skipped_runs) == (1, 2, 1)
    await server.decide(d.fail())
    assert await running(server) == [2]
    await server.on("TerminateWorkflowExecution", "s-2030-01-01T00:02:00Z")
    await settle()
    assert await running(server) == [3]
    await server.clock.advance(60)
    await on(server, "Update", policies=policies("SKIP_NEW"))
    await server.decide(d.complete())
    assert (await running(server), (await info(server)).skipped_runs) == ([], 2)


@pytest.mark.alone
async def test_concurrent_skips_at_its_limit(server):
    await create(server, policies=policies(concurrency_limit=2))
    await server.clock.advance(180)
    await server.decide(d.complete())
    await server.clock.advance(60)
    assert await running(server) == [2, 4]


async def test_cancel_previous_asks_and_starts_at_once(server):
    await create(server, policies=policies("CANCEL_PREVIOUS"))
    await server.clock.advance(180)
    assert await running(server) == [1, 2, 3]
    asked = [
        "CancelRequested" in await server.story(f"s-2030-01-01T00:0{n}:00Z") for n in (1, 2, 3)
    ]
    assert asked == [True, True, False]


async def test_terminate_previous_follows_a_reset_and_never_overlaps(server):
    await create(server, policies=policies("TERMINATE_PREVIOUS", pause_on_failure=True))
    await server.clock.advance(60)
    await server.decide()
    await server.on("ResetWorkflowExecution", "s-2030-01-01T00:01:00Z", decision_finish_event_id=4)
    await server.clock.advance(1)
    assert (await info(server)).running_workflow_count == 1
    await server.clock.advance(119)
    assert (await minutes(server), await running(server)) == ([1, 1, 2, 3], [3])


@pytest.mark.parametrize("cause", ["outage", "pause", "pause with its own policy"])
@pytest.mark.parametrize(
    ("policy", "window", "fired"),
    [
        ("SKIP", None, []),
        ("ONE", None, [5]),
        ("ALL", None, [1, 2, 3, 4, 5]),
        ("ALL", 150, [3, 4, 5]),
        ("ONE", 20, []),
    ],
)
async def test_catch_up(server, cause, policy, window, fired):
    own = "own" in cause
    await create(
        server,
        policies=policies(catch_up="ONE" if own else policy, catch_up_window=d.seconds(window)),
    )
    if cause == "outage":
        await server.restart(down_for=330)
    else:
        await on(server, "Pause", reason="repairs", identity="me")
        await server.clock.advance(330)
        paused = (await on(server, "Describe")).state.pause_info
        assert (paused.reason, paused.paused_by, paused.paused_at) == ("repairs", "me", at(0))
        await on(
            server, "Unpause", catch_up_policy=f"SCHEDULE_CATCH_UP_POLICY_{policy}" if own else 0
        )
    await server.clock.advance(30)
    assert await minutes(server) == [*fired, 6]


@pytest.mark.alone
async def test_a_year_of_missed_seconds_is_not_walked_through(server):
    await create(server, cron="@every 1s", policies=policies("SKIP_NEW", "ONE"))
    await server.restart(down_for=365 * 86400)
    assert (await info(server)).skipped_runs <= 11


async def test_pause_on_failure_waits_for_the_last_retry_and_holds_the_buffer(server):
    action = {"start_workflow": ACTION["start_workflow"] | {"retry_policy": d.policy(attempts=2)}}
    await create(server, action=action, policies=policies("BUFFER", pause_on_failure=True))
    await server.clock.advance(120)
    await server.decide(d.fail())
    assert not (await on(server, "Describe")).state.paused
    await server.clock.advance(1)
    await server.decide(d.fail())
    assert "s-2030-01-01T00:01:00Z failed" in (await on(server, "Describe")).state.pause_info.reason
    await server.clock.advance(120)
    assert await running(server) == []
    await on(server, "Unpause")
    assert await running(server) == [2]


async def test_a_backfill_waits_for_room_and_runs_each_fire_once(server):
    await create(server, cron="* 23 * * *", policies=policies("SKIP_NEW", buffer_limit=1))
    past = {
        "start_time": at(-60),
        "end_time": at(-56),
        "overlap_policy": "SCHEDULE_OVERLAP_POLICY_BUFFER",
    }
    for _ in range(2):
        await on(server, "Backfill", backfill_id="b", **past)
    (ongoing,) = (await info(server)).ongoing_backfills
    assert (ongoing.backfill_id, ongoing.runs_completed, ongoing.runs_total) == ("b", 1, 5)
    for minute in range(5):
        assert await running(server) == [minute]
        await server.decide(d.complete())
    await on(server, "Backfill", **past)
    assert (
        await minutes(server, "AND CadenceScheduleBackfillID = 'b'")
        == await minutes(server)
        == [0, 1, 2, 3, 4]
    )
    assert not (await info(server)).ongoing_backfills


async def test_a_large_backfill_and_its_limits(server):
    await create(server, state={"paused": True})
    with pytest.raises(BadRequest, match="at most 10000"):
        await on(server, "Backfill", start_time=at(-(10**7)), end_time=at(0))
    for n in range(10):
        await on(server, "Backfill", start_time=at(-25 * n - 24), end_time=at(-25 * n))
    with pytest.raises(LimitExceeded):
        await on(server, "Backfill", start_time=at(-1), end_time=at(0))
    await on(server, "Unpause")
    assert (await info(server)).total_runs == len(await started(server)) == 250


async def test_a_start_that_is_refused_counts_as_missed_and_frees_its_place(server):
    await server.start("s-2030-01-01T00:01:00Z", tasks="elsewhere")
    await create(server, policies={})
    await server.clock.advance(120)
    assert (await minutes(server), (await info(server)).missed_runs) == ([2], 1)


async def test_update_list_and_delete(server):
    for id in "rst":
        await create(server, id, cron="@daily", memo={"fields": {"k": d.data(b"v")}})
    await on(server, "Update", spec={"cron_expression": "@every 90s"})
    described = await on(server, "Describe")
    assert (described.info.next_run_time, described.memo.fields["k"].data) == (at(1.5), b"v")
    await server.clock.advance(90)
    await on(server, "Delete"), await on(server, "Delete")
    await server.clock.advance(90)
    assert await running(server) == [1]
    assert (await server.story("cadence-scheduler:s")).endswith("WorkflowCompleted")
    with pytest.raises(NotFound):
        await on(server, "Describe")
    first = await server.call("ListSchedules", page_size=1)
    rest = await server.call("ListSchedules", next_page_token=first.next_page_token)
    entries = [*first.schedules, *rest.schedules]
    assert sorted((e.schedule_id, e.cron_expression) for e in entries) == [
        ("r", "@daily"),
        ("t", "@daily"),
    ]
    await create(server, policies={})
    await server.decide(d.complete())
    assert (await info(server)).total_runs == 0


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": ""}, "schedule id"),
        ({"id": "taken"}, "already exists"),
        ({"cron": ""}, "cron expression"),
        ({"action": {}}, "action"),
        ({"action": {"start_workflow": {"task_list": {"name": "t"}}}}, "workflow type"),
        ({"spec": {"start_time": at(2), "end_time": at(2)}}, "after the start"),
        ({"spec": {"start_time": {"seconds": 2**50}}}, "between the years"),
        ({"spec": {"jitter": d.seconds(-1)}}, "negative"),
        ({"policies": policies("SKIP_NEW", "ALL")}, "SKIP_NEW"),
        ({"search_attributes": {"indexed_fields": {"CadenceScheduleID": d.data(b'"x"')}}}, "sets"),
    ],
)
async def test_bad_schedules(server, fields, cause):
    await create(server, "taken")
    with pytest.raises(BadRequest, match=cause):
        await create(server, **fields)


async def test_a_schedules_own_run_cannot_be_mistaken_for_a_workflow(server):
    await create(server)
    with pytest.raises(BadRequest, match="no spec"):
        await on(server, "Update")
    with pytest.raises(BadRequest, match="are for schedules"):
        await server.on("RestartWorkflowExecution", "cadence-scheduler:s")
    await server.on("RequestCancelWorkflowExecution", "cadence-scheduler:s")
    await server.clock.advance(60)
    assert await server.decision("cadence-scheduler") is None
    assert await minutes(server) == [1]


@pytest.mark.parametrize("backfill_id", ["b", ""])
async def test_a_backfill_that_is_sent_again_leaves_its_run_alone(server, backfill_id):
    await create(server, cron="@daily", policies=policies("TERMINATE_PREVIOUS"))
    for _ in range(2):
        await on(server, "Backfill", backfill_id=backfill_id, start_time=at(-1), end_time=at(0))
    assert await running(server) == [0]


async def test_a_backfill_does_not_crowd_out_fires_that_are_on_time(server):
    await create(server, policies=policies("BUFFER", buffer_limit=1))
    await on(server, "Backfill", start_time=at(-50), end_time=at(-40))
    await server.clock.advance(60)
    await server.decide(d.complete())
    assert await running(server) == [1]


async def test_an_update_keeps_a_fire_that_is_waiting_out_its_jitter(server):
    spec = {"cron_expression": "@hourly", "jitter": d.seconds(3000), "end_time": {}}
    await create(server, spec=spec)
    await server.clock.jump(3601)
    await on(server, "Update", spec=spec | {"end_time": at(10**4)})
    await server.clock.advance(3000)
    assert await minutes(server) == [0]


async def test_a_schedule_is_found_by_its_attributes(server):
    await create(server, search_attributes={"indexed_fields": {"CustomIntField": d.data(b"7")}})
    query = "CadenceScheduleState = 'paused' AND CustomIntField = 7"
    for call, count in (("Pause", 1), ("Unpause", 0)):
        await on(server, call)
        assert (await server.call("CountWorkflowExecutions", query=query)).count == count

import pytest

from support import decisions as d
from support.clock import settle
from tenuto.wire import attention, methods, pb
from tenuto.wire.errors import AlreadyCompleted, BadRequest, QueryFailed

DAY = 86400


async def pause(server, paused=True, id="w", reason="why", request_id=""):
    request = attention.Pause("default", id, "", paused, reason, "me", request_id)
    await server.node.channel.call(methods.PAUSE, request)
    await settle()


async def rest(server, seconds=DAY):
    await pause(server)
    await server.clock.advance(seconds)
    await pause(server, False)


async def happens_after(server, seconds, kind):
    await server.clock.advance(seconds - 1)
    assert kind not in await server.story()
    await server.clock.advance(1)
    assert kind in await server.story()


async def shown(server):
    return dict((await server.describe()).workflow_execution_info.partition_config)


async def test_no_task_goes_out_and_signals_are_kept_across_a_restart(server):
    await server.start()
    await server.decide(d.activity())
    await server.signal(value=b"before")
    await pause(server)
    await pause(server, reason="again")
    await server.signal(value=b"during")
    await server.restart(down_for=DAY)
    assert (await server.decision(), await server.activity()) == (None, None)
    facts = await shown(server)
    assert (facts[attention.PAUSE_REASON], facts[attention.PAUSED_BY]) == ("why", "me")

    await pause(server, False)
    await pause(server, False)
    assert await shown(server) == {}
    assert (await server.activity()).activity_id == "a"
    signals = (
        e.workflow_execution_signaled_event_attributes
        for e in (await server.decision()).history.events
    )
    assert [each.input.data for each in signals if each.signal_name] == [b"before", b"during"]


@pytest.mark.parametrize(
    ("decision", "is_taken", "kind"),
    [
        (d.timer(50), False, "TimerFired"),
        (d.activity(whole=50), False, "ActivityTimedOut"),
        (d.activity(whole=50), True, "ActivityTimedOut"),
        (d.activity(whole=500, wait=50), False, "ActivityTimedOut"),
        (d.activity(whole=500, work=50), True, "ActivityTimedOut"),
        (d.marker(), False, "WorkflowTimedOut"),
    ],
)
async def test_a_deadline_stands_still_through_each_pause(server, decision, is_taken, kind):
    await server.start(timeout=50 if kind == "WorkflowTimedOut" else 3600)
    await server.decide(decision)
    assert not is_taken or await server.activity()
    for _ in range(2):
        await server.clock.advance(10)
        await rest(server, 5000)
    await happens_after(server, 30, kind)


async def test_heartbeats_and_retries_are_not_used_up(server):
    await server.start()
    await server.decide(d.activity(heartbeat=20, retry_policy=d.policy(attempts=0, expiration=60)))
    first = await server.activity()
    await rest(server, 5000)
    await server.clock.advance(19)
    await server.report("Failed", first)
    await server.clock.advance(1)
    second = await server.activity()
    await pause(server)
    await server.clock.advance(5000)
    await server.report("Failed", second)
    await pause(server, False)
    await server.clock.advance(2)
    assert (await server.activity()).attempt == 2


async def test_what_is_in_flight_may_finish_but_brings_nothing_new(server):
    await server.start()
    task = await server.decision()
    await pause(server)
    await server.clock.advance(5)
    asked = (d.activity(request_local_dispatch=True), d.timer(50))
    flags = {"return_new_decision_task": True, "force_create_new_decision_task": True}
    reply = await server.answer(task, *asked, **flags)
    assert not reply.HasField("decision_task") and not reply.activities_to_dispatch_locally
    await server.clock.advance(5000)
    await pause(server, False)
    assert await server.activity()
    await happens_after(server, 50, "TimerFired")


async def test_a_decision_whose_worker_died_does_not_hold_up_signals(server):
    await server.start()
    await server.decision()
    await pause(server)
    await server.signal()
    await server.clock.advance(10)
    assert await server.story(after=3) == "DecisionTimedOut WorkflowSignaled DecisionScheduled"
    assert await server.decision() is None


async def test_the_pause_passes_along_the_chain_while_it_is_open(server):
    await server.start()
    await server.decide(d.marker())
    await server.signal()
    task = await server.decision()
    await pause(server)
    await server.answer(task, d.continue_as_new())
    assert await server.decision() is None

    base = task.workflow_execution.run_id
    await server.on("ResetWorkflowExecution", "w", base, decision_finish_event_id=4, request_id="1")
    assert await server.decision() is None
    await server.on("TerminateWorkflowExecution")
    assert await shown(server) == {}
    with pytest.raises(AlreadyCompleted):
        await pause(server, False)
    await server.on("ResetWorkflowExecution", "w", base, decision_finish_event_id=4, request_id="2")
    assert await server.decision()


async def test_a_delayed_start_keeps_its_time_and_its_whole_timeout(server):
    await server.start(timeout=50, delay_start=d.seconds(100))
    await rest(server, 60)
    await happens_after(server, 40, "DecisionScheduled")
    await happens_after(server, 50, "WorkflowTimedOut")


async def test_time_in_a_lane_and_in_a_pause_counts_once(server):
    lane = {"fields": {"tenuto-lane": d.data(b'{"key": "k"}')}}
    await server.start("holder", header=lane, tasks="other")
    await server.start(timeout=50, header=lane)
    await pause(server)
    await server.clock.advance(100)
    await server.on("TerminateWorkflowExecution", "holder")
    await server.clock.advance(100)
    assert await server.decision() is None
    await pause(server, False)
    await happens_after(server, 50, "WorkflowTimedOut")


async def test_a_query_that_would_wait_for_the_resume_fails_at_once(server):
    strong = {
        "query": {"query_type": "q"},
        "query_consistency_level": pb.QUERY_CONSISTENCY_LEVEL_STRONG,
    }
    await server.start()
    await pause(server)
    with pytest.raises(QueryFailed, match="paused before its first decision"):
        await server.on("QueryWorkflow", **strong)
    await pause(server, False)
    await server.decide()
    await server.signal()
    asking = server.begin("QueryWorkflow", workflow_execution={"workflow_id": "w"}, **strong)
    await settle()
    await pause(server)
    with pytest.raises(QueryFailed, match="is paused"):
        await asking


async def test_a_late_repeat_does_not_undo_the_resume(server):
    await server.start()
    for paused, request_id in ((True, "1"), (False, "2"), (True, "1")):
        await pause(server, paused, request_id=request_id)
    assert await server.decision()


async def test_a_schedule_has_its_own_pause(server):
    action = {
        "start_workflow": {
            k: v
            for k, v in server.spec().items()
            if "timeout" in k or k in ("workflow_type", "task_list")
        }
    }
    await server.call(
        "CreateSchedule", schedule_id="s", spec={"cron_expression": "@hourly"}, action=action
    )
    with pytest.raises(BadRequest, match="schedule pause"):
        await pause(server, id="cadence-scheduler:s")

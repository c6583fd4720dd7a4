import asyncio

import pytest

from support import decisions as d
from support.clock import settle
from support.invariants import kind
from tenuto.env import MINUTE
from tenuto.store.protocol import Chunk, PutRun
from tenuto.wire import methods, pb
from tenuto.wire.errors import BadRequest, NotFound
from tenuto.wire.service import Caller

AGAIN = {"force_create_new_decision_task": True}
ABANDON = {"parent_close_policy": pb.PARENT_CLOSE_POLICY_ABANDON}
REUSE = {"workflow_id_reuse_policy": pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE}


async def completions(server, id="w", run_id=""):
    history = await server.history(id, run_id)
    return [event.event_id for event in history if kind(event) == "DecisionTaskCompleted"]


async def reset(server, point, id="w", run_id="", **fields):
    fields = {"decision_finish_event_id": point, "reason": "again"} | fields
    new = (await server.on("ResetWorkflowExecution", id, run_id, **fields)).run_id
    await settle()
    return new


async def signals(server):
    history = await server.history()
    return [
        e.workflow_execution_signaled_event_attributes.input.data
        for e in history
        if "Signaled" in kind(e)
    ]


async def test_the_new_run_shares_the_past_and_takes_over(server):
    old = await server.start(timeout=100)
    retried = d.activity("retried", retry_policy=d.policy())
    await server.decide(d.activity("started"), retried, d.timer(60), **AGAIN)
    await server.activity(), await server.activity()
    await server.decide(d.marker("after the point"))
    await server.clock.advance(50)
    new = await reset(server, 11, request_id="r")

    assert (await server.history())[:10] == (await server.history("w", old))[:10]
    assert await server.story(after=10) == "DecisionFailed ActivityFailed DecisionScheduled"
    failed = await server.last("DecisionTaskFailed")
    assert failed.cause == pb.DECISION_TASK_FAILED_CAUSE_RESET_WORKFLOW
    assert (failed.base_run_id, failed.new_run_id, failed.fork_event_version) == (old, new, -24)
    assert (await server.last("WorkflowExecutionTerminated", "w", old)).reason == "again"
    task = await server.activity()
    assert (task.activity_id, task.workflow_execution.run_id) == ("retried", new)
    await server.clock.advance(10)
    assert "TimerFired" in await server.story()
    await server.clock.advance(89)
    assert not (await server.story()).endswith("WorkflowTimedOut")
    await server.restart()
    assert await reset(server, 11, "w", old, request_id="r") == new


async def test_a_decision_that_was_only_scheduled_times_out(server):
    await server.start()
    await server.decide(d.complete())
    await reset(server, 3)
    assert await server.story(after=2) == "DecisionTimedOut DecisionScheduled"
    assert (
        await server.last("DecisionTaskTimedOut")
    ).cause == pb.DECISION_TASK_TIMED_OUT_CAUSE_RESET


@pytest.mark.parametrize(
    ("point", "cause"), [(1, "its start"), (9, "events 1 to 5"), (5, "Marker")]
)
async def test_a_bad_point_is_refused_and_changes_nothing(server, point, cause):
    await server.start()
    await server.decide(d.marker())
    with pytest.raises(BadRequest, match=cause):
        await reset(server, point)
    await server.signal()
    assert (await server.story()).endswith("MarkerRecorded WorkflowSignaled DecisionScheduled")


@pytest.mark.parametrize("skip", [False, True])
async def test_signals_are_applied_again_along_the_whole_chain(server, skip):
    first = await server.start()
    await server.signal(value=b"0")
    await server.decide(**AGAIN)
    for value in (b"1", b"2"):
        await server.signal(value=value, request_id=value.decode())
        await server.decide(d.continue_as_new())
    await server.decision()
    await server.signal(value=b"buffered")
    await reset(server, 5, "w", first, skip_signal_reapply=skip)
    await server.signal(value=b"2", request_id="2")
    assert await signals(server) == ([b"0"] if skip else [b"0", b"1", b"2", b"buffered"])


async def test_no_signal_is_lost_while_a_long_history_is_read(server):
    await server.start()
    await server.decide(*[d.marker()] * 3000)

    async def stream():
        for number in range(30):
            await server.signal(value=b"%d" % number)

    await asyncio.gather(stream(), reset(server, 4))
    assert await signals(server) == [b"%d" % number for number in range(30)]


async def test_shared_history_lives_until_its_last_run_is_deleted(server):
    await server.start(timeout=10**8)
    await server.decide(d.marker("shared"), **AGAIN)
    await server.decide(**AGAIN)
    await reset(server, 8)
    await server.decide(d.marker("second"), **AGAIN)
    await server.decide()
    await reset(server, (await completions(server))[-1])
    await server.clock.jump(31 * 86400)
    await server.restart()
    assert len(await server.rows(PutRun)) == 1
    assert (await server.story()).count("MarkerRecorded") == 2
    await server.on("TerminateWorkflowExecution")
    await server.clock.jump(30 * 86400)
    assert await server.rows(Chunk) == []


async def parent_with_a_child(server, **fields):
    """Returns the point just after the child started."""
    await server.start(timeout=10**8)
    await server.decide(d.child(**fields))
    await server.decide(**AGAIN)
    return (await completions(server))[-1]


async def child_result(server):
    return (await server.last("ChildWorkflowExecutionCompleted")).result.data


async def test_a_running_child_is_spared_and_attached_through_two_resets(server):
    point = await parent_with_a_child(server)
    await reset(server, point)
    await server.decide(d.continue_as_new(), tasks="kids")
    new = await reset(server, point)
    parent = (await server.describe("child")).workflow_execution_info.parent_execution_info
    assert parent.workflow_execution.run_id == new
    await server.decide(d.complete(b"out"), tasks="kids")
    assert await child_result(server) == b"out"


async def test_an_attached_child_gets_the_new_runs_close_policy(server):
    await reset(server, await parent_with_a_child(server))
    await server.decide(d.complete())
    assert (await server.story("child")).endswith("WorkflowTerminated")


@pytest.mark.parametrize("since", ["reported", "reported and deleted", "unheard", "id reused"])
async def test_a_child_that_has_closed_since_gives_the_new_run_its_result(server, since):
    point = await parent_with_a_child(server, **ABANDON)
    if not since.startswith("reported"):
        await server.decide(d.fail())
    await server.decide(d.continue_as_new(), tasks="kids")
    await server.decide(d.complete(b"out"), tasks="kids")
    if since == "id reused":
        await server.start("child", tasks="elsewhere", **REUSE)
    if "deleted" in since:
        await server.clock.jump(31 * 86400)
    await reset(server, point)
    assert await child_result(server) == b"out"
    assert (await server.story()).count("ChildWorkflowCompleted") == 1


async def test_a_child_that_is_gone_unheard_is_reported_as_terminated(server):
    point = await parent_with_a_child(server, **ABANDON)
    await server.decide(d.fail())
    retention = {"workflow_execution_retention_period": d.seconds(86400)}
    await server.call(
        "UpdateDomain", name="default", update_mask={"paths": [*retention]}, **retention
    )
    await server.decide(d.complete(), tasks="kids")
    await server.clock.jump(86400)
    await reset(server, point)
    assert "ChildWorkflowTerminated" in await server.story()


async def test_a_child_that_was_only_initiated_at_the_point_is_not_started_twice(server):
    await server.start()
    await server.decide(d.child(), return_new_decision_task=True, **AGAIN)
    first = (await server.describe("child")).workflow_execution_info.workflow_execution
    await reset(server, 7)
    assert (await server.last("ChildWorkflowExecutionStarted")).workflow_execution == first
    await server.decide(d.complete(b"out"), tasks="kids")
    assert await child_result(server) == b"out"


@pytest.mark.alone
async def test_a_later_child_is_terminated_before_its_id_is_used_again(server):
    await parent_with_a_child(server)
    old = (await server.describe("child")).workflow_execution_info.workflow_execution.run_id
    await server.engine.courier.stop()
    await reset(server, 4), await reset(server, 4)
    await server.decide(d.child())
    await server.restart()
    await server.clock.advance(0)
    await server.on("RefreshWorkflowTasks")
    await settle()
    assert (await server.story("child", old)).endswith("WorkflowTerminated")
    assert "ChildWorkflowStarted" in await server.story()


async def test_the_parent_of_a_reset_child_waits_for_the_new_run(server):
    await parent_with_a_child(server)
    await server.decide(d.marker(), tasks="kids")
    new = await reset(server, 4, "child")
    assert "ChildWorkflowTerminated" not in await server.story()
    await server.decide(d.complete(b"out"), tasks="kids")
    assert (await server.last("ChildWorkflowExecutionCompleted")).workflow_execution.run_id == new


async def test_a_signal_that_was_on_its_way_at_the_point_is_not_sent_twice(server):
    await server.start("other", tasks="elsewhere")
    await server.start()
    await server.decide(d.signal("other"), return_new_decision_task=True, **AGAIN)
    await reset(server, 7)
    assert "ExternalWorkflowSignaled" in await server.story()
    assert (await server.story("other")).count("Signaled") == 1


async def test_a_dry_run_lists_what_would_run_again_and_changes_nothing(server):
    first = await server.start()
    await server.decide(d.activity("before"), d.child("attached"))
    await server.report("Completed", await server.activity())
    await server.decide(d.activity(), d.timer(1), d.marker("LocalActivity:1:0:price"), d.child())
    point = (await completions(server))[-1]
    await server.report("Failed", await server.activity())
    await server.clock.advance(1)
    for _ in range(2):
        await server.decide(d.complete(), tasks="kids")
    await server.decide(d.continue_as_new())
    await server.decide(d.timer(1, "next"), d.timer(99, "unfinished"))
    await server.clock.advance(1)
    before = await server.everything()

    execution = {"workflow_id": "w", "run_id": first}
    request = pb.ResetWorkflowExecutionRequest(
        domain="default", workflow_execution=execution, decision_finish_event_id=point
    )
    repeats = await server.api.serve(methods.PREVIEW_RESET.path, request, Caller(), MINUTE)
    assert sorted((each.kind, each.name, each.outcome) for each in repeats) == [
        ("activity", "Work", "Failed"),
        ("activity", "price", "Completed"),
        ("child", "child", "Completed"),
        ("timer", "next", "Fired"),
        ("timer", "t", "Fired"),
    ]
    assert await server.everything() == before


async def test_a_run_leaves_a_bad_binary_at_its_next_change(server):
    first = await server.start()
    await server.decide(d.marker(), binary_checksum="good", **AGAIN)
    await server.decide(d.continue_as_new(), binary_checksum="bad")
    await server.decide(binary_checksum="bad")
    bad = {"bad_binaries": {"binaries": {"bad": {}}}, "update_mask": {"paths": ["bad_binaries"]}}
    await server.call("UpdateDomain", name="default", **bad)
    await server.signal(value=b"1")
    await server.clock.advance(1)
    assert (await server.last("DecisionTaskFailed")).base_run_id == first
    assert await server.story(after=7) == "DecisionFailed WorkflowSignaled DecisionScheduled"
    with pytest.raises(NotFound):
        await reset(server, 4, "nobody")


async def test_signals_to_an_earlier_reset_are_applied_again_too(server):
    first = await server.start()
    await server.decide()
    await server.signal(value=b"1")
    await server.decide(d.continue_as_new())
    await server.signal(value=b"2")
    await server.decide()
    await server.signal(value=b"3")
    await reset(server, 5)
    await server.signal(value=b"4")
    await reset(server, 4, "w", first)
    assert await signals(server) == [b"1", b"2", b"3", b"4"]


@pytest.mark.alone
async def test_a_child_is_attached_before_it_gets_what_was_on_its_way(server):
    await parent_with_a_child(server)
    await server.engine.courier.stop()
    await server.decide(d.signal("child", child_workflow_only=True), **AGAIN)
    await server.decide()
    server.engine.courier._stopped = False
    await reset(server, (await completions(server))[-1])
    assert "ExternalWorkflowSignaled" in await server.story()

import asyncio

import pytest

from support import decisions as d
from support.clock import settle
from support.server import story
from tenuto.wire import limits, pb
from tenuto.wire.errors import NotFound


async def test_a_child_reports_only_the_end_of_its_chain(server):
    parent = await server.start()
    await server.decide(d.child(input=d.data(b"in"), header={"fields": {"h": d.data(b"x")}}))
    assert await server.story(after=4) == (
        "StartChildWorkflowInitiated ChildWorkflowStarted DecisionScheduled"
    )
    assert (await server.last("ChildWorkflowExecutionStarted")).header.fields["h"].data == b"x"
    started = await server.last("WorkflowExecutionStarted", "child")
    assert started.parent_execution_info.workflow_execution.run_id == parent
    assert (started.input.data, started.execution_start_to_close_timeout.seconds) == (b"in", 3600)
    pending = (await server.describe()).pending_children[0]
    assert pending.workflow_execution.run_id == started.first_execution_run_id
    assert pending.parent_close_policy == pb.PARENT_CLOSE_POLICY_TERMINATE

    await server.decide(d.continue_as_new(), tasks="kids")
    assert await server.story(after=7) == ""
    last = await server.decision("kids")
    await server.answer(last, d.complete(b"out"))
    done = await server.last("ChildWorkflowExecutionCompleted")
    assert (done.result.data, done.initiated_event_id, done.started_event_id) == (b"out", 5, 6)
    assert done.workflow_execution == last.workflow_execution


@pytest.mark.parametrize("how", ["Failed", "Canceled", "Terminated", "TimedOut"])
async def test_every_kind_of_close_reaches_the_parent(server, how):
    await server.start()
    await server.decide(d.child(execution_start_to_close_timeout=d.seconds(5)))
    if how == "Terminated":
        await server.on("TerminateWorkflowExecution", "child")
    elif how != "TimedOut":
        await server.decide(d.fail() if how == "Failed" else d.cancel(), tasks="kids")
    await server.clock.advance(5)
    assert await server.story(after=7) == f"ChildWorkflow{how}"


async def test_a_child_whose_id_is_taken_fails_to_start(server):
    await server.start("child", tasks="elsewhere")
    await server.start()
    await server.decide(d.child(control=b"7"), d.child("w"))
    assert (await server.story()).count("StartChildWorkflowFailed") == 2
    assert b"7" in [
        e.start_child_workflow_execution_failed_event_attributes.control
        for e in await server.history()
    ]


@pytest.mark.parametrize("closing", [d.complete(), d.continue_as_new()])
async def test_close_policies_reach_children_in_their_own_domain(server, closing):
    await server.call(
        "RegisterDomain", name="far", workflow_execution_retention_period=d.seconds(86400)
    )
    await server.start()
    policies = {
        "ABANDON": "DecisionScheduled",
        "REQUEST_CANCEL": "WorkflowCancelRequested",
        "TERMINATE": "WorkflowTerminated",
    }
    await server.decide(
        *(
            d.child(p, domain="far", parent_close_policy=f"PARENT_CLOSE_POLICY_{p}")
            for p in policies
        )
    )
    for _ in policies:
        await server.answer(
            await server.decision("kids", domain="far"),
            d.continue_as_new(task_list={"name": "next"}),
        )
    await server.decide(closing)
    for id, ending in policies.items():
        page = await server.on("GetWorkflowExecutionHistory", id, domain="far")
        assert story(page.history.events).endswith(ending)


async def test_a_close_policy_spares_a_stranger_with_the_childs_id(server):
    await server.start()
    await server.decide(d.child())
    task = await server.decision()
    await server.start(
        "child", workflow_id_reuse_policy="WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING"
    )
    await server.on("TerminateWorkflowExecution")
    await settle()
    assert task and await server.story("child") == "WorkflowStarted DecisionScheduled"


async def test_nothing_is_sent_by_a_run_that_closes_in_the_same_batch(server):
    await server.start("other", tasks="elsewhere")
    await server.start()
    abandoned = d.child(parent_close_policy=pb.PARENT_CLOSE_POLICY_ABANDON)
    await server.decide(abandoned, d.signal("other"), d.complete())
    with pytest.raises(NotFound):
        await server.describe("child")
    assert "Signaled" not in await server.story("other")


@pytest.mark.parametrize("turns", range(1, 25, 2))
@pytest.mark.parametrize("interruption", ["restart", "terminate"])
async def test_a_child_never_sits_without_a_decision(server, turns, interruption):
    await server.start()
    task = await server.decision()
    batch = [d.child(parent_close_policy=pb.PARENT_CLOSE_POLICY_ABANDON)]
    await server.call("RespondDecisionTaskCompleted", task_token=task.task_token, decisions=batch)
    for _ in range(turns):
        await asyncio.sleep(0)
    await (
        server.restart() if interruption == "restart" else server.on("TerminateWorkflowExecution")
    )
    await server.clock.advance(3)
    told = await server.story()
    try:
        assert await server.story("child") == "WorkflowStarted DecisionScheduled"
    except NotFound:
        assert told.endswith("StartChildWorkflowInitiated WorkflowTerminated")
    assert interruption == "terminate" or told.count("ChildWorkflowStarted") == 1


async def test_signals_to_one_receiver_keep_their_order_across_a_restart(server):
    await server.start("other", tasks="elsewhere")
    await server.start()
    task = await server.decision()
    batch = [d.signal("other", name=str(n), control=b"c") for n in range(50)]
    await server.call("RespondDecisionTaskCompleted", task_token=task.task_token, decisions=batch)
    for _ in range(40):
        await asyncio.sleep(0)
    await server.restart()
    await server.signal()
    await server.decide(d.signal("other", name="50", control=b"c"))
    await server.clock.advance(3)
    names = [
        e.workflow_execution_signaled_event_attributes.signal_name
        for e in await server.history("other")
    ]
    assert names[2:] == [str(n) for n in range(51)]
    assert (await server.story()).count("ExternalWorkflowSignaled") == 51
    assert (await server.last("ExternalWorkflowExecutionSignaled")).control == b"c"


async def test_a_congested_receiver_holds_up_no_other(server, monkeypatch):
    monkeypatch.setattr(limits, "BUFFERED_EVENTS", 1)
    await server.start("busy", tasks="busy")
    await server.start("idle", tasks="idle")
    held = await server.decision("busy")
    await server.start()
    await server.decide(d.signal("busy"), d.signal("busy"), d.signal("idle"))
    assert "Signaled" in await server.story("idle")
    await server.clock.advance(5)
    await server.answer(held)
    await server.clock.advance(3)
    assert (await server.story("busy")).count("Signaled") == 2


@pytest.mark.parametrize(
    ("target", "fields"),
    [("missing", {}), ("closed", {}), ("w", {}), ("stranger", {"child_workflow_only": True})],
)
async def test_signals_and_cancels_fail_for_a_target_that_is_not_there(server, target, fields):
    await server.start("closed", tasks="elsewhere")
    await server.on("TerminateWorkflowExecution", "closed")
    await server.start("stranger", tasks="elsewhere")
    await server.start()
    await server.decide(d.signal(target, **fields), d.cancel_other(target, control=b"c", **fields))
    signal = await server.last("SignalExternalWorkflowExecutionFailed")
    cancel = await server.last("RequestCancelExternalWorkflowExecutionFailed")
    assert (signal.cause, signal.initiated_event_id) == (1, 5)
    assert (cancel.cause, cancel.initiated_event_id, cancel.control) == (1, 6, b"c")


async def test_cancelling_a_child_twice_succeeds_twice(server):
    await server.start()
    again = d.cancel_other("child", child_workflow_only=True)
    await server.decide(d.child(), again, again)
    assert (await server.story()).count("ExternalWorkflowCancelRequested") == 2
    assert (await server.story("child")).count("WorkflowCancelRequested") == 1
    asked = await server.last("WorkflowExecutionCancelRequested", "child")
    assert asked.external_execution_info.workflow_execution.workflow_id == "w"

"""Two clusters were active at once, and then hear of each other."""

import pytest

from support import decisions as d
from tenuto.core import conflicts
from tenuto.replication import source
from tenuto.wire import pb
from tenuto.wire.errors import NotFound


async def split(regions):
    """`a` is cut off and does not know that `b` has taken over."""
    await regions.cut(regions.a)
    await regions.b.fail_over("b")


async def signals(region, id="w"):
    events = (e.workflow_execution_signaled_event_attributes for e in await region.history(id))
    return [event.input.data for event in events if event.signal_name]


async def test_the_higher_version_wins_and_gets_the_losers_signals_once(regions):
    a, b, c = regions.all
    await a.start()
    await a.signal(value=b"common")
    await split(regions)
    await a.decide(d.marker("loser"))
    await a.signal(value=b"lost", request_id="")
    await a.signal(value=b"both", request_id="both")
    await a.decision()
    await a.signal(value=b"buffered")
    await b.decide(d.marker("winner"))
    await b.signal(value=b"both", request_id="both")
    await regions.heal()
    assert await signals(c) == [b"common", b"both", b"lost", b"buffered"]
    assert (await a.last("MarkerRecorded")).marker_name == "winner"


async def test_late_changes_stand_if_the_new_cluster_had_made_none(regions):
    a, b, _ = regions.all
    await a.start()
    await a.decide(d.timer(1000))
    await split(regions)
    await a.signal()
    await a.decide(d.activity())
    await regions.heal()
    await b.report("Completed", await b.activity())
    assert (await a.story()).count("Signaled") == 1


async def test_a_token_of_the_losing_branch_answers_no_task_of_the_winner(regions):
    a, b, _ = regions.all
    await a.start()
    await split(regions)
    await a.decide(d.activity("old"))
    await b.decide(d.activity("new"))
    stale, _ = await a.activity(), await b.activity()
    await regions.heal()
    with pytest.raises(NotFound):
        await a.report("Completed", stale)


async def test_of_one_id_started_twice_the_loser_is_terminated(regions):
    a, b, c = regions.all
    await split(regions)
    loser, winner = await a.start(), await b.start()
    await a.signal(value=b"early")
    await regions.heal()
    assert (await c.describe()).workflow_execution_info.workflow_execution.run_id == winner
    assert (await c.last("WorkflowExecutionTerminated", "w", loser)).reason == conflicts.REASON
    assert await signals(c) == [b"early"]


async def test_a_run_that_has_completed_decides_again_with_the_signal(regions):
    a, b, _ = regions.all
    await a.start()
    await split(regions)
    await a.signal(value=b"late")
    await b.decide(d.complete())
    await regions.heal()
    assert (await b.last("DecisionTaskFailed")).failure.reason == "events-reapplication"
    assert (await b.story()).endswith("DecisionFailed DecisionScheduled WorkflowSignaled")


async def test_a_terminated_run_stays_so_but_its_history_has_the_signal(regions):
    a, b, _ = regions.all
    await a.start()
    await split(regions)
    await a.signal(value=b"late")
    await b.on("TerminateWorkflowExecution", reason="stop")
    await regions.heal()
    assert (await a.story()).endswith("WorkflowSignaled WorkflowTerminated")


async def test_a_cancel_request_is_applied_again_too(regions):
    a, b, _ = regions.all
    await a.start()
    await split(regions)
    await a.on("RequestCancelWorkflowExecution")
    await b.decide()
    await regions.heal()
    assert "WorkflowCancelRequested" in await b.story()


async def test_a_third_cluster_saves_the_signals_of_one_that_never_comes_back(regions):
    a, b, _ = regions.all
    await a.start()
    await regions.cut(b)
    await a.signal(value=b"only a and c")
    await b.fail_over("b")
    await b.decide()
    await regions.heal(but=a)
    assert await signals(b) == [b"only a and c"]


async def test_a_replica_passes_on_what_its_source_could_not(regions):
    a, _, c = regions.all
    await regions.cut(a, c)
    await a.start()
    await a.decide(d.complete())
    await regions.clock.advance(4)
    assert "WorkflowCompleted" in await c.story()


async def test_a_chain_that_is_longer_than_one_answer_arrives_whole(regions, monkeypatch):
    monkeypatch.setattr(source, "RUNS_AT_ONCE", 3)
    a, b, _ = regions.all
    await a.start()
    await regions.cut(a)
    for number in range(12):
        await a.signal(request_id=str(number))
        await a.decide(d.continue_as_new())
    await regions.heal()
    await b.fail_over("b")
    await b.signal(request_id="1")
    assert (await b.call("CountWorkflowExecutions")).count == 13 and not await signals(b)


async def test_branches_that_lost_are_deleted_with_their_runs(regions):
    a, b, _ = regions.all
    before = [await region.everything() for region in regions.all]
    first = await a.start()
    await split(regions)
    await a.decide(d.continue_as_new())
    await a.signal()
    await a.on("ResetWorkflowExecution", "w", first, decision_finish_event_id=4, reason="again")
    await b.decide()
    await regions.heal()
    await b.decide(d.complete())
    for _ in range(3):
        await regions.clock.advance(5)
        await regions.clock.jump(86400)
    assert [await region.everything() for region in regions.all] == before


async def test_a_child_that_finished_on_a_losing_branch_reports_again(regions):
    a, b, _ = regions.all
    await a.start()
    await a.decide(d.child(parent_close_policy=pb.PARENT_CLOSE_POLICY_ABANDON))
    await split(regions)
    await a.decide(d.complete(), tasks="kids")
    await b.signal()
    await regions.heal()
    await regions.clock.advance(5)
    assert (await b.story()).count("ChildWorkflowCompleted") == 1


async def test_a_child_that_never_arrived_is_started_again(regions, lose_shipments):
    a, b, _ = regions.all
    await a.start()
    with lose_shipments("child"):
        await a.decide(d.child())
        await split(regions)
    await regions.clock.advance(11)
    await b.decide(d.complete(b"again"), tasks="kids")
    assert (await b.last("ChildWorkflowExecutionCompleted")).result.data == b"again"


async def test_a_child_whose_start_was_lost_makes_way_for_the_new_one(regions, lose_shipments):
    a, b, _ = regions.all
    await a.start()
    with lose_shipments("w"):
        await a.decide(d.child())
        orphan = (await b.describe("child")).workflow_execution_info.workflow_execution.run_id
        await split(regions)
    await b.decide(d.child())
    assert (await b.last("ChildWorkflowExecutionStarted")).workflow_execution.run_id != orphan
    assert (await b.story("child", orphan)).endswith("WorkflowTerminated")


async def test_an_orphan_follows_its_close_policy(regions, lose_shipments):
    a, b, _ = regions.all
    await a.start()
    with lose_shipments("w"):
        await a.decide(d.child(parent_close_policy=pb.PARENT_CLOSE_POLICY_TERMINATE))
        await split(regions)
    await b.decide(d.complete())
    await regions.clock.advance(11)
    assert (await b.last("WorkflowExecutionTerminated", "child")).reason == "by parent close policy"

"""An active-passive domain, while its clusters are in touch."""

import json

import pytest

from support import decisions as d
from support.clock import settle
from support.regions import Regions
from tenuto.store.protocol import Chunk
from tenuto.wire import methods, pb
from tenuto.wire.attention import AskAttention
from tenuto.wire.errors import BadRequest, DomainNotActive, NotFound, Unavailable


async def test_a_replica_has_each_step_and_offers_no_task(regions):
    a, b, c = regions.all
    await a.start()
    assert await b.story() == await c.story() == "WorkflowStarted DecisionScheduled"
    assert await b.decision() is None
    await a.decide(d.activity(), d.timer(5), d.upsert(CustomIntField=b"7"))
    assert await b.activity() is None
    await a.report("Completed", await a.activity())
    await regions.clock.advance(6)
    await a.decide(d.complete())
    assert await a.history() == await b.history() == await c.history()
    assert await a.describe() == await c.describe()
    found = await c.call("ListWorkflowExecutions", query="CustomIntField = 7 AND CloseStatus = 0")
    assert len(found.executions) == 1


async def test_versions_follow_cadences_rule_and_failovers_are_listed(regions):
    a, b, c = regions.all
    versions = [(await c.fail_over(to)).failover_version for to in "bcaab"]
    assert versions == [1, 2, 10, 10, 11]
    record = await a.record()
    assert record == await b.record() and record.active_cluster_name == "b"
    assert [e["toCluster"] for e in json.loads(record.data["FailoverHistory"])] == list("bacb")
    moves, token = [], b""
    while token or not moves:
        page = await a.call(
            "ListFailoverHistory",
            filters={"domain_id": record.id},
            pagination={"page_size": 3, "next_page_token": token},
        )
        moves += [event.cluster_failovers[0] for event in page.failover_events]
        token = page.next_page_token
    assert [move.from_cluster.failover_version for move in moves] == [10, 2, 1, 0]


@pytest.mark.parametrize("timeout", [None, 30], ids=["forced", "graceful"])
async def test_tasks_under_way_are_answered_through_the_old_cluster(regions, timeout):
    a, b, _ = regions.all
    await a.start()
    await a.decide(d.activity())
    activity = await a.activity()
    await a.signal()
    decision = await a.decision()
    await a.signal(value=b"buffered")
    await b.fail_over("b", timeout)
    await a.report("Completed", activity)
    await a.answer(decision)
    assert await a.decision() is None
    await b.decide(d.complete())
    await a.fail_over("a", timeout)
    history = await a.history()
    assert "Failed" not in await a.story() and "TimedOut" not in await a.story()
    assert [event.version for event in history] == [0] * 9 + [1] * 7


async def test_timers_retries_and_backlogs_go_on_in_the_new_cluster(regions):
    a, b, _ = regions.all
    await a.start("waits")
    await a.decide(d.timer(20))
    await a.start("retries")
    await a.decide(d.activity(retry_policy=d.policy(initial=10)))
    await a.report("Failed", await a.activity(), failure={"reason": "again"})
    await a.start("queued")
    began = regions.clock.time
    await regions.cut(a)
    await b.fail_over("b")
    assert (await b.decision()).workflow_execution.workflow_id == "queued"
    await regions.clock.advance(9.9 - (regions.clock.time - began) / 1e6)
    assert await b.activity() is None
    await regions.clock.advance(0.2)
    assert (await b.activity()).attempt == 1
    await regions.clock.advance(10)
    fired = next(e for e in await b.history("waits") if e.HasField("timer_fired_event_attributes"))
    assert fired.event_time.ToMicroseconds() == began + 20_000_000


async def test_a_graceful_failover_waits_for_the_old_cluster_and_holds_calls(regions):
    a, b, c = regions.all
    await a.start()
    await regions.cut(a)
    await a.signal(value=b"first")
    await b.fail_over("b", 30)
    signal = b.begin(
        "SignalWorkflowExecution", workflow_execution={"workflow_id": "w"}, signal_name="second"
    )
    await regions.clock.advance(3)
    assert not signal.done() and await b.decision() is None
    assert len((await b.record()).failover_info.pending_shards) == 256
    with pytest.raises(BadRequest, match="still failing over"):
        await c.fail_over("c", 30)
    await regions.heal()
    await signal
    assert not (await c.record()).HasField("failover_info")
    assert [event.version for event in await a.history()] == [0, 0, 0, 1]


async def test_a_graceful_failover_that_times_out_is_forced(regions):
    a, b, _ = regions.all
    await a.start()
    await regions.cut(a)
    await b.fail_over("b", 30)
    await regions.clock.advance(31)
    assert await b.decision()
    await regions.heal()
    assert json.loads((await a.record()).data["FailoverHistory"])[0]["failoverType"] == "Force"


async def test_a_passive_cluster_forwards_writes_and_strong_reads(regions):
    a, b, _ = regions.all
    run_id = await b.start()
    await b.signal()
    await a.decide()
    await regions.cut(b)
    await a.signal()
    assert (await b.describe()).workflow_execution_info.history_length == 5
    strong = {"query_consistency_level": pb.QUERY_CONSISTENCY_LEVEL_STRONG}
    with pytest.raises(Unavailable, match=r"active in a.*domain failover"):
        await b.on("DescribeWorkflowExecution", **strong)
    with pytest.raises(Unavailable, match="active in a"):
        await b.history("not here, but perhaps there")
    await regions.heal()
    described = await b.on("DescribeWorkflowExecution", **strong)
    assert described.workflow_execution_info.workflow_execution.run_id == run_id


@pytest.mark.parametrize("worker", ["a", "b"])
async def test_an_eventual_query_is_answered_where_there_is_a_worker(regions, worker):
    a, b, _ = regions.all
    await a.start()
    await a.decide()
    serving = getattr(regions, worker)
    polling = serving.begin("PollForDecisionTask", task_list={"name": "tasks"})
    await settle()
    asking = b.begin(
        "QueryWorkflow", workflow_execution={"workflow_id": "w"}, query={"query_type": "q"}
    )
    answer = {"result_type": pb.QUERY_RESULT_TYPE_ANSWERED, "answer": d.data(b"42")}
    await b.call("RespondQueryTaskCompleted", task_token=(await polling).task_token, result=answer)
    assert (await asking).query_result.data == b"42"


async def test_without_forwarding_it_answers_that_the_domain_is_not_active():
    async with Regions(forwarding="nothing") as regions:
        await regions.register()
        with pytest.raises(DomainNotActive) as refusal:
            await regions.b.start()
        assert str(refusal.value) == (
            "Domain: shop is active in cluster: a, while current cluster b is a standby cluster."
        )
        assert refusal.value.detail == pb.DomainNotActiveError(
            domain="shop", current_cluster="b", active_cluster="a"
        )
        with pytest.raises(NotFound) as missing:
            await regions.b.history()
        assert missing.value.detail == pb.EntityNotExistsError(
            current_cluster="b", active_cluster="a"
        )


async def test_when_everything_is_forwarded_a_worker_can_stay_where_it_is():
    async with Regions(forwarding="everything") as regions:
        await regions.register()
        a = regions.a
        await a.start()
        await a.decide(d.activity())
        await a.fail_over("c")
        await a.report("Completed", await a.activity())
        await a.decide(d.complete())
        assert (await regions.c.history())[-1].version == 2


async def test_a_reset_a_chain_and_a_pause_reach_the_replicas(regions):
    a, b, _ = regions.all
    first = await a.start()
    await a.decide(d.continue_as_new())
    await a.on("ResetWorkflowExecution", "w", first, decision_finish_event_id=4, reason="again")
    await b.fail_over("b", 30)
    await b.decide(d.complete())
    assert (await a.call("CountWorkflowExecutions")).count == 3


async def test_retention_waits_for_a_cluster_that_is_away_and_then_empties_all(regions):
    a, b, c = regions.all
    before = [await region.everything() for region in regions.all]
    first = await a.start()
    await regions.cut(c)
    await a.decide(d.marker())
    await a.on("ResetWorkflowExecution", "w", first, decision_finish_event_id=4, reason="again")
    await b.fail_over("b")
    await b.decide(d.complete())
    await regions.clock.jump(86400 + 60)
    assert "WorkflowCompleted" in await b.story()
    await regions.heal()
    for _ in range(3):
        await regions.clock.jump(3600)
        await regions.clock.advance(5)
    assert [await region.everything() for region in regions.all] == before


async def test_a_request_is_known_again_after_a_failover(regions):
    a, b, _ = regions.all
    start = a.spec()
    run_id = (await a.call("StartWorkflowExecution", **start)).run_id
    await regions.cut(b)
    for number in range(30):
        await a.signal(request_id=str(number))
    await regions.heal()
    await b.fail_over("b")
    for number in range(30):
        await b.signal(request_id=str(number))
    assert (await b.call("StartWorkflowExecution", **start)).run_id == run_id
    assert (await b.story()).count("Signaled") == 30


async def test_a_graceful_failover_from_a_stale_view_waits_for_the_real_owner(regions):
    a, b, c = regions.all
    await a.start()
    await regions.cut(c)
    await b.fail_over("b", 30)
    await c.fail_over("c", 30)
    await regions.heal(but=b)
    await b.decide(d.marker())
    assert (await c.record()).HasField("failover_info")
    await regions.heal()
    assert not (await c.record()).HasField("failover_info") and "Marker" in await c.story()


async def test_a_cluster_that_comes_back_hears_of_the_failover_before_it_works(regions):
    a, b, _ = regions.all
    await a.start()
    await a.decide(d.timer(5))
    await a.stop()
    await b.fail_over("b")
    await regions.clock.advance(10)
    await a.restart()
    await regions.heal()
    assert not [row for row in await a.rows(Chunk) if row.first_id > 5 and "@" not in row.branch]


async def test_only_the_active_cluster_says_that_a_run_has_no_worker(regions):
    await regions.a.start()
    await regions.clock.advance(300)
    ask = AskAttention("shop", workflow_id="w")
    answers = [await each.node.channel.call(methods.ATTENTION, ask) for each in regions.all]
    assert [[each.kind for each in answer.troubles] for answer in answers] == [
        ["no_worker"],
        [],
        [],
    ]

"""What a node counts, read as Prometheus would."""

import asyncio
from pathlib import Path

import pytest

from support import decisions
from support.clock import settle
from support.faults import FaultyStore
from support.metrics import scrape
from support.server import Nodes, Server
from tenuto.env import SECOND
from tenuto.metrics import series
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, NotFound, Unavailable, WorkflowExists

FLOW = {"domain": "default", "tasklist": "tasks", "workflowType": "Flow"}
pytestmark = pytest.mark.alone


async def test_calls_are_counted_by_kind_of_error(server):
    await server.start()
    for error, call in [
        (WorkflowExists, server.start()),
        (BadRequest, server.start("")),
        (NotFound, server.signal("nobody")),
        (NotFound, server.start(domain="no-such-domain")),
    ]:
        with pytest.raises(error):
            await call
    found, start = await scrape(server), {"operation": "StartWorkflowExecution"}
    assert found("cadence_requests", domain="default", **start) == 3
    assert found("cadence_latency_count", waits="false", **start) == 4
    assert found("cadence_errors_execution_already_started", **start) == 1
    assert found("cadence_errors_bad_request", **start) == 1
    assert found("cadence_errors_entity_not_exists") == 2
    assert found("cadence_errors") == 0
    assert "no-such-domain" not in found.text
    assert "# TYPE cadence_requests counter\n" in found.text


async def test_each_way_to_close_is_counted_once(server):
    for id, ending in [
        ("a", decisions.complete()),
        ("b", decisions.fail()),
        ("c", decisions.cancel()),
        ("d", decisions.continue_as_new()),
    ]:
        await server.start(id)
        await server.decide(ending)
    await server.on("TerminateWorkflowExecution", "d")
    await server.start("e", timeout=5)
    await server.clock.advance(6)
    found = await scrape(server)
    names = ["success", "failed", "cancel", "continued_as_new", "terminate", "timeout"]
    assert [found(f"workflow_{name}", **FLOW) for name in names] == [1] * 6
    assert found("workflow_started_count", **FLOW) == found("history_count_count") == 6
    await server.clock.jump(100 * 86_400)  # Their deletion is no news.
    assert (await scrape(server))("workflow_success") == 1


async def test_a_closed_history_is_measured(server):
    await server.start()
    await server.decide(decisions.complete(b"x" * 5000))
    found, info = await scrape(server), (await server.describe()).workflow_execution_info
    assert found("history_count_sum") == info.history_length
    assert 5000 < found("history_size_sum") < 6000


async def test_attempts_that_leave_no_event_are_counted(server):
    await server.start()
    for _ in range(2):
        task = await server.decision()
        cause = pb.DECISION_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE
        await server.call("RespondDecisionTaskFailed", task_token=task.task_token, cause=cause)
        await server.clock.advance(1)
    retried = decisions.activity(work=5, heartbeat=2, retry_policy=decisions.policy(attempts=5))
    await server.decide(retried, decisions.activity("b", wait=1, task_list={"name": "nobody"}))
    await server.report("Failed", await server.activity(), failure={"reason": "no"})
    await server.clock.advance(2)
    assert await server.activity() and await server.decision()
    await server.clock.advance(11)
    found = await scrape(server)
    assert {
        name: found(name, **FLOW)
        for name in found.names
        if name.endswith("_timeout") or "fail" in name
        if found(name)
    } == {
        "failed_decisions": 2,
        "tenuto_activity_failures_total": 1,
        "heartbeat_timeout": 1,
        "schedule_to_start_timeout": 1,
        "start_to_close_timeout": 1,
    }


async def test_an_outcome_counts_only_once_it_is_committed():
    async with Server(wrap_store=FaultyStore) as server:
        await server.start()
        task = await server.decision()
        server.store.gate.clear()
        server.store.failures = ["before"]
        answering = asyncio.ensure_future(server.answer(task, decisions.complete()))
        await settle()
        assert (await scrape(server))("workflow_success") == 0
        server.store.gate.set()
        with pytest.raises(Unavailable):
            await answering
        await server.clock.advance(1)
        found = await scrape(server)
        assert found("workflow_success") == 0
        assert found("cadence_errors") == found("persistence_errors", operation="commit") == 1
        await server.answer(task, decisions.complete())
        assert (await scrape(server))("workflow_success") == 1


async def test_a_backlog_that_nobody_polls_shows_with_its_age(server):
    tasks = {"tasklist": "tasks", "tasklistType": "decision"}
    for id in "abc":
        await server.start(id)
    await server.restart(down_for=40)
    found = await scrape(server)
    assert found("task_backlog_per_tl", **tasks) == 3
    assert found("tenuto_task_backlog_age_seconds", **tasks) == pytest.approx(40)

    for _ in "abc":
        await server.decide(decisions.complete())
    waiting = server.begin("PollForDecisionTask", task_list={"name": "tasks"})
    await server.clock.advance(2)
    found = await scrape(server)
    assert (found("task_backlog_per_tl", **tasks), found("tenuto_polls", **tasks)) == (0, 1)
    await server.start("d")
    await waiting
    found = await scrape(server)
    assert (found("poll_success_per_tl", **tasks), found("poll_success_sync_per_tl")) == (4, 1)
    assert found("asyncmatch_latency_per_tl_sum", **tasks) == pytest.approx(120)


async def test_a_cluster_adds_up_to_what_happened():
    async with Nodes() as server:
        for number in range(12):
            await server.start(str(number))
        nodes = [await scrape(node) for node in server.cluster.nodes.values()]
        for name in ("workflow_started_count", "task_backlog_per_tl", "cadence_requests"):
            assert sum(found(name, domain="default") or 0 for found in nodes) == 12, name
        assert sum(found("numshards_gauge") for found in nodes) == nodes[0]("tenuto_shards")


async def test_names_stay_text_and_sticky_lists_share_one(server):
    odd = 'a "b"\\\n/é} 1'
    await server.start(tasks=odd, workflow_type={"name": "x" * 200})
    for name in ("one", "two"):
        sticky = {"name": name, "kind": pb.TASK_LIST_KIND_STICKY}
        server.begin("PollForDecisionTask", task_list=sticky, timeout=5 * SECOND)
    await settle()
    found = await scrape(server)
    assert found("workflow_started_count", tasklist=odd, workflowType="x" * 100) == 1
    assert found("task_backlog_per_tl", tasklist=odd) == 1
    assert found("tenuto_polls", tasklist="__sticky__") == 2
    await server.clock.advance(5)


def test_series_are_bounded_and_totals_stay_right():
    counter = series.Counter("runs", "", ("domain", "tasklist"))
    for number in range(5000):
        counter.add(("greedy", str(number)))
    counter.add(("modest", "tasks"))
    assert counter.values["greedy", series.OTHER] == 5000 - series.SERIES // 2
    assert counter.values["modest", "tasks"] == 1
    for number in range(5000):
        counter.add((str(number), "tasks"))
    assert len(counter.values) <= 1.5 * series.SERIES + 1
    assert sum(counter.values.values()) == 10_001


async def test_the_manual_names_every_metric(server):
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    names = {each.name for each in server.engine.meters.all}
    names |= {each.name for each in await server.node.monitor.read() if each.type == "gauge"}
    ours = (name.removeprefix("cadence_errors_") for name in names if "process_" not in name)
    assert [name for name in ours if f"`{name}`" not in page] == []

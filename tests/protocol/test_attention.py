import pytest

from support import decisions as d
from support.clock import settle
from tenuto.wire import attention, limits, methods, pb
from tenuto.wire.errors import BadRequest

LANE = {"fields": {"tenuto-lane": d.data(b'{"key": "k"}')}}


async def ask(server, *kinds, **fields):
    request = attention.AskAttention("default", list(kinds), **fields)
    return await server.node.channel.call(methods.ATTENTION, request)


async def troubles(server, *kinds, **fields):
    return (await ask(server, *kinds, **fields)).troubles


async def found(server, query):
    page = await server.call("ListWorkflowExecutions", query=query)
    return [each.workflow_execution.workflow_id for each in page.executions]


async def fail_decision(server, details):
    await server.clock.advance(30)
    cause = pb.DECISION_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE
    task = await server.decision()
    fields = {"task_token": task.task_token, "cause": cause, "details": d.data(details)}
    await server.call("RespondDecisionTaskFailed", **fields)


async def test_failing_decisions_show_until_one_completes_though_signals_come(server):
    await server.start()
    for number in range(4):
        assert bool(await found(server, "Attention = 'failing_decision'")) == (number >= 3)
        await fail_decision(server, b"bug %d" % number)
        await server.signal()
    await server.restart()
    (trouble,) = await troubles(server, "failing_decision")
    assert (trouble.workflow_id, trouble.workflow_type, trouble.count) == ("w", "Flow", 4)
    assert (trouble.first.details, trouble.latest.details) == (b"bug 0", b"bug 3")
    assert trouble.since == trouble.first.at < trouble.latest.at
    await server.decide()
    assert await troubles(server) == await found(server, "Attention != missing") == []


async def test_a_decision_that_keeps_killing_its_worker_shows(server):
    await server.start()
    for _ in range(3):
        assert await server.decision()
        await server.clock.advance(60)
    (trouble,) = await troubles(server, "failing_decision", workflow_id="w")
    assert "timed out" in trouble.latest.reason


@pytest.mark.parametrize("ending", ["completes", "is terminated"])
async def test_a_retrying_activity_shows_its_first_and_latest_error(server, ending):
    await server.start(search_attributes={"indexed_fields": {"CustomIntField": d.data(b"7")}})
    await server.decide(d.activity(retry_policy=d.policy(factor=1, attempts=9)))
    for number in range(3):
        assert await troubles(server, "retrying_activity") == []
        failure = {"reason": f"error {number}", "details": bytes(limits.ERROR_BYTES + 1)}
        await server.report("Failed", await server.activity(), failure=failure)
        await server.clock.advance(1)
    await server.restart()
    (trouble,) = await troubles(server, "retrying_activity")
    assert (trouble.subject, trouble.count) == ("Work", 3)
    assert (trouble.first.reason, trouble.latest.reason) == ("error 0", "error 2")
    assert len(trouble.first.details) == len(trouble.latest.details) == limits.ERROR_BYTES
    assert await found(server, "Attention = 'retrying_activity' AND CustomIntField = 7") == ["w"]

    if ending == "completes":
        await server.report("Completed", await server.activity())
    else:
        await server.on("TerminateWorkflowExecution")
    assert await found(server, "Attention != missing") == []
    assert await found(server, "CustomIntField = 7") == ["w"]


async def test_a_task_list_without_a_worker_shows_its_runs(server):
    await server.start("lost", tasks="typo")
    await server.start()
    await server.decide(*(d.activity(id, task_list={"name": "gpu"}) for id in "abc"))
    await server.activity("gpu")
    assert [(t.workflow_id, t.subject) for t in await troubles(server)] == [("lost", "typo")]
    await server.clock.advance(15)
    assert {(t.workflow_id, t.subject, t.count) for t in await troubles(server)} == {
        ("lost", "typo", 1),
        ("w", "gpu", 2),
    }
    answer = await ask(server, limit=1)
    assert (len(answer.troubles), answer.more) == (1, ["no_worker"])


async def test_a_lanes_holder_shows_once_it_is_slow_or_in_trouble(server):
    await server.start(header=LANE)
    await server.decide()
    await server.clock.advance(600)
    assert await troubles(server) == []
    for id in ("second", "third"):
        await server.start(id, header=LANE, tasks="other")
    await server.restart(down_for=299)
    assert await troubles(server) == []
    await server.clock.advance(1)
    (trouble,) = await troubles(server)
    assert (trouble.kind, trouble.workflow_id) == ("holding_lane", "w")
    assert (trouble.subject, trouble.count) == ("key:k", 2)

    await server.on("TerminateWorkflowExecution")
    await settle()
    kinds = [(t.kind, t.workflow_id) for t in await troubles(server)]
    assert kinds == [("no_worker", "second"), ("holding_lane", "second")]
    await server.on("TerminateWorkflowExecution", "third")
    await settle()
    assert await troubles(server, "holding_lane") == []
    domain_id = server.engine.domains.named("default").id
    assert await server.store.attribute_values(domain_id, " waiters", "", 9) == []


async def test_a_holder_carries_the_errors_that_hold_it_up(server):
    await server.start(header=LANE)
    await server.start("second", header=LANE)
    for number in range(3):
        await fail_decision(server, b"bug %d" % number)
    (trouble,) = await troubles(server, "holding_lane")
    assert (trouble.first.details, trouble.latest.details) == (b"bug 0", b"bug 2")


async def test_paused_runs_show_and_only_the_server_sets_the_attribute(server):
    await server.start()
    await server.node.channel.call(methods.PAUSE, attention.Pause("default", "w", "", True, "why"))
    assert [(t.kind, t.subject) for t in await troubles(server)] == [("paused", "why")]
    assert await found(server, "Attention = 'paused'") == ["w"]
    with pytest.raises(BadRequest, match="server sets"):
        await server.start("x", search_attributes={"indexed_fields": {"Attention": d.data(b'"a"')}})

"""Batch jobs, started as Cadence's CLI starts them."""

import json

import pytest

from support import decisions as d
from support.archives import enable
from support.clock import settle
from support.damage import finish
from tenuto.core.builtin import BATCHER
from tenuto.sdk.kept import Kept
from tenuto.wire import batches, limits, pb

OPEN = "WorkflowType = 'Flow' AND CloseTime = missing"
PING = {"SignalParams": {"SignalName": "ping", "Input": '"hi"'}}


async def begin(server, kind, query=OPEN, type=batches.TYPE, **more):
    params = {"DomainName": "default", "Query": query, "Reason": "why", "BatchType": kind}
    params |= {"TerminateParams": {"TerminateChildren": None}, "NonRetryableErrors": None}
    await server.start(
        "job",
        domain=BATCHER,
        workflow_type={"name": type},
        tasks=batches.TASK_LIST,
        input=d.data(json.dumps(params | more).encode()),
        retry_policy=d.policy(10, attempts=0, expiration=10**8, final=["non-retriable-error"]),
        workflow_id_reuse_policy=pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
    )
    await settle()


async def look(server):
    reader = Kept(server.node.system.client(BATCHER).call, server.env, BATCHER)
    job = await finish(server, reader.job("job"))
    return job, json.loads(job.progress or "{}")


async def ended(server):
    for _ in range(120):
        if (found := await look(server))[0].info.close_status:
            return found
        await server.clock.advance(0.5)
    raise AssertionError(found)


async def run(server, kind, query=OPEN, **more):
    await begin(server, kind, query, **more)
    return (await ended(server))[1]


async def started(server, count):
    ids = [f"w{n}" for n in range(count)]
    for id in ids:
        await server.start(id, tasks=id)
    return ids


async def counts(server, ids, event):
    return [(await server.story(id)).count(event) for id in ids]


@pytest.mark.parametrize("type", [batches.TYPE, batches.OLD_TYPE])
async def test_a_job_reaches_every_run_although_each_then_stops_matching(server, type, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_RUNS", 4)
    ids = await started(server, 10)
    await server.start("other", workflow_type={"name": "Other"})
    assert await run(server, "terminate", type=type, PageSize=3) == {
        "PageToken": None,
        "CurrentPage": 4,
        "TotalEstimate": 10,
        "SuccessCount": 10,
        "ErrorCount": 0,
        "RPS": 50,
        "Concurrency": 5,
        "Errors": [],
    }
    assert await counts(server, [*ids, "other"], "WorkflowTerminated") == [1] * 10 + [0]
    terminated = await server.last("WorkflowExecutionTerminated", "w3")
    assert (terminated.reason, terminated.identity) == ("why", "batch job job")


@pytest.mark.parametrize(
    ("kind", "event"), [("signal", "WorkflowSignaled"), ("cancel", "WorkflowCancelRequested")]
)
async def test_a_job_that_loses_its_progress_takes_effect_once(server, kind, event, monkeypatch):
    ids = await started(server, 12)
    with monkeypatch.context() as patch:
        patch.setattr("tenuto.sdk.performer.Performer._reported", lambda *_: None)
        await begin(server, kind, RPS=4, **PING)
        await server.clock.advance(1.6)
        assert 4 < sum(await counts(server, ids, event)) < 12
        await server.restart(down_for=2)
    assert (await ended(server))[1]["SuccessCount"] == 12
    assert await counts(server, ids, event) == [1] * 12


async def test_a_job_keeps_its_pace_shows_its_progress_and_can_be_tuned_and_stopped(server):
    ids = await started(server, 30)
    await begin(server, "signal", RPS=2, **PING)
    await server.clock.advance(3.2)
    assert sum(await counts(server, ids, "Signaled")) == 7
    _, progress = await look(server)
    assert progress["SuccessCount"] in (4, 6) and progress["TotalEstimate"] == 30
    tuning = {"signal_name": batches.TUNE, "domain": BATCHER}
    await server.signal("job", b'{"RPS": 5, "Concurrency": 0}', **tuning)
    await server.clock.advance(2.9)
    assert sum(await counts(server, ids, "Signaled")) == 19
    assert (await look(server))[1]["RPS"] == 5
    await server.on("TerminateWorkflowExecution", "job", domain=BATCHER)
    await server.clock.advance(10)
    assert sum(await counts(server, ids, "Signaled")) <= 23
    assert (await server.last("WorkflowExecutionSignaled", ids[-1])).input.data == b'"hi"'


@pytest.mark.parametrize(("kind", "event"), [("signal", "Signaled"), ("terminate", "Terminated")])
async def test_a_run_that_continues_as_new_is_followed_but_a_new_start_is_not(server, kind, event):
    ids = await started(server, 2)
    await server.clock.advance(1)
    await server.start("newest")
    await begin(server, kind, RPS=1, **PING)
    await server.decide(d.continue_as_new(), tasks="w0")
    await server.decide(d.continue_as_new(), tasks="w0")
    await server.decide(d.fail(), tasks="w1")
    await server.start("w1")
    assert (await ended(server))[1]["SuccessCount"] == 3
    assert await counts(server, ids, event) == [1, 0]


async def test_a_job_that_is_reset_and_chooses_anew_reaches_no_chain_again(server):
    ids = await started(server, 1)
    await run(server, "signal", **PING)
    await server.decide(d.continue_as_new(), tasks="w0")
    await server.on("ResetWorkflowExecution", "job", domain=BATCHER, decision_finish_event_id=4)
    assert (await ended(server))[1]["SuccessCount"] == 1
    assert await counts(server, ids, "Signaled") == [0]


async def test_a_chain_is_followed_from_a_run_that_has_left_for_the_archive(archiving):
    server = archiving
    await enable(server)
    ids = await started(server, 1)
    for n in range(2):
        await server.clock.advance(1)
        await server.start(f"newer{n}")
    await begin(server, "signal", RPS=1, **PING)
    await server.decide(d.continue_as_new(), tasks="w0")
    await server.clock.advance(1)
    assert (await server.call("CountWorkflowExecutions", query="WorkflowID = 'w0'")).count == 1
    assert (await ended(server))[1]["SuccessCount"] == 3
    assert await counts(server, ids, "Signaled") == [1]


async def family(server):
    abandon = {"parent_close_policy": pb.PARENT_CLOSE_POLICY_ABANDON}
    await server.start()
    await server.decide(d.child(**abandon))
    await server.decide(d.child("grandchild", task_list={"name": "x"}, **abandon), tasks="kids")
    return ["w", "child", "grandchild"]


@pytest.mark.parametrize(
    ("kind", "more", "reached"),
    [
        ("terminate", {}, [1, 1, 1]),
        ("terminate", {"TerminateParams": {"TerminateChildren": False}}, [1, 0, 0]),
        ("cancel", {}, [1, 0, 0]),
        ("cancel", {"CancelParams": {"CancelChildren": True}}, [1, 1, 1]),
    ],
)
async def test_children_are_taken_along_as_in_cadence(server, kind, more, reached):
    ids = await family(server)
    await run(server, kind, **more)
    event = " WorkflowTerminated" if kind == "terminate" else " WorkflowCancelRequested"
    assert await counts(server, ids, event) == reached


async def test_the_children_of_a_run_that_ended_by_itself_are_left_alone(server):
    ids = await family(server)
    await server.clock.advance(1)
    await server.start("newest", tasks="x")
    await begin(server, "terminate", RPS=1)
    await server.decide(d.complete())
    await ended(server)
    assert await counts(server, ids, " WorkflowTerminated") == [0, 0, 0]


async def test_a_workflow_id_is_reset_once_and_a_run_without_a_point_is_an_error(server):
    await started(server, 2)
    await server.decide(d.continue_as_new(), tasks="w0")
    await server.clock.advance(1)
    await server.decide(d.timer(500), tasks="w0")
    asked = {"ResetParams": {"ResetType": "LastDecisionCompleted"}}
    progress = await run(server, "reset", "WorkflowType = 'Flow'", **asked)
    assert (progress["SuccessCount"], progress["ErrorCount"]) == (1, 1)
    assert progress["Errors"] == ["w1: The run has no completed decision."]
    assert (await server.call("CountWorkflowExecutions", query="WorkflowID = 'w0'")).count == 3
    assert await server.decision("w0")


async def test_runs_are_paused_and_resumed_and_schedules_are_spared(server):
    ids = await started(server, 3)
    action = {"start_workflow": {"workflow_type": {"name": "T"}, "task_list": {"name": "t"}}}
    spec = {"cron_expression": "0 0 * * *"}
    await server.call("CreateSchedule", schedule_id="s", spec=spec, action=action)
    assert (await run(server, "pause", "CloseTime = missing"))["TotalEstimate"] == 3
    assert not any([await server.decision(id) for id in ids])
    assert (await run(server, "resume", "Attention = 'paused'"))["SuccessCount"] == 3
    assert (await run(server, "refresh"))["SuccessCount"] == 3
    assert all([await server.decision(id) for id in ids])


@pytest.mark.parametrize(
    ("kind", "more", "why"),
    [
        ("replicate", {}, "'replicate' - at `$.BatchType`"),
        ("signal", {}, "signal name"),
        ("reset", {}, "needs ResetParams"),
        ("cancel", {"Query": " "}, "needs a DomainName, a Query and a Reason"),
        ("cancel", {"Query": "Nope = 1"}, "Nope"),
        ("cancel", {"DomainName": "nope"}, "no domain 'nope'"),
        ("cancel", {"RPS": "fast"}, "$.RPS"),
    ],
)
async def test_a_bad_job_fails_at_once_and_is_not_retried(server, kind, more, why):
    await begin(server, kind, **more)
    job, _ = await look(server)
    assert job.info.close_status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_FAILED
    assert why in job.trouble

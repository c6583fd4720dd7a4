import itertools
import json
from collections import Counter

import pytest

from support import decisions as d
from support.clock import settle
from support.imports import Source
from tenuto.env import SECOND
from tenuto.wire import methods, pb
from tenuto.wire.errors import (
    BadRequest,
    DeadlineExceeded,
    NotFound,
    ServiceBusy,
    TooLarge,
    Unimplemented,
)
from tenuto.wire.imports import Piece, Stamp
from tenuto.wire.values import attributes, span

DAY = 86400
HISTORY, DESCRIBE = "GetWorkflowExecutionHistory", "DescribeWorkflowExecution"
ENDED = "It or a child was ended there, but goes on here."


@pytest.fixture
async def source(server):
    async with Source(server) as running:
        yield running


class Cut(BaseException):
    """The command is killed."""


def cut_at(name, count):
    calls = itertools.count(1)

    async def relay(called, _request, send):
        if called == name and next(calls) >= count:
            raise Cut
        return await send()

    return relay


def problems(report):
    return [(each.workflow_id, each.problem) for each in report.problems]


async def use_domain(name, *servers, **fields):
    retention = {"workflow_execution_retention_period": d.seconds(3 * DAY)}
    await servers[0].call("RegisterDomain", name=name, **retention | fields)
    for server in servers:
        server.domain = name


async def test_a_domain_comes_with_its_settings_attributes_and_closed_runs(server, source):
    await use_domain("shop", source, server, description="Orders", data={"team": "a"})
    await source.call("AddSearchAttribute", search_attribute={"Tier": pb.INDEXED_VALUE_TYPE_INT})
    await source.start(memo={"fields": {"note": d.data(b"1")}})
    await source.decide(d.upsert(Tier=b"7"), d.complete())
    before = await source.everything()

    report = await source.move()

    assert (report.closed, report.copied, report.search_attributes) == (1, 1, 1)
    assert await source.everything() == before
    theirs, ours = [
        (await each.call("DescribeDomain", name="shop")).domain for each in (source, server)
    ]
    assert ours == theirs
    assert await server.history() == await source.history()
    (found,) = (await server.call("ListWorkflowExecutions", query="Tier = 7")).executions
    assert found.close_status and found.memo.fields["note"].data == b"1"


async def test_a_dry_run_counts_and_changes_nothing(server, source):
    await use_domain("shop", source, server)
    await source.start()
    before = await server.everything()
    report = await source.move(is_dry=True)
    assert (report.open, report.copied, report.events, report.problems) == (1, 1, 2, [])
    assert await server.everything() == before


async def test_nothing_happens_to_a_held_run_until_it_is_released(server, source):
    await source.start("closed")
    await source.decide(d.complete())
    await source.start("timer", timeout=99 * DAY)
    await source.decide(d.timer(60), d.activity(whole=99 * DAY))
    await source.start("short", timeout=60, tasks="short")
    await source.start("cron", cron_schedule="* * * * *", timeout=99 * DAY, tasks="cron")
    ids = "closed", "timer", "short", "cron"
    assert (await source.move(hold=True)).held == 4
    copied = [await server.story(id) for id in ids]

    await server.clock.jump(40 * DAY)
    await server.restart()

    assert [await server.story(id) for id in ids] == copied
    assert await server.activity() is None and await server.decision("short") is None
    for call in (server.signal("timer"), server.start("new")):
        with pytest.raises(ServiceBusy, match="being imported"):
            await call
    report = await source.move()
    assert report.problems == [] and report.held == 0
    assert await server.activity() and await server.decision("cron")
    assert (await server.story("timer")).count("TimerFired") == 1
    assert await server.story("closed") == copied[0]  # Long past its retention, it has a day more.
    await server.clock.jump(DAY + 60)
    await server.clock.advance(60)
    with pytest.raises(NotFound):
        await server.describe("closed")


async def test_a_timer_and_a_retry_keep_their_times(server, source):
    await source.start()
    retried = d.activity(whole=1000, retry_policy=d.policy(initial=50, attempts=2))
    await source.decide(d.timer(100), retried)
    task = await source.activity()
    await source.call(
        "RecordActivityTaskHeartbeat", task_token=task.task_token, details=d.data(b"half")
    )
    await source.report("Failed", task, failure={"reason": "boom"})
    await server.clock.advance(20)

    await source.move()

    theirs, ours = [(await each.describe()).pending_activities for each in (source, server)]
    assert ours == theirs
    await server.clock.advance(29)
    assert await server.activity() is None
    await server.clock.advance(1)
    task = await server.activity()
    assert (task.attempt, task.heartbeat_details.data) == (1, b"half")
    await server.report("Failed", task, failure={"reason": "last"})
    assert (await server.last("ActivityTaskStarted")).last_failure.reason == "boom"
    await server.clock.advance(49)
    assert "TimerFired" not in await server.story()
    await server.clock.advance(1)
    assert "TimerFired" in await server.story()


@pytest.mark.parametrize("policy", [None, d.policy()], ids=["once", "retried"])
async def test_a_running_activity_can_be_answered_with_cadences_token(server, source, policy):
    await use_domain("shop", source, server)
    run_id = await source.start()
    await source.decide(d.activity(retry_policy=policy))
    await source.activity()
    await source.move()
    assert await server.activity() is None

    domain = (await source.call("DescribeDomain", name="shop")).domain
    token = {"domainId": domain.id, "workflowId": "w", "runId": run_id, "scheduleId": 5}
    await server.call("RespondActivityTaskCompleted", task_token=json.dumps(token).encode())
    assert await server.story(after=5) == "ActivityStarted ActivityCompleted DecisionScheduled"
    with pytest.raises(BadRequest, match="task token"):
        await server.call("RespondActivityTaskCompleted", task_token=b"{}")


async def test_signals_buffered_behind_a_decision_are_reported_or_waited_for(server, source):
    await source.start()
    await source.decision()
    await source.signal()

    report = await source.move(wait=0)
    assert problems(report) == [
        ("w", "A decision is in flight. Signals and results may be buffered behind it.")
    ]
    assert report.held == 1

    assert (await source.move()).problems == []
    assert await server.story(after=3) == "DecisionTimedOut WorkflowSignaled DecisionScheduled"
    assert await server.decision()


async def test_a_failing_decision_goes_on_without_its_transient_events(server, source):
    await source.start()
    await source.call(
        "RespondDecisionTaskFailed", task_token=(await source.decision()).task_token, cause=1
    )

    async def with_transient(name, _request, send):
        reply = await send()
        if name == HISTORY:
            reply.history.events.add(event_id=5, decision_task_scheduled_event_attributes={})
        return reply

    assert (await source.move(reading=with_transient)).events == 4
    task = await server.decision()
    assert task.attempt == 1
    await server.answer(task, d.complete())
    assert (await server.story()).endswith("DecisionCompleted WorkflowCompleted")


def as_of(lengths):
    """The source shows some runs as they were earlier, with only so many events."""

    async def relay(name, request, send):
        reply = await send()
        if name == DESCRIBE and (id := request.workflow_execution.workflow_id) in lengths:
            reply.workflow_execution_info.history_length = lengths[id]
            reply.ClearField("pending_decision")
            if id == "parent" and not reply.pending_children:
                reply.pending_children.add(initiated_id=5)
        return reply

    return relay


@pytest.mark.parametrize("length", [5, 6], ids=["initiated", "started"])
@pytest.mark.parametrize("has_closed", [False, True], ids=["open", "closed"])
async def test_a_parent_that_was_behind_its_child_hears_of_it_once(
    server, source, length, has_closed
):
    await source.start("parent")
    await source.decide(
        d.child(workflow_id_reuse_policy="WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE")
    )
    if has_closed:
        await source.decide(d.complete(b"42"), tasks="kids")

    assert (await source.move(reading=as_of({"parent": length}))).problems == []
    if not has_closed:
        await server.decide(d.complete(b"42"), tasks="kids")

    await server.clock.advance(5)
    told = [each for each in (await server.story("parent")).split() if each.startswith("Child")]
    assert told == ["ChildWorkflowStarted", "ChildWorkflowCompleted"]
    assert (await server.last("ChildWorkflowExecutionCompleted", "parent")).result.data == b"42"
    assert (await server.call("CountWorkflowExecutions")).count == 2


async def test_a_cancel_and_a_signal_on_their_way_are_sent_from_here(server, source):
    await source.start("other", tasks="other")
    await source.start()
    await source.decide(d.cancel_other("other"), d.signal("other"))

    report = await source.move(reading=as_of({"w": 6, "other": 2}), wait=0, force=True)

    assert problems(report) == [("w", "The signal of event 6 is on its way, and may arrive twice.")]
    await server.clock.advance(5)
    assert await server.story("other", after=2) == "WorkflowCancelRequested WorkflowSignaled"
    assert "ExternalWorkflowSignaled" in await server.story()


async def test_kin_in_another_domain_have_to_come_too(server, source):
    await use_domain("kids", source)
    source.domain = "default"
    await source.start()
    await source.decide(d.child(domain="kids"))
    source.domain = "kids"
    assert problems(await source.move()) == [
        ("child", "Its parent or child w is not here. Import default too.")
    ]
    source.domain = "default"
    assert (await source.move()).problems == []
    await server.decide()
    source.domain = server.domain = "kids"
    assert (await source.move()).problems == []
    await server.decide(d.complete(), tasks="kids")
    server.domain = "default"
    assert "ChildWorkflowCompleted" in await server.story()


async def test_runs_that_a_lagging_listing_lacks_are_found_by_their_kin(server, source):
    first = await source.start()
    await source.decide(d.continue_as_new())
    await source.decide(d.child())

    async def lagging(name, _request, send):
        reply = await send()
        if name == "ListOpenWorkflowExecutions":
            reply.ClearField("executions")
        return reply

    report = await source.move(reading=lagging)
    assert (report.open, report.closed, report.problems) == (2, 1, [])
    assert attributes((await server.history())[0]).continued_execution_run_id == first
    assert await server.decision("kids")


async def test_the_verification_reports_what_moved_meanwhile(server, source):
    await source.start()

    async def busy(name, _request, send):
        if name == "ListSchedules":  # Between the copy and the verification.
            await source.signal()
            await source.start("new")
        return await send()

    report = await source.move(reading=busy)
    moved = "It moved at the source during the import."
    assert (problems(report), report.held) == ([("new", moved), ("w", moved)], 2)
    assert await server.decision() is None

    report = await source.move()
    assert (report.unchanged, report.released, report.problems) == (2, 2, [])
    assert await server.history() == await source.history()


async def test_a_repeat_updates_only_runs_that_have_not_moved_here(server, source):
    for id in ("there", "here", "both", "neither"):
        await source.start(id)
    await source.move()
    for side, id in ((source, "there"), (source, "both"), (server, "both"), (server, "here")):
        await side.signal(id, b"old" if side is source else b"new")
    await source.start("rival")
    rival = await server.start("rival")

    report = await source.move(force=True)

    assert (report.updated, report.unchanged, report.kept) == (1, 2, 2)
    said = "It has moved at the source, and was not copied."
    assert problems(report) == [
        ("both", f"{said} It has also moved here."),
        ("rival", f"{said} Its workflow id has another run here, {rival}."),
    ]
    for id, value in (("there", b"old"), ("here", b"new"), ("both", b"new")):
        assert (await server.last("WorkflowExecutionSignaled", id)).input.data == value
    tasks = [await server.decision() for _ in range(6)]
    assert len({task.workflow_execution.workflow_id for task in tasks[:5]}) == 5 and not tasks[5]


async def test_what_the_sources_clock_does_after_the_release_is_not_copied(server, source):
    await source.start()
    await source.decide(d.activity(whole=100))
    await source.move()
    await server.report("Completed", await server.activity())
    await server.clock.advance(101)
    assert "ActivityTimedOut" in await source.story()
    report = await source.move()
    assert (report.kept, report.problems) == (1, [])
    assert "ActivityTimedOut" not in await server.story()


async def test_an_import_that_is_cut_in_a_long_history_resumes_there(server, source):
    await source.start()
    await source.decide(*(d.marker() for _ in range(2100)), d.activity())
    with pytest.raises(BaseExceptionGroup) as caught:
        await source.move(writing=cut_at("ImportRun", 2))
    assert caught.group_contains(Cut)
    assert (await server.call("CountWorkflowExecutions")).count == 0

    assert (await source.move()).events == 1105
    assert await server.history() == await source.history()
    assert await server.activity()


async def test_a_release_that_is_cut_is_finished_by_the_next_import(server, source):
    await source.start("a")
    await source.start("b")

    async def cut(name, request, send):
        if name == "ImportedRun" and (request.action, request.workflow_id) == ("release", "b"):
            await server.env.sleep(SECOND)
            raise Cut
        return await send()

    with pytest.raises(BaseExceptionGroup):
        await source.move(writing=cut)
    await server.decide(d.signal("b"))
    with pytest.raises(ServiceBusy, match="has not been released"):
        await server.signal("b")
    assert "Signaled" not in await server.story("b")

    assert (await source.move()).released == 1
    await server.clock.advance(60)
    assert "WorkflowSignaled" in await server.story("b")


async def test_a_busy_old_source_with_small_replies_is_read_at_the_rate(server, source):
    for number in range(20):
        await source.start(f"w{number}")
    calls, began = Counter(), server.clock.now()

    async def awkward(name, request, send):
        calls[name] += 1
        if name == "ListSchedules":
            raise Unimplemented("unrecognized procedure")
        if name.startswith("List") and request.page_size > 5:
            raise TooLarge("too large")
        if name == DESCRIBE and calls[name] <= 5:
            raise ServiceBusy("rate limit")
        return await send()

    report = await source.move(reading=awkward, rps=10)
    assert (report.released, report.remarks) == (20, ["The source has no schedule API."])
    assert server.clock.now() - began >= 6 * SECOND  # Three calls for each run.
    assert all(name.startswith(("Describe", "Get", "List")) for name in calls)


@pytest.mark.parametrize("damage", ["gap", "none"])
async def test_a_run_with_a_damaged_history_is_reported_and_holds_the_rest(server, source, damage):
    await source.start("bad")
    await source.start("good")

    async def damaged(name, request, send):
        reply = await send()
        if name == HISTORY and request.workflow_execution.workflow_id == "bad":
            if damage == "none":
                raise NotFound("Requested workflow history not found.")
            del reply.history.events[0]
        return reply

    report = await source.move(reading=damaged)
    ((id, problem),) = problems(report)
    assert (id, report.held) == ("bad", 1) and problem.startswith("It could not be copied.")


async def test_the_sources_failover_versions_are_dropped(server, source):
    await source.start()

    async def failed_over(name, _request, send):
        reply = await send()
        for event in reply.history.events if name == HISTORY else ():
            event.version = 100 + event.event_id
        return reply

    await source.move(reading=failed_over)
    await server.decide(d.complete())
    assert len({event.version for event in await server.history()}) == 1


async def test_a_copy_is_made_anew_if_the_sources_history_was_rewritten(server, source):
    await source.start()

    async def losing_branch(name, _request, send):
        reply = await send()
        if name == HISTORY:
            reply.history.events[-1].event_time.seconds += 1
        return reply

    await source.move(reading=losing_branch, hold=True)
    await source.signal()
    assert (await source.move()).problems == []
    assert await server.history() == await source.history()


async def test_schedules_arrive_paused_and_are_left_alone_once_resumed(server, source):
    action = {"start_workflow": {"workflow_type": {"name": "Job"}, "task_list": {"name": "jobs"}}}
    spec = {"cron_expression": "0 * * * *"}
    await source.call("CreateSchedule", schedule_id="s", spec=spec, action=action)

    async def without_scheduler(name, _request, send):
        if name == "DescribeSchedule":
            raise DeadlineExceeded("No answer.")
        return await send()

    report = await source.move(reading=without_scheduler)
    assert problems(report) == [("cadence-scheduler:s", "It could not be copied. No answer.")]

    report = await source.move()

    assert report.remarks == ["The schedule s still fires at the source. Pause it there."]
    found = await server.call("DescribeSchedule", schedule_id="s")
    assert found.state.paused and found.spec.cron_expression == "0 * * * *"
    await server.call("UnpauseSchedule", schedule_id="s")
    await source.move()
    assert not (await server.call("DescribeSchedule", schedule_id="s")).state.paused


async def test_a_cron_chain_goes_on_with_its_last_result(server, source):
    await source.start(cron_schedule="@every 1m")
    await server.clock.advance(60)
    await source.decide(d.complete(b"first"))
    await source.move()
    assert await server.decision() is None
    await server.clock.advance(60)
    task = await server.decision()
    assert attributes(task.history.events[0]).last_completion_result.data == b"first"
    await server.answer(task, d.complete())
    assert span(attributes((await server.history())[0]).first_decision_task_backoff) == 60 * SECOND


async def test_imports_that_would_do_harm_are_refused(server, source):
    source.domain = "missing"
    with pytest.raises(NotFound, match="The source has no domain 'missing'"):
        await source.move()
    source.domain, source.target = "default", source
    with pytest.raises(BadRequest, match="has or had the source's domain default itself"):
        await source.move()
    source.target = server
    await source.move()
    await server.clock.jump(31 * DAY)
    with pytest.raises(BadRequest, match="would run again"):
        await source.move()


async def test_a_bad_piece_is_refused_and_leaves_nothing(server, source):
    await source.move(hold=True)
    run_id = await source.start()
    events, described = await source.history(), await source.describe()
    before = await server.everything()
    for history, complaint in (
        (b"\xff", "history"),
        (b"", "must have its first event"),
        (pb.History(events=events[1:]).SerializeToString(), None),
        (pb.History(events=events[:1] * 2).SerializeToString(), "out of place"),
        (pb.History(events=events[:1]).SerializeToString(), "does not fit"),
    ):
        piece = Piece("default", "w", run_id, 1, 0, history, described.SerializeToString(), Stamp())
        call = server.node.channel.call(methods.IMPORT_RUN, piece)
        if complaint is None:
            assert (await call).state == "absent"
            continue
        with pytest.raises(BadRequest, match=complaint):
            await call
    await settle()
    assert await server.everything() == before


async def test_cleaning_up_the_source_terminates_nothing_here(server, source):
    await source.start()
    await source.decide(d.timer(100))
    await source.move()
    await source.on("TerminateWorkflowExecution", identity="cleaner")

    report = await source.move()

    await server.clock.advance(100)
    assert (await server.story()).endswith("TimerFired DecisionScheduled")
    assert problems(report) == [("w", "It has moved at the source, and was not copied. " + ENDED)]


async def test_a_parent_is_not_told_that_a_child_which_goes_on_here_timed_out(server, source):
    await source.start()
    await source.decide(d.child(execution_start_to_close_timeout=d.seconds(100)))
    await source.decide()
    await source.move()
    await server.clock.advance(50)
    await server.decide(d.continue_as_new(), tasks="kids")
    await server.clock.advance(60)
    await source.signal()

    report = await source.move(force=True)

    assert "ChildWorkflowTimedOut" in await source.story()
    assert "ChildWorkflowTimedOut" not in await server.story()
    assert problems(report) == [("w", "It has moved at the source, and was not copied. " + ENDED)]


async def test_an_unlisted_run_that_could_not_be_copied_stays_a_problem(server, source):
    await source.start()
    await source.decide(d.continue_as_new())
    last = (await source.describe()).workflow_execution_info.workflow_execution.run_id

    async def lagging(name, request, send):
        reply = await send()
        if name == "ListOpenWorkflowExecutions":
            reply.ClearField("executions")
        if name == HISTORY and request.workflow_execution.run_id == last:
            raise NotFound("No history.")
        return reply

    report = await source.move(reading=lagging)
    assert problems(report) == [("w", "It could not be copied. No history.")]


async def test_a_run_that_cannot_be_updated_is_counted_as_held(server, source):
    await source.start()
    await source.move(hold=True)
    await source.signal()

    async def damaged(name, _request, send):
        if name == HISTORY:
            raise NotFound("No history.")
        return await send()

    report = await source.move(reading=damaged, force=True)
    assert (report.held, report.released) == (1, 0)
    assert source.job.advice().endswith("stays held until an import can copy it.")


async def test_a_failing_decision_takes_a_signal_that_a_later_import_brings(server, source):
    await source.start()
    await source.call(
        "RespondDecisionTaskFailed", task_token=(await source.decision()).task_token, cause=1
    )
    await source.move(hold=True)
    await source.signal()
    await source.move()
    await server.decide(d.complete())
    assert await server.story(after=4) == (
        "WorkflowSignaled DecisionScheduled DecisionStarted DecisionCompleted WorkflowCompleted"
    )


async def test_a_schedule_does_not_catch_up_on_what_the_source_fired(server, source):
    action = {"start_workflow": {"workflow_type": {"name": "Job"}, "task_list": {"name": "jobs"}}}
    spec, policies = (
        {"cron_expression": "@every 1h"},
        {"catch_up_policy": "SCHEDULE_CATCH_UP_POLICY_ONE"},
    )
    await source.call(
        "CreateSchedule", schedule_id="s", spec=spec, action=action, policies=policies
    )
    await source.move(hold=True)
    await server.clock.jump(3600)
    await server.clock.advance(5)
    await source.decide(d.complete(), tasks="jobs")
    await source.call("PauseSchedule", schedule_id="s")

    async def with_cadences_request_ids(name, _request, send):
        reply = await send()
        if name == HISTORY:
            attributes(reply.history.events[0]).request_id = "another"
        return reply

    assert (await source.move(reading=with_cadences_request_ids)).problems == []

    await server.call("UnpauseSchedule", schedule_id="s")

    assert await server.decision("jobs") is None
    await server.clock.jump(3600)
    await server.clock.advance(5)
    assert await server.decision("jobs")

"""Each way of damaging a store is found and mended, and the workflow then goes on if it can."""

import base64
import json

import pytest

import tenuto
from support import decisions as d
from support import stores
from support.damage import Rows, fix, kept, scan
from tenuto.core.state import Message, Timer, WorkflowRecord
from tenuto.engine import saved
from tenuto.env import DAY
from tenuto.store import protocol as p
from tenuto.store.cassandra.indexes import WAKEUPS
from tenuto.wire import lanes, methods, pb, scans
from tenuto.wire.errors import Internal, NotFound

JUNK = b"\xc1\xff junk"
TAGGED = "CustomKeywordField = 'x'"


async def mend(server, *invariants, **scope):
    """The scan finds just these, the fix mends them, and a second scan is clean."""
    await server.restart(down_for=2)
    found = await scan(server)
    assert {(f.invariant, f.result) for f in found} == {(name, "corrupted") for name in invariants}
    fixed = await fix(server, **scope)
    assert {f.result for f in fixed} == {"fixed"}, fixed
    assert await scan(server) == []
    return fixed


async def test_a_call_that_meets_a_damaged_history_says_so(server, caplog):
    await server.start()
    await Rows(server).rewrite_history(lambda _: [])
    await server.restart()
    with pytest.raises(Internal, match=r"history is damaged\. Event 1 .* admin database scan"):
        await server.history()
    caplog.clear()
    await scan(server)
    await fix(server)


async def midway(server, count=1):
    """A run with a timer, an attribute, and activities that wait in a backlog."""
    await server.start()
    activities = [d.activity(f"a{n}", whole=3000) for n in range(count)]
    await server.decide(*activities, d.timer(60), d.upsert(CustomKeywordField=b'"x"'))
    return Rows(server)


async def finishes(server, count=1):
    for _ in range(count):
        await server.report("Completed", await server.activity())
    assert await server.activity() is None
    await server.clock.advance(60)
    await server.decide(d.complete())
    story = await server.story()
    assert (story.count("ActivityCompleted"), story.count("TimerFired")) == (count, 1)
    assert story.endswith("WorkflowCompleted")


async def no_record(rows):
    await rows.id()
    await rows.write(p.DeleteWorkflow(*rows.key))


async def record_of_junk(rows):
    await rows.write(p.PutWorkflow(*rows.key, JUNK))


async def pointer_to_nothing(rows):
    await rows.write(p.PutWorkflow(*rows.key, saved.encode(WorkflowRecord("", 1))))


async def no_row(rows):
    await rows.lose(p.PutRun)


async def only_history(rows):
    await rows.write(p.DeleteRun(await rows.id()))


async def only_history_and_listing(rows):
    await rows.lose(p.PutRun)
    await rows.write(p.DeleteWorkflow(*rows.key))


async def state_of_junk(rows):
    await rows.put(data=JUNK)


async def forgotten_timer(rows):
    async with rows.head() as head:
        head.items = {id: item for id, item in head.items.items() if not isinstance(item, Timer)}


async def wrong_facts(rows):
    async with rows.head() as head:
        head.facts.task_list = "elsewhere"


async def forgotten_attribute(rows):
    await rows.write(p.DeletePart(await rows.id(), "search"))


async def late_wake_up(rows):
    await rows.put(wake_at=2**60)


async def task_not_in_backlog(rows):
    await rows.write(*(p.Dequeue(*row[:3]) for row in await rows.own(p.Queued)))


async def tasks_of_nobody(rows):
    (row,) = await rows.own(p.Queued)
    await rows.write(row._replace(position=5), row._replace(queue=row.queue + "2", run_id="gone"))


async def no_listing(rows):
    await rows.lose(p.Listing, p.PutAttribute)


async def listed_as_closed(rows):
    await rows.write(p.UpdateListing(await rows.id(), 1, 1, 0, 2, 9, b""))


async def listing_of_nobody(rows):
    (listing,) = await rows.own(p.Listing)
    await rows.write(listing._replace(run_id="gone"))


STRAY = "abandoned_task_list"
DAMAGES = {
    no_record: ["open_current_execution"],
    record_of_junk: ["open_current_execution", "concrete_execution_exists"],
    pointer_to_nothing: ["open_current_execution"],
    no_row: ["concrete_execution_exists", "search_entry", STRAY],
    only_history: ["concrete_execution_exists", STRAY],
    only_history_and_listing: ["search_entry", STRAY],
    state_of_junk: ["state_matches_history", STRAY],
    forgotten_timer: ["state_matches_history"],
    wrong_facts: ["state_matches_history"],
    forgotten_attribute: ["state_matches_history", "search_entry"],
    late_wake_up: ["wake_up"],
    task_not_in_backlog: ["backlog_task"],
    tasks_of_nobody: [STRAY],
    no_listing: ["search_entry"],
    listed_as_closed: ["search_entry"],
    listing_of_nobody: ["search_entry"],
}


@pytest.mark.parametrize("damage", DAMAGES, ids=lambda damage: damage.__name__)
async def test_a_damaged_run_is_mended_and_finishes(server, damage):
    await damage(await midway(server))
    await mend(server, *DAMAGES[damage])
    (info,) = (await server.call("ListOpenWorkflowExecutions")).executions
    assert info.search_attributes.indexed_fields["CustomKeywordField"].data == b'"x"'
    await finishes(server)


async def test_damage_behind_a_running_node_is_found_although_its_cache_is_sound(server):
    await state_of_junk(await midway(server))
    assert {f.invariant for f in await scan(server)} == {"state_matches_history", STRAY}
    assert {f.result for f in await fix(server)} == {"fixed"}
    await finishes(server)


async def test_a_run_is_found_by_its_attributes_again(server):
    rows = await midway(server)
    await rows.write(p.ClearAttributes(await rows.id()))
    assert (await server.call("CountWorkflowExecutions", query=TAGGED)).count == 0
    await mend(server, "search_entry")
    assert (await server.call("CountWorkflowExecutions", query=TAGGED)).count == 1


async def test_a_run_that_cassandras_index_has_lost_wakes_again(server):
    if server.raw.backend != "cassandra":
        pytest.skip("Other stores keep that index by themselves.")
    row, session = await (await midway(server)).row(), server.raw._store._session
    where = "WHERE id = ? AND position = ? AND run_id = ?"
    entry = WAKEUPS.id(WAKEUPS.bucket(row.wake_at)), row.wake_at, row.run_id
    ((stamp,),) = stores._wait(
        session.rows(f"SELECT WRITETIME(live) FROM $index_rows {where}", *entry)
    )
    stores._wait(session.rows(f"DELETE FROM $index_rows USING TIMESTAMP ? {where}", stamp, *entry))
    await mend(server, "wake_up")
    await finishes(server)


async def test_a_run_with_a_damaged_page_runs_each_task_once(server):
    rows = await midway(server, 70)
    running = await server.activity()
    page, *_ = [part for part in await rows.own(p.PutPart) if part.key.startswith("page/")]
    await rows.write(page._replace(data=JUNK), page._replace(key="page/99"))
    await mend(server, "state_matches_history", STRAY)
    await server.report("Completed", running)
    for _ in range(69):
        await server.report("Completed", await server.activity())
    assert await server.activity() is None
    assert not (await server.describe()).pending_activities


async def test_buffered_signals_survive_the_loss_of_the_state(server):
    await server.start(decision_timeout=200)
    task = await server.decision()
    await server.signal(value=b"1")
    await server.signal(value=b"2")
    await state_of_junk(Rows(server))
    await mend(server, "state_matches_history")
    await server.answer(task)
    assert await server.story(after=4) == "WorkflowSignaled WorkflowSignaled DecisionScheduled"


async def test_a_state_from_an_old_backup_catches_up_with_its_history(server):
    await server.start()
    task, rows = await server.decision(), Rows(server)
    await server.signal(value=b"once")
    old = [await rows.row(), *await rows.own(p.PutPart)]
    await server.answer(task, d.activity(whole=3000), d.timer(60))
    await rows.write(*old)
    await mend(server, "state_matches_history", STRAY)
    await finishes(server)
    assert (await server.story()).count("WorkflowSignaled") == 1


async def test_a_parent_hears_of_a_close_that_only_history_knew(server):
    await server.start()
    await server.decide(d.child())
    await server.decide()
    parent, child = Rows(server), Rows(server, "child")
    before = await parent.row(), sorted(await parent.own(p.Chunk))
    await server.decide(d.complete(), tasks="kids")
    await task_not_in_backlog(parent)
    await parent.write(before[0])
    await parent.rewrite_history(lambda _: before[1])
    await state_of_junk(child)
    await mend(server, "state_matches_history")
    assert "ChildWorkflowCompleted" in await server.story()


async def test_a_lost_message_is_sent_after_all(server):
    await server.start()
    await server.start("other", tasks="others")
    rows, courier = Rows(server), server.engine.courier
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(courier), "post", lambda *_: None)
        await server.decide(d.signal("other"))
        async with rows.head() as head:
            assert isinstance(head.items.popitem()[1], Message)
    await mend(server, "state_matches_history")
    assert "WorkflowSignaled" in await server.story("other")


async def test_a_paused_run_is_rebuilt_as_paused(server):
    rows = await midway(server)
    pause = methods.attention.Pause("default", "w", "", True)
    await server.node.channel.call(methods.PAUSE, pause)
    await state_of_junk(rows)
    await mend(server, "state_matches_history")
    assert await server.activity() is None
    pause.paused = False
    await server.node.channel.call(methods.PAUSE, pause)
    await finishes(server)


async def reset(server):
    await midway(server)
    await server.signal()
    await server.decide()
    point = max(e.event_id for e in await server.history() if "decision_task_completed_e" in str(e))
    base = await Rows(server).id()
    await server.on("ResetWorkflowExecution", "w", base, decision_finish_event_id=point)
    return base


@pytest.mark.parametrize("damage", [no_record, state_of_junk, only_history])
async def test_a_reset_keeps_its_share_of_history_through_a_fix(server, damage):
    await server.call("UpdateDomain", **retention(1))
    base = await reset(server)
    await server.call("UpdateDomain", **retention(30))
    await damage(Rows(server))
    await mend(server, *DAMAGES[damage])
    await finishes(server)
    await server.clock.jump(2 * 86400)
    with pytest.raises(NotFound):
        await server.describe("w", base)
    assert (await server.story()).startswith("WorkflowStarted")


def retention(days):
    paths = {"paths": ["workflow_execution_retention_period"]}
    return {"name": "default", "update_mask": paths, paths["paths"][0]: d.seconds(days * 86400)}


async def test_of_two_open_runs_the_current_one_goes_on(server):
    rows = await midway(server)
    first = await rows.id()
    await no_record(rows)
    await server.restart(down_for=2)
    second = await server.start(tasks="second")
    await mend(server, "open_current_execution")
    assert (await server.story("w", first)).endswith("WorkflowTerminated")
    await server.decide(d.complete(), tasks="second")
    assert (await Rows(server).record()).runs == 2
    assert (await server.story("w", second)).endswith("WorkflowCompleted")


async def test_a_run_whose_decision_was_lost_gets_one(server):
    await midway(server)
    await server.signal()
    await server.call("RespondDecisionTaskFailed", task_token=(await server.decision()).task_token)
    async with Rows(server).head() as head:
        head.decision = None
    await mend(server, "run_progress", STRAY)
    await finishes(server)


HISTORIES = {
    "gone": lambda chunks: [],
    "with a gap": lambda chunks: [chunks[0], *chunks[2:]],
    "cut short": lambda chunks: chunks[:-1],
    "of junk": lambda chunks: [chunks[0], chunks[1]._replace(data=JUNK), *chunks[2:]],
}


@pytest.mark.parametrize("change", HISTORIES.values(), ids=HISTORIES)
async def test_a_run_without_history_is_copied_and_deleted_and_its_parent_told(server, change):
    await server.start()
    await server.decide(d.child())
    await server.decide(d.timer(900), tasks="kids")
    rows = Rows(server, "child")
    await rows.rewrite_history(change)
    row, chunks = await rows.row(), sorted(await rows.own(p.Chunk))
    (fixed,) = await mend(server, "history_exists")
    with pytest.raises(NotFound):
        await server.describe("child")
    assert not [each for each in await server.rows(p.Chunk) if each.branch == row.run_id]
    assert "ChildWorkflowTerminated" in await server.story()
    copy = json.loads(await kept(server).result(fixed.copy))
    assert base64.b64decode(copy["state"][1]) == row.data
    assert [base64.b64decode(each["data"]) for each in copy["history"]] == [c.data for c in chunks]


@pytest.mark.parametrize("damage", [state_of_junk, only_history])
async def test_an_id_with_neither_state_nor_history_is_free_again(server, damage):
    rows = await midway(server)
    await rows.rewrite_history(lambda _: [])
    await damage(rows)
    await mend(server, *DAMAGES[damage], *["history_exists"] * (damage is state_of_junk))
    assert await server.raw.workflow(*rows.key) is None
    await midway(server)
    await finishes(server)


async def test_a_history_out_of_order_is_deleted_only_on_request(server):
    def misattribute(chunks):
        history = pb.History.FromString(chunks[-1].data)
        history.events[-2].timer_started_event_attributes.decision_task_completed_event_id = 2
        return [*chunks[:-1], chunks[-1]._replace(data=history.SerializeToString())]

    await (await midway(server)).rewrite_history(misattribute)
    await scan(server)
    assert [f.result for f in await fix(server)] == ["skipped"]
    await mend(server, "history_invalid", invariants=["history_invalid"])
    with pytest.raises(NotFound):
        await server.describe()


async def test_a_run_that_lacks_a_blob_is_deleted_only_on_request(server):
    client = tenuto.Client(server.node.channel, "default", server.env)
    large = await client.codec.encode(b'"%s"' % (b"x" * 3_000_000))
    await server.start(input=d.data(large))
    (blob,) = await server.rows(p.Blob)
    assert await server.raw.delete_blob(p.BlobKey(*blob[:2]), blob.put_at + 1)
    (found,) = await scan(server)
    assert blob.digest in found.problem
    assert [f.result for f in await fix(server)] == ["skipped"]
    await mend(server, "blobs_exist", invariants=["blobs_exist"])
    with pytest.raises(NotFound):
        await server.describe()


async def test_a_run_past_its_retention_is_deleted(server):
    await midway(server)
    await finishes(server)
    async with (rows := Rows(server)).head() as head:
        head.live.delete_at += 900 * DAY
    await server.restart(down_for=39 * 86400)
    assert await scan(server) == []
    await server.restart(down_for=2 * 86400)
    (fixed,) = await mend(server, "stale_workflow")
    assert fixed.copy
    assert await server.raw.workflow(*rows.key) is None


async def test_an_open_run_of_a_deleted_domain_goes_after_its_retention(server):
    await server.start(timeout=10**9)
    rows = Rows(server)
    await server.call("DeprecateDomain", name="default")
    await server.restart(down_for=31 * 86400)
    assert await scan(server) == []
    await server.signal()
    await server.call("DeleteDomain", name="default")
    assert await scan(server) == []
    await server.restart(down_for=31 * 86400)
    await mend(server, "inactive_domain_exists")
    assert await server.raw.workflow(*rows.key) is None


async def test_the_runs_of_a_lost_domain_get_one_again(server):
    await server.start(timeout=10**6)
    await server.decide()
    rows, lost = Rows(server), Rows(server)
    lost.key = ("0000-lost", "w")
    lost.shard = p.shard_of(*lost.key, 256)
    moved = [await rows.row(), *await rows.own(p.Listing), p.PutWorkflow(*rows.key, b"")]
    record = await server.raw.workflow(*rows.key)
    await rows.write(p.DeleteRun(await rows.id()), p.DeleteWorkflow(*rows.key))
    moved = [moved[0]._replace(shard=lost.shard), moved[1], moved[2]._replace(data=record)]
    await lost.write(*(row._replace(domain_id=lost.key[0]) for row in moved))
    await mend(server, "inactive_domain_exists")
    await server.signal(domain="recovered-0000-lost")
    await server.answer(await server.decision(domain="recovered-0000-lost"), d.complete())


async def in_lane(server):
    """`a` holds a serial lane, and `b` and `c` wait for it."""
    policy = lanes.SetLane("default", lanes.TYPE + "Flow", b'{"policy": "serial_wait"}')
    await server.node.channel.call(methods.SET_LANE, policy)
    for id in "abc":
        await server.start(id, tasks=id)
        await server.clock.advance(0.01)
    return Rows(server, lanes.PREFIX + lanes.TYPE + "Flow")


async def drains(server, ids):
    await server.clock.advance(2)
    for number, id in enumerate(ids):
        task = await server.decision(id)
        assert not any([await server.decision(later) for later in ids[number + 1 :]])
        await server.answer(task, d.complete())


async def test_a_holder_that_closed_without_a_word_frees_its_lane(server):
    await in_lane(server)
    rows = Rows(server, "a")
    await task_not_in_backlog(rows)
    await only_history(rows)
    await rows.write(p.DeleteWorkflow(*rows.key), p.DeleteBranch(rows._run_id))
    await mend(server, "lane_holders")
    await drains(server, "bc")


@pytest.mark.parametrize("lost", "ab")
async def test_a_run_gets_back_the_place_that_its_lane_has_lost(server, lost):
    async with (await in_lane(server)).head() as head:
        head.items = {id: place for id, place in head.items.items() if place.workflow_id != lost}
    await mend(server, "lane_place")
    await drains(server, "abc")


async def test_a_holder_that_was_never_told_is_told(server):
    async with (await in_lane(server)).head() as head:
        holder, second, _ = head.items.values()
        second.holding = True
    await mend(server, "lane_holders")
    assert holder.holding and await server.decision("b")


async def test_a_lane_is_made_anew_from_its_runs(server):
    await state_of_junk(await in_lane(server))
    await mend(server, "state_matches_history", "lane_place")
    await drains(server, "abc")


async def test_a_waiter_that_is_put_back_first_does_not_overtake(server):
    lane = await in_lane(server)
    await state_of_junk(lane)
    await server.restart(down_for=2)
    for rows in (lane, Rows(server, "c")):
        subject = scans.Subject("run", *rows.key, await rows.id())
        assert await server.node.channel.call(methods.EXAMINE, scans.Examine(subject, "fix"))
    await server.clock.advance(5)
    await mend(server, "lane_place")
    await drains(server, "abc")


@pytest.mark.parametrize("id", "ab")
async def test_a_rebuilt_run_keeps_its_place(server, id):
    await in_lane(server)
    await state_of_junk(Rows(server, id))
    await mend(server, "state_matches_history", *[STRAY] * (id == "a"))
    await drains(server, "abc")


async def scheduled(server):
    """Every ten minutes, unless the last is still open. Gives the id of its first run."""
    action = {"workflow_type": {"name": "Flow"}, "task_list": {"name": "tasks"}}
    spec = {"cron_expression": "*/10 * * * *"}
    await server.call(
        "CreateSchedule", schedule_id="s", spec=spec, action={"start_workflow": action}
    )
    await server.clock.jump(599)
    await server.clock.advance(2)
    return "s-2030-01-01T00:10:00Z"


async def runs_of(server):
    await server.clock.jump(590 - server.clock.now() // 10**6 % 600)
    await server.clock.advance(15)
    return (await server.call("DescribeSchedule", schedule_id="s")).info.total_runs


async def test_a_schedule_whose_run_is_gone_fires_again(server):
    rows = Rows(server, await scheduled(server))
    await rows.rewrite_history(lambda _: [])
    await task_not_in_backlog(rows)
    await only_history(rows)
    await rows.write(p.DeleteWorkflow(*rows.key))
    await mend(server, "lane_holders")
    assert await runs_of(server) == 2


async def test_a_rebuilt_run_of_a_schedule_still_holds_it_and_frees_it(server):
    await state_of_junk(Rows(server, await scheduled(server)))
    await mend(server, "state_matches_history", STRAY)
    assert await runs_of(server) == 1
    await server.decide(d.complete())
    assert await runs_of(server) == 2


async def test_a_rebuilt_schedule_waits_to_be_resumed(server):
    await scheduled(server)
    await server.decide(d.complete())
    await state_of_junk(Rows(server, "cadence-scheduler:s"))
    await mend(server, "state_matches_history")
    assert await runs_of(server) == 0
    await server.call("UnpauseSchedule", schedule_id="s")
    assert await runs_of(server) == 1

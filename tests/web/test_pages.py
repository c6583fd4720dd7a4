"""What the pages say, over HTTP."""

import re
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenuto
from support import decisions as d
from tenuto.env import DAY, SECOND
from tenuto.sdk.claims import envelope
from tenuto.views import payloads
from tenuto.web import digests
from tenuto.web.addresses import link, name_in, segment
from tenuto.web.scale import Scale

HOME = "/domains/default"


@given(st.text(min_size=1) | st.text("~./%2e", min_size=1))
def test_any_name_survives_an_address(name):
    assert name_in(segment(name)) == name
    assert segment(name) not in (".", "..") and not set(segment(name)) & set("/?#\\ ")


@pytest.mark.parametrize("name", ["a/b", "..", "~.", "50%2F?x=#y", " it's \\ ", "注文 🎉"])
async def test_odd_names_lead_to_their_pages(server, pages, name):
    await server.start(name, tasks=name)
    await server.start("other")
    found = await pages.links(link("default", "runs", find=name))
    assert "other" not in found
    from_run = await pages.links(found[name.strip()])
    assert "Backlog 1" in await pages.text(from_run[name.strip()])
    assert "other" not in await pages.links(from_run["All its runs"])


async def test_filters_queries_and_pages_of_runs(server, pages):
    await server.start("old")
    await server.decide(d.fail())
    await server.clock.jump(7200)
    for number in range(60):
        await server.start(f"order-{number}")

    async def found(**query):
        links = await pages.links(link("default", "runs", **query))
        return {text for text, target in links.items() if target.count("/") == 5}

    assert await found(status="failed") == {"old"}
    assert await found(status="closed", started="hour") == set()
    assert await found(find=" order-7 ") == {"order-7"}
    assert await found(find="*r-5*") == {"order-5", *(f"order-5{n}" for n in range(10))}
    assert await found(query="WorkflowID IN ('old', 'order-1')") == {"old", "order-1"}
    first = await pages.links(f"{HOME}/runs")
    second = await pages.links(first["Next page"])
    assert len([text for text in [*first, *second] if text.startswith(("order", "old"))]) == 61
    assert "Next page" not in second
    assert await pages.text(f"{HOME}/count?query=CloseTime+%3D+missing") == "60 runs"


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/domains/nowhere/runs", 404, "nowhere"),
        ("/domains/%ff%00/runs", 404, "Not found"),
        (f"{HOME}/runs/nobody", 404, "retention"),
        (f"{HOME}/runs/w/not-a-run-id", 400, "run id"),
        (f"{HOME}/runs?query=Nope+%3D+1", 400, "Nope"),
        (f"{HOME}/runs?status=done", 400, "takes one of"),
        (f"{HOME}/runs?after=x", 400, "not valid"),
        (f"{HOME}/runs?after=eHl6", 400, "page token"),
        (f"{HOME}/attention?kind=x", 400, "one of"),
        (f"{HOME}/lanes/x", 400, "begins with"),
        (f"{HOME}/schedules/x", 404, "Not found"),
        ("RUN/history?at=9", 404, "events 1 to 2"),
        ("RUN/history?page=-1", 400, "whole number"),
        ("RUN/history?show=x", 400, "steps"),
        ("RUN/event?id=0", 404, "no event 0"),
        ("RUN/download?event=1&field=x", 404, "no payload"),
        ("RUN/download?activity=1", 404, "no longer pending"),
        ("RUN/reset?event=1", 200, "Cannot reset at event 1"),
        ("RUN/reset", 200, "no decision to go back to"),
        ("RUN?from=999999999999999999&to=1", 200, "Nothing happened in this time"),
        (f"{HOME}/lanes", 200, "No lanes"),
        (f"{HOME}/schedules", 200, "No schedules"),
        (f"{HOME}/settings", 200, "Keeps closed runs for 30d"),
    ],
)
async def test_errors_and_empty_pages_say_why(server, pages, address, status, words):
    await server.start()
    assert words in await pages.text(address.replace("RUN", await pages.run("w")), status)


async def test_a_run_shows_its_steps_its_pending_work_and_its_first_and_latest_error(server, pages):
    await server.start(input=d.data(b'{"sku":7}'))
    patient = d.activity("b", 1000, retry_policy=d.policy(attempts=9, factor=1))
    await server.decide(d.activity(), patient, d.timer(600), d.child())
    task = await server.activity()
    await server.clock.advance(2)
    await server.report("Completed", task)
    for number in range(4):
        failure = {"reason": "cadenceInternal:Generic", "details": b"refused %d" % number}
        await server.report("Failed", await server.activity(), failure=failure)
        await server.clock.advance(1)
    text = await pages.text(await pages.run("w"))
    for words in ('"sku": 7', "completed · 2s", "Attempt 5 of 9", "Due in 9m 54s", "Child child"):
        assert words in text
    for page in (text, await pages.text(f"{HOME}/attention")):
        assert re.search("Work has failed 4 times.*Latest.*Error: refused 3 First.*refused 0", page)
    assert "No worker polls the task list kids" in await pages.text(f"{HOME}/attention")
    assert "kids No worker 0 1 0 0" in await pages.text(f"{HOME}/task-lists")
    assert "Pollers 1 Worker Last poll worker" in await pages.text(f"{HOME}/task-lists/tasks")
    assert (await pages.links(await pages.run("child")))["w"] == await pages.run("w")


async def test_a_decisions_first_failure_shows_at_once(server, pages):
    await server.start()
    await server.call(
        "RespondDecisionTaskFailed",
        task_token=(await server.decision()).task_token,
        cause="DECISION_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE",
        details=d.data(b"nil map"),
    )
    assert re.search(
        "Decision Scheduled Attempt 2 .* nil map", await pages.text(await pages.run("w"))
    )


@pytest.mark.parametrize("kept", [0, 10_000])
async def test_a_long_history_is_paged_as_it_grows(server, pages, monkeypatch, kept):
    monkeypatch.setattr(digests, "_KEPT_EVENTS", kept)
    await server.start()
    run = await pages.run("w")

    async def ids(query):
        page = (await pages.get(f"{run}/history?{query}")).text
        return [int(each) for each in re.findall(r'<details id="event-(\d+)"', page)]

    assert await ids("") == [1, 2]
    await server.decide(*(d.activity(str(n), input=d.data(b"%d" % n)) for n in range(2500)))
    assert await ids("page=11") == list(range(1001, 1101))
    await server.report("Failed", await server.activity(), failure={"reason": "Boom"})
    await server.signal()
    assert await ids("order=newest") == list(range(2508, 2408, -1))
    assert await ids("order=newest&page=99") == list(range(8, 0, -1))
    assert await ids("at=2000") == list(range(1901, 2001))
    assert (await ids("show=problems"), await ids("show=signals")) == ([2506], [2508])
    assert (await ids("show=steps"))[:3] == [1, 5, 6]
    assert "Work · Boom" in await pages.text(f"{run}/history?show=problems")
    assert "input 1995" in await pages.text(f"{run}/event?id=2000")
    text = await pages.text(run)
    assert "1 failed of 2,500" in text and "some of 2,499 activities" in text


def test_a_long_sleep_is_folded():
    scale = Scale(0, 30 * DAY + 8 * SECOND, [(4 * SECOND, 30 * DAY + 4 * SECOND)])
    assert [round(scale.place(at)) for at in (-1, 4 * SECOND, 30 * DAY + 4 * SECOND)] == [0, 43, 57]
    even = Scale(0, 4 * DAY, [(0, DAY), (DAY, 2 * DAY)])
    assert [part.width for part in even.sections] == [25] * 4 and even.place(DAY) == 25


async def test_the_timeline_zooms(server, pages):
    await server.start()
    for name in ("early", "late"):
        await server.signal(signal_name=name)
        await server.clock.advance(20)
    run = await pages.run("w")
    quarters = [target for target in (await pages.links(run)).values() if "from=" in target]
    text = await pages.text(quarters[2])
    assert "late received" in text and "early" not in text


async def test_large_payloads_are_cut_and_can_be_downloaded(server, pages):
    whole = b'"%s"' % (b"x" * 3_000_000)
    await server.start(input=d.data(envelope("zlib", len(whole)) + zlib.compress(whole)))
    await server.signal(value=envelope("zlib", 9) + b"damaged")
    run = await pages.run("w")
    assert len((await pages.get(run)).text) < 2 * payloads.LIMIT
    assert (await pages.get((await pages.links(run))["Download all of it"])).content == whole
    assert "damaged" in await pages.text(f"{run}/download?event=3&field=input", 400)


async def test_an_offloaded_payload_is_fetched_from_the_server(embedded):
    client, pages = embedded

    @tenuto.workflow
    async def keep(text: str) -> None: ...

    await client.start(keep.options(id="w"), "y" * 3_000_000)
    run = await pages.run("w")
    assert "2.9 MiB offloaded to the server" in await pages.text(run)
    download = await pages.get((await pages.links(run))["Download all of it"])
    assert download.json() == "y" * 3_000_000


async def test_runs_of_a_chain_lead_to_each_other(server, pages):
    await server.start(cron_schedule="@hourly", timeout=86400)
    first = await pages.run("w")
    assert "It begins in 1h" in await pages.text(first)
    await server.clock.advance(3600)
    await server.decide(d.complete())
    second = await pages.run("w")
    assert (await pages.links(first))[second[-36:]] == second
    assert (await pages.links(second))[first[-36:]] == first
    assert "has a newer run" in await pages.text(first)


async def test_lanes_and_schedules(embedded):
    client, pages = embedded

    @tenuto.workflow
    async def bill(region: str) -> None: ...

    for id in "abc":
        await client.start(bill.options(id=id, lane="a/b"), "eu")
    assert "key:a/b serial_wait, limit 1, queue 100000 1 2" in await pages.text(f"{HOME}/lanes")
    lane = (await pages.links(await pages.run("c")))["key:a/b"]
    assert re.search("a Holding .* b Waiting 1 .* c Waiting 2", await pages.text(lane))
    assert "holds up 2 runs" in await pages.text(f"{HOME}/attention?kind=holding_lane")

    await client.schedule("by night").set(tenuto.Cron("30 2 * * *", overlap="buffer"), bill, "eu")
    schedule = (await pages.links(f"{HOME}/schedules"))["by night"]
    assert re.search(r'"eu" .* 30 2 \* \* \* .* On overlap Buffer', await pages.text(schedule))
    paused = await pages.submit(f"{schedule}/pause", reason="audit")
    assert "by tenuto-web: audit" in pages.words(paused)
    assert "Active" in pages.words(await pages.submit(f"{schedule}/resume"))
    assert (await pages.get(f"{schedule}/download?field=input")).json() == "eu"
    links = await pages.links(await pages.run("cadence-scheduler:by night"))
    assert links["by night"] == links["See the schedule"] == schedule and "Terminate" not in links

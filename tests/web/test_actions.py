"""The forms that change a run."""

import asyncio

import pytest

from support import decisions as d
from tenuto.web import once


@pytest.fixture
async def run(server, pages):
    await server.start()
    await server.decide(d.activity())
    await server.report("Completed", await server.activity())
    await server.decide(d.timer(100))
    return await pages.run("w")


async def count(server):
    return (await server.call("CountWorkflowExecutions")).count


@pytest.mark.parametrize(
    ("action", "event", "runs"),
    [
        ("signal", "WorkflowSignaled", 1),
        ("cancel", "WorkflowCancelRequested", 1),
        ("terminate", "WorkflowTerminated", 1),
        ("restart", "WorkflowTerminated", 2),
        ("reset", "WorkflowTerminated", 2),
    ],
)
async def test_a_form_acts_once(server, pages, run, action, event, runs):
    form = await pages.form(f"{run}/{action}") | {"name": "go", "reason": "why"}
    replies = await asyncio.gather(*(pages.post(f"{run}/{action}", data=form) for _ in range(3)))
    replies.append(await pages.post(f"{run}/{action}", data=form))
    assert {(each.status_code, each.url.path) for each in replies} == {(200, await pages.run("w"))}
    assert (await server.story("w", run[-36:])).split().count(event) == 1
    assert await count(server) == runs


@pytest.mark.parametrize("action", ["signal", "restart", "reset"])
async def test_also_when_the_ui_has_forgotten_it(server, pages, run, monkeypatch, action):
    monkeypatch.setattr(once, "_REMEMBERED", 0)
    form = await pages.form(f"{run}/{action}") | {"name": "go", "reason": "why"}
    await pages.post(f"{run}/{action}", data=form)
    after = await count(server), await server.history()
    await pages.post(f"{run}/{action}", data=form)
    assert (await count(server), await server.history()) == after


@pytest.mark.parametrize("action", ["restart", "reset"])
async def test_a_form_spares_a_run_that_began_after_it_was_opened(server, pages, run, action):
    mine = await pages.form(f"{run}/{action}") | {"reason": "mine"}
    await pages.submit(f"{run}/{action}", reason="a colleague's")
    refused = await pages.post(f"{run}/{action}", data=mine)
    assert refused.status_code == 400 and "A newer run has started" in refused.text
    assert await count(server) == 2
    await pages.submit(f"{run}/{action}", reason="now that I have seen it")
    assert await count(server) == 3


async def test_a_refused_form_keeps_its_input_and_can_be_mended(server, pages, run):
    form = await pages.form(f"{run}/signal") | {"name": "go", "input": "yes"}
    refused = await pages.post(f"{run}/signal", data=form)
    assert refused.status_code == 400 and "not JSON" in refused.text and ">yes<" in refused.text
    for text in ('"yes" 2', '"edited"'):
        await pages.post(f"{run}/signal", data=form | {"input": text})
        assert (await server.last("WorkflowExecutionSignaled")).input.data == text.encode()
    assert "Give a reason" in pages.words(await pages.submit(f"{run}/terminate", reason=" "))
    await server.on("TerminateWorkflowExecution")
    assert "already completed" in pages.words(await pages.submit(f"{run}/signal", name="late"))


async def test_pause_and_resume(server, pages, run):
    assert "It was paused: audit" in pages.words(await pages.submit(f"{run}/pause", reason="audit"))
    assert "w Paused" in await pages.text("/domains/default/runs?status=paused")
    await server.signal()
    assert await server.decision() is None
    await pages.submit(f"{run}/resume")
    assert await server.decision() is not None


async def test_pages_say_what_a_pause_holds(server, pages, run):
    await pages.submit(f"{run}/pause")
    await server.clock.advance(150)
    assert "Timer 1m 40s Stands still" in await pages.text(run)
    assert "only when it is resumed" in await pages.text(f"{run}/cancel")
    assert "so will the new run be" in await pages.text(f"{run}/reset")
    assert "the new run will go ahead at once" in await pages.text(f"{run}/restart")
    assert "Due 50s ago, plus any time paused" in pages.words(await pages.submit(f"{run}/resume"))


async def test_a_reset_names_outcomes_in_words(server, pages):
    await server.start()
    await server.decide(d.activity())
    await server.clock.advance(1000)
    assert "Activity Work Timed out 5" in await pages.text(f"{await pages.run('w')}/reset?event=4")


async def test_a_reset_shows_what_would_run_again_and_links_both_runs(server, pages, run):
    await server.signal()
    assert "Nothing that has finished would run again" in await pages.text(f"{run}/reset")
    preview = (await pages.links(f"{run}/event?id=7"))["Reset to before this"]
    text = await pages.text(preview)
    assert "Activity Work Completed 5" in text and "Reset at event 4" in text
    assert "This run is open, and will be terminated" in text
    done = await pages.submit(preview, reason="wrong rate", skip_signals="on")
    assert f"Reset at event 4 of {run[-36:]}" in pages.words(done)
    assert f"Reset to {done.url.path[-36:]}" in await pages.text(run)
    assert await server.story(after=3) == "DecisionFailed DecisionScheduled"
    assert "A newer run is open, and will be terminated" in await pages.text(f"{run}/restart")

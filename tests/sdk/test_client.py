import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import tenuto

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@tenuto.workflow
async def report(region: str) -> str:
    return f"{region} {tenuto.now():%d %H:%M}"


async def test_lists_page_through_runs_with_their_memos_and_attributes(tenuto_env):
    client = tenuto_env.client
    for number in range(1005):
        found = {"CustomIntField": number, "CustomDatetimeField": NOON}
        await client.start(report.options(memo={"n": number}, search_attributes=found), "eu")
    query = "CustomIntField > 1 AND CustomDatetimeField = '2030-01-01T12:00:00Z'"
    runs = [run async for run in client.list(query)]
    assert sorted(run.memo["n"] for run in runs) == list(range(2, 1005))
    assert await client.count(query) == 1003
    assert (runs[0].workflow_type, runs[0].status, runs[0].closed_at) == ("report", "open", None)


async def test_a_schedules_life():
    async with tenuto.testing.Environment(start=NOON) as env:
        await env.serve(report)
        nightly = env.client.schedule("nightly")
        await nightly.set(tenuto.Cron("0 1 * * *"), report, "eu")
        await env.advance(timedelta(days=1))
        await nightly.set(tenuto.Cron("30 2 * * *"), report.options(id="r"), "us")
        await env.advance(timedelta(days=1))
        await nightly.pause("holiday")
        await env.advance(timedelta(days=2))
        assert (await nightly.describe()).is_paused
        await nightly.unpause()
        await nightly.backfill(NOON + timedelta(days=2), NOON + timedelta(days=4))
        await env.advance(timedelta(minutes=1))
        runs = env.client.list("WorkflowType = 'report'")
        results = [
            await env.client.handle(report.options(id=run.workflow_id)).result()
            async for run in runs
        ]
        assert results == ["us 05 12:00", "us 05 12:00", "us 03 02:30", "eu 02 01:00"]
        state = await nightly.describe()
        assert (state.runs, state.next_run_at) == (4, datetime(2030, 1, 6, 2, 30, tzinfo=UTC))
        assert [each.id async for each in env.client.schedules()] == ["nightly"]
        await nightly.delete()
        with pytest.raises(tenuto.NotFound):
            await nightly.describe()
        with pytest.raises(tenuto.BadRequest, match="cron"):
            await nightly.set(tenuto.Cron("nightly"), report, "eu")


async def test_calls_by_name_reach_typed_code(world):
    @tenuto.activity
    async def add(a: int, b: int) -> int:
        return a + b

    @tenuto.workflow
    async def flow(when: datetime) -> datetime:
        return when + timedelta(hours=await tenuto.Activity.named("add", returns=int)(1, 2))

    await world.serve(flow, add)
    assert await world.run(tenuto.Workflow.named("flow", returns=datetime), NOON) == NOON.replace(
        hour=15
    )
    with pytest.raises(TypeError, match="by position"):
        await world.client.start(tenuto.Workflow.named("flow"), when=NOON)


async def test_a_reset_to_the_last_decision_repeats_only_that(world):
    calls = []

    @tenuto.activity
    async def step() -> None:
        calls.append(1)

    @tenuto.workflow
    async def flow() -> str:
        await step()
        await asyncio.sleep(1)
        return tenuto.current_run().run_id

    await world.serve(flow, step)
    handle = await world.start(flow)
    await world.finish(handle.result())
    for to, count in [("last", 1), ("first", 2)]:
        run_id = await handle.reset(to, "why")
        assert await world.finish(handle.result()) == run_id and len(calls) == count

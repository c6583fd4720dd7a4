"""`tenuto.testing`, as a user's own tests would use it."""

import asyncio
import random
import time
import uuid
from datetime import datetime, timedelta
from unittest import mock

import pytest

import tenuto
from tenuto.testing import Blocked, Nondeterminism, Replayer, fake, skipping


@tenuto.activity
async def send(text: str) -> str:
    return text


@tenuto.workflow
async def renewal(local: bool) -> datetime:
    for month in range(12):
        await asyncio.sleep(timedelta(days=30).total_seconds())
        await send.options(local=local)(f"month {month}")
    return tenuto.now()


async def test_a_year_passes_exactly_and_only_when_it_is_awaited(tenuto_env, local):
    began, sent = tenuto_env.now(), mock.Mock(return_value="ok")
    await tenuto_env.serve(renewal, send, fake(send, sent))
    handle = await tenuto_env.client.start(renewal, local)
    await asyncio.sleep(0.01)
    assert tenuto_env.now() == began
    await tenuto_env.advance(timedelta(days=60))
    assert sent.mock_calls == [mock.call("month 0"), mock.call("month 1")]
    assert await handle.result() == tenuto_env.now() == began + timedelta(days=360)


async def test_time_does_not_skip_while_an_activity_runs(tenuto_env, local):
    @tenuto.activity(local=local)
    def slow() -> str:
        time.sleep(0.03)
        return "done"

    @tenuto.workflow
    async def flow() -> str:
        return await asyncio.wait_for(slow(), 60)

    await tenuto_env.serve(flow, slow)
    assert await tenuto_env.client.execute(flow) == "done"


async def test_backoffs_are_skipped(tenuto_env, local):
    @tenuto.workflow
    async def flow() -> str:
        return await send.options(local=local)("hi")

    began = tenuto_env.now()
    await tenuto_env.serve(flow, fake(send, mock.AsyncMock(side_effect=[OSError] * 4 + ["ok"])))
    assert await tenuto_env.client.execute(flow) == "ok"
    assert tenuto_env.now() - began == timedelta(seconds=15)


@pytest.mark.parametrize("stock", [time.time_ns, random.random, uuid.uuid4, datetime.now])
@pytest.mark.parametrize("use", ["task", "local", "child", "result"])
async def test_stock_time_and_randomness_are_caught(tenuto_env, stock, use):
    @tenuto.workflow
    async def child(text: str) -> None:
        pass

    @tenuto.workflow
    async def flow() -> str | None:
        if use == "result":
            return str(stock())
        await {"task": send, "local": send.options(local=True), "child": child}[use](str(stock()))
        return None

    await tenuto_env.serve(flow, child, send)
    with pytest.raises(Nondeterminism, match=f"{__file__}.*tenuto.now"):
        await tenuto_env.client.execute(flow)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: send("x"), "no activity 'send'"),
        (lambda: asyncio.Event().wait(), "Nothing is due"),
    ],
)
async def test_a_run_that_cannot_go_on_fails_the_test(tenuto_env, monkeypatch, body, cause):
    monkeypatch.setattr(skipping, "_PATIENCE_SECONDS", 0.01)

    @tenuto.workflow
    async def flow() -> None:
        await body()

    await tenuto_env.serve(flow, tenuto.activity(name="other")(send.function))
    with pytest.raises(Blocked, match=cause):
        await tenuto_env.client.execute(flow)


async def test_the_replayer_checks_live_runs_and_exported_files(tenuto_env, tmp_path, local):
    @tenuto.workflow(name="renewal")
    async def changed(local: bool) -> None:
        await asyncio.sleep(1)
        await send.options(local=local)("welcome")

    await tenuto_env.serve(renewal, send)
    old = await tenuto_env.client.start(renewal.options(id="old"), local)
    await tenuto_env.advance(timedelta(days=45))
    await tenuto_env.client.start(renewal, local)
    await tenuto_env.advance(timedelta(0))
    assert await Replayer([renewal]).check_runs(tenuto_env.client) == 2
    with pytest.raises(ExceptionGroup, match="1 of 2 runs") as raised:
        await Replayer([changed]).check_runs(tenuto_env.client)
    assert "Run old differs" in str(raised.value.exceptions[0])

    await old.result()
    (file := tmp_path / "old.json").write_bytes(await old.history())
    await Replayer([renewal]).check_file(file)
    with pytest.raises(Nondeterminism, match=r"history has TimerStarted, but .* returns"):
        await Replayer([changed]).check_file(file)


async def test_an_environment_ends_with_a_session_still_open():
    @tenuto.workflow
    async def flow() -> None:
        async with tenuto.session():
            await asyncio.Event().wait()

    async with asyncio.timeout(20), tenuto.testing.Environment() as env:
        await env.serve(flow, send, resources={"disk": 1})
        handle = await env.client.start(flow)
        await env.advance(timedelta(seconds=3))
        assert (await handle.describe()).activities[0].is_running

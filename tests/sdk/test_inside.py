"""What workflow code can ask of its run, and what it must not do."""

import asyncio
import contextlib
import itertools
import logging
import socket
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import tenuto
from support.clock import settle

log = logging.getLogger("shop")


@tenuto.activity
async def echo(value: str) -> str:
    return value


async def test_time_numbers_and_side_effects_are_the_same_in_every_replay(world, local):
    counter, seen = itertools.count(), set()

    @tenuto.workflow
    async def flow() -> datetime:
        await echo.options(local=local)("first")
        price = tenuto.side_effect(lambda: Decimal(next(counter)), returns=Decimal)
        seen.add((tenuto.now(), tenuto.random().random(), tenuto.uuid4(), price))
        for _ in range(3):
            await asyncio.sleep(1)
        return tenuto.now()

    await world.serve(flow, echo, cached_runs=0)
    assert await world.run(flow) == datetime(2030, 1, 1, 0, 0, 3, tzinfo=UTC)
    assert len(seen) == next(counter) == 1
    await world.finish(world.client.execute(flow))
    assert len({numbers[1] for numbers in seen}) == 2


async def test_old_and_new_runs_share_changed_code_and_the_check_can_go_again(world):
    def code(stage):
        @tenuto.workflow
        async def flow() -> list[str]:
            steps = []
            for _ in range(3):
                if stage == "clean" or (stage == "both" and tenuto.version("greet")):
                    steps.append(await echo("hello"))
                await asyncio.sleep(10)
            return steps

        return flow

    worker = await world.serve(code("old"), echo)
    old = await world.start(code("old"))
    await world.stop(worker)
    worker = await world.serve(code("both"), echo)
    await world.advance(15)
    new = await world.client.start(code("both").options(id="new"))
    assert await world.finish(old.result()) == []
    found = world.client.list("CadenceChangeVersion = 'greet-1'")
    assert [run.workflow_id async for run in found] == ["new"]
    await world.stop(worker)
    await world.serve(code("clean"), echo)
    assert await world.finish(new.result()) == ["hello"] * 3


async def test_logging_is_silent_in_a_replay_and_at_an_eviction(world, caplog):
    @tenuto.workflow
    async def flow() -> None:
        try:
            for step in range(3):
                log.warning("step %d", step)
                await asyncio.sleep(1)
        finally:
            log.warning("end")

    await world.serve(flow, cached_runs=0)
    await world.run(flow)
    assert caplog.messages == ["step 0", "step 1", "step 2", "end"]


async def test_a_workflow_is_retried_for_an_activitys_failure_but_not_for_its_own(world):
    @tenuto.activity(retry=tenuto.Retry(unless=("KeyError",)))
    async def fetch() -> None:
        assert tenuto.current_activity().attempt == 1
        raise KeyError("gone")

    @tenuto.workflow
    async def flow() -> None:
        if tenuto.current_run().attempt < 3:
            await fetch()
        raise tenuto.Failure(f"attempt {tenuto.current_run().attempt}")

    await world.serve(flow, fetch)
    with pytest.raises(tenuto.WorkflowError, match="attempt 3"):
        await world.run(flow.options(retry=tenuto.Retry(attempts=9)))


def spin():
    while True:
        with contextlib.suppress(Exception):
            pass


async def spin_with_yields():
    while True:
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("offence", "cause"),
    [
        (lambda: socket.socket(), "cannot open a socket"),
        (lambda: threading.Thread(target=print).start(), "cannot start a thread"),
        (lambda: subprocess.run(["true"]), "cannot start a process"),
        (lambda: tenuto.side_effect(lambda: Decimal(1)), "returns=Decimal"),
        (lambda: tenuto.set_search_attributes({"Nope": 1}), "no search attribute 'Nope'"),
        (spin, "without waiting"),
        (spin_with_yields, "without waiting"),
    ],
)
async def test_an_offence_blocks_the_run_even_if_it_is_caught(world, caplog, offence, cause):
    @tenuto.workflow
    async def flow() -> None:
        with contextlib.suppress(Exception):
            await asyncio.gather(*filter(asyncio.iscoroutine, [offence()]))

    await world.serve(flow, max_step=timedelta(seconds=0.2 if "waiting" in cause else 10))
    handle = await world.start(flow)
    blocked = (await handle.describe()).blocked
    assert cause in blocked and cause in caplog.text
    assert "cannot" not in cause or f"{__file__}:{offence.__code__.co_firstlineno}" in blocked
    assert "waiting" not in cause or __file__ in blocked


async def test_a_difference_names_the_line_and_a_fixed_deploy_resumes_at_once(world):
    def code(is_changed):
        @tenuto.workflow
        async def flow() -> str:
            if is_changed:
                await echo("early")
            await asyncio.sleep(1)
            return await echo("done")

        return flow

    worker = await world.serve(code(False))
    handle = await world.start(code(False))
    await world.stop(worker)
    worker = await world.serve(code(True))
    await world.advance(100)
    line = code(True).function.__code__.co_firstlineno + 3
    assert (
        f"5: history has TimerStarted, but {__file__}:{line} calls activity"
        in (await handle.describe()).blocked
    )
    await world.stop(worker)
    await world.serve(code(False), echo)
    await settle()
    assert (await handle.describe()).status == "completed"


async def test_a_query_cannot_change_the_run(world):
    class Dice:
        @tenuto.workflow
        async def run(self) -> None:
            await asyncio.Event().wait()

        @tenuto.query
        def roll(self) -> float:
            return tenuto.random().random()

    await world.serve(Dice)
    dice = await world.start(Dice.run)
    with pytest.raises(tenuto.QueryFailed, match=r"cannot use tenuto\.random"):
        await dice.query(Dice.roll)
    with pytest.raises(RuntimeError, match="only in workflow code"):
        tenuto.now()


async def test_interceptors_wrap_each_step_and_pass_headers_along(world, local):
    steps = []

    async def trace(step, proceed):
        if step.kind == "start":
            step.headers["trace"] = b"t1"
        if (
            step.kind in ("start", "signal", "query", "update", "run_activity")
            or not tenuto.current_run().is_replaying
        ):
            steps.append((step.kind, step.name, step.args, step.headers.get("trace")))
        result = await proceed()
        return result.upper() if step.kind == "run_activity" else result

    @tenuto.workflow
    async def child() -> str:
        return await echo.options(local=local)(value="a")

    class Parent:
        @tenuto.workflow
        async def run(self) -> None:
            await asyncio.Event().wait()

        @tenuto.update
        async def go(self) -> str:
            return await child()

    world.client.interceptors = (trace,)
    await world.serve(Parent, child, echo)
    parent = await world.start(Parent.run)
    assert await parent.update(Parent.go) == "A"
    assert steps == [
        ("start", "Parent", (), b"t1"),
        ("run_workflow", "Parent", (), b"t1"),
        ("update", "go", (), None),
        ("handle_update", "go", (), b"t1"),
        ("start_child", "child", (), b"t1"),
        ("run_workflow", "child", (), b"t1"),
        ("call_activity", "echo", ("a",), b"t1"),
        ("run_activity", "echo", ("a",), b"t1"),
    ]


async def test_a_description_shows_the_error_of_the_latest_deploy(world):
    def code(key):
        @tenuto.workflow
        async def flow() -> None:
            raise KeyError(key)

        return flow

    handle = await world.start(code(""))
    for key in ("first", "second"):
        worker = await world.serve(code(key))
        await world.advance(20)
        assert key in (await handle.describe()).blocked
        await world.stop(worker)


@pytest.mark.parametrize("answer", ["signal", "activities"])
async def test_what_came_in_time_beats_a_timeout_that_the_same_decision_sees(world, answer):
    class Patient:
        is_told = False

        @tenuto.workflow
        async def run(self) -> str:
            async with asyncio.timeout(60):
                if answer == "signal":
                    await tenuto.wait_until(lambda: self.is_told)
                else:
                    await asyncio.gather(echo("a"), echo("b"))
            return "in time"

        @tenuto.signal
        def tell(self) -> None:
            self.is_told = True

    worker = await world.serve(Patient)
    patient = await world.start(Patient.run)
    await world.stop(worker)
    await world.serve(echo)
    await patient.signal(Patient.tell)
    await world.advance(70)
    await world.serve(Patient)
    assert await world.finish(patient.result()) == "in time"

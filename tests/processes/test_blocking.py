"""The blocking client, and workers whose event loop is blocked or whose process dies."""

import asyncio
import concurrent.futures
import os
import subprocess
import sys
from datetime import timedelta

import pytest

import tenuto
from support.ledger import Ledger
from tenuto.env import SECOND
from tenuto.wire import limits

FORKING = """
import os, sys, threading, tenuto
from support.ledger import Ledger

client = tenuto.connect_sync()
ledger = client.start(Ledger.run)
busy = threading.Thread(target=ledger.result)
busy.start()
for amount in range(1, 6):
    if not (child := os.fork()):
        ledger.signal(Ledger.enter, amount)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    ledger.signal(Ledger.enter, 10 * amount)
ledger.signal(Ledger.enter, 0)
print(ledger.result())
"""


async def test_the_blocking_client_works_on_both_sides_of_a_fork(processes):
    await processes.server()
    await processes.worker("support.ledger")
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING]
    done = subprocess.run(command, env=processes.env, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[1, 10, 2, 20, 3, 30, 4, 40, 5, 50]\n", "")


async def test_threads_share_the_blocking_client(processes):
    await processes.server()
    await processes.worker("support.ledger")

    def use(number):
        ledger = client.start(Ledger.run.options(id=str(number)))
        with pytest.raises(tenuto.AlreadyStarted) as raised:
            client.start(Ledger.run.options(id=str(number)))
        for amount in (number, 0):
            raised.value.handle.signal(Ledger.enter, amount)
        return ledger.result()

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        with tenuto.connect_sync(processes.address) as client:
            assert list(pool.map(use, range(1, 151))) == [[number] for number in range(1, 151)]
            assert len(list(client.list())) == client.count() == 150
            client.schedule("s").set(tenuto.Cron("@daily"), Ledger.run)
            assert [each.describe().cron for each in client.schedules()] == ["@daily"]
            endless = client.start(Ledger.run)
            with pytest.raises(TimeoutError):
                endless.result(timedelta(0))
            waiting = pool.submit(endless.result)
            assert endless.describe().status == "open"
        with pytest.raises(tenuto.BadRequest, match="closed"):
            waiting.result()


STALLING = """
import os, pathlib, time, tenuto

def note(what):
    with open("runs", "a") as file:
        print(what, file=file)

@tenuto.activity
async def hog(seconds: int) -> None:
    note("hog")
    time.sleep(seconds)

@tenuto.activity
async def bystander() -> None:
    note("bystander")

@tenuto.activity
async def fatal() -> int:
    if not pathlib.Path("died").exists():
        pathlib.Path("died").touch()
        os._exit(9)
    return tenuto.current_activity().attempt
"""


async def test_an_activity_that_blocks_the_loop_past_its_lease_runs_once(processes):
    @tenuto.workflow
    async def flow(seconds: int) -> None:
        hog = asyncio.create_task(tenuto.Activity.named("hog")(seconds))
        await asyncio.sleep(0.5)
        await asyncio.gather(hog, tenuto.Activity.named("bystander")())

    (processes.folder / "stalling.py").write_text(STALLING)
    await processes.server()
    worker = await processes.worker("stalling")
    seconds = int(os.environ.get("BLOCK_SECONDS", limits.LEASE // SECOND + 3))
    async with (
        tenuto.connect(processes.address) as client,
        tenuto.Worker(client, "default", [flow]),
    ):
        await client.execute(flow, seconds)
    assert (processes.folder / "runs").read_text().split() == ["hog", "bystander"]
    assert "stalling.py:11 blocks the event loop" in worker.log.read_text()


async def test_a_killed_workers_activity_runs_again_and_is_no_try(processes):
    @tenuto.workflow
    async def flow() -> int:
        return await tenuto.Activity.named("fatal").options(retry=tenuto.Retry(attempts=2))()

    (processes.folder / "stalling.py").write_text(STALLING)
    await processes.server()
    await asyncio.gather(*(processes.worker("stalling") for _ in range(2)))
    async with (
        tenuto.connect(processes.address) as client,
        tenuto.Worker(client, "default", [flow]),
    ):
        assert await client.execute(flow) == 2

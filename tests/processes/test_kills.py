import asyncio
import collections
import random

import tenuto
from support.invariants import check_store, kind, stored_runs
from support.ledger import Ledger
from tenuto.env import Env
from tenuto.store import open_store

WORKFLOWS = 1000
ENTRIES = [1, 2, 3, 4, 5]
KILLS = 14


async def test_each_start_and_signal_takes_effect_once_through_kills(processes):
    pick = random.Random(7)
    launch = {"server": processes.server, "worker": lambda: processes.worker("support.ledger")}
    alive = {name: await start() for name, start in launch.items()}
    acknowledged, progress, in_flight = 0, asyncio.Condition(), asyncio.Semaphore(100)

    async def counted(call):
        nonlocal acknowledged
        result = await call
        acknowledged += 1
        async with progress:
            progress.notify_all()
        return result

    async def use(client, number):
        async with in_flight:
            handle = await counted(client.start(Ledger.run.options(id=str(number), reuse="never")))
            for amount in [*ENTRIES, 0]:
                await counted(handle.signal(Ledger.enter, amount))
            return await handle.result()

    async def kill():
        total = WORKFLOWS * (len(ENTRIES) + 2)
        for number in range(1, KILLS + 1):
            async with progress:
                await progress.wait_for(lambda n=number: acknowledged >= total * n / (KILLS + 1))
            victims = [["server"], ["worker"], ["worker", "server"]][number % 3]
            await asyncio.sleep(pick.uniform(0, 0.02))
            for name in victims:
                await processes.end(alive[name])
            for name in sorted(victims):
                alive[name] = await launch[name]()

    async with tenuto.connect(processes.address) as client:
        *results, _ = await asyncio.gather(*(use(client, n) for n in range(WORKFLOWS)), kill())
    assert results == [ENTRIES] * WORKFLOWS

    await processes.end(alive["server"])
    store = await open_store(processes.store, Env())
    await check_store(store)
    counts = collections.Counter()
    async for _, _, history in stored_runs(store):
        counts.update(map(kind, history))
    await store.close()
    assert counts["WorkflowExecutionStarted"] == counts["WorkflowExecutionCompleted"] == WORKFLOWS
    assert counts["WorkflowExecutionSignaled"] == WORKFLOWS * (len(ENTRIES) + 1)
    assert counts["ActivityTaskCompleted"] == 3 * WORKFLOWS
    assert counts["DecisionTaskTimedOut"], "No kill struck a decision, so the test showed little."
    logs = "".join(log.read_text() for log in processes.folder.glob("*.log"))
    assert '"level":"error"' not in logs

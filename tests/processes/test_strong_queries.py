import asyncio

import tenuto
from support.ledger import Counter, Ledger

RUNS, CALLERS, ROUNDS = 10, 4, 250


async def test_ten_thousand_strong_queries_under_load_are_never_stale(processes):
    await processes.server()
    await processes.worker("support.ledger", "--processes", "2")
    stale = []

    async def check(counter, caller):
        for value in range(1, ROUNDS + 1):
            await counter.signal(Counter.put, caller, value)
            if (seen := await counter.query(Counter.get, caller)) != value:
                stale.append((counter.id, caller, value, seen))

    async def load(client):
        while True:
            ledger = await client.start(Ledger.run.with_signal(Ledger.enter, 1))
            await ledger.signal(Ledger.enter, 0)
            await ledger.result()

    async with tenuto.connect(processes.address) as client, asyncio.TaskGroup() as group:
        loads = [group.create_task(load(client)) for _ in range(16)]
        counters = [await client.start(Counter.run) for _ in range(RUNS)]
        await asyncio.gather(*(check(each, n) for each in counters for n in range(CALLERS)))
        for task in loads:
            task.cancel()
    assert RUNS * CALLERS * ROUNDS == 10_000 and stale == []

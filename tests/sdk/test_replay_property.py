import asyncio
import os
import random
import subprocess
import sys

import pytest

from support import generated
from support.generated import Generated, errand, program, work
from tenuto import AlreadyCompleted
from tenuto.wire import pb

PROGRAMS = 40


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_SEEDS", 3))))
async def test_generated_workflows_replay_alike_in_a_new_process(world, tmp_path, caplog, seed):
    pick, generated.env = random.Random(seed), world.server.env
    worker = await world.serve(Generated, errand, work)
    starts = (
        world.client.start(Generated.run.options(id=str(n)), program(pick, 3))
        for n in range(PROGRAMS)
    )
    handles = await asyncio.gather(*starts)
    results = asyncio.gather(*(handle.result() for handle in handles))
    while not results.done():
        cache = worker._decider._cache
        for run_id in [run_id for run_id in cache.runs if pick.random() < 0.3]:
            cache.evict(run_id)
        pokes = (handle.signal(Generated.poke) for handle in pick.sample(handles, 5))
        outcomes = await asyncio.gather(*pokes, return_exceptions=True)
        assert all(isinstance(each, AlreadyCompleted | None) for each in outcomes)
        await world.advance(pick.choice([0.25, 0.5, 1]))
        assert "blocked" not in caplog.text
    assert all(trace for trace in await results)

    for handle in handles:
        history = pb.History(events=await world.server.history(handle.id))
        (tmp_path / f"{handle.id}.pb").write_bytes(history.SerializeToString())
    env = os.environ | {"PYTHONHASHSEED": str(seed + 1)}
    command = [sys.executable, "-P", generated.__file__, tmp_path]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout == f"{PROGRAMS}\n", done.stderr

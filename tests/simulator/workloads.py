"""What the simulated users do. Each story checks what it was promised, as far as it can see."""

import asyncio
import contextlib
import itertools
from datetime import timedelta

import tenuto
from simulator import flows, strangers
from simulator.flows import Ledger
from support.generated import Generated, program
from tenuto.env import MILLISECOND, SECOND
from tenuto.wire.values import to_datetime


class User:
    """A client whose calls never give up, so that each has a known outcome."""

    def __init__(self, world, client):
        self.world, self.client, self.pick = world, client, world.pick

    async def think(self):
        await self.client.env.sleep(self.world.span(MILLISECOND // 10, 2 * SECOND))

    async def acknowledged(self, call):
        result = await call
        self.world.acknowledged += 1
        return result

    async def start(self, flow, *args):
        return await self.acknowledged(self.client.start(flow, *args))

    async def reset(self, handle):
        with contextlib.suppress(tenuto.BadRequest):  # It has made no decision yet.
            await self.acknowledged(handle.reset(self.pick.choice(["first", "last"]), "simulated"))

    async def pause(self, handle):
        """Sometimes, and for a while."""
        if self.pick.random() < 0.15:
            with contextlib.suppress(tenuto.NotFound):
                await self.acknowledged(handle.pause())
                await self.think()
                await self.acknowledged(handle.resume())


async def ledger(user, name):
    """Each entry counts once and in its sender's order, and a strong query is never stale."""
    pick, expect, taken, places = user.pick, user.world.expect, [], {}
    flow, every = Ledger.run.options(id=name), pick.choice([2, 5, 100])
    is_reset = pick.random() < 0.25
    handle = await user.start(flow.with_signal(Ledger.add, "first", "plain"), [], every)

    async def send(sender):
        for number in range(pick.randint(1, 6)):
            entry, how = f"{sender}-{number}", pick.choice(["plain", "plain", "task", "local"])
            await user.think()
            if sender == "relay":
                await user.client.execute(flows.relay.options(id=f"{name}/{entry}"), name, [entry])
            elif pick.random() < 0.7:
                await user.acknowledged(handle.signal(Ledger.add, entry, how))
            else:
                update, entry = Ledger.put.options(id=entry), entry + pick.choice(["", "", "!"])
                try:
                    places[entry] = await user.acknowledged(
                        _despite_blocks(user, handle.update, update, entry, how)
                    )
                except tenuto.UpdateError as error:
                    expect(error.rejected and entry.endswith("!"), f"{entry}: {error}")
                    continue
            taken.append(entry)
            await user.pause(handle)
            if pick.random() < 0.4:
                before = set(taken)
                seen = await _despite_blocks(user, handle.query, Ledger.read)
                expect(
                    before <= set(seen), f"A strong query of {name} lacked {before - set(seen)}."
                )
            if is_reset and pick.random() < 0.15:
                await user.reset(handle)

    await asyncio.gather(*map(send, pick.sample(["a", "b", "c", "relay"], pick.randint(1, 4))))
    await handle.signal(Ledger.close)
    entries = await user.client.handle(flow).result()
    expect(sorted(entries) == sorted([*taken, "first"]), f"{name} took {taken}, but has {entries}.")
    by_sender = sorted(entries, key=lambda entry: entry.partition("-")[0])
    expect(by_sender == sorted(entries), f"{name} has its entries out of order: {entries}")
    expect(
        is_reset or all(entries.index(e) == n for e, n in places.items()), f"{name} told {places}."
    )


async def _despite_blocks(user, call, *args):
    """Faults can make decisions fail in a row, which a query cannot tell from a bug."""
    while True:
        try:
            return await call(*args)
        except tenuto.QueryFailed as error:
            user.world.expect("Query read raised" not in str(error), str(error))
            await user.client.env.sleep(SECOND)


async def programs(user, name):
    """Any program of asyncio ends with a result, unless it is stopped."""
    pick = user.pick
    handle = await user.start(Generated.run.options(id=name, memo={"of": name}), program(pick, 2))
    is_stopped = pick.random() < 0.2
    with contextlib.suppress(tenuto.NotFound):
        for _ in range(pick.randrange(3)):
            await user.think()
            await user.acknowledged(handle.signal(Generated.poke))
            await user.pause(handle)
        if pick.random() < 0.3:
            await user.reset(handle)
        if is_stopped:
            await pick.choice([handle.cancel, handle.terminate])()
    try:
        await handle.result()
    except tenuto.WorkflowError as error:
        # A reset cancels or re-attaches children, which the program may then fail on.
        user.world.expect(is_stopped or error.type == "WorkflowError", f"{name}: {error}")


async def stairs(user, name):
    """A local step that another has built on keeps its result."""
    count = user.pick.randint(2, 40)
    handle = await user.start(flows.Stairs.run.options(id=name), count)
    with contextlib.suppress(tenuto.NotFound):
        await user.think()
        await user.acknowledged(handle.signal(flows.Stairs.poke))
        await user.pause(handle)
    below, results = user.world.treads, await handle.result()
    user.world.expect(below[name, count - 1] == results[:-1], f"{name} gave {results}.")


async def lanes(user, name):
    """The auditor holds each lane to its limit. This checks the order, and who may be discarded."""
    pick, auditor, calls = user.pick, user.world.auditor, {}
    policy, limit = (
        pick.choice(["serial_wait"] * 2 + ["serial_discard", "serial_priority"]),
        pick.randint(1, 2),
    )
    extras = pick.choice(
        [
            {},
            {},
            {"rate": 2},
            {"debounce": timedelta(seconds=0.3)},
            {"queue": 1},
            {"wait": timedelta(seconds=2)},
        ]
    )
    lane = tenuto.Lane(name, policy=policy, limit=limit, grace=timedelta(seconds=1), **extras)
    auditor.limits[name], is_patient = (
        limit,
        policy == "serial_wait" and not extras.keys() - {"rate"},
    )

    async def submit(number):
        id, flow = f"{name}/{number}", pick.choice([flows.job, flows.typed_job])
        auditor.lanes[id] = [name, "typed"] if flow is flows.typed_job else [name]
        await user.think()
        sent, upset = user.world.time, pick.choice([None] * 4 + ["cancel", "terminate", "reset"])
        handle = await user.start(
            flow.options(id=id, lane=lane), pick.choice([0, 0.5, 2]), pick.randrange(2)
        )
        if flow is flows.job and not upset:
            calls[id] = (sent, user.world.time)
        await user.think()
        await user.pause(handle)
        with contextlib.suppress(tenuto.NotFound):
            await (
                user.reset(handle) if upset == "reset" else getattr(handle, upset or "describe")()
            )
        try:
            await handle.result()
        except tenuto.WorkflowError as error:
            user.world.expect(upset in ("cancel", "terminate") or not is_patient, f"{id}: {error}")

    await asyncio.gather(*map(submit, range(pick.randint(2, 6))))
    admitted = auditor.admitted[name]
    for first, second in itertools.permutations([id for id in calls if id in admitted], 2):
        in_order = calls[first][1] >= calls[second][0] or admitted[first] <= admitted[second]
        user.world.expect(in_order or limit > 1, f"{second} was admitted before {first}.")


async def chores(user, name):
    size = user.pick.choice([10, 11, 3000, 3001, 5000])
    handle = await user.start(
        flows.chores.options(id=name, retry=tenuto.Retry(attempts=None)), size
    )
    result = asyncio.ensure_future(handle.result())
    while not result.done():
        await user.client.env.sleep(SECOND)
        while user.world.tokens:
            with contextlib.suppress(tenuto.NotFound):
                await user.client.complete_activity(flows.ask, user.world.tokens.pop(), 42)
    user.world.expect(result.result() == 42, f"{name} gave {result.result()}.")


async def repeats(user, name):
    """A cron run until it is stopped, and a schedule whose every fire has one run."""
    client, now = user.client, to_datetime(user.client.env.clock.now()).replace(microsecond=0)
    user.world.auditor.lanes[name] = ["typed"]
    cron = await user.start(flows.typed_job.options(id=name, cron="@every 3s"), 0, 0)
    fires = {"start": now - timedelta(days=9), "end": now - timedelta(days=8)}
    schedule = client.schedule(name)
    ahead = {"start": now + timedelta(seconds=1), "end": now + timedelta(seconds=7)}
    await schedule.set(
        tenuto.Cron("@every 2s", overlap="buffer", catch_up="all", **ahead), flows.job, 0.5, 0
    )
    await schedule.backfill(fires["start"], fires["start"] + timedelta(seconds=2))
    await client.env.sleep(8 * SECOND)
    with contextlib.suppress(tenuto.NotFound):
        await cron.terminate()
    query = f"CadenceScheduleID = '{name}' AND CadenceScheduleIsBackfill = true"
    while (
        await client.count(f"{query} AND CloseTime != missing") < 2
        or (await schedule.describe()).next_run_at
    ):
        await client.env.sleep(SECOND)
    ids = [run.workflow_id async for run in client.list(f"CadenceScheduleID = '{name}'")]
    user.world.expect(len(ids) == len(set(ids)), f"A fire of {name} ran twice: {ids}")


STORIES = [*[ledger, programs, lanes] * 2, stairs, chores, repeats, strangers.story]

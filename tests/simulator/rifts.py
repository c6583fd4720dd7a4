"""What users do while clusters are forced apart. They wait for no result: it may be taken back."""

import asyncio
import contextlib
import json
from datetime import timedelta

import tenuto
from simulator import flows, strangers
from simulator.flows import Ledger
from support.generated import Generated, program
from tenuto.engine.saved import decode_head
from tenuto.env import SECOND
from tenuto.wire import pb
from tenuto.wire.values import to_datetime

_REFUSALS = (tenuto.NotFound, tenuto.AlreadyStarted, tenuto.BadRequest)


def _somewhere(user):
    attributes = user.world.attributes
    name = user.pick.choice([*attributes, ""]) if attributes else ""
    return {"cluster_attribute": name and f"region.{name}"}


async def _upset(user, handle):
    await user.think()
    with contextlib.suppress(*_REFUSALS):
        how = user.pick.choice([None] * 4 + ["cancel", "terminate", "reset"])
        await user.pause(handle)
        await (user.reset(handle) if how == "reset" else getattr(handle, how or "describe")())


async def ledger(user, name):
    """Each sender starts it if it has to, perhaps in another cluster than the others."""
    pick, every = user.pick, user.pick.choice([2, 5, 100])
    taken = user.world.ledgers[name] = []

    def flow():
        return Ledger.run.options(id=name, reuse="never", **_somewhere(user))

    async def send(sender):
        for number in range(pick.randint(1, 8)):
            entry, how = f"{sender}-{number}", pick.choice(["plain", "plain", "task", "local"])
            await user.think()
            await user.start(flow().with_signal(Ledger.add, entry, how), [], every)
            taken.append(entry)

    await asyncio.gather(*map(send, "abc"[: pick.randint(1, 3)]))
    await user.start(flow().with_signal(Ledger.close), [], every)


async def programs(user, name):
    flow = Generated.run.options(id=name, **_somewhere(user))
    with contextlib.suppress(*_REFUSALS):
        await user.think()
        handle = await user.start(flow, program(user.pick, 2))
        for _ in range(user.pick.randrange(3)):
            await user.think()
            await user.acknowledged(handle.signal(Generated.poke))
        await _upset(user, handle)


async def families(user, name):
    flow = flows.family.options(id=name, **_somewhere(user))
    with contextlib.suppress(*_REFUSALS):
        await user.think()
        places = [_somewhere(user)["cluster_attribute"] for _ in range(user.pick.randint(2, 6))]
        await _upset(user, await user.start(flow, places))


async def lanes(user, name):
    pick = user.pick
    policy = pick.choice(["serial_wait"] * 2 + ["serial_discard", "serial_priority"])
    lane = tenuto.Lane(name, policy=policy, limit=pick.randint(1, 2), grace=timedelta(seconds=1))

    async def submit(number):
        flow = pick.choice([flows.job, flows.typed_job])
        flow = flow.options(id=f"{name}/{number}", lane=lane, **_somewhere(user))
        await user.think()
        with contextlib.suppress(*_REFUSALS):
            await _upset(user, await user.start(flow, pick.choice([0, 0.5, 2]), pick.randrange(2)))

    await asyncio.gather(*map(submit, range(pick.randint(2, 6))))


async def payloads(user, name):
    with contextlib.suppress(*_REFUSALS):
        await user.start(flows.bulky.options(id=name, **_somewhere(user)), "x" * 3000)


async def schedules(user, name):
    now = to_datetime(user.client.env.clock.now()).replace(microsecond=0)
    ahead = {"start": now + timedelta(seconds=1), "end": now + timedelta(seconds=9)}
    with contextlib.suppress(*_REFUSALS):
        cron = tenuto.Cron("@every 2s", overlap="buffer", catch_up="all", **ahead)
        await user.acknowledged(user.client.schedule(name).set(cron, flows.job, 0.5, 0))


async def tidy(user):
    """A resume may have been lost with its branch."""
    while True:
        await user.client.env.sleep(20 * SECOND)
        for id, data in user.world.sites[0].store._rows("SELECT workflow_id, data FROM runs"):
            if (head := decode_head(data)).live.pause and not head.facts.status:
                with contextlib.suppress(*_REFUSALS):
                    await user.client.handle(user.world.raw.options(id=id)).resume()


async def check(world, runs):
    """What the ledgers' own code has seen. A stray may come after one has drained."""
    for name, taken in world.ledgers.items():
        own = [each for each in runs if each.wake.workflow_id == name and not each.run.live.lost]
        last = max(own, key=lambda each: each.run.live.born)
        completed = last.run.facts.status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED
        world.expect(completed, f"{name} did not complete.")
        data = last.history[-1].workflow_execution_completed_event_attributes.result.data
        if data.startswith(b"["):  # Else it is encrypted.
            entries = json.loads(data)
            is_sound = len(set(entries)) == len(entries) and set(entries) <= set(taken)
            has_all = len(entries) == len(taken) or world.struck["commits after a conflict"]
            world.expect(is_sound and has_all, f"{name} took {taken}, but has {entries}.")


STORIES = [
    ledger,
    ledger,
    programs,
    families,
    families,
    lanes,
    payloads,
    schedules,
    strangers.story,
]

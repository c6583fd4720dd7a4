"""A short workflow for lanes. As a script, a client that starts many, and prints when it did."""

import asyncio
import itertools
import json
import sys
import time

import tenuto
from tenuto.engine.invariants import kind
from tenuto.sdk.calls import persist
from tenuto.wire.values import instant

LANES = 100


@tenuto.activity(local=True)
async def touch() -> None:
    pass


@tenuto.workflow
async def turn() -> None:
    await touch()


def limit_of(lane):
    return 1 + lane % 3


def span(history):
    """From its admission to its close."""
    began = next(event for event in history if kind(event) == "DecisionTaskScheduled")
    return instant(began.event_time), instant(history[-1].event_time)


def most_at_once(spans):
    changes = sorted(change for began, ended in spans for change in [(began, 1), (ended, -1)])
    return max(itertools.accumulate(step for _, step in changes))


async def start_many(name, count):
    async def start(number):
        lane = number % LANES
        options = {
            "id": f"{lane}/{name}/{number}",
            "lane": tenuto.Lane(str(lane), limit=limit_of(lane)),
        }
        async with in_flight:
            sent = time.monotonic()
            await client.start(turn.options(**options))
            print(json.dumps([options["id"], sent, time.monotonic()]), flush=True)

    in_flight = asyncio.Semaphore(250)
    async with tenuto.connect() as client:
        await asyncio.gather(*map(start, range(count)))


if __name__ == "__main__":
    # The server sheds this load, and on a slow machine may refuse one start for over a minute.
    persist.__defaults__ = (None, *persist.__defaults__[1:])
    asyncio.run(start_many(sys.argv[1], int(sys.argv[2])))

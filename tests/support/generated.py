"""A workflow that runs any program of nested asyncio constructs, and returns the order of events.

As a script, it replays the histories in a folder exactly, and prints how many there were.
"""

import asyncio
import contextlib
import itertools
import sys
from pathlib import Path
from typing import Any

import tenuto
from tenuto.sdk.execution import Execution, Rules
from tenuto.sdk.registry import Registry
from tenuto.sdk.replay import Replay
from tenuto.wire import pb

LEAVES = [
    "task",
    "local",
    "child",
    "sleep",
    "effect",
    "random",
    "lock",
    "put",
    "get",
    "signal",
    "version",
]
BRANCHES = [
    "seq",
    "gather",
    "wait",
    "as_completed",
    "wait_for",
    "timeout",
    "group",
    "shield",
    "cancel",
]
COUNTER = itertools.count()
env = None  # On whose clock activities take their time, unless their loop has one.


def program(pick, depth):
    if not depth or pick.random() < 0.15:
        return [pick.choice(LEAVES), pick.randrange(4)]
    children = [program(pick, depth - 1) for _ in range(pick.randint(1, 4))]
    return [pick.choice(BRANCHES), pick.randrange(5), *children]


@tenuto.activity
async def work(label: str, seconds: int) -> str:
    await getattr(asyncio.get_running_loop(), "env", env).sleep(seconds * 1_000_000)
    return label


@tenuto.workflow
async def errand(label: str, seconds: int) -> str:
    await asyncio.sleep(seconds)
    return label


class Generated:
    def __init__(self) -> None:
        self.trace, self.signals = [], 0
        self.lock, self.queue = asyncio.Lock(), asyncio.Queue()

    @tenuto.workflow
    async def run(self, program: Any) -> list[Any]:
        await self.do(program, "p")
        return self.trace

    @tenuto.signal
    def poke(self) -> None:
        self.signals += 1
        self.trace.append("poke")

    async def do(self, node, path):
        kind, number, *children = node
        parts = [lambda c=c, n=n: self.do(c, f"{path}.{n}") for n, c in enumerate(children)]
        try:
            value = await (
                self.branch(kind, number, parts) if parts else self.leaf(kind, number, path)
            )
        except asyncio.CancelledError:
            self.trace.append([path, "cancelled"])
            raise
        self.trace.append([path, value, tenuto.now()])
        return path

    async def leaf(self, kind, number, path):
        if kind in ("task", "local", "child"):
            call = errand if kind == "child" else work.options(local=kind == "local")
            assert await call(path, number) == path
        elif kind == "sleep":
            await asyncio.sleep(number)
        elif kind == "effect":
            return tenuto.side_effect(lambda: next(COUNTER) % 10)
        elif kind == "random":
            return tenuto.uuid4()
        elif kind == "version":
            return tenuto.version(f"change-{number}")
        elif kind == "lock":
            async with self.lock:
                return await work(path, number)
        elif kind == "put":
            self.queue.put_nowait(path)
        else:
            wanted = (
                self.queue.get()
                if kind == "get"
                else tenuto.wait_until(lambda: self.signals > number)
            )
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(wanted, 4)

    async def branch(self, kind, number, parts):
        async def in_order():
            return [await part() for part in parts]

        if kind == "seq":
            return await in_order()
        if kind == "gather":
            return await asyncio.gather(*(part() for part in parts))
        if kind == "as_completed":
            return [await each for each in asyncio.as_completed([part() for part in parts])]
        if kind == "group":
            async with asyncio.TaskGroup() as group:
                return len([group.create_task(part()) for part in parts])
        if kind in ("wait", "cancel"):
            tasks = [asyncio.create_task(part()) for part in parts]
            done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in rest if kind == "cancel" else ():
                task.cancel()
            return [task.result() for task in done]
        with contextlib.suppress(TimeoutError):
            if kind == "timeout":
                async with asyncio.timeout(number):
                    return await in_order()
            inner = asyncio.shield(in_order()) if kind == "shield" else in_order()
            return await asyncio.wait_for(inner, number + 0.5)


def replay_folder(folder):
    kind, files = Registry([Generated]).workflows["Generated"], list(Path(folder).glob("*.pb"))
    for file in files:
        replay = Replay(Execution(kind, file.stem, Rules()), checks_end=True, exact=True)
        replay.feed(pb.History.FromString(file.read_bytes()).events, sys.maxsize)
        replay.finish()
        assert replay.execution.closed
        replay.execution.close()
    return len(files)


if __name__ == "__main__":
    print(replay_folder(sys.argv[1]))

"""A workflow for each feature. It ends without a result if the feature works, and else fails."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any

from tenuto.sdk import inside
from tenuto.sdk.failures import ActivityError, WorkflowError
from tenuto.sdk.lanes import Lane
from tenuto.sdk.peers import ChildHandle
from tenuto.sdk.retry import Retry
from tenuto.sdk.sessions import session
from tenuto.sdk.workflows import Workflow, workflow
from tenuto.system.canary import subjects
from tenuto.system.canary.probes import Probes
from tenuto.system.canary.subjects import Box, echo, expect

CASES: dict[str, Workflow[None, [], None]] = {}

THRESHOLD = 16 * 1024
"""Above which the canary's payloads are offloaded. It is low, so that the store grows little."""

_SECOND = timedelta(seconds=1)


def _case(name: str) -> Callable[[Callable[[], Coroutine[Any, Any, None]]], None]:
    def define(body: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run() -> None:
            expect("The version", inside.version("canary"), 1)
            await body()

        CASES[f"workflow.{name}"] = workflow(name=f"workflow.{name}")(run)

    return define


def _id(name: object) -> str:
    return f"{inside.current_run().run_id}-{name}"


def _box(name: object, child_id: str = "", **options: Any) -> Awaitable[ChildHandle[Box, Any]]:
    box = Box.run.options(id=_id(name), on_parent_close="terminate", **options)
    return inside.start_child(box, child_id)


async def _emptied(box: ChildHandle[Box, Any]) -> list[str]:
    await box.signal(Box.close)
    return list((await box.result())[1])


async def _ending(box: ChildHandle[Box, Any]) -> str:
    try:
        await box.result()
    except WorkflowError as error:
        return error.status
    return "completed"


@_case("echo")
async def _echo() -> None:
    expect("The activity's result", await echo({"é": [1, None]}), {"é": [1, None]})


@_case("signal")
async def _signal() -> None:
    box = await _box("box")
    await box.signal(Box.put, "as a child")
    await inside.external(Box.run.options(id=box.id)).signal(Box.put, "by its id")
    await Probes.signal(box.id, "", "from a client")
    await Probes.signal(box.id, await Probes.begun(box.id), "by its run id")
    sent = ["as a child", "by its id", "from a client", "by its run id"]
    expect("What was signalled", await _emptied(box), sent)


@_case("visibility")
async def _visibility() -> None:
    expect("The listed run", await Probes.listed(), inside.current_run().run_id)


@_case("searchAttributes")
async def _search_attributes() -> None:
    inside.set_search_attributes({"CustomKeywordField": "canaryTest"})
    found = await Probes.searched("CustomKeywordField = 'canaryTest'")
    expect("The workflow that was found", found, inside.current_run().workflow_id)


@_case("concurrent-execution")
async def _concurrent() -> None:
    for first in range(0, 250, 25):
        numbers = list(range(first, first + 25))
        expect("The results", await asyncio.gather(*map(echo, numbers)), numbers)


@_case("query")
async def _query() -> None:
    box = await _box("box")
    await Probes.begun(box.id)
    expect("The first answer", await Probes.things(box.id), [])
    await box.signal(Box.put, "x")
    expect("The second answer", await Probes.things(box.id), ["x"])
    await _emptied(box)
    expect("The answer after its close", await Probes.things(box.id), ["x"])


@_case("timeout")
async def _timeout() -> None:
    began, outcome = inside.now(), "a result"
    try:
        await subjects.silence.options(timeout=_SECOND, retry=Retry(attempts=1))()
    except ActivityError as error:
        outcome = error.type
    expect("The activity's outcome", outcome, "TimeoutError")
    expect("Whether it had its second", inside.now() - began >= _SECOND, True)


@_case("localactivity")
async def _local_activity() -> None:
    drawn = inside.side_effect(lambda: "drawn")
    expect("The result", await echo(await echo.options(local=True)(drawn)), "drawn")


@_case("cancellation")
async def _cancellation() -> None:
    boxes = await asyncio.gather(*map(_box, range(4)))
    await boxes[0].cancel()
    await inside.external(Box.run.options(id=boxes[1].id)).cancel()
    await Probes.cancel(boxes[2].id, "")
    await Probes.cancel(boxes[3].id, await Probes.begun(boxes[3].id))
    expect("How they ended", await asyncio.gather(*map(_ending, boxes)), ["cancelled"] * 4)


@_case("retry")
async def _retry() -> None:
    retry = Retry(attempts=3, initial=_SECOND / 10)
    found = await subjects.third_try.options(retry=retry, heartbeat_timeout=_SECOND)()
    expect("The last attempt, and the progress that it was given,", found, [3, 2])


@_case("reset")
async def _reset() -> None:
    box = await _box("box")
    run_id = await Probes.reset(box.id)
    await Probes.signal(box.id, run_id, "after")
    await inside.external(Box.run.options(id=box.id)).signal(Box.close)
    expect("The child's result", await box.result(), (run_id, ["before", "after"]))


@_case("archival.history")
async def _history_archival() -> None:
    expect("What is archived", await Probes.archived_histories(5), ["To be archived"] * 5)


@_case("archival.visibility")
async def _visibility_archival() -> None:
    expect("The number of runs that the archive lists", await Probes.archived_listings(), 1)


@_case("batch")
async def _batch() -> None:
    children = [_id(f"child-{n}") for n in range(5)]
    parents = await asyncio.gather(*(_box(n, child) for n, child in enumerate(children)))
    still_open = await Probes.terminate_all([box.id for box in parents], children)
    expect("The number of open runs", still_open, 0)
    expect("How they ended", await asyncio.gather(*map(_ending, parents)), ["terminated"] * 5)


@_case("CrossCluster.parent")
async def _foreign_child() -> None:
    expect("The result of a child in another domain", await Probes.foreign_child(), "done")


@_case("session")
async def _session() -> None:
    async with session():
        first, second = await subjects.resource(), await subjects.resource()
    expect("Whether its activities had one resource", first is not None and first == second, True)
    expect("The resource after the session", await subjects.resource(), None)


@_case("claimCheck")
async def _claim_check() -> None:
    large = inside.random().randbytes(THRESHOLD).hex()
    expect("Whether the payload came back whole", await echo(large) == large, True)
    expect("The number of references in history", await Probes.references(), 2)


@_case("update")
async def _update() -> None:
    box = await _box("box")
    await Probes.begun(box.id)
    results = [await Probes.add(box.id, thing) for thing in ("a", "", "b")]
    expect("The updates' results", results, [1, None, 2])
    expect("What was added", await _emptied(box), ["a", "b"])


@_case("lane")
async def _lane() -> None:
    holder = await _box("holder", lane=_id("lane"))
    await Probes.begun(holder.id)
    late = await _box("late", lane=Lane(_id("lane"), policy="serial_discard"))
    expect("How a run ends that may not wait", await _ending(late), "discarded")
    waiter = await _box("waiter", lane=_id("lane"))
    expect("The next run's place in the queue", await Probes.place(waiter.id), 1)
    await _emptied(holder)
    await _emptied(waiter)

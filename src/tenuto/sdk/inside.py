"""What workflow code can ask of its run, besides activities and timers."""

import asyncio
import dataclasses
import uuid
from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime
from random import Random
from typing import Any, NoReturn

from tenuto.sdk import interceptors, payloads, sites, starting
from tenuto.sdk.commands import Close, Marker, Upsert
from tenuto.sdk.execution import Execution, current
from tenuto.sdk.peers import ChildHandle, ExternalHandle
from tenuto.sdk.replay import LONG_HISTORY, SIDE_EFFECT, VERSION
from tenuto.sdk.workflows import Workflow
from tenuto.wire import limits, pb
from tenuto.wire.values import optional, recast, to_datetime

_CHANGES = "CadenceChangeVersion"
_OF_ONE_RUN = (_CHANGES, "BinaryChecksums")


@dataclasses.dataclass(frozen=True)
class CurrentRun:
    workflow_id: str
    run_id: str
    workflow_type: str
    task_list: str
    attempt: int
    """Counts from 1, under the workflow's retry policy."""

    parent_id: str | None
    memo: dict[str, Any]
    headers: Mapping[str, bytes]
    is_replaying: bool
    """For metrics and the like. What the code asks for must not depend on it."""


def current_run() -> CurrentRun:
    execution = current("current_run", changes=False)
    started = execution.started
    return CurrentRun(
        execution.workflow_id,
        execution.run_id,
        started.workflow_type.name,
        started.task_list.name,
        started.attempt + 1,
        started.parent_execution_info.workflow_execution.workflow_id or None,
        payloads.decode_fields(started.memo.fields),
        execution.headers,
        execution.replaying,
    )


def now() -> datetime:
    """The workflow's clock, in UTC. It stands still between waits."""
    return to_datetime(current("now", changes=False).now)


def random() -> Random:
    """The run's own generator, which gives the same numbers in a replay. Not for secrets."""
    execution = current("random")
    if execution.random is None:
        execution.random = Random(execution.run_id)
    return execution.random


def uuid4() -> uuid.UUID:
    current("uuid4")
    return uuid.UUID(int=random().getrandbits(128), version=4)


async def wait_until(condition: Callable[[], object]) -> None:
    """Wait until a function of the workflow's state is true. `asyncio.timeout` can bound it."""
    loop = current("wait_until").loop
    while not condition():
        waiter = loop.create_future()
        loop.conditions[waiter] = condition
        try:
            await waiter
        finally:
            loop.conditions.pop(waiter, None)


def side_effect[R](function: Callable[[], R], *, returns: type[R] | None = None) -> R:
    """Call a quick function that cannot fail, and record its value for replays.

    A value that is not plain JSON needs its type as `returns`.
    """
    execution = current("side_effect")
    count = execution.notes[SIDE_EFFECT] = execution.notes.get(SIDE_EFFECT, 0) + 1
    name, kind = f"{SIDE_EFFECT}:{count}", returns or Any
    if execution.recorded is not None and name in execution.recorded:
        data = execution.recorded[name]
    else:  # In a replay, the marker that is asked for below shows the difference.
        try:
            value = execution.loop.outside(function)
            data = payloads.encode(value)
            if returns is None and payloads.decode(data, kind, "side effect") != value:
                raise TypeError(f"Give this side effect its type: returns={type(value).__name__}.")
        except Exception as error:  # Code that caught it would take another path in a replay.
            execution.crash(error)
            raise
    execution.ask(Marker(name, data, execution.site()))
    result: R = payloads.decode(data, kind, "side effect")
    return result


def version(change: str, newest: int = 1) -> int:
    """`newest` if the run first gets here now, or else what it got then: 0 before this call was."""
    if not (change and isinstance(change, str) and isinstance(newest, int) and newest >= 1):
        raise ValueError("A change needs a name, and its versions count from 1.")
    execution, name = current("version"), f"{VERSION}:{change}"
    versions: dict[str, int] = execution.notes.setdefault(VERSION, {})
    if change not in versions:
        if execution.recorded is not None:
            versions[change] = payloads.decode(execution.recorded.get(name, b"0"), int, "version")
        else:
            versions[change] = newest
            execution.note(Marker(name, payloads.encode(newest)))
            taken = [f"{each}-{number}" for each, number in versions.items() if number]
            if len(payloads.encode(taken)) <= limits.SEARCH_VALUE_BYTES:
                set_search_attributes({_CHANGES: taken})
    if versions[change] > newest:
        error = RuntimeError(
            f"The run has version {versions[change]} of {change!r}, but the code at "
            f"{sites.here()} goes up to {newest}. Deploy the newer code."
        )
        execution.crash(error)
        raise error
    return versions[change]


def set_search_attributes(attributes: Mapping[str, object]) -> None:
    execution = current("set_search_attributes")
    if attributes:
        changed = pb.SearchAttributes(indexed_fields=starting.as_payloads(attributes))
        execution.started.search_attributes.MergeFrom(changed)  # For a next run.
        execution.note(Upsert(changed))


def start_child[W, **P, R](
    workflow: Workflow[W, P, R], /, *args: P.args, **kwargs: P.kwargs
) -> Coroutine[Any, Any, ChildHandle[W, R]]:
    """Start a child and go on. To wait for its result at once, await the workflow itself."""
    return current("start_child").peers.start(workflow, args, kwargs)()


def external[W](workflow: Workflow[W, ..., Any], /) -> ExternalHandle[W]:
    """Reach another workflow, as in `tenuto.external(Cart.run.options(id="c-1"))`."""
    Workflow.expect(workflow)
    if not workflow.id:
        raise ValueError(f"Say which {workflow.name} to reach, with .options(id=...).")
    return ExternalHandle(current("external").peers, workflow.id)


def should_continue_as_new() -> bool:
    """Whether the run's history has grown long. It stays far below the limits when this turns."""
    execution = current("should_continue_as_new")
    recorded, notes = execution.recorded, execution.notes
    if execution.is_beginning:  # Or a large backlog would pass from run to run for ever.
        return False
    if LONG_HISTORY not in notes and (
        execution.is_long if recorded is None else LONG_HISTORY in recorded
    ):
        notes[LONG_HISTORY] = True
        execution.note(Marker(LONG_HISTORY))
    return LONG_HISTORY in notes


async def drain() -> None:
    """Wait for the handlers that are running. Later signals and updates are for the next run."""
    execution = current("drain")
    execution.handling.drain()
    await wait_until(lambda: not execution.handling.running)


async def continue_as_new[**P](
    workflow: Workflow[Any, P, Any], /, *args: P.args, **kwargs: P.kwargs
) -> NoReturn:
    """End this run and start the next, with an empty history. No `finally` block has any effect.

    The next run keeps each option that is not given, and gets the signals that are unhandled.
    """
    execution = current("continue_as_new")
    Workflow.expect(workflow)
    workflow.settings.refuse("the next run", "lane", "cluster_attribute")
    if workflow.first_signal or workflow.id not in ("", execution.workflow_id):
        raise ValueError("The next run keeps the workflow's id, and cannot start with a signal.")
    execution.handling.drain()
    if running := list(execution.handling.running.values()):
        error = RuntimeError(
            f"{sites.here()} continues as new while the handler {running[0]} is running, whose "
            "work would be lost. First `await tenuto.drain()`."
        )
        execution.crash(error)
        raise error
    data = workflow.shape.encode_arguments(args, kwargs)
    execution.end(Close(data, next_run=_next_run(execution, workflow, data), site=execution.site()))
    await asyncio.get_running_loop().create_future()
    raise AssertionError("Nothing resolves that future.")


def _next_run(
    execution: Execution, workflow: Workflow[Any, ..., Any], data: bytes
) -> pb.ContinueAsNewWorkflowExecutionDecisionAttributes:
    started, settings = execution.started, workflow.settings
    asked = starting.request(workflow.name, settings, started.task_list.name)
    kind = pb.ContinueAsNewWorkflowExecutionDecisionAttributes
    kept = ("memo", "search_attributes", "retry_policy")
    run = kind(cron_schedule=started.cron_schedule, **{n: optional(started, n) for n in kept})
    if settings.retry:
        run.ClearField("retry_policy")
    run.MergeFrom(recast(asked, kind, backoff_start_interval=optional(asked, "delay_start")))
    if settings.timeout is None:
        run.ClearField("execution_start_to_close_timeout")
    for name in _OF_ONE_RUN:
        run.search_attributes.indexed_fields.pop(name, None)
    run.input.data = data
    interceptors.write_headers(run.header, execution.headers)
    return run

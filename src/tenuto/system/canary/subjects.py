"""The small workflows and activities that the cases are tried on."""

import asyncio
import logging
from typing import Any

from tenuto.sdk import running
from tenuto.sdk.activities import activity
from tenuto.sdk.context import CompleteLater, current_activity
from tenuto.sdk.failures import Failure
from tenuto.sdk.handlers import query, signal, update
from tenuto.sdk.inside import current_run, start_child, wait_until
from tenuto.sdk.workflows import workflow

NOBODY = "canary-unserved"
"""A task list that no worker polls."""


class Unserved(Failure):
    """The server, as it is set up, does not have the feature. The message says what would."""


class _OnPurpose(Exception):
    pass


def _is_unplanned(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[0] is _OnPurpose)


running.log.addFilter(_is_unplanned)  # Or each pass would log a traceback.


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what} should be {wanted!r:.200}, but is {found!r:.200}.")


@activity(name="canary.echo")
async def echo(value: Any) -> Any:
    return value


@activity(name="canary.resource")
async def resource() -> str | None:
    return current_activity().resource


@activity(name="canary.silence")
async def silence() -> None:
    raise CompleteLater


@activity(name="canary.third-try")
async def third_try() -> list[int | None]:
    """It fails, then goes silent, and then gives its attempt and what the one before reported."""
    me = current_activity()
    if me.attempt > 2:
        return [me.attempt, me.progress(int)]
    me.report((me.progress(int) or 0) + 1)
    raise _OnPurpose if me.attempt == 1 else CompleteLater


class Box:
    """It takes what it is sent until it is closed, with a timer and an activity pending."""

    def __init__(self) -> None:
        self._things: list[str] = []
        self._is_closed = False

    @workflow(name="canary.box")
    async def run(self, child_id: str = "") -> tuple[str, list[str]]:
        if child_id:
            await start_child(Box.run.options(id=child_id, on_parent_close="abandon"))
        pending = asyncio.ensure_future(echo.options(task_list=NOBODY)(None))
        await echo(None)
        async with asyncio.timeout(3600):
            await wait_until(lambda: self._is_closed)
        pending.cancel()
        return current_run().run_id, self._things

    @signal
    def put(self, thing: str) -> None:
        self._things.append(thing)

    @signal
    def close(self) -> None:
        self._is_closed = True

    @query
    def things(self) -> list[str]:
        return self._things

    @update
    def add(self, thing: str) -> int:
        self._things.append(thing)
        return len(self._things)

    @add.validator
    def check(self, thing: str) -> None:
        if not thing:
            raise ValueError("It takes nothing that is empty.")

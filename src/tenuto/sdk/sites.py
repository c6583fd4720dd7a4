"""Finds the user's own lines in a stack, for errors that say where workflow code went wrong."""

import asyncio
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType, TracebackType
from typing import Any

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _is_users(frame: FrameType) -> bool:
    return _package(frame) not in ("asyncio", "contextlib", "tenuto")


def workflow_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From this frame outwards, as far as the workflow's loop."""
    while frame and frame.f_code.co_qualname not in _ENTRIES:
        yield frame
        frame = frame.f_back


_ENTRIES = ("WorkflowLoop.run_until_idle", "WorkflowLoop.observe")


def is_within(frame: FrameType | None, *packages: str) -> bool:
    return any(_package(each) in packages for each in workflow_frames(frame))


def here(frame: FrameType | None = None) -> str:
    """The innermost line of the user's code, as in `orders.py:41`; or of a library, if none."""
    found = ""
    for each in filter(_is_users, workflow_frames(frame or sys._getframe(1))):
        site = f"{each.f_code.co_filename}:{each.f_lineno}"
        if not site.startswith((*_INSTALLED, "<frozen")):
            return site
        found = site
    return found


def _awaiting(task: asyncio.Task[Any]) -> Iterator[tuple[FrameType, int]]:
    waiting: Any = task.get_coro()
    while frame := getattr(waiting, "cr_frame", None):
        if _is_users(frame):
            yield frame, frame.f_lineno
        waiting = waiting.cr_await


def waiting_at(tasks: Iterable[asyncio.Task[Any]]) -> list[str]:
    """The line at which each task waits."""
    stacks = filter(None, (list(_awaiting(task)) for task in tasks))
    return [f"{stack[-1][0].f_code.co_filename}:{stack[-1][1]}" for stack in stacks]


def stack_trace(tasks: Iterable[asyncio.Task[Any]]) -> str:
    stacks = ("".join(traceback.StackSummary.extract(_awaiting(task)).format()) for task in tasks)
    return "\n".join(filter(None, stacks))


def trace_of(error: BaseException) -> str:
    """An error's traceback, from the user's outermost frame on."""
    start: TracebackType | None = error.__traceback__
    while start and not _is_users(start.tb_frame):
        start = start.tb_next
    return "".join(traceback.format_exception(type(error), error, start or error.__traceback__))

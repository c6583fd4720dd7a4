"""Gives `asyncio.wait_for` in workflows the behaviour of Python 3.12, also on 3.11.

There it wraps its argument in a task, which numbers a workflow's calls in another order, so a run
would not survive an upgrade. It can also swallow the cancellation of the workflow.
"""

import asyncio
import sys
import types
from collections.abc import Awaitable
from typing import Any


async def in_workflow(awaitable: Awaitable[Any], timeout: float | None) -> Any:
    if timeout is not None and timeout <= 0:
        awaitable = asyncio.ensure_future(awaitable)
        if not awaitable.done():
            awaitable.cancel()
            await asyncio.wait([awaitable])
            if awaitable.cancelled():
                raise TimeoutError
    async with asyncio.timeout(timeout):
        return await awaitable


async def _choose(fut: Any, timeout: Any, *, _loop: Any = None, _stock: Any = None) -> Any:
    # This code runs with the globals of `asyncio.tasks`, so all that it needs comes as defaults.
    return await getattr(_loop(), "wait_for_in_workflow", _stock)(fut, timeout)


def install() -> None:
    """Change the function itself, since modules may have imported it by name already."""
    stock: Any = asyncio.wait_for
    if sys.version_info < (3, 12) and stock.__code__ is not _choose.__code__:
        copy = types.FunctionType(stock.__code__, stock.__globals__, stock.__name__)
        stock.__kwdefaults__ = {"_loop": asyncio.get_running_loop, "_stock": copy}
        stock.__code__ = _choose.__code__

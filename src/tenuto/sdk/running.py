"""Runs an activity's function once: from the bytes of its input to those of its outcome."""

import asyncio
import contextlib
import functools
import inspect
import logging
from collections.abc import Awaitable
from typing import Any

from tenuto.env import Env
from tenuto.sdk import failures, payloads
from tenuto.sdk.activities import Activity
from tenuto.wire import limits, pb

log = logging.getLogger(__name__)


async def attempt(
    activity: Activity[..., Any], data: bytes, env: Env, workflow_id: str, timeout: int
) -> bytes | pb.Failure | None:
    """None if `timeout` (zero for none) cut it short. Only the caller's cancellation gets out.

    Nothing can stop a thread, so a sync activity is seen through to its outcome.
    """
    task: Any = asyncio.current_task()
    expired = final = False

    def expire() -> None:
        nonlocal expired
        expired = task.cancel()

    alarm = env.clock.call_later(timeout, expire) if timeout and activity.is_async else None
    try:
        args, kwargs = activity.shape.decode_arguments(data)
        if activity.is_async:
            value = await activity.invoke(args, kwargs)
        else:
            call = functools.partial(activity.invoke, args, kwargs)
            value = await _to_the_end(env.threads.run(call))
            if inspect.isawaitable(value):  # A decorator hid that the function is async.
                value = await value
        final = True  # The work is done. Doing it again would not make its result sendable.
        result = payloads.encode(value)
        if len(result) > limits.PAYLOAD_BYTES:
            raise payloads.PayloadError(
                f"The result takes {len(result)} bytes, above the limit of {limits.PAYLOAD_BYTES}."
            )
        return result
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        if isinstance(error, asyncio.CancelledError) and task.cancelling():
            if task.cancelling() > expired:
                raise
            return None
        if failure := failures.deliberate(error):
            return failures.to_wire(failure, final=True)
        log.warning("Activity %s of workflow %r raised", activity.name, workflow_id, exc_info=True)
        return failures.to_wire(error, final=final)
    finally:
        if alarm:
            alarm.cancel()
        if expired:
            task.uncancel()


async def _to_the_end(thread: Awaitable[Any]) -> Any:
    outcome: asyncio.Future[Any] = asyncio.ensure_future(thread)
    task: Any = asyncio.current_task()
    while not outcome.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([outcome])
        task.uncancel()
    return outcome.result()

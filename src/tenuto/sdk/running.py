"""Runs an activity's function once: from the bytes of its input to those of its outcome."""

import asyncio
import functools
import inspect
import logging
from collections.abc import Awaitable, Sequence
from typing import Any

from tenuto.env import Env
from tenuto.sdk import failures, interceptors, payloads
from tenuto.sdk.activities import Activity
from tenuto.sdk.context import CURRENT, CompleteLater, CurrentActivity
from tenuto.sdk.interceptors import Interceptor, Step
from tenuto.wire import limits, pb

log = logging.getLogger(__name__)

Result = bytes | pb.Failure | CompleteLater | None


class Busy(Exception):
    """Fails an attempt for a routine reason, which is not worth a line in the log."""


async def attempt(
    activity: Activity[..., Any],
    data: bytes,
    env: Env,
    me: CurrentActivity,
    timeout: int,
    wrappers: Sequence[Interceptor],
) -> Result:
    """None if `timeout` (zero for none) cut it short. Only the caller's cancellation gets out.

    Nothing can stop a thread, so a sync activity is seen through to its outcome.
    """
    task: Any = asyncio.current_task()
    expired = timed_out = final = False

    def expire() -> None:
        nonlocal expired
        expired = me.cancelled = task.cancel()

    def stop_thread() -> None:
        nonlocal timed_out
        timed_out = me.cancelled = True

    alarm = (
        env.clock.call_later(timeout, expire if activity.is_async else stop_thread)
        if timeout
        else None
    )
    CURRENT.set(me)
    try:
        args, kwargs = activity.shape.decode_arguments(data)
        if activity.is_async:
            call = functools.partial(activity.invoke, args, kwargs)
        else:
            call = functools.partial(_on_thread, activity, args, kwargs, env, me)
        if wrappers and not activity.is_internal:
            given = interceptors.arguments(args, kwargs)
            step = Step("run_activity", me.name, me.workflow_id, given, me.headers)
            value = await interceptors.around(wrappers, step, call)
        else:
            value = await call()
        final = True  # The work is done. Doing it again would not make its result sendable.
        result = payloads.encode(value)
        if len(result) > limits.BLOB_BYTES - limits.KIB:  # Envelopes take a little.
            raise payloads.PayloadError(
                f"The result takes {len(result)} bytes, above the limit of {limits.BLOB_BYTES}."
            )
        return result
    except KeyboardInterrupt, GeneratorExit:
        raise
    except BaseException as error:  # Extensions in Rust raise their panics as such.
        if isinstance(error, asyncio.CancelledError) and (task.cancelling() or me.cancelled):
            me.cancelled = True
            if task.cancelling() > expired or not (expired or timed_out):
                raise
            return None
        if isinstance(error, CompleteLater):
            return error
        if isinstance(error, Busy):
            return pb.Failure(reason=str(error))
        if failure := failures.deliberate(error):
            return failures.to_wire(failure, final=True)
        log.warning(
            "Activity %s of workflow %r raised", activity.name, me.workflow_id, exc_info=True
        )
        return failures.to_wire(error, final=final)
    finally:
        if alarm:
            alarm.cancel()
        if expired:
            task.uncancel()


async def _on_thread(
    activity: Activity[..., Any], args: Any, kwargs: Any, env: Env, me: CurrentActivity
) -> Any:
    thread: Awaitable[Any] = env.threads.run(functools.partial(activity.invoke, args, kwargs))
    outcome = asyncio.ensure_future(thread)
    task: Any = asyncio.current_task()
    while not outcome.done():
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError:
            me.cancelled = True
            task.uncancel()
    value = outcome.result()
    return await value if inspect.isawaitable(value) else value  # A decorator may hide `async`.

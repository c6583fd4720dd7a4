"""Runs an activity's function once: from the bytes of its input to those of its outcome."""

import asyncio
import logging
from typing import Any

from tenuto.env import Threads
from tenuto.sdk import failures, payloads
from tenuto.sdk.activities import Activity
from tenuto.sdk.failures import Failure
from tenuto.wire import limits, pb

log = logging.getLogger(__name__)


async def attempt(
    activity: Activity[..., Any], data: bytes, threads: Threads, workflow_id: str
) -> bytes | pb.Failure:
    """Only a cancellation of the calling task gets out."""
    final = False
    try:
        args, kwargs = activity.shape.decode_arguments(data)
        value = await activity.run(args, kwargs, threads)
        final = True  # The work is done. Doing it again would not make its result sendable.
        result = payloads.encode(value)
        if len(result) > limits.PAYLOAD_BYTES:
            raise payloads.PayloadError(
                f"The result takes {len(result)} bytes, above the limit of {limits.PAYLOAD_BYTES}."
            )
        return result
    except Failure as error:
        return failures.to_wire(error, final=True)
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        log.warning("Activity %s of workflow %r raised", activity.name, workflow_id, exc_info=True)
        return failures.to_wire(error, final=final)

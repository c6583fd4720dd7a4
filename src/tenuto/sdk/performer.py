"""Runs activity tasks and reports their outcomes."""

import asyncio
import logging
from typing import Any

from tenuto.sdk import running
from tenuto.sdk.client import Client
from tenuto.sdk.registry import Registry
from tenuto.wire import methods, pb
from tenuto.wire.errors import ApiError, NotFound
from tenuto.wire.messages import ActivityTask, Lease
from tenuto.wire.values import FOREVER, span

log = logging.getLogger(__name__)


class Performer:
    def __init__(self, client: Client, registry: Registry) -> None:
        self._client = client
        self._held = client.leases.held
        self._registry = registry

    async def work(self, task: ActivityTask, unfinished: list[bytes]) -> None:
        """If cancelled, note that the task was not finished."""
        try:
            await self._perform(task)
        except asyncio.CancelledError:
            unfinished.append(task.token)
            raise
        except ApiError as error:
            if not isinstance(error, NotFound):  # That one is routine: it was over already.
                log.warning("Cannot report on an activity of %r: %s", task.workflow_id, error)
        finally:
            del self._held[task.token]

    async def _perform(self, task: ActivityTask) -> None:
        client = self._client
        scheduled = pb.ActivityTaskScheduledEventAttributes.FromString(task.scheduled)
        activity = self._registry.activities.get(scheduled.activity_type.name)
        if activity is None:
            log.error(
                "This worker has no activity %r. Handing it back.", scheduled.activity_type.name
            )
            await client.leases.hand_back([task.token])
            return

        me: Any = asyncio.current_task()
        verdicts: list[Lease] = []

        def interrupt(lease: Lease) -> None:
            self._held[task.token] = None
            verdicts.append(lease)
            me.cancel()

        self._held[task.token] = interrupt
        outcome = None
        try:
            # The server times the try out by its own clock. This only stops the work.
            timeout = span(scheduled.start_to_close_timeout)
            timeout = timeout if timeout < FOREVER else 0
            data = scheduled.input.data
            outcome = await running.attempt(activity, data, client.env, task.workflow_id, timeout)
        except asyncio.CancelledError:
            if not verdicts or me.uncancel():  # The worker is stopping.
                raise
        self._held[task.token] = None

        signed: dict[str, Any] = {"task_token": task.token, "identity": client.identity}
        if isinstance(outcome, bytes):
            completed = pb.RespondActivityTaskCompletedRequest(**signed)
            completed.result.data = outcome
            await client.call(methods.COMPLETE_ACTIVITY, completed, patience=None)
        elif outcome is not None:
            failed = pb.RespondActivityTaskFailedRequest(failure=outcome, **signed)
            await client.call(methods.FAIL_ACTIVITY, failed, patience=None)
        elif verdicts == ["cancel"]:
            canceled = pb.RespondActivityTaskCanceledRequest(**signed)
            await client.call(methods.CANCEL_ACTIVITY, canceled, patience=None)

"""Runs activity tasks and reports their outcomes."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast

from tenuto.blobs import BlobError
from tenuto.env import SECOND
from tenuto.sdk import interceptors, running
from tenuto.sdk.activities import Activity
from tenuto.sdk.client import Client
from tenuto.sdk.context import CompleteLater, CurrentActivity
from tenuto.sdk.interceptors import Interceptor
from tenuto.sdk.payloads import PayloadError
from tenuto.wire import methods, pb
from tenuto.wire.errors import ApiError, NotFound
from tenuto.wire.messages import ActivityTask, Decline, Lease, Tokens
from tenuto.wire.values import FOREVER, grown, span

log = logging.getLogger(__name__)

_REPORT_INTERVAL = SECOND
_LAST_UPLOAD = 20 * SECOND


class Place(Protocol):
    name: str

    def admits(self, header: pb.Header) -> bool: ...


class Performer:
    def __init__(
        self,
        client: Client,
        activities: Mapping[str, Activity[..., Any]],
        interceptors: Sequence[Interceptor],
        resource: Place | None = None,
    ) -> None:
        self._client = client
        self._held = client.leases.held
        self._activities = activities
        self._interceptors = interceptors
        self._resource = resource
        self._loop = asyncio.get_running_loop()
        self._unsent: set[CurrentActivity] = set()
        self._reporters: dict[CurrentActivity, asyncio.Task[None]] = {}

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
        name = scheduled.activity_type.name
        activity = self._activities.get(name)
        if activity is None:
            return await self._decline(task, LookupError(f"This worker has no activity {name!r}."))
        if self._resource and not self._resource.admits(scheduled.header):
            await client.call(methods.DECLINE, Decline(task.token, "Its session is not open here."))
            return None
        data, progress = scheduled.input.data, task.heartbeat_details or b""
        if progress or client.codec.may_be_sealed(data):
            try:
                data, progress = (
                    await client.codec.decode(data),
                    await client.codec.decode(progress),
                )
            except (BlobError, PayloadError) as error:
                return await self._decline(task, error)

        headers, call = interceptors.read_headers(scheduled), scheduled.activity_id
        me = CurrentActivity(name, task.workflow_id, task.run_id, call, headers, task.attempt + 1)
        me._token, me._on_report, me._progress = task.token, self._reported, progress
        me.resource = self._resource.name if self._resource else None
        work: Any = asyncio.current_task()
        verdicts: list[Lease] = []

        def interrupt(lease: Lease) -> None:
            self._held[task.token] = None
            verdicts.append(lease)
            work.cancel()

        self._held[task.token] = interrupt
        # The server times the try out by its own clock. This only stops the work.
        timeout = span(scheduled.start_to_close_timeout)
        timeout = timeout if timeout < FOREVER else 0
        outcome: running.Result = None
        try:
            outcome = await running.attempt(
                activity, data, client.env, me, timeout, self._interceptors
            )
        except asyncio.CancelledError:
            if not verdicts or work.uncancel():  # The worker is stopping.
                raise
        finally:
            self._held[task.token] = me._on_report = None
            if reporter := self._reporters.pop(me, None):
                reporter.cancel()
            is_unsent = me in self._unsent
            self._unsent.discard(me)
            if (reporter or is_unsent) and not isinstance(outcome, bytes):
                await self._send_progress(me)  # For the next attempt.
        return await self._respond(task, outcome, is_cancelled=verdicts == ["cancel"])

    async def _decline(self, task: ActivityTask, error: Exception) -> None:
        """That is no try: another worker, or this one after a fix, may be able to run it."""
        log.error("Handing back an activity of %r: %s", task.workflow_id, error)
        self._client.observer.blocked(task.workflow_id, task.attempt, error)
        await self._client.call(methods.DECLINE, Decline(task.token, str(error)[:2000]))

    async def _respond(
        self, task: ActivityTask, outcome: running.Result, *, is_cancelled: bool
    ) -> None:
        client = self._client
        signed: dict[str, Any] = {"task_token": task.token, "identity": client.identity}
        if isinstance(outcome, bytes):
            completed = pb.RespondActivityTaskCompletedRequest(**signed)
            passes = client.codec.passes(len(outcome))
            completed.result.data = outcome if passes else await self._seal(task, outcome)
            await client.call(methods.COMPLETE_ACTIVITY, completed, patience=None)
        elif isinstance(outcome, pb.Failure):
            outcome.details = await self._seal(task, outcome.details)
            failed = pb.RespondActivityTaskFailedRequest(failure=outcome, **signed)
            await client.call(methods.FAIL_ACTIVITY, failed, patience=None)
        elif isinstance(outcome, CompleteLater):
            await client.call(methods.DETACH, Tokens([task.token]), patience=None)
        elif is_cancelled:
            canceled = pb.RespondActivityTaskCanceledRequest(**signed)
            await client.call(methods.CANCEL_ACTIVITY, canceled, patience=None)

    async def _seal(self, task: ActivityTask, data: bytes) -> bytes:
        """The work is done, so wait out a store's outage, and for a while the worker's stop."""
        client, work = self._client, asyncio.current_task()

        async def persist() -> bytes:
            for tries in itertools.count():
                try:
                    return await client.codec.encode(data)
                except BlobError as error:
                    log.error("Cannot store an outcome for %r yet: %s", task.workflow_id, error)
                    client.observer.blocked(task.workflow_id, tries, error)
                await client.env.sleep(grown(SECOND // 4, 2, tries, 10 * SECOND))
                if not await client.leases.still_held([task]):
                    break
            raise NotFound("The activity is over.")

        sealing = asyncio.create_task(persist())
        while not sealing.done():
            try:
                await asyncio.wait([sealing])
            except asyncio.CancelledError:
                client.env.clock.call_later(_LAST_UPLOAD, sealing.cancel)
                cast("asyncio.Task[None]", work).uncancel()
        return sealing.result()

    def _reported(self, activity: CurrentActivity) -> None:
        """On any thread."""
        if activity not in self._unsent:
            self._unsent.add(activity)
            self._loop.call_soon_threadsafe(self._start_reporter, activity)

    def _start_reporter(self, activity: CurrentActivity) -> None:
        async def report() -> None:
            while activity in self._unsent:
                self._unsent.remove(activity)
                await self._send_progress(activity)
                await self._client.env.sleep(_REPORT_INTERVAL)
            del self._reporters[activity]

        if activity._on_report is not None and activity not in self._reporters:
            self._reporters[activity] = asyncio.create_task(report())

    async def _send_progress(self, activity: CurrentActivity) -> None:
        client = self._client
        request = pb.RecordActivityTaskHeartbeatRequest(task_token=activity._token)
        with contextlib.suppress(ApiError, BlobError, PayloadError):  # A retry then does more.
            request.details.data = await client.codec.encode(activity._progress or b"")
            await client.call(methods.HEARTBEAT, request, patience=0)

"""Batch jobs, under the names and in the formats of Cadence's batcher.

A job first chooses all of its runs and keeps that list, so nothing that it then does can change
whom it reaches. Its counts say how far down the list it is, and what it repeats after a crash has
no second effect. It stays one run with one activity at a time, which is where tools look for its
progress.
"""

import asyncio
import functools
from datetime import timedelta
from typing import Any

import msgspec

from tenuto.core import checks, requests
from tenuto.core.builtin import BATCHER
from tenuto.core.starts import SCHEDULE_PREFIX
from tenuto.engine import kept
from tenuto.env import SECOND
from tenuto.sdk import remote
from tenuto.sdk.activities import activity
from tenuto.sdk.calls import persist
from tenuto.sdk.context import current_activity
from tenuto.sdk.execution import current
from tenuto.sdk.failures import ActivityError, Failure
from tenuto.sdk.handlers import query, signal
from tenuto.sdk.kept import Kept
from tenuto.sdk.pace import Pace
from tenuto.sdk.retry import Retry
from tenuto.sdk.workflows import workflow
from tenuto.system.batch_actions import Action, Chosen
from tenuto.system.host import System
from tenuto.wire import batches, limits, methods, pb
from tenuto.wire.batches import Params, Progress, Tuning
from tenuto.wire.errors import ApiError, BadRequest, NotFound

_LIST = "tenuto-batch-runs"
_FOR_EVER = Retry(attempts=None, maximum=timedelta(minutes=1))
_ERRORS_KEPT = 10


class Refused(Failure):
    _reason = "non-retriable-error"  # Cadence's CLI gives a job a policy that retries any other.


class Selection(msgspec.Struct):
    name: str  # With a number, that of each page.
    total: int = 0


class Job:
    def __init__(self) -> None:
        self._tuning = Tuning(batches.RPS, batches.CONCURRENCY)

    @workflow(name=batches.TYPE)
    async def run(self, given: Any = None) -> Progress:
        return await self._work(given)

    async def _work(self, given: Any) -> Progress:
        try:
            params = msgspec.convert(given, Params)
            _check(params)
        except (msgspec.ValidationError, BadRequest) as error:
            raise Refused(f"Bad batch job: {error}") from None
        self._take(Tuning(params.rps, params.concurrency))
        first_run_id = current("batch job", changes=False).started.first_execution_run_id
        try:
            return await Steps.work(params, await Steps.select(params), first_run_id)
        except ActivityError as error:
            raise Refused(error.message) from None

    def _take(self, asked: Tuning) -> None:
        if asked.rps > 0:
            self._tuning.rps = asked.rps
        if asked.concurrency > 0:
            self._tuning.concurrency = min(asked.concurrency, limits.BATCH_CONCURRENCY)

    @signal(name=batches.TUNE)
    def tune(self, asked: Tuning) -> None:
        self._take(asked)

    @query
    def tuning(self) -> Tuning:
        return self._tuning


class OldJob(Job):
    @workflow(name=batches.OLD_TYPE)
    async def run(self, given: Any = None) -> Progress:
        return await self._work(given)


def _check(params: Params) -> None:
    if not (params.domain_name and params.query.strip() and params.reason):
        raise BadRequest("It needs a DomainName, a Query and a Reason.")
    checks.length(params.reason, "reason")
    if params.batch_type == "signal":
        given = params.signal_params
        data = given.sealed_input or given.input.encode()
        requests.check_signal(given.signal_name, pb.Payload(data=data))
    if params.batch_type == "reset" and params.reset_params is None:
        raise BadRequest("A reset needs ResetParams.")


class Steps:
    def __init__(self, system: System) -> None:
        self._engine = system.engine
        self._client = system.client(BATCHER)
        self._kept = Kept(self._client.call, self._engine.env)

    @activity(name="cadence-sys-batch-selection", retry=_FOR_EVER)
    async def select(self, params: Params) -> Selection:
        """Each attempt makes a list of its own, so one that was given up on cannot spoil it."""
        me, waiting = current_activity(), list[Chosen]()
        selection = Selection(f"batch-{me.run_id}-{me.attempt}")
        request = pb.ScanWorkflowExecutionsRequest(domain=params.domain_name, query=params.query)

        async def keep_page() -> None:
            page, name = waiting[: limits.PAGE_RUNS], _page_id(selection, selection.total)
            await kept.keep(self._engine, _LIST, name, msgspec.json.encode(page))
            selection.total += len(page)
            del waiting[: len(page)]
            me.report(Progress(total_estimate=selection.total))

        me.report(Progress())
        try:
            async for page in remote.pages(self._client.call, methods.SCAN, request):
                waiting += _chosen(params, page.executions, me.run_id)
                if len(waiting) >= limits.PAGE_RUNS:
                    await keep_page()
        except (BadRequest, NotFound) as error:
            raise Failure(str(error)) from None
        if waiting:
            await keep_page()
        return selection

    @activity(name="cadence-sys-batch-activity-v2", retry=_FOR_EVER)
    async def work(self, params: Params, selection: Selection, first_run_id: str) -> Progress:
        me, env = current_activity(), self._engine.env
        progress = me.progress(Progress) or Progress(total_estimate=selection.total)
        me.report(progress)
        job, pace = self._client.handle(Job.run.options(id=me.workflow_id)), Pace(env)
        tries = params.attempts_on_retryable_error
        patience = (tries if tries > 0 else batches.ATTEMPTS) * SECOND
        call = functools.partial(persist, self._client.channel, env, patience=patience)
        action, waiting = Action(call, params, me.workflow_id, first_run_id), list[Chosen]()
        while True:
            tuning = await job.query(Job.tuning)
            progress.rps, progress.concurrency = tuning.rps, tuning.concurrency
            page_size = params.page_size if params.page_size > 0 else batches.PAGE_SIZE
            progress.current_page = -(-progress.done // page_size)
            if progress.done == selection.total:
                return progress
            me.report(progress)
            waiting = waiting or await self._rest_of_page(selection, progress.done)
            some, waiting = waiting[: tuning.rps], waiting[tuning.rps :]
            errors = await _apply(action, some, tuning, pace)
            progress.success_count += len(some) - len(errors)
            progress.error_count += len(errors)
            progress.errors = (progress.errors + errors)[:_ERRORS_KEPT]

    async def _rest_of_page(self, selection: Selection, done: int) -> list[Chosen]:
        try:
            data = await self._kept.result(_page_id(selection, done))
        except NotFound:
            raise Failure("The job took so long that its list of runs has expired.") from None
        return msgspec.json.decode(data, type=list[Chosen])[done % limits.PAGE_RUNS :]


def _page_id(selection: Selection, position: int) -> str:
    return f"{selection.name}-{position // limits.PAGE_RUNS}"


def _chosen(params: Params, found: list[pb.WorkflowExecutionInfo], job_run_id: str) -> list[Chosen]:
    """Schedules are listed among the open runs, but are not the job's to change."""
    chosen: dict[str, Chosen] = {}
    for info in found:
        workflow_id, run_id = info.workflow_execution.workflow_id, info.workflow_execution.run_id
        if not workflow_id.startswith(SCHEDULE_PREFIX) and run_id != job_run_id:
            once_for = workflow_id if params.batch_type == "reset" else run_id
            chosen.setdefault(once_for, Chosen(workflow_id, run_id, not info.close_status))
    return list(chosen.values())


async def _apply(action: Action, runs: list[Chosen], tuning: Tuning, pace: Pace) -> list[str]:
    """Returns the errors."""
    errors, room = [], asyncio.Semaphore(tuning.concurrency)

    async def apply(run: Chosen) -> None:
        try:
            await action.apply(run)
        except ApiError as error:
            errors.append(f"{run.workflow_id}: {error}"[: limits.NAME_BYTES])
        finally:
            room.release()

    async with asyncio.TaskGroup() as group:
        step = -(-tuning.rps // 100)  # Alarms are too coarse to space a high rate run by run.
        for number, run in enumerate(runs, 1):
            await room.acquire()
            group.create_task(apply(run))
            if not number % step:
                await pace.spend(step, tuning.rps)
    return errors


def definitions(system: System) -> list[object]:
    return [Job, OldJob, Steps(system)]

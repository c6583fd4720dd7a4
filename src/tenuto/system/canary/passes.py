"""One pass of all the cases, and the cron workflow that repeats it."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Literal

from msgspec import Struct

from tenuto.sdk.activities import activity
from tenuto.sdk.failures import Failure, Report, WorkflowError
from tenuto.sdk.inside import current_run, now
from tenuto.sdk.workflows import workflow
from tenuto.system.canary.cases import CASES
from tenuto.system.canary.subjects import Unserved

Result = Literal["passed", "failed", "skipped"]


class Plan(Struct):
    cases: list[str]
    case_timeout: timedelta
    timeout: timedelta


class Outcome(Struct):
    case: str
    result: Result
    seconds: float
    detail: str = ""


class Recorder:
    def __init__(self, record: Callable[[Outcome], None]) -> None:
        self._record = record

    @activity(name="canary.record", local=True)
    async def record(self, outcome: Outcome) -> None:
        self._record(outcome)


def _root(report: Report) -> Report:
    return _root(report.cause) if report.cause else report


async def _try(name: str, timeout: timedelta) -> Outcome:
    began, outcome = now(), Outcome(name, "passed", 0)
    case = CASES[name].options(
        id=f"{name}-{current_run().run_id}", timeout=timeout, on_parent_close="terminate"
    )
    try:
        await case()
    except WorkflowError as error:
        cause = _root(error.report)
        outcome.result = "skipped" if cause.type == Unserved.__name__ else "failed"
        outcome.detail = cause.message or f"It {error.status}."
    outcome.seconds = (now() - began).total_seconds()
    await Recorder.record(outcome)
    return outcome


@workflow(name="workflow.sanity")
async def sanity(plan: Plan) -> list[Outcome]:
    """If a case fails so does this, with all the outcomes as its details."""
    outcomes = await asyncio.gather(*(_try(name, plan.case_timeout) for name in plan.cases))
    if failed := [each.case for each in outcomes if each.result == "failed"]:
        raise Failure(f"These cases failed: {', '.join(failed)}", outcomes)
    return outcomes


@workflow(name="cadence.canary.cron")
async def cron(plan: Plan) -> None:
    name = f"{sanity.name}-{current_run().run_id}"
    await sanity.options(id=name, timeout=plan.timeout, on_parent_close="terminate")(plan)

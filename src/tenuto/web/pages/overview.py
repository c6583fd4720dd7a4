"""A run's first page: what is the matter, what it waits for, and what it has done."""

import contextlib
import heapq
from collections.abc import Iterator

import msgspec
from starlette.responses import RedirectResponse, Response

from tenuto.views import events, fields, runs
from tenuto.views.failures import Problem
from tenuto.web.addresses import link
from tenuto.web.digests import Digest
from tenuto.web.pages import search
from tenuto.web.pages.run import Run
from tenuto.web.scale import Scale
from tenuto.web.timeline import Timeline
from tenuto.web.visit import Visit
from tenuto.wire import lanes, methods, pb
from tenuto.wire.attention import AskAttention, Trouble
from tenuto.wire.errors import NotFound
from tenuto.wire.values import attributes, instant

_PENDING = 20
_TROUBLES = 5
_OUTCOME_FIELDS = ("result", "failure", "details", "reason", "identity", "timeout_type", "input")


async def current(visit: Visit) -> Response:
    return RedirectResponse((await Run.of(visit, current=True)).link(), 303)


async def page(visit: Visit) -> Response:
    run = await Run.of(visit)
    digest, info = await run.digest(), run.info
    started = attributes(await run.event(1))
    closing = None if run.is_open else await run.event(info.history_length)
    last = visit.now if run.is_open else instant(info.close_time)
    scale = Scale(visit.number("from", digest.began), visit.number("to", last), digest.gaps(last))
    pending = run.described.pending_activities
    timeline = Timeline(scale, last, is_open=run.is_open)
    by_id = {each.schedule_id: each for each in pending}
    outcome = fields.of_event(closing) if closing else []
    wanted = ("reason",) if closing and events.reset_to(closing) else _OUTCOME_FIELDS
    return run.page(
        "overview.html",
        started=started,
        closing=closing,
        outcome=[field for field in outcome if field.name in wanted],
        scale=scale,
        origin=digest.began,
        chart=await timeline.chart(list(digest.steps.values()), by_id),
        troubles=await _troubles(run),
        decision_error=await _decision_error(run, digest),
        most=_PENDING,
        activities=heapq.nlargest(_PENDING, pending, key=lambda each: each.attempt),
        timers=heapq.nsmallest(_PENDING, digest.timers.values(), key=lambda each: each.due),
        timer_count=len(digest.timers),
        lane=[info.partition_config.get(key) for key in (lanes.NAME, lanes.PLACE)],
        relatives=list(_relatives(run, digest, started, closing)),
        newest=None if run.is_open else await _newest(run),
        all_runs=_all_runs(run),
    )


def _all_runs(run: Run) -> str:
    if run.is_archived:
        return link(run.visit.domain, "archive", id=run.workflow_id)
    return link(run.visit.domain, "runs", query=search.equals("WorkflowID", run.workflow_id))


async def _troubles(run: Run) -> list[Trouble]:
    if not run.is_open:
        return []
    ask = AskAttention(run.visit.domain, workflow_id=run.workflow_id, run_id=run.id)
    return (await run.visit.call(methods.ATTENTION, ask)).troubles[:_TROUBLES]


async def _decision_error(run: Run, digest: Digest) -> Problem | None:
    """Go and Java report only the first failure, and take a while to need attention."""
    if not (run.described.pending_decision.attempt and digest.decisions):
        return None
    return events.problem(await run.event(digest.decisions[-1]))


async def _newest(run: Run) -> Run | None:
    with contextlib.suppress(NotFound):
        if (newest := await Run.of(run.visit, current=True)).id != run.id:
            return newest
    return None


def _relatives(
    run: Run,
    digest: Digest,
    started: pb.WorkflowExecutionStartedEventAttributes,
    closing: pb.HistoryEvent | None,
) -> Iterator[tuple[str, str, str]]:
    """How each is related, its name, and its address."""
    domain, parent = run.visit.domain, run.info.parent_execution_info
    if name := parent.workflow_execution.workflow_id:
        run_id = parent.workflow_execution.run_id
        yield "Parent", name, link(parent.domain_name or domain, "runs", name, run_id)
    if schedule := _schedule(run):
        yield "Schedule", schedule, link(domain, "schedules", schedule)
    if before := started.continued_execution_run_id:
        is_retry = started.initiator == pb.CONTINUE_AS_NEW_INITIATOR_RETRY_POLICY
        yield "Retry of" if is_retry else "Previous run", before, run.sibling(before)
    if digest.reset_from:
        base, event_id = digest.reset_from
        yield f"Reset at event {event_id} of", base, run.sibling(base)
    what = attributes(closing) if closing else None
    if after := getattr(what, "new_execution_run_id", ""):
        yield "Next run", after, run.sibling(after)
    if closing and (after := events.reset_to(closing)):
        yield "Reset to", after, run.sibling(after)


def _schedule(run: Run) -> str:
    if name := runs.schedule(run.workflow_id):
        return name
    if noted := run.info.search_attributes.indexed_fields.get("CadenceScheduleID"):
        with contextlib.suppress(ValueError):
            return msgspec.json.decode(noted.data, type=str)
    return ""

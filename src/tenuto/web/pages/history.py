"""A run's events, a page at a time, and the details of one."""

import asyncio
import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from tenuto.views import events, fields
from tenuto.web.addresses import link
from tenuto.web.digests import Digest
from tenuto.web.pages.run import Run
from tenuto.web.visit import Visit
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, NotFound
from tenuto.wire.values import attributes, instant

_EVENTS = 100
_TURN = 10  # Events between the event loop's turns, since each may be large.


@dataclass(frozen=True)
class Line:
    id: int
    at: int
    kind: str
    tone: str
    summary: str
    details: dict[str, Any] | None


def _subsets(digest: Digest) -> dict[str, Sequence[int]]:
    every = range(1, digest.length + 1)
    return {"": every, "steps": digest.work, "problems": digest.problems, "signals": digest.signals}


async def page(visit: Visit) -> Response:
    run = await Run.of(visit)
    digest, chosen = await run.digest(), visit.number("at")
    subsets = _subsets(digest)
    if (ids := subsets.get(visit.arg("show"))) is None:
        raise BadRequest("The events to show are steps, problems or signals.")
    if chosen > digest.length:
        raise NotFound(f"The run has events 1 to {digest.length}, and no event {chosen}.")
    is_newest_first = visit.arg("order") == "newest"
    pages, number = max(-(-len(ids) // _EVENTS), 1), visit.number("page", 1)
    if chosen:
        index = bisect.bisect_left(ids, chosen)
        number = (len(ids) - 1 - index if is_newest_first else index) // _EVENTS + 1
    number = min(max(number, 1), pages)
    low = len(ids) - number * _EVENTS if is_newest_first else (number - 1) * _EVENTS
    shown, lines = ids[max(low, 0) : low + _EVENTS], list[Line]()
    for first in range(0, len(shown), _TURN):
        for event in await digest.read(visit.channel, shown[first : first + _TURN]):
            step = digest.steps.get(events.origin(event))
            about = step.name if step and step.kind == "activity" else ""
            lines.append(
                Line(
                    event.event_id,
                    instant(event.event_time),
                    events.kind(event),
                    events.tone(event),
                    events.summary(event, about),
                    _details(run, digest, event) if event.event_id == chosen else None,
                )
            )
        await asyncio.sleep(0)
    return run.page(
        "history.html",
        lines=lines[::-1] if is_newest_first else lines,
        counts={name: len(subset) for name, subset in subsets.items()},
        number=number,
        pages=pages,
        is_newest_first=is_newest_first,
    )


async def details(visit: Visit) -> Response:
    run = await Run.of(visit)
    event = await run.event(visit.number("id"))
    return run.page("event.html", details=_details(run, await run.digest(), event))


def _details(run: Run, digest: Digest, event: pb.HistoryEvent) -> dict[str, Any]:
    listed, kind = fields.of_event(event), events.kind(event)
    if kind in ("DecisionTaskScheduled", "DecisionTaskStarted") or run.is_archived:
        point = 0
    elif kind.startswith("DecisionTask"):
        point = event.event_id
    else:
        point = digest.decision_before(events.origin(event) or event.event_id)
    return {
        "id": event.event_id,
        "problem": events.problem(event) if kind == "MarkerRecorded" else None,
        "fields": listed,
        "links": {field.name: _target(run, attributes(event), field) for field in listed},
        "point": point,
    }


def _target(run: Run, what: Any, field: fields.Field) -> str:
    """Where a field leads, if it names an event, a run or a task list."""
    path, _, name = field.name.rpartition(".")
    domain = getattr(what, "domain", "") or run.visit.domain
    if field.kind != "text" or not field.value:
        return ""
    if path.endswith("workflow_execution"):
        holder = getattr(what, path.partition(".")[0]) if "." in path else what
        execution = holder.workflow_execution
        domain = getattr(holder, "domain_name", "") or domain
        return link(domain, "runs", execution.workflow_id, execution.run_id)
    if path:
        return ""
    if name.endswith("_event_id") and field.value.isdigit():
        return run.event_link(int(field.value))
    if name.endswith("_run_id"):
        return run.sibling(field.value)
    if name == "workflow_id":
        return link(domain, "runs", field.value)
    return link(domain, "task-lists", field.value) if name == "task_list" else ""

"""Finds the event that a reset type stands for. The server takes only an event's id."""

import collections
from collections.abc import AsyncIterator

from tenuto.sdk.remote import RemoteRun
from tenuto.wire.batches import Reset
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import instant, to_datetime


class NoPoint(BadRequest):
    """The run has no event of the kind that is asked for."""


async def _completed(
    run: RemoteRun, earliest: int | None = None, latest: int | None = None
) -> AsyncIterator[int]:
    async for event in run.events():
        if event.HasField("decision_task_completed_event_attributes"):
            time = instant(event.event_time)
            if latest is not None and time > latest:
                return
            if earliest is None or time >= earliest:
                yield event.event_id


async def _scheduled(run: RemoteRun) -> AsyncIterator[int]:
    """The event after each scheduling, which is not the next if others came in between."""
    async for event in run.events():
        timed_out = event.decision_task_timed_out_event_attributes
        if event.HasField("decision_task_started_event_attributes") or (
            timed_out.scheduled_event_id and not timed_out.started_event_id
        ):
            yield event.event_id


async def _first(found: AsyncIterator[int], what: str) -> int:
    async for event_id in found:
        return event_id
    raise NoPoint(f"The run has no {what}.")


async def _last(found: AsyncIterator[int], what: str, offset: int = 0) -> int:
    """An offset beyond the first stops there."""
    last = collections.deque[int](maxlen=1 + abs(offset))
    async for event_id in found:
        last.append(event_id)
    if not last:
        raise NoPoint(f"The run has no {what}.")
    return last[0]


async def _bad_binary(run: RemoteRun, checksum: str) -> tuple[str, int]:
    for point in (await run.describe()).workflow_execution_info.auto_reset_points.points:
        if point.binary_checksum == checksum and point.resettable:
            return point.run_id, point.first_decision_completed_id
    raise NoPoint(f"The run has no decision by the binary {checksum!r}.")


def _moment(micros: int) -> str:
    return f"{to_datetime(micros):%Y-%m-%dT%H:%M:%SZ}"


async def find(run: RemoteRun, asked: Reset) -> tuple[str, int]:
    """The run to reset, which may be an earlier one of the chain, and the event."""
    run_id, offset = run.run_id, asked.decision_offset
    completed, taken = "completed decision", "decision that a worker has taken"
    match asked.reset_type:
        case "FirstDecisionCompleted":
            return run_id, await _first(_completed(run), completed)
        case "LastDecisionCompleted":
            return run_id, await _last(_completed(run), completed, offset)
        case "FirstDecisionScheduled":
            return run_id, await _first(_scheduled(run), taken)
        case "LastDecisionScheduled":
            return run_id, await _last(_scheduled(run), taken, offset)
        case "BadBinary":
            return await _bad_binary(run, asked.bad_binary_checksum)
        case "LastContinuedAsNew":
            if not (before := (await run.started()).continued_execution_run_id):
                raise NoPoint("The run does not continue an earlier one.")
            return before, await _last(_completed(run._replace(run_id=before)), completed)
    if (time := asked.earliest_time) is not None:
        what = f"{completed} from {_moment(time)} on"
        return run_id, await _first(_completed(run, earliest=time), what)
    time = asked.latest_time or 0
    return run_id, await _last(_completed(run, latest=time), f"{completed} up to {_moment(time)}")

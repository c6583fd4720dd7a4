"""The calls on schedules."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from tenuto.api import search
from tenuto.api.call import Call
from tenuto.core import checks, firing, schedules
from tenuto.core.starts import SCHEDULE_PREFIX
from tenuto.core.workflow import Turn
from tenuto.engine.runs import Target
from tenuto.search.query import IS_OPEN, All, Query, Test
from tenuto.wire import pb

_SCHEDULES = Query(All((Test("WorkflowType", "=", (firing.TYPE,)), IS_OPEN)))


def _apply[T](call: Call, request: Any, transition: Callable[..., T], *args: Any) -> Awaitable[T]:
    checks.name(request.schedule_id, "schedule id")
    checks.length(SCHEDULE_PREFIX + request.schedule_id, "schedule id")
    target = Target(call.domain, SCHEDULE_PREFIX + request.schedule_id)
    return call.engine.runs.update(target, transition, *args)


def changer[T](
    transition: Callable[[Turn, Any], None], response: Callable[[], T]
) -> Callable[[Call, Any], Awaitable[T]]:
    async def handler(call: Call, request: Any) -> T:
        await _apply(call, request, transition, request)
        return response()

    return handler


async def create(call: Call, request: pb.CreateScheduleRequest) -> pb.CreateScheduleResponse:
    await _apply(call, request, schedules.create, request)
    return pb.CreateScheduleResponse(schedule_id=request.schedule_id)


async def delete(call: Call, request: pb.DeleteScheduleRequest) -> pb.DeleteScheduleResponse:
    await _apply(call, request, schedules.delete)
    return pb.DeleteScheduleResponse()


async def describe(call: Call, request: pb.DescribeScheduleRequest) -> pb.DescribeScheduleResponse:
    return await _apply(call, request, schedules.describe)


async def list_all(call: Call, request: pb.ListSchedulesRequest) -> pb.ListSchedulesResponse:
    found, token = await search.find(call, _SCHEDULES, request)
    targets = [Target(call.domain, listing.workflow_id) for listing in found.listings]
    entries = await asyncio.gather(*(call.engine.afar.update(t, schedules.entry) for t in targets))
    return pb.ListSchedulesResponse(schedules=filter(None, entries), next_page_token=token)

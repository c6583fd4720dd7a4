"""Schedules, with their latest runs, and pausing one."""

from typing import Any

from starlette.responses import Response

from tenuto.web.addresses import link
from tenuto.web.pages import downloads, forms, search
from tenuto.web.visit import ROWS, Visit
from tenuto.wire import methods, pb
from tenuto.wire.methods import Method

_RUNS = 10


async def listed(visit: Visit) -> Response:
    request = pb.ListSchedulesRequest(
        domain=visit.domain, page_size=ROWS, next_page_token=visit.token()
    )
    page = await visit.call(methods.LIST_SCHEDULES, request)
    return visit.page("schedules.html", found=page.schedules, more=page.next_page_token)


async def _describe(visit: Visit) -> pb.DescribeScheduleResponse:
    request = pb.DescribeScheduleRequest(domain=visit.domain, schedule_id=visit.names["name"])
    return await visit.call(methods.DESCRIBE_SCHEDULE, request)


async def one(visit: Visit) -> Response:
    name, schedule = visit.names["name"], await _describe(visit)
    query = search.equals("CadenceScheduleID", name)
    request = pb.ListWorkflowExecutionsRequest(domain=visit.domain, query=query, page_size=_RUNS)
    found = (await visit.call(methods.LIST, request)).executions
    return visit.page("schedule.html", name=name, schedule=schedule, query=query, found=found)


async def download(visit: Visit) -> Response:
    return await downloads.of_field(visit, (await _describe(visit)).action.start_workflow)


async def _change(visit: Visit, action: str, method: Method[Any, Any], request: Any) -> Response:
    name = visit.names["name"]
    request.domain, request.schedule_id, request.reason = visit.domain, name, visit.arg("reason")
    await _describe(visit)

    async def act(_: str) -> str:
        await visit.call(method, request)
        return link(visit.domain, "schedules", name, done=action)

    return await forms.handle(visit, "schedule_action.html", act, name=name, action=action)


async def pause(visit: Visit) -> Response:
    request = pb.PauseScheduleRequest(identity=forms.IDENTITY)
    return await _change(visit, "pause", methods.PAUSE_SCHEDULE, request)


async def resume(visit: Visit) -> Response:
    return await _change(visit, "resume", methods.UNPAUSE_SCHEDULE, pb.UnpauseScheduleRequest())

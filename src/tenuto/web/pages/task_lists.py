"""Task lists, with their pollers and their backlogs."""

import asyncio

from starlette.responses import Response

from tenuto.web.addresses import link
from tenuto.web.pages import search
from tenuto.web.visit import ROWS, Visit
from tenuto.wire import methods, pb
from tenuto.wire.attention import AskAttention

_TYPES = {"Decisions": pb.TASK_LIST_TYPE_DECISION, "Activities": pb.TASK_LIST_TYPE_ACTIVITY}


async def _describe(visit: Visit, name: str) -> dict[str, pb.DescribeTaskListResponse]:
    sides = {}
    for side, kind in _TYPES.items():
        await asyncio.sleep(0)
        request = pb.DescribeTaskListRequest(
            domain=visit.domain,
            task_list={"name": name},
            task_list_type=kind,
            include_task_list_status=True,
        )
        sides[side] = await visit.call(methods.DESCRIBE_TASK_LIST, request)
    return sides


async def listed(visit: Visit) -> Response:
    known = await visit.call(
        methods.TASK_LISTS, pb.GetTaskListsByDomainRequest(domain=visit.domain)
    )
    # A list that no worker has polled is known only by the runs that wait in it.
    stuck = await visit.call(methods.ATTENTION, AskAttention(visit.domain, ["no_worker"]))
    names = {*known.decision_task_list_map, *known.activity_task_list_map}
    names |= {trouble.subject for trouble in stuck.troubles}
    rest = sorted(name for name in names if name > visit.arg("after"))
    found = {name: await _describe(visit, name) for name in rest[:ROWS]}
    return visit.page("task_lists.html", found=found, more=rest[ROWS - 1] if rest[ROWS:] else "")


async def one(visit: Visit) -> Response:
    name = visit.names["name"]
    query = f"{search.equals('TaskList', name)} AND {search.OPEN}"
    open_runs = link(visit.domain, "runs", query=query)
    sides = await _describe(visit, name)
    return visit.page("task_list.html", name=name, sides=sides, open_runs=open_runs)

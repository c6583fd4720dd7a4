"""Lanes, with the runs that hold them and those that wait."""

from starlette.responses import Response

from tenuto.web.visit import ROWS, Visit
from tenuto.wire import methods
from tenuto.wire.lanes import AskLanes

_MEMBERS = 200


async def listed(visit: Visit) -> Response:
    ask = AskLanes(visit.domain, visit.arg("after"), ROWS)
    found, more = await visit.call(methods.LIST_LANES, ask), ""
    if found and await visit.call(methods.LIST_LANES, AskLanes(visit.domain, found[-1].name, 1)):
        more = found[-1].name
    return visit.page("lanes.html", found=found, more=more)


async def one(visit: Visit) -> Response:
    ask = AskLanes(visit.domain, visit.names["name"], _MEMBERS)
    return visit.page("lane.html", lane=await visit.call(methods.DESCRIBE_LANE, ask))

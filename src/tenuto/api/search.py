"""Listing, counting and searching runs."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from tenuto.api.call import Call
from tenuto.engine import listings
from tenuto.env import MILLISECOND, MINUTE
from tenuto.search.attributes import LARGEST, SYSTEM
from tenuto.search.query import IS_OPEN, All, Filter, Query, Test
from tenuto.store.protocol import Found, NeedsSearchIndex, Place, SearchTimedOut
from tenuto.wire import admin, limits, pb
from tenuto.wire.errors import BadRequest, DeadlineExceeded
from tenuto.wire.methods import Codec, codec
from tenuto.wire.values import instant, page_size

_TOKEN: Codec[Place] = codec(Place)
_LONGEST = MINUTE  # While a search reads, the write-ahead log cannot be reused.


@contextlib.contextmanager
def _in_time(call: Call) -> Iterator[int]:
    try:
        yield min(call.timeout - 50 * MILLISECOND, _LONGEST)
    except SearchTimedOut:
        raise DeadlineExceeded(
            "The search took too long. Narrow it by an id, a type, a status or a start time."
        ) from None
    except NeedsSearchIndex as error:
        raise BadRequest(str(error)) from None


def _parse(call: Call, text: str) -> Query:
    from tenuto.search import parser  # Lark takes a while to import, and many servers never search.

    return parser.parse(text, call.engine.domains.search_kinds)


async def find(call: Call, query: Query, request: Any) -> tuple[Found, bytes]:
    """One page, and the token of the next."""
    after = (
        _TOKEN.decode(request.next_page_token, "page token") if request.next_page_token else None
    )
    limit = page_size(request.page_size, limits.PAGE_RUNS)
    with _in_time(call) as timeout:
        found = await call.engine.store.search(
            call.domain.id, query, after, limit, limits.PAGE_BYTES, timeout
        )
    return found, _TOKEN.encode(found.more_after) if found.more_after else b""


def lister[M](
    query_of: Callable[[Call, Any], Query], response: Callable[..., M]
) -> Callable[[Call, Any], Awaitable[M]]:
    async def handler(call: Call, request: Any) -> M:
        found, token = await find(call, query_of(call, request), request)
        return response(executions=map(listings.info, found.listings), next_page_token=token)

    return handler


def by_query(call: Call, request: Any) -> Query:
    return _parse(call, request.query)


def unordered(call: Call, request: Any) -> Query:
    return Query(_parse(call, request.query).filter)


def _filtered(request: Any, status: Filter) -> Query:
    parts, times = [status], request.start_time_filter
    earliest, latest = (
        max(-LARGEST, min(instant(getattr(times, end)) * 1000, LARGEST))
        if times.HasField(end)
        else default
        for end, default in (("earliest_time", 0), ("latest_time", LARGEST))
    )
    if earliest > latest:
        raise BadRequest("The filter's earliest start time is after its latest.")
    parts.append(Test("StartTime", "between", (earliest, latest)))
    named = {
        "WorkflowID": request.execution_filter.workflow_id,
        "RunID": request.execution_filter.run_id,
        "WorkflowType": request.type_filter.name,
    }
    parts += [Test(name, "=", (value,)) for name, value in named.items() if value]
    return Query(All(tuple(parts)))


def open_runs(_: Call, request: pb.ListOpenWorkflowExecutionsRequest) -> Query:
    return _filtered(request, IS_OPEN)


def closed_runs(_: Call, request: pb.ListClosedWorkflowExecutionsRequest) -> Query:
    status = request.status_filter.status
    return _filtered(request, Test("CloseStatus", "=", (status - 1,)) if status else IS_OPEN.test)


async def count(
    call: Call, request: pb.CountWorkflowExecutionsRequest
) -> pb.CountWorkflowExecutionsResponse:
    with _in_time(call) as timeout:
        total = await call.engine.store.count(call.domain.id, unordered(call, request), timeout)
    return pb.CountWorkflowExecutionsResponse(count=total)


async def known_attributes(call: Call, _: Any) -> pb.GetSearchAttributesResponse:
    kinds: Any = {**SYSTEM, **call.engine.domains.search_kinds}
    return pb.GetSearchAttributesResponse(keys=kinds)


async def add_attributes(call: Call, request: Any) -> Any:
    await call.engine.domains.add_search_attributes(dict(request.search_attribute))
    return admin.AddSearchAttributeResponse()

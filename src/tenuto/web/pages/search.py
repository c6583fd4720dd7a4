"""Finding runs, by filters or by a query."""

from starlette.responses import Response

from tenuto.env import DAY, MINUTE, SECOND
from tenuto.views import words
from tenuto.web.visit import ROWS, Visit, status_of
from tenuto.wire import attention, methods, pb
from tenuto.wire.errors import BadRequest, DeadlineExceeded

OPEN = "CloseTime = missing"
_STATUSES = {
    "open": OPEN,
    "paused": f"{attention.ATTRIBUTE} = 'paused'",
    "closed": "CloseTime != missing",
    "completed": "CloseStatus = 'COMPLETED'",
    "failed": "CloseStatus = 'FAILED'",
    "timed out": "CloseStatus = 'TIMED_OUT'",
    "cancelled": "CloseStatus = 'CANCELED'",
    "terminated": "CloseStatus = 'TERMINATED'",
    "continued": "CloseStatus = 'CONTINUED_AS_NEW'",
}
_PERIODS = {"hour": 60 * MINUTE, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
_NAMES = ("WorkflowID", "RunID", "WorkflowType")


def equals(attribute: str, value: str, operator: str = "=") -> str:
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"{attribute} {operator} '{escaped}'"


def _filters(visit: Visit) -> str:
    """The query that the filters stand for."""
    terms, text = [], visit.arg("find")
    if text.strip():
        tests = [equals(name, each) for each in {text: 0, text.strip(): 0} for name in _NAMES]
        if "*" in text:
            pattern = text.strip().replace("*", "%")
            tests = [equals(name, pattern, "LIKE") for name in ("WorkflowID", "WorkflowType")]
        terms.append(f"({' OR '.join(tests)})")
    for name, choices in (("status", _STATUSES), ("started", _PERIODS)):
        if visit.arg(name) not in ("", *choices):
            raise BadRequest(f"The filter {name!r} takes one of: {', '.join(choices)}.")
    if status := visit.arg("status"):
        terms.append(_STATUSES[status])
    if period := visit.arg("started"):
        terms.append(equals("StartTime", words.time(visit.now - _PERIODS[period]), ">"))
    return " AND ".join(terms)


async def runs(visit: Visit) -> Response:
    by_query = "query" in visit.request.query_params or bool(visit.arg("advanced"))
    page, query, error, code = pb.ListWorkflowExecutionsResponse(), "", "", 200
    try:
        query = visit.arg("query") if by_query else _filters(visit)
        request = pb.ListWorkflowExecutionsRequest(
            domain=visit.domain, query=query, page_size=ROWS, next_page_token=visit.token()
        )
        page = await visit.call(methods.LIST, request)
    except (BadRequest, DeadlineExceeded) as refusal:
        error, code = str(refusal), status_of(refusal)
    known = await visit.call(methods.SEARCH_ATTRIBUTES, pb.GetSearchAttributesRequest())
    return visit.page(
        "runs.html",
        code,
        found=page.executions,
        more=page.next_page_token,
        query=query,
        by_query=by_query,
        error=error,
        statuses=_STATUSES,
        periods=_PERIODS,
        attributes=sorted(known.keys),
    )


async def count(visit: Visit) -> Response:
    """Apart from the list, which does not wait for it."""
    request = pb.CountWorkflowExecutionsRequest(domain=visit.domain, query=visit.arg("query"))
    total = (await visit.call(methods.COUNT, request, 5 * SECOND)).count
    return visit.page("count.html", text=words.count(total, "run"))

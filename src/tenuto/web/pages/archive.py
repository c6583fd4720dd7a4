"""Finding runs in a domain's archive."""

from starlette.responses import Response

from tenuto.web.pages.search import equals
from tenuto.web.visit import ROWS, Visit, status_of
from tenuto.wire import methods, pb
from tenuto.wire.errors import BadRequest, Unavailable


async def listed(visit: Visit) -> Response:
    page, error, code = pb.ListArchivedWorkflowExecutionsResponse(), "", 200
    terms = [f"({visit.arg('query')})"] if visit.arg("query").strip() else []
    if workflow_id := visit.arg("id"):
        terms.append(equals("WorkflowID", workflow_id))
    request = pb.ListArchivedWorkflowExecutionsRequest(
        domain=visit.domain,
        query=" AND ".join(terms) if workflow_id else visit.arg("query"),
        page_size=ROWS,
        next_page_token=visit.token(),
    )
    try:
        page = await visit.call(methods.LIST_ARCHIVED, request)
    except (BadRequest, Unavailable) as refusal:
        error, code = str(refusal), status_of(refusal)
    return visit.page(
        "archive.html", code, found=page.executions, more=page.next_page_token, error=error
    )

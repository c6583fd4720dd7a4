"""Questions to a run's code: its stack trace, and its own queries."""

import contextlib
import re

import msgspec
from starlette.responses import Response

from tenuto.env import SECOND
from tenuto.sdk.answers import QUERY_TYPES, STACK_TRACE
from tenuto.views import payloads
from tenuto.web.pages import downloads, forms
from tenuto.web.pages.run import Run
from tenuto.web.visit import Visit, status_of
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import ApiError

_UNASKED = 3 * SECOND  # For what a page asks by itself. A run with no worker never answers.
_ASKED = 15 * SECOND
_STACK = 256 * limits.KIB
_TYPES = 100
_KNOWN = re.compile(r"known(?:Query)?Types=\[(.*?)\]", re.IGNORECASE)


async def _query(run: Run, name: str, data: bytes, timeout: int) -> bytes:
    query = pb.WorkflowQuery(query_type=name, query_args={"data": data} if data else None)
    request = pb.QueryWorkflowRequest(query=query, **run.target)
    return (await run.visit.call(methods.QUERY, request, timeout)).query_result.data


async def stack(visit: Visit) -> Response:
    run, trace, error = await Run.of(visit), "", ""
    if run.is_open:
        try:
            shown = payloads.show(await _query(run, STACK_TRACE, b"", _UNASKED), _STACK)
            trace = shown.text
            with contextlib.suppress(ValueError):
                trace = msgspec.json.decode(trace, type=str)
        except ApiError as refusal:
            error = str(refusal)
    return run.page("stack.html", trace=trace, error=error)


async def types(visit: Visit) -> Response:
    run, names = await Run.of(visit), list[str]()
    try:
        answer = payloads.show(await _query(run, QUERY_TYPES, b"", _UNASKED))
        with contextlib.suppress(ValueError):
            names = msgspec.json.decode(answer.text, type=list[str])
    except ApiError as error:  # A worker that lacks this query lists those that it has.
        if known := _KNOWN.search(str(error)):
            names = known[1].replace(",", " ").split()
    own = [name for name in names if not name.startswith("__")]
    return run.page("query_types.html", names=own[:_TYPES])


async def ask(visit: Visit) -> Response:
    run, answer, error, code = await Run.of(visit), None, "", 200
    if visit.is_post:
        try:
            name = forms.required(visit, "name", "the query's name")
            answer = await _query(run, name, forms.json(visit, "input"), _ASKED)
            if visit.arg("download"):
                return await downloads.attachment(visit, name, answer)
        except ApiError as refusal:
            error, code = str(refusal), status_of(refusal)
    return run.page("query.html", code, answer=answer, error=error)

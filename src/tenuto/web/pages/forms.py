"""Forms that change something. A GET only asks; a POST acts, once, and then redirects."""

from collections.abc import Callable, Coroutine
from typing import Any

from starlette.responses import RedirectResponse, Response

from tenuto.views import payloads
from tenuto.web.visit import Visit, status_of
from tenuto.wire.errors import ApiError, BadRequest

IDENTITY = "tenuto-web"


def required(visit: Visit, name: str, what: str) -> str:
    if not (value := visit.form.get(name, "").strip()):
        raise BadRequest(f"Give {what}.")
    return value


def json(visit: Visit, name: str) -> bytes:
    data = visit.form.get(name, "").strip().encode()
    if data and not payloads.values(data):
        raise BadRequest('The input is not JSON. Text needs double quotes, as in "yes".')
    return data


async def handle(
    visit: Visit, template: str, act: Callable[[str], Coroutine[Any, Any, str]], **values: Any
) -> Response:
    """`act` takes a request id, and gives the address to go on to."""
    error, code = "", 200
    if visit.is_post:
        try:
            request_id = visit.request_id()
            address = await visit.site.once.do(request_id, lambda: act(request_id))
            return RedirectResponse(address, 303)
        except ApiError as refusal:
            error, code = str(refusal), status_of(refusal)
    # After an error that leaves the outcome in doubt, the same id makes a second try safe.
    form_id = visit.form.get("form_id") or visit.site.env.new_id()
    return visit.page(template, code, error=error, form_id=form_id, **values)

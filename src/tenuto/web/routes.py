"""Which page each address leads to, and what an error looks like."""

import logging
from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from tenuto.env import Env
from tenuto.web.pages import (
    actions,
    archive,
    attention,
    clusters,
    domains,
    downloads,
    history,
    lanes,
    overview,
    queries,
    reset,
    scans,
    schedules,
    search,
    signing_in,
    task_lists,
)
from tenuto.web.visit import Entrance, Site, Visit, status_of
from tenuto.wire import methods, pb
from tenuto.wire.errors import ApiError, BadToken, NotFound

log = logging.getLogger(__name__)

Page = Callable[[Visit], Awaitable[Response]]


async def _asset(visit: Visit) -> Response:
    if not (found := visit.site.assets.files.get(visit.names["file"])):
        return await _nowhere(visit)
    return Response(found[0], 200, {"cache-control": "max-age=31536000, immutable"}, found[1])


async def _nowhere(_: Visit) -> Response:
    raise NotFound("There is no page at this address.")


_DOMAIN = "/domains/{domain}"
_RUN = _DOMAIN + "/runs/{workflow}/{run}"
_PAGES: dict[str, Page] = {
    "/": domains.listed,
    "/static/{file}": _asset,
    "/clusters": clusters.listed,
    "/scans": scans.listed,
    "/scans/{name}": scans.one,
    _DOMAIN: domains.home,
    _DOMAIN + "/settings": domains.settings,
    _DOMAIN + "/runs": search.runs,
    _DOMAIN + "/count": search.count,
    _DOMAIN + "/archive": archive.listed,
    _DOMAIN + "/attention": attention.listed,
    _DOMAIN + "/attention/count": attention.count,
    _DOMAIN + "/task-lists": task_lists.listed,
    _DOMAIN + "/task-lists/{name}": task_lists.one,
    _DOMAIN + "/lanes": lanes.listed,
    _DOMAIN + "/lanes/{name}": lanes.one,
    _DOMAIN + "/schedules": schedules.listed,
    _DOMAIN + "/schedules/{name}": schedules.one,
    _DOMAIN + "/schedules/{name}/download": schedules.download,
    _DOMAIN + "/runs/{workflow}": overview.current,
    _RUN: overview.page,
    _RUN + "/history": history.page,
    _RUN + "/event": history.details,
    _RUN + "/download": downloads.of_run,
    _RUN + "/stack": queries.stack,
    _RUN + "/query-types": queries.types,
}
_FORMS: dict[str, Page] = {
    "/sign-in": signing_in.sign_in,
    "/sign-out": signing_in.sign_out,
    _DOMAIN + "/schedules/{name}/pause": schedules.pause,
    _DOMAIN + "/schedules/{name}/resume": schedules.resume,
    _RUN + "/query": queries.ask,
    _RUN + "/reset": reset.page,
    _RUN + "/signal": actions.signal,
    _RUN + "/pause": actions.pause,
    _RUN + "/resume": actions.resume,
    _RUN + "/cancel": actions.cancel,
    _RUN + "/terminate": actions.terminate,
    _RUN + "/restart": actions.restart,
}
_PUBLIC = (_asset, signing_in.sign_in, signing_in.sign_out)


def application(entrance: Entrance, env: Env) -> ASGIApp:
    site = Site(entrance, env)

    def route(path: str, page: Page, verbs: list[str]) -> Route:
        async def endpoint(request: Request) -> Response:
            return await _answer(Visit(site, request), page)

        return Route(path, endpoint, methods=verbs)

    router = Router(
        [
            *(route(path, page, ["GET"]) for path, page in _PAGES.items()),
            *(route(path, page, ["GET", "POST"]) for path, page in _FORMS.items()),
            route("/{rest:path}", _nowhere, ["GET"]),
        ],
        redirect_slashes=False,
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Routed while it is still escaped, so that a slash in a name stays in its segment.
        scope["path"] = "/" + scope["raw_path"].decode("latin-1").strip("/")
        await router(scope, receive, send)

    return app


async def _answer(visit: Visit, page: Page) -> Response:
    known = ""
    try:
        if visit.site.verifier and page not in _PUBLIC:
            visit.rights = await visit.site.verifier.verify(visit.credential)
        if visit.domain:
            await visit.call(methods.DESCRIBE_DOMAIN, pb.DescribeDomainRequest(name=visit.domain))
            visit.where = await visit.call(methods.WHERE, visit.domain)
            known = visit.domain
        if visit.is_post:
            await visit.read_form()
        return await page(visit)
    except BadToken as error:
        return signing_in.form(visit, str(error) if visit.credential else "", 401)
    except ApiError as error:
        code, message = status_of(error), str(error)
    except HTTPException as error:
        code, message = error.status_code, error.detail
    except ClientDisconnect:
        return Response(status_code=400)
    except Exception as error:
        log.exception("A page failed", extra={"path": visit.request.scope["path"]})
        code, message = 500, f"The page failed with {type(error).__name__}. See the server's log."
    return visit.page("error.html", code, code=code, message=message, domain=known)

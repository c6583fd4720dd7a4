"""`/health`, `/ready` and `/metrics`."""

from collections.abc import Callable
from typing import Protocol

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tenuto.wire import claims
from tenuto.wire.errors import AccessDenied, ApiError, BadToken

_METRICS_TYPE = "text/plain; version=0.0.4"
_UNCACHED = {"cache-control": "no-store"}


class Watched(Protocol):
    has_own_port: bool

    async def admit(self, token: bytes) -> None: ...

    async def trouble(self) -> str: ...

    async def metrics(self) -> bytes: ...


def _asks_for(scope: Scope, *paths: str) -> bool:
    return scope["path"] in paths and scope["method"] in ("GET", "HEAD")


def _with_health(node: Watched, others: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if not _asks_for(scope, "/health", "/ready"):
            return await others(scope, receive, send)
        trouble = await node.trouble() if scope["path"] == "/ready" else ""
        response = PlainTextResponse(f"{trouble or 'OK'}\n", 503 if trouble else 200, _UNCACHED)
        return await response(scope, receive, send)

    return app


def _with_metrics(node: Watched, others: ASGIApp, *, is_open: bool) -> ASGIApp:
    async def answer(headers: Headers) -> Response:
        try:
            if not is_open:
                token = headers.get(claims.HEADER) or headers.get("authorization", "")
                await node.admit(token.encode("latin-1"))
        except BadToken as error:
            return PlainTextResponse(f"{error}\n", 401, {"www-authenticate": "Bearer"})
        except ApiError as error:
            return PlainTextResponse(f"{error}\n", 403 if isinstance(error, AccessDenied) else 503)
        return Response(await node.metrics(), 200, _UNCACHED, _METRICS_TYPE)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if not _asks_for(scope, "/metrics"):
            return await others(scope, receive, send)
        return await (await answer(Headers(scope=scope)))(scope, receive, send)

    return app


def beside(node: Watched | None, pages: ASGIApp, guard: Callable[[ASGIApp], ASGIApp]) -> ASGIApp:
    """For the web port. Metrics name domains, so they are behind its guards. Health is not."""
    if node is None:
        return guard(pages)
    inner = pages if node.has_own_port else _with_metrics(node, pages, is_open=False)
    return _with_health(node, guard(inner))


def alone(node: Watched) -> ASGIApp:
    """For a port that only the network protects."""
    nowhere = PlainTextResponse("This port serves /metrics, /health and /ready.\n", 404)
    return _with_health(node, _with_metrics(node, nowhere, is_open=True))

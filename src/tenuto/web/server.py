"""Serves the UI and the API over HTTP on the running event loop."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from tenuto.env import Env
from tenuto.web import monitoring, routes, yarpc
from tenuto.web.guards import Guards
from tenuto.web.visit import Entrance
from tenuto.wire.service import Service
from tenuto.wire.tls import ServerTls

_CONNECTIONS = 1000


class HttpServer:
    """Uvicorn's protocol without its `Server`, which takes the signals and wakes when idle."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._state = ServerState()
        self._config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            limit_concurrency=_CONNECTIONS,
        )

    async def listen(self, host: str, port: int, tls: ServerTls | None = None) -> int:
        context = tls.context("http/1.1") if tls else None
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._protocol, host or None, port, ssl=context)
        return int(self._listener.sockets[0].getsockname()[1])

    async def close(self) -> None:
        self._listener.close()
        for connection in list(self._state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)  # The requests learn that nobody waits for them.
        for task in self._state.tasks:
            task.cancel()
        await asyncio.gather(*self._state.tasks, return_exceptions=True)

    def _protocol(self) -> Any:
        protocol = H11Protocol(self._config, self._state, {})
        protocol.access_log = False  # The setting would silence a host application's log too.
        return protocol

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(asyncio.CancelledError):  # Uvicorn would log it as a crash.
            await self._app(scope, receive, send)


class WebServer(HttpServer):
    def __init__(
        self,
        entrance: Entrance,
        env: Env,
        hosts: Sequence[str],
        api: Service | None = None,
        node: monitoring.Watched | None = None,
    ) -> None:
        """`hosts` are the names, besides those of loopback, by which a browser may call it."""
        self._pages = routes.application(entrance, env)
        self._api = yarpc.HttpApi(api, env) if api else None
        super().__init__(monitoring.beside(node, self._route, lambda app: Guards(app, hosts)))

    async def close(self) -> None:
        self._listener.close()
        if self._api:
            await self._api.finish()
        await super().close()

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._api if self._api and yarpc.is_call(scope) else self._pages
        await app(scope, receive, send)

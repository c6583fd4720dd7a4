"""What a node tells those who watch it: `/health`, `/ready` and `/metrics`."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from tenuto.engine.engine import Engine
from tenuto.metrics.config import Metrics
from tenuto.node.health import Health
from tenuto.wire.address import BadAddress, split_address
from tenuto.wire.errors import AccessDenied

if TYPE_CHECKING:
    from prometheus_client import Metric

    from tenuto.node.readings import Readings


class Monitor:
    def __init__(self, engine: Engine, settings: Metrics) -> None:
        self.has_own_port = bool(settings.prometheus.listen_address)
        self._settings = settings
        self.health = Health(engine)
        self.trouble = self.health.trouble
        self._engine = engine
        self._writing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        """On its own port and to statsd, if the settings ask for those."""
        async with contextlib.AsyncExitStack() as stack:
            if address := self._settings.prometheus.listen_address:
                from tenuto.web import monitoring
                from tenuto.web.server import HttpServer

                server = HttpServer(monitoring.alone(self))
                try:
                    await server.listen(*split_address(address))
                except OSError as error:
                    why = f"Cannot serve metrics on {address}: {error.strerror}."
                    raise BadAddress(why) from None
                stack.push_async_callback(server.close)
            if statsd := self._settings.statsd:
                from tenuto.metrics.statsd import sending

                await stack.enter_async_context(sending(statsd, self.read, self._engine.env))
            yield

    async def admit(self, token: bytes) -> None:
        """Metrics tell of every domain."""
        verifier = self._engine.verifier
        if verifier and not (await verifier.verify(token)).is_admin:
            raise AccessDenied(
                "Metrics on this port need an admin's token. "
                "metrics.prometheus.listenAddress gives them a port that needs none."
            )

    @functools.cached_property
    def _readings(self) -> Readings:
        from tenuto.node.readings import Readings  # A node that nobody asks never loads these.

        return Readings(self._engine, self.health)

    async def read(self) -> Iterator[Metric]:
        return await self._readings.read()

    async def metrics(self) -> bytes:
        """In Prometheus's text format."""
        from tenuto.metrics.prometheus import text

        families = await self.read()
        async with self._writing:  # Each thread takes turns with the event loop.
            return await self._engine.env.threads.run(functools.partial(text, families))

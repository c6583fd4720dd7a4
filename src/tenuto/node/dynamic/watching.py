"""Keeps an engine's limits up with their sources. Unleash overrides the file."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from tenuto.configuring import BadSetting, read_file
from tenuto.core.tuning import Filters, Lookup
from tenuto.engine.engine import Engine
from tenuto.env import SECOND
from tenuto.node.dynamic.file import Values
from tenuto.node.dynamic.section import DynamicConfig
from tenuto.search import attributes
from tenuto.store.protocol import StoreError
from tenuto.wire.errors import ApiError

log = logging.getLogger(__name__)

_SETTLING = SECOND // 4


class Watcher:
    def __init__(self, engine: Engine, config: DynamicConfig) -> None:
        self._engine, self._config = engine, config
        self._flags: Lookup = lambda _key, _filters: None
        self._values: Lookup = self._flags
        self._data: bytes | None = None
        self._complaint = ""

    @contextlib.asynccontextmanager
    async def loaded(self) -> AsyncIterator[None]:
        """Before the engine starts. A file that is wrong now keeps the server from starting."""
        if self._config.file:
            self._take(await self._read())
        async with contextlib.AsyncExitStack() as stack:
            if self._config.unleash:
                await self._connect(stack)
            self._engine.domains.tuning.adopt(self._look_up)
            yield

    async def _connect(self, stack: contextlib.AsyncExitStack) -> None:
        try:
            from tenuto.node.dynamic.flags import Flags
        except ImportError:
            raise BadSetting("Unleash needs: pip install 'tenuto[unleash]'") from None
        unleash, threads = self._config.unleash, self._engine.env.threads
        assert unleash is not None
        self._flags = flags = await threads.run(lambda: Flags(unleash, self._config.interval))
        stack.push_async_callback(threads.run, flags.close)

    def _look_up(self, key: str, filters: Filters) -> Any:
        flag = self._flags(key, filters)
        return self._values(key, filters) if flag is None else flag

    async def _read(self) -> bytes:
        return await self._engine.env.threads.run(lambda: read_file(self._config.file))

    def _take(self, data: bytes) -> None:
        self._values, self._data = Values(self._config.file, data), data
        log.info("Read the dynamic configuration", extra={"file": self._config.file})

    async def run(self) -> None:
        while True:
            complaint = ""
            for step in (self._reload, self._add_search_attributes):
                try:
                    await step()
                except (BadSetting, ApiError, StoreError) as error:
                    complaint = complaint or str(error)
            if complaint and complaint != self._complaint:
                log.error("The dynamic configuration keeps its last good values. %s", complaint)
            self._complaint = complaint
            await self._engine.env.sleep(self._config.interval)

    async def _reload(self) -> None:
        tuning = self._engine.domains.tuning
        if self._config.unleash:
            tuning.adopt(self._look_up)
        if self._config.file and (data := await self._read()) != self._data:
            await self._engine.env.sleep(_SETTLING)  # An editor empties a file before it writes.
            if data == await self._read():
                self._take(data)
                tuning.adopt(self._look_up)

    async def _add_search_attributes(self) -> None:
        """Cadence's list names its own attributes too, and numbers the types from 0."""
        domains = self._engine.domains
        listed = domains.tuning.of().search_kinds
        new = listed.keys() - domains.search_kinds - attributes.SYSTEM.keys()
        if new:
            await domains.add_search_attributes({name: listed[name] + 1 for name in sorted(new)})

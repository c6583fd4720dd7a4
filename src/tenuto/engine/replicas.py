"""What the engine tells replication, and asks of it."""

from collections.abc import Sequence
from typing import Protocol

from tenuto.core.domains import Domain
from tenuto.core.letters import Letter
from tenuto.engine.cache import Entry, Key
from tenuto.store.protocol import Write


class Replicas(Protocol):
    """The first three are only for a workflow id that has a timeline."""

    def sealing(self, entry: Entry, writes: list[Write]) -> None:
        """Before any of its rows is made."""

    def sealed(self, entry: Entry, writes: list[Write]) -> None: ...

    def committed(self, entry: Entry, writes: Sequence[Write]) -> None: ...

    def lost(self, entries: Sequence[Entry]) -> None: ...

    def needs(self, domain: Domain, key: Key) -> bool:
        """Whether a workflow id is on its way to or from another cluster."""

    async def look_for(self, domain: Domain, workflow_id: str, run_id: str) -> None:
        """In an active-active domain, fetch a run that may have just begun in another cluster."""

    async def deliver(self, cluster: str, domain: Domain, letter: Letter) -> str | None: ...

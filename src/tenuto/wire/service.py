"""What a transport needs from the server behind it."""

from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, Protocol

from tenuto.wire.methods import Method


@dataclass(slots=True)
class Caller:
    link: str = ""
    """The link that carries the call, if any. Tasks taken over a link are leased to it."""

    knows_completed: bool = False
    """Whether the caller understands `AlreadyCompleted` apart from `NotFound`."""

    answers_on_decisions: bool = True
    """Java's client 4.0 throws when it sends a query's answer with a decision, and loses both."""

    is_peer: bool = False
    """Whether another node makes the call, which is then not forwarded again."""

    is_forwarded: bool = False
    """Whether another cluster makes the call, which then goes to no third."""

    took_tasks: bool = False
    can_move: bool = False  # Its polls follow their domain to other clusters.

    token: bytes = field(default=b"", repr=False)
    """The JWT that came with the call, not yet verified. A link's is the last that it sent."""

    is_server: bool = False
    """Whether the server makes the call for itself, which needs no token."""


class Service(Protocol):
    def method(self, path: str) -> Method[Any, Any]:
        """Raises `Unimplemented` for a path that has no route."""

    def parks(self, path: str) -> bool:
        """Whether a call may wait for long, so that it should end when its caller leaves."""

    def serve(
        self, path: str, request: Any, caller: Caller, timeout: int, size: int
    ) -> Awaitable[Any]:
        """Answer one call of `size` bytes. Whatever goes wrong is an `ApiError`."""

    def for_peer(self, credential: str, link_id: str) -> Service:
        """What another node's link reaches. Raises `ApiError` unless it is one of the cluster."""

    def link_closed(self, caller: Caller) -> None: ...

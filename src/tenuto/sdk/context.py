"""What an activity's code can know about its own call, and tell of it."""

import base64
import contextvars
import uuid
from collections.abc import Callable
from typing import Any

from tenuto.sdk import payloads
from tenuto.sdk.interceptors import Headers

CURRENT: contextvars.ContextVar[CurrentActivity] = contextvars.ContextVar("activity")


class CompleteLater(Exception):
    """Raised by an activity whose outcome comes from elsewhere, by its `token`."""


class CurrentActivity:
    __slots__ = (
        "_call",
        "_on_report",
        "_progress",
        "_token",
        "attempt",
        "cancelled",
        "headers",
        "name",
        "resource",
        "run_id",
        "workflow_id",
    )

    def __init__(
        self,
        name: str,
        workflow_id: str,
        run_id: str,
        call: object,
        headers: Headers,
        attempt: int = 1,
    ) -> None:
        self.name = name
        self.workflow_id = workflow_id
        self.run_id = run_id
        self.headers = headers
        self.attempt = attempt
        """Counts from 1, and includes those that were lost with their workers."""

        self.resource: str | None = None
        """In a session, the name of the resource that it holds."""

        self.cancelled = False
        """Whether its outcome is no longer wanted. Nothing can stop a thread, so it should look."""

        self._call = call
        self._token = b""
        self._progress: bytes | None = None
        self._on_report: Callable[[CurrentActivity], None] | None = None

    @property
    def idempotency_key(self) -> str:
        """A UUID that is the same in every attempt at this call, and in no other call."""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"tenuto:{self.run_id}:{self.name}:{self._call}"))

    @property
    def token(self) -> str:
        """For `client.complete_activity`, after this activity has raised `CompleteLater`."""
        if not self._token:
            raise RuntimeError("A local activity cannot be completed from elsewhere.")
        return base64.urlsafe_b64encode(self._token).decode()

    def report(self, progress: object) -> None:
        """Say how far it has got. The latest report reaches the server within a second."""
        self._progress = payloads.encode(progress)
        if self._on_report is not None:
            self._on_report(self)

    def progress[T](self, kind: type[T]) -> T | None:
        """The latest report, which may be that of an earlier attempt."""
        found: Any = payloads.decode(self._progress, kind, "progress") if self._progress else None
        return found  # type: ignore[no-any-return]


def current_activity() -> CurrentActivity:
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError("tenuto.current_activity works only where a worker runs one.") from None

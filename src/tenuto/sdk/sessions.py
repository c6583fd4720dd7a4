"""`tenuto.session`: a series of activities on the one worker that owns a resource.

The protocol is that of Cadence's Go client. An activity opens the session, signals where it is, and
keeps running: the session lives exactly as long as that activity does.
"""

import asyncio
import contextlib
import contextvars
from datetime import timedelta
from typing import Any, Literal, Self

import msgspec

from tenuto.env import resolve
from tenuto.sdk import payloads
from tenuto.sdk.activities import Activity
from tenuto.sdk.commands import Call
from tenuto.sdk.execution import ROUTER, Router, current
from tenuto.sdk.failures import ActivityError, SessionError
from tenuto.sdk.handling import SESSION_SIGNAL
from tenuto.sdk.retry import Retry, micros
from tenuto.wire import reserved

OPEN, CLOSE = reserved.SESSION_CREATION, "internalSessionCompletionActivity"
HEADER = f"{reserved.HEADER_PREFIX}session"

_FINAL = ("Panic", "Generic", "Timeout START_TO_CLOSE", "Timeout HEARTBEAT")
_open = Activity.named(OPEN).options(
    heartbeat_timeout=timedelta(seconds=20),
    retry=Retry(
        attempts=None,
        initial=timedelta(seconds=0.25),
        factor=1.1,
        maximum=timedelta(seconds=10),
        unless=tuple(f"cadenceInternal:{reason}" for reason in _FINAL),
    ),
)
_close = Activity.named(CLOSE).options(retry=Retry(attempts=1))
_CLOSE_SECONDS = 3
_RETURN = timedelta(minutes=5)  # For a worker that restarts; its host may also be gone for good.


def creation_list(task_list: str) -> str:
    return f"{task_list}__internal_session_creation"


class Opened(msgspec.Struct):
    """The signal from the worker."""

    Tasklist: str
    HostName: str = ""
    ResourceID: str = ""


class Session:
    """Comes from `tenuto.session`."""

    state: Literal["new", "open", "failed", "closed"]

    resource: str
    """Such as `gpu0@host`. Give it to a later session, also in another run, to get the same one."""

    def __init__(
        self, task_list: str, resource: str, wait: timedelta | None, timeout: timedelta | None
    ) -> None:
        self.state, self.resource = "new", resource
        self._execution = current("session")
        self._kind = task_list or self._execution.started.task_list.name
        self._wait = None if wait is None else micros(wait) / 1e6
        self._open = _open.options(task_list=resource or creation_list(self._kind), timeout=timeout)
        self._calls: dict[asyncio.Future[Any], None] = {}
        self._cause = "it has ended"

    async def __aenter__(self) -> Self:
        if self.state != "new":
            raise RuntimeError("A session is entered once. Make another.")
        try:
            async with asyncio.timeout(self._wait):
                while not await self._try_to_open():
                    pass
        except TimeoutError:
            wanted = self.resource or f"a resource of task list {self._kind!r}"
            raise SessionError(f"No session got {wanted} within {self._wait:g} s.") from None
        self._outer: Router | None = ROUTER.get()
        self._token: contextvars.Token[Router | None] = ROUTER.set(self)
        return self

    async def _try_to_open(self) -> bool:
        """False if the worker that took it was lost before it answered."""
        execution = self._execution
        self._id = name = f"{SESSION_SIGNAL}{execution.run_id}-{execution.next_id()}"
        opened = execution.loop.create_future()
        execution.handling.expected[name] = lambda data: resolve(opened, data)
        self._keeper = keeper = asyncio.create_task(self._open(name))
        try:
            await asyncio.wait([opened, keeper], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            keeper.cancel()
            raise
        finally:
            del execution.handling.expected[name]
        if not keeper.done():
            self.resource = payloads.decode(opened.result(), Opened, "session signal").Tasklist
            self.state = "open"
            keeper.add_done_callback(self._kept)
            # A reset runs the opening activity again, perhaps on another resource.
            execution.handling.expected[name] = lambda _: self._fail("its run was reset")
        elif not (
            isinstance(error := keeper.exception(), ActivityError) and error.type == "TimeoutError"
        ):
            raise SessionError(f"A session could not be opened: {error}")
        return not keeper.done()

    def _kept(self, keeper: asyncio.Task[Any]) -> None:
        error = None if keeper.cancelled() else keeper.exception()
        self._fail(error.message if isinstance(error, ActivityError) else "it was ended")

    def _fail(self, cause: str) -> None:
        if self.state == "open":
            self.state, self._cause = "failed", cause
            self._keeper.cancel()
            for outcome in self._calls:
                if not outcome.done():
                    outcome.set_exception(self._error())

    def _error(self) -> SessionError:
        return SessionError(f"The session on {self.resource} is over: {self._cause}.")

    def route(self, call: Call) -> None:
        if call.activity.settings.task_list not in ("", self._kind):
            return self._outer.route(call) if self._outer else None
        if self.state != "open":
            raise self._error()
        call.activity = call.activity.options(task_list=self.resource)
        call.headers = call.headers | {HEADER: self._id.encode()}
        self._calls[call.outcome] = None
        call.outcome.add_done_callback(self._calls.pop)
        return None

    async def __aexit__(self, *exception: object) -> None:
        ROUTER.reset(self._token)
        del self._execution.handling.expected[self._id]
        if self.state == "open":
            self._fail(self._cause)
            self.state = "closed"
            # The cancel alone would reach the worker only with its next renewal.
            with contextlib.suppress(TimeoutError, ActivityError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await _close.options(task_list=self.resource)(self._id)


def session(
    *,
    task_list: str = "",
    resource: str = "",
    wait: timedelta | None = None,
    timeout: timedelta | None = None,
) -> Session:
    """Within `async with`, activities run on one resource of a task list, by default the run's.

    `resource` asks for that of an earlier session. `wait` bounds the wait for it: by default for
    ever, or 5 minutes for a given resource. `timeout` bounds the session from then on.
    """
    return Session(task_list, resource, _RETURN if resource and wait is None else wait, timeout)

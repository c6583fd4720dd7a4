"""Serves calls from the route table, and turns whatever goes wrong into an API error."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tenuto.api.call import Call
from tenuto.api.routes import ROUTES, Route
from tenuto.engine.engine import RECONNECT_GRACE, Engine
from tenuto.engine.matching import queue_name
from tenuto.env import SECOND
from tenuto.store.protocol import StoreError
from tenuto.wire import limits, pb
from tenuto.wire.errors import (
    AlreadyCompleted,
    ApiError,
    DeadlineExceeded,
    Internal,
    NotFound,
    Unavailable,
    Unimplemented,
    busy,
    client_closed,
)
from tenuto.wire.methods import Method
from tenuto.wire.service import Caller

log = logging.getLogger(__name__)

Q = TypeVar("Q")
R = TypeVar("R")

_IN_PROCESS = "in-process/"
_NOTHING = contextlib.nullcontext()
_SMALL = 2 * limits.KIB  # The bounds on the number of calls cover these.


def _subject(request: Any) -> Any:
    """The part of a request that names its workflow, if any does."""
    if type(request) is not pb.StartWorkflowExecutionRequest:
        for part in ("request", "start_request", "workflow_execution"):
            request = getattr(request, part, request)
    return request


async def _as_new_work(route: Route, call: Call, request: Any, size: int) -> Any:
    engine, domain_id, subject = call.engine, call.domain.id, _subject(request)
    gate, workflow_id = engine.gate, getattr(subject, "workflow_id", "")
    if isinstance(subject, pb.StartWorkflowExecutionRequest) and engine.matching.is_behind(
        queue_name(domain_id, "decision", subject.task_list.name), engine.side_gate.is_pressed
    ):
        gate = engine.side_gate
    with _holding(engine, domain_id, workflow_id, size) if size >= _SMALL else _NOTHING:
        if not gate.is_open():
            await gate.wait(domain_id, workflow_id, call.timeout)
        return await route.handler(call, request)


@contextlib.contextmanager
def _holding(engine: Engine, domain_id: str, workflow_id: str, size: int) -> Iterator[None]:
    shares, key = engine.open_bytes, (domain_id, workflow_id)
    if engine.open_bytes_of[key] > limits.OPEN_BYTES // 8 or not shares.take(domain_id, size):
        raise busy("many bytes of requests in hand")
    engine.open_bytes_of[key] += size
    try:
        yield
    finally:
        shares.give_back(domain_id, size)
        engine.open_bytes_of[key] -= size
        if not engine.open_bytes_of[key]:
            del engine.open_bytes_of[key]


def _route(path: str) -> Route:
    route = ROUTES.get(path)
    if route is None:
        raise Unimplemented(f"This server has no call {path}.")
    return route


class Api:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def method(self, path: str) -> Method[Any, Any]:
        return _route(path).method

    def parks(self, path: str) -> bool:
        return _route(path).parks

    async def serve(
        self, path: str, request: Any, caller: Caller, timeout: int, size: int = 0
    ) -> Any:
        route, call = _route(path), Call(self._engine, caller, timeout)
        if self._engine.parking.closed:
            raise Unavailable("The server is shutting down.")
        if timeout <= 0:
            raise DeadlineExceeded("The call's deadline had passed when it arrived.")
        try:
            if route.locate is not None:
                route.locate(call, request)
            if route.is_new_work:
                return await _as_new_work(route, call, request, size)
            return await route.handler(call, request)
        except AlreadyCompleted as error:
            if caller.knows_completed:
                raise
            raise NotFound(str(error)) from None
        except Unavailable as error:
            if cause := self._engine.commits.failure:
                raise Unavailable(f"{error} {cause}") from None
            raise
        except ApiError:
            raise
        except StoreError as error:
            log.error("%s", error, extra={"call": path})
            raise Unavailable(f"The store failed: {error}") from None
        except Exception as error:
            log.exception("A call failed", extra={"call": path})
            raise Internal(f"The server failed with {type(error).__name__}. See its log.") from None

    def link_closed(self, caller: Caller) -> None:
        async def revoke() -> None:
            await self._engine.env.sleep(RECONNECT_GRACE)
            await self._engine.revoke(lambda holder: holder == caller.link)

        if caller.took_tasks and not self._engine.parking.closed:
            self._engine.spawn(revoke())


class InProcessChannel:
    """The link between an SDK and an engine in one process: a function call."""

    def __init__(self, engine: Engine) -> None:
        self._serve = Api(engine).serve
        self._parking = engine.parking
        self._caller = Caller(_IN_PROCESS + engine.env.new_id(), knows_completed=True)

    def succeeds(self, holder: str) -> bool:
        """Whether a link was that of an earlier process on this store, and so has died."""
        return holder.startswith(_IN_PROCESS) and holder != self._caller.link

    async def call(self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        if self._parking.closed:
            raise client_closed()
        response: R = await self._serve(method.path, request, self._caller, timeout)
        return response

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        return lambda: None  # It is never lost.

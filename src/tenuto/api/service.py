"""Serves calls from the route table, and turns whatever goes wrong into an API error."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from tenuto.api import access, peers, rates, regions
from tenuto.api.call import Call, subject_of, workflow_id_of
from tenuto.api.routes import CLUSTER_ROUTES, PEER_ROUTES, ROUTES, Route
from tenuto.cluster import calls
from tenuto.core.events import CorruptHistory
from tenuto.core.rights import Rights
from tenuto.engine.engine import RECONNECT_GRACE, Engine
from tenuto.engine.matching import queue_name
from tenuto.env import SECOND
from tenuto.replication import remotes
from tenuto.store.protocol import StoreError, shard_of
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import (
    AlreadyCompleted,
    ApiError,
    DeadlineExceeded,
    DomainNotActive,
    Internal,
    Moved,
    NotFound,
    Unavailable,
    Unimplemented,
    busy,
    client_closed,
)
from tenuto.wire.methods import Method
from tenuto.wire.service import Caller, Service

log = logging.getLogger(__name__)


_IN_PROCESS = "in-process/"
_LAST_LOOK = SECOND // 3
_NEARLY = 0.9  # A caller that gives up has counted from before the call arrived.
_NOTHING = contextlib.nullcontext()
_UNCHECKED = (None, peers.locate)  # No client's payload comes in these.
_SMALL = 2 * limits.KIB  # The bounds on the number of calls cover these.


async def _as_new_work(route: Route, call: Call, request: Any, size: int) -> Any:
    engine, domain_id, subject = call.engine, call.domain.id, subject_of(request)
    gate, workflow_id = engine.gate, getattr(subject, "workflow_id", "")
    if isinstance(subject, pb.StartWorkflowExecutionRequest) and engine.matching.is_behind(
        queue_name(domain_id, "decision", subject.task_list.name), engine.side_gate.is_pressed
    ):
        gate = engine.side_gate
    with _holding(engine, domain_id, workflow_id, size) if size >= _SMALL else _NOTHING:
        if not gate.is_open():
            await gate.wait(domain_id, workflow_id, call.timeout)
            if call.rights:
                access.after_wait(call, call.rights)
        if call.domain.is_replicated:
            return await regions.serve(route, call, request)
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


async def _with_blobs_checked(route: Route, call: Call, request: Any, size: int) -> Any:
    await call.engine.commits.blobs.check(call.domain.id, route.method.request.encode(request))
    return await _handle(route, call, request, size, is_checked=True)


def _handle(
    route: Route, call: Call, request: Any, size: int, is_checked: bool = False
) -> Awaitable[Any]:
    if call.engine.commits.blobs.missing and not is_checked and route.locate not in _UNCHECKED:
        return _with_blobs_checked(route, call, request, size)
    if route.waits_for_import and call.domain.is_shut:
        call.domain.check_not_shut()
    if route.is_new_work:
        return _as_new_work(route, call, request, size)
    if route.locate not in _UNCHECKED and call.domain.is_replicated:
        return regions.serve(route, call, request)
    return route.handler(call, request)


async def _in_cluster(route: Route, call: Call, request: Any, size: int) -> Any:
    engine = call.engine
    if route.locate is None:
        return await _handle(route, call, request, size)
    try:
        route.locate(call, request)
    except NotFound:
        await engine.domains.refresh()
        route.locate(call, request)
    if not (workflow_id := workflow_id_of(call, request)):
        return await _handle(route, call, request, size)
    if call.caller.is_peer:
        if not engine.commits.holds(shard_of(call.domain.id, workflow_id, engine.store.shards)):
            raise Moved("Its node has not taken it over yet.")
        return await _handle(route, call, request, size)
    if not route.is_new_work or size < _SMALL:
        return await _at_owner(route, call, request, workflow_id)
    with _holding(engine, call.domain.id, workflow_id, size):  # Also while it is forwarded.
        return await _at_owner(route, call, request, workflow_id)


async def _at_owner(route: Route, call: Call, request: Any, workflow_id: str) -> Any:
    def here(timeout: int) -> Awaitable[Any]:
        call.timeout = timeout
        return _handle(route, call, request, 0)

    serving = call.at_owner(workflow_id, here, route.method, request)
    if not route.parks:
        return await serving
    # A stopping node answers the calls that are parked on it, and so those that it forwarded.
    task = asyncio.ensure_future(serving)
    try:
        if await call.engine.parking.outlasts(task):
            return task.result()
    finally:
        task.cancel()
    call.timeout = _LAST_LOOK
    return await call.at_owner(workflow_id, here, route.method, request)


def _here(route: Route, call: Call, request: Any, size: int) -> Awaitable[Any]:
    if call.engine.peers is not None:
        return _in_cluster(route, call, request, size)
    if route.locate is not None:
        route.locate(call, request)
    return _handle(route, call, request, size)


async def _within_token(rights: Rights, route: Route, call: Call, request: Any, size: int) -> Any:
    """No timeout ends a wait for the store, so the token is looked at again before the reply."""
    try:
        response = await _here(route, call, request, size)
    except ApiError as error:
        if type(error) is not DeadlineExceeded:  # Others may tell of a run.
            access.check_unexpired(call, rights)
        raise
    access.check_unexpired(call, rights)
    return response


def _route(path: str, routes: dict[str, Route] = ROUTES) -> Route:
    route = routes.get(path)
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
        routes = (
            PEER_ROUTES if caller.is_peer else CLUSTER_ROUTES if caller.is_forwarded else ROUTES
        )
        route, call = _route(path, routes), Call(self._engine, caller, timeout)
        if caller.is_peer:
            return await self._serve(route, call, request, size)
        now, failure = self._engine.env.clock.now, None
        began = now()
        try:
            return await self._serve(route, call, request, size)
        except ApiError as error:
            failure = type(error)
            raise
        except asyncio.CancelledError:  # Its time is up, or its caller has left.
            is_late = not route.parks and now() - began >= timeout * _NEARLY
            failure = DeadlineExceeded if is_late else None
            raise
        finally:
            domain = getattr(call, "domain", None)
            self._engine.meters.calls.ended(path, route.parks, domain, now() - began, failure)

    async def _serve(self, route: Route, call: Call, request: Any, size: int) -> Any:
        path, caller, timeout = route.method.path, call.caller, call.timeout
        if self._engine.parking.closed:
            raise (Moved if caller.is_peer else Unavailable)("The server is shutting down.")
        if timeout <= 0:
            raise DeadlineExceeded("The call's deadline had passed when it arrived.")
        try:
            verifier, rule, here = self._engine.verifier, route.rule, _here
            if verifier and rule.needs_token and not caller.is_server:
                rights = verifier.known(caller.token) or await verifier.verify(caller.token)
                call.rights = rights
                access.check(rule, route.locate, call, request, rights)
                if route.parks:
                    access.bound(call, rights)
                    if route.is_new_work:  # Not a poll, whose task would be lost with its reply.
                        here = functools.partial(_within_token, rights)
            if self._engine.domains.tuning.lookup:
                rates.admit(route, call, request)
            try:
                return await here(route, call, request, size)
            except (DomainNotActive, NotFound) as error:
                again = functools.partial(here, route, call, request, size)
                return await regions.forward(route, call, request, error, again)
        except AlreadyCompleted as error:
            if caller.knows_completed:
                raise
            raise NotFound(str(error)) from None
        except Unavailable as error:
            if (cause := self._engine.commits.failure) and type(error) is Unavailable:
                raise Unavailable(f"{error} {cause}") from None
            raise
        except ApiError:
            raise
        except StoreError as error:
            log.error("%s", error, extra={"call": path})
            raise Unavailable(f"The store failed: {error}") from None
        except CorruptHistory as error:
            log.error("A history is damaged: %s", error, extra={"call": path})
            raise Internal(
                f"The run's history is damaged. {error} Run: tenuto admin database scan"
            ) from None
        except Exception as error:
            log.exception("A call failed", extra={"call": path})
            raise Internal(f"The server failed with {type(error).__name__}. See its log.") from None

    def for_peer(self, credential: str, link_id: str) -> Service:
        if credential.startswith(remotes.PREFIX):
            remotes.check_credential(self._engine.group, credential, link_id)
            return _PeerApi(self._engine, is_abroad=True)
        if self._engine.peers is None:
            raise Unimplemented("This server is alone on its store.")
        wrong = "The cluster's secret is wrong, so this is not the node that was meant."
        calls.check_credential(credential, self._engine.peers.secret, link_id, wrong)
        return _PeerApi(self._engine, is_abroad=False)

    def link_closed(self, caller: Caller) -> None:
        async def revoke() -> None:
            verifier = self._engine.verifier
            with contextlib.suppress(ApiError):  # Without a valid token, its leases run out.
                rights = await verifier.verify(caller.token) if verifier else None
                await self._engine.env.sleep(RECONNECT_GRACE)
                self._engine.revoke_link(caller.link, rights)

        if caller.took_tasks and not self._engine.parking.closed:
            self._engine.spawn(revoke())


class _PeerApi(Api):
    """Each call from another node, or from another cluster, comes in an envelope."""

    def __init__(self, engine: Engine, *, is_abroad: bool) -> None:
        super().__init__(engine)
        self._is_abroad = is_abroad

    def method(self, path: str) -> Method[Any, Any]:
        if path == methods.HEALTH.path:
            return methods.HEALTH
        if path != calls.ENVELOPE.path:
            raise Unimplemented(f"A node cannot call {path}.")
        return calls.ENVELOPE

    async def serve(
        self, path: str, request: Any, caller: Caller, timeout: int, size: int = 0
    ) -> Any:
        if path == methods.HEALTH.path:
            return await super().serve(path, request, caller, timeout)
        method = _route(request.path, PEER_ROUTES).method
        client = Caller(request.link, request.knows_completed, request.answers_on_decisions)
        client.is_peer, client.is_forwarded = not self._is_abroad, self._is_abroad
        client.token, client.is_server = request.token, request.is_server
        inner = method.request.decode(request.request, "request")
        return method.response.encode(
            await super().serve(request.path, inner, client, timeout, size)
        )


class OnlyPeers(Api):
    """For an embedded engine, which listens only because it shares its store."""

    def method(self, path: str) -> Method[Any, Any]:
        raise Unimplemented("This port serves only the other nodes of its cluster.")


class InProcessChannel:
    """The link between an SDK and an engine in one process: a function call."""

    def __init__(self, engine: Engine, token: bytes | None = None) -> None:
        """Its calls have the server's own rights, or else those of the token."""
        self.verifier = engine.verifier
        self._engine = engine
        self._serve = Api(engine).serve
        self._parking = engine.parking
        self._caller = Caller(_IN_PROCESS + engine.env.new_id(), knows_completed=True)
        self._caller.token, self._caller.is_server = token or b"", token is None

    def acting_for(self, token: bytes) -> InProcessChannel:
        return InProcessChannel(self._engine, token) if self.verifier else self

    def succeeds(self, holder: str) -> bool:
        """Whether a link was that of an earlier process on this store, and so has died."""
        return holder.startswith(_IN_PROCESS) and holder != self._caller.link

    async def call[Q, R](self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        if self._parking.closed:
            raise client_closed()
        response: R = await self._serve(method.path, request, self._caller, timeout)
        return response

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        return lambda: None  # It is never lost.

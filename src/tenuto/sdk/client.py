"""Starts workflows and reaches them. Calls ride out a restart of the server."""

import asyncio
import base64
import binascii
import contextlib
import copy
import os
import socket
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from tenuto.blobs import BlobError, open_blobs
from tenuto.env import MINUTE, Env
from tenuto.sdk import failures, interceptors, listing, payloads, remote, starting
from tenuto.sdk.activities import Activity
from tenuto.sdk.calls import persist
from tenuto.sdk.claims import Claims, ServerBlobs
from tenuto.sdk.codec import Codec, Payloads
from tenuto.sdk.handle import Handle
from tenuto.sdk.interceptors import Headers, Interceptor, Step
from tenuto.sdk.lanes import Lane
from tenuto.sdk.leases import Leases
from tenuto.sdk.schedules import Schedule
from tenuto.sdk.workflows import Workflow
from tenuto.wire import lanes, methods, pb
from tenuto.wire.errors import BadRequest, WorkflowExists
from tenuto.wire.methods import Channel, Method

if TYPE_CHECKING:
    from tenuto.sdk.metrics import WorkerMetrics

_CALLS_AT_ONCE = 1000
_SIGNALS_TO_ONE = 64
_WAITS_AT_ONCE = 10_000


class Observer:
    """Hears what a client's workers do. `tenuto.testing` has one that listens."""

    host = ""
    """Resources have one owner among the workers that agree on this."""

    def worker_started(self) -> None:
        pass

    def worker_stopping(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def blocked(self, workflow_id: str, attempt: int, error: BaseException) -> None:
        pass

    def closing(self, task: Any, kind: Any, rules: Any) -> None:
        pass


def make_codec(settings: Payloads, domain: str, server: ServerBlobs | None, env: Env) -> Codec:
    store = None if settings.store is None else open_blobs(settings.store, env)
    return Codec(settings, Claims(domain, server, store, settings.java_bucket, env), env)


class AlreadyStarted(Exception):
    """The workflow id is in use. `handle` reaches the run that has it."""

    def __init__(self, message: str, handle: Handle[Any, Any]) -> None:
        super().__init__(message)
        self.handle: Any = handle

    def __reduce__(self) -> Any:
        return type(self), (str(self), None)  # A handle belongs to one process.


class Client:
    """Comes from `tenuto.connect`."""

    def __init__(
        self,
        channel: Channel,
        domain: str,
        env: Env,
        address: str | None = None,
        payloads: Payloads | None = None,
        interceptors: Sequence[Interceptor] = (),
    ) -> None:
        self.domain = domain
        self.address = address
        """Where the server listens; None for an embedded engine that does not."""

        self.identity = f"{os.getpid()}@{socket.gethostname()}"
        self.channel = channel
        self.env = env
        self.interceptors = tuple(interceptors)
        self.observer = Observer()
        self.metrics: WorkerMetrics | None = None
        # A burst waits here, where it costs the server nothing, instead of being refused there.
        self._starts = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._signals = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._signals_to = weakref.WeakValueDictionary[str, asyncio.Semaphore]()
        self.watching = asyncio.Semaphore(_WAITS_AT_ONCE)
        self.glancing = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._executing = 0
        self.leases = Leases(channel, env, has_stand_in=bool(address))
        self.codec = make_codec(payloads or Payloads(), domain, ServerBlobs(self.call, domain), env)
        self.payload_counts = self.codec.counts

    async def start[W, **P, R](
        self, workflow: Workflow[W, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[W, R]:
        """Start a run. Once this returns, the run survives any crash."""
        plain = self._request(workflow, args, kwargs)

        async def start(headers: Headers) -> Handle[W, R]:
            request = copy.copy(plain) if self.interceptors else plain  # They may call this again.
            interceptors.write_headers(request.header, headers)
            await self.codec.seal(request)
            if workflow.first_signal is None:
                run_id = (await self._starting(methods.START, request, workflow, request)).run_id
                return Handle(self, workflow, request.workflow_id, run_id, first_run_id=run_id)
            name, data = workflow.first_signal
            both = pb.SignalWithStartWorkflowExecutionRequest(
                start_request=request, signal_name=name
            )
            both.signal_input.data = await self.codec.encode(data)
            response = await self._starting(methods.SIGNAL_WITH_START, both, workflow, request)
            return Handle(self, workflow, request.workflow_id, response.run_id)

        handle: Handle[W, R] = await self.intercept(
            "start", workflow.name, plain.workflow_id, args, kwargs, start
        )
        return handle

    async def execute[W, **P, R](
        self, workflow: Workflow[W, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Start a run and wait for its result."""
        Workflow.expect(workflow)
        if (
            workflow.first_signal is not None
            or self.interceptors
            or self._executing >= _CALLS_AT_ONCE
        ):
            return await (await self.start(workflow, *args, **kwargs)).result()
        request = self._request(workflow, args, kwargs)
        if workflow.settings.memo or not self.codec.passes(len(request.input.data)):
            await self.codec.seal(request)
        self._executing += 1
        try:
            outcome = await self._starting(methods.EXECUTE, request, workflow, request)
        finally:
            self._executing -= 1
        handle = Handle(self, workflow, request.workflow_id, outcome.run_id)
        return await handle._result(pb.History.FromString(outcome.history))

    def handle[W, **P, R](self, workflow: Workflow[W, P, R], /) -> Handle[W, R]:
        """Reach the current run of an id, as in `client.handle(checkout.options(id="o-17"))`."""
        Workflow.expect(workflow)
        if not workflow.id:
            raise ValueError(f"Say which {workflow.name} to reach, with .options(id=...).")
        return Handle(self, workflow, workflow.id, "")

    async def list(self, query: str = "") -> AsyncIterator[listing.Run]:
        """The runs that a search finds, by default the latest first."""
        request = pb.ListWorkflowExecutionsRequest(domain=self.domain, query=query)
        async for page in remote.pages(self.call, methods.LIST, request):
            for info in page.executions:
                with contextlib.suppress(BlobError, payloads.PayloadError):  # It stays bytes.
                    await self.codec.open(info.memo)
                yield listing.run(info)

    async def count(self, query: str = "") -> int:
        request = pb.CountWorkflowExecutionsRequest(domain=self.domain, query=query)
        return (await self.call(methods.COUNT, request)).count

    async def set_lane(self, workflow: Workflow[Any, ..., Any], lane: Lane) -> None:
        """Set a workflow type's policy on the server, where it binds every client."""
        Workflow.expect(workflow)
        await self.call(
            methods.SET_LANE, lanes.SetLane(self.domain, lanes.TYPE + workflow.name, lane.json)
        )

    def schedule(self, id: str) -> Schedule:
        return Schedule(self, id)

    async def schedules(self) -> AsyncIterator[Schedule]:
        request = pb.ListSchedulesRequest(domain=self.domain)
        async for page in remote.pages(self.call, methods.LIST_SCHEDULES, request):
            for entry in page.schedules:
                yield Schedule(self, entry.schedule_id)

    async def complete_activity[R](self, activity: Activity[..., R], token: str, result: R) -> None:
        """Give the result of one that raised `CompleteLater`. Raises `NotFound` if it is over."""
        Activity.expect(activity)
        data = payloads.encode(result)
        activity.shape.decode_result(data)  # A result of the wrong type would block its run.
        request = pb.RespondActivityTaskCompletedRequest(**self._signed(token))
        request.result.data = await self.codec.encode(data)
        await self.call(methods.COMPLETE_ACTIVITY, request)

    async def fail_activity(self, token: str, error: Exception) -> None:
        """As if the activity had raised this: it is retried, unless that is a `Failure`."""
        failure = failures.to_wire(error, final=isinstance(error, failures.Failure))
        request = pb.RespondActivityTaskFailedRequest(failure=failure, **self._signed(token))
        await self.codec.seal(request)
        await self.call(methods.FAIL_ACTIVITY, request)

    def _signed(self, token: str) -> dict[str, Any]:
        try:
            return {"task_token": base64.urlsafe_b64decode(token), "identity": self.identity}
        except binascii.Error, ValueError:
            raise BadRequest("The activity's token is malformed.") from None

    def intercept(
        self,
        kind: interceptors.Kind,
        name: str,
        workflow_id: str,
        args: Any,
        kwargs: Any,
        work: Callable[[Headers], Awaitable[Any]],
    ) -> Awaitable[Any]:
        step = Step(kind, name, workflow_id, interceptors.arguments(args, kwargs))
        return interceptors.around(self.interceptors, step, lambda: work(step.headers))

    async def call[Q, R](
        self, method: Method[Q, R], request: Q, patience: int | None = MINUTE
    ) -> R:
        return await persist(self.channel, self.env, method, request, patience)

    async def send_signal[Q, R](self, workflow_id: str, method: Method[Q, R], request: Q) -> R:
        """A run that holds its senders back must not hold up the signals to others."""
        if (share := self._signals_to.get(workflow_id)) is None:
            share = self._signals_to[workflow_id] = asyncio.Semaphore(_SIGNALS_TO_ONE)
        async with share, self._signals:
            return await persist(self.channel, self.env, method, request)

    def _request(
        self, workflow: Workflow[Any, ..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> pb.StartWorkflowExecutionRequest:
        Workflow.expect(workflow)
        request = starting.request(workflow.name, workflow.settings, starting.DEFAULT_TASK_LIST)
        request.domain = self.domain
        request.identity = self.identity
        request.request_id = self.env.new_id()
        request.workflow_id = workflow.id or request.request_id
        request.input.data = workflow.shape.encode_arguments(args, kwargs)
        return request

    async def _starting[Q, R](
        self,
        method: Method[Q, R],
        request: Q,
        workflow: Workflow[Any, ..., Any],
        start: pb.StartWorkflowExecutionRequest,
    ) -> R:
        try:
            if method is methods.EXECUTE:
                return await persist(self.channel, self.env, method, request)
            if method is methods.SIGNAL_WITH_START:
                return await self.send_signal(start.workflow_id, method, request)
            async with self._starts:
                return await persist(self.channel, self.env, method, request)
        except WorkflowExists as error:
            handle = Handle(self, workflow, start.workflow_id, error.detail.run_id)
            raise AlreadyStarted(str(error), handle) from None

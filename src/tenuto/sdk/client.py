"""Starts workflows and reaches them. Calls ride out a restart of the server."""

import contextlib
import os
import socket
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec

from tenuto.env import MINUTE, SECOND, Env
from tenuto.sdk.answers import STACK_TRACE
from tenuto.sdk.calls import persist
from tenuto.sdk.failures import Report, WorkflowError
from tenuto.sdk.leases import Leases
from tenuto.sdk.workflows import Query, Signal, Workflow, start_template
from tenuto.wire import methods, pb
from tenuto.wire.errors import CancelAlreadyRequested, WorkflowExists
from tenuto.wire.messages import RESET_TO
from tenuto.wire.methods import Channel, Method
from tenuto.wire.values import attributes

P = ParamSpec("P")
Q = TypeVar("Q")
R = TypeVar("R")
W = TypeVar("W")
R_co = TypeVar("R_co", covariant=True)
W_co = TypeVar("W_co", covariant=True)

_QUERY_TIMEOUT = 20 * SECOND


class AlreadyStarted(Exception):
    """The workflow id is in use. `handle` reaches the run that has it."""

    def __init__(self, message: str, handle: "Handle[Any, Any]") -> None:
        super().__init__(message)
        self.handle = handle


class Client:
    """Comes from `tenuto.connect`."""

    def __init__(self, channel: Channel, domain: str, env: Env, address: str | None = None) -> None:
        self.domain = domain
        self.address = address
        """Where the server listens; None for an embedded engine that does not."""

        self.identity = f"{os.getpid()}@{socket.gethostname()}"
        self.channel = channel
        self.env = env
        self.leases = Leases(channel, env)

    async def start(
        self, workflow: Workflow[W, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Handle[W, R]":
        """Start a run. Once this returns, the run survives any crash."""
        request = self._request(workflow, args, kwargs)
        if workflow.first_signal is None:
            run_id = (await self._starting(methods.START, request, workflow, request)).run_id
            return Handle(self, workflow, request.workflow_id, run_id, first_run_id=run_id)
        name, data = workflow.first_signal
        both = pb.SignalWithStartWorkflowExecutionRequest(
            start_request=request, signal_name=name, signal_input=pb.Payload(data=data)
        )
        run_id = (await self._starting(methods.SIGNAL_WITH_START, both, workflow, request)).run_id
        return Handle(self, workflow, request.workflow_id, run_id)

    async def execute(self, workflow: Workflow[W, P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Start a run and wait for its result."""
        Workflow.expect(workflow)
        if workflow.first_signal is not None:
            return await (await self.start(workflow, *args, **kwargs)).result()
        request = self._request(workflow, args, kwargs)
        outcome = await self._starting(methods.EXECUTE, request, workflow, request)
        handle = Handle(self, workflow, request.workflow_id, outcome.run_id)
        return await handle._result(pb.History.FromString(outcome.history))

    def handle(self, workflow: Workflow[W, P, R], /) -> "Handle[W, R]":
        """Reach the current run of an id, as in `client.handle(checkout.options(id="o-17"))`."""
        Workflow.expect(workflow)
        if not workflow.id:
            raise ValueError(f"Say which {workflow.name} to reach, with .options(id=...).")
        return Handle(self, workflow, workflow.id, "")

    async def call(self, method: Method[Q, R], request: Q, patience: int | None = MINUTE) -> R:
        return await persist(self.channel, self.env, method, request, patience)

    def _request(
        self, workflow: Workflow[Any, ..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> pb.StartWorkflowExecutionRequest:
        Workflow.expect(workflow)
        template = start_template(workflow.name, workflow.settings)
        request = pb.StartWorkflowExecutionRequest.FromString(template)
        request.domain = self.domain
        request.identity = self.identity
        request.request_id = self.env.new_id()
        request.workflow_id = workflow.id or request.request_id
        request.input.data = workflow.shape.encode_arguments(args, kwargs)
        return request

    async def _starting(
        self,
        method: Method[Q, R],
        request: Q,
        workflow: Workflow[Any, ..., Any],
        start: pb.StartWorkflowExecutionRequest,
    ) -> R:
        try:
            return await persist(self.channel, self.env, method, request)
        except WorkflowExists as error:
            handle = Handle(self, workflow, start.workflow_id, error.detail.run_id)
            raise AlreadyStarted(str(error), handle) from None


class Handle(Generic[W_co, R_co]):
    """One workflow. Signals and queries go to the run that is current under its id."""

    def __init__(
        self,
        client: Client,
        workflow: Workflow[W_co, ..., R_co],
        id: str,
        run_id: str,
        first_run_id: str = "",
    ) -> None:
        self.id = id
        self.run_id = run_id
        """Empty for a handle that was made from an id alone."""

        self._client = client
        self._shape = workflow.shape
        self._first_run_id = first_run_id

    def __repr__(self) -> str:
        return f"<handle of workflow {self.id!r}>"

    async def result(self) -> R_co:
        """Wait for the result, however long it takes. Raises `WorkflowError` if there is none."""
        return await self._result(pb.History())

    async def signal(self, signal: Signal[W_co, P], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Send a signal. Once this returns, the workflow will get it exactly once."""
        Signal.expect(signal)
        request = pb.SignalWorkflowExecutionRequest(
            signal_name=signal.name,
            signal_input=pb.Payload(data=signal.shape.encode_arguments(args, kwargs)),
            request_id=self._client.env.new_id(),
            **self._addressed(),
        )
        await self._client.call(methods.SIGNAL, request)

    async def query(self, query: Query[W_co, P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Read the workflow's state, also after it has closed. Raises `QueryFailed`."""
        Query.expect(query)
        arguments = query.shape.encode_arguments(args, kwargs)
        answer: R = query.shape.decode_result(await self._ask(query.name, arguments, query.strong))
        return answer

    async def stack_trace(self) -> str:
        """Where the workflow's code is waiting."""
        return msgspec.json.decode(await self._ask(STACK_TRACE, b"", strong=False), type=str)

    async def _ask(self, name: str, arguments: bytes, strong: bool) -> bytes:
        client = self._client
        request = pb.QueryWorkflowRequest(
            domain=client.domain,
            workflow_execution=pb.WorkflowExecution(workflow_id=self.id),
            query=pb.WorkflowQuery(query_type=name, query_args=pb.Payload(data=arguments)),
            query_consistency_level=pb.QUERY_CONSISTENCY_LEVEL_STRONG
            if strong
            else pb.QUERY_CONSISTENCY_LEVEL_EVENTUAL,
        )
        patience = _QUERY_TIMEOUT - SECOND  # A try that runs its whole time is the last.
        response = await persist(
            client.channel, client.env, methods.QUERY, request, patience, _QUERY_TIMEOUT
        )
        return response.query_result.data

    async def cancel(self) -> None:
        """Ask the workflow to stop: it gets an `asyncio.CancelledError`, and may clean up."""
        request = pb.RequestCancelWorkflowExecutionRequest(
            first_execution_run_id=self._first_run_id,
            request_id=self._client.env.new_id(),
            **self._addressed(),
        )
        with contextlib.suppress(CancelAlreadyRequested):
            await self._client.call(methods.CANCEL, request)

    async def terminate(self, reason: str = "") -> None:
        """Close the run at once. None of its code runs again."""
        request = pb.TerminateWorkflowExecutionRequest(
            first_execution_run_id=self._first_run_id, reason=reason, **self._addressed()
        )
        await self._client.call(methods.TERMINATE, request)

    def _addressed(self) -> dict[str, Any]:
        return {
            "domain": self._client.domain,
            "identity": self._client.identity,
            "workflow_execution": pb.WorkflowExecution(workflow_id=self.id),
        }

    async def _result(self, closing: pb.History) -> R_co:
        run_id, token = self.run_id, b""
        while True:
            event = attributes(closing.events[0]) if closing.events else None
            if isinstance(event, pb.WorkflowExecutionCompletedEventAttributes):
                result: R_co = self._shape.decode_result(event.result.data)
                return result
            if isinstance(event, pb.WorkflowExecutionContinuedAsNewEventAttributes):
                run_id = event.new_execution_run_id
            elif successor := _reset_to(event):
                run_id = successor
            elif event is not None:
                raise closing_error(self.id, event)
            request = pb.GetWorkflowExecutionHistoryRequest(
                domain=self._client.domain,
                workflow_execution=pb.WorkflowExecution(workflow_id=self.id, run_id=run_id),
                wait_for_new_event=True,
                history_event_filter_type=pb.EVENT_FILTER_TYPE_CLOSE_EVENT,
                next_page_token=token,
            )
            response = await self._client.call(methods.HISTORY, request, patience=None)
            closing, token = response.history, response.next_page_token


def _reset_to(event: Any) -> str:
    is_terminated = isinstance(event, pb.WorkflowExecutionTerminatedEventAttributes)
    details: bytes = event.details.data if is_terminated else b""
    return details.removeprefix(RESET_TO).decode() if details.startswith(RESET_TO) else ""


def closing_error(workflow_id: str, event: Any) -> WorkflowError:
    if isinstance(event, pb.WorkflowExecutionFailedEventAttributes):
        report = Report.parse(event.failure.reason, event.failure.details)
        return WorkflowError(workflow_id, "failed", report)
    if isinstance(event, pb.WorkflowExecutionTerminatedEventAttributes):
        reason = " ".join(filter(None, [event.reason, event.details.data.decode(errors="replace")]))
        return WorkflowError(workflow_id, "terminated", Report("", reason))
    if isinstance(event, pb.WorkflowExecutionCanceledEventAttributes):
        return WorkflowError(workflow_id, "cancelled", Report("", ""))
    return WorkflowError(workflow_id, "timed out", Report("", ""))

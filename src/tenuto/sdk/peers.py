"""Other workflows as a workflow sees them: its children, and any that it signals or cancels."""

import asyncio
import functools
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from tenuto.sdk import failures, interceptors, starting
from tenuto.sdk.commands import Send, subject_of
from tenuto.sdk.failures import Report, WorkflowError
from tenuto.sdk.handlers import Signal
from tenuto.sdk.interceptors import Headers
from tenuto.sdk.workflows import Workflow
from tenuto.wire import pb
from tenuto.wire.values import attributes, recast

if TYPE_CHECKING:
    from tenuto.sdk.execution import Execution


_NOT_OPEN = Report("", "it is not open, can take no more signals, or is the sender itself")
_ID_IN_USE = Report("", "its id is in use")


class ExternalHandle[Owner]:
    """Reaches the run that is current under an id. Raises `WorkflowError` if none is open."""

    _is_child = False

    def __init__(self, peers: Peers, id: str) -> None:
        self.id = id
        self._peers = peers

    async def signal[**P](
        self, signal: Signal[Owner, P], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        Signal.expect(signal)
        data = signal.shape.encode_arguments(args, kwargs)
        what = pb.SignalExternalWorkflowExecutionDecisionAttributes(
            signal_name=signal.name, input=pb.Payload(data=data), **self._addressed()
        )
        decision = pb.Decision(signal_external_workflow_execution_decision_attributes=what)
        kind = pb.SignalExternalWorkflowExecutionInitiatedEventAttributes
        await self._answered(self._peers.send(decision, kind, data))

    async def cancel(self) -> None:
        await self._answered(self._ask_to_cancel())

    def _addressed(self) -> dict[str, Any]:
        execution = pb.WorkflowExecution(workflow_id=self.id)
        return {"workflow_execution": execution, "child_workflow_only": self._is_child}

    def _ask_to_cancel(self) -> str:
        what = pb.RequestCancelExternalWorkflowExecutionDecisionAttributes(**self._addressed())
        decision = pb.Decision(request_cancel_external_workflow_execution_decision_attributes=what)
        return self._peers.send(
            decision, pb.RequestCancelExternalWorkflowExecutionInitiatedEventAttributes
        )

    async def _answered(self, send_id: str) -> None:
        if hasattr(await self._peers.answer(send_id), "cause"):
            raise WorkflowError(self.id, "not reached", _NOT_OPEN)


class ChildHandle[Owner, Result](ExternalHandle[Owner]):
    _is_child = True

    def __init__(self, peers: Peers, workflow: Workflow[Owner, ..., Result], id: str) -> None:
        super().__init__(peers, id)
        self._shape = workflow.shape
        self._closing = peers.future()

    async def result(self) -> Result:
        """Raises `WorkflowError` if there is none. Cancelling this wait leaves the child alone."""
        event = await asyncio.shield(self._closing)
        if not isinstance(event, pb.ChildWorkflowExecutionCompletedEventAttributes):
            raise failures.closing_error(self.id, event)
        result: Result = self._shape.decode_result(event.result.data)
        return result


class Peers:
    __slots__ = ("_answers", "_closings", "_execution")

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._answers: dict[str, asyncio.Future[Any]] = {}
        self._closings: dict[str, asyncio.Future[Any]] = {}

    def future(self) -> asyncio.Future[Any]:
        return self._execution.loop.create_future()

    def send(
        self,
        decision: pb.Decision,
        kind: type,
        data: bytes = b"",
        site: str = "",
        send_id: str = "",
    ) -> str:
        execution = self._execution
        send_id = send_id or execution.next_id()
        subject = subject_of(attributes(decision))
        execution.ask(
            Send(send_id, decision, kind, subject, data, site or execution.site()), send_id
        )
        return send_id

    def answer(self, send_id: str) -> asyncio.Future[Any]:
        future = self._answers[send_id] = self.future()
        return future

    def hear(self, send_id: str, event: Any, *, is_closing: bool) -> None:
        future = (self._closings if is_closing else self._answers).pop(send_id, None)
        if future is not None and not future.done():
            future.set_result(event)

    def start(
        self, workflow: Workflow[Any, ..., Any], args: Any, kwargs: Any
    ) -> functools.partial[Coroutine[Any, Any, ChildHandle[Any, Any]]]:
        """Check and encode the call now, for a start that comes when the result is called."""
        Workflow.expect(workflow)
        workflow.settings.refuse("a child", "delay")
        if workflow.first_signal:
            raise ValueError("A child cannot start with a signal. Signal it through its handle.")
        execution, data = self._execution, workflow.shape.encode_arguments(args, kwargs)
        work = functools.partial(self._start, workflow, data, execution.site())
        given = interceptors.arguments(args, kwargs)
        return functools.partial(execution.intercept, "start_child", workflow.name, given, work)

    async def _start(
        self, workflow: Workflow[Any, ..., Any], data: bytes, site: str, headers: Headers
    ) -> ChildHandle[Any, Any]:
        execution, settings = self._execution, workflow.settings
        send_id = execution.next_id()
        child = ChildHandle(self, workflow, workflow.id or f"{execution.run_id}_{send_id}")
        what = recast(
            starting.request(workflow.name, settings, execution.started.task_list.name),
            pb.StartChildWorkflowExecutionDecisionAttributes,
            workflow_id=child.id,
            input=pb.Payload(data=data),
            parent_close_policy=starting.PARENT_CLOSE[settings.on_parent_close],
        )
        interceptors.write_headers(what.header, headers)
        decision = pb.Decision(start_child_workflow_execution_decision_attributes=what)
        self.send(
            decision, pb.StartChildWorkflowExecutionInitiatedEventAttributes, data, site, send_id
        )
        self._closings[send_id] = child._closing
        try:
            event = await self.answer(send_id)
        except asyncio.CancelledError:
            self._closings.pop(send_id, None)
            if not execution.take_back(send_id):
                child._ask_to_cancel()
            raise
        if hasattr(event, "cause"):
            self._closings.pop(send_id, None)
            raise WorkflowError(child.id, "not started", _ID_IN_USE)
        child.id = event.workflow_execution.workflow_id  # History has the last word.
        return child

    async def execute(
        self, start: functools.partial[Coroutine[Any, Any, ChildHandle[Any, Any]]]
    ) -> Any:
        child = await start()
        try:
            return await child.result()
        except asyncio.CancelledError:
            if not child._closing.done():
                child._ask_to_cancel()
            raise

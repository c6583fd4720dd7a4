"""Reaches one workflow from outside."""

import contextlib
from typing import TYPE_CHECKING, Any, Literal

from tenuto.env import SECOND
from tenuto.sdk import histories, listing, payloads
from tenuto.sdk.answers import STACK_TRACE
from tenuto.sdk.calls import persist
from tenuto.sdk.failures import Report, UpdateError, closing_error
from tenuto.sdk.handlers import Query, Signal, Update
from tenuto.sdk.listing import Description
from tenuto.sdk.workflows import Workflow
from tenuto.wire import attention, messages, methods, pb, reserved
from tenuto.wire.errors import BadRequest, CancelAlreadyRequested
from tenuto.wire.messages import RESET_TO
from tenuto.wire.values import attributes, recast

if TYPE_CHECKING:
    from tenuto.sdk.client import Client


_QUERY_TIMEOUT = 20 * SECOND


class Handle[Owner, Result]:
    """One workflow. Signals and queries go to the run that is current under its id."""

    def __init__(
        self,
        client: Client,
        workflow: Workflow[Owner, ..., Result],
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

    async def result(self) -> Result:
        """Wait for the result, however long it takes. Raises `WorkflowError` if there is none."""
        return await self._result(pb.History())

    async def signal[**P](
        self, signal: Signal[Owner, P], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Send a signal. Once this returns, the workflow will get it exactly once."""
        Signal.expect(signal)
        client, data = self._client, signal.shape.encode_arguments(args, kwargs)

        async def send(_: object) -> None:
            request = pb.SignalWorkflowExecutionRequest(
                signal_name=signal.name,
                signal_input=pb.Payload(data=await client.codec.encode(data)),
                request_id=client.env.new_id(),
                **self._addressed(),
            )
            await client.send_signal(self.id, methods.SIGNAL, request)

        await client.intercept("signal", signal.name, self.id, args, kwargs, send)

    async def query[**P, R](
        self, query: Query[Owner, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Read the workflow's state, also after it has closed. Raises `QueryFailed`."""
        Query.expect(query)
        data = query.shape.encode_arguments(args, kwargs)

        async def ask(_: object) -> Any:
            return query.shape.decode_result(await self._ask(query.name, data, query.strong))

        answer: R = await self._client.intercept("query", query.name, self.id, args, kwargs, ask)
        return answer

    async def update[**P, R](
        self, update: Update[Owner, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Have the workflow handle a request, however long that takes. Raises `UpdateError`."""
        Update.expect(update)
        client, data = self._client, update.shape.encode_arguments(args, kwargs)

        async def send(_: object) -> Any:
            update_id, sealed = update.id or client.env.new_id(), await client.codec.encode(data)
            request = messages.Update(
                client.domain, self.id, update_id, update.name, sealed, client.identity
            )
            while (outcome := await client.call(methods.UPDATE, request, patience=None)) is None:
                pass
            answer = await client.codec.decode(outcome.data)
            if outcome.kind == reserved.UPDATE_DONE:
                return update.shape.decode_result(answer)
            rejected = outcome.kind == reserved.UPDATE_REJECTED
            raise UpdateError(update.name, Report.parse("", answer), rejected=rejected)

        result: R = await client.intercept("update", update.name, self.id, args, kwargs, send)
        return result

    async def stack_trace(self) -> str:
        """Where the workflow's code is waiting."""
        return str(payloads.decode(await self._ask(STACK_TRACE, b"", strong=False), str, "stack"))

    async def describe(self) -> Description:
        client = self._client
        response, blocked = await self._describe(), None
        await client.codec.open(response)
        if response.pending_decision.attempt:
            run_id = response.workflow_execution_info.workflow_execution.run_id
            endings = await self._events(run_id, "decision_task_failed", "decision_task_timed_out")
            if failure := getattr(attributes(endings[-1]), "failure", None):
                await client.codec.open(failure)
                blocked = listing.summary(failure)
        return listing.description(response, blocked)

    async def _describe(self) -> pb.DescribeWorkflowExecutionResponse:
        request = pb.DescribeWorkflowExecutionRequest(
            domain=self._client.domain, workflow_execution={"workflow_id": self.id}
        )
        return await self._client.call(methods.DESCRIBE, request)

    async def history(self) -> bytes:
        """The current run's events, in the JSON that Cadence's tools export and replay."""
        from tenuto.wire import export

        return export.write(await self._events(""))

    async def reset(
        self, to: int | Literal["first", "last"], reason: str, *, keep_signals: bool = True
    ) -> str:
        """Make a decision of the current run again, in a new run, and give that run's id.

        `to` is its first or last completed decision, or the id of an event that ends one.
        """
        client = self._client
        run_id = (await self._describe()).workflow_execution_info.workflow_execution.run_id
        if not isinstance(to, int):
            if to not in ("first", "last"):
                raise ValueError(f'Reset to "first", "last" or an event id, not {to!r}.')
            if not (completed := await self._events(run_id, "decision_task_completed")):
                raise BadRequest(f"Workflow {self.id!r} has completed no decision yet.")
            to = completed[0 if to == "first" else -1].event_id
        request = pb.ResetWorkflowExecutionRequest(
            domain=client.domain,
            workflow_execution=pb.WorkflowExecution(workflow_id=self.id, run_id=run_id),
            decision_finish_event_id=to,
            reason=reason,
            skip_signal_reapply=not keep_signals,
            request_id=client.env.new_id(),
        )
        self.run_id = (await client.call(methods.RESET, request)).run_id
        return self.run_id

    async def _events(self, run_id: str, *kinds: str) -> list[pb.HistoryEvent]:
        fields = [f"{kind}_event_attributes" for kind in kinds]
        return [
            pb.HistoryEvent.FromString(event.SerializeToString())  # Not a view that pins its page.
            async for page in histories.pages(self._client, self.id, run_id)
            for event in page.events
            if not fields or event.WhichOneof("attributes") in fields
        ]

    async def _ask(self, name: str, arguments: bytes, strong: bool) -> bytes:
        client = self._client
        arguments = await client.codec.encode(arguments)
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
        return await client.codec.decode(response.query_result.data)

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

    async def pause(self, reason: str = "") -> None:
        """Until `resume`, give out none of its tasks, and stop its timers and timeouts."""
        await self._set_paused(True, reason)

    async def resume(self) -> None:
        await self._set_paused(False, "")

    async def _set_paused(self, paused: bool, reason: str) -> None:
        client = self._client
        request = attention.Pause(
            client.domain, self.id, "", paused, reason, client.identity, client.env.new_id()
        )
        await client.call(methods.PAUSE, request)

    def _addressed(self) -> dict[str, Any]:
        return {
            "domain": self._client.domain,
            "identity": self._client.identity,
            "workflow_execution": pb.WorkflowExecution(workflow_id=self.id),
        }

    async def _result(self, closing: pb.History) -> Result:
        run_id, token, codec = self.run_id, b"", self._client.codec
        while True:
            event = attributes(closing.events[-1]) if closing.events else None
            if isinstance(event, pb.WorkflowExecutionCompletedEventAttributes):
                result: Result = self._shape.decode_result(await codec.decode(event.result.data))
                return result
            if isinstance(event, pb.WorkflowExecutionContinuedAsNewEventAttributes):
                run_id = event.new_execution_run_id
            elif successor := _reset_to(event):
                run_id = successor
            elif event is not None:
                await codec.open(event)
                raise closing_error(self.id, event)
            request = pb.GetWorkflowExecutionHistoryRequest(
                domain=self._client.domain,
                workflow_execution=pb.WorkflowExecution(workflow_id=self.id, run_id=run_id),
                wait_for_new_event=True,
                history_event_filter_type=pb.EVENT_FILTER_TYPE_CLOSE_EVENT,
                next_page_token=token,
            )
            response = await self._watch(request)
            closing, token = response.history, response.next_page_token

    async def _watch(
        self, request: pb.GetWorkflowExecutionHistoryRequest
    ) -> pb.GetWorkflowExecutionHistoryResponse:
        client = self._client
        if client.watching.locked() and not request.next_page_token:  # It may have closed already.
            glance = recast(request, type(request), wait_for_new_event=False)
            async with client.glancing:
                response = await client.call(methods.HISTORY, glance, patience=None)
            if response.history.events:
                return response
        async with client.watching:
            return await client.call(methods.HISTORY, request, patience=None)


def _reset_to(event: Any) -> str:
    is_terminated = isinstance(event, pb.WorkflowExecutionTerminatedEventAttributes)
    details: bytes = event.details.data if is_terminated else b""
    return details.removeprefix(RESET_TO).decode() if details.startswith(RESET_TO) else ""

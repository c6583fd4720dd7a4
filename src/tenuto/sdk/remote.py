"""A run of any type, read through whatever makes calls: a client, the CLI or the web UI."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from tenuto.wire import methods, pb
from tenuto.wire.values import attributes

Call = Callable[[Any, Any], Awaitable[Any]]


async def pages(call: Call, method: methods.Method[Any, Any], request: Any) -> AsyncIterator[Any]:
    while True:
        yield (page := await call(method, request))
        request.next_page_token = page.next_page_token
        if not page.next_page_token:
            return


class RemoteRun(NamedTuple):
    call: Call
    domain: str
    workflow_id: str
    run_id: str = ""  # Empty for the current one.

    def named(self) -> dict[str, Any]:
        """The fields by which a request names it."""
        execution = {"workflow_id": self.workflow_id, "run_id": self.run_id}
        return {"domain": self.domain, "workflow_execution": execution}

    async def describe(self) -> pb.DescribeWorkflowExecutionResponse:
        request = pb.DescribeWorkflowExecutionRequest(**self.named())
        found: pb.DescribeWorkflowExecutionResponse = await self.call(methods.DESCRIBE, request)
        return found

    async def events(self) -> AsyncIterator[pb.HistoryEvent]:
        request = pb.GetWorkflowExecutionHistoryRequest(**self.named())
        async for page in pages(self.call, methods.HISTORY, request):
            for event in page.history.events:
                yield event

    async def _event(self, **settings: Any) -> Any:
        request = pb.GetWorkflowExecutionHistoryRequest(**self.named(), **settings)
        events = (await self.call(methods.HISTORY, request)).history.events
        return attributes(events[0]) if events else None

    async def started(self) -> pb.WorkflowExecutionStartedEventAttributes:
        found: pb.WorkflowExecutionStartedEventAttributes = await self._event(page_size=1)
        return found

    async def close(self) -> Any:
        """The attributes of its last event, or None while it is open."""
        return await self._event(history_event_filter_type=pb.EVENT_FILTER_TYPE_CLOSE_EVENT)

"""The calls that an import makes of either cluster. Each is safe to repeat."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from tenuto.core.starts import SCHEDULE_PREFIX
from tenuto.env import DAY, MINUTE, SECOND, Env
from tenuto.sdk.calls import persist
from tenuto.sdk.pace import Pace
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import NotFound, TooLarge
from tenuto.wire.methods import Channel, Method
from tenuto.wire.values import timestamp

type RunKey = tuple[str, str]
"""A workflow id and a run id."""

_PATIENCE = 2 * MINUTE
_HISTORY_PAGE = 256
# Cadence reads an end that is left out as 1970, and holds times as nanoseconds in 64 bits.
_ALL_TIME = pb.StartTimeFilter(earliest_time=timestamp(1), latest_time=timestamp(200 * 365 * DAY))
# A standby cluster then asks the active one, if it forwards calls at all.
_STRONG = pb.QUERY_CONSISTENCY_LEVEL_STRONG


@dataclass
class Side:
    channel: Channel
    env: Env
    domain: str
    timeout: int = 30 * SECOND
    rps: int = 0  # Zero for no limit.

    def __post_init__(self) -> None:
        self._pace, self._turn, self._unpaid = Pace(self.env), asyncio.Lock(), 0

    async def call[Q, R](self, method: Method[Q, R], request: Q) -> R:
        """It outlasts ServiceBusy and a restart."""
        async with self._turn:
            self._unpaid += 1
            # Alarms are too coarse to space a high rate call by call.
            if self.rps and self._unpaid > self.rps // 20:
                await self._pace.spend(self._unpaid, self.rps)
                self._unpaid = 0
        return await persist(self.channel, self.env, method, request, _PATIENCE, self.timeout)

    async def pages[R](self, method: Method[Any, R], request: Any) -> AsyncIterator[R]:
        while True:
            try:
                page: Any = await self.call(method, request)
            except TooLarge:
                if request.page_size == 1:
                    raise
                request.page_size = max(request.page_size // 4, 1)
                continue
            yield page
            if not page.next_page_token:
                return
            request.next_page_token = page.next_page_token

    async def runs(self, *, closed: bool) -> AsyncIterator[RunKey]:
        """By the calls that need no search server. A run may come twice."""
        method: Any = methods.LIST_CLOSED if closed else methods.LIST_OPEN
        kind = type(method.request.parse(b""))
        request = kind(domain=self.domain, page_size=limits.PAGE_RUNS, start_time_filter=_ALL_TIME)
        async for page in self.pages(method, request):
            for info in page.executions:
                execution = info.workflow_execution
                if not execution.workflow_id.startswith(SCHEDULE_PREFIX):
                    yield execution.workflow_id, execution.run_id

    async def describe(self, key: RunKey, domain: str = "") -> pb.DescribeWorkflowExecutionResponse:
        request = pb.DescribeWorkflowExecutionRequest(
            domain=domain or self.domain,
            workflow_execution=_execution(key),
            query_consistency_level=_STRONG,
        )
        return await self.call(methods.DESCRIBE, request)

    async def info(self, key: RunKey, domain: str) -> pb.WorkflowExecutionInfo | None:
        try:
            return (await self.describe(key, domain)).workflow_execution_info
        except NotFound:
            return None

    async def history(self, key: RunKey, length: int) -> AsyncIterator[Sequence[pb.HistoryEvent]]:
        """No more than a description counted: later events, and transient ones, do not fit it."""
        request = pb.GetWorkflowExecutionHistoryRequest(
            domain=self.domain,
            workflow_execution=_execution(key),
            page_size=_HISTORY_PAGE,
            skip_archival=True,
            query_consistency_level=_STRONG,
        )
        async for page in self.pages(methods.HISTORY, request):
            events = page.history.events
            yield [event for event in events if event.event_id <= length]
            if events and events[-1].event_id >= length:
                return


def _execution(key: RunKey) -> pb.WorkflowExecution:
    return pb.WorkflowExecution(workflow_id=key[0], run_id=key[1])

"""Reads a run's history, and hands it to a replay with its payloads opened."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING

from tenuto.sdk.codec import Codec
from tenuto.sdk.replay import Replay
from tenuto.wire import methods, pb
from tenuto.wire.errors import NotFound
from tenuto.wire.messages import DecisionTask

if TYPE_CHECKING:
    from tenuto.sdk.client import Client

_FETCHES_AT_ONCE = 4


async def pages(
    client: Client, workflow_id: str, run_id: str, token: bytes = b"", *, is_strong: bool = False
) -> AsyncGenerator[pb.History]:
    """A strong read is never served by a replica."""
    while True:
        await asyncio.sleep(0)  # Leases are renewed during a long replay, also in process.
        request = pb.GetWorkflowExecutionHistoryRequest(
            domain=client.domain,
            workflow_execution=pb.WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
            next_page_token=token,
            query_consistency_level=pb.QUERY_CONSISTENCY_LEVEL_STRONG
            if is_strong
            else pb.QUERY_CONSISTENCY_LEVEL_INVALID,
        )
        page = await client.call(methods.HISTORY, request, patience=None)
        yield page.history
        if not (token := page.next_page_token):
            return


def check_branch(task: DecisionTask, page: pb.History) -> None:
    """Its last events speak for all before them. Two may be those of a transient decision."""
    covered = (event for event in reversed(page.events) if event.event_id <= task.started_id)
    if not all(task.is_on_branch(e.event_id, e.version) for e in itertools.islice(covered, 3)):
        raise NotFound("The decision task is of a branch that has lost.")


async def feed(
    replay: Replay, codec: Codec, events: Sequence[pb.HistoryEvent], last_id: int
) -> None:
    """A few events at a time, so that only their blobs are in memory, and not a page's."""
    execution, batch, fetching = replay.execution, [], []
    # What a run in memory has just sent comes back first. It knows those payloads.
    echoes_end = 0 if execution.replaying else replay.decided_id + 1 + replay.sent
    for event in events:
        if not replay.event_id < event.event_id <= last_id:
            continue
        serialized = event.SerializeToString()
        if event.event_id > echoes_end and codec.may_be_sealed(serialized):
            event = pb.HistoryEvent.FromString(serialized)
            if codec.may_be_offloaded(serialized):
                fetching.append(event)
            else:
                await codec.open(event)
        batch.append(event)
        if len(fetching) == _FETCHES_AT_ONCE:
            replay.fetched += sum(await asyncio.gather(*map(codec.open, fetching)))
            replay.feed(batch, last_id)
            batch, fetching = [], []
    if fetching:
        replay.fetched += sum(await asyncio.gather(*map(codec.open, fetching)))
    replay.feed(batch, last_id)

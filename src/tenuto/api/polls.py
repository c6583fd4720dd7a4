"""Polls for tasks: one at a time for Cadence's workers, several at once for ours."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from google.protobuf.message import DecodeError

from tenuto.api import history
from tenuto.api.call import Call
from tenuto.core import checks
from tenuto.core.events import CorruptHistory
from tenuto.engine.matching import Kind, queue_name
from tenuto.engine.runs import Target
from tenuto.engine.task_list import Grant
from tenuto.env import SECOND
from tenuto.store.protocol import StoreError
from tenuto.wire import limits, pb
from tenuto.wire.errors import ApiError, BadRequest
from tenuto.wire.messages import ActivityTask, DecisionTask, Empty, Poll, Question, StopPolling
from tenuto.wire.values import payload, recast, timestamp

log = logging.getLogger(__name__)

T = TypeVar("T")


async def _poll(call: Call, kind: Kind, request: Poll, sticky: str = "") -> Sequence[Grant]:
    checks.task_list(request.task_list)
    checks.length(request.identity, "identity")
    checks.length(request.worker, "worker's name")
    if call.timeout < 2 * SECOND:
        raise BadRequest("A poll needs a deadline at least 2 s away.")
    names = [name for name in dict.fromkeys((sticky, request.task_list)) if name]
    queues = [queue_name(call.domain.id, kind, name) for name in names]
    if request.is_first:
        call.engine.spawn(call.engine.matching.blocked.hurry(queues[-1]))
    try:
        return await call.engine.matching.poll(
            queues,
            identity=request.identity,
            worker=request.worker,
            holder=call.caller.link,
            room=request.limit,
            rate=request.rate,
            kind=request.kind,
            hold=min(limits.TASK_POLL, call.timeout - SECOND),
        )
    except asyncio.CancelledError:
        if sticky:  # The worker has gone, so its runs need not wait for it.
            call.engine.matching.abandon(queues[0])
        raise


async def _filled(
    call: Call, grants: Sequence[Grant], fill: Callable[[Call, Grant], Awaitable[T]]
) -> list[T]:
    """Complete the tasks from history. One that cannot be read is left to time out, alone."""
    tasks = []
    for grant in grants:
        call.caller.took_tasks = True
        try:
            tasks.append(await fill(call, grant))
        except (ApiError, StoreError, CorruptHistory, DecodeError) as error:
            log.error("Cannot read a task's history: %s", error)
    return tasks


def _with_history(call: Call, grant: Grant) -> Awaitable[DecisionTask]:
    return history.with_history(call, grant.task)


async def _with_input(call: Call, grant: Grant) -> ActivityTask:
    task: ActivityTask = grant.task
    if task.scheduled:
        return task
    target = Target(call.engine.domains.with_id(grant.domain_id), task.workflow_id, task.run_id)
    event = await (await call.engine.runs.reader(target)).event(grant.item_id)
    task.scheduled = event.activity_task_scheduled_event_attributes.SerializeToString()
    return task


async def _decisions(call: Call, request: Poll, sticky: str) -> list[DecisionTask]:
    return await _filled(call, await _poll(call, "decision", request, sticky), _with_history)


async def decisions(call: Call, request: Poll) -> list[DecisionTask]:
    checks.task_list(request.worker)
    return await _decisions(call, request, request.worker)


async def activities(call: Call, request: Poll) -> list[ActivityTask]:
    return await _filled(call, await _poll(call, "activity", request), _with_input)


async def stop(call: Call, request: StopPolling) -> Empty:
    matching, domain_id = call.engine.matching, call.domain.id
    kinds: tuple[Kind, ...] = ("decision", "activity")
    for queue in (queue_name(domain_id, kind, request.task_list) for kind in kinds):
        matching.dismiss(queue, request.worker)
        call.engine.spawn(matching.blocked.hurry(queue))  # It may have run the old code.
    matching.abandon(queue_name(domain_id, "decision", request.worker))
    return Empty()


def _query(question: Question) -> pb.WorkflowQuery:
    return pb.WorkflowQuery(query_type=question.name, query_args=payload(question.arguments))


def decision_response(task: DecisionTask) -> pb.PollForDecisionTaskResponse:
    response = pb.PollForDecisionTaskResponse(
        task_token=task.token,
        workflow_execution=pb.WorkflowExecution(workflow_id=task.workflow_id, run_id=task.run_id),
        workflow_type=pb.WorkflowType(name=task.workflow_type),
        workflow_execution_task_list=pb.TaskList(
            name=task.task_list, kind=pb.TASK_LIST_KIND_NORMAL
        ),
        started_event_id=task.started_id,
        next_event_id=task.started_id and task.started_id + (-1 if task.attempt else 1),
        query=_query(task.query) if task.query else None,
        queries={key: _query(question) for key, question in task.queries.items()},
        attempt=task.attempt,
        scheduled_time=timestamp(task.scheduled_at),
        started_time=timestamp(task.started_at),
        total_history_bytes=task.history_size,
        next_page_token=task.next_page,
        history=pb.History(),  # Present even in a sticky query, where it is empty.
    )
    if task.previous_started_id:
        response.previous_started_event_id.value = task.previous_started_id
    response.history.MergeFromString(task.history)
    return response


def _single(request: pb.PollForDecisionTaskRequest | pb.PollForActivityTaskRequest) -> Poll:
    task_list, identity = request.task_list, request.identity
    checks.enum(task_list.kind, pb.TaskListKind, "task list kind")
    return Poll(request.domain, task_list.name, identity, identity, 1, kind=task_list.kind)


async def cadence_decision(
    call: Call, request: pb.PollForDecisionTaskRequest
) -> pb.PollForDecisionTaskResponse:
    if request.binary_checksum in call.domain.bad_binaries:
        raise BadRequest(f"The binary {request.binary_checksum!r} is marked as bad.")
    name = request.task_list.name
    sticky = name if request.task_list.kind == pb.TASK_LIST_KIND_STICKY else ""
    for task in await _decisions(call, _single(request), sticky):
        response = decision_response(task)
        waiting = call.engine.matching.lists.get(queue_name(call.domain.id, "decision", name))
        # After a hint on its sticky list, Go polls no other until a reply takes that back. If
        # replies cross, or those tasks time out, new runs would wait for a minute.
        response.backlog_count_hint = len(waiting.head) if waiting and not sticky else 0
        return response
    return pb.PollForDecisionTaskResponse()


async def cadence_activity(
    call: Call, request: pb.PollForActivityTaskRequest
) -> pb.PollForActivityTaskResponse:
    poll = _single(request)
    if request.task_list_metadata.HasField("max_tasks_per_second"):
        poll.rate = request.task_list_metadata.max_tasks_per_second.value
        if not poll.rate >= 0:
            raise BadRequest("The task list's rate must not be negative.")
    for task in await activities(call, poll):
        return recast(
            pb.ActivityTaskScheduledEventAttributes.FromString(task.scheduled),
            pb.PollForActivityTaskResponse,
            task_token=task.token,
            workflow_domain=task.domain,
            workflow_execution=pb.WorkflowExecution(
                workflow_id=task.workflow_id, run_id=task.run_id
            ),
            workflow_type=pb.WorkflowType(name=task.workflow_type),
            attempt=task.attempt,
            scheduled_time=timestamp(task.first_scheduled_at),
            scheduled_time_of_this_attempt=timestamp(task.scheduled_at),
            started_time=timestamp(task.started_at),
            heartbeat_details=payload(task.heartbeat_details),
        )
    return pb.PollForActivityTaskResponse()

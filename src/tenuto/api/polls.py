"""Polls for tasks: one at a time for Cadence's workers, several at once for ours."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from google.protobuf.message import DecodeError

from tenuto.api import history
from tenuto.api.call import Call
from tenuto.cluster import calls
from tenuto.core import checks
from tenuto.core.events import CorruptHistory
from tenuto.engine.engine import Engine
from tenuto.engine.matching import Kind, queue_name
from tenuto.engine.runs import Target
from tenuto.engine.task_list import Grant
from tenuto.env import SECOND
from tenuto.store.protocol import StoreError
from tenuto.wire import pb
from tenuto.wire.errors import ApiError, BadRequest, Unavailable
from tenuto.wire.messages import ActivityTask, DecisionTask, Empty, Poll, Question, StopPolling
from tenuto.wire.methods import Method
from tenuto.wire.values import payload, recast, timestamp

log = logging.getLogger(__name__)


_PAUSE = SECOND // 4


async def _poll[T](
    call: Call,
    kind: Kind,
    request: calls.Fetch,
    fill: Callable[[Call, Grant], Awaitable[T]],
    elsewhere: Method[calls.Fetch, list[T]],
) -> list[T]:
    engine, poll, sticky = call.engine, request.poll, request.sticky
    checks.task_list(poll.task_list)
    checks.length(poll.identity, "identity")
    checks.length(poll.worker, "worker's name")
    if call.timeout < 2 * SECOND:
        raise BadRequest("A poll needs a deadline at least 2 s away.")
    names = [name for name in dict.fromkeys((sticky, poll.task_list)) if name]
    queues = [queue_name(call.domain.id, kind, name) for name in names]
    if poll.is_first and not call.caller.is_peer:
        _hurry(engine, queues[-1])
    matching, dismissals, began = (
        engine.matching,
        engine.matching.dismissals,
        engine.env.clock.now(),
    )
    task_type = "0" if kind == "decision" else "1"
    tuned = engine.domains.tuning.of(call.domain.id, call.domain.name, poll.task_list, task_type)
    longest = hold = 0 if call.caller.is_peer else min(tuned.task_poll, call.timeout - SECOND)
    while True:
        try:
            found = await matching.poll(
                queues,
                identity=poll.identity,
                worker=poll.worker,
                holder=call.caller.link,
                room=poll.limit,
                rate=poll.rate,
                kind=poll.kind,
                hold=hold,
            )
        except asyncio.CancelledError:
            if sticky:  # The worker has gone, so its runs need not wait for it.
                _abandon(engine, queues[0])
            raise
        if not isinstance(found, str):
            return await _filled(call, found, fill)
        assert engine.peers is not None
        call.caller.took_tasks = True
        try:
            if tasks := await engine.peers.call(found, elsewhere, request, caller=call.caller):
                return tasks
        except ApiError as error:
            if not isinstance(error, Unavailable):  # It will give the same lead again at once.
                await engine.env.sleep(_PAUSE)
        hold = min(hold, began + longest - engine.env.clock.now())
        if hold <= 0 or matching.dismissals != dismissals:
            return []


def _hurry(engine: Engine, queue: str) -> None:
    engine.spawn(engine.matching.blocked.hurry(queue))
    engine.tell_others(calls.HURRY, queue)


def _abandon(engine: Engine, queue: str) -> None:
    if engine.matching.abandon(queue):
        engine.tell_others(calls.ABANDON, queue)


async def _filled[T](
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


def fetch_decisions(call: Call, request: calls.Fetch) -> Awaitable[list[DecisionTask]]:
    return _poll(call, "decision", request, _with_history, calls.FETCH_DECISIONS)


def fetch_activities(call: Call, request: calls.Fetch) -> Awaitable[list[ActivityTask]]:
    return _poll(call, "activity", request, _with_input, calls.FETCH_ACTIVITIES)


def decisions(call: Call, request: Poll) -> Awaitable[list[DecisionTask]]:
    checks.task_list(request.worker)
    return fetch_decisions(call, calls.Fetch(request, request.worker))


def activities(call: Call, request: Poll) -> Awaitable[list[ActivityTask]]:
    return fetch_activities(call, calls.Fetch(request, ""))


async def stop(call: Call, request: StopPolling) -> Empty:
    engine, domain_id = call.engine, call.domain.id
    kinds: tuple[Kind, ...] = ("decision", "activity")
    for queue in (queue_name(domain_id, kind, request.task_list) for kind in kinds):
        engine.matching.dismiss(queue, request.worker)
        _hurry(engine, queue)  # It may have run the old code.
    _abandon(engine, queue_name(domain_id, "decision", request.worker))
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
    for task in await fetch_decisions(call, calls.Fetch(_single(request), sticky)):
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

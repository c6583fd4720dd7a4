"""Describes task lists."""

from tenuto.api.call import Call
from tenuto.core import checks
from tenuto.engine.matching import Kind, queue_name
from tenuto.engine.task_list import POLLER_MEMORY, UNLIMITED
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import timestamp

_KINDS: dict[int, Kind] = {
    pb.TASK_LIST_TYPE_DECISION: "decision",
    pb.TASK_LIST_TYPE_ACTIVITY: "activity",
}


async def describe(call: Call, request: pb.DescribeTaskListRequest) -> pb.DescribeTaskListResponse:
    checks.task_list(request.task_list.name)
    if request.task_list_type not in _KINDS:
        raise BadRequest("The task list's type must be decision or activity.")
    engine = call.engine
    queue = queue_name(call.domain.id, _KINDS[request.task_list_type], request.task_list.name)
    task_list = engine.matching.lists.get(queue)
    kind = (task_list and task_list.kind) or pb.TASK_LIST_KIND_NORMAL
    response = pb.DescribeTaskListResponse(task_list={"name": request.task_list.name, "kind": kind})
    if task_list is not None:
        since = engine.env.clock.now() - POLLER_MEMORY
        for identity, (at, rate) in task_list.pollers.items():
            if at > since:
                response.pollers.add(
                    identity=identity, last_access_time=timestamp(at), rate_per_second=rate
                )
    if request.include_task_list_status:
        status = response.task_list_status
        status.backlog_count_hint = await engine.store.backlog_size(queue)
        status.empty = not status.backlog_count_hint
        status.rate_per_second = task_list.rate.per_second if task_list else UNLIMITED
    return response

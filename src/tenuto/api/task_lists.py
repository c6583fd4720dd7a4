"""Describes task lists."""

from tenuto.api.call import Call
from tenuto.core import checks
from tenuto.core.domains import CLUSTER
from tenuto.engine.engine import Engine
from tenuto.engine.matching import Kind, queue_name
from tenuto.engine.task_list import POLLER_MEMORY, UNLIMITED
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import timestamp

_KINDS: dict[int, Kind] = {
    pb.TASK_LIST_TYPE_DECISION: "decision",
    pb.TASK_LIST_TYPE_ACTIVITY: "activity",
}


def pollers(engine: Engine, queue: str) -> list[pb.PollerInfo]:
    task_list, since = engine.matching.lists.get(queue), engine.env.clock.now() - POLLER_MEMORY
    return [
        pb.PollerInfo(identity=identity, last_access_time=timestamp(at), rate_per_second=rate)
        for identity, (at, rate) in (task_list.pollers.items() if task_list else ())
        if at > since
    ]


def _described(engine: Engine, queue: str, name: str) -> pb.DescribeTaskListResponse:
    task_list = engine.matching.lists.get(queue)
    kind = (task_list and task_list.kind) or pb.TASK_LIST_KIND_NORMAL
    return pb.DescribeTaskListResponse(
        task_list={"name": name, "kind": kind}, pollers=pollers(engine, queue)
    )


async def describe(call: Call, request: pb.DescribeTaskListRequest) -> pb.DescribeTaskListResponse:
    checks.task_list(request.task_list.name)
    if request.task_list_type not in _KINDS:
        raise BadRequest("The task list's type must be decision or activity.")
    engine = call.engine
    queue = queue_name(call.domain.id, _KINDS[request.task_list_type], request.task_list.name)
    response = _described(engine, queue, request.task_list.name)
    if request.include_task_list_status:
        status, task_list = response.task_list_status, engine.matching.lists.get(queue)
        status.backlog_count_hint = await engine.store.backlog_size(queue)
        status.empty = not status.backlog_count_hint
        status.rate_per_second = task_list.rate.per_second if task_list else UNLIMITED
    return response


async def by_domain(
    call: Call, _: pb.GetTaskListsByDomainRequest
) -> pb.GetTaskListsByDomainResponse:
    """Those that have been polled lately, without the sticky ones."""

    def of_kind(kind: Kind) -> dict[str, pb.DescribeTaskListResponse]:
        prefix = queue_name(call.domain.id, kind, "")
        return {
            name: _described(call.engine, queue, name)
            for queue, task_list in call.engine.matching.lists.items()
            if (name := queue.removeprefix(prefix)) != queue
            and task_list.kind != pb.TASK_LIST_KIND_STICKY
        }

    return pb.GetTaskListsByDomainResponse(
        decision_task_list_map=of_kind("decision"), activity_task_list_map=of_kind("activity")
    )


async def partitions(
    _: Call, request: pb.ListTaskListPartitionsRequest
) -> pb.ListTaskListPartitionsResponse:
    """A list is never split."""
    checks.task_list(request.task_list.name)
    whole = [pb.TaskListPartitionMetadata(key=request.task_list.name, owner_host_name=CLUSTER)]
    return pb.ListTaskListPartitionsResponse(
        activity_task_list_partitions=whole, decision_task_list_partitions=whole
    )

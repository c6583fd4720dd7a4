"""Describes task lists."""

from tenuto.api.call import Call
from tenuto.cluster import calls
from tenuto.core import checks
from tenuto.engine.engine import Engine
from tenuto.engine.matching import Kind, queue_name
from tenuto.engine.task_list import POLLER_MEMORY, UNLIMITED
from tenuto.env import SECOND
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import timestamp

_PATIENCE = 2 * SECOND  # With a silent node; below Java's 3 s deadline.
_KINDS: dict[int, Kind] = {
    pb.TASK_LIST_TYPE_DECISION: "decision",
    pb.TASK_LIST_TYPE_ACTIVITY: "activity",
}


async def polled(engine: Engine, prefix: str) -> dict[str, calls.Polled]:
    """What all nodes know of a list, or of a domain's lists."""
    answers = await engine.peers.everywhere(calls.POLLED, prefix, _PATIENCE) if engine.peers else {}
    found: dict[str, calls.Polled] = {}
    since = engine.env.clock.now() - POLLER_MEMORY
    for lists in (engine.matching.polled(prefix), *answers.values()):
        for queue, part in lists.items():
            whole = found.setdefault(queue, calls.Polled(0, UNLIMITED, {}))
            whole.kind, whole.rate = whole.kind or part.kind, min(whole.rate, part.rate)
            for identity, last in part.pollers.items():
                if last[0] > whole.pollers.get(identity, (since,))[0]:
                    whole.pollers[identity] = last
    return found


def _described(name: str, known: calls.Polled) -> pb.DescribeTaskListResponse:
    return pb.DescribeTaskListResponse(
        task_list={"name": name, "kind": known.kind or pb.TASK_LIST_KIND_NORMAL},
        pollers=[
            pb.PollerInfo(identity=identity, last_access_time=timestamp(at), rate_per_second=rate)
            for identity, (at, rate) in known.pollers.items()
        ],
    )


async def describe(call: Call, request: pb.DescribeTaskListRequest) -> pb.DescribeTaskListResponse:
    checks.task_list(request.task_list.name)
    if request.task_list_type not in _KINDS:
        raise BadRequest("The task list's type must be decision or activity.")
    engine = call.engine
    queue = queue_name(call.domain.id, _KINDS[request.task_list_type], request.task_list.name)
    known = (await polled(engine, queue)).get(queue) or calls.Polled(0, UNLIMITED, {})
    response = _described(request.task_list.name, known)
    if request.include_task_list_status:
        status = response.task_list_status
        status.backlog_count_hint = await engine.store.backlog_size(queue)
        status.empty = not status.backlog_count_hint
        status.rate_per_second = known.rate
    return response


async def by_domain(
    call: Call, _: pb.GetTaskListsByDomainRequest
) -> pb.GetTaskListsByDomainResponse:
    """Those that have been polled lately, without the sticky ones."""
    lists = await polled(call.engine, f"{call.domain.id}/")

    def of_kind(kind: Kind) -> dict[str, pb.DescribeTaskListResponse]:
        prefix = queue_name(call.domain.id, kind, "")
        return {
            name: _described(name, known)
            for queue, known in lists.items()
            if (name := queue.removeprefix(prefix)) != queue
            and known.kind != pb.TASK_LIST_KIND_STICKY
        }

    return pb.GetTaskListsByDomainResponse(
        decision_task_list_map=of_kind("decision"), activity_task_list_map=of_kind("activity")
    )


async def partitions(
    call: Call, request: pb.ListTaskListPartitionsRequest
) -> pb.ListTaskListPartitionsResponse:
    """A list is never split."""
    checks.task_list(request.task_list.name)
    whole = [
        pb.TaskListPartitionMetadata(
            key=request.task_list.name, owner_host_name=call.engine.group.here
        )
    ]
    return pb.ListTaskListPartitionsResponse(
        activity_task_list_partitions=whole, decision_task_list_partitions=whole
    )

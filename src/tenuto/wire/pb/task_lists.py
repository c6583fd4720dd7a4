"""Task lists, their pollers and their partitions."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import DoubleValue

from tenuto.wire.declaring import (
    Choice,
    Part,
    PartMap,
    Record,
    Values,
    at,
    int32,
    int64,
    realize,
)


class TaskListKind(Choice): ...


TASK_LIST_KIND_INVALID = TaskListKind(0)
TASK_LIST_KIND_NORMAL = TaskListKind(1)
TASK_LIST_KIND_STICKY = TaskListKind(2)
TASK_LIST_KIND_EPHEMERAL = TaskListKind(3)


class TaskListType(Choice): ...


TASK_LIST_TYPE_INVALID = TaskListType(0)
TASK_LIST_TYPE_DECISION = TaskListType(1)
TASK_LIST_TYPE_ACTIVITY = TaskListType(2)


class TaskList(Record):
    name: str = at(1)
    kind: TaskListKind = at(2)
    base_name: str = at(3)


class TaskListMetadata(Record):
    max_tasks_per_second: Part[DoubleValue] = at(1)


class TaskListPartitionMetadata(Record):
    key: str = at(1)
    owner_host_name: str = at(2)


class IsolationGroupMetrics(Record):
    new_tasks_per_second: float = at(1)
    poller_count: int64 = at(2)


class TaskListStatus(Record):
    backlog_count_hint: int64 = at(1)
    read_level: int64 = at(2)
    ack_level: int64 = at(3)
    rate_per_second: float = at(4)
    task_id_block: Part[TaskIDBlock] = at(5)
    isolation_group_metrics: PartMap[str, IsolationGroupMetrics] = at(6)
    new_tasks_per_second: float = at(7)
    empty: bool = at(8)


class TaskIDBlock(Record):
    start_id: int64 = at(1)
    end_id: int64 = at(2)


class PollerInfo(Record):
    last_access_time: Part[Timestamp] = at(1)
    identity: str = at(2)
    rate_per_second: float = at(3)


class StickyExecutionAttributes(Record):
    worker_task_list: Part[TaskList] = at(1)
    schedule_to_start_timeout: Part[Duration] = at(2)


class TaskListPartition(Record):
    isolation_groups: Values[str] = at(1)


class TaskListPartitionConfig(Record):
    version: int64 = at(1)
    num_read_partitions: int32 = at(2)
    num_write_partitions: int32 = at(3)
    read_partitions: PartMap[int32, TaskListPartition] = at(4)
    write_partitions: PartMap[int32, TaskListPartition] = at(5)


realize(globals())

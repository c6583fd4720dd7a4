"""The calls that workers make."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import Int64Value

from tenuto.wire.declaring import (
    Part,
    PartMap,
    Parts,
    Record,
    at,
    int32,
    int64,
    realize,
)
from tenuto.wire.pb.common import (
    ActivityType,
    Failure,
    Header,
    Payload,
    WorkerVersionInfo,
    WorkflowExecution,
    WorkflowType,
)
from tenuto.wire.pb.decisions import Decision
from tenuto.wire.pb.events import History
from tenuto.wire.pb.queries import WorkflowQuery, WorkflowQueryResult
from tenuto.wire.pb.runs import ActivityLocalDispatchInfo, DecisionTaskFailedCause
from tenuto.wire.pb.task_lists import StickyExecutionAttributes, TaskList, TaskListMetadata


class PollForDecisionTaskRequest(Record):
    domain: str = at(1)
    task_list: Part[TaskList] = at(2)
    identity: str = at(3)
    binary_checksum: str = at(4)


class PollForDecisionTaskResponse(Record):
    task_token: bytes = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    previous_started_event_id: Part[Int64Value] = at(4)
    started_event_id: int64 = at(5)
    attempt: int64 = at(6)
    backlog_count_hint: int64 = at(7)
    history: Part[History] = at(8)
    next_page_token: bytes = at(9)
    query: Part[WorkflowQuery] = at(10)
    workflow_execution_task_list: Part[TaskList] = at(11)
    scheduled_time: Part[Timestamp] = at(12)
    started_time: Part[Timestamp] = at(13)
    queries: PartMap[str, WorkflowQuery] = at(14)
    next_event_id: int64 = at(15)
    total_history_bytes: int64 = at(16)
    auto_config_hint: Part[AutoConfigHint] = at(17)


class RespondDecisionTaskCompletedRequest(Record):
    task_token: bytes = at(1)
    decisions: Parts[Decision] = at(2)
    execution_context: bytes = at(3)
    identity: str = at(4)
    sticky_attributes: Part[StickyExecutionAttributes] = at(5)
    return_new_decision_task: bool = at(6)
    force_create_new_decision_task: bool = at(7)
    binary_checksum: str = at(8)
    query_results: PartMap[str, WorkflowQueryResult] = at(9)


class RespondDecisionTaskCompletedResponse(Record):
    decision_task: Part[PollForDecisionTaskResponse] = at(1)
    activities_to_dispatch_locally: PartMap[str, ActivityLocalDispatchInfo] = at(2)


class RespondDecisionTaskFailedRequest(Record):
    task_token: bytes = at(1)
    cause: DecisionTaskFailedCause = at(2)
    details: Part[Payload] = at(3)
    identity: str = at(4)
    binary_checksum: str = at(5)


class RespondDecisionTaskFailedResponse(Record): ...


class PollForActivityTaskRequest(Record):
    domain: str = at(1)
    task_list: Part[TaskList] = at(2)
    identity: str = at(3)
    task_list_metadata: Part[TaskListMetadata] = at(4)


class PollForActivityTaskResponse(Record):
    task_token: bytes = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    activity_id: str = at(3)
    activity_type: Part[ActivityType] = at(4)
    input: Part[Payload] = at(5)
    scheduled_time: Part[Timestamp] = at(6)
    started_time: Part[Timestamp] = at(7)
    schedule_to_close_timeout: Part[Duration] = at(8)
    start_to_close_timeout: Part[Duration] = at(9)
    heartbeat_timeout: Part[Duration] = at(10)
    attempt: int32 = at(11)
    scheduled_time_of_this_attempt: Part[Timestamp] = at(12)
    heartbeat_details: Part[Payload] = at(13)
    workflow_type: Part[WorkflowType] = at(14)
    workflow_domain: str = at(15)
    header: Part[Header] = at(16)
    auto_config_hint: Part[AutoConfigHint] = at(17)


class RespondActivityTaskCompletedRequest(Record):
    task_token: bytes = at(1)
    result: Part[Payload] = at(2)
    identity: str = at(3)


class RespondActivityTaskCompletedResponse(Record): ...


class RespondActivityTaskCompletedByIDRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    activity_id: str = at(3)
    result: Part[Payload] = at(4)
    identity: str = at(5)


class RespondActivityTaskCompletedByIDResponse(Record): ...


class RespondActivityTaskFailedRequest(Record):
    task_token: bytes = at(1)
    failure: Part[Failure] = at(2)
    identity: str = at(3)
    heartbeat_details: Part[Payload] = at(4)


class RespondActivityTaskFailedResponse(Record): ...


class RespondActivityTaskFailedByIDRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    activity_id: str = at(3)
    failure: Part[Failure] = at(4)
    identity: str = at(5)
    heartbeat_details: Part[Payload] = at(6)


class RespondActivityTaskFailedByIDResponse(Record): ...


class RespondActivityTaskCanceledRequest(Record):
    task_token: bytes = at(1)
    details: Part[Payload] = at(2)
    identity: str = at(3)


class RespondActivityTaskCanceledResponse(Record): ...


class RespondActivityTaskCanceledByIDRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    activity_id: str = at(3)
    details: Part[Payload] = at(4)
    identity: str = at(5)


class RespondActivityTaskCanceledByIDResponse(Record): ...


class RecordActivityTaskHeartbeatRequest(Record):
    task_token: bytes = at(1)
    details: Part[Payload] = at(2)
    identity: str = at(3)


class RecordActivityTaskHeartbeatResponse(Record):
    cancel_requested: bool = at(1)


class RecordActivityTaskHeartbeatByIDRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    activity_id: str = at(3)
    details: Part[Payload] = at(4)
    identity: str = at(5)


class RecordActivityTaskHeartbeatByIDResponse(Record):
    cancel_requested: bool = at(1)


class RespondQueryTaskCompletedRequest(Record):
    task_token: bytes = at(1)
    result: Part[WorkflowQueryResult] = at(2)
    worker_version_info: Part[WorkerVersionInfo] = at(3)


class RespondQueryTaskCompletedResponse(Record): ...


class ResetStickyTaskListRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)


class ResetStickyTaskListResponse(Record): ...


class AutoConfigHint(Record):
    enable_auto_config: bool = at(1)
    poller_wait_time_in_ms: int64 = at(2)


realize(globals(), service="WorkerAPI")

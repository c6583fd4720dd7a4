"""The calls that start, steer and read runs."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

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
    ActiveClusterSelectionPolicy,
    DataBlob,
    Header,
    Memo,
    Payload,
    RetryPolicy,
    SearchAttributes,
    SupportedClientVersions,
    WorkflowExecution,
    WorkflowType,
)
from tenuto.wire.pb.events import EventFilterType, History
from tenuto.wire.pb.queries import (
    QueryConsistencyLevel,
    QueryRejectCondition,
    QueryRejected,
    WorkflowQuery,
)
from tenuto.wire.pb.runs import (
    CronOverlapPolicy,
    PendingActivityInfo,
    PendingChildExecutionInfo,
    PendingDecisionInfo,
    WorkflowExecutionConfiguration,
    WorkflowExecutionInfo,
    WorkflowIdReusePolicy,
)
from tenuto.wire.pb.task_lists import (
    PollerInfo,
    TaskList,
    TaskListPartitionConfig,
    TaskListPartitionMetadata,
    TaskListStatus,
    TaskListType,
)


class RestartWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    identity: str = at(3)
    reason: str = at(4)


class DiagnoseWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    identity: str = at(3)


class DiagnoseWorkflowExecutionResponse(Record):
    domain: str = at(1)
    diagnostic_workflow_execution: Part[WorkflowExecution] = at(2)


class StartWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_id: str = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    task_list: Part[TaskList] = at(4)
    input: Part[Payload] = at(5)
    execution_start_to_close_timeout: Part[Duration] = at(6)
    task_start_to_close_timeout: Part[Duration] = at(7)
    identity: str = at(8)
    request_id: str = at(9)
    workflow_id_reuse_policy: WorkflowIdReusePolicy = at(10)
    retry_policy: Part[RetryPolicy] = at(11)
    cron_schedule: str = at(12)
    memo: Part[Memo] = at(13)
    search_attributes: Part[SearchAttributes] = at(14)
    header: Part[Header] = at(15)
    delay_start: Part[Duration] = at(16)
    jitter_start: Part[Duration] = at(17)
    first_run_at: Part[Timestamp] = at(18)
    cron_overlap_policy: CronOverlapPolicy = at(19)
    active_cluster_selection_policy: Part[ActiveClusterSelectionPolicy] = at(20)


class StartWorkflowExecutionResponse(Record):
    run_id: str = at(1)


class StartWorkflowExecutionAsyncRequest(Record):
    request: Part[StartWorkflowExecutionRequest] = at(1)


class StartWorkflowExecutionAsyncResponse(Record): ...


class RestartWorkflowExecutionResponse(Record):
    run_id: str = at(1)


class SignalWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    identity: str = at(3)
    request_id: str = at(4)
    signal_name: str = at(5)
    signal_input: Part[Payload] = at(6)
    control: bytes = at(7)


class SignalWorkflowExecutionResponse(Record): ...


class SignalWithStartWorkflowExecutionRequest(Record):
    start_request: Part[StartWorkflowExecutionRequest] = at(1)
    signal_name: str = at(2)
    signal_input: Part[Payload] = at(3)
    control: bytes = at(4)


class SignalWithStartWorkflowExecutionResponse(Record):
    run_id: str = at(1)


class SignalWithStartWorkflowExecutionAsyncRequest(Record):
    request: Part[SignalWithStartWorkflowExecutionRequest] = at(1)


class SignalWithStartWorkflowExecutionAsyncResponse(Record): ...


class ResetWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    reason: str = at(3)
    decision_finish_event_id: int64 = at(4)
    request_id: str = at(5)
    skip_signal_reapply: bool = at(6)


class ResetWorkflowExecutionResponse(Record):
    run_id: str = at(1)


class RequestCancelWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    identity: str = at(3)
    request_id: str = at(4)
    cause: str = at(5)
    first_execution_run_id: str = at(6)


class RequestCancelWorkflowExecutionResponse(Record): ...


class TerminateWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    reason: str = at(3)
    details: Part[Payload] = at(4)
    identity: str = at(5)
    first_execution_run_id: str = at(6)


class TerminateWorkflowExecutionResponse(Record): ...


class DescribeWorkflowExecutionRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    query_consistency_level: QueryConsistencyLevel = at(3)


class DescribeWorkflowExecutionResponse(Record):
    execution_configuration: Part[WorkflowExecutionConfiguration] = at(1)
    workflow_execution_info: Part[WorkflowExecutionInfo] = at(2)
    pending_activities: Parts[PendingActivityInfo] = at(3)
    pending_children: Parts[PendingChildExecutionInfo] = at(4)
    pending_decision: Part[PendingDecisionInfo] = at(5)


class QueryWorkflowRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    query: Part[WorkflowQuery] = at(3)
    query_reject_condition: QueryRejectCondition = at(4)
    query_consistency_level: QueryConsistencyLevel = at(5)


class QueryWorkflowResponse(Record):
    query_result: Part[Payload] = at(1)
    query_rejected: Part[QueryRejected] = at(2)


class DescribeTaskListRequest(Record):
    domain: str = at(1)
    task_list: Part[TaskList] = at(2)
    task_list_type: TaskListType = at(3)
    include_task_list_status: bool = at(4)


class DescribeTaskListResponse(Record):
    pollers: Parts[PollerInfo] = at(1)
    task_list_status: Part[TaskListStatus] = at(2)
    partition_config: Part[TaskListPartitionConfig] = at(3)
    task_list: Part[TaskList] = at(4)


class GetTaskListsByDomainRequest(Record):
    domain: str = at(1)


class GetTaskListsByDomainResponse(Record):
    decision_task_list_map: PartMap[str, DescribeTaskListResponse] = at(1)
    activity_task_list_map: PartMap[str, DescribeTaskListResponse] = at(2)


class ListTaskListPartitionsRequest(Record):
    domain: str = at(1)
    task_list: Part[TaskList] = at(2)


class ListTaskListPartitionsResponse(Record):
    activity_task_list_partitions: Parts[TaskListPartitionMetadata] = at(1)
    decision_task_list_partitions: Parts[TaskListPartitionMetadata] = at(2)


class GetClusterInfoRequest(Record): ...


class GetClusterInfoResponse(Record):
    supported_client_versions: Part[SupportedClientVersions] = at(1)


class GetWorkflowExecutionHistoryRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    page_size: int32 = at(3)
    next_page_token: bytes = at(4)
    wait_for_new_event: bool = at(5)
    history_event_filter_type: EventFilterType = at(6)
    skip_archival: bool = at(7)
    query_consistency_level: QueryConsistencyLevel = at(8)


class GetWorkflowExecutionHistoryResponse(Record):
    history: Part[History] = at(1)
    raw_history: Parts[DataBlob] = at(2)
    next_page_token: bytes = at(3)
    archived: bool = at(4)


class FeatureFlags(Record):
    workflow_execution_already_completed_error_enabled: bool = at(
        1, json_name="WorkflowExecutionAlreadyCompletedErrorEnabled"
    )
    autoforwarding_enabled: bool = at(2)


class RefreshWorkflowTasksRequest(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)


class RefreshWorkflowTasksResponse(Record): ...


realize(globals(), service="WorkflowAPI")

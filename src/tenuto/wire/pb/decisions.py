"""What a workflow can ask for."""

from google.protobuf.duration_pb2 import Duration

from tenuto.wire.declaring import (
    Part,
    Record,
    at,
    realize,
)
from tenuto.wire.pb.common import (
    ActiveClusterSelectionPolicy,
    ActivityType,
    Failure,
    Header,
    Memo,
    Payload,
    RetryPolicy,
    SearchAttributes,
    WorkflowExecution,
    WorkflowType,
)
from tenuto.wire.pb.runs import (
    ContinueAsNewInitiator,
    CronOverlapPolicy,
    ParentClosePolicy,
    WorkflowIdReusePolicy,
)
from tenuto.wire.pb.task_lists import TaskList


class Decision(Record):
    schedule_activity_task_decision_attributes: Part[ScheduleActivityTaskDecisionAttributes] = at(
        1, "attributes"
    )
    start_timer_decision_attributes: Part[StartTimerDecisionAttributes] = at(2, "attributes")
    complete_workflow_execution_decision_attributes: Part[
        CompleteWorkflowExecutionDecisionAttributes
    ] = at(3, "attributes")
    fail_workflow_execution_decision_attributes: Part[FailWorkflowExecutionDecisionAttributes] = at(
        4, "attributes"
    )
    request_cancel_activity_task_decision_attributes: Part[
        RequestCancelActivityTaskDecisionAttributes
    ] = at(5, "attributes")
    cancel_timer_decision_attributes: Part[CancelTimerDecisionAttributes] = at(6, "attributes")
    cancel_workflow_execution_decision_attributes: Part[
        CancelWorkflowExecutionDecisionAttributes
    ] = at(7, "attributes")
    request_cancel_external_workflow_execution_decision_attributes: Part[
        RequestCancelExternalWorkflowExecutionDecisionAttributes
    ] = at(8, "attributes")
    record_marker_decision_attributes: Part[RecordMarkerDecisionAttributes] = at(9, "attributes")
    continue_as_new_workflow_execution_decision_attributes: Part[
        ContinueAsNewWorkflowExecutionDecisionAttributes
    ] = at(10, "attributes")
    start_child_workflow_execution_decision_attributes: Part[
        StartChildWorkflowExecutionDecisionAttributes
    ] = at(11, "attributes")
    signal_external_workflow_execution_decision_attributes: Part[
        SignalExternalWorkflowExecutionDecisionAttributes
    ] = at(12, "attributes")
    upsert_workflow_search_attributes_decision_attributes: Part[
        UpsertWorkflowSearchAttributesDecisionAttributes
    ] = at(13, "attributes")


class ScheduleActivityTaskDecisionAttributes(Record):
    activity_id: str = at(1)
    activity_type: Part[ActivityType] = at(2)
    domain: str = at(3)
    task_list: Part[TaskList] = at(4)
    input: Part[Payload] = at(5)
    schedule_to_close_timeout: Part[Duration] = at(6)
    schedule_to_start_timeout: Part[Duration] = at(7)
    start_to_close_timeout: Part[Duration] = at(8)
    heartbeat_timeout: Part[Duration] = at(9)
    retry_policy: Part[RetryPolicy] = at(11)
    header: Part[Header] = at(12)
    request_local_dispatch: bool = at(13)


class StartTimerDecisionAttributes(Record):
    timer_id: str = at(1)
    start_to_fire_timeout: Part[Duration] = at(2)


class CompleteWorkflowExecutionDecisionAttributes(Record):
    result: Part[Payload] = at(1)


class FailWorkflowExecutionDecisionAttributes(Record):
    failure: Part[Failure] = at(1)


class RequestCancelActivityTaskDecisionAttributes(Record):
    activity_id: str = at(1)


class CancelTimerDecisionAttributes(Record):
    timer_id: str = at(1)


class CancelWorkflowExecutionDecisionAttributes(Record):
    details: Part[Payload] = at(1)


class RequestCancelExternalWorkflowExecutionDecisionAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    control: bytes = at(3)
    child_workflow_only: bool = at(4)


class RecordMarkerDecisionAttributes(Record):
    marker_name: str = at(1)
    details: Part[Payload] = at(2)
    header: Part[Header] = at(3)


class ContinueAsNewWorkflowExecutionDecisionAttributes(Record):
    workflow_type: Part[WorkflowType] = at(1)
    task_list: Part[TaskList] = at(2)
    input: Part[Payload] = at(3)
    execution_start_to_close_timeout: Part[Duration] = at(4)
    task_start_to_close_timeout: Part[Duration] = at(5)
    backoff_start_interval: Part[Duration] = at(6)
    retry_policy: Part[RetryPolicy] = at(7)
    initiator: ContinueAsNewInitiator = at(8)
    failure: Part[Failure] = at(9)
    last_completion_result: Part[Payload] = at(10)
    cron_schedule: str = at(11)
    header: Part[Header] = at(12)
    memo: Part[Memo] = at(13)
    search_attributes: Part[SearchAttributes] = at(14)
    jitter_start: Part[Duration] = at(15)
    cron_overlap_policy: CronOverlapPolicy = at(16)
    active_cluster_selection_policy: Part[ActiveClusterSelectionPolicy] = at(17)


class StartChildWorkflowExecutionDecisionAttributes(Record):
    domain: str = at(1)
    workflow_id: str = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    task_list: Part[TaskList] = at(4)
    input: Part[Payload] = at(5)
    execution_start_to_close_timeout: Part[Duration] = at(6)
    task_start_to_close_timeout: Part[Duration] = at(7)
    parent_close_policy: ParentClosePolicy = at(8)
    control: bytes = at(9)
    workflow_id_reuse_policy: WorkflowIdReusePolicy = at(10)
    retry_policy: Part[RetryPolicy] = at(11)
    cron_schedule: str = at(12)
    header: Part[Header] = at(13)
    memo: Part[Memo] = at(14)
    search_attributes: Part[SearchAttributes] = at(15)
    cron_overlap_policy: CronOverlapPolicy = at(16)
    active_cluster_selection_policy: Part[ActiveClusterSelectionPolicy] = at(17)


class SignalExternalWorkflowExecutionDecisionAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    signal_name: str = at(3)
    input: Part[Payload] = at(4)
    control: bytes = at(5)
    child_workflow_only: bool = at(6)


class UpsertWorkflowSearchAttributesDecisionAttributes(Record):
    search_attributes: Part[SearchAttributes] = at(1)


realize(globals())

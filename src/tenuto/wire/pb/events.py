"""The events of a history."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.wire.declaring import (
    Choice,
    Map,
    Part,
    Parts,
    Record,
    at,
    int32,
    int64,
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
    CancelExternalWorkflowExecutionFailedCause,
    ChildWorkflowExecutionFailedCause,
    ContinueAsNewInitiator,
    CronOverlapPolicy,
    DecisionTaskFailedCause,
    DecisionTaskTimedOutCause,
    ExternalExecutionInfo,
    ParentClosePolicy,
    ParentExecutionInfo,
    ResetPoints,
    SignalExternalWorkflowExecutionFailedCause,
    TimeoutType,
    WorkflowIdReusePolicy,
)
from tenuto.wire.pb.task_lists import TaskList


class EventFilterType(Choice): ...


EVENT_FILTER_TYPE_INVALID = EventFilterType(0)
EVENT_FILTER_TYPE_ALL_EVENT = EventFilterType(1)
EVENT_FILTER_TYPE_CLOSE_EVENT = EventFilterType(2)


class History(Record):
    events: Parts[HistoryEvent] = at(1)


class HistoryEvent(Record):
    event_id: int64 = at(1)
    event_time: Part[Timestamp] = at(2)
    version: int64 = at(3)
    task_id: int64 = at(4)
    workflow_execution_started_event_attributes: Part[WorkflowExecutionStartedEventAttributes] = at(
        5, "attributes"
    )
    workflow_execution_completed_event_attributes: Part[
        WorkflowExecutionCompletedEventAttributes
    ] = at(6, "attributes")
    workflow_execution_failed_event_attributes: Part[WorkflowExecutionFailedEventAttributes] = at(
        7, "attributes"
    )
    workflow_execution_timed_out_event_attributes: Part[
        WorkflowExecutionTimedOutEventAttributes
    ] = at(8, "attributes")
    decision_task_scheduled_event_attributes: Part[DecisionTaskScheduledEventAttributes] = at(
        9, "attributes"
    )
    decision_task_started_event_attributes: Part[DecisionTaskStartedEventAttributes] = at(
        10, "attributes"
    )
    decision_task_completed_event_attributes: Part[DecisionTaskCompletedEventAttributes] = at(
        11, "attributes"
    )
    decision_task_timed_out_event_attributes: Part[DecisionTaskTimedOutEventAttributes] = at(
        12, "attributes"
    )
    decision_task_failed_event_attributes: Part[DecisionTaskFailedEventAttributes] = at(
        13, "attributes"
    )
    activity_task_scheduled_event_attributes: Part[ActivityTaskScheduledEventAttributes] = at(
        14, "attributes"
    )
    activity_task_started_event_attributes: Part[ActivityTaskStartedEventAttributes] = at(
        15, "attributes"
    )
    activity_task_completed_event_attributes: Part[ActivityTaskCompletedEventAttributes] = at(
        16, "attributes"
    )
    activity_task_failed_event_attributes: Part[ActivityTaskFailedEventAttributes] = at(
        17, "attributes"
    )
    activity_task_timed_out_event_attributes: Part[ActivityTaskTimedOutEventAttributes] = at(
        18, "attributes"
    )
    timer_started_event_attributes: Part[TimerStartedEventAttributes] = at(19, "attributes")
    timer_fired_event_attributes: Part[TimerFiredEventAttributes] = at(20, "attributes")
    activity_task_cancel_requested_event_attributes: Part[
        ActivityTaskCancelRequestedEventAttributes
    ] = at(21, "attributes")
    request_cancel_activity_task_failed_event_attributes: Part[
        RequestCancelActivityTaskFailedEventAttributes
    ] = at(22, "attributes")
    activity_task_canceled_event_attributes: Part[ActivityTaskCanceledEventAttributes] = at(
        23, "attributes"
    )
    timer_canceled_event_attributes: Part[TimerCanceledEventAttributes] = at(24, "attributes")
    cancel_timer_failed_event_attributes: Part[CancelTimerFailedEventAttributes] = at(
        25, "attributes"
    )
    marker_recorded_event_attributes: Part[MarkerRecordedEventAttributes] = at(26, "attributes")
    workflow_execution_signaled_event_attributes: Part[WorkflowExecutionSignaledEventAttributes] = (
        at(27, "attributes")
    )
    workflow_execution_terminated_event_attributes: Part[
        WorkflowExecutionTerminatedEventAttributes
    ] = at(28, "attributes")
    workflow_execution_cancel_requested_event_attributes: Part[
        WorkflowExecutionCancelRequestedEventAttributes
    ] = at(29, "attributes")
    workflow_execution_canceled_event_attributes: Part[WorkflowExecutionCanceledEventAttributes] = (
        at(30, "attributes")
    )
    request_cancel_external_workflow_execution_initiated_event_attributes: Part[
        RequestCancelExternalWorkflowExecutionInitiatedEventAttributes
    ] = at(31, "attributes")
    request_cancel_external_workflow_execution_failed_event_attributes: Part[
        RequestCancelExternalWorkflowExecutionFailedEventAttributes
    ] = at(32, "attributes")
    external_workflow_execution_cancel_requested_event_attributes: Part[
        ExternalWorkflowExecutionCancelRequestedEventAttributes
    ] = at(33, "attributes")
    workflow_execution_continued_as_new_event_attributes: Part[
        WorkflowExecutionContinuedAsNewEventAttributes
    ] = at(34, "attributes")
    start_child_workflow_execution_initiated_event_attributes: Part[
        StartChildWorkflowExecutionInitiatedEventAttributes
    ] = at(35, "attributes")
    start_child_workflow_execution_failed_event_attributes: Part[
        StartChildWorkflowExecutionFailedEventAttributes
    ] = at(36, "attributes")
    child_workflow_execution_started_event_attributes: Part[
        ChildWorkflowExecutionStartedEventAttributes
    ] = at(37, "attributes")
    child_workflow_execution_completed_event_attributes: Part[
        ChildWorkflowExecutionCompletedEventAttributes
    ] = at(38, "attributes")
    child_workflow_execution_failed_event_attributes: Part[
        ChildWorkflowExecutionFailedEventAttributes
    ] = at(39, "attributes")
    child_workflow_execution_canceled_event_attributes: Part[
        ChildWorkflowExecutionCanceledEventAttributes
    ] = at(40, "attributes")
    child_workflow_execution_timed_out_event_attributes: Part[
        ChildWorkflowExecutionTimedOutEventAttributes
    ] = at(41, "attributes")
    child_workflow_execution_terminated_event_attributes: Part[
        ChildWorkflowExecutionTerminatedEventAttributes
    ] = at(42, "attributes")
    signal_external_workflow_execution_initiated_event_attributes: Part[
        SignalExternalWorkflowExecutionInitiatedEventAttributes
    ] = at(43, "attributes")
    signal_external_workflow_execution_failed_event_attributes: Part[
        SignalExternalWorkflowExecutionFailedEventAttributes
    ] = at(44, "attributes")
    external_workflow_execution_signaled_event_attributes: Part[
        ExternalWorkflowExecutionSignaledEventAttributes
    ] = at(45, "attributes")
    upsert_workflow_search_attributes_event_attributes: Part[
        UpsertWorkflowSearchAttributesEventAttributes
    ] = at(46, "attributes")


class WorkflowExecutionStartedEventAttributes(Record):
    workflow_type: Part[WorkflowType] = at(1)
    parent_execution_info: Part[ParentExecutionInfo] = at(2)
    task_list: Part[TaskList] = at(3)
    input: Part[Payload] = at(4)
    execution_start_to_close_timeout: Part[Duration] = at(5)
    task_start_to_close_timeout: Part[Duration] = at(6)
    continued_execution_run_id: str = at(7)
    initiator: ContinueAsNewInitiator = at(8)
    continued_failure: Part[Failure] = at(9)
    last_completion_result: Part[Payload] = at(10)
    original_execution_run_id: str = at(11)
    identity: str = at(12)
    first_execution_run_id: str = at(13)
    retry_policy: Part[RetryPolicy] = at(14)
    attempt: int32 = at(15)
    expiration_time: Part[Timestamp] = at(16)
    cron_schedule: str = at(17)
    first_decision_task_backoff: Part[Duration] = at(18)
    memo: Part[Memo] = at(19)
    search_attributes: Part[SearchAttributes] = at(20)
    prev_auto_reset_points: Part[ResetPoints] = at(21)
    header: Part[Header] = at(22)
    first_scheduled_time: Part[Timestamp] = at(23)
    partition_config: Map[str, str] = at(24)
    request_id: str = at(25)
    cron_overlap_policy: CronOverlapPolicy = at(26)
    active_cluster_selection_policy: Part[ActiveClusterSelectionPolicy] = at(27)


class WorkflowExecutionCompletedEventAttributes(Record):
    result: Part[Payload] = at(1)
    decision_task_completed_event_id: int64 = at(2)


class WorkflowExecutionFailedEventAttributes(Record):
    failure: Part[Failure] = at(1)
    decision_task_completed_event_id: int64 = at(2)


class WorkflowExecutionTimedOutEventAttributes(Record):
    timeout_type: TimeoutType = at(1)


class DecisionTaskScheduledEventAttributes(Record):
    task_list: Part[TaskList] = at(1)
    start_to_close_timeout: Part[Duration] = at(2)
    attempt: int32 = at(3)


class DecisionTaskStartedEventAttributes(Record):
    scheduled_event_id: int64 = at(1)
    identity: str = at(2)
    request_id: str = at(3)


class DecisionTaskCompletedEventAttributes(Record):
    scheduled_event_id: int64 = at(1)
    started_event_id: int64 = at(2)
    identity: str = at(3)
    binary_checksum: str = at(4)
    execution_context: bytes = at(5)


class DecisionTaskTimedOutEventAttributes(Record):
    scheduled_event_id: int64 = at(1)
    started_event_id: int64 = at(2)
    timeout_type: TimeoutType = at(3)
    base_run_id: str = at(4)
    new_run_id: str = at(5)
    fork_event_version: int64 = at(6)
    reason: str = at(7)
    cause: DecisionTaskTimedOutCause = at(8)
    request_id: str = at(9)


class DecisionTaskFailedEventAttributes(Record):
    scheduled_event_id: int64 = at(1)
    started_event_id: int64 = at(2)
    cause: DecisionTaskFailedCause = at(3)
    failure: Part[Failure] = at(4)
    identity: str = at(5)
    base_run_id: str = at(6)
    new_run_id: str = at(7)
    fork_event_version: int64 = at(8)
    binary_checksum: str = at(9)
    request_id: str = at(10)


class ActivityTaskScheduledEventAttributes(Record):
    activity_id: str = at(1)
    activity_type: Part[ActivityType] = at(2)
    domain: str = at(3)
    task_list: Part[TaskList] = at(4)
    input: Part[Payload] = at(6)
    schedule_to_close_timeout: Part[Duration] = at(7)
    schedule_to_start_timeout: Part[Duration] = at(8)
    start_to_close_timeout: Part[Duration] = at(9)
    heartbeat_timeout: Part[Duration] = at(10)
    decision_task_completed_event_id: int64 = at(11)
    retry_policy: Part[RetryPolicy] = at(12)
    header: Part[Header] = at(13)


class ActivityTaskStartedEventAttributes(Record):
    scheduled_event_id: int64 = at(1)
    identity: str = at(2)
    request_id: str = at(3)
    attempt: int32 = at(4)
    last_failure: Part[Failure] = at(5)


class ActivityTaskCompletedEventAttributes(Record):
    result: Part[Payload] = at(1)
    scheduled_event_id: int64 = at(2)
    started_event_id: int64 = at(3)
    identity: str = at(4)


class ActivityTaskFailedEventAttributes(Record):
    failure: Part[Failure] = at(1)
    scheduled_event_id: int64 = at(2)
    started_event_id: int64 = at(3)
    identity: str = at(4)


class ActivityTaskTimedOutEventAttributes(Record):
    details: Part[Payload] = at(1)
    scheduled_event_id: int64 = at(2)
    started_event_id: int64 = at(3)
    timeout_type: TimeoutType = at(4)
    last_failure: Part[Failure] = at(5)


class ActivityTaskCancelRequestedEventAttributes(Record):
    activity_id: str = at(1)
    decision_task_completed_event_id: int64 = at(2)


class RequestCancelActivityTaskFailedEventAttributes(Record):
    activity_id: str = at(1)
    cause: str = at(2)
    decision_task_completed_event_id: int64 = at(3)


class ActivityTaskCanceledEventAttributes(Record):
    details: Part[Payload] = at(1)
    latest_cancel_requested_event_id: int64 = at(2)
    scheduled_event_id: int64 = at(3)
    started_event_id: int64 = at(4)
    identity: str = at(5)


class TimerStartedEventAttributes(Record):
    timer_id: str = at(1)
    start_to_fire_timeout: Part[Duration] = at(2)
    decision_task_completed_event_id: int64 = at(3)


class TimerFiredEventAttributes(Record):
    timer_id: str = at(1)
    started_event_id: int64 = at(2)


class TimerCanceledEventAttributes(Record):
    timer_id: str = at(1)
    started_event_id: int64 = at(2)
    decision_task_completed_event_id: int64 = at(3)
    identity: str = at(4)


class CancelTimerFailedEventAttributes(Record):
    timer_id: str = at(1)
    cause: str = at(2)
    decision_task_completed_event_id: int64 = at(3)
    identity: str = at(4)


class WorkflowExecutionContinuedAsNewEventAttributes(Record):
    new_execution_run_id: str = at(1)
    workflow_type: Part[WorkflowType] = at(2)
    task_list: Part[TaskList] = at(3)
    input: Part[Payload] = at(4)
    execution_start_to_close_timeout: Part[Duration] = at(5)
    task_start_to_close_timeout: Part[Duration] = at(6)
    decision_task_completed_event_id: int64 = at(7)
    backoff_start_interval: Part[Duration] = at(8)
    initiator: ContinueAsNewInitiator = at(9)
    failure: Part[Failure] = at(10)
    last_completion_result: Part[Payload] = at(11)
    header: Part[Header] = at(12)
    memo: Part[Memo] = at(13)
    search_attributes: Part[SearchAttributes] = at(14)
    cron_overlap_policy: CronOverlapPolicy = at(15)
    active_cluster_selection_policy: Part[ActiveClusterSelectionPolicy] = at(16)


class WorkflowExecutionCancelRequestedEventAttributes(Record):
    cause: str = at(1)
    identity: str = at(2)
    external_execution_info: Part[ExternalExecutionInfo] = at(3)
    request_id: str = at(4)


class WorkflowExecutionCanceledEventAttributes(Record):
    decision_task_completed_event_id: int64 = at(1)
    details: Part[Payload] = at(2)


class MarkerRecordedEventAttributes(Record):
    marker_name: str = at(1)
    details: Part[Payload] = at(2)
    decision_task_completed_event_id: int64 = at(3)
    header: Part[Header] = at(4)


class WorkflowExecutionSignaledEventAttributes(Record):
    signal_name: str = at(1)
    input: Part[Payload] = at(2)
    identity: str = at(3)
    request_id: str = at(4)


class WorkflowExecutionTerminatedEventAttributes(Record):
    reason: str = at(1)
    details: Part[Payload] = at(2)
    identity: str = at(3)


class RequestCancelExternalWorkflowExecutionInitiatedEventAttributes(Record):
    decision_task_completed_event_id: int64 = at(1)
    domain: str = at(2)
    workflow_execution: Part[WorkflowExecution] = at(3)
    control: bytes = at(4)
    child_workflow_only: bool = at(5)


class RequestCancelExternalWorkflowExecutionFailedEventAttributes(Record):
    cause: CancelExternalWorkflowExecutionFailedCause = at(1)
    decision_task_completed_event_id: int64 = at(2)
    domain: str = at(3)
    workflow_execution: Part[WorkflowExecution] = at(4)
    initiated_event_id: int64 = at(5)
    control: bytes = at(6)


class ExternalWorkflowExecutionCancelRequestedEventAttributes(Record):
    initiated_event_id: int64 = at(1)
    domain: str = at(2)
    workflow_execution: Part[WorkflowExecution] = at(3)


class SignalExternalWorkflowExecutionInitiatedEventAttributes(Record):
    decision_task_completed_event_id: int64 = at(1)
    domain: str = at(2)
    workflow_execution: Part[WorkflowExecution] = at(3)
    signal_name: str = at(4)
    input: Part[Payload] = at(5)
    control: bytes = at(6)
    child_workflow_only: bool = at(7)


class SignalExternalWorkflowExecutionFailedEventAttributes(Record):
    cause: SignalExternalWorkflowExecutionFailedCause = at(1)
    decision_task_completed_event_id: int64 = at(2)
    domain: str = at(3)
    workflow_execution: Part[WorkflowExecution] = at(4)
    initiated_event_id: int64 = at(5)
    control: bytes = at(6)


class ExternalWorkflowExecutionSignaledEventAttributes(Record):
    initiated_event_id: int64 = at(1)
    domain: str = at(2)
    workflow_execution: Part[WorkflowExecution] = at(3)
    control: bytes = at(4)


class UpsertWorkflowSearchAttributesEventAttributes(Record):
    decision_task_completed_event_id: int64 = at(1)
    search_attributes: Part[SearchAttributes] = at(2)


class StartChildWorkflowExecutionInitiatedEventAttributes(Record):
    domain: str = at(1)
    workflow_id: str = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    task_list: Part[TaskList] = at(4)
    input: Part[Payload] = at(5)
    execution_start_to_close_timeout: Part[Duration] = at(6)
    task_start_to_close_timeout: Part[Duration] = at(7)
    parent_close_policy: ParentClosePolicy = at(8)
    control: bytes = at(9)
    decision_task_completed_event_id: int64 = at(10)
    workflow_id_reuse_policy: WorkflowIdReusePolicy = at(11)
    retry_policy: Part[RetryPolicy] = at(13)
    cron_schedule: str = at(14)
    header: Part[Header] = at(15)
    memo: Part[Memo] = at(16)
    search_attributes: Part[SearchAttributes] = at(17)
    delay_start: Part[Duration] = at(18)
    jitter_start: Part[Duration] = at(19)
    first_run_at: Part[Timestamp] = at(20)
    cron_overlap_policy: CronOverlapPolicy = at(21)
    active_cluster_selection_policy: Part[ActiveClusterSelectionPolicy] = at(22)


class StartChildWorkflowExecutionFailedEventAttributes(Record):
    domain: str = at(1)
    workflow_id: str = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    cause: ChildWorkflowExecutionFailedCause = at(4)
    control: bytes = at(5)
    initiated_event_id: int64 = at(6)
    decision_task_completed_event_id: int64 = at(7)


class ChildWorkflowExecutionStartedEventAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    initiated_event_id: int64 = at(4)
    header: Part[Header] = at(5)


class ChildWorkflowExecutionCompletedEventAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    initiated_event_id: int64 = at(4)
    started_event_id: int64 = at(5)
    result: Part[Payload] = at(6)


class ChildWorkflowExecutionFailedEventAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    initiated_event_id: int64 = at(4)
    started_event_id: int64 = at(5)
    failure: Part[Failure] = at(6)


class ChildWorkflowExecutionCanceledEventAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    initiated_event_id: int64 = at(4)
    started_event_id: int64 = at(5)
    details: Part[Payload] = at(6)


class ChildWorkflowExecutionTimedOutEventAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    initiated_event_id: int64 = at(4)
    started_event_id: int64 = at(5)
    timeout_type: TimeoutType = at(6)


class ChildWorkflowExecutionTerminatedEventAttributes(Record):
    domain: str = at(1)
    workflow_execution: Part[WorkflowExecution] = at(2)
    workflow_type: Part[WorkflowType] = at(3)
    initiated_event_id: int64 = at(4)
    started_event_id: int64 = at(5)


realize(globals())

"""A run as it is described, and the choices that a start makes."""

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
    Memo,
    Payload,
    SearchAttributes,
    WorkflowExecution,
    WorkflowType,
)
from tenuto.wire.pb.task_lists import TaskList


class PendingActivityState(Choice): ...


PENDING_ACTIVITY_STATE_INVALID = PendingActivityState(0)
PENDING_ACTIVITY_STATE_SCHEDULED = PendingActivityState(1)
PENDING_ACTIVITY_STATE_STARTED = PendingActivityState(2)
PENDING_ACTIVITY_STATE_CANCEL_REQUESTED = PendingActivityState(3)


class PendingDecisionState(Choice): ...


PENDING_DECISION_STATE_INVALID = PendingDecisionState(0)
PENDING_DECISION_STATE_SCHEDULED = PendingDecisionState(1)
PENDING_DECISION_STATE_STARTED = PendingDecisionState(2)


class WorkflowIdReusePolicy(Choice): ...


WORKFLOW_ID_REUSE_POLICY_INVALID = WorkflowIdReusePolicy(0)
WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY = WorkflowIdReusePolicy(1)
WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE = WorkflowIdReusePolicy(2)
WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE = WorkflowIdReusePolicy(3)
WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING = WorkflowIdReusePolicy(4)


class CronOverlapPolicy(Choice): ...


CRON_OVERLAP_POLICY_INVALID = CronOverlapPolicy(0)
CRON_OVERLAP_POLICY_SKIPPED = CronOverlapPolicy(1)
CRON_OVERLAP_POLICY_BUFFER_ONE = CronOverlapPolicy(2)


class ParentClosePolicy(Choice): ...


PARENT_CLOSE_POLICY_INVALID = ParentClosePolicy(0)
PARENT_CLOSE_POLICY_ABANDON = ParentClosePolicy(1)
PARENT_CLOSE_POLICY_REQUEST_CANCEL = ParentClosePolicy(2)
PARENT_CLOSE_POLICY_TERMINATE = ParentClosePolicy(3)


class WorkflowExecutionCloseStatus(Choice): ...


WORKFLOW_EXECUTION_CLOSE_STATUS_INVALID = WorkflowExecutionCloseStatus(0)
WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED = WorkflowExecutionCloseStatus(1)
WORKFLOW_EXECUTION_CLOSE_STATUS_FAILED = WorkflowExecutionCloseStatus(2)
WORKFLOW_EXECUTION_CLOSE_STATUS_CANCELED = WorkflowExecutionCloseStatus(3)
WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED = WorkflowExecutionCloseStatus(4)
WORKFLOW_EXECUTION_CLOSE_STATUS_CONTINUED_AS_NEW = WorkflowExecutionCloseStatus(5)
WORKFLOW_EXECUTION_CLOSE_STATUS_TIMED_OUT = WorkflowExecutionCloseStatus(6)


class WorkflowExecutionStatus(Choice): ...


WORKFLOW_EXECUTION_STATUS_INVALID = WorkflowExecutionStatus(0)
WORKFLOW_EXECUTION_STATUS_PENDING = WorkflowExecutionStatus(1)
WORKFLOW_EXECUTION_STATUS_STARTED = WorkflowExecutionStatus(2)
WORKFLOW_EXECUTION_STATUS_COMPLETED = WorkflowExecutionStatus(3)
WORKFLOW_EXECUTION_STATUS_FAILED = WorkflowExecutionStatus(4)
WORKFLOW_EXECUTION_STATUS_CANCELED = WorkflowExecutionStatus(5)
WORKFLOW_EXECUTION_STATUS_TERMINATED = WorkflowExecutionStatus(6)
WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW = WorkflowExecutionStatus(7)
WORKFLOW_EXECUTION_STATUS_TIMED_OUT = WorkflowExecutionStatus(8)


class ContinueAsNewInitiator(Choice): ...


CONTINUE_AS_NEW_INITIATOR_INVALID = ContinueAsNewInitiator(0)
CONTINUE_AS_NEW_INITIATOR_DECIDER = ContinueAsNewInitiator(1)
CONTINUE_AS_NEW_INITIATOR_RETRY_POLICY = ContinueAsNewInitiator(2)
CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE = ContinueAsNewInitiator(3)


class TimeoutType(Choice): ...


TIMEOUT_TYPE_INVALID = TimeoutType(0)
TIMEOUT_TYPE_START_TO_CLOSE = TimeoutType(1)
TIMEOUT_TYPE_SCHEDULE_TO_START = TimeoutType(2)
TIMEOUT_TYPE_SCHEDULE_TO_CLOSE = TimeoutType(3)
TIMEOUT_TYPE_HEARTBEAT = TimeoutType(4)


class DecisionTaskTimedOutCause(Choice): ...


DECISION_TASK_TIMED_OUT_CAUSE_INVALID = DecisionTaskTimedOutCause(0)
DECISION_TASK_TIMED_OUT_CAUSE_TIMEOUT = DecisionTaskTimedOutCause(1)
DECISION_TASK_TIMED_OUT_CAUSE_RESET = DecisionTaskTimedOutCause(2)


class DecisionTaskFailedCause(Choice): ...


DECISION_TASK_FAILED_CAUSE_INVALID = DecisionTaskFailedCause(0)
DECISION_TASK_FAILED_CAUSE_UNHANDLED_DECISION = DecisionTaskFailedCause(1)
DECISION_TASK_FAILED_CAUSE_BAD_SCHEDULE_ACTIVITY_ATTRIBUTES = DecisionTaskFailedCause(2)
DECISION_TASK_FAILED_CAUSE_BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES = DecisionTaskFailedCause(3)
DECISION_TASK_FAILED_CAUSE_BAD_START_TIMER_ATTRIBUTES = DecisionTaskFailedCause(4)
DECISION_TASK_FAILED_CAUSE_BAD_CANCEL_TIMER_ATTRIBUTES = DecisionTaskFailedCause(5)
DECISION_TASK_FAILED_CAUSE_BAD_RECORD_MARKER_ATTRIBUTES = DecisionTaskFailedCause(6)
DECISION_TASK_FAILED_CAUSE_BAD_COMPLETE_WORKFLOW_EXECUTION_ATTRIBUTES = DecisionTaskFailedCause(7)
DECISION_TASK_FAILED_CAUSE_BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES = DecisionTaskFailedCause(8)
DECISION_TASK_FAILED_CAUSE_BAD_CANCEL_WORKFLOW_EXECUTION_ATTRIBUTES = DecisionTaskFailedCause(9)
DECISION_TASK_FAILED_CAUSE_BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES = (
    DecisionTaskFailedCause(10)
)
DECISION_TASK_FAILED_CAUSE_BAD_CONTINUE_AS_NEW_ATTRIBUTES = DecisionTaskFailedCause(11)
DECISION_TASK_FAILED_CAUSE_START_TIMER_DUPLICATE_ID = DecisionTaskFailedCause(12)
DECISION_TASK_FAILED_CAUSE_RESET_STICKY_TASK_LIST = DecisionTaskFailedCause(13)
DECISION_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE = DecisionTaskFailedCause(14)
DECISION_TASK_FAILED_CAUSE_BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES = DecisionTaskFailedCause(15)
DECISION_TASK_FAILED_CAUSE_BAD_START_CHILD_EXECUTION_ATTRIBUTES = DecisionTaskFailedCause(16)
DECISION_TASK_FAILED_CAUSE_FORCE_CLOSE_DECISION = DecisionTaskFailedCause(17)
DECISION_TASK_FAILED_CAUSE_FAILOVER_CLOSE_DECISION = DecisionTaskFailedCause(18)
DECISION_TASK_FAILED_CAUSE_BAD_SIGNAL_INPUT_SIZE = DecisionTaskFailedCause(19)
DECISION_TASK_FAILED_CAUSE_RESET_WORKFLOW = DecisionTaskFailedCause(20)
DECISION_TASK_FAILED_CAUSE_BAD_BINARY = DecisionTaskFailedCause(21)
DECISION_TASK_FAILED_CAUSE_SCHEDULE_ACTIVITY_DUPLICATE_ID = DecisionTaskFailedCause(22)
DECISION_TASK_FAILED_CAUSE_BAD_SEARCH_ATTRIBUTES = DecisionTaskFailedCause(23)


class ChildWorkflowExecutionFailedCause(Choice): ...


CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_INVALID = ChildWorkflowExecutionFailedCause(0)
CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_RUNNING = ChildWorkflowExecutionFailedCause(
    1
)


class CancelExternalWorkflowExecutionFailedCause(Choice): ...


CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_INVALID = (
    CancelExternalWorkflowExecutionFailedCause(0)
)
CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_UNKNOWN_EXTERNAL_WORKFLOW_EXECUTION = (
    CancelExternalWorkflowExecutionFailedCause(1)
)
CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_COMPLETED = (
    CancelExternalWorkflowExecutionFailedCause(2)
)


class SignalExternalWorkflowExecutionFailedCause(Choice): ...


SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_INVALID = (
    SignalExternalWorkflowExecutionFailedCause(0)
)
SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_UNKNOWN_EXTERNAL_WORKFLOW_EXECUTION = (
    SignalExternalWorkflowExecutionFailedCause(1)
)
SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_COMPLETED = (
    SignalExternalWorkflowExecutionFailedCause(2)
)


class WorkflowExecutionInfo(Record):
    workflow_execution: Part[WorkflowExecution] = at(1)
    type: Part[WorkflowType] = at(2)
    start_time: Part[Timestamp] = at(3)
    close_time: Part[Timestamp] = at(4)
    close_status: WorkflowExecutionCloseStatus = at(5)
    history_length: int64 = at(6)
    parent_execution_info: Part[ParentExecutionInfo] = at(7)
    execution_time: Part[Timestamp] = at(8)
    memo: Part[Memo] = at(9)
    search_attributes: Part[SearchAttributes] = at(10)
    auto_reset_points: Part[ResetPoints] = at(11)
    task_list: str = at(12)
    task_list_info: Part[TaskList] = at(17)
    is_cron: bool = at(13)
    update_time: Part[Timestamp] = at(14)
    partition_config: Map[str, str] = at(15)
    cron_overlap_policy: CronOverlapPolicy = at(16)
    active_cluster_selection_policy: Part[ActiveClusterSelectionPolicy] = at(18)
    cron_schedule: str = at(19)
    execution_status: WorkflowExecutionStatus = at(20)
    scheduled_execution_time: Part[Timestamp] = at(21)


class WorkflowExecutionConfiguration(Record):
    task_list: Part[TaskList] = at(1)
    execution_start_to_close_timeout: Part[Duration] = at(2)
    task_start_to_close_timeout: Part[Duration] = at(3)


class ParentExecutionInfo(Record):
    domain_id: str = at(1)
    domain_name: str = at(2)
    workflow_execution: Part[WorkflowExecution] = at(3)
    initiated_id: int64 = at(4)


class ExternalExecutionInfo(Record):
    workflow_execution: Part[WorkflowExecution] = at(1)
    initiated_id: int64 = at(2)


class PendingActivityInfo(Record):
    activity_id: str = at(1)
    activity_type: Part[ActivityType] = at(2)
    state: PendingActivityState = at(3)
    heartbeat_details: Part[Payload] = at(4)
    last_heartbeat_time: Part[Timestamp] = at(5)
    last_started_time: Part[Timestamp] = at(6)
    attempt: int32 = at(7)
    maximum_attempts: int32 = at(8)
    scheduled_time: Part[Timestamp] = at(9)
    expiration_time: Part[Timestamp] = at(10)
    last_failure: Part[Failure] = at(11)
    last_worker_identity: str = at(12)
    started_worker_identity: str = at(13)
    schedule_id: int64 = at(14)


class PendingChildExecutionInfo(Record):
    workflow_execution: Part[WorkflowExecution] = at(1)
    workflow_type_name: str = at(2)
    initiated_id: int64 = at(3)
    parent_close_policy: ParentClosePolicy = at(4)
    domain: str = at(5)


class PendingDecisionInfo(Record):
    state: PendingDecisionState = at(1)
    scheduled_time: Part[Timestamp] = at(2)
    started_time: Part[Timestamp] = at(3)
    attempt: int32 = at(4)
    original_scheduled_time: Part[Timestamp] = at(5)
    schedule_id: int64 = at(6)


class ActivityLocalDispatchInfo(Record):
    activity_id: str = at(1)
    scheduled_time: Part[Timestamp] = at(2)
    started_time: Part[Timestamp] = at(3)
    scheduled_time_of_this_attempt: Part[Timestamp] = at(4)
    task_token: bytes = at(5)


class ResetPoints(Record):
    points: Parts[ResetPointInfo] = at(1)


class ResetPointInfo(Record):
    binary_checksum: str = at(1)
    run_id: str = at(2)
    first_decision_completed_id: int64 = at(3)
    created_time: Part[Timestamp] = at(4)
    expiring_time: Part[Timestamp] = at(5)
    resettable: bool = at(6)


realize(globals())

"""A schedule as it is described."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.wire.declaring import (
    Choice,
    Part,
    Parts,
    Record,
    at,
    int32,
    int64,
    realize,
)
from tenuto.wire.pb.common import Memo, Payload, RetryPolicy, SearchAttributes, WorkflowType
from tenuto.wire.pb.task_lists import TaskList


class ScheduleOverlapPolicy(Choice): ...


SCHEDULE_OVERLAP_POLICY_INVALID = ScheduleOverlapPolicy(0)
SCHEDULE_OVERLAP_POLICY_SKIP_NEW = ScheduleOverlapPolicy(1)
SCHEDULE_OVERLAP_POLICY_BUFFER = ScheduleOverlapPolicy(2)
SCHEDULE_OVERLAP_POLICY_CONCURRENT = ScheduleOverlapPolicy(3)
SCHEDULE_OVERLAP_POLICY_CANCEL_PREVIOUS = ScheduleOverlapPolicy(4)
SCHEDULE_OVERLAP_POLICY_TERMINATE_PREVIOUS = ScheduleOverlapPolicy(5)


class ScheduleCatchUpPolicy(Choice): ...


SCHEDULE_CATCH_UP_POLICY_INVALID = ScheduleCatchUpPolicy(0)
SCHEDULE_CATCH_UP_POLICY_SKIP = ScheduleCatchUpPolicy(1)
SCHEDULE_CATCH_UP_POLICY_ONE = ScheduleCatchUpPolicy(2)
SCHEDULE_CATCH_UP_POLICY_ALL = ScheduleCatchUpPolicy(3)


class ScheduleSpec(Record):
    cron_expression: str = at(1)
    start_time: Part[Timestamp] = at(2)
    end_time: Part[Timestamp] = at(3)
    jitter: Part[Duration] = at(4)


class StartWorkflowAction(Record):
    workflow_type: Part[WorkflowType] = at(1)
    task_list: Part[TaskList] = at(2)
    input: Part[Payload] = at(3)
    workflow_id_prefix: str = at(4)
    execution_start_to_close_timeout: Part[Duration] = at(5)
    task_start_to_close_timeout: Part[Duration] = at(6)
    retry_policy: Part[RetryPolicy] = at(7)
    memo: Part[Memo] = at(8)
    search_attributes: Part[SearchAttributes] = at(9)


class ScheduleAction(Record):
    start_workflow: Part[StartWorkflowAction] = at(1)


class SchedulePolicies(Record):
    overlap_policy: ScheduleOverlapPolicy = at(1)
    catch_up_policy: ScheduleCatchUpPolicy = at(2)
    catch_up_window: Part[Duration] = at(3)
    pause_on_failure: bool = at(4)
    buffer_limit: int32 = at(5)
    concurrency_limit: int32 = at(6)


class SchedulePauseInfo(Record):
    reason: str = at(1)
    paused_at: Part[Timestamp] = at(2)
    paused_by: str = at(3)


class ScheduleState(Record):
    paused: bool = at(1)
    pause_info: Part[SchedulePauseInfo] = at(2)


class BackfillInfo(Record):
    backfill_id: str = at(1)
    start_time: Part[Timestamp] = at(2)
    end_time: Part[Timestamp] = at(3)
    runs_completed: int32 = at(4)
    runs_total: int32 = at(5)


class ScheduleInfo(Record):
    last_run_time: Part[Timestamp] = at(1)
    next_run_time: Part[Timestamp] = at(2)
    total_runs: int64 = at(3)
    create_time: Part[Timestamp] = at(4)
    last_update_time: Part[Timestamp] = at(5)
    ongoing_backfills: Parts[BackfillInfo] = at(6)
    missed_runs: int64 = at(7)
    skipped_runs: int64 = at(8)
    buffered_fire_count: int64 = at(9)
    running_workflow_count: int64 = at(10)


class ScheduleListEntry(Record):
    schedule_id: str = at(1)
    workflow_type: Part[WorkflowType] = at(2)
    state: Part[ScheduleState] = at(3)
    cron_expression: str = at(4)


realize(globals())

"""The calls that manage schedules."""

from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.wire.declaring import (
    Part,
    Parts,
    Record,
    at,
    int32,
    realize,
)
from tenuto.wire.pb.common import Memo, SearchAttributes
from tenuto.wire.pb.schedules import (
    ScheduleAction,
    ScheduleCatchUpPolicy,
    ScheduleInfo,
    ScheduleListEntry,
    ScheduleOverlapPolicy,
    SchedulePolicies,
    ScheduleSpec,
    ScheduleState,
)


class CreateScheduleRequest(Record):
    domain: str = at(1)
    schedule_id: str = at(2)
    spec: Part[ScheduleSpec] = at(3)
    action: Part[ScheduleAction] = at(4)
    policies: Part[SchedulePolicies] = at(5)
    memo: Part[Memo] = at(6)
    search_attributes: Part[SearchAttributes] = at(7)
    state: Part[ScheduleState] = at(8)


class CreateScheduleResponse(Record):
    schedule_id: str = at(1)


class DescribeScheduleRequest(Record):
    domain: str = at(1)
    schedule_id: str = at(2)


class DescribeScheduleResponse(Record):
    spec: Part[ScheduleSpec] = at(1)
    action: Part[ScheduleAction] = at(2)
    policies: Part[SchedulePolicies] = at(3)
    state: Part[ScheduleState] = at(4)
    info: Part[ScheduleInfo] = at(5)
    memo: Part[Memo] = at(6)
    search_attributes: Part[SearchAttributes] = at(7)


class ListSchedulesRequest(Record):
    domain: str = at(1)
    page_size: int32 = at(2)
    next_page_token: bytes = at(3)


class ListSchedulesResponse(Record):
    schedules: Parts[ScheduleListEntry] = at(1)
    next_page_token: bytes = at(2)


class DeleteScheduleRequest(Record):
    domain: str = at(1)
    schedule_id: str = at(2)


class DeleteScheduleResponse(Record): ...


class PauseScheduleRequest(Record):
    domain: str = at(1)
    schedule_id: str = at(2)
    reason: str = at(3)
    identity: str = at(4)


class PauseScheduleResponse(Record): ...


class UnpauseScheduleRequest(Record):
    domain: str = at(1)
    schedule_id: str = at(2)
    reason: str = at(3)
    catch_up_policy: ScheduleCatchUpPolicy = at(4)


class UnpauseScheduleResponse(Record): ...


class BackfillScheduleRequest(Record):
    domain: str = at(1)
    schedule_id: str = at(2)
    start_time: Part[Timestamp] = at(3)
    end_time: Part[Timestamp] = at(4)
    overlap_policy: ScheduleOverlapPolicy = at(5)
    backfill_id: str = at(6)


class BackfillScheduleResponse(Record): ...


class UpdateScheduleRequest(Record):
    domain: str = at(1)
    schedule_id: str = at(2)
    spec: Part[ScheduleSpec] = at(3)
    action: Part[ScheduleAction] = at(4)
    policies: Part[SchedulePolicies] = at(5)
    search_attributes: Part[SearchAttributes] = at(6)


class UpdateScheduleResponse(Record): ...


realize(globals(), service="ScheduleAPI")

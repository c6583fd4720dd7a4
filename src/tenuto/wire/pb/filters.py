"""The filters of the open and closed lists, and the types of search attributes."""

from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.wire.declaring import (
    Choice,
    Part,
    Record,
    at,
    realize,
)
from tenuto.wire.pb.runs import WorkflowExecutionCloseStatus


class IndexedValueType(Choice): ...


INDEXED_VALUE_TYPE_INVALID = IndexedValueType(0)
INDEXED_VALUE_TYPE_STRING = IndexedValueType(1)
INDEXED_VALUE_TYPE_KEYWORD = IndexedValueType(2)
INDEXED_VALUE_TYPE_INT = IndexedValueType(3)
INDEXED_VALUE_TYPE_DOUBLE = IndexedValueType(4)
INDEXED_VALUE_TYPE_BOOL = IndexedValueType(5)
INDEXED_VALUE_TYPE_DATETIME = IndexedValueType(6)


class WorkflowExecutionFilter(Record):
    workflow_id: str = at(1)
    run_id: str = at(2)


class WorkflowTypeFilter(Record):
    name: str = at(1)


class StartTimeFilter(Record):
    earliest_time: Part[Timestamp] = at(1)
    latest_time: Part[Timestamp] = at(2)


class StatusFilter(Record):
    status: WorkflowExecutionCloseStatus = at(1)


realize(globals())

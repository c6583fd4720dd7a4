"""Queries of a run, and their answers."""

from tenuto.wire.declaring import (
    Choice,
    Part,
    Record,
    at,
    realize,
)
from tenuto.wire.pb.common import Payload
from tenuto.wire.pb.runs import WorkflowExecutionCloseStatus


class QueryResultType(Choice): ...


QUERY_RESULT_TYPE_INVALID = QueryResultType(0)
QUERY_RESULT_TYPE_ANSWERED = QueryResultType(1)
QUERY_RESULT_TYPE_FAILED = QueryResultType(2)


class QueryRejectCondition(Choice): ...


QUERY_REJECT_CONDITION_INVALID = QueryRejectCondition(0)
QUERY_REJECT_CONDITION_NOT_OPEN = QueryRejectCondition(1)
QUERY_REJECT_CONDITION_NOT_COMPLETED_CLEANLY = QueryRejectCondition(2)


class QueryConsistencyLevel(Choice): ...


QUERY_CONSISTENCY_LEVEL_INVALID = QueryConsistencyLevel(0)
QUERY_CONSISTENCY_LEVEL_EVENTUAL = QueryConsistencyLevel(1)
QUERY_CONSISTENCY_LEVEL_STRONG = QueryConsistencyLevel(2)


class WorkflowQuery(Record):
    query_type: str = at(1)
    query_args: Part[Payload] = at(2)


class WorkflowQueryResult(Record):
    result_type: QueryResultType = at(1)
    answer: Part[Payload] = at(2)
    error_message: str = at(3)


class QueryRejected(Record):
    close_status: WorkflowExecutionCloseStatus = at(1)


realize(globals())

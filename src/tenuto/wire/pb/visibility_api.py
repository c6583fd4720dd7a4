"""The calls that find runs."""

from tenuto.wire.declaring import (
    Map,
    Part,
    Parts,
    Record,
    at,
    int32,
    int64,
    realize,
)
from tenuto.wire.pb.filters import (
    IndexedValueType,
    StartTimeFilter,
    StatusFilter,
    WorkflowExecutionFilter,
    WorkflowTypeFilter,
)
from tenuto.wire.pb.runs import WorkflowExecutionInfo


class ListWorkflowExecutionsRequest(Record):
    domain: str = at(1)
    page_size: int32 = at(2)
    next_page_token: bytes = at(3)
    query: str = at(4)


class ListWorkflowExecutionsResponse(Record):
    executions: Parts[WorkflowExecutionInfo] = at(1)
    next_page_token: bytes = at(2)


class ListOpenWorkflowExecutionsRequest(Record):
    domain: str = at(1)
    page_size: int32 = at(2)
    next_page_token: bytes = at(3)
    start_time_filter: Part[StartTimeFilter] = at(4)
    execution_filter: Part[WorkflowExecutionFilter] = at(5, "filters")
    type_filter: Part[WorkflowTypeFilter] = at(6, "filters")


class ListOpenWorkflowExecutionsResponse(Record):
    executions: Parts[WorkflowExecutionInfo] = at(1)
    next_page_token: bytes = at(2)


class ListClosedWorkflowExecutionsRequest(Record):
    domain: str = at(1)
    page_size: int32 = at(2)
    next_page_token: bytes = at(3)
    start_time_filter: Part[StartTimeFilter] = at(4)
    execution_filter: Part[WorkflowExecutionFilter] = at(5, "filters")
    type_filter: Part[WorkflowTypeFilter] = at(6, "filters")
    status_filter: Part[StatusFilter] = at(7, "filters")


class ListClosedWorkflowExecutionsResponse(Record):
    executions: Parts[WorkflowExecutionInfo] = at(1)
    next_page_token: bytes = at(2)


class ListArchivedWorkflowExecutionsRequest(Record):
    domain: str = at(1)
    page_size: int32 = at(2)
    next_page_token: bytes = at(3)
    query: str = at(4)


class ListArchivedWorkflowExecutionsResponse(Record):
    executions: Parts[WorkflowExecutionInfo] = at(1)
    next_page_token: bytes = at(2)


class ScanWorkflowExecutionsRequest(Record):
    domain: str = at(1)
    page_size: int32 = at(2)
    next_page_token: bytes = at(3)
    query: str = at(4)


class ScanWorkflowExecutionsResponse(Record):
    executions: Parts[WorkflowExecutionInfo] = at(1)
    next_page_token: bytes = at(2)


class CountWorkflowExecutionsRequest(Record):
    domain: str = at(1)
    query: str = at(2)


class CountWorkflowExecutionsResponse(Record):
    count: int64 = at(1)


class GetSearchAttributesRequest(Record): ...


class GetSearchAttributesResponse(Record):
    keys: Map[str, IndexedValueType] = at(1)


realize(globals(), service="VisibilityAPI")

"""What many messages are made of: names, payloads, failures and retry policies."""

from google.protobuf.duration_pb2 import Duration

from tenuto.wire.declaring import (
    Choice,
    Part,
    PartMap,
    Parts,
    Record,
    Values,
    at,
    int32,
    realize,
)


class FailureCategory(Choice): ...


FAILURE_CATEGORY_INVALID = FailureCategory(0)
FAILURE_CATEGORY_POLL = FailureCategory(1)
FAILURE_CATEGORY_STANDARD = FailureCategory(2)
FAILURE_CATEGORY_FATAL = FailureCategory(3)


class EncodingType(Choice): ...


ENCODING_TYPE_INVALID = EncodingType(0)
ENCODING_TYPE_THRIFTRW = EncodingType(1)
ENCODING_TYPE_JSON = EncodingType(2)
ENCODING_TYPE_PROTO3 = EncodingType(3)


class IsolationGroupState(Choice): ...


ISOLATION_GROUP_STATE_INVALID = IsolationGroupState(0)
ISOLATION_GROUP_STATE_HEALTHY = IsolationGroupState(1)
ISOLATION_GROUP_STATE_DRAINED = IsolationGroupState(2)


class FailoverType(Choice): ...


FAILOVER_TYPE_INVALID = FailoverType(0)
FAILOVER_TYPE_FORCE = FailoverType(1)
FAILOVER_TYPE_GRACEFUL = FailoverType(2)


class WorkflowExecution(Record):
    workflow_id: str = at(1)
    run_id: str = at(2)


class WorkflowType(Record):
    name: str = at(1)


class ActivityType(Record):
    name: str = at(1)


class Payload(Record):
    data: bytes = at(1)


class Failure(Record):
    reason: str = at(1)
    details: bytes = at(2)
    options: Part[FailureOptions] = at(3)


class FailureOptions(Record):
    failure_category: FailureCategory = at(1)
    next_retry_interval: Part[Duration] = at(2)


class Memo(Record):
    fields: PartMap[str, Payload] = at(1)


class Header(Record):
    fields: PartMap[str, Payload] = at(1)


class SearchAttributes(Record):
    indexed_fields: PartMap[str, Payload] = at(1)


class DataBlob(Record):
    encoding_type: EncodingType = at(1)
    data: bytes = at(2)


class WorkerVersionInfo(Record):
    impl: str = at(1)
    feature_version: str = at(2)


class SupportedClientVersions(Record):
    go_sdk: str = at(1)
    java_sdk: str = at(2)


class RetryPolicy(Record):
    initial_interval: Part[Duration] = at(1)
    backoff_coefficient: float = at(2)
    maximum_interval: Part[Duration] = at(3)
    maximum_attempts: int32 = at(4)
    non_retryable_error_reasons: Values[str] = at(5)
    expiration_interval: Part[Duration] = at(6)


class IsolationGroupPartition(Record):
    name: str = at(1)
    state: IsolationGroupState = at(2)


class IsolationGroupConfiguration(Record):
    isolation_groups: Parts[IsolationGroupPartition] = at(1)


class AsyncWorkflowConfiguration(Record):
    enabled: bool = at(1)
    predefined_queue_name: str = at(2)
    queue_type: str = at(3)
    queue_config: Part[DataBlob] = at(4)


class ActiveClusterSelectionPolicy(Record):
    cluster_attribute: Part[ClusterAttribute] = at(4)


class ClusterAttribute(Record):
    scope: str = at(1)
    name: str = at(2)


class PaginationOptions(Record):
    page_size: int32 = at(1)
    next_page_token: bytes = at(2)


realize(globals())

"""The details by which clients tell errors apart."""

from tenuto.wire.declaring import Record, Values, at, realize


class WorkflowExecutionAlreadyStartedError(Record):
    start_request_id: str = at(1)
    run_id: str = at(2)


class EntityNotExistsError(Record):
    current_cluster: str = at(1)
    active_cluster: str = at(2)
    active_clusters: Values[str] = at(3)


class WorkflowExecutionAlreadyCompletedError(Record): ...


class DomainNotActiveError(Record):
    domain: str = at(1)
    current_cluster: str = at(2)
    active_cluster: str = at(3)
    active_clusters: Values[str] = at(4)


class ClientVersionNotSupportedError(Record):
    feature_version: str = at(1)
    client_impl: str = at(2)
    supported_versions: str = at(3)


class FeatureNotEnabledError(Record):
    feature_flag: str = at(1)


class CancellationAlreadyRequestedError(Record): ...


class DomainAlreadyExistsError(Record): ...


class LimitExceededError(Record): ...


class QueryFailedError(Record): ...


class ServiceBusyError(Record):
    reason: str = at(1)


class StickyWorkerUnavailableError(Record): ...


class ReadOnlyPartitionError(Record): ...


realize(globals())
